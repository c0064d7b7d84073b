"""The equations as conjugate gradients take them: with each individual's permanent effects absorbed.

Those effects meet only their individual's records, so their part D of C falls into small blocks. With
U'U = D^-1 and H = U C[absorbed, kept], the kept equations have the Schur complement C[kept, kept] - H'H.
That has half the entries of a test-day model's C. Absorbing ties an individual's fixed effects together, such
as a herd's test days, so their whole block is the preconditioner, and not only its diagonal.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix
from gpkit.numerics.arrays import Flags, Floats
from gpkit.numerics.conjugate import conjugate_gradients
from gpkit.numerics.small_blocks import whitening_of
from gpkit.numerics.sparse_factor import DenseBlock, SparseFactor
from gpkit.numerics.sparse_layout import layout_of
from gpkit.numerics.sparse_products import narrow, transposed_times
from gpkit.runtime.budget import in_parallel, spans
from gpkit.solvers.equations.system import Equations

COLUMNS = 4  # the right-hand sides solved at a time, since each takes several vectors of all equations
BAND_ENTRIES = 2**22


class Absorbed:
    def __init__(
        self,
        equations: Equations,
        whole_design: Callable[[], Matrix],
        residual_inverse: Matrix,
        blocks: Sequence[DenseBlock],
    ) -> None:
        """Absorb the permanent effects' equations into the others.

        `whole_design` makes W, so that this can drop it early.
        """
        is_absorbed = permanent_equations(equations)
        self.absorbed, self.kept = np.flatnonzero(is_absorbed), np.flatnonzero(~is_absorbed)
        self.blocks = [(np.searchsorted(self.kept, places), block) for places, block in blocks]
        design = whole_design()
        permanent, design = design[:, self.absorbed], design[:, self.kept]
        matrix = transposed_times(design, residual_inverse @ design)
        self.whitening, self.links = sparse.csr_array((0, 0)), sparse.csr_array((0, len(self.kept)))  # U, H
        if len(self.absorbed):
            weighted = (residual_inverse @ permanent).T.tocsr()
            self.whitening = narrow(
                whitening_of(weighted @ permanent + sparse.eye_array(len(self.absorbed)))[0]
            )
            self.links = self.whitening @ weighted @ design
            del design, permanent, weighted
            matrix = matrix - transposed_times(self.links, self.links)
        matrix = matrix + narrow(equations.prior[0][self.kept][:, self.kept])
        self.diagonal = matrix.diagonal()[:, None]
        for places, block in self.blocks:
            self.diagonal[places, 0] += block.diagonal()
        self.fixed = _fixed_factor(matrix, len(equations.columns)) if len(self.absorbed) else None
        starts = np.searchsorted(matrix.indptr, np.arange(BAND_ENTRIES, matrix.nnz, BAND_ENTRIES))
        edges = np.unique([0, *starts, len(self.kept)])
        self.bands = [(rows, matrix[rows]) for rows in map(slice, edges[:-1], edges[1:])]

    def solve(self, right: Floats, tolerance: float) -> Floats:
        solved = np.empty_like(right)
        for span in spans(right.shape[1], COLUMNS):
            whitened = self.whitening @ right[self.absorbed, span]
            reduced = right[self.kept, span] - self.links.T @ whitened
            found = conjugate_gradients(self._times, reduced, self._preconditioned, tolerance)
            solved[self.kept, span] = found
            solved[self.absorbed, span] = self.whitening.T @ (whitened - self.links @ found)
        return solved

    def _times(self, vectors: Floats) -> Floats:
        out = np.empty_like(vectors)
        in_parallel(lambda band: np.copyto(out[band[0]], band[1] @ vectors), self.bands)
        for places, block in self.blocks:
            out[places] += block @ vectors[places]
        return out

    def _preconditioned(self, vectors: Floats) -> Floats:
        out = vectors / self.diagonal
        if self.fixed:
            count = len(self.fixed.layout.order)
            out[:count] = self.fixed.solve(vectors[:count])
        return out


def permanent_equations(equations: Equations) -> Flags:
    """The equations of the independent terms in which no two individuals share a level."""
    model, found = equations.model, np.zeros(equations.size, bool)
    for pool in equations.pools:
        term, owner = model.random[pool.term], np.zeros(model.random[pool.term].levels, np.intp)
        for level, _, loading in term.slots:
            owner[level[loading != 0]] = model.individual[loading != 0]
        found[pool.start : pool.start + pool.size] = pool.term != equations.main and all(
            ((owner[level] == model.individual) | (loading == 0)).all() for level, _, loading in term.slots
        )
    return found


def _fixed_factor(matrix: Matrix, count: int) -> SparseFactor | None:
    """The factor of the fixed effects' block, unless it would cost more than the products."""
    block = matrix[:count, :count]
    layout = layout_of(block, np.zeros(0, np.intp), np.zeros(count, bool))
    return SparseFactor(layout, block) if layout.entries <= matrix.nnz else None
