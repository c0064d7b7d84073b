"""The tables of animals and markers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.data.populations import Membership
from gpkit.model.predictor import Values
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.relationships.base import Base


@dataclass(frozen=True)
class Roster:
    listed: Texts  # each gets a row
    ids: Texts  # those that have values
    membership: Membership | None


def by_column(rows: Iterable[Sequence[Any]], names: Sequence[str]) -> dict[str, list[Any]]:
    listed = list(rows)
    return {name: [row[place] for row in listed] for place, name in enumerate(names)}


def stacked(tables: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """One table below another. A single value stands for a whole column."""

    def filled(table: Mapping[str, Any], name: str) -> Array:
        if isinstance(table[name], np.ndarray):
            return table[name]
        rows = next(len(column) for column in table.values() if isinstance(column, np.ndarray))
        return np.full(rows, table[name], object if isinstance(table[name], str) else None)

    return {name: np.concatenate([filled(table, name) for table in tables]) for name in tables[0]}


def gebv_table(
    roster: Roster, traits: list[str], label: str, values: Values, counts: Integers
) -> dict[str, Array]:
    place = positions(roster.listed, roster.ids)

    def spread(column: Array, absent: Any) -> Array:
        return np.append(column, np.array([absent], column.dtype))[place]

    populations = {}
    if roster.membership:
        source = texts("genotype" if assigned else "given" for assigned in roster.membership.assigned)
        populations = {
            "population": spread(roster.membership.labels, ""),
            "population_from": spread(source, ""),
        }
    return stacked(
        [
            {
                "id": roster.listed,
                "trait": trait,
                "model": label,
                "gebv": spread(values.gebv[index], np.nan),
                "reliability": spread(values.reliability[index].round(6), np.nan),
                "records": spread(counts[index], 0),
                **populations,
            }
            for index, trait in enumerate(traits)
        ]
    )


def effect_table(base: Base, traits: list[str], effects: Floats) -> dict[str, Array]:
    markers = base.markers
    return stacked(
        [
            {
                "marker": markers.labels(),
                "allele": markers.allele,
                "effect": own,
                "trait": trait,
                "other_allele": markers.other_allele,
                "frequency": base.frequency,
                "chromosome": markers.chromosome,
                "position": markers.position,
            }
            for trait, own in zip(traits, effects.T, strict=True)
        ]
    )
