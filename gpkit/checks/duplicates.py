"""Samples with the same genotype, up to errors of genotyping."""

from typing import NamedTuple

import numpy as np

from gpkit.checks.panel import FEWEST_MARKERS, Panel
from gpkit.numerics import pairs
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.packed import Calls
from gpkit.numerics.products import cross
from gpkit.runtime.budget import current, in_parallel, spans
from gpkit.runtime.progress import step

SEARCH_MARKERS = 1020
BAND = 512  # the animals that one thread compares with all earlier ones at a time
BLOCKS = 32  # All threads together hold this many blocks of a band by a band.
SEARCH_MARGIN = 0.04  # This is over five standard errors of a concordance of 0.95 on SEARCH_MARKERS.


class Duplicates(NamedTuple):
    copy: Integers
    original: Integers
    concordance: Floats
    markers: Integers


def find_duplicates(panel: Panel, order: Integers, limit: float) -> Duplicates:
    """The animals whose genotypes match one earlier in `order`, so that a set of clones keeps its first."""
    searched = panel.thinned(SEARCH_MARKERS).calls.rounded()  # a polyploid's heterozygotes are alike here
    partner, agreement = _closest_earlier(searched.select_animals(order))
    close = np.flatnonzero((agreement >= limit - SEARCH_MARGIN) & (agreement > 0))
    copy, original = order[close], order[partner[close]]
    same, markers = panel.counted(pairs.same, copy, original)
    concordance = same / np.maximum(markers, 1)
    found = concordance >= limit
    return Duplicates(copy[found], original[found], concordance[found], markers[found])


def _closest_earlier(calls: Calls) -> tuple[Integers, Floats]:
    masks = pairs.Masks.of(calls.packed)
    genotype, called = pairs.indicators(calls, *masks), pairs.indicators(calls, masks.called)
    complete = calls.checked().complete
    partner, agreement = np.zeros(calls.animals, np.intp), np.zeros(calls.animals)
    bands, width = spans(calls.animals, BAND), BAND * max(BLOCKS // current().threads, 1)

    def search(band: slice) -> None:
        banded, banded_called = genotype.select(band), called.select(band)
        for earlier in spans(band.stop, width):
            share = cross(genotype.select(earlier), banded)
            shared = calls.markers if complete else cross(called.select(earlier), banded_called)
            share /= np.where(shared < FEWEST_MARKERS, np.inf, shared)
            if earlier.stop == band.stop:
                share[band.start - earlier.start :] = np.triu(share[band.start - earlier.start :], 1)
            closer = np.flatnonzero((best := share.max(axis=0)) > agreement[band])
            agreement[band][closer] = best[closer]
            partner[band][closer] = earlier.start + share[:, closer].argmax(axis=0)
        advance()

    with step("Duplicates", len(bands)) as advance:
        in_parallel(search, bands)
    return partner, agreement
