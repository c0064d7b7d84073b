"""Choosing each model's solver for fit and validate, and saying so."""

from collections.abc import Mapping
from dataclasses import replace

from gpkit.model.spec import MATRIX_FREE, Model
from gpkit.model.variances import Given
from gpkit.runtime.budget import LIBRARY_BYTES, size_text
from gpkit.runtime.progress import log
from gpkit.workflows.relating import report_agreement
from gpkit.workflows.routes import entry, needs, show_routes
from gpkit.workflows.run import Run
from gpkit.workflows.study import Study


def planned(study: Study, variances: Mapping[Model, Given | None], run: Run) -> Study:
    """Ready for these models. All are planned before any is fitted, so that a refusal comes at once."""
    planners = [study.planner(model, given) for model, given in variances.items()]
    run.summary["plan"] = [entry(own.model.label, own.chosen) for own in planners]
    for planner in planners:
        route, exact = planner.chosen, size_text(planner.exact.memory + LIBRARY_BYTES)
        aside = f" (the exact one needs {exact})" if route.solver == MATRIX_FREE else ""
        log.info("Plan for %s: the %s solver, %s%s", planner.model.label, route.solver, needs(route), aside)
        if planner.model.named.relationship == "single-step":
            study = replace(
                study, relations=replace(study.relations, matrix_free=route.solver == MATRIX_FREE)
            )
            report_agreement(study.relations, run)
    return study


def show_plans(study: Study, variances: Mapping[Model, Given | None], run: Run) -> None:
    planners = [study.planner(model, given) for model, given in variances.items()]
    rows = [
        (own.model.label, way, way is own.best) for own in planners for way in (own.exact, own.matrix_free)
    ]
    show_routes(rows, run)
    for planner in planners:
        _ = planner.chosen  # a refusal's exit code tells a script that the job would not run
