"""Illumina's FinalReport: a line for each call, in any order."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpkit.data.collecting import check_size, collected, foreseen, in_blocks
from gpkit.data.genotypes import Genotypes
from gpkit.formats import text_loops
from gpkit.formats.cell_blocks import CellBlock, Register, blocks_below
from gpkit.formats.genotype_table import read_genotype_table
from gpkit.formats.genotypes import FORMATS, ILLUMINA_CODINGS, Reading
from gpkit.formats.letters import Letters
from gpkit.formats.lines import (
    Lines,
    decoded,
    first_line,
    from_header,
    line_error,
    separator_of,
    shown,
    unquoted,
)
from gpkit.formats.marker_rows import MarkerRows
from gpkit.numerics.arrays import Array, Bytes, Integers
from gpkit.numerics.packed import MISSING
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log

MOST_SAMPLES_OF_AN_ID = 100
COUNT_IN_HALF = np.array([MISSING, 0, 1, 2, MISSING], np.uint8)


class Grid:
    """Animals x markers at half a byte each, which also tells a missing call from one not yet met."""

    def __init__(self, path: Path) -> None:
        self.path, self.halves = path, np.zeros((0, 0), np.uint8)
        self.samples: dict[tuple[bytes, int], int] = {}  # each sample's row, by ID and copy number
        self.filled = 0
        self._ids, self._first_samples = Register(), np.zeros(0, np.int32)
        self._loop = text_loops.loop_for(path, text_loops.place_calls)

    def add(self, ids: Array, marker_of: Integers, counts: Bytes) -> None:
        """Store some calls. A second call of an ID at a marker belongs to a second sample."""
        self.filled += len(counts)
        require_memory(foreseen(self.filled), f"Reading {self.path}")
        numbers, new = self._ids.numbered(ids)
        if len(new):
            added = np.array([self._sample(name, 0) for name in ids[new].tolist()], np.int32)
            self._first_samples = np.append(self._first_samples, added)
        for copy in range(MOST_SAMPLES_OF_AN_ID):
            if copy:
                animal_of = np.array([self._sample(name, copy) for name in ids.tolist()], np.int32)
            else:
                animal_of = self._first_samples[numbers]
            self._reserve(len(self.samples), int(marker_of.max()) // 2 + 1)
            taken = np.empty(len(ids), bool)
            self._loop(animal_of, marker_of, counts, self.halves, taken)
            if not taken.any():
                return
            ids, marker_of, counts = ids[taken], marker_of[taken], counts[taken]
        raise InputError(
            f"{self.path} has over {MOST_SAMPLES_OF_AN_ID} calls of {shown(ids[0])} at one marker."
        )

    def _sample(self, name: bytes, copy: int) -> int:
        return self.samples.setdefault((name, copy), len(self.samples))

    def rows(self, markers: int) -> Iterator[Bytes]:
        for sample in range(len(self.samples)):
            yield COUNT_IN_HALF[self._of_sample(sample, markers)]

    def _of_sample(self, sample: int, markers: int) -> Bytes:
        row = self.halves[sample]
        return np.column_stack([row & 15, row >> 4]).ravel()[:markers]

    def lacks_only_its_end(self, markers: int, absent: int) -> bool:
        """Whether the absent calls all belong to the last sample, or to the last marker."""
        of_sample = self._of_sample(len(self.samples) - 1, markers)
        of_marker = self.halves[: len(self.samples), (markers - 1) // 2] >> 4 * ((markers - 1) % 2) & 15
        return any(absent == (halves == 0).sum() for halves in (of_sample, of_marker))

    def _reserve(self, *needed: int) -> None:
        added = [
            0 if size >= least else least + least // 4 - size
            for size, least in zip(self.halves.shape, needed, strict=True)
        ]
        if any(added):
            animals, width = np.add(self.halves.shape, added).tolist()
            check_size(str(self.path), needed[1], needed[0], animals * width)
            self.halves = np.pad(self.halves, [(0, more) for more in added])


def read_finalreport(path: Path, reading: Reading) -> Genotypes:
    lines = from_header(path, FORMATS["finalreport"].starts)
    number, top = _column_names(path, lines)
    separator = separator_of(top)
    header = [unquoted(name).lower() for name in top.split(separator)]
    if not any(name.startswith((b"allele1", b"sample id", b"sample name")) for name in header):  # a Matrix
        return read_genotype_table(path, reading)
    coding = _coding(path, header, reading.illumina_alleles)
    wanted = [b"snp name", b"sample id" if b"sample id" in header else b"sample name"]
    wanted[1] = reading.geno_id.lower().encode() if reading.geno_id else wanted[1]
    wanted += [f"allele{copy} - {coding}".encode() for copy in (1, 2)]
    for name in (name for name in wanted if name not in header):
        raise InputError(f"{path} has no column '{shown(name)}'. Export the report with it.")
    markers, letters, grid = MarkerRows(path, reading.encoding), Letters(path, b"-0N"), Grid(path)
    known = Register()
    for block in blocks_below(path, number, separator, len(header)):
        names, ids, *alleles = (block.column(header.index(name)) for name in wanted)
        marker_of = _marker_places(block, header, names, known, markers)
        letters.reserve(len(known))
        if coding == "ab":
            letters.alleles[:, :2] = list(b"AB")
        grid.add(ids, marker_of, letters.counts(_pairs(block, alleles), marker_of))
    calls = collected(str(path), in_blocks(grid.rows(len(known))), by_animal=True)
    if absent := calls.markers * calls.animals - grid.filled:
        if grid.lacks_only_its_end(len(known), absent):
            raise InputError(f"{path} lacks its last {absent:,} lines or more, so it seems to be cut short.")
        log.warning("%s has no line for %s calls, which count as missing.", path, f"{absent:,}")
    animals = decoded(path, [name.strip() for name, _ in grid.samples], reading.encoding)
    return letters.named(markers.genotypes(animals, calls), reading.encoding)


def _column_names(path: Path, lines: Lines) -> tuple[int, bytes]:
    number, line = first_line(path, lines)
    if unquoted(line).startswith(b"[Header]"):
        line = next((text for _, text in lines if unquoted(text).startswith(b"[Data]")), b"")
        if not line:
            raise InputError(f"{path} has no line [Data] after its [Header].")
    return first_line(path, lines) if unquoted(line).startswith(b"[Data]") else (number, line)


def _coding(path: Path, header: list[bytes], chosen: str | None) -> str:
    present = [coding for coding in ILLUMINA_CODINGS if f"allele1 - {coding}".encode() in header]
    if not present:
        raise InputError(
            f"{path} has no columns such as 'Allele1 - Top' and 'Allele2 - Top'. Export the report in the "
            "Standard layout with them, or as a Matrix."
        )
    if chosen and chosen not in present:
        raise InputError(f"--illumina-alleles {chosen}: {path} has only {', '.join(present)}.")
    log.info("Taking the %s alleles of %s", chosen or present[0], path)
    return chosen or present[0]


def _marker_places(
    block: CellBlock, header: list[bytes], names: Array, known: Register, markers: MarkerRows
) -> Integers:
    """The number of each row's marker. A marker met for the first time is added to `markers`."""
    places, new = known.numbered(names)
    if len(new):
        chromosomes, positions = (
            block.column(header.index(title))[new].tolist() if title in header else [b"0"] * len(new)
            for title in (b"chr", b"position")
        )
        for row in zip(block.lines[new].tolist(), chromosomes, names[new].tolist(), positions, strict=True):
            markers.add(*row, b"0", b"0")
    return places


def _pairs(block: CellBlock, alleles: list[Array]) -> Bytes:
    for column in alleles:
        for row in np.flatnonzero(np.strings.str_len(column) != 1)[:1]:
            complaint = f"'{shown(column[row])}' is not one allele, or - for none"
            raise line_error(block.path, block.lines[row], complaint)
    return np.column_stack(alleles).astype("S1").view(np.uint8).ravel()
