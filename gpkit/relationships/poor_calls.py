"""Poorly called animals in single-step. The pedigree stands in for the markers that they lack.

Such an animal is genotyped for the share 1 - s of the markers, and ungenotyped for the share s. For that
share it is regressed on the well-called animals w, as H does with any ungenotyped one (Legarra et al. 2009):

    L = I + diag(s) A[:, w] A[w, w]^-1
    completed T = L T L' + diag(s)^(1/2) (A - A[:, w] A[w, w]^-1 A[w, :]) diag(s)^(1/2)

With metafounders the codes are not centred, so a missing call already holds the mean. L takes that out again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.genomic import WELL_CALLED, Genomic
from gpkit.relationships.numerator import NumeratorRelationship
from gpkit.relationships.tuning import Tuned
from gpkit.runtime.budget import spans

BAND_ENTRIES = 2**22


def missing_shares(genomic: Genomic, standard: Genomic, well_called: float = WELL_CALLED) -> Floats:
    """Each poorly called animal's missing share of the most calls in the `standard`, and 0 for the others."""
    of_standard = _called(standard)
    most = np.zeros(len(standard.base.fill))
    np.maximum.at(most, standard.populations(), of_standard)
    most[most == 0] = of_standard.max()
    share = (of_standard if genomic is standard else _called(genomic)) / most[genomic.populations()]
    return np.where(share < well_called, 1 - share, 0)


def _called(genomic: Genomic) -> Integers:
    calls = genomic.coded.calls
    return np.full(calls.animals, calls.markers) - (0 if calls.complete else calls.missing_per_animal())


@dataclass(frozen=True, eq=False)
class Completion:
    """The completion of T for poor calls, among a fit's genotyped animals and between new ones and them."""

    tuned: Tuned
    numerator: NumeratorRelationship
    places: Integers  # each genotyped animal's place in the pedigree

    @cached_property
    def well(self) -> Integers:
        return np.flatnonzero(self.tuned.missing == 0)

    @cached_property
    def poor(self) -> Integers:
        return np.flatnonzero(self.tuned.missing)

    @cached_property
    def inverse(self) -> Any:
        """A[w, w]^-1, as an operator."""
        return self.numerator.inverse_among(self.places[self.well])

    @cached_property
    def _averages(self) -> Floats:
        """For each row of the base, the well-called animals' weights in a missing call's code."""
        genomic = self.tuned.genomic
        members = np.equal.outer(np.arange(len(genomic.base.fill)), genomic.populations()[self.well])
        members[~members.any(axis=1)] = True
        return members / members.sum(axis=1, keepdims=True) * bool(self.numerator.metafounders)

    def matrix(self, t: Floats) -> Floats:
        """Overwrite T by the completed T."""
        places = self.places[self.poor]
        missing = self.tuned.missing[self.poor]
        for span in spans(len(t), BAND_ENTRIES // len(self.numerator)):
            t[self.poor, span] += missing[:, None] * self._added(t[self.well, span])
        for span in spans(len(t), BAND_ENTRIES // len(self.numerator)):
            t[span, self.poor] += self._added(t[span, self.well].T).T * missing
        for span in spans(len(places), BAND_ENTRIES // len(self.numerator)):
            t[np.ix_(self.poor[span], self.poor)] += self._unexplained(places[span], missing[span])
        return t

    def times(self, vectors: Floats, g_times: Callable[[Floats], Floats]) -> Floats:
        """The completed T @ vectors"""
        missing = self.tuned.missing[self.poor, None]
        related = self.numerator.block_times
        poor = self.places[self.poor]
        out = self.tuned.times(self.gathered(vectors), g_times)
        by_descent = related(self.places, poor, np.sqrt(missing) * vectors[self.poor])
        unexplained = by_descent[self.poor] - self._of_poor(by_descent[self.well])
        out[self.poor] += missing * self._added(out[self.well]) + np.sqrt(missing) * unexplained
        return out

    def gathered(self, vectors: Floats) -> Floats:
        """L' @ vectors"""
        of_poor = self.tuned.missing[self.poor, None] * vectors[self.poor]
        related = self.numerator.block_times(self.places[self.well], self.places[self.poor], of_poor)
        by_population = np.zeros((len(self._averages), vectors.shape[1]))
        np.add.at(by_population, self.tuned.genomic.populations()[self.poor], of_poor)
        out = vectors.copy()
        out[self.well] += self.inverse @ related - self._averages.T @ by_population
        return out

    def rows(self, new: Tuned, places: Integers, with_columns: bool) -> Floats:
        """The completed T of new animals with the fit's, whose poor calls count only `with_columns`."""
        t = new.cross(self.tuned)
        with_columns = with_columns and len(self.poor) > 0
        poor = np.flatnonzero(new.missing)
        for span in spans(len(poor), BAND_ENTRIES // len(self.numerator)):
            animals = poor[span]
            weights = self._less_means(self._weights(places[animals]), new.genomic.populations()[animals])
            t[animals] += self.tuned.times(weights * new.missing[animals]).T
        for span in spans(len(t) * with_columns, BAND_ENTRIES // len(self.numerator)):
            t[span, self.poor] += self._added(t[span, self.well].T).T * self.tuned.missing[self.poor]
            t[span, self.poor] += self._unexplained(places[span], new.missing[span])
        return t

    def diagonal(self, new: Tuned, places: Integers) -> Floats:
        """The completed T of each new animal with itself."""
        diagonal = new.diagonal()
        poor = np.flatnonzero(new.missing)
        for span in spans(len(poor), BAND_ENTRIES // len(self.numerator)):
            animals = poor[span]
            missing = new.missing[animals]
            weights = self._weights(places[animals])
            added = self._less_means(weights, new.genomic.populations()[animals])
            by_markers = 2 * new.select(animals).cross(self.tuned).T + missing * self.tuned.times(added)
            by_descent = self.numerator.block(self.places, places[animals])
            regressed = (added * by_markers - weights * by_descent).sum(axis=0)
            diagonal[animals] += missing * (self.numerator.diagonal[places[animals]] + regressed)
        return diagonal

    def _weights(self, places: Integers) -> Floats:
        """The regressions of these animals on the genotyped ones, in columns. Poorly called ones get 0."""
        weights = np.zeros((len(self.places), len(places)))
        weights[self.well] = self.inverse @ self.numerator.block(self.places[self.well], places)
        return weights

    def _less_means(self, weights: Floats, populations: Integers) -> Floats:
        """Columns of L' for a share of 1, from the regressions of animals in these populations."""
        out = weights.copy()
        out[self.well] -= self._averages[populations].T
        return out

    def _added(self, values: Floats) -> Floats:
        """What L adds to the poorly called animals for a share of 1, from values of the well-called ones."""
        return self._of_poor(values) - (self._averages @ values)[self.tuned.genomic.populations()[self.poor]]

    def _of_poor(self, values: Floats) -> Floats:
        """What values of the well-called animals imply for the poorly called ones."""
        return self.numerator.block_times(
            self.places[self.poor], self.places[self.well], self.inverse @ values
        )

    def _unexplained(self, places: Integers, missing: Floats) -> Floats:
        """The last term of the completed T, between these animals and the fit's poorly called ones."""
        by_descent = self.numerator.block(self.places, places)
        rest = by_descent[self.poor] - self._of_poor(by_descent[self.well])
        return np.sqrt(np.outer(missing, self.tuned.missing[self.poor])) * rest.T
