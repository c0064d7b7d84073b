"""The rows of a table as text, compiled: for millions, Python's formatting would be a third of a run."""

import math
from collections.abc import Sequence

import numpy as np

from gpkit.formats.text_loops import DOT, LETTER_A, LETTER_N, MINUS, TAB, ZERO
from gpkit.numerics.arrays import Array, Bytes, Floats, Integers
from gpkit.numerics.simd import compiled, inlined

DIGITS = 8
LONGEST_NUMBER = 24
MOST_POWER = 300
POWERS = np.array([float(f"1e{power}") for power in range(-MOST_POWER, MOST_POWER + 1)])
LETTER_E, PLUS, LINE_END = b"e+\n"
TEXT, WHOLE, REAL = range(3)


def rows_as_text(columns: Sequence[Array | list[str]]) -> bytes | None:
    """The rows as text, with numbers as %d and %.8g write them.

    The result is None if the compiled loop cannot write a cell, such as a near tie in rounding.
    """
    rows, joined = len(columns[0]), b""
    kinds, starts = np.zeros(len(columns), int), np.zeros(len(columns), int)
    numbers = np.zeros((len(columns), rows))
    for place, column in enumerate(columns):
        if isinstance(column, list):
            starts[place], joined = len(joined), joined + "\0".join(column).encode() + b"\0"
        else:
            kinds[place], numbers[place] = REAL if column.dtype.kind == "f" else WHOLE, column
    text = np.frombuffer(joined, np.uint8)
    if len(text) - np.count_nonzero(text) != rows * (kinds == TEXT).sum():
        return None
    out = np.empty(len(text) + LONGEST_NUMBER * numbers.size, np.uint8)
    size = _write_rows(kinds, text, starts, numbers, out)
    return out[:size].tobytes() if size >= 0 else None


@compiled
def _write_rows(kinds: Integers, text: Bytes, starts: Integers, numbers: Floats, out: Bytes) -> int:
    at, digits = 0, np.empty(LONGEST_NUMBER, np.uint8)
    for row in range(numbers.shape[1]):
        for column in range(len(kinds)):
            if kinds[column] == TEXT:
                place = starts[column]
                while text[place]:
                    out[at], at, place = text[place], at + 1, place + 1
                starts[column] = place + 1
            else:
                at = _write_number(numbers[column, row], kinds[column] == WHOLE, digits, out, at)
                if at < 0:
                    return -1
            out[at], at = TAB, at + 1
        out[at - 1] = LINE_END
    return at


@inlined
def _write_number(value: float, whole: bool, digits: Bytes, out: Bytes, at: int) -> int:
    """Write a number at `at`, and return where it ends, or -1 if it cannot be written exactly."""
    size = abs(value)
    if math.isnan(value):
        out[at], out[at + 1] = LETTER_N, LETTER_A
        return at + 2
    if size == 0:
        out[at] = ZERO
        return at + 1
    if not 1e-290 < size < (1e14 if whole else 1e290):
        return -1
    exponent = math.floor(math.log10(size))
    length = exponent + 1 if whole else DIGITS
    scaled = size * POWERS[MOST_POWER + length - 1 - exponent]
    rounded = np.uint64(scaled + 0.5)
    lowest = POWERS[MOST_POWER + length - 1]
    if abs(scaled - rounded) > 0.499999 or scaled < lowest - 0.01 or rounded >= 10 * lowest:
        return -1
    count = 0  # the number of digits, without the zeros at the end
    for place in range(length - 1, -1, -1):
        digits[place], rounded = ZERO + np.int64(rounded % np.uint64(10)), rounded // np.uint64(10)
        count = max(count, (place + 1) * (digits[place] != ZERO))
    plain = -4 <= exponent < length
    units = exponent if plain else 0  # the place of the digit before the point
    out[at], at = MINUS, at + (value < 0)
    for place in range(min(units, 0), max(count, units + 1)):
        out[at], at = DOT, at + (place == units + 1)
        out[at], at = digits[place] if place >= 0 else ZERO, at + 1
    if plain:
        return at
    out[at], out[at + 1], exponent = LETTER_E, MINUS if exponent < 0 else PLUS, abs(exponent)
    out[at + 2], at = ZERO + exponent // 100, at + 2 + (exponent >= 100)
    out[at], out[at + 1] = ZERO + exponent // 10 % 10, ZERO + exponent % 10
    return at + 2
