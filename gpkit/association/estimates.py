"""A marker's effects and their tests, at the variances of the model without it (Kang et al. 2010).

With one response, effect = x'P y / x'P x, and the test (x'P y)^2 / x'P x has one degree of freedom. With
several, the marker is fitted on all of them at once. An effect on one response would otherwise show in
those that are correlated with it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, log_ndtr

from gpkit.numerics.arrays import Flags, Floats

COLLINEAR = 1e-5  # the least eigenvalue of the correlations among a marker's x
SAME_SIGNAL = 0.9  # a marker is no peak once the stronger peaks hold this share of its information
MOST_PEAKS = 20


class Estimates(NamedTuple):
    """Tables of markers x responses, with NaN for an effect that the records cannot tell."""

    effect: Floats
    se: Floats
    joint_p: Floats  # each marker's p in the test that it has no effect on any response

    @property
    def minus_log10_p(self) -> Floats:
        """-log10 of the Wald test's p. It stays finite where p is too small for a float."""
        return -(np.log(2) + log_ndtr(-np.abs(self.effect / self.se))) / np.log(10)


class Scores(NamedTuple):
    score: Floats  # x'P y, as markers x responses
    information: Floats  # x'P x, as markers x responses x responses
    estimable: Flags  # markers x responses

    def estimates(self) -> Estimates:
        diagonal = np.einsum("mss->ms", self.information)
        known = self.estimable & (diagonal > 0)
        scale = known / np.sqrt(np.where(known, diagonal, 1))
        correlations = self.information * scale[:, :, None] * scale[:, None, :]
        np.einsum("mss->ms", correlations)[:] = 1
        inverse = correlations
        if known.shape[1] > 1:
            values, vectors = np.linalg.eigh(correlations)
            known = known & (values[:, :1] > COLLINEAR)
            inverse = vectors / np.maximum(values, COLLINEAR)[:, None] @ vectors.swapaxes(1, 2)
        effect = scale * np.einsum("mst,mt->ms", inverse, scale * self.score)
        se = scale * np.sqrt(np.einsum("mss->ms", inverse))
        statistic = np.maximum((effect * self.score).sum(axis=1), 0)
        joint_p = np.where(known.any(axis=1), chdtrc(np.maximum(known.sum(axis=1), 1), statistic), np.nan)
        return Estimates(np.where(known, effect, np.nan), np.where(known, se, np.nan), joint_p)


class Peak(NamedTuple):
    marker: int
    response: int
    minus_log10_p: float  # conditional on the peaks that were found before it


def peaks_of(scores: Scores, between: Callable[[int], Floats], threshold: float) -> list[Peak]:
    """The peaks by forward selection: the best marker joins the fixed effects while any reaches `threshold`.

    `between` gives x'P z for all markers' x and one marker's z, as markers x responses x responses.
    """
    score, information, estimable = scores
    first, peaks, absorbed = np.einsum("mss->ms", information), [], list[Floats]()
    while len(absorbed) < MOST_PEAKS:
        is_new = np.einsum("mss->ms", information) > (1 - SAME_SIGNAL) * first
        strength = np.nan_to_num(Scores(score, information, estimable & is_new).estimates().minus_log10_p)
        if strength.max(initial=0) < threshold:
            break
        best = int(strength.max(axis=1).round(3).argmax())  # rounding must not choose among equal markers
        peaks += [
            Peak(best, index, value) for index, value in enumerate(strength[best]) if value >= threshold
        ]
        shared = between(best) - sum(earlier @ earlier[best].T for earlier in absorbed)
        fitted = np.flatnonzero(strength[best] > 0)
        whitening = np.linalg.inv(np.linalg.cholesky(shared[best][np.ix_(fitted, fitted)]))
        absorbed.append(shared[:, :, fitted] @ whitening.T)
        score = score - absorbed[-1] @ (whitening @ score[best, fitted])
        information = information - absorbed[-1] @ absorbed[-1].swapaxes(1, 2)
    return peaks
