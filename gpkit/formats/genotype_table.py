"""Tables of genotypes: numbers or letters, with animals or markers in rows.

Axiom's calls and Illumina's Matrix layout are such tables. DArT's reports and HapMap add their rules in
modules of their own.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.findings import for_any_species
from gpkit.data.genotypes import NO_LETTERS, NO_NAME, Genotypes, Markers
from gpkit.formats.dart import Report, dart_genotypes, may_be_dart
from gpkit.formats.dosage_cells import IMPUTED_SLACK, SLACK, DosageCells, Owner
from gpkit.formats.genotypes import Reading
from gpkit.formats.letter_cells import CODED_CALLS, LetterCells, coded_alleles
from gpkit.formats.letters import Letters
from gpkit.formats.lines import decoded, line_error, shown
from gpkit.formats.marker_rows import MarkerRows, genotypes_of
from gpkit.formats.polyploid_cells import PolyploidCells
from gpkit.formats.table_axes import ANIMALS, id_column, marker_column, rows_hold
from gpkit.formats.table_edges import with_settled_edges
from gpkit.formats.table_layout import CEL_FILE, LETTER, PAIR, Layout, Row, layout_of
from gpkit.formats.table_words import CHROMOSOMES, CONTROL, POSITIONS
from gpkit.numerics.arrays import Array, Texts
from gpkit.numerics.packed import MISSING
from gpkit.numerics.polyploid import of_ploidy
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

RowReader = Callable[[Row, Owner], Array]  # gives the dosages of a row

AXIOM_NO_CALLS = ("-1", "-2")  # -2 is an off-target variant
MEAN_EXCESS = 0.01  # values that lie further beyond their range, on average, were not just imputed
ALLELE_SUFFIX = re.compile(rb"[._ -]?[12AaBb]$")
MARKER_FACTS = frozenset(b"chr chrom chromosome pos position maf freq frequency".split())  # as names of rows


def read_genotype_table(path: Path, reading: Reading) -> Genotypes:
    layout = layout_of(path, reading)
    if layout.in_letters or reading.polyploid or not (layout.maker == "dart" or may_be_dart(layout)):
        return table_genotypes(layout, reading)
    if layout.maker == "dart":
        return dart_genotypes(layout, reading)
    if not reading.format_named:
        raise InputError(
            f"{path} may come from DArT, which writes 2 for the heterozygote. If so, give "
            "--geno-format dart. If its numbers count an allele, give --geno-format table."
        )
    return table_genotypes(layout, reading)


def read_dart(path: Path, reading: Reading) -> Genotypes:
    layout, by_animal = _settled(layout_of(path, reading), reading)
    if not by_animal:
        return dart_genotypes(layout, reading)
    report = Report(layout, reading)
    return read_animal_rows(layout, reading, report.markers_in_header(), report.counts)


def table_genotypes(layout: Layout, reading: Reading) -> Genotypes:
    layout, by_animal = _settled(layout, reading)
    if layout.in_letters and reading.polyploid:
        genotypes = _from_polyploid_letters(layout, reading, by_animal)
    elif layout.in_letters:
        genotypes = _from_letters(layout, reading, by_animal)
    elif layout.maker == "axiom":
        genotypes = _from_axiom_codes(layout, reading)
    else:
        genotypes = _from_numbers(layout, reading, by_animal)
    genotypes = replace(genotypes, calls=of_ploidy(genotypes.calls, reading.ploidy or 2))
    if (controls := genotypes.ids == CONTROL).any() and not controls.all():
        log.info("The wells of %s that are called %s hold no DNA, and are left out.", layout.path, CONTROL)
        return genotypes.select_animals(np.flatnonzero(~controls))
    return genotypes


def _settled(layout: Layout, reading: Reading) -> tuple[Layout, bool]:
    """The layout with its final columns of calls, and whether its rows are animals."""
    rows = rows_hold(layout, reading)
    log.info("%s has its %s in rows.", layout.path, for_any_species(rows))
    layout = with_settled_edges(layout, reading, rows == ANIMALS)
    if len(layout.words) > 1:
        names = layout.header[: layout.start] + layout.header[layout.stop :]
        log.info("Its columns %s hold no genotypes.", some((f"'{shown(name)}'" for name in names), 30))
    return layout, rows == ANIMALS


def read_animal_rows(layout: Layout, reading: Reading, markers: Markers, read_row: RowReader) -> Genotypes:
    place, ids, families = id_column(layout, reading), list[bytes](), list[bytes]()
    family = layout.place("fid")

    def owner(cell: int) -> str:
        return f"marker {markers.name[cell]} of {shown(ids[-1])}"

    def rows() -> Iterator[Array]:
        for row in layout.rows():
            if row.facts[place].lower() in MARKER_FACTS:
                complaint = f"the row '{shown(row.facts[place])}' seems to describe the markers"
                raise line_error(
                    layout.path, row.line, f"{complaint}. Delete it, or rename it if it is an individual"
                )
            ids.append(row.facts[place])
            families.append(b"0" if family is None else row.facts[family])
            yield read_row(row, owner)

    calls = collected(str(layout.path), in_blocks(rows()), by_animal=True)
    id_texts, family_texts = (decoded(layout.path, names, reading.encoding) for names in (ids, families))
    return genotypes_of(layout.path, id_texts, markers, calls, family_texts)


def read_marker_rows(
    layout: Layout, reading: Reading, read_row: RowReader, alleles: tuple[str, str] = NO_LETTERS
) -> Genotypes:
    """Read a table of markers in rows. `alleles` names every marker's counted allele and other allele."""
    ids, markers = _animals_in_header(layout, reading), MarkerRows(layout.path, reading.encoding)
    places = layout.place(*CHROMOSOMES), marker_column(layout), layout.place(*POSITIONS)
    counted, other = (allele.encode() for allele in alleles)

    def dosages(row: Row) -> Array:
        chromosome, name, position = (b"" if place is None else row.facts[place] for place in places)
        markers.add(row.line, chromosome, name, position, counted, other)
        return read_row(row, lambda cell: f"marker {shown(name)} of {ids[cell]}")

    return markers.genotypes(ids, collected(str(layout.path), in_blocks(map(dosages, layout.rows()))))


