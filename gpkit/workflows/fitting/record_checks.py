"""The checks of a trait's records against its model, before any fit."""

from shlex import quote

import numpy as np

from gpkit.data.copied_rows import refuse_copied_rows
from gpkit.data.far_records import refuse_far_records
from gpkit.data.labels import repeated
from gpkit.model.columns import Columns
from gpkit.model.observations import Observations, combined, flag_lone_levels
from gpkit.model.spec import CURVES, Levels, ModelSpec, has
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.fitting.plot_places import check_places
from gpkit.workflows.fitting.second_stage import warn_of_misread_errors, warn_of_unnamed_trials
from gpkit.workflows.fitting.trial_design import warn_of_pooled_trials, warn_of_recurring_blocks
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.run import Run

FEWEST_IN_A_CLASS = 4  # the fewest records in a class of the residual, on average
MANY_LEVELS = 10


def checked_records(
    trait: Observations, spec: ModelSpec, columns: Columns, options: RecordOptions, run: Run
) -> Observations:
    """The trait's records, after the checks for repeated IDs, far records and levels with one record."""
    if not (trait.environment or options.formula or spec.parents):
        _refuse_unexplained_repeats(trait, spec, columns)
    environments = trait.environment.codes if trait.environment else None
    refuse_copied_rows(columns.records.table, trait.trait, trait.rows, environments)
    if not options.keep_outliers:
        _refuse_far_records(trait, spec, columns)
    if spec.residual and not spec.nested:
        classes = len(np.unique(columns.coded(spec.residual)[1][trait.rows]))
        if classes * FEWEST_IN_A_CLASS > len(trait):
            raise InputError(
                f"--residual has {classes:,} classes of {spec.residual} for {len(trait):,} records of "
                f"{trait.trait}, too many to estimate a variance for each. Join them into a few, "
                "or give --weights."
            )
    check_places(trait, spec, columns)
    warn_of_recurring_blocks(trait, spec, columns)
    if trait.environment or spec.parents or run.summary["command"] == "means":
        warn_of_pooled_trials(trait, spec, columns)
    warn_of_unnamed_trials(trait, spec)
    warn_of_misread_errors(trait, spec)
    _report_levels(trait, spec, columns)
    parts = [trait]
    if spec.nested and trait.environment:
        parts = list(trait.split(trait.environment.levels, trait.environment.codes))
    for part in parts:
        flag_lone_levels(part, columns, run.findings)
    return trait


def _report_levels(trait: Observations, spec: ModelSpec, columns: Columns) -> None:
    """Say which numbers a formula takes for a factor, and how many records have no level of a random term."""
    for effect in trait.fixed:
        is_numeric = columns.records.has(effect.name) and columns.records.is_numeric(effect.name)
        if effect.values is None and len(effect.levels) > MANY_LEVELS and is_numeric:
            log.info(
                "%s is a factor of %d levels. linear(%s), or --covariate, fits a slope.",
                effect.name,
                len(effect.levels),
                effect.name,
            )
    parts = (part for term in spec.random if has(term, trait.trait) for part in term.levels)
    named = (spec.id_column, *(spec.parents.columns if spec.parents else ()))
    for column in dict.fromkeys(column for part in parts for column in part.columns if column not in named):
        if empty := int((columns.level_names(column)[trait.rows] == "").sum()):
            log.info(
                "%s records of %s have no %s. They stay, without that effect.",
                f"{empty:,}",
                trait.trait,
                column,
            )


def _refuse_far_records(trait: Observations, spec: ModelSpec, columns: Columns) -> None:
    effects = filter(None, (*trait.fixed, trait.environment))
    factors = {effect.name: effect.codes for effect in effects if effect.values is None}
    if spec.residual:
        factors[spec.residual] = columns.coded(spec.residual)[1][trait.rows]
    variables = [variable for term in spec.fixed_of(trait.trait) for variable in term.variables]
    variables += [term.basis for term in spec.random if term.basis]
    covariates = dict.fromkeys(variable.column for variable in variables if variable.function in CURVES)
    refuse_far_records(columns.records, trait.trait, trait.rows, trait.y, factors, list(covariates))


def _refuse_unexplained_repeats(trait: Observations, spec: ModelSpec, columns: Columns) -> None:
    """Refuse repeated records without a random factor for the animal, since they share more than genes."""
    if not spec.on_pedigree:
        trait = trait.select(~columns.checks[trait.animal])
    again = np.flatnonzero(repeated(trait.animal.tolist()))
    if not len(again):
        return
    animals = len(np.unique(trait.animal))
    for term in spec.random:
        is_on_ids = term.levels == (Levels.of(spec.id_column),) and has(term, trait.trait)
        if is_on_ids or term.levels[0].relationship == "independent":
            return
        if has(term, trait.trait) and not term.kinds:
            codes = combined([columns.level_names(part.columns[0])[trait.rows] for part in term.levels])[1]
            pairs = len(np.unique(codes * len(columns.ids) + trait.animal))
            if codes.max() + 1 == animals == pairs:
                return
    records = columns.records
    ids = records.ids[trait.rows[again]]
    lines = sorted(records.table.lines[trait.rows[again]][ids == ids[0]])
    raise InputError(
        f"{records.table.source} has repeated IDs with a record of {trait.trait}: "
        f"{some(dict.fromkeys(ids), 3)} ({ids[0]} is on lines {some(lines)}). Remove the extra rows, "
        f"or give --random {quote(records.id_column)} for repeated measurements, or --environment for a "
        "trial. If the individuals are in another column, name it with --id."
    )
