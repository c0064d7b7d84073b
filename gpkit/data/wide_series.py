"""Reshaping repeated measurements from a wide table, with a column for each time, to a row for each time."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpkit.data.labels import repeated, texts
from gpkit.data.records import AnimalTable
from gpkit.data.table import Table
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

TIME = "time"
NUMBERED = re.compile(r"(.*?)((?:^-)?[0-9]+(?:[.,][0-9]+)?)(\D*)")
FEWEST_TIMES = 3


def as_long(animals: AnimalTable, trait: str, columns: Sequence[str]) -> tuple[AnimalTable, str]:
    """The table with a row for each individual and time, and the name of its column of times."""
    table = animals.table
    timed = _named(table, columns) if columns else _found(table, animals.id_column, trait)
    times = np.array(list(timed.values()))
    if animals.id_column in timed:
        raise InputError(f"{animals.id_column} is the column of IDs, and cannot be in --times.")
    if (twice := repeated(animals.ids)).any():
        raise InputError(
            f"{table.source} has a column for each time, but several rows of {some(animals.ids[twice], 3)}. "
            "Keep one row for each individual, or name a column of times with --time."
        )
    log.info("%s has the times %s.", table.source, some((f"{c} = {t:.10g}" for c, t in timed.items()), 40))
    # A code that --missing gives for the trait holds in each of its columns.
    scoped = [code.rpartition("=") for code in table.missing]
    codes = [
        f"{name}={code}" for of, _, code in scoped if of.casefold() == trait.casefold() for name in timed
    ]
    values = np.column_stack(
        [replace(table, missing=(*table.missing, *codes)).numbers(name) for name in timed]
    )
    clock = TIME if trait.casefold() != TIME else f"{TIME}s"
    taken = {name.casefold() for name in (*timed, trait, clock)}
    kept = [place for place, name in enumerate(table.names) if name.casefold() not in taken]
    rows = np.repeat(np.arange(len(table)), len(times))
    mark = "," if table.decimal_comma else "."
    added = [
        texts("" if np.isnan(number) else f"{number:.17e}".replace(".", mark) for number in numbers)
        for numbers in (np.tile(times, len(table)), values.ravel())
    ]
    long = replace(
        table,
        names=(*(table.names[place] for place in kept), clock, trait),
        cells=np.column_stack([table.cells[:, kept][rows], *added]),
        lines=table.lines[rows],
    )
    return replace(animals, table=long, ids=animals.ids[rows]), clock


def _time(text: str) -> float:
    return float(text.replace(",", "."))


def _named(table: Table, columns: Sequence[str]) -> dict[str, float]:
    """The times of columns that are given as COLUMN=TIME, or whose names hold one number."""
    timed = {}
    for item in columns:
        name, _, written = (item, "", "") if table.has(item) else item.partition("=")
        name = table.spelled(name.strip())
        found = NUMBERED.fullmatch(written.strip() or name)
        if not found or any(map(str.isdigit, found[1])) or (written and found[1] + found[3]) or name in timed:
            raise InputError(f"--times needs one time for the column {name}, as in {name}=28.")
        timed[name] = _time(found[2])
    return timed


def _found(table: Table, id_column: str, trait: str) -> dict[str, float]:
    """The times of the columns whose names differ only in a number, such as w7, w14 and w21."""
    series: dict[tuple[str, str], dict[str, float]] = {}
    for name in table.names:
        if name != id_column and (found := NUMBERED.fullmatch(name)):
            words = (re.sub(r"[\W_]+", "", part).casefold() for part in (found[1], found[3]))
            series.setdefault((next(words), next(words)), {})[name] = _time(found[2])
    of_trait = [key for key in series if re.sub(r"[\W_]+", "", trait).casefold() in "".join(key)]
    candidates = [series[key] for key in of_trait or series]
    long_enough = [timed for timed in candidates if len(timed) >= FEWEST_TIMES]
    if len(long_enough) != 1 or (of_trait and len(candidates) > 1) or table.has(trait):
        raise InputError(
            f"Give --time COLUMN if {table.source} has a row for each individual and time. If it has a "
            "column for each time, name those as in --times birth=0,w7,w14. Its columns are "
            f"{some(table.names, 40)}."
        )
    return long_enough[0]
