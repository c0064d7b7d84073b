"""The first column that R and pandas add to a table, which holds row numbers or else the IDs."""

import re
from collections.abc import Sequence
from shlex import quote

import numpy as np

from gpkit.data.labels import repeated
from gpkit.data.numerals import is_number
from gpkit.numerics.arrays import Texts
from gpkit.runtime.errors import InputError

ROW_NAMES = "row_names"  # what --id calls that column
# R and pandas leave its name empty. Once the table is read and saved again, it has one of the others.
UNNAMED = re.compile(r"|(Unnamed(: |\.\.)0|X|\.\.)(\.[0-9]+)?|X1|index|level_0|[Rr]ow[._]?names?")
VECTOR_NAMES = ("x", "V1", "0")  # what R and pandas call a table's only column, if it has no name
WHOLE_NUMBER = re.compile(r"[0-9]+(\.0)?|[1-9]e\+[0-9]+")  # pandas writes 1.0, and R writes 1e+05.
ROW_NUMBER = re.compile(r"(0|[1-9][0-9]{0,7})(\.[0-9]{1,4})?|[1-9]e\+0[5-7]")  # R calls a copy of row 7 7.1
ID_NAMES = ("id", "iid")
ANIMAL_NAME = re.compile(r"i?id|animal([\W_]?id)?", re.IGNORECASE)
LETTER = re.compile(r"[^\W\d_]")
NO_ID_NAME = re.compile(r"(sire|dam|father|mother|pat|mat|sex|gender)([\W_]?id)?")
FEWEST_REPEATED_IDS = 6


def are_row_names(name: str) -> bool:
    """Whether a leading column of this name was added by R or pandas."""
    return bool(UNNAMED.fullmatch(name))


def look_like_row_numbers(cells: Sequence[str] | Texts) -> bool:
    """Whether the cells may be row numbers. After sorting or filtering, those do not count the rows."""
    return bool(len(cells)) and all(map(ROW_NUMBER.fullmatch, cells))


def counts_rows(cells: Texts) -> bool:
    """Whether the cells count from 1, as in R, or from 0, as in pandas."""
    first = int(cells[0] == "1")
    return cells.tolist() == list(map(str, range(first, first + len(cells))))


def holds_words(cells: Texts) -> bool:
    """Whether some cell is a word. Unlike a number, a word matches no other file's ID by chance."""
    return any(LETTER.search(cell) and cell != "NA" and not is_number(cell) for cell in cells)


def row_number_columns(header: Sequence[str], body: Texts) -> int:
    """How many leading columns hold row numbers, because a later column holds the IDs."""
    count = 0
    while count < len(header) - 1 and are_row_names(header[count]) and look_like_row_numbers(body[:, count]):
        count += 1
    if not count or any(name.casefold() in ID_NAMES for name in header[count:]):
        return count
    name, cells = header[count], body[:, count]
    if ANIMAL_NAME.fullmatch(name):
        return count
    fewest = min(FEWEST_REPEATED_IDS, len(cells)) if counts_rows(body[:, 0]) else len(cells)
    holds_ids = _may_be_ids(name, cells) and holds_words(cells) and len(set(cells)) >= fewest
    return count if holds_ids else count - 1


def refuse_doubtful_ids(source: str, header: Sequence[str], body: Texts, traits: Sequence[str] = ()) -> None:
    """Stop if the first column may hold row numbers while another, which is no trait, could hold the IDs."""
    if not (are_row_names(header[0]) and look_like_row_numbers(body[:, 0])):
        return
    fewest = min(FEWEST_REPEATED_IDS, len(body))  # a column with a few levels is a factor
    rivals = [
        name
        for name, cells in zip(header[1:], body.T[1:], strict=True)
        if name.casefold() not in map(str.casefold, traits)
        and _may_be_ids(name, cells)
        and len(set(cells)) >= fewest
    ]
    if rivals:
        raise InputError(
            f"{source}: the numbers in the first column may be row numbers or IDs. Give --id "
            f"{quote(header[0] or ROW_NAMES)} if they are the IDs, or else name the column of IDs with --id."
        )


def headed_list(source: str, rows: list[list[str]], usual_names: Sequence[str]) -> list[list[str]]:
    """A list's rows, with any header from R or pandas either made to label the names' column, or dropped."""
    if len(widths := set(map(len, rows[1:]))) != 1 or (width := widths.pop()) < 2:
        return rows
    header = rows[0]
    if len(header) not in (width - 1, width) or (len(header) == width and not are_row_names(header[0])):
        return rows
    body = np.array(rows[1:], object)
    numbered = look_like_row_numbers(body[:, 0])
    if len(header) < width:
        is_header = numbered or header[0] in (*VECTOR_NAMES, *usual_names)
        if not is_header or any(map(is_number, header)) or repeated(body[:, 0]).any():
            return rows
        header = ["", *header]
    elif header[0] and not numbered:  # X1 may be a list's first name
        return rows
    if any(name.casefold() in usual_names for name in header):
        return [header, *rows[1:]]
    is_vector = width == 2 and header[1] in VECTOR_NAMES and _may_be_ids("", body[:, 1])
    if counts_rows(body[:, 0]) and (column := 1 if is_vector else row_number_columns(header, body)):
        return [[*header[:column], "id", *header[column + 1 :]], *rows[1:]]
    if numbered and any(all(map(WHOLE_NUMBER.fullmatch, cells)) for cells in body.T[1:]):
        raise InputError(
            f"{source}: the numbers in the first column may be row numbers or IDs. "
            "Call the column that holds the names id."
        )
    return rows[1:]


def _may_be_ids(name: str, cells: Texts) -> bool:
    """Whether a column holds neither measurements, nor the parents or the sex."""
    measured = (is_number(cell) and not WHOLE_NUMBER.fullmatch(cell) for cell in cells)
    return not NO_ID_NAME.fullmatch(name.casefold()) and not any(measured)
