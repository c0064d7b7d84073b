"""Parentage by exclusion: whether genotypes allow the recorded parents, and who fits where they do not.

A parent and its offspring are never opposite homozygotes, except by an error of genotyping (Hayes 2011,
J. Dairy Sci.). That fails for an inbred line, whose recorded parents are those of a cross some generations
back. There the test is that the line has no allele which both parents lack.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from gpkit.checks.panel import FEWEST_MARKERS, Panel
from gpkit.numerics import pairs
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.products import cross

CHANCE = 1e-3  # the chance of a false alarm for a true parent whose errors are at the tolerated rate
TRIO_ERRORS = 2.5  # A trio has this many times the errors of a pair, since any of three samples can err.
SEARCH_MARKERS = 3000
SHORTLIST = 12
FEWEST_OFFSPRING = 3
FEWEST_TESTS = 20


@dataclass(frozen=True)
class MendelianErrors:
    """Counts of the markers that contradict a parentage."""

    conflicts: Integers
    markers: Integers
    tolerated: Floats | float

    @property
    def rate(self) -> Floats:
        return self.conflicts / np.where(self.markers, self.markers, np.nan)

    @property
    def made(self) -> Flags:
        return self.markers >= FEWEST_MARKERS

    @property
    def failed(self) -> Flags:
        return self.made & (bdtrc(self.conflicts - 1, self.markers, np.minimum(self.tolerated, 1)) < CHANCE)

    @property
    def convincing(self) -> Flags:
        """The tests that a parent clearly passes. On a small panel, many strangers merely do not fail."""
        return self.made & ~self.failed & (self.rate <= 2 * self.tolerated)


@dataclass(frozen=True)
class Parentage:
    """The tests of parentage, with a row for each genotyped animal and genotyped parent."""

    child: Integers
    role: Integers  # 0 for the sire, 1 for the dam
    parent: Integers
    as_cross: Flags  # both parents were tested together
    tests: MendelianErrors

    @property
    def mostly_failed(self) -> bool:
        """Whether most parents fail, so that the files are at fault and not single animals."""
        made = self.tests.made.sum()
        return bool(made >= FEWEST_TESTS and self.tests.failed.sum() > made / 2)

    def suspects(self) -> tuple[Integers, Integers]:
        """Parents that conflict with most of their offspring, and the offspring of other conflicts."""
        failed, size = self.tests.failed, self.parent.max(initial=0) + 1
        wrong, tested = (np.bincount(self.parent[rows], minlength=size) for rows in (failed, self.tests.made))
        blamed = (wrong >= FEWEST_OFFSPRING) & (wrong > 0.75 * tested)
        return np.flatnonzero(blamed), np.unique(self.child[failed & ~blamed[self.parent]])


def check_parents(panel: Panel, parents: Integers, tolerated: float) -> Parentage:
    """Test the recorded parents. `parents` has each sire and dam, or -1 if unknown or not genotyped."""
    child, role = np.nonzero(parents >= 0)
    parent = parents[child, role]
    inbred, both = panel.inbred, (parents >= 0).all(axis=1)
    as_cross = (both & (inbred | inbred[parents].all(axis=1)))[child]
    as_pair = ~as_cross & ~inbred[child]
    conflicts, markers = np.zeros((2, len(child)), np.int64)
    conflicts[as_pair], markers[as_pair] = panel.counted(pairs.opposite, child[as_pair], parent[as_pair])
    conflicts[as_cross], markers[as_cross] = panel.counted(
        pairs.foreign, child[as_cross], *parents[child[as_cross]].T
    )
    limits = np.where(as_cross, TRIO_ERRORS, 1) * panel.tolerated(tolerated)
    return Parentage(child, role, parent, as_cross, MendelianErrors(conflicts, markers, limits))


def true_parents(
    panel: Panel, parentage: Parentage, serves: Flags, original: Integers, tolerated: float
) -> dict[int, tuple[int, list[int]]]:
    """For each row in conflict, the likely parent or -1, and all the animals that fit as that parent.

    `serves` is animals x 2: whether the pedigree has it as a sire, and as a dam. `original` is the same
    for all samples of one genotype.
    """
    rows = np.flatnonzero(parentage.tests.failed & ~parentage.as_cross)
    if not len(rows) or parentage.mostly_failed:
        return {}
    tolerated = panel.tolerated(tolerated)
    passed = parentage.tests.made & ~parentage.tests.failed
    confirmed = np.full(serves.shape, -1)
    confirmed[parentage.child[passed], parentage.role[passed]] = parentage.parent[passed]
    child, role = parentage.child[rows], parentage.role[rows]
    row, candidate = _shortlists(panel, child, role, _Evidence(serves, confirmed, original), tolerated)
    fits = MendelianErrors(*panel.counted(pairs.opposite, child[row], candidate), tolerated).convincing
    # With the other parent, a candidate must explain all alleles. The animal's own offspring and sibs do not.
    mate = confirmed[child, 1 - role][row]
    trio = fits & (mate >= 0)
    counts = panel.counted(pairs.foreign, child[row[trio]], candidate[trio], mate[trio])
    fits[trio] = MendelianErrors(*counts, TRIO_ERRORS * tolerated).convincing
    found = {}
    shortlists = np.split(np.arange(len(row)), np.searchsorted(row, np.arange(1, len(rows))))
    for place, span in enumerate(shortlists):
        fitting = candidate[span[fits[span]]]
        likely = fitting[serves[fitting, role[place]]]
        if not len(likely) and trio[span].any():
            likely = fitting
        found[int(rows[place])] = (int(likely[0]) if len(likely) == 1 else -1, fitting.tolist())
    # Where a parent's sample is at fault, its real one fits most of the offspring. Others are relatives.
    for parent in parentage.suspects()[0]:
        family = rows[parentage.parent[rows] == parent].tolist()
        votes = Counter(candidate for link in family for candidate in found[link][1])
        common = [candidate for candidate, count in votes.items() if count > 0.75 * len(family)]
        found |= {link: (common[0] if len(common) == 1 else -1, found[link][1]) for link in family}
    return found


class _Evidence(NamedTuple):
    """The pedigree's and the parentage tests' evidence on each animal, which narrows a parent's search."""

    serves: Flags
    confirmed: Integers  # each animal's sire and dam if they passed their tests, else -1
    original: Integers


def _shortlists(
    panel: Panel, child: Integers, role: Integers, known: _Evidence, tolerated: float
) -> tuple[Integers, Integers]:
    """Candidate parents: pairs of a place in `child` and an animal that is seldom its opposite homozygote."""
    searched, (serves, confirmed, original) = panel.thinned(SEARCH_MARKERS), known
    calls, (forward, reverse) = searched.calls, searched.opposites()
    other_role_only = (serves[:, ::-1] & ~serves).T
    rows, candidates = [], []
    for band in pairs.bands(len(child), calls.animals):
        animal = child[band, None]
        rate = cross(forward.select(child[band]), reverse) / calls.markers
        excluded = (original == original[animal]) | other_role_only[role[band]] | (rate > 3 * tolerated)
        excluded |= (confirmed[:, 0] == animal) | (confirmed[:, 1] == animal)  # These are its offspring.
        rate[excluded] = np.inf
        priority = np.where(serves.T[role[band]], rate, rate + 1)  # Known sires or dams come first.
        best = np.argsort(priority, axis=1, kind="stable")[:, :SHORTLIST]
        row, rank = np.nonzero(np.isfinite(np.take_along_axis(rate, best, axis=1)))
        rows.append(band.start + row)
        candidates.append(best[row, rank])
    return np.concatenate(rows), np.concatenate(candidates)
