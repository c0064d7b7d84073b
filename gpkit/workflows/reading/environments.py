"""A trial's environments: those that several columns name together, and the covariates that relate them."""

import re
from collections.abc import Sequence

import numpy as np

from gpkit.data.far_records import refuse_far_weather
from gpkit.data.labels import among, levels_of, positions
from gpkit.data.records import TOTAL
from gpkit.data.table import Table
from gpkit.formats.delimited import read_table
from gpkit.formats.rows import plain_name
from gpkit.model.columns import Columns, Weather
from gpkit.model.observations import combined
from gpkit.model.spec import ModelSpec, Variable
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.prediction.reaction_norms import ReactionNorm
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import PredictOptions, RecordOptions
from gpkit.workflows.run import Run

FAR = 3  # standard deviations from the tested environments' mean, beyond which a covariate gets a warning
SAME = 0.01  # two tables of one environment's weather may differ by this many standard deviations of rounding
LABELS = ("year", "season", "id", "no", "number", "code", "trial")  # numbers that are no covariates


def parts_of(column: str) -> list[str]:
    """The columns that location:year or location,year names."""
    return [part.strip() for part in re.split("[:,]", column)]


def with_joined_column(table: Table, column: str) -> tuple[Table, str]:
    """The table with a joined column such as location:year added, and that column's name."""
    parts = parts_of(column)
    if table.has(column) or len(parts) == 1:
        return table, column
    name = ":".join(map(table.spelled, parts))
    if table.has(name):
        return table, name
    levels, codes = combined(list(map(table.labels, parts)))
    return table.with_column(name, np.append(levels, "")[codes]), name


def read_weather(options: RecordOptions, run: Run) -> Table | None:
    """Read --weather. Unless the model names its covariates, --similarity is set to all its numbers."""
    in_formula = "similarity" in (options.formula or "").casefold()
    if (options.similarity or (options.weather and not in_formula)) and not options.environment:
        flag = "--similarity" if options.similarity else "--weather"
        raise InputError(f"{flag} needs --environment COLUMN.")
    if not options.weather:
        return None
    keys = parts_of(options.environment or "")
    wanted = [*filter(None, keys), *options.similarity]
    table = read_table(run.reads(options.weather), wanted, options.encoding, options.missing)
    if not (options.similarity or in_formula):
        taken = {name.casefold() for name in (*keys, options.environment or "")}
        others = [name for name in table.names if name.casefold() not in taken]
        options.similarity = tuple(name for name in others if _is_covariate(table, name))
        if not options.similarity:
            raise InputError(f"{table.source} has no column of numbers, such as rain, beside {some(keys)}.")
    return table


def _is_covariate(table: Table, column: str) -> bool:
    """Whether a column holds measurements. A few mistyped cells are allowed, so that they get reported."""
    cells = table.coded(column)[0]
    counts_rows = table.text(column).tolist() == [str(row + 1) for row in range(len(table))]
    if counts_rows or plain_name(column) in LABELS:
        return False
    return 2 * sum(any(map(str.isdigit, cell)) and not cell[:1].isalpha() for cell in cells) > len(cells)


def weather_of(
    specs: Sequence[ModelSpec], columns: Columns, table: Table | None, options: RecordOptions
) -> dict[Variable, Weather]:
    """The covariates of each similarity(), from the table of --weather or else from the records."""
    wanted = dict.fromkeys(
        variable for spec in specs for term in spec.random for variable in term.similarities
    )
    table = table or columns.records.table
    return {variable: _weather(variable, columns, table, options.keep_outliers) for variable in wanted}


