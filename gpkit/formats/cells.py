"""Splitting text into rows of cells, which may differ in length."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.labels import texts
from gpkit.numerics.arrays import Flags, Integers, Texts

BLANK_SEPARATED = re.compile(r'"([^"]*)"|([^ \t\r\n]+)')
FORMULA = re.compile(r"'*[-=+@\t\r].", re.DOTALL)
KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exports keep Excel from making 7 of 007
INVISIBLE = "\0\ufeff\u200b\u2060"


@dataclass(frozen=True)
class Ragged:
    """Rows as spans of one flat array, since millions of small lists take far more time and memory."""

    cells: Texts
    starts: Integers
    ends: Integers
    lines: Integers

    @classmethod
    def of(cls, text: str, separator: str, first_line: int) -> "Ragged":
        """Split a text into rows from `first_line` on, leaving out the empty ones."""
        flat: list[str] = []
        lines, bounds = [], [0]
        for line, cells in split(text, separator):
            if line >= first_line:
                flat += cells
                lines.append(line)
                bounds.append(len(flat))
        edges = np.array(bounds, int)
        rows = cls(texts(_cleaned(flat, text)), edges[:-1], edges[1:], np.array(lines, int))
        return rows.select(rows.first_filled() < rows.ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> list[str]:
        return self.cells[self.starts[row] : self.ends[row]].tolist()

    @property
    def widths(self) -> Integers:
        return self.ends - self.starts

    def select(self, rows: Flags | slice) -> "Ragged":
        return replace(self, starts=self.starts[rows], ends=self.ends[rows], lines=self.lines[rows])

    def column(self, place: int) -> Texts:
        return self.cells[self.starts + place]

    def first_filled(self) -> Integers:
        """The place in `cells` of each row's first cell that holds something."""
        filled = np.append(np.flatnonzero(self.cells.astype(bool)), len(self.cells))
        return filled[np.searchsorted(filled, self.starts)]

    def used_widths(self) -> Integers:
        """Each row's width up to its last cell that holds something."""
        filled_before = np.append(0, np.cumsum(self.cells.astype(bool)))
        return np.searchsorted(filled_before, filled_before[self.ends]) - self.starts

    def with_header(self, header: list[str]) -> "Ragged":
        """These rows, with `header` in place of the first."""
        cells = np.concatenate([texts(header), self.cells[self.ends[0] :]])
        shift = len(header) - self.ends[0]
        return Ragged(cells, np.append(0, self.starts[1:] + shift), self.ends + shift, self.lines)


def split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line. A blank as separator stands for any run of blanks and tabs."""
    lines = io.StringIO(text, newline=None)
    if separator != " ":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)
    if text.isascii() and '"' not in text:  # five times as fast
        return enumerate(map(str.split, lines), 1)
    return enumerate(([*map("".join, BLANK_SEPARATED.findall(line))] for line in lines), 1)


def unescaped(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _cleaned(cells: Iterable[str], text: str) -> Iterable[str]:
    """The cells without padding and spreadsheets' escapes. Each step runs only if the text needs it."""
    if any(mark in text for mark in INVISIBLE):
        cells = (cell.strip().strip(INVISIBLE) for cell in cells)
    cells = map(str.strip, cells)
    if '="' in text:
        cells = (match[1] if (match := KEPT_AS_TEXT.fullmatch(cell)) else cell for cell in cells)
    return map(unescaped, cells) if "'" in text else cells
