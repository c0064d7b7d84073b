"""The part of gpkit qc that checks parents against sexes and births, and writes a corrected pedigree."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from gpkit.data.labels import natural_order, positions, repeated, texts
from gpkit.data.pedigree import ROLES, UNKNOWN, depths, numbered
from gpkit.data.records import Attributes
from gpkit.data.vitals import (
    BIRTH_COLUMN,
    NOT_RECORDED,
    SEX_COLUMN,
    SEXES_SWAPPED,
    are_sexes_swapped,
    birth_spans,
    roles_of_sexes,
)
from gpkit.formats.pedigrees import GROUP, PedigreeRows
from gpkit.formats.rows import plain_name
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.checking.audit import Audit

CORRECTED = "corrected.pedigree"


class Column(NamedTuple):
    where: str
    ids: Texts
    cells: Texts


@dataclass(frozen=True)
class SexesAndBirths:
    """Each animal's sex and birth, as the tables give them. The last entry stands for an unknown parent."""

    ids: Texts
    rows: Texts  # the pedigree's rows before any correction
    places: Integers  # the places of those rows' IDs among `ids`
    role: Integers  # 0 for a male, 1 for a female, else -1
    born: Floats  # the first and the last possible day of birth

    def places_of(self, rows: Texts) -> Integers:
        """The places of the IDs in the rows as they are now. Only changed cells are looked up."""
        places, changed = self.places.copy(), rows != self.rows
        if changed.any():
            places[changed] = positions(rows[changed], self.ids)
        return places

    def faults(self, rows: Texts) -> tuple[Flags, Flags]:
        """For each row's sire and dam: whether it has the other sex, and whether it was born later."""
        animal, parents = np.split(self.places_of(rows), [1], axis=1)
        return self.role[parents] == [1, 0], self.born[parents, 0] > self.born[animal, 1]


def check_pedigree(audit: Audit, as_read: PedigreeRows, pedigree: PedigreeRows, tables: Attributes) -> None:
    """Check and correct the parents, after the parentage tests. `pedigree` is `as_read` less stand-ins."""
    rows, vitals = pedigree.rows, _sexes_and_births(audit, pedigree, tables)
    other_sex, later = vitals.faults(rows)
    for faulty, complaint in ((other_sex, "has the other sex"), (later, "was born after it")):
        for column, role in enumerate(ROLES):  # the offspring is named, since its row is the one to correct
            found = rows[faulty[:, column]]
            audit.run.findings.flagged("animal", found[:, 0], f"its {role} {complaint}", found[:, 1 + column])
    first_rows = np.unique(vitals.places[:, 0], return_index=True)[1]
    _write_corrected(audit, as_read, _corrected(audit, as_read.rows, rows, vitals), first_rows)


def _columns(pedigree: PedigreeRows, tables: Attributes, names: re.Pattern[str]) -> Iterator[Column]:
    """The columns whose names match `names`, starting with the pedigree's."""
    for name, cells in pedigree.further_columns().items():
        if names.fullmatch(plain_name(name)):
            yield Column(f"{pedigree.source}, column {name}", pedigree.rows[:, 0], cells)
    for animals in tables.tables:
        for name, cells in zip(animals.table.names, animals.table.cells.T, strict=True):
            if names.fullmatch(plain_name(name)):
                yield Column(f"{animals.table.source}, column {name}", animals.ids, cells)


def _sexes_and_births(audit: Audit, pedigree: PedigreeRows, tables: Attributes) -> SexesAndBirths:
    """Collect the sexes and births. Where tables disagree on an animal, the first that knows it stands."""
    ids, places, parents = numbered(pedigree.rows)
    role, born = np.full(len(ids) + 1, -1), np.full((len(ids) + 1, 2), np.nan)
    for column in _columns(pedigree, tables, SEX_COLUMN):
        labels, code = _recorded(column.cells)
        roles = roles_of_sexes(labels)
        if (roles < 0).any():
            audit.skip(
                f"{column.where}: {some(texts(labels)[roles < 0])} is no sex. Write M and F, or 1 and 2."
            )
        given = np.full(len(role), -1)
        animal, values = positions(column.ids, ids), np.append(roles, -1)[code]
        known = (animal >= 0) & (values >= 0)
        given[animal[known]] = values[known]
        if are_sexes_swapped(given, parents):
            audit.problem(f"{column.where}: {SEXES_SWAPPED}")
            continue
        audit.run.findings.flagged(
            "animal", ids[(role + given == 1)[:-1]], "male in one table, female in another"
        )
        role = np.where(role < 0, given, role)
    for column in _columns(pedigree, tables, BIRTH_COLUMN):
        labels, code = _recorded(column.cells)
        spans = np.vstack([_birth_spans(audit, column, labels), [np.nan, np.nan]])[code]
        animal = positions(column.ids, ids)
        new = (animal >= 0) & np.isnan(born[animal, 0]) & ~np.isnan(spans[:, 0])
        born[animal[new]] = spans[new]
    return SexesAndBirths(ids, pedigree.rows, places, role, born)


def _recorded(cells: Texts) -> tuple[list[str], Integers]:
    """The distinct cells that hold a value, and each row's place among them or -1."""
    labels = [cell for cell in dict.fromkeys(cells.tolist()) if cell.casefold() not in NOT_RECORDED]
    return labels, positions(cells.tolist(), labels)


