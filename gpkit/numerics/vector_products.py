"""The product of W W' with many vectors, from two bits a call.

The calls of an animal at four markers make one byte. Adding each animal's entries of 16 vectors to the
row of a table that its byte names leaves 256 sums, from which W' v follows for the four markers. The way
back is a table of the 256 values that W (W' v) can add, of which each animal reads one row. So four calls
times 16 vectors cost one addition each way. The tables hold the centring and the missing calls' values.
Threads share the markers on the way there, and the animals on the way back.

Summing the vectors by the codes of a few markers is the mailman algorithm (Liberty and Zucker 2009).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from gpkit.numerics.arrays import Bytes, Floats, Integers, aligned_zeros
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import CALLS_IN_BYTE, readonly
from gpkit.numerics.table_shape import BLOCKS, QUAD_ROWS, QUADS, TILE_ANIMALS, VECTOR_BYTES
from gpkit.runtime import cluster
from gpkit.runtime.budget import current, in_parallel, spans
from gpkit.runtime.costs import VECTOR_CALLS

# Sums within a chunk are in float32. Chunks are added in float64, so that neither threads nor workers matter.
SUMMED_MARKERS = 30 * 4 * QUADS
LANES = VECTOR_BYTES // 4
FEW_LANES = 2  # Tables for so few vectors stay in the first cache.
LEAST_TILE = 1024  # For fewer animals, making the tables would take longest.
DENSE_ENTRIES = 2**21


class Sharded:
    """The matrix W W' among some animals. On a cluster, each worker keeps its share of the markers.

    This process keeps them all if sending the vectors would take longer than the workers save.
    """

    def __init__(self, coded: Coded, animals: Integers) -> None:
        self._on_workers = cluster.pays(coded.markers / VECTOR_CALLS, 12 * LANES)  # for each animal
        chunks = -(-coded.markers // SUMMED_MARKERS)
        each = -(-chunks // max(len(cluster.workers()) * self._on_workers, 1)) * SUMMED_MARKERS
        parts = (coded.chunk(span) for span in spans(coded.markers, each))
        self._shards = [
            cluster.Resident(Shard(part, animals, coded.calls.large), part.calls.packed.nbytes, home)
            for home, part in enumerate(parts)
        ]

    def times(self, vectors: Floats) -> Floats:
        if not self._on_workers:
            return self._shards[0].value.square_times(vectors)
        vectors = vectors.astype(_precision(vectors), copy=False)
        return reduce(np.add, cluster.spread(_square_times, vectors, self._shards))

    def sums(self, vectors: Floats) -> Floats:
        """The product W' vectors."""
        if not self._on_workers:
            return self._shards[0].value.sums(vectors)
        return np.vstack(list(cluster.spread(_sums, vectors, self._shards)))


def squared_lengths(coded: Coded, bands: Iterable[Floats]) -> Floats:
    """For each animal, the sum of |band @ its row of W|^2. A band lacks the zero columns at its right."""
    total = np.zeros(coded.animals)
    for band in bands:
        shard = Shard(coded.chunk(slice(band.shape[1])), np.arange(coded.animals), True)
        for rows in spans(len(band), LANES):
            values = shard.values(band[rows].T)
            total += np.einsum("ij,ij->i", values, values)
    return total


def _precision(vectors: Floats) -> type:
    """The float type for these vectors: float64 for up to LANES / 2, which then fit a row of the tables."""
    return np.float64 if vectors.shape[1] <= LANES // 2 else np.float32


def _square_times(vectors: Floats, shard: "Shard") -> Floats:
    return shard.square_times(vectors)


def _sums(vectors: Floats, shard: "Shard") -> Floats:
    return shard.sums(vectors)


