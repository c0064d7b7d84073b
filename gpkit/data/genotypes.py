"""Genotype calls with the names of their animals and markers."""

from dataclasses import dataclass, fields, replace

import numpy as np

from gpkit.data.labels import texts
from gpkit.numerics.arrays import Integers, Texts
from gpkit.numerics.packed import Calls

UNKNOWN_ALLELE = "0"
NO_NAME = "."


@dataclass(frozen=True)
class Markers:
    name: Texts
    chromosome: Texts
    position: Integers
    allele: Texts  # the counted one
    other_allele: Texts

    def __len__(self) -> int:
        return len(self.name)

    def select(self, markers: Integers) -> "Markers":
        return Markers(*(getattr(self, column.name)[markers] for column in fields(self)))

    def labels(self) -> Texts:
        """The names, with chromosome:position for markers that have none."""
        labels = self.name.copy()
        for marker in np.flatnonzero(self.name == NO_NAME):
            labels[marker] = f"{self.chromosome[marker]}:{self.position[marker]}"
        return labels

    def places(self) -> list[tuple[str, int] | None]:
        """Chromosome and position, or None for a marker that is not on the map."""
        pairs = zip(plain_chromosomes(self.chromosome), self.position.tolist(), strict=True)
        return [pair if pair[0] != "0" and pair[1] > 0 else None for pair in pairs]


@dataclass(frozen=True)
class Genotypes:
    """What every genotype reader returns."""

    source: str
    ids: Texts
    families: Texts
    markers: Markers
    calls: Calls

    def select_animals(self, animals: Integers) -> "Genotypes":
        if np.array_equal(animals, np.arange(len(self.ids))):
            return self
        calls = self.calls.select_animals(animals)
        return replace(self, ids=self.ids[animals], families=self.families[animals], calls=calls)

    def select_markers(self, markers: Integers) -> "Genotypes":
        return replace(self, markers=self.markers.select(markers), calls=self.calls.select_markers(markers))


def plain_chromosomes(names: Texts) -> Texts:
    """One spelling for chr1A, Chr1a and 1A. No number stands for a sex chromosome."""
    plain = {name: name.upper().removeprefix("CHR").lstrip("0") or "0" for name in set(names)}
    return texts(map(plain.get, names))
