"""A, or with a genotyped core H, among any animals of a pedigree."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.sparse_factor import SparseFactor
from gpkit.numerics.sparse_layout import layout_of
from gpkit.relationships.ancestry import Ancestry
from gpkit.relationships.single_step import Core
from gpkit.runtime.budget import fits_in_memory, spans
from gpkit.runtime.progress import step

EXACT_EQUATIONS = 300_000  # beyond these, or beyond these operations, equations are solved by iteration
EXACT_OPERATIONS = 8e12


@dataclass(frozen=True)
class Pedigreed:
    ancestry: Ancestry
    places: Integers  # in the pedigree
    group: Integers  # each animal's population
    core: Core | None = None
    _shared: dict[str, Floats] = field(default_factory=dict, repr=False)  # between selections

    @property
    def name(self) -> str:
        return "single-step" if self.core else "pedigree"

    def __len__(self) -> int:
        return len(self.places)

    def select(self, animals: Integers) -> "Pedigreed":
        return replace(self, places=self.places[animals], group=self.group[animals])

    def matrix(self) -> Floats:
        return self.cross(self)

    def cross(self, other: "Pedigreed") -> Floats:
        if not self.core:
            return self.ancestry.block(self.places, other.places)
        out = np.empty((len(self), len(other)))
        for span in spans(len(other), 2**24 // len(self.ancestry)):
            units = np.zeros((len(self.ancestry), span.stop - span.start))
            units[other.places[span], np.arange(units.shape[1])] = 1
            out[:, span] = self._times_whole(units)[self.places]
        return out

    def times(self, vectors: Floats) -> Floats:
        spread = np.zeros((len(self.ancestry), vectors.shape[1]))
        spread[self.places] = vectors
        return self._times_whole(spread)[self.places]

    def diagonal(self) -> Floats:
        if not self.core:
            return self.ancestry.diagonal[self.places]
        if "diagonal" not in self._shared:
            with step("The diagonal of H"):
                self._shared["diagonal"] = _diagonal_of_h(self.ancestry, self.core)
        return self._shared["diagonal"][self.places]

    def scale(self) -> float:
        members = np.equal.outer(self.group, np.unique(self.group)).astype(float)
        sums = (members * self.times(members)).sum(axis=0)
        return float(self.diagonal().mean() - (sums / members.sum(axis=0)).sum() / len(self))

    def _times_whole(self, vectors: Floats) -> Floats:
        """H = A + A[:, g] A22^-1 (Gw - A22) A22^-1 A[g, :]"""
        out = self.ancestry.times(vectors)
        if core := self.core:
            genotyped = out[core.blended.places]
            out += core.regressed(core.matrix @ (core.a22_inverse @ genotyped) - genotyped)
        return out


def _diagonal_of_h(ancestry: Ancestry, core: Core) -> Floats:
    """From the selected inverse of H^-1.

    Where that is out of reach, A's diagonal serves for the ungenotyped.
    """
    everybody, genotyped = np.arange(len(ancestry)), core.blended.places
    if len(ancestry) <= EXACT_EQUATIONS and core.formed:
        inverse = ancestry.inverse(everybody)[0]
        layout = layout_of(
            abs(inverse) + sparse.eye_array(len(ancestry)), genotyped, np.zeros(len(ancestry), bool)
        )
        if layout.operations < EXACT_OPERATIONS and fits_in_memory(16 * layout.entries):
            return SparseFactor(layout, inverse, [(genotyped, core.addition[0])]).inverse_at(
                everybody, everybody
            )
    diagonal = ancestry.diagonal.copy()
    diagonal[genotyped] = core.blended.diagonal()
    return diagonal
