"""Prediction error variances (PEV) in a large trial, from the exact equations of the preconditioner's V~.

A tested line gets its PEV under V~, which counts each of its own plots. A new line gets the PEV of the kept
components, and for the others the PEV that they would have on a complete table with as much information.
"""

from functools import cached_property

import numpy as np

from gpkit.model.terms import ScaledTerm
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import Basis, Link, PevFactor, reliability
from gpkit.prediction.targets import Sum
from gpkit.runtime.budget import spans
from gpkit.solvers.kronecker.preconditioner import Preconditioner
from gpkit.solvers.results import user_coding

BAND_ENTRIES = 2**24
LEADING = 1024  # the eigenvectors whose errors' covariances count for a new line


class Errors:
    def __init__(self, near: Preconditioner) -> None:
        self.near, self.table = near, near.table
        self._links = (Link(self.table.main.name),)

    @cached_property
    def root(self) -> Floats:
        """A triangular root of C^-1: an effect's error is its row times independent errors of variance 1."""
        return dense.invert_lower(self.near.factor.astype(np.float32)).T

    def covariances(self, total: Sum) -> Floats:
        """A target's covariance with the effect in each environment, for each unit of K."""
        return np.sum(
            [self.table.line_terms[part.term].spread @ part.covariances for part in total.parts], axis=0
        )

    def _weights(self, total: Sum) -> Floats:
        """A target's regression on the directions, which is all that the records can tell of it."""
        return np.linalg.lstsq(self.near.directions, self.covariances(total), rcond=1e-6)[0]

    def of_tested(self, totals: list[Sum]) -> Floats:
        """The reliabilities of the training lines, as targets x lines."""
        near, count = self.near, self.table.main.levels
        weights = np.array([self._weights(total) for total in totals])
        rest, information = near.rest[:count, :, None], near.information(near.damping)[:count]
        # What a line's records leave of an error in its kept components, and pass on of the others' errors.
        left = weights @ (np.eye(len(near.ranks)) - rest * information)
        passed = (weights @ (rest * (near.directions.T @ near.damping[:count]))).astype(np.float32)
        errors = np.einsum("lta,la,ta->lt", left, rest[:, :, 0], weights)
        features, left = near.features.astype(np.float32), left.astype(np.float32)
        of_others = np.ascontiguousarray(self.root[near.width :, near.width :])
        of_cells, environments = near.of_others.tocsr().astype(np.float32), self.table.shape[1]
        for span in spans(count, max(BAND_ENTRIES // (len(self.root) * (len(totals) + environments)), 1)):
            kept = np.zeros((span.stop - span.start, len(near.ranks), len(self.root)), np.float32)
            for direction, (rank, block) in enumerate(zip(near.ranks, near.blocks, strict=True)):
                kept[:, direction, block.start :] = features[:rank, span].T @ self.root[block, block.start :]
            roots = left[span] @ kept
            others = of_cells[span.start * environments : span.stop * environments] @ of_others
            roots[:, :, near.width :] -= passed[span] @ others.reshape(len(kept), environments, -1)
            errors[span] += np.einsum("ltj,ltj->lt", roots, roots)
        diagonal = self.table.diagonal(self.table.kernel)[:count]
        explained = np.outer(np.square(weights).sum(axis=1), diagonal) - errors.T
        variances = [sum(part.target_variance for part in total.parts) for total in totals]
        return np.array([reliability(row, v * diagonal) for row, v in zip(explained, variances, strict=True)])

    @cached_property
    def _basis(self) -> Basis:
        """The map from a line's relationships with the training lines to its scores on the eigenvectors."""
        spectrum = self.near.spectrum
        return Basis.of(spectrum.vectors / np.sqrt(spectrum.values, dtype=np.float32)[:, None])

    def factor(self, total: Sum) -> PevFactor:
        """The PEV factor that gives a target's reliability for a new line."""
        near, weights = self.near, self._weights(total)
        signal = np.outer(near.mean_information, near.spectrum.values)
        shares = np.where(np.arange(signal.shape[1]) < near.ranks[:, None], 1, signal / (1 + signal))
        root = np.zeros((near.ranks.max(), len(self.root)), np.float32)
        for weight, rank, block in zip(weights, near.ranks, near.blocks, strict=True):
            root[:rank] += np.float32(weight) * self.root[block]
        none = np.zeros((0, self.table.main.levels), np.float32)
        explained = weights**2 @ shares
        explained[LEADING : len(root)] -= np.square(root[LEADING:]).sum(axis=1)
        scale = np.sqrt(np.maximum(explained, 0))
        return PevFactor(self._links, self._basis, scale, none, dense.gram(root[:LEADING].T))

    def of_fixed(self) -> Floats:
        """The standard errors of the fixed effects, in the user's coding."""
        model = self.table.model
        fixed = slice(len(self.root) - model.fixed.shape[1], None)
        return np.linalg.norm(user_coding(model) @ self.root[fixed, fixed], axis=1)

    def explained(self, term: ScaledTerm, weights: Floats) -> Floats:
        """The variance of the BLUP of each effect of a factor. Terms on the lines have NaN."""
        found, start = np.full((len(term.rows), term.levels), np.nan), self.near.width
        for other, factor in self.table.factors.items():
            rows = slice(start, start + len(factor.part))
            start = rows.stop
            if other is term:
                variances = self.near.covariances.factors[rows.start - self.near.width :][: len(factor.part)]
                known = 1 - np.einsum("ij,ij->i", self.root[rows], self.root[rows])
                found[factor.part, factor.level] = variances * known * weights.diagonal()[factor.part] ** 2
        return found
