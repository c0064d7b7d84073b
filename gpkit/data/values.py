"""The breeding values of finished runs, with a row for each animal and a column for each trait."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.data.records import AnimalTable, Attributes
from gpkit.data.table import Table
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.errors import InputError, did_you_mean, some

COLUMNS = ("gebv", "reliability", "records")
POOL = "pool"
BASE_COLUMNS = ("population", POOL)  # values compare only among those with one label in such a column
AGREEMENT = 1e-4  # One animal's values from fit and predict differ by under this share of the spread.
OF_MARKERS_ALONE = 0.5  # A laboratory's value has no reliability, but counts above any parent average.


def refuse_unlike_bases(first: Table, second: Table) -> None:
    for column in BASE_COLUMNS:
        if first.has(column) != second.has(column):
            raise InputError(
                f"Only one of {first.source} and {second.source} is within {column}s. Fit both alike."
            )


@dataclass(frozen=True)
class BreedingValues:
    ids: Texts
    traits: list[str]
    gebv: Floats
    reliability: Floats
    records: Floats
    attributes: Attributes  # the tables themselves

    @classmethod
    def of(cls, tables: Sequence[AnimalTable]) -> "BreedingValues":
        """The breeding values in these tables, which may hold different animals or traits."""
        ids = texts(dict.fromkeys(animal for animals in tables for animal in animals.ids))
        traits = list(dict.fromkeys(trait for animals in tables for trait in animals.table.text("trait")))
        cells = np.full((len(COLUMNS), len(ids), len(traits)), np.nan)
        ungenotyped = np.zeros(cells.shape[1:], bool)
        for animals in sorted(tables, key=_is_indirect):
            table = animals.table
            refuse_unlike_bases(tables[0].table, table)
            animal, trait = positions(animals.ids, ids), positions(table.text("trait"), traits)
            key, gebv = animal * len(traits) + trait, table.numbers("gebv")
            known = ~np.isnan(gebv)
            allowed = AGREEMENT * np.abs(gebv[known]).max(initial=0)
            differs = np.abs(cells[0, animal, trait] - gebv) > allowed
            if _is_indirect(animals):
                # Single-step valued these before they were genotyped. The more reliable value stands.
                again = ungenotyped[animal, trait]
                reliability = np.nan_to_num(table.numbers("reliability"), nan=OF_MARKERS_ALONE)
                known &= ~again | ~(reliability <= cells[1, animal, trait])
                differs &= ~again
            ungenotyped[animal, trait] = table.has("genotyped") and table.text("genotyped") == "no"
            twice = (np.bincount(key)[key] > 1) | differs
            for row in np.flatnonzero(twice)[-1:]:
                raise InputError(
                    f"{table.source}, line {table.lines[row]}: {animals.ids[row]} has a second value of "
                    f"{traits[trait[row]]}. Give each individual one, from one evaluation."
                )
            for layer, name in zip(cells, COLUMNS, strict=True):
                if table.has(name):
                    layer[animal[known], trait[known]] = (gebv if name == "gebv" else table.numbers(name))[
                        known
                    ]
        return cls(ids, traits, cells[0], cells[1], cells[2], Attributes(tuple(tables)))

    def has(self, column: str) -> bool:
        return all(animals.table.has(column) for animals in self.attributes.tables)

    @property
    def base_column(self) -> str | None:
        """The column of the populations or pools that the values are within, if any."""
        return next(filter(self.has, BASE_COLUMNS), None)

    def labels(self, column: str, ids: Texts) -> Texts:
        """Each animal's label in the column, or '' for all if the tables lack it."""
        return self.attributes.labels(column, ids) if self.has(column) else texts([""] * len(ids))

    def base_labels(self, ids: Texts) -> Texts:
        """Each individual's population or pool, or '' for all if the values have one base."""
        return self.labels(self.base_column or POOL, ids)

    def at(self, ids: Texts, traits: Sequence[str], column: str = "gebv") -> Floats:
        """The values of these animals and traits, with NaN for any that is absent."""
        padded = np.pad(getattr(self, column), ((0, 1), (0, 1)), constant_values=np.nan)
        return padded[np.ix_(positions(ids, self.ids), positions(traits, self.traits))]

    def spelled(self, trait: str, flag: str) -> str:
        for name in (trait, *self.traits):
            if name in self.traits and name.casefold() == trait.casefold():
                return name
        raise InputError(
            f"{flag}: no table has the trait '{trait}'. They have {some(self.traits, 40)}."
            + did_you_mean(trait, self.traits)
        )

    def weights(self, terms: Sequence[str]) -> dict[str, float]:
        """The weights of --index, whose terms are TRAIT=WEIGHT, or TRAIT for 1. A weight of 0 is left out."""
        if not terms and len(self.traits) > 1:
            raise InputError(
                f"The values are of {some(self.traits, 40)}. Give their weights, as in --index "
                f"{self.traits[0]}=1,{self.traits[1]}=0.5."
            )
        weights: dict[str, float] = {}
        for before, term in pairwise(terms):
            if term.isdecimal() and term not in self.traits and before[-1:].isdecimal():
                raise InputError(f"--index separates its traits by commas, so write {before}.{term}.")
        for term in terms or self.traits:
            name, text = term.rsplit("=", 1) if "=" in term and term not in self.traits else (term, "1")
            trait = self.spelled(name.strip(), "--index")
            try:
                weight = float(text)
            except ValueError:
                weight = math.nan
            if not abs(weight) < 1e100 or trait in weights:
                raise InputError(f"--index needs one number for {trait}, such as {trait}=0.5, not '{term}'.")
            weights[trait] = weight
        if not any(weights.values()):
            raise InputError("--index needs a weight that is not 0.")
        return {trait: weight for trait, weight in weights.items() if weight}


def _is_indirect(animals: AnimalTable) -> bool:
    """Whether predict made the table from a single-step model."""
    return animals.table.has("method") and animals.table.has("reliability")
