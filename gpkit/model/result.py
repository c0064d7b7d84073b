"""The result of one fit, in the traits' own units."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gpkit.model.design import Column
from gpkit.model.observations import Observations
from gpkit.model.predictor import Predictor, Target, Values
from gpkit.model.variances import Variances
from gpkit.numerics.arrays import Floats
from gpkit.relationships.interface import Blocks


@dataclass(frozen=True)
class FixedEffects:
    columns: list[Column]
    estimates: Floats
    errors: Floats
    fitted: Floats  # X b, for each record


@dataclass(frozen=True)
class Response:
    """A trait, or a trait in one population or environment."""

    observations: Observations
    fixed: FixedEffects
    random: tuple[Floats, ...]  # the effects of each random factor's levels

    @property
    def name(self) -> str:
        return self.observations.name


@dataclass(frozen=True)
class Theta:
    value: float
    estimated: bool = False
    limit: str = ""  # where its search ended at one


@dataclass(frozen=True)
class Fit:
    responses: tuple[Response, ...]  # those with records
    variances: Variances
    predictors: Mapping[Target, Predictor]
    minus2logl: float
    effective_parameters: float  # the trace of the smoother matrix; NaN where it was not worth its cost
    residual_squares: float  # weighted
    solver: str
    iterations: int | None  # None at given variances
    theta: Theta | None = None
    explained: Floats | None = None  # reliability times K_ii for each record's animal, where that is cheap
    solved: Mapping[Target, Values] = field(default_factory=dict)  # all animals', where equations give them
    approximate: bool = False  # the reliabilities
    core: Blocks | None = None  # the animals that the predictors' approximations go through
    sampling: Mapping[str, object] = field(default_factory=dict)  # the matrix-free solver's errors

    @property
    def records(self) -> int:
        return sum(len(response.observations) for response in self.responses)

    @property
    def targets(self) -> list[Target]:
        return list(self.solved or self.predictors)

    @property
    def traits(self) -> list[str]:
        return list(dict.fromkeys(response.observations.trait for response in self.responses))

    @property
    def status(self) -> str:
        zero = self.variances.boundary.any() or not all(own.value for own in self.variances.structure)
        return "boundary" if zero or (self.theta and self.theta.limit) else "converged"

    @property
    def aic(self) -> float:
        thetas = bool(self.theta and self.theta.estimated)
        count = self.variances.identified or int(np.count_nonzero(self.variances.estimates))
        return self.minus2logl + 2 * (count + thetas)

    @property
    def gcv(self) -> float:
        return (
            self.records * self.residual_squares / max(self.records - self.effective_parameters, 1e-300) ** 2
        )

    @property
    def aicc(self) -> float:
        """Of Hurvich, Simonoff and Tsai 1998. It does not exist for a fit that nearly interpolates."""
        left = self.records - self.effective_parameters - 2
        if not (left > 0 and self.residual_squares > 0):
            return np.nan
        return float(
            np.log(self.residual_squares / self.records) + 1 + 2 * (self.effective_parameters + 1) / left
        )
