"""From an animal's relationships to its breeding value and reliability.

With c the animal's covariances with the records (or its features, in marker space),

    gebv = weights . c        reliability = (|scale * (basis c)|^2 - |fixed c|^2) / its variance

The basis whitens the records, and the last term is the price of estimating the fixed effects.
`fit` and `predict` both go this way, so they agree.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpkit.model.observations import response_name
from gpkit.model.spec import GENETIC
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import Blocks, HasFeatures, Relationship
from gpkit.runtime.budget import current, spans
from gpkit.runtime.progress import step

if TYPE_CHECKING:
    from gpkit.model.approximation import Approximation

Terms = Mapping[str, Relationship]  # the genetic terms of a model, all among the same animals

BAND_ENTRIES = 2**23  # of one block of relationships
BASIS_ROWS = 384


class Target(NamedTuple):
    """What is predicted."""

    trait: str
    level: str = ""
    kind: str = "gebv"  # or total, or maternal

    @property
    def response(self) -> str:
        return response_name(self.trait, self.level)


class Link(NamedTuple):
    """A part of c: loading * K[animal, columns], with the relationship of a term."""

    term: str
    columns: Integers | None  # among the training animals; None for the relationship's features
    loading: Floats | None = None

    def of(self, block: Floats) -> Floats:
        if self.columns is not None and not np.array_equal(self.columns, np.arange(block.shape[1])):
            block = block.take(self.columns, axis=1)
        return block if self.loading is None else block * self.loading


@dataclass(frozen=True, eq=False)
class Inputs:
    links: tuple[Link, ...]
    variances: Mapping[str, float]  # an animal's variance is the sum of these times each term's K_ii

    @classmethod
    def plain(cls, columns: Integers | None) -> "Inputs":
        return cls((Link(GENETIC, columns),), {GENETIC: 1.0})

    @property
    def in_features(self) -> bool:
        return any(link.columns is None for link in self.links)


@dataclass(frozen=True, eq=False)
class Basis:
    """A matrix in float32 bands of rows, each without the zero columns at its right."""

    bands: tuple[Floats, ...]

    @classmethod
    def of(cls, matrix: Floats, loading: Floats | None = None, lower: bool = False) -> "Basis":
        bands = []
        for rows in spans(len(matrix), BASIS_ROWS if lower else len(matrix)):
            part = matrix[rows, : rows.stop if lower else None]
            factors = 1.0 if loading is None else loading[: part.shape[1]]
            bands.append(
                np.multiply(part, factors, out=np.empty(part.shape, np.float32), casting="same_kind")
            )
        return cls(tuple(bands))

    def times(self, inputs: Floats) -> Floats:
        """inputs @ basis', in float32."""
        out, start = np.empty((len(inputs), sum(map(len, self.bands))), np.float32), 0
        for band in self.bands:
            np.matmul(inputs[:, : band.shape[1]], band.T, out=out[:, start : start + len(band)])
            start += len(band)
        return out

    def squares(self, inputs: Floats) -> Floats:
        out = self.times(inputs)
        return np.square(out, out=out)


@dataclass(frozen=True)
class Certainty:
    basis: Basis  # traits that were fitted on one factorisation share it
    scale: Floats
    fixed: Floats


@dataclass(frozen=True)
class Predictor:
    inputs: Inputs
    weights: Floats
    certainty: Certainty | None = None  # None where no reliability is wanted
    approximation: "Approximation | None" = None  # in its place, from the matrix-free solver

    def weights_of_animals(self, term: str, count: int) -> Floats:
        """The w for which this term adds K w to the values."""
        total = np.zeros(count)
        for name, columns, loading in self.inputs.links:
            if name == term and columns is not None:
                total += np.bincount(columns, self.weights * (1 if loading is None else loading), count)
        return total


