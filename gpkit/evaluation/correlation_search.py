"""The correlations within relationships, such as the rho of ar1(), by average-information REML.

dV / d rho is Z (S (x) dK / d rho) Z', which is a term like any other. So the model gets such a term for each
axis, with a variance of 0, and the chain rule turns the derivatives by its entries into those by rho. Where
each environment has a rho of its own, that rho takes the entries of its environment.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpkit.inference import reml
from gpkit.inference.estimation import Estimation, explained_for
from gpkit.inference.starts import first_guess
from gpkit.inference.task import Lookup, Task
from gpkit.model.given import Given
from gpkit.model.mixed_model import MixedModel
from gpkit.model.observations import response_name
from gpkit.model.rotation import reduced
from gpkit.model.terms import ScaledTerm
from gpkit.model.variances import Estimate, Structural
from gpkit.numerics.arrays import Floats
from gpkit.relationships.interface import Correlation
from gpkit.runtime.progress import step
from gpkit.solvers.cholesky import factored
from gpkit.solvers.solution import Solution

LARGEST = 0.9999  # the largest correlation between neighbours
STALL = 0.01  # as both rho near 1, a trend becomes the mean, and any variance fits
LEAST_INFORMATION = 1e-3  # on the rho of a term without variance, which the records do not tell


class Found(NamedTuple):
    """The correlations of one term."""

    term: ScaledTerm
    estimates: list[Estimate]


def with_correlations(
    model: MixedModel, given: Given | None, task: Task
) -> tuple[MixedModel, list[Found], Lookup | None]:
    """The model at its correlations, those correlations, and any variances that the search found there."""
    terms = [term for term in model.random if _open(term)]
    if given or not terms:
        found = [
            Found(term, [Estimate(given.rho(term, rho)) for rho in _open(term) if given]) for term in terms
        ]
        start = None
    else:
        with explained_for(model.title):
            found, start = _searched(model, task)
    relationships = {
        term.name: term.random_effect.relationship.at_correlations(
            _completed(term, [rho.value for rho in estimates])
        )
        for term, estimates in found
    }
    return model.with_relationships(relationships), found, start


def reporting(solution: Solution, found: list[Found], estimated: bool) -> Solution:
    """The solution with the correlations among its parameters."""
    rows = [
        Structural(
            f"{term.name}_rho({rho.column})", response_name(", ".join(solution.traits), rho.level), *estimate
        )
        for term, estimates in found
        for rho, estimate in zip(_open(term), estimates, strict=True)
    ]
    variances = solution.variances
    count = (variances.identified or int(np.count_nonzero(variances.estimates))) + (
        len(rows) if estimated else 0
    )
    return replace(
        solution, variances=replace(variances, structure=(*variances.structure, *rows), identified=count)
    )


def _open(term: ScaledTerm) -> tuple[Correlation, ...]:
    """The correlations to estimate, without those of environments that have no records in this fit."""
    levels = {"", *(row.level for row in term.rows)}
    return tuple(
        rho for rho in term.random_effect.relationship.correlations_to_estimate if rho.level in levels
    )


def _completed(term: ScaledTerm, values: list[float]) -> list[float]:
    """The values of the open correlations, and the starts of those that no record of this fit meets."""
    found = dict(zip(_open(term), values, strict=True))
    return [found.get(rho, rho.value) for rho in term.random_effect.relationship.correlations_to_estimate]


def _axes(term: ScaledTerm) -> list[str]:
    """The columns by whose correlations the term's relationship gives derivatives."""
    return list(dict.fromkeys(rho.column for rho in term.random_effect.relationship.correlations_to_estimate))


def _from_free(rho: Correlation, free: float) -> tuple[float, float]:
    """rho and its derivative, from a number without bounds whose tanh gives the correlation of neighbours."""
    near, slope = LARGEST * np.tanh(free), LARGEST / np.cosh(free) ** 2
    if rho.signed:
        return near, slope
    near, slope = (near + LARGEST) / 2, slope / 2
    return near ** (1 / rho.step), near ** (1 / rho.step - 1) * slope / rho.step


