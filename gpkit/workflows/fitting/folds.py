"""The folds and training sets that the flags of validate ask for."""

from dataclasses import replace

import numpy as np

from gpkit.data.labels import repeated, texts
from gpkit.numerics.arrays import Flags, Texts
from gpkit.runtime.errors import InputError
from gpkit.validation import schemes
from gpkit.validation.replay import replay
from gpkit.validation.schemes import Fold
from gpkit.validation.scores import LEAVE_ONE_OUT
from gpkit.validation.tested_parents import parent_folds
from gpkit.workflows.fitting.hybrid_classes import parents_of_crosses
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.validation import ValidateOptions

FOLDS = 5
UNUSED_BY_CV: dict[str | None, set[str]] = {
    "cv2": {"group"},
    "cv0": {"group", "kfold", "repeats"},
    "parents": {"group"},
}


def refuse_unused(options: ValidateOptions) -> None:
    if bool(options.replay) != bool(options.dates):
        raise InputError("--replay DATE and --dates COLUMN go together. Give both.")
    if options.sires and not (options.holdout or options.replay):
        raise InputError("--sires looks forward in time. Give --holdout or --replay.")
    if options.replay and options.cv:
        raise InputError("--cv is a scheme of its own. It does not go with --replay.")
    if options.given & {"repeats", "group"} and (
        options.folds or options.holdout or options.loo or options.replay
    ):
        raise InputError("--repeats and --group go with --kfold.")
    if options.cv and (options.folds or options.holdout or options.loo):
        raise InputError("--cv is a scheme of its own. It does not go with --folds, --holdout or --loo.")
    if unused := options.given & UNUSED_BY_CV.get(options.cv, set()):
        raise InputError(f"--{min(unused)} has no effect with --cv {options.cv}.")
    if options.cv == "parents" and not options.parents:
        raise InputError("--cv parents is for hybrids. Name the columns of their parents with --parents.")
    if options.training and not options.population:
        raise InputError("--training chooses among populations. Give --population COLUMN.")


def chosen_folds(options: ValidateOptions, study: Study, recorded: Flags) -> tuple[list[Fold], str]:
    """The folds, and the scheme in words."""
    ids = study.columns.ids
    records = study.columns.records
    # With --parents or without IDs, the individuals of one cross are its plots, and otherwise full sibs.
    are_plots = _is_of_crosses(study) and bool(options.parents or not records.id_column)
    if options.loo and are_plots and repeated(_crosses(study)[recorded]).any():
        raise InputError(
            "--loo would train on a cross's other plots. Name the column of crosses with --id, "
            "or use --kfold."
        )
    if options.loo:
        return [Fold(LEAVE_ONE_OUT, recorded)], "leave-one-out, at the variances of all records"
    if options.replay:
        earlier = replay(options.replay, options.dates, records, study.traits, len(recorded))
        return [earlier], f"replaying the evaluation of {options.replay}"
    if options.holdout:
        is_trial = bool(options.environment or study.specs[0].environment)
        fold = schemes.holdout(options.holdout, records, study.traits, len(recorded), is_trial)
        return [fold], f"holding out {'the plots of ' * fold.rows_only}{options.holdout}"
    if options.folds:
        folds = schemes.given_folds(records.attributes.labels(options.folds, ids), recorded, options.folds)
        return folds, f"the {len(folds)} folds in the column {options.folds}"
    if options.cv == "cv0":
        return schemes.environment_folds(study.traits, len(recorded)), "each environment in turn (cv0)"
    count = options.kfold or FOLDS
    rng = np.random.default_rng(options.seed)
    if options.parents and (options.cv == "parents" or not (options.cv or options.kfold or options.group)):
        parents, individual = parents_of_crosses(study), study.columns.individual
        folds = parent_folds(parents, individual, recorded, count, options.repeats, rng)
        repeats = f", repeated {options.repeats} times" if options.repeats > 1 else ""
        return folds, f"{count} folds of parents and crosses{repeats}"
    scheme = f"{count} random folds"
    groups = None
    if options.group:
        groups = study.labels(options.group)
        scheme += f" of whole {options.group} groups"
    elif _is_of_crosses(study) and options.cv != "cv2":
        groups = _crosses(study)
        scheme += " of whole crosses"
    if options.repeats > 1:
        scheme += f", repeated {options.repeats} times"
    if options.cv == "cv2":
        entries = _crosses(study) if are_plots else ids
        folds = schemes.gap_folds(study.traits, entries, recorded, count, options.repeats, rng)
        return folds, f"{scheme}, each with gaps in tested lines (cv2)"
    if study.specs[0].environment:
        scheme += f", each with new {'hybrids' if options.parents else 'lines'} (cv1)"
    folds = schemes.random_folds(ids, study.columns.population, recorded, count, options.repeats, groups, rng)
    return folds, scheme


def _is_of_crosses(study: Study) -> bool:
    """Whether the model's values are the parents', so that several recorded individuals may share a cross."""
    spec = study.specs[0]
    parents = {column for part in spec.related for column in part.effects[0]}
    return not spec.on_ids and (len(parents) > 1 or not spec.id_column)


def _crosses(study: Study) -> Texts:
    """Each individual's cross, as its parents' names, so that a cross's plots can stay in one fold."""
    columns = study.columns
    named = dict.fromkeys(column for part in study.specs[0].related for column in part.effects[0])
    parents = np.column_stack([columns.level_names(column) for column in named])[columns.recorded]
    crosses = texts([""] * len(columns.ids))
    crosses[columns.individual[columns.recorded]] = ["\t".join(sorted(pair)) for pair in parents]
    return crosses


def training_sets(
    options: ValidateOptions, study: Study, recorded: Flags, checks: Flags
) -> list[schemes.TrainingSet]:
    """The training sets of --training. A trial's checks that have no population are in every set."""
    unplaced = checks.copy()
    unplaced[: len(study.cohort.ids)] &= study.cohort.population == ""
    sets = schemes.training_sets(options.training, study.columns.population, recorded)
    return [replace(training, members=training.members | unplaced) for training in sets]
