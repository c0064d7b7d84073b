"""The one choice of a solver, for the plan and for the run, from the memory and time that each would take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from gpkit.inference.estimation import explained_for
from gpkit.inference.starts import restarts
from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.runtime.budget import LIBRARY_BYTES, current, size_text
from gpkit.runtime.costs import Cost
from gpkit.runtime.errors import InputError
from gpkit.solvers.catalogue import AUTO, EXACT, GIBBS, KRONECKER, MATRIX_FREE, SOLVERS, Solver
from gpkit.solvers.on_card import cost_on_card
from gpkit.solvers.solution import Solution

TIE = 0.4  # seconds of one core, within which two solvers count as equally fast


class Plan(NamedTuple):
    solver: Solver
    cost: Cost  # including the memory that the task holds meanwhile


class Job(NamedTuple):
    model: MixedModel
    task: Task
    plan: Plan


def plans(model: MixedModel, task: Task) -> Iterator[Plan]:
    """What each solver would take, or why it cannot serve."""
    return (_plan(solver, model, task) for solver in SOLVERS)


def choose(model: MixedModel, task: Task) -> Plan:
    """The fastest of the most exact solvers that fit in memory. Refuses a model that none can solve."""
    found: list[Plan] = []
    for solver in (solver for solver in SOLVERS if task.solver in (AUTO, solver.name, solver.kind)):
        possible = [plan for plan in found if plan.cost.possible]
        if possible and possible[-1].cost.seconds < TIE:
            break
        is_outranked = possible and possible[0].solver.rank < solver.rank
        if is_outranked and min(plan.cost.seconds for plan in possible) <= solver.patience * task.rounds:
            continue
        found.append(_plan(solver, model, task))
    _refuse_small_card(found)
    if not (possible := [plan for plan in found if plan.cost.possible]):
        raise _refusal(model, task, found)
    fastest = min(plan.cost.seconds for plan in possible)
    return next(plan for plan in possible if plan.cost.seconds <= fastest + TIE)


def jobs_of(models: Sequence[MixedModel], task: Task) -> list[Job]:
    """A job for each model, with one solver for alike models.

    The results of each are held while the later ones are fitted.
    """
    task, chosen = replace(task, sharing=len(models)), dict[int, tuple[Task, Plan]]()
    for model in models:
        if id(model.shared) not in chosen:
            plan = _with_restarts(choose(model, task), model, task)
            chosen[id(model.shared)] = (task, plan)
            task = replace(task, held_bytes=task.held_bytes + plan.cost.kept)
    return [Job(model, *chosen[id(model.shared)]) for model in models]


def _with_restarts(plan: Plan, model: MixedModel, task: Task) -> Plan:
    """The plan with the time of REML's further starts, which every exact solver takes alike."""
    if task.given or plan.solver.kind != EXACT:
        return plan
    starts = 1 + restarts(model, task.is_cheap(model.size))
    return plan._replace(cost=replace(plan.cost, seconds=starts * plan.cost.seconds))


def solve(job: Job) -> Solution:
    with explained_for(job.model.title):
        return _module(job.plan.solver, job.model).solve(job.model, job.task)


def _module(solver: Solver, model: MixedModel) -> ModuleType:
    return import_module(f"gpkit.solvers.{solver.for_categories if model.has_categories else solver.module}")


def _plan(solver: Solver, model: MixedModel, task: Task) -> Plan:
    if bool(model.spec.mixture) != (solver.name == GIBBS):
        return Plan(
            solver, Cost(obstacle=f"is {'not' if model.spec.mixture else 'only'} for bayesc and bayesr")
        )
    if model.has_categories and not solver.for_categories:
        return Plan(solver, Cost(obstacle="fits categories only as linear, with --linear"))
    cost = _module(solver, model).cost(model, task) + Cost(0, task.later_seconds)
    if task.card:
        cost = cost_on_card(solver, cost, model, task, task.card)
    return Plan(solver, cost + Cost(task.held_bytes))


def _refuse_small_card(found: list[Plan]) -> None:
    """Refuse a graphics card that is too small for the exact solvers, rather than approximate."""
    if any(plan.cost.possible and not plan.solver.rank for plan in found):
        return
    if crowded := [plan for plan in found if plan.cost.card_memory and plan.cost.obstacle]:
        least = min(crowded, key=lambda plan: plan.cost.card_memory)
        raise InputError(
            f"This fit {least.cost.obstacle}. Use a larger or an idle GPU, or give --device cpu."
        )


def _refusal(model: MixedModel, task: Task, found: list[Plan]) -> InputError:
    serving = [plan for plan in found if not plan.cost.obstacle]
    if not serving:
        reasons = " ".join(f"The {solver.name} solver {cost.obstacle}." for solver, cost in found)
        return InputError(f"{reasons} Change the model, or --solver.")
    least = {
        plan.solver.kind: plan.cost.memory for plan in sorted(serving, key=lambda plan: -plan.cost.memory)
    }
    uses = {kind: "of memory" if kind == EXACT else f"for the {kind} solver" for kind in sorted(least)}
    needs = ", or ".join(f"{size_text(least[kind] + LIBRARY_BYTES)} {use}" for kind, use in uses.items())
    wanted = KRONECKER if model.spec.environment else MATRIX_FREE
    obstacle = _plan(next(solver for solver in SOLVERS if solver.name == wanted), model, task).cost.obstacle
    animals = len(set(model.individual.tolist()))
    why = f" The {wanted} solver needs less, but {obstacle}." if obstacle and model.spec.on_markers else ""
    if model.spec.environment and any(term.axes for term in model.spec.random):
        why = " gpkit means fits the fields one by one, and their means need far less."
    return InputError(
        f"Fitting {model.spec.label} to {model.records:,} records of {animals:,} individuals "
        f"needs about {needs}, and this run may use {size_text(current().memory)}.{why} "
        "Raise --memory or the job's memory limit, or use fewer individuals with --keep."
    )