@dataclass(frozen=True)
class Training:
    """The recorded animals. Each term's matrix is formed at most once, for every trait and fold."""

    animals: Integers  # among all
    terms: Terms
    transient: frozenset[str] = frozenset()  # the terms that offspring do not inherit
    dam: Integers | None = None  # each one's among them, or -1, in a model with a maternal effect
    matrices: dict[str, Floats] = field(default_factory=dict, repr=False)

    def matrix(self, term: str = GENETIC) -> Floats:
        if term not in self.matrices:
            self.matrices[term] = self.terms[term].matrix()
        return self.matrices[term]

    def places(self, animals: Integers) -> Integers:
        """Where these stand among the training animals, or -1."""
        place = np.full(max(self.animals.max(), animals.max(initial=0)) + 1, -1)
        place[self.animals] = np.arange(len(self.animals))
        return place[animals]


@dataclass(frozen=True)
class Values:
    """Targets x animals."""

    gebv: Floats
    reliability: Floats

    @classmethod
    def unknown(cls, traits: int, animals: int) -> "Values":
        return cls(np.full((traits, animals), np.nan), np.full((traits, animals), np.nan))

    @classmethod
    def stacked(cls, parts: Sequence["Values"]) -> "Values":
        return cls(np.vstack([own.gebv for own in parts]), np.vstack([own.reliability for own in parts]))

    def put(self, animals: Integers | slice, values: "Values", traits: Sequence[int] | None = None) -> None:
        for own, trait in enumerate(range(len(self.gebv)) if traits is None else traits):
            self.gebv[trait, animals] = values.gebv[own]
            self.reliability[trait, animals] = values.reliability[own]


def reliability(explained: Floats, diagonal: Floats) -> Floats:
    """An animal at the very centre of the base has no variance to explain, and gets 0."""
    return np.clip(explained / np.where(diagonal > 1e-12 * diagonal.max(initial=0), diagonal, np.inf), 0, 1)


def apply(
    predictors: Sequence[Predictor],
    block: Callable[[str], Floats],
    diagonal: Callable[[str], Floats],
    count: int,
) -> Values:
    """For `count` animals. A term's `block` has their relationships to all training animals, or features."""
    values = Values(np.zeros((len(predictors), count)), np.zeros((len(predictors), count)))
    for inputs in dict.fromkeys(own.inputs for own in predictors if own.inputs.links):
        c = reduce(np.add, (link.of(block(link.term)) for link in inputs.links))
        single = c.astype(np.float32)
        squares = cache(lambda basis, single=single: basis.squares(single))
        for row, predictor in enumerate(predictors):
            if predictor.inputs is not inputs:
                continue
            values.gebv[row], values.reliability[row] = c @ predictor.weights, np.nan
            if own := predictor.certainty:
                explained = squares(own.basis) @ np.square(own.scale, dtype=np.float32)
                explained -= np.square(single @ own.fixed.T).sum(axis=1)
                variance = reduce(np.add, (v * diagonal(term) for term, v in inputs.variances.items()))
                values.reliability[row] = reliability(explained.astype(float), variance)
    return values


def predict(
    predictors: Sequence[Predictor],
    candidates: Mapping[str, Blocks],
    training: Mapping[str, Blocks],
    count: int,
) -> Values:
    """For `count` candidates. `training` is not used in marker space."""
    values = Values.unknown(len(predictors), count)
    in_features = any(own.inputs.in_features for own in predictors)
    width = max(
        [len(own.weights) for own in predictors]
        + [0 if in_features else len(own) for own in training.values()]
    )
    entries = min(BAND_ENTRIES * (1 if in_features else 2), current().memory // 256)
    bands = spans(count, max(entries // width // 128, 1) * 128)

    def of_band(span: slice) -> Values:
        band = {term: own.select(np.arange(span.start, span.stop)) for term, own in candidates.items()}

        @cache
        def block(term: str) -> Floats:
            own = band[term]
            if in_features and isinstance(own, HasFeatures):
                return own.features(slice(None))
            return own.cross(training[term])

        @cache
        def diagonal(term: str) -> Floats:
            return np.einsum("ij,ij->i", block(term), block(term)) if in_features else band[term].diagonal()

        return apply(predictors, block, diagonal, span.stop - span.start)

    with step("Breeding values", len(bands)) as advance:
        for span in bands:
            values.put(span, of_band(span))
            advance()
    return values
