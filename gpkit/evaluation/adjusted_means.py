"""The first of two stages: what one trial says of each of its entries.

With Z the entries' incidence, g their variance and P that of the model in which they are random,

    BLUP    g Z'P y, with the prediction error variances PEV = g I - g^2 Z'P Z
    H^2     1 - (the mean PEV of a difference between two entries) / 2g     (Cullis, Smith and Coombes 2006)
    BLUE    generalised least squares with all entries fixed, at the other variances of that model
    mean    the same with one entry fixed at a time, which is its deregressed BLUP (Garrick et al. 2009)

A second stage takes the errors of the means as independent. Those of BLUEs are far from that where most
entries have one plot, since only the replicated entries then tell of the trend.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpkit.evaluation.plot_effects import PlotEffects, studentised
from gpkit.evaluation.trials import ENTRY, Choice, Trial
from gpkit.inference.plots import NUGGET, NUGGET_FLOOR, Plots, Variances, estimated, projection, separable
from gpkit.model.design import Matrix, as_dense, fixed_design, incidence
from gpkit.model.observations import Effect
from gpkit.model.scaling import scaled
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.budget import require_memory
from gpkit.runtime.progress import muted

TREND = "trend"
CHECK = "(check)"
TOLERANCE = 1e-4  # the step at which REML stops, in standard errors
DIFFUSE = 1e4  # a variance so large that a check's effect is as good as fixed


class Estimates(NamedTuple):
    """A value for each entry, or NaN."""

    values: Floats
    variances: Floats  # the values' error variances


def with_checks(trial: Trial, is_check: Flags) -> Trial:
    """The trial with a fixed effect for each check. Raises InputError if it then bears no variances."""
    records = trial.observations
    if is_check.any():
        checks, codes = np.unique(np.where(is_check, records.animal, -1), return_inverse=True)
        records = replace(records, fixed=(*records.fixed, Effect(CHECK, checks.astype(str), codes)))
    with muted():
        scaled([records], variances=2)
    return replace(trial, observations=records)


@dataclass(frozen=True, eq=False)
class FirstStage:
    """A trial at the variances of its scaled records. The results are in the trait's own unit."""

    trial: Trial
    is_check: Flags  # for each record
    choice: Choice
    variances: dict[str, float]  # without ENTRY if nothing tells it from the residual

    @classmethod
    def of(cls, trial: Trial, is_check: Flags, models: tuple[str, ...], iterations: int) -> "FirstStage":
        """Choose the trend, and estimate the variances at its shape."""
        records = trial.observations
        require_memory(8 * (2 * len(trial.factors) + 8) * len(records) ** 2, f"{len(records):,} plots")
        stage = cls(trial, is_check, trial.choice(models, iterations), {})
        names = separable([stage._plots], list(stage._plots.parts))
        start = stage.choice.variances.of_parts | {TREND: stage.choice.trend_variance}
        start = {name: start.get(name, 1 / len(names)) for name in names}
        best = estimated([stage._plots], Variances(start), TOLERANCE, iterations)
        return replace(stage, variances=best.of_parts)

    @cached_property
    def entries(self) -> Integers:
        return np.unique(self.trial.observations.animal)

    @property
    def repeats(self) -> int:
        """The plots beyond each entry's first, which alone tell the entries from the residual."""
        return len(self.trial.observations) - len(self.entries)

    @property
    def genetic_share(self) -> float:
        """The entries' share of what neither the trend nor the design explains."""
        return self._genetic / (self._genetic + self.variances[NUGGET])

    @property
    def is_exact(self) -> bool:
        """Whether the model leaves a plot no error of its own, which few replicates may bring about."""
        return self.variances[NUGGET] < 2 * NUGGET_FLOOR and not self.choice.trend.rho

    def at_genetic_share(self, share: float) -> "FirstStage":
        total = self._genetic + self.variances[NUGGET]
        return replace(self, variances=self.variances | {ENTRY: share * total, NUGGET: (1 - share) * total})

    def variance(self, name: str) -> float:
        """A variance in the trait's unit. The residual's is that of a plot with the mean weight."""
        return self._unit**2 * self.variances.get(name, np.nan)

    def blups(self) -> Estimates:
        values = self._genetic * (self._z.T @ (self._p @ self._plots.y))
        known = np.where(self._checks | (ENTRY not in self.variances), np.nan, 1)
        return Estimates(known * self._unit * values, known * self._unit**2 * self._pev.diagonal())

    def cullis_heritability(self) -> float:
        pev = self._pev[np.ix_(~self._checks, ~self._checks)]
        if (count := len(pev)) < 2 or ENTRY not in self.variances:
            return np.nan
        of_differences = 2 * (count * pev.trace() - pev.sum()) / (count * (count - 1))
        return float(1 - of_differences / (2 * self._genetic)) if self._genetic else 0.0

    def blues(self) -> Estimates:
        """The entries' BLUEs, or NaN if the fixed effects are confounded with the entries."""
        design = np.hstack([self._z.toarray(), self._centred_fixed])
        if not dense.independent_columns(design.T @ design).all():
            return Estimates(*np.full((2, len(self.entries)), np.nan))
        weighted = self._z.T @ projection(self._covariance(ENTRY), self._centred_fixed)[0]
        covariance = dense.inverse(self._z.T @ weighted.T)
        values = covariance @ (weighted @ self.trial.observations.y)
        return Estimates(values, self._unit**2 * covariance.diagonal())

    def means(self) -> Estimates:
        """The entries' adjusted means (deregressed BLUPs); NaN for one alone in a fixed effect's level."""
        v = self._covariance() + DIFFUSE * self._plots.parts[ENTRY] * self.is_check
        p, y = projection(v, self._centred_fixed)[0], self.trial.observations.y
        mean = p.sum(axis=0) @ y / p.sum()
        weighted = self._z.T @ p
        information = (self._z.T @ weighted.T).diagonal()
        design = self._z.T @ np.linalg.qr(self._design)[0]
        is_absorbed = np.square(design).sum(axis=1) > (1 - 1e-9) * self._z.sum(axis=0)
        information = np.where(is_absorbed, np.nan, information)
        errors = np.maximum(1 / information - self._genetic - DIFFUSE * self._checks, NUGGET_FLOOR)
        return Estimates(mean + weighted @ (y - mean) / information, self._unit**2 * errors)

    def plot_effects(self) -> PlotEffects:
        projected = self._p @ self._plots.y
        return PlotEffects(
            self._unit * self._covariance(ENTRY, NUGGET) @ projected,
            self._unit * self.variances[NUGGET] * self._plots.parts[NUGGET] @ projected,
            studentised(projected, self._p.diagonal()),
        )

    @property
    def _unit(self) -> float:
        return self.trial.block.deviation

    @property
    def _genetic(self) -> float:
        return self.variances.get(ENTRY, 0.0)

    @cached_property
    def _plots(self) -> Plots:
        trend = self.choice.trend
        return self.trial.plots(np.arange(len(self.is_check)), {TREND: trend} if trend.shares else {})

    @cached_property
    def _z(self) -> Matrix:
        return incidence(np.searchsorted(self.entries, self.trial.observations.animal), len(self.entries))

    @cached_property
    def _checks(self) -> Flags:
        return np.isin(self.entries, self.trial.observations.animal[self.is_check])

    @cached_property
    def _design(self) -> Floats:
        """X without the checks."""
        records = self.trial.observations
        fixed = tuple(effect for effect in records.fixed if effect.name != CHECK)
        return as_dense(fixed_design(replace(records, fixed=fixed)).matrix)

    @cached_property
    def _centred_fixed(self) -> Floats:
        """The fixed effects beside the mean. They are centred, so that a mean refers to the average plot."""
        centred = self._design - self._design.mean(axis=0)
        return centred[:, dense.independent_columns(centred.T @ centred, np.square(self._design).sum(axis=0))]

    def _covariance(self, *without: str) -> Floats:
        total = np.zeros((len(self.is_check),) * 2)
        for name in (name for name in self.variances if name not in without):
            total += self.variances[name] * self._plots.parts[name]
        return total

    @cached_property
    def _p(self) -> Floats:
        return projection(self._covariance(), self._plots.fixed)[0]

    @cached_property
    def _pev(self) -> Floats:
        explained = self._genetic**2 * (self._z.T @ (self._z.T @ self._p).T)
        return self._genetic * np.eye(len(self.entries)) - explained
