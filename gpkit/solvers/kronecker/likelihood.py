"""REML on a trial's table. P y is exact, and the traces and the determinant are sampled.

For probes z whose covariance is the preconditioner's V~ (Hutchinson 1990; Ubaru, Chen and Saad 2017),

    tr(P V_k) = E (P z)' V_k (P~ z)        log|V| + log|X'V^-1 X| = that of V~ + E z' log(P~ V) z

A probe is as noisy as a set of records, so m probes add 1 / m to the sampling variance of each estimate.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth

from gpkit.inference import reml
from gpkit.inference.estimation import Estimation
from gpkit.inference.parameters import Outcome
from gpkit.inference.starts import first_guess
from gpkit.model.design import LeastSquares
from gpkit.numerics.arrays import Floats
from gpkit.numerics.conjugate import Steps, conjugate_gradients, log_forms
from gpkit.runtime.budget import spans
from gpkit.runtime.progress import step
from gpkit.solvers.kronecker.preconditioner import Preconditioner, Spectrum
from gpkit.solvers.kronecker.table import Table

FEWEST_PROBES, MOST_PROBES = 32, 256
PROBE_RECORDS = 1_000_000  # probes times records, between those limits
PROBE_TOLERANCE = 5e-3
GRADIENT_TOLERANCE = 1e-4
INFORMATION_TOLERANCE = 0.15  # the information's error is about its square
NEAR = 0.04  # a preconditioner is kept while no variance, of about 1 in all, has moved further
STEP = 0.3  # REML ends with a step that is shorter than this, in standard errors
NOISE = 0.02  # in -2 log L, by which a sound step may seem to go uphill


def probe_count(records: int) -> int:
    return min(max(PROBE_RECORDS // records, FEWEST_PROBES), MOST_PROBES)


class SampledLikelihood(NamedTuple):
    """-2 log L and the traces at some variances."""

    minus2logl: float
    error: float  # the Monte Carlo standard error of -2 log L
    traces: Floats


class Projection:
    """P times vectors, at some variances."""

    def __init__(self, table: Table, spectrum: Spectrum, seed: int) -> None:
        self.table, self.spectrum, self.seed = table, spectrum, seed
        self.fixed = LeastSquares(table.model.fixed)
        self._built_at: Floats | None = None

    def at(self, variances: Floats) -> "Projection":
        self.covariances = self.table.covariances(variances)
        if self._built_at is None or np.abs(variances - self._built_at).max(initial=0) > NEAR:
            self._built_at = None
            vars(self).pop("preconditioner", None)  # so that two are never in memory
            self.preconditioner = Preconditioner(self.table, self.spectrum, self.covariances)
            self._built_at = variances
        return self

    def covariance_times(self, vectors: Floats) -> Floats:
        return self.table.times(self.covariances, vectors)

    def solve(self, right: Floats, tolerance: float, steps: Steps | None = None) -> Floats:
        def times(vectors: Floats) -> Floats:
            return self.fixed.residuals(self.covariance_times(vectors))

        return conjugate_gradients(times, self.fixed.residuals(right), self.preconditioner, tolerance, steps)

    def sampled(self, projected: Floats) -> SampledLikelihood:
        """-2 log L and the traces, from random probes.

        `projected` is P y. The probes' random numbers are always the same, so the results are smooth.
        """
        model, near = self.table.model, self.preconditioner
        probes = near.probes(probe_count(model.size), np.random.default_rng([self.seed, 3]))
        steps: Steps = []
        traces = self.table.forms(self.solve(probes, PROBE_TOLERANCE, steps), near(probes))
        logs = np.array([log_forms(steps, probe) for probe in range(probes.shape[1])])
        constant = model.degrees_of_freedom * np.log(2 * np.pi) + near.log_determinants
        minus2logl = constant + logs.mean() + model.y[:, 0] @ projected[:, 0]
        return SampledLikelihood(float(minus2logl), float(logs.std(ddof=1) / np.sqrt(len(logs))), traces)

    def information(self, projected: Floats, directions: Floats) -> Floats:
        """The average information by the entries of every S, as far as these orthonormal columns reach."""
        table = self.table
        sums, known = table.sums(projected), table.covariances(np.zeros(len(directions))).residual
        related = {kernel: table.related(kernel, sums) for kernel in self.covariances.lines}
        changes = (table.covariances(direction) for direction in directions.T)
        working = np.hstack(
            [
                table.combined(each._replace(residual=each.residual - known), projected, related)
                for each in changes
            ]
        )
        information = np.zeros((working.shape[1],) * 2)
        for span in spans(len(information), probe_count(len(working))):
            information[:, span] = working.T @ self.solve(working[:, span], INFORMATION_TOLERANCE)
        return directions @ (information + information.T) @ directions.T / 2


def estimated(projection: Projection, estimation: Estimation[Any]) -> Outcome:
    """The REML estimates, from sampled traces.

    The sampled -2 log L is too noisy to judge a short step, so the gradients are integrated instead.
    """
    model, parameters, table = estimation.model, estimation.parameters, projection.table
    lowest: list[reml.Point] = []

    with step("REML") as advance:

        def evaluate(values: Floats) -> reml.Point:
            variances = parameters.entries(values)
            projected = projection.at(variances).solve(model.y, GRADIENT_TOLERANCE)
            sampled = projection.sampled(projected)
            gradient = sampled.traces - table.forms(projected, projected)
            information = projection.information(projected, orth(parameters.jacobian(values)))
            point = parameters.point(values, reml.Point(variances, 0, gradient, information))
            point = replace(point, variances=values)
            if lowest:
                change = (point.gradient + lowest[0].gradient) @ (values - lowest[0].variances) / 2
                point = replace(point, minus2logl=lowest[0].minus2logl + float(change))
            if not lowest or point.minus2logl <= lowest[0].minus2logl + NOISE:
                lowest[:] = [point]
            advance()
            return point

        start = parameters.near(first_guess(model) if estimation.hint is None else estimation.hint)
        search = reml.Search(parameters.cone, STEP, NOISE, estimation.task.iterations)
        best = reml.minimise(evaluate, start, search)
    point, cone = best.point, parameters.cone
    last = cone.raised(point.variances + cone.step(point.variances, point.gradient, point.information))
    information = point.information / (1 + 1 / probe_count(model.size))
    return parameters.outcome(replace(best, point=replace(point, variances=last, information=information)))
