"""Reads a relationship matrix from a square table with IDs, as R, pandas and spreadsheets write it."""

import re
from pathlib import Path

import numpy as np

from gpkit.data.labels import positions, repeated
from gpkit.data.numerals import is_number, value_of
from gpkit.data.table import MISSING_WORDS
from gpkit.formats.rows import Rows, read_rows
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.errors import InputError, some


def read_labelled(path: Path, encoding: str | None) -> tuple[Texts, Floats]:
    """The IDs and values of a labelled matrix. An empty triangle is returned as zeros above the diagonal."""
    rows = read_rows(path, (), encoding)
    header_rows, label_columns = _margins(rows)
    row_ids = rows.cells[header_rows:, label_columns - 1] if label_columns else None
    column_ids = rows.cells[0, label_columns:] if header_rows else None
    ids = _ids(path, row_ids, column_ids)
    values = np.empty((len(ids), len(ids)))
    for row, cells in enumerate(rows.cells[header_rows:, label_columns:]):
        values[row] = _numbers(cells)
    if column_ids is not None and set(column_ids) == set(ids):
        values = values.take(positions(ids, column_ids), axis=1)
    above = ~np.tri(len(ids), dtype=bool)
    if np.isnan(values[above]).all():
        values[above] = 0
    elif np.isnan(values[above.T]).all():
        values = np.tril(values.T)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"{path}, line {rows.lines[header_rows + row]}: the relationship of {ids[row]} and "
            f"{ids[column]} is not a number. Give every value, or leave one whole triangle empty."
        )
    return ids, values


def _margins(rows: Rows) -> tuple[int, int]:
    """How many rows and columns of labels stand before the square of values, by the table's shape."""
    height, width = rows.cells.shape
    top = rows.cells[0]
    if width == height + 1:  # The table has no header, or two columns of labels, such as FID and IID.
        return (0, 1) if is_number(top[1]) else (1, 2)
    if width == height - 1 or (width == height > 1 and not is_number(top[0])):
        return 1, width - height + 1
    raise InputError(
        f"{rows.source} is not a square table with IDs: it has {height:,} rows of {width:,} cells, and "
        f"starts with {some(top, 3)}. A matrix needs a row and a column for each individual, and the IDs in "
        "its first row, its first column or both."
    )


def _ids(path: Path, of_rows: Texts | None, of_columns: Texts | None) -> Texts:
    """The IDs in the order of the rows. The default labels of R and pandas are no IDs."""
    sides = [labels for labels in (of_rows, of_columns) if labels is not None]
    if len(sides) == 2 and _count_from(sides[0], 1) and set(sides[0]) != set(sides[1]):
        del sides[0]  # R numbers the rows that have no names.
    sides = [labels for labels in sides if not _is_default(labels)]
    if not sides:
        raise InputError(
            f"{path} numbers its rows and columns, and individuals are never matched by position. Write it "
            "with their IDs as the names of its rows and columns."
        )
    ids, others = sides[0], sides[-1]
    if (twice := repeated(ids)).any():
        raise InputError(f"{path} has IDs that occur more than once: {some(dict.fromkeys(ids[twice]))}.")
    if not all(ids):
        raise InputError(f"{path} has a row or a column without an ID.")
    if set(ids) != set(others):
        for row_id, column_id in zip(ids, others, strict=True):
            if _r_name(row_id) != _r_name(column_id):
                raise InputError(
                    f"{path} has the row {row_id} where it has the column {column_id}. Its rows and its "
                    "columns need the same IDs."
                )
    return ids


def _count_from(labels: Texts, first: int, prefix: str = "") -> bool:
    return all(label == f"{prefix}{number}" for number, label in enumerate(labels, first))


def _is_default(labels: Texts) -> bool:
    """Whether the labels are pandas's 0, 1, 2 or R's V1, V2, V3 or X1, X2, X3."""
    return _count_from(labels, 0) or _count_from(labels, 1, "V") or _count_from(labels, 1, "X")


def _r_name(label: str) -> str:
    """The name that R's read.table gives a column: 12-a becomes X12.a."""
    return re.sub(r"\W", ".", label if label[:1].isalpha() else f"X{label}")


def _numbers(cells: Texts) -> Floats:
    """A row's values, with NaN for an empty cell and infinity for text. Either decimal mark is taken."""
    try:
        return cells.astype(float)
    except ValueError:
        return np.array(
            [
                np.nan if cell.casefold() in MISSING_WORDS else value_of(cell, "," if "," in cell else ".")
                for cell in cells
            ]
        )
