"""The variance among the gametes of an outbred parent. The variance within a cross is both parents' sum.

    variance = ploidy^2 / (4 (ploidy - 1)) * the sum over the markers j and k of a_j a_k (1 - 2 r_jk) D_jk

a are the effects, r is the recombination fraction, and D is the covariance of two markers' alleles among the
parent's homologous chromosomes: in a diploid that is heterozygous at both, 1/4 in coupling and -1/4 in
repulsion (Bonk et al. 2016; Wolfe et al. 2021). Polyploids pair at random, without double reduction.

Genotypes do not show the phase, so D is its expectation given the parent's two doses and the markers' linkage
disequilibrium in the population. Taking both phases as equally likely would miss most of the variance, since
a fit spreads one gene's effect over the markers that are in disequilibrium with it.
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.packed import MISSING, Calls
from gpkit.runtime.budget import spans
from gpkit.selection.crosses import linkage

BLOCK_ENTRIES = 2**20
RARE = 0.05  # the fewest copies that a haplotype is taken to have, so that no phase is impossible


def gametic_variances(
    parents: Calls, population: Calls, effect: Floats, chromosome: Integers, morgans: Floats
) -> Floats:
    """Each parent's gametic variance. A marker whose `morgans` is NaN is unlinked."""
    total, ploidy = np.zeros(parents.animals), parents.ploidy
    linkage_group = np.where(np.isnan(morgans), -1, chromosome)
    for number in np.unique(linkage_group):
        markers = np.flatnonzero(linkage_group == number)
        counts = parents.select_markers(markers).unpack()
        doses = np.where(counts == MISSING, 0, np.rint(counts * (ploidy / 2)))
        total += effect[markers] ** 2 @ (doses / ploidy * (1 - doses / ploidy))
        if number >= 0:
            reference = population.select_markers(markers)
            total += _between_markers(doses, reference, effect[markers], morgans[markers], ploidy)
    return np.maximum(total, 0) * ploidy**2 / (4 * (ploidy - 1))


def _between_markers(
    doses: Floats, population: Calls, effect: Floats, morgans: Floats, ploidy: int
) -> Floats:
    """The part of the gametic variance's sum that is over pairs of different markers of one chromosome."""
    counts = population.unpack()
    called = counts != MISSING
    mean = (counts * called).sum(axis=1, dtype=float) / np.maximum(called.sum(axis=1), 1)
    deviations = (counts - mean[:, None]) * called
    deviations /= np.maximum(np.linalg.norm(deviations, axis=1, keepdims=True), 1e-12)
    effects = {dose: effect[:, None] * (doses == dose) for dose in range(1, ploidy)}
    total = np.zeros(doses.shape[1])
    for span in spans(len(effect), BLOCK_ENTRIES // len(effect)):
        correlation = deviations[span] @ deviations.T
        odds = _odds_ratio(correlation, mean[span, None] / 2, mean / 2, ploidy * population.animals)
        linked = linkage(np.abs(morgans[span, None] - morgans), "dh")
        np.fill_diagonal(linked[:, span], 0)
        for first, second in combinations_with_replacement(effects, 2):
            covariance = _expected_coupling(odds, first, second, ploidy) / ploidy - first * second / ploidy**2
            products = np.einsum("ij,ij->j", effects[first][span], (linked * covariance) @ effects[second])
            total += products if first == second else 2 * products
    return total


def _odds_ratio(correlation: Floats, p: Floats, q: Floats, chromosomes: int) -> Floats:
    """The odds ratio h11 h00 / (h10 h01), for haplotype frequencies h of markers with this correlation."""
    both = p * q + correlation * np.sqrt(p * (1 - p) * q * (1 - q))
    h11, h10, h01, h00 = (
        np.maximum(h, RARE / chromosomes) for h in (both, p - both, q - both, 1 - p - q + both)
    )
    return h11 * h00 / (h10 * h01)


def _expected_coupling(odds: Floats, first: int, second: int, ploidy: int) -> Floats:
    """The mean number of chromosomes with both alleles, which is noncentral hypergeometric (Fisher)."""
    weights, weighted = np.zeros((2, *odds.shape))
    for both in range(max(first + second - ploidy, 0), min(first, second) + 1):
        weight = comb(first, both) * comb(ploidy - first, second - both) * odds**both
        weights += weight
        weighted += both * weight
    return weighted / weights
