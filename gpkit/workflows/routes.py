"""Telling the user what a job will take: a line before it starts, or the table of --dry-run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpkit.analysis.planning import Route
from gpkit.model.spec import MATRIX_FREE, Model
from gpkit.model.variances import Given
from gpkit.reports.overview import Overview
from gpkit.reports.tables import from_rows
from gpkit.runtime.budget import LIBRARY_BYTES, current, size_text
from gpkit.runtime.progress import log
from gpkit.workflows.relating import report_agreement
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


def show_routes(routes: Sequence[tuple[str, Route, bool]], run: Run, note: str = "") -> None:
    """Each with its job's name, and whether it is the one that would be taken."""
    run.publishes = False
    run.summary["plan"] = [
        entry(job, own) | {"chosen": chosen} for job, own, chosen in routes if not own.obstacle
    ]
    rows = [
        {
            "job": job,
            "way": own.solver,
            "memory": "" if own.obstacle else size_text(own.memory + LIBRARY_BYTES),
            "time": "" if own.obstacle else time_text(own),
            "status": "chosen" if chosen else own.obstacle or ("possible" if own.possible else "too large"),
        }
        for job, own, chosen in routes
    ]
    title = f"Plan for {current().threads} threads and {size_text(current().memory)}"
    advice = "Ask for a fifth more memory, and three times the time. Nothing was written."
    run.show(Overview(title, from_rows(rows, list(rows[0])), f"{note}\n{advice}".strip()))


def entry(job: str, route: Route) -> dict[str, object]:
    seconds = math.ceil(route.seconds / current().threads)
    return {"job": job, "solver": route.solver, "memory": route.memory + LIBRARY_BYTES, "seconds": seconds}


def needs(route: Route) -> str:
    return f"about {size_text(route.memory + LIBRARY_BYTES)} and {time_text(route)}"


def time_text(route: Route) -> str:
    seconds = route.seconds / current().threads
    for unit, name in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit:
            return f"{math.ceil(seconds / unit):,} {name}"
    return f"{max(math.ceil(seconds), 1)} s"
