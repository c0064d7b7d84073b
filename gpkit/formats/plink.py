"""PLINK's .bed, .bim, .fam and .map."""

import io
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpkit.data.collecting import check_size
from gpkit.data.genotypes import Genotypes, Markers
from gpkit.data.table import Table
from gpkit.formats.genotypes import Reading, companion
from gpkit.formats.marker_rows import markers_of, named_markers
from gpkit.formats.rows import refuse_too_large
from gpkit.formats.text import read_text, unreadable
from gpkit.numerics.arrays import Bytes, Integers, Texts
from gpkit.numerics.packed import Calls
from gpkit.runtime.errors import InputError

MAGIC = b"\x6c\x1b\x01"
SUFFIXES = (".bed", ".bim", ".fam")
BIM = np.dtype(
    {
        "names": ["chromosome", "name", "morgans", "position", "first", "second"],
        "formats": ["O", "O", "U1", "i8", "O", "O"],
    }
)
FAM_COLUMNS = ("fid", "iid", "sire", "dam", "sex", "phenotype")


def read_bed(bed: Path, reading: Reading | None = None) -> Genotypes:
    bim, fam, encoding = companion(bed, ".bim"), companion(bed, ".fam"), reading.encoding if reading else None
    animals, markers = read_fam(fam, encoding), _read_bim(bim, encoding)
    check_size(str(bed), len(markers), len(animals))
    calls = Calls(_map_calls(bed, len(markers), len(animals)), len(animals))
    return Genotypes(str(bed), animals.text("iid"), animals.text("fid"), markers, calls)


def read_fam(path: Path, encoding: str | None = None, missing: tuple[str, ...] = ()) -> Table:
    cells, lines = _columns(path, _text(path, encoding))
    return Table(str(path), FAM_COLUMNS[: cells.shape[1]], cells, lines, missing=("-9", *missing))


def write_bed(
    paths: Mapping[str, Path], genotypes: Genotypes, fam: Mapping[str, Texts], morgans: np.ndarray
) -> None:
    """`fam` holds the columns sire, dam and sex."""
    with paths[".bed"].open("wb") as file:
        file.write(MAGIC)
        file.write(np.ascontiguousarray(genotypes.calls.packed).data)
    markers = genotypes.markers
    bim = (
        markers.chromosome,
        markers.name,
        (100 * morgans).round(4),
        markers.position,
        markers.allele,
        markers.other_allele,
    )
    animals = (
        genotypes.families,
        genotypes.ids,
        fam["sire"],
        fam["dam"],
        fam["sex"],
        np.full(len(genotypes.ids), -9),
    )
    for suffix, columns in ((".bim", bim), (".fam", animals)):
        rows = zip(*(column.tolist() for column in columns), strict=True)
        paths[suffix].write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")


def _read_bim(path: Path, encoding: str | None) -> Markers:
    text = _text(path, encoding)
    # Millions of lines are read at once. Anything unusual, or not ASCII, goes line by line.
    with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
        rows = np.loadtxt(
            io.TextIOWrapper(io.BytesIO(text.encode("ascii")), "ascii"), BIM, comments=None, ndmin=1
        )
        return named_markers(
            *(rows[own].copy() for own in ("chromosome", "name", "position", "first", "second"))
        )
    cells, lines = _columns(path, text)
    return markers_of(path, cells[:, [0, 1, -3, -2, -1]], lines)


def read_map(path: Path, encoding: str | None) -> Markers:
    """It has no alleles."""
    cells, lines = _columns(path, _text(path, encoding), 4)
    return markers_of(path, np.pad(cells[:, [0, 1, -1]], ((0, 0), (0, 2)), constant_values="0"), lines)


def _text(path: Path, encoding: str | None) -> str:
    text = read_text(path, encoding)
    refuse_too_large(str(path), text, "\t" if "\t" in text else " ")
    return text


def _columns(path: Path, text: str, usual: int = 6) -> tuple[Texts, Integers]:
    """The usual number of columns between blanks, or one fewer, and the line of each row."""
    widths = np.array([len(line.split()) for line in text.splitlines()], int)
    lines = np.flatnonzero(widths) + 1
    if not len(lines):
        raise InputError(f"{path} is empty.")
    width = usual - 1 if widths.max() == usual - 1 else usual
    for line in lines[widths[lines - 1] != width][:1]:
        raise InputError(
            f"{path}, line {line}: {widths[line - 1]} columns, where PLINK has {width}. Names hold no blanks."
        )
    return np.array(text.split(), object).reshape(len(lines), width), lines


def _map_calls(path: Path, markers: int, animals: int) -> Bytes:
    width = -(-animals // 4)
    try:
        with path.open("rb") as file:
            start, size = file.read(len(MAGIC)), path.stat().st_size
            if start == MAGIC and size == len(MAGIC) + markers * width:
                return np.asarray(np.memmap(file, np.uint8, "r", len(MAGIC), (markers, width)))
    except OSError as error:
        raise unreadable(path, error) from error
    if not MAGIC.startswith(start):
        raise InputError(
            f"{path} is not a PLINK .bed with markers in rows. Rewrite it with plink --make-bed."
        )
    needed = len(MAGIC) + markers * width
    raise InputError(
        f"{path} has {size:,} bytes, but {animals:,} animals and {markers:,} markers need {needed:,}. "
        f"It is {'truncated' if size < needed else 'too long'}, or its .bim or .fam is from another set."
    )
