"""A line's worth of dosages, whatever format it is in."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpkit.formats import text_loops
from gpkit.formats.lines import line_error, shown, width_error
from gpkit.numerics.arrays import Floats
from gpkit.numerics.packed import MISSING

MISSING_WORDS = (b"", b".", b"-", b"na", b"nan", b"n/a", b"#n/a")
SLACK = 0.01  # imputation programs round, and so write 2.001


class DosageCells:
    def __init__(self, path: Path, count: int, separator: bytes, missing: tuple[str, ...] = ()) -> None:
        self.path, self.count, self.separator = path, count, separator
        self.lowest = 0  # -1 for the coding -1, 0, 1
        codes = {code.lower().encode() for code in missing} - {b"0", b"1", b"2"}  # those are for the records
        self.missing = {*MISSING_WORDS, *codes}
        self._loop = text_loops.loop_for(path, text_loops.dosages)

    def split(self, text: bytes, most: int = -1) -> list[bytes]:
        return split_cells(text, self.separator, most)

    def number(self, cell: bytes) -> float | None:
        """None for a missing one, and NaN for text."""
        cell = unquoted(cell).lower()
        if cell in self.missing:
            return None
        try:
            return float(cell.replace(b",", b"."))
        except ValueError:
            return np.nan

    def read(self, line: int, text: bytes, owner: Callable[[int], str], field: int = -1) -> Floats:
        """`owner` names the marker and the animal of a cell."""
        row = np.empty(self.count, np.float32)
        found, unusual = self._loop(text, self.separator[0], field, self.lowest, row)
        if found != self.count:
            raise width_error(self.path, line, found, self.count, "genotypes")
        if unusual:
            cells = self.split(text)
            for place in np.flatnonzero(row == text_loops.UNUSUAL).tolist():
                cell = cells[place] if field < 0 else cells[place].split(b":")[field]
                value = self.number(cell) if field < 0 or b"," not in cell else np.nan
                if value is not None and not -SLACK <= value - self.lowest <= 2 + SLACK:
                    remedy = (
                        f", or give --missing={shown(cell)} if it stands for no call" if field < 0 else ""
                    )
                    complaint = f"is not a dosage from {self.lowest} to {self.lowest + 2}. Correct it{remedy}"
                    raise line_error(self.path, line, f"'{shown(cell)}' at {owner(place)} {complaint}")
                row[place] = MISSING if value is None else min(max(value - self.lowest, 0), 2)
        return row


def split_cells(text: bytes, separator: bytes, most: int = -1) -> list[bytes]:
    """A blank stands for any run of blanks and tabs."""
    if separator != b" ":
        return text.split(separator, most)
    return re.split(rb"[ \t]+", text.strip(b" \t"), maxsplit=max(most, 0))


def separator_of(line: bytes) -> bytes:
    return next((own for own in (b"\t", b";", b",") if own in line.strip()), b" ")


def unquoted(cell: bytes) -> bytes:
    return cell.strip().strip(b'"')
