"""The mixed model equations C x = W'R^-1 y, with C = W'R^-1 W + the inverse of the effects' covariance.

Each term's effects are u = L w, with L L' = S. The unknowns are the w, whose covariance is I (x) K, so that
C stays well conditioned when S is singular.

Lines that the pedigree does not link form pools. An animal has equations only for the rows of S in its
own pool, since the others touch no record. Pools then covary only through the genotyped core, whose w have
the covariance Omega = B * Gw, with B = L^-1 S L^-T and L block-diagonal over the pools.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpkit.model.design import incidence
from gpkit.model.spec import RESIDUAL
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.sparse_factor import DenseBlock
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.terms import Term


@dataclass(frozen=True)
class Pool:
    term: int
    rows: Integers  # of S
    levels: Integers  # ascending
    start: int  # its first equation

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.levels)

    def equations(self, levels: Integers) -> Integers:
        """Rows x these levels."""
        return (
            self.start
            + np.searchsorted(self.levels, levels) * len(self.rows)
            + np.arange(len(self.rows))[:, None]
        )


class Entries(NamedTuple):
    """Of W for one term. Each is loading * L[part, row]."""

    record: Integers
    equation: Integers
    part: Integers
    row: Integers
    loading: Floats


class CoreEquations(NamedTuple):
    """By pool, row of S, and animal."""

    equation: Integers
    row: Integers
    animal: Integers  # among the genotyped


class Equations:
    """The first term has the pedigree, and its first animals are the genotyped ones."""

    def __init__(self, assembly: Assembly, animals: Flags) -> None:
        """Only `animals`, which include all their ancestors, get equations."""
        self.problem, self.pools = assembly.problem, list[Pool]()
        assert isinstance(self.problem.terms[0].relationship, Pedigreed)
        self.relationship, self.size = self.problem.terms[0].relationship, self.problem.fixed.shape[1]
        self.terms = [term for term in self.problem.terms if term.name != RESIDUAL]
        for index, term in enumerate(self.terms):
            for rows, levels in (
                _blocks(term) if index else _pedigree_pools(assembly, self.relationship, animals)
            ):
                self.pools.append(Pool(index, rows, levels, self.size))
                self.size += self.pools[-1].size
        self.genetic_pools = [pool for pool in self.pools if pool.term == 0]

    @cached_property
    def entries(self) -> list[Entries]:
        found: list[list[tuple[Any, ...]]] = [[] for _ in self.terms]
        for pool in self.pools:
            for level, part, loading in self.terms[pool.term].slots:
                own = np.flatnonzero(np.isin(part, pool.rows) & (loading != 0))
                for row, equations in zip(pool.rows, pool.equations(level[own]), strict=True):
                    found[pool.term].append((own, equations, part[own], np.full(len(own), row), loading[own]))
        return [Entries(*map(np.concatenate, zip(*parts, strict=True))) for parts in found]

    @cached_property
    def core(self) -> CoreEquations:
        count, parts = len(self.relationship.core or ()), []
        for pool in self.genetic_pools:
            own = pool.levels[pool.levels < count]
            parts.append(
                (pool.equations(own).ravel(), np.repeat(pool.rows, len(own)), np.tile(own, len(pool.rows)))
            )
        return CoreEquations(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def linked(self) -> bool:
        """Whether several pools covary through the core."""
        return len(self.genetic_pools) > 1 and self.relationship.core is not None

    @cached_property
    def prior(self) -> tuple[Any, float]:
        """The sparse part of the inverse covariance, and the log-determinant of all but Omega."""
        blocks, total = [sparse.csr_array((self.problem.fixed.shape[1],) * 2)], 0.0
        for pool in self.pools:
            inverse, own = sparse.eye_array(len(pool.levels)), 0.0
            if pool.term == 0:
                inverse, own = self.relationship.ancestry.inverse(self.relationship.places[pool.levels])
            blocks.append(sparse.kron(inverse, sparse.eye_array(len(pool.rows)), "csr"))
            total += len(pool.rows) * own
        if core := self.relationship.core:
            total -= core.a22_logs[self.core.animal].sum()
        return sparse.block_diag(blocks, "csr"), total

    def roots(self, variances: Floats) -> list[Floats]:
        """Each term's L. Rows that are in no pool get a 1 on the diagonal."""
        matrices = [s for _, s in self.problem.matrices(variances)]
        roots: list[Floats] = [np.eye(len(term.keys)) for term in self.terms]
        for pool in self.pools:
            block = np.ix_(pool.rows, pool.rows)
            roots[pool.term][block] = dense.cholesky(matrices[pool.term][block])
        return roots

    def design(self, roots: list[Floats]) -> Any:
        """W"""
        fixed = self.problem.fixed.tocoo()
        parts = [(fixed.data, fixed.row, fixed.col)]
        for own, root in zip(self.entries, roots, strict=True):
            parts.append((own.loading * root[own.part, own.row], own.record, own.equation))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, (rows, columns)), (self.problem.size, self.size))

    @cached_property
    def occasions(self) -> list[tuple[Integers, Integers]]:
        """For each pattern of responses recorded together: its rows of R, and occasions x its records."""
        residual = self.problem.terms[-1]
        if residual.name != RESIDUAL:
            return []
        (level, part, _), records = residual.slots[0], np.full((residual.levels, len(residual.keys)), -1)
        records[level, part] = np.arange(len(level))
        packed = np.packbits(records >= 0, axis=1)
        _, first, pattern = np.unique(
            packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
        )
        rows = (np.flatnonzero(records[own] >= 0) for own in first)
        return [(own, records[pattern == number][:, own]) for number, own in enumerate(rows)]

    def residual_inverse(self, variances: Floats | None) -> tuple[Any, float]:
        """R^-1 and log|R|. Without variances, ones on its pattern."""
        if not self.occasions:
            return sparse.diags_array(1 / self.problem.known).tocsr(), float(np.log(self.problem.known).sum())
        parts, total = [], 0.0
        for rows, records in self.occasions:
            block: Floats = np.ones((len(rows),) * 2)
            own = 0.0
            if variances is not None:
                block, own = dense.inverse_with_determinant(
                    self.problem.matrices(variances)[-1][1][np.ix_(rows, rows)]
                )
            pairs = np.repeat(records, len(rows), axis=1).ravel(), np.tile(records, len(rows)).ravel()
            parts.append((np.tile(block.ravel(), len(records)), *pairs))
            total += len(records) * own
        values, first, second = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, (first, second)), (self.problem.size,) * 2), total

    def pattern(self) -> Any:
        """Of C without the core's block. Each animal's equations are joined, for its reliability."""
        design = abs(self.design([np.ones((len(term.keys),) * 2) for term in self.terms]))
        design.data[:] = 1
        joined = [
            sparse.kron(sparse.eye_array(len(own.levels)), np.ones((len(own.rows),) * 2), "csr")
            for own in self.pools
        ]
        joined = sparse.block_diag([sparse.eye_array(self.problem.fixed.shape[1]), *joined], "csr")
        pattern = (design.T @ self.residual_inverse(None)[0] @ design + abs(self.prior[0]) + joined).tocsr()
        pattern.data[:] = 1
        return pattern

    def omega(self, s: Floats, root: Floats) -> Floats:
        assert self.relationship.core
        b, own = dense.solve_lower(root, dense.solve_lower(root, s).T), self.core
        return dense.submatrix(self.relationship.core.matrix, own.animal, own.animal) * b[own.row][:, own.row]

    def core_blocks(self, s: Floats, root: Floats) -> tuple[list[DenseBlock], float, Floats | None]:
        """What the core adds to C; log|Omega|; and, where pools are linked, the inverse of Omega."""
        core, own = self.relationship.core, self.core
        if not core:
            return [], 0.0, None
        if not self.linked:
            rows = own.equation.reshape(-1, len(core))
            return [(equations, core.addition[0]) for equations in rows], len(rows) * core.addition[1], None
        inverse, log_determinant = dense.inverse_with_determinant(self.omega(s, root))
        block = inverse.copy()
        for row in np.unique(own.row):
            members = np.flatnonzero(own.row == row)
            span = slice(members[0], members[-1] + 1)
            block[span, span] -= dense.submatrix(core.a22_inverse, own.animal[span], own.animal[span])
        return [(own.equation, block)], log_determinant, inverse


