"""gpkit validate"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gpkit.analysis import schemes
from gpkit.analysis.evaluator import Evaluator
from gpkit.analysis.planning import Purpose
from gpkit.analysis.schemes import ALL, Fold
from gpkit.analysis.scores import Cell, all_scored, correlation, lr_statistics
from gpkit.analysis.validation import LEAVE_ONE_OUT, Key, ModelRun, Predicted, Yardstick
from gpkit.data.labels import levels_of
from gpkit.model.result import Fit
from gpkit.model.spec import GXE, MODELS, Model
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Flags, Texts
from gpkit.reports import metrics
from gpkit.reports.columns import by_column, from_rows, stacked
from gpkit.reports.fits import PARAMETER_COLUMNS, parameter_rows
from gpkit.reports.metrics import MEAN, Row
from gpkit.reports.overview import Overview
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log, muted, step
from gpkit.workflows.model_settings import models_of
from gpkit.workflows.options.validation import ValidateOptions
from gpkit.workflows.run import PAGE, Run
from gpkit.workflows.study import Study, read_study
from gpkit.workflows.study_plan import planned, show_plans

TABLES = ("metrics", "predictions", "comparison", "criteria", "parameters", "qc")
OUTPUTS = (*(f".{name}.tsv" for name in TABLES), PAGE)
FOLDS = 5
CONFOUNDED = 0.25  # of the predictions' variance


@dataclass(frozen=True)
class Outcome:
    """What is kept of one model's fits."""

    predictions: dict[Key, Predicted]
    criteria: list[Row]
    parameters: list[tuple[object, ...]]


@dataclass(frozen=True)
class Validation:
    study: Study
    folds: list[Fold]
    yardsticks: dict[str, list[Yardstick]]  # by trait
    outcomes: dict[Model, Outcome]
    covered: int  # the first animals, which every model predicts, and which alone are scored


def work(options: ValidateOptions, run: Run) -> None:
    _refuse_unused(options)
    models = models_of(list(dict.fromkeys(options.model)), options, folds_by_parents=bool(options.group))
    column = options.holdout and schemes.holdout_column(options.holdout)
    study = read_study(options, run, models, (options.folds, options.group, column))
    environments = [name for own in study.traits if own.environment for name in own.environment.levels]
    if ALL in study.cohort.animals.population or {ALL, MEAN} & set(environments):
        raise InputError(
            f"The summary's rows are named '{ALL}' and '{MEAN}'. Rename that population or environment."
        )
    recorded = np.isin(np.arange(len(study.cohort.ids)), np.concatenate([own.animal for own in study.traits]))
    checks = bool(options.environment) & (
        np.arange(len(recorded)) >= min(map(study.relations.covered, models))
    )
    recorded &= ~checks
    folds, scheme = _folds(options, study, recorded)
    sets = schemes.training_sets(options.training, study.cohort.animals.population, recorded)
    unplaced = checks & (study.cohort.animals.population == "")
    sets = [replace(own, members=own.members | unplaced) for own in sets]
    purpose = Purpose(validates=True, rounds=len(folds) * len(sets) + 1, leave_one_out=options.loo)
    study, variances = replace(study, purpose=purpose), study.variances_for(models)
    if options.dry_run:
        return show_plans(study, variances, run)
    study = planned(study, variances, run)
    log.info("Validating by %s", scheme)
    run.summary["validation"] = {
        "scheme": scheme,
        "models": [own.label for own in models],
        "not_additive": [own.label for own in models if not own.scored_is_additive],
        "at_given_variances": [own.label for own in models if variances[own]],
        "training": [own.name for own in sets],
    }
    _report(_fitted(study, variances, folds, sets), sets, options, run)


def _report(
    validation: Validation, sets: list[schemes.TrainingSet], options: ValidateOptions, run: Run
) -> None:
    study, folds = validation.study, validation.folds
    rows, pairs, predictions = list[Row](), list[Row](), list[Row]()
    with step("Bootstrap", len(study.traits) * len(sets)) as advance:
        for trait, training in product(validation.yardsticks, sets):
            own_rows, own_pairs, table = _scores(validation, trait, training.name, options)
            rows, pairs, predictions = rows + own_rows, pairs + own_pairs, predictions + table
            advance()
    overall = {"training": sets[-1].name, "population": ALL, "fold": MEAN, "environment": ALL}
    means, compared = (
        [row for row in own if all(row.get(name, value) == value for name, value in overall.items())]
        for own in (rows, pairs)
    )
    verdicts = {
        trait: metrics.verdict(
            trait + f", trained on {sets[-1].name}" * bool(options.training),
            *([row for row in own if row["trait"] == trait] for own in (means, compared)),
        )
        + _confounding(validation, trait, sets[-1].name)
        for trait in validation.yardsticks
    }
    run.summary["validation"] |= {
        "held_out": int(np.any([fold.held for fold in folds], axis=0)[: validation.covered].sum()),
        "h2": {
            trait: np.mean([own.h2(np.ones(1, int)) for own in each])
            for trait, each in validation.yardsticks.items()
        },
        "verdicts": verdicts,
    }
    run.write("predictions", stacked(predictions))
    run.write("comparison", from_rows(pairs, metrics.COMPARISON_COLUMNS))
    criteria = [row for own in validation.outcomes.values() for row in own.criteria]
    parameters = [row for own in validation.outcomes.values() for row in own.parameters]
    run.write("criteria", from_rows(criteria, list(criteria[0])))
    run.write("parameters", by_column(parameters, ("model", *PARAMETER_COLUMNS)))
    run.write_findings()
    run.write(
        "metrics",
        from_rows(rows, (*metrics.METRIC_COLUMNS, *["environment"] * bool(options.environment))),
    )
    run.write_page()
    scheme = run.summary["validation"]["scheme"]
    shown = ("trait", "model", "n", "correlation", "correlation_se", "accuracy", "slope")
    run.show(Overview(f"Validation by {scheme}", from_rows(means, shown), "\n".join(verdicts.values())))


