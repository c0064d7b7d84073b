"""PLINK's .bed, .bim and .fam."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gpkit.data.genotypes import Genotypes, Markers
from gpkit.data.table import Table
from gpkit.formats.text import read_text, unreadable
from gpkit.numerics.arrays import Bytes, Integers, Texts
from gpkit.numerics.packed import Calls
from gpkit.runtime.errors import InputError

MAGIC = b"\x6c\x1b\x01"
SUFFIXES = (".bed", ".bim", ".fam")
FAM_COLUMNS = ("fid", "iid", "sire", "dam", "sex", "phenotype")


def files_of(bed: Path) -> list[Path]:
    return [bed, *(bed.with_suffix(own.upper() if bed.suffix.isupper() else own) for own in SUFFIXES[1:])]


def read_bed(bed: Path, encoding: str | None = None) -> Genotypes:
    _, bim, fam = files_of(bed)
    animals, markers = read_fam(fam, encoding), _read_bim(bim, encoding)
    calls = Calls(_map_calls(bed, len(markers), len(animals)), len(animals))
    return Genotypes(str(bed), animals.text("iid"), animals.text("fid"), markers, calls)


def read_fam(path: Path, encoding: str | None = None, missing: tuple[str, ...] = ()) -> Table:
    cells, lines = _read_columns(path, encoding)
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
    cells, lines = _read_columns(path, encoding)
    chromosome, name, *_, position, allele, other_allele = (column.copy() for column in cells.T)
    try:
        positions = position.astype(float)
    except ValueError:
        positions = Table(str(path), ("position",), position[:, None], lines).numbers("position")
    return Markers(
        name, chromosome, np.nan_to_num(positions).clip(-1e18, 1e18).astype(np.int64), allele, other_allele
    )


def _read_columns(path: Path, encoding: str | None) -> tuple[Texts, Integers]:
    """Five or six columns between blanks, and the line of each row."""
    text = read_text(path, encoding)
    widths = np.array([len(line.split()) for line in text.splitlines()], int)
    lines = np.flatnonzero(widths) + 1
    if not len(lines):
        raise InputError(f"{path} is empty.")
    width = 5 if widths.max() == 5 else 6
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
