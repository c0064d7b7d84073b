"""Planning the fits of fit and validate, and saying what was chosen."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from shlex import quote

from gpkit.evaluation.evaluator import Evaluator
from gpkit.runtime.budget import LIBRARY_BYTES, size_text
from gpkit.runtime.costs import Capacity, Cost
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.solvers.catalogue import AUTO, EXACT, MATRIX_FREE
from gpkit.solvers.choice import Job, Plan, plans
from gpkit.workflows.devices import Offer, chosen_card
from gpkit.workflows.reading.relating import report_agreement
from gpkit.workflows.routes import Route, entry, needs, show_routes, time_text
from gpkit.workflows.run import Run

LONG_SECONDS = 60  # from this time on, an exact fit's plan names a faster solver
LARGE_SAVING = 3  # a faster solver is named only if it is this many times as fast


def planned(evaluators: Sequence[Evaluator], run: Run, leave_one_out: bool = False) -> list[Evaluator]:
    """The evaluators with their solvers. All are planned before any fit, so that a refusal comes at once."""
    run.summary["plan"], followers = [], []
    _say_formulas(evaluators, run)
    for evaluator in _on_device(evaluators, run, leave_one_out, dry=False):
        jobs = evaluator.jobs()
        whole = _whole(evaluator, jobs, leave_one_out)
        route, aside = _route(whole), ""
        if whole.solver.kind == MATRIX_FREE:
            exact = [
                plan.cost.memory
                for plan in plans(jobs[0].model, jobs[0].task)
                if plan.solver.kind != MATRIX_FREE and not plan.cost.obstacle
            ]
            aside = f" (the exact one needs {size_text(min(exact) + LIBRARY_BYTES)})" if exact else ""
        run.summary["plan"].append(entry(evaluator.spec.label, route))
        log.info("Plan for %s: the %s solver, %s%s", evaluator.spec.label, route.method, needs(route), aside)
        if hint := _faster_way(evaluator, whole, leave_one_out):
            log.info("%s", hint)
        followers.append(evaluator.following(whole))
    for effect in (effect for follower in followers for effect in follower.effects):
        if (
            (pedigree := effect.relationship.descent)
            and pedigree.genotyped
            and "agreement" not in run.summary
        ):
            report_agreement(pedigree, run)
    return followers


def show_plans(evaluators: Sequence[Evaluator], run: Run, leave_one_out: bool = False) -> None:
    """Show the table of --dry-run, with what each solver would take for the largest fit."""
    rows, hints = [], []
    _say_formulas(evaluators, run)
    evaluators = _on_device(evaluators, run, leave_one_out, dry=True)
    for evaluator in evaluators:
        largest, chosen = max(evaluator.planned_models, key=lambda model: model.size), None
        searching = Cost()
        with suppress(InputError):
            searching = evaluator.search_cost()
            chosen = _whole(evaluator, evaluator.jobs(), leave_one_out)
        for plan in plans(largest, evaluator.planning_task):
            is_chosen = chosen is not None and plan.solver == chosen.solver
            seconds = plan.cost.seconds * len(evaluator.models)
            each = plan._replace(
                cost=searching.then(replace(plan.cost, seconds=seconds)) + _reading(evaluator)
            )
            rows.append((evaluator.spec.label, _route(chosen if chosen and is_chosen else each), is_chosen))
        if chosen and (hint := _faster_way(evaluator, chosen, leave_one_out)):
            hints.append(hint)
    show_routes(rows, run, "\n".join(hints))
    for evaluator in evaluators:
        # A refusal's exit code tells a script that the job would not run.
        _whole(evaluator, evaluator.jobs(), leave_one_out)


def _faster_way(evaluator: Evaluator, chosen: Plan, leave_one_out: bool) -> str:
    """A hint of what the matrix-free solver would save and approximate, or '' if it saves little."""
    exact = _route(chosen)
    if evaluator.task.solver != AUTO or exact.kind != EXACT or exact.seconds < LONG_SECONDS:
        return ""
    other = evaluator.with_task(replace(evaluator.task, solver=MATRIX_FREE))
    try:
        route = _route(_whole(other, other.jobs(), leave_one_out))
    except InputError:
        return ""
    if LARGE_SAVING * route.seconds > exact.seconds:
        return ""
    lacking = "no likelihood" if evaluator.given else "a Monte Carlo error in the variances"
    return (
        f"With --solver {MATRIX_FREE}, {evaluator.spec.label} would take {needs(route)} instead of "
        f"{time_text(exact)}, with approximate reliabilities and {lacking}."
    )


def _on_device(evaluators: Sequence[Evaluator], run: Run, leave_one_out: bool, dry: bool) -> list[Evaluator]:
    """The evaluators with the run's graphics card, if it gets one."""

    def offer(card: Capacity | None) -> Offer:
        moved = (evaluator.with_card(card) for evaluator in evaluators)
        wholes = [_whole(evaluator, evaluator.jobs(), leave_one_out) for evaluator in moved]
        return Offer(
            sum((whole.cost for whole in wholes), Cost()), max(whole.solver.rank for whole in wholes)
        )

    card = chosen_card(offer, run, dry)
    return [evaluator.with_card(card) for evaluator in evaluators]


def _say_formulas(evaluators: Sequence[Evaluator], run: Run) -> None:
    run.summary["formulas"] = {}
    for spec, models in ((evaluator.spec, evaluator.models) for evaluator in evaluators):
        formulas = run.summary["formulas"][spec.label] = [spec.formula(model.traits) for model in models]
        flags = [f"--residual '{spec.written_residual}'"] if spec.written_residual else []
        if spec.parents:  # it gives each pool a base of its own, also in H
            flags.append(f"--parents {quote(','.join(spec.parents.columns))}")
        beside = f" with {' '.join(flags)}" if flags else ""
        more = f", and the like for {len(formulas) - 3} more traits" if len(formulas) > 3 else ""
        log.info("Model %s: %s%s%s", spec.label, "; ".join(formulas[:3]), beside, more)


def _whole(evaluator: Evaluator, jobs: list[Job], leave_one_out: bool) -> Plan:
    """The least exact solver that any of a model's fits gets, with the cost of them all."""
    total = evaluator.search_cost()
    for job in (*jobs, *(evaluator.jobs(leave_one_out=True) if leave_one_out else ())):
        total = total.then(job.plan.cost)
    return Plan(
        max((job.plan.solver for job in jobs), key=lambda solver: solver.rank), total + _reading(evaluator)
    )


def _reading(evaluator: Evaluator) -> Cost:
    genomic, cells = evaluator.relations.genomic, evaluator.columns.records.table.cells.size
    seconds = 1 + 5e-6 * cells + 2e-5 * len(evaluator.columns.ids)
    return Cost(0, seconds + (genomic.features.reading().seconds if genomic and genomic.features else 0))


def _route(plan: Plan) -> Route:
    return Route(plan.solver.kind, plan.cost, plan.solver.name)
