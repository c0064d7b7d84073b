"""K = 1 between animals with the same label, else 0: a sire's part, a family's, or an animal's own."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.labels import positions
from gpkit.numerics.arrays import Floats, Integers, Texts


@dataclass(frozen=True)
class Labelled:
    labels: Texts
    group: Integers  # each animal's population
    name: str = "identity"

    def __len__(self) -> int:
        return len(self.labels)

    def codes(self) -> Integers:
        return positions(self.labels, dict.fromkeys(self.labels))

    def select(self, animals: Integers) -> "Labelled":
        return replace(self, labels=self.labels[animals], group=self.group[animals])

    def matrix(self) -> Floats:
        return self.cross(self)

    def cross(self, other: "Labelled") -> Floats:
        return np.equal.outer(positions(self.labels, dict.fromkeys(other.labels)), other.codes()).astype(
            float
        )

    def diagonal(self) -> Floats:
        return np.ones(len(self))

    def scale(self) -> float:
        codes, alike = self.codes(), 0.0
        for group in np.unique(self.group):
            members = codes[self.group == group]
            alike += np.square(np.bincount(members)).sum() / len(members)
        return 1 - alike / len(self)
