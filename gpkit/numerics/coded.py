"""The animals x markers matrix W = F - centre, which is never formed as a whole.

F has a value for each call, and the animal's group's fill value for each missing one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.packed import MISSING, Calls
from gpkit.runtime.budget import in_parallel, spans

BLOCK_ENTRIES = 2**18


@dataclass(frozen=True)
class Coded:
    calls: Calls
    group: Integers  # of each animal
    fill: Floats  # groups x markers
    centre: Floats  # groups x markers
    values: Floats | None = None  # markers x 3, for 0, 1 and 2 copies; None for the counts themselves

    @property
    def animals(self) -> int:
        return self.calls.animals

    @property
    def markers(self) -> int:
        return self.calls.markers

    def select(self, animals: Integers | slice) -> "Coded":
        return replace(self, calls=self.calls.select_animals(animals), group=self.group[animals])

    def chunk(self, markers: slice) -> "Coded":
        values = None if self.values is None else self.values[markers]
        calls = self.calls.select_markers(markers)
        return Coded(calls, self.group, self.fill[:, markers], self.centre[:, markers], values)

    def from_zero(self) -> "Coded":
        """The same W, with F shifted so that no copy of the allele has the value 0."""
        if self.values is None or not self.values[:, 0].any():
            return self
        zero = self.values[:, 0]
        return Coded(
            self.calls, self.group, self.fill - zero, self.centre - zero, self.values - zero[:, None]
        )

    def filled(self, fill_share: float = 1.0, kind: type = np.float64) -> Floats:
        """F', markers x animals, with missing calls at this share of their fill value."""
        if self.values is None:
            block = self.calls.unpack(np.array([0, 1, 2, 0], kind))
        else:
            table: Floats = np.zeros((self.markers, MISSING + 1), kind)
            table[:, :MISSING] = self.values
            block = np.take_along_axis(table, self.calls.unpack(), axis=1)
        if fill_share:
            marker, animal = self.calls.missing_places()
            block[marker, animal] = fill_share * self.fill[self.group[animal], marker]
        return block

    def dense(self) -> Floats:
        """W', markers x animals. For blocks only."""
        block = self.filled()
        block -= self.centre.T if len(self.centre) == 1 else self.centre.T[:, self.group]
        return block

    def times(self, vectors: Floats) -> Floats:
        """W @ vectors"""
        products, _ = self._row_products(vectors)
        return products - (self.centre @ vectors)[self.group]

    def transposed_times(self, vectors: Floats) -> Floats:
        """W' @ vectors"""
        group_sums = np.zeros((len(self.centre), vectors.shape[1]))
        np.add.at(group_sums, self.group, vectors)
        products = in_parallel(lambda span: self.chunk(span).filled() @ vectors, self._blocks())
        return np.concatenate(products) - self.centre.T @ group_sums

    def squares(self) -> Floats:
        """The diagonal of W W'."""
        own = self.centre_products[np.arange(self.animals), self.group]
        return self.filled_squares - 2 * own + np.square(self.centre).sum(axis=1)[self.group]

    @property
    def centre_products(self) -> Floats:
        """F @ centre', animals x groups."""
        return self._moments[0]

    @property
    def filled_squares(self) -> Floats:
        """The diagonal of F F'."""
        return self._moments[1]

    def with_moments(self, centre_products: Floats, filled_squares: Floats) -> "Coded":
        """The same matrix, spared the pass over the genotypes that gives these."""
        coded = replace(self)
        vars(coded)["_moments"] = centre_products, filled_squares
        return coded

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return self._row_products(np.ascontiguousarray(self.centre.T))

    def _row_products(self, vectors: Floats) -> tuple[Floats, Floats]:
        """F @ vectors, and each animal's sum of squares of F."""

        def add_up(blocks: list[slice]) -> tuple[Floats, Floats]:
            products, squares = np.zeros((self.animals, vectors.shape[1])), np.zeros(self.animals)
            for span in blocks:
                block = self.chunk(span).filled()
                products += block.T @ vectors[span]
                squares += np.einsum("ji,ji->i", block, block)
            return products, squares

        blocks = self._blocks()
        parts = in_parallel(add_up, [blocks[span] for span in spans(len(blocks), max(16, len(blocks) // 64))])
        return sum(part[0] for part in parts), sum(part[1] for part in parts)  # type: ignore[return-value]

    def _blocks(self) -> list[slice]:
        return spans(self.markers, max(16, BLOCK_ENTRIES // max(self.animals, 1)))
