"""The markers on which animals are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.data.genotypes import Genotypes, plain_chromosomes
from gpkit.data.labels import among
from gpkit.numerics import pairs
from gpkit.numerics.arrays import Flags, Floats
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import Calls, frequencies_of

NOT_AUTOSOMES = ("X", "Y", "Z", "W", "MT", "M", "XY")
COMMON = 0.05  # at rarer alleles, strangers agree nearly as well as duplicates do
FEWEST_MARKERS = 40  # that two animals must share for a verdict
SKETCH_MARKERS = 5000
INBRED = 0.3  # of the expected heterozygosity


@dataclass(frozen=True)
class Panel:
    """Whole calls at the autosomal markers that have two common alleles, and that all were typed on."""

    calls: Calls
    frequency: Floats

    @classmethod
    def of(cls, genotypes: Genotypes) -> "Panel":
        frequency = frequencies_of(genotypes.calls.tally())
        autosomal = ~among(plain_chromosomes(genotypes.markers.chromosome), NOT_AUTOSOMES)
        shared = genotypes.animals_typed() == len(genotypes.ids)
        chosen = np.flatnonzero(autosomal & shared & (np.minimum(frequency, 1 - frequency) >= COMMON))
        return cls(genotypes.calls.rounded().select_markers(chosen), frequency[chosen])

    def thinned(self, most: int) -> "Panel":
        """Evenly spread markers, for a search among all pairs whose finds are then checked on all."""
        chosen = np.linspace(0, self.calls.markers - 1, min(most, self.calls.markers)).round().astype(np.intp)
        return Panel(self.calls.select_markers(chosen), self.frequency[chosen])

    @cached_property
    def sketch(self) -> Coded:
        """Centred counts at enough markers to show the structure of the population."""
        thin = self.thinned(SKETCH_MARKERS)
        mean = 2 * thin.frequency[None]
        return Coded(thin.calls.checked(), np.zeros(self.calls.animals, np.intp), mean, mean)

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
