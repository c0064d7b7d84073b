"""Calls that are spelled as two alleles, in files that do not say which one to count."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gpkit.data.collecting import BLOCK_CALLS
from gpkit.data.genotypes import UNKNOWN_ALLELE, Genotypes
from gpkit.formats import text_loops
from gpkit.formats.lines import decoded
from gpkit.formats.marker_rows import without_multiallelic
from gpkit.numerics.arrays import Array, Bytes, Integers
from gpkit.runtime.budget import spans
from gpkit.runtime.errors import InputError, some

MIXED_CODINGS = 0.05  # a larger share of an array's markers with a third allele is no typing error


class Letters:
    """The alleles that each marker has shown so far. An allele is its byte, or a code from 256 on."""

    def __init__(self, path: Path, no_call: bytes, markers: int = 0) -> None:
        self.path, self.alleles = path, np.zeros((markers, 3), np.int32)
        self.codes = {bytes([byte]): byte for byte in range(256)}
        self._markers_met = 0
        self._no_call = np.isin(np.arange(256), [0, *no_call])
        self._loop = text_loops.loop_for(path, text_loops.count_alleles)

    def coded(self, alleles: list[bytes]) -> Integers:
        for allele in sorted(set(alleles).difference(self.codes)):
            self.codes[allele] = len(self.codes)
        return np.fromiter(map(self.codes.__getitem__, alleles), np.int32, len(alleles))

    def reserve(self, markers: int) -> None:
        if markers > len(self.alleles):
            self.alleles = np.pad(self.alleles, ((0, markers), (0, 0)))

    def counts(self, letters: Array, marker_of: Integers) -> Bytes:
        """The copies of the marker's first allele in each call. `letters` holds two alleles for each call."""
        assert len(letters) == 2 * len(marker_of)
        counts = np.empty(len(marker_of), np.uint8)
        self._loop(letters, marker_of, self._no_call, self.alleles, counts)
        return counts

    def counts_of_next_marker(self, letters: Array) -> Bytes:
        """The allele counts of the next marker, in a file that gives all calls of one marker at a time."""
        return self.counts(letters, self.next_marker(len(letters) // 2))

    def next_marker(self, calls: int) -> Integers:
        """The number of the next marker, once for each of its calls."""
        self._markers_met += 1
        self.reserve(self._markers_met)
        return np.full(calls, self._markers_met - 1, np.int32)

    def named(self, genotypes: Genotypes, encoding: str | None, from_array: bool = True) -> Genotypes:
        """The genotypes with their alleles named, counting the allele that is first in the alphabet."""
        calls, alleles = genotypes.calls, self.alleles[: len(genotypes.markers)]
        codes, place = np.unique(alleles[:, :2], return_inverse=True)
        spellings = [UNKNOWN_ALLELE.encode(), *list(self.codes)[1:]]
        names = decoded(self.path, [spellings[code] for code in codes], encoding)
        if "1" in names and not any(name.isalpha() or name in "234" for name in names):
            raise InputError(
                f"{self.path} seems to have the alleles 0 and 1, but 0 is no call in this format. Export it "
                "with letters, or with 1 and 2 as from PLINK's --recode 12."
            )
        first, second = names[place.reshape(-1, 2)].T
        swapped = (alleles[:, 1] > 0) & (second < first)
        for rows in spans(calls.markers, 4 * BLOCK_CALLS // calls.animals):
            block = calls.select_markers(rows)
            block.packed[:] = block.realigned(np.arange(block.markers), swapped[rows]).packed
        counted, other = np.where(swapped, (second, first), (first, second))
        markers, several = replace(genotypes.markers, allele=counted, other_allele=other), alleles[:, 2] > 0
        if from_array and several.sum() > max(MIXED_CODINGS * len(several), 5):
            raise InputError(
                f"{self.path} has more than two alleles at {some(markers.labels()[several], 3)}. It seems to "
                "mix codings such as Top, Forward and AB, or to mark missing calls in an unusual way. "
                "Export all individuals in one coding."
            )
        return without_multiallelic(replace(genotypes, markers=markers), several)
