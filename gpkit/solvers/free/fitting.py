"""GBLUP without G: REML, breeding values and approximate reliabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gpkit.model.predictor import Inputs, Predictor, Target, Training, Values
from gpkit.model.result import Fit
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log, step
from gpkit.solvers.fitting import Job
from gpkit.solvers.free.likelihood import Estimated, Solver, estimated, probe_count, sketched_start, sums
from gpkit.solvers.free.reliability import Reliabilities, reliabilities
from gpkit.solvers.free.workspace import Restricted, Sketch, Workspace
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.fitting import check
from gpkit.solvers.general.results import Solution, fit_of, targets
from gpkit.solvers.general.system import first_guess
from gpkit.solvers.system import Method, Outcome, explained_for, taken

NAME = "matrix-free, conjugate gradients"
TOLERANCE = 1e-5
MOST_ERRORS = 47  # fixed effects; each standard error takes a solution of its own


@dataclass(frozen=True)
class Solved:
    assembly: Assembly
    solver: Solver
    solution: Solution
    estimated: Estimated | None

    @property
    def weights(self) -> dict[Target, Floats]:
        """The w of all animals for which K w are the breeding values."""
        term = self.assembly.problem.terms[0]
        own = sums(term, self.solution.projected[:, None])[:, :, 0]
        return {
            target: term.norm * self.assembly.deviations[target.response] * s[row] @ own
            for target, ((_, s, row),) in targets(self.assembly, self.solution.outcome)
        }

    def fit(self, predictors: Mapping[Target, Predictor], values: Floats, found: Floats) -> Fit:
        """`values` and the reliabilities `found` are targets x animals."""
        fit = fit_of(self.assembly, self.solution, predictors)
        inherited = self.assembly.problem.matrices(self.solution.outcome.estimates)[0][1].diagonal() > 0
        solved = {
            target: Values(values[[row]], found[[row]] * inherited[row])
            for row, target in enumerate(self.weights)
        }
        return replace(fit, solved=solved, approximate=True, sampling=self._errors(fit))

    def _errors(self, fit: Fit) -> dict[str, object]:
        figures: dict[str, object] = {"core_animals": self.solver.preconditioner.sketch.features.shape[1]}
        if not self.estimated:
            return figures
        units = self.assembly.problem.units
        noise = replace(fit.variances, covariance=self.estimated.covariance * np.outer(units, units))
        errors = {own.name: noise.share(own.name).se for own in fit.responses}
        log.info("Monte Carlo error of h2: %s", some(f"{own:.4f}" for own in errors.values()))
        return figures | {
            "probes": probe_count(fit.records),
            "h2_monte_carlo_error": errors,
            "minus2logl_monte_carlo_error": self.estimated.minus2logl_error,
        }


class Gblup:
    """Its fits share one workspace. Their training animals are all the genotyped ones."""

    def __init__(self, genomic: Relationship, recorded: Integers, core_size: int, seed: int) -> None:
        assert isinstance(genomic, Genomic)
        self.genomic = genomic
        self.space = Workspace(genomic, Restricted(genomic, recorded), recorded, core_size, seed)

    def fit_all(self, jobs: Sequence[Job], training: Training, method: Method) -> list[Fit]:
        return [self._fit(job, training, method) for job in jobs]

    def _fit(self, job: Job, training: Training, method: Method) -> Fit:
        space, coded, root = self.space, self.genomic.coded, np.sqrt(self.genomic.base.divisor)
        assembly = Assembly(job, training, method.given, lambda term: space.product)
        check(assembly, method)
        solved = solve(assembly, space.sketch, method, space.seed)
        weights = solved.weights
        with step("Breeding values"):
            effects = coded.transposed_times(np.column_stack(list(weights.values()))) / root
            values = coded.times(effects).T / root
        if not method.reliabilities:
            return solved.fit({}, values, np.full(values.shape, np.nan))
        with step("Reliabilities"):
            found = reliabilities(solved.solver, space)
        predictors = {
            target: Predictor(Inputs.plain(None), np.ascontiguousarray(own), None, row.approximation)
            for target, own, row in zip(weights, effects.T, found, strict=True)
        }
        return with_core(
            solved.fit(predictors, values, np.array([own.values for own in found])), space, found
        )


def with_core(fit: Fit, space: Workspace, found: Sequence[Reliabilities]) -> Fit:
    errors = {target.response: own.error for target, own in zip(fit.targets, found, strict=True)}
    log.info(
        "Among the genotyped animals, the sketch adds an error of %s to a reliability.",
        some(f"{own:.3f}" for own in errors.values()),
    )
    sampling = {**fit.sampling, "core_animals": space.core_size, "reliability_error": errors}
    return replace(fit, core=space.lens.core, sampling=sampling)


def solve(assembly: Assembly, sketch: Sketch, method: Method, seed: int) -> Solved:
    problem, names, found = assembly.problem, some((own.name for own in assembly.responses), 8), None
    log.info("Fitting %s: %s records, %s", names, f"{problem.size:,}", NAME)
    solver = Solver(problem, sketch)
    with explained_for(names):
        if method.given:
            outcome: Outcome = taken(problem.cone, assembly.in_problem_units(method.given))
        else:
            with step("A start for REML"):
                start = sketched_start(problem, sketch, first_guess(assembly), seed)
            found = estimated(solver, start, method.iterations, seed)
            outcome = found.outcome
        projected, errors = _solutions(assembly, solver.at(outcome.solved_at), method.reliabilities)
        coefficients = solver.fixed.coefficients(problem.y - solver.covariance_times(projected))[:, 0]
    minus2logl, traces = (found.minus2logl, found.traces) if found else (np.nan, None)
    solution = Solution(outcome, minus2logl, projected[:, 0], traces, coefficients, errors, NAME)
    return Solved(assembly, solver, solution, found)


def _solutions(assembly: Assembly, solver: Solver, with_errors: bool) -> tuple[Floats, Floats]:
    """P y, and the standard errors of the fixed effects.

    If c'y is the least-squares estimate of a coefficient, (c - P V c)'y is its best one.
    """
    problem = assembly.problem
    if not with_errors or problem.fixed.shape[1] > MOST_ERRORS:
        return solver.solve(problem.y, TOLERANCE), np.full(problem.fixed.shape[1], np.nan)
    transform = sparse.block_diag([own.design.transform for own in assembly.scalings]).toarray()
    contrasts = problem.fixed @ solver.fixed.solve(transform.T)
    solved = solver.solve(np.hstack([problem.y, solver.covariance_times(contrasts)]), TOLERANCE)
    contrasts -= solved[:, 1:]
    variances = np.einsum("ij,ij->j", contrasts, solver.covariance_times(contrasts))
    return solved[:, :1], np.sqrt(np.maximum(variances, 0))
