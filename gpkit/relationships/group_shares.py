"""The groups of unknown parents in a .model, so that predict adds their effects as fit does."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpkit.data.labels import among
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import Entry, Reader, Relationship, Writer
from gpkit.relationships.numerator import NumeratorRelationship
from gpkit.relationships.stored_pedigree import described_pedigree, joined_pedigree, read_pedigree
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log

if TYPE_CHECKING:
    from gpkit.relationships.relations import Relations


@dataclass(frozen=True, eq=False)
class GroupShares(Relationship):
    """Unknown-parent groups as stored levels. A new animal's relationships with them are its row of Q."""

    numerator: NumeratorRelationship
    shares: Floats  # levels x groups

    @classmethod
    def of(cls, numerator: NumeratorRelationship) -> "GroupShares":
        if not numerator.groups:
            raise ValueError("its pedigree has no groups")
        return cls(numerator, np.eye(len(numerator.groups.names)))

    @property
    def name(self) -> str:
        return "unknown parents"

    def __len__(self) -> int:
        return len(self.shares)

    def select(self, levels: Integers) -> "GroupShares":
        return replace(self, shares=self.shares[levels])

    def cross(self, other: "GroupShares") -> Floats:
        return self.shares @ other.shares.T

    def diagonal(self) -> Floats:
        return np.square(self.shares).sum(axis=1)

    def populations(self) -> Integers:
        return np.zeros(len(self), np.intp)

    def extended(self, new: "Relations") -> tuple["GroupShares", "GroupShares"]:
        numerator, places, _ = joined_pedigree(self.numerator, np.zeros(0, np.intp), new)
        pedigree, groups = numerator.pedigree, numerator.groups
        placed = (pedigree.parents < 0).any(axis=1) & ~among(pedigree.ids, self.numerator.pedigree.ids)
        if placed.any() and groups and len(groups.names) > 1:
            log.warning(
                "The unknown parents of %s count as of the last group, %s. For another group, add these "
                "individuals to the pedigree of the fit.",
                *(some(pedigree.ids[placed], 3), groups.names[-1]),
            )
        return replace(self, shares=numerator.group_shares(places)), self

    def described(self, writer: Writer) -> Entry:
        return described_pedigree(self.numerator, np.zeros(0, np.intp), writer) | {"type": "parent-groups"}

    @classmethod
    def read(cls, entry: Entry, reader: Reader) -> "GroupShares":
        return cls.of(read_pedigree(entry, reader))
