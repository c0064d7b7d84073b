"""gpkit fit"""

from dataclasses import replace

from gpkit.analysis.evaluation import breeding_values, marker_effects, record_counts
from gpkit.formats.model_file import Model, write_model
from gpkit.model.predictor import Training
from gpkit.model.result import Fit
from gpkit.model.spec import MODELS
from gpkit.relationships.base import profiles_of
from gpkit.relationships.genomic import Genomic
from gpkit.reports import fits as reports
from gpkit.reports import tables
from gpkit.reports.overview import best_animals, fit_overview
from gpkit.runtime.progress import step
from gpkit.solvers.fitting import fit_traits, training_of
from gpkit.workflows.options.models import FitOptions
from gpkit.workflows.run import Run
from gpkit.workflows.study import Study, read_study

TABLES = ("gebv", "variances", "parameters", "fixed", "random", "effects", "qc")
OUTPUTS = (*(f".{name}.tsv" for name in TABLES), ".model")


def work(options: FitOptions, run: Run) -> None:
    study = read_study(options, run)
    cohort, label = study.cohort, options.name or options.model
    relationship = cohort.relationship
    training = training_of(study.traits, relationship)
    fits = fit_traits(study.traits, training, study.method(relationship))
    values = breeding_values(fits, relationship, training)
    training = Training(training.animals, training.relationship)  # without its matrix

    counts = record_counts(fits, len(cohort.ids))
    roster = tables.Roster(cohort.listed, cohort.ids, cohort.membership)
    gebv = tables.gebv_table(roster, [fit.trait for fit in fits], label, values, counts)
    run.summary["fits"] = [
        reports.fit_summary(fit, label, values.gebv[index], cohort.group, study.truths.get(fit.trait))
        for index, fit in enumerate(fits)
    ]
    with step("Writing"):
        run.write("variances", reports.variance_table(fits, relationship.name, relationship.scale()))
        run.write("parameters", reports.parameter_table(fits))
        run.write("fixed", reports.fixed_table(fits))
        if options.random:
            run.write("random", reports.random_table(fits))
        if isinstance(training.relationship, Genomic):
            _write_marker_results(study, options, fits, training.relationship, run)
        run.write_findings()
        run.write("gebv", gebv)
    run.show(fit_overview(run.summary["fits"]))
    run.show(best_animals(gebv))


def _write_marker_results(
    study: Study, options: FitOptions, fits: list[Fit], training: Genomic, run: Run
) -> None:
    base, everybody = training.base, study.cohort.relationship
    assert isinstance(everybody, Genomic)
    if len(base.populations) and not base.profiles:
        base = replace(
            base, profiles=profiles_of(everybody.coded.calls, study.cohort.group, len(base.populations))
        )
    counts = record_counts(fits, len(study.cohort.ids))
    recorded = counts.any(axis=0)
    model = Model(
        label=options.name or options.model,
        population_column=options.population,
        base=base,
        training=None if fits[0].predictor.basis.columns is None else training,
        predictors={fit.trait: fit.predictor for fit in fits},
        recorded_ids=study.cohort.ids[recorded],
        record_counts=counts[:, recorded],
    )
    run.write_meanwhile(".model", lambda path: write_model(path, model))
    if base.additive:
        effects = marker_effects(fits, training)
        run.write("effects", tables.effect_table(base, [fit.trait for fit in fits], effects))
        for entry, fit, constants in zip(
            run.summary["fits"], fits, training.score_constants(effects).T, strict=True
        ):
            entry |= reports.marker_summary(fit, base, constants, MODELS[options.model].reports_penalty)
