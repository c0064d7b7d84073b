"""Pedigree tables: a row for each animal, with its sire and its dam."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.labels import among, positions, texts
from gpkit.data.numerals import ZERO
from gpkit.data.pedigree import UNKNOWN, Pedigree
from gpkit.data.records import AnimalTable
from gpkit.data.stand_ins import DITTO, codes_for_unknown, lists_of_parents
from gpkit.data.table import MISSING_WORDS
from gpkit.formats import renumf90
from gpkit.formats.delimited import is_fam, table_of
from gpkit.formats.pedigree_columns import Columns, find_columns
from gpkit.formats.pedigree_words import SPECIES, meanings, plain_header, telling_names
from gpkit.formats.rows import Rows, read_rows
from gpkit.numerics.arrays import Integers, Texts
from gpkit.runtime.errors import InputError, Report, refuse, some
from gpkit.runtime.progress import log

NOBODY = frozenset({"*", "-", "?", "unknown", "unk", "null", "none", *MISSING_WORDS})
GROUP = re.compile(r"-[0-9]+(\.0)?")
FAM_SEX = 4
ORIGINAL, RENUMBERED = "original", "renumbered"


@dataclass(frozen=True)
class PedigreeReading:
    """The options that say how to read a pedigree, under the names of their flags."""

    pedigree_columns: Sequence[str] = ()
    pedigree_ids: str | None = None
    xref: Path | None = None
    no_parent: Sequence[str] = ()
    real_parent: Sequence[str] = ()
    several_parents: str = "stop"

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "PedigreeReading":
        """The reading options among this run's options, or among those in an earlier run's summary."""
        given = {name.replace("-", "_"): value for name, value in options.items()}
        return cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})


USUAL_READING = PedigreeReading()


@dataclass(frozen=True)
class PedigreeRows:
    """A pedigree as its file has it, before any check."""

    source: str
    rows: Texts  # animal, sire and dam
    groups: Texts  # rows x 2: the code of an unknown parent's group, or ''
    lines: Integers
    file: Rows
    columns: Columns
    reading: PedigreeReading
    originals: Texts | None = None  # in renumf90's renaddXX.ped, the original ID of each row

    def checked(self, report: Report = refuse) -> Pedigree:
        return Pedigree.of(self.source, self.rows, self.lines, report)

    def groups_of(self, ids: Texts) -> Texts:
        """The unknown-parent groups of each animal's sire and dam."""
        return np.vstack([self.groups, texts(["", ""])])[positions(ids, self.rows[:, 0])]

    def attributes(self, missing: Sequence[str]) -> AnimalTable | None:
        """All columns of the file, if a header names them."""
        if not self.columns.has_header:
            return None
        return AnimalTable(table_of(self.file, None, missing), self.rows[:, 0], "")

    def further_columns(self) -> dict[str, Texts]:
        """The columns beside the animal and its parents, under names that cannot be taken for theirs."""
        cells = self.file.cells
        if self.originals is not None and not self.columns.has_header:
            return {"born": cells[:, renumf90.BIRTH_YEAR], "original_id": self.originals}
        if not self.columns.has_header:
            return {"sex": cells[:, FAM_SEX]} if self.columns.places[0] and is_fam(self.file) else {}
        table, found = table_of(self.file, None), meanings(plain_header(cells[0]))
        return {
            f"{name}_in_file" if meaning and meaning.rank < SPECIES else name: table.cells[:, place]
            for place, (name, meaning) in enumerate(zip(table.names, found, strict=True))
            if name and place not in self.columns.places
        }

    def without_row(self) -> list[str]:
        """The parents that have no row, in the order of the file."""
        parents = dict.fromkeys(self.rows[:, 1:].ravel().tolist())
        listed = {UNKNOWN, *filter(parents.__contains__, self.rows[:, 0].tolist())}
        return [cell for cell in parents if cell not in listed]

    def without_parents(self, cells: Collection[str], as_groups: bool = False) -> "PedigreeRows":
        """The pedigree with these parents made unknown, or with `as_groups` made unknown-parent groups."""
        if not cells:
            return self
        parents = self.rows[:, 1:]
        chosen = among(parents.flat, cells).reshape(-1, 2)
        rows = np.column_stack([self.rows[:, 0], np.where(chosen, UNKNOWN, parents)])
        return replace(self, rows=rows, groups=np.where(chosen & as_groups, parents, self.groups))

    def named_as(self, ids: Iterable[str]) -> "PedigreeRows":
        """renumf90's pedigree with its numbers or its original IDs, whichever the other inputs have."""
        if self.originals is None:
            return self
        numbers, chosen = self.rows[:, 0], self.reading.pedigree_ids
        if chosen is None:
            wanted, differing = set(ids), numbers != self.originals
            by_number, by_original = (
                [cell for cell in column[differing].tolist() if cell in wanted]
                for column in (numbers, self.originals)
            )
            if by_number and by_original and not self.reading.xref:
                raise InputError(
                    f"{self.source} is renumf90's, and the other inputs have both its numbers "
                    f"({some(by_number, 3)}) and its original IDs ({some(by_original, 3)}). Give "
                    "--pedigree-ids original or renumbered. For renumbered records with genotypes, give "
                    "--xref with the _XrefID file instead."
                )
            chosen = ORIGINAL if by_original and not self.reading.xref else RENUMBERED
        log.info("%s is renumf90's, and its %s IDs are used. --pedigree-ids chooses.", self.source, chosen)
        if chosen == RENUMBERED:
            return self
        rows = np.append(self.originals, UNKNOWN)[positions(self.rows.flat, numbers)]
        return replace(self, rows=rows.reshape(-1, 3))

    def without_stand_ins(
        self, real: Iterable[str], findings: Findings, report: Report = refuse
    ) -> "PedigreeRows":
        """The pedigree without parents that are no single animal, which are reported. `real` are animals."""
        if not (suspects := dict.fromkeys(self.without_row())):
            return self
        for animal in (*real, *self.reading.real_parent):
            suspects.pop(animal, None)
        dittos = list(filter(DITTO.fullmatch, suspects))
        for mark in dittos:
            del suspects[mark]
            report(InputError(f"{self._where(mark)}: {mark} is a ditto mark. Write the parent in each row."))
        lists = lists_of_parents(self.rows, suspects)
        if lists and self.reading.several_parents == "stop":
            report(
                InputError(
                    f"{self._where(lists[0])}: {some(map(repr, lists), 3)} names several parents in one "
                    "cell. Give --several-parents unknown to take such parents as unknown. If it is one "
                    "individual, give it a row, or name it in --real-parent."
                )
            )
        if lists:
            row, role = np.nonzero(among(self.rows[:, 1:].flat, lists).reshape(-1, 2))
            reason = "several parents in one cell, taken as unknown"
            findings.flagged("animal", self.rows[row, 0], reason, self.rows[row, 1 + role])
        rest = self.without_parents(lists + dittos)
        codes = codes_for_unknown(rest.rows, suspects)
        if codes:
            code, listed = next(iter(codes)), shlex.quote(",".join(list(codes)[:20]))
            offspring = (self.rows[:, 1:] == code).any(axis=1).sum()
            report(
                InputError(
                    f"{self._where(code)}: '{code}', a parent of {offspring:,} individuals, seems to stand "
                    f"for unknown parents: it has no row, and {codes[code]}. If it is a code, give "
                    f"--no-parent {listed}. If it is one individual, such as the founder of a cross, give "
                    f"--real-parent {listed}. If it is a base population, fit with --metafounders."
                )
            )
        return rest.without_parents(codes)

    def _where(self, parent: str) -> str:
        return f"{self.source}, line {self.lines[(self.rows[:, 1:] == parent).any(axis=1).argmax()]}"


