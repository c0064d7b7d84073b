"""Rows of records, joined by ID with a table of the animals' attributes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.ids import IdRegister
from gpkit.data.labels import texts
from gpkit.data.row_names import ID_NAMES, ROW_NAMES
from gpkit.data.table import Table, usual_spellings
from gpkit.numerics.arrays import Array, Floats, Texts
from gpkit.runtime.errors import MOST_REPORTED, InputError, did_you_mean, some
from gpkit.runtime.progress import log

TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class AnimalTable:
    """A table whose rows belong to animals."""

    table: Table
    ids: Texts
    id_column: str
    occasions: Array | None = None  # the time or environment of each row, if an animal may have several

    @classmethod
    def of(cls, table: Table, id_column: str | None, traits: Sequence[str] = ()) -> "AnimalTable":
        column = table.id_column(id_column, traits)
        table = _without_totals(table, column)
        ids = table.text(column)
        if (ids == "").any():
            raise table.error(column, "", "is not an ID. Fill it in, or delete the row")
        return cls(table, ids, column)

    def admitted(self, register: IdRegister) -> "AnimalTable":
        """The table with its IDs reconciled with those of the run's other files."""
        table = self.table
        numbers_match = bool(table.row_numbers) and register.knows_any(table.row_numbers)
        is_stranger = (
            numbers_match and self.id_column.casefold() not in ID_NAMES and not register.knows_any(self.ids)
        )
        ids = register.admit(table.source, self.ids, table.lines, self.occasions)
        if is_stranger and np.array_equal(ids, self.ids):
            message = (
                f"{table.source}: no other file has the IDs of the column {self.id_column}, but "
                f"the row names are IDs there. Give --id {ROW_NAMES}, or use the same IDs in all files."
            )
            register.report(InputError(message))
        return replace(self, ids=ids)

    def refuse_ambiguous_ids(self) -> None:
        """Refuse an IID that is in two families, since animals are known by their IID alone."""
        if self.id_column.casefold() != "iid" or not self.table.has("fid"):
            return
        first: dict[str, str] = {}
        for line, animal, family in zip(self.table.lines, self.ids, self.table.text("fid"), strict=True):
            if first.setdefault(animal, family) != family:
                raise InputError(
                    f"{self.table.source}, line {line}: the IID {animal} is in the families {first[animal]} "
                    f"and {family}. Give each individual an IID of its own."
                )


def _without_totals(table: Table, id_column: str) -> Table:
    """Drop last rows that hold a column's sum or mean. The name is not enough: a bull may be Total."""
    ids, animals = table.text(id_column), len(table)
    while animals > 2 and TOTAL.fullmatch(ids[animals - 1]):
        animals -= 1
    for name in table.names if animals < len(table) else ():
        with suppress(InputError):
            values, last = np.split(table.numbers(name), [animals])
            known = values[~np.isnan(values)]
            if len(known) and np.isclose(last[:, None], [known.sum(), known.mean()], rtol=1e-3).any():
                log.info("%s ends with totals, which are left out: %s.", table.source, some(ids[animals:]))
                return table.select(np.arange(animals))
    return table


def _refuse_headings(table: Table, column: str) -> None:
    """Refuse a column that names each group only in its first row, as a sheet for reading does."""
    cells = table.text(column)
    filled = cells[cells != ""]
    if 1 < len(filled) < len(cells) / 2 and cells[0] and (filled[1:] != filled[:-1]).all():
        complaint = (
            "seems to head a group of rows whose cells are empty. Fill in each row, with NA if it is missing"
        )
        table.report(table.error(column, cells[0], complaint))


