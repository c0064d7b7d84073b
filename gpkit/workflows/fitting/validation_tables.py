"""The scores of a finished validation, and the tables and verdicts that validate writes from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Flags
from gpkit.reports import metrics
from gpkit.reports.columns import by_column, from_rows, stacked
from gpkit.reports.fits import PARAMETER_COLUMNS
from gpkit.reports.metrics import MEAN, Row
from gpkit.reports.overview import Overview
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import step
from gpkit.validation import schemes
from gpkit.validation.category_scores import calibration_rows
from gpkit.validation.held_out import (
    AdjustedRecords,
    Key,
    Predicted,
)
from gpkit.validation.schemes import ALL, Fold
from gpkit.validation.scores import Cell, all_scored, correlations, lr_statistics
from gpkit.workflows.fitting.auto_nested import Nested
from gpkit.workflows.fitting.fold_cells import held_cells
from gpkit.workflows.fitting.hybrid_classes import TESTED_PARENTS, HybridClasses
from gpkit.workflows.fitting.sires import Sires
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.validation import ValidateOptions
from gpkit.workflows.run import Run

CONFOUNDED = 0.25  # the share of the predictions' variance that a fixed factor may explain unremarked


@dataclass(frozen=True)
class ModelOutcome:
    """The predictions, criteria and parameters that are kept of one model's fits."""

    predictions: dict[Key, Predicted]
    criteria: list[Row]
    parameters: list[tuple[object, ...]]


@dataclass(frozen=True)
class Validation:
    study: Study
    folds: list[Fold]
    adjusted: dict[str, list[AdjustedRecords]]  # by trait
    outcomes: dict[str, ModelOutcome]  # by label
    covered: Flags  # the individuals that every model predicts, and which alone are scored
    classes: HybridClasses | None
    sires: Sires | None = None
    nested: Nested | None = None  # the choices of auto


def write_validation(
    validation: Validation, sets: list[schemes.TrainingSet], options: ValidateOptions, run: Run
) -> None:
    study = validation.study
    rows: list[Row] = []
    pairs: list[Row] = []
    predictions: list[Row] = []
    calibration: list[Row] = []
    with step("Bootstrap", len(study.traits) * len(sets)) as advance:
        for trait, training in product(validation.adjusted, sets):
            more_rows, more_pairs, more_predictions = _scores(validation, trait, training.name, options)
            rows += more_rows
            pairs += more_pairs
            predictions += more_predictions
            calibration += _calibration(validation, trait, training.name)
            advance()
    fullest = sets[-1].name
    means = _overall(rows, fullest)
    verdicts = {}
    for trait in validation.adjusted:
        verdict = metrics.verdict(
            f"{trait}, trained on {fullest}" if options.training else trait,
            [row for row in means if row["trait"] == trait],
            [row for row in _overall(pairs, fullest) if row["trait"] == trait],
            bool(study.groups),
        )
        verdict += validation.classes.verdict(trait) if validation.classes else ""
        verdict += validation.sires.verdict(trait, fullest) if validation.sires else ""
        verdict += validation.nested.verdict(trait, fullest) if validation.nested else ""
        verdicts[trait] = verdict + _confounding(validation, trait, fullest)
    held = np.any([fold.held for fold in validation.folds], axis=0)
    one_record = np.ones(1, int)
    run.summary["validation"] |= {
        "held_out": int(held[validation.covered].sum()),
        "h2": {
            trait: np.mean(
                [records.fit.variances.heritability(records.response.name).value for records in responses]
            )
            for trait, responses in validation.adjusted.items()
        },
        "h2_within": {
            trait: np.mean([records.h2(one_record) for records in responses])
            for trait, responses in validation.adjusted.items()
        },
        "verdicts": verdicts,
    }
    run.write("predictions", stacked(predictions))
    run.write("comparison", from_rows(pairs, metrics.COMPARISON_COLUMNS))
    criteria = [row for outcome in validation.outcomes.values() for row in outcome.criteria]
    parameters = [row for outcome in validation.outcomes.values() for row in outcome.parameters]
    run.write("criteria", from_rows(criteria, list(criteria[0])))
    run.write("parameters", by_column(parameters, ("model", *PARAMETER_COLUMNS)))
    run.write_findings()
    further = ["environment"] if study.specs[0].environment else []
    if calibration:
        further += metrics.CATEGORY_COLUMNS
        run.write("calibration", from_rows(calibration, list(calibration[0])))
    run.write("metrics", from_rows(rows, (*metrics.METRIC_COLUMNS, *further)))
    if validation.classes:
        validation.classes.write(run)
    if validation.sires:
        validation.sires.write(run)
    run.write_page()
    scheme = run.summary["validation"]["scheme"]
    figures = ["correlation", "correlation_se", "accuracy", "slope"]
    if study.groups:
        figures = ["correlation_within", "correlation_within_se", "accuracy", "slope_within", "correlation"]
    shown = ["trait", "model", "n", *figures, *(["auc", "calibration_slope"] if calibration else [])]
    run.show(Overview(f"Validation by {scheme}", from_rows(means, shown), "\n".join(verdicts.values())))


