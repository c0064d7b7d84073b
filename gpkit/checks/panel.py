"""The markers on which animals are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.data.genotypes import Genotypes, Markers, plain_chromosomes
from gpkit.data.labels import among
from gpkit.numerics import pairs
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import Calls, frequencies_of
from gpkit.numerics.polyploid import PolyploidDoses

NOT_AUTOSOMES = ("X", "Y", "Z", "W", "MT", "M", "XY")
COMMON = 0.05  # At rarer alleles, strangers agree nearly as well as duplicates do.
FEWEST_MARKERS = 40  # Two animals must share this many markers for a verdict.
SKETCH_MARKERS = 5000
INBRED = 0.3  # An inbred line has under this share of the expected heterozygosity.


@dataclass(frozen=True)
class Panel:
    """Whole calls at the autosomal markers that have two common alleles, and that all were typed on."""

    calls: Calls
    frequency: Floats

    @classmethod
    def of(cls, genotypes: Genotypes) -> "Panel":
        frequency = frequencies_of(genotypes.calls.tally())
        shared = genotypes.animals_typed() == len(genotypes.ids)
        chosen = np.flatnonzero(shared & _informative(genotypes.markers.chromosome, frequency))
        return _panel(genotypes.calls.hard_calls().select_markers(chosen), frequency[chosen])

    @classmethod
    def spread(cls, calls: Calls, markers: Markers, frequency: Floats, most: int) -> "Panel":
        """A panel of at most `most` evenly spread markers. The calls at the other markers are not read."""
        common = np.flatnonzero(np.minimum(frequency, 1 - frequency) >= COMMON)
        chosen = common[_evenly(len(common), most)]
        chosen = chosen[_informative(markers.chromosome[chosen], frequency[chosen])]
        return _panel(calls.select_markers(chosen).hard_calls(), frequency[chosen])

    def thinned(self, most: int) -> "Panel":
        """A panel of at most `most` evenly spread markers, to search all pairs before a check in full."""
        return self.select(_evenly(self.calls.markers, most))

    def select(self, markers: Integers | slice) -> "Panel":
        return type(self)(self.calls.select_markers(markers), self.frequency[markers])

    def counted(self, rule: pairs.Rule, *animals: Integers) -> tuple[Integers, Integers]:
        """For each pair or trio, the markers where the rule holds, and those where all have a call."""
        return pairs.counted(self.calls, rule, *animals)

    def tolerated(self, conflict_rate: float) -> float:
        """The share of conflicts that a true parent may have, from the share for diploids."""
        return conflict_rate

    def squared_differences(self, first: Integers, second: Integers) -> Integers:
        """For each pair, the sum of the squared differences between its counts."""
        same, markers = self.counted(pairs.same, first, second)
        return markers - same + 3 * self.counted(pairs.opposite, first, second)[0]

    def opposites(self) -> tuple[Coded, Coded]:
        """Two matrices whose cross-product counts the opposite homozygotes of any two individuals."""
        none, _, two = pairs.Masks.of(self.calls.packed)
        return pairs.indicators(self.calls, none, two), pairs.indicators(self.calls, two, none)

    @cached_property
    def sketch(self) -> Coded:
        """Centred counts at enough markers to show the structure of the population."""
        thin = self.thinned(SKETCH_MARKERS)
        return Coded.one_group(thin.calls.checked(), 2 * thin.frequency)

    @cached_property
    def heterozygosity(self) -> Floats:
        count, called = pairs.counted(self.calls, pairs.heterozygous, np.arange(self.calls.animals))
        return count / np.maximum(called, 1)

    @property
    def expected_heterozygosity(self) -> float:
        return float(np.mean(2 * self.frequency * (1 - self.frequency)))

    @property
    def inbred(self) -> Flags:
        return self.heterozygosity < INBRED * self.expected_heterozygosity


def _panel(calls: Calls, frequency: Floats) -> Panel:
    if not isinstance(calls, PolyploidDoses):
        return Panel(calls, frequency)
    from gpkit.checks.polyploid_panel import PolyploidPanel

    return PolyploidPanel(calls, frequency)


def _informative(chromosomes: Texts, frequency: Floats) -> Flags:
    """Which markers are autosomal and have two common alleles."""
    autosomal = ~among(plain_chromosomes(chromosomes), NOT_AUTOSOMES)
    return autosomal & (np.minimum(frequency, 1 - frequency) >= COMMON)


def _evenly(count: int, most: int) -> Integers:
    return np.linspace(0, count - 1, min(most, count)).round().astype(np.intp)
