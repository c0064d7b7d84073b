"""The renumbered pedigrees of the BLUPF90 programs, and their cross-reference to the genotypes.

A pedigree has the numbers of the animal, its sire and its dam, and then a code for how many parents are
known. An unknown parent is 0, or the number of its group, which has no row. renumf90's renaddXX.ped has ten
columns: the fifth is the year of birth, and the tenth the original ID.
"""

from pathlib import Path

import numpy as np

from gpkit.data.labels import among, repeated
from gpkit.formats.rows import read_rows
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.runtime.errors import InputError

RENADD_COLUMNS = 10
CODE, BIRTH_YEAR, ORIGINAL_ID = 3, 4, 9
MOSTLY = 0.9


def has_codes(source: str, cells: Texts, lines: Integers) -> bool:
    """Whether the fourth column is BLUPF90's parent code, which counts a parent without a row as unknown."""
    if cells.shape[1] <= CODE or not all(code.isdecimal() for code in set(cells[:, CODE].tolist())):
        return False
    unknown = (~among(cells[:, 1:3].flat, cells[:, 0])).reshape(-1, 2).sum(axis=1)
    codes = cells[:, CODE].astype(float)
    agrees = _agreeing(codes, unknown)
    # A column of years or of sexes has no founder's code. One of generations may be 3 throughout.
    is_telling = (agrees & (unknown == 2)).any() and (unknown.min() < 2 or codes.min() == 1000)
    if not (is_telling or (is_renadd(cells) and agrees.all())) or agrees.mean() < MOSTLY:
        return False
    for row in np.flatnonzero(~agrees)[:1]:
        raise InputError(
            f"{source}, line {lines[row]}: BLUPF90's code {cells[row, CODE]} in the fourth column does not "
            f"go with {2 - unknown[row]} parents that have a row, so groups cannot be told from individuals. "
            "Give the file as renumf90 wrote it, or only its first three columns."
        )
    return True


def _agreeing(codes: Floats, unknown: Integers) -> Flags:
    """Which rows have renumf90's code: 1 + the unknown parents, or 4000 / sum((1 + unknown) (1 - F))."""
    if codes.max() <= 3:
        return np.asarray(codes == 1 + unknown)
    lowest, highest = np.array([2000, 1333, 1000]), np.array([np.inf, 2000, 1000])
    return np.asarray((codes >= lowest[unknown]) & (codes <= highest[unknown]))


def is_renadd(cells: Texts) -> bool:
    """Whether the rows have the ten columns that renumf90 writes, of which nine hold whole numbers."""
    if cells.shape[1] != RENADD_COLUMNS:
        return False
    return all(cell.lstrip("-").isdecimal() for cell in cells[:100, :ORIGINAL_ID].ravel().tolist())


def read_cross_reference(path: Path, encoding: str | None) -> dict[str, str]:
    """Each original ID's number, from an _XrefID file or from the renaddXX.ped itself."""
    rows = read_rows(path, (), encoding)
    if rows.cells.shape[1] != 2 and not is_renadd(rows.cells):
        raise InputError(
            f"{path} has {rows.cells.shape[1]} columns. --xref takes renumf90's _XrefID file, with a number "
            "and an original ID on each line, or its renaddXX.ped."
        )
    numbers, originals = rows.cells[:, 0], rows.cells[:, -1]
    faulty = repeated(numbers) | repeated(originals) | [not number.isdecimal() for number in numbers]
    for row in np.flatnonzero(faulty)[:1]:
        raise InputError(
            f"{path}, line {rows.lines[row]}: '{numbers[row]} {originals[row]}' must be a number and an "
            "original ID that no other line has. Give --xref the file as renumf90 wrote it."
        )
    return dict(zip(originals.tolist(), numbers.tolist(), strict=True))
