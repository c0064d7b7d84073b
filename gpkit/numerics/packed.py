"""Genotype calls at two bits each, in the layout of a PLINK .bed.

A row is a marker. A byte holds four animals, the first in its lowest bits:
0 = two copies of the counted allele, 1 = missing, 2 = one copy, 3 = none.
The padding at the end of a row may hold anything.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from gpkit.numerics.arrays import Array, Bytes, Flags, Floats, Integers
from gpkit.runtime.budget import in_parallel, spans

MISSING = 3  # the code of no call among unpacked calls, after the counts 0, 1 and 2
ALL_MISSING = 0x55
LOW_BITS = 0x55
BLOCK_BYTES = 2**18  # With this many packed bytes, a block's temporaries stay in the cache.
COMPILED_CALLS = 3e7

CODES_IN_BYTE = (np.arange(256)[:, None] >> np.array([0, 2, 4, 6]) & 3).astype(np.uint8)
CALLS_IN_BYTE = np.array([2, MISSING, 1, 0], np.uint8)[CODES_IN_BYTE]


@dataclass(frozen=True)
class Calls:
    whole: ClassVar[bool] = True  # Calls are whole numbers, and dosages are not.

    packed: Array
    animals: int
    complete: bool = False  # True promises that no call is missing, which saves looking for any.
    ploidy: int = 2  # Only PolyploidDoses have another ploidy.

    @classmethod
    def from_counts(cls, counts: Integers) -> "Calls":
        """Pack a markers x animals array of 0, 1, 2 and MISSING."""
        return cls(codes_of_counts(_pack(counts, padding=2)), counts.shape[1])

    @property
    def markers(self) -> int:
        return len(self.packed)

    @property
    def large(self) -> bool:
        """Whether the calls are worth the time that the compiled loops take to load."""
        return self.markers * self.animals >= COMPILED_CALLS

    def unpack(self, value_of_call: Array | None = None) -> Array:
        """The markers x animals array of calls, or of the values given for 0, 1, 2 and MISSING."""
        table = CALLS_IN_BYTE if value_of_call is None else value_of_call[CALLS_IN_BYTE]
        values = table.take(self.packed, axis=0, mode="wrap")
        return values.reshape(self.markers, 4 * self.packed.shape[1])[:, : self.animals]

    def valued(self, values: Floats | None, kind: type) -> Floats:
        """The markers x animals array of counts, or of each marker's values for them. No call gives 0."""
        if values is None:
            return self.unpack(np.array([0, 1, 2, 0], kind))
        table: Floats = np.zeros((self.markers, MISSING + 1), kind)
        table[:, :MISSING] = values
        return np.take_along_axis(table, self.unpack(), axis=1)

    @property
    def has_fractions(self) -> bool:
        return not self.whole

    def hard_calls(self) -> "Calls":
        """The nearest whole numbers of copies."""
        return self.rounded()

    def rounded(self) -> "Calls":
        """The nearest whole calls, at two bits each."""
        return self

    def rounding_variance(self) -> Floats:
        """For each marker, how far the sum of squares of its tally exceeds that of its genotypes."""
        return np.zeros(self.markers)

    def select_markers(self, markers: Integers | slice) -> "Calls":
        if isinstance(markers, slice):
            return replace(self, packed=self.packed[markers])
        if np.array_equal(markers, np.arange(self.markers)):
            return self
        packed = np.empty((len(markers), self.packed.shape[1]), self.packed.dtype)

        def copy(rows: slice) -> None:
            packed[rows] = self.packed[markers[rows]]

        in_parallel(copy, self._blocks(len(markers)))
        return replace(self, packed=packed)

    def select_animals(self, animals: Integers | slice) -> "Calls":
        """The calls of some animals: a view for a run of them that starts on a byte, and otherwise a copy."""
        chosen = np.arange(*animals.indices(self.animals)) if isinstance(animals, slice) else animals
        first, count = (int(chosen[0]) if len(chosen) else 0), len(chosen)
        width = -(-count // 4)
        if first % 4 == 0 and np.array_equal(chosen, np.arange(first, first + count)):
            return Calls(self.packed[:, first // 4 : first // 4 + width], count, self.complete)
        if self.large:
            from gpkit.numerics.row_loops import gathered

            return Calls(gathered(self, chosen), count, self.complete)
        packed = np.empty((self.markers, width), np.uint8)
        touched, place = np.unique(chosen // 4, return_inverse=True)
        place = 4 * place + chosen % 4

        def repack(rows: slice) -> None:
            codes = CODES_IN_BYTE.take(self.packed[rows].take(touched, axis=1), axis=0, mode="wrap")
            packed[rows] = _pack(codes.reshape(len(codes), -1).take(place, axis=1, mode="wrap"))

        in_parallel(repack, self._blocks())
        return Calls(packed, count, self.complete)

    def realigned(self, source: Integers, swapped: Flags) -> "Calls":
        """The calls at the markers `source`, missing for -1, which count the other allele where `swapped`."""
        if not swapped.any() and (source >= 0).all():
            return self.select_markers(source)
        packed = self.packed[source]
        rows = packed[swapped]
        homozygous = ~(rows ^ rows >> 1) & LOW_BITS
        packed[swapped] = rows ^ homozygous * 3
        packed[source < 0] = ALL_MISSING
        return Calls(packed, self.animals)

    def tally(self, members: Flags | None = None) -> Integers:
        """For each marker, how many of the members have 0, 1 and 2 copies, and no call."""
        if members is None or members.all():
            return self._tally_of_all
        return self._tally(members)

    @cached_property
    def _tally_of_all(self) -> Integers:
        return self._tally(np.ones(self.animals, bool))

    def _tally(self, members: Flags) -> Integers:
        mask, tally = _words(_pack(members[None].astype(np.uint8)))[0], np.empty((self.markers, 4), np.int64)

        def count(rows: slice) -> None:
            words = _words(self.packed[rows])
            if self.large:
                from gpkit.numerics.row_loops import count_bits

                count_bits(words, mask, bits := np.empty((3, len(words)), np.int64))
            else:
                low, high = words & mask, words >> 1 & mask
                bits = np.bitwise_count([low, high, low & high]).sum(axis=2, dtype=np.int64)
            lows, highs, none = bits
            tally[rows].T[:] = none, highs - none, members.sum() - lows - highs + none, lows - none

        in_parallel(count, self._blocks())
        return tally

    def missing_places(self) -> tuple[Integers, Integers]:
        """The marker and the animal of each missing call."""
        if self.complete:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        bits = self._missing_bits().ravel()
        byte = np.flatnonzero(bits != 0)
        hit = np.flatnonzero(CODES_IN_BYTE.take(bits[byte], axis=0).view(bool))
        marker, animal = np.divmod(4 * byte[hit >> 2] + (hit & 3), 4 * self.packed.shape[1])
        real = animal < self.animals
        return marker[real], animal[real]

    def checked(self) -> "Calls":
        """These calls, marked as complete if none is missing."""
        return self.with_tally(self.tally())

    def with_tally(self, tally: Integers) -> "Calls":
        """These calls with their known tally attached, which spares counting it."""
        calls = replace(self, complete=not tally[:, MISSING].any())
        vars(calls)["_tally_of_all"] = tally
        return calls

    def missing_per_animal(self) -> Integers:
        def count(rows: slice) -> Integers:
            block = self.select_markers(rows)
            if not self.large:
                return np.bincount(block.missing_places()[1], minlength=self.animals)
            from gpkit.numerics.row_loops import missing_counts

            return missing_counts(block)

        return sum(in_parallel(count, self._blocks()), np.zeros(self.animals, np.int64))

    def missing_as_counts(self) -> "Calls":
        """Calls of 1 where these are missing, and 0 elsewhere."""
        return Calls(~self._missing_bits(), self.animals, complete=True)

    def heterozygous(self) -> "Calls":
        """Calls of 1 where these are heterozygous, 0 where they are homozygous, and the same missing ones."""
        homozygous = ~(self.packed ^ self.packed >> 1) & LOW_BITS
        return Calls(np.bitwise_or(self.packed, homozygous * 3), self.animals, self.complete)

    def _missing_bits(self) -> Bytes:
        return np.bitwise_and(self.packed & ~(self.packed >> 1), LOW_BITS)

    def _blocks(self, markers: int | None = None) -> list[slice]:
        return spans(
            self.markers if markers is None else markers, BLOCK_BYTES // max(self.packed.shape[1], 1)
        )


def frequencies_of(tally: Array) -> Floats:
    """The frequency of each marker's counted allele, or NaN for a marker without calls."""
    copies = 2 * (tally[:, 0] + tally[:, 1] + tally[:, 2])
    return (tally[:, 1] + 2 * tally[:, 2]) / np.where(copies > 0, copies, np.nan)


def codes_of_counts(packed: Bytes) -> Bytes:
    """The bytes of a .bed, from bytes that each hold four of 0, 1, 2 and MISSING."""
    return np.invert(packed ^ (packed >> 1 & LOW_BITS))


def readonly(array: Array) -> Array:
    """A read-only view, which gives mapped files and copies one type, so that each loop is compiled once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _pack(codes: Integers, padding: int = 0) -> Bytes:
    padded = np.empty((len(codes), -(-codes.shape[1] // 4) * 4), np.uint8)
    padded[:, : codes.shape[1]], padded[:, codes.shape[1] :] = codes, padding
    words = padded.view("<u4")
    words *= np.uint32(0x01041040)  # This gathers the four bytes' low bit pairs in the top byte.
    words >>= 24
    return words.astype(np.uint8)


def _words(packed: Bytes) -> Array:
    padded = np.zeros((len(packed), -(-packed.shape[1] // 8) * 8), np.uint8)
    padded[:, : packed.shape[1]] = packed
    return padded.view("<u8")
