"""The coded genotypes W in blocks of markers, laid out for a sampler that passes over them many times.

A block is cut into tiles of 256 individuals of one population. A marker's calls in a tile are 16 words, and
one shift of those words gives the calls of 16 neighbouring places. A table of four values for each marker and
population holds the coding, the centring and the value of a missing call. Dosages are held as those values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpkit.numerics.arrays import Array, Floats, Integers, aligned_zeros
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import CALLS_IN_BYTE
from gpkit.numerics.table_shape import SWEPT_MARKERS, TILE_LANES, TILE_PLACES
from gpkit.runtime.budget import in_parallel, spans

ARRANGED_CALLS = 2**25  # the calls that are gathered at a time


class Tiles(NamedTuple):
    """The tiles' calls and value tables, as the compiled loops read them."""

    calls: Array  # blocks x tiles x markers x words, or x values for dosages
    tables: Floats  # blocks x populations x markers x the four codes of a call
    population: Integers  # each tile's row of the tables


@dataclass(frozen=True, eq=False)
class MarkerBlocks:
    """W in blocks of markers. Vectors over individuals have `width` places; over markers, whole blocks."""

    tiles: Tiles
    places: Integers  # each individual's place. The other places hold copies
    markers: int

    @classmethod
    def of(cls, coded: Coded, animals: Integers, factor: float) -> "MarkerBlocks":
        """The rows of factor * W for these animals."""
        groups, group, sizes = np.unique(coded.group[animals], return_inverse=True, return_counts=True)
        population = np.repeat(np.arange(len(groups)), -(-sizes // TILE_PLACES))
        places = np.empty(len(animals), np.intp)
        for index, size in enumerate(sizes):
            places[group == index] = TILE_PLACES * np.searchsorted(population, index) + np.arange(size)
        at_place = np.full(TILE_PLACES * len(population), animals[0])
        at_place[places] = animals
        blocks, whole = -(-coded.markers // SWEPT_MARKERS), coded.calls.whole
        shape = blocks, len(population), SWEPT_MARKERS, TILE_LANES if whole else TILE_PLACES
        calls = aligned_zeros((np.prod(shape[:3]), shape[3]), np.uint32 if whole else np.float32).reshape(
            shape
        )
        tables = np.zeros((blocks, len(groups), SWEPT_MARKERS, 4), np.float32)
        in_words = at_place.reshape(-1, TILE_LANES, TILE_LANES).transpose(0, 2, 1).ravel()

        def arrange(span: slice) -> None:
            chunk = coded.chunk(slice(SWEPT_MARKERS * span.start, SWEPT_MARKERS * span.stop))
            if whole:
                rows = np.ascontiguousarray(chunk.calls.select_animals(in_words).packed).view("<u4")
                for index, of_group in enumerate(groups):
                    values = (chunk.values_in(of_group) - chunk.centre[of_group])[CALLS_IN_BYTE[:4, 0]]
                    tables[span, index] = _in_blocks(factor * values.T)
            else:
                rows = factor * chunk.select(at_place).dense()
            calls[span] = _in_blocks(rows).reshape(-1, SWEPT_MARKERS, shape[1], shape[3]).swapaxes(1, 2)

        entries = ARRANGED_CALLS if whole else ARRANGED_CALLS // 32
        in_parallel(arrange, spans(blocks, -(-entries // (SWEPT_MARKERS * len(at_place)))))
        return cls(Tiles(calls, tables, population), places, coded.markers)

    @staticmethod
    def size(coded: Coded, animals: int) -> float:
        """The most bytes that the blocks of so many animals take."""
        groups = min(max(len(coded.centre) - 1, 1), animals)
        width = animals + groups * TILE_PLACES
        return (coded.markers + SWEPT_MARKERS) * (width * (0.25 if coded.calls.whole else 4) + 16 * groups)

    @property
    def count(self) -> int:
        return len(self.tiles.calls)

    @property
    def width(self) -> int:
        return TILE_PLACES * len(self.tiles.population)

    def placed(self, values: Floats) -> Floats:
        """The individuals' values at their places, in float32, with zeros between."""
        out = aligned_zeros((1, self.width), np.float32)[0]
        out[self.places] = values
        return out

    def rows(self, block: int, roots: Floats) -> Floats:
        """A block of W' as markers x places, with each place times its entry of `roots`."""
        from gpkit.numerics.block_loops import decode_block

        out = np.empty((SWEPT_MARKERS, self.width), np.float32)
        decode_block(self.tiles, block, roots, out)
        return out

    def dense(self) -> Floats:
        """W' as markers x individuals, in float32."""
        ones = np.ones(self.width, np.float32)
        blocks = [self.rows(block, ones).take(self.places, axis=1) for block in range(self.count)]
        return np.concatenate(blocks)[: self.markers]

    def values(self, effects: Floats) -> Floats:
        """effects @ W', in float32. Effects of 0 cost nothing."""
        from gpkit.numerics.block_loops import add_values

        out = aligned_zeros((len(effects), self.width), np.float32)
        add_values(self.tiles, np.ascontiguousarray(effects, np.float32), out)
        return out[:, self.places]


def _in_blocks(rows: Array) -> Array:
    """The rows of some markers, filled up with zeros, as blocks x markers x columns."""
    if lacking := -len(rows) % SWEPT_MARKERS:
        rows = np.pad(rows, ((0, lacking), (0, 0)))
    return rows.reshape(-1, SWEPT_MARKERS, rows.shape[1])