@dataclass(frozen=True)
class Shard:
    """Some whole chunks of the markers, for some of the animals."""

    coded: Coded
    animals: Integers
    by_tables: bool  # dosages and small jobs go to BLAS

    def square_times(self, vectors: Floats) -> Floats:
        """The product W W' vectors."""
        vectors = vectors.astype(_precision(vectors), copy=False)
        if not self.by_tables:
            return self._by_blas(vectors)
        out = np.empty(vectors.shape)
        for columns in spans(vectors.shape[1], LANES):
            self._times_effects(self._effects(vectors[:, columns]), out[:, columns])
        return out

    def sums(self, vectors: Floats) -> Floats:
        """The product W' vectors."""
        if not self.by_tables:
            return self._selected.transposed_times(vectors)
        vectors = vectors.astype(_precision(vectors), copy=False)
        bands = (self._effects(vectors[:, columns]) for columns in spans(vectors.shape[1], LANES))
        return np.hstack(list(bands))[: self.coded.markers, : vectors.shape[1]]

    def values(self, effects: Floats) -> Floats:
        """The product W effects, in float32."""
        if not self.by_tables:
            return self._selected.times(effects)
        out = np.empty((len(self.animals), effects.shape[1]))
        for columns in spans(effects.shape[1], LANES):
            padded = aligned_zeros((4 * len(self._arranged[0]), LANES), np.float32)
            padded[: len(effects), : columns.stop - columns.start] = effects[:, columns]
            self._times_effects(padded, out[:, columns])
        return out

    def _by_blas(self, vectors: Floats) -> Floats:
        coded, total = self._selected, np.zeros(vectors.shape)
        for chunk in map(coded.chunk, spans(coded.markers, SUMMED_MARKERS)):
            for span in spans(chunk.markers, max(DENSE_ENTRIES // coded.animals, 64)):
                block = chunk.chunk(span).dense(vectors.dtype.type)
                total += block.T @ (block @ vectors)
        return total

    def _effects(self, vectors: Floats) -> Floats:
        """W' vectors, with further columns of zeros up to the lanes of the tables."""
        from gpkit.numerics.vector_loops import add_marker_sums

        (codes, values), (animals, width), kind = self._arranged, vectors.shape, vectors.dtype.type
        lanes = (0,) * (
            FEW_LANES if width <= FEW_LANES and kind is np.float64 else VECTOR_BYTES // vectors.itemsize
        )
        padded, effects = (aligned_zeros((rows, len(lanes)), kind) for rows in (animals, 4 * len(codes)))
        padded[:, :width] = vectors[self._order]

        def multiply(quads: slice) -> None:
            tables = aligned_zeros((BLOCKS * QUADS * QUAD_ROWS, len(lanes)), kind)
            markers = slice(4 * quads.start, 4 * quads.stop)
            of_span = np.ascontiguousarray(values[:, markers])
            add_marker_sums(codes[quads], of_span, self._bounds, padded, tables, effects[markers], lanes)

        in_parallel(multiply, spans(len(codes), QUADS * -(-len(codes) // (4 * current().threads * QUADS))))
        return effects

    def _times_effects(self, effects: Floats, out: Floats) -> None:
        """out = W effects"""
        from gpkit.numerics.vector_loops import add_animal_sums

        (codes, values), lanes, kind = self._arranged, (0,) * effects.shape[1], effects.dtype.type

        def multiply(tile: slice) -> None:
            table = aligned_zeros((QUADS * QUAD_ROWS, len(lanes)), kind)
            total = np.zeros((tile.stop - tile.start, len(lanes)))
            sums, bounds = aligned_zeros(total.shape, kind), self._bounds.clip(tile.start, tile.stop)
            add_animal_sums(codes, values, bounds, effects, SUMMED_MARKERS // 4, table, sums, total, lanes)
            out[self._order[tile]] = total[:, : out.shape[1]]

        tiles = current().threads * -(-len(out) // (current().threads * TILE_ANIMALS))
        in_parallel(multiply, spans(len(out), max(-(-len(out) // tiles), LEAST_TILE)))

    @cached_property
    def _selected(self) -> Coded:
        return self.coded.select(self.animals)

    @cached_property
    def _group(self) -> Integers:
        return self.coded.group[self.animals]

    @cached_property
    def _order(self) -> Integers:
        return np.argsort(self._group, kind="stable")

    @cached_property
    def _bounds(self) -> Integers:
        """Where each group starts among the animals sorted by group, and where the last ends."""
        return np.append(0, np.cumsum(np.unique(self._group, return_counts=True)[1]))

    @cached_property
    def _arranged(self) -> tuple[Bytes, Floats]:
        """The codes, as quads x animals, and the calls' values, as groups x markers x 4."""
        from gpkit.numerics.vector_loops import fill_quads

        order, groups = self.animals[self._order].astype(np.uint32), np.unique(self._group)
        codes = np.zeros((-(-self.coded.markers // (4 * QUADS)) * QUADS, len(order)), np.uint8)
        values = np.zeros((len(groups), 4 * len(codes), 4))

        def arrange(span: slice) -> None:
            chunk = self.coded.chunk(span)
            fill_quads(readonly(chunk.calls.packed), order, codes[span.start // 4 :])
            for of_group, group in zip(values, groups, strict=True):
                of_group[span] = (chunk.values_in(group) - chunk.centre[group])[CALLS_IN_BYTE[:4, 0]].T

        in_parallel(arrange, spans(self.coded.markers, 512))
        return codes, values
