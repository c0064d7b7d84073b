"""The calls on one line of a table that spells a polyploid's alleles: AAAG, A/A/A/G, AABB or 0/0/0/1."""

import re

import numpy as np

from gpkit.data.ploidy import ONE_PLOIDY
from gpkit.formats.dosage_cells import Owner
from gpkit.formats.genotypes import Reading
from gpkit.formats.letter_cells import NO_ALLELE, NO_CALL, NO_CALL_LETTERS, SEPARATORS, LetterCells, Pair
from gpkit.formats.letters import Letters
from gpkit.formats.table_layout import Layout
from gpkit.numerics.arrays import Floats
from gpkit.numerics.packed import MISSING

DIGITS = re.compile(rb"[01][/|][01]")


class PolyploidCells(LetterCells):
    """A reader of polyploid calls, as the runs of their first and last allele: AGAA is AAA and G."""

    def __init__(self, letters: Letters, layout: Layout, reading: Reading, by_animal: bool) -> None:
        super().__init__(
            letters, layout.count, layout.separator, reading.missing, self._runs, layout.maker == "illumina"
        )
        self.ploidy, self.by_animal = reading.ploidy or 2, by_animal
        self.in_digits = any(map(DIGITS.match, layout.usual_cells))  # digits name no bases
        self._letter = self._length = np.zeros(0, np.int32)  # each run's letter and length, by its code

    def doses(self, line: int, text: bytes, owner: Owner) -> Floats:
        """The copies of each marker's first allele, or of the allele 1, on the scale from 0 to 2."""
        runs, letters = self.read(line, text, owner), self.letters
        if len(self._letter) < len(letters.codes):
            self._letter, self._length = np.array([(run[0], len(run)) for run in letters.codes], np.int32).T
        alleles, lengths = self._letter[runs], self._length[runs]
        called = alleles[:, 0] > 0
        counted = np.full(self.count, ord("1"))
        if not self.in_digits:
            marker = (
                np.arange(self.count, dtype=np.int32) if self.by_animal else letters.next_marker(self.count)
            )
            letters.counts(alleles.ravel(), marker)
            counted = letters.alleles[marker, 0]
            has_third = called & (lengths.sum(axis=1) < self.ploidy)
            letters.alleles[marker[has_third], 2] = ord("?")
        copies = np.where(alleles == counted[:, None], lengths, 0).sum(axis=1)
        return np.where(called, copies * (2 / self.ploidy), MISSING)

    def _runs(self, call: bytes) -> Pair | None:
        alleles = bytes(sorted(call.translate(None, SEPARATORS)))
        known, unknown = (b"01", b".") if self.in_digits else (b"ABCDGIT", NO_ALLELE)
        if not alleles.translate(None, unknown) or call in NO_CALL_LETTERS:
            return NO_CALL
        may_be_deletion = b"-" in alleles and not self._dash_is_no_call
        if len(alleles) != self.ploidy or alleles.translate(None, known + unknown) or may_be_deletion:
            return None
        if alleles.translate(None, known):  # a part of a call
            return NO_CALL
        first, last = (alleles.count(allele) for allele in (alleles[0], alleles[-1]))
        return alleles[: min(first, self.ploidy - 1)], alleles[-1:] * (last if last < self.ploidy else 1)

    def _complaint(self, call: bytes) -> str:
        example = "/".join("0" * (self.ploidy - 1) + "1") if self.in_digits else "A" * (self.ploidy - 1) + "G"
        return (
            f"is not a call of {self.ploidy} alleles, such as {example}. Correct it or --ploidy. {ONE_PLOIDY}"
        )
