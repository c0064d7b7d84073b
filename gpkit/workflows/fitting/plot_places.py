"""The checks that each plot of a field has a place, and has it to itself."""

from itertools import permutations

import numpy as np

from gpkit.data.labels import repeated
from gpkit.model.columns import Columns
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec, Term, has
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log


def check_places(trait: Observations, spec: ModelSpec, columns: Columns) -> None:
    """Check the plots' places in a field.

    --field and a correlated residual need one record at each place. A term allows samples of one plot.
    """
    table = columns.records.table
    terms = {(term.classes, *term.axes): term for term in spec.random if len(term.axes) == 2}
    for term in dict.fromkeys(filter(None, (spec.correlated_residual, *terms.values()))):
        if not has(term, trait.trait):
            continue
        names, places = _places(term, columns)
        places, lines = places[trait.rows], table.lines[trait.rows]
        flag = {spec.correlated_residual: "--residual", spec.chosen_field: "--field"}.get(term)
        lacking = np.isnan(places.sum(axis=1))
        refused = lacking & bool(flag)
        if term == spec.chosen_field and term.classes:
            refused &= np.isin(places[:, 0], places[~lacking, 0])
            if (unplaced := lacking & ~refused).any():
                fields = some(dict.fromkeys(columns.labels(term.classes)[trait.rows[unplaced]]))
                log.warning(
                    "No plot of %s has a %s, so no trend is fitted there.", fields, " and a ".join(term.axes)
                )
        if refused.any():
            raise InputError(
                f"{table.source}, line {lines[refused].min()}: {flag} needs its {' and '.join(names)}."
            )
        _warn_of_plot_numbers(names, places[~lacking], term)
        if not flag:  # only different entries cannot be on one plot
            first = np.unique(np.column_stack([places, trait.animal]), axis=0, return_index=True)[1]
            places, lines, lacking = places[first], lines[first], lacking[first]
        if (shared := repeated(map(tuple, places.tolist())) & ~lacking).any():
            one, other = np.sort(lines[(places == places[shared][0]).all(axis=1)])[:2]
            remedy = "give --environment" + f" {spec.environment}:FIELD" * bool(spec.environment)
            remedy += ", or write FIELD:ar1(col):ar1(row)" * (flag == "--residual")
            message = (
                f"{table.source}, lines {one} and {other}: two plots have the same {' and '.join(names)}. "
                f"Correct one. If they are in different fields, {remedy}."
            )
            if flag:
                raise InputError(message)
            log.warning("%s As it is, they share their trend.", message)


def _warn_of_plot_numbers(names: list[str], places: Floats, term: Term) -> None:
    """Warn if an axis seems to hold plot numbers, which would leave no neighbours between strips."""
    fields = [index for index, name in enumerate(names) if name not in term.axes]
    for axis, other in permutations(map(names.index, term.axes)):
        distinct, strips = (len(np.unique(places[:, [*fields, each]], axis=0)) for each in (axis, other))
        several = strips > len(np.unique(places[:, fields], axis=0))
        if distinct == len(places) > 2 * strips and several and not (places[:, axis] % 1).any():
            log.warning(
                "No two plots have the same %s. If it is the plot's number, give in its place the position "
                "within the %s, counted from the same side in each.",
                names[axis],
                names[other],
            )


def _places(term: Term, columns: Columns) -> tuple[list[str], Floats]:
    """The columns that place a plot, with any field first, and each row's numbers in them."""
    names = [*filter(None, [term.classes]), *(column for part in term.levels for column in part.columns)]
    cells = [
        columns.numbers(name)
        if name in term.axes
        else np.where((codes := columns.coded(name)[1]) < 0, np.nan, codes)
        for name in names
    ]
    return names, np.column_stack(cells)
