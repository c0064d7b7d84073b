"""Writing an Excel workbook in which text stays text: 007 keeps its zeros, and =A1 is never a formula."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.formats.delimited import Columns

MOST_ROWS, MOST_COLUMNS = 2**20 - 1, 2**14  # what a sheet holds below its header
# XML cannot hold control characters. Excel writes them as _x0001_, so text of that form needs an escape too.
ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
SAMPLED_ROWS, WIDEST = 200, 40


def fits_a_sheet(table: Columns) -> bool:
    return len(table) <= MOST_COLUMNS and max(map(len, table.values()), default=0) <= MOST_ROWS


def write_workbook(path: Path, sheets: Mapping[str, Columns]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    def cell(sheet: Any, value: Any, font: Any = None) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or value == "" or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, float):
            return float(f"{value:.8g}")
        if isinstance(value, int):
            return value
        text = WriteOnlyCell(sheet, ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value)))
        text.data_type, text.number_format = "s", "@"
        if font:
            text.font = font
        return text

    book = Workbook(write_only=True)
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "B2"
        for number, (title, cells) in enumerate(table.items(), 1):
            lengths = [len(text) for text in (title, *cells[:SAMPLED_ROWS]) if isinstance(text, str)]
            sheet.column_dimensions[get_column_letter(number)].width = min(max(*lengths, 9) + 4, WIDEST)
        rows = max(map(len, table.values()))
        sheet.auto_filter.ref = f"A1:{get_column_letter(len(table))}{rows + 1}"
        sheet.append([cell(sheet, title, Font(bold=True)) for title in table])
        for row in zip(*table.values(), strict=True):
            sheet.append([cell(sheet, value) for value in row])
    book.save(path)
