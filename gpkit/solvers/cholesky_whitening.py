"""V, its Cholesky factor, and the traces of REML that follow from it.

The derivative by an entry of S is a sum over the pairs of rows: tr(P dV/dS[s, t]) is the sum of
P_ij K_ij over the rows i of s and j of t.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, as_dense, incidence
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm, Slot
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.predictor import Basis
from gpkit.runtime.budget import spans
from gpkit.solvers import many_slots

BAND_ENTRIES = 2**17
FEW_COLUMNS = 64  # a sparse matrix with no more columns than this is multiplied as a dense one


def traces_follow(model: MixedModel) -> bool:
    """Whether no P is needed: the trace of the one dense matrix then follows from tr(P V) = df."""
    dense_variances = sum(len(term.rows) for term in model.related)
    return dense_variances <= 1 and all(term.is_diagonal for term in model.terms)


def bands_of(matrix: Floats) -> list[slice]:
    """Rows of a square matrix, as many at a time as stay in the cache."""
    return card.bands(matrix, max(BAND_ENTRIES // len(matrix), 16))


class CholeskyWhitening:
    """A = L^-1 for V = L L'. The inverse costs as much as L, and is formed only when it is asked for."""

    def __init__(self, model: MixedModel, variances: Floats, precision: type = np.float64) -> None:
        self.model, self.matrices = model, model.matrices(variances)
        self._factor: Floats | None = dense.cholesky(self._lower_covariance(precision), triangular=True)
        self.log_determinant = dense.log_determinant(self._factor)

    def _lower_covariance(self, precision: type) -> Floats:
        size = self.model.size
        out = card.placed_zeros((size, size), precision)
        related = [
            (_Pairs.of(term, first, second), first, card.placed(s[:, second.part] * second.loading))
            for term, s in self.matrices
            if term.relationship and not many_slots.has_many_slots(term)
            for first, second in product(term.slots, repeat=2)
        ]
        shared = [(left, right.tocsr()) for left, right in self.shared_factors]

        def fill(rows: slice) -> None:
            for pairs, first, covariances in related:
                part, loading = (card.beside(out, column[rows]) for column in first[1:])
                of_rows = covariances if len(covariances) == 1 else covariances[part]
                band = pairs.between(rows) * of_rows[:, : rows.stop]
                band *= loading[:, None]
                out[rows, : rows.stop] += band
            for left, right in shared:
                entries = sparse.tril(left[rows] @ right, rows.start)
                out[rows][_places(out, entries)] += card.beside(out, entries.data)
            out[rows, rows] = np.tril(out[rows, rows])

        card.each(out, fill, card.bands(out, 256) if shared else bands_of(out))
        for term, s in self.matrices:
            if many_slots.has_many_slots(term):
                many_slots.add_covariance(out, term, s)
        dense.add_to_diagonal(out, self.pointwise)
        return out

    @cached_property
    def pointwise(self) -> Floats:
        """The variance of each row from terms that no two rows share, such as the residual."""
        terms = ((term.slots[0], s) for term, s in self.matrices if _is_pointwise(term))
        known = np.zeros(self.model.size) if self.model.errors is None else self.model.errors
        return sum((s.diagonal()[part] * loading**2 for (_, part, loading), s in terms), known)

    @cached_property
    def shared_factors(self) -> list[tuple[Matrix, Matrix]]:
        """The sparse factors Z (S (x) I) and Z' of each independent term that is not pointwise."""
        terms = ((term, s) for term, s in self.matrices if not term.relationship and not _is_pointwise(term))
        return [
            (term.incidence @ sparse.kron(s, sparse.eye_array(term.levels), "csr"), term.incidence.T)
            for term, s in terms
        ]

    @cached_property
    def matrix(self) -> Floats:
        factor, self._factor = self._factor, None
        assert factor is not None
        return dense.invert_lower(factor)

    def times(self, matrix: Matrix, transposed: bool = False) -> Floats:
        if self._factor is not None:
            right = as_dense(matrix).astype(self._factor.dtype)
            return dense.solve_lower(self._factor, right, transposed).astype(float)
        if not sparse.issparse(matrix) or matrix.shape[1] <= FEW_COLUMNS or matrix.nnz > 16 * matrix.shape[0]:
            return dense.lower_times(self.matrix, as_dense(matrix), transposed)
        whitening = self.matrix

        def multiply(rows: slice) -> Floats:
            return card.fetched(dense.times_sparse(whitening[rows], matrix))

        return np.concatenate(card.each(whitening, multiply, bands_of(whitening)))

    def transposed_times(self, matrix: Floats) -> Floats:
        return self.times(matrix, transposed=True)

    @cached_property
    def inverse_diagonal(self) -> Floats:
        """The diagonal of V^-1."""
        return dense.banded_squares(self.matrix)

    @cached_property
    def inverse_as_squares(self) -> tuple[Basis, Floats, Floats]:
        """A basis, a scale and some rows, with c'V^-1 c = |scale * (basis c)|^2 - |rows c|^2."""
        size = self.model.size
        return Basis.of(self.matrix, lower=True), np.ones(size), np.zeros((0, size))

    def projection_diagonal(self, fixed_part: Floats) -> Floats:
        """The diagonal of P."""
        return self.inverse_diagonal - np.square(fixed_part).sum(axis=1)

    def inverse_forms(self, columns: Matrix) -> Floats:
        """The diagonal of columns' V^-1 columns, for a sparse matrix."""
        if np.diff(columns.tocsc().indptr).max(initial=0) <= 1:
            return self.inverse_diagonal @ (columns * columns)
        return dense.banded_squares(self.matrix, lambda band: dense.times_sparse(band, columns))

    def lower_projection(self, fixed_part: Callable[[], Floats]) -> Floats:
        """The lower triangle of P."""
        return dense.lower_downdate(dense.lower_gram(self.matrix.copy()), fixed_part())

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        if traces_follow(self.model):
            return self._traces_without_p(fixed_part)
        half = self.lower_projection(fixed_part)
        dense.add_to_diagonal(half, -dense.diagonal(half) / 2)  # P = half + half'
        return np.concatenate([2 * term.parameters_of(_sums(term, half)) for term in self.model.terms])

    def _traces_without_p(self, fixed_part: Callable[[], Floats]) -> Floats:
        found, rest = {}, float(self.model.size - self.model.fixed.shape[1])
        if self.model.errors is not None:
            rest -= float(self.model.errors @ self.projection_diagonal(fixed_part()))
        for term, s in self.matrices:
            if not term.relationship:
                forms = self.inverse_forms(term.incidence) - np.square(term.incidence.T @ fixed_part()).sum(
                    axis=1
                )
                found[term] = forms.reshape(len(s), -1).sum(axis=1)
                rest -= s.diagonal() @ found[term]
        return np.concatenate(
            [
                term.parameters_of(np.diag(found[term]) if term in found else rest / s)
                for term, s in self.matrices
            ]
        )