def _refuse_unused(options: ValidateOptions) -> None:
    if options.given & {"repeats", "group"} and (options.folds or options.holdout or options.loo):
        raise InputError("--repeats and --group go with --kfold.")
    if options.cv and not options.environment:
        raise InputError("--cv is for trials. Give --environment COLUMN.")
    if options.cv and (options.folds or options.holdout or options.loo):
        raise InputError("--cv is a scheme of its own. It does not go with --folds, --holdout or --loo.")
    for name in sorted(
        options.given & {"cv2": {"group"}, "cv0": {"group", "kfold", "repeats"}}.get(options.cv or "", set())
    ):
        raise InputError(f"--{name} has no effect with --cv {options.cv}.")
    if options.loo and options.unknown_parents:
        raise InputError("--loo has no closed form with --unknown-parents. Use --kfold.")
    if options.training and not options.population:
        raise InputError("--training chooses among populations. Give --population COLUMN.")


def _folds(options: ValidateOptions, study: Study, recorded: Flags) -> tuple[list[Fold], str]:
    """With the scheme in words."""
    animals, attributes = study.cohort.animals, study.records.attributes
    if options.loo:
        return [Fold(LEAVE_ONE_OUT, recorded)], "leave-one-out, at the variances of all records"
    if options.holdout:
        fold = schemes.holdout(options.holdout, study.records, study.traits, len(recorded))
        return [fold], f"holding out {options.holdout}"
    if options.folds:
        folds = schemes.given_folds(attributes.labels(options.folds, animals.ids), recorded, options.folds)
        return folds, f"the {len(folds)} folds in the column {options.folds}"
    if options.cv == "cv0":
        return schemes.environment_folds(study.traits, len(recorded)), "each environment in turn (cv0)"
    count, rng = options.kfold or FOLDS, np.random.default_rng(options.seed)
    groups = _groups(options.group, study) if options.group else None
    scheme = f"{count} random folds" + (f" of whole {options.group} groups" if options.group else "")
    scheme += f", repeated {options.repeats} times" if options.repeats > 1 else ""
    if options.cv == "cv2":
        lines = int(np.flatnonzero(recorded)[-1]) + 1
        folds = schemes.gap_folds(study.traits, animals, lines, count, options.repeats, rng)
        return folds, f"{scheme}, each with gaps in tested lines (cv2)"
    scheme += ", each with new lines (cv1)" * bool(options.environment)
    return schemes.random_folds(animals, recorded, count, options.repeats, groups, rng), scheme


def _groups(column: str, study: Study) -> Texts:
    ids, pedigree, parents = study.cohort.ids, study.relations.pedigree, ("sire", "dam")
    if pedigree and column.casefold() in parents and not study.records.has(column):
        return pedigree.parents_of(ids)[:, parents.index(column.casefold())]
    return study.records.attributes.labels(column, ids)


def _fitted(
    study: Study, variances: dict[Model, Given | None], folds: list[Fold], sets: list[schemes.TrainingSet]
) -> Validation:
    plain, covered = _plain_model(study, list(variances)), min(map(study.relations.covered, variances))
    outcomes, yardsticks = {}, None
    with step("Validation", len(variances) * len(folds) * len(sets)) as advance:
        for model, given in sorted(variances.items(), key=lambda own: own[0] != plain):
            log.info("Validating %s%s", model.label, " at the given variances" * bool(given))
            own = ModelRun(study.evaluator(model, given), given, advance, covered)
            own.run(folds, sets)
            on_all_records = len(folds) > 1 or (
                folds[0].name == LEAVE_ONE_OUT and own.has_all_lines(sets[-1])
            )
            fits = _on_all_records(own.evaluator, given) if len(folds) > 1 else own.fullest
            outcomes[model] = Outcome(
                own.predictions,
                criteria=[metrics.criterion_row(fit, model.label) for fit in fits],
                parameters=[(model.label, *row) for fit in fits for row in parameter_rows(fit, given)],
            )
            if model == plain:
                yardsticks = fits if on_all_records else _on_all_records(own.evaluator, given)
            del own
        yardsticks = yardsticks or _yardsticks(study, plain)
    by_trait = {fit.traits[0]: [Yardstick(fit, own) for own in fit.responses] for fit in yardsticks}
    return Validation(study, folds, by_trait, {own: outcomes[own] for own in variances}, covered)


