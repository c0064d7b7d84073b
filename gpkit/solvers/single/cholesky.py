"""Whitening by the inverse Cholesky factor of V: any number of random factors, at a cubic cost each time."""

from collections.abc import Callable

import numpy as np

from gpkit.model.design import as_dense
from gpkit.model.predictor import Basis
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.budget import in_parallel, spans
from gpkit.solvers.likelihood import Factored, Triangular, bands_of
from gpkit.solvers.single.problem import Problem


class CholeskyWhitening(Triangular):
    def __init__(self, problem: Problem, variances: Floats, precision: type = np.float64) -> None:
        super().__init__(_lower_covariance(problem, variances, precision))
        self.problem, self.variances = problem, variances
        self.log_determinant += problem.spare * np.log(variances[-1])

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        matrix = self.matrix

        def add_up(rows: slice) -> float:
            return float(np.square(matrix[rows, : rows.stop]).sum(axis=1).sum(dtype=float))

        of_inverse = [np.square(self.times(z)).sum() for z in self.problem.factors]
        of_inverse.append(sum(in_parallel(add_up, bands_of(len(matrix)))))
        return self.problem.traces(self.variances, of_inverse, fixed_part())

    def basis(self) -> tuple[Basis, Floats]:
        """A basis and a scale for each of its rows, with scale * (basis @ k) = A cov(y, u) / v[0]."""
        if self.problem.reach is None:
            return Basis.of(self.matrix, self.problem.loading, lower=True), np.ones(self.problem.size)
        whitened = self.times(self.problem.reach)
        if self.problem.spare > 3 * whitened.shape[1]:  # a triangle halves the cost for each animal
            return Basis.of(dense.lower_root(whitened), lower=True), np.ones(whitened.shape[1])
        return Basis.of(whitened), np.ones(self.problem.size)


def explained_of_records(factored: Factored) -> Floats | None:
    """Reliability times K_ii for each record's animal, at a quadratic cost.

    With N = V - v[0] G, the animal's covariance with the records is c = (V - N) e, and so
    c' V^-1 c = e' (V - 2 N + N V^-1 N) e.
    """
    variances, whitening = factored.variances, factored.whitening
    if not isinstance(whitening, CholeskyWhitening) or whitening.problem.reach is not None:
        return None
    problem, matrix = whitening.problem, whitening.matrix
    terms = list(zip(variances[1:-1], problem.factors, strict=True))

    def squares(rows: slice) -> Floats:
        band = matrix[rows]
        product = float(variances[-1]) * band
        for variance, z in terms:
            product += variance * (band @ z) @ z.T
        return np.einsum("ij,ij->j", product, product).astype(float)

    bands = bands_of(problem.size)
    parts = in_parallel(lambda span: sum(map(squares, bands[span])), spans(len(bands), len(bands) // 8))
    noise = variances[-1] + sum(variance * (z * z).sum(axis=1) for variance, z in terms)
    genetic = variances[0] * problem.loading**2
    explained = genetic * problem.genetic.diagonal() - noise + sum(parts)
    fixed = factored.fixed_part
    of_noise = variances[-1] * fixed + sum(variance * (z @ (z.T @ fixed)) for variance, z in terms)
    explained -= np.square(factored.covariance_times_fixed_part() - of_noise).sum(axis=1)
    return explained / genetic


def _lower_covariance(problem: Problem, variances: Floats, precision: type) -> Floats:
    """The lower triangle of V."""
    out: Floats = np.zeros((problem.size, problem.size), precision)
    loading = np.sqrt(variances[0]) * problem.loading
    terms = [np.sqrt(variance) * z for variance, z in zip(variances[1:-1], problem.factors, strict=True)]

    def fill(rows: slice) -> None:
        band = problem.genetic[rows, : rows.stop] * loading[: rows.stop]
        band *= loading[rows, None]
        for z in terms:
            band += as_dense(z[rows] @ z[: rows.stop].T)
        band[:, rows] = np.tril(band[:, rows])
        out[rows, : rows.stop] = band

    in_parallel(fill, spans(problem.size, 256) if terms else bands_of(problem.size))
    out[np.diag_indices(problem.size)] += variances[-1]
    return out