def _overall(rows: list[Row], training: str) -> list[Row]:
    """One training set's rows of means over all populations, folds and environments."""
    wanted = {"training": training, "population": ALL, "fold": MEAN, "environment": ALL}
    return [row for row in rows if all(row.get(name, value) == value for name, value in wanted.items())]


def _confounding(validation: Validation, trait: str, training: str) -> str:
    """A caution for each fixed factor by which the predictions differ much.

    Between its levels the adjusted records hold only the additive fit's values, which flatters any model.
    """
    cells = [cell for cell, _ in _cells(validation, trait, training)]
    shares = validation.adjusted[trait][0].shares_between_levels(cells)
    advice = "If its levels are lines or breeds, give it as --population. If they are times, use --holdout."
    return "".join(
        f" The predictions differ much by {name}, a fixed effect, which flatters these figures. " + advice
        for name, share in shares.items()
        if share > CONFOUNDED
    )


def _scores(
    validation: Validation, trait: str, training: str, options: ValidateOptions
) -> tuple[list[Row], list[Row], list[Row]]:
    """The rows of the metrics and the comparisons, and the tables of predictions."""
    names = list(validation.outcomes)
    rng = np.random.default_rng([options.seed, 1])
    parts = list(_cells(validation, trait, training))
    if not parts:
        raise InputError(f"No held-out individual has a record of {trait}.")
    cells = all_scored([cell for cell, _ in parts], options.bootstrap, rng)
    if validation.classes:
        validation.classes.score(trait, [cell for cell, _ in parts], options.bootstrap, rng)
    if validation.sires:
        key = trait, training, validation.sires.fold.name
        models = {name: outcome.predictions[key] for name, outcome in validation.outcomes.items()}
        validation.sires.score(trait, training, validation.adjusted[trait], models)
    where = {"trait": trait, "training": training}
    rows: list[Row] = []
    predictions: list[Row] = []
    for model, name in enumerate(names):
        further = [by_model[model] for _, by_model in parts]
        rows += [{"model": name, **where, **row} for row in metrics.metric_rows(cells, model, further)]
        for cell, _ in parts:
            table: Row = {"id": validation.study.columns.ids[cell.animals], "model": name, **where}
            table |= {"population": cell.population, "fold": cell.fold}
            table |= {"observed": cell.observed, "predicted": cell.predicted[model]}
            if cell.environment:
                table["environment"] = cell.environment
            if groups := validation.study.groups:
                table["group"] = groups.labels[cell.animals]
            if validation.classes:
                table[TESTED_PARENTS] = validation.classes.of_cell(trait, cell)
            predictions.append(table)
    return rows, [where | row for row in metrics.comparison_rows(cells, names)], predictions


def _calibration(validation: Validation, trait: str, training: str) -> Iterator[Row]:
    """The rows of .calibration.tsv, if the trait is categorical."""
    if not validation.adjusted[trait][0].has_categories:
        return
    cells = [further for _, further in _cells(validation, trait, training)]
    for name, of_model in zip(validation.outcomes, zip(*cells, strict=True), strict=True):
        if held := [row["categories"] for row in of_model if "categories" in row]:
            where: Row = {"model": name, "trait": trait, "training": training}
            yield from (where | row for row in calibration_rows(held))


def _cells(validation: Validation, trait: str, training: str) -> Iterator[tuple[Cell, list[Row]]]:
    """The cells of a trait, each with every model's accuracy, LR statistics and truth correlation."""
    study = validation.study
    truth = study.truths.get(trait)
    by_model = [outcome.predictions for outcome in validation.outcomes.values()]
    for cell, name, adjusted, fold, records, found, places in held_cells(
        study, validation.adjusted[trait], validation.folds, by_model, validation.covered, training
    ):
        h2 = adjusted.h2_in(fold, cell.animals, records)
        further: list[Row] = [{"note": predicted.why_none} for predicted in found]
        for row, spec, r in zip(further, study.specs, correlations(cell), strict=True):
            if predicts_breeding_values(spec) and h2 > 0:
                row["accuracy"] = r / np.sqrt(h2)
        if truth is not None:
            for row, r in zip(
                further, correlations(replace(cell, observed=truth[cell.animals])), strict=True
            ):
                row["truth_correlation"] = r
        for row, predicted, values in zip(further, found, cell.predicted, strict=True):
            if predicted.whole is not None:
                variance = predicted.genetic_variances.get(name, np.nan)
                row |= lr_statistics(cell, values, predicted.whole[places], variance)
        for row, held in zip(further, adjusted.categories(fold, cell), strict=False):
            if held.can_be_scored:
                row |= {"categories": held, **held.figures()}
        yield cell, further


def predicts_breeding_values(spec: ModelSpec) -> bool:
    """Whether offspring inherit all of the model's predictions, so that those have an accuracy."""
    return spec.additive and not spec.predicts_total
