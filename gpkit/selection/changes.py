"""The changes in one trait and population between two evaluations. NaN stands for an absent value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.validation.scores import correlation

MOST_BEST = 100


@dataclass(frozen=True)
class Change:
    old: Floats
    new: Floats

    @cached_property
    def both(self) -> Flags:
        return ~np.isnan(self.old + self.new)

    @cached_property
    def shift(self) -> float:
        """The shift of the base: the mean change of the values."""
        return float((self.new - self.old)[self.both].mean()) if self.both.any() else np.nan

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the old values; NaN if they are all alike."""
        return _deviation(self.old[self.both]) or np.nan

    @cached_property
    def moves(self) -> Floats:
        """Each animal's change beyond the shift, in standard deviations."""
        return (self.new - self.old - self.shift) / self.spread

    def figures(self) -> dict[str, float]:
        old, new, had = self.old[self.both], self.new[self.both], ~np.isnan(self.old)
        r, ratio = correlation(old, new), _deviation(new) / self.spread
        return {
            "animals": len(old),
            "new": int((~had & ~np.isnan(self.new)).sum()),
            "lost": int(had.sum()) - len(old),
            "lost_share": 1 - len(old) / had.sum() if had.any() else np.nan,
            "correlation": r,
            "rank_correlation": correlation(ranks(old), ranks(new)),
            "slope": r * ratio,
            "spread_ratio": ratio,
            "shift": self.shift,
            "shift_sd": self.shift / self.spread,
            "largest_move": float(np.abs(self.moves[self.both]).max()) if len(old) else np.nan,
        }

    def turnover(self, candidates: Flags, top: int | None) -> dict[str, float]:
        """The turnover among the highest values. Animals that tie with the last of the best count too."""
        compared = self.both & candidates
        count = min(top or min(-(-compared.sum() // 10), MOST_BEST), compared.sum())
        if not count:
            return {"top": 0, "turnover": np.nan, "new_in_top": 0}
        before, now = (_best(values, compared, count) for values in (self.old, self.new))
        of_all = _best(self.new, ~np.isnan(self.new) & candidates, count)
        return {
            "top": int(count),
            "turnover": max(count - (before & now).sum(), 0) / count,
            "new_in_top": int((of_all & ~self.both).sum()),
        }


def ranks(values: Floats) -> Floats:
    """The ranks, with 1 for the highest. Equal values share the mean of their ranks, and NaN has none."""
    order = np.sort(-values)
    lower, upper = (np.searchsorted(order, -values, side) for side in ("left", "right"))
    return np.where(np.isnan(values), np.nan, (lower + upper + 1) / 2)


def slope(times: Floats, values: Floats) -> float:
    """The regression of the values on the times, over the animals that have both."""
    known = ~np.isnan(times + values)
    if not _deviation(times[known]):
        return np.nan
    centred = times[known] - times[known].mean()
    return float(centred @ values[known] / (centred @ centred))


def sums_over_relatives(parents: Integers, values: Floats) -> dict[str, Floats]:
    """For each animal of a pedigree, the sums of the values of its offspring, its sibs and its parents."""
    count, (sire, dam) = len(values), parents.T
    other_dam = np.where(dam == sire, -1, dam)  # a selfed plant is one parent

    def sums(group: Integers) -> Floats:
        """The sum in each group, followed by a 0 for the group -1."""
        return np.append(np.bincount(group[group >= 0], values[group >= 0], count), 0)

    family = np.unique(sire * (count + 1) + dam, return_inverse=True)[1]
    family[(sire < 0) | (dam < 0)] = -1
    with_sibs = sums(sire)[sire] + sums(dam)[dam] - sums(family)[family]
    padded = np.append(values, 0)
    return {
        "offspring": (sums(sire) + sums(other_dam))[:-1],
        "sibs": with_sibs - np.where((parents >= 0).any(axis=1), values, 0),
        "parents": padded[sire] + padded[other_dam],
    }


def _best(values: Floats, among: Flags, count: int) -> Flags:
    return among & (values >= np.sort(values[among])[-count])


def _deviation(values: Floats) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 and np.ptp(values) else 0.0
