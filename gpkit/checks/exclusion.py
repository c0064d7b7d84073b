"""The quick test of a fit's pedigree: which parents the genotypes exclude, and whether most are wrong.

It compares each genotyped animal with its parents, or else with a few sibs, at a few thousand markers.
Relatives are told by opposite homozygotes and by KING-robust kinship (Manichaikul et al. 2010).
"""

from typing import NamedTuple

import numpy as np

from gpkit.checks.panel import FEWEST_MARKERS, Panel
from gpkit.checks.parentage import FEWEST_TESTS, MendelianErrors, Parentage
from gpkit.numerics import pairs
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.budget import spans

MARKERS = 4000
STRETCHES = 4  # The genome is cut into this many stretches, and no single one may exclude a parent.
UNRELATED = 0.0625  # a kinship of 0.25 is a parent's, and one of 0.125 a grandparent's
LOST_ALLELES = 1 / 3  # the most conflicts for each heterozygote that a pair lacks
MOST_PAIRS = 2000
SIB_STEPS = (1, 2, 3)  # Each animal is compared with the sibs that come this many places after it.
STRANGER_DRAWS = 4
LEAST_RESEMBLANCE = 0.4  # Sibs must show this share of the resemblance that the pedigree promises.


class SibResemblance(NamedTuple):
    """The resemblance of sibs: how much rarer opposite homozygotes are among them than among others."""

    pairs: int
    observed: float
    expected: float
    standard_error: float

    @property
    def lacking(self) -> bool:
        is_sure = self.observed + 3 * self.standard_error < 0.75 * self.expected
        return is_sure and self.observed < LEAST_RESEMBLANCE * self.expected


def mostly_unrelated(panel: Panel, parentage: Parentage) -> bool:
    """Whether most parents fail, and are not even relatives, as they would be with merely poor calls."""
    if not parentage.mostly_failed:
        return False
    tests, unrelated = parentage.tests, parentage.tests.failed
    rows = np.flatnonzero(unrelated & ~parentage.as_cross)
    squares = panel.squared_differences(parentage.child[rows], parentage.parent[rows])
    heterozygous = panel.heterozygosity[parentage.child[rows]] + panel.heterozygosity[parentage.parent[rows]]
    # KING-robust kinship needs no allele frequencies, so lines do not mislead it.
    kinship = 1 / 2 - squares / np.maximum(panel.calls.ploidy * heterozygous * tests.markers[rows], 1)
    unrelated[rows] = kinship < UNRELATED
    return bool(unrelated.sum() > tests.made.sum() / 2)


def excluded_parents(panel: Panel, parentage: Parentage) -> Flags:
    """The parentage rows whose conflicts neither genotyping errors nor one odd chromosome can explain."""
    tests = parentage.tests
    tolerated = np.broadcast_to(tests.tolerated, tests.markers.shape) + _from_lost_alleles(panel, parentage)
    if parentage.mostly_failed:  # the best quarter then shows how often true parents conflict
        tolerated = tolerated * max(2 * np.quantile((tests.rate / tolerated)[tests.made], 0.25), 1)
    excluded = MendelianErrors(tests.conflicts, tests.markers, tolerated).failed
    # A son conflicts with his sire all along the X, which a number such as 30 does not show to be one.
    rows = np.flatnonzero(excluded & ~parentage.as_cross)
    compared = parentage.child[rows], parentage.parent[rows]
    for stretch in spans(panel.calls.markers, -(-panel.calls.markers // STRETCHES)):
        conflicts, markers = panel.select(stretch).counted(pairs.opposite, *compared)
        elsewhere = tests.conflicts[rows] - conflicts, tests.markers[rows] - markers
        excluded[rows] &= elsewhere[0] >= tolerated[rows] * elsewhere[1]
    return excluded


def _from_lost_alleles(panel: Panel, parentage: Parentage) -> Floats:
    """The rate of conflicts that each pair owes to heterozygotes called as homozygotes, as at a low depth.

    That is about a quarter of the heterozygosity that the two lack. Inbred animals lack some too, without
    any conflict, so the share is taken from the pairs that lack most.
    """
    tested = parentage.tests.made & ~parentage.as_cross
    if tested.sum() < FEWEST_TESTS:
        return np.zeros(len(tested))
    heterozygosity = panel.heterozygosity[[parentage.child, parentage.parent]]
    lacking = np.maximum(np.quantile(heterozygosity[:, tested], 0.75) - heterozygosity, 0).sum(axis=0)
    most = tested & (lacking > np.median(lacking[tested]))
    share = np.median(parentage.tests.rate[most] / lacking[most]) if most.any() else 0
    return np.where(tested, min(share, LOST_ALLELES) * lacking, 0)


def likeness_of_sibs(panel: Panel, parents: Integers, group: Integers) -> SibResemblance | None:
    """The resemblance of sibs within populations. `parents` numbers each sire and dam, genotyped or not.

    There is no verdict without enough pairs of sibs, and of animals that share no parent.
    """
    rng = np.random.default_rng(0)
    sibs = []
    for role in (0, 1):
        order = np.lexsort((parents[:, 1 - role], parents[:, role], group))
        sibs += [np.column_stack([order[:-step], order[step:]]) for step in SIB_STEPS]
    related = np.unique(np.sort(np.concatenate(sibs), axis=1), axis=0)
    related = related[(_shared_parents(parents, related) > 0) & np.equal(*group[related].T)]
    related = rng.permutation(related)[:MOST_PAIRS]
    members = related[np.argsort(group[related[:, 0]], kind="stable")].ravel()
    drawn = [members[np.lexsort((rng.random(len(members)), group[members]))] for _ in range(STRANGER_DRAWS)]
    others = np.column_stack([np.tile(members, STRANGER_DRAWS), np.concatenate(drawn)])
    others = rng.permutation(others[_shared_parents(parents, others) == 0])[: 2 * MOST_PAIRS]
    near, far = _opposite_rates(panel, related), _opposite_rates(panel, others)
    animals = len(np.unique(related))
    if min(len(near), len(far), animals) < FEWEST_TESTS or not far.any():
        return None
    # Outbred half sibs have half as many, and full sibs a quarter. Inbred lines have a quarter more.
    shared = _shared_parents(parents, related)
    expected = np.mean(np.where(panel.inbred[related].any(axis=1), shared, shared + 1)) / 4
    error = np.sqrt(near.var() / min(len(near), animals) + far.var() / min(len(far), animals)) / far.mean()
    return SibResemblance(len(near), float(1 - near.mean() / far.mean()), float(expected), float(error))


def _shared_parents(parents: Integers, couples: Integers) -> Integers:
    """For each pair of animals, how many parents of the first are parents of the second, in either role."""
    first, second = parents[couples[:, 0]], parents[couples[:, 1]]
    return np.asarray(((first >= 0) & ((first == second) | (first == second[:, ::-1]))).sum(axis=1))


def _opposite_rates(panel: Panel, couples: Integers) -> Floats:
    conflicts, markers = panel.counted(pairs.opposite, *couples.T)
    enough = markers >= FEWEST_MARKERS
    return conflicts[enough] / markers[enough]
