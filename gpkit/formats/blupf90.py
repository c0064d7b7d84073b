"""BLUPF90's marker file: an ID, blanks, and a digit for each marker."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import Genotypes, Markers
from gpkit.formats.genotypes import Reading
from gpkit.formats.lines import decoded, line_error, lines_of, shown, width_error
from gpkit.formats.marker_rows import genotypes_of
from gpkit.numerics.arrays import Bytes
from gpkit.numerics.packed import MISSING

DIGITS = b"0125"
COUNT_OF_DIGIT = bytes.maketrans(DIGITS, bytes([0, 1, 2, MISSING]))


def read_blupf90(path: Path, reading: Reading) -> Genotypes:
    ids: list[bytes] = []

    def rows() -> Iterator[Bytes]:
        width = 0
        for number, line in lines_of(path):
            if len(cells := line.split(None, 2)) != 2:
                raise line_error(path, number, "BLUPF90's layout is an ID, blanks, and one string of digits")
            animal, digits = cells
            if wrong := digits.translate(None, DIGITS)[:1]:
                place = f"marker {digits.index(wrong) + 1} of {shown(animal)}"
                raise line_error(
                    path, number, f"'{shown(wrong)}' at {place} is not 0, 1, 2, or 5 for no call"
                )
            if len(digits) != (width := width or len(digits)):
                raise width_error(path, number, len(digits), width, "genotypes")
            ids.append(animal)
            yield np.frombuffer(digits.translate(COUNT_OF_DIGIT), np.uint8)

    calls = collected(str(path), in_blocks(rows()), by_animal=True)
    return genotypes_of(path, decoded(path, ids, reading.encoding), Markers.numbered(calls.markers), calls)
