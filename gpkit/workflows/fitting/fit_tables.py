"""The tables, the summary and the .model that fit writes from its results."""

from dataclasses import replace

import numpy as np

from gpkit.data.labels import among, texts
from gpkit.evaluation.curve_variances import CurveVariances
from gpkit.evaluation.evaluation import trait_row
from gpkit.formats.model_file import StoredModel, write_model
from gpkit.model.spec import CURVE_VALUE, ModelSpec
from gpkit.numerics.arrays import Array, Floats
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import Target
from gpkit.relationships.base import Base, profiles_of
from gpkit.relationships.genomic import Genomic
from gpkit.reports import fits as reports
from gpkit.reports import marker_posteriors, tables
from gpkit.reports.categories import probability_columns
from gpkit.reports.columns import by_column, stacked
from gpkit.reports.curve_page import time_table
from gpkit.reports.overview import NOT_INHERITED, Overview, best_animals, fit_overview
from gpkit.runtime.progress import log
from gpkit.solvers.solution import Solution
from gpkit.workflows.fitting.fit_results import FitResults
from gpkit.workflows.fitting.hybrids import Hybrids, for_storage
from gpkit.workflows.fitting.metafounder_tables import write_metafounders
from gpkit.workflows.fitting.reaction_terms import stored_norms
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.run import Run

SHOWN_CORRELATIONS = 15


def write_results(results: FitResults, spec: ModelSpec, study: Study, run: Run) -> None:
    hybrids = None
    if results.hybrids:
        hybrids = Hybrids.of(results.hybrids, study.relations, study.columns.records.attributes, run)
    values = (
        hybrids.combining_abilities(len(study.columns.ids)) if hybrids else Values.stacked(results.values)
    )
    _summarise(results, values, spec, study, run)
    # Flags always give a row to each individual, even if all its values are 0.
    has_values = any(term.counts_in for term in spec.random) or not study.options.formula
    genotypes = study.cohort.relationship and study.cohort.relationship.features
    if hybrids:
        hybrids.write_effects(run)
    if genotypes and has_values:
        _write_model(results, spec, genotypes, study, run)
    _write_estimates(results, study, run)
    results.routine.write_tables(results.targets, values, run)
    if has_values:
        _write_values(results, values, spec, study, run, hybrids)
    else:
        log.info(
            "No term is on the IDs or on a relationship between individuals, so there are no breeding "
            "values. For those of a factor's levels, such as varieties, name its column with --id."
        )


def _summarise(results: FitResults, values: Values, spec: ModelSpec, study: Study, run: Run) -> None:
    population = study.columns.population
    gebv = {trait: trait_row(results.targets, values.gebv, trait, population) for trait in spec.traits}
    populations = np.unique(population, return_inverse=True)[1]
    strata = reports.Strata(populations, study.groups.codes if study.groups else populations)
    run.summary["additive"] = spec.additive
    if spec.environment:
        run.summary["environment"] = spec.environment
    run.summary["fits"] = [
        reports.fit_summary(solution, of_fit, gebv, strata, study.truths)
        for solution, of_fit in zip(results.solutions, results.specs, strict=True)
    ]


def _write_estimates(results: FitResults, study: Study, run: Run) -> None:
    """Write the variances, the parameters that follow from them, and the fixed and random effects."""
    solutions = results.solutions
    parameters = [row for solution in solutions for row in reports.parameter_rows(solution, study.given)]
    fixed = [row for solution in solutions for row in reports.fixed_rows(solution)]
    run.write("variances", by_column(results.variances, reports.VARIANCE_COLUMNS))
    run.write("parameters", by_column(parameters, reports.PARAMETER_COLUMNS))
    run.write("fixed", by_column(fixed, reports.FIXED_COLUMNS))
    if results.random:
        run.write("random", stacked(results.random))
    if curves := (spec := study.specs[0]).inherited_curves:
        fitted = ((fit.variances, response.observations) for fit in solutions for response in fit.responses)
        over_time = (CurveVariances(variances, records, spec, study.columns) for variances, records in fitted)
        run.write("times", stacked([time_table(variances, study.options.at) for variances in over_time]))
        run.summary["curve"] = curves[0].column
    run.write_findings()
    run.show(fit_overview(run.summary["fits"]))
    of_pair = {frozenset(row[1:3]): row[1:] for row in parameters if row[0] in reports.GENETIC_CORRELATIONS}
    correlations = list(of_pair.values())
    if 0 < len(correlations) <= SHOWN_CORRELATIONS:
        run.show(Overview("Genetic correlations", by_column(correlations, reports.PARAMETER_COLUMNS[1:])))


