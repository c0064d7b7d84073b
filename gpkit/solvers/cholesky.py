"""The solver for any model, by the Cholesky factor of V, at a cost cubic in the rows after compression."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.inference.estimation import Estimation
from gpkit.inference.lanczos import lanczos_start
from gpkit.inference.task import Task
from gpkit.model.compression import compression_of
from gpkit.model.covariances import covariance_of
from gpkit.model.mixed_model import MixedModel
from gpkit.model.rotation import reduced
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.solvers import many_slots
from gpkit.solvers.cholesky_whitening import CholeskyWhitening, traces_follow
from gpkit.solvers.dense import space_of, total_cost
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.nearby import Anchor, NearbyWhitening, may_shift
from gpkit.solvers.results import log_fit
from gpkit.solvers.solution import Solution

SEARCH_EVALUATIONS = 9
SINGLE_RANGE = 30  # the ratio of V's diagonal to the residual variance, within which float32 serves


def cost(model: MixedModel, task: Task) -> Cost:
    compression = None if task.leave_one_out else compression_of(model)
    rows, columns = compression.rows if compression else model.size, model.fixed.shape[1]
    dense_terms = len({term.name for term in model.related} | set(compression.loose if compression else ()))
    forms_p = task.leave_one_out or dense_terms > 1 or not traces_follow(model)
    evaluations = _evaluations(model, task, rows)
    products = rows**3 * (3 if forms_p else 2) / 6 + 2 * rows**2 * min(columns, rows)
    passes = sum(map(many_slots.passes, model.related)) * (2 if forms_p else 1) + len(model.terms)
    seconds = evaluations * (
        products / DENSE_PRODUCTS / (1 if task.is_cheap(rows) else 2) + passes * rows**2 / 2 / ENTRIES
    )
    memory = (16 if forms_p else 8) * rows**2 + 8 * rows * (4 * columns + 3 * len(model.components))
    searched = (
        0
        if task.given
        else sum(
            len({rho.column for rho in term.random_effect.relationship.correlations_to_estimate})
            for term in model.random
        )
    )
    loose = sum(compression.loose.get(term.name, 0) for term in model.inherited) if compression else 0
    basis = len(model.responses) * 4 * rows * loose if loose else 2 * rows**2
    memory += 24 * rows * loose * task.reliabilities
    to_basis = 3 * rows**2 * loose / DENSE_PRODUCTS * task.reliabilities  # from the rows back to the levels
    solving = Cost(memory, seconds + to_basis)
    if searched:  # the search for rho forms K anew, and a derivative for each
        size = model.size
        each = size**3 / 2 / DENSE_PRODUCTS + (2 + 2 * searched) * size**2 / ENTRIES
        solving = Cost((32 + 8 * searched) * size**2, SEARCH_EVALUATIONS * each).then(
            replace(solving, seconds=seconds / evaluations)
        )
    return total_cost(model, task, compression, solving, model.alike * basis * task.reliabilities, Cost())


def _evaluations(model: MixedModel, task: Task, rows: int) -> float:
    """How often a fit typically evaluates the likelihood."""
    if task.given:
        return 1
    if task.is_cheap(rows) or any(covariance_of(term).structured for term in model.random):
        return 10
    if len(model.components) != 2:
        return 6
    # Two variances get a start by Lanczos quadrature. Without reliabilities, its factor usually serves.
    return 2.3 if task.reliabilities or task.leave_one_out else 1.5


def solve(original: MixedModel, task: Task) -> Solution:
    from gpkit.solvers.record_space import solution_of

    model, space = reduced(original, compress=not task.leave_one_out)
    estimation, cheap = Estimation[Factored](model, task), task.is_cheap(space.size)
    name = f"{space_of(space)}, Cholesky"
    log_fit(model, name)

    likelihood = _Likelihood(space, task, cheap)

    def start() -> Floats | None:
        hint, term = estimation.hint, space.terms[0]
        resolved = hint is None or hint[-1] > hint[0] / SINGLE_RANGE  # not a residual near 0
        if not cheap and resolved and _has_one_ratio(space):
            with suppress(LinAlgError):
                level = term.slots[0].level
                return lanczos_start(
                    space,
                    dense.submatrix(term.entries, level, level, np.float32),
                    lambda entries: estimation.at(entries, likelihood),
                )
        return None

    entries = None if task.given else start()
    if task.for_fold and entries is not None and 1 / SINGLE_RANGE < entries[0] / entries[1] < SINGLE_RANGE:
        outcome = estimation.accepting(entries)  # The start is so close that a fold needs no check.
    else:
        outcome = estimation.settle(likelihood, cheap, lambda: entries)
    state = estimation.at(outcome.parameters, likelihood)
    solution = solution_of(original, model, outcome, state, lambda: state, name, task)
    if task.leave_one_out:
        from gpkit.solvers.leave_one_out import left_out

        solution = replace(solution, left_out=left_out(state, outcome))
    return solution


def _has_one_ratio(model: MixedModel) -> bool:
    """Whether V is one variance times a relationship, plus a residual."""
    term = model.terms[0]
    return len(model.components) == 2 == len(model.terms) and bool(term.relationship) and len(term.slots) == 1


class _Likelihood:
    """The model at some variances, by a new factor of V or, if that serves, by the last one."""

    def __init__(self, model: MixedModel, task: Task, cheap: bool) -> None:
        self.model, self.task, self.cheap = model, task, cheap
        self._may_shift = not cheap and _has_one_ratio(model) and may_shift(model, task)
        self._last: Factored | None = None
        self._anchor: Anchor | None = None

    def __call__(self, variances: Floats, _: Floats) -> Factored:
        if self._last and not self._anchor:
            self._anchor = Anchor.towards(self._last, variances, self.task)
        if self._anchor and self._anchor.reaches(variances, self.task):
            return Factored(self.model, variances, NearbyWhitening(self._anchor, variances))
        self._last = self._anchor = None  # so that two factors are never in memory
        state = factored(self.model, variances, self.cheap)
        if self._may_shift and well_conditioned(self.model, variances):
            self._last = state
        return state


def factored(model: MixedModel, variances: Floats, cheap: bool) -> Factored:
    single = not cheap and well_conditioned(model, variances)
    return Factored(
        model, variances, CholeskyWhitening(model, variances, np.float32 if single else np.float64)
    )


def well_conditioned(model: MixedModel, variances: Floats) -> bool:
    """Whether V may be in float32, which halves the time and moves values by about 1e-5 of their spread."""
    matrices, diagonal = model.matrices(variances), np.zeros(model.size)
    for term, s in matrices:
        k = term.k_diagonal()
        diagonal += sum(s.diagonal()[part] * loading**2 * k[level] for level, part, loading in term.slots)
    smallest = np.linalg.eigvalsh(matrices[-1][1])[0]
    # A trace that follows from the others loses its digits where its own variance is small.
    least = min(
        (s[0, 0] for term, s in matrices if term.relationship and traces_follow(model)), default=np.inf
    )
    return bool(max(diagonal.max() / smallest, smallest / least) < SINGLE_RANGE)