def _is_pointwise(term: ScaledTerm) -> bool:
    if term.relationship or len(term.slots) > 1 or not term.is_diagonal:
        return False
    return bool(term.presence.nnz == np.count_nonzero(term.slots[0].loading))


class _Pairs(NamedTuple):
    """A term's K between the levels that the rows have in two of its slots."""

    k: Floats
    first: Integers | None  # None if row i has level i in both
    second: Integers

    @classmethod
    def of(cls, term: ScaledTerm, first: Slot, second: Slot) -> "_Pairs":
        return cls(
            term.entries, None if len(term.slots) == 1 and term.in_order else first.level, second.level
        )

    def between(self, rows: slice) -> Floats:
        """K between some rows and all up to the last of them. It may be a view of K."""
        if self.first is None:
            return self.k[rows, : rows.stop]
        columns = self.second[: rows.stop]
        band = self.k[card.beside(self.k, self.first[rows]), : int(columns.max()) + 1]
        return band.take(card.beside(band, columns), axis=1)


def _places(matrix: Floats, entries: Matrix) -> tuple[Integers, Integers]:
    """The rows and the columns of a sparse matrix's entries, as an index of a dense one."""
    return card.beside(matrix, entries.row), card.beside(matrix, entries.col)


def _sums(term: ScaledTerm, lower: Floats) -> Floats:
    """For each entry of S, the sum of lower * dV/dS."""
    if many_slots.has_many_slots(term):
        return many_slots.derivative_sums(term, lower)
    count, total = len(term.rows), np.zeros(len(term.rows) ** 2)
    if not term.relationship:
        for first, second in product(term.slots, repeat=2):
            left, right = (incidence(slot.level, term.levels, slot.loading) for slot in (first, second))
            for span in card.bands(lower, 1024):
                pairs = sparse.tril(left[span] @ right.T, span.start)
                cells = first.part[span][pairs.row] * count + second.part[pairs.col]
                total += np.bincount(
                    cells, pairs.data * card.fetched(lower[span][_places(lower, pairs)]), count**2
                )
        return total.reshape(count, count)
    sides = [
        (slot, card.beside(lower, incidence(slot.part, count, slot.loading).toarray())) for slot in term.slots
    ]
    parts = [
        (_Pairs.of(term, first, second), left, right)
        for (first, left), (second, right) in product(sides, repeat=2)
    ]

    def add_up(bands: list[slice]) -> Floats:
        part = np.zeros((count, count))
        for rows, (pairs, left, right) in product(bands, parts):
            band = pairs.between(rows) * lower[rows, : rows.stop]
            part += card.fetched(left[rows].T @ (band @ right[: rows.stop]))
        return part

    bands = bands_of(lower)
    return reduce(np.add, card.each(lower, add_up, [bands[span] for span in spans(len(bands), 8)]))
