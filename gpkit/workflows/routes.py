"""Telling the user what a job will take: a line before it starts, or the table of --dry-run."""

import math
from collections.abc import Sequence

from gpkit.analysis.costs import Route
from gpkit.reports.columns import from_rows
from gpkit.reports.overview import Overview
from gpkit.runtime.budget import LIBRARY_BYTES, current, size_text
from gpkit.workflows.run import Run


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