def _birth_spans(audit: Audit, column: Column, labels: list[str]) -> Floats:
    """Each birth's first and last possible day. All are NaN if the column mostly holds something else."""
    try:
        spans = birth_spans(labels, column.where)
    except InputError as error:
        audit.skip(f"Births were not checked. {error}")
        return np.full((len(labels), 2), np.nan)
    unread = np.isnan(spans[:, 0])
    if unread.any():
        audit.skip(f"{column.where}: {some(texts(labels)[unread])} is no year or date, and was not checked.")
    return np.full_like(spans, np.nan) if 2 * unread.sum() > len(labels) else spans


class CorrectedPedigree:
    """The rows of a pedigree as they are corrected, with the reasons for each animal."""

    def __init__(self, rows: Texts) -> None:
        self.rows = rows.copy()
        self.notes: dict[str, dict[str, None]] = defaultdict(dict)

    def change(self, row: int, role: int, parent: str, reason: str) -> None:
        animal, recorded = self.rows[row, [0, 1 + role]]
        self.notes[animal][f"{ROLES[role]} was {recorded or 'unknown'}: {reason}"] = None
        self.rows[row, 1 + role] = parent

    def drop(self, faulty: Flags, reason: str) -> None:
        """Make these sires and dams unknown."""
        for row, role in np.argwhere(faulty & (self.rows[:, 1:] != UNKNOWN)).tolist():
            self.change(row, role, UNKNOWN, reason)


def _corrected(audit: Audit, as_read: Texts, rows: Texts, vitals: SexesAndBirths) -> CorrectedPedigree:
    """Make each impossible parent unknown, unless the genotypes or the sexes show the true one."""
    corrected = CorrectedPedigree(as_read)
    corrected.drop(as_read[:, 1:] != rows[:, 1:], "no single animal")
    corrected.drop(rows[:, 1:] == rows[:, :1], "the individual itself")
    rows = corrected.rows
    for row, animal in enumerate(rows[:, 0] if audit.excluded else ()):
        for role, parent in enumerate(rows[row, 1:]):
            if (true_parent := audit.excluded.get((animal, parent))) is not None:
                corrected.change(row, role, true_parent, "excluded by the genotypes")
    other_sex = vitals.faults(rows)[0]
    for row in np.flatnonzero(other_sex.all(axis=1)).tolist():
        rows[row, 1:] = rows[row, :0:-1].copy()
        corrected.notes[rows[row, 0]]["sire and dam were in each other's columns"] = None
    for faulty, reason in zip(vitals.faults(rows), ("of the other sex", "born later"), strict=True):
        for row, role in np.argwhere(faulty).tolist():
            # If a parent passed its test, the fault is in its sex or its date.
            if (rows[row, 0], rows[row, 1 + role]) not in audit.fitting:
                corrected.change(row, role, UNKNOWN, reason)
    _join_rows(corrected)
    corrected.drop(_in_loops(vitals.places_of(rows), len(vitals.ids)), "part of a loop")
    return corrected


def _join_rows(corrected: CorrectedPedigree) -> None:
    """Give all rows of an animal the same parents: those that one row names and no other disputes."""
    rows, rows_of = corrected.rows, defaultdict(list)
    for row in np.flatnonzero(repeated(rows[:, 0])).tolist():
        rows_of[rows[row, 0]].append(row)
    for same in rows_of.values():
        for role in (0, 1):
            named = set(rows[same, 1 + role]) - {UNKNOWN}
            agreed = named.pop() if len(named) == 1 else UNKNOWN
            for row in same:
                if rows[row, 1 + role] != agreed:
                    corrected.change(row, role, agreed, "its rows disagree")


def _in_loops(places: Integers, animals: int) -> Flags:
    """Which sires and dams also descend from their offspring."""
    parents = np.full((animals, 2), -1)
    parents[places[:, 0]] = places[:, 1:]
    if (depths(parents) >= 0).all():
        return np.zeros((len(places), 2), bool)
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    animal, role = np.nonzero(parents >= 0)
    links = sparse.csr_array((np.ones(len(animal)), (animal, parents[animal, role])), (animals, animals))
    loop = np.append(connected_components(links, connection="strong")[1], -1)[places]
    return np.asarray(loop[:, 1:] == loop[:, :1])


def _write_corrected(
    audit: Audit, pedigree: PedigreeRows, corrected: CorrectedPedigree, first: Integers
) -> None:
    """Write each animal's `first` row. Groups become negative numbers, which need no flag to be read."""
    rows, groups = corrected.rows[first], pedigree.groups[first]
    codes = sorted(set(groups.ravel().tolist()) - {""}, key=natural_order)
    free = (f"-{number}" for number in count(1) if f"-{number}" not in codes)
    written = {code: code if GROUP.fullmatch(code) else next(free) for code in codes} | {"": "0"}
    columns = {"id": rows[:, 0]}
    for role, name in enumerate(ROLES):
        columns[name] = texts(
            parent or written[group] for parent, group in zip(rows[:, 1 + role], groups[:, role], strict=True)
        )
    columns |= {name: cells[first] for name, cells in pedigree.further_columns().items()}
    notes = {animal: "; ".join(reasons) for animal, reasons in corrected.notes.items()}
    columns["correction"] = texts(map(notes.get, rows[:, 0].tolist()))
    audit.run.write(CORRECTED, columns)
    audit.run.summary.setdefault("counts", {})["pedigree_rows_corrected"] = len(corrected.notes)
    if renamed := {code: written[code] for code in codes if written[code] != code}:
        audit.run.summary["groups_in_corrected_pedigree"] = renamed
