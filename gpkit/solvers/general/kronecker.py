"""Several traits with one relationship and a residual, in the eigenvectors of K.

There V falls into a small matrix l_i S + R for each eigenvalue, and one change of the traits' basis
makes all of those diagonal. A missing record gets a fixed effect of its own, which leaves the likelihood
and the predictions exactly those of the records that exist.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from gpkit.model.design import Matrix, as_dense
from gpkit.model.spec import GENETIC, RESIDUAL
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.stored import Stored
from gpkit.runtime.progress import step
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.terms import Problem, Slot
from gpkit.solvers.system import Method

ITERATIONS = 8  # that a fit typically takes
EIGEN_COST = 12  # times n^3, where an evaluation in record space costs N^3 / 2


@dataclass(frozen=True)
class Rotation:
    problem: Problem
    animals: Integers  # among the training animals
    vectors: Floats
    rows: Integers  # of each record in the table of all traits by all animals
    fixed_columns: Integers  # those of the user's fixed effects

    def back(self, vectors: Floats) -> Floats:
        """As traits x animals x columns."""
        return self.vectors @ vectors.reshape(-1, len(self.vectors), vectors.shape[1])


def rotation_pays(assembly: Assembly, method: Method) -> bool:
    problem, traits, animals = assembly.problem, len(assembly.responses), len(np.unique(assembly.places))
    if [term.name for term in problem.terms] != [GENETIC, RESIDUAL] or np.ptp(assembly.roots):
        return False
    genetic, residual = problem.terms
    if (
        len(genetic.slots) > 1
        or len(residual.keys) < traits
        or residual.levels != animals
        or assembly.places.min() < 0
    ):
        return False
    columns = traits * animals - problem.size + problem.fixed.shape[1]
    evaluations = 2 if method.given and method.reliabilities else 0 if method.given else ITERATIONS
    rotated_cost = EIGEN_COST * animals**3 + evaluations * 4 * traits * animals * columns**2
    return bool(rotated_cost < evaluations * problem.size**3 / 2)


def rotated(assembly: Assembly) -> Rotation:
    genetic, residual = assembly.problem.terms
    animals, place = np.unique(assembly.places, return_inverse=True)
    assert isinstance(genetic.relationship, Stored)
    with step("Eigendecomposition"):
        values, vectors = dense.eigen(genetic.relationship.select(animals).matrix())
    ys, blocks, real = [], [], []
    for span, own in zip(assembly.spans, assembly.scalings, strict=True):
        present = vectors[place[span]].T
        ys.append(present @ own.y)
        blocks.append(np.hstack([present @ as_dense(own.fixed), np.delete(vectors, place[span], axis=0).T]))
        real.append(np.arange(blocks[-1].shape[1]) < own.design.rank)
    part, level = np.divmod(np.arange(len(ys) * len(animals)), len(animals))
    roots = genetic.norm * np.sqrt(np.maximum(values, 0))
    terms = (
        replace(genetic, slots=(Slot(level, part, roots[level]),), levels=len(animals), relationship=None),
        replace(residual, slots=(Slot(level, part, np.ones(len(level))),)),
    )
    problem = Problem(np.concatenate(ys), block_diag(*blocks), terms, np.zeros(len(level)))
    rows = genetic.slots[0].part * len(animals) + place
    return Rotation(problem, animals, vectors, rows, np.flatnonzero(np.concatenate(real)))


class KroneckerWhitening:
    """With T R T' = I and T S T' = diag(d), A is T followed by a division by the roots of l_i d + 1."""

    def __init__(self, problem: Problem, variances: Floats) -> None:
        self.problem = problem
        (genetic, s), (_, r) = problem.matrices(variances)
        root = dense.invert_lower(dense.cholesky(r))
        ratios, vectors = dense.eigen(root @ s @ root.T)
        self.values = genetic.slots[0].loading[: genetic.levels] ** 2
        self.turn = vectors.T @ root
        self.shrinkage = 1 / (np.outer(np.maximum(ratios, 0), self.values) + 1)  # traits x eigenvalues
        of_r = -2 * np.log(root.diagonal()).sum()
        self.log_determinant = float(len(self.values) * of_r - np.log(self.shrinkage).sum())

    def times(self, matrix: Matrix) -> Floats:
        turned = (self.turn @ matrix.reshape(len(self.turn), -1)).reshape(matrix.shape)
        turned *= np.sqrt(self.shrinkage).reshape(-1, 1)
        return turned

    def transposed_times(self, matrix: Floats) -> Floats:
        shrunk = np.multiply(matrix, np.sqrt(self.shrinkage).reshape(-1, 1), order="C")
        return (self.turn.T @ shrunk.reshape(len(self.turn), -1)).reshape(matrix.shape)

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        fixed = fixed_part().reshape(*self.shrinkage.shape, -1).transpose(1, 0, 2)
        blocks = np.einsum("ks,ki,kt->ist", self.turn, self.shrinkage, self.turn)
        blocks -= fixed @ fixed.transpose(0, 2, 1)  # now those of P, one for each eigenvalue
        genetic, residual = self.problem.terms
        sums = (
            genetic.parameters_of(np.tensordot(self.values, blocks, 1)),
            residual.parameters_of(blocks.sum(axis=0)),
        )
        return np.concatenate(sums)

    def explained(self, covariances: Floats) -> Floats:
        """c' (l_i S + R)^-1 c, for each eigenvalue."""
        return np.square(self.turn @ covariances) @ self.shrinkage
