"""A start for REML so close that the exact likelihood is usually evaluated only once.

With r = v[0] / v[-1] and the residual variance profiled out,

    -2 log L = df log sum_j c_j / (1 + r m_j) + sum_i log(1 + r l_i) + constant

over the eigenvalues of G in the space that the fixed effects leave. A few Lanczos steps on y and on
random probes give quadrature rules for both sums, and so the whole curve. Its error is nearly linear
in log r, so one exact slope, in float32, removes it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.model.design import LeastSquares
from gpkit.numerics.arrays import Floats
from gpkit.solvers.cholesky import CholeskyWhitening
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.problem import Problem

PROBES = 15
STEPS = 24
LOG_RATIOS = np.linspace(np.log(1e-3), np.log(1e3), 139)


@dataclass(frozen=True)
class Curve:
    y_nodes: Floats
    y_weights: Floats
    nodes: Floats
    weights: Floats
    degrees_of_freedom: int

    def quadratic(self, ratio: float) -> float:
        """y' P y at the variances (ratio, 1)."""
        return float(self.y_weights @ (1 / (1 + ratio * self.y_nodes)))

    def value(self, log_ratio: float) -> float:
        ratio = np.exp(log_ratio)
        return self.degrees_of_freedom * np.log(self.quadratic(ratio)) + self.weights @ np.log1p(
            ratio * self.nodes
        )

    def slope(self, log_ratio: float) -> float:
        return (self.value(log_ratio + 1e-4) - self.value(log_ratio - 1e-4)) / 2e-4

    def best(self, tilt: float = 0.0) -> float:
        """The log ratio that minimises value + tilt * log ratio."""
        place = int(np.argmin([self.value(x) + tilt * x for x in LOG_RATIOS]))
        low, high = LOG_RATIOS[max(place - 1, 0)], LOG_RATIOS[min(place + 1, len(LOG_RATIOS) - 1)]
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (low, middle) if self.slope(middle) + tilt > 0 else (middle, high)
        return float(middle)


def lanczos_start(problem: Problem) -> Floats:
    curve = _curve(problem)
    log_ratio = curve.best()
    correction = 1.0
    if LOG_RATIOS[1] < log_ratio < LOG_RATIOS[-2]:
        try:
            slope, quadratic = _exact_slope(problem, np.exp(log_ratio))
            correction = quadratic / curve.quadratic(np.exp(log_ratio))
            log_ratio = curve.best(tilt=slope - curve.slope(log_ratio))
        except LinAlgError:
            pass
    ratio = np.exp(log_ratio)
    return np.array([ratio, 1]) * correction * curve.quadratic(ratio) / problem.degrees_of_freedom


def _exact_slope(problem: Problem, ratio: float) -> tuple[float, float]:
    """The slope of the profile in log r, and y' P y."""
    variances = np.array([ratio, 1.0])
    factored = Factored(problem, variances, CholeskyWhitening(problem, variances, np.float32))
    projected = factored.projected_y
    fall = (projected.T @ problem.genetic_times(projected)).item() / factored.quadratic
    return ratio * (factored.traces[0] - problem.degrees_of_freedom * fall), factored.quadratic


def _curve(problem: Problem) -> Curve:
    fixed, genetic, loading = (
        LeastSquares(problem.fixed),
        problem.genetic.astype(np.float32),
        problem.loading[:, None],
    )
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (problem.size, PROBES))
    vectors = fixed.residuals(np.hstack([problem.y, probes]))
    squares = np.square(vectors).sum(axis=0)
    vectors, earlier, length = vectors / np.sqrt(squares), np.zeros_like(vectors), np.zeros(PROBES + 1)
    tridiagonal = np.zeros((PROBES + 1, STEPS + 1, STEPS + 1))
    for index in range(STEPS):
        product = (loading * vectors).astype(np.float32).T @ genetic
        rest = fixed.residuals(loading * product.T) - length * earlier
        tridiagonal[:, index, index] = along = (rest * vectors).sum(axis=0)
        rest -= along * vectors
        tridiagonal[:, index + 1, index] = length = np.linalg.norm(rest, axis=0)
        vectors, earlier = rest / np.maximum(length, 1e-30), vectors
    nodes, turns = np.linalg.eigh(tridiagonal[:, :STEPS, :STEPS])
    nodes, weights = np.maximum(nodes, 0), squares[:, None] * turns[:, 0] ** 2
    weights[1:] *= (problem.size - problem.fixed.shape[1]) / weights[1:].sum()
    return Curve(nodes[0], weights[0], nodes[1:].ravel(), weights[1:].ravel(), problem.degrees_of_freedom)
