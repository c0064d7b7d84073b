"""Maps of markers: PLINK's .bim, .map and .pvar, the groups of JoinMap and MapChart, or a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from gpkit.data.genotypes import NO_NAME, plain_chromosomes
from gpkit.data.labels import repeated, texts
from gpkit.data.numerals import is_number
from gpkit.data.table import MISSING_WORDS, Table
from gpkit.formats.delimited import table_of
from gpkit.formats.rows import Rows, plain_name, read_rows
from gpkit.formats.text import read_text
from gpkit.formats.workbooks import is_workbook
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log


def _joined(starts: str, ends: str) -> list[str]:
    return [start + end for start, end in product(starts.split(" "), ends.split(" ")) if start + end]


MARKER_NAMES = _joined("marker markers snp snps locus loci rs variant probeset ", " name id")
CHROMOSOME_NAMES = _joined("chromosome chrom chr lg linkagegroup group contig scaffold", " name id no number")
# What a position's name holds beside its unit, as in 'Genetic position (cM)'.
POSITION_WORDS = re.compile(r"genetic|physical|map|position|pos|distance|dist|location|coordinate")
UNIT_WORDS = {"cm": "cm", "centimorgan": "cm", "morgan": "morgans", "bp": "bp", "basepair": "bp", "mbp": "mb"}
UNIT_WORDS |= {"mb": "mb", "kb": "kb"}
MORGANS, BASE_PAIRS = {"cm": 0.01, "morgans": 1.0}, {"bp": 1.0, "kb": 1e3, "mb": 1e6}
LONGEST_IN_MORGANS, LONGEST_IN_CM = 10, 2000
LONGEST_GENOME = 20_000  # in cM, for a map whose positions run on through all chromosomes
GROUP_LINE = re.compile(r"^\s*(?:group|chrom)[ \t]+(\S+)[ \t]*(?:;.*)?$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class GeneticMap:
    """Each marker's chromosome and position. A position that the file does not give is NaN."""

    source: str
    marker: Texts
    chromosome: Texts
    morgans: Floats
    base_pairs: Floats


def read_genetic_map(
    path: Path, encoding: str | None, missing: Sequence[str] = (), unit: str | None = None
) -> GeneticMap:
    """Read a map. A position's unit follows from its column's name, else from `unit`, else from its size."""
    table = _groups(path, encoding) or _table(path, encoding, missing)
    marker, chromosome = _label_columns(table)
    table = table.select(table.text(marker) != "")
    positions = _positions(table, [name for name in table.names if name not in (marker, chromosome)], unit)
    chromosomes = plain_chromosomes(table.text(chromosome))
    names = table.text(marker)
    if (unnamed := names == NO_NAME).any():
        places = zip(table.text(chromosome), positions[1], strict=True)
        names = np.where(unnamed, texts(f"{name}:{place:.0f}" for name, place in places), names)
    once = ~repeated(names)
    return GeneticMap(table.source, names[once], chromosomes[once], positions[0][once], positions[1][once])


def _positions(table: Table, columns: list[str], unit: str | None) -> Floats:
    """The markers' positions as two rows: Morgans and base pairs."""
    positions, genetic = np.full((2, len(table)), np.nan), ""
    for name in columns:
        named = _unit_of(name)
        if named is None or not (longest := np.nan_to_num(values := table.numbers(name)).max(initial=0)):
            continue  # PLINK writes 0 for every unknown position
        settled = _settled_unit(table.source, name, named, float(longest), unit)
        if settled in BASE_PAIRS:
            positions[1] = values * BASE_PAIRS[settled]
        elif genetic:
            raise InputError(f"{table.source} has two maps, in {genetic} and {name}. Delete one column.")
        else:
            positions[0], genetic = values * MORGANS[settled], name
    return positions


def _unit_of(name: str) -> str | None:
    """The unit that a column's name states, '' for a position without one, or None for another column."""
    plain = plain_name(name)
    rest = POSITION_WORDS.sub("", plain).removeprefix("in")
    if not rest:
        return "" if plain else None
    return UNIT_WORDS.get(rest.removesuffix("s"))


def _settled_unit(source: str, column: str, named: str, longest: float, given: str | None) -> str:
    if given == "cm" and named in ("", "cm") and longest < LONGEST_GENOME:
        return given
    if longest > LONGEST_IN_CM and named != "kb" and (named or given != "kb"):
        return "bp"
    if given and (not named or (named == "cm" and given in MORGANS)):
        return given
    if not named and "physical" in plain_name(column):
        raise InputError(
            f"The column {column} of {source} ends at {longest:g}. Give --map-unit mb, kb or bp."
        )
    if named in ("", "cm") and longest < LONGEST_IN_MORGANS:
        raise InputError(
            f"The positions in {source} end at {longest:g}, which looks like Morgans. "
            "Give --map-unit morgans, or --map-unit cm."
        )
    if not named:
        log.info("The positions in %s are taken as centimorgans. --map-unit names another unit.", source)
    return named or "cm"


def _label_columns(table: Table) -> tuple[str, str]:
    """The columns of markers and chromosomes. R writes the markers as row names, under no name."""
    plain = {plain_name(name): name for name in reversed(table.names)}
    marker, chromosome = (
        next((plain[name] for name in names if name in plain), None)
        for names in (MARKER_NAMES, CHROMOSOME_NAMES)
    )
    positions = [name for name in table.names if _unit_of(name) is not None]
    if marker is None and table.names[0] not in (chromosome, *positions):
        marker = table.names[0]
    if marker is None or chromosome is None or not positions:
        raise InputError(
            f"{table.source} has the columns {some(table.names, 8)}. "
            "Name them marker, chromosome, and cm or bp."
        )
    return marker, chromosome


def _table(path: Path, encoding: str | None, missing: Sequence[str]) -> Table:
    expected = (*MARKER_NAMES, *CHROMOSOME_NAMES, *UNIT_WORDS, "position", "pos")
    rows = read_rows(path, expected, encoding)
    top = rows.cells[0]
    if len(top) < 3 or not (is_number(top[2]) or top[2].casefold() in MISSING_WORDS):
        return table_of(rows, None, missing)
    return table_of(rows, _names_without_header(rows), missing)


def _names_without_header(rows: Rows) -> list[str]:
    """PLINK's names for the columns of a map. The first two may be swapped, and the third left out."""
    first, second = (len(set(cells)) for cells in rows.cells.T[:2])
    names = ["marker", "chromosome"] if first > second else ["chromosome", "marker"]
    width = rows.cells.shape[1]
    names += ["cm", "bp"] if width > 3 and is_number(rows.cells[0, 3]) else ["position"]
    return names + [f"V{number + 1}" for number in range(len(names), width)]


def _groups(path: Path, encoding: str | None) -> Table | None:
    """The map of JoinMap or MapChart: a line 'group NAME', and below it each marker with its cM."""
    if is_workbook(path) or not GROUP_LINE.search(text := read_text(path, encoding)):
        return None
    cells, lines, group = [], [], None
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition(";")[0].split()
        if heading := GROUP_LINE.match(line):
            group = heading[1]
        elif group and len(words) > 1:
            cells += [words[0], group, words[1]]
            lines.append(number)
    names = ("marker", "chromosome", "cm")
    return Table(str(path), names, texts(cells).reshape(-1, 3), np.array(lines)) if lines else None