def _weather(variable: Variable, columns: Columns, table: Table, keep_outliers: bool) -> Weather:
    tested = levels_of(columns.labels(variable.column)[columns.recorded])[0]
    labels, values, lines = _covariates(table, variable.column, variable.by, tested)
    if len(lacking := tested[~among(tested, labels)]):
        raise InputError(
            f"{table.source} has no row for the {variable.column} {some(lacking)}. "
            f"It has {some(labels, 12)}. Give each environment of the records its covariates."
        )
    rows = positions(tested, labels)
    for name, cells in zip(variable.by, values[rows].T, strict=True):
        if not np.ptp(cells) > 1e-12 * np.abs(cells).max():
            raise InputError(
                f"{name} is the same in every tested {variable.column}, so it relates none. Name the other "
                "covariates with --similarity, or in similarity()."
            )
        if not keep_outliers:
            refuse_far_weather(table.source, name, cells, lines[rows])
    means, scales = values[rows].mean(axis=0), values[rows].std(axis=0, ddof=1) * np.sqrt(len(variable.by))
    weather = Weather(labels, (values - means) / scales, means, scales)
    _report_untested(labels[~among(labels, tested)], weather, variable.by)
    return weather


def new_weather(norms: Sequence[ReactionNorm], options: PredictOptions, run: Run) -> list[Weather]:
    """The weather of the new environments in predict's --weather, for each reaction norm."""
    assert options.weather
    wanted = [name for norm in norms for name in (*parts_of(norm.column), *norm.covariates)]
    table = read_table(run.reads(options.weather), wanted, options.encoding, options.missing)
    found = []
    for _, column, covariates, known in norms:
        labels, values, lines = _covariates(table, column, covariates, known.labels)
        values, is_known = (values - known.means) / known.scales, among(labels, known.labels)
        differs = np.abs(values[is_known] - known.of(labels[is_known])).max(axis=1) > SAME
        for row in np.flatnonzero(is_known)[differs][:1]:
            raise InputError(
                f"{table.source}, line {lines[row]}: {labels[row]} has other covariates in the model. "
                "Use the units of the fit, or give the environment a new name."
            )
        if is_known.all():
            raise InputError(f"The model has every {column} of {table.source} already. Drop --weather.")
        found.append(known._replace(labels=labels[~is_known], values=values[~is_known]))
        _report_untested(labels[~is_known], found[-1], covariates)
    return found


def _report_untested(untested: Texts, weather: Weather, covariates: Sequence[str]) -> None:
    if len(untested):
        log.info("Without records, and predicted from %s: %s.", some(covariates), some(untested))
    if (far := (np.abs(weather.of(untested)) * np.sqrt(len(covariates)) > FAR).any(axis=1)).any():
        log.warning(
            "The covariates of %s lie far outside those of the tested environments. Check their units: "
            "the predictions there extend straight lines.",
            some(untested[far]),
        )


def _covariates(
    table: Table, column: str, names: Sequence[str], known: Texts
) -> tuple[Texts, Floats, Integers]:
    """A table's environments, their covariates, and the first line of each. Rows of totals are left out.

    A `known` environment stays, whatever its name.
    """
    keys = [column] if table.has(column) else parts_of(column)
    table, column = with_joined_column(table, column)
    is_total = np.any([[bool(TOTAL.fullmatch(cell)) for cell in table.text(key)] for key in keys], axis=0)
    table = table.select(~is_total | among(table.labels(column), known))
    labels, codes = levels_of(table.labels(column))
    values = np.column_stack([_of_environments(table, name, labels, codes) for name in names])
    return labels, values, table.lines[codes >= 0][np.unique(codes[codes >= 0], return_index=True)[1]]


def _of_environments(table: Table, name: str, labels: Texts, codes: Integers) -> Floats:
    """Each environment's one value of a covariate."""
    numbers, values = table.numbers(name), np.full(len(labels), np.nan)
    rows = np.flatnonzero((codes >= 0) & ~np.isnan(numbers))
    values[codes[rows[::-1]]] = numbers[rows[::-1]]
    for row in rows[numbers[rows] != values[codes[rows]]][:1]:
        raise InputError(
            f"{table.source}, line {table.lines[row]}: {labels[codes[row]]} has {name} {numbers[row]:g} here "
            f"and {values[codes[row]]:g} above. Give each environment one value, such as the season's mean."
        )
    if np.isnan(values).any():
        raise InputError(
            f"{table.source} has no {name} for {some(labels[np.isnan(values)])}. Fill it in, or leave "
            "that covariate out of --similarity."
        )
    return values
