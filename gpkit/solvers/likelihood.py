"""The restricted likelihood and its derivatives, from any whitening A with A'A = V^-1.

With Q an orthonormal basis of A X,

    P = A' (I - Q Q') A
    -2 log L = df log 2 pi + log|V| + log|X' V^-1 X| + y' P y
    gradient[k] = tr(P V_k) - y' P V_k P y
    information[k, l] = y' P V_k P V_l P y        (the average information, for -2 log L)
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, as_dense
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.budget import in_parallel, spans
from gpkit.solvers.reml import Point

BAND_ENTRIES = 2**17
FEW_COLUMNS = 64  # for more, a sparse matrix is multiplied as such


class Equations(Protocol):
    """y = X b + noise, whose covariance V is linear in the variances."""

    @property
    def y(self) -> Floats: ...

    @property
    def fixed(self) -> Matrix: ...

    @property
    def degrees_of_freedom(self) -> int: ...

    def components_times(self, vectors: Floats) -> list[Floats]:
        """V_k @ vectors, for each variance."""


class Whitening(Protocol):
    """A, at some variances."""

    log_determinant: float  # of V

    def times(self, matrix: Matrix) -> Floats: ...

    def transposed_times(self, matrix: Floats) -> Floats: ...

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        """tr(P V_k), for each variance."""


class Triangular:
    """A = L^-1 for V = L L'. The inverse costs as much as L, and is formed only when it is asked for."""

    def __init__(self, lower: Floats) -> None:
        """`lower` is the lower triangle of V, and is overwritten."""
        self._factor: Floats | None = dense.cholesky(lower, triangular=True)
        self.log_determinant = 2 * float(np.log(self._factor.diagonal(), dtype=float).sum())

    @cached_property
    def matrix(self) -> Floats:
        factor, self._factor = self._factor, None
        assert factor is not None
        return dense.invert_lower(factor)

    def times(self, matrix: Matrix, transposed: bool = False) -> Floats:
        if self._factor is not None:
            right = as_dense(matrix).astype(self._factor.dtype)
            return dense.solve_lower(self._factor, right, transposed).astype(float)
        if not sparse.issparse(matrix) or matrix.shape[1] <= FEW_COLUMNS:
            return dense.lower_times(self.matrix, as_dense(matrix), transposed)
        return np.concatenate(
            in_parallel(lambda rows: self.matrix[rows] @ matrix, bands_of(len(self.matrix)))
        )

    def transposed_times(self, matrix: Floats) -> Floats:
        return self.times(matrix, transposed=True)


def bands_of(size: int) -> list[slice]:
    """Rows of a square matrix, as many at a time as stay in the cache."""
    return spans(size, max(BAND_ENTRIES // size, 16))


@dataclass(frozen=True)
class Factored:
    """A problem at some variances."""

    problem: Equations
    variances: Floats
    whitening: Whitening

    @cached_property
    def _fixed_space(self) -> tuple[Floats, Floats]:
        """Q, and the lower triangular C with A X = Q C'."""
        whitened = self.whitening.times(self.problem.fixed)
        factor = dense.cholesky(dense.gram(whitened))
        return dense.solve_lower(factor, whitened.T).T, factor

    def whitened_residuals(self, vectors: Floats) -> Floats:
        whitened, q = self.whitening.times(vectors), self._fixed_space[0]
        return whitened - q @ (q.T @ whitened)

    @cached_property
    def _whitened_y(self) -> Floats:
        return self.whitened_residuals(self.problem.y)

    @cached_property
    def projected_y(self) -> Floats:
        """P y, as one column."""
        return self.whitening.transposed_times(self._whitened_y)

    @cached_property
    def fixed_part(self) -> Floats:
        """B' = A' Q, with P = V^-1 - B' B."""
        return self.whitening.transposed_times(self._fixed_space[0])

    def covariance_times_fixed_part(self) -> Floats:
        """V B' = X C'^-1, which needs no product with V."""
        return as_dense(self.problem.fixed @ self._fixed_root.T)

    @cached_property
    def _fixed_root(self) -> Floats:
        return dense.invert_lower(self._fixed_space[1].copy())

    @property
    def quadratic(self) -> float:
        """y' P y"""
        return float(np.square(self._whitened_y).sum())

    @property
    def log_determinants(self) -> float:
        """log|V| + log|X' V^-1 X|"""
        return float(self.whitening.log_determinant + 2 * np.log(self._fixed_space[1].diagonal()).sum())

    @property
    def minus2logl(self) -> float:
        return float(
            self.problem.degrees_of_freedom * np.log(2 * np.pi) + self.log_determinants + self.quadratic
        )

    @cached_property
    def traces(self) -> Floats:
        return self.whitening.traces(lambda: self.fixed_part)

    @cached_property
    def point(self) -> Point:
        traces = self.traces  # first, since products are faster once A is formed
        working = np.hstack(self.problem.components_times(self.projected_y))
        whitened = self.whitened_residuals(working)
        gradient = traces - self.projected_y[:, 0] @ working
        return Point(self.variances, self.minus2logl, gradient, whitened.T @ whitened)

    def fixed_effects(self) -> tuple[Floats, Floats]:
        """The estimates, and R with covariance R'R."""
        q, root = self._fixed_space[0], self._fixed_root
        return root.T @ (q.T @ self.whitening.times(self.problem.y)[:, 0]), root
