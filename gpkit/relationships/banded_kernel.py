"""A kernel among too many animals for a matrix of them all. Its blocks are made from the genotypes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.forms import FORMS, MANHATTAN, PRODUCT
from gpkit.relationships.frozen_kernel import averaging
from gpkit.relationships.geometry import Geometry
from gpkit.relationships.kernel import BAND_ENTRIES, Kernel, Measure, halves
from gpkit.relationships.stored import Stored
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost

TILE = 2048
PASSES = 4  # of numpy over a tile, from the products to the centred kernel


class Side(NamedTuple):
    """The animals of a tile's rows or columns."""

    span: slice
    places: Integers  # among the base animals
    geometry: Geometry


class SinglePrecision(Stored):
    """A matrix in float32, which most solvers read without a copy in float64."""

    def entries(self) -> Floats:
        is_whole = np.array_equal(self.rows, np.arange(len(self.whole)))
        return card.placed(self.whole if is_whole else self.matrix())

    def matrix(self) -> Floats:
        return self._double

    @cached_property
    def _double(self) -> Floats:
        return super().matrix()


@dataclass(frozen=True, eq=False)
class BandedKernel(Kernel):
    """A `Kernel` whose blocks are made tile by tile, since its measure holds only the geometry."""

    def matrix(self) -> Floats:
        return self._block(self.levels, None, self._centre)

    def cross(self, other: Kernel) -> Floats:
        return self._block(self.levels, other.levels, self._centre)

    def placed_matrix(self) -> Floats:
        return card.placed(self.matrix())

    def placed_cross(self, other: Kernel) -> Floats:
        return card.placed(self.cross(other))

    @property
    def made_on_card(self) -> bool:
        return False

    def formed(self) -> Stored:
        whole = self._block(self.levels, None, self._centre, np.float32)
        return SinglePrecision(whole, np.arange(len(self)), self.populations(), self.name)

    @property
    def formed_entry_bytes(self) -> int:
        return 4

    def diagonal(self) -> Floats:
        with_itself = FORMS[self.form].values(self._with_itself(self.levels), self.shape)
        return with_itself - 2 * self._halves()[self.levels, self.populations()]

    def times(self, vectors: Floats) -> Floats:
        return self._times(self.levels, vectors, self._centre)

    def cost(self, rows: int, columns: int) -> Cost:
        anchors, height, width = self.measure.anchors, min(rows, TILE), min(columns, TILE)
        seconds = anchors.cost(rows, columns).seconds * (2 if FORMS[self.form].measure == MANHATTAN else 1)
        if self.pca:
            seconds = rows * columns * anchors.feature_count / DENSE_PRODUCTS
        selections = 2 * anchors.coded.calls.packed.nbytes
        tiles = anchors.cost(height, width).memory + 32 * height * width
        return Cost(selections + tiles, seconds + PASSES * rows * columns / ENTRIES)

    def preparation(self) -> Cost:
        """The cost of the passes over all pairs that give the means that centre K, and its scale."""
        count = len(self.measure.group)
        return self.measure.cost + self.cost(count, count)

    def rebased(self, levels: Integers) -> Kernel:
        kept = self.levels[levels]

        def find() -> tuple[Geometry, Floats]:
            return self.measure.found[0], self._block(kept, None, lambda *_: None)

        cost = self.measure.cost + Cost(8 * len(kept) ** 2) + self.cost(len(kept), len(kept) // 2)
        measure = Measure(find, self.measure.anchors, self.measure.group[kept], cost)
        return Kernel(measure, self.form, self.shape, self.pca, np.arange(len(kept)))

    def _means(self) -> Floats:
        if not self._centred:
            group = self.measure.group
            weights = averaging(group, len(self.measure.anchors.base.fill))
            means = self._times(np.arange(len(group)), weights, self._evaluate)
            self._centred.append((np.zeros((0, 0)), means))
        return self._centred[0][1]

    def _halves(self) -> Floats:
        return halves(self._means(), self.measure.group)

    def _with_itself(self, places: Integers) -> Floats:
        """The measure between each of these base animals and itself."""
        squares = self.measure.found[0].squares[places]
        return squares if FORMS[self.form].measure == PRODUCT else 0 * squares

    def _evaluate(self, tile: Floats, *_: Side) -> None:
        """Overwrite a tile of the measure by the kernel before its centring."""

        def evaluate(rows: slice) -> None:
            tile[rows] = FORMS[self.form].values(tile[rows], self.shape)

        in_parallel(evaluate, spans(len(tile), BAND_ENTRIES // tile.shape[1]))

    def _centre(self, tile: Floats, rows: Side, columns: Side) -> None:
        """Overwrite a tile of the measure by K."""
        half, group = self._halves(), self.measure.group
        self._evaluate(tile)
        tile -= half[rows.places].take(group[columns.places], axis=1)
        tile -= half[columns.places].T[group[rows.places]]

    def _tiles(self, rows: Integers, columns: Integers | None) -> Iterator[tuple[Floats, Side, Side]]:
        """Tiles of the measure between base animals; without `columns`, the lower tiles among the `rows`."""
        geometry, measure = self.measure.found[0], FORMS[self.form].measure

        def sides(places: Integers) -> Iterator[Side]:
            return (
                Side(span, places[span], geometry.select(places[span])) for span in spans(len(places), TILE)
            )

        left = list(sides(rows))
        for number, column in enumerate(left if columns is None else sides(columns)):
            for row in left[number if columns is None else 0 :]:
                tile = row.geometry.measured_with(column.geometry, measure)
                same = np.nonzero(np.equal.outer(row.places, column.places))
                tile[same] = self._with_itself(row.places[same[0]])  # without the rounding of the products
                yield tile, row, column

    def _block(
        self, rows: Integers, columns: Integers | None, convert: Callable[..., None], kind: type = np.float64
    ) -> Floats:
        out: Floats = np.empty((len(rows), len(rows if columns is None else columns)), kind)
        for tile, row, column in self._tiles(rows, columns):
            convert(tile, row, column)
            out[row.span, column.span] = tile
        return dense.mirrored(out) if columns is None else out

    def _times(self, places: Integers, vectors: Floats, convert: Callable[..., None]) -> Floats:
        products = np.zeros(vectors.shape)
        for tile, row, column in self._tiles(places, None):
            convert(tile, row, column)
            products[row.span] += tile @ vectors[column.span]
            if row is not column:
                products[column.span] += tile.T @ vectors[row.span]
        return products
