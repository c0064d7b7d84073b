"""gpkit means: from the plots of many trials to adjusted means, for a second stage in fit or validate."""

from dataclasses import replace
from shlex import quote
from typing import Any

import numpy as np

from gpkit.data.constant_columns import constant_columns
from gpkit.data.labels import positions, texts
from gpkit.data.replicates import FEWEST_REPEATS
from gpkit.evaluation.adjusted_means import TREND, FirstStage, with_checks
from gpkit.evaluation.field_choice import trials_of
from gpkit.evaluation.trials import ENTRY, Trial, threads_for
from gpkit.inference.estimation import explained_for
from gpkit.inference.plots import NUGGET
from gpkit.model.observations import response_name
from gpkit.numerics.arrays import Array, Flags
from gpkit.relationships.catalogue import FIELD_MODELS
from gpkit.reports.columns import from_rows, stacked
from gpkit.reports.overview import Overview
from gpkit.runtime.errors import InputError, did_you_mean, some
from gpkit.runtime.outputs import PAGE
from gpkit.runtime.progress import log, step
from gpkit.workflows.fitting.plot_tables import PlotTable, report_choices
from gpkit.workflows.fitting.study import Study, read_study
from gpkit.workflows.options.means import MeansOptions
from gpkit.workflows.options.models import FitOptions
from gpkit.workflows.run import Run
from gpkit.workflows.settings import declared

OUTPUTS = (".means.tsv", ".entries.tsv", ".trials.tsv", ".plots.tsv", ".qc.tsv", PAGE)
ERRORS = "error_variance"
SHOWN_TRIALS = 12
BORROWED = "too few replicates, so its genetic share is the median of the other trials"
FEW = "too few replicates, so its errors and its heritability are rough"
EXACT = "no residual, so its errors are likely too small. Look for copied plots"
LARGEST_SHARE = 0.9  # a rough trend can take the place of the residual in the other trials


def work(options: MeansOptions, run: Run) -> None:
    study = _read(options, run)
    spec, columns = study.specs[0], study.columns
    is_check = _checks(study, options)
    effects = study.evaluator(spec, None).effects
    trials = [trial for trait in study.traits for trial in trials_of(trait, spec, effects, columns)]
    _warn_of_entry_groups(trials)
    stages = []
    with step("Fitting trials", len(trials)) as advance:
        for trial in trials:
            stages += _fitted(trial, is_check, study, options, run)
            advance()
    shares = {trait: _usual_share(trait, stages) for trait in spec.traits}

    plots, entries, summaries = PlotTable(spec, columns), [], []
    with step("Adjusted means"):
        for stage in stages:
            share = shares[stage.trial.observations.trait] if stage.repeats < FEWEST_REPEATS else None
            # The copy's matrices are freed before the next trial.
            solved = replace(stage) if share is None else stage.at_genetic_share(share)
            with threads_for(len(stage.is_check)):
                entries.append(_entry_table(solved, study))
                doubtful = plots.add(solved.trial.observations, solved.plot_effects())
                summaries.append(_trial_row(solved, doubtful, borrows=share is not None))
    if spec.chosen_field:
        named = ((stage.trial.observations, stage.choice) for stage in stages)
        report_choices({(records.trait, records.level): choice for records, choice in named}, run)
    plots.write(run)
    _write(stacked(entries), summaries, study, run)


def _read(options: MeansOptions, run: Run) -> Study:
    """The plots, read and checked as for fit --model independent."""
    if "field_model" in options.given and not options.field:
        raise InputError("--field-model needs --field COL,ROW.")
    shared = {name: getattr(options, name) for name in declared(options).keys() & declared(FitOptions)}
    as_fit = FitOptions(**shared, polygenic="independent", no_groups=True, given=frozenset({"model"}))
    study = read_study(as_fit, run, ["independent"])
    spec = study.specs[0]
    if spec.id_column in (column for term in spec.fixed for column, *_ in term.variables):
        raise InputError(
            f"{spec.id_column} holds the entries. Leave it out of --fixed, or name them in --id."
        )
    for name in (*spec.traits, spec.environment or ""):
        if name.casefold() == "id" or name.casefold().startswith(ERRORS):
            raise InputError(f"The table of means has a column {name} of its own. Rename that of the plots.")
    return study