@dataclass(frozen=True)
class Attributes:
    """The animals' attributes, from one or more tables."""

    tables: tuple[AnimalTable, ...]

    def admitted(self, register: IdRegister) -> "Attributes":
        return Attributes(tuple(animals.admitted(register) for animals in self.tables))

    def has(self, column: str) -> bool:
        return any(animals.table.has(column) for animals in self.tables)

    def labels(self, column: str, ids: Texts) -> Texts:
        """Each animal's label in the column, or '' if no table gives it one."""
        known = self._known(column, numeric=False)
        usual = usual_spellings(known.values())
        for label in [label for label in usual if usual[label] != label][:MOST_REPORTED]:
            message = f"The tables spell one {column} both '{usual[label]}' and '{label}'. Spell it one way."
            self.tables[0].table.report(InputError(message))
        return texts(usual.get(known.get(animal, ""), "") for animal in ids)

    def numbers(self, column: str, ids: Texts) -> Floats:
        known = self._known(column, numeric=True)
        return np.array([known.get(animal, np.nan) for animal in ids], float)

    def holding(self, column: str) -> list[AnimalTable]:
        """The tables that have the column. It is an error if none has."""
        holding = [animals for animals in self.tables if animals.table.has(column)]
        if not self.tables:
            raise InputError(f"No table has the column '{column}'. Give one with --animals.")
        if not holding:
            listed = (
                f"{animals.table.source} has {some(animals.table.names, 40)}" for animals in self.tables
            )
            names = [name for animals in self.tables for name in animals.table.names]
            hint = did_you_mean(column, names)
            if column.casefold() in ID_NAMES:
                hint = f" For the IDs, write {self.tables[0].id_column}."
            raise InputError(f"No table has the column '{column}': {'; '.join(listed)}.{hint}")
        return holding

    def _known(self, column: str, numeric: bool) -> dict[str, str]:
        known: dict[str, str] = {}
        for animals in self.holding(column):
            values: Array = animals.table.numbers(column) if numeric else animals.table.labels(column)
            given = np.flatnonzero(~np.isnan(values) if numeric else values != "")
            rows = zip(given, animals.ids[given], values[given].tolist(), strict=True)
            clashes = [
                (row, value) for row, animal, value in rows if known.setdefault(animal, value) != value
            ]
            for row, value in clashes[:MOST_REPORTED]:
                message = (
                    f"{animals.table.source}, line {animals.table.lines[row]}: individual {animals.ids[row]} "
                    f"has {column} '{value}' here and '{known[animals.ids[row]]}' elsewhere. It can have "
                    "only one."
                )
                animals.table.report(InputError(message))
        return known


@dataclass(frozen=True)
class Records:
    """The table of records. A column that it lacks is taken from the animals' attributes."""

    table: Table
    ids: Texts
    id_column: str
    attributes: Attributes

    @classmethod
    def of(cls, records: AnimalTable, animals: AnimalTable | None = None) -> "Records":
        attributes = Attributes((records, animals) if animals else (records,))
        for animals in attributes.tables:
            animals.refuse_ambiguous_ids()
        return cls(records.table, records.ids, records.id_column, attributes)

    def respelt(self, register: IdRegister) -> "Records":
        """The records with the run's spelling of each ID. Their tables must have been admitted."""
        tables = tuple(
            replace(animals, ids=register.respelt(animals.ids)) for animals in self.attributes.tables
        )
        return replace(self, ids=tables[0].ids, attributes=Attributes(tables))

    def labels(self, column: str) -> Texts:
        if column == self.id_column:  # Among IDs, NA is an ID like any other.
            return self.ids
        _refuse_headings(self.attributes.holding(column)[0].table, column)
        return (
            self.table.labels(column) if self.table.has(column) else self.attributes.labels(column, self.ids)
        )

    def numbers(self, column: str) -> Floats:
        return (
            self.table.numbers(column)
            if self.table.has(column)
            else self.attributes.numbers(column, self.ids)
        )

    def has(self, column: str) -> bool:
        return self.attributes.has(column)

    def is_numeric(self, column: str) -> bool:
        return self.attributes.holding(column)[0].table.is_numeric(column)

    def spelled(self, column: str) -> str:
        return self.attributes.holding(column)[0].table.spelled(column)
