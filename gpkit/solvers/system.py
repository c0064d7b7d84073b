"""A problem with the way that it is solved: where REML starts, and how V is whitened."""

from contextlib import suppress

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.model.predictor import Basis
from gpkit.numerics.arrays import Floats
from gpkit.runtime.progress import step
from gpkit.solvers import reml
from gpkit.solvers.cholesky import CholeskyWhitening
from gpkit.solvers.lanczos import lanczos_start
from gpkit.solvers.likelihood import Factored, Whitening
from gpkit.solvers.problem import Problem
from gpkit.solvers.spectral import SpectralWhitening, grid_start

SMALL = 1200  # rows, up to which an evaluation costs next to nothing
TOLERANCE = 3e-6  # in standard errors
LARGE_TOLERANCE = 2e-3
SINGLE_RANGE = 30


class System:
    """One trait. Only the latest factorisation is kept, since each is as large as V."""

    def __init__(self, problem: Problem, bases: list[Basis]) -> None:
        self.problem, self.bases = problem, bases
        self.spectral = problem.genetic.ndim == 1
        self.cheap = self.spectral or problem.size <= SMALL
        self._latest: Factored | None = None

    def at(self, variances: Floats) -> Factored:
        if self._latest is None or not np.array_equal(self._latest.variances, variances):
            self._latest = None
            self._latest = Factored(self.problem, variances, self._whitening(variances))
        return self._latest

    def estimate(self, iterations: int) -> reml.Optimum:
        floors = reml.floors_for(self.problem.variance_count)
        rows = self.problem.size + self.problem.spare + 1000
        tolerance, noise = (TOLERANCE, 1e-10 * rows) if self.cheap else (LARGE_TOLERANCE, 2e-7 * rows)
        search = reml.Search(floors, tolerance, noise, iterations)
        with step("REML") as advance:

            def evaluate(variances: Floats) -> reml.Point:
                advance()
                return self.at(variances).point

            return reml.minimise(evaluate, self._start(), search)

    def _whitening(self, variances: Floats) -> Whitening:
        if self.spectral:
            return SpectralWhitening(self.problem, variances, self.bases)
        return CholeskyWhitening(self.problem, variances, self._precision(variances))

    def _precision(self, variances: Floats) -> type:
        """float32 halves the time. Within these limits it moves values by about 1e-5 of their spread."""
        problem, residual = self.problem, variances[-1]
        diagonal = variances[0] * problem.loading**2 * problem.genetic.diagonal()
        diagonal += sum(
            v * (z * z).sum(axis=1) for v, z in zip(variances[1:-1], problem.factors, strict=True)
        )
        safe = diagonal.max() < SINGLE_RANGE * residual and residual < SINGLE_RANGE * variances[0]
        return np.float32 if safe and not self.cheap else np.float64

    def _start(self) -> Floats:
        if self.spectral:
            return grid_start(self.problem)
        if not self.cheap and not self.problem.factors:
            with suppress(LinAlgError):
                return lanczos_start(self.problem, self.at)
        return np.full(self.problem.variance_count, 1 / self.problem.variance_count)
