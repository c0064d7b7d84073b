"""Dates in their usual spellings, as day numbers."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from gpkit.data.months import NAMED_DAY, with_english_month
from gpkit.runtime.errors import InputError

TIME_OF_DAY = re.compile(r"[ T][0-9]{1,2}:[0-9]{2}.*$")
MARKS = re.compile(r"[-/.,\s]+|(?<=[0-9])(?=[a-z])|(?<=[a-z])(?=[0-9])")  # SAS writes 05MAR2024
WORDS = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=[0-9])(st|nd|rd|th)\b|(?<=sep)t\b")
WITH_POINTS = re.compile(r"[0-9]+\.")  # A date with points has its day first.
DAY = re.compile(r"[0-9]{1,4}[-/. ]([0-9]{1,2}|[^\W\d_]{3,9}\.?)[-/. ][0-9]{1,4}")
IN_DIGITS = ("%Y %m %d", "%Y %m", "%m %Y")
WITH_MONTH_NAME = (
    "%Y %b %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
    "%d %B %y",
    "%b %d %y",
    "%b %Y",
    "%B %Y",
)
DAY_FIRST = ("%d %m %Y", "%d %m %y")
MONTH_FIRST = ("%m %d %Y", "%m %d %y")


def day_numbers(cells: Sequence[str], where: str) -> list[int | None]:
    """The number of each cell's day, or None for a cell that is no date.

    Whether the day or the month comes first is settled by all together.
    """
    readings = [[_day(cell, order) for cell in cells] for order in (DAY_FIRST, MONTH_FIRST)]
    unread = [days.count(None) for days in readings]
    for cell, first, second in zip(cells, *readings, strict=True):
        if unread[0] == unread[1] and first != second and not WITH_POINTS.match(cell):
            raise InputError(
                f"{where}: '{cell}' may have the day or the month first. Write dates as 2024-03-31."
            )
    return readings[unread[1] < unread[0]]


def years_of_days(cells: Sequence[str], where: str) -> list[int]:
    """The cells' years if all name a day, and otherwise none. A season such as 2010-11 is no day."""
    if not all(len(MARKS.split(cell.lower())) > 2 or (len(cell) == 8 and cell.isdigit()) for cell in cells):
        return []
    days = day_numbers(cells, where)
    if None in days and (days.count(None) < len(days) / 10 or all(map(NAMED_DAY.fullmatch, cells))):
        raise InputError(f"{where}: '{cells[days.index(None)]}' is no known date. Write dates as 2024-03-31.")
    return [] if None in days else [datetime.fromordinal(day).year for day in days if day]


def respelt_days(cells: Iterable[str]) -> list[tuple[str, str]]:
    """Each cell that names an earlier cell's day in another style, paired with that earlier cell."""
    styles = {cell: _style(cell) for cell in cells if DAY.fullmatch(cell)}
    if len(set(styles.values())) < 2:
        return []
    pairs, first = [], dict[int, str]()
    with suppress(InputError):  # where the day may be the month, nothing shows that two cells are one day
        for cell, day in zip(styles, day_numbers(list(styles), ""), strict=True):
            if day and styles[first.setdefault(day, cell)] != styles[cell]:
                pairs.append((cell, first[day]))
    return pairs


def _style(cell: str) -> str:
    """A date's style: what is left without its day, its month and the digits of its year, as in //Y."""
    return re.sub("[0-9]|(?<=[a-z])[a-z]", "", re.sub("[a-z]", "m", re.sub("[0-9]{4}", "Y", cell.lower())))


def _day(cell: str, order: tuple[str, ...]) -> int | None:
    plain = MARKS.sub(" ", WORDS.sub("", with_english_month(TIME_OF_DAY.sub("", cell)).lower())).strip()
    # strptime keeps only five compiled spellings, so trying more for each cell would be slow.
    spellings = WITH_MONTH_NAME if any(map(str.isalpha, plain)) else (*IN_DIGITS, *order)
    for spelling in ("%Y%m%d",) if plain.isdigit() and len(plain) == 8 else spellings:
        with suppress(ValueError):
            return datetime.strptime(plain, spelling).toordinal()
    return None