def _from_letters(layout: Layout, reading: Reading, by_animal: bool) -> Genotypes:
    coded = Counter(
        {cell: times for cell, times in layout.usual_cells.items() if cell.upper() in CODED_CALLS}
    )
    if 2 * layout.shapes(coded).total() > layout.call_shapes.total():
        return _from_coded_calls(layout, reading, by_animal)
    _refuse_split_calls(layout)
    letters = Letters(layout.path, b"", layout.count if by_animal else 0)
    scored = layout.maker == "illumina"
    cells = LetterCells(letters, layout.count, layout.separator, reading.missing, scored=scored)
    marker_of = np.arange(layout.count, dtype=np.int32)

    def read_row(row: Row, owner: Owner) -> Array:
        pairs = cells.read(row.line, row.calls, owner).ravel()
        return letters.counts(pairs, marker_of) if by_animal else letters.counts_of_next_marker(pairs)

    return letters.named(_read_rows(layout, reading, read_row, by_animal), reading.encoding)


def _from_polyploid_letters(layout: Layout, reading: Reading, by_animal: bool) -> Genotypes:
    letters = Letters(layout.path, b"", layout.count if by_animal else 0)
    cells = PolyploidCells(letters, layout, reading, by_animal)
    genotypes = _read_rows(
        layout, reading, lambda row, owner: cells.doses(row.line, row.calls, owner), by_animal
    )
    return genotypes if cells.in_digits else letters.named(genotypes, reading.encoding)


def _from_coded_calls(layout: Layout, reading: Reading, by_animal: bool) -> Genotypes:
    """Read calls such as 0/1 and X:Y, which name no bases, as numbers are read."""
    letters = Letters(layout.path, b"")
    cells = LetterCells(letters, layout.count, layout.separator, reading.missing, coded_alleles)

    def read_row(row: Row, owner: Owner) -> Array:
        first, second = cells.read(row.line, row.calls, owner).T
        return np.where(first, first + second - 2 * ord("0"), MISSING).astype(np.uint8)

    return _read_rows(layout, reading, read_row, by_animal)


