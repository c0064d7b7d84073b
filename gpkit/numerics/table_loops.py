"""The compiled loops of the table kernel; table_kernel.py explains the method."""

import numpy as np

from gpkit.numerics.arrays import Array, Bytes, Floats, Integers
from gpkit.numerics.packed import CALLS_IN_BYTE, MISSING
from gpkit.numerics.row_loops import decode
from gpkit.numerics.simd import add_table_rows, add_weighted_rows, compiled, tabulate
from gpkit.numerics.table_shape import GROUP_MARKERS, GROUPS, MISSING_TILE_MARKERS, TABLE_ROWS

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
def multiply_panel(
    codes: Bytes, values: Array, columns: Bytes, panel: int, first: int, table: Array, totals: Array
) -> None:
    """totals[animal, lane] += the sum over markers of their two values, for the animals from `first` on.

    The lanes are one panel of the animals whose codes are `columns`. Zero copies have the value 0.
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
    missing: tuple[Integers, Integers],
    rows: tuple[Floats, Integers],
    columns: tuple[Bytes, Floats, Integers],
    panel: Floats,
    totals: Floats,
) -> None:
    """totals[animal] += sum over the animal's missing calls of fill[its group, marker] * the columns' values.

    `panel` is room for the values of one tile of markers.
    """
    (starts, markers), (fill, group), (packed, values, column_group) = missing, rows, columns
    animals = len(totals)
    for tile in range((len(starts) - 1) // animals):
        first = tile * len(panel)
        for marker in range(first, min(first + len(panel), len(packed))):
            decode(packed[marker], values[marker], column_group, panel[marker - first])
        for animal in range(animals):
            entry, weights = tile * animals + animal, fill[group[animal], first:]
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
            for in_tile in markers[starts[entry] : starts[entry + 1]]:
                marker = entry // len(shared) * MISSING_TILE_MARKERS + in_tile
                for place in range(bounds[marker], bounds[marker + 1]):
                    if animals[place] > animal:
                        break
                    row[animals[place]] += 1