def _blocks(term: Term) -> list[tuple[Integers, Integers]]:
    ((level, part, loading),) = term.slots
    return [
        (np.array(block), np.unique(level[np.isin(part, block) & (loading != 0)])) for block in term.blocks
    ]


def _pedigree_pools(
    assembly: Assembly, relationship: Pedigreed, animals: Flags
) -> list[tuple[Integers, Integers]]:
    """Lines are in one pool if a connected part of the pedigree has records of both."""
    term, family = assembly.problem.terms[0], relationship.ancestry.families[relationship.places]
    level_of = {own.name: own.level for own in assembly.responses}
    line = np.unique([level_of[key.response] for key in term.keys], return_inverse=True)[1]
    of_records = family[term.slots[0].level], line[term.slots[0].part]
    meetings = incidence(of_records[0], family.max() + 1).T @ incidence(of_records[1], line.max() + 1)
    pool_of_line = connected_components(meetings.T @ meetings, directed=False)[1]
    pool_of_family = np.full(
        family.max() + 1, pool_of_line[of_records[1][0]]
    )  # any, for those without records
    pool_of_family[of_records[0]] = pool_of_line[of_records[1]]
    return [
        (np.flatnonzero(pool_of_line[line] == own), np.flatnonzero((pool_of_family[family] == own) & animals))
        for own in np.unique(pool_of_family)
    ]
