"""gpkit validate: how well each model predicts records that it was not fitted to."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.given import Given
from gpkit.model.named import AUTO_MODEL, PLAIN_MODEL
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Flags
from gpkit.reports import metrics
from gpkit.reports.fits import parameter_rows
from gpkit.reports.metrics import MEAN
from gpkit.runtime.errors import InputError
from gpkit.runtime.outputs import PAGE
from gpkit.runtime.progress import log, step
from gpkit.solvers.solution import Solution
from gpkit.validation import schemes
from gpkit.validation.held_out import (
    ModelRun,
)
from gpkit.validation.replay import date_columns
from gpkit.validation.schemes import ALL, Fold
from gpkit.validation.scores import LEAVE_ONE_OUT
from gpkit.workflows.fitting.auto_nested import Nested
from gpkit.workflows.fitting.fold_cells import additive_model, adjusted_records, fits_of, testable
from gpkit.workflows.fitting.folds import chosen_folds, refuse_unused, training_sets
from gpkit.workflows.fitting.hybrid_classes import TESTED_PARENTS, HybridClasses
from gpkit.workflows.fitting.mixture_terms import warn_of_learned_weights
from gpkit.workflows.fitting.sires import SIRE_PREDICTIONS, SIRES, Sires
from gpkit.workflows.fitting.study import Study, read_study
from gpkit.workflows.fitting.study_plan import planned, show_plans
from gpkit.workflows.fitting.validation_tables import (
    ModelOutcome,
    Validation,
    predicts_breeding_values,
    write_validation,
)
from gpkit.workflows.options.validation import ValidateOptions
from gpkit.workflows.run import Run

TABLES = (
    "metrics",
    "predictions",
    "comparison",
    "criteria",
    "parameters",
    "calibration",
    TESTED_PARENTS,
    SIRES,
    SIRE_PREDICTIONS,
    "qc",
)
OUTPUTS = (*(f".{name}.tsv" for name in TABLES), PAGE)


def work(options: ValidateOptions, run: Run) -> None:
    refuse_unused(options)
    holdout = schemes.holdout_column(options.holdout) if options.holdout else None
    study = read_study(
        options,
        run,
        list(dict.fromkeys(options.model)),
        (options.folds, holdout, *date_columns(options.dates).values()),
        options.group,
    )
    specs = study.specs
    _refuse_unscorable(study, options)
    warn_of_learned_weights(specs)
    covered = np.all([study.evaluator(spec, study.given).covered for spec in specs], axis=0)
    checks = ~covered & study.columns.checks  # these checks are in every training set
    recorded = testable(study, covered)
    folds, scheme = chosen_folds(options, study, recorded)
    sires = Sires.of(study, options, folds[0], covered) if options.sires else None
    folds = [sires.fold] if sires else folds
    sets = training_sets(options, study, recorded, checks)
    rounds = len(folds) * len(sets) + 1
    evaluators = _with_variances([study.evaluator(spec, study.given, rounds) for spec in specs], study.given)
    nested = Nested.of(study, options, folds, sets) if AUTO_MODEL in options.model else None
    evaluators += nested.to_plan() if nested else []
    if options.dry_run:
        show_plans(evaluators, run, options.loo)
        return
    evaluators = planned(evaluators, run, options.loo)
    if nested:
        nested.follow(evaluators[len(specs) :])
        del evaluators[len(specs) :]
    log.info("Validating by %s", scheme)
    run.summary["validation"] = {
        "scheme": scheme,
        "models": [spec.label for spec in specs],
        "at_given_variances": [evaluator.spec.label for evaluator in evaluators if evaluator.given],
        "training": [training.name for training in sets],
    }
    validation = replace(_fitted(study, evaluators, folds, sets, covered), sires=sires)
    if nested:
        validation = _with_choices(validation, nested)
        run.summary["validation"][AUTO_MODEL] = nested.entries()
    specs = validation.study.specs
    run.summary["validation"]["not_additive"] = [
        spec.label for spec in specs if not predicts_breeding_values(spec)
    ]
    write_validation(validation, sets, options, run)


def _with_choices(validation: Validation, nested: Nested) -> Validation:
    """The validation with auto's chosen blends in place of the GBLUP that it was fitted as so far.

    The criteria and parameters stay GBLUP's, under that name.
    """
    outcomes = validation.outcomes
    plain, is_new = outcomes[AUTO_MODEL], PLAIN_MODEL not in outcomes
    made = {name: outcome.predictions for name, outcome in outcomes.items()} | {
        PLAIN_MODEL: plain.predictions
    }
    auto = ModelOutcome(
        nested.predictions(made),
        criteria=[row | {"model": PLAIN_MODEL} for row in plain.criteria if is_new],
        parameters=[(PLAIN_MODEL, *row[1:]) for row in plain.parameters if is_new],
    )
    study = replace(validation.study, specs=list(map(nested.as_chosen, validation.study.specs)))
    return replace(validation, study=study, outcomes=outcomes | {AUTO_MODEL: auto}, nested=nested)


def _with_variances(evaluators: list[Evaluator], given: Given | None) -> list[Evaluator]:
    """The evaluators, with --variances kept only by those that can use them.

    If none can, the first says what it lacks.
    """
    if not given:
        return evaluators
    users = evaluators
    if len(evaluators) > 1:
        users = [evaluator for evaluator in evaluators if evaluator.can_use(given)] or evaluators
    given.check([model for evaluator in users for model in evaluator.models])
    return [evaluator if evaluator in users else replace(evaluator, given=None) for evaluator in evaluators]


def _refuse_unscorable(study: Study, options: ValidateOptions) -> None:
    spec = study.specs[0]
    environments = [name for trait in study.traits if trait.environment for name in trait.environment.levels]
    if ALL in study.columns.population or {ALL, MEAN} & set(environments):
        raise InputError(
            f"The summary's rows are named '{ALL}' and '{MEAN}'. Rename that population or environment."
        )
    if options.cv not in (None, "parents") and not (spec.environment or options.environment):
        raise InputError("--cv is for trials. Give --environment COLUMN.")
    if options.loo and spec.markers(spec.traits):
        raise InputError("--loo has no closed form with a marker as a fixed effect. Use --kfold.")
    if options.loo and any(each.mixture for each in study.specs):
        raise InputError("--loo has no closed form for bayesc and bayesr. Use --kfold.")
    if options.loo and AUTO_MODEL in options.model:
        raise InputError("--loo has no closed form for auto, whose training sets each choose. Use --kfold.")
    if options.loo and any(each.parent_groups for each in study.specs):
        raise InputError("--loo has no closed form with --unknown-parents. Use --kfold.")
    if options.formula and not any(term.counts_in for term in spec.random):
        raise InputError(
            "The formula gives individuals no values, so it predicts none. Add a term such as "
            "(1 | genomic(id))."
        )


def _fitted(
    study: Study,
    evaluators: list[Evaluator],
    folds: list[Fold],
    sets: list[schemes.TrainingSet],
    covered: Flags,
) -> Validation:
    """Run every model through the folds. This empties `evaluators`, to free each model's matrices in turn."""
    additive = additive_model(study)
    outcomes = {}
    adjusting: list[Solution] = []  # the additive model's fits to all records
    evaluators.sort(key=lambda evaluator: evaluator.spec != additive)
    with step("Validation", len(evaluators) * len(folds) * len(sets)) as advance:
        while evaluators:
            evaluator = evaluators.pop(0)
            label = evaluator.spec.label
            log.info("Validating %s%s", label, " at the given variances" if evaluator.given else "")
            of_folds = evaluator.for_folds() if len(folds) > 1 else evaluator
            model_run = ModelRun(of_folds, evaluator.given, advance, covered)
            whole = cache(partial(_on_all_records, evaluator))
            model_run.run(folds, sets, meanwhile=whole)
            if len(folds) > 1:
                fits = whole()
                on_all_records = True
            else:
                fits = model_run.fullest
                on_all_records = folds[0].name == LEAVE_ONE_OUT and model_run.has_all_lines(sets[-1])
                on_all_records &= not study.groups  # a fold's fit has no variances within groups
            for choice in filter(None, (fit.gxe for fit in fits)):
                log.info("%s Each training set made its own choice.", choice.reason)
            outcomes[label] = ModelOutcome(
                model_run.predictions,
                criteria=[metrics.criterion_row(fit, label) for fit in fits],
                parameters=[(label, *row) for fit in fits for row in parameter_rows(fit, evaluator.given)],
            )
            if evaluator.spec == additive and not adjusting:
                adjusting = fits if on_all_records else whole()
            del model_run, evaluator, whole
        adjusting = adjusting or _adjusting_fits(study, additive)
    adjusted = adjusted_records(study, adjusting)
    in_order = {spec.label: outcomes[spec.label] for spec in study.specs}
    return Validation(study, folds, adjusted, in_order, covered, HybridClasses.of(study, folds))


def _adjusting_fits(study: Study, additive: ModelSpec) -> list[Solution]:
    if study.given and additive.on_pedigree:  # a pedigree may be too large for REML
        with suppress(InputError):
            return _on_all_records(study.evaluator(additive, study.given, 1))
    return _on_all_records(study.evaluator(additive, None, 1))


def _on_all_records(evaluator: Evaluator) -> list[Solution]:
    return fits_of(evaluator, evaluator.traits)
