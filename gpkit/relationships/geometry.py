"""The products and distances between any animals and the base animals, of which kernels are functions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpkit.numerics import card, dense, manhattan
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.forms import DISTANCE, MANHATTAN, PRODUCT
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.progress import log, step

SINGLE_EIGEN = 2000  # from this size on, components are found in float32 at half the time
ZERO_EIGENVALUE = {np.float64: 1e-11, np.float32: 3e-7}  # an eigenvalue below this share is 0


class Components(NamedTuple):
    """The leading principal components of G."""

    projection: Floats  # an animal's scores are its G with the base animals, times this
    scores: Floats  # the base animals' scores


@dataclass(frozen=True)
class Geometry:
    anchors: Genomic  # the base animals, centred on the mean of all populations
    squares: Floats  # each one's product with itself
    components: Components | None = None

    def measured(self, animals: Genomic, measure: str) -> tuple[Floats, Floats]:
        """The measure between these animals and the anchors, and between each of them and itself."""
        if measure == MANHATTAN:
            return manhattan.distances(animals.coded, self.anchors.coded), np.zeros(len(animals))
        products = animals.cross(self.anchors)
        squares = animals.diagonal()
        if self.components:
            scores = products @ self.components.projection
            products = scores @ self.components.scores.T
            squares = np.square(scores).sum(axis=1)
        with_itself = squares if measure == PRODUCT else np.zeros(len(animals))
        return self.from_products(products, squares, measure), with_itself

    def select(self, places: Integers) -> "Geometry":
        """The geometry of some of the anchors, for `measured_with`."""
        components = self.components and self.components._replace(scores=self.components.scores[places])
        return Geometry(self.anchors.select(places), self.squares[places], components)

    def measured_with(self, other: "Geometry", measure: str) -> Floats:
        """The measure between two selections of the same anchors."""
        if measure == MANHATTAN:
            return manhattan.distances(self.anchors.coded, other.anchors.coded)
        products: Floats
        if self.components and other.components:
            products = self.components.scores @ other.components.scores.T
        else:
            products = self.anchors.cross(other.anchors)
        return other.from_products(products, self.squares, measure)

    def from_products(self, products: Floats, squares: Floats, measure: str) -> Floats:
        """The measure, from the animals' products with the anchors and with themselves."""
        if measure == PRODUCT:
            return products
        out = np.empty_like(products)
        divisor = self.anchors.divisor
        of_rows, of_anchors = card.beside(out, squares), card.beside(out, self.squares)

        def convert(rows: slice) -> None:
            lengths = of_rows[rows, None] + of_anchors
            squared = lengths - 2 * products[rows]
            squared[squared < 1e-6 * lengths] = 0  # rounding, which the root would enlarge
            out[rows] = np.sqrt(divisor * squared) if measure == DISTANCE else divisor * squared

        card.by_bands(out, convert, 2**17 // len(self.squares))
        return out


def has_few_features(anchors: Genomic) -> bool:
    """Whether the principal components are found among the markers, which needs no G."""
    return anchors.feature_count < len(anchors) / 2


def leading_components(anchors: Genomic, g: Floats | None, share: float) -> Components:
    """The fewest principal components that hold this share of G's trace."""
    with step("Principal components"):
        kind = np.float32 if min(len(anchors), anchors.feature_count) > SINGLE_EIGEN else np.float64
        if g is None or has_few_features(anchors):
            features = anchors.placed_features()
            products = dense.gram(features)
        else:
            features, products = None, g
        values, vectors = dense.eigen(products.astype(kind))
        values = values[::-1].astype(float)
        vectors = vectors[:, ::-1]
        real = int((values > ZERO_EIGENVALUE[kind] * values[0]).sum())
        count = min(int(np.searchsorted(np.cumsum(values[:real]), share * values[:real].sum())) + 1, real)
        roots = np.sqrt(values[:count])
        leading = card.fetched(vectors[:, :count]).astype(float)
        projection = leading / roots if features is None else dense.times(features, leading / roots**2)
        if features is None:
            scores = dense.times(products, projection)
        else:
            scores = dense.times(features, dense.times(products, leading / roots**2))
    log.info("%s principal components hold %g of the genomic variance.", f"{count:,}", share)
    return Components(projection, scores)
