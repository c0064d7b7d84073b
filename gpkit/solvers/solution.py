"""The result of one fit, in the traits' own units, whichever solver found it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpkit.model.categories import Liability
from gpkit.model.design import Column
from gpkit.model.observations import Observations
from gpkit.model.variances import Key, Variances
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.base_contrast import BaseCovariances
from gpkit.prediction.predictor import Predictor
from gpkit.prediction.targets import Target
from gpkit.relationships.interface import Relationship, Theta

if TYPE_CHECKING:
    from gpkit.relationships.genomic import Genomic
    from gpkit.solvers.projection import ScanProjection


class FixedEffects(NamedTuple):
    columns: list[Column]
    estimates: Floats
    errors: Floats


class RandomEffects(NamedTuple):
    """The BLUP of one row of a term's S, for the levels that have records of it."""

    term: str  # or the name of its maternal effect
    response: str
    owner: str  # the term whose levels these are
    levels: Integers
    estimates: Floats
    errors: Floats  # the roots of the prediction error variances (PEV); NaN where a solver has none
    records: Integers


class Fitted(NamedTuple):
    """The records of a trait, or of a trait in one population or environment."""

    observations: Observations
    fixed: Floats  # X b, for each record

    @property
    def name(self) -> str:
        return self.observations.name


class RecordEffects(NamedTuple):
    """What the random terms add to each record of a response."""

    genetic: Floats  # the direct effects of the inherited terms
    other: Floats


class Solved(NamedTuple):
    """A target's values where equations give them for all levels, so that no predictor is needed."""

    values: Mapping[str, Floats]  # by term
    reliability: Floats | None  # for the levels of the one inherited term
    variance: Floats | None


class MeanCovariances(NamedTuple):
    """Each individual's covariance with the mean of its group, or NaN if it has no group."""

    true: Floats  # of the true values
    predicted: Floats  # of their BLUPs


class Contrasts(NamedTuple):
    """Each target's covariances with the groups' means and the base, for reliabilities of differences."""

    within_groups: Mapping[Target, MeanCovariances] = {}
    against_base: Mapping[Target, BaseCovariances] = {}


class MarkerPosterior(NamedTuple):
    """What a Gibbs sampler found of the effects of a term's features, in its own unit."""

    genotypes: "Genomic"
    recorded: Integers  # the individuals with records
    inclusion: Floats  # the probability that each effect is not 0
    squares: Floats  # the mean of each effect's square
    weights: Floats  # the variances that a BLUP should give the effects
    draws: Floats  # some draws x markers


class StructureChoice(NamedTuple):
    """The structure between environments that a fit chose, named as in --gxe."""

    chosen: str
    reason: str
    aic: Mapping[str, float]
    failed: Mapping[str, str]  # why each other structure could not be fitted


@dataclass(frozen=True)
class Solution:
    responses: tuple[Fitted, ...]  # the responses that have records
    fixed: Mapping[str, FixedEffects]  # by response, or by trait where its responses share them
    variances: Variances
    minus2logl: float
    effective_parameters: float  # the trace of the smoother matrix; NaN where it was not worth its cost
    residual_squares: float  # weighted
    solver: str
    iterations: int | None  # None at given variances
    targets: tuple[Target, ...]
    random: tuple[RandomEffects, ...] = ()
    record_effects: Mapping[str, RecordEffects] = field(default_factory=dict)  # by response, on request
    predictors: Mapping[Target, Predictor] = field(default_factory=dict)
    solved: Mapping[Target, Solved] = field(default_factory=dict)
    recorded: Floats | None = None  # each training level's reliability or NaN, for all targets or for each
    left_out: Mapping[Target, Floats] = field(default_factory=dict)  # values without one's own records
    thetas: Mapping[str, Theta] = field(default_factory=dict)  # by term
    relationships: Mapping[Key, str] = field(default_factory=dict)  # the names that hold a rho or a trend
    approximate: bool = False  # whether the reliabilities are approximate
    core: Relationship | None = None  # the animals that the predictors' approximations go through
    sampling: Mapping[str, object] = field(default_factory=dict)  # the errors of a solver that samples
    mean_covariances: Contrasts = field(default_factory=Contrasts)
    liabilities: Mapping[str, Liability] = field(default_factory=dict)  # by categorical response
    gxe: StructureChoice | None = None
    within: Variances | None = None  # the variances with their scales within groups, if there are any
    projection: "ScanProjection | None" = None  # P, if the task asks for it
    markers: MarkerPosterior | None = None

    @property
    def records(self) -> int:
        return sum(len(response.observations) for response in self.responses)

    @property
    def traits(self) -> list[str]:
        return list(dict.fromkeys(response.observations.trait for response in self.responses))

    @property
    def theta(self) -> float | None:
        return next((theta.value for theta in self.thetas.values()), None)

    @property
    def status(self) -> str:
        zero = self.variances.boundary.any() or not all(row.value for row in self.variances.structure)
        return "boundary" if zero or any(theta.limit for theta in self.thetas.values()) else "converged"

    @property
    def aic(self) -> float:
        count = self.variances.identified or int(np.count_nonzero(self.variances.estimates))
        return self.minus2logl + 2 * (count + sum(theta.estimated for theta in self.thetas.values()))

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score (Craven and Wahba 1979)."""
        return (
            self.records * self.residual_squares / max(self.records - self.effective_parameters, 1e-300) ** 2
        )

    @property
    def aicc(self) -> float:
        """The corrected AIC (Hurvich, Simonoff and Tsai 1998). A fit that nearly interpolates has none."""
        left = self.records - self.effective_parameters - 2
        if not (left > 0 and self.residual_squares > 0):
            return np.nan
        return float(
            np.log(self.residual_squares / self.records) + 1 + 2 * (self.effective_parameters + 1) / left
        )
