"""REML on the factorised equations, and the solution that follows from any state of them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpkit.inference.estimation import Estimation
from gpkit.inference.parameters import Outcome
from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import Basis, Link, PevFactor, Predictor, reliability
from gpkit.prediction.targets import Target
from gpkit.relationships import pedigreed
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.runtime.progress import step
from gpkit.solvers.equations.likelihood import AtVariances, Factorised
from gpkit.solvers.equations.reliability import explained
from gpkit.solvers.equations.system import Equations, needed_animals
from gpkit.solvers.group_means import group_cost, mean_covariances
from gpkit.solvers.projection import ScanProjection
from gpkit.solvers.results import Results, log_fit, user_coding
from gpkit.solvers.solution import Solution

WORTH_PRUNING = 0.7  # the pedigree is pruned for REML if that needs at most this share of the animals
REML_EQUATIONS = 3_000_000
CHEAP_OPERATIONS = 1e9
CHEAP_EQUATIONS = 20_000
EVALUATIONS = 7
START_SECONDS = 0.5  # to load the compiled loops, which a pedigree has done already
SPARSE_ENTRIES = 2.5e6  # the entries of the factor or of W'W that an evaluation handles in a second


def equations_of(model: MixedModel, everybody: bool, with_covariates: bool = False) -> Equations:
    return model.once(
        ("equations", everybody, with_covariates), lambda: Equations(model, everybody, with_covariates)
    )


def stages(model: MixedModel, task: Task) -> tuple[Equations | None, Equations]:
    """The equations for REML, if any, and for the solution. Only reliabilities need those of all animals."""
    pedigree = next((term.effect.relationship.descent for term in model.related if term.effect), None)
    share = model.once(
        "needed", lambda: needed_animals(model.related[0], pedigree).mean() if pedigree else 1.0
    )
    last = equations_of(model, task.reliabilities or share == 1)
    return None if task.given else last if share > WORTH_PRUNING else equations_of(model, False), last


def factor_cost(equations: Equations, evaluations: float) -> Cost:
    layout, model, core = equations.layout, equations.model, len(equations.core.equation)
    covariates = model.fixed.shape[1] - len(equations.columns)
    entries = (
        sum(map(equations.entries, range(len(model.random))))
        + int(np.diff(model.fixed.indptr).sum())
        - covariates * model.size // len(model.blocks)
    )
    pairs = entries**2 / model.size * (1 if model.residual.is_diagonal else len(model.residual.rows))
    dense_rows = (model.size + equations.size) * (covariates + len(model.components))
    linking = 3 * core**3 * equations.linked
    seconds = (layout.operations / 2 + linking) / DENSE_PRODUCTS + (
        layout.where.starts[-1] + pairs / 4
    ) / SPARSE_ENTRIES
    seconds += (8 * dense_rows + layout.entries * (2 + covariates / 8)) / ENTRIES
    memory = (
        16 * layout.entries
        + 64 * core**2 * equations.linked
        + 100 * layout.where.starts[-1]
        + 48 * dense_rows
    )
    return Cost(memory + 160 * entries, evaluations * seconds)


def reml_cost(model: MixedModel, task: Task) -> Cost:
    """The cost of REML on the equations, with the memory that the relationship holds."""
    held = sum(
        (term.effect.relationship.preparation() for term in model.related if term.effect),
        Cost(0, 0 if model.related else START_SECONDS),
    )
    held = Cost(held.memory + 300 * model.size, held.seconds / task.sharing)
    if not (first := stages(model, task)[0]):
        return held
    if first.size > REML_EQUATIONS:
        remedy = "estimate the variances on recent generations, with --keep, and give them with --variances"
        return Cost(obstacle=f"has {first.size:,} equations, too many for REML; {remedy}")
    return held + factor_cost(first, EVALUATIONS * task.rounds)


def direct_cost(model: MixedModel, task: Task) -> Cost:
    (first, last), total = stages(model, task), reml_cost(model, task)
    if total.obstacle:
        return total
    if last is not first:
        if last.pedigree and (
            last.size > pedigreed.EXACT_EQUATIONS or last.layout.operations > pedigreed.EXACT_OPERATIONS
        ):
            return Cost(obstacle="would take too long for so many equations")
        total = total.then(
            reml_cost(model, replace(task, given=lambda term: np.zeros(0))) + factor_cost(last, task.rounds)
        )
    core = len(last.core.equation) * task.reliabilities
    of_linked = 4 * len(last.main_pools) * core * last.layout.entries / DENSE_PRODUCTS * last.linked
    total += group_cost(model, task, 4 * last.layout.entries / ENTRIES)
    return total + Cost((18 + 6 * model.alike) * core**2, 2 * core**3 / DENSE_PRODUCTS + of_linked)


def is_cheap(equations: Equations) -> bool:
    return equations.layout.operations < CHEAP_OPERATIONS and equations.size < CHEAP_EQUATIONS


def estimated(original: MixedModel, task: Task) -> tuple[MixedModel, Outcome, Factorised | None]:
    """The normalised model and its variances, with the last state of REML if the reliabilities can use it."""
    (first, last), model = stages(original, task), original.normalised()
    estimation = Estimation[Factorised](model, task)
    if outcome := estimation.taken():
        return model, outcome, None
    assert first
    log_fit(model, f"{first.size:,} sparse equations")

    storage = np.empty((2, first.layout.entries))  # Only the latest state is ever used.

    def likelihood(variances: Floats, _: Floats) -> Factorised:
        return Factorised(first, model, variances, storage)

    outcome = estimation.settle(likelihood, is_cheap(first))
    return model, outcome, estimation.at(outcome.parameters, likelihood) if first is last else None


def solve_directly(original: MixedModel, task: Task) -> Solution:
    model, outcome, reached = estimated(original, task)
    state = reached or Factorised(stages(original, task)[1], model, outcome.solved_at)
    return solution_at(original, outcome, state, task)


def solution_at(original: MixedModel, outcome: Outcome, state: Factorised, task: Task) -> Solution:
    model = state.model
    errors = (
        np.full(model.fixed.shape[1], np.nan) if task.values_only else state.fixed_errors(user_coding(model))
    )
    traces, (_, coefficients, projected) = None if task.values_only else state.traces, state.solved
    name = "sparse equations, Cholesky"
    results = Results(
        original, model, model, outcome, state.minus2logl, projected, traces, coefficients, errors, name
    )

    def project(vectors: Floats) -> Floats:
        covariates = state.covariates.projected
        return state.absorbed(vectors)[1] - covariates @ (covariates.T @ vectors)

    if not task.reliabilities:
        return replace(
            results.solution(None, False),
            solved={total.target: results.solved(total, None) for total in results.sums},
            projection=ScanProjection(results, project) if task.projection else None,
        )
    found: dict[Target, Floats] = {}
    for term in model.inherited:
        totals = results.inherited_sums
        weights = np.array([total.parts[0].weights for total in totals])
        diagonal = term.k_diagonal()
        variances = np.einsum("ij,jk,ik->i", weights, state.matrices[model.random.index(term)], weights)
        with step("Reliabilities"):
            rows = zip(totals, explained(state, term, weights), variances, strict=True)
        found = {total.target: reliability(row / variance, diagonal) for total, row, variance in rows}
    solved = {total.target: results.solved(total, found.get(total.target)) for total in results.sums}
    solution = results.solution(lambda term, weights: explained(state, term, weights))
    return replace(
        solution,
        solved=solved,
        predictors=indirect_predictors(results, state, {}),
        mean_covariances=mean_covariances(results, task, project),
    )


def indirect_predictors(
    results: Results, state: AtVariances, approximate: Mapping[Target, PevFactor]
) -> dict[Target, Predictor]:
    """Single-step's predictors of a new animal, by regression on the genotyped: cov(u, w) Omega^-1 w."""
    equations = state.equations
    block = state.equations.genotyped
    (equation, row, animal) = state.equations.core
    if not block:
        return {}
    w, exact = state.solved[0][equation], None
    if isinstance(state, Factorised):
        whitening = dense.invert_lower(dense.cholesky(equations.omega(state.s, state.root)))
        basis, inverse = Basis.of(whitening, lower=True), dense.mirrored(dense.lower_gram(whitening))
        weights, of_covariates = inverse @ w, state.covariates.solved[equation].T @ inverse
        fixed = np.vstack([state.genotyped_root(inverse), of_covariates], dtype=np.float32)
        exact = PevFactor((), basis, np.ones(len(inverse)), fixed)
    elif state.omega_inverse is not None:
        weights = state.omega_inverse @ w
    else:
        table = w.reshape(-1, len(block))
        weights = (table @ block.addition[0] + table @ block.matrices.a22_inverse).ravel()
    predictors = {}
    for target, unit, (part,) in results.inherited_sums:
        name, variance = part.term.name, float(part.weights @ state.s @ part.weights)
        loading = (
            dense.solve_lower(state.root, state.s @ part.weights)[row]
            * (part.variance > 0)
            / np.sqrt(variance)
        )
        pev = replace(exact, links=(Link(name, animal, loading),)) if exact else approximate.get(target)
        folded = np.bincount(animal, unit * np.sqrt(variance) * loading * weights, len(block)).astype(float)
        inflation = part.target_variance / part.variance if part.variance > 0 else 1.0
        predictors[target] = Predictor(
            {name: folded}, {name: inflation}, unit * np.sqrt(part.variance), "", pev
        )
    return predictors
