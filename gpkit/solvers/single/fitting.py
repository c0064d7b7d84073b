"""Fitting traits one by one, sharing what can be shared."""

from dataclasses import replace

import numpy as np

from gpkit.model.observations import Observations
from gpkit.model.predictor import Basis, Certainty, Predictor, Target, Training
from gpkit.model.result import Fit, Response
from gpkit.model.spec import GENETIC, RESIDUAL
from gpkit.model.variances import Component, Variances
from gpkit.numerics.arrays import Floats
from gpkit.relationships.interface import HasFeatures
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
    relationship = training.terms[GENETIC]
    in_markers = plan.use_marker_space(traits, relationship)
    features = relationship.feature_count if in_markers and isinstance(relationship, HasFeatures) else None
    groups: dict[object, list[Observations]] = {}
    for own in traits:
        effects = tuple(tuple(effect.name for effect in kind) for kind in (own.fixed, own.random))
        groups.setdefault((np.sort(own.rows).tobytes(), effects), []).append(own)
    fits: dict[str, Fit] = {}
    for group in groups.values():
        bases = {
            own.certainty.basis for fit in fits.values() for own in fit.predictors.values() if own.certainty
        }
        held = method.held_bytes + sum(band.nbytes for basis in bases for band in basis.bands)
        chosen = plan.choose(
            group[0], len(group), features, len(training.animals), replace(method, held_bytes=held)
        )
        fits |= {
            fit.responses[0].name: fit for fit in _fit_group(_in_one_order(group), training, chosen, method)
        }
    return [fits[observations.name] for observations in traits]


def _in_one_order(group: list[Observations]) -> list[Observations]:
    """An animal's repeated records are sorted by their values, which differ between traits."""
    rank = np.argsort(np.argsort(group[0].rows))
    return [group[0], *(own.select(np.argsort(own.rows)[rank]) for own in group[1:])]


def _components(observations: Observations) -> tuple[Component, ...]:
    terms = GENETIC, *(effect.name for effect in observations.random), RESIDUAL
    return tuple(Component.variance(term, observations.name) for term in terms)


def _fit_group(group: list[Observations], training: Training, chosen: plan.Plan, method: Method) -> list[Fit]:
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
