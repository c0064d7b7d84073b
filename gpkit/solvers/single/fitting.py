"""Fitting traits one by one, sharing what can be shared."""

import numpy as np

from gpkit.model.observations import Observations
from gpkit.model.predictor import Basis, Certainty, Predictor, Target, Training
from gpkit.model.result import Fit, Response
from gpkit.model.spec import GENETIC, RESIDUAL
from gpkit.model.variances import Component, Variances
from gpkit.numerics.arrays import Floats
from gpkit.runtime import cluster
from gpkit.runtime.budget import require_memory
from gpkit.runtime.progress import log
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.scaling import refuse_unidentified, scaled
from gpkit.solvers.single import plan
from gpkit.solvers.single.cholesky import CholeskyWhitening, explained_of_records
from gpkit.solvers.single.setup import Setup, set_up
from gpkit.solvers.single.spectral import SpectralWhitening
from gpkit.solvers.single.system import SingleSystem
from gpkit.solvers.system import Method, explained_for


def fit_traits(traits: list[Observations], training: Training, method: Method) -> list[Fit]:
    tasks = []
    for group, chosen in plan.plans(traits, training.terms[GENETIC], len(training.animals), method):
        require_memory(chosen.memory, f"Fitting {len(group[0]):,} records")
        ordered, apart = _in_one_order(group), cluster.workers() and not chosen.spectral
        tasks += [([own], chosen) for own in ordered] if apart else [(ordered, chosen)]
    memory = max(chosen.memory for _, chosen in tasks)
    groups = cluster.each(_fit_group, (training, method), tasks, memory)
    fits = {fit.responses[0].name: fit for group in groups for fit in group}
    return [fits[observations.name] for observations in traits]


def _in_one_order(group: list[Observations]) -> list[Observations]:
    """An animal's repeated records are sorted by their values, which differ between traits."""
    rank = np.argsort(np.argsort(group[0].rows))
    return [group[0], *(own.select(np.argsort(own.rows)[rank]) for own in group[1:])]


def _components(observations: Observations) -> tuple[Component, ...]:
    terms = GENETIC, *(effect.name for effect in observations.random), RESIDUAL
    return tuple(Component.variance(term, observations.name) for term in terms)


def _fit_group(shared: tuple[Training, Method], task: tuple[list[Observations], plan.Plan]) -> list[Fit]:
    (training, method), (group, chosen) = shared, task
    first, given = group[0], method.given
    log.info("Fitting %s: %s records in %s", ", ".join(own.name for own in group), f"{len(first):,}", chosen)
    deviation = given and np.sqrt([given(_components(own)).sum() for own in group])
    setup = set_up(first, scaled(group, deviation), training, chosen)
    if not given and not method.start:
        refuse_unidentified(setup.problem, _components(first), setup.problem.spare)
    scales = np.ones(len(setup.units))
    scales[[0, -1]] = setup.recorded.scale(), np.mean(1 / first.weights)
    bases: list[Basis] = []
    return [
        _fit_one(
            own,
            index,
            setup,
            SingleSystem(setup.problem.of_trait(index), bases, method.rough),
            scales,
            method,
        )
        for index, own in enumerate(group)
    ]


def _fit_one(
    observations: Observations, index: int, setup: Setup, system: SingleSystem, scales: Floats, method: Method
) -> Fit:
    deviation, components = setup.scaled.deviation[index], _components(observations)
    units = setup.units * deviation**2
    with explained_for(observations.name):
        outcome = system.settle(method, lambda lookup: lookup(components) / units)
        factored = system.at(outcome.solved_at)
    residual = outcome.solved_at[-1]
    unexplained = residual * factored.traces[-1] if not (method.rough and method.given) else np.nan
    used, projected = np.where(outcome.estimates > 0, outcome.solved_at, 0), factored.projected_y[:, 0]
    coefficients, root = factored.fixed_effects()
    errors = np.linalg.norm(setup.scaled.design.transform @ root.T, axis=1)
    random = (
        deviation * v * (z.T @ projected) for v, z in zip(used[1:-1], setup.problem.factors, strict=True)
    )
    explained = explained_of_records(factored) if method.reliabilities else None
    covariance = outcome.covariance * np.outer(units, units)
    return Fit(
        responses=(
            Response(observations, setup.scaled.fixed_effects(coefficients, errors, index), tuple(random)),
        ),
        variances=Variances(components, outcome.estimates * units, covariance, scales, outcome.boundary),
        predictors={
            Target(observations.trait, observations.level): _predictor(
                factored, setup, used[0], deviation, method
            )
        },
        explained=None if explained is None else explained * (used[0] > 0),
        minus2logl=factored.minus2logl + setup.scaled.constant(index),
        effective_parameters=len(observations) - unexplained,
        residual_squares=float(np.square(residual * deviation * projected).sum()),
        solver=str(setup.plan),
        iterations=outcome.iterations,
    )


def _predictor(
    factored: Factored, setup: Setup, variance: float, deviation: float, method: Method
) -> Predictor:
    def reached(vectors: Floats) -> Floats:
        problem = setup.problem
        return problem.loading[:, None] * vectors if problem.reach is None else problem.reach.T @ vectors

    weights = variance * deviation * np.sqrt(setup.units[0]) * reached(factored.projected_y)[:, 0]
    if not method.reliabilities:
        return Predictor(setup.inputs, weights)
    assert isinstance(factored.whitening, CholeskyWhitening | SpectralWhitening)
    basis, scale = factored.whitening.basis()
    fixed = np.ascontiguousarray(np.sqrt(variance) * reached(factored.fixed_part).T, np.float32)
    return Predictor(setup.inputs, weights, Certainty(basis, np.sqrt(variance) * scale, fixed))
