"""The tables of animals and markers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.data.populations import Membership
from gpkit.evaluation.evaluation import trait_row
from gpkit.model.spec import COEFFICIENT, SECOND_VALUES
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import NEW_ENVIRONMENT, Target
from gpkit.relationships.base import Base
from gpkit.reports.columns import stacked


@dataclass(frozen=True)
class Roster:
    """The animals of a table."""

    listed: Texts  # the animals that get a row
    ids: Texts  # the animals that have values
    membership: Membership | None

    @cached_property
    def _places(self) -> Integers:
        return positions(self.listed, self.ids)

    def spread(self, column: Array, absent: Any) -> Array:
        """A column over the animals with values, extended to all listed ones with `absent` for the others."""
        return np.append(column, np.array([absent], column.dtype))[self._places]


class Within(NamedTuple):
    """The groups of the animals that have values, and their reliabilities within those."""

    labels: Texts
    reliability: Floats  # targets x animals


def gebv_table(
    roster: Roster,
    label: str,
    targets: list[Target],
    values: Values,
    counts: Mapping[str, Integers],
    labels: Mapping[str, Array],
    with_total: bool,
    within: Within | None = None,
) -> dict[str, Array]:
    """The .gebv.tsv. `counts` has each trait's records for each animal, and `labels` any further columns."""
    population = roster.membership.labels if roster.membership else texts([""] * len(roster.ids))
    kinds = {target.kind for target in targets}
    errors = values.error
    tables = []
    for trait, records in counts.items():

        def column(rows: Floats, kind: str = "gebv", trait: str = trait) -> Array:
            return roster.spread(trait_row(targets, rows, trait, population, kind), np.nan)

        table = {"id": roster.listed, "trait": trait, "model": label, "gebv": column(values.gebv)}
        table |= {"reliability": column(values.reliability).round(6), "records": roster.spread(records, 0)}
        if roster.membership:
            source = texts("genotype" if assigned else "given" for assigned in roster.membership.assigned)
            table |= {
                "population": roster.spread(population, ""),
                "population_from": roster.spread(source, ""),
            }
        if with_total:
            table["total"] = column(values.gebv, "total")
        for kind in filter(kinds.__contains__, SECOND_VALUES):
            table[kind] = column(values.gebv, kind)
            table[f"{kind}_reliability"] = column(values.reliability, kind).round(6)
        table |= {**labels, "se": column(errors)}
        if NEW_ENVIRONMENT in kinds:
            table[NEW_ENVIRONMENT] = column(values.gebv, NEW_ENVIRONMENT)
            table["new_environment_reliability"] = column(values.reliability, NEW_ENVIRONMENT).round(6)
        if within:
            table["group"] = roster.spread(within.labels, "")
            for kind, prefix in (
                ("gebv", ""),
                *((kind, f"{kind}_") for kind in SECOND_VALUES),
                (NEW_ENVIRONMENT, f"{NEW_ENVIRONMENT}_"),
            ):
                if kind in kinds:
                    table[f"{prefix}reliability_within"] = column(within.reliability, kind).round(6)
        tables.append(table)
    return stacked(tables)


def level_table(
    roster: Roster, targets: list[Target], values: Values, within: Within | None = None
) -> dict[str, Array]:
    """The .levels.tsv, with every animal's value in every population or environment, or on its curve."""
    figures = {"gebv": values.gebv, "reliability": values.reliability.round(6), "se": values.error}
    if within:
        figures["reliability_within"] = within.reliability.round(6)
    return stacked(
        [
            {"id": roster.listed, "trait": target.trait, "level": target.level}
            | {name: roster.spread(table[row], np.nan) for name, table in figures.items()}
            for row, target in enumerate(targets)
            if target.is_breeding_value and target.level
        ]
    )


def coefficient_table(roster: Roster, targets: list[Target], values: Values) -> dict[str, Array] | None:
    """The .coefficients.tsv, with the Legendre coefficients of every animal's curve, if there are curves."""
    tables = []
    for trait in dict.fromkeys(target.trait for target in targets if target.kind == COEFFICIENT):
        table = {"id": roster.listed, "trait": trait}
        table["legendre0"] = roster.spread(np.sqrt(2) * values.gebv[targets.index(Target(trait))], np.nan)
        for target, row in zip(targets, values.gebv, strict=True):
            if (target.trait, target.kind) == (trait, COEFFICIENT):
                table[target.level] = roster.spread(row, np.nan)
        tables.append(table)
    return stacked(tables) if tables else None


def effect_table(base: Base, effects: Mapping[Target, Floats]) -> dict[str, Array]:
    """The .effects.tsv, with every marker's effect on every trait."""
    markers = base.markers
    return stacked(
        [
            {
                "marker": markers.labels(),
                "allele": markers.allele,
                "effect": column,
                "trait": target.response,
                "other_allele": markers.other_allele,
                "frequency": base.frequency,
                "chromosome": markers.chromosome,
                "position": markers.position,
            }
            for target, column in effects.items()
        ]
    )
