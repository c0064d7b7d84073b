"""The allele doses of polyploids, behind the interface of diploid calls.

An individual stands for all pairs of its alleles at a marker, each of which is a diploid genotype. Its tally
is the shares of the pairs with 0, 1 and 2 copies, and its value under a coding is the mean over the pairs.
So frequencies, heterozygosity and digenic dominance follow from the formulas for diploids.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.numerics.arrays import Array, Flags, Floats
from gpkit.numerics.dosages import Dosages, needs_calls
from gpkit.numerics.packed import MISSING, Calls
from gpkit.runtime.budget import in_parallel

ROUNDING = 1e-5  # float32 does not hold the thirds of a hexaploid exactly


@dataclass(frozen=True)
class PolyploidDoses(Dosages):
    """Polyploid doses. `packed` holds each times 2 / ploidy, so it runs from 0 to 2 as a diploid's does."""

    def doses(self, markers: slice = slice(None)) -> Floats:
        """The copies of the counted allele, as markers x individuals, with NaN for no call."""
        block = self.packed[markers]
        doses = np.where(block == MISSING, np.nan, block.astype(float) * (self.ploidy / 2))
        nearest = np.rint(doses)
        return np.where(np.abs(doses - nearest) < ROUNDING, nearest, doses)

    def pair_shares(self, markers: slice = slice(None)) -> tuple[Floats, Floats, Floats]:
        """The shares of an individual's pairs of alleles that have 0, 1 and 2 copies. No call has none."""
        doses, pairs = self.doses(markers), self.ploidy * (self.ploidy - 1)
        counted, other = np.nan_to_num(doses), np.nan_to_num(self.ploidy - doses)
        return other * (other - 1) / pairs, 2 * counted * other / pairs, counted * (counted - 1) / pairs

    def heterozygosity(self) -> Floats:
        """Each individual's share of pairs of unlike alleles, among its calls."""
        unlike = sum(in_parallel(lambda rows: self.pair_shares(rows)[1].sum(axis=0), self._blocks()))
        return unlike / np.maximum(self.markers - self.missing_per_animal(), 1)

    @property
    def has_fractions(self) -> bool:
        return any((self.doses(rows) % 1 > 0).any() for rows in self._blocks())

    def valued(self, values: Floats | None, kind: type) -> Floats:
        if values is None or np.allclose(np.diff(values, 2), 0):
            return super().valued(values, kind)
        if self.has_fractions:
            raise needs_calls("Dominance")
        block: Floats = np.empty(self.packed.shape, kind)
        for rows in self._blocks():
            shares = zip(self.pair_shares(rows), values[rows].T, strict=True)
            block[rows] = sum(share * value[:, None] for share, value in shares)
        return block

    def hard_calls(self) -> "PolyploidDoses":
        packed = np.empty_like(self.packed)
        for rows in self._blocks():
            packed[rows] = np.nan_to_num(np.rint(self.doses(rows)) * 2 / self.ploidy, nan=MISSING)
        return replace(self, packed=packed)

    def rounded(self) -> Calls:
        """Two-bit calls, of 0 and 2 for the homozygotes, and of 1 for every heterozygote."""

        def classes(rows: slice) -> Array:
            doses = np.rint(self.doses(rows))
            counts = np.where(np.isnan(doses), MISSING, 1 + (doses == self.ploidy) - (doses == 0))
            return Calls.from_counts(counts.astype(np.uint8)).packed

        return Calls(np.concatenate(in_parallel(classes, self._blocks())), self.animals, self.complete)

    def rounding_variance(self) -> Floats:
        """The hypergeometric variance of the copies in a pair, summed over the individuals."""
        return self.tally()[:, 1] * (self.ploidy - 2) / self.ploidy

    def _tally(self, members: Flags) -> Array:
        def count(rows: slice) -> Floats:
            block = self.select_markers(rows).select_animals(np.flatnonzero(members))
            assert isinstance(block, PolyploidDoses)
            return np.column_stack(
                [part.sum(axis=1) for part in (*block.pair_shares(), block.packed == MISSING)]
            )

        return np.concatenate([np.zeros((0, 4)), *in_parallel(count, self._blocks())])


def of_ploidy(calls: Calls, ploidy: int) -> Calls:
    """Calls on the scale from 0 to 2, as the genotypes of individuals of this ploidy."""
    if ploidy == 2:
        return calls
    return PolyploidDoses(
        calls.unpack().astype(np.float32, copy=False), calls.animals, calls.complete, ploidy
    )
