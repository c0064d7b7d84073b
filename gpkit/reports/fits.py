"""The tables and summary entries that describe fits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpkit.analysis.evaluation import correlation_within
from gpkit.model.design import REFERENCE, aliased_names
from gpkit.model.predictor import Target
from gpkit.model.result import Fit
from gpkit.model.spec import GENETIC, MATERNAL, RESIDUAL
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.base import Base

Row = tuple[Any, ...]
VARIANCE_COLUMNS = (
    *("term", "trait1", "trait2", "estimate", "se", "boundary"),
    *("relationship", "scale", "theta", "scale_genotyped", "correlation_se"),
)
PARAMETER_COLUMNS = ("parameter", "trait1", "trait2", "estimate", "se")
FIXED_COLUMNS = ("trait", "term", "level", "estimate", "se", "note")
RANDOM_COLUMNS = ("trait", "term", "level", "estimate", "records")


def variance_rows(
    fit: Fit, relationships: dict[str, str], scale_genotyped: Callable[[str], float]
) -> list[Row]:
    """`relationships` names that of each genetic term."""
    own, rows = fit.variances, []
    columns = (own.components, own.estimates, own.errors(), own.boundary, own.scales)
    for component, estimate, error, boundary, scale in zip(*columns, strict=True):
        main = component.first.term in (GENETIC, MATERNAL)
        relationship = relationships.get(GENETIC if main else component.term, "identity")
        theta = f"{fit.theta.value:.12g}" if fit.theta and main else None
        genotyped = scale_genotyped(component.first.response) if main and component.is_variance else None
        further = genotyped, None if component.is_variance else own.correlation(component).se
        rows.append((*component.names, estimate, error, boundary, relationship, scale, theta, *further))
    return rows


def parameter_rows(fit: Fit, given: Given | None = None) -> list[Row]:
    """Correlations that were `given` keep the errors that they came with."""
    own, rows = fit.variances, list[Row]()
    for name in (response.name for response in fit.responses):
        shares = {"h2": own.share(name), "h2_base": own.share(name, scaled=False)}
        terms = [c.term for c in own.components if c.is_variance and c.first.response == name]
        others = [term for term in terms if term != RESIDUAL and {term} != own.inherited]
        shares |= {f"share_{term}": own.share(name, (term,)) for term in others}
        rows += [(parameter, name, name, *share) for parameter, share in shares.items()]
    for component in own.components:
        if not component.is_variance:
            value, error = own.correlation(component)
            error = given.correlation_se(component) if given else error
            rows.append((f"{component.term}_correlation", *component.names[1:], value, error))
    return rows + [(name, response, response, *estimate) for name, response, *estimate in own.structure]


def fixed_rows(fit: Fit) -> list[Row]:
    rows = []
    for response in fit.responses:
        fixed = response.fixed
        for term, level, place, note in fixed.columns:
            unestimated = (0.0 if note == REFERENCE else np.nan, np.nan)
            estimate = (fixed.estimates[place], fixed.errors[place]) if place >= 0 else unestimated
            rows.append((response.name, term, level, *estimate, note))
    return rows


def random_rows(fit: Fit) -> list[Row]:
    return [
        (response.name, factor.name, *row)
        for response in fit.responses
        for factor, effects in zip(response.observations.random, response.random, strict=True)
        for row in zip(factor.levels, effects, np.bincount(factor.codes), strict=True)
    ]


def fit_summary(
    fit: Fit, label: str, gebv: dict[str, Floats], group: Integers, truths: dict[str, Floats]
) -> dict[str, Any]:
    """`gebv` and `truths` are by trait, and cover all animals. Correlations are within populations."""
    own, responses = fit.variances, {}
    for response in fit.responses:
        name, observations = response.name, response.observations
        animal, values, h2 = observations.animal, gebv[observations.trait], own.share(name)
        pairs = zip(own.components, own.estimates, strict=True)
        variances = {c.term: estimate for c, estimate in pairs if c.names[1:] == (name, name)}
        responses[name] = {
            "records": len(animal),
            "h2": h2.value,
            "h2_se": h2.se,
            "h2_base": own.share(name, scaled=False).value,
            "fitted_correlation": correlation_within(
                values[animal], observations.y - response.fixed.fitted, group[animal]
            ),
            "variances": variances | ({RESIDUAL: own.known[name]} if own.known else {}),
            "aliased": aliased_names(response.fixed.columns),
        }
        if (truth := truths.get(observations.trait)) is not None:
            if observations.environment:  # the values are the means over all of them
                same = (
                    own.observations for own in fit.responses if own.observations.trait == observations.trait
                )
                animal = np.concatenate([own.animal for own in same])
            recorded = np.isin(np.arange(len(values)), animal)
            others = ~recorded & (
                np.isin(group, group[animal]) if observations.level and not observations.environment else True
            )
            responses[name]["truth_correlation"] = {
                kind: correlation_within(values[chosen], truth[chosen], group[chosen])
                for kind, chosen in (("with_records", recorded), ("without_records", others))
            }
    first = next(iter(responses.values()))
    by_response = {key: {name: entry[key] for name, entry in responses.items()} for key in first}
    return {
        "model": label,
        "traits": fit.traits,
        "status": fit.status,
        **(first if len(responses) == 1 else by_response),
        "responses": {name: entry["records"] for name, entry in responses.items()},
        "records": fit.records,
        "minus2logl": fit.minus2logl,
        "aic": fit.aic,
        "theta": fit.theta and fit.theta.value,
        "boundaries": boundaries(fit),
        "solver": fit.solver,
        "reliabilities": "approximate" if fit.approximate else "exact",
        **({"matrix_free": dict(fit.sampling)} if fit.sampling else {}),
        "reml": fit.iterations is not None,
        "iterations": fit.iterations,
    }


def boundaries(fit: Fit) -> list[str]:
    """Each in a sentence."""
    own = fit.variances
    rows = list(zip(own.components, own.estimates, own.boundary, strict=True))
    notes = [
        f"The {component} is 0." for component, estimate, _ in rows if component.is_variance and not estimate
    ]
    zeros: dict[str, list[str]] = {}
    for name, response, *_ in (row for row in own.structure if not row.value):
        zeros.setdefault(name.replace("_", " "), []).append(response)
    notes += [f"The {name} of {', '.join(responses)} is 0." for name, responses in zeros.items()]
    singular: dict[str, dict[str, None]] = {}
    for component, estimate, boundary in rows:
        if boundary and estimate:
            singular.setdefault(component.term, {}).update(dict.fromkeys(component.names[1:]))
    notes += [
        f"The {term} covariance matrix of {', '.join(names)} is singular: one follows from the others."
        for term, names in singular.items()
    ]
    if fit.theta and fit.theta.limit:
        notes.append(
            f"Theta of {', '.join(fit.traits)} is at its limit, where the kernel is {fit.theta.limit}."
        )
    return notes


def marker_summary(
    fit: Fit, base: Base, constants: dict[Target, Floats], with_penalty: bool
) -> dict[str, Any]:
    """`constants` turn PLINK's sums of scores into breeding values, in each population."""
    own = {
        target.response: dict(zip(base.populations, values, strict=False)) or values[-1]
        for target, values in constants.items()
        if target in fit.predictors
    }
    entry: dict[str, Any] = {"score_constant": next(iter(own.values())) if len(own) == 1 else own}
    if with_penalty and len(own) == 1:
        name = fit.responses[0].name
        variance = fit.variances.of(GENETIC, name) / base.divisor
        residual = fit.variances.known.get(name) or fit.variances.of(RESIDUAL, name)
        entry |= {"marker_variance": variance, "penalty": residual / variance if variance else None}
    return entry
