"""The solution for the categories, from that for the last round's pseudo-records."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpkit.inference.expectation_propagation import Propagated
from gpkit.model.categories import Liability, Thresholds, expected_information, interval
from gpkit.solvers.solution import Fitted, Solution

ROUNDS = 10  # the rounds of expectation propagation that a fit typically takes


def with_thresholds(solution: Solution, found: Propagated[Any]) -> Solution:
    """The solution with each categorical record as its score, scaled to a regression of 1 on the liability.

    Correlations and slopes can then take it as they take a measurement.
    """
    variances, liabilities, responses = solution.variances, {}, list(solution.responses)
    for trait, sites in zip(found.traits, found.sites, strict=True):
        (block,) = (each for each in found.state.model.blocks if each.observations.trait == trait.name)
        places = [place for place, each in enumerate(responses) if each.observations.trait == trait.name]
        values = np.unique(block.observations.y)
        names = tuple(block.observations.categories[value] for value in values)
        mean = float(np.concatenate([responses[place].fixed for place in places]).mean())
        for place in places:
            observations, fixed = responses[place]
            codes, variance = np.searchsorted(values, observations.y), variances.total(observations.name)
            information = float(expected_information(sites.cuts, fixed, variance).mean())
            scores = interval(sites.cuts, codes, fixed, variance).score / information
            responses[place] = Fitted(replace(observations, y=fixed + scores), fixed)
            thresholds = Thresholds(names, sites.cuts, mean)
            liabilities[observations.name] = Liability(thresholds, codes, variance, information * variance)
    return replace(
        solution,
        responses=tuple(responses),
        liabilities=liabilities,
        minus2logl=found.minus2logl + _constant(found),
        residual_squares=np.nan,
        effective_parameters=np.nan,
        solver=f"{solution.solver}, expectation propagation",
    )


def _constant(found: Propagated[Any]) -> float:
    return float(sum(block.constant() for block in found.state.model.blocks))
