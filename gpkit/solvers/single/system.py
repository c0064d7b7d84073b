"""A problem with the way that it is solved: where REML starts, and how V is whitened."""

from contextlib import suppress

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.model.predictor import Basis
from gpkit.numerics.arrays import Floats
from gpkit.solvers import system
from gpkit.solvers.cone import Cone
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.single.cholesky import CholeskyWhitening
from gpkit.solvers.single.lanczos import lanczos_start
from gpkit.solvers.single.problem import Problem
from gpkit.solvers.single.spectral import SpectralWhitening, grid_start


class SingleSystem(system.System[Factored]):
    def __init__(self, problem: Problem, bases: list[Basis], rough: bool) -> None:
        self.problem, self.bases = problem, bases
        self.spectral, count = problem.genetic.ndim == 1, problem.variance_count
        cheap = self.spectral or problem.size <= system.small(rough)
        super().__init__(
            Cone([1] * count, [False] * (count - 1) + [True]), problem.size + problem.spare, cheap
        )

    def factored(self, variances: Floats) -> Factored:
        if self.spectral:
            return Factored(self.problem, variances, SpectralWhitening(self.problem, variances, self.bases))
        whitening = CholeskyWhitening(self.problem, variances, self._precision(variances))
        return Factored(self.problem, variances, whitening)

    def starts(self, hint: Floats | None) -> list[Floats]:
        if self.spectral:
            return [grid_start(self.problem)]
        resolved = hint is None or hint[-1] > hint[0] / system.SINGLE_RANGE  # not a residual near 0
        if resolved and not self.cheap and not self.problem.factors:
            with suppress(LinAlgError):
                return [lanczos_start(self.problem, self.at)]
        count = self.problem.variance_count
        return [np.full(count, 1 / count) if hint is None else hint]

    def _precision(self, variances: Floats) -> type:
        """float32 halves the time. Within these limits it moves values by about 1e-5 of their spread."""
        problem, residual = self.problem, variances[-1]
        diagonal = variances[0] * problem.loading**2 * problem.genetic.diagonal()
        diagonal += sum(
            v * (z * z).sum(axis=1) for v, z in zip(variances[1:-1], problem.factors, strict=True)
        )
        safe = max(diagonal.max() / residual, residual / variances[0]) < system.SINGLE_RANGE
        return np.float32 if safe and not self.cheap else np.float64
