"""Delimited text of very many short lines, cut into columns without a Python object for each line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from gpkit.formats import text_loops
from gpkit.formats.lines import line_error, pieces_of, width_error
from gpkit.formats.text_loops import loop_for
from gpkit.numerics.arrays import Array, Bytes, Flags, Integers

LONGEST_CELL = 200
FEW_NAMES = 16
WORD_BYTES = 8


@dataclass(frozen=True)
class CellBlock:
    path: Path
    text: Bytes
    marks: Integers  # the places of all separators and line ends
    first_mark: Integers  # for each row, the mark that comes before its first cell
    lines: Integers
    copy_cells: Callable[..., None]

    def column(self, place: int) -> Array:
        """The cells of one column, as numpy's strings of bytes."""
        starts = self.marks[self.first_mark + place] + 1
        lengths = self.marks[self.first_mark + place + 1] - starts
        if (width := max(lengths.max(), 1)) > LONGEST_CELL:
            complaint = f"a cell has over {LONGEST_CELL} characters, which is the limit"
            raise line_error(self.path, self.lines[lengths.argmax()], complaint)
        width += -width % WORD_BYTES * (width > 1)
        cells = np.zeros((len(starts), width), np.uint8)
        self.copy_cells(self.text, starts, lengths, cells)
        return cells.view(f"S{width}")[:, 0]


def blocks_below(path: Path, header_line: int, separator: bytes, columns: int) -> Iterator[CellBlock]:
    """The rows below the header, without their quotes and without those that hold nothing."""
    cell_marks, copy_cells = (loop_for(path, loop) for loop in (text_loops.cell_marks, text_loops.copy_cells))
    for number, piece in pieces_of(path):
        plain = piece.replace(b'"', b"").replace(b"\r", b"")
        if b" " in plain:
            plain = plain.replace(separator + b" ", separator)
        text = np.frombuffer(b"\n" + plain, np.uint8)
        marks, line_ends = np.empty((2, len(text)), np.int32)
        line_ends = line_ends[: cell_marks(text, separator[0], marks, line_ends)]
        cells, ends = np.diff(line_ends), marks[line_ends]
        lines = number + np.arange(len(cells))
        wanted = (lines > header_line) & (np.diff(ends) > cells)
        for row in np.flatnonzero(wanted & (cells != columns)):
            if plain[ends[row] : ends[row + 1]].strip(separator + b" \t\n"):
                raise width_error(path, lines[row], cells[row], columns, "columns")
        if (kept := wanted & (cells == columns)).any():
            yield CellBlock(path, text, marks, line_ends[:-1][kept], lines[kept], copy_cells)


def _differ(first: Array, second: Array) -> Flags:
    """Which pairs of strings differ. Comparing them as whole words is faster than comparing strings."""
    words = -(-max(first.itemsize, second.itemsize) // WORD_BYTES)
    left, right = (
        np.ascontiguousarray(cells, f"S{words * WORD_BYTES}").view(np.uint64).reshape(-1, words).T
        for cells in (first, second)
    )
    return reduce(np.logical_or, map(np.not_equal, left, right))


class Register:
    """Numbers for names, in the order in which they are first met.

    A sorted report repeats each name in a run, or all names in turn. Only other names are looked up singly.
    """

    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        self._names = np.zeros(0, "S1")  # the first names, in the order of their numbers
        self._settled = False  # the last cells had no new name

    def __len__(self) -> int:
        return len(self.numbers)

    def numbered(self, cells: Array) -> tuple[Integers, Integers]:
        """Each cell's number, and the places of the cells whose names are new."""
        starts = np.flatnonzero(np.append(True, _differ(cells[1:], cells[:-1])))
        names, known = cells if len(starts) == len(cells) else cells[starts], len(self.numbers)
        found, unexpected = np.zeros(len(names), np.int32), np.arange(len(names))
        if len(names) > FEW_NAMES and (first := self.numbers.get(bytes(names[0]))) is not None:
            if first >= len(self._names) and (known > len(self._names) * 9 // 8 or self._settled):
                self._names = np.array(list(self.numbers))
            found[:] = np.arange(first, first + len(names)) % len(self._names)
            unexpected = np.flatnonzero(_differ(self._names[found], names))
        number = self.numbers.setdefault
        found[unexpected] = [number(name, len(self.numbers)) for name in names[unexpected].tolist()]
        new = unexpected[found[unexpected] >= known]
        self._settled = not len(new)
        firsts = new[np.unique(found[new], return_index=True)[1]]
        return found.repeat(np.diff(starts, append=len(cells))), starts[firsts]
