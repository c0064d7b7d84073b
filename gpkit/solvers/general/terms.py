"""The general mixed model for the solvers: V = sum of Z (S (x) K) Z' over the terms, + the known errors.

The records of all responses stand one below another, scaled as in scaling.py, and each K is divided by
its mean diagonal. The entries of the matrices S are the parameters.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, incidence
from gpkit.model.spec import RESIDUAL
from gpkit.model.variances import Component, Key
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import HasProduct
from gpkit.solvers.cone import Cone


class Slot(NamedTuple):
    """An effect that enters each record. A record has two in a term with its own and its dam's effect."""

    level: Integers  # the row of K
    part: Integers  # the row of S
    loading: Floats  # 0 for a record without this effect


@dataclass(frozen=True)
class Term:
    keys: tuple[Key, ...]  # the rows of S
    blocks: tuple[tuple[int, ...], ...]  # the rows that covary
    slots: tuple[Slot, ...]
    levels: int
    units: Floats  # for each row, the user's standard deviation for one of the problem's
    scales: Floats  # for each row, the variance among its records for each unit of the user's
    relationship: HasProduct | None = None  # None where the levels are independent
    norm: float = 1.0  # 1 / the root of K's mean diagonal, which the loadings hold already

    @property
    def name(self) -> str:
        return self.keys[0].term

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """The row and the column in S of each parameter."""
        pairs = [(a, b) for block in self.blocks for place, a in enumerate(block) for b in block[place:]]
        return np.array([a for a, _ in pairs]), np.array([b for _, b in pairs])

    @cached_property
    def incidence(self) -> Matrix:
        """Z, with all levels for the first row of S, then for the next."""
        width = len(self.keys) * self.levels
        parts = (incidence(own.part * self.levels + own.level, width, own.loading) for own in self.slots)
        return reduce(lambda total, part: total + part, parts)

    @cached_property
    def informative(self) -> list[bool]:
        """For each parameter. Independent levels tell of a covariance only where one has records of both."""
        if self.relationship is not None:
            return [True] * len(self.pairs[0])
        present = (
            (abs(self.incidence).sum(axis=0) > 0).reshape(len(self.keys), self.levels).astype(np.float32)
        )
        return ((present @ present.T)[self.pairs] > 0).tolist()

    def matrix_of(self, parameters: Floats) -> Floats:
        s = np.zeros((len(self.keys),) * 2)
        s[self.pairs] = s[self.pairs[::-1]] = parameters
        return s

    def parameters_of(self, derivative: Floats) -> Floats:
        """From the derivatives by each entry of S, those by the parameters."""
        return (derivative + derivative.T)[self.pairs] / (1 + np.equal(*self.pairs))

    def related(self, vector: Floats) -> Floats:
        """K Z' vector, as levels x rows of S. For the vector P y, its product with S is the BLUP."""
        sums = (self.incidence.T @ vector).reshape(len(self.keys), self.levels).T
        return sums if self.relationship is None else self.relationship.times(np.ascontiguousarray(sums))

    def components_times(self, vector: Floats) -> Floats:
        """Parameters x records."""
        related, (rows, columns) = self.related(vector), self.pairs
        out = np.zeros((len(rows), len(vector)))
        for level, part, loading in self.slots:
            reached = related[level].T * loading
            out += (part == rows[:, None]) * reached[columns]
            out += ((part == columns[:, None]) & (rows != columns)[:, None]) * reached[rows]
        return out


@dataclass(frozen=True)
class Problem:
    y: Floats  # one column
    fixed: Matrix
    terms: tuple[Term, ...]
    known: Floats  # the residual variances that are not estimated; else 0

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.size - self.fixed.shape[1])

    @cached_property
    def cone(self) -> Cone:
        blocks = [(len(block), term.name == RESIDUAL) for term in self.terms for block in term.blocks]
        return Cone([size for size, _ in blocks], [residual for _, residual in blocks])

    @cached_property
    def components(self) -> tuple[Component, ...]:
        pairs = ((term, pair) for term in self.terms for pair in zip(*term.pairs, strict=True))
        return tuple(Component(term.keys[a], term.keys[b]) for term, (a, b) in pairs)

    @property
    def informative(self) -> list[bool]:
        return [own for term in self.terms for own in term.informative]

    @property
    def units(self) -> Floats:
        return np.concatenate([term.units[term.pairs[0]] * term.units[term.pairs[1]] for term in self.terms])

    def matrices(self, variances: Floats) -> list[tuple[Term, Floats]]:
        """Each term with its S."""
        parts = np.split(variances, np.cumsum([len(term.pairs[0]) for term in self.terms[:-1]]))
        return [(term, term.matrix_of(own)) for term, own in zip(self.terms, parts, strict=False)]

    def components_times(self, vectors: Floats) -> list[Floats]:
        images = [np.concatenate([term.components_times(own) for term in self.terms]) for own in vectors.T]
        return list(np.stack(images, axis=2))

    def independent_covariance(self, matrices: list[tuple[Term, Floats]]) -> Matrix:
        """The sparse part of V: the known errors, and those of these terms whose levels are independent."""
        total = sparse.diags_array(self.known).tocsr()
        for term, s in matrices:
            if term.relationship is None:
                total += (
                    term.incidence @ sparse.kron(s, sparse.eye_array(term.levels), "csr") @ term.incidence.T
                )
        return total
