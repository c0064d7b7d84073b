"""K = W W' / c, from packed calls or dosages."""

from dataclasses import dataclass

import numpy as np

from gpkit.numerics import products
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.coded import Coded
from gpkit.relationships.base import Base
from gpkit.runtime.budget import spans

CACHED_MARKERS = 2**13


@dataclass(frozen=True)
class Genomic:
    base: Base
    coded: Coded

    @property
    def name(self) -> str:
        return self.base.kind

    def __len__(self) -> int:
        return self.coded.animals

    def select(self, animals: Integers) -> "Genomic":
        if np.array_equal(animals, np.arange(len(self))):
            return self
        return Genomic(self.base, self.coded.select(animals))

    def matrix(self, precise: bool = False) -> Floats:
        return products.square(self.coded, 1 / self.base.divisor, precise)

    def cross(self, other: "Genomic") -> Floats:
        block = products.cross(self.coded, other.coded)
        block /= self.base.divisor
        return block

    def diagonal(self) -> Floats:
        return self.coded.squares() / self.base.divisor

    def scale(self) -> float:
        coded = self.coded
        total = -float(coded.calls.rounding_variance() @ self._value_of_a_copy() ** 2)
        for group in np.unique(coded.group):
            tally = coded.calls.tally(members := coded.group == group)
            for span in spans(coded.markers, CACHED_MARKERS):
                counts, values = tally[span].T.astype(float, order="C"), coded.chunk(span).values_in(group)
                deviations = values - (counts * values).sum(axis=0) / members.sum()
                total += float(np.vdot(counts * deviations, deviations))
        return total / len(self) / self.base.divisor

    @property
    def feature_count(self) -> int:
        return self.coded.markers

    def features(self, animals: slice) -> Floats:
        block = self.coded.select(animals).dense()
        block /= np.sqrt(self.base.divisor)
        return block.T

    def features_times(self, vectors: Floats) -> Floats:
        return self.coded.transposed_times(vectors) / np.sqrt(self.base.divisor)

    def feature_products(self, roots: Floats) -> Floats:
        return products.among_markers(self.coded, roots / np.sqrt(self.base.divisor))

    def times(self, vectors: Floats) -> Floats:
        return self.coded.times(self.coded.transposed_times(vectors)) / self.base.divisor

    def effects_of_animals(self, weights: Floats) -> Floats:
        """The effects of one allele copy that give the values K @ weights."""
        return self.effects_of_features(self.features_times(weights))

    def effects_of_features(self, weights: Floats) -> Floats:
        """The effects of one allele copy that give the values F @ weights."""
        return weights * self._value_of_a_copy()[:, None] / np.sqrt(self.base.divisor)

    def score_constants(self, effects: Floats) -> Floats:
        """What each population adds to the sum of counts times effects."""
        return -(self.base.centre / self._value_of_a_copy()) @ effects

    def _value_of_a_copy(self) -> Floats:
        return np.ones(self.coded.markers) if self.coded.values is None else self.coded.values[:, 1]
