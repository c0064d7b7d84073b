"""The hybrids of select: the crosses that fit and predict listed, ranked by the index."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from gpkit.data.labels import among, levels_of, positions
from gpkit.data.table import Table
from gpkit.formats.delimited import read_table
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.runtime.errors import InputError
from gpkit.selection.crosses import best_pairs
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.reading.value_tables import beside_values
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.candidates import SelectionData

FIGURES = ("value", "reliability", "records", "tested_parents")


@dataclass(frozen=True)
class ListedHybrids:
    parents: Texts  # 2 x crosses
    traits: list[str]
    figures: dict[str, Floats]  # each as crosses x traits

    @classmethod
    def read(cls, data: SelectionData, options: SelectOptions, run: Run) -> "ListedHybrids":
        """Read the runs' .hybrids.tsv, which may differ in traits or crosses, as a fit and its predict do."""
        paths = beside_values(options, ".hybrids.tsv")
        if lacking := [path for path in paths if not path.exists()]:
            raise InputError(
                f"There is no {lacking[0]}. --hybrids needs a fit with --parents, or its predict."
            )
        tables = [read_table(run.reads(path), ("parent1", "trait"), missing=("NA",)) for path in paths]
        names = np.hstack([_parents(table, run) for table in tables])
        pairs = np.sort(levels_of(names.ravel())[1].reshape(2, -1), axis=0)
        _, first, cross = np.unique(
            pairs[0] * (pairs.max() + 1) + pairs[1], return_index=True, return_inverse=True
        )
        of_rows = np.concatenate([table.text("trait") for table in tables])
        traits = list(dict.fromkeys([*of_rows, *data.weights]))
        numbers, known = cache(partial(_numbers, tables)), set(of_rows)
        figures = {name: np.full((len(first), len(traits)), np.nan) for name in FIGURES}
        for place, trait in enumerate(traits):
            whole, level = _trait_and_level(trait, known)
            for name, cells in figures.items():
                column = f"{name}@{level}" if level and name in FIGURES[:2] else name
                cells[cross[of_rows == whole], place] = numbers(column)[of_rows == whole]
        return cls(names[:, first], traits, figures)

    def ranked(self, weights: dict[str, float], parents: Texts, options: SelectOptions) -> dict[str, Any]:
        """The best crosses among these parents."""
        in_index = positions(weights, self.traits)
        index = self.figures["value"][:, in_index] @ np.array(list(weights.values()))
        records = self.figures["records"][:, in_index].max(axis=1)
        allowed = among(self.parents.ravel(), parents).reshape(2, -1).all(axis=0) & ~np.isnan(index)
        rows = np.flatnonzero(allowed & (records == 0) if options.untested else allowed)
        if not len(rows):
            raise InputError(
                f"No {'untested ' if options.untested else ''}cross has two of the "
                f"{len(parents):,} candidates as its parents. Keep lines of both pools, or select more."
            )
        first, second = levels_of(self.parents[:, rows].ravel())[1].reshape(2, -1)
        best: Integers = rows[
            best_pairs(index[rows], first, second, options.hybrids or 0, options.max_per_parent)
        ]
        table = {"rank": np.arange(1, len(best) + 1), "parent1": self.parents[0, best]}
        table |= {"parent2": self.parents[1, best], "index": index[best]}
        for place, trait in enumerate(self.traits):
            table[f"value_{trait}"] = self.figures["value"][best, place]
            if not np.isnan(reliability := self.figures["reliability"][best, place]).all():
                table[f"reliability_{trait}"] = reliability
        tested = self.figures["tested_parents"][np.ix_(best, in_index)].min(axis=1)
        return table | {"records": records[best], "tested_parents": tested}


def _parents(table: Table, run: Run) -> Texts:
    return np.array([run.findings.ids.respelt(table.text(name)) for name in ("parent1", "parent2")])


def _trait_and_level(name: str, traits: set[str]) -> tuple[str, str]:
    """The parts of TRAIT@LEVEL, or a trait and ''."""
    trait = max((trait for trait in traits if f"{name}@".startswith(f"{trait}@")), key=len, default=name)
    return trait, name[len(trait) + 1 :]


def _numbers(tables: list[Table], column: str) -> Floats:
    """A numeric column of all tables, with NaN where one lacks it, as an environment's reliabilities."""
    parts = (table.numbers(column) if table.has(column) else np.full(len(table), np.nan) for table in tables)
    return np.concatenate(list(parts))
