"""Genotypes as numbers in text: tables with animals in rows, and PLINK's .raw and .traw."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import NO_NAME, UNKNOWN_ALLELE, Genotypes, Markers
from gpkit.data.labels import texts
from gpkit.formats.dosage_cells import SLACK, DosageCells, separator_of, split_cells, unquoted
from gpkit.formats.genotypes import Reading, companion
from gpkit.formats.lines import (
    TITLE_LINES,
    Lines,
    decoded,
    first_line,
    from_header,
    line_error,
    lines_of,
    shown,
    width_error,
)
from gpkit.formats.marker_rows import MarkerRows, genotypes_of, without_multiallelic
from gpkit.formats.plink import read_fam
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

ANIMAL_COLUMNS = (b"fid", b"iid", b"id", b"sid", b"pat", b"mat", b"sire", b"dam", b"sex", b"phenotype")
MARKER_COLUMNS = (b"marker", b"snp", b"rs", b"rs#", b"chr", b"chrom", b"chromosome", b"pos", b"position")
RAW_NAME = re.compile(r"(.*)_([^_]+?)(?:\(/(.+)\))?", re.DOTALL)  # snp_A, or snp_A(/G)
TRAW_COLUMNS = 6
BLANK_FOR_SEPARATOR = bytes.maketrans(b',;"', b"   ")


@dataclass(frozen=True)
class AnimalRows:
    """The layout of a table with an animal on each line."""

    path: Path
    cells: DosageCells
    leading: list[bytes]  # the names of the columns before the genotypes, in lower case
    names: Texts | None  # of the other columns, if there is a header

    @classmethod
    def of(cls, path: Path, reading: Reading) -> "AnimalRows":
        lines = _below_titles(path)
        top = first_line(path, lines)[1]
        below = next(lines, (0, top))[1]
        separator = separator_of(top)
        header, row = ([*map(unquoted, split_cells(own, separator))] for own in (top, below))
        cells = DosageCells(path, len(header) - 1, separator, reading.missing)
        if len(header) < 2:
            raise InputError(
                f"{path} starts with '{shown(top)}', as no known format does. Name it with --geno-format."
            )
        if _are_genotypes(header[1:], cells):
            return cls(path, cells, [b"id"], None)
        while len(header) > 1 and not header[-1]:
            header.pop()
        if len(row) == len(header) + 1 and row[-1]:  # R gives the column of row names no name
            header.insert(0, b"")
        plain = [name.lower().removeprefix(b"#") for name in header[: len(ANIMAL_COLUMNS)]]
        if not set(plain[:4]).isdisjoint(MARKER_COLUMNS):
            raise InputError(
                f"{path} seems to have its markers in rows. A numeric table needs animals in rows."
            )
        leading = [plain[0], *takewhile(ANIMAL_COLUMNS.__contains__, plain[1:])]
        cells.count = len(header) - len(leading)
        return cls(path, cells, leading, decoded(path, header[len(leading) :], reading.encoding))

    def rows(self) -> Iterator[tuple[int, list[bytes], bytes]]:
        """Each line's number, its leading cells, and the rest."""
        lines = _below_titles(self.path)
        if self.names is not None:
            next(lines)
        for number, line in lines:
            if line.strip(b",; \t"):
                *leading, rest = self.cells.split(line, len(self.leading))
                if len(leading) < len(self.leading):
                    raise width_error(self.path, number, 0, self.cells.count, "genotypes")
                yield number, [*map(unquoted, leading)], rest

    def read(self, markers: Markers, encoding: str | None) -> Genotypes:
        animals: list[list[bytes]] = []
        id_column = next((self.leading.index(own) for own in (b"iid", b"id") if own in self.leading), 0)

        def owner(cell: int) -> str:
            return f"marker {markers.name[cell]} of {shown(animals[-1][id_column])}"

        def rows() -> Iterator[Floats]:
            for number, leading, rest in self.rows():
                animals.append(leading)
                yield self.cells.read(number, rest, owner)

        calls = collected(str(self.path), in_blocks(rows()), by_animal=True)
        ids, first = (decoded(self.path, [row[own] for row in animals], encoding) for own in (id_column, 0))
        return genotypes_of(self.path, ids, markers, calls, first if self.leading[0] == b"fid" else None)


def read_numeric(path: Path, reading: Reading) -> Genotypes:
    table = AnimalRows.of(path, reading)
    table.cells.lowest = _lowest_code(table)
    if table.names is None:
        return table.read(Markers.numbered(table.cells.count), reading.encoding)
    return table.read(Markers.unmapped(np.where(table.names == "", NO_NAME, table.names)), reading.encoding)


