"""Whitening by the inverse Cholesky factor of V: any number of random factors, at a cubic cost each time."""

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, as_dense
from gpkit.model.predictor import Basis
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.runtime.budget import in_parallel, spans
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.problem import Problem

BAND_ENTRIES = 2**17
FEW_COLUMNS = 64  # for more, a sparse matrix is multiplied as such


class CholeskyWhitening:
    def __init__(self, problem: Problem, variances: Floats, precision: type = np.float64) -> None:
        self.problem = problem
        factor = dense.cholesky(_lower_covariance(problem, variances, precision), triangular=True)
        self.log_determinant = 2 * float(np.log(factor.diagonal(), dtype=float).sum())
        self.matrix = dense.invert_lower(factor)

    def times(self, matrix: Matrix) -> Floats:
        if not sparse.issparse(matrix) or matrix.shape[1] <= FEW_COLUMNS:
            return dense.lower_times(self.matrix, as_dense(matrix))
        return np.concatenate(in_parallel(lambda rows: self.matrix[rows] @ matrix, _bands(self.problem.size)))

    def transposed_times(self, matrix: Floats) -> Floats:
        return dense.lower_times(self.matrix, matrix, transposed=True)

    def sum_of_squares(self) -> float:
        def add_up(rows: slice) -> float:
            return float(np.square(self.matrix[rows, : rows.stop]).sum(axis=1).sum(dtype=float))

        return sum(in_parallel(add_up, _bands(self.problem.size)))

    def basis(self, columns: Integers | None) -> tuple[Basis, Floats]:
        if self.problem.reach is None:
            basis = Basis.of(self.matrix, columns, self.problem.loading, lower=True)
        else:
            basis = Basis.of(self.times(self.problem.reach), columns)
        return basis, np.ones(self.problem.size)


def explained_of_records(factored: Factored) -> Floats | None:
    """Reliability times K_ii for each record's animal, at a quadratic cost.

    With N = V - v[0] G, the animal's covariance with the records is c = (V - N) e, and so
    c' V^-1 c = e' (V - 2 N + N V^-1 N) e.
    """
    problem, variances, whitening = factored.problem, factored.variances, factored.whitening
    if problem.reach is not None or not isinstance(whitening, CholeskyWhitening):
        return None
    terms = list(zip(variances[1:-1], problem.factors, strict=True))

    def squares(rows: slice) -> Floats:
        band = whitening.matrix[rows]
        product = float(variances[-1]) * band
        for variance, z in terms:
            product += variance * (band @ z) @ z.T
        return np.einsum("ij,ij->j", product, product).astype(float)

    bands = _bands(problem.size)
    parts = in_parallel(lambda span: sum(map(squares, bands[span])), spans(len(bands), len(bands) // 8))
    noise = variances[-1] + sum(variance * (z * z).sum(axis=1) for variance, z in terms)
    genetic = variances[0] * problem.loading**2
    explained = genetic * problem.genetic.diagonal() - noise + sum(parts)
    explained -= np.square(variances[0] * problem.genetic_times(factored.fixed_part)).sum(axis=1)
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

    in_parallel(fill, spans(problem.size, 256) if terms else _bands(problem.size))
    out[np.diag_indices(problem.size)] += variances[-1]
    return out


def _bands(size: int) -> list[slice]:
    return spans(size, max(BAND_ENTRIES // size, 16))
