"""A term as the solvers see it: Z (S (x) K) Z', on records that are scaled as in scaling.py.

The entries of S are the parameters that the likelihood is differentiated by.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple, Protocol, cast

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, incidence
from gpkit.model.effects import RandomEffect
from gpkit.model.observations import response_name
from gpkit.model.spec import RESIDUAL, Variable
from gpkit.model.variances import Component, Key
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import InputError


def congruence(turn: Floats, rows: Integers, columns: Integers) -> Floats:
    """The matrix that takes these entries of a symmetric S to the same entries of turn S turn'."""
    both = turn[np.ix_(rows, rows)] * turn[np.ix_(columns, columns)]
    both += turn[np.ix_(rows, columns)] * turn[np.ix_(columns, rows)]
    return both / np.where(rows == columns, 2, 1)


class Products(Protocol):
    """A relationship, or something that stands in for it in products."""

    def times(self, vectors: Floats) -> Floats: ...

    def diagonal(self) -> Floats: ...


class Row(NamedTuple):
    """A row of S."""

    effect: str  # the term's name, or that of a second effect
    trait: str
    level: str = ""  # one of the basis's classes, such as an environment
    function: str = ""  # a function of the basis's curve, or '' for the constant

    @property
    def key(self) -> Key:
        return Key(self.effect, response_name(self.trait, self.level or self.function))


class Slot(NamedTuple):
    """An effect that enters each record. A record has two in a term with its own and its dam's effect."""

    level: Integers  # the row of K
    part: Integers  # the row of S
    loading: Floats  # 0 for a record without this effect


