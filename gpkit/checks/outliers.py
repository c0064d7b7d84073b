"""Outlying animals and records within groups, by robust measures that a few outliers do not shift."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpkit.checks.panel import Panel
from gpkit.numerics.arrays import Flags, Floats, Integers

FEWEST_MEMBERS = 10
DEVIATIONS = 5.0
MEDIAN_DEVIATION = 0.6745  # the median absolute deviation of a standard normal distribution
NINTH_DECILE = 1.2816
HETEROZYGOSITY_GAP = 0.3  # An odd animal is off by at least this share of the expected heterozygosity.
FURTHEST_PLACE = 0.35  # An animal may lie this far towards another group. A first cross lies at 0.5.


def members_of(group: Integers) -> Iterator[Integers]:
    """The members of each group that is large enough to judge by. -1 is no group."""
    order = np.argsort(group, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        if len(members) >= FEWEST_MEMBERS and group[members[0]] >= 0:
            yield members


def _centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    centre = np.median(values, axis=0)
    # The spread of a few values is itself uncertain.
    return centre, np.median(np.abs(values - centre), axis=0) / MEDIAN_DEVIATION * (1 + 10 / len(values))


def odd_heterozygosity(panel: Panel, group: Integers) -> tuple[Flags, Flags]:
    """The animals whose heterozygosity is far too high, as in mixed samples, and far too low."""
    gap = np.zeros(len(group))
    for members in members_of(group):
        centre, spread = _centre_and_spread(rates := panel.heterozygosity[members])
        # Inbred lines hardly spread at all.
        gap[members] = (rates - centre) / max(
            DEVIATIONS * float(spread), HETEROZYGOSITY_GAP * panel.expected_heterozygosity
        )
    return gap > 1, gap < -1


def misfits(panel: Panel, group: Integers) -> tuple[Integers, Integers, Floats]:
    """The animals that lie far towards another group, that group, and their places from own (0) to it (1)."""
    groups = list(members_of(group))
    if len(groups) < 2:
        return np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0)
    weights = np.zeros((len(group), len(groups)))
    for column, members in enumerate(groups):
        weights[members, column] = 1 / len(members)
    means = panel.sketch.transposed_times(weights)
    products, between = panel.sketch.times(means), means.T @ means
    towards, place = np.full(len(group), -1), np.zeros(len(group))
    codes = np.array([group[members[0]] for members in groups])
    for home, members in enumerate(groups):
        along = products[members] - products[members, home, None] - between[home] + between[home, home]
        lengths = np.maximum(between.diagonal() - 2 * between[home] + between[home, home], 1e-9)
        places = along / lengths
        centre, spread = _centre_and_spread(places)
        far = (places > FURTHEST_PLACE) & (places > centre + DEVIATIONS * spread)
        nearest = np.where(far, lengths - 2 * along, np.inf).argmin(axis=1)
        towards[members] = np.where(far.any(axis=1), codes[nearest], -1)
        place[members] = places[np.arange(len(members)), nearest]
    found = np.flatnonzero(towards >= 0)
    return found, towards[found], place[found]


def record_deviations(values: Floats, factors: Sequence[Integers], environment: Integers) -> Floats:
    """Each record's deviation in its environment: NaN where there is no record, or too few to judge by."""
    deviations = np.full(len(values), np.nan)
    for rows in members_of(np.where(np.isnan(values), -1, environment)):
        deviations[rows] = _deviations(values[rows], [factor[rows] for factor in factors])
    return deviations


def _deviations(values: Floats, factors: Sequence[Integers]) -> Floats:
    """The values in standard deviations, after taking off each factor's medians.

    Each side has its own standard deviation, so that the long tail of a skewed trait is not flagged.
    """
    rest = values - np.median(values)
    for factor in factors:
        for members in members_of(factor):
            rest[members] -= np.median(rest[members])
    low, high = np.abs(np.quantile(rest, [0.1, 0.9])) / NINTH_DECILE
    # Scores, and counts that are mostly zero, may have no spread on a side.
    usual = (low + high) / 2
    if not usual:
        usual = float(np.median(np.abs(rest[rest != 0]))) if rest.any() else 1.0
    return rest / np.maximum(np.where(rest < 0, low, high), usual)