def _plain_model(study: Study, models: list[Model]) -> Model:
    """The additive model whose fit to all records corrects them for fixed effects, and gives h2."""
    name = "pblup" if any(own.named.on_pedigree for own in models) or not study.relations.genomic else "gblup"
    name = name if study.relations.genomic or study.relations.pedigree else "independent"
    plain = Model(name, MODELS[name], polygenic="independent" if study.options.error_variance else None)
    plain = replace(plain, gxe=GXE[0] if study.options.environment else None)
    # The matrix-free solver has no polygenic part.
    return plain if study.planner(plain, study.given).best else replace(plain, polygenic=None)


def _yardsticks(study: Study, plain: Model) -> list[Fit]:
    if study.given and plain.named.on_pedigree:  # a pedigree may be too large for REML
        with suppress(InputError):
            return _on_all_records(study.evaluator(plain, study.given), study.given)
    return _on_all_records(study.evaluator(plain, None), None)


def _on_all_records(evaluator: Evaluator, given: Given | None) -> list[Fit]:
    with muted():
        return [
            replace(fit, predictors={}, solved={})
            for own in evaluator.evaluate(evaluator.traits, given)
            for fit in own.fits
        ]


def _confounding(validation: Validation, trait: str, training: str) -> str:
    """Between the levels of a fixed factor, corrected records hold only the additive fit's own values."""
    cells = [cell for cell, _ in _cells(validation, trait, training)]
    shares = validation.yardsticks[trait][0].shares_between_levels(cells)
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
    names, rng = [own.label for own in validation.outcomes], np.random.default_rng([options.seed, 1])
    parts = list(_cells(validation, trait, training))
    if not parts:
        raise InputError(f"No held-out animal has a record of {trait}.")
    cells = all_scored([cell for cell, _ in parts], options.bootstrap, rng)
    where, rows, predictions = {"trait": trait, "training": training}, list[Row](), []
    for place, name in enumerate(names):
        further = [own[place] for _, own in parts]
        rows += [{"model": name, **where, **row} for row in metrics.metric_rows(cells, place, further)]
        for cell, _ in parts:
            table = {"id": validation.study.cohort.ids[cell.animals], "model": name, **where}
            table |= {"population": cell.population, "fold": cell.fold}
            table |= {"observed": cell.observed, "predicted": cell.predicted[place]}
            predictions.append(table | ({"environment": cell.environment} if cell.environment else {}))
    return rows, [where | row for row in metrics.comparison_rows(cells, names)], predictions


def _cells(validation: Validation, trait: str, training: str) -> Iterator[tuple[Cell, list[Row]]]:
    """Each with every model's figures that need more than the cell holds."""
    study = validation.study
    population, truth = study.cohort.animals.population, study.truths.get(trait)
    names = levels_of(population)[0].tolist() or [""]
    predictions = [own.predictions for own in validation.outcomes.values()]
    for name, yardstick, fold in product(names, validation.yardsticks[trait], validation.folds):
        animals, observed, records = yardstick.observed(fold)
        own = np.flatnonzero((population[animals] == name) & (animals < validation.covered))
        if not len(own):
            continue
        own, response = own[np.argsort(study.cohort.ids[animals[own]])], yardstick.response.observations
        places, h2 = np.searchsorted(np.flatnonzero(fold.held), animals[own]), yardstick.h2(records[own])
        found = [  # an environment that did not train gets the mean over those that did
            each.get((response.name, training, fold.name)) or each[trait, training, fold.name]
            for each in predictions
        ]
        table = np.array([each.values[places] for each in found])
        cell = Cell(name or ALL, fold.name, fold.repeat, observed[own], table, animals[own], response.level)
        further = []
        for model, predicted, values in zip(validation.outcomes, found, table, strict=True):
            row: Row = {"note": predicted.why_none}
            if model.scored_is_additive and h2 > 0:
                row["accuracy"] = correlation(values, cell.observed) / np.sqrt(h2)
            if truth is not None:
                row["truth_correlation"] = correlation(values, truth[cell.animals])
            if predicted.whole is not None:
                variance = predicted.genetic_variances.get(name, np.nan)
                row |= lr_statistics(values, predicted.whole[places], variance)
            further.append(row)
        yield cell, further
