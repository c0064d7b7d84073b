"""Prediction error variances (PEV) from the Cholesky factor of V: var(u) - c'P c, for c = cov(y, u)."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from gpkit.inference.parameters import Outcome
from gpkit.inference.task import Task
from gpkit.model.design import Matrix, as_dense
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import BAND_ENTRIES, Basis, Link, PevFactor, reliability
from gpkit.prediction.targets import Sum
from gpkit.runtime.budget import spans
from gpkit.solvers.cholesky_whitening import CholeskyWhitening
from gpkit.solvers.dense import projected, results_of, with_predictors
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.solution import Solution


def solution_of(
    original: MixedModel,
    model: MixedModel,
    outcome: Outcome,
    state: Factored,
    by_cholesky: Callable[[], Factored],
    name: str,
    task: Task,
) -> Solution:
    """The Solution from a factored V at the final variances.

    `by_cholesky` gives the same state with a CholeskyWhitening, which only the reliabilities need.
    """
    results = results_of(original, model, outcome, state, name, task)
    pev = _Pev(model, outcome, cache(by_cholesky))
    solution = with_predictors(results, task, pev.factor, partial(projected, state), pev.explained)
    return replace(solution, recorded=pev.of_recorded()) if task.reliabilities else solution


def links_of(total: Sum, space: MixedModel) -> tuple[Link, ...]:
    """An individual's covariances with the rows of a model whose terms have kept their levels."""
    terms = {term.name: term for term in space.random}
    return tuple(
        Link(part.term.name, level, part.covariances[row] * loading)
        for part in total.parts
        for level, row, loading in terms[part.term.name].slots
    )


class _Pev:
    def __init__(self, model: MixedModel, outcome: Outcome, state: Callable[[], Factored]) -> None:
        self.model, self.outcome, self.state = model, outcome, state

    @property
    def whitening(self) -> CholeskyWhitening:
        whitening = self.state().whitening
        assert isinstance(whitening, CholeskyWhitening)
        return whitening

    def _reach(self, name: str, covariances: Floats) -> Matrix:
        """The map from a column of a term's K to covariances with the rows, as rows x levels or features."""
        (term,) = (term for term in self.state().model.random if term.name == name)
        weighted = term.incidence @ sparse.kron(covariances[:, None], sparse.eye_array(term.levels), "csr")
        return weighted if term.reach is None else weighted @ term.reach

    def factor(self, total: Sum) -> PevFactor:
        space, fixed_part = self.state().model, self.state().fixed_part
        if not any(term.reach is not None for term in space.random if term.counts_in == "gebv"):
            basis, scale, rows = self.whitening.inverse_as_squares
            subtracted = np.vstack([fixed_part.T, rows]).astype(np.float32, order="C")
            return PevFactor(links_of(total, space), basis, scale, subtracted)
        # The terms' columns stand side by side, and the basis holds the way from them to the rows.
        blocks = [as_dense(self._reach(part.term.name, part.covariances)) for part in total.parts]
        reach, links = np.hstack(blocks) if len(blocks) > 1 else blocks[0], [Link(total.parts[0].term.name)]
        if len(blocks) > 1:
            owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
            column = np.concatenate([np.arange(block.shape[1]) for block in blocks])
            links = [
                Link(part.term.name, column * (owner == index), 1.0 * (owner == index))
                for index, part in enumerate(total.parts)
            ]
        whitened = self.whitening.times(reach)
        triangle = space.records > 4 * reach.shape[1]  # it halves the cost for each individual
        basis = Basis.of(dense.lower_root(whitened) if triangle else whitened, lower=triangle)
        return PevFactor(
            tuple(links),
            basis,
            np.ones(sum(map(len, basis.bands))),
            (fixed_part.T @ reach).astype(np.float32),
        )

    def explained(self, term: ScaledTerm, weights: Floats) -> Floats:
        """c'P c for each level of a term, and each combination of its rows."""
        s, fixed_part = dict(self.model.matrices(self.outcome.estimates))[term], self.state().fixed_part
        found = np.zeros((len(weights), term.levels))
        for row, combination in zip(found, weights, strict=True):
            length = np.linalg.norm(combination)  # float32 has no room for the squares of every unit
            reach = self._reach(term.name, s @ combination / length)
            if not term.relationship and sparse.issparse(reach):
                row[:] = self.whitening.inverse_forms(reach) - np.square(reach.T @ fixed_part).sum(axis=1)
            else:
                for span in spans(term.levels, BAND_ENTRIES // 2 // reach.shape[0]):
                    c = reach @ card.fetched(term.entries[:, span]) if term.relationship else reach[:, span]
                    row[span] = np.square(self.whitening.times(c)).sum(axis=0) - np.square(
                        fixed_part.T @ c
                    ).sum(axis=0)
            row *= length**2
        return found

    def of_recorded(self) -> Floats | None:
        """The reliabilities of the recorded levels at a quadratic cost, if one variance has a dense matrix.

        With N the rest of V, a level's covariance with the rows is c = (V - N) e, and so
        c'V^-1 c = e' (V - 2 N + N V^-1 N) e.
        """
        state, space = self.state(), self.state().model
        if len(space.related) != 1 or space.related != space.inherited:
            return None
        (term,), whitening = space.related, self.whitening
        if term.reach is not None or len(term.rows) > 1 or len(term.slots) > 1 or not term.relationship:
            return None
        pointwise, shared, fixed = whitening.pointwise, whitening.shared_factors, state.fixed_part
        noise, of_noise = pointwise.copy(), pointwise[:, None] * fixed
        for left, right in shared:
            noise += (left * right.T).sum(axis=1)
            of_noise += left @ (right @ fixed)
        if shared:
            diagonal = card.beside(whitening.matrix, pointwise)

            def times_noise(band: Floats) -> Floats:
                parts = (dense.times_sparse(dense.times_sparse(band, left), right) for left, right in shared)
                return sum(parts, band * diagonal)

            squares = dense.banded_squares(whitening.matrix, times_noise)
        else:
            squares = whitening.inverse_diagonal * pointwise**2
        level, _, loading = term.slots[0]
        variance = dict(whitening.matrices)[term][0, 0] * loading**2 * term.relationship.diagonal()[level]
        explained = (
            variance - noise + squares - np.square(state.covariance_times_fixed_part() - of_noise).sum(axis=1)
        )
        found, used = np.full(term.levels, np.nan), loading != 0
        is_zero = not dict(space.matrices(self.outcome.estimates))[term].any()
        found[level[used]] = 0 if is_zero else reliability(explained[used], variance[used])
        return found
