"""The first rows of a saved table, as a block of a page."""

from collections.abc import Mapping

import numpy as np

from gpkit.data.labels import levels_of
from gpkit.data.table import Table
from gpkit.numerics.arrays import Floats
from gpkit.reports.blocks import MOST_PANELS, Entry, Grid, figure, signed_like

VALUE = "value"  # the format with a sign, and the decimals that give the largest value three digits
HEADERS = {"contribution": "share", "change_sd": "change", "parent1": "parent", "parent2": "parent"}
HEADERS |= {"animals": "individuals"}


def by_population(table: Table | None, most: int | None = MOST_PANELS) -> list[tuple[str, Table]]:
    """Each population's name and rows of the table, by default for as many populations as a page shows."""
    if table is None:
        return []
    if not table.has("population"):
        return [("", table)]
    labels = table.labels("population")
    return [(name, table.select(labels == name)) for name in levels_of(labels)[0][:most]]


def by_trait(table: Table | None, most: int | None = None) -> list[tuple[str, Table]]:
    """Each trait's name and rows of the table, for all traits or for the first `most`."""
    if table is None:
        return []
    traits = table.text("trait")
    return [(trait, table.select(traits == trait)) for trait in list(dict.fromkeys(traits))[:most]]


def listing(title: str, table: Table, patterns: Mapping[str, str], most: int) -> Grid:
    """A table's first rows, in those columns of `patterns` that it has. The pattern '' is for text."""
    first, names = table.select(np.arange(min(most, len(table)))), list(filter(table.has, patterns))
    columns: list[list[Entry | str]] = [
        _entries(first.numbers(name), patterns[name]) if patterns[name] else first.text(name).tolist()
        for name in names
    ]
    if len(table) > most:
        title = f"{title}: {most} of {len(table):,}" if title else f"{most} of {len(table):,}"
    header = [HEADERS.get(name, name.replace("_", " ")) for name in names]
    return Grid(title, header, list(zip(*columns, strict=True)))


def _entries(numbers: Floats, pattern: str) -> list[Entry | str]:
    pattern = signed_like(numbers) if pattern == VALUE else pattern
    return [Entry(figure(number, pattern)) for number in numbers]
