"""What validate adds for hybrids: the figures of those with two, one and no tested parents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from gpkit.data.labels import levels_of
from gpkit.numerics.arrays import Integers
from gpkit.reports import metrics
from gpkit.reports.columns import from_rows
from gpkit.reports.metrics import MEAN, Row
from gpkit.reports.overview import Overview
from gpkit.validation.schemes import ALL, Fold
from gpkit.validation.scores import Cell, all_scored
from gpkit.validation.tested_parents import CLASSES, tested_parents
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.run import Run

TESTED_PARENTS = "tested_parents"
COLUMNS = ("model", "trait", TESTED_PARENTS, "n", "correlation", "correlation_se", "slope", "slope_se")
WITHIN_COLUMNS = ("correlation_within", "correlation_within_se")
WORDS = {2: "two tested parents", 1: "one", 0: "none"}


def parents_of_crosses(study: Study) -> Integers:
    """A code for each of the two parents of each individual, or -1."""
    columns, design = study.columns, study.specs[0].parents
    assert design
    names = np.concatenate([columns.level_names(column)[columns.recorded] for column in design.columns])
    parents = np.full((2, len(columns.ids)), -1)
    parents[:, columns.individual[columns.recorded]] = levels_of(names)[1].reshape(2, -1)
    return parents


@dataclass
class HybridClasses:
    study: Study
    folds: Mapping[str, Fold]
    parents: Integers
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def of(cls, study: Study, folds: Sequence[Fold]) -> "HybridClasses | None":
        if not study.specs[0].parents:
            return None
        return cls(study, {fold.name: fold for fold in folds}, parents_of_crosses(study))

    def of_cell(self, trait: str, cell: Cell) -> Integers:
        """The number of tested parents of each of a cell's hybrids."""
        records = next(records for records in self.study.traits if records.trait == trait)
        return tested_parents(self.parents, self.folds[cell.fold], records, cell.animals)

    def score(self, trait: str, cells: Sequence[Cell], samples: int, rng: Generator) -> None:
        """Add each model's figures by number of tested parents, taken within cells and then averaged."""
        counts = [self.of_cell(trait, cell) for cell in cells]
        for number in CLASSES:
            chosen = ((cell, count == number) for cell, count in zip(cells, counts, strict=True))
            if not (parts := [cell.select(members) for cell, members in chosen if members.any()]):
                continue
            scored = all_scored(parts, samples, rng)
            for model, spec in enumerate(self.study.specs):
                rows = metrics.metric_rows(scored, model, [{}] * len(scored))
                mean = next(row for row in rows if (row["fold"], row.get("environment", ALL)) == (MEAN, ALL))
                self.rows.append(mean | {"model": spec.label, "trait": trait, TESTED_PARENTS: number})

    def verdict(self, trait: str) -> str:
        """The classes' correlations under the first model, as a sentence that follows the trait's verdict."""
        model = self.study.specs[0].label
        rows = [row for row in self.rows if (row["trait"], row["model"]) == (trait, model)]
        figures = [
            f"{row['correlation_within']:.3f} with {WORDS[row[TESTED_PARENTS]]}"
            for row in rows
            if not np.isnan(row["correlation_within"])
        ]
        if not figures:
            return ""
        text = f" By the hybrids' tested parents, {model} has {', '.join(figures)}."
        if len(figures) == 1 and figures[0].endswith(WORDS[2]):
            text += " Crosses of new lines are harder to predict, and --cv parents measures those."
        return text

    def write(self, run: Run) -> None:
        names = (*COLUMNS, *(WITHIN_COLUMNS if self.study.groups else ()))
        run.write(TESTED_PARENTS, from_rows(self.rows, (*names, "note")))
        run.show(Overview("Hybrids by their tested parents", from_rows(self.rows, names)))