def read_raw(path: Path, reading: Reading) -> Genotypes:
    table = AnimalRows.of(path, reading)
    if table.names is None or b"iid" not in table.leading:
        raise InputError(f"{path} does not start with FID IID PAT MAT SEX PHENOTYPE, as a .raw does.")
    parts = []
    for name in table.names:
        if not (match := RAW_NAME.fullmatch(name)):
            raise InputError(
                f"{path}: the column {name} does not end in its counted allele, as in {name}_A. For a table "
                "without alleles, give --geno-format table."
            )
        parts.append(match.groups(UNKNOWN_ALLELE))
    names, *letters = np.array(parts, object).reshape(-1, 3).T
    counted, other = (np.where(own == ".", UNKNOWN_ALLELE, own) for own in letters)
    genotypes = table.read(Markers.unmapped(names, (counted, other)), reading.encoding)
    genotypes = genotypes.select_markers(np.flatnonzero(counted != "HET"))  # from --recode AD
    return without_multiallelic(
        genotypes, np.array(["," in own for own in genotypes.markers.other_allele], bool)
    )


def read_traw(path: Path, reading: Reading) -> Genotypes:
    lines = lines_of(path)
    number, top = first_line(path, lines)
    header = top.split()
    if header[4:TRAW_COLUMNS] != [b"COUNTED", b"ALT"]:
        raise line_error(path, number, "a .traw starts with CHR SNP (C)M POS COUNTED ALT")
    names = decoded(path, header[TRAW_COLUMNS:], reading.encoding)
    cells, markers = DosageCells(path, len(names), b" ", reading.missing), MarkerRows(path, reading.encoding)

    def row(number: int, line: bytes) -> Floats:
        if len(fixed := line.split(None, TRAW_COLUMNS)) <= TRAW_COLUMNS:
            raise width_error(path, number, len(fixed), len(header), "columns")
        chromosome, name, _, position, counted, other, rest = fixed
        markers.add(number, chromosome, name, position, counted, other)
        return cells.read(number, rest, lambda cell: f"marker {shown(name)} of {names[cell]}")

    calls = collected(str(path), in_blocks(row(*own) for own in lines))
    families, ids = _families_and_ids(path, names, reading.encoding)
    return markers.genotypes(ids, calls, families)


def _families_and_ids(path: Path, names: Texts, encoding: str | None) -> tuple[Texts, Texts]:
    """A .traw joins FID and IID with an underscore, which both may hold themselves."""
    pairs = [_parted(name) for name in names]
    if None not in pairs:
        return texts(pair[0] for pair in pairs if pair), texts(pair[1] for pair in pairs if pair)
    if (fam := companion(path, ".fam")).exists():
        animals = read_fam(fam, encoding)
        if np.array_equal(animals.text("fid") + "_" + animals.text("iid"), names):
            return animals.text("fid"), animals.text("iid")
    doubtful = (name for name, pair in zip(names, pairs, strict=True) if not pair)
    raise InputError(
        f"{path} does not show where the family ends and the ID starts in {some(doubtful, 3)}. "
        f"Put the .fam of the same animals beside it, as {fam}."
    )


def _parted(name: str) -> tuple[str, str] | None:
    family, _, animal = name.partition("_")
    half = name[: len(name) // 2]
    if not animal:
        return "0", name
    if name == f"{half}_{half}":
        return half, half
    return (family, animal) if family == "0" or "_" not in animal else None


def _below_titles(path: Path) -> Lines:
    """A title has under half as many words as the row of names below it. A row of numbers has no titles."""
    early = [line for _, line in islice(lines_of(path), TITLE_LINES)]
    widths = [len(line.translate(BLANK_FOR_SEPARATOR).split()) for line in early]
    top = next((line for line, width in zip(early, widths, strict=True) if 2 * width > max(widths)), b"")
    names = [*map(unquoted, split_cells(top, separator_of(top)))][1:]
    if _are_genotypes(names, DosageCells(path, len(names), separator_of(top))):
        return lines_of(path)
    return from_header(path, top.__eq__)


def _are_genotypes(first_row: list[bytes], cells: DosageCells) -> bool:
    """Markers may be named by numbers too, but then by different ones that go beyond 2."""
    distinct = set(first_row)
    numbers = [number for number in map(cells.number, distinct) if number is not None]
    if np.isnan(numbers).any():
        # One stray word among many repeated genotypes is a mistake in a row, not a header.
        return len(distinct) < len(first_row) / 2 and np.isnan(numbers).mean() < 0.5
    return len(distinct - {b""}) < len(first_row) - first_row.count(b"") or max(numbers, default=0) <= 2


def _lowest_code(table: AnimalRows) -> int:
    """-1 if a negative number comes before any above 1, else 0."""
    for _, _, rest in table.rows():
        numbers = [own for own in map(table.cells.number, set(table.cells.split(rest))) if own is not None]
        if any(1 + SLACK < number <= 2 + SLACK for number in numbers):
            return 0
        if any(-1 - SLACK <= number < -SLACK for number in numbers):
            log.info("%s is coded -1, 0, 1.", table.path)
            return -1
    log.warning(
        "%s has no genotype above 1. It is read as copies of an allele; if 1 is a homozygote, write 2.",
        table.path,
    )
    return 0
