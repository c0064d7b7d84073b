"""The base: the markers, frequencies and population means that genomic relationships refer to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import comb

import numpy as np

from gpkit.data.genotypes import Genotypes, Markers
from gpkit.data.labels import texts
from gpkit.data.populations import FEWEST_MEMBERS, Membership, Profiles
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import MISSING, Calls
from gpkit.runtime.budget import require_memory

COUNTS = np.array([0.0, 1.0, 2.0])
TABLES_OF_MEANS = 8  # of populations x markers: the fills, centres and profiles, and passing copies
FEW_POPULATIONS = 8  # for more, gathering each one's animals is faster than a pass over all of them


@dataclass(frozen=True, eq=False)
class Base:
    """The allele frequencies and population means that centre and scale any animal's genotypes."""

    kind: str
    markers: Markers  # all those of the run
    frequency: Floats  # the counted allele's frequency, after filling missing calls
    populations: Texts
    fill: Floats  # the value of a missing call: a row for each population, then one for animals of none
    centre: Floats  # what is subtracted from the values, in the same rows
    profiles: Profiles | None = None
    weights: Floats | None = None  # the markers' weights. The arrays above leave out those of weight 0
    ploidy: int = 2

    def coded(self, calls: Calls, group: Integers) -> Coded:
        """W, from calls of all the run's markers. `group` is each animal's population, or -1 for none."""
        calls = calls if self.weights is None else calls.select_markers(np.flatnonzero(self.weights))
        return Coded(calls, group % len(self.fill), self.fill, self.centre, self.coding[0])

    @property
    def additive(self) -> bool:
        return self.kind != "dominance"

    @property
    def coding(self) -> tuple[Floats | None, float]:
        """The values of 0, 1 and 2 copies (None for the counts themselves), and c in K = W W' / c.

        A polyploid has the mean of these values over its pairs of alleles (numerics/polyploid.py).
        """
        p = self.frequency
        q = 1 - p
        doses = COUNTS * self.ploidy / 2
        values = None if self.ploidy == 2 else np.tile(doses, (len(p), 1))
        variances = self.ploidy * p * q  # VanRaden (2008)
        if self.kind == "standardized":  # Yang et al. (2010)
            values = doses / np.sqrt(variances)[:, None]
            variances = np.ones(len(p))
        elif self.kind == "dominance":  # Vitezica et al. (2013), summed over the pairs (Endelman et al. 2018)
            pairs = comb(self.ploidy, 2)
            values = pairs * np.column_stack([-2 * p**2, 2 * p * q, -2 * q**2])
            variances = pairs * (2 * p * q) ** 2
        if self.weights is None or np.ptp(weights := self.weights[self.weights > 0]) == 0:
            return values, float(variances.sum())
        return np.sqrt(weights)[:, None] * (COUNTS if values is None else values), float(weights @ variances)

    @property
    def value_of_a_copy(self) -> Floats | float:
        """What one copy of each marker's allele adds to W, under an additive coding."""
        values = self.coding[0]
        return 1.0 if values is None else values[:, 1] * 2 / self.ploidy

    @property
    def divisor(self) -> float:
        return self.coding[1]

    @property
    def held_bytes(self) -> int:
        return (TABLES_OF_MEANS if len(self.populations) else 2) * self.fill.nbytes

    def derived(self, kind: str, weights: Floats | None, calls: Calls, group: Integers) -> "Base":
        """This base with another coding, or with weights for its markers."""
        kept = slice(None) if weights is None else np.flatnonzero(weights)
        base = replace(self, kind=kind, frequency=self.frequency[kept], weights=weights, profiles=None)
        if kind != self.kind:
            return _with_means(base, calls.select_markers(kept), group)
        fill = (self.fill / self.value_of_a_copy)[:, kept] * base.value_of_a_copy
        centre = (self.centre / self.value_of_a_copy)[:, kept] * base.value_of_a_copy
        return replace(base, fill=fill, centre=centre)


