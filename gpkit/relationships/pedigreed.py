"""The numerator relationship A, or with a genotyped block single-step's H, among animals of a pedigree."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from gpkit.data.pedigree import Pedigree
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.h_diagonal import estimated_diagonal, exact_diagonal
from gpkit.relationships.interface import Entry, Reader, Relationship, Writer
from gpkit.relationships.metafounders import Metafounders, centred_on_half
from gpkit.relationships.numerator import NumeratorRelationship
from gpkit.relationships.single_step import GenotypedBlock
from gpkit.relationships.stored_pedigree import described_pedigree, joined_pedigree, read_pedigree
from gpkit.runtime.budget import fits_in_memory, spans
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.runtime.progress import step

if TYPE_CHECKING:
    from gpkit.relationships.relations import Relations

EXACT_EQUATIONS = 300_000  # beyond so many equations, or EXACT_OPERATIONS, reliabilities are approximate
EXACT_OPERATIONS = 8e12
BAND_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class Pedigreed(Relationship):
    """A among some animals of a pedigree or, with a `genotyped` block, H (Legarra et al. 2009)."""

    numerator: NumeratorRelationship
    places: Integers  # each animal's place in the pedigree
    group: Integers  # each animal's population
    genotyped: GenotypedBlock | None = None
    _diagonal: list[Floats] = field(default_factory=list, repr=False)  # H's diagonal, shared by selections

    @property
    def name(self) -> str:
        name = "single-step" if self.genotyped else "pedigree"
        return f"{name},metafounders" if self.numerator.metafounders else name

    def __len__(self) -> int:
        return len(self.places)

    @property
    def descent(self) -> "Pedigreed":
        return self

    def select(self, levels: Integers) -> "Pedigreed":
        return replace(self, places=self.places[levels], group=self.group[levels])

    def inbreeding(self) -> Floats:
        return self.numerator.inbreeding_coefficients()[self.places]

    def cross(self, other: "Pedigreed") -> Floats:
        if not self.genotyped:
            block = self.numerator.block(self.places, other.places)
            # After long selfing, the floor under the Mendelian variances would let A pass the ploidy.
            most = self.numerator.inheritance.ploidy if self.numerator.inbreeding else np.inf
            return np.minimum(block, most, out=block)
        if len(self) < len(other):
            return other.cross(self).T
        rows, columns = (self.genotyped.rows_of(side.places) for side in (self, other))
        if not (self.genotyped.formed and (rows >= 0).any() and (columns >= 0).any()):
            return self._by_products(other)
        # Between genotyped animals H is Gw, so only the others take products with the pedigree.
        out = dense.submatrix(self.genotyped.matrices.blend, np.maximum(rows, 0), np.maximum(columns, 0))
        out[:, columns < 0] = self._by_products(other.select(np.flatnonzero(columns < 0)))
        lacking, known = np.flatnonzero(rows < 0), np.flatnonzero(columns >= 0)
        out[np.ix_(lacking, known)] = self.select(lacking).cross(other.select(known))
        return out

    def _by_products(self, other: "Pedigreed") -> Floats:
        out = np.empty((len(self), len(other)))
        for span in spans(len(other), BAND_ENTRIES // len(self.numerator)):
            units = np.zeros((len(self.numerator), span.stop - span.start))
            units[other.places[span], np.arange(units.shape[1])] = 1
            out[:, span] = self._times_whole(units)[self.places]
        return out

    def times(self, vectors: Floats) -> Floats:
        spread = np.zeros((len(self.numerator), vectors.shape[1]))
        spread[self.places] = vectors
        return self._times_whole(spread)[self.places]

    def diagonal(self) -> Floats:
        if not self.genotyped:
            return self.numerator.diagonal[self.places]
        if not self._diagonal:
            with step("The diagonal of H"):
                self._diagonal.append(_diagonal_of_h(self.numerator, self.genotyped))
        return self._diagonal[0][self.places]

    def populations(self) -> Integers:
        return self.group

    def cost(self, rows: int, columns: int) -> Cost:
        """The cost of a block, each of whose columns takes passes over the whole pedigree."""
        of_column = len(self.numerator) / ENTRIES
        if self.genotyped:
            of_column = 4 * of_column + 3 * len(self.genotyped) ** 2 / DENSE_PRODUCTS
        return Cost(
            (48 if self.genotyped else 32) * min(BAND_ENTRIES, len(self.numerator) * columns),
            2 * min(rows, columns) * of_column,
        )

    def preparation(self) -> Cost:
        return self.genotyped.cost() if self.genotyped else Cost()

    def _times_whole(self, vectors: Floats) -> Floats:
        """H = A + A[:, g] A22^-1 (Gw - A22) A22^-1 A[g, :]"""
        out = self.numerator.times(vectors)
        if block := self.genotyped:
            inner = out[block.places]
            matrices = block.matrices
            out += block.regressed(matrices.blend @ (matrices.a22_inverse @ inner) - inner)
        return out

    @property
    def base(self) -> int | None:
        """The level of the base metafounder, if there is one."""
        if not (metafounders := self.numerator.metafounders):
            return None
        place = metafounders.places_in(self.pedigree)[metafounders.names == metafounders.base]
        return next(iter(np.flatnonzero(self.places == place).tolist()), None)

    def through_genotyped(self, weights: Floats) -> Floats | None:
        """In single-step, Gw^-1 (H @ weights)[genotyped], transposed."""
        if not (block := self.genotyped):
            return None
        related = self.numerator.block_times(block.places, self.places, weights)
        return np.ascontiguousarray((block.matrices.a22_inverse @ related).T)

    def group_shares(self) -> dict[str, Floats]:
        """For each group of unknown parents, what its effect adds to each animal's value."""
        if not (groups := self.numerator.groups):
            return {}
        return dict(zip(groups.names, self.numerator.group_shares(self.places).T, strict=True))

    @property
    def pedigree(self) -> Pedigree:
        return self.numerator.pedigree

    @property
    def metafounders(self) -> Metafounders | None:
        return self.numerator.metafounders

    def for_storage(self) -> Relationship:
        """A itself or, in single-step, the regression of these animals on the genotyped ones."""
        if not (block := self.genotyped):
            return self
        rows = block.rows_of(self.places)
        regression = np.equal.outer(np.arange(len(block)), rows).astype(float)
        related = self.numerator.block(block.places, self.places[rows < 0])
        regression[:, rows < 0] = block.matrices.a22_inverse @ related
        return replace(block.blended, regression=regression)

    def extended(self, new: "Relations") -> tuple["Pedigreed", "Pedigreed"]:
        numerator, new_places, places = joined_pedigree(self.numerator, self.places, new)
        return Pedigreed(numerator, new_places, new.group), Pedigreed(numerator, places, self.group)

    def described(self, writer: Writer) -> Entry:
        return described_pedigree(self.numerator, self.places, writer)

    @classmethod
    def read(cls, entry: Entry, reader: Reader) -> "Pedigreed":
        numerator = read_pedigree(entry, reader)
        places = reader.indices(entry["places"], None, len(numerator))
        return cls(numerator, places, np.zeros(len(places), int))


def _diagonal_of_h(numerator: NumeratorRelationship, block: GenotypedBlock) -> Floats:
    """H's diagonal, which is estimated if the exact one costs too much."""
    small = len(numerator) <= EXACT_EQUATIONS and len(block) ** 3 < EXACT_OPERATIONS
    exact = small and block.formed and fits_in_memory(16 * len(block) ** 2)
    return exact_diagonal(block) if exact else estimated_diagonal(block)


def pedigree(relations: "Relations") -> Pedigreed:
    return relations.by_descent


def single_step(relations: "Relations", weights: Floats | None = None) -> Pedigreed:
    genotypes = relations.genotypes("Single-step")
    by_descent = relations.by_descent
    kind = GenotypedBlock
    if relations.matrix_free:
        from gpkit.relationships.implicit_block import ImplicitBlock

        kind = ImplicitBlock
    genomic = genotypes.recoded(genotypes.base.kind, weights)
    if relations.metafounders:
        genomic = centred_on_half(genomic)
    places = by_descent.places[: len(genotypes)]
    block = kind(genomic, by_descent.numerator, places, relations.pedigree_weight, relations.well_called)
    return replace(by_descent, genotyped=block, _diagonal=[])
