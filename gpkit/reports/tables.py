"""The tables of animals and markers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpkit.analysis.evaluation import in_own_level
from gpkit.data.labels import positions, texts
from gpkit.data.populations import Membership
from gpkit.model.predictor import Target, Values
from gpkit.model.spec import MATERNAL
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.relationships.base import Base
from gpkit.reports.columns import stacked


@dataclass(frozen=True)
class Roster:
    listed: Texts  # each gets a row
    ids: Texts  # those that have values
    membership: Membership | None

    @cached_property
    def _places(self) -> Integers:
        return positions(self.listed, self.ids)

    def spread(self, column: Array, absent: Any) -> Array:
        """From those that have values to all."""
        return np.append(column, np.array([absent], column.dtype))[self._places]


def gebv_table(
    roster: Roster, label: str, targets: list[Target], values: Values, counts: Mapping[str, Integers]
) -> dict[str, Array]:
    """`counts` has each trait's records for each animal."""
    population = roster.membership.labels if roster.membership else texts([""] * len(roster.ids))
    tables = []
    for trait, records in counts.items():

        def column(rows: Floats, kind: str = "gebv", trait: str = trait) -> Array:
            return roster.spread(in_own_level(targets, rows, trait, population, kind), np.nan)

        table = {"id": roster.listed, "trait": trait, "model": label, "gebv": column(values.gebv)}
        table |= {"reliability": column(values.reliability).round(6), "records": roster.spread(records, 0)}
        if roster.membership:
            source = texts("genotype" if assigned else "given" for assigned in roster.membership.assigned)
            table |= {
                "population": roster.spread(population, ""),
                "population_from": roster.spread(source, ""),
            }
        kinds = {target.kind for target in targets}
        if "total" in kinds:
            table["total"] = column(values.gebv, "total")
        if MATERNAL in kinds:
            table[MATERNAL] = column(values.gebv, MATERNAL)
            table["maternal_reliability"] = column(values.reliability, MATERNAL).round(6)
        tables.append(table)
    return stacked(tables)


def level_table(roster: Roster, targets: list[Target], values: Values) -> dict[str, Array]:
    """Every animal in every population or environment."""
    return stacked(
        [
            {
                "id": roster.listed,
                "trait": target.trait,
                "level": target.level,
                "gebv": roster.spread(gebv, np.nan),
                "reliability": roster.spread(reliability.round(6), np.nan),
            }
            for target, gebv, reliability in zip(targets, values.gebv, values.reliability, strict=True)
            if target.kind == "gebv" and target.level
        ]
    )


def effect_table(base: Base, effects: Mapping[Target, Floats]) -> dict[str, Array]:
    markers = base.markers
    return stacked(
        [
            {
                "marker": markers.labels(),
                "allele": markers.allele,
                "effect": own,
                "trait": target.response,
                "other_allele": markers.other_allele,
                "frequency": base.frequency,
                "chromosome": markers.chromosome,
                "position": markers.position,
            }
            for target, own in effects.items()
        ]
    )
