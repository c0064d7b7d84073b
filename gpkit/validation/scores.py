"""How well predictions match records: within each cell of a population and a fold, and then averaged.

Pooling the cells would count differences between their means as accuracy, or against it. For the same reason,
a cell with groups is scored on the deviations from their means. Constant predictions have no skill, and
count as a correlation of 0.

The bootstrap resamples the animals of each cell, and all models share its samples, so that their differences
are paired. A trial has a cell for each environment too. Those share their lines, so there all cells share the
samples.

The LR statistics are those of Legarra and Reverter (2018), Genet. Sel. Evol. 50:53.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpkit.data.groups import NO_GROUP, alone_without_group, group_means
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.budget import in_parallel, spans

LEAVE_ONE_OUT = "loo"  # the name of leave-one-out's only fold
FEWEST = 5  # a cell with fewer animals has no correlation
NEGLIGIBLE = 5e-4  # a difference in correlation that three decimals do not show
SAMPLE_ENTRIES = 2**18
ROUNDING = 1e-9  # Values that differ by less than this share of their size are the same.

Batch = Callable[[], Integers]  # how often each animal is in each of some bootstrap samples


@dataclass(frozen=True)
class Cell:
    """The held-out animals of one population, fold and environment, with their records and predictions."""

    population: str
    fold: str
    repeat: int
    observed: Floats
    predicted: Floats  # models x animals
    animals: Integers
    environment: str = ""
    groups: Integers | None = None  # each animal's group or NO_GROUP, if the run has groups

    @cached_property
    def _codes(self) -> Integers:
        return (
            np.zeros(len(self.animals), np.intp) if self.groups is None else alone_without_group(self.groups)
        )

    @property
    def contrasts(self) -> int:
        """The number of independent differences between animals of one group."""
        return len(self.animals) - int(self._codes.max()) - 1

    @property
    def compared(self) -> Flags:
        """The animals that share their group with another."""
        return np.bincount(self._codes)[self._codes] > 1

    def deviations(self, values: Floats) -> Floats:
        """The animals' values, along the last axis, less the mean of their group or else of the cell."""
        deviations = values - group_means(values, self._codes)
        is_rounding = np.abs(deviations).max(axis=-1) <= ROUNDING * np.abs(values).max(axis=-1)
        return np.where(is_rounding[..., None], 0, deviations)

    def select(self, chosen: Flags) -> "Cell":
        """The cell with these of its animals."""
        return replace(
            self,
            observed=self.observed[chosen],
            predicted=self.predicted[:, chosen],
            animals=self.animals[chosen],
            groups=None if self.groups is None else self.groups[chosen],
        )


@dataclass(frozen=True)
class Scored:
    """A cell's figures within its groups, with a row for each model. A figure that does not exist is NaN."""

    cell: Cell
    correlation: Floats
    slope: Floats  # the regression of the observed on the predicted
    correlation_noise: Floats  # models x samples: each bootstrap sample's figure less the cell's
    slope_noise: Floats
    agreement: Floats  # models x models, the correlations of their predictions
    across_groups: "Scored | None"  # the same figures without regard to groups, if the cell has any

    @property
    def pooled(self) -> "Scored":
        return self.across_groups or self

    @property
    def correlation_se(self) -> Floats:
        return (1 - self.correlation**2) / np.sqrt(max(self.cell.contrasts - 1, 1))

    def is_constant(self, model: int) -> bool:
        """Whether the model's correlation is 0 because it predicts no differences."""
        return bool(self.correlation[model] == 0 and np.isnan(self.slope[model]))

    def why_none(self, model: int) -> str:
        """Why the model has no correlation in this cell, or '' if it has one."""
        if not np.isnan(self.correlation[model]):
            return ""
        if len(self.cell.observed) < FEWEST:
            return f"under {FEWEST} individuals"
        if self.cell.contrasts < FEWEST - 1:
            return "too few individuals that share a group"
        return "no predictions" if np.isnan(self.cell.predicted[model]).any() else "constant records"


class Difference(NamedTuple):
    first: int
    second: int
    animals: int
    agreement: float
    value: float  # the first one's correlation less the second's
    lower: float
    upper: float


def varies(values: Floats) -> Flags:
    """Whether the values differ by more than rounding, along the last axis."""
    return np.ptp(values, axis=-1) > ROUNDING * np.abs(values).max(axis=-1)


