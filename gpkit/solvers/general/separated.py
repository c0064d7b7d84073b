"""A trial whose environments covary only through a few factors, at the cost of those and not of the records.

V = D + U U', where D has a block for each environment, and U = Z (loadings (x) R) with R R' = K.
With D = L L', W = L^-1 U and C C' = I + W'W, a whitening is (Andrews 1968)

    A = (I - W (C + I)^-T C^-1 W') L^-1
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from gpkit.model.design import Matrix, as_dense, incidence
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.stored import Stored
from gpkit.runtime.budget import in_parallel
from gpkit.solvers.general.terms import Problem


@dataclass(frozen=True)
class Environment:
    records: slice
    loadings: Floats
    lines: Integers  # rows of K
    whitening: Floats  # L^-1
    whitened: Floats  # L^-1 Z, for its lines
    precision: Floats  # Z'D^-1 Z


def separable(problem: Problem, factors: int) -> bool:
    """Whether it can be done, and costs less."""
    first, *others = problem.terms
    apart = all(len(term.blocks) == len(term.keys) and term.relationship is None for term in others)
    return apart and 0 < 1.5 * factors * first.levels < problem.size


def relationship_root(problem: Problem) -> Floats:
    root, order = dense.pivoted_root(_relationship(problem).copy(), 1e-12)
    return root[np.argsort(order)]


def _relationship(problem: Problem) -> Floats:
    own = problem.terms[0].relationship
    assert isinstance(own, Stored)
    return own.whole


class SeparatedWhitening:
    def __init__(
        self, problem: Problem, variances: Floats, loadings: Floats, spans: Sequence[slice], root: Floats
    ) -> None:
        self.problem, self.k, self.root, self.factors = (
            problem,
            _relationship(problem),
            root,
            loadings.shape[1],
        )
        matrices = problem.matrices(variances)
        independent, (level, _, loading) = problem.independent_covariance(matrices), problem.terms[0].slots[0]
        specific = np.maximum(matrices[0][1].diagonal() - np.square(loadings).sum(axis=1), 0)
        self.environments = []
        for span, row, variance in zip(spans, loadings, specific, strict=True):
            lines, place = np.unique(level[span], return_inverse=True)
            z = incidence(place, len(lines), loading[span])
            block = variance * (z @ (z @ self.k[np.ix_(lines, lines)]).T) + independent[span, span].toarray()
            whitening = dense.invert_lower(dense.cholesky(np.ascontiguousarray(block)))
            whitened = whitening @ z
            self.environments.append(Environment(span, row, lines, whitening, whitened, dense.gram(whitened)))
        self.c = dense.cholesky(self._inner())
        self.c_plus_one = self.c + np.eye(len(self.c))
        of_blocks = -sum(np.log(own.whitening.diagonal()).sum() for own in self.environments)
        self.log_determinant = 2 * float(of_blocks + np.log(self.c.diagonal()).sum())

    def _inner(self) -> Floats:
        """The lower triangle of I + W'W."""
        rank = self.root.shape[1]
        inner = np.eye(self.factors * rank)
        for first, second in combinations_with_replacement(range(self.factors), 2):
            total = np.zeros_like(self.k, float)
            for own in self.environments:
                total[np.ix_(own.lines, own.lines)] += (
                    own.loadings[first] * own.loadings[second] * own.precision
                )
            inner.reshape(self.factors, rank, self.factors, rank)[second, :, first] += (
                self.root.T @ total @ self.root
            )
        return inner

    def _without_factors(self, vectors: Floats, first: Floats, second: Floats) -> Floats:
        """vectors - W second^-T first^-1 W' vectors"""
        sums = np.zeros((self.factors, len(self.k), vectors.shape[1]))
        for own in self.environments:
            sums[:, own.lines] += own.loadings[:, None, None] * (own.whitened.T @ vectors[own.records])
        inner = dense.solve_lower(
            second, dense.solve_lower(first, np.concatenate(self.root.T @ sums)), transposed=True
        )
        scores = self.root @ inner.reshape(self.factors, -1, vectors.shape[1])
        explained = (
            own.whitened @ np.tensordot(own.loadings, scores[:, own.lines], 1) for own in self.environments
        )
        return vectors - np.vstack(list(explained))

    def times(self, matrix: Matrix) -> Floats:
        whitened = np.vstack([own.whitening @ as_dense(matrix[own.records]) for own in self.environments])
        return self._without_factors(whitened, self.c, self.c_plus_one)

    def transposed_times(self, matrix: Floats) -> Floats:
        rest = self._without_factors(matrix, self.c_plus_one, self.c)
        return np.vstack([own.whitening.T @ rest[own.records] for own in self.environments])

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        """From P = D^-1 - D^-1 Z E Z'D^-1 - B'B, where E is the error covariance of the factors' part."""
        half = dense.solve_lower(self.c, np.kron(np.eye(self.factors), self.root.T))
        errors = dense.gram(half).reshape(self.factors, len(self.k), self.factors, len(self.k))
        reach = [np.tensordot(own.loadings, errors[:, own.lines], 1) for own in self.environments]
        fixed, (first, *others) = fixed_part(), self.problem.terms
        sums: list[list[float]] = [[] for _ in others]
        for own, rows in zip(self.environments, reach, strict=True):
            weighted = own.whitening.T @ own.whitened
            p = dense.gram(own.whitening) - weighted @ (own.loadings @ rows[:, :, own.lines]) @ weighted.T
            p -= fixed[own.records] @ fixed[own.records].T
            for term, found in zip(others, sums, strict=True):
                level, _, loading = (column[own.records] for column in term.slots[0])
                if loading.any():  # an environment may lack a factor
                    found.append(float(loading @ (p * np.equal.outer(level, level)) @ loading))
        of_fixed = (first.incidence.T @ fixed).reshape(len(self.environments), len(self.k), -1)
        genetic = self._genetic_sums(reach) - np.tensordot(of_fixed, self.k @ of_fixed, ([1, 2], [1, 2]))
        return np.concatenate([first.parameters_of(genetic), *sums])

    def _genetic_sums(self, reach: list[Floats]) -> Floats:
        """tr(V^-1 Z_s K Z_t') for each pair of environments."""
        left = [
            np.tensordot(own.precision, rows, 1) for own, rows in zip(self.environments, reach, strict=True)
        ]
        right = [self.k[:, own.lines] @ own.precision for own in self.environments]

        def entry(pair: tuple[int, ...]) -> float:
            first, second = (self.environments[own] for own in pair)
            if pair[0] > pair[1]:
                return 0.0
            related = right[pair[1]][first.lines]
            shared = second.loadings @ np.einsum(
                "akb,ab->k", left[pair[0]].take(second.lines, axis=2), related
            )
            return float((np.trace(related) if first is second else 0) - shared)

        count = len(self.environments)
        upper = np.reshape(in_parallel(entry, product(range(count), repeat=2)), (count, count))
        return upper + np.triu(upper, 1).T
