"""The likelihood and its derivatives from a sparse factor of C (Johnson and Thompson 1995).

    -2 log L = df log 2 pi + log|R| + log|var w| + log|C| + y'Py        P = R^-1 - R^-1 W C^-1 W'R^-1

The traces need C^-1 only between equations that share a record, and among the genotyped animals. With T[s, t]
the trace of P Z_s K Z_t', the entries of Z_s'R^-1 W C^-1 at each level's own equations add up to T S L^-T.

The covariates U are absorbed afterwards: with M M' = U'P U and B = P U M^-T, the whole model has P - B B'.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from gpkit.inference.reml import Point
from gpkit.model.design import Matrix
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics import dense, triangles
from gpkit.numerics.arrays import Flags, Floats
from gpkit.numerics.sparse_factor import DenseBlock, SparseFactor
from gpkit.numerics.sparse_products import transposed_times
from gpkit.solvers.equations.absorption import Absorbed
from gpkit.solvers.equations.system import Equations

TOLERANCE = 1e-7  # of the conjugate gradients


class AtVariances:
    """The parts of the equations, however they are solved."""

    weighted: Matrix  # R^-1 W

    def __init__(self, equations: Equations, model: MixedModel, variances: Floats) -> None:
        """`model` must be normalised, and have the structure that the equations were made from."""
        self.equations, self.model, self.variances = equations, model, variances
        *self.matrices, r = (s for _, s in model.matrices(variances))
        self.roots = equations.roots(self.matrices)
        self.residual_inverse, of_residual = equations.residual_inverse(r, model.errors)
        self.blocks: list[DenseBlock] = []
        of_genotypes, self.omega_inverse = 0.0, None
        if equations.genotyped and equations.main is not None:
            self.s, self.root = self.matrices[equations.main], self.roots[equations.main]
            self.blocks, of_genotypes, self.omega_inverse = equations.genotyped_blocks(self.s, self.root)
        self.log_priors = of_residual + of_genotypes + equations.prior[1]

    def design(self) -> sparse.csr_array:
        """W"""
        return self.equations.design((term.incidence for term in self.model.random), self.roots)

    def solve(self, right: Floats) -> Floats:
        raise NotImplementedError

    def absorbed(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The solutions with these vectors for y, and P times the vectors, both without the covariates."""
        solved = self.solve(self.weighted.T @ vectors)
        return solved, self.residual_inverse @ vectors - self.weighted @ solved

    @cached_property
    def solved(self) -> tuple[Floats, Floats, Floats]:
        """The solution of the equations, all the fixed effects, and P y as one column."""
        solution, projected = self.absorbed(self.model.y)
        return solution[:, 0], solution[: len(self.equations.columns), 0], projected


class Iterated(AtVariances):
    def __init__(self, equations: Equations, model: MixedModel, variances: Floats) -> None:
        """Set up R^-1 W as a product of its factors, which the model holds already."""
        super().__init__(equations, model, variances)
        design = _operator(model.fixed) @ _operator(sparse.eye_array(model.fixed.shape[1], equations.size))
        for index, (term, root) in enumerate(zip(model.random, self.roots, strict=True)):
            design += _operator(term.incidence) @ _operator(equations.to_effects(index, root))
        self.weighted = _operator(self.residual_inverse) @ design

    @cached_property
    def system(self) -> Absorbed:
        return Absorbed(self.equations, self.design, self.residual_inverse, self.blocks)

    def solve(self, right: Floats, tolerance: float = TOLERANCE) -> Floats:
        return self.system.solve(right, tolerance)

    def release(self) -> None:
        """Free the large matrices. A later solution builds them again."""
        vars(self).pop("system", None)


def _operator(matrix: Matrix) -> LinearOperator:
    """The matrix as an operator. scipy's aslinearoperator would copy it for products with its transpose."""
    return LinearOperator(
        matrix.shape, matrix.dot, matrix.T.dot, matmat=matrix.dot, rmatmat=matrix.T.dot, dtype=float
    )


class Covariates(NamedTuple):
    columns: np.ndarray  # of X
    inverse_root: Floats  # M^-1
    solved: Floats  # C^-1 W'R^-1 U M^-T
    projected: Floats  # B