def _checks(study: Study, options: MeansOptions) -> Flags:
    """Which of the entries are checks."""
    ids = study.columns.ids
    for name in options.checks:
        if name not in ids:
            raise InputError(
                f"--checks names {name}, which has no plot. The entries are {some(ids, 3)}. If those are "
                f"not their names, give --id.{did_you_mean(name, ids)}"
            )
    return positions(ids, options.checks) >= 0


def _warn_of_entry_groups(trials: list[Trial]) -> None:
    """Warn of a factor that groups entries, such as the family: the means would lose its differences."""
    factors: dict[str, list[str]] = {}
    for trial in trials:
        records = trial.observations
        fixed = {effect.name: effect.codes for effect in records.fixed if effect.values is None}
        entries = len(np.unique(records.animal))
        for name, codes in (fixed | dict(trial.factors)).items():
            holds_entries = len(set(zip(records.animal.tolist(), codes.tolist(), strict=True))) == entries
            is_replicated = len(records) - entries >= FEWEST_REPEATS
            if name != ENTRY and holds_entries and is_replicated and 1 < len(np.unique(codes)) < entries:
                factors.setdefault(name, []).append(records.name)
    for name, names in factors.items():
        log.warning(
            "In %s, all plots of an entry have the same %s, and the means are adjusted for it. "
            "If its differences are genetic, as those of families are, leave it out.",
            some(names),
            name,
        )


def _fitted(trial: Trial, is_check: Flags, study: Study, options: MeansOptions, run: Run) -> list[FirstStage]:
    """Fit a trial's first stage. A trial that is too small or constant is left out, unless it is alone."""
    records = trial.observations
    try:
        if np.ptp(records.animal) == 0:
            raise InputError(f"{records.name} has one entry, and so compares none. Check --id.")
        checked = with_checks(trial, is_check[records.animal])
    except InputError as error:
        if not records.level:
            raise
        log.warning("A trial is left out. %s", error)
        reason = f"{records.name} cannot be fitted"
        run.findings.removed("record", study.columns.records.ids[records.rows], reason)
        return []
    with explained_for(records.name), threads_for(len(records)):
        return [FirstStage.of(checked, is_check[records.animal], options.field_model, options.max_iterations)]


def _usual_share(trait: str, stages: list[FirstStage]) -> float | None:
    """The median genetic share of a trait's replicated trials, which those without replicates take."""
    stages = [stage for stage in stages if stage.trial.observations.trait == trait]
    if not stages:
        raise InputError(f"No trial of {trait} can be fitted. Check --environment, --fixed and --id.")
    if shares := [stage.genetic_share for stage in stages if stage.repeats >= FEWEST_REPEATS]:
        return min(float(np.median(shares)), LARGEST_SHARE)
    if not all(stage.repeats for stage in stages):
        raise InputError(
            f"The errors of {trait} cannot be estimated trial by trial, since hardly any entry has two plots "
            "in one. Check --id, or fit the plots in one stage with gpkit fit."
        )
    return None


def _entry_table(stage: FirstStage, study: Study) -> dict[str, object]:
    records = stage.trial.observations
    table: dict[str, object] = {"trait": records.trait, "environment": records.level}
    _, first, counts = np.unique(records.animal, return_index=True, return_counts=True)
    table |= {"id": study.columns.ids[stage.entries], "plots": counts, "row": records.rows[first]}
    blups = stage.blups()
    for name, estimates in (("mean", stage.means()), ("blue", stage.blues()), ("blup", blups)):
        table |= {name: estimates.values, f"{name}_se": np.sqrt(np.maximum(estimates.variances, 0))}
    genetic = stage.variance(ENTRY)
    return table | {"reliability": 1 - blups.variances / genetic if genetic else 0 * blups.variances}