@dataclass(frozen=True, eq=False)
class ScaledTerm:
    """A random term, or the residual, with its place in the records."""

    rows: tuple[Row, ...]
    blocks: tuple[tuple[int, ...], ...]  # the rows that covary, and whose variances are parameters
    slots: tuple[Slot, ...]
    levels: int  # the order of K
    transform: Floats  # the user's effects are this times the solver's
    basis: Variable | None = None
    effect: RandomEffect | None = None  # None for the residual
    relationship: Products | None = None  # None where the levels are independent
    known: Floats | None = None  # an S that is not estimated
    norm: float = 1.0  # 1 / the root of K's mean diagonal, which the loadings and the transform hold already
    reach: Floats | None = None  # after compression, what takes the training levels' effects to these levels'
    in_features: bool = False  # `reach` starts from the effects of K's features instead
    # If the classes of S and the environments are nested, the classes that each response has records in.
    classes_in: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.rows[0].effect

    @property
    def is_residual(self) -> bool:
        return self.name == RESIDUAL

    @property
    def k(self) -> Floats:
        """K, once it has been formed among the training levels. It is not a copy."""
        return cast("Relationship", self.relationship).matrix()

    def k_diagonal(self) -> Floats:
        """The diagonal of K, which is 1 where the levels are independent."""
        return self.relationship.diagonal() if self.relationship else np.ones(self.levels)

    @cached_property
    def entries(self) -> Floats:
        """K as an array that may be in float32, and is on the run's graphics card if it has one."""
        return cast("Relationship", self.relationship).entries()

    @property
    def random_effect(self) -> RandomEffect:
        """The effect of a term that is not the residual."""
        if self.effect is None:
            raise TypeError("The residual has no random effect.")
        return self.effect

    @property
    def counts_in(self) -> str:
        return self.effect.term.counts_in if self.effect else ""

    @property
    def is_diagonal(self) -> bool:
        return all(len(block) == 1 for block in self.blocks)

    @cached_property
    def in_order(self) -> bool:
        """Whether the first slot has level i in record i."""
        return np.array_equal(self.slots[0].level, np.arange(len(self.slots[0].level)))

    @cached_property
    def spans_levels(self) -> bool:
        """Whether a record may have the effects of several levels, such as its own and its dam's."""
        first = self.slots[0].level
        return any((level != first)[loading != 0].any() for level, _, loading in self.slots[1:])

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """The row and the column in S of each parameter."""
        pairs = [(a, b) for block in self.blocks for place, a in enumerate(block) for b in block[place:]]
        return np.array([a for a, _ in pairs], np.intp), np.array([b for _, b in pairs], np.intp)

    @property
    def components(self) -> list[Component]:
        return [Component(self.rows[a].key, self.rows[b].key) for a, b in zip(*self.pairs, strict=True)]

    @cached_property
    def units(self) -> Floats:
        """The matrix that takes the parameters to the user's variances and covariances."""
        return congruence(self.transform, *self.pairs)

    @cached_property
    def incidence(self) -> Matrix:
        """Z, with all levels for the first row of S, then for the next."""
        width = len(self.rows) * self.levels
        parts = (incidence(part * self.levels + level, width, loading) for level, part, loading in self.slots)
        return reduce(lambda total, part: total + part, parts)

    @cached_property
    def presence(self) -> Matrix:
        """A matrix of the rows of S x levels, with a 1 for each effect that enters a record."""
        used = [(part[loading != 0], level[loading != 0]) for level, part, loading in self.slots]
        part, level = map(np.concatenate, zip(*used, strict=True))
        return sparse.csr_array((np.ones(len(part)), (part, level)), (len(self.rows), self.levels)).sign()

    @cached_property
    def informative(self) -> list[bool]:
        """Whether the records tell of each parameter.

        Independent levels tell of a covariance only if some level has records in both rows of S.
        """
        if self.relationship is not None or len(self.rows) == 1:
            return [True] * len(self.pairs[0])
        return ((self.presence @ self.presence.T).toarray()[self.pairs] > 0).tolist()

    def matrix_of(self, parameters: Floats) -> Floats:
        """S at these parameters."""
        s = np.zeros((len(self.rows),) * 2) if self.known is None else self.known.copy()
        s[self.pairs] = s[self.pairs[::-1]] = parameters
        return s

    def parameters_of(self, derivative: Floats) -> Floats:
        """The derivatives by the parameters, from those by each entry of S."""
        return (derivative + derivative.T)[self.pairs] / np.where(np.equal(*self.pairs), 2, 1)

    def sums(self, vectors: Floats) -> Floats:
        """The products Z' vectors, as rows of S x levels x vectors."""
        return (self.incidence.T @ vectors).reshape(len(self.rows), self.levels, vectors.shape[1])

    def related(self, vectors: Floats) -> Floats:
        """The products K Z' vectors, as rows of S x levels x vectors. For P y, S times this is the BLUP."""
        sums = self.sums(vectors)
        if self.relationship is None:
            return sums
        if len(sums) == 1:
            return self.relationship.times(sums[0])[None]
        return np.stack(np.split(self.relationship.times(np.hstack(list(sums))), len(sums), axis=1))

    def components_times(self, vectors: Floats) -> Floats:
        """The products dV/d(parameter) @ vectors, as parameters x records x vectors."""
        related = self.related(vectors)
        rows, columns = self.pairs
        out = np.zeros((len(rows), *vectors.shape))
        for level, part, loading in self.slots:
            reached = related[:, level] * loading[:, None]
            for index, (row, column) in enumerate(zip(rows, columns, strict=True)):
                out[index] += (part == row)[:, None] * reached[column]
                if row != column:
                    out[index] += (part == column)[:, None] * reached[row]
        return out

    def normalised(self, relationship: Products) -> "ScaledTerm":
        """The term on this K, which is in effect divided by its mean diagonal among the records."""
        diagonal = relationship.diagonal()[np.unique(self.presence.indices)].mean()
        if not diagonal > 0:
            raise InputError(
                "The individuals with records do not differ in their genotypes, or the settings of the "
                f"{self.name} term leave it no variance."
            )
        norm = float(diagonal**-0.5)
        slots = tuple(slot._replace(loading=norm * slot.loading) for slot in self.slots)
        return replace(
            self, slots=slots, transform=norm * self.transform, relationship=relationship, norm=norm
        )

    def on_training_levels(self) -> "ScaledTerm":
        """The term with its training levels alone, as dense matrices hold it."""
        effect = self.random_effect
        slots = tuple(slot._replace(level=np.maximum(effect.places(slot.level), 0)) for slot in self.slots)
        return replace(self, slots=slots, levels=len(effect.training))