def correlation(first: Floats, second: Floats) -> float:
    both = ~np.isnan(first + second)
    if both.sum() < FEWEST or not (varies(first[both]) and varies(second[both])):
        return np.nan
    return float(np.corrcoef(first[both], second[both])[0, 1])


def correlations(cell: Cell) -> Floats:
    """Each model's correlation within groups with the cell's observed values, some of which may be NaN."""
    known = ~np.isnan(cell.observed)
    if known.sum() < FEWEST:
        return np.full(len(cell.predicted), np.nan)
    return _standardised(cell.select(known)).correlation


def correlation_within(first: Floats, second: Floats, group: Integers) -> float:
    """The correlation of the deviations from each group's mean, or NaN for few pairs or a constant."""
    both = ~np.isnan(first + second) & (group != NO_GROUP)
    codes = np.unique(group[both], return_inverse=True)[1]
    if both.sum() - codes.max(initial=0) < 3:
        return np.nan
    deviations = [values[both] - group_means(values[both], codes) for values in (first, second)]
    lengths = np.linalg.norm(deviations, axis=1)
    if (lengths <= 1e-12 * np.linalg.norm([first[both], second[both]], axis=1)).any():
        return np.nan
    return float(deviations[0] @ deviations[1] / lengths.prod())


def all_scored(cells: Sequence[Cell], samples: int, rng: Generator) -> list[Scored]:
    if not cells[0].environment:
        return [_scored(cell, _resampled(len(cell.observed), samples, rng)) for cell in cells]
    animals = np.unique(np.concatenate([cell.animals for cell in cells]))
    counts = np.vstack([draw().astype(np.uint8) for draw in _resampled(len(animals), samples, rng)])

    def batches(places: Integers) -> list[Batch]:
        def of(span: slice) -> Integers:
            return counts[span][:, places]

        return [partial(of, span) for span in spans(samples, SAMPLE_ENTRIES // len(places))]

    return [_scored(cell, batches(np.searchsorted(animals, cell.animals))) for cell in cells]


def _resampled(count: int, samples: int, rng: Generator) -> list[Batch]:
    def counts(size: int, stream: Generator) -> Integers:
        drawn = stream.integers(count, size=(size, count), dtype=np.int32) + count * np.arange(size)[:, None]
        return np.bincount(drawn.ravel(), minlength=size * count).reshape(size, count)

    sizes = [span.stop - span.start for span in spans(samples, SAMPLE_ENTRIES // count)]
    return [partial(counts, *task) for task in zip(sizes, rng.spawn(len(sizes)), strict=True)]


class _Standardised(NamedTuple):
    """A cell's deviations, with a row for its records and then one for each model's predictions."""

    series: Floats  # with a spread of 1, or NaN where there is too little to correlate
    spread: Floats
    correlation: Floats  # each model's correlation with the records
    constant: Flags  # the models that could be scored, but predict no differences


def _standardised(cell: Cell) -> _Standardised:
    deviations = cell.deviations(np.vstack([cell.observed, cell.predicted]))
    spread = deviations.std(axis=1) if cell.contrasts >= FEWEST - 1 else np.full(len(deviations), np.nan)
    constant = (spread[1:] == 0) & (spread[0] > 0)
    spread[spread == 0] = np.nan
    series = deviations / spread[:, None]
    r = np.clip(series[1:] @ series[0] / series.shape[1], -1, 1)
    return _Standardised(series, spread, np.where(constant, 0, r), constant)


def _scored(cell: Cell, batches: list[Batch]) -> Scored:
    series, spread, r, constant = _standardised(cell)
    ratio = spread[0] / spread[1:]
    sampled_r, sampled_slope = _bootstrap(np.nan_to_num(series), batches)
    sampled_r[constant] = 0
    # The deviations are resampled as if they were independent, but each group's add up to 0.
    widening = 1.0 if cell.groups is None else np.sqrt(cell.compared.sum() / max(cell.contrasts, 1))
    correlation_noise = (widening * (sampled_r - r[:, None])).astype(np.float32)
    slope_noise = (widening * (sampled_slope - r[:, None]) * ratio[:, None]).astype(np.float32)
    agreement = np.clip(series[1:] @ series[1:].T / series.shape[1], -1, 1)
    across_groups = None if cell.groups is None else _scored(replace(cell, groups=None), batches)
    return Scored(cell, r, r * ratio, correlation_noise, slope_noise, agreement, across_groups)


def _bootstrap(standard: Floats, batches: list[Batch]) -> tuple[Floats, Floats]:
    """Each sample's correlations and slopes of the first series on the others, from its counts."""
    terms = np.concatenate([standard, standard**2, standard * standard[0]]).T.astype(np.float32)

    def means(batch: Batch) -> Floats:
        counts = batch().astype(np.float32)
        return counts @ terms / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    moments = np.vstack(in_parallel(means, batches))
    mean, square, product = np.split(moments.T.astype(float), 3)
    variance = square - mean**2
    variance[variance <= 1e-5] = np.nan  # a sample may hold one animal only
    covariance = (product - mean * mean[0])[1:]
    return covariance / np.sqrt(variance[0] * variance[1:]), covariance / variance[1:]


def mean_of(values: Sequence[float] | Floats) -> float:
    """The mean of the values that are not NaN."""
    known = np.asarray(values)[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def mean_noise(noises: Sequence[Floats], repeats: Integers) -> Floats:
    """The bootstrap noise of a mean over cells.

    Repeats reuse the animals, so they take turns in the samples and do not average.
    """
    each = [
        np.mean([noises[place] for place in np.flatnonzero(repeats == repeat).tolist()], axis=0)
        for repeat in np.unique(repeats)
    ]
    pooled = np.concatenate([noise[place :: len(each)] for place, noise in enumerate(each)] or [np.zeros(0)])
    return pooled[~np.isnan(pooled)].astype(float)


def mean_error(errors: Floats, repeats: Integers) -> float:
    """The standard error of a mean over cells. Repeats reuse the animals, so they do not lower it."""
    by_repeat = (errors[repeats == repeat] for repeat in np.unique(repeats))
    return mean_of([np.sqrt(np.square(of_cells).sum()) / len(of_cells) for of_cells in by_repeat])


def fold_dependence(cells: Sequence[Scored]) -> float:
    """The factor on the error of a mean correlation over these cells.

    Where folds train on each other, the product of two relatives' records enters twice, as each predicts the
    other. That doubles the variance that independent animals would give.
    """
    folds = {scored.cell.fold for scored in cells}
    return np.sqrt(2) if len(folds) > 1 or LEAVE_ONE_OUT in folds else 1.0


def animals_in(cells: Sequence[Scored]) -> int:
    return len(np.unique(np.concatenate([np.zeros(0, int), *(scored.cell.animals for scored in cells)])))


def compared_in(cells: Sequence[Scored]) -> int:
    """The number of animals that share a group, and so count in the figures within groups."""
    compared = (scored.cell.animals[scored.cell.compared] for scored in cells)
    return len(np.unique(np.concatenate([np.zeros(0, int), *compared])))


def differences(cells: Sequence[Scored]) -> list[Difference]:
    """Each pair of models' difference with its 95% interval, over the cells where both are scored."""
    rows = []
    for a, b in combinations(range(len(cells[0].correlation)), 2):
        both = [scored for scored in cells if not np.isnan(scored.correlation[a] + scored.correlation[b])]
        value = mean_of([scored.correlation[a] - scored.correlation[b] for scored in both])
        noises = [scored.correlation_noise[a] - scored.correlation_noise[b] for scored in both]
        noise = fold_dependence(both) * mean_noise(noises, np.array([scored.cell.repeat for scored in both]))
        lower, upper = value + np.percentile(noise, [2.5, 97.5]) if len(noise) else (np.nan, np.nan)
        agreement = mean_of([scored.agreement[a, b] for scored in both])
        rows.append(Difference(a, b, compared_in(both), agreement, value, float(lower), float(upper)))
    return rows


def lr_statistics(cell: Cell, partial: Floats, whole: Floats, genetic_variance: float) -> dict[str, float]:
    """The LR statistics, from the animals' values without (`partial`) and with (`whole`) their records.

    All but the bias are taken within the cell's groups.
    """
    (variance, covariance), _ = np.cov(cell.deviations(np.array([partial, whole])), ddof=0)
    (r,) = correlations(replace(cell, observed=whole, predicted=partial[None]))
    if np.isnan(r) or not variance > 0:
        return {}
    has_accuracy = covariance > 0 and genetic_variance > 0
    return {
        "lr_bias": float(partial.mean() - whole.mean()),
        "lr_dispersion": covariance / variance,
        "lr_ratio": r,
        "lr_accuracy": np.sqrt(covariance / genetic_variance) if has_accuracy else np.nan,
    }
