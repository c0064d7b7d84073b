"""The compiled loops of the table kernel; table_kernel.py explains the method."""

import numpy as np

from gpkit.numerics.arrays import Array, Bytes, Floats, Integers
from gpkit.numerics.simd import add_rows, add_table_rows, add_weighted_rows, compiled
from gpkit.numerics.table_shape import GROUP_MARKERS, GROUPS, TABLE_ROWS


@compiled
def add_base3_codes(packed: Bytes, counts_in_byte: Integers, codes: Integers, first: int, last: int) -> None:
    """codes[group] = sum of 3^k times the counts of the group's marker k, four animals to a word."""
    for marker in range(first, last):
        target, source = codes[marker // GROUP_MARKERS], packed[marker]
        power = np.uint32(3 ** (marker % GROUP_MARKERS))
        for byte in range(len(source)):
            target[byte] += power * counts_in_byte[source[byte]]


@compiled
def multiply_panel(
    codes: Bytes, values: Array, panel: Array, first: int, table: Array, steps: Array, totals: Array
) -> None:
    """totals[animal] += sum over markers of values[marker, the animal's count] * panel[marker]."""
    for block in range(len(codes) // GROUPS):
        for group in range(GROUPS):
            origin, filled = group * TABLE_ROWS, 1
            for lane in range(table.shape[1]):
                table[origin, lane] = 0
            for digit in range(GROUP_MARKERS):
                marker = (block * GROUPS + group) * GROUP_MARKERS + digit
                for count in range(3):
                    value = values[marker, count]
                    for lane in range(table.shape[1]):
                        steps[count, lane] = value * panel[marker, lane]
                for row in range(origin, origin + filled):
                    add_rows(table, row + 2 * filled, row, steps, 2)
                    add_rows(table, row + filled, row, steps, 1)
                    add_rows(table, row, row, steps, 0)
                filled *= 3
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
