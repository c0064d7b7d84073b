"""From a text file or a sheet to rows of cells, without the titles and notes around the table."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.numerals import is_number
from gpkit.formats.text import read_text
from gpkit.formats.workbooks import file_and_sheet, is_workbook, read_sheets
from gpkit.numerics.arrays import Integers, Texts
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

SEPARATORS = ("\t", ";", ",", "|", " ")  # a blank stands for any run of blanks and tabs
SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n"])"?[\t;,]*(?=[\r\n])', re.IGNORECASE)  # Excel's hint
BLANK_SEPARATED = re.compile(r'"([^"]*)"|([^ \t\r\n]+)')
FORMULA = re.compile(r"'*[-=+@\t\r].", re.DOTALL)
KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exports keep Excel from making 7 of 007
INVISIBLE = "\0\ufeff\u200b\u2060"
SAMPLE_BYTES = 2**20
SAMPLE_ROWS = 200
TITLE_ROWS = 30
MOST_LINES = 30_000_000
MOST_CELLS = 200_000_000
CELL_BYTES = 90


@dataclass(frozen=True)
class Rows:
    """The first is the header, if the table has one."""

    source: str
    cells: Texts  # rows x columns
    lines: Integers
    separator: str


class Layout(NamedTuple):
    named: int  # how many of the expected columns the header has
    separator: str
    line: int  # of the header


def read_rows(path: Path, expected: Iterable[str], encoding: str | None) -> Rows:
    """`expected` names columns that help to find the sheet, the separator and the header."""
    names = set(map(plain_name, expected)) - {""}
    try:
        text, separators = _content(path, names, encoding)
        layout = _layout(text, separators, names)
        return _grid(str(path), text, layout)
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}. Look for an unclosed quote.") from error


def read_lists(path: Path, encoding: str | None) -> list[list[str]]:
    """The rows that hold something, whatever their lengths."""
    try:
        text, separators = _content(path, set(), encoding)
        separator = next((own for own in separators if own in text and own != "|"), separators[-1])
        refuse_too_large(str(path), text, separator)
        rows = (list(_cleaned(cells, text)) for _, cells in _split(text, separator))
        return [cells for cells in rows if any(cells)]
    except csv.Error as error:
        raise InputError(f"{path} is not a readable list: {error}.") from error


def plain_name(name: str) -> str:
    """One spelling for Sire ID, sire_id and #sire.id."""
    return re.sub(r"[\W_]", "", name.casefold())


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _content(path: Path, names: set[str], encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The text, and the separators that it may have."""
    if is_workbook(path):
        return _chosen_sheet(path, names), ("\t",)
    text = read_text(file_and_sheet(path)[0], encoding).removesuffix("\x1a")  # DOS's end of file
    if hint := SEPARATOR_LINE.match(text):
        return text[hint.end() :], (hint[1],)
    return text, SEPARATORS


def _chosen_sheet(path: Path, names: set[str]) -> str:
    sheets = read_sheets(path)
    named = {sheet: _layout(text, ("\t",), names).named for sheet, text in sheets.items()}
    best = [sheet for sheet in sheets if named[sheet] == max(named.values())]
    if len(best) > 1:
        raise InputError(f"{path} has the sheets {some(sheets, 20)}. Name one, as in '{path}#{best[0]}'.")
    if len(sheets) > 1:
        log.info("Of the sheets of %s, '%s' is read, since it has the columns.", path, best[0])
    return sheets[best[0]]


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line."""
    lines = io.StringIO(text, newline=None)
    if separator != " ":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)
    if text.isascii() and '"' not in text:  # five times as fast
        return enumerate(map(str.split, lines), 1)
    return enumerate(([*map("".join, BLANK_SEPARATED.findall(line))] for line in lines), 1)


def _cleaned(cells: Iterable[str], text: str) -> Iterable[str]:
    """Each step is taken only if the text calls for it."""
    if any(mark in text for mark in INVISIBLE):
        cells = (cell.strip().strip(INVISIBLE) for cell in cells)
    cells = map(str.strip, cells)
    if '="' in text:
        cells = (match[1] if (match := KEPT_AS_TEXT.fullmatch(cell)) else cell for cell in cells)
    return map(unescaped, cells) if "'" in text else cells