def _searched(original: MixedModel, task: Task) -> tuple[list[Found], Lookup]:
    model, _ = reduced(original, compress=False)
    parameters, cheap = Estimation(model, task).parameters, task.is_cheap(model.size)
    owners = [(place, rho) for place, term in enumerate(model.random) for rho in _open(term)]
    axes = [(place, axis) for place, term in enumerate(model.random) if _open(term) for axis in _axes(term)]
    # For each entry of the derivatives' terms, whether it belongs to each rho.
    belongs = np.array(
        [
            [
                (place, axis) == (owner, rho.column) and rho.level in ("", term.rows[row].level)
                for owner, rho in owners
            ]
            for place, axis in axes
            for term in [model.random[place]]
            for row in term.pairs[0]
        ]
    )
    first = parameters.near(first_guess(model))
    count = len(first)

    def correlations(point: Floats) -> Floats:
        """Each rho and its derivative, in two rows."""
        return np.array(
            [_from_free(rho, free) for (_, rho), free in zip(owners, point[count:], strict=True)]
        ).T

    def of_term(place: int, values: Floats) -> list[float]:
        return [value for (owner, _), value in zip(owners, values, strict=True) if owner == place]

    def terms_at(values: Floats) -> Iterator[ScaledTerm]:
        """The random terms, and then a term for the derivative along each axis."""
        derivatives = []
        for place, term in enumerate(model.random):
            if not _open(term):
                yield term
                continue
            among, rhos = term.random_effect.among_training, _completed(term, of_term(place, values))
            yield replace(term, relationship=among.at_correlations(rhos).formed())
            derivatives += [replace(term, relationship=slope.formed()) for slope in among.derivatives(rhos)]
        yield from derivatives

    def evaluate(point: Floats) -> reml.Point:
        advance()
        values, slopes = correlations(point)
        entries = parameters.entries(point[:count])
        *of_random, of_residual = model.split(entries)
        zeros = [np.zeros(len(of_random[place])) for place, _ in axes]
        widened = replace(model, random=tuple(terms_at(values)))
        by_entries = factored(widened, np.concatenate([*of_random, *zeros, of_residual]), cheap).point
        # The entries of the derivatives' terms stand between those of the random terms and the residual's.
        start = len(entries) - len(of_residual)
        of_rhos = np.arange(start, start + sum(map(len, zeros)))
        plain = np.setdiff1d(np.arange(len(by_entries.gradient)), of_rhos)
        chain = belongs * np.outer(np.concatenate([of_random[place] for place, _ in axes]), slopes)
        inner = reml.Point(
            entries,
            by_entries.minus2logl,
            by_entries.gradient[plain],
            by_entries.information[np.ix_(plain, plain)],
        )
        of_variances = parameters.point(point[:count], inner)
        gradient = by_entries.gradient[of_rhos] @ chain
        between = (
            parameters.jacobian(point[:count]).T @ by_entries.information[np.ix_(plain, of_rhos)] @ chain
        )
        # The added gradient keeps a step under 1, and vanishes at the optimum.
        within = chain.T @ by_entries.information[np.ix_(of_rhos, of_rhos)] @ chain + np.diag(
            np.abs(gradient) + LEAST_INFORMATION
        )
        information = np.block([[of_variances.information, between], [between.T, within]])
        return reml.Point(
            point, by_entries.minus2logl, np.append(of_variances.gradient, gradient), information
        )

    start = np.append(first, [0.3 if rho.signed else -0.4 for _, rho in owners])
    noise = (1e-9 if cheap else 2e-7) * (model.size + 1000)
    # A weak trend has a flat likelihood, in which steps that gain less than the noise would wander for ever.
    search = reml.Search(parameters.cone, np.sqrt(noise), noise, task.iterations, STALL)
    with step("Estimating the correlations") as advance:
        best = reml.minimise(evaluate, start, search)
    values, slopes = correlations(best.point.variances)
    errors = slopes * np.sqrt(best.covariance(parameters.cone).diagonal()[count:])
    found = [
        Found(term, list(map(Estimate, of_term(place, values), of_term(place, errors))))
        for place, term in enumerate(original.random)
        if _open(term)
    ]
    entries = model.split(parameters.entries(best.point.variances[:count]))
    variances = {
        tuple(term.components): term.units @ part for term, part in zip(model.terms, entries, strict=True)
    }
    return found, lambda term: variances[tuple(term.components)]
