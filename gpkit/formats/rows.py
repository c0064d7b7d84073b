"""The rows of cells in a text file or a sheet, without the titles and notes around the table."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from gpkit.data.labels import repeated
from gpkit.data.numerals import is_number
from gpkit.data.row_names import (
    ANIMAL_NAME,
    ROW_NAMES,
    headed_list,
    holds_words,
    look_like_row_numbers,
    row_number_columns,
)
from gpkit.data.selection import LIST_HEADERS
from gpkit.formats.cells import Ragged, split
from gpkit.formats.comments import without_comments
from gpkit.formats.text import read_text
from gpkit.formats.workbooks import file_and_sheet, is_workbook, read_sheets
from gpkit.numerics.arrays import Integers, Texts
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

SEPARATORS = ("\t", ";", ",", "|", " ")  # a blank stands for any run of blanks and tabs
SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n"])"?[\t;,]*(?=[\r\n])', re.IGNORECASE)  # Excel's hint
COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
# One name, such as 'Sire ID' or 'ID of dam'. PLINK's 'FID ID' is two.
NAME_OF_IDS = re.compile(
    r"(?!#?fid ).+ (id|no|nr|num|number|code|tag|eartag|name)\.?|(id|no\.?|number|name) of .+", re.IGNORECASE
)
SAMPLE_BYTES = 2**20
SAMPLE_ROWS = 200
TITLE_ROWS = 30
MOST_LINES = 30_000_000
MOST_CELLS = 200_000_000
CELL_BYTES = 90


@dataclass(frozen=True)
class Rows:
    """A table's rows of cells. The first row is the header, if the table has one."""

    source: str
    cells: Texts  # rows x columns
    lines: Integers
    separator: str
    row_numbers: Sequence[str] = ()  # `row_numbers` and `commented` are as in Table
    commented: Sequence[tuple[str, int]] = ()


class Layout(NamedTuple):
    named: int  # how many of the expected columns the header has
    separator: str
    line: int  # the header's line


def read_rows(
    path: Path, expected: Iterable[str], encoding: str | None, keep_row_numbers: bool = False
) -> Rows:
    """A table without its titles, comments and row numbers.

    `expected` names columns that help to find the sheet, the separator and the header.
    """
    names = set(map(plain_name, expected)) - {""}
    try:
        text, separators = _content(path, names, encoding)
        layout = _layout(text, separators, names)
        rows = _grid(str(path), text, layout, names)
        return rows if keep_row_numbers else _without_row_numbers(rows, names)
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}. Look for an unclosed quote.") from error


def read_lists(path: Path, encoding: str | None) -> list[list[str]]:
    """The rows of a list, whatever their lengths, without comments and row numbers."""
    try:
        text, separators = _content(path, set(), encoding)
        listed = COMMENT_LINE.sub("", text) if "#" in text else text
        separator = next((mark for mark in separators if mark in listed and mark != "|"), separators[-1])
        refuse_too_large(str(path), text, separator)
        rows = Ragged.of(text, separator, 0)
    except csv.Error as error:
        raise InputError(f"{path} is not a readable list: {error}.") from error
    if "#" in text and len(rows):
        has_header = rows[0][0] != "#" and any(plain_name(cell) in LIST_HEADERS for cell in rows[0][:2])
        rows = without_comments(str(path), text, rows, has_header)
    cells = rows.cells.tolist()
    spans = zip(rows.starts.tolist(), rows.ends.tolist(), strict=True)
    return headed_list(str(path), [cells[start:end] for start, end in spans], LIST_HEADERS)


def plain_name(name: str) -> str:
    """A name in lower case without punctuation, so that Sire ID, sire_id and #sire.id are equal."""
    return re.sub(r"[\W_]", "", name.casefold())


