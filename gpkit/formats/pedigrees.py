"""Pedigree tables: animal, sire and dam, by their names or in that order, with or without a header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpkit.data.labels import among, positions, texts
from gpkit.data.numerals import ZERO
from gpkit.data.pedigree import UNKNOWN, Pedigree
from gpkit.data.records import AnimalTable
from gpkit.data.table import ID_NAMES, MISSING_WORDS
from gpkit.formats.delimited import is_fam, table_of
from gpkit.formats.rows import Rows, plain_name, read_rows
from gpkit.numerics.arrays import Integers, Texts
from gpkit.runtime.errors import InputError, Report, refuse, some
from gpkit.runtime.progress import log


def _with_id(*names: str) -> tuple[str, ...]:
    return (*names, *(f"{own}id" for own in names), *(f"id{own}" for own in names))


ANIMAL = (*ID_NAMES, *_with_id("animal", "individual", "indiv", "progeny", "offspring"))
SIRE = _with_id("sire", "father", "pat", "paternal", "maleparent", "parent1", "dad")
DAM = _with_id("dam", "mother", "mat", "maternal", "femaleparent", "parent2", "mum", "mom")
ATTRIBUTE = re.compile("sex|gender|born|birth|dob|date|year|generation|line|breed|population|family|fid")
NOBODY = frozenset({"*", "-", "?", "unknown", "unk", "null", "none", *MISSING_WORDS})
GROUP = re.compile(r"-[0-9]+")


@dataclass(frozen=True)
class PedigreeRows:
    """A pedigree as its file has it, before any check."""

    source: str
    rows: Texts  # animal, sire and dam
    groups: Texts  # rows x 2: the code of an unknown parent's group, or ''
    lines: Integers
    file: Rows

    def checked(self, report: Report = refuse) -> Pedigree:
        return Pedigree.of(self.source, self.rows, self.lines, report)

    def groups_of(self, ids: Texts) -> Texts:
        """The groups of each one's sire and dam."""
        return np.vstack([self.groups, texts(["", ""])])[positions(ids, self.rows[:, 0])]

    def attributes(self, missing: Sequence[str]) -> AnimalTable | None:
        """All its columns, if a header names them."""
        if self.lines[0] == self.file.lines[0]:
            return None
        table = table_of(self.file, None, missing)
        return AnimalTable(table, self.rows[np.searchsorted(self.lines, table.lines), 0], "")


def read_pedigree(path: Path, encoding: str | None = None, missing: Sequence[str] = ()) -> Pedigree:
    rows = read_pedigree_rows(path, encoding, missing)
    if groups := sorted(set(rows.groups.ravel().tolist()) - {""}):
        remedy = "--unknown-parents pedigree fits their effects"
        log.info("In %s, %s are groups of unknown parents, not animals; %s.", path, some(groups), remedy)
    return rows.checked()


def read_pedigree_rows(path: Path, encoding: str | None = None, missing: Sequence[str] = ()) -> PedigreeRows:
    table = read_rows(path, (*ANIMAL, *SIRE, *DAM), encoding)
    nobody = NOBODY | {code.casefold() for code in missing}
    rows, lines = _named_columns(table) or _columns_in_order(table, nobody)
    animals, parents = rows[:, 0], rows[:, 1:]
    for row in np.flatnonzero((animals == UNKNOWN) | (animals == "0"))[:1]:
        raise InputError(
            f"{path}, line {lines[row]}: '{animals[row]}' stands for nobody, and cannot be an ID."
        )
    listed, codes = set(animals), set(parents.ravel().tolist())
    unknown = {own for own in codes if own.casefold() in nobody}
    unlisted = codes - listed - unknown
    unknown |= set(filter(ZERO.fullmatch, unlisted))
    unlisted -= unknown
    grouped = (
        unlisted if _counts_groups(table, unlisted | unknown) else set(filter(GROUP.fullmatch, unlisted))
    )
    groups = np.full(parents.shape, "", object)
    if grouped:
        groups = np.where(among(parents.flat, grouped).reshape(-1, 2), parents, groups)
    parents[among(parents.flat, unknown | grouped).reshape(-1, 2)] = UNKNOWN
    return PedigreeRows(str(path), rows, groups, lines, table)


def _named_columns(rows: Rows) -> tuple[Texts, Integers] | None:
    names = list(map(plain_name, rows.cells[0]))
    if {"male", "female"} <= set(names):  # one alone may be an animal's sex
        names = [{"male": "maleparent", "female": "femaleparent"}.get(own, own) for own in names]
    animal, sire, dam = (_place(rows, names, own) for own in (ANIMAL, SIRE, DAM))
    if sire is None and dam is None:
        return None
    others = [place for place, own in enumerate(names) if place not in (sire, dam) and own != "fid"]
    if animal is None:  # R and pandas write row numbers under an empty name
        animal = next((place for place in others if names[place]), others[0] if others else None)
    unexplained = [own for own in others if own != animal and not ATTRIBUTE.search(names[own])]
    if animal is None or (None in (sire, dam) and unexplained):
        raise InputError(
            f"{rows.source} has the columns {some(rows.cells[0])}. Name them id, sire and dam, and add an "
            "empty column for a parent that is never known."
        )
    table = table_of(rows, None)
    columns = [
        texts([UNKNOWN] * len(table)) if own is None else table.cells[:, own] for own in (animal, sire, dam)
    ]
    return np.column_stack(columns), table.lines


def _place(rows: Rows, names: list[str], usual: tuple[str, ...]) -> int | None:
    name = next((own for own in usual if own in names), None)
    if name and names.count(name) > 1:
        raise InputError(f"{rows.source} has {names.count(name)} columns named '{name}'. Rename all but one.")
    return names.index(name) if name else None


def _columns_in_order(rows: Rows, nobody: frozenset[str]) -> tuple[Texts, Integers]:
    if rows.cells.shape[1] < 3:
        raise InputError(
            f"{rows.source} needs three columns, the animal, its sire and its dam, or a header that says "
            "which it has, such as id,dam."
        )
    first = int(is_fam(rows) or not rows.cells[0, 0])
    cells = rows.cells[:, first : first + 3].copy()
    if cells.shape[1] < 3:
        raise InputError(f"{rows.source} has the columns {some(rows.cells[0])}. Name them id, sire and dam.")
    top, below = cells[0], cells[1:]
    # Dropping an animal would lose its parents, so a first row is a header only if it is unlike the IDs.
    numbered = [any(map(str.isdigit, own)) for own in (top[0], *below[:100, 0])]
    like_names = plain_name(top[0]) in ANIMAL or (not numbered[0] and all(numbered[1:]))
    if len(below) and like_names and not any(own.casefold() in nobody or own in below for own in top):
        log.info("The columns %s of %s are taken as animal, sire and dam.", some(top), rows.source)
        return below, rows.lines[1:]
    return cells, rows.lines


def _counts_groups(rows: Rows, without_row: set[str]) -> bool:
    """BLUPF90 may number groups like animals. A fourth column then has 1 + the number of unknown parents."""
    if rows.cells.shape[1] < 4 or not set(rows.cells[:, 3]) <= {"1", "2", "3"}:
        return False
    unknown = among(rows.cells[:, 1:3].flat, without_row).reshape(-1, 2).sum(axis=1)
    return bool(unknown.min() == 0 and (rows.cells[:, 3].astype(int) == 1 + unknown).all())
