"""Finding individuals of a lower ploidy, whose doses fit into the range of a higher one."""

import numpy as np

from gpkit.data.genotypes import Genotypes
from gpkit.numerics.polyploid import PolyploidDoses
from gpkit.runtime.budget import spans
from gpkit.runtime.errors import InputError, some

ONE_PLOIDY = "A run takes only one ploidy"
FEWEST_EXPECTED = 20  # with fewer high doses to expect, an individual could lack them by chance
USUAL_SHARE = 0.05  # the share of high doses to expect if no individual has any
BLOCK_CALLS = 2**18


def refuse_lower_ploidies(genotypes: Genotypes) -> None:
    """Refuse individuals that lack the high doses, as a diploid lacks a tetraploid's 3 and 4."""
    calls = genotypes.calls
    assert isinstance(calls, PolyploidDoses)
    lower = max(calls.ploidy - 2, 2)
    high, called = np.zeros((2, calls.animals))
    for span in spans(calls.markers, BLOCK_CALLS // calls.animals + 1):
        doses = calls.doses(span)
        high += (doses > lower + 0.5).sum(axis=0)
        called += (doses >= 0).sum(axis=0)
    if high.any():
        expected = called * np.median(high[high > 0] / called[high > 0])
    else:
        expected = np.full(calls.animals, USUAL_SHARE * called.sum())
    if (lacking := (high == 0) & (expected >= FEWEST_EXPECTED)).any():
        if calls.has_fractions and np.nanmax(calls.doses(slice(BLOCK_CALLS // calls.animals + 1))) <= 1:
            raise InputError(
                f"{genotypes.source} has only values from 0 to 1, which seem to be shares of the allele. "
                f"Multiply them by {calls.ploidy}, to give its copies."
            )
        who = f"for {some(genotypes.ids[lacking])}" if high.any() else "at all"
        remedy = "Leave them out with --remove" if high.any() else "Check the file and --ploidy"
        raise InputError(
            f"{genotypes.source} has no dose above {lower} {who}, so their ploidy seems to be under "
            f"{calls.ploidy}. {ONE_PLOIDY}. {remedy}, or give --trust-coding if the doses are right."
        )
