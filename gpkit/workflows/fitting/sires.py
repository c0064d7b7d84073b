"""Sires without records of their own, scored by the records of their held-out offspring.

A sire's progeny yield deviation is the mean over those offspring of twice the adjusted record, less the dam's
value (VanRaden and Wiggans 1991). Its regression on the sire's value should be 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpkit.data.labels import levels_of, positions
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.reports import metrics
from gpkit.reports.columns import from_rows, stacked
from gpkit.reports.metrics import MEAN, Row
from gpkit.runtime.errors import InputError
from gpkit.validation.held_out import AdjustedRecords, Predicted
from gpkit.validation.schemes import ALL, Fold
from gpkit.validation.scores import FEWEST, Cell, all_scored, correlations, lr_statistics, mean_of
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.validation import ValidateOptions
from gpkit.workflows.run import Run

SIRES, SIRE_PREDICTIONS = "sires", "sire_predictions"
YOUNG, PROVEN = "young", "proven"  # without and with offspring whose records train
COLUMNS = ("model", "trait", "training", "population", SIRES, *metrics.METRIC_COLUMNS[5:])


@dataclass
class Sires:
    study: Study
    options: ValidateOptions
    fold: Fold  # its `relatives` are the parents of its held-out individuals
    parents: Integers  # each individual's sire and dam, or -1
    covered: Flags
    rows: list[Row] = field(default_factory=list)
    predictions: list[Row] = field(default_factory=list)

    @classmethod
    def of(cls, study: Study, options: ValidateOptions, fold: Fold, covered: Flags) -> "Sires":
        ids, pedigree = study.columns.ids, study.relations.pedigree
        if not pedigree:
            raise InputError("--sires needs the parents. Give them with --pedigree.")
        if any(spec.environment or spec.predicts_total or not spec.on_ids for spec in study.specs):
            raise InputError(
                "--sires needs models of the recorded individuals' own breeding values, without "
                "--environment, --parents or --dominance."
            )
        parents = positions(pedigree.parents_of(ids).ravel(), ids).reshape(-1, 2)
        parents[~np.append(covered, False)[parents]] = -1
        relatives = np.setdiff1d(parents[fold.held], [-1])
        return cls(study, options, replace(fold, relatives=relatives), parents, covered)

    def score(
        self, trait: str, training: str, adjusted: Sequence[AdjustedRecords], models: Mapping[str, Predicted]
    ) -> None:
        count, relatives = len(self.parents), self.fold.relatives
        before, after = np.full((2, len(models), count + 1), np.nan)  # the last is for an unknown parent
        for row, predicted in enumerate(models.values()):
            for table, values in ((before, predicted.of_relatives), (after, predicted.whole_of_relatives)):
                table[row, relatives] = np.nan if values is None else values
        parts = [each.observed(self.fold) for each in adjusted]
        offspring, observed, _ = map(np.concatenate, zip(*parts, strict=True))
        sire, dam = self.parents[offspring].T
        # All models are scored on the same deviations, so a dam counts by the mean of their values.
        deviations = 2 * observed - np.nan_to_num(before.mean(axis=0)[dam])
        numbers = np.bincount(sire + 1, minlength=count + 1)[1:]
        means = np.bincount(sire + 1, deviations, count + 1)[1:] / np.maximum(numbers, 1)
        responses = (each.response.observations for each in adjusted)
        trained = np.unique(np.concatenate([each.animal[self.fold.training(each)] for each in responses]))
        earlier = np.bincount(self.parents[trained, 0] + 1, minlength=count + 1)[1:]
        chosen = numbers >= (self.options.sires or 1)
        chosen[trained] = False
        h2 = mean_of(
            [
                each.h2_in(self.fold, part[0], part[2])
                for each, part in zip(adjusted, parts, strict=True)
                if len(part[0])
            ]
        )
        for name, members in ((YOUNG, chosen & (earlier == 0)), (PROVEN, chosen & (earlier > 0))):
            if not (cells := list(self._cells(np.flatnonzero(members), means, before))):
                continue
            scored = all_scored(cells, self.options.bootstrap, np.random.default_rng([self.options.seed, 2]))
            for row, model in enumerate(models):
                where: Row = {"model": model, "trait": trait, "training": training, SIRES: name}
                further = [self._figures(cell, trait, row, after[row], numbers, h2) for cell in cells]
                self.rows += [
                    where | each for each in metrics.metric_rows(scored, row, further) if each["fold"] == MEAN
                ]
                self.predictions += [
                    {"id": self.study.columns.ids[cell.animals], **where, "population": cell.population}
                    | {"offspring": numbers[cell.animals], "earlier_offspring": earlier[cell.animals]}
                    | {"observed": cell.observed, "predicted": cell.predicted[row]}
                    | {"later_value": after[row, cell.animals]}
                    for cell in cells
                ]

    def _cells(self, sires: Integers, observed: Floats, predicted: Floats) -> Iterator[Cell]:
        columns, groups = self.study.columns, self.study.group_codes
        sires = sires[np.argsort(columns.ids[sires])]
        for name in levels_of(columns.population)[0].tolist() or [""]:
            if len(members := sires[columns.population[sires] == name]):
                cell = Cell(name or ALL, self.fold.name, 0, observed[members], predicted[:, members], members)
                yield cell if groups is None else replace(cell, groups=groups[members])

    def _figures(
        self, cell: Cell, trait: str, model: int, later: Floats, numbers: Integers, h2: float
    ) -> Row:
        row: Row = dict(lr_statistics(cell, cell.predicted[model], later[cell.animals], np.nan))
        if h2 > 0 and self.study.specs[model].additive:
            offspring = numbers[cell.animals]
            reliability = 1 / np.mean(1 + (4 - h2) / h2 / offspring)  # of a half-sib mean
            row["accuracy"] = correlations(cell)[model] / np.sqrt(reliability)
        if (truth := self.study.truths.get(trait)) is not None:
            row["truth_correlation"] = correlations(replace(cell, observed=truth[cell.animals]))[model]
        return row

    def verdict(self, trait: str, training: str) -> str:
        """A sentence for young sires and one for proven ones, with each model's correlation."""
        suffix, text = "_within" if self.study.groups else "", ""
        for name in (YOUNG, PROVEN):
            wanted = {"trait": trait, "training": training, "population": ALL, SIRES: name}
            rows = [row for row in self.rows if wanted.items() <= row.items()]
            figures = [
                f"{row[f'correlation{suffix}']:.2f} ± {row[f'correlation{suffix}_se']:.2f} ({row['model']})"
                for row in rows
                if not np.isnan(row[f"correlation{suffix}"])
            ]
            if figures:
                text += (
                    f" The values of {rows[0]['n']:,} {name} sires correlate with their later offspring's "
                    f"records by {', '.join(figures)}{' within groups' * bool(suffix)}."
                )
        return text or (
            f" Under {FEWEST} sires without a record of their own have {self.options.sires} held-out "
            "offspring and can be compared, so none is scored."
        )

    def write(self, run: Run) -> None:
        run.write(SIRES, from_rows(self.rows, COLUMNS))
        if self.predictions:
            run.write(SIRE_PREDICTIONS, stacked(self.predictions))
