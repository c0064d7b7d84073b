"""Reading genotypes from BCF, under the rules for VCF."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import Genotypes
from gpkit.formats import text_loops
from gpkit.formats.bcf_records import DAMAGE, MAGIC, BcfFile, Record
from gpkit.formats.dosage_cells import SLACK, WRONG_DS
from gpkit.formats.genotypes import Reading
from gpkit.formats.lines import decoded, shown
from gpkit.formats.marker_rows import MarkerRows
from gpkit.formats.text import BUFFER_BYTES, GZIP_START, READ_ERRORS, unpacked, unreadable
from gpkit.formats.vcf import Fields, read_vcf, stated_ploidy
from gpkit.numerics.arrays import Array, Flags, Floats, Texts
from gpkit.numerics.packed import MISSING
from gpkit.numerics.polyploid import of_ploidy
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import streaming

LAST_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
RESERVED = 8  # BCF reserves this many of each integer type's lowest values to mean no value.


def read_bcf(path: Path, reading: Reading) -> Genotypes:
    try:
        with path.open("rb", buffering=BUFFER_BYTES) as raw:
            streaming(raw)
            file = unpacked(raw)
            if (start := file.read(len(MAGIC))).startswith(b"##"):  # `bcftools view -o` may write text
                return read_vcf(path, reading)
            if start != MAGIC:
                raise InputError(f"{path} is no BCF of version 2.2. Write it again with bcftools view -Ob.")
            _refuse_truncated(path)
            return _genotypes(path, BcfFile(file), reading)
    except READ_ERRORS as error:
        raise unreadable(path, error) from error
    except DAMAGE as error:
        raise InputError(f"{path} is damaged. Copy it again, or check it with bcftools view.") from error


def _genotypes(path: Path, file: BcfFile, reading: Reading) -> Genotypes:
    if not file.samples:
        raise InputError(f"{path} has no individuals.")
    ids, markers = decoded(path, file.samples, reading.encoding), MarkerRows(path, reading.encoding)
    stated, records = stated_ploidy(file.records(), _alleles_in_a_call)
    fields, bcf_calls = Fields(path, reading, stated), text_loops.loop_for(path, text_loops.bcf_calls)

    def rows() -> Iterator[Array]:
        for number, record in enumerate(records, 1):
            ref, *alt = record.alleles
            markers.add(
                number, record.chromosome, record.name, b"%d" % record.position, b",".join(alt) or b".", ref
            )
            yield _row(path, record, ids, fields, bcf_calls)

    calls = collected(str(path), in_blocks(rows()))
    genotypes = markers.genotypes(ids, of_ploidy(calls, fields.ploidy))
    fields.finish()
    return genotypes


def _refuse_truncated(path: Path) -> None:
    """Refuse a compressed BCF that lacks BGZF's end-of-file block."""
    with path.open("rb") as file:
        compressed = file.read(len(GZIP_START)) == GZIP_START
        file.seek(max(path.stat().st_size - len(LAST_BLOCK), 0))
        if compressed and file.read() != LAST_BLOCK:
            raise InputError(f"{path} is cut short. Copy it again.")


def _alleles_in_a_call(record: Record) -> int:
    if "GT" not in record.fields:
        return 0
    codes = record.fields["GT"]
    sizes = (codes > 1).sum(axis=1) * (codes // 2 != 0).all(axis=1)
    return next((size for size in sizes.tolist() if size > 1), 0)


def _row(path: Path, record: Record, ids: Texts, fields: Fields, bcf_calls: Callable[..., int]) -> Array:
    def owner(cell: int) -> str:
        label = b"%s:%d" % (record.chromosome, record.position) if record.name == b"." else record.name
        return f"marker {shown(label)} of {ids[cell]}"

    calls, dosages = np.full(len(ids), MISSING, np.uint8), None
    has_calls, has_dosages = fields.wanted(list(record.fields))
    if len(record.alleles) > 2:
        return calls
    if has_calls:
        if record.fields["GT"].dtype.kind != "i":
            raise ValueError("GT holds no integers")
        if (faulty := bcf_calls(record.fields["GT"], len(record.alleles) - 1, fields.ploidy, calls)) >= 0:
            raise InputError(f"{path}: the GT at {owner(faulty)} {fields.not_a_call}.")
    if has_dosages:
        given, absent = _numbers(record.fields["DS"])
        dosages = np.where(absent[:, 0], 1, given[:, 0]) * np.float32(2 / fields.ploidy)
        wrong = (np.abs(dosages - 1) > 1 + SLACK) | ~absent[:, 1:].all(axis=1)
        if given.dtype.kind == "u" or wrong.any():
            complaint = f"is not a dosage from 0 to {fields.ploidy}. {WRONG_DS}"
            raise InputError(f"{path}: the DS at {owner(int(wrong.argmax()))} {complaint}.")
        dosages = np.where(absent[:, 0], MISSING, dosages.clip(0, 2)).astype(np.float32, copy=False)
    return fields.combined(calls, dosages, owner)


def _numbers(values: Array) -> tuple[Floats, Flags]:
    """A FORMAT field's values in at least one column, and a mask of the absent ones."""
    if not values.size:
        values = np.full((len(values), 1), np.nan, np.float32)
    absent = np.isnan(values) if values.dtype.kind == "f" else values < np.iinfo(values.dtype).min + RESERVED
    return values, absent