def _write_values(
    results: FitResults, values: Values, spec: ModelSpec, study: Study, run: Run, hybrids: Hybrids | None
) -> None:
    cohort = study.cohort
    roster = tables.Roster(cohort.listed, cohort.ids, cohort.membership)
    count = len(cohort.ids)  # any further individuals are the offspring of those with values
    within = None
    if study.groups:
        within = tables.Within(
            study.groups.labels[:count], Values.stacked(results.within).reliability[:, :count]
        )
    values = Values(values.gebv[:, :count], values.reliability[:, :count], values.variance[:, :count])
    if study.relations.metafounders:
        write_metafounders(study.relations.metafounders[0], results.targets, values, run)
    counts = {trait: records[:count] for trait, records in results.counts.items()}
    if spec.within or any(value.kind == CURVE_VALUE for value in spec.curve_values):
        run.write("levels", tables.level_table(roster, results.targets, values, within))
    if coefficients := tables.coefficient_table(roster, results.targets, values):
        run.write("coefficients", coefficients)
    labels = _labels(results.solutions, spec, study, roster) | (hybrids.columns(roster) if hybrids else {})
    with_total = any(term.counts_in == "total" for term in spec.random)
    table = tables.gebv_table(roster, spec.label, results.targets, values, counts, labels, with_total, within)
    run.write("gebv", table | probability_columns(table, results.thresholds))
    run.show(best_animals(table, "" if spec.additive else NOT_INHERITED))
    if hybrids:
        hybrids.write_crosses(run)


def _labels(
    solutions: list[Solution], spec: ModelSpec, study: Study, roster: tables.Roster
) -> dict[str, Array]:
    """The further columns of .gebv.tsv for a model on the pedigree, and for approximate reliabilities."""
    columns: dict[str, Array] = {}
    if spec.on_pedigree:
        relations = study.relations
        columns["inbreeding"] = roster.spread(relations.by_descent.inbreeding(), np.nan).round(6)
        if relations.genotyped:
            answers = texts(
                "yes" if place < relations.genotyped else "no" for place in range(len(roster.ids))
            )
            columns["genotyped"] = roster.spread(answers, "no")
    if any(solution.approximate for solution in solutions):
        log.warning("The equations were solved by iteration, so the reliabilities are approximate.")
        columns["reliability_method"] = texts(["approximate"] * len(roster.listed))
    return columns


def _write_markers(results: FitResults, direct: dict[Target, Floats], base: Base, run: Run) -> None:
    """Write the markers' effects and, from a Bayesian model, their weights and the windows' variances."""
    effects = tables.effect_table(base, direct)
    if posteriors := {
        target.trait: results.posteriors[target.trait]
        for target in direct
        if target.trait in results.posteriors
    }:
        effects["inclusion"] = np.full(len(effects["trait"]), np.nan)
        effects["inclusion"][among(effects["trait"], list(posteriors))] = marker_posteriors.inclusion_column(
            posteriors
        )
        run.write("marker_weights", marker_posteriors.weight_table(posteriors, base.markers))
        window = results.routine.options.window
        run.write("windows", marker_posteriors.window_table(posteriors, base.markers, window))
    run.write("effects", effects)


def _write_model(results: FitResults, spec: ModelSpec, genotypes: Genomic, study: Study, run: Run) -> None:
    """Write the .model, and the markers' effects if the values are their sums."""
    base = genotypes.base
    parts = [part for part in results.parts if part]
    hybrids = results.hybrids and for_storage(results.hybrids, study.relations)
    lacks_terms = not hybrids if results.hybrids else len(parts) < len(results.parts)
    if lacks_terms or (spec.on_pedigree and not spec.on_markers):
        log.info("This model cannot reach new individuals by their genotypes, so no .model is written.")
        return
    if len(base.populations) and not base.profiles:
        profiles = profiles_of(genotypes.coded.calls, genotypes.coded.group, len(base.populations))
        base = replace(base, profiles=profiles)
    recorded = np.any(list(results.counts.values()), axis=0)
    counts = {trait: records[recorded] for trait, records in results.counts.items()}
    ids = study.columns.ids[recorded]
    stored = StoredModel(
        spec.label,
        spec.additive,
        study.options.population,
        base,
        parts,
        ids,
        counts,
        bool(study.groups),
        hybrids,
        thresholds=results.thresholds,
        reaction_norms=stored_norms(spec, study.columns),
    )
    run.write_meanwhile(".model", lambda path: write_model(path, stored))
    if results.marker_effects:
        direct = {target: row for target, row in results.marker_effects.items() if target.is_breeding_value}
        _write_markers(results, direct, base, run)
        results.routine.write_lab_model(stored, results.marker_effects, run)
        constants = results.routine.score_constants(direct, genotypes)
        for entry, solution in zip(run.summary["fits"], results.solutions, strict=True):
            entry |= reports.marker_summary(solution, genotypes.base, constants, spec.reports_penalty)
