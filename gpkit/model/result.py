"""The result of fitting one trait, in the trait's own units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpkit.model.design import Column
from gpkit.model.observations import Observations
from gpkit.model.predictor import Predictor
from gpkit.model.spec import GENETIC
from gpkit.numerics.arrays import Floats


class Estimate(NamedTuple):
    value: float
    se: float = np.nan


@dataclass(frozen=True)
class Variances:
    """The genetic variance first, then the random factors', and the residual last."""

    terms: tuple[str, ...]
    estimates: Floats
    covariance: Floats  # of the estimates; NaN where they were given, and 0 for those at the boundary
    scales: Floats  # the variance among the records for each unit of the estimate

    def of(self, term: str) -> float:
        return float(self.estimates[self.terms.index(term)])

    def errors(self) -> Floats:
        return np.where(self.estimates > 0, np.sqrt(self.covariance.diagonal()), np.nan)

    def share(self, terms: tuple[str, ...] = (GENETIC,), scaled: bool = True) -> Estimate:
        """These terms' share of the whole, with its standard error by the delta method."""
        scales = self.scales if scaled else np.ones(len(self.terms))
        part = scales * np.isin(self.terms, terms)
        total = scales @ self.estimates
        value = part @ self.estimates / total
        slope = (part - value * scales) / total
        error = np.sqrt(np.abs(slope @ self.covariance @ slope)) if 0 < value < 1 else np.nan
        return Estimate(float(value), float(error))


@dataclass(frozen=True)
class FixedEffects:
    columns: list[Column]
    estimates: Floats
    errors: Floats
    fitted: Floats  # X b, for each record


@dataclass(frozen=True)
class Fit:
    observations: Observations
    variances: Variances
    fixed: FixedEffects
    random: tuple[Floats, ...]  # the effects of each random factor's levels
    predictor: Predictor
    explained: Floats | None  # reliability times K_ii for each record's animal, where that comes cheaply
    minus2logl: float
    effective_parameters: float  # the trace of the smoother matrix
    residual_squares: float  # weighted
    solver: str
    iterations: int | None  # None at given variances

    @property
    def trait(self) -> str:
        return self.observations.trait

    @property
    def status(self) -> str:
        return "converged" if (self.variances.estimates > 0).all() else "boundary"

    @property
    def aic(self) -> float:
        return self.minus2logl + 2 * int((self.variances.estimates > 0).sum())
