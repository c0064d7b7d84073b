"""The general model in record space: V is formed and factorised, at a cubic cost in the records.

The derivative by an entry of S is a sum over the records' pairs: tr(P dV/dS[s, t]) is the sum of
P_ij K_ij over the records i of s and j of t.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np
from scipy import sparse

from gpkit.model.design import incidence
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.relationships.stored import Stored
from gpkit.runtime.budget import in_parallel, spans
from gpkit.solvers.general.terms import Problem, Slot, Term
from gpkit.solvers.likelihood import Triangular, bands_of


class RecordWhitening(Triangular):
    def __init__(self, problem: Problem, variances: Floats, precision: type = np.float64) -> None:
        self.problem = problem
        super().__init__(_lower_covariance(problem, problem.matrices(variances), precision))

    def lower_projection(self, fixed_part: Callable[[], Floats]) -> Floats:
        """The lower triangle of P."""
        inverse = dense.lower_gram(self.matrix.copy())
        return dense.lower_downdate(inverse, fixed_part())

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        half = self.lower_projection(fixed_part)
        half[np.diag_indices(len(half))] /= 2  # P = half + half'
        return np.concatenate([2 * term.parameters_of(_sums(term, half)) for term in self.problem.terms])


def _lower_covariance(problem: Problem, matrices: list[tuple[Term, Floats]], precision: type) -> Floats:
    out: Floats = np.zeros((problem.size, problem.size), precision)
    parts = [
        (term, first, second, s[:, second.part] * second.loading)
        for term, s in matrices
        if term.relationship is not None
        for first, second in product(term.slots, repeat=2)
    ]

    def fill(rows: slice) -> None:
        for term, first, second, covariances in parts:
            band = _related(term, first, second, rows)
            band *= covariances[first.part[rows], : rows.stop]
            band *= first.loading[rows, None]
            band[:, rows] = np.tril(band[:, rows])
            out[rows, : rows.stop] += band

    in_parallel(fill, bands_of(problem.size) if parts else [])
    independent = sparse.tril(problem.independent_covariance(matrices))
    out[independent.row, independent.col] += independent.data
    return out


def _related(term: Term, first: Slot, second: Slot, rows: slice) -> Floats:
    """K between some records and all up to the last of them."""
    assert isinstance(term.relationship, Stored)
    return term.relationship.whole[first.level[rows]].take(second.level[: rows.stop], axis=1)


def _sums(term: Term, lower: Floats) -> Floats:
    """For each entry of S, the sum of lower * dV/dS."""
    count = len(term.keys)
    if term.relationship is None:
        ((level, part, loading),) = term.slots
        members = incidence(level, term.levels, loading)
        pairs = sparse.tril(members @ members.T)
        cells = part[pairs.row] * count + part[pairs.col]
        sums = np.bincount(cells, pairs.data * lower[pairs.row, pairs.col], count**2)
        return sums.reshape(count, count).astype(float)
    sides = [(slot, incidence(slot.part, count, slot.loading).toarray()) for slot in term.slots]

    def add_up(bands: list[slice]) -> Floats:
        total = np.zeros((count, count))
        for rows, ((first, left), (second, right)) in product(bands, product(sides, repeat=2)):
            band = _related(term, first, second, rows)
            band *= lower[rows, : rows.stop]
            total += left[rows].T @ (band @ right[: rows.stop])
        return total

    bands = bands_of(len(lower))
    return reduce(np.add, in_parallel(add_up, [bands[span] for span in spans(len(bands), 8)]))
