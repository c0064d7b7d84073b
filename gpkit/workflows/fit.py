"""gpkit fit"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from gpkit.analysis.evaluation import Evaluation, in_own_level
from gpkit.analysis.evaluator import Evaluator
from gpkit.data.labels import texts
from gpkit.formats.model_file import StoredModel, write_model
from gpkit.formats.model_parts import Part
from gpkit.model.predictor import Target, Values
from gpkit.model.result import Fit
from gpkit.model.spec import CORE, GENETIC, Model
from gpkit.numerics.arrays import Array, Floats, Integers
from gpkit.relationships.base import profiles_of
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Blocks
from gpkit.relationships.kernel import Kernelled
from gpkit.reports import fits as reports
from gpkit.reports import tables
from gpkit.reports.columns import by_column
from gpkit.reports.overview import NOT_INHERITED, Overview, best_animals, fit_overview
from gpkit.runtime.progress import log, step
from gpkit.workflows.model_settings import models_of
from gpkit.workflows.options.models import FitOptions
from gpkit.workflows.run import Run
from gpkit.workflows.study import Study, read_study
from gpkit.workflows.study_plan import planned, show_plans

TABLES = ("gebv", "levels", "variances", "parameters", "fixed", "random", "effects", "qc")
OUTPUTS = (*(f".{name}.tsv" for name in TABLES), ".model")
SHOWN_CORRELATIONS = 15


@dataclass
class Results:
    """What is kept of the evaluations, whose matrices are large."""

    fits: list[Fit] = field(default_factory=list)
    values: list[Values] = field(default_factory=list)
    variances: list[reports.Row] = field(default_factory=list)
    effects: dict[Target, Floats] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)

    def add(self, evaluation: Evaluation, evaluator: Evaluator) -> None:
        self.fits += evaluation.fits
        self.values.append(evaluation.values(np.arange(len(evaluator.population))))
        self.effects |= evaluation.marker_effects()
        self.parts.append(Part(_stored_terms(evaluation), evaluation.predictors))
        names = {term: own.name for term, own in evaluation.terms.items()}
        scale = cache(partial(evaluator.scale, evaluation))
        self.variances += [row for fit in evaluation.fits for row in reports.variance_rows(fit, names, scale)]

    @property
    def targets(self) -> list[Target]:
        return [target for fit in self.fits for target in fit.targets]


def work(options: FitOptions, run: Run) -> None:
    (model,) = models_of([options.model], options)
    model = replace(model, label=options.name or model.label)
    study = read_study(options, run, [model])
    if options.dry_run:
        return show_plans(study, {model: study.given}, run)
    study = planned(study, {model: study.given}, run)
    cohort, results = study.cohort, _evaluated(study.evaluator(model, study.given), study)
    targets, values = results.targets, Values.stacked(results.values)
    counts = {own.trait: np.bincount(own.animal, minlength=len(cohort.ids)) for own in study.traits}
    gebv = {trait: in_own_level(targets, values.gebv, trait, cohort.animals.population) for trait in counts}
    run.summary["additive"] = model.named.additive
    run.summary["fits"] = [
        reports.fit_summary(fit, model.label, gebv, cohort.group, study.truths) for fit in results.fits
    ]
    roster = tables.Roster(cohort.listed, cohort.ids, cohort.membership)
    table = tables.gebv_table(roster, model.label, targets, values, counts)
    table |= _labels(results.fits, study, roster, len(counts), model)
    with step("Writing"):
        if isinstance(genomic := cohort.relationship, Genomic) and results.parts[0].predictors:
            stored = _stored(study, genomic, model, results.parts, counts)
            run.write_meanwhile(".model", lambda path: write_model(path, stored))
            if results.effects:
                run.write("effects", tables.effect_table(genomic.base, results.effects))
                constants = {target: genomic.score_constants(own) for target, own in results.effects.items()}
                for entry, fit in zip(run.summary["fits"], results.fits, strict=True):
                    entry |= reports.marker_summary(fit, genomic.base, constants, model.named.reports_penalty)
        run.write("variances", by_column(results.variances, reports.VARIANCE_COLUMNS))
        parameters = [row for fit in results.fits for row in reports.parameter_rows(fit, study.given)]
        run.write("parameters", by_column(parameters, reports.PARAMETER_COLUMNS))
        fixed = (row for fit in results.fits for row in reports.fixed_rows(fit))
        run.write("fixed", by_column(fixed, reports.FIXED_COLUMNS))
        if random := [row for fit in results.fits for row in reports.random_rows(fit)]:
            run.write("random", by_column(random, reports.RANDOM_COLUMNS))
        if model.by_population or model.gxe:
            run.write("levels", tables.level_table(roster, targets, values))
        run.write_findings()
        run.write("gebv", table)
    run.show(fit_overview(run.summary["fits"]))
    correlations = [row for row in parameters if row[0] == "genetic_correlation"]
    if 0 < len(correlations) <= SHOWN_CORRELATIONS:
        columns = by_column([row[1:] for row in correlations], reports.PARAMETER_COLUMNS[1:])
        run.show(Overview("Genetic correlations", columns))
    run.show(best_animals(table, "" if model.named.additive else NOT_INHERITED))


def _labels(
    fits: list[Fit], study: Study, roster: tables.Roster, traits: int, model: Model
) -> dict[str, Array]:
    """The further columns of a model on the pedigree, and of approximate reliabilities."""
    columns: dict[str, Array] = {}
    if model.named.on_pedigree:
        genotyped = texts(
            "yes" if own < study.relations.genotyped else "no" for own in range(len(roster.ids))
        )
        columns["inbreeding"] = roster.spread(study.relations.by_descent.diagonal() - 1, np.nan).round(6)
        columns |= {"genotyped": roster.spread(genotyped, "no")} if study.relations.genotyped else {}
    if any(fit.approximate for fit in fits):
        log.warning("The equations were solved by iteration, so the reliabilities are approximate.")
        columns["reliability_method"] = texts(["approximate"] * len(roster.listed))
    return {name: np.tile(own, traits) for name, own in columns.items()}


def _evaluated(evaluator: Evaluator, study: Study) -> Results:
    results = Results()
    for evaluation in evaluator.evaluate(study.traits, study.given):
        results.add(evaluation, evaluator)
    return results


def _stored_terms(evaluation: Evaluation) -> dict[str, Blocks]:
    if evaluation.fits[0].solved:
        core = getattr(evaluation.terms[GENETIC], "core", None)
        stored = {GENETIC: core and core.blended, CORE: evaluation.fits[0].core}
        return {name: own for name, own in stored.items() if own}
    if any(own.inputs.in_features for own in evaluation.predictors.values()):
        return {}
    terms: dict[str, Blocks] = dict(evaluation.training.terms)
    if kernel := evaluation.kernel:
        terms[GENETIC] = Kernelled(kernel, kernel.geometry.anchors, evaluation.training.animals)
    return terms


def _stored(
    study: Study, genomic: Genomic, model: Model, parts: list[Part], counts: Mapping[str, Integers]
) -> StoredModel:
    base, cohort = genomic.base, study.cohort
    if len(base.populations) and not base.profiles:
        base = replace(
            base, profiles=profiles_of(genomic.coded.calls, genomic.coded.group, len(base.populations))
        )
    recorded = np.any(list(counts.values()), axis=0)
    records = {trait: own[recorded] for trait, own in counts.items()}
    return StoredModel(
        model.label,
        model.named.additive,
        study.options.population,
        base,
        parts,
        cohort.ids[recorded],
        records,
    )
