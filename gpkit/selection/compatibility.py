"""Which males and females may be paired, and numbers of matings that such pairs can realise.

Candidates of one sex with the same farms and defects are of one kind. Matings flow from kinds of sires to
kinds of dams, so the numbers are a transportation problem, whose optimum is whole.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from gpkit.numerics.arrays import Flags, Floats, Integers

ANYWHERE = -1  # the place of a candidate that serves all farms


@dataclass(frozen=True)
class Compatibility:
    sex: Integers  # each kind's sex: 0 for males, and 1 for females
    allowed: Flags  # kinds x kinds, symmetric
    kind: Integers  # each candidate's kind

    @classmethod
    def of(cls, sex: Integers, places: Integers, carries: Flags) -> "Compatibility":
        """Allow mates that share each column of `places` and none of `carries`. Rows are candidates."""
        kinds, kind = np.unique(np.column_stack([sex, places, carries]), axis=0, return_inverse=True)
        allowed = kinds[:, :1] != kinds[:, 0]
        for place in kinds.T[1 : 1 + places.shape[1]]:
            allowed &= (place[:, None] == place) | (place[:, None] == ANYWHERE) | (place == ANYWHERE)
        for defect in kinds.T[1 + places.shape[1] :].astype(bool):
            allowed &= ~(defect[:, None] & defect)
        return cls(kinds[:, 0], allowed, kind.ravel())

    def may_pair(self, first: Integers, second: Integers) -> Flags:
        return self.allowed[np.ix_(self.kind[first], self.kind[second])]

    def may_hand_over(self, givers: Integers, takers: Integers) -> Flags:
        """Whether each taker may have every mate that each giver may have."""
        return self._covered[np.ix_(self.kind[givers], self.kind[takers])]

    @cached_property
    def _covered(self) -> Flags:
        allowed = self.allowed.astype(np.float32)
        return allowed @ (1 - allowed.T) == 0

    def without_mates(self, usable: Flags) -> Flags:
        """Which of the usable candidates may be paired with none of the others."""
        mates = self.allowed[:, np.unique(self.kind[usable])].sum(axis=1)
        return usable & (mates[self.kind] == 0)

    def most_matings(self, caps: Integers) -> int:
        counts = self._best(np.arange(len(caps)), caps, np.ones(len(caps)), 0, np.inf)
        assert counts is not None
        return int(counts.sum()) // 2

    def nearest(self, wanted: Integers, caps: Integers, merit: Floats) -> Integers | None:
        """Counts within the caps that can be paired, or None if there are none with the wanted sum.

        They keep as many of the wanted matings as possible, and then have the highest merit.
        """
        merit, matings = (merit - merit.min()) / (np.ptp(merit) or 1), wanted.sum() // 2
        worth = np.concatenate([merit + 2 * matings + 1, merit])
        owner = np.tile(np.arange(len(wanted)), 2)
        return self._best(owner, np.concatenate([wanted, caps - wanted]), worth, matings, matings)

    def _best(
        self, owner: Integers, most: Integers, worth: Floats, fewest: float, matings: float
    ) -> Integers | None:
        """Each candidate's matings, from lots that each have an owner, a size and a worth per mating."""
        sires, dams = np.nonzero(self.allowed & (self.sex == 0)[:, None])
        lots, flows = np.arange(len(owner)), len(owner) + np.arange(len(sires))
        cells = np.concatenate([self.kind[owner], sires, dams]), np.concatenate([lots, flows, flows])
        signs = np.repeat([1, -1], [len(lots), 2 * len(flows)])
        balance = sparse.csr_matrix((signs, cells), (len(self.sex), len(lots) + len(flows)))
        is_flow = np.repeat([0.0, 1.0], [len(lots), len(flows)])
        found = milp(
            -np.pad(worth, (0, len(flows))),
            constraints=[LinearConstraint(balance, 0, 0), LinearConstraint(is_flow[None], fewest, matings)],
            integrality=np.ones(len(is_flow)),
            bounds=Bounds(0, np.pad(most.astype(float), (0, len(flows)), constant_values=np.inf)),
            options={"mip_rel_gap": 0},
        )
        return np.bincount(owner, np.rint(found.x[lots])).astype(int) if found.success else None
