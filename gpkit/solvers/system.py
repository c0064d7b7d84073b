"""A problem with the way that it is solved: where REML starts, and how V is whitened."""

from contextlib import suppress

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.model.predictor import Basis
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import ConvergenceError
from gpkit.runtime.progress import step
from gpkit.solvers import reml
from gpkit.solvers.cholesky import CholeskyWhitening
from gpkit.solvers.lanczos import lanczos_start
from gpkit.solvers.likelihood import Factored, Whitening
from gpkit.solvers.problem import Problem
from gpkit.solvers.spectral import SpectralWhitening, grid_start

SMALL = 1200  # rows, up to which an evaluation costs next to nothing
TOLERANCE = 1e-7
LARGE_TOLERANCE = 1e-4


class System:
    """One trait. Only the latest factorisation is kept, since each is as large as V."""

    def __init__(self, problem: Problem, bases: list[Basis], precision: type = np.float64) -> None:
        self.problem, self.bases, self.precision = problem, bases, precision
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
        noise = 1e-10 * (self.problem.size + self.problem.spare + 1000)
        search = reml.Search(floors, TOLERANCE if self.cheap else LARGE_TOLERANCE, noise, iterations)
        with step("REML") as advance:

            def evaluate(variances: Floats) -> reml.Point:
                advance()
                return self.at(variances).point

            return reml.minimise(evaluate, self._start(), search)

    def _whitening(self, variances: Floats) -> Whitening:
        if self.spectral:
            return SpectralWhitening(self.problem, variances, self.bases)
        return CholeskyWhitening(self.problem, variances, self.precision)

    def _start(self) -> Floats:
        count = self.problem.variance_count
        start: Floats = np.full(count, 1 / count)
        if self.spectral:
            return grid_start(self.problem)
        if self.cheap:
            return start
        if not self.problem.factors:
            return lanczos_start(self.problem)
        rough = System(self.problem, self.bases, np.float32)
        with suppress(ConvergenceError, LinAlgError):  # the exact search then starts from afar
            search = reml.Search(np.full(count, 1e-3), tolerance=2e-3, noise=0.1, iterations=12)
            start = reml.minimise(lambda variances: rough.at(variances).point, start, search).point.variances
        return start
