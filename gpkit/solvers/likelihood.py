"""The restricted likelihood (Patterson and Thompson 1971) and its derivatives, from any A with A'A = V^-1.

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

from gpkit.inference.reml import Point
from gpkit.model.design import Matrix, as_dense
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats


class Whitening(Protocol):
    """The whitening A at some variances, for the model's rows without the spare ones."""

    log_determinant: float  # of V

    def times(self, matrix: Matrix) -> Floats: ...

    def transposed_times(self, matrix: Floats) -> Floats: ...

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        """tr(P V_k), for each variance."""


@dataclass(frozen=True)
class Factored:
    """A model at some variances."""

    model: MixedModel
    variances: Floats
    whitening: Whitening

    @cached_property
    def _fixed_space(self) -> tuple[Floats, Floats]:
        """Q, and the lower triangular C with A X = Q C'."""
        whitened = self.whitening.times(self.model.fixed)
        factor = dense.cholesky(dense.gram(whitened))
        return dense.solve_lower(factor, whitened.T).T, factor

    def whitened_residuals(self, vectors: Floats) -> Floats:
        whitened, q = self.whitening.times(vectors), self._fixed_space[0]
        return whitened - q @ (q.T @ whitened)

    @cached_property
    def _whitened_y(self) -> Floats:
        return self.whitened_residuals(self.model.y)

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
        return as_dense(self.model.fixed @ self._fixed_root.T)

    @cached_property
    def _fixed_root(self) -> Floats:
        return dense.invert_lower(self._fixed_space[1].copy())

    @property
    def quadratic(self) -> float:
        """y' P y"""
        return float(np.square(self._whitened_y).sum())

    @cached_property
    def _spare(self) -> tuple[float, Floats]:
        """What the spare rows add to log|V|, and to the traces."""
        residual, s = self.model.matrices(self.variances)[-1]
        total, slope = 0.0, np.zeros(s.shape)
        for rows, count in self.model.spare:
            inverse, log_determinant = dense.inverse_with_determinant(s[np.ix_(rows, rows)])
            total += count * log_determinant
            slope[np.ix_(rows, rows)] += count * inverse
        traces = residual.parameters_of(slope)
        return total, np.pad(traces, (len(self.variances) - len(traces), 0))

    @property
    def log_determinants(self) -> float:
        """log|V| + log|X' V^-1 X|"""
        of_fixed = 2 * np.log(self._fixed_space[1].diagonal()).sum()
        return float(self.whitening.log_determinant + self._spare[0] + of_fixed)

    @property
    def minus2logl(self) -> float:
        return float(
            self.model.degrees_of_freedom * np.log(2 * np.pi) + self.log_determinants + self.quadratic
        )

    @cached_property
    def traces(self) -> Floats:
        return self.whitening.traces(lambda: self.fixed_part) + self._spare[1]

    @cached_property
    def point(self) -> Point:
        traces = self.traces  # first, since products are faster once A is formed
        working = self.model.components_times(self.projected_y)[:, :, 0].T
        whitened = self.whitened_residuals(working)
        gradient = traces - self.projected_y[:, 0] @ working
        return Point(self.variances, self.minus2logl, gradient, whitened.T @ whitened)

    def fixed_effects(self) -> tuple[Floats, Floats]:
        """The generalised least-squares estimates, and R with their covariance R'R."""
        q, root = self._fixed_space[0], self._fixed_root
        return root.T @ (q.T @ self.whitening.times(self.model.y)[:, 0]), root
