"""Genomic curves, at a cost that is cubic in the individuals' coefficients and not in their records.

V = D + Z (S (x) K) Z', where D has a block for each individual. With H'H = D^-1, each individual's part of
H Z has a QR factorisation, which leaves it at most one row for each row of S. Then a whitening is

    A = (I - Q Q' + Q L^-1 Q') H        with L L' = I + R (S (x) K) R'
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from gpkit.inference.estimation import Estimation
from gpkit.inference.task import Task
from gpkit.model.design import Matrix, as_dense, incidence
from gpkit.model.mixed_model import MixedModel, independent_covariance
from gpkit.model.rotation import reduced
from gpkit.model.terms import ScaledTerm
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers, codes_of
from gpkit.numerics.small_blocks import orthogonal_parts, whitening_of
from gpkit.prediction.predictor import Basis, Link, PevFactor
from gpkit.prediction.targets import Sum
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.solvers.dense import projected, results_of, total_cost, with_predictors
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.results import log_fit
from gpkit.solvers.solution import Solution

NAME = "coefficient space, Cholesky"
EVALUATIONS = 10
BAND_ENTRIES = 2**17
SPARSE_ENTRIES = 2e6  # the entries of the individuals' blocks that an evaluation handles in a second


def cost(model: MixedModel, task: Task) -> Cost:
    if reason := _obstacle(model, task):
        return Cost(obstacle=reason)
    (term,), columns = model.related, model.fixed.shape[1]
    counts = np.bincount(term.slots[0].level).astype(float)
    rows, pairs = int(np.minimum(counts, len(term.rows)).sum()), counts @ counts
    products = rows**3 / 2 + 2 * rows**2 * columns + 2 * model.size * columns**2
    seconds = products / DENSE_PRODUCTS + 3 * rows**2 / ENTRIES + pairs / SPARSE_ENTRIES
    memory = 16 * rows**2 + 100 * pairs + 8 * model.size * (6 * columns + 5 * len(model.components))
    solving = Cost(memory, (1 if task.given else EVALUATIONS) * seconds)
    basis = model.alike * 2 * rows**2 * task.reliabilities
    return total_cost(model, task, None, solving, basis, Cost(), rows=rows)


def _obstacle(model: MixedModel, task: Task) -> str:
    if not model.spec.inherited_curves or len(model.related) != 1 or model.related != model.inherited:
        return "serves only a curve on one relationship"
    (term,) = model.related
    if term.random_effect.relationship.descent:
        return "leaves a pedigree to its equations"
    if task.leave_one_out:
        return "has no --loo, only folds"
    if term.spans_levels or not all(_stays_within(other, term.slots[0].level) for other in model.terms):
        return "needs each level of every random term to belong to one individual"
    return ""


def _stays_within(term: ScaledTerm, individual: Integers) -> bool:
    level = np.concatenate([slot.level[slot.loading != 0] for slot in term.slots])
    owner = np.concatenate([individual[slot.loading != 0] for slot in term.slots])
    return not len(level) or bool(codes_of([level, owner]).max() == codes_of([level]).max())


def solve(original: MixedModel, task: Task) -> Solution:
    model = reduced(original, compress=False)[0]
    estimation = Estimation[Factored](model, task)
    log_fit(model, NAME)

    def likelihood(variances: Floats, _: Floats) -> Factored:
        return Factored(model, variances, CurveWhitening(model, variances))

    outcome = estimation.settle(likelihood, task.is_cheap(model.size))
    state = estimation.at(outcome.parameters, likelihood)
    results = results_of(original, model, outcome, state, NAME, task)
    pev = _Pev(state, dict(model.matrices(outcome.estimates)))
    return with_predictors(results, task, pev.factor, partial(projected, state), pev.explained)


class CurveWhitening:
    """The whitening A at some variances. Each row of R has `loadings` on one `level`'s coefficients."""

    def __init__(self, model: MixedModel, variances: Floats) -> None:
        self.model, (self.term,), matrices = model, model.related, model.matrices(variances)
        self.independent = independent_covariance(matrices, model.size)  # D
        self.h, of_independent = whitening_of(self.independent)
        self.k, width = self.term.k, len(self.term.rows)
        design = sum(incidence(part, width, loading).toarray() for _, part, loading in self.term.slots)
        self.q, self.loadings, self.level = orthogonal_parts(self.h @ design, self.term.slots[0].level)
        inner, weighted = np.zeros((len(self.level),) * 2), self.loadings @ dict(matrices)[self.term]

        def fill(rows: slice) -> None:
            inner[rows, : rows.stop] = weighted[rows] @ self.loadings[: rows.stop].T * self._k_up_to(rows)

        in_parallel(fill, self._bands)
        dense.add_to_diagonal(inner, np.ones(len(inner)))
        factor = dense.cholesky(inner)
        self.log_determinant = of_independent + dense.log_determinant(factor)
        self.inverse_root = dense.invert_lower(factor)  # L^-1

    @property
    def _bands(self) -> list[slice]:
        return spans(len(self.level), max(BAND_ENTRIES // len(self.level), 16))

    def _k_up_to(self, rows: slice) -> Floats:
        """K between some rows of R and all up to the last of them."""
        return self.k[self.level[rows]].take(self.level[: rows.stop], axis=1)

    def _turned(self, vectors: Floats, transposed: bool) -> Floats:
        along = self.q.T @ vectors
        return vectors + self.q @ (dense.lower_times(self.inverse_root, along, transposed) - along)

    def times(self, matrix: Matrix) -> Floats:
        return self._turned(as_dense(self.h @ matrix), False)

    def transposed_times(self, matrix: Floats) -> Floats:
        return self.h.T @ self._turned(matrix, True)

    @cached_property
    def inverse_parts(self) -> tuple[Matrix, Floats]:
        """V^-1 within each individual's records, and tr(V^-1 Z_s K Z_t') for each entry of S."""
        inverse, members = dense.lower_gram(self.inverse_root.copy()), incidence(self.level, self.term.levels)
        first, second = (members @ members.T).nonzero()
        blocks = inverse[np.maximum(first, second), np.minimum(first, second)] - (first == second)
        reach = self.q.T @ self.h
        within = self.h.T @ self.h + reach.T @ sparse.csr_array((blocks, (first, second))) @ reach

        def half_of(rows: slice) -> Floats:
            band = inverse[rows, : rows.stop] * self._k_up_to(rows)
            band[:, rows] = (np.tril(band[:, rows]) + np.tril(band[:, rows], -1)) / 2
            return self.loadings[rows].T @ band @ self.loadings[: rows.stop]

        half = np.sum(in_parallel(half_of, self._bands), axis=0)
        return within, half + half.T

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        (within, of_related), found = self.inverse_parts, []
        for term in self.model.terms:
            table = of_related if term is self.term else _level_sums(term, within)
            of_fixed = np.tensordot(term.sums(fixed_part()), term.related(fixed_part()), ([1, 2], [1, 2]))
            found.append(term.parameters_of(table - of_fixed))
        return np.concatenate(found)


def _level_sums(term: ScaledTerm, matrix: Matrix) -> Floats:
    """tr(matrix Z_s Z_t') for each entry of an independent term's S."""
    parts = [term.incidence[:, span] for span in spans(term.incidence.shape[1], term.levels)]
    return np.array([[(product * second).sum() for second in parts] for product in map(matrix.dot, parts)])


class _Pev:
    """The PEV of curves. A level's covariances with the records are H^-1 Q c; L^-1 whitens the short c."""

    def __init__(self, state: Factored, matrices: dict[ScaledTerm, Floats]) -> None:
        assert isinstance(state.whitening, CurveWhitening)
        self.state, self.whitening, self.matrices = state, state.whitening, matrices

    @cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.whitening.inverse_root, lower=True)

    @cached_property
    def _fixed(self) -> Floats:
        whitening = self.whitening
        turned = whitening.q.T @ (whitening.h @ (whitening.independent @ self.state.fixed_part))
        return np.ascontiguousarray(turned.T, np.float32)

    def _factor_for(self, covariances: Floats) -> PevFactor:
        whitening = self.whitening
        link = Link(whitening.term.name, whitening.level, whitening.loadings @ covariances)
        return PevFactor((link,), self._basis, np.ones(len(whitening.level)), self._fixed)

    def factor(self, total: Sum) -> PevFactor:
        (part,) = total.parts
        return self._factor_for(part.covariances)

    def explained(self, term: ScaledTerm, weights: Floats) -> Floats:
        """c'P c for each level of a term, and each combination of its rows."""
        of_term = self._of_related if term.relationship else self._of_independent
        lengths = np.linalg.norm(weights, axis=1)  # float32 has no room for the squares of every unit
        rows = weights @ self.matrices[term] / lengths[:, None]
        return np.array([of_term(term, row) for row in rows]) * lengths[:, None] ** 2

    def _of_related(self, term: ScaledTerm, covariances: Floats) -> Floats:
        pev, found = self._factor_for(covariances), []
        for span in spans(term.levels, 256):
            c = pev.links[0].of(term.k[span]).astype(np.float32)
            found.append(pev.form(c, pev.basis.squares(c)))
        return np.concatenate(found)

    def _of_independent(self, term: ScaledTerm, covariances: Floats) -> Floats:
        c = term.incidence @ sparse.kron(covariances[:, None], sparse.eye_array(term.levels), "csr")
        forms = (c * (self.whitening.inverse_parts[0] @ c)).sum(axis=0)
        return forms - np.square(c.T @ self.state.fixed_part).sum(axis=1)
