"""The tables and summary entries that describe fits."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpkit.data.numerals import Precise
from gpkit.model.design import REFERENCE, aliased_names
from gpkit.model.effects import RandomEffect
from gpkit.model.given import Given
from gpkit.model.spec import COEFFICIENT, RESIDUAL, ModelSpec
from gpkit.model.variances import Key
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.prediction.targets import Target
from gpkit.relationships.base import Base
from gpkit.relationships.catalogue import GENETIC
from gpkit.reports.categories import category_parameters, category_summary
from gpkit.solvers.solution import Fitted, RandomEffects, Solution
from gpkit.validation.scores import correlation_within

Row = tuple[Any, ...]

VARIANCE_COLUMNS = (
    *("term", "trait1", "trait2", "estimate", "se", "boundary"),
    *("relationship", "scale", "theta", "scale_genotyped", "correlation_se"),
)
NO_RESIDUAL = (
    "Without a residual, h2 and the reliabilities are likely too high. Relatives may share an environment "
    "that the model lacks, such as a litter or a pen: name it in --random, where dam takes the pedigree's. "
    "Or the records are earlier breeding values, or a kernel has taken the residual's place."
)
NO_RESIDUAL_IN_CURVE = (
    "The individuals' curves then pass through their records at those times, which may overstate the "
    "reliabilities. Give fewer --curve-classes, or a lower --curve-degree."
)
PARAMETER_COLUMNS = ("parameter", "trait1", "trait2", "estimate", "se")
GEBV_CORRELATION = "gebv_correlation"
GENETIC_CORRELATIONS = ("genetic_correlation", GEBV_CORRELATION)  # The later row of a pair is the one shown.
FIXED_COLUMNS = ("trait", "term", "level", "estimate", "se", "note")


class Strata(NamedTuple):
    """Each individual's population and group, within which correlations are taken."""

    population: Integers
    group: Integers  # NO_GROUP for none. A run without groups has its populations here.


def variance_rows(
    solution: Solution, owners: Mapping[str, RandomEffect], scale_genotyped: Callable[[Key], float]
) -> list[Row]:
    """The rows of .variances.tsv. `owners` has the random term that each name in S belongs to."""
    variances = solution.variances
    errors = variances.errors()
    rows: list[Row] = []
    for place, component in enumerate(variances.components):
        effect = owners.get(component.first.term)
        estimate = variances.estimates[place]
        theta = effect.relationship.theta if effect else None
        is_genetic_variance = effect and effect.name == GENETIC and component.is_variance
        row = (
            *component.names,
            # An intercept far outside the range of a curve is nearly a multiple of its slope.
            Precise(estimate) if effect and effect.curve else estimate,
            errors[place],
            variances.boundary[place],
            solution.relationships.get(component.first, effect.relationship.name) if effect else "identity",
            variances.scales[place],
            theta and Precise(theta),
            scale_genotyped(component.first) if is_genetic_variance else None,
            None if component.is_variance else variances.correlation(component).se,
        )
        rows.append(row)
    return rows


def parameter_rows(solution: Solution, given: Given | None = None) -> list[Row]:
    """The rows of .parameters.tsv. Correlations that were `given` keep the errors that they came with."""
    variances = solution.variances
    rows: list[Row] = []
    with_variance = {component.term for component in variances.components if component.is_variance}
    for response in solution.responses:
        name = response.name
        shares = {"h2": variances.heritability(name), "h2_base": variances.heritability(name, scaled=False)}
        if solution.within:
            shares["h2_within"] = solution.within.heritability(name)
        for term in variances.by_term(name):
            is_all_of_h2 = frozenset([term]) == variances.inherited or term in variances.of_parents
            if term in with_variance and term != RESIDUAL and not is_all_of_h2:
                shares[f"share_{term}"] = variances.share(name, (term,))
        shares |= variances.of_total_breeding_value(name)
        shares |= category_parameters(solution, response)
        rows += [(parameter, name, name, *share) for parameter, share in shares.items()]
    for component in variances.components:
        if not component.is_variance:
            value, error = variances.correlation(component)
            error = given.correlation_se(component) if given else error
            rows.append((f"{component.term}_correlation", *component.names[1:], value, error))
    rows += [(GEBV_CORRELATION, *pair, *found) for pair, found in variances.gebv_correlations().items()]
    return rows + [(name, response, response, *estimate) for name, response, *estimate in variances.structure]


def fixed_rows(solution: Solution) -> list[Row]:
    rows = []
    for name, fixed in solution.fixed.items():
        for term, level, place, note in fixed.columns:
            unestimated = (0.0 if note == REFERENCE else np.nan, np.nan)
            estimate = (fixed.estimates[place], fixed.errors[place]) if place >= 0 else unestimated
            rows.append((name, term, level, *estimate, note))
    return rows


def random_table(effects: RandomEffects, labels: Texts) -> dict[str, object]:
    table = {"trait": effects.response, "term": effects.term, "level": labels[effects.levels]}
    return table | {"estimate": effects.estimates, "records": effects.records, "se": effects.errors}


