"""The Cholesky factor of sparse equations: solutions, the log-determinant, and entries of the inverse.

The entries are a selected inverse, by the recurrence of Takahashi, Fagan and Chin (1973). For the mixed
model equations they hold the prediction error variances (PEV) and the traces of REML.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy import sparse

from gpkit.numerics import dense, triangles
from gpkit.numerics import sparse_loops as loops
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.sparse_layout import Layout
from gpkit.runtime.budget import current, in_parallel, spans

DenseBlock = tuple[Integers, Floats]  # consecutive equations of the core, and what is added among them
COPIED_ENTRIES = 2**20  # the entries that one thread copies at a time
THREADED_ENTRIES = 2**16  # a smaller head is faster on one thread


class SparseFactor:
    def __init__(
        self, layout: Layout, matrix: Any, blocks: Sequence[DenseBlock] = (), storage: Floats | None = None
    ) -> None:
        """Factorise the matrix plus the blocks. Raise LinAlgError unless that sum is positive definite.

        `storage` has two rows of the layout's entries. Successive factors save time by sharing it.
        """
        self.layout, self._storage, upper = layout, storage, sparse.triu(matrix)
        self.values = np.empty(layout.entries) if storage is None else storage[0]
        in_parallel(lambda span: self.values[span].fill(0), spans(layout.entries, COPIED_ENTRIES))
        self.values[layout.addresses(upper.row, upper.col)] = upper.data
        *self._fronts, self._last = layout.fronts
        self.core = self._last.blocks(self.values)[0]
        for equations, block in blocks:
            _add_among(self.core, layout.place[equations] - self._last.equations.start, block, 1.0)
        if not loops.eliminate(layout.where, self.values):
            raise LinAlgError("the matrix is not positive definite")
        head = len(layout.where.starts) - 1
        in_parallel(
            lambda span: loops.update_tail(layout.where, self.values, head + span.start, head + span.stop),
            self._shares(len(layout.where.front)),
        )
        for front in self._fronts:
            square, side = front.blocks(self.values)
            triangles.solve(dense.cholesky(square, triangular=True), side)
            update = np.zeros((len(front.border),) * 2)
            triangles.add_square(update, side.T)
            _add_among(self.core, front.border, update, -1.0)
        dense.cholesky(self.core, triangular=True)
        roots = np.concatenate([front.blocks(self.values)[0].diagonal() for front in layout.fronts])
        self.log_determinant = float(
            np.log(self.values[layout.where.starts[:-1]]).sum() + 2 * np.log(roots).sum()
        )

    def solve(self, right: Floats) -> Floats:
        where, x = self.layout.where, np.ascontiguousarray(right[self.layout.order], float)
        core = x[self._last.equations]
        loops.forward(where.starts, where.rows, self.values, x)
        for front in self._fronts:
            square, side = front.blocks(self.values)
            x[front.equations] = dense.solve_lower(square, x[front.equations])
            core[front.border] -= side.T @ x[front.equations]
        core[:] = dense.solve_lower(self.core, dense.solve_lower(self.core, core), transposed=True)
        for front in self._fronts:
            square, side = front.blocks(self.values)
            x[front.equations] = dense.solve_lower(
                square, x[front.equations] - side @ core[front.border], True
            )
        loops.backward(where.starts, where.rows, self.values, x)
        return x[self.layout.place]

    def inverse_at(self, rows: Integers, columns: Integers) -> Floats:
        """The inverse's entries at these rows and columns, which must lie within the layout's pattern."""
        return self._inverse[self.layout.addresses(rows, columns)]

    def inverse_forms(self, left: Any, rows: Integers, right: Any) -> Floats:
        """The forms left[rows[i]] @ inverse @ right[i], for sparse rows that meet within the pattern."""
        out = np.zeros(len(rows))
        typical = max(left.nnz * right.nnz // max(left.shape[0] * len(rows), 1), 1)
        for span in spans(len(out), 2**20 // typical):
            a, b = left[rows[span]], right[span]
            row = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))
            partners = np.diff(b.indptr)[row]
            entry = np.repeat(np.arange(a.nnz), partners)
            other = np.arange(len(entry)) + np.repeat(
                b.indptr[row] - np.cumsum(partners) + partners, partners
            )
            products = a.data[entry] * b.data[other] * self.inverse_at(a.indices[entry], b.indices[other])
            out[span] = np.bincount(row[entry], products, a.shape[0])
        return out

    @cached_property
    def _inverse(self) -> Floats:
        """The selected inverse, laid out as the factor is."""
        where, entries = self.layout.where, self.layout.entries
        inverse = np.empty(entries) if self._storage is None else self._storage[1]
        in_parallel(lambda span: np.copyto(inverse[span], self.values[span]), spans(entries, COPIED_ENTRIES))
        inverse[: where.starts[-1]] = 0
        core = dense.lower_gram(dense.invert_lower(self._last.blocks(inverse)[0]))
        for front in self._fronts:
            square, side = front.blocks(inverse)
            root = dense.cholesky(dense.submatrix(core, front.border, front.border))
            triangles.premultiply(dense.invert_lower(square), side, transposed=True)
            triangles.postmultiply(side, root)
            triangles.add_square(dense.lower_gram(square), side)
            triangles.postmultiply(side, root, transposed=True, factor=-1.0)
        head = len(where.starts) - 1
        in_parallel(
            lambda span: loops.invert_head(where, self.values, inverse, span.start, span.stop, True),
            self._shares(head, 16),
        )
        loops.invert_head(where, self.values, inverse, 0, head, False)
        return inverse

    def _shares(self, count: int, each: int = 4) -> list[slice]:
        """Spans of the equations, several for each thread since their work is uneven."""
        threaded = current().threads > 1 and len(self.layout.where.rows) > THREADED_ENTRIES
        return spans(count, -(-count // (each * current().threads)) if threaded else count)


def _add_among(matrix: Floats, places: Integers, block: Floats, sign: float) -> None:
    """Add or subtract a symmetric block among ascending places, in the lower triangle alone."""
    bands = spans(len(places), COPIED_ENTRIES // 2 // max(len(places), 1))
    in_parallel(lambda rows: loops.add_among(matrix, places, block, sign, rows.start, rows.stop), bands)
