"""Delimited tables: those that users bring, and the tab-separated ones that gpkit writes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.selection import NameList
from gpkit.data.table import ID_NAMES, NUMBER, Table
from gpkit.formats.text import read_text
from gpkit.runtime.errors import InputError

Columns = Mapping[str, Any]  # arrays or lists of one length
Row = tuple[int, list[str]]  # the line number and the cells

SEPARATORS = ("\t", ";", ",", " ")  # a blank stands for any run of blanks and tabs
SAMPLE_ROWS = 200
TITLE_ROWS = 30
BLANK_SEPARATED = re.compile(r'"([^"]*)"|([^ \t\r\n]+)')
FORMULA = re.compile(r"'*[-=+@\t\r].", re.DOTALL)
QUOTED = '"\t\r\n'
NOT_PLAIN = (*QUOTED, *(f"\0{start}" for start in "\0'-=+@"))  # in cells that are joined by \0


def read_table(
    path: Path, expected: Iterable[str] = (), encoding: str | None = None, missing: Sequence[str] = ()
) -> Table:
    """`expected` names columns that help to find the separator and the header."""
    text = read_text(path, encoding)
    try:
        separator, start = _layout(text, {name.casefold() for name in (*expected, *ID_NAMES)})
        rows = list(_rows(text, separator))[start:]
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}.") from error
    if len(rows) < 2:
        raise InputError(f"{path} needs a row of column names and at least one row of data.")
    (header_line, names), *body = rows
    while not names[-1] and all(not any(cells[len(names) - 1 :]) for _, cells in body):
        names = names[:-1]
    if _has_r_row_names(text, separator, names, body):
        names = ["", *names]
    for line, cells in body:
        if len(cells) == len(names):
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the header on line {header_line} has "
                f"{len(names)}. Give every row a cell for each column, NA if it is missing, and quote cells "
                "that hold the separator."
            )
        del cells[len(names) :]
    body = [row for row in body if row[1] != names]  # the headers of files that were joined
    grid = texts(chain.from_iterable(cells for _, cells in body)).reshape(len(body), len(names))
    names[0] = names[0].removeprefix("#").strip()
    plink_style = names[0].casefold() == "fid" and len(names) > 1 and names[1].casefold() == "iid"
    codes = (*missing, "-9") if plink_style and "na" not in map(str.casefold, missing) else tuple(missing)
    return Table(str(path), tuple(names), grid, np.array([line for line, _ in body]), separator == ";", codes)


def read_names(path: Path, encoding: str | None = None) -> NameList:
    text = read_text(path, encoding)
    separator = next((own for own in SEPARATORS if own in text), " ")
    try:
        return NameList(str(path), [cells for _, cells in _rows(text, separator)])
    except csv.Error as error:
        raise InputError(f"{path} is not a readable list: {error}.") from error


def write_table(path: Path, columns: Columns) -> None:
    rows = chain([map(_cell, columns)], zip(*map(_cells, columns.values()), strict=True))
    with path.open("w", encoding="utf-8", newline="") as file:
        while lines := list(map("\t".join, islice(rows, 2**16))):
            file.write("\n".join(lines) + "\n")


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _cells(column: Any) -> list[str]:
    """A whole column at once where that is possible, since a call for each cell would triple the time."""
    kind = column.dtype.kind if isinstance(column, np.ndarray) else "O"
    if kind == "f":
        return ("%.8g " * len(column) % tuple((column + 0.0).tolist())).replace("nan", "NA").split()
    if kind in "iu":
        return list(map(str, column.tolist()))
    cells = list(column)
    with suppress(TypeError):  # not all are text
        joined = "\0".join(["", *cells, ""])
        if not any(mark in joined for mark in NOT_PLAIN):
            return cells
    return list(map(_cell, cells))


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        return "NA" if np.isnan(value) else f"{value + 0.0:.8g}"
    text = "NA" if value is None or value == "" else str(value)
    if FORMULA.match(text) and not NUMBER.fullmatch(text):
        text = f"'{text}"  # so that a spreadsheet does not run it
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in QUOTED) else text


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Those that are not empty."""
    lines = io.StringIO(text, newline=None)
    rows: Iterable[Row]
    if separator == " ":
        rows = (
            (number, ["".join(cell) for cell in BLANK_SEPARATED.findall(line)])
            for number, line in enumerate(lines, 1)
        )
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [*map(str.strip, cells)]) for cells in reader)
    escapes = "'" in text
    for number, cells in rows:
        if any(cells):
            yield number, list(map(unescaped, cells)) if escapes else cells


def _layout(text: str, expected: set[str]) -> tuple[str, int]:
    """The separator, and how many rows of title stand above the header."""
    best: tuple[tuple[Any, ...], str, int] = ((), ",", 0)
    for separator in SEPARATORS:
        rows = [cells for _, cells in islice(_rows(text[: 2**20], separator), SAMPLE_ROWS)]
        widths = Counter(len(cells) for cells in reversed(rows))
        width, agreeing = widths.most_common(1)[0] if rows else (0, 0)
        for start, cells in enumerate(rows[:TITLE_ROWS]):
            named = len(expected & {cell.removeprefix("#").casefold() for cell in cells}) if width > 1 else 0
            filled = sum(map(bool, cells))
            # Spreadsheets pad a title with empty cells. R leaves the first name empty.
            like_header = width > 1 and len(cells) == width and (filled > 1 or (width == 2 and not cells[0]))
            score = (named, like_header, agreeing if width > 1 else 0, filled if named else 0)
            if score > best[0]:
                best = (score, separator, start)
    return best[1:]


def _has_r_row_names(text: str, separator: str, names: list[str], body: list[Row]) -> bool:
    """R's write.table quotes its names, and gives the column of row names none."""
    return (
        separator != "," and text.startswith('"') and all(len(cells) == len(names) + 1 for _, cells in body)
    )
