"""A symmetric matrix times 16 vectors, in one pass over its lower triangle.

BLAS reads the whole matrix and rearranges it first, which takes three times as long for so few vectors.
"""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpkit.numerics.arrays import Floats, aligned_zeros
from gpkit.numerics.packed import readonly
from gpkit.numerics.simd import Rows, compiled, element, spread
from gpkit.runtime.budget import in_parallel, spans

LANES = 16
ROWS = 4  # are multiplied at a time
SHARES = 8  # The rows are dealt into so many sums, so that the threads do not change the result.


def from_lower_triangle(matrix: Floats, right: Floats) -> Floats:
    """matrix @ right, in float32."""
    lower, out = readonly(matrix), np.empty(right.shape, np.float32)
    for columns in spans(right.shape[1], LANES):
        width, vectors = columns.stop - columns.start, aligned_zeros((len(right), LANES), np.float32)
        vectors[:, :width] = right[:, columns]

        def of_share(share: int, vectors: Floats = vectors) -> Floats:
            sums = aligned_zeros(vectors.shape, np.float32)
            _add_share(lower, share, vectors, sums)
            return sums

        out[:, columns] = sum(in_parallel(of_share, range(SHARES)), np.float32(0))[:, :width]
    return out


@compiled
def _add_share(lower: Floats, share: int, vectors: Floats, sums: Floats) -> None:
    """Add to `sums` what a share of the rows give, as rows and as columns."""
    size = len(lower)
    for top in range(share * ROWS, size, SHARES * ROWS):
        done = top if top + ROWS <= size else 0
        if done:
            _add_left_of_diagonal(lower, size, top, vectors, sums)
        for row in range(top, min(top + ROWS, size)):
            for column in range(done, row + 1):
                for lane in range(LANES):
                    sums[row, lane] += lower[row, column] * vectors[column, lane]
                    sums[column, lane] += (column < row) * lower[row, column] * vectors[row, lane]


@intrinsic
def _add_left_of_diagonal(typing: Any, lower: Any, size: Any, top: Any, vectors: Any, sums: Any) -> Any:
    """For B = lower[top : top + ROWS, :top], add B @ vectors and B' @ vectors to their rows of `sums`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def added(total: Any, entry: Any, vector: Any) -> Any:
            return builder.fadd(total, builder.fmul(entry, vector, flags=("contract",)), flags=("contract",))

        right, out = (Rows(context, builder, signature.args[at], given[at], LANES) for at in (3, 4))
        rows = [builder.add(given[2], given[2].type(row)) for row in range(ROWS)]
        of_rows = [right.load(row) for row in rows]
        totals = [cgutils.alloca_once_value(builder, out.load(row)) for row in rows]
        with cgutils.for_range(builder, given[2]) as loop:
            of_column, column_total = right.load(loop.index), out.load(loop.index)
            for row, of_row, total in zip(rows, of_rows, totals, strict=True):
                place = builder.add(builder.mul(row, given[1]), loop.index)
                entry = spread(builder, element(context, builder, lower, given[0], place), LANES)
                builder.store(added(builder.load(total), entry, of_column), total)
                column_total = added(column_total, entry, of_row)
            out.store(loop.index, column_total)
        for row, total in zip(rows, totals, strict=True):
            out.store(row, builder.load(total))

    return types.void(lower, types.intp, types.intp, vectors, sums), emit
