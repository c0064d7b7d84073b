"""A large matrix in float32 times a few vectors, in one pass over its rows.

BLAS rearranges the matrix first, which for 16 vectors takes longer than the product.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpkit.numerics.arrays import Floats, aligned_zeros
from gpkit.numerics.packed import readonly
from gpkit.numerics.simd import Rows, compiled, element, spread
from gpkit.runtime.budget import in_parallel, spans

LANES = 16
ROWS = 8  # the rows that are multiplied at a time
SHARES = 8  # A triangle's rows are dealt into so many sums, so that the threads do not change the result.


def times(matrix: Floats, right: Floats) -> Floats:
    """matrix @ right"""
    return _by_lanes(partial(_product, partial(_add_rectangle, False), matrix, len(matrix)), right)


def transposed_times(matrix: Floats, right: Floats) -> Floats:
    """matrix' @ right"""
    return _by_lanes(partial(_product, partial(_add_rectangle, True), matrix, matrix.shape[1]), right)


def symmetric_times(matrix: Floats, right: Floats) -> Floats:
    """matrix @ right, from the lower triangle alone."""

    def of_lanes(vectors: Floats) -> Floats:
        def of_share(share: int) -> Floats:
            return _product(partial(_add_triangle, share), matrix, len(matrix), vectors)

        return np.sum(in_parallel(of_share, range(SHARES)), axis=0)

    return _by_lanes(of_lanes, right)


def _by_lanes(multiply: Callable[[Floats], Floats], right: Floats) -> Floats:
    parts = []
    for columns in spans(right.shape[1], LANES):
        width, vectors = columns.stop - columns.start, aligned_zeros((len(right), LANES), np.float32)
        vectors[:, :width] = right[:, columns]
        parts.append(multiply(vectors)[:, :width])
    return np.hstack(parts)


def _product(loop: Callable[..., None], matrix: Floats, length: int, vectors: Floats) -> Floats:
    sums = aligned_zeros((length, LANES), np.float32)
    loop(readonly(matrix), vectors, sums)
    return sums


@compiled
def _add_rectangle(transposed: bool, matrix: Floats, vectors: Floats, sums: Floats) -> None:
    """Add matrix @ vectors, or matrix' @ vectors, to `sums`."""
    height, width = matrix.shape
    for top in range(0, height - ROWS + 1, ROWS):
        if transposed:
            _add_band_by_columns(matrix, width, top, width, vectors, sums)
        else:
            _add_band_by_rows(matrix, width, top, width, vectors, sums)
    for row in range(height // ROWS * ROWS, height):
        for column in range(width):
            source, target = (row, column) if transposed else (column, row)
            _add_entry(matrix[row, column], vectors, source, sums, target)


@compiled
def _add_triangle(share: int, lower: Floats, vectors: Floats, sums: Floats) -> None:
    """Add to `sums` what a share of the rows give, as rows and as columns."""
    size = len(lower)
    for top in range(share * ROWS, size, SHARES * ROWS):
        done = top if top + ROWS <= size else 0
        if done:
            _add_band_both_ways(lower, size, top, top, vectors, sums)
        for row in range(top, min(top + ROWS, size)):
            for column in range(done, row):
                _add_entry(lower[row, column], vectors, column, sums, row)
                _add_entry(lower[row, column], vectors, row, sums, column)
            _add_entry(lower[row, row], vectors, row, sums, row)


@compiled
def _add_entry(entry: float, vectors: Floats, source: int, sums: Floats, target: int) -> None:
    for lane in range(LANES):
        sums[target, lane] += entry * vectors[source, lane]


def _band_adder(by_rows: bool, by_columns: bool) -> Any:
    """An intrinsic adding B @ vectors, B' @ vectors or both to `sums`; B = matrix[top : top + ROWS, :end]."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def added(total: Any, entry: Any, vector: Any) -> Any:
            return builder.fadd(total, builder.fmul(entry, vector, flags=("contract",)), flags=("contract",))

        width, top, end = given[1:4]
        vectors, sums = (Rows(context, builder, signature.args[at], given[at], LANES) for at in (4, 5))
        rows = [builder.add(top, top.type(row)) for row in range(ROWS)]
        of_rows = [vectors.load(row) for row in rows if by_columns]
        totals = [cgutils.alloca_once_value(builder, sums.load(row)) for row in rows if by_rows]
        with cgutils.for_range(builder, end) as loop:
            places = (builder.add(builder.mul(row, width), loop.index) for row in rows)
            found = (element(context, builder, signature.args[0], given[0], place) for place in places)
            entries = [spread(builder, entry, LANES) for entry in found]
            if by_rows:
                of_column = vectors.load(loop.index)
                for entry, total in zip(entries, totals, strict=True):
                    builder.store(added(builder.load(total), entry, of_column), total)
            if by_columns:
                total = sums.load(loop.index)
                for entry, of_row in zip(entries, of_rows, strict=True):
                    total = added(total, entry, of_row)
                sums.store(loop.index, total)
        for row, total in zip(rows, totals, strict=False):
            sums.store(row, builder.load(total))

    @intrinsic
    def add_band(typing: Any, matrix: Any, width: Any, top: Any, end: Any, vectors: Any, sums: Any) -> Any:
        return types.void(matrix, types.intp, types.intp, types.intp, vectors, sums), emit

    return add_band


_add_band_by_rows, _add_band_by_columns = _band_adder(True, False), _band_adder(False, True)
_add_band_both_ways = _band_adder(True, True)
