"""The threshold model with any terms, by the Cholesky factor of V. Its records are not compressed."""

from dataclasses import replace

import numpy as np

from gpkit.inference.expectation_propagation import Propagation
from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.model.rotation import reduced
from gpkit.numerics.arrays import Floats
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.solvers.cholesky import well_conditioned
from gpkit.solvers.cholesky_whitening import CholeskyWhitening
from gpkit.solvers.dense import total_cost
from gpkit.solvers.leave_one_out import left_out
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.record_space import solution_of
from gpkit.solvers.results import log_fit
from gpkit.solvers.solution import Solution
from gpkit.solvers.threshold.results import ROUNDS, with_thresholds

NAME = "record space, Cholesky"


class PseudoRecords(Factored):
    """The model of a round's pseudo-records."""

    whitening: CholeskyWhitening

    @property
    def projection_diagonal(self) -> Floats:
        return self.whitening.projection_diagonal(self.fixed_part)


def cost(model: MixedModel, task: Task) -> Cost:
    rows, columns = model.size, model.fixed.shape[1]
    forms_p = task.leave_one_out or len(model.components) > len(model.terms) or len(model.related) > 1
    products = rows**3 * (3 if forms_p else 2) / 6 + 2 * rows**2 * columns
    seconds = (
        products / DENSE_PRODUCTS / (1 if task.is_cheap(rows) else 2) + len(model.terms) * rows**2 / ENTRIES
    )
    memory = (16 if forms_p else 8) * rows**2 + 8 * rows * (4 * columns + 3 * len(model.components))
    basis = 2 * rows**2 * model.alike * task.reliabilities
    return total_cost(model, task, None, Cost(memory, ROUNDS * seconds), basis, Cost())


def solve(original: MixedModel, task: Task) -> Solution:
    model = reduced(original, compress=False)[0]
    cheap = task.is_cheap(model.size)
    log_fit(model, NAME)

    def gaussian(pseudo: MixedModel, variances: Floats) -> PseudoRecords:
        precision = np.float32 if not cheap and well_conditioned(pseudo, variances) else np.float64
        return PseudoRecords(pseudo, variances, CholeskyWhitening(pseudo, variances, precision))

    found = Propagation(model, task, gaussian, cheap).run()
    state = found.state
    solution = solution_of(original, state.model, found.outcome, state, lambda: state, NAME, task)
    if task.leave_one_out:
        solution = replace(solution, left_out=left_out(state, found.outcome))
    return with_thresholds(solution, found)
