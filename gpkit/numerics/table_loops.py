"""The compiled loops of the table kernel; table_kernel.py explains the method."""

import numpy as np

from gpkit.numerics.arrays import Array, Bytes, Floats, Integers
from gpkit.numerics.packed import CALLS_IN_BYTE, MISSING
from gpkit.numerics.simd import add_table_rows, add_weighted_rows, compiled, tabulate
from gpkit.numerics.table_shape import GROUP_MARKERS, GROUPS, TABLE_ROWS

COUNTS_IN_BYTE = (CALLS_IN_BYTE % MISSING).view("<u4").ravel()  # a missing call counts as 0


@compiled
def add_base3_codes(packed: Bytes, codes: Integers, first: int, last: int) -> None:
    """codes[group] = sum of 3^k times the counts of the group's marker k, four animals to a word."""
    for marker in range(first, last):
        target, source = codes[marker // GROUP_MARKERS], packed[marker]
        power = np.uint32(3 ** (marker % GROUP_MARKERS))
        for byte in range(len(source)):
            target[byte] += power * COUNTS_IN_BYTE[source[byte]]


@compiled
def gather_animals(packed: Bytes, byte: Integers, shift: Bytes, out: Bytes) -> None:
    """The call of the result's animal i is found in byte[i], shifted by shift[i]."""
    calls = np.empty(len(byte), np.uint8)
    words = calls.view(np.uint32)
    for marker in range(len(packed)):
        source, target = packed[marker], out[marker]
        for animal in range(len(calls)):
            calls[animal] = source[byte[animal]]
        for animal in range(len(calls)):
            calls[animal] = calls[animal] >> shift[animal] & 3
        for word in range(len(target)):
            target[word] = np.uint32(words[word] * np.uint32(0x01041040)) >> 24


@compiled
def add_by_animal(codes: Bytes, tables: Floats, sums: Floats) -> None:
    """sums[animal] += tables[group, the animal's code], over all groups."""
    for group in range(0, len(codes), 2):
        first, second, one, other = tables[group], tables[group + 1], codes[group], codes[group + 1]
        for animal in range(len(sums)):
            sums[animal] += first[one[animal]] + second[other[animal]]


@compiled
def add_by_code(codes: Bytes, vector: Floats, tables: Floats) -> None:
    """tables[group, the animal's code] += vector[animal], over all animals."""
    for group in range(0, len(codes), 2):
        first, second, one, other = tables[group], tables[group + 1], codes[group], codes[group + 1]
        for animal in range(len(vector)):
            first[one[animal]] += vector[animal]
            second[other[animal]] += vector[animal]


@compiled
def multiply_panel(
    codes: Bytes, values: Array, columns: Bytes, panel: int, first: int, table: Array, totals: Array
) -> None:
    """totals[animal, lane] += the sum over markers of their two values, for the animals from `first` on.

    The lanes are one panel of the animals whose codes are `columns`. No copy has the value 0.
    """
    panels = columns.shape[1] // table.shape[1]
    for block in range(len(codes) // GROUPS):
        for group in range(block * GROUPS, (block + 1) * GROUPS):
            origin = group % GROUPS * TABLE_ROWS
            tabulate(table, origin, columns, group * panels + panel, values, group * GROUP_MARKERS)
        block_codes = codes[block * GROUPS :]
        for animal in range(first, len(totals)):
            add_table_rows(totals, animal, table, block_codes, codes.shape[1])


@compiled
def multiply_missing(
    starts: Integers, markers: Integers, fill: Floats, group: Integers, panel: Floats, totals: Floats
) -> None:
    """totals[animal] += sum over the animal's missing calls of fill[its group, marker] * panel[marker]."""
    animals = len(totals)
    for tile in range((len(starts) - 1) // animals):
        for animal in range(animals):
            entry = tile * animals + animal
            weights = fill[group[animal]]
            add_weighted_rows(totals, animal, panel, weights, markers, starts[entry], starts[entry + 1])


@compiled
def count_shared(
    starts: Integers,
    markers: Integers,
    animals: Integers,
    bounds: Integers,
    shared: Floats,
    span: tuple[int, int],
) -> None:
    """shared[i, k] += the markers that both lack, for k <= i. animals[bounds[j]:bounds[j + 1]] lack j."""
    for animal in range(span[0], span[1]):
        row = shared[animal]
        for entry in range(animal, len(starts) - 1, len(shared)):
            for marker in markers[starts[entry] : starts[entry + 1]]:
                for place in range(bounds[marker], bounds[marker + 1]):
                    if animals[place] > animal:
                        break
                    row[animals[place]] += 1
