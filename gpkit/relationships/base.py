"""The base: the markers, frequencies and population means that genomic relationships refer to."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.genotypes import Genotypes, Markers
from gpkit.data.labels import texts
from gpkit.data.populations import FEWEST_MEMBERS, Membership, Profiles
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import MISSING, Calls

COUNTS = np.array([0.0, 1.0, 2.0])


@dataclass(frozen=True)
class Base:
    kind: str
    markers: Markers
    frequency: Floats  # of the counted allele, after filling missing calls
    populations: Texts
    fill: Floats  # a row for each population, then one for animals of none
    centre: Floats
    profiles: Profiles | None = None

    def coded(self, calls: Calls, group: Integers) -> Coded:
        """W, for animals in these populations; -1 stands for none of them."""
        values, _ = coding(self.kind, self.frequency)
        return Coded(calls, group % len(self.fill), self.fill, self.centre, values)

    @property
    def additive(self) -> bool:
        return self.kind != "dominance"

    @property
    def divisor(self) -> float:
        return coding(self.kind, self.frequency)[1]


def coding(kind: str, p: Floats) -> tuple[Floats | None, float]:
    """The values of 0, 1 and 2 copies (None for the counts themselves), and c in K = W W' / c."""
    q = 1 - p
    if kind == "standardized":  # Yang et al. 2010, with the diagonal built like the rest
        return COUNTS / np.sqrt(2 * p * q)[:, None], len(p)
    if kind == "dominance":  # Vitezica et al. 2013
        return np.column_stack([-2 * p**2, 2 * p * q, -2 * q**2]), float(np.sum((2 * p * q) ** 2))
    return None, float(np.sum(2 * p * q))  # VanRaden 2008


def build_base(
    kind: str, genotypes: Genotypes, membership: Membership | None, frequency: Floats | None
) -> Base:
    populations, group = (
        (membership.populations, membership.group) if membership else (texts([]), np.zeros(0, int))
    )
    tallies = population_tallies(genotypes.calls, group, len(populations))
    given = frequency is not None
    if frequency is None:
        sizes = np.bincount(group, minlength=len(populations)) if len(populations) else np.ones(1)
        frequency = sizes @ means_of(tallies, COUNTS)[: len(sizes)] / (2 * sizes.sum())
    values, _ = coding(kind, frequency)
    fill = means_of(tallies, COUNTS if values is None else values)
    centre = fill.copy()
    if kind == "dominance":  # its values are deviations already
        centre[-1] = 0
    else:
        centre[-1] = 2 * frequency * (1 if values is None else values[:, 1])
    if given:
        fill[-1] = centre[-1]
    return Base(kind, genotypes.markers, frequency, populations, fill, centre)


def for_dominance(base: Base, calls: Calls, group: Integers) -> Base:
    """On the same markers and frequencies."""
    values, _ = coding("dominance", base.frequency)
    assert values is not None
    fill = means_of(population_tallies(calls, group, len(base.populations)), values)
    return replace(base, kind="dominance", fill=fill, centre=np.vstack([fill[:-1], 0 * fill[-1]]))


def extended(earlier: Base, calls: Calls, membership: Membership | None) -> Base:
    """An earlier base for a new run, with the means of its new populations."""
    if not membership:
        return earlier
    known, count = len(earlier.populations), len(membership.populations)
    if known == count:
        return earlier
    values, _ = coding(earlier.kind, earlier.frequency)
    tallies = population_tallies(calls, membership.group - known, count - known)
    means = means_of(tallies, COUNTS if values is None else values)
    means = np.where(tallies[-1, :, :MISSING].any(axis=1), means[:-1], earlier.fill[-1])
    fill, centre = (np.insert(own, known, means, axis=0) for own in (earlier.fill, earlier.centre))
    profiles = profiles_of(calls, membership.group, count, earlier.profiles)
    return replace(earlier, populations=membership.populations, fill=fill, centre=centre, profiles=profiles)


def profiles_of(calls: Calls, group: Integers, count: int, earlier: Profiles | None = None) -> Profiles:
    """Of the earlier populations, which come first, those with few members now keep their profile."""
    means = means_of(population_tallies(calls, group, count), COUNTS)
    if not earlier:
        return Profiles.of(calls, group, means)
    known = len(earlier.radius)
    few = np.flatnonzero(np.bincount(group[group >= 0], minlength=count)[:known] < FEWEST_MEMBERS)
    means[few] = earlier.means[few]
    profiles = Profiles.of(calls, group, means)
    profiles.reach[few, :known], profiles.radius[few] = earlier.reach[few], earlier.radius[few]
    return profiles


def population_tallies(calls: Calls, group: Integers, count: int) -> Integers:
    """A tally of the calls for each population, then one for all animals."""
    return np.stack([*(calls.tally(group == own) for own in range(count)), calls.tally()])


def means_of(tallies: Integers, values: Floats) -> Floats:
    """The mean value of the calls in each tally; that of the last where it has none."""
    none, one, two = (tallies[..., copies] for copies in range(MISSING))
    called = none + one + two
    means = (none * values[..., 0] + one * values[..., 1] + two * values[..., 2]) / np.maximum(called, 1)
    return np.where(called > 0, means, means[-1])
