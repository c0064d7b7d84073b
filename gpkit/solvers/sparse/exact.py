"""The likelihood and its derivatives from a sparse factor of C.

    -2 log L = df log 2 pi + log|R| + log|var w| + log|C| + y'Py        P = R^-1 - R^-1 W C^-1 W'R^-1

The traces need C^-1 only between equations that share a record, and in the core. With T[s, t] the trace of
P Z_s K Z_t', the sums of R^-1 W C^-1 over each term's entries of W give T S L^-T.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from gpkit.model.design import incidence
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.numerics.sparse_factor import SparseFactor
from gpkit.numerics.sparse_layout import Layout
from gpkit.solvers import system
from gpkit.solvers.reml import Point
from gpkit.solvers.sparse.equations import Equations

CHEAP_OPERATIONS = 1e9
CHEAP_EQUATIONS = 20_000


class AtVariances:
    """The parts of the equations, however they are solved."""

    def __init__(self, equations: Equations, variances: Floats) -> None:
        self.equations, self.problem, self.variances = equations, equations.problem, variances
        self.s, self.roots = self.problem.matrices(variances)[0][1], equations.roots(variances)
        self.design = equations.design(self.roots)
        self.residual_inverse, of_residual = equations.residual_inverse(variances)
        self.weighted = self.residual_inverse @ self.design
        self.blocks, of_core, self.omega_inverse = equations.core_blocks(self.s, self.roots[0])
        self.log_priors = of_residual + of_core + equations.prior[1]

    def sparse_part(self) -> sparse.csr_array:
        return (self.design.T @ self.weighted + self.equations.prior[0]).tocsr()

    def solve(self, right: Floats) -> Floats:
        raise NotImplementedError

    @cached_property
    def solution(self) -> Floats:
        return self.solve(self.weighted.T @ self.problem.y)[:, 0]

    @cached_property
    def projected(self) -> Floats:
        """P y"""
        return self.residual_inverse @ self.problem.y[:, 0] - self.weighted @ self.solution


class Factorised(AtVariances):
    def __init__(self, equations: Equations, variances: Floats, layout: Layout) -> None:
        super().__init__(equations, variances)
        self.factor = SparseFactor(layout, self.sparse_part(), self.blocks)
        self.blocks = []

    def solve(self, right: Floats) -> Floats:
        return self.factor.solve(right)

    @property
    def minus2logl(self) -> float:
        constant = self.problem.degrees_of_freedom * np.log(2 * np.pi) + self.log_priors
        return float(constant + self.factor.log_determinant + self.projected @ self.problem.y[:, 0])

    @cached_property
    def point(self) -> Point:
        working = np.hstack(self.problem.components_times(self.projected[:, None]))
        right = self.weighted.T @ working
        information = working.T @ (self.residual_inverse @ working) - right.T @ self.solve(right)
        return Point(self.variances, self.minus2logl, self.traces - self.projected @ working, information)

    @cached_property
    def traces(self) -> Floats:
        equations, found = self.equations, []
        for index, (term, own, root) in enumerate(
            zip(equations.terms, equations.entries, self.roots, strict=True)
        ):
            count = len(term.keys)
            products = self.factor.inverse_forms(
                self.weighted[own.record], incidence(own.equation, equations.size, own.loading)
            )
            sums = np.bincount(own.part * count + own.row, products, count**2).reshape(count, count)
            inverse_root = dense.invert_lower(root.copy())
            traces = sums @ inverse_root
            if index == 0 and equations.linked:
                apart = self._pools_apart()
                between = inverse_root.T @ (self._core_sums() * apart) @ inverse_root
                traces = np.where(
                    apart, between, (sums - between @ self.s @ inverse_root.T * ~apart) @ inverse_root
                )
            found.append(term.parameters_of(traces))
        if equations.occasions:
            found.append(self.problem.terms[-1].parameters_of(self._residual_traces()))
        return np.concatenate(found)

    def _pools_apart(self) -> np.ndarray:
        apart = np.ones(self.s.shape, bool)
        for pool in self.equations.genetic_pools:
            apart[np.ix_(pool.rows, pool.rows)] = False
        return apart

    def core_root(self, omega_inverse: Floats) -> Floats:
        """F with F'F = Omega^-1 C^-1[core, core] Omega^-1.

        The genotyped animals are the factor's last equations.
        """
        count = len(omega_inverse)
        return dense.solve_lower(np.ascontiguousarray(self.factor.core[-count:, -count:]), omega_inverse)

    def _core_sums(self) -> Floats:
        """The derivatives of the log-determinants by the entries of B."""
        core, own = self.equations.relationship.core, self.equations.core
        assert core and self.omega_inverse is not None
        slope = self.omega_inverse - dense.gram(self.core_root(self.omega_inverse))
        slope *= dense.submatrix(core.matrix, own.animal, own.animal)
        members = np.eye(len(self.s))[own.row]
        return members.T @ slope @ members

    def _residual_traces(self) -> Floats:
        residual, pairs = self.problem.terms[-1], sparse.triu(self.equations.residual_inverse(None)[0])
        count, part = len(residual.keys), residual.slots[0].part
        p = self.residual_inverse[pairs.row, pairs.col]
        p -= self.factor.inverse_forms(self.weighted[pairs.row], self.weighted[pairs.col])
        p *= 2 - (pairs.row == pairs.col)  # for the other triangle
        return (
            np.bincount(part[pairs.row] * count + part[pairs.col], p, count**2)
            .reshape(count, count)
            .astype(float)
        )


class SparseSystem(system.System[Factorised]):
    def __init__(
        self, equations: Equations, layout: Layout, first_guess: Floats, structure: system.Structure | None
    ) -> None:
        self.equations, self.layout, self.first_guess = equations, layout, first_guess
        cheap = layout.operations < CHEAP_OPERATIONS and equations.size < CHEAP_EQUATIONS
        super().__init__(equations.problem.cone, equations.problem.size, cheap, structure)

    def factored(self, variances: Floats) -> Factorised:
        return Factorised(self.equations, variances, self.layout)

    def starts(self, hint: Floats | None) -> list[Floats]:
        return [self.first_guess if hint is None else hint]