def read_pedigree_rows(
    path: Path,
    encoding: str | None = None,
    missing: Sequence[str] = (),
    reading: PedigreeReading = USUAL_READING,
) -> PedigreeRows:
    names = [name for name in reading.pedigree_columns if not re.fullmatch("[Vv]?[0-9]+|none", name)]
    file = read_rows(path, (*names, *telling_names()), encoding, keep_row_numbers=True)
    nobody = NOBODY | {code.casefold() for code in missing}
    codes = {code.casefold() for code in reading.no_parent}

    def is_unknown(cell: str) -> bool:
        return cell.casefold() in nobody or cell.casefold() in codes or bool(ZERO.fullmatch(cell))

    columns = find_columns(file, reading.pedigree_columns, is_unknown)
    cells, lines = file.cells, file.lines
    if columns.has_header:
        table = table_of(file, None)
        cells, lines = table.cells, table.lines
    _log_columns(file, columns)
    rows = np.column_stack(
        [texts([UNKNOWN] * len(cells)) if place is None else cells[:, place] for place in columns.places]
    )
    for row in np.flatnonzero((rows[:, 0] == UNKNOWN) | (rows[:, 0] == "0"))[:1]:
        raise InputError(
            f"{path}, line {lines[row]}: '{rows[row, 0]}' stands for nobody, and cannot be an ID. If the "
            "individuals are in another column, give --pedigree-columns."
        )
    _refuse_other_rows(file, columns, rows, lines)
    coded = columns.places == (0, 1, 2) and renumf90.has_codes(str(path), cells, lines)
    originals = cells[:, renumf90.ORIGINAL_ID] if coded and renumf90.is_renadd(cells) else None
    if reading.pedigree_ids == ORIGINAL and (originals is None or reading.xref):
        raise InputError(
            "--pedigree-ids original needs renumf90's renaddXX.ped of ten columns, and no --xref."
        )
    groups = np.full((len(rows), 2), "", object)
    listed = PedigreeRows(str(path), rows, groups, lines, file, columns, reading, originals)
    parents, rowless = set(rows[:, 1:].ravel().tolist()), set(listed.without_row())
    unknown = _spelt_as(parents, nobody) | set(filter(ZERO.fullmatch, rowless))  # an animal may be called 00
    grouped = rowless if coded else set(filter(GROUP.fullmatch, rowless))
    grouped |= _spelt_as(parents, codes)
    return listed.without_parents(unknown).without_parents(grouped - unknown, as_groups=True)


