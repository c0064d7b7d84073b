"""Fitting traits one by one, sharing what can be shared."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.model.design import aliased_names
from gpkit.model.observations import Observations
from gpkit.model.predictor import Basis, Predictor, Training
from gpkit.model.result import Fit, FixedEffects, Variances
from gpkit.numerics.arrays import Floats
from gpkit.relationships.interface import HasFeatures, Relationship
from gpkit.runtime.errors import ConvergenceError, InputError, some
from gpkit.runtime.progress import log
from gpkit.solvers import plan, reml
from gpkit.solvers.cholesky import explained_of_records
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.setup import Setup, refuse_unidentified, set_up
from gpkit.solvers.system import System


@dataclass(frozen=True)
class Method:
    given: Mapping[str, Floats] | None = None  # each trait's variances, in place of REML
    iterations: int = 200
    held_bytes: int = 0  # by the genotypes or the stored matrix


def training_of(traits: list[Observations], relationship: Relationship) -> Training:
    animals = np.array(list(dict.fromkeys(np.concatenate([own.animal for own in traits]).tolist())))
    return Training(animals, relationship.select(animals))


def fit_traits(traits: list[Observations], training: Training, method: Method) -> list[Fit]:
    relationship = training.relationship
    in_markers = plan.use_marker_space(traits, relationship)
    features = relationship.feature_count if in_markers and isinstance(relationship, HasFeatures) else None
    groups: dict[bytes, list[Observations]] = {}
    for observations in traits:
        groups.setdefault(np.sort(observations.rows).tobytes(), []).append(observations)
    fits: dict[str, Fit] = {}
    for group in groups.values():
        bases = {fit.predictor.basis for fit in fits.values()}
        held = method.held_bytes + sum(band.nbytes for basis in bases for band in basis.bands)
        chosen = plan.choose(group[0], len(group), features, len(training.animals), held)
        fits |= {fit.trait: fit for fit in _fit_group(_in_one_order(group), training, chosen, method)}
    return [fits[observations.trait] for observations in traits]


def _in_one_order(group: list[Observations]) -> list[Observations]:
    """An animal's repeated records are sorted by their values, which differ between traits."""
    rank = np.argsort(np.argsort(group[0].rows))
    return [group[0], *(own.select(np.argsort(own.rows)[rank]) for own in group[1:])]


def _fit_group(group: list[Observations], training: Training, chosen: plan.Plan, method: Method) -> list[Fit]:
    names = ", ".join(observations.trait for observations in group)
    log.info("Fitting %s: %s records in %s", names, f"{len(group[0]):,}", chosen)
    given = method.given
    deviation = None if given is None else np.sqrt([given[own.trait].sum() for own in group])
    setup = set_up(group, training, chosen, deviation)
    if aliased := aliased_names(setup.design.columns):
        log.info("Dropped, as the other fixed effects explain them: %s", some(aliased))
    if given is None:
        refuse_unidentified(setup, names)
    scales = np.ones(len(setup.terms))
    scales[[0, -1]] = setup.recorded.scale(), np.mean(1 / group[0].weights)
    bases: list[Basis] = []
    return [
        _fit_one(own, index, setup, System(setup.problem.of_trait(index), bases), scales, method)
        for index, own in enumerate(group)
    ]


def _fit_one(
    observations: Observations, index: int, setup: Setup, system: System, scales: Floats, method: Method
) -> Fit:
    deviation = setup.deviation[index]
    units = setup.units * deviation**2
    try:
        if method.given is None:
            optimum = system.estimate(method.iterations)
            solved_at, iterations = optimum.point.variances, optimum.iterations
            estimates, covariance = (
                solved_at * optimum.free * units,
                optimum.covariance() * np.outer(units, units),
            )
        else:
            estimates, iterations = method.given[observations.trait], None
            own = estimates / units
            solved_at = np.maximum(own, reml.floors_for(len(own)) * own.sum())
            covariance = np.full((len(own), len(own)), np.nan)
        factored = system.at(solved_at)
    except ConvergenceError as error:
        raise ConvergenceError(
            f"{observations.trait}: {error}. Raise --max-iterations, simplify the model, or give --variances."
        ) from None
    except LinAlgError:
        raise InputError(
            f"The covariance of {observations.trait}'s records is not positive definite: the residual "
            "variance is too small for the negative eigenvalues of the relationship matrix."
        ) from None

    used, projected = np.where(estimates > 0, solved_at, 0), factored.projected_y[:, 0]
    coefficients, root = factored.fixed_effects()
    coefficients = setup.least_squares[:, index] + deviation * coefficients
    explained = explained_of_records(factored)
    residual = solved_at[-1]
    return Fit(
        observations=observations,
        variances=Variances(setup.terms, estimates, covariance, scales),
        fixed=FixedEffects(
            columns=setup.design.columns,
            estimates=setup.design.transform @ coefficients,
            errors=deviation * np.linalg.norm(root @ setup.design.transform.T, axis=0),
            fitted=setup.design.matrix @ coefficients,
        ),
        random=tuple(
            deviation * v * (z.T @ projected) for v, z in zip(used[1:-1], setup.problem.factors, strict=True)
        ),
        predictor=_predictor(factored, setup, used[0], deviation),
        explained=None if explained is None else explained * (used[0] > 0),
        minus2logl=factored.minus2logl
        + setup.constant
        + 2 * setup.problem.degrees_of_freedom * np.log(deviation),
        effective_parameters=len(observations) - residual * factored.traces[-1],
        residual_squares=float(np.square(residual * deviation * projected).sum()),
        solver=str(setup.plan),
        iterations=iterations,
    )


def _predictor(factored: Factored, setup: Setup, variance: float, deviation: float) -> Predictor:
    problem = factored.problem
    vectors = np.hstack([factored.projected_y, factored.fixed_part])
    vectors = problem.loading[:, None] * vectors if problem.reach is None else problem.reach.T @ vectors
    basis, scale = factored.whitening.basis(setup.columns)
    weights = variance * deviation * np.sqrt(setup.units[0]) * vectors[:, 0]
    fixed = np.ascontiguousarray(np.sqrt(variance) * vectors[:, 1:].T, np.float32)
    return Predictor(weights, basis, np.sqrt(variance) * scale, fixed)
