"""The mixed model equations C x = W'R^-1 y (Henderson 1975), with C = W'R^-1 W + var(effects)^-1.

Each term's effects are u = L w, with L L' = S. The unknowns are the w, whose covariance is I (x) K, so that
C stays well conditioned when S is singular.

Lines that the pedigree does not link form pools. An animal has equations only for the rows of S in its
own pool, since the others touch no record. Pools then covary only through the genotyped animals, whose w
have the covariance Omega = B * Gw, with B = L^-1 S L^-T and L block-diagonal over the pools.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpkit.model.compression import occasions_of
from gpkit.model.design import incidence
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.sparse_factor import DenseBlock
from gpkit.numerics.sparse_layout import Layout, layout_of
from gpkit.numerics.sparse_products import narrow
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.progress import log, step


@dataclass(frozen=True)
class Pool:
    term: int  # among the model's random terms
    rows: Integers  # of S
    levels: Integers  # ascending
    start: int  # its first equation

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.levels)

    def equations(self, levels: Integers) -> Integers:
        """The equations of these levels, as rows of S x levels."""
        return (
            self.start
            + np.searchsorted(self.levels, levels) * len(self.rows)
            + np.arange(len(self.rows))[:, None]
        )


class GenotypedEquations(NamedTuple):
    """The equations of the genotyped animals, in the order of pool, row of S and animal."""

    equation: Integers
    row: Integers
    animal: Integers  # among the genotyped


def needed_animals(term: ScaledTerm, pedigree: Pedigreed) -> Flags:
    """The animals with a record or genotypes, and their ancestors. Others tell nothing of the variances."""
    informative = np.append(term.presence.indices, np.arange(len(pedigree.genotyped or ())))
    return pedigree.numerator.pedigree.ancestry(pedigree.places[informative])[pedigree.places]


class Equations:
    """The structure of Henderson's equations, which depends on neither y nor the variances."""

    def __init__(self, model: MixedModel, everybody: bool, with_covariates: bool) -> None:
        """Number the equations. X's covariates are optional, since dense columns burden a sparse factor."""
        self.model, self.pools = model, list[Pool]()
        self.main = next((index for index, term in enumerate(model.random) if term.relationship), None)
        effect = None if self.main is None else model.random[self.main].effect
        self.pedigree = effect.relationship.descent if effect else None
        self.genotyped = self.pedigree.genotyped if self.pedigree else None
        is_factor = np.concatenate(
            [np.arange(block.design.rank) < block.design.factors for block in model.blocks]
        )
        self.columns = np.flatnonzero(is_factor | with_covariates)  # of X
        self.size = len(self.columns)
        for index, term in enumerate(model.random):
            parts = (
                _pedigree_pools(term, self.pedigree, everybody)
                if self.pedigree and index == self.main
                else _blocks(term)
            )
            for rows, levels in parts:
                self.pools.append(Pool(index, rows, levels, self.size))
                self.size += self.pools[-1].size
        self.main_pools = [pool for pool in self.pools if pool.term == self.main]

    def entries(self, index: int) -> int:
        """The number of a term's entries in W, if its L is full."""
        slots, pools = self.model.random[index].slots, [pool for pool in self.pools if pool.term == index]
        return sum(
            len(pool.rows) * int(np.count_nonzero(np.isin(part, pool.rows) & (loading != 0)))
            for pool in pools
            for _, part, loading in slots
        )

    @cached_property
    def core(self) -> GenotypedEquations:
        parts: list[tuple[Integers, ...]] = [(np.zeros(0, np.intp),) * 3]
        for pool in self.main_pools:
            animals = pool.levels[pool.levels < len(self.genotyped or ())]
            parts.append(
                (
                    pool.equations(animals).ravel(),
                    np.repeat(pool.rows, len(animals)),
                    np.tile(animals, len(pool.rows)),
                )
            )
        return GenotypedEquations(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def linked(self) -> bool:
        """Whether several pools covary through the genotyped animals."""
        return len(self.main_pools) > 1 and self.genotyped is not None

    @cached_property
    def prior(self) -> tuple[Any, float]:
        """The sparse part of the inverse covariance, and its covariance's log-determinant."""
        blocks, total = [sparse.csr_array((len(self.columns),) * 2)], 0.0
        for pool in self.pools:
            inverse, log_determinant = sparse.eye_array(len(pool.levels)), 0.0
            if self.pedigree and pool.term == self.main:
                inverse, log_determinant = self.pedigree.numerator.inverse(self.pedigree.places[pool.levels])
            blocks.append(sparse.kron(inverse, sparse.eye_array(len(pool.rows)), "csr"))
            total += len(pool.rows) * log_determinant
        return sparse.block_diag(blocks, "csr"), total

    def roots(self, matrices: list[Floats]) -> list[Floats]:
        """Each term's L. Rows that are in no pool get a 1 on the diagonal."""
        roots: list[Floats] = [np.eye(len(term.rows)) for term in self.model.random]
        for pool in self.pools:
            block = np.ix_(pool.rows, pool.rows)
            roots[pool.term][block] = dense.cholesky(matrices[pool.term][block])
        return roots

    def to_effects(self, index: int, root: Floats) -> Any:
        """The matrix that takes the unknowns to a term's effects u = L w, ordered as its Z's columns."""
        term, parts = self.model.random[index], []
        for pool in (pool for pool in self.pools if pool.term == index):
            equations, block = pool.equations(pool.levels), root[np.ix_(pool.rows, pool.rows)]
            for part, row in zip(*np.nonzero(block), strict=True):
                effects = pool.rows[part] * term.levels + pool.levels
                parts.append((np.full(len(effects), block[part, row]), effects, equations[row]))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return narrow(sparse.csr_array((values, (rows, columns)), (len(term.rows) * term.levels, self.size)))

    def design(self, incidences: Iterable[Any], roots: Sequence[Floats]) -> Any:
        """The design matrix W of all equations, from each term's Z and L."""
        design = narrow(self.model.fixed[:, self.columns])
        design.resize(self.model.size, self.size)
        for index, z in enumerate(incidences):
            design = design + narrow(z) @ self.to_effects(index, roots[index])
        return design

    @cached_property
    def _occasions(self) -> list[Integers]:
        return occasions_of(self.model)

    def residual_inverse(self, r: Floats | None, errors: Floats | None = None) -> tuple[Any, float]:
        """R^-1 and log|R|, from the residual's S and any known errors. Without S, ones on its pattern."""
        parts, total = [], 0.0
        for records in self._occasions:
            rows = self.model.residual.slots[0].part[records[0]]
            block, log_determinant = (
                (np.ones((len(rows),) * 2), 0.0)
                if r is None
                else dense.inverse_with_determinant(r[np.ix_(rows, rows)])
            )
            pairs = np.repeat(records, len(rows), axis=1).ravel(), np.tile(records, len(rows)).ravel()
            if r is None or errors is None:
                parts.append((np.tile(block.ravel(), len(records)), *pairs))
                total += len(records) * log_determinant
            else:
                blocks = r[np.ix_(rows, rows)] + errors[records][:, None] * np.eye(len(rows))
                parts.append((np.linalg.inv(blocks).ravel(), *pairs))
                total += np.linalg.slogdet(blocks)[1].sum()
        values, first, second = map(np.concatenate, zip(*parts, strict=True))
        return narrow(sparse.csr_array((values, (first, second)), (self.model.size,) * 2)), total

    @cached_property
    def residual_pattern(self) -> Any:
        """The pairs of records whose residuals may covary, each once."""
        return sparse.triu(self.residual_inverse(None)[0], format="csr")

    @cached_property
    def layout(self) -> Layout:
        """The order and the storage of C's factor. Each level's equations are joined, for its reliability."""
        with step("Ordering the equations"):
            ones = [np.ones((len(term.rows),) * 2) for term in self.model.random]
            design = self.design((abs(term.incidence) for term in self.model.random), ones)
            design.data[:] = 1
            joined = [
                sparse.kron(sparse.eye_array(len(pool.levels)), np.ones((len(pool.rows),) * 2), "csr")
                for pool in self.pools
            ]
            joined = sparse.block_diag([sparse.eye_array(len(self.columns)), *joined], "csr")
            pattern = (
                design.T @ self.residual_inverse(None)[0] @ design + abs(self.prior[0]) + joined
            ).tocsr()
            pattern.data[:] = 1
            shared = np.ones(self.size, bool)
            for pool in self.main_pools:
                shared[pool.start : pool.start + pool.size] = False
            layout = layout_of(pattern, self.core.equation, shared)
        log.debug("Dense fronts: %s", ", ".join(str(front.size) for front in layout.fronts))
        return layout

    def omega(self, s: Floats, root: Floats) -> Floats:
        assert self.genotyped
        b, (_, row, animal) = dense.solve_lower(root, dense.solve_lower(root, s).T), self.core
        omega = dense.submatrix(self.genotyped.matrices.blend, animal, animal)

        def scale(span: slice) -> None:
            omega[span] *= b[np.ix_(row[span], row)]

        in_parallel(scale, spans(len(row), 32))
        return omega

    def genotyped_blocks(self, s: Floats, root: Floats) -> tuple[list[DenseBlock], float, Floats | None]:
        """What the genotypes add to C and to log|var w|, and the inverse of Omega if pools are linked."""
        genotyped, (equation, row, animal) = self.genotyped, self.core
        assert genotyped
        of_pedigree = genotyped.matrices.a22_logs[animal].sum()
        if not self.linked:
            rows, (addition, log_determinant) = equation.reshape(-1, len(genotyped)), genotyped.addition
            return (
                [(equations, addition) for equations in rows],
                len(rows) * log_determinant - of_pedigree,
                None,
            )
        inverse, log_determinant = dense.inverse_with_determinant(self.omega(s, root))
        block = inverse.copy()
        for index in np.unique(row):
            members = np.flatnonzero(row == index)
            span = slice(members[0], members[-1] + 1)
            block[span, span] -= dense.submatrix(genotyped.matrices.a22_inverse, animal[span], animal[span])
        return [(equation, block)], log_determinant - of_pedigree, inverse


def _blocks(term: ScaledTerm) -> list[tuple[Integers, Integers]]:
    return [
        (np.array(block), np.unique(term.presence[list(block)].indices).astype(np.intp))
        for block in term.blocks
    ]


def _pedigree_pools(
    term: ScaledTerm, pedigree: Pedigreed, everybody: bool
) -> list[tuple[Integers, Integers]]:
    """Each pool's rows of S and animals.

    Two lines are in one pool if a connected part of the pedigree has records of both.
    """
    family, present = pedigree.numerator.families[pedigree.places], term.presence.tocoo()
    line = np.unique([row.level for row in term.rows], return_inverse=True)[1]
    of_records = family[present.col], line[present.row]
    meetings = incidence(of_records[0], family.max() + 1).T @ incidence(of_records[1], line.max() + 1)
    pool_of_line = connected_components(meetings.T @ meetings, directed=False)[1]
    pool_of_family = np.full(
        family.max() + 1, pool_of_line[of_records[1][0]]
    )  # any, for those without records
    pool_of_family[of_records[0]] = pool_of_line[of_records[1]]
    wanted = everybody or needed_animals(term, pedigree)
    return [
        (
            np.flatnonzero(pool_of_line[line] == pool),
            np.flatnonzero((pool_of_family[family] == pool) & wanted),
        )
        for pool in np.unique(pool_of_family)
    ]