def _content(path: Path, names: set[str], encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The text of a file or sheet, and the separators that it may have."""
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
        example = quote(f"{path}#{best[0]}")
        raise InputError(f"{path} has the sheets {some(sheets, 20)}. Name one, as in {example}.")
    if len(sheets) > 1:
        log.info("Of the sheets of %s, '%s' is read, since it has the columns.", path, best[0])
    return sheets[best[0]]


def _layout(text: str, separators: tuple[str, ...], expected: set[str]) -> Layout:
    """The separator and the first line of the table, below any titles."""
    best: tuple[tuple[Any, ...], Layout] = ((), Layout(0, separators[0], 0))
    header: list[str] = []
    for separator in separators:
        if separator == " ":  # Where another separator keeps Sire ID whole, its words are no names.
            whole = filter(NAME_OF_IDS.fullmatch, map(str.strip, header))
            expected = expected - {plain_name(word) for name in whole for word in name.split()}
        early = islice(split(text[:SAMPLE_BYTES], separator), 50 * SAMPLE_ROWS)
        rows = list(islice((row for row in early if any(map(str.strip, row[1]))), SAMPLE_ROWS))
        widths = Counter(len(cells) for _, cells in reversed(rows))
        width, agreeing = widths.most_common(1)[0] if rows else (0, 0)
        usual = Counter(sum(map(bool, cells)) for _, cells in rows).most_common(1)
        below_names = False
        for place, (line, cells) in enumerate(rows[:TITLE_ROWS]):
            starts_with_mark = cells[0] in (",", ";")  # as in ', id, y' split at blanks
            filled = sum(map(bool, cells[1:] if starts_with_mark else cells))
            named = len(expected.intersection(map(plain_name, cells))) if width > 1 else 0
            if not any(map(is_number, cells)):
                below_names |= filled == width
            elif below_names and named == 1:  # a value such as 'id', in a row of data
                named = 0
            # Spreadsheets pad a title with empty cells. R leaves the first name empty.
            like_header = width > 1 and len(cells) == width and (filled > 1 or (width == 2 and not cells[0]))
            short = len(cells) == width - 1 and _heads_row_names([row for _, row in rows[place:]], text)
            like_header |= short
            # Without a name to go by, a row is a title only if it is much emptier than the usual one.
            full = filled if named else 2 * filled >= usual[0][0]
            sound = named > 0 and (like_header or separator != " ")  # blanks also split Sire ID in two
            plain = named > 0 and cells[0][:1] != "#"  # an old header may be commented out
            regular = agreeing + short if width > 1 else 0
            # Blanks give more cells wherever names and IDs hold some, so they never win by that alone.
            score = (sound, named, like_header, regular, named > 0 and separator != " ", full, plain)
            if score > best[0]:
                best = (score, Layout(named, separator, line))
                header = cells if like_header else []
    return best[1]


def _heads_row_names(rows: list[list[str]], text: str) -> bool:
    """Whether a first row that lacks a cell is the header of R's write.table, and no title."""
    if any(map(is_number, rows[0])):
        return False
    quoted = len(rows[0]) > 1 and text.startswith(f'"{rows[0][0]}"')
    names = [row[0] for row in rows[1:] if row[0][:1] != "#"]
    return (quoted or look_like_row_numbers(names)) and len(set(names)) == len(names)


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


def _grid(source: str, text: str, layout: Layout, expected: set[str]) -> Rows:
    refuse_too_large(source, text, layout.separator)
    rows = every_row = Ragged.of(text, layout.separator, layout.line)
    if "#" in text and len(rows):
        # A # before a row of names, as in #FID, makes no comment of it.
        like_data = any(map(str.isdigit, rows[0][0])) or any(map(is_number, rows[0]))
        rows = without_comments(source, text, rows, has_header=layout.named > 0 or not like_data)
        if layout.named and layout.separator == " " and rows[0][0] == "#":  # as in '# id y'
            rows = rows.with_header(rows[0][1:])
    if not len(rows):
        raise InputError(f"{source} is empty.")
    if layout.separator == " " and len(rows) > 1 and len(rows[0]) > len(rows[1]):
        header = _joined_words(rows[0], expected)
        rows = rows.with_header(header) if len(header) == len(rows[1]) else rows
    if _lacks_first_name(source, rows, layout.separator, quoted=text.startswith('"')):
        rows = rows.with_header(["", *rows[0]])
    used = rows.used_widths()
    width = min(rows.widths[0], used.max())
    fitting = (rows.widths >= width) & (used <= width)
    for row in np.flatnonzero(~fitting).tolist():
        if fitting[row:].any() or not _is_sentence(rows[row]):
            raise InputError(
                f"{source}, line {rows.lines[row]}: {len(rows[row])} cells, but line {rows.lines[0]} has "
                f"{width}. Give every row a cell for each column, NA if it is missing, and quote cells "
                "that hold the separator."
            )
    grid = rows.cells[rows.starts[fitting, None] + np.arange(width)]
    first = next(column for column in range(width) if any(grid[:, column]))  # a sheet may start at B2
    left_out = every_row.select(
        np.isin(every_row.lines, rows.lines, invert=True) & (every_row.widths == width)
    )
    commented = list(zip(left_out.column(first).tolist(), left_out.lines.tolist(), strict=True))
    return Rows(source, grid[:, first:], rows.lines[fitting], layout.separator, commented=commented)


def _joined_words(words: list[str], expected: set[str]) -> list[str]:
    """A header's words, with each expected name of several words, such as Sire ID, in one cell."""
    names, start = [], 0
    while start < len(words):
        lengths = (
            length for length in (3, 2) if plain_name("".join(words[start : start + length])) in expected
        )
        end = start + next(lengths, 1)
        names.append(" ".join(words[start:end]))
        start = end
    return names


def _is_sentence(cells: list[str]) -> bool:
    """Whether a row below the table is a remark, and not a row of data that was cut short."""
    words = " ".join(cells).split()
    return len(cells) == 1 and len(words) > 2 and not is_number(words[-1])


def _lacks_first_name(source: str, rows: Ragged, separator: str, quoted: bool) -> bool:
    """Whether R's write.table wrote the table: it gives the column of row names no cell in the header."""
    header, body = rows[0], rows.select(slice(1, None))
    if not len(body) or (body.widths != len(header) + 1).any() or repeated(names := body.column(0)).any():
        return False
    if quoted and separator != ",":
        return True
    # The cell too many may also come from a separator at the end, or from a decimal comma between commas.
    if not all(header) or any(map(is_number, header)) or not any(body.column(len(header))):
        return False
    if separator == "," and not quoted:
        columns = map(body.column, range(1, len(header) + 1))
        whole = [all(cell.lstrip("-").isdigit() for cell in column) for column in columns]
        if any(map(all, pairwise(whole))):
            return False
    place = next((place for place, name in enumerate(header) if ANIMAL_NAME.fullmatch(name)), None)
    if place is None or (names == (ids := body.column(place + 1))).all():
        return True
    if look_like_row_numbers(names) and (quoted or holds_words(ids)):
        return True
    raise InputError(
        f"{source}, line {body.lines[0]}: {len(header) + 1} cells, but the header lacks a name. If the first "
        f"column holds R's row numbers, start the header with {ROW_NAMES}. If not, name the last column."
    )


def _without_row_numbers(rows: Rows, expected: set[str]) -> Rows:
    """Drop the columns of row numbers, unless the run asks for one or it may hold the IDs."""
    header = rows.cells[0]
    if plain_name(ROW_NAMES) in expected and not header[0]:
        header[0] = ROW_NAMES
    count = row_number_columns(header.tolist(), rows.cells[1:])
    if count := next((place for place in range(count) if plain_name(header[place]) in expected), count):
        log.info("%s starts with row numbers, which are left out.", rows.source)
        return replace(rows, cells=rows.cells[:, count:], row_numbers=rows.cells[1:, count - 1].tolist())
    return rows
