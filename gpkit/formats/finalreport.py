"""Illumina's FinalReport: a line for each call, in any order."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.collecting import check_size, collected, in_blocks
from gpkit.data.genotypes import Genotypes
from gpkit.formats import text_loops
from gpkit.formats.dosage_cells import separator_of, unquoted
from gpkit.formats.genotypes import ILLUMINA_CODINGS, Reading
from gpkit.formats.letters import Letters
from gpkit.formats.lines import Lines, decoded, first_line, line_error, lines_of, shown, width_error
from gpkit.formats.marker_rows import MarkerRows
from gpkit.numerics.arrays import Bytes, Integers
from gpkit.numerics.packed import MISSING
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log

BATCH_LINES = 2**13
MOST_SAMPLES_OF_AN_ID = 100
COUNT_IN_HALF = np.array([MISSING, 0, 1, 2, MISSING], np.uint8)


class Grid:
    """Animals x markers at half a byte each, which also tells a missing call from one not yet met."""

    def __init__(self, path: Path) -> None:
        self.path, self.halves = path, np.zeros((0, 0), np.uint8)
        self.samples: dict[tuple[bytes, int], int] = {}  # by ID and how often it came before
        self.filled = 0
        self._loop = text_loops.loop_for(path, text_loops.place_calls)

    def add(self, ids: list[bytes], marker_of: Integers, counts: Bytes) -> None:
        """A second call of an ID at a marker belongs to a second sample."""
        self.filled += len(counts)
        for copy in range(MOST_SAMPLES_OF_AN_ID):
            row = {own: self.samples.setdefault((own, copy), len(self.samples)) for own in dict.fromkeys(ids)}
            self._reserve(len(self.samples), int(marker_of.max()) // 2 + 1)
            self._loop(_places(ids, row), marker_of, counts, self.halves, taken := np.empty(len(ids), bool))
            if not taken.any():
                return
            ids, marker_of, counts = (
                [ids[own] for own in np.flatnonzero(taken)],
                marker_of[taken],
                counts[taken],
            )
        raise InputError(
            f"{self.path} has over {MOST_SAMPLES_OF_AN_ID} calls of {shown(ids[0])} at one marker."
        )

    def rows(self, markers: int) -> Iterator[Bytes]:
        for row in self.halves[: len(self.samples)]:
            yield COUNT_IN_HALF[np.column_stack([row & 15, row >> 4]).ravel()[:markers]]

    def _reserve(self, *needed: int) -> None:
        added = [
            0 if size >= own else own + own // 4 - size
            for size, own in zip(self.halves.shape, needed, strict=True)
        ]
        if any(added):
            animals, width = np.add(self.halves.shape, added).tolist()
            check_size(str(self.path), needed[1], needed[0], animals * width)
            self.halves = np.pad(self.halves, [(0, own) for own in added])


def read_finalreport(path: Path, reading: Reading) -> Genotypes:
    lines = lines_of(path)
    top = _column_names(path, lines)
    separator = separator_of(top)
    header = [unquoted(name).lower() for name in top.split(separator)]
    coding = _coding(path, header, reading.illumina_alleles)
    wanted = [b"snp name", b"sample id" if b"sample id" in header else b"sample name"]
    wanted += [f"allele{own} - {coding}".encode() for own in (1, 2)]
    for name in (own for own in wanted if own not in header):
        raise InputError(f"{path} has no column '{shown(name)}'. Export the report with it.")
    markers, letters, grid = MarkerRows(path, reading.encoding), Letters(path, b"-0N"), Grid(path)
    known: dict[bytes, int] = {}
    while batch := list(islice(lines, BATCH_LINES)):
        column = _columns(path, batch, header, separator)
        names, ids, first, second = (column[own] for own in wanted)
        if not known.keys() >= set(names):
            chromosomes, positions = (column.get(own, repeat(b"0")) for own in (b"chr", b"position"))
            for (number, _), name, chromosome, position in zip(
                batch, names, chromosomes, positions, strict=False
            ):
                if name not in known:
                    known[name] = len(known)
                    markers.add(number, chromosome, name, position, b"0", b"0")
        letters.reserve(len(known))
        if coding == "ab":
            letters.alleles[:, :2] = list(b"AB")
        marker_of = _places(names, known)
        grid.add(ids, marker_of, letters.counts(_pairs(path, batch, first, second), marker_of))
    calls = collected(str(path), in_blocks(grid.rows(len(known))), by_animal=True)
    if absent := calls.markers * calls.animals - grid.filled:
        log.warning(
            "%s has no line for %s calls, which count as missing. Is it cut short?", path, f"{absent:,}"
        )
    animals = decoded(path, [own.strip() for own, _ in grid.samples], reading.encoding)
    return letters.named(markers.genotypes(animals, calls), reading.encoding)


def _column_names(path: Path, lines: Lines) -> bytes:
    line = first_line(path, lines)[1]
    if line.startswith(b"[Header]"):
        line = next((own for _, own in lines if own.startswith(b"[Data]")), b"")
        if not line:
            raise InputError(f"{path} has no line [Data] after its [Header].")
    return first_line(path, lines)[1] if line.startswith(b"[Data]") else line


def _coding(path: Path, header: list[bytes], chosen: str | None) -> str:
    present = [own for own in ILLUMINA_CODINGS if f"allele1 - {own}".encode() in header]
    if not present:
        raise InputError(
            f"{path} has no columns such as 'Allele1 - Top' and 'Allele2 - Top'. Export the report in the "
            "Standard layout, not as a Matrix."
        )
    if chosen and chosen not in present:
        raise InputError(f"--illumina-alleles {chosen}: {path} has only {', '.join(present)}.")
    log.info("Taking the %s alleles of %s", chosen or present[0], path)
    return chosen or present[0]


def _columns(
    path: Path, batch: list[tuple[int, bytes]], header: list[bytes], separator: bytes
) -> dict[bytes, list[bytes]]:
    """One split for the whole batch, since a list for each line would double the time."""
    for number, line in batch:
        if line.count(separator) != len(header) - 1:
            raise width_error(path, number, line.count(separator) + 1, len(header), "columns")
    cells = separator.join([line for _, line in batch]).replace(b'"', b"").split(separator)
    return {name: cells[place :: len(header)] for place, name in enumerate(header)}


def _pairs(path: Path, batch: list[tuple[int, bytes]], *alleles: list[bytes]) -> Bytes:
    for column in alleles:
        for cell in sorted(own for own in set(column) if len(own) != 1):
            raise line_error(
                path, batch[column.index(cell)][0], f"'{shown(cell)}' is not one allele, or - for none"
            )
    return np.column_stack([np.frombuffer(b"".join(column), np.uint8) for column in alleles]).ravel()


def _places(keys: Sequence[Hashable], place: dict[Any, int]) -> Integers:
    return np.fromiter(map(place.__getitem__, keys), np.int32, len(keys))
