"""One chain of the Gibbs sampler of BayesC (Habier et al. 2011) and BayesR (Erbe et al. 2012).

    y = X b + Z W a + sum_k Z_k u_k + e

A marker's effect is 0, or normal with a multiple of one variance. The shares of those classes have a flat
Dirichlet prior. The records have a variance of 1, and each term's standard deviation has a half-normal prior
of that scale (Gelman 2006), so no prior has a unit. A variance is drawn given its effects, and again given
its standardised effects (Yu and Meng 2011), which keeps it moving near 0.

Markers explain much of any fixed effect that follows lines or generations, and a chain that drew the two in
turn would crawl. So the other effects are drawn with the fixed ones along a basis Q integrated out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from gpkit.model.design import LeastSquares, Matrix, as_dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.marker_blocks import MarkerBlocks
from gpkit.numerics.mixture_loops import Crossed, Effects, Mixture, sweep
from gpkit.numerics.table_shape import SWEPT_MARKERS
from gpkit.runtime.budget import in_parallel

INNER_SWEEPS = 2  # the sweeps over a block of markers, each time that its genotypes are read
MOST_ABSORBED = 64  # the columns of Q
REFRESHED_EVERY = 16  # sweeps, after which the values are summed anew, so that no rounding adds up
EXPECTED_EVERY = 4  # sweeps, after which the inclusion probabilities are taken anew
FIRST_SHARES = 0.25  # At the start, each normal has this many markers for one of the next narrower.
LEAST_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Design:
    """All that the chains need apart from y. Each Z has at most one entry in a row."""

    fixed: Matrix
    blocks: MarkerBlocks
    incidence: Matrix  # records x the individuals of `blocks`
    others: Sequence[Matrix]  # the Z of each independent term

    @cached_property
    def regression(self) -> LeastSquares:
        return LeastSquares(self.fixed)

    @cached_property
    def basis(self) -> Floats:
        """Q, an orthonormal basis of the fixed effects that the sampler integrates out.

        It spans all of a narrow X. Of a wide X it spans the first column, and what the markers explain best.
        """
        if self.fixed.shape[1] <= MOST_ABSORBED:
            return np.linalg.qr(as_dense(self.fixed))[0]
        effects = np.random.default_rng(0).standard_normal((MOST_ABSORBED - 1, self.blocks.markers))
        coefficients = self.regression.coefficients(self.incidence @ self.blocks.values(effects).T)
        # Orthogonalising the coefficients first keeps Q within X, even if the markers span fewer columns.
        coefficients = np.linalg.qr(np.hstack([np.eye(len(coefficients), 1), coefficients]))[0]
        return np.linalg.qr(self.fixed @ coefficients)[0]

    def absorbed(self, vector: Floats) -> Floats:
        """(1 - Q Q') vector"""
        return vector - self.basis @ (vector @ self.basis)

    @cached_property
    def transposed(self) -> list[Matrix]:
        """X', the markers' Z', and the other terms'."""
        return [matrix.T for matrix in (self.fixed, self.incidence, *self.others)]

    @cached_property
    def other_products(self) -> list[tuple[Floats, Floats]]:
        """For each independent term, the diagonal of Z'Z, and Z'Q."""
        return [((z.T @ z).diagonal(), z.T @ self.basis) for z in self.others]

    @cached_property
    def crossed(self) -> Crossed:
        blocks, z = self.blocks, self.incidence
        weights = blocks.placed((z.T @ z).diagonal())
        roots = np.sqrt(weights)
        basis = np.array([blocks.placed(column) for column in (z.T @ self.basis).T])
        basis /= np.where(roots > 0, roots, 1)
        products = np.empty((blocks.count, SWEPT_MARKERS, SWEPT_MARKERS), np.float32)
        absorbed = np.empty((blocks.count, len(basis), SWEPT_MARKERS), np.float32)
        partners = np.empty((blocks.count, INNER_SWEEPS, SWEPT_MARKERS), np.uint8)

        def cross(block: int) -> None:
            rows = blocks.rows(block, roots)
            absorbed[block] = basis @ rows.T
            among = rows @ rows.T - absorbed[block].T @ absorbed[block]
            np.fill_diagonal(among, np.maximum(among.diagonal(), 0))
            products[block] = among
            partners[block] = _partners(among, blocks.markers - SWEPT_MARKERS * block)

        in_parallel(cross, range(blocks.count))
        return Crossed(products, absorbed, partners, weights, blocks.markers)


def _partners(products: Floats, markers: int) -> Integers:
    """For each marker of a block, the others that it is most correlated with, among the first `markers`."""
    likeness = np.square(products) / np.maximum(products.diagonal(), 1e-20)
    np.fill_diagonal(likeness, 0)
    closest = np.argsort(-likeness[:, :markers], axis=1, kind="stable")
    return closest[:, np.arange(INNER_SWEEPS) % closest.shape[1]].T


class Chain:
    """A chain's state. Its `variances` are the markers' mean one, each other term's and the residual's."""

    def __init__(
        self, design: Design, y: Floats, multiples: Floats, known: Floats, expected: float, rng: Generator
    ) -> None:
        """A chain at a random start.

        `known` has NaN for the variances to sample. About `expected` markers start with an effect.
        """
        self.design, self.y, self.multiples, self.rng = design, y, multiples, rng
        self.is_free = np.isnan(known)
        self.variances = np.where(self.is_free, rng.dirichlet(np.full(len(known), 5.0)), known)
        self.variances = np.maximum(self.variances, LEAST_VARIANCE)
        included = min(expected / design.blocks.markers, 0.9)
        parts = FIRST_SHARES ** np.arange(len(multiples))
        self.shares = np.append(1 - included, included * parts / parts.sum())
        length = design.blocks.count * SWEPT_MARKERS
        self.effects = Effects(
            np.zeros(length, np.float32), np.zeros(length, np.int8), *np.zeros((2, length))
        )
        self.values = np.zeros(design.incidence.shape[1])  # W a
        self.coefficients = np.zeros(design.fixed.shape[1])
        self.others = [np.zeros(z.shape[1]) for z in design.others]
        self.residuals = y.copy()  # right but for a part along Q, until the fixed effects are drawn
        self.sweeps = 0

    def advance(self) -> None:
        """Draw every unknown once."""
        self._draw_markers()
        self._draw_mixture()
        for term in range(len(self.others)):
            self._draw_independent(term)
        self._draw_fixed()
        if self.is_free[-1]:
            squares = float(self.residuals @ self.residuals)
            self.variances[-1] = self._variance(self.variances[-1], squares, len(self.y))
        self.sweeps += 1

    def _spread(self, shares: Floats) -> float:
        """The markers' mean variance, over that of the narrowest class."""
        return float(shares[1:] @ self.multiples)

    def _draw_markers(self) -> None:
        design, blocks, residual = self.design, self.design.blocks, float(self.variances[-1])
        ridges = residual * self._spread(self.shares) / (self.variances[0] * self.multiples)
        mixture = Mixture(self.shares[1:] / self.shares[0], ridges, residual)
        left = blocks.placed(design.transposed[1] @ design.absorbed(self.residuals))
        expects = self.sweeps % EXPECTED_EVERY == 0
        change = sweep(blocks.tiles, design.crossed, mixture, self.effects, left, expects, self.rng)[
            blocks.places
        ]
        if self.sweeps % REFRESHED_EVERY == 0:
            change = blocks.values(self.effects.values[None])[0] - self.values
        self.values += change
        self.residuals -= design.incidence @ change

    def _draw_mixture(self) -> None:
        """Draw the classes' shares by a Metropolis step from their Dirichlet, then the markers' variance."""
        classes, variance = self.effects.classes[: self.design.blocks.markers], self.variances[0]
        counts = np.bincount(classes, minlength=len(self.shares))
        by_class = np.bincount(classes, np.square(self.effects.values[: len(classes)]), len(counts))
        squares, included = float(by_class[1:] @ (1 / self.multiples)), int(counts[1:].sum())
        proposed = self.rng.dirichlet(1 + counts)
        ratio = self._spread(proposed) / self._spread(self.shares)
        if self.is_free[0]:  # each class keeps its variance
            gain = np.log(ratio) - variance * (ratio - 1)
        else:
            gain = included * np.log(ratio) - squares * self._spread(self.shares) / variance * (ratio - 1)
        if gain / 2 + self.rng.standard_exponential() > 0:
            self.shares, variance = proposed, variance * ratio
        if self.is_free[0]:
            self.variances[0] = self._variance(variance, squares * self._spread(self.shares), included)
            factor = self._rescale(0, self.design.incidence @ self.values)
            self.values *= factor
            self.effects.values[:] *= factor

    def _draw_independent(self, term: int) -> None:
        """Draw the fixed effects along Q with the term's effects integrated out, and then those effects."""
        design, rng, index = self.design, self.rng, term + 1
        z, (counts, with_basis), residual = (
            design.others[term],
            design.other_products[term],
            self.variances[-1],
        )
        ridge, noise = residual / self.variances[index], np.sqrt(residual)
        left = self.residuals + z @ self.others[term]
        sums, inverse = design.transposed[term + 2] @ left, 1 / (counts + ridge)
        precision = np.eye(with_basis.shape[1]) - (with_basis.T * inverse) @ with_basis
        spectrum, axes = np.linalg.eigh(precision)
        spectrum = np.maximum(spectrum, LEAST_VARIANCE)
        along = (left @ design.basis - (inverse * sums) @ with_basis) @ axes / spectrum
        along = axes @ (along + noise * rng.standard_normal(len(along)) / np.sqrt(spectrum))
        effects = inverse * (sums - with_basis @ along) + noise * np.sqrt(inverse) * rng.standard_normal(
            len(sums)
        )
        added = z @ effects
        self.residuals = left - added
        if self.is_free[index]:
            used = effects[counts > 0]
            self.variances[index] = self._variance(self.variances[index], float(used @ used), len(used))
            effects *= self._rescale(index, added)
        self.others[term] = effects

    def _draw_fixed(self) -> None:
        design = self.design
        left = self.y - design.incidence @ self.values
        for z, effects in zip(design.others, self.others, strict=True):
            left -= z @ effects
        noise = np.sqrt(self.variances[-1]) * self.rng.standard_normal(len(left))
        self.coefficients = design.regression.solve(design.transposed[0] @ (left + noise))
        self.residuals = left - design.fixed @ self.coefficients

    def _variance(self, current: float, squares: float, count: int) -> float:
        """A variance given the squares of its effects, by a Metropolis step from their inverse chi-square."""
        if not count:
            return max(self.rng.standard_normal() ** 2, LEAST_VARIANCE)
        proposed = max(squares / self.rng.chisquare(count), LEAST_VARIANCE)
        gain = np.log(proposed / current) - (proposed - current)
        return proposed if gain / 2 + self.rng.standard_exponential() > 0 else current

    def _rescale(self, index: int, added: Floats) -> float:
        """Draw a factor for a term's standard deviation and effects, which add this much to the records."""
        absorbed, residual = self.design.absorbed(added), self.variances[-1]
        precision = absorbed @ absorbed / residual + self.variances[index]
        mean = absorbed @ (self.residuals + added) / residual / precision
        factor = float(mean + self.rng.standard_normal() / np.sqrt(precision))
        self.residuals -= (factor - 1) * added
        self.variances[index] = max(self.variances[index] * factor**2, LEAST_VARIANCE)
        return factor
