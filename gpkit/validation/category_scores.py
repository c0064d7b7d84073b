"""Scores of a categorical trait's held-out records: how well predictions rank them, and their calibration.

An ordered trait is cut in two at each threshold, and its figures are the means over the cuts.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.model.categories import Liability, expected_information, interval, probabilities
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.validation.scores import FEWEST, mean_of, varies

FIGURES = ("auc", "calibration_slope", "brier")
WITH_ERRORS = ("auc", "calibration_slope")
CLASSES = 5  # of the predictions, in the table of calibration
LEVELLING_STEPS = 8


def area_under_curve(predicted: Floats, is_case: Flags) -> tuple[float, float]:
    """The chance that a case outranks a control, and its standard error (DeLong et al. 1988)."""
    cases, controls = np.sort(predicted[is_case]), np.sort(predicted[~is_case])
    if not (len(cases) and len(controls)):
        return np.nan, np.nan

    def placements(values: Floats, others: Floats) -> Floats:
        return (np.searchsorted(others, values) + np.searchsorted(others, values, "right")) / (
            2 * len(others)
        )

    both = placements(cases, controls), placements(controls, cases)
    variance = sum(each.var(ddof=1) / len(each) if len(each) > 1 else np.nan for each in both)
    return float(both[0].mean()), float(np.sqrt(variance))


@dataclass(frozen=True)
class HeldCategories(ABC):
    """A cell's held-out records, with one model's prediction for each."""

    names: tuple[str, ...]  # the categories' names
    codes: Integers
    fixed: Floats  # each record's fixed effects, from the fit to all records
    predicted: Floats

    @property
    def can_be_scored(self) -> bool:
        return len(self.codes) >= FEWEST and bool(np.ptp(self.codes)) and not np.isnan(self.predicted).any()

    @property
    @abstractmethod
    def expected(self) -> Floats:
        """Each category's probability, as categories x records."""

    @abstractmethod
    def _calibration_slope(self) -> tuple[float, float]:
        """The regression of the records on the predictions, and its standard error."""

    @property
    def observed(self) -> Flags:
        return np.arange(len(self.names))[:, None] == self.codes

    def figures(self) -> dict[str, float]:
        cuts = range(len(self.names) - 1)
        areas = np.array([area_under_curve(self.predicted, self.codes > cut) for cut in cuts])
        slope, error = self._calibration_slope() if varies(self.predicted) else (np.nan, np.nan)
        return {
            "auc": mean_of(areas[:, 0]),
            "auc_se": mean_of(areas[:, 1]),
            "calibration_slope": slope,
            "calibration_slope_se": error,
            "brier": float(np.square((self.observed - self.expected).cumsum(axis=0)[:-1]).mean()),
        }


class HeldLinear(HeldCategories):
    """The held-out records of a trait with two values that was fitted as linear. They count as 0 and 1."""

    @property
    def expected(self) -> Floats:
        means = self.fixed + self.predicted
        higher = np.clip(means + (self.codes - means).mean(), 0, 1)
        return np.array([1 - higher, higher])

    def _calibration_slope(self) -> tuple[float, float]:
        """The least-squares slope, with White's standard error, as a record's variance follows its mean."""
        x, y = (each - each.mean() for each in (self.predicted, self.codes - self.fixed))
        slope = x @ y / (x @ x)
        return float(slope), float(np.linalg.norm(x * (y - slope * x)) / (x @ x))


@dataclass(frozen=True)
class HeldLiabilities(HeldCategories):
    """The held-out records of a trait that was fitted by a threshold model."""

    liability: Liability  # the trait's liability in the fit to all records

    @property
    def _cuts(self) -> Floats:
        return self.liability.thresholds.cuts

    @cached_property
    def _variance(self) -> float:
        """The liability's variance that the predictions leave unexplained, and at least 1."""
        return max(self.liability.variance - float(self.predicted.var()), 1.0)

    @cached_property
    def _means(self) -> Floats:
        """The predicted liabilities at the cell's own level, since the models differ in their base."""
        means = self.fixed + self.predicted - self.predicted.mean()
        for _ in range(LEVELLING_STEPS):
            found = interval(self._cuts, self.codes, means, self._variance)
            means = means + np.clip(found.score.sum() / found.curvature.sum(), -1, 1)
        return means

    @property
    def expected(self) -> Floats:
        return probabilities(self._cuts, self._means, self._variance)

    def _calibration_slope(self) -> tuple[float, float]:
        """The probit regression (Cox 1958), by one scoring step from 1."""
        weights = expected_information(self._cuts, self._means, self._variance)
        deviations = self.predicted - np.average(self.predicted, weights=weights)
        information = weights @ deviations**2
        scores = interval(self._cuts, self.codes, self._means, self._variance).score
        return float(1 + scores @ deviations / information), float(information**-0.5)


def calibration_rows(cells: Sequence[HeldCategories]) -> list[dict[str, object]]:
    """Each category's expected and observed share, in each fifth of the predictions within the cells."""
    ranks = [np.searchsorted(np.sort(cell.predicted), cell.predicted) / len(cell.codes) for cell in cells]
    classes = (CLASSES * np.concatenate(ranks)).astype(int)
    expected, observed = (
        np.hstack([cell.expected for cell in cells]),
        np.hstack([cell.observed for cell in cells]),
    )
    return [
        {"category": name, "fifth": number + 1, "n": int((classes == number).sum())}
        | {
            "expected": expected[code, classes == number].mean(),
            "observed": observed[code, classes == number].mean(),
        }
        for code, name in enumerate(cells[0].names)
        for number in np.unique(classes).tolist()
    ]
