"""From an animal's relationships to its breeding value and reliability.

With k the animal's relationships to the recorded animals (or its features, in marker space),

    gebv = weights . k        reliability = (|scale * (basis k)|^2 - |fixed k|^2) / K_ii

The basis whitens the records, and the last term is the price of estimating the fixed effects.
`fit` and `predict` both go this way, so they agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import HasFeatures, Relationship
from gpkit.runtime.budget import current, spans
from gpkit.runtime.progress import step

BAND_ENTRIES = 2**23  # of one block of relationships
BASIS_ROWS = 384


@dataclass(frozen=True, eq=False)
class Basis:
    """A matrix in float32 bands of rows, each without the zero columns at its right."""

    bands: tuple[Floats, ...]
    columns: Integers | None  # the training animal of each column; None if the columns are features

    @classmethod
    def of(
        cls, matrix: Floats, columns: Integers | None, loading: Floats | None = None, lower: bool = False
    ) -> "Basis":
        bands = []
        for rows in spans(len(matrix), BASIS_ROWS if lower else len(matrix)):
            part = matrix[rows, : rows.stop if lower else None]
            factors = 1.0 if loading is None else loading[: part.shape[1]]
            bands.append(
                np.multiply(part, factors, out=np.empty(part.shape, np.float32), casting="same_kind")
            )
        return cls(tuple(bands), columns)

    def squares(self, inputs: Floats) -> Floats:
        """(inputs @ basis')^2"""
        out, start = np.empty((len(inputs), sum(map(len, self.bands))), np.float32), 0
        for band in self.bands:
            np.matmul(inputs[:, : band.shape[1]], band.T, out=out[:, start : start + len(band)])
            start += len(band)
        return np.square(out, out=out)


@dataclass(frozen=True)
class Predictor:
    weights: Floats
    basis: Basis  # traits that were fitted on one eigendecomposition share it
    scale: Floats
    fixed: Floats


@dataclass(frozen=True)
class Training:
    """The recorded animals. Their relationship matrix is formed at most once, for every trait and fold."""

    animals: Integers  # among all
    relationship: Relationship

    @cached_property
    def matrix(self) -> Floats:
        return self.relationship.matrix()

    def places(self, animals: Integers) -> Integers:
        """Where these stand among the training animals, or -1."""
        place = np.full(max(self.animals.max(), animals.max(initial=0)) + 1, -1)
        place[self.animals] = np.arange(len(self.animals))
        return place[animals]


@dataclass(frozen=True)
class Values:
    """Traits x animals."""

    gebv: Floats
    reliability: Floats

    @classmethod
    def unknown(cls, traits: int, animals: int) -> "Values":
        return cls(np.full((traits, animals), np.nan), np.full((traits, animals), np.nan))

    def put(self, animals: Integers | slice, values: "Values", traits: Sequence[int] | None = None) -> None:
        for own, trait in enumerate(range(len(self.gebv)) if traits is None else traits):
            self.gebv[trait, animals] = values.gebv[own]
            self.reliability[trait, animals] = values.reliability[own]


def reliability(explained: Floats, diagonal: Floats) -> Floats:
    """An animal at the very centre of the base has no variance to explain, and gets 0."""
    return np.clip(explained / np.where(diagonal > 1e-12 * diagonal.max(initial=0), diagonal, np.inf), 0, 1)


def apply(predictors: Sequence[Predictor], inputs: Floats, diagonal: Floats) -> Values:
    """`inputs` has a row for each animal: its relationships to all training animals, or its features."""
    values = Values.unknown(len(predictors), len(inputs))
    for basis in dict.fromkeys(predictor.basis for predictor in predictors):
        every_column = basis.columns is None or np.array_equal(basis.columns, np.arange(inputs.shape[1]))
        own = inputs if every_column or basis.columns is None else inputs.take(basis.columns, axis=1)
        single = own.astype(np.float32)
        squares = basis.squares(single)
        for trait, predictor in enumerate(predictors):
            if predictor.basis is basis:
                explained = squares @ np.square(predictor.scale, dtype=np.float32)
                explained -= np.square(single @ predictor.fixed.T).sum(axis=1)
                values.gebv[trait] = own @ predictor.weights
                values.reliability[trait] = reliability(explained.astype(float), diagonal)
    return values


def predict(
    predictors: Sequence[Predictor], candidates: Relationship, training: Relationship | None
) -> Values:
    """`training` is None in marker space."""
    values = Values.unknown(len(predictors), len(candidates))
    width = len(predictors[0].weights) if training is None else len(training)
    entries = min(BAND_ENTRIES * (1 if training is None else 2), current().memory // 256)
    bands = spans(len(candidates), max(entries // width // 128, 1) * 128)
    with step("Breeding values", len(bands)) as advance:
        for span in bands:
            band = candidates.select(np.arange(span.start, span.stop))
            if training is not None:
                values.put(span, apply(predictors, band.cross(training), band.diagonal()))
            else:
                assert isinstance(band, HasFeatures)
                features = band.features(slice(None))
                values.put(span, apply(predictors, features, np.einsum("ij,ij->i", features, features)))
            advance()
    return values
