"""gpkit fit: from a model and its records to variances, breeding values and a stored model."""

from dataclasses import replace

from gpkit.data.groups import NO_GROUP
from gpkit.model.named import AUTO_MODEL
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log, step
from gpkit.workflows.colleagues import keep_tables, write_for_colleagues
from gpkit.workflows.fitting.auto_fit import candidates_of, chosen_fits
from gpkit.workflows.fitting.fit_results import FitResults
from gpkit.workflows.fitting.fit_tables import write_results
from gpkit.workflows.fitting.plot_tables import PlotTable, report_choices
from gpkit.workflows.fitting.routine import Routine, with_requests
from gpkit.workflows.fitting.study import Study, read_study
from gpkit.workflows.fitting.study_plan import planned, show_plans
from gpkit.workflows.options.routine import SUFFIXES, RoutineFitOptions, requested
from gpkit.workflows.run import Run

TABLES = ("gebv", "levels", "variances", "parameters", "fixed", "random", "effects", "hybrids", "plots", "qc")
OUTPUTS = (
    *(f".{name}.tsv" for name in (*TABLES, "gamma", "metafounders", "coefficients", "times")),
    *(".windows.tsv", ".marker_weights.tsv", ".model"),
    *SUFFIXES.values(),
)


def outputs(options: RoutineFitOptions) -> list[str]:
    return requested(OUTPUTS, options.write)


def work(options: RoutineFitOptions, run: Run) -> None:
    keep_tables(options.write, run)
    # 1. The formula and the flags become a ModelSpec, and the files its records and relationships.
    study = read_study(options, run, [options.model])
    spec = replace(study.specs[0], label=options.name or study.specs[0].label)
    spec = with_requests(spec, study, options)
    _check_groups(study)

    # 2. The spec and the records become a MixedModel for each fit, and each of those gets a solver.
    auto = candidates_of(study, options) if options.model == AUTO_MODEL else None
    evaluators = auto.evaluators if auto else {options.model: study.evaluator(spec, study.given)}
    if study.given:
        study.given.check(evaluators[options.model].models)
    if options.dry_run:
        for name, why in auto.left_out.items() if auto else ():
            log.info("%s is no candidate: %s.", name, why.rstrip("."))
        show_plans(list(evaluators.values()), run)
        return
    evaluators.update(zip(evaluators, planned(list(evaluators.values()), run), strict=True))
    fits = chosen_fits(auto, run) if auto else [[(evaluators[options.model], 1.0)]]

    # 3. The solver turns each MixedModel into a Solution.
    results, plots = FitResults(Routine(options, study)), PlotTable(spec, study.columns)
    for (evaluator, weight), *lighter in fits:
        for evaluation in evaluator.evaluate(evaluator.traits, study.given):
            results.add(evaluation, evaluator)
            plots.add_fits(evaluation)
            del evaluation  # its matrices make room for the next one's
        report_choices(evaluator.field_choices, run)
        if lighter:
            results.blend(weight, lighter)
    specs = (evaluator.spec for blend in fits for evaluator, _ in blend)
    spec = replace(next((each for each in specs if not each.additive), spec), label=spec.label)

    # 4. The Solutions become tables.
    with step("Writing"):
        plots.write(run)
        write_results(results, spec, study, run)
    write_for_colleagues(options.write, run)


def _check_groups(study: Study) -> None:
    """Refuse --within beside --parents, or if none of the individuals that get values has a group."""
    if study.groups and study.options.parents:
        raise InputError("With --parents, only validate takes --within. Drop it.")
    if study.groups and (study.groups.codes[: len(study.cohort.ids)] == NO_GROUP).all():
        raise InputError(
            f"None of the individuals that get values has a {study.options.within}. Give that column in "
            "--animals, or leave out --within."
        )
