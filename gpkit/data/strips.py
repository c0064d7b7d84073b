"""Numbering a field's rows or columns, which a field book may name R01, R02 or A, B, C."""

import re

import numpy as np

from gpkit.data.labels import levels_of
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

NUMBERED = re.compile(r"(\D+)([0-9]{1,9})")
LETTERS = re.compile(r"[a-z]{1,2}")


def strip_numbers(cells: Texts, column: str) -> Floats:
    """Each cell's number, or NaN for an empty one. Letters count as a spreadsheet's columns do."""
    names, codes = levels_of(cells)
    plain = [name.casefold() for name in names]
    matches = [match for match in map(NUMBERED.fullmatch, plain) if match]
    if len(matches) == len(names) and len({match[1].strip() for match in matches}) <= 1:
        numbers = [int(match[2]) for match in matches]
    elif all(map(LETTERS.fullmatch, plain)):
        places = ([ord(letter) - ord("a") + 1 for letter in name] for name in plain)
        numbers = [sum(place * 26**power for power, place in enumerate(each[::-1])) for each in places]
    else:
        raise InputError(
            f"{column} has {some(names, 4)}, which do not tell the order in the field. "
            "Write 1, 2, 3, or R1, R2, R3, or A, B, C."
        )
    if numbers:
        ends = (f"{names[end]} as {numbers[end]}" for end in (np.argmin(numbers), np.argmax(numbers)))
        log.info("%s is read from %s to %s.", column, *ends)
    return np.array([*numbers, np.nan])[codes]
