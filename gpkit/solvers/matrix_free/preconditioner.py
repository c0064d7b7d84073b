"""The model with K replaced by its sketch L L' + diag(rest), which can be solved exactly.

    V~ = D + T T' + B B'        B = Z (root of S (x) L)

D holds all that stays within an animal: residuals, permanent environment and the rest. T holds the other
random factors, but of those with too many levels D takes the diagonal.
With N the matrix P of the model without B,

    P~ = N - N B (I + B'N B)^-1 B'N        (the Woodbury identity)

P~ is near P, so that it preconditions it; and it is 0 on X, so that the iterations absorb the fixed effects.
"""

from functools import cached_property, partial
from itertools import combinations, compress, product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpkit.model.design import LeastSquares, Matrix
from gpkit.model.mixed_model import MixedModel, independent_covariance
from gpkit.model.terms import ScaledTerm
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.small_blocks import whitening_of
from gpkit.runtime.budget import in_parallel, products_in_parallel, spans
from gpkit.solvers.matrix_free.workspace import Sketch

BAND_ROWS = 1024
TILES = 8  # along each side of the core's equations
BAND_COLUMNS = 512
LARGEST_BLOCK = 400  # records
MOST_CROSSED = 1500  # levels


class Preconditioner:
    """P~, the P of a model with one related term, whose K is replaced by its sketch."""

    def __init__(self, model: MixedModel, variances: Floats, sketch: Sketch) -> None:
        (term,), matrices = model.related, model.matrices(variances)
        self.s, others = dict(matrices)[term], [pair for pair in matrices if pair[0] is not term]
        self.model, self.sketch, self.root = model, sketch, dense.cholesky(self.s.copy())
        self.rows, self.width = len(self.s), len(self.s) * sketch.features.shape[1]
        self.z = term.incidence[:, (term.levels * np.arange(self.rows)[:, None] + sketch.animals).ravel()]
        of_rest, block = self._of_rest(term)
        within = [other.is_residual or _within_animals(other, block) for other, _ in others]
        self.d = independent_covariance(list(compress(others, within)), model.size) + of_rest
        shared = [
            other.incidence @ sparse.kron(dense.cholesky(s), sparse.eye_array(other.levels), "csr")
            for (other, s), kept in zip(others, within, strict=True)
            if not kept
        ]
        shared.sort(key=lambda factor: factor.shape[1])
        while shared and _fills_in([model.fixed, *shared]):
            self.d += sparse.diags_array(shared.pop().power(2).sum(axis=1))
        self.whitening, of_d = whitening_of(self.d)
        self.effects = self.whitening @ sparse.hstack([model.fixed, *shared], "csr")  # X, then T
        fixed, count = model.fixed.shape[1], self.effects.shape[1]
        priors = sparse.eye_array(count - fixed, count, k=fixed)
        self.regression = LeastSquares(sparse.vstack([self.effects, priors], "csr"))
        factor = dense.cholesky(self._core_equations())
        of_core = 2 * float(np.log(factor.diagonal()).sum())
        self.log_determinants = of_d + self.regression.log_determinant + of_core
        self.inverse_root = dense.invert_lower(factor)  # A, with A'A = (I + B'N B)^-1

    def _of_rest(self, term: ScaledTerm) -> tuple[Matrix, Integers]:
        """The rest's part of D, and each record's block there.

        With a second effect, a block is a pen or a dam's offspring. The covariance with the direct effect
        is left out where it would chain those together, as it does a dam with her own dam.
        """

        def covariance(s: Floats) -> Matrix:
            return self.z @ sparse.kron(s, sparse.diags_array(self.sketch.rest), "csr") @ self.z.T

        animal, effects = term.slots[0].level, np.array([row.effect for row in term.rows])
        if not term.spans_levels:
            return covariance(self.s), animal
        for s in (self.s, self.s * np.equal.outer(effects, effects)):
            matrix = covariance(s)
            block = connected_components(matrix, directed=False)[1]
            if np.bincount(block).max() <= LARGEST_BLOCK:
                return matrix, block
        return sparse.diags_array(matrix.diagonal()), animal

    def __call__(self, vectors: Floats) -> Floats:
        absorbed = self.absorbed(vectors)
        sums = self.gathered(absorbed)

        def through(rows: slice) -> Floats:
            band, out = self.inverse_root[rows, : rows.stop], np.zeros(sums.shape)
            out[: rows.stop] = band.T @ (band @ sums[: rows.stop])
            return out

        effects = np.sum(products_in_parallel(through, spans(self.width, 192)[::-1]), axis=0)
        absorbed -= self.absorbed(self._scattered(effects))
        return absorbed

    def gathered(self, vectors: Floats) -> Floats:
        """B' vectors"""
        sums = np.array([self.sketch.sums(row) for row in np.split(self.z.T @ vectors, self.rows)])
        return np.tensordot(self.root.T, sums, 1).reshape(self.width, -1)

    def probes(self, count: int, rng: np.random.Generator) -> Floats:
        """Random vectors whose covariance is V~."""

        def signs(rows: int) -> Floats:
            return 2.0 * rng.integers(2, size=(rows, count), dtype=np.int8) - 1

        random = self.effects[:, self.model.fixed.shape[1] :]
        whitened = signs(self.model.size) + random @ signs(random.shape[1])
        return self.d @ (self.whitening.T @ whitened) + self._scattered(signs(self.width))

    @cached_property
    def record_information(self) -> Floats:
        """Each animal's block of Z'N Z, with the other effects' cost taken one effect at a time."""
        squares = self.effects * self.effects
        lost = squares @ (1 / (self.regression.matrix * self.regression.matrix).sum(axis=0))
        return self.by_animal(sparse.diags_array(np.sqrt(np.maximum(1 - lost, 0))) @ self.whitening @ self.z)

    def _scattered(self, effects: Floats) -> Floats:
        """B effects"""
        parts = np.tensordot(self.root, effects.reshape(self.rows, self.width // self.rows, -1), 1)
        values = [self.sketch.values(part) for part in parts]
        return self.z @ (values[0] if self.rows == 1 else np.concatenate(values))

    def absorbed(self, vectors: Floats) -> Floats:
        """N vectors"""
        whitened = self.whitening @ vectors
        whitened -= self.effects @ self.regression.solve(self.effects.T @ whitened)
        return self.whitening.T @ whitened

    def by_animal(self, reach: Matrix) -> Floats:
        """reach'reach, as animals x rows x rows."""
        count = len(self.sketch.animals)
        parts = [reach[:, span] for span in spans(self.rows * count, count)]
        return np.array([[(first * second).sum(axis=0) for first in parts] for second in parts]).T

    def linked(self, links: Matrix) -> Floats:
        """links' (I (x) L), for `links` from each row of S and animal to the other effects."""
        features, (count, size) = self.sketch.features, self.sketch.features.shape
        out, parts = np.zeros((links.shape[1], self.rows, size)), []
        for row, band in product(range(self.rows), spans(count, 4 * BAND_ROWS)):
            of_band = links[row * count + band.start : row * count + band.stop]
            touched = np.unique(of_band.indices)
            parts.append((row, band, touched, of_band[:, touched].T))

        def add(columns: slice) -> None:
            for row, band, touched, of_band in parts:  # in float64, since much of it cancels
                out[touched, row, columns] += of_band @ features[band, columns].astype(float)

        in_parallel(add, spans(size, 96))
        return out.reshape(len(out), self.width)

    def _add_by_records(self, out: Floats, reach: Matrix) -> None:
        """Add the lower triangle of B'D^-1 B, where a record has the features of several animals."""
        features, reach = self.sketch.features, reach.astype(np.float32)
        parts = [reach[:, span] for span in spans(reach.shape[1], len(features))]

        def add(band: Floats, columns: slice) -> None:
            out[columns.start :, columns] += band[:, columns.start :].T @ band[:, columns]

        for records in spans(reach.shape[0], BAND_ROWS):
            band = np.hstack([part[records] @ features for part in parts])
            products_in_parallel(partial(add, band), spans(self.width, BAND_COLUMNS))

    def _core_equations(self) -> Floats:
        """The lower triangle of I + B'N B."""
        features, (count, size) = self.sketch.features, self.sketch.features.shape
        reach = self.whitening @ self.z @ sparse.kron(self.root, sparse.eye_array(count), "csr")
        weights, shared = (
            self.by_animal(reach).astype(np.float32),
            self.linked((reach.T @ self.effects).tocsr()),
        )
        out = np.eye(self.width)
        blocks = out.reshape(self.rows, size, self.rows, size)

        def add(tile: tuple[tuple[int, slice], ...]) -> None:
            (row, rows), (column, columns) = tile
            target, used = blocks[row, rows, column, columns], np.flatnonzero(weights[:, row, column])
            for band in spans(len(used), BAND_ROWS):
                animals = band if len(used) == count else used[band]
                left, weight = features[animals, rows], weights[animals, row, column, None]
                if tile[0] == tile[1]:
                    target += dense.gram(left * np.sqrt(weight))
                else:
                    target += (left * weight).T @ features[animals, columns]

        sides = list(product(range(self.rows), spans(size, max(-(-size // TILES), 128))))
        if self.model.related[0].spans_levels:
            self._add_by_records(out, reach)
        else:
            products_in_parallel(add, [*combinations(sides[::-1], 2), *zip(sides, sides, strict=True)])
        for columns in spans(self.width, BAND_COLUMNS):
            out[columns.start :, columns] -= shared[:, columns.start :].T @ self.regression.solve(
                shared[:, columns]
            )
        return out


def _fills_in(factors: list[Matrix]) -> bool:
    """Whether crossed factors fill in too much: the levels of all but the widest get dense equations."""
    widths = [factor.shape[1] for factor in factors]
    return bool(min(widths[-1], sum(widths) - max(widths)) > MOST_CROSSED)


def _within_animals(term: ScaledTerm, animal: Integers) -> bool:
    """Whether no effect of the term enters the records of two animals."""
    level, part, loading = term.slots[0]
    used = loading != 0
    effect = (level * len(term.rows) + part if term.is_diagonal else level)[used]
    return len(np.unique(effect)) == len(np.unique(effect * (animal.max() + 1) + animal[used]))
