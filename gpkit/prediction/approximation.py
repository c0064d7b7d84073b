"""K as seen through a core of animals, and the approximate reliabilities that follow from it.

With C C' the core's own block of K, an animal's features are l = C^-1 K[core, animal] (Nystrom). Its value
is a part l'z, with variance |l|^2, plus a rest with variance K_ii - |l|^2. If the rests were independent, the
records would leave an error variance |E l|^2 in the first part, and tell nothing of a candidate's rest.
They do tell of it, since relatives share their rests. How much is a smooth function of what is known here:

    log odds of the rest's reliability = a + b log(odds of the first part's) + c log(|l|^2 / K_ii) + d overlap

whose coefficients are fitted to the exact reliabilities of a sample of the animals. The overlap is the log of
the sum of the rest's squared covariances with the other animals' records, over its own variance. It is large
for a dam whose offspring are outside the core, and small for a young animal without recorded sibs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.predictor import BAND_ENTRIES, Basis, Predictor, reliability
from gpkit.relationships.interface import Relationship
from gpkit.runtime import cluster
from gpkit.runtime.budget import products_in_parallel, spans

CORE = "core"  # the core's name among the relationships of a .model
JITTER = 1e-3  # a ridge on the core's block, which clones make singular. It changes the features, not K
LEAST_REST = 0.01  # the smallest variance of a rest, as a share of K_ii
BAND_ANIMALS = 6144


@dataclass(frozen=True, eq=False)
class Nystrom:
    """The features l of any animals (Williams and Seeger 2001)."""

    core: Relationship
    whitening: Basis  # C^-1

    @classmethod
    def of(cls, core: Relationship) -> "Nystrom":
        block = core.cross(core)
        block[np.diag_indices(len(core))] += JITTER * block.diagonal().mean()
        return cls(core, Basis.of(dense.invert_lower(dense.cholesky(block)), lower=True))

    def features(self, animals: Relationship) -> Floats:
        block = animals.cross(self.core)
        out = np.empty(block.shape, np.float32)

        def whiten(rows: slice) -> None:
            out[rows] = self.whitening.times(block[rows].astype(np.float32))

        products_in_parallel(whiten, spans(len(out), BAND_ANIMALS // 16))
        return out

    def bands(self, everybody: Relationship, animals: Integers) -> Iterator[tuple[slice, Floats]]:
        """The features of these animals, for one span of them after another."""
        parts = spans(len(animals), BAND_ANIMALS)
        bands = (
            cluster.Resident(everybody.select(animals[span]), 2**27, home) for home, span in enumerate(parts)
        )
        return zip(parts, cluster.spread(Nystrom.features, self, bands), strict=True)


def squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows).astype(float)


def rest_of(diagonal: Floats, captured: Floats) -> Floats:
    """The variance of each animal's rest: the part of K_ii that the core does not capture."""
    return np.maximum(diagonal - captured, LEAST_REST * diagonal)


def overlap_of(probed: Floats, rest: Floats) -> Floats:
    """Each animal's overlap, from its rest's covariances with some sums of the records under random signs."""
    return np.log(np.maximum(squares(probed) / probed.shape[1], 1e-300) / np.maximum(rest, 1e-300))


class Probes(NamedTuple):
    """Sums of the records under random signs. A rest's covariances with them are k weights - l of_core."""

    weights: Floats  # on the training levels or the features, as a Predictor's are
    of_core: Floats


class Calibration(NamedTuple):
    """The coefficients of the rest's reliability, and the range of the sample that gave them."""

    a: float
    b: float
    c: float
    least_odds: float  # below this, the rest's odds fall in proportion
    least_share: float
    d: float = 0.0
    least_overlap: float = 0.0
    most_overlap: float = 0.0


class Uncertainty(NamedTuple):
    """What is known of each animal's prediction error variance (PEV), in units of the genetic variance."""

    captured: Floats  # |l|^2
    rest: Floats
    error: Floats  # |E l|^2, without the animal's own records
    information: Floats  # what its own records add to 1 / the error variance
    overlap: Floats

    def select(self, animals: Integers) -> "Uncertainty":
        return Uncertainty(*(column[animals] for column in self))

    @property
    def odds(self) -> Floats:
        """The odds of the first part's reliability."""
        return np.clip(self.captured / np.maximum(self.error, 1e-300) - 1, 1e-9, 1e9)

    @property
    def share(self) -> Floats:
        """The first part's share of each animal's variance."""
        return np.maximum(self.captured / np.maximum(self.captured + self.rest, 1e-300), 1e-9)

    def reliabilities(self, fitted: Calibration) -> Floats:
        odds = np.maximum(self.odds, fitted.least_odds)
        share = np.maximum(self.share, fitted.least_share)
        overlap = np.clip(self.overlap, fitted.least_overlap, fitted.most_overlap)
        logs = fitted.a + fitted.b * np.log(odds) + fitted.c * np.log(share) + fitted.d * overlap
        logs = np.minimum(logs, np.log(odds))
        error = self.error + self.rest / (1 + np.exp(logs) * (self.odds / odds) * (self.share / share))
        total = self.captured + self.rest
        return reliability(total - error / (1 + error * self.information), total)


@dataclass(frozen=True)
class Approximation:
    """One target's reliabilities for animals whose own records are not known."""

    whitening: Basis  # C^-1
    errors: Basis  # E
    calibration: Calibration
    probes: Probes | None  # A stored model may have none, and then its d is 0.

    def reliabilities(self, features: Floats, diagonal: Floats, probed: Floats) -> Floats:
        """The reliabilities of some animals. `probed` is the product of their k with the probes' weights."""
        captured = squares(features)
        error, rest = squares(self.errors.times(features)), rest_of(diagonal, captured)
        zeros = np.zeros_like(error)
        overlap = overlap_of(probed - features @ self.probes.of_core, rest) if self.probes else zeros
        return Uncertainty(captured, rest, error, zeros, overlap).reliabilities(self.calibration)


def approximate(
    predictors: Sequence[Predictor],
    candidates: Mapping[str, Relationship],
    training: Mapping[str, Relationship],
) -> Floats:
    """The reliabilities by these predictors' approximations, as targets x candidates. They share a core."""
    approximations = [predictor.approximation for predictor in predictors if predictor.approximation]
    name, in_features = next(iter(predictors[0].weights)), bool(predictors[0].in_features)
    found = np.empty((len(approximations), len(candidates[CORE])))
    nystrom = Nystrom(training[CORE], approximations[0].whitening)
    diagonal = candidates[CORE].diagonal()
    weights = [each.probes.weights for each in approximations if each.probes]
    for span, features in nystrom.bands(candidates[CORE], np.arange(len(diagonal))):
        band, probed = candidates[name].select(np.arange(span.start, span.stop)), features[:, :0]
        if weights:
            probed = _products(band, None if in_features else training[name], np.hstack(weights))
        for row, of_target in enumerate(np.hsplit(probed, len(approximations))):
            found[row, span] = approximations[row].reliabilities(features, diagonal[span], of_target)
    return found


def _products(animals: Relationship, training: Relationship | None, weights: Floats) -> Floats:
    """The products of these animals' k with weights on the `training` levels, or else on the features."""
    if training is None:
        assert animals.features
        return animals.features.feature_values(weights)
    bands = spans(len(animals), max(BAND_ENTRIES // len(training), 128))
    return np.vstack([animals.select(np.arange(b.start, b.stop)).cross(training) @ weights for b in bands])