def _layout(text: str, separators: tuple[str, ...], expected: set[str]) -> Layout:
    best: tuple[tuple[Any, ...], Layout] = ((), Layout(0, separators[0], 0))
    for separator in separators:
        split = islice(_split(text[:SAMPLE_BYTES], separator), 50 * SAMPLE_ROWS)
        rows = list(islice((row for row in split if any(map(str.strip, row[1]))), SAMPLE_ROWS))
        widths = Counter(len(cells) for _, cells in reversed(rows))
        width, agreeing = widths.most_common(1)[0] if rows else (0, 0)
        usual = Counter(sum(map(bool, cells)) for _, cells in rows).most_common(1)
        below_names = False
        for line, cells in rows[:TITLE_ROWS]:
            filled = sum(map(bool, cells))
            named = len(expected.intersection(map(plain_name, cells))) if width > 1 else 0
            if not any(map(is_number, cells)):
                below_names |= filled == width
            elif below_names and named == 1:  # a value such as 'id', in a row of data
                named = 0
            # Spreadsheets pad a title with empty cells. R leaves the first name empty.
            like_header = width > 1 and len(cells) == width and (filled > 1 or (width == 2 and not cells[0]))
            # Without a name to go by, a row is a title only if it is much emptier than the usual one.
            full = filled if named else 2 * filled >= usual[0][0]
            score = (named, like_header, agreeing if width > 1 else 0, full)
            if score > best[0]:
                best = (score, Layout(named, separator, line))
    return best[1]


def refuse_too_large(source: str, text: str, separator: str) -> None:
    lines = max(text.count("\n"), text.count("\r"))
    # Runs of blanks are one separator.
    cells = lines + text.count(separator) - (2 * text.count("  ") if separator == " " else 0)
    if lines > MOST_LINES or cells > MOST_CELLS:
        raise InputError(
            f"{source} has {lines:,} lines and about {cells:,} cells, and gpkit reads up to {MOST_LINES:,} "
            f"and {MOST_CELLS:,}. Leave out the rows and columns that this run does not need."
        )
    if len(text) > SAMPLE_BYTES:
        require_memory(5 * len(text) + CELL_BYTES * (cells + lines), f"Reading {source}")


def _grid(source: str, text: str, layout: Layout) -> Rows:
    refuse_too_large(source, text, layout.separator)
    # One flat list, since millions of small ones would take several times the time and the memory.
    flat: list[str] = []
    numbers, bounds = [], [0]
    for number, listed in _split(text, layout.separator):
        if number >= layout.line:
            flat += listed
            numbers.append(number)
            bounds.append(len(flat))
    cells, lines = texts(_cleaned(flat, text)), np.array(numbers, int)
    del flat, numbers
    starts, ends = np.array(bounds[:-1], int), np.array(bounds[1:], int)
    filled = np.append(0, np.cumsum(cells.astype(bool)))  # before each cell
    kept = filled[ends] > filled[starts]
    if not kept.any():
        raise InputError(f"{source} is empty.")
    starts, ends, lines = starts[kept], ends[kept], lines[kept]
    width = ends[0] - starts[0]
    if layout.separator != "," and text.startswith('"') and set(ends[1:] - starts[1:]) == {width + 1}:
        # R's write.table quotes its names, and gives the column of row names none.
        cells, filled = np.insert(cells, starts[0], ""), np.insert(filled, starts[0], filled[starts[0]])
        starts[1:], ends, width = starts[1:] + 1, ends + 1, width + 1
    used = np.searchsorted(filled, filled[ends]) - starts  # up to the last cell that holds something
    width = min(width, used.max())
    fitting = (ends - starts >= width) & (used <= width)
    for row in np.flatnonzero(~fitting):
        if not _is_note(cells[starts[row] : ends[row]], bool(fitting[row:].any())):
            raise InputError(
                f"{source}, line {lines[row]}: {ends[row] - starts[row]} cells, but line {lines[0]} has "
                f"{width}. Give every row a cell for each column, NA if it is missing, and quote cells "
                "that hold the separator."
            )
    grid = cells[starts[fitting, None] + np.arange(width)]
    first = next(column for column in range(width) if any(grid[:, column]))  # a sheet may start at B2
    return Rows(source, grid[:, first:], lines[fitting], layout.separator)


def _is_note(cells: Texts, within_table: bool) -> bool:
    """A comment, or a sentence below the table. A row that was cut short is neither."""
    words = " ".join(cells).split()
    if re.match(r"#($|[#A-Za-z])", words[0]):
        return True
    return not within_table and len(cells) == 1 and len(words) > 2 and not is_number(words[-1])
