"""What all traits and folds of a matrix-free fit share: products with K, and a sketch of it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np

from gpkit.model.terms import Products
from gpkit.numerics import thin_products
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.vector_products import Shard, Sharded
from gpkit.prediction.approximation import BAND_ANIMALS, Nystrom, rest_of, squares
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Relationship
from gpkit.runtime.budget import current, in_parallel, products_in_parallel, spans
from gpkit.runtime.progress import step

THIN_ENTRIES = 2**22  # Smaller features stay in the cache, where BLAS is as fast.


def bands_of(animals: int) -> list[slice]:
    """The rows of the features in bands that threads share: enough for many, and each of a few megabytes."""
    return spans(animals, min(max(-(-animals // 64), 256), 2048))


def _squares(features: Floats) -> Floats:
    return np.concatenate(in_parallel(lambda band: squares(features[band]), bands_of(len(features))))


def _copy(source: Floats, target: Floats, rows: slice) -> None:
    target[rows] = source[rows]


class Sketch(NamedTuple):
    """Among some animals, K is about features features' + diag(rest)."""

    animals: Integers  # ascending
    features: Floats
    rest: Floats

    @classmethod
    def of(cls, animals: Integers, features: Floats, diagonal: Floats) -> "Sketch":
        return cls(animals, features, rest_of(diagonal[animals], _squares(features)))

    def leading(self, size: int) -> "Sketch":
        """The sketch through only the first animals of the core. Its features are not copied."""
        return Sketch(self.animals, self.features[:, :size], self.rest + _squares(self.features[:, size:]))

    def sums(self, vectors: Floats) -> Floats:
        """features' @ vectors"""

        def multiply(band: slice) -> Floats:
            if self._is_thin(vectors):
                return thin_products.transposed_times(self.features[band], vectors[band]).T
            return vectors[band].T.astype(np.float32) @ self.features[band]

        return np.sum(products_in_parallel(multiply, bands_of(len(vectors))), axis=0, dtype=float).T

    def values(self, effects: Floats) -> Floats:
        """features @ effects"""
        out, effects = np.empty((len(self.features), effects.shape[1])), effects.astype(np.float32)
        multiply = thin_products.times if self._is_thin(effects) else np.matmul
        products_in_parallel(
            lambda band: np.copyto(out[band], multiply(self.features[band], effects)), bands_of(len(out))
        )
        return out

    def _is_thin(self, vectors: Floats) -> bool:
        """Whether the compiled loops beat BLAS on the product of the features with these vectors."""
        is_large = self.features.size >= THIN_ENTRIES and self.features.flags.c_contiguous
        return is_large and 1 < vectors.shape[1] <= thin_products.LANES


class Restricted:
    """G among some animals, with zeros for the others, whose values the iterations do not need."""

    def __init__(self, genomic: Genomic, animals: Integers) -> None:
        self.genomic, self.animals, self._sharded = genomic, animals, Sharded(genomic.coded, animals)

    def times(self, vectors: Floats) -> Floats:
        out, product = np.zeros(vectors.shape), self._sharded.times(vectors.take(self.animals, axis=0))
        out[self.animals] = np.divide(product, self.genomic.divisor, out=product)
        return out

    def diagonal(self) -> Floats:
        return self.genomic.diagonal()

    def with_weights(self, vectors: Floats) -> tuple[Floats, Floats]:
        """G @ vectors for all animals, and the weights on the features that give it."""
        coded, root = self.genomic.coded, np.sqrt(self.genomic.divisor)
        weights = self._sharded.sums(vectors[self.animals]) / root
        product, others = self.times(vectors), np.setdiff1d(np.arange(len(vectors)), self.animals)
        if len(others):
            product[others] = Shard(coded, others, coded.calls.large).values(weights) / root
        return product, weights


@dataclass(frozen=True)
class Workspace:
    relationship: Relationship  # among all genotyped animals
    product: Products  # the same, right at least among the recorded ones
    recorded: Integers  # ascending
    core_size: int
    seed: int

    @cached_property
    def diagonal(self) -> Floats:
        return self.relationship.diagonal()

    def columns(self, animals: Integers) -> Floats:
        """These animals' columns of K. They are few, so the threads share the rows."""
        chosen, rows = self.relationship.select(animals), np.arange(len(self.relationship))
        shares = spans(len(rows), 4 * -(-len(rows) // (4 * current().threads)))  # whole bytes need no copy
        blocks = products_in_parallel(
            lambda share: self.relationship.select(rows[share]).cross(chosen), shares
        )
        return np.vstack(blocks)

    def with_weights(self, vectors: Floats) -> tuple[Floats, Floats]:
        """K @ vectors for all animals, and the weights that give it for new ones."""
        return cast(Restricted, self.product).with_weights(vectors)

    @cached_property
    def nystrom(self) -> Nystrom:
        chosen = np.random.default_rng([self.seed, 2]).choice(self.recorded, self.core_size, replace=False)
        return Nystrom.of(self.relationship.select(chosen))

    @cached_property
    def sketch(self) -> Sketch:
        diagonal = self.diagonal  # first, so that each band is spared a pass over its genotypes
        features = np.empty((len(self.recorded), self.core_size), np.float32)
        with step("Relationships with the core", -(-len(features) // BAND_ANIMALS)) as advance:
            for span, band in self.nystrom.bands(self.relationship, self.recorded):
                in_parallel(partial(_copy, band, features[span]), spans(len(band), 256))
                advance()
        return Sketch.of(self.recorded, features, diagonal)
