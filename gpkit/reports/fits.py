"""The tables and summary entries that describe fits."""

from typing import Any

import numpy as np

from gpkit.analysis.evaluation import correlation_within
from gpkit.model.design import REFERENCE, aliased_names
from gpkit.model.result import Fit
from gpkit.model.spec import GENETIC, RESIDUAL
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.base import Base
from gpkit.reports.tables import by_column

Table = dict[str, list[Any]]


def variance_table(fits: list[Fit], relationship: str, scale_genotyped: float) -> Table:
    rows = []
    for fit in fits:
        own = fit.variances
        for term, estimate, error, scale in zip(
            own.terms, own.estimates, own.errors(), own.scales, strict=True
        ):
            genetic = term == GENETIC
            about = (
                (relationship, scale, None, scale_genotyped) if genetic else ("identity", scale, None, None)
            )
            rows.append((term, fit.trait, fit.trait, estimate, error, estimate == 0, *about))
    names = ("term", "trait1", "trait2", "estimate", "se", "boundary", "relationship", "scale", "theta")
    return by_column(rows, (*names, "scale_genotyped"))


def parameter_table(fits: list[Fit]) -> Table:
    rows = []
    for fit in fits:
        own = fit.variances
        shares = {"h2": own.share(), "h2_base": own.share(scaled=False)}
        shares |= {f"share_{term}": own.share((term,)) for term in own.terms[1:-1]}
        rows += [(name, fit.trait, fit.trait, *share) for name, share in shares.items()]
    return by_column(rows, ("parameter", "trait1", "trait2", "estimate", "se"))


def fixed_table(fits: list[Fit]) -> Table:
    rows = []
    for fit in fits:
        for term, level, place, note in fit.fixed.columns:
            unestimated = (0.0 if note == REFERENCE else np.nan, np.nan)
            estimate = (fit.fixed.estimates[place], fit.fixed.errors[place]) if place >= 0 else unestimated
            rows.append((fit.trait, term, level, *estimate, note))
    return by_column(rows, ("trait", "term", "level", "estimate", "se", "note"))


def random_table(fits: list[Fit]) -> Table:
    rows = [
        (fit.trait, factor.name, *row)
        for fit in fits
        for factor, effects in zip(fit.observations.random, fit.random, strict=True)
        for row in zip(factor.levels, effects, np.bincount(factor.codes), strict=True)
    ]
    return by_column(rows, ("trait", "term", "level", "estimate", "records"))


def fit_summary(fit: Fit, label: str, gebv: Floats, group: Integers, truth: Floats | None) -> dict[str, Any]:
    """`gebv`, `group` and `truth` cover all animals. Correlations are within populations."""
    animal, h2 = fit.observations.animal, fit.variances.share()
    corrected = fit.observations.y - fit.fixed.fitted
    entry = {
        "model": label,
        "traits": [fit.trait],
        "status": fit.status,
        "records": len(animal),
        "minus2logl": fit.minus2logl,
        "aic": fit.aic,
        "h2": h2.value,
        "h2_se": h2.se,
        "h2_base": fit.variances.share(scaled=False).value,
        "theta": None,
        "fitted_correlation": correlation_within(gebv[animal], corrected, group[animal]),
        "variances": dict(zip(fit.variances.terms, fit.variances.estimates, strict=True)),
        "aliased": aliased_names(fit.fixed.columns),
        "solver": fit.solver,
        "reml": fit.iterations is not None,
        "iterations": fit.iterations,
    }
    if truth is not None:
        recorded = np.isin(np.arange(len(gebv)), animal)
        entry["truth_correlation"] = {
            name: correlation_within(gebv[own], truth[own], group[own])
            for name, own in (("with_records", recorded), ("without_records", ~recorded))
        }
    return entry


def marker_summary(fit: Fit, base: Base, constants: Floats, with_penalty: bool) -> dict[str, Any]:
    """`constants` turn PLINK's sums of scores into breeding values, in each population."""
    by_population = dict(zip(base.populations, constants, strict=False))
    entry: dict[str, Any] = {"score_constant": by_population or constants[-1]}
    if with_penalty:
        variance = fit.variances.of(GENETIC) / base.divisor
        entry |= {
            "marker_variance": variance,
            "penalty": fit.variances.of(RESIDUAL) / variance if variance else None,
        }
    return entry
