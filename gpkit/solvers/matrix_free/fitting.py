"""REML and P y without K, for any relationship that has a sketch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from gpkit.inference.estimation import Estimation
from gpkit.inference.starts import first_guess
from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import Predictor
from gpkit.prediction.targets import Target
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log, step
from gpkit.solvers.group_means import mean_covariances
from gpkit.solvers.matrix_free.likelihood import Estimated, Projection, by_moments, estimated, probe_count
from gpkit.solvers.matrix_free.reliability import Reliabilities
from gpkit.solvers.matrix_free.workspace import Sketch, Workspace
from gpkit.solvers.projection import ScanProjection
from gpkit.solvers.results import Results, user_coding
from gpkit.solvers.solution import Contrasts, Solution, Solved

NAME = "matrix-free, conjugate gradients"
TOLERANCE = 1e-5
GROUP_TOLERANCE = 1e-3  # for reliabilities within groups, whose other parts are less exact
ERROR_TOLERANCE = 3e-4  # A fixed effect's variance is at a minimum, so its error is of the second order.
MOST_ERRORS = 47  # fixed effects; each standard error takes a solution of its own


@dataclass(frozen=True)
class Found:
    results: Results
    projection: Projection
    estimated: Estimated | None
    mean_covariances: Contrasts
    for_scan: ScanProjection | None

    def solution(
        self,
        space: Workspace,
        solved: Mapping[Target, Solved],
        predictors: Mapping[Target, Predictor],
        reliabilities: Mapping[Target, Reliabilities],
    ) -> Solution:
        solution = self.results.solution(None, bool(reliabilities))
        figures: dict[str, object] = {"core_animals": space.core_size}
        if self.estimated:
            units = block_diag(*(term.units for term in self.results.model.terms if term.blocks))
            noise = replace(solution.variances, covariance=units @ self.estimated.covariance @ units.T)
            errors = {response.name: noise.heritability(response.name).se for response in solution.responses}
            log.info("Monte Carlo error of h2: %s", some(f"{error:.4f}" for error in errors.values()))
            figures |= {
                "probes": probe_count(self.results.model),
                "h2_monte_carlo_error": errors,
                "minus2logl_monte_carlo_error": self.estimated.minus2logl_error,
            }
        if reliabilities:
            figures["reliability_error"] = errors = {
                target.response + ("" if target.kind == "gebv" else f":{target.kind}"): row.error
                for target, row in reliabilities.items()
            }
            sizes = some(f"{error:.3f}" for error in errors.values())
            log.info(
                "Among the genotyped individuals, the sketch adds an error of %s to a reliability.", sizes
            )
        core = space.nystrom.core if reliabilities else None
        return replace(
            solution,
            solved=solved,
            predictors=predictors,
            approximate=True,
            core=core,
            sampling=figures,
            mean_covariances=self.mean_covariances,
            projection=self.for_scan,
        )


def found(original: MixedModel, model: MixedModel, sketch: Sketch, task: Task) -> Found:
    """The variances and the effects, by conjugate gradients with this sketch of K.

    `model` is the original one, normalised on products that need no K.
    """
    log.info("Fitting %s: %s records, %s", model.title, f"{model.size:,}", NAME)
    projection, sampled = Projection(model, sketch), None
    if not (outcome := Estimation(model, task).taken()):
        with step("A start for REML"):
            small = sketch.leading(max(sketch.features.shape[1] // 3, 1))
            start = by_moments(Projection(model, small), first_guess(model), task.seed)
            start = by_moments(projection, start, task.seed)  # The whole sketch often spares an evaluation.
        sampled = estimated(projection, start, task.iterations, task.seed)
        outcome = sampled.outcome
    projected, errors = _solutions(projection.at(outcome.solved_at), task.reliabilities, sampled)
    coefficients = projection.fixed.coefficients(model.y - projection.covariance_times(projected))[:, 0]
    minus2logl, traces = (sampled.minus2logl, sampled.traces) if sampled else (np.nan, None)
    results = Results(
        original, model, model, outcome, minus2logl, projected, traces, coefficients, errors, NAME
    )
    project = partial(projection.solve, tolerance=TOLERANCE)
    for_scan = (
        ScanProjection(results, project, sketched=projection.preconditioner) if task.projection else None
    )
    of_means = mean_covariances(results, task, partial(projection.solve, tolerance=GROUP_TOLERANCE))
    return Found(results, projection, sampled, of_means, for_scan)


def _solutions(projection: Projection, with_errors: bool, sampled: Estimated | None) -> tuple[Floats, Floats]:
    """P y, and the standard errors of the fixed effects.

    If c'y is the least-squares estimate of a coefficient, (c - P V c)'y is its best one.
    """
    model, start = projection.model, sampled.projected if sampled else None
    if not with_errors or model.fixed.shape[1] > MOST_ERRORS:
        return projection.solve(model.y, TOLERANCE, start=start), np.full(model.fixed.shape[1], np.nan)
    contrasts = model.fixed @ projection.fixed.solve(user_coding(model).toarray().T)
    solved = projection.solve(
        np.hstack([model.y, projection.covariance_times(contrasts)]),
        np.append(TOLERANCE, np.full(contrasts.shape[1], ERROR_TOLERANCE)),
        start=None if start is None else np.hstack([start, np.zeros(contrasts.shape)]),
    )
    contrasts -= solved[:, 1:]
    variances = np.einsum("ij,ij->j", contrasts, projection.covariance_times(contrasts))
    return solved[:, :1], np.sqrt(np.maximum(variances, 0))
