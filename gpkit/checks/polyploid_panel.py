"""Comparing polyploid individuals, by whole doses.

A gamete carries half of its parent's alleles. Without double reduction, the doses of a parent and its
offspring therefore differ by at most half the ploidy. That takes the place of opposite homozygotes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.checks.panel import Panel
from gpkit.numerics import pairs
from gpkit.numerics.arrays import Array, Flags, Floats, Integers
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import Calls
from gpkit.numerics.polyploid import PolyploidDoses
from gpkit.runtime.budget import in_parallel, spans

DoseRule = Callable[..., Array]  # turns the doses of some individuals into a number for each marker

BLOCK_CALLS = 2**18


@dataclass(frozen=True)
class PolyploidPanel(Panel):
    calls: PolyploidDoses

    def counted(self, rule: pairs.Rule, *animals: Integers) -> tuple[Integers, Integers]:
        rules: dict[pairs.Rule, DoseRule] = {
            pairs.same: np.equal,
            pairs.opposite: self._apart,
            pairs.foreign: self._foreign,
        }
        return self._summed(rules[rule], *animals)

    def tolerated(self, conflict_rate: float) -> float:
        """The tolerated rate of conflicts, halved for every two copies above four.

        Conflicts between strangers, and those from wrong calls, become rarer by that factor too.
        """
        return conflict_rate / 2 ** max(self.calls.ploidy / 2 - 2, 0)

    def squared_differences(self, first: Integers, second: Integers) -> Integers:
        return self._summed(lambda one, other: np.square(one - other), first, second)[0]

    def opposites(self) -> tuple[Coded, Coded]:
        doses, levels = self.calls.doses(), np.arange(self.calls.ploidy + 1.0)
        forward = (Calls.from_counts(1 * (doses == level)).packed for level in levels)
        reverse = (Calls.from_counts(1 * self._apart(doses, level)).packed for level in levels)
        first, second = (
            Coded.one_group(Calls(np.concatenate(list(side)), self.calls.animals, True))
            for side in (forward, reverse)
        )
        return first, second

    @cached_property
    def heterozygosity(self) -> Floats:
        return self.calls.heterozygosity()

    def _apart(self, first: Floats, second: Floats) -> Flags:
        return np.abs(first - second) > self.calls.ploidy / 2

    def _foreign(self, child: Floats, sire: Floats, dam: Floats) -> Flags:
        """Whether a child has more copies of an allele than two gametes bring, even by double reduction."""
        ploidy = self.calls.ploidy
        most = np.minimum(2 * np.array([sire, dam]), ploidy / 2).sum(axis=0)
        most_of_other = np.minimum(2 * (ploidy - np.array([sire, dam])), ploidy / 2).sum(axis=0)
        return (child > most) | (ploidy - child > most_of_other)

    def _summed(self, rule: DoseRule, *animals: Integers) -> tuple[Integers, Integers]:
        """For each pair or trio, a rule's sum over the markers where all have a call, and their number."""

        def add(markers: slice) -> Integers:
            doses = self.calls.doses(markers)
            chosen = [doses[:, members] for members in animals]
            called = ~np.isnan(sum(chosen))
            return np.array([np.where(called, rule(*chosen), 0).sum(axis=0), called.sum(axis=0)], np.int64)

        width = max(self.calls.animals, len(animals[0]))
        total = np.sum(in_parallel(add, spans(self.calls.markers, BLOCK_CALLS // width + 1)), axis=0)
        return total[0], total[1]
