"""Stopping a run at records that stand far apart, with a message that names their line and the remedy."""

from collections.abc import Mapping, Sequence
from shlex import quote

import numpy as np

from gpkit.data.outliers import (
    CODE_GAP,
    far_covariates,
    far_in_series,
    far_values,
    in_other_unit,
    is_code,
    zeros_in_series,
)
from gpkit.data.records import Records
from gpkit.data.table import Table
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.errors import InputError, some

TIME_CLASSES = 50
RARE_TIMES = 0.05  # a time that holds more of the records is part of the design


def refuse_far_records(
    records: Records,
    trait: str,
    rows: Integers,
    values: Floats,
    factors: Mapping[str, Integers],
    covariates: Sequence[str],
) -> None:
    """Refuse outlying `values` of a trait, or of its covariates. `factors` numbers the rows' levels."""
    levels, table = list(factors.values()), records.table
    _refuse(table.source, trait, values, table.lines[rows], far_values(values, levels))
    for name, factor in factors.items():
        if (odd := in_other_unit(values, factor)).any():
            raise InputError(
                f"{table.source}, line {table.lines[rows][odd].min()}: in this {name}, {trait} "
                f"may have another unit. It is about {np.median(values[odd]):.4g} there, and "
                f"{np.median(values[~odd]):.4g} elsewhere. Use one unit, or give "
                "--keep-outliers if it is data."
            )
    for name in _covariate_columns(records, covariates, {name.casefold() for name in factors}):
        values = records.numbers(name)[rows]
        if (far := far_covariates(values, levels)).any():
            holding = records.attributes.holding(name)[0]
            line = dict(zip(holding.ids, holding.table.lines, strict=True))
            lines = table.lines[rows] if table.has(name) else np.array([*map(line.get, records.ids[rows])])
            _refuse(holding.table.source, name, values, lines, far)


def refuse_far_weather(source: str, name: str, values: Floats, lines: Integers) -> None:
    """Refuse outliers in an environmental covariate. Even among a few values, a code like 999 stands out."""
    far = far_covariates(values)
    coded = np.array([abs(value) >= 99 and is_code(value) for value in values])
    if len(others := values[~coded]) > 1:
        far |= coded & (np.abs(values - others.mean()) > CODE_GAP * np.ptp(others))
    _refuse(source, name, values, lines, far)


def refuse_far_growth(
    table: Table, trait: str, clock: str, rows: Integers, values: Floats, times: Floats, individual: Integers
) -> None:
    """Refuse outlying times in these rows, and values that are outliers for their time or individual."""
    values, times, lines = values[rows], times[rows], table.lines[rows]
    if (far := far_values(times)).mean() <= RARE_TIMES:
        _refuse(table.source, clock, times, lines, far)
    distinct, period = np.unique(times, return_inverse=True)
    if len(distinct) > TIME_CLASSES:
        period = np.digitize(times, np.linspace(distinct[0], distinct[-1], TIME_CLASSES, endpoint=False))
    period[np.bincount(period)[period] == 1] = -1  # a time of its own does not explain a value
    far = far_values(values, [period])
    far |= far_in_series(values, period, individual[rows])
    far |= zeros_in_series(values, times, individual[rows])
    start = times == distinct[0]
    far[start & (values == 0)] &= bool(values[start].any())  # all may start from nothing
    _refuse(table.source, trait, values, lines, far)


def _covariate_columns(records: Records, terms: Sequence[str], factors: set[str]) -> list[str]:
    """The columns of numbers in terms such as age and sex:age."""
    parts = (part for term in terms for part in ([term] if records.has(term) else term.split(":")))
    names = dict.fromkeys(records.spelled(part) for part in parts if part.casefold() not in factors)
    return list(filter(records.is_numeric, names))


def _refuse(source: str, name: str, values: Floats, lines: Integers, far: Flags) -> None:
    if not far.any():
        return
    first = np.flatnonzero(far)[lines[far].argmin()]
    value, others = values[first], values[~far]
    among = f"of {others.min():.10g} to {others.max():.10g}"
    if others.min() <= value <= others.max():
        among = "in that group or series"
    further = np.unique(lines[far])[1:]
    more = f" Further such values are on the lines {some(further, 3)}." if len(further) else ""
    if is_code(value) or 2 * (values == value).sum() > max(2, far.sum()):
        remedy = f"Give --missing {quote(f'{name}={value:.10g}')} if it stands for a missing value"
    else:
        remedy = "Correct it or its unit, name a code in --missing"
    raise InputError(
        f"{source}, line {lines[first]}: {name} has {value:.10g}, far from its other values {among}.{more} "
        f"{remedy}, or give --keep-outliers if it is data."
    )