def _trial_row(stage: FirstStage, doubtful: int, borrows: bool) -> dict[str, object]:
    records, choice = stage.trial.observations, stage.choice
    design = [name for name in stage.variances if name not in (ENTRY, NUGGET, TREND)]
    rho = choice.trend.rho or (np.nan, np.nan)
    axes = stage.trial.layout.axes if stage.trial.layout else []
    rho = tuple(np.nan if len(axes) and len(axes[axis][0]) < 2 else value for axis, value in enumerate(rho))
    return {
        "trait": records.trait,
        "environment": records.level,
        "plots": len(records),
        "entries": len(stage.entries),
        "mean": float(records.y.mean()),
        "h2_cullis": np.nan if borrows else stage.cullis_heritability(),
        "genetic": stage.variance(ENTRY),
        "design": sum(map(stage.variance, design), 0.0),
        "trend": float(np.nan_to_num(stage.variance(TREND))),
        "residual": stage.variance(NUGGET),
        "field_model": choice.model,
        "rho_col": rho[0],
        "rho_row": rho[1],
        **{f"aic_{model}": choice.aic.get(model, np.nan) for model in FIELD_MODELS},
        "doubtful": doubtful,
        "note": BORROWED if borrows else EXACT * stage.is_exact or FEW * (stage.repeats < FEWEST_REPEATS),
    }


def _write(entries: dict[str, Array], trials: list[dict[str, Any]], study: Study, run: Run) -> None:
    environment, traits = study.specs[0].environment, study.specs[0].traits
    lost = np.isnan(entries["mean"])
    run.findings.removed("record", entries["id"][lost], "no mean, since a fixed effect is its alone")
    if np.isnan(entries["blue"]).any():
        log.warning("Where the fixed effects are confounded with the entries, there are no BLUEs.")
    for note in (BORROWED, FEW, EXACT):
        if names := [
            response_name(row["trait"], row["environment"]) for row in trials if row["note"] == note
        ]:
            log.warning("%s: %s.", some(names), note)
    run.write("means", _mean_table(entries, study))
    run.write("entries", {name: column for name, column in entries.items() if name != "row"})
    run.write("trials", from_rows(trials, list(trials[0])))
    run.write_findings()
    run.summary["counts"] |= {"trials": len({row["environment"] for row in trials})}
    run.summary["counts"] |= {"entries": len(set(entries["id"]))}
    flags = f"--trait {quote(','.join(traits))} --error-variance {ERRORS}"
    flags += f" --environment {quote(environment)}" if environment else ""
    if parents := study.specs[0].parents:
        flags += f" --parents {quote(','.join(parents.columns))}"
    run.summary["second_stage"] = flags
    run.write_page()
    shown = ["trait", "environment", "plots", "entries", "h2_cullis", "field_model", "doubtful"]
    shown = [name for name in shown if environment or name != "environment"]
    more = f"These are {SHOWN_TRIALS} of {len(trials):,}. " if len(trials) > SHOWN_TRIALS else ""
    note = f"{more}For the second stage, give fit the .means.tsv as --pheno, with {flags}"
    run.show(Overview("Trials", from_rows(trials[:SHOWN_TRIALS], shown), note))


def _mean_table(entries: dict[str, Array], study: Study) -> dict[str, Array]:
    """The .means.tsv: a row for each entry and trial, with the columns that describe an entry or a trial."""
    spec, columns = study.specs[0], study.columns
    keys = texts(map("\t".join, zip(entries["environment"], entries["id"], strict=True)))
    _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    table = {"id": entries["id"][first]}
    if spec.environment:
        table[spec.environment] = entries["environment"][first]
    for column in spec.parents.columns if spec.parents else ():
        table[column] = columns.records.labels(column)[entries["row"][first]]
    for trait in spec.traits:
        chosen, values = entries["trait"] == trait, np.full((2, len(first)), np.nan)
        values[:, cell[chosen]] = entries["mean"][chosen], entries["mean_se"][chosen] ** 2
        table[trait], table[f"{ERRORS}_{trait}" if len(spec.traits) > 1 else ERRORS] = values
    plots = columns.records.table.select(columns.recorded)
    rows = np.cumsum(columns.recorded)[entries["row"][first]] - 1
    used = {*table, spec.id_column, *spec.columns, *dict(spec.weights).values()}
    trial = columns.coded(spec.environment)[1] + 1 if spec.environment else np.zeros_like(columns.individual)
    for owner in (trial[columns.recorded], columns.individual[columns.recorded]):
        for name, cells in constant_columns(plots, used, owner, owner.max() + 1).items():
            table.setdefault(name, cells[owner[rows]])
    return table
