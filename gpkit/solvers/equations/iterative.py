"""The equations solved by preconditioned conjugate gradients, where they are too large to factorise.

The values are exact, and the reliabilities approximate.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics.arrays import Floats
from gpkit.prediction.targets import Target
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.runtime.progress import log, step
from gpkit.solvers.equations import direct
from gpkit.solvers.group_means import group_cost, mean_covariances
from gpkit.solvers.propagation.cost import propagation_cost
from gpkit.solvers.results import Results
from gpkit.solvers.solution import Solution

if TYPE_CHECKING:
    from gpkit.solvers.equations.likelihood import Iterated
    from gpkit.solvers.propagation.reliabilities import Solving

ROUGH = 1e-3  # the tolerance of the solutions for the reliabilities
ITERATIONS = 300  # the iterations of conjugate gradients that a solution typically takes


def cost(model: MixedModel, task: Task) -> Cost:
    if reason := direct.obstacle(model, task) or approximation_obstacle(model):
        return Cost(obstacle=reason)
    if task.projection:
        return Cost(obstacle="would need a solution for each marker of a scan")
    from gpkit.solvers.equations.fitting import equations_of, reml_cost

    equations = equations_of(model, task.reliabilities, True)
    core = len(equations.core.equation)
    entries = model.fixed.nnz + sum(len(term.rows) for term in model.random) * model.size
    seconds = (
        ITERATIONS * (20 * equations.size + 2 * entries + core**2 / 8) / ENTRIES
        + 3 * core**3 / DENSE_PRODUCTS
    )
    held = reml_cost(model, replace(task, given=lambda term: np.zeros(0)))
    held += group_cost(model, task, seconds)
    return reml_cost(model, replace(task, reliabilities=False)).then(
        held
        + propagation_cost(model, task)
        + Cost(450 * equations.size + 60 * entries + 24 * core**2, task.rounds * seconds)
    )


def approximation_obstacle(model: MixedModel) -> str:
    on_pedigree = any(term.random_effect.relationship.descent for term in model.related)
    return "" if on_pedigree else "serves only pedigree() and single_step()"


def solve(original: MixedModel, task: Task) -> Solution:
    from gpkit.solvers.equations.fitting import equations_of, estimated, indirect_predictors
    from gpkit.solvers.equations.likelihood import Iterated
    from gpkit.solvers.propagation.genotyped import by_cholesky
    from gpkit.solvers.propagation.reliabilities import approximate_reliabilities

    model, outcome = estimated(original, replace(task, reliabilities=False))[:2]
    state = Iterated(equations_of(original, task.reliabilities, True), model, outcome.solved_at)
    log.info(
        "Solving %s: %s records in %s equations, by iteration",
        model.title,
        f"{model.size:,}",
        f"{state.equations.size:,}",
    )
    (_, coefficients, projected), name = state.solved, "sparse equations, conjugate gradients"
    results = Results(
        original, model, model, outcome, np.nan, projected, None, coefficients, np.nan * coefficients, name
    )
    found: dict[Target, Floats] = {}
    predictors = {}
    if task.reliabilities:
        with step("Reliabilities"):
            found, factors = approximate_reliabilities(
                results, _solving(state), partial(by_cholesky, model.related[0].name)
            )
        predictors = indirect_predictors(results, state, factors)
    solved = {total.target: results.solved(total, found.get(total.target)) for total in results.sums}
    solution = results.solution(None, task.reliabilities)
    of_means = mean_covariances(results, task, lambda vectors: state.absorbed(vectors)[1])
    return replace(
        solution, solved=solved, predictors=predictors, approximate=True, mean_covariances=of_means
    )


def _solving(state: "Iterated") -> "Solving":
    """Rough solutions, which are enough for the reliabilities."""
    from gpkit.solvers.propagation.reliabilities import Solving

    def fitted(right: Floats) -> Floats:
        """R^-1 W C^-1 right"""
        return state.weighted @ state.solve(right, ROUGH)

    def estimators(columns: Floats) -> Floats:
        right = np.zeros((state.equations.size, columns.shape[1]))
        right[: state.model.fixed.shape[1]] = state.model.fixed.T @ columns
        return fitted(right)

    def projected(vectors: Floats) -> Floats:
        return state.residual_inverse @ vectors - fitted(state.weighted.T @ vectors)

    return Solving(estimators, projected, state.release)
