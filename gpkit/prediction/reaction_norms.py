"""The predictor for an environment that a model has not seen, from that environment's covariates.

A reaction norm is linear in the covariates. So its part in a new environment is the same weighted sum of its
parts in the model's environments as the new covariates are of theirs. The other terms add what they give in
any new environment.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpkit.model.columns import Weather
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import PevFactor, Predictor
from gpkit.prediction.targets import NEW_ENVIRONMENT, Target

ROUNDING = 1e-8  # the covariates span no direction that is weaker than this share


class ReactionNorm(NamedTuple):
    term: str
    column: str  # the column that names the environments
    covariates: tuple[str, ...]
    weather: Weather  # the covariates of the model's environments


def with_new_environments(
    predictors: Mapping[Target, Predictor], norms: Sequence[ReactionNorm], new: Sequence[Weather]
) -> dict[Target, Predictor]:
    """The predictors, with one for each trait in each `new` environment. Each norm has a `new` weather."""
    extended = dict(predictors)
    for trait in (target.trait for target in predictors if target.kind == NEW_ENVIRONMENT):
        levels = {
            target.level: predictor
            for target, predictor in predictors.items()
            if target.level and (target.trait, target.kind) == (trait, "gebv")
        }
        for label in new[0].labels:
            predictor = predictors[Target(trait, kind=NEW_ENVIRONMENT)]
            for norm, weather in zip(norms, new, strict=True):
                predictor = _with_norm(predictor, norm, levels, weather.of([label])[0])
            extended[Target(trait, label)] = replace(predictor, tested=None, approximation=None, base=None)
    return extended


def _with_norm(
    predictor: Predictor, norm: ReactionNorm, levels: Mapping[str, Predictor], covariates: Floats
) -> Predictor:
    term = norm.term
    having = {level: known for level, known in levels.items() if term in known.weights}
    if not having:
        return predictor
    others, of_others = list(having.values()), norm.weather.of(having)
    shares = np.linalg.lstsq(of_others.T, covariates, rcond=ROUNDING)[0]
    slope_variance = sum(other.variances[term] for other in others) / np.square(of_others).sum()
    return replace(
        predictor,
        weights={**predictor.weights, term: shares @ [other.weights[term] for other in others]},
        variances={**predictor.variances, term: float(slope_variance * covariates @ covariates)},
        pev=None if predictor.base else _pev(predictor.pev, [other.pev for other in others], term, shares),
    )


def _pev(
    pev: PevFactor | None, others: Sequence[PevFactor | None], term: str, shares: Floats
) -> PevFactor | None:
    """The factor of the reliabilities, or None unless the environments' differ only in their links."""
    if not pev:
        return None
    of_term = []
    for other in others:
        if not other or other.basis is not pev.basis or any(link.loading is None for link in other.links):
            return None
        of_term.append([link for link in other.links if link.term == term])
    summed = (
        alike[0]._replace(loading=shares @ np.array([link.loading for link in alike]))
        for alike in zip(*of_term, strict=True)
    )
    return replace(pev, links=(*(link for link in pev.links if link.term != term), *summed))
