"""From an individual's relationships to its breeding value and reliability (Henderson 1975).

Let k be its relationships with a term's training levels, or its markers' codes, and c its covariances with
the records. With PEV its prediction error variance,

    value = the sum over the terms of k . weights
    reliability = 1 - PEV / its variance = c'P c / its variance

`fit` and `predict` both go this way, so they agree.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.packed import COMPILED_CALLS
from gpkit.prediction.base_contrast import BaseCovariances
from gpkit.prediction.major_genes import GeneEffects
from gpkit.relationships.interface import Relationship
from gpkit.runtime.budget import current, spans
from gpkit.runtime.progress import step

if TYPE_CHECKING:
    from gpkit.prediction.approximation import Approximation

BAND_ENTRIES = 2**23  # the most entries of one block of relationships
BASIS_ROWS = 384
CARD_BASIS_ROWS = 1536
TABLE_ANIMALS = 8192  # For so many individuals, tables of the calls' sums are faster than BLAS.
HALF_WIDTH = 8192  # With at least so many markers, float16 moves a reliability by under 0.0001.


class Link(NamedTuple):
    """A part of c: loading * k[columns], for the k of a term."""

    term: str
    columns: Integers | None = None  # None for all
    loading: Floats | None = None

    def of(self, block: Floats) -> Floats:
        if self.columns is not None and not np.array_equal(self.columns, np.arange(block.shape[1])):
            block = block.take(card.beside(block, self.columns), axis=1)
        return block if self.loading is None else block * card.beside(block, self.loading)


@dataclass(frozen=True, eq=False)
class Basis:
    """A matrix in bands of rows, each without the zero columns at its right."""

    bands: tuple[Floats, ...]

    @classmethod
    def of(
        cls, matrix: Floats, loading: Floats | None = None, lower: bool = False, kind: type = np.float32
    ) -> "Basis":
        def band(rows: slice) -> Floats:
            part = matrix[rows, : rows.stop if lower else None]
            factors = 1.0 if loading is None else card.beside(part, loading[: part.shape[1]])
            out = card.empty_beside(part, part.shape, kind)
            return np.multiply(part, factors, out=out, casting="same_kind")

        height = CARD_BASIS_ROWS if card.holder(matrix) else BASIS_ROWS
        return cls(tuple(card.each(matrix, band, spans(len(matrix), height if lower else len(matrix)))))

    def times(self, inputs: Floats) -> Floats:
        """inputs @ basis' in float32, where the inputs lie. A card multiplies in the inputs' precision."""
        out = card.empty_beside(inputs, (len(inputs), sum(map(len, self.bands))), np.float32)
        start = 0
        for band in self._placed if card.holder(inputs) else map(card.fetched, self.bands):
            left, columns = inputs[:, : band.shape[1]], slice(start, start + len(band))
            if card.holder(inputs):
                out[:, columns] = left @ band.astype(inputs.dtype, copy=False).T
            else:
                np.matmul(left, band.T, out=out[:, columns])
            start += len(band)
        return out

    @cached_property
    def _placed(self) -> tuple[Floats, ...]:
        return tuple(map(card.placed, self.bands))

    def squares(self, inputs: Floats) -> Floats:
        out = self.times(inputs)
        return np.square(out, out=out)


def error_precision(by_markers: Floats) -> type:
    """The float type for a PEV, which loses no digits to a difference, and whose roundings average out."""
    return np.float16 if card.holder(by_markers) and by_markers.shape[1] >= HALF_WIDTH else np.float32


@dataclass(frozen=True)
class PevFactor:
    """The factors of c'P c = |scale * (basis c)|^2 - |fixed c|^2.

    The last term is the price of estimating the fixed effects.
    """

    links: tuple[Link, ...]  # c is their sum
    basis: Basis  # whitens the records; traits that were fitted on one factorisation share it
    scale: Floats
    fixed: Floats
    leading: Floats | None = None  # a further s' leading s is subtracted, for the first entries s of basis c
    of_errors: bool = False  # c are the markers' codes, and the same formula gives the PEV itself

    def inputs(self, block: Callable[[str], Floats]) -> Floats:
        """c in the precision that it needs, from each term's k."""
        blocks = [block(link.term) for link in self.links]
        first, columns = blocks[0], self.links[0].columns
        width = first.shape[1] if columns is None else len(columns)
        kind = error_precision(first) if self.of_errors else np.float32
        if len(blocks) == 1 and columns is None and self.links[0].loading is None:
            return first.astype(kind)
        c = card.empty_beside(first, (len(first), width), kind)

        def add_up(rows: slice) -> None:
            c[rows] = reduce(np.add, (link.of(k[rows]) for link, k in zip(self.links, blocks, strict=True)))

        card.by_bands(c, add_up, 2**18 // width)
        return c

    def form(self, c: Floats, squares: Floats) -> Floats:
        """The formula for each row of c, from the squares of its product with the basis."""
        form = dense.times(squares, np.square(self.scale)).astype(float)
        if len(self.fixed):
            form -= np.square(dense.times(c, self.fixed.T)).sum(axis=1)
        if self.leading is not None:
            scores = dense.times(c, card.fetched(self.basis.bands[0][: len(self.leading)]).T)
            form -= np.einsum("ij,ij->i", scores @ self.leading, scores)
        return form


@dataclass(frozen=True)
class Predictor:
    """The weights and the PEV factor that give one target's value and reliability for any individual."""

    weights: Mapping[str, Floats]  # each term's weights, in the user's unit
    variances: Mapping[str, float]  # an individual's variance is the sum of these times each term's K_ii
    unit: float  # the user's standard deviation for a variance of 1
    in_features: str = ""  # the term whose k are the codes of its markers, if any
    pev: PevFactor | None = None  # None where no reliability is wanted
    approximation: "Approximation | None" = None  # the matrix-free solver's stand-in for `pev`
    major_genes: GeneEffects | None = None
    tested: Floats | None = None  # the training levels' K_ii and reliabilities, where `pev` approximates
    base: BaseCovariances | None = None  # with metafounders, what refers a reliability to their base
    effect_squares: Floats | None = None  # of a Bayesian model: each feature's mean squared effect


@dataclass(frozen=True)
class Values:
    """Predicted values, as tables of targets x individuals."""

    gebv: Floats
    reliability: Floats
    variance: Floats  # the variance of the true value

    @classmethod
    def unknown(cls, targets: int, individuals: int) -> "Values":
        return cls(*np.full((3, targets, individuals), np.nan))

    @classmethod
    def stacked(cls, parts: Sequence["Values"]) -> "Values":
        """The targets of several tables for the same individuals, one below another."""
        return cls(
            np.vstack([part.gebv for part in parts]),
            np.vstack([part.reliability for part in parts]),
            np.vstack([part.variance for part in parts]),
        )

    @property
    def error(self) -> Floats:
        """The standard error of prediction: the root of the PEV."""
        return np.sqrt(np.maximum((1 - self.reliability) * self.variance, 0))

    def put(self, individuals: Integers | slice, values: "Values") -> None:
        self.gebv[:, individuals] = values.gebv
        self.reliability[:, individuals] = values.reliability
        self.variance[:, individuals] = values.variance


def reliability(explained: Floats, variance: Floats) -> Floats:
    """The explained share of each variance. It is 0 at the very centre of the base, which has none."""
    return np.clip(explained / np.where(variance > 1e-12 * variance.max(initial=0), variance, np.inf), 0, 1)


def apply(
    predictors: Sequence[Predictor],
    block: Callable[[str, bool], Floats],
    diagonal: Callable[[str], Floats],
    count: int,
) -> Values:
    """The values of `count` individuals. `block` gives their k for a term, in features or not."""
    values = Values(*np.zeros((3, len(predictors), count)))
    # Neighbouring predictors often have the same links and basis, and then share c and its squares.
    links = None
    c: Floats = np.zeros(0)
    squares: dict[Basis, Floats] = {}
    for row, predictor in enumerate(predictors):
        for term, weights in predictor.weights.items():
            values.gebv[row] += dense.times(block(term, term == predictor.in_features), weights)
        variance = np.zeros(count)
        for term, share in predictor.variances.items():
            variance += share * diagonal(term)
        values.variance[row] = predictor.unit**2 * variance
        if not (pev := predictor.pev):
            values.reliability[row] = np.nan if predictor.weights else 0
            continue
        if pev.links is not links:
            links = pev.links
            squares = {}
            c = pev.inputs(partial(_block_of, block, predictor))
        if pev.basis not in squares:
            squares = {pev.basis: pev.basis.squares(c)}
        form = pev.form(c, squares[pev.basis])
        values.reliability[row] = reliability(variance - form if pev.of_errors else form, variance)
    return values


def _block_of(block: Callable[[str, bool], Floats], predictor: Predictor, term: str) -> Floats:
    return block(term, term == predictor.in_features)


def predict(
    predictors: Sequence[Predictor],
    candidates: Callable[[str, Integers], Relationship],
    training: Mapping[str, Relationship],
    count: int,
) -> Values:
    """The values of `count` candidates. `candidates` gives a term's relationship for some of them."""
    values = Values.unknown(len(predictors), count)
    if _tables_serve(predictors, candidates, count):
        bands = spans(count, 4 * TABLE_ANIMALS)
        with step("Breeding values", len(bands)) as advance:
            for span in bands:
                band = candidates(predictors[0].in_features, np.arange(span.start, span.stop))
                values.put(span, Values.stacked([_by_tables(each, band) for each in predictors]))
                advance()
        return values
    widths = [len(weights) for predictor in predictors for weights in predictor.weights.values()]
    widths += [len(predictor.pev.scale) for predictor in predictors if predictor.pev]
    in_features = any(predictor.in_features for predictor in predictors)
    entries = min(BAND_ENTRIES * (1 if in_features else 2), current().memory // 256)
    entries = (card.BLOCK_ENTRIES if card.active() else entries) // max(len(training), 1)
    bands = spans(count, max(entries // max(widths, default=1) // 128, 1) * 128)

    def of_band(span: slice) -> Values:
        band = cache(lambda term: candidates(term, np.arange(span.start, span.stop)))

        @cache
        def block(term: str, as_features: bool) -> Floats:
            if as_features and (features := band(term).features):
                return features.placed_features()
            return band(term).placed_cross(training[term])

        @cache
        def diagonal(term: str) -> Floats:
            if any(term == predictor.in_features for predictor in predictors):
                return dense.column_squares(block(term, True).T)
            return band(term).diagonal()

        return apply(predictors, block, diagonal, span.stop - span.start)

    with step("Breeding values", len(bands)) as advance:
        for span in bands:
            values.put(span, of_band(span))
            advance()
    return values


def _tables_serve(
    predictors: Sequence[Predictor], candidates: Callable[[str, Integers], Relationship], count: int
) -> bool:
    """Whether the predictors are SNP-BLUP's, for many individuals with whole calls on the processor."""
    if count < TABLE_ANIMALS or card.active() or not predictors:
        return False
    name = predictors[0].in_features
    if not all(each.pev and each.pev.of_errors and list(each.weights) == [name] for each in predictors):
        return False
    features = candidates(name, np.arange(4)).features
    return bool(features and features.coded.calls.whole and count * features.feature_count >= COMPILED_CALLS)


def _by_tables(predictor: Predictor, individuals: Relationship) -> Values:
    """SNP-BLUP's values and reliabilities, straight from the packed calls."""
    from gpkit.numerics.vector_products import squared_lengths

    features, pev, name = individuals.features, predictor.pev, predictor.in_features
    assert features and pev
    scales = np.split(pev.scale, np.cumsum([len(band) for band in pev.basis.bands]))
    bands = (scale[:, None] * band for scale, band in zip(scales, pev.basis.bands, strict=False))
    errors = squared_lengths(features.coded, bands) / features.divisor
    gebv = features.feature_values(predictor.weights[name][:, None]).T
    variance = predictor.variances[name] * features.diagonal()
    return Values(gebv, reliability(variance - errors, variance)[None], predictor.unit**2 * variance[None])
