"""A start for REML by Lanczos quadrature (Golub and Meurant 2010), for one relationship and a residual.

It is so close that the exact likelihood is usually evaluated only twice.

With r = v[0] / v[-1], s = 1 / (1 + r l) and the residual variance profiled out,

    -2 log L = df log sum_i c_i s_i - sum_i log s_i + constant

over the eigenvalues l of G in the space that the fixed effects leave, which are those of P = diag(s).
A few Lanczos steps on y and on random probes give quadrature rules for both sums, and so the whole
curve, with an optimum a few percent off. One exact evaluation there gives some of the rules' sums
exactly. Weights that reproduce those leave the optimum some hundred times closer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpkit.inference.reml import Point
from gpkit.model.design import LeastSquares
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats

PROBES = 15
LOG_RATIOS = np.linspace(np.log(1e-3), np.log(1e3), 139)


class Rule(NamedTuple):
    """A quadrature rule: a sum over the eigenvalues is taken as a weighted sum over these nodes."""

    nodes: Floats
    weights: Floats

    def shrinkage(self, ratio: float) -> Floats:
        return 1 / (1 + ratio * self.nodes)

    def calibrated(self, functions: list[Floats], sums: list[float]) -> "Rule":
        """The nearest weights under which the functions, given at the nodes, have these sums."""
        values = np.array(functions)
        shift = np.linalg.lstsq(values * self.weights @ values.T, sums - values @ self.weights)[0]
        return Rule(self.nodes, self.weights * (1 + shift @ values))


@dataclass(frozen=True)
class Curve:
    """-2 log L as a function of the variance ratio r, from the rules for its two sums."""

    of_y: Rule
    of_trace: Rule
    degrees_of_freedom: int

    def residual_variance(self, ratio: float) -> float:
        return float(self.of_y.weights @ self.of_y.shrinkage(ratio)) / self.degrees_of_freedom

    def value(self, log_ratio: float) -> float:
        ratio = np.exp(log_ratio)
        log_determinant = -self.of_trace.weights @ np.log(self.of_trace.shrinkage(ratio))
        return self.degrees_of_freedom * np.log(max(self.residual_variance(ratio), 1e-300)) + log_determinant

    def best(self, log_ratios: Floats) -> float:
        """The ratio with the lowest -2 log L, on a grid that is refined around its best point."""
        for _ in range(8):
            place = int(np.argmin([self.value(point) for point in log_ratios]))
            around = log_ratios[max(place - 1, 0) : place + 2]
            best = log_ratios[place]
            log_ratios = np.linspace(around[0], around[-1], 9)
        return float(np.exp(best))


class Exact(Protocol):
    """The likelihood at some variances, as solvers/likelihood.py has it."""

    @property
    def traces(self) -> Floats: ...
    @property
    def point(self) -> Point: ...
    @property
    def quadratic(self) -> float: ...
    @property
    def log_determinants(self) -> float: ...


Likelihood = Callable[[Floats], Exact]


def lanczos_start(model: MixedModel, among_rows: Floats, at: Likelihood) -> Floats:
    """The genetic and the residual variance at which REML should start.

    `among_rows` is K between the model's rows, in float32, and is freed before `at` is called.
    """
    fixed = LeastSquares(model.fixed)
    curve = _curve(model, among_rows, fixed)
    del among_rows
    return calibrated_start(curve, fixed, at)


def calibrated_start(curve: Curve, fixed: LeastSquares, at: Likelihood) -> Floats:
    """The variances at the curve's optimum, after one exact evaluation has corrected it."""
    ratio = curve.best(LOG_RATIOS)
    if LOG_RATIOS[1] < np.log(ratio) < LOG_RATIOS[-2]:
        curve = _calibrated(curve, ratio, at(np.array([ratio, 1.0])), fixed)
        ratio = curve.best(np.log(ratio) + np.linspace(-1, 1, 9))
    return np.array([ratio, 1]) * curve.residual_variance(ratio)


def _calibrated(curve: Curve, ratio: float, exact: Exact, fixed: LeastSquares) -> Curve:
    """The curve whose rules reproduce the sums that an exact evaluation at this ratio gives."""
    trace, point = exact.traces[-1], exact.point
    s = curve.of_y.shrinkage(ratio)
    powers = [exact.quadratic, trace - point.gradient[-1], point.information[-1, -1]]  # y'P y to y'P^3 y
    of_y = curve.of_y.calibrated([s, s**2, s**3], powers)
    s = curve.of_trace.shrinkage(ratio)
    eigenvalues = curve.of_trace.weights.sum()
    zeros = curve.degrees_of_freedom - eigenvalues  # the rule leaves these eigenvalues out
    sums = [eigenvalues, trace - zeros, fixed.log_determinant - exact.log_determinants]
    of_trace = curve.of_trace.calibrated([np.ones_like(s), s, np.log(s)], sums)
    return Curve(of_y, of_trace, curve.degrees_of_freedom)


def _curve(model: MixedModel, among_rows: Floats, fixed: LeastSquares) -> Curve:
    loading = model.random[0].slots[0].loading[:, None]

    def times(vectors: Floats) -> Floats:
        return fixed.residuals(loading * dense.symmetric_times(among_rows, loading * vectors))

    vectors = fixed.residuals(np.hstack([model.y, probes(model.size)]))
    of_y, of_trace = rules(times, vectors, steps_for(model), model.size - model.fixed.shape[1])
    return Curve(of_y, of_trace, model.degrees_of_freedom)


def probes(length: int) -> Floats:
    return np.random.default_rng(0).choice([-1.0, 1.0], (length, PROBES))


def steps_for(model: MixedModel) -> int:
    """The number of Lanczos steps. It grows with the root of the records, as the eigenvalues spread."""
    return max(int(np.sqrt(model.records) / 3), 18)


def rules(times: Callable[[Floats], Floats], vectors: Floats, steps: int, order: int) -> tuple[Rule, Rule]:
    """For a matrix of this order, the rules for the first vector's quadratic forms and for the trace.

    The other vectors are the probes.
    """
    squares = np.square(vectors).sum(axis=0)
    vectors = vectors / np.sqrt(np.maximum(squares, 1e-300))
    earlier = np.zeros_like(vectors)
    length = np.zeros(len(squares))
    tridiagonal = np.zeros((len(squares), steps + 1, steps + 1))
    for index in range(steps):
        rest = times(vectors) - length * earlier
        tridiagonal[:, index, index] = along = np.einsum("ij,ij->j", rest, vectors)
        rest -= along * vectors
        tridiagonal[:, index + 1, index] = length = np.sqrt(np.einsum("ij,ij->j", rest, rest))
        earlier = vectors
        vectors = rest / np.maximum(length, 1e-30)
    nodes, turns = np.linalg.eigh(tridiagonal[:, :steps, :steps])
    nodes = np.maximum(nodes, 0)
    weights = squares[:, None] * turns[:, 0] ** 2
    weights[1:] *= order / weights[1:].sum()
    return Rule(nodes[0], weights[0]), Rule(nodes[1:].ravel(), weights[1:].ravel())