def build_base(
    kind: str, genotypes: Genotypes, membership: Membership | None, frequency: Floats | None
) -> Base:
    """The base of a run's genotypes. The frequencies are theirs, unless they are given."""
    calls = genotypes.calls
    given = frequency is not None
    populations = membership.populations if membership else texts([])
    group = membership.group if membership else np.zeros(0, int)
    require_memory(
        8 * TABLES_OF_MEANS * len(populations) * calls.markers, f"{len(populations):,} populations"
    )
    counts = population_means(calls, group, len(populations), COUNTS)
    if frequency is None:
        sizes = np.bincount(group, minlength=len(populations)) if len(populations) else np.ones(1)
        frequency = sizes @ counts[: len(sizes)] / (2 * sizes.sum())
    unset = Base(kind, genotypes.markers, frequency, populations, counts, counts, ploidy=calls.ploidy)
    base = _with_means(unset, calls, group, counts)
    if given:
        base.fill[-1] = base.centre[-1]
    return base


def _with_means(base: Base, calls: Calls, group: Integers, counts: Floats | None = None) -> Base:
    """The base with its fill values and centres. `counts` are the populations' mean counts, if known."""
    values = base.coding[0]
    fill = counts
    if values is not None or fill is None:
        fill = population_means(calls, group, len(base.populations), COUNTS if values is None else values)
    centre = fill.copy()
    if base.additive:
        centre[-1] = base.ploidy * base.frequency * base.value_of_a_copy
    else:  # the values of dominance are deviations already
        centre[-1] = 0
    return replace(base, fill=fill, centre=centre)


def extended(earlier: Base, calls: Calls, membership: Membership | None) -> Base:
    """An earlier base for a new run, with the means of its new populations."""
    known = len(earlier.populations)
    if not membership or len(membership.populations) == known:
        return earlier
    count = len(membership.populations)
    values = earlier.coding[0]
    means = population_means(
        calls, membership.group - known, count - known, COUNTS if values is None else values
    )
    means = np.where(calls.tally()[:, :MISSING].any(axis=1), means[:-1], earlier.fill[-1])
    fill, centre = (np.insert(rows, known, means, axis=0) for rows in (earlier.fill, earlier.centre))
    profiles = profiles_of(calls, membership.group, count, earlier.profiles)
    return replace(earlier, populations=membership.populations, fill=fill, centre=centre, profiles=profiles)


def profiles_of(calls: Calls, group: Integers, count: int, earlier: Profiles | None = None) -> Profiles:
    """The populations' profiles. Earlier ones come first, and keep theirs if they have few members."""
    means = population_means(calls, group, count, COUNTS)
    if not earlier:
        return Profiles.of(calls, group, means)
    known = len(earlier.radius)
    few = np.flatnonzero(np.bincount(group[group >= 0], minlength=count)[:known] < FEWEST_MEMBERS)
    means[few] = earlier.means[few]
    profiles = Profiles.of(calls, group, means)
    profiles.reach[few, :known] = earlier.reach[few]
    profiles.radius[few] = earlier.radius[few]
    return profiles


def population_tallies(calls: Calls, group: Integers, populations: Integers) -> Iterator[Integers]:
    """A tally of the calls of each of these populations."""
    for population in populations:
        members = group == population
        if len(populations) > FEW_POPULATIONS and members.any():
            yield calls.select_animals(np.flatnonzero(members)).tally()
        else:
            yield calls.tally(members)


def population_means(calls: Calls, group: Integers, count: int, values: Floats) -> Floats:
    """The mean value of the calls in each population, and then in all, which stands in where one has none."""

    def mean(tally: Integers, otherwise: Floats | float) -> Floats:
        none, one, two = (tally[:, copies] for copies in range(MISSING))
        total = none * values[..., 0] + one * values[..., 1] + two * values[..., 2]
        called = none + one + two
        return np.where(called > 0, total / np.maximum(called, 1), otherwise)

    means = np.empty((count + 1, calls.markers))
    means[-1] = mean(calls.tally(), 0.0)
    for row, tally in enumerate(population_tallies(calls, group, np.arange(count))):
        means[row] = mean(tally, means[-1])
    return means
