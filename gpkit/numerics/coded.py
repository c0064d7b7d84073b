"""The animals x markers matrix W = F - centre, which is never formed as a whole.

F has a value for each call, and the animal's group's fill value for each missing one.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.packed import Calls
from gpkit.runtime.budget import in_parallel, spans

BLOCK_ENTRIES = 2**18
TABLE_MARKERS = 1920
TABLE_VECTORS = 8  # for more, BLAS on unpacked blocks is faster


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
        coded = replace(self, calls=self.calls.select_animals(animals), group=self.group[animals])
        known = vars(self).get("_moments")
        return coded.with_moments(known[0][animals], known[1][animals]) if known else coded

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
        block = self.calls.valued(self.values, kind)
        if fill_share:
            marker, animal = self.calls.missing_places()
            block[marker, animal] = fill_share * self.fill[self.group[animal], marker]
        return block

    def dense(self, kind: type = np.float64) -> Floats:
        """W', markers x animals. For blocks only."""
        block = self.filled(kind=kind)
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
        by_tables = self._by_tables(vectors)

        def multiply(span: slice) -> Floats:
            own = self.chunk(span)
            if not by_tables:
                return own.filled() @ vectors
            from gpkit.numerics.table_kernel import transposed_count_products

            return transposed_count_products(own.calls, vectors) + own._fills() @ vectors

        products = in_parallel(multiply, self._blocks(by_tables))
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

        by_tables = self._by_tables(vectors)

        def multiply(span: slice) -> Floats:
            own = self.chunk(span)
            if not by_tables:
                block = own.filled()
                return np.column_stack([block.T @ vectors[span], np.einsum("ji,ji->i", block, block)])
            from gpkit.numerics.table_kernel import count_products

            (products, squares), fills = count_products(own.calls, vectors[span]), own._fills()
            return np.column_stack(
                [products + fills.T @ vectors[span], squares + (fills * fills).sum(axis=0)]
            )

        blocks = self._blocks(by_tables)
        batches = [blocks[span] for span in spans(len(blocks), len(blocks) // 32)]
        total = reduce(np.add, in_parallel(lambda batch: reduce(np.add, map(multiply, batch)), batches))
        return total[:, :-1], total[:, -1]

    def _fills(self) -> Any:
        """The sparse part of F' that stands for the missing calls."""
        marker, animal = self.calls.missing_places()
        return sparse.coo_array(
            (self.fill[self.group[animal], marker], (marker, animal)), (self.markers, self.animals)
        )

    def _by_tables(self, vectors: Floats) -> bool:
        return self.values is None and self.calls.large and vectors.shape[1] <= TABLE_VECTORS

    def _blocks(self, by_tables: bool) -> list[slice]:
        animals = max(self.animals, 1)
        width = TABLE_MARKERS * max(2048 // animals, 1) if by_tables else max(16, BLOCK_ENTRIES // animals)
        return spans(self.markers, width)