def fit_summary(
    solution: Solution, spec: ModelSpec, gebv: dict[str, Floats], strata: Strata, truths: dict[str, Floats]
) -> dict[str, Any]:
    """A fit's entry in the summary. Its correlations are taken within populations and groups.

    `gebv` and `truths` are by trait, and cover all individuals.
    """
    responses = {
        response.name: _response_summary(solution, response, gebv, strata, truths)
        for response in solution.responses
    }
    first = next(iter(responses.values()))
    by_response = {key: {name: entry[key] for name, entry in responses.items()} for key in first}
    sampling = "matrix_free" if solution.solver.startswith("matrix-free") else "sampling"
    return {
        "model": spec.label,
        "formula": spec.formula(solution.traits),
        "residual": spec.written_residual,
        "traits": solution.traits,
        "status": solution.status,
        **(first if len(responses) == 1 else by_response),
        "responses": {name: entry["records"] for name, entry in responses.items()},
        "records": solution.records,
        "minus2logl": solution.minus2logl,
        "aic": solution.aic,
        "theta": solution.theta,
        "boundaries": boundaries(solution),
        "solver": solution.solver,
        "reliabilities": "sampled" if spec.mixture else "approximate" if solution.approximate else "exact",
        **({sampling: dict(solution.sampling)} if solution.sampling else {}),
        **({"gxe": solution.gxe._asdict()} if solution.gxe else {}),
        **category_summary(solution),
        "reml": solution.iterations is not None,
        "iterations": solution.iterations,
    }


def _response_summary(
    solution: Solution, response: Fitted, gebv: dict[str, Floats], strata: Strata, truths: dict[str, Floats]
) -> dict[str, Any]:
    variances = solution.variances
    name = response.name
    observations = response.observations
    animal = observations.animal
    values = gebv[observations.trait]
    population, group = strata
    h2 = variances.heritability(name)
    fixed = solution.fixed.get(name) or solution.fixed[observations.trait]
    entry = {
        "records": len(animal),
        "h2": h2.value,
        "h2_se": h2.se,
        "h2_base": variances.heritability(name, scaled=False).value,
        "fitted_correlation": correlation_within(
            values[animal], observations.y - response.fixed, group[animal]
        ),
        **{key: estimate.value for key, estimate in variances.of_total_breeding_value(name).items()},
        "variances": variances.by_term(name) | ({RESIDUAL: variances.known[name]} if variances.known else {}),
        "aliased": aliased_names(fixed.columns),
    }
    if solution.within:
        entry["h2_within"], entry["h2_within_se"] = solution.within.heritability(name)
    if (truth := truths.get(observations.trait)) is None:
        return entry
    if observations.environment:  # the values are the means over all environments
        parts = (other.observations for other in solution.responses)
        animal = np.concatenate([part.animal for part in parts if part.trait == observations.trait])
    recorded = np.isin(np.arange(len(values)), animal)
    others = ~recorded
    if observations.level and not observations.environment:  # the response is that of one population
        others &= np.isin(population, population[animal])
    kinds = {"with_records": recorded, "without_records": others}
    return entry | {
        "truth_correlation": {
            kind: correlation_within(values[chosen], truth[chosen], group[chosen])
            for kind, chosen in kinds.items()
        }
    }


def boundaries(solution: Solution) -> list[str]:
    """Each boundary that the fit ended on, in a sentence."""
    variances = solution.variances
    rows = list(zip(variances.components, variances.estimates, variances.boundary, strict=True))
    notes = [
        f"The {component} is 0." for component, estimate, _ in rows if component.is_variance and not estimate
    ]
    is_field = bool(solution.relationships)  # a trend may well be as rough as the residual
    if not is_field and any(
        component.term == RESIDUAL and component.is_variance and not value for component, value, _ in rows
    ):
        has_curves = any(target.kind == COEFFICIENT for target in solution.targets)
        notes.append(NO_RESIDUAL_IN_CURVE if has_curves else NO_RESIDUAL)
    notes += [
        f"The liability of {component.first.response} has next to no residual, or is tied to another "
        "trait's. Its variances are poorly determined: give --variances, or fit it as linear."
        for component, _, boundary in rows
        if boundary and component.names in ((RESIDUAL, name, name) for name in solution.liabilities)
    ]
    zeros: dict[str, list[str]] = {}
    for name, response, *_ in (row for row in variances.structure if not row.value):
        zeros.setdefault(name.replace("_", " "), []).append(response)
    notes += [f"The {name} of {', '.join(responses)} is 0." for name, responses in zeros.items()]
    singular: dict[str, dict[str, None]] = {}
    for component, estimate, boundary in rows:
        if (
            boundary
            and estimate
            and not (component.is_variance and component.first.response in solution.liabilities)
        ):
            singular.setdefault(component.term, {}).update(dict.fromkeys(component.names[1:]))
    for first, second in dict.fromkeys((each.first.term, each.second.term) for each in variances.components):
        if first != second and (names := singular.pop(f"{first}_{second}", None)):
            names |= singular.pop(first, {}) | singular.pop(second, {})  # the three are of one matrix
            singular[f"{first} and {second}"] = names
    notes += [
        f"The {term} covariance matrix of {', '.join(names)} is singular: one follows from the others."
        for term, names in singular.items()
    ]
    limits = (theta.limit for theta in solution.thetas.values() if theta.limit)
    return notes + [
        f"Theta of {', '.join(solution.traits)} is at its limit, where the kernel is {limit}."
        for limit in limits
    ]


def marker_summary(
    solution: Solution, base: Base, constants: dict[Target, Floats], with_penalty: bool
) -> dict[str, Any]:
    """The summary of the markers' effects. `constants` turn PLINK's sums of scores into breeding values."""
    by_response = {
        target.response: dict(zip(base.populations, values, strict=False)) or values[-1]
        for target, values in constants.items()
        if target.trait in solution.traits
    }
    entry: dict[str, Any] = {
        "score_constant": next(iter(by_response.values())) if len(by_response) == 1 else by_response
    }
    terms = solution.variances.by_term(solution.responses[0].name)
    if with_penalty and len(by_response) == 1 and GENETIC in terms:
        variance = terms[GENETIC] / base.divisor
        residual = solution.variances.known.get(solution.responses[0].name) or terms[RESIDUAL]
        entry |= {"marker_variance": variance, "penalty": residual / variance if variance else None}
    return entry
