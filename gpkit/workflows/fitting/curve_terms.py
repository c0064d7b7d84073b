"""Random regression (Schaeffer and Dekkers 1994): the terms of --curve, and the values asked of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.data.labels import repeated, texts
from gpkit.data.records import Records
from gpkit.model.columns import Columns
from gpkit.model.curve_values import at_time, coefficients, parsed_value
from gpkit.model.given import Given
from gpkit.model.spec import Cut, FixedTerm, Levels, ModelSpec, Term, Variable
from gpkit.numerics.arrays import Floats
from gpkit.relationships.catalogue import FAMILY_PARTS
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.fitting.categories import categorical_kinds
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import spelled
from gpkit.workflows.settings import flag

FIXED_DEGREE, RANDOM_DEGREE = 4, 2
CLASSES = 4
FEWEST_IN_A_CLASS = 50  # the fewest records in a default class of the residual
SETTINGS = ("curve_degree", "curve_range", "curve_by", "curve_classes", "curve_breaks")
DATE = re.compile(r"[0-9]{1,4}([-/.])\w{1,9}\1[0-9]|(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]$")
GIVEN_RANGE = re.compile(r"@legendre1\((.+),from=([-+.e0-9]+),to=([-+.e0-9]+)\)$")
GIVEN_BREAK = re.compile(r"@(.+)>=([-+.e0-9]+)(?:,<[-+.e0-9]+)?$")


def refuse_flags_beside_curve(options: RecordOptions) -> None:
    """Refuse the flags that conflict with --curve or need it, before any file is read."""
    if not options.curve:
        if unused := [name for name in SETTINGS if name in options.given]:
            raise InputError(f"{flag(unused[0])} needs --curve COLUMN, the column of the records' times.")
        return
    for name in ("environment", "by_population", "parents"):
        if getattr(options, name):
            raise InputError(f"--curve does not go with {flag(name)}.")
    if len(options.curve_degree) not in (0, 1, 3):
        raise InputError("--curve-degree takes one degree, or the fixed, genetic and permanent ones: 4,2,2.")
    if options.curve_degree[:2] and not all(options.curve_degree[:2]):
        raise InputError("In --curve-degree, only the permanent curve can have the degree 0.")
    span = options.curve_range
    if span and (len(span) != 2 or span[0] >= span[1]):
        raise InputError("--curve-range takes the first and the last time, such as 5,305.")
    if (options.curve_breaks or options.curve_classes) and (options.residual or options.error_variance):
        raise InputError("--residual or --error-variance settles the residual. Drop the curve's classes.")


@dataclass(frozen=True)
class CurveTerms:
    """What --curve adds to a model. Given variances settle its range and its classes."""

    options: RecordOptions
    traits: list[str]
    records: Records
    given: Given | None

    @cached_property
    def column(self) -> str:
        column = spelled(self.options.curve or "", self.records, self.options)
        if column in (*self.traits, self.records.id_column):
            raise InputError(f"--curve takes the column of the records' times, and {column} is not that.")
        if not self.records.id_column:
            raise InputError(f"{self.records.table.source} has no column of IDs for --curve. Give --id.")
        table = self.records.attributes.holding(column)[0].table
        if (cells := table.coded(column)[0]) and all(map(DATE.match, cells)):
            raise InputError(
                f"{column} holds dates, and a curve's time is a number, such as the age or the days in milk. "
                "Add a column of the days since each individual's start, and give it in --curve."
            )
        return column

    def fixed(self, others: Sequence[FixedTerm], population: str | None) -> list[FixedTerm]:
        """The fixed terms of the mean curve, or of one for each population and each level of --curve-by."""
        if any(_has_curve(term, self.column) for term in others):
            return []
        named = [spelled(column, self.records, self.options) for column in self.options.curve_by]
        levels = tuple(map(Variable, dict.fromkeys(filter(None, (population, *named)))))
        curve = FixedTerm((*levels, self._legendre(self._degrees[0])))
        return [FixedTerm(levels), curve] if levels else [curve]

    def random(self, terms: Sequence[Term]) -> list[Term]:
        """The random terms, with curves for each individual's genetic and permanent environmental effects."""
        ids = (self.records.id_column,)
        genetic, permanent = (self._legendre(degree) if degree else None for degree in self._degrees[1:])
        found, has_permanent = [], False
        for term in terms:
            part, basis = term.levels[0], None
            if len(term.levels) == 1 and part.effects[0] == ids:
                if part.relationship in ("", "independent"):
                    basis, has_permanent = permanent, True
                elif part.kind and part.kind.inherited and part.relationship not in FAMILY_PARTS:
                    basis = genetic
            found.append(term._replace(basis=term.basis or basis))
        return found if has_permanent else [*found, Term((Levels.of(*ids),), permanent)]

    def classes(self) -> Cut | None:
        """The residual's classes of times, which by default hold equal numbers of records."""
        options = self.options
        if options.error_variance:
            return None
        if options.curve_breaks:
            breaks = list(options.curve_breaks)
        elif self.given and not options.curve_classes:
            breaks = [start for (start,) in self._given_numbers(GIVEN_BREAK)]
        elif not options.curve_classes and self._has_categories:
            breaks = []
        else:
            fewest = min(int(flags.sum()) for flags in self._recorded)
            count = options.curve_classes or min(CLASSES, fewest // FEWEST_IN_A_CLASS)
            times = np.sort(self._times)
            starts = times[len(times) * np.arange(1, min(count, len(times))) // max(count, 1)]
            breaks = starts[starts > times[0]].tolist()
        return Cut(self.column, tuple(sorted(set(breaks)))) if breaks else None

    @cached_property
    def _has_categories(self) -> bool:
        """Whether a trait has a liability, whose residual variance is 1 at all times."""
        kinds = categorical_kinds(self.options, self.traits, self.records.table)
        if kinds and (measured := [trait for trait in self.traits if trait not in kinds]):
            log.warning(
                "Beside a categorical trait, %s has one residual variance at all times. A run without %s "
                "gives it one for each class of times.",
                some(measured),
                some(kinds),
            )
        return bool(kinds)

    def _given_numbers(self, pattern: re.Pattern[str]) -> list[tuple[float, ...]]:
        """The numbers after the column of times, in each name of a given variance that has this pattern."""
        matches = (pattern.search(name) for _, name, _ in (self.given.rows if self.given else ()))
        of_column = (found for found in matches if found and found[1] == self.column.casefold())
        return [tuple(map(float, found.groups()[1:])) for found in of_column]

    def _legendre(self, degree: int) -> Variable:
        span = self.options.curve_range or next(iter(self._given_numbers(GIVEN_RANGE)), ())
        low, high = span or (None, None)
        return Variable(self.column, "legendre", degree, (low, high))

    @cached_property
    def _recorded(self) -> list[np.ndarray]:
        """The rows that have a record, as a mask for each trait."""
        return [self.records.table.recorded(trait) for trait in self.traits]

    @cached_property
    def _times(self) -> Floats:
        times = self.records.numbers(self.column)[np.any(self._recorded, axis=0)]
        return times[~np.isnan(times)]

    @cached_property
    def _degrees(self) -> tuple[int, ...]:
        """The degrees of the fixed, genetic and permanent curves. Few times lower the default ones."""
        count, asked = len(np.unique(self._times)), self.options.curve_degree
        if count < 3:
            raise InputError(
                f"A curve needs three or more different times, and {self.column} has {count}. "
                "Fit each time as a trait of its own, with --joint."
            )
        if max(asked, default=0) >= count:
            raise InputError(f"{self.column} has {count} times, too few for a curve of degree {max(asked)}.")
        if len(asked) == 3:
            return asked
        degree = asked[0] if asked else min(RANDOM_DEGREE, count - 2)
        return max(min(FIXED_DEGREE, count - 1), degree), degree, degree


def _has_curve(term: FixedTerm, column: str) -> bool:
    return any((variable.column, variable.function) == (column, "legendre") for variable in term.variables)


def with_residual_classes(spec: ModelSpec, columns: Columns) -> Columns:
    """The columns, with one added for each row's residual class if the classes are cut from numbers."""
    if not (cut := spec.residual_cut):
        return columns
    values = columns.numbers(cut.column)
    place = np.where(np.isnan(values), -1, np.digitize(values, cut.breaks))
    return replace(columns, derived={**columns.derived, cut.name: texts([*cut.labels, ""])[place]})


def with_curve_values(spec: ModelSpec, columns: Columns, options: RecordOptions) -> ModelSpec:
    """The model with the values that --at and --value ask for, and with the coefficients of its curves."""
    values = [*map(at_time, dict.fromkeys(options.at)), *map(parsed_value, options.value)]
    if not (bases := spec.inherited_curves):
        if values:
            raise InputError(
                "--at and --value need a genetic curve, without environments or parents. Give --curve "
                "COLUMN, or a term such as (legendre(day, 2) | pedigree(id))."
            )
        return spec
    names = [value.name.casefold() for value in values]
    if (twice := repeated(names)).any():
        raise InputError(f"--value has the name {names[int(twice.argmax())]} twice. Give each its own.")
    degree = max(basis.order or 1 for basis in bases)
    curve = columns.curve(bases[0]._replace(function="legendre", order=degree))
    low, high = curve.span
    if beyond := [value.name for value in values if min(value.times) < low or max(value.times) > high]:
        raise InputError(
            f"The curves run from {bases[0].column} {low:g} to {high:g}, and a polynomial says nothing "
            f"beyond that. Change --at or --value for {some(beyond)}, or widen the range with --curve-range."
        )
    times = columns.numbers(bases[0].column)[columns.recorded]
    first, last = np.nanmin(times), np.nanmax(times)
    if last - first < 0.8 * (high - low):
        log.warning(
            "The records cover only %g to %g of the curves' range, %g to %g. Values extrapolate the rest.",
            *(first, last, low, high),
        )
    return replace(spec, curve_values=(*values, *coefficients(curve)))