def _refuse_other_rows(file: Rows, columns: Columns, rows: Texts, lines: Integers) -> None:
    """Stop at a second header, as in joined files, and at a line of text below the last animal."""
    parents = set(rows[:, 1:].ravel().tolist())
    header = file.cells[0] if columns.has_header else ()
    names = {*telling_names(), *(cell.casefold() for cell in header if cell[:1].isalpha())}
    if suspects := _spelt_as(parents, names):
        for row in np.flatnonzero(among(rows[:, 1:].flat, suspects).reshape(-1, 2).all(axis=1)):
            if rows[row, 0].casefold() in names:
                raise InputError(
                    f"{file.source}, line {lines[row]}: {some(rows[row])} is another header. Give all "
                    "rows the same order of columns, and delete this line."
                )
    end = len(rows)
    while end and " " in rows[end - 1, 0] and not rows[end - 1, 1:].any() and rows[end - 1, 0] not in parents:
        end -= 1
    if 0 < end < len(rows) and " " not in "".join(rows[:end, 0]):
        raise InputError(
            f"{file.source}, line {lines[end]}: '{rows[end, 0]}' seems to be a note below the table. Delete "
            "it, or write 0 for its parents if it is an individual."
        )


def _spelt_as(cells: Iterable[str], codes: Collection[str]) -> set[str]:
    """The cells that are one of the codes, in any letter case, or as pandas writes a number: 9999.0."""
    spellings = {*codes, *(f"{code}.0" for code in codes if code)}
    return {cell for cell in cells if cell.casefold() in spellings} if codes else set()


def _log_columns(file: Rows, columns: Columns) -> None:
    header = file.cells[0] if columns.has_header else [""] * file.cells.shape[1]
    names = ["none" if place is None else header[place] or f"column {place + 1}" for place in columns.places]
    if names != ["id", "sire", "dam"]:
        log.info("In %s, the individual, the sire and the dam are taken from: %s.", file.source, some(names))