def _from_numbers(layout: Layout, reading: Reading, by_animal: bool) -> Genotypes:
    ploidy = reading.ploidy or 2
    cells = DosageCells(layout.path, layout.count, layout.separator, reading.missing, IMPUTED_SLACK, ploidy)
    cells.lowest = 0 if reading.polyploid else _lowest_code(layout, cells)
    highest = cells.lowest + ploidy
    genotypes = _read_rows(
        layout, reading, lambda row, owner: cells.read(row.line, row.calls, owner), by_animal
    )
    if cells.excess > 1 + MEAN_EXCESS * len(genotypes.ids) * len(genotypes.markers):
        raise InputError(
            f"{layout.path} has too many values outside {cells.lowest} to {highest} for imputed "
            "genotypes. Give the genotypes as they were before centring or scaling."
        )
    if cells.excess:
        log.info("Values just outside %d to %d were moved to that range.", cells.lowest, highest)
    return genotypes


def _from_axiom_codes(layout: Layout, reading: Reading) -> Genotypes:
    """Read Axiom's codes: 0 for AA, 1 for AB and 2 for BB, or a polyploid's copies of B."""
    missing, ploidy = (*AXIOM_NO_CALLS, *reading.missing), reading.ploidy or 2
    cells = DosageCells(layout.path, layout.count, layout.separator, missing, ploidy=ploidy)
    genotypes = read_marker_rows(
        layout, reading, lambda row, owner: cells.read(row.line, row.calls, owner), ("B", "A")
    )
    if of_ploidy(genotypes.calls, ploidy).has_fractions:
        raise InputError(f"{layout.path} has fractions, which Axiom's calls do not. Give its calls.txt.")
    return genotypes


def _read_rows(layout: Layout, reading: Reading, read_row: RowReader, by_animal: bool) -> Genotypes:
    if not by_animal:
        return read_marker_rows(layout, reading, read_row)
    if not layout.headed:
        return read_animal_rows(layout, reading, Markers.numbered(layout.count), read_row)
    names = decoded(layout.path, layout.column_names, reading.encoding)
    return read_animal_rows(
        layout, reading, Markers.unmapped(np.where(names == "", NO_NAME, names)), read_row
    )


def _animals_in_header(layout: Layout, reading: Reading) -> Texts:
    """The header's IDs. Axiom's lose the ending .CEL, unless the run's other files have it too."""
    names = decoded(layout.path, layout.column_names, reading.encoding)
    if layout.maker != "axiom" or not reading.known().animals.isdisjoint(names):
        return names
    return decoded(layout.path, [CEL_FILE.sub(b"", name) for name in layout.column_names], reading.encoding)


def _refuse_split_calls(layout: Layout) -> None:
    """Refuse two columns for each call, which would be read as two homozygous calls."""
    if layout.call_shapes[PAIR] or not layout.call_shapes[LETTER] or layout.count < 3:
        return
    stems = [ALLELE_SUFFIX.sub(b"", name) for name in layout.column_names]
    pairs = zip(layout.column_names[::2], stems[::2], stems[1::2], strict=False)
    if all(second in (b"", name, stem) for name, stem, second in pairs):
        raise InputError(
            f"{layout.path} has single letters, and no header with a different name for each column. "
            "If a call takes two columns, join them as in AG, or give the file as a .ped with its .map."
        )


def _lowest_code(layout: Layout, cells: DosageCells) -> int:
    """The lowest code: -1 in a table coded -1, 0, 1, else 0. The first clear homozygote decides."""
    least = most = 0.0
    for row in layout.rows():
        numbers = [number for number in cells.numbers(row.calls) if number >= -1 - IMPUTED_SLACK]
        least, most = min([least, *numbers]), max([most, *numbers])
        if most > 1 + IMPUTED_SLACK:
            return 0
        if least < -IMPUTED_SLACK:
            break
    if -least > max(most - 1, SLACK):
        log.info("%s is coded -1, 0, 1.", layout.path)
        return -1
    if most <= 1 + SLACK:
        log.warning(
            "%s has no genotype above 1. It is read as copies of an allele; if 1 is a homozygote, write 2.",
            layout.path,
        )
    return 0
