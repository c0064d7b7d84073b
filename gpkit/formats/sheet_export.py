"""A script that prints a workbook's sheets as JSON: for each name, its cells as tab-separated text.

It runs as a process of its own with a limit on memory, since a small workbook can make calamine ask for
any amount, and a refusal ends the process. It imports nothing of gpkit, so that it starts quickly.
"""

import csv
import io
import json
import re
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time
from html import unescape
from typing import Any

FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|([-0 ])')
PADDED_FORMAT = re.compile(f"(?=.*0)(?:{FORMAT_PART.pattern}){{2,40}}")  # such as 0000 or "NL"00-000
# 0" g", 00" kg" and "$"0 show an amount, whose cell is read as its number.
AMOUNT_FORMAT = re.compile(r"[$€£¥ -]*(0+ [^0]+|0[^0]*)")


def sheets(path: str, wanted: str) -> dict[str, str | None]:
    """Each sheet's text by name: only the `wanted` one, or else all visible ones. The others have None."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_path(path)
    texts: dict[str, str | None] = dict.fromkeys(book.sheet_names)
    for sheet in book.sheets_metadata:
        visible = sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        if sheet.name.casefold() == wanted.casefold() or (visible and not wanted):
            texts[sheet.name] = _text(book.get_sheet_by_name(sheet.name), path)
    return texts


def _text(sheet: Any, path: str) -> str:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row, column, shown in _padded_numbers(path, sheet.name):
        rows[row][column] = shown
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in rows[top + 1 : bottom + 1]:  # a merged cell speaks for all its rows
            cells[left : left + 1] = rows[top][left : left + 1]
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_shown, cells) for cells in rows)
    return text.getvalue()


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # all the digits that a spreadsheet shows, and 7 for 7.0
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    # An error, such as #DIV/0!, has its text in `value`. A line break would upset the numbers of the rows.
    return " ".join(str(getattr(value, "value", value)).splitlines())


def _padded_numbers(path: str, sheet: str) -> Iterator[tuple[int, int, str]]:
    """The row, column and shown text of IDs like 007, which are stored as 7. calamine gives no formats."""
    if not path.lower().endswith((".xlsx", ".xlsm")):
        return
    with zipfile.ZipFile(path) as archive:
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    codes = re.findall(r'formatCode="([^"]*)"', styles.decode(errors="replace"))
    if not (padded := set(filter(_shows_id, map(unescape, codes)))):
        return
    from openpyxl import load_workbook

    cells = load_workbook(path, read_only=True, data_only=True)[sheet]
    cells.reset_dimensions()
    for row in cells.iter_rows():
        for cell in row:
            if cell.number_format in padded and type(cell.value) in (int, float) and cell.value % 1 == 0:
                yield cell.row - 1, cell.column - 1, _in_format(int(cell.value), cell.number_format)


def _shows_id(code: str) -> bool:
    return bool(PADDED_FORMAT.fullmatch(code)) and not AMOUNT_FORMAT.fullmatch(re.sub(r'["\\]', "", code))


def _in_format(number: int, code: str) -> str:
    parts = FORMAT_PART.findall(code)
    places = [place for place, (_, _, bare) in enumerate(parts) if bare == "0"]
    digits, shown = str(abs(number)).zfill(len(places)), list(map("".join, parts))
    surplus = len(digits) - len(places)
    for order, place in enumerate(places):
        shown[place] = digits[surplus + order] if order else digits[: surplus + 1]
    return ("-" if number < 0 else "") + "".join(shown)


if __name__ == "__main__":
    workbook, name, memory = sys.argv[1:]
    for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, int(memory))):
        with suppress(ValueError, OSError):  # macOS has no limit on memory
            resource.setrlimit(kind, (most, most))
    json.dump(sheets(workbook, name), sys.stdout)
