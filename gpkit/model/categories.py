"""The threshold model (Wright 1934; Gianola and Foulley 1983): a record's category is the interval between
thresholds in which its liability lies. The liability has a residual variance of 1."""

from typing import NamedTuple

import numpy as np

from gpkit.model.observations import Observations
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.errors import InputError

FAR = 1e10  # stands for an infinite limit, and gives 0 when it is multiplied by its density


class Thresholds(NamedTuple):
    """The thresholds and mean that turn a trait's liabilities into the probabilities of its categories."""

    categories: tuple[str, ...]
    cuts: Floats  # between the categories; the first is 0
    mean: float  # the records' mean fixed effect

    def probabilities(self, values: Floats) -> Floats:
        """Each category's probability at average effects, as categories x values."""
        return probabilities(self.cuts, self.mean + values, 1.0)


class Liability(NamedTuple):
    """A categorical trait in a fit."""

    thresholds: Thresholds
    codes: Integers  # each record's category
    variance: float  # the variance of a record's liability, given its fixed effects
    efficiency: float  # the information in a record's category, as a share of that in its liability


class Interval(NamedTuple):
    """The log-probability that a normal liability lies in its category, and its derivatives by the mean."""

    log_probability: Floats
    score: Floats
    curvature: Floats  # the second derivative, negated
    limits: Floats  # the lower and the upper limit, in standard deviations from the mean
    densities: Floats  # the normal densities at those limits, over the probability


def interval(cuts: Floats, codes: Integers, mean: Floats, variance: Floats | float) -> Interval:
    from scipy.special import log_ndtr

    deviation = np.sqrt(variance)
    limits = (np.concatenate([[-FAR], cuts, [FAR]])[np.array([codes, codes + 1])] - mean) / deviation
    # The normal's lower tail keeps its digits, so an interval above the mean is mirrored.
    below, above = log_ndtr(np.where(limits.sum(axis=0) > 0, -limits[::-1], limits))
    log_probability = above + np.log(-np.expm1(below - above))
    densities = np.exp(-np.square(limits) / 2 - log_probability) / np.sqrt(2 * np.pi)
    shift = densities[0] - densities[1]
    narrowing = shift**2 + limits[1] * densities[1] - limits[0] * densities[0]
    return Interval(log_probability, shift / deviation, narrowing / variance, limits, densities)


def probabilities(cuts: Floats, mean: Floats, variance: Floats | float) -> Floats:
    """The probability of each category, as categories x means."""
    from scipy.special import ndtr

    return np.diff(ndtr((cuts[:, None] - mean) / np.sqrt(variance)), axis=0, prepend=0, append=1)


def expected_information(cuts: Floats, mean: Floats, variance: float) -> Floats:
    """Fisher's information in a record's category about the mean of its liability."""
    each = (interval(cuts, np.full(len(mean), code), mean, variance) for code in range(len(cuts) + 1))
    return np.sum([np.exp(found.log_probability) * found.score**2 for found in each], axis=0)


def in_extreme_groups(trait: Observations) -> Flags:
    """The records of fixed levels that hold only the first category, or only the last.

    Such a level's effect is infinite, so its records tell nothing of any other effect.
    """
    extreme = np.zeros(len(trait), bool)
    factors = [effect for effect in trait.fixed if effect.values is None] if trait.categories else []
    while not extreme.all():
        left = trait.y[~extreme]
        found = extreme.copy()
        for factor in factors:
            for category in (left.min(), left.max()):
                others = np.bincount(factor.codes, ~extreme & (trait.y != category))
                found |= others[factor.codes] == 0
        if (found == extreme).all():
            break
        extreme = found
    return extreme


def without_extreme_groups(trait: Observations) -> Observations:
    if not trait.categories:
        return trait
    if not np.ptp(trait.y):
        raise InputError(
            f"All records of {trait.trait} are '{trait.categories[trait.y[0]]}'. It cannot be fitted."
        )
    extreme = in_extreme_groups(trait)
    if extreme.all():
        raise InputError(
            f"The fixed effects tell the category of every record of {trait.trait}. Drop the factor that "
            "follows from the trait, or give it in --random."
        )
    return trait.select(~extreme)


def has_two_values(records: Floats) -> bool:
    low, high = records.min(), records.max()
    return bool(low < high and ((records == low) | (records == high)).all())


def liability_heritability(observed: float, incidence: float) -> float:
    """The h2 of the liability, from that of records of 0 and 1 (Dempster and Lerner 1950)."""
    from statistics import NormalDist

    normal = NormalDist()
    return observed * incidence * (1 - incidence) / normal.pdf(normal.inv_cdf(incidence)) ** 2
