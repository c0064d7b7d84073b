"""Whitening in the eigenvectors of G, where V is diagonal: dear once, then nearly free for every trait."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpkit.model.design import Matrix, as_dense
from gpkit.model.predictor import Basis
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.progress import step
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.single.problem import Problem

RATIOS = np.geomspace(1e-3, 1e3, 13)


def rotated(problem: Problem) -> Problem:
    """The same problem with a diagonal G. It has no random factors."""
    with step("Eigendecomposition"):
        values, vectors = dense.eigen(problem.loading[:, None] * problem.genetic * problem.loading)
    turn = vectors.T
    return replace(
        problem,
        y=turn @ problem.y,
        fixed=turn @ as_dense(problem.fixed),
        genetic=np.maximum(values, 0),
        loading=np.ones(problem.size),
        reach=turn * problem.loading if problem.reach is None else turn @ problem.reach,
    )


class SpectralWhitening:
    def __init__(self, problem: Problem, variances: Floats, bases: list[Basis]) -> None:
        """`bases` holds the one basis of all traits, once that is made."""
        self.problem, self.variances, self.bases = problem, variances, bases
        diagonal = variances[0] * problem.genetic + variances[-1]
        self.log_determinant = float(np.log(diagonal).sum() + problem.spare * np.log(variances[-1]))
        self.scale = diagonal**-0.5

    def times(self, matrix: Matrix) -> Floats:
        return self.scale[:, None] * matrix

    transposed_times = times

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        return self.problem.traces(self.variances, [float(self.scale @ self.scale)], fixed_part())

    def basis(self) -> tuple[Basis, Floats]:
        assert self.problem.reach is not None
        if not self.bases:
            self.bases.append(Basis.of(self.problem.reach))
        return self.bases[0], self.scale


def grid_start(problem: Problem) -> Floats:
    """The best of a grid of variance ratios, since a small data set may have two optima."""

    def profile(ratio: float) -> tuple[float, float, float]:
        variances = np.array([ratio, 1.0])
        factored = Factored(problem, variances, SpectralWhitening(problem, variances, []))
        residual = factored.quadratic / problem.degrees_of_freedom
        return (
            problem.degrees_of_freedom * np.log(residual) + factored.log_determinants,
            ratio * residual,
            residual,
        )

    return np.array(min(map(profile, RATIOS))[1:])
