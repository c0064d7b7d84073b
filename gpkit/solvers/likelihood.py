"""The restricted likelihood and its derivatives, from any whitening A with A'A = V^-1.

With Q an orthonormal basis of A X,

    P = A' (I - Q Q') A
    -2 log L = df log 2 pi + log|V| + log|X' V^-1 X| + y' P y
    gradient[k] = tr(P V_k) - y' P V_k P y
    information[k, l] = y' P V_k P V_l P y        (the average information, for -2 log L)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpkit.model.design import Matrix
from gpkit.model.predictor import Basis
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.solvers.problem import Problem
from gpkit.solvers.reml import Point


class Whitening(Protocol):
    """A, at some variances."""

    log_determinant: float  # of V

    def times(self, matrix: Matrix) -> Floats: ...

    def transposed_times(self, matrix: Floats) -> Floats: ...

    def sum_of_squares(self) -> float:
        """tr(V^-1)"""

    def basis(self, columns: Integers | None) -> tuple[Basis, Floats]:
        """A basis and a scale for each of its rows, with scale * (basis @ k) = A cov(y, u) / v[0]."""


@dataclass(frozen=True)
class Factored:
    """One trait's problem at some variances."""

    problem: Problem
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

    @property
    def quadratic(self) -> float:
        """y' P y"""
        return float(np.square(self._whitened_y).sum())

    @property
    def log_determinants(self) -> float:
        """log|V| + log|X' V^-1 X|"""
        of_v = self.whitening.log_determinant + self.problem.spare * np.log(self.variances[-1])
        return float(of_v + 2 * np.log(self._fixed_space[1].diagonal()).sum())

    @property
    def minus2logl(self) -> float:
        return float(
            self.problem.degrees_of_freedom * np.log(2 * np.pi) + self.log_determinants + self.quadratic
        )

    @cached_property
    def traces(self) -> Floats:
        """tr(P V_k). The genetic one follows from tr(P V) = df, which saves forming P."""
        others = [
            np.square(self.whitening.times(z)).sum() - np.square(z.T @ self.fixed_part).sum()
            for z in self.problem.factors
        ]
        residual = self.whitening.sum_of_squares() - np.square(self.fixed_part).sum()
        others.append(residual + self.problem.spare / self.variances[-1])
        return np.array(
            [(self.problem.degrees_of_freedom - self.variances[1:] @ others) / self.variances[0], *others]
        )

    @cached_property
    def point(self) -> Point:
        working = np.hstack(self.problem.components_times(self.projected_y))
        whitened = self.whitened_residuals(working)
        gradient = self.traces - self.projected_y[:, 0] @ working
        return Point(self.variances, self.minus2logl, gradient, whitened.T @ whitened)

    def fixed_effects(self) -> tuple[Floats, Floats]:
        """The estimates, and R with covariance R'R."""
        q, factor = self._fixed_space
        root = dense.invert_lower(factor.copy())
        return root.T @ (q.T @ self.whitening.times(self.problem.y)[:, 0]), root
