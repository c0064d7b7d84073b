"""Genotype calls with the names of their animals and markers."""

import re
from dataclasses import dataclass, fields, replace

import numpy as np

from gpkit.data.labels import texts
from gpkit.numerics.arrays import Flags, Integers, Texts
from gpkit.numerics.packed import Calls

UNKNOWN_ALLELE = "0"
NO_NAME = "."
COLUMN_NUMBER = re.compile(r"[0-9]+_of_[0-9]+|V[0-9]+")  # the second is R's name for a column without one
NO_LETTERS = ("counted", "other")  # the alleles of a format that names none


@dataclass(frozen=True)
class Markers:
    name: Texts
    chromosome: Texts
    position: Integers
    allele: Texts  # the counted allele
    other_allele: Texts

    def __len__(self) -> int:
        return len(self.name)

    @classmethod
    def unmapped(cls, names: Texts, alleles: tuple[Texts, Texts] | None = None) -> "Markers":
        chromosome, *no_letters = (np.full(len(names), word, object) for word in ("0", *NO_LETTERS))
        return cls(names, chromosome, np.zeros(len(names), np.int64), *(alleles or no_letters))

    @classmethod
    def numbered(cls, count: int) -> "Markers":
        """The markers of a file without names. Their names hold the count, so they match no other width."""
        return cls.unmapped(texts(f"{number}_of_{count}" for number in range(1, count + 1)))

    @property
    def lettered(self) -> bool:
        return bool(self.allele[0] != NO_LETTERS[0])

    @property
    def arbitrary_alleles(self) -> bool:
        """Whether two files may mean different alleles by the same name, as with PLINK's 1 and 2."""
        return not self.lettered or {*self.allele, *self.other_allele} <= {UNKNOWN_ALLELE, "1", "2"}

    @property
    def named_by_order(self) -> bool:
        """Whether the names are only the numbers of a file's columns."""
        return all(map(COLUMN_NUMBER.fullmatch, self.name))

    def anonymous(self) -> int:
        """The number of markers that have neither a name nor a place, if there are several to confuse."""
        count = self.select(np.flatnonzero(self.name == NO_NAME)).places().count(None)
        return count if count > 1 else 0

    def select(self, markers: Integers) -> "Markers":
        if len(markers) == len(self) and np.array_equal(markers, np.arange(len(self))):
            return self
        return Markers(*(getattr(self, column.name)[markers] for column in fields(self)))

    def labels(self) -> Texts:
        """The names, with chromosome:position for markers that have none."""
        nameless = np.flatnonzero(self.name == NO_NAME)
        labels = self.name.copy() if len(nameless) else self.name
        for marker in nameless:
            labels[marker] = f"{self.chromosome[marker]}:{self.position[marker]}"
        return labels

    def places(self) -> list[tuple[str, int] | None]:
        """Chromosome and position, or None for a marker that is not on the map."""
        pairs = zip(plain_chromosomes(self.chromosome), self.position.tolist(), strict=True)
        return [pair if pair[0] != "0" and pair[1] > 0 else None for pair in pairs]


@dataclass(frozen=True)
class Panels:
    """The markers on which the animals of merged files were typed."""

    of_animal: Integers
    typed: Flags  # panels x markers


@dataclass(frozen=True)
class Genotypes:
    """The calls with their animals and markers, as every genotype reader returns them."""

    source: str
    ids: Texts
    families: Texts
    markers: Markers
    calls: Calls
    panels: Panels | None = None  # None if all animals were typed on all markers
    multiallelic: tuple[str, ...] = ()  # the markers that the reader left out for their alleles
    excluded: tuple[str, ...] = ()  # the markers that the reader left out for a negative position
    order_trusted: bool = False  # the user says that markers without names are in the order of other files

    def markers_typed(self) -> Integers:
        """The number of markers on each animal's panel."""
        if not self.panels:
            return np.full(len(self.ids), len(self.markers))
        return self.panels.typed.sum(axis=1)[self.panels.of_animal]

    def animals_typed(self) -> Integers:
        """The number of animals whose panel has each marker."""
        if not self.panels:
            return np.full(len(self.markers), len(self.ids))
        return np.bincount(self.panels.of_animal, minlength=len(self.panels.typed)) @ self.panels.typed

    def select_animals(self, animals: Integers) -> "Genotypes":
        if np.array_equal(animals, np.arange(len(self.ids))):
            return self
        calls = self.calls.select_animals(animals)
        panels = self.panels and Panels(self.panels.of_animal[animals], self.panels.typed)
        return replace(
            self, ids=self.ids[animals], families=self.families[animals], calls=calls, panels=panels
        )

    def select_markers(self, markers: Integers) -> "Genotypes":
        calls = self.calls.select_markers(markers)
        panels = self.panels and Panels(self.panels.of_animal, self.panels.typed[:, markers])
        return replace(self, markers=self.markers.select(markers), calls=calls, panels=panels)


def plain_chromosomes(names: Texts) -> Texts:
    """Chromosome names in one spelling: chr1A and Chr1a become 1A, and 01 and 1.0 become 1.

    No number is taken for a sex chromosome.
    """
    plain = {
        name: name.upper().removeprefix("CHR").removesuffix(".0").lstrip("0") or "0" for name in set(names)
    }
    return texts(map(plain.get, names))
