"""HapMap: a table of letters with markers in rows, and eleven columns about each marker.

TASSEL writes +, - and 0 for an insertion, a deletion and their heterozygote. GAPIT takes --, ++ and 00 for
no call. So each marker's other calls, and its listed alleles, decide what the signs mean.
"""

import re
from pathlib import Path

import numpy as np

from gpkit.data.genotypes import Genotypes
from gpkit.formats.dosage_cells import Owner
from gpkit.formats.genotype_table import read_marker_rows, table_genotypes
from gpkit.formats.genotypes import Reading
from gpkit.formats.letter_cells import NO_CALL, LetterCells, Pair, alleles_of
from gpkit.formats.letters import Letters
from gpkit.formats.lines import line_error
from gpkit.formats.table_layout import NUMBER, Row, layout_of
from gpkit.numerics.arrays import Bytes, Integers

SIGNS = PLUS, MINUS, OTHER = b"+-0"  # 0 stands for the other allele beside a deletion
WITH_SIGN = re.compile(rb"([ACGT+-])/?([ACGT+-])")
ONE_SIGN = {b"+": (b"+", b"+"), b"-": (b"-", b"-"), b"0": (b"0", b"-")}


def read_hapmap(path: Path, reading: Reading) -> Genotypes:
    layout = layout_of(path, reading)
    if layout.words[1:2] != ["alleles"]:
        raise line_error(path, layout.first_row - 1, "HapMap's header starts with rs# and alleles")
    sampled = {cell for row in layout.sample for cell in row[layout.start :]}
    if reading.polyploid or (layout.call_shapes[NUMBER] and {b"1", b"2"} & sampled):
        return table_genotypes(layout, reading)
    letters = Letters(path, b"")
    cells = LetterCells(
        letters, layout.count, layout.separator, reading.missing, lambda call: _alleles(call, reading)
    )

    def read_row(row: Row, owner: Owner) -> Bytes:
        pairs = cells.read(row.line, row.calls, owner)
        if any(sign in row.calls for sign in SIGNS):
            _settle_signs(pairs, row.facts[1].upper())
        return letters.counts_of_next_marker(pairs.ravel())

    return letters.named(read_marker_rows(layout, reading, read_row), reading.encoding, from_array=False)


def _alleles(call: bytes, reading: Reading) -> Pair | None:
    if call == b"-" and "-" in reading.missing:
        return NO_CALL
    if match := WITH_SIGN.fullmatch(call):
        return match.groups()
    return None if call == b"H" else ONE_SIGN.get(call) or alleles_of(call)


def _settle_signs(pairs: Integers, listed: bytes) -> None:
    """Turn the signs among a marker's calls into alleles or into no call."""
    present = set(np.flatnonzero(np.bincount(pairs.ravel())).tolist())
    bases = present - {0, *SIGNS}
    listed = listed if b"/" in listed.replace(b"N/A", b"") else b""
    alleles = {PLUS, MINUS}.intersection(listed)
    if not listed:
        beside_base = pairs[np.isin(pairs, list(bases)).any(axis=1)]
        alleles = {PLUS, MINUS}.intersection(beside_base.ravel().tolist() if bases else present)
    if len(bases) > 1:
        alleles = set()
    for sign in {PLUS, MINUS} - alleles:
        pairs[pairs == sign] = 0
    if OTHER in present:
        pairs[pairs == OTHER] = min(bases or set(listed).intersection(b"ACGT") or {PLUS})