class Factorised(AtVariances):
    def __init__(
        self, equations: Equations, model: MixedModel, variances: Floats, storage: Floats | None = None
    ) -> None:
        super().__init__(equations, model, variances)
        design = self.design()
        self.weighted = self.residual_inverse @ design
        matrix = transposed_times(design, self.weighted) + equations.prior[0]
        self.factor = SparseFactor(equations.layout, matrix, self.blocks, storage)
        self.blocks = []

    def solve(self, right: Floats) -> Floats:
        return self.factor.solve(right) if right.size else right

    @cached_property
    def covariates(self) -> Covariates:
        columns = np.setdiff1d(np.arange(self.model.fixed.shape[1]), self.equations.columns)
        values = self.model.fixed[:, columns].toarray()
        solved, projected = self.absorbed(values)
        inverse_root = dense.invert_lower(dense.cholesky(values.T @ projected))
        return Covariates(columns, inverse_root, solved @ inverse_root.T, projected @ inverse_root.T)

    @cached_property
    def solved(self) -> tuple[Floats, Floats, Floats]:
        (solution, projected), covariates = self.absorbed(self.model.y), self.covariates
        along, coefficients = covariates.projected.T @ self.model.y, np.zeros(self.model.fixed.shape[1])
        solution -= covariates.solved @ along
        coefficients[self.equations.columns] = solution[: len(self.equations.columns), 0]
        coefficients[covariates.columns] = covariates.inverse_root.T @ along[:, 0]
        return solution[:, 0], coefficients, projected - covariates.projected @ along

    @cached_property
    def of_covariates(self) -> list[Floats]:
        """K Z'B for each term, as rows of S x levels x covariates."""
        projected = self.covariates.projected
        return [
            term.related(projected) if projected.size else term.sums(projected) for term in self.model.terms
        ]

    @property
    def minus2logl(self) -> float:
        constant = self.model.degrees_of_freedom * np.log(2 * np.pi) + self.log_priors
        constant -= 2 * np.log(self.covariates.inverse_root.diagonal()).sum()
        return float(constant + self.factor.log_determinant + self.solved[2][:, 0] @ self.model.y[:, 0])

    @cached_property
    def point(self) -> Point:
        projected = self.solved[2]
        working = self.model.components_times(projected)[:, :, 0].T
        information = working.T @ self.absorbed(working)[1] - dense.gram(
            self.covariates.projected.T @ working
        )
        return Point(self.variances, self.minus2logl, self.traces - projected[:, 0] @ working, information)

    @cached_property
    def traces(self) -> Floats:
        tables = [*map(self._term_traces, range(len(self.model.random))), self._residual_traces()]
        return np.concatenate(
            [
                term.parameters_of(
                    table - np.tensordot(term.sums(self.covariates.projected), related, ([1, 2], [1, 2]))
                )
                for term, table, related in zip(self.model.terms, tables, self.of_covariates, strict=True)
            ]
        )

    def _term_traces(self, index: int) -> Floats:
        equations, term = self.equations, self.model.random[index]
        sums, products = np.zeros((len(term.rows),) * 2), transposed_times(term.incidence, self.weighted)
        for pool in (pool for pool in equations.pools if pool.term == index):
            for part in pool.rows:
                entries = products[part * term.levels + pool.levels].tocoo()
                for row, of_levels in zip(pool.rows, pool.equations(pool.levels), strict=True):
                    sums[part, row] = entries.data @ self.factor.inverse_at(
                        of_levels[entries.row], entries.col
                    )
        inverse_root = dense.invert_lower(self.roots[index].copy())
        if index != equations.main or not equations.linked:
            return sums @ inverse_root
        apart = self._pools_apart()
        between = inverse_root.T @ (self._genotyped_sums() * apart) @ inverse_root
        return np.where(apart, between, (sums - between @ self.s @ inverse_root.T * ~apart) @ inverse_root)

    def _pools_apart(self) -> Flags:
        apart = np.ones(self.s.shape, bool)
        for pool in self.equations.main_pools:
            apart[np.ix_(pool.rows, pool.rows)] = False
        return apart

    def genotyped_root(self, omega_inverse: Floats) -> Floats:
        """Overwrite Omega^-1 by F, with F'F = Omega^-1 C^-1[genotyped, genotyped] Omega^-1.

        The genotyped animals' equations are the factor's last.
        """
        last = np.arange(len(self.factor.core))[-len(omega_inverse) :]
        triangles.solve(dense.submatrix(self.factor.core, last, last), omega_inverse)
        return omega_inverse

    def _genotyped_sums(self) -> Floats:
        """The derivatives of the log-determinants by the entries of B."""
        genotyped, (_, row, animal) = self.equations.genotyped, self.equations.core
        assert genotyped and self.omega_inverse is not None
        slope = self.omega_inverse - dense.gram(self.genotyped_root(self.omega_inverse.copy()))
        slope *= dense.submatrix(genotyped.matrices.blend, animal, animal)
        members = np.eye(len(self.s))[row]
        return members.T @ slope @ members

    def _residual_traces(self) -> Floats:
        """tr(P dR/dS) for each entry of the residual's S, before the covariates are absorbed.

        The records of one class share many equations, so their products are summed before C^-1 is read.
        """
        residual, pairs = self.model.residual, self.equations.residual_pattern.tocoo()
        count, part = len(residual.rows), residual.slots[0].part
        cell = part[pairs.row] * count + part[pairs.col]
        traces = np.bincount(cell, self.residual_inverse[pairs.row, pairs.col], count**2).astype(float)
        for number in np.unique(cell):
            first, second = (self.weighted[ends[cell == number]] for ends in (pairs.row, pairs.col))
            products = transposed_times(first, second).tocoo()
            if number // count == number % count:  # the products are symmetric
                products = sparse.triu(products)
                products.data *= 2 - (products.row == products.col)
            else:
                traces[number] *= 2  # for the other triangle
                products.data *= 2
            traces[number] -= products.data @ self.factor.inverse_at(products.row, products.col)
        return traces.reshape(count, count)

    @property
    def projected_y(self) -> Floats:
        return self.solved[2]

    @property
    def projection_diagonal(self) -> Floats:
        """The diagonal of P."""
        forms = self.factor.inverse_forms(self.weighted, np.arange(self.model.size), self.weighted)
        return self.residual_inverse.diagonal() - forms - np.square(self.covariates.projected).sum(axis=1)

    def fixed_errors(self, coding: sparse.csr_array) -> Floats:
        """The standard errors of the fixed effects in the user's coding."""
        columns, covariates = self.equations.columns, self.covariates
        every, variances = np.arange(len(columns)), np.zeros(coding.shape[0])
        variances[columns] = self.factor.inverse_at(every, every)
        through = (
            coding[:, covariates.columns] @ covariates.inverse_root.T
            - coding[:, columns] @ covariates.solved[every]
        )
        return np.sqrt(np.maximum(variances + np.square(through).sum(axis=1), 0))
