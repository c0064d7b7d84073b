"""The coded and centred genotypes W = F - centre, of animals x markers, which are never formed as a whole.

F has a value for each call, and the animal's group's fill value for each missing one.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from gpkit.numerics import card
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.card_genotypes import CardGenotypes, share
from gpkit.numerics.packed import Calls, readonly
from gpkit.runtime.budget import products_in_parallel, spans

BLOCK_ENTRIES = 2**18
BATCH_ENTRIES = 2**23
COMPILED_ENTRIES = 2**23
WIDE_MARKERS = 512  # A block for many vectors is this wide, or adding up its sums would take longest.
COMPILED_VECTORS = 24  # For more vectors, BLAS on unpacked blocks is faster.


@dataclass(frozen=True)
class Coded:
    calls: Calls
    group: Integers  # each animal's group
    fill: Floats  # groups x markers
    centre: Floats  # groups x markers
    values: Floats | None = None  # markers x 3, for 0, 1 and 2 copies; None for the counts themselves

    @classmethod
    def one_group(cls, calls: Calls, centre: Floats | None = None, values: Floats | None = None) -> "Coded":
        """W for animals of one group. Each marker's centre, by default 0, also fills its missing calls."""
        row = np.zeros((1, calls.markers)) if centre is None else centre[None]
        return cls(calls, np.zeros(calls.animals, np.intp), row, row, values)

    @property
    def animals(self) -> int:
        return self.calls.animals

    @property
    def markers(self) -> int:
        return self.calls.markers

    def select(self, animals: Integers | slice) -> "Coded":
        coded = replace(self, calls=self.calls.select_animals(animals), group=self.group[animals])
        if self.on_card:
            share(self.calls, coded.calls, animals)
        known = vars(self).get("_moments")
        return coded.with_moments(known[0][animals], known[1][animals]) if known else coded

    def chunk(self, markers: Integers | slice) -> "Coded":
        values = None if self.values is None else self.values[markers]
        calls = self.calls.select_markers(markers)
        return Coded(calls, self.group, self.fill[:, markers], self.centre[:, markers], values)

    def from_zero(self) -> "Coded":
        """This W, with F shifted so that a call with zero copies of the allele has the value 0."""
        if self.values is None or not self.values[:, 0].any():
            return self
        zero = self.values[:, 0]
        return Coded(
            self.calls, self.group, self.fill - zero, self.centre - zero, self.values - zero[:, None]
        )

    def filled(self, kind: type = np.float64) -> Floats:
        """The filled genotypes F', as markers x animals."""
        block, (marker, animal) = self.calls.valued(self.values, kind), self.calls.missing_places()
        block[marker, animal] = self.fill[self.group[animal], marker]
        return block

    def values_in(self, group: int) -> Floats:
        """A group's values of each marker, in rows for 0, 1 and 2 copies and for no call."""
        values = np.empty((4, self.markers))
        values[:3], values[3] = [[0], [1], [2]] if self.values is None else self.values.T, self.fill[group]
        return values

    def value_table(self, fill_share: float = 1.0, kind: type = np.float64) -> Floats:
        """For each marker, the values of 0, 1 and 2 copies, and this share of each group's fill value."""
        fill = self.fill[: 1 if self.calls.complete else self.group.max(initial=0) + 1]
        table: Floats = np.empty((self.markers, 3 + len(fill)), kind)
        table[:, :3], table[:, 3:] = (0, 1, 2) if self.values is None else self.values, fill_share * fill.T
        return table

    def dense(self, kind: type = np.float64) -> Floats:
        """The centred genotypes W', as markers x animals. Only a block of W is small enough for this."""
        block = self.filled(kind=kind)
        block -= self.centre.T if len(self.centre) == 1 else self.centre.T[:, self.group]
        return block

    @property
    def on_card(self) -> CardGenotypes | None:
        """The genotypes on the run's graphics card; None without one, or for dosages that need recoding."""
        if not (device := card.active()) or not (self.calls.whole or self.values is None):
            return None
        if "_on_card" not in vars(self):
            vars(self)["_on_card"] = CardGenotypes(self, device)
        return vars(self)["_on_card"]

    def placed(self, markers: slice = slice(None), kind: type = np.float64) -> Floats:
        """W' for some markers, where the run keeps its large matrices."""
        if genotypes := self.on_card:
            return genotypes.block(markers, slice(None), genotypes.centred, kind)
        return card.placed(self.chunk(markers).dense(kind))

    def times(self, vectors: Floats) -> Floats:
        """The product W @ vectors."""
        products, _ = self._row_products(vectors, with_squares=False)
        return products - (self.centre @ vectors)[self.group]

    def transposed_times(self, vectors: Floats) -> Floats:
        """The product W' @ vectors."""
        group_sums = np.zeros((len(self.centre), vectors.shape[1]))
        np.add.at(group_sums, self.group, vectors)
        return self._column_products(vectors) - self.centre.T @ group_sums

    def _column_products(self, vectors: Floats) -> Floats:
        """The product F' @ vectors."""
        if genotypes := self.on_card:
            return genotypes.column_products(vectors)
        compiled, rows = self._compiled(vectors), np.ascontiguousarray(vectors.T, float)

        def multiply(span: slice) -> Floats:
            chunk = self.chunk(span)
            if not compiled:
                return chunk.filled() @ vectors
            from gpkit.numerics.row_loops import add_marker_sums

            sums = np.zeros((chunk.markers + 3, len(rows)))
            add_marker_sums(readonly(chunk.calls.packed), chunk.value_table(), chunk.group, rows, sums)
            return sums[: chunk.markers]

        return np.concatenate(products_in_parallel(multiply, self._blocks(compiled)))

    def squares(self) -> Floats:
        """The diagonal of W W'."""
        with_centre = self.centre_products[np.arange(self.animals), self.group]
        return self.filled_squares - 2 * with_centre + np.square(self.centre).sum(axis=1)[self.group]

    @property
    def centre_products(self) -> Floats:
        """The product F @ centre', as animals x groups."""
        return self._moments[0]

    @property
    def filled_squares(self) -> Floats:
        """The diagonal of F F'."""
        return self._moments[1]

    def with_moments(self, centre_products: Floats, filled_squares: Floats) -> "Coded":
        """This matrix with the two moments given, which spares it a pass over the genotypes."""
        coded = replace(self)
        vars(coded)["_moments"] = centre_products, filled_squares
        return coded

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return self._row_products(np.ascontiguousarray(self.centre.T), with_squares=True)

    def _row_products(self, vectors: Floats, with_squares: bool) -> tuple[Floats, Floats]:
        """The product F @ vectors, and each animal's sum of squares of F, which may be left out."""
        if genotypes := self.on_card:
            return genotypes.row_products(vectors, with_squares)
        compiled = self._compiled(vectors)

        def multiply(span: slice) -> Floats:
            chunk, part = self.chunk(span), np.ascontiguousarray(vectors[span], float)
            if not compiled:
                block = chunk.filled()
                squares = [np.einsum("ji,ji->i", block, block)] if with_squares else []
                return np.vstack([part.T @ block, *squares])
            from gpkit.numerics.row_loops import add_animal_sums

            sums = np.zeros((part.shape[1] + with_squares, chunk.animals))
            add_animal_sums(readonly(chunk.calls.packed), chunk.value_table(), chunk.group, part, sums)
            return sums

        blocks = self._blocks(compiled, min(vectors.shape[1], WIDE_MARKERS))
        # The sums of all batches are in memory together.
        count = min(max(BATCH_ENTRIES // max(vectors.shape[1] * self.animals, 1), 2), 32)
        batches = [blocks[span] for span in spans(len(blocks), -(-len(blocks) // count))]
        sums = products_in_parallel(lambda batch: reduce(np.add, map(multiply, batch)), batches)
        total = reduce(np.add, sums)
        return total[: vectors.shape[1]].T, total[vectors.shape[1] :].sum(axis=0)

    def _compiled(self, vectors: Floats) -> bool:
        return self.calls.large and vectors.shape[1] <= COMPILED_VECTORS

    def _blocks(self, compiled: bool, fewest_markers: int = 0) -> list[slice]:
        entries = COMPILED_ENTRIES if compiled else BLOCK_ENTRIES
        return spans(self.markers, max(16, fewest_markers, entries // max(self.animals, 1)))
