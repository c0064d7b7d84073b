"""The share of the genetic variance in each window of the genome, over the draws of a Gibbs sampler.

A window's variance is that of its markers' sum among the recorded individuals. Its share is taken of the sum
over all windows, in each draw. The probability that the share is large is the window's posterior probability
of association (WPPA; Fernando et al. 2017).
"""

from typing import NamedTuple

import numpy as np

from gpkit.data.genotypes import Markers
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.marker_blocks import MarkerBlocks
from gpkit.runtime.budget import in_parallel, serial_libraries, spans
from gpkit.solvers.solution import MarkerPosterior

LARGE_SHARE = 0.01
UNPLACED_MARKERS = 20  # the markers in a window, where markers are not on the map
MOST_INDIVIDUALS = 2048  # an even sample of so many gives the markers' covariances
CHUNK_MARKERS = 2048


class Windows(NamedTuple):
    members: list[Integers]  # each window's markers, by their positions
    share: Floats
    share_deviation: Floats
    probability: Floats  # that the share is above LARGE_SHARE


def windows_of(markers: Markers, length: int) -> list[Integers]:
    """The markers of each stretch of `length` positions. Those off the map go by their order."""
    _, first, chromosome = np.unique(markers.chromosome, return_index=True, return_inverse=True)
    chromosome, placed = first[chromosome], np.array([place is not None for place in markers.places()])
    order = np.lexsort((markers.position * placed, chromosome))
    rank = np.arange(len(order)) - np.searchsorted(chromosome[order], chromosome[order])
    stretch = np.where(placed[order], (markers.position[order] - 1) // length, -1 - rank // UNPLACED_MARKERS)
    return np.split(order, 1 + np.flatnonzero(np.diff(stretch) | np.diff(chromosome[order])))


def window_shares(posterior: MarkerPosterior, length: int) -> Windows:
    genotypes, draws, recorded = posterior.genotypes, posterior.draws, posterior.recorded
    base = genotypes.base
    used = np.arange(len(base.markers)) if base.weights is None else np.flatnonzero(base.weights)
    members = windows_of(base.markers.select(used), length)
    sample = recorded[np.linspace(0, len(recorded) - 1, min(len(recorded), MOST_INDIVIDUALS)).astype(int)]

    def centred(markers: Integers) -> Floats:
        rows = MarkerBlocks.of(genotypes.coded.chunk(markers), sample, 1.0).dense()
        rows -= rows.mean(axis=1, keepdims=True)
        return rows

    def of_run(run: list[Integers]) -> Floats:
        """The sums of squares of some windows, as windows x draws."""
        markers = np.concatenate(run)
        if len(run) == 1:
            parts = (markers[span] for span in spans(len(markers), CHUNK_MARKERS))
            return np.square(sum(draws[:, part] @ centred(part) for part in parts)).sum(axis=1)[None]
        ends = np.cumsum(list(map(len, run)))[:-1]
        pairs = zip(
            np.split(centred(markers), ends), np.split(draws.take(markers, axis=1), ends, axis=1), strict=True
        )
        return np.array(
            [np.einsum("dm,dm->d", effects @ (rows @ rows.T), effects) for rows, effects in pairs]
        )

    with serial_libraries():
        squares = np.maximum(np.vstack(in_parallel(of_run, _runs(members))), 0)
    shares = squares / np.maximum(squares.sum(axis=0), np.finfo(squares.dtype).tiny)
    members = [used[markers] for markers in members]
    return Windows(members, shares.mean(axis=1), shares.std(axis=1), (shares > LARGE_SHARE).mean(axis=1))


def _runs(windows: list[Integers]) -> list[list[Integers]]:
    """Neighbouring windows with up to CHUNK_MARKERS together. A larger window is alone."""
    runs: list[list[Integers]] = []
    count = CHUNK_MARKERS
    for markers in windows:
        if count + len(markers) > CHUNK_MARKERS:
            runs.append([])
            count = 0
        runs[-1].append(markers)
        count += len(markers)
    return runs
