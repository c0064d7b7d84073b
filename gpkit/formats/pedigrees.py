"""Pedigree tables: animal, sire and dam, by their names or in that order, with or without a header."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.pedigree import UNKNOWN, Pedigree
from gpkit.data.table import ID_NAMES, MISSING_WORDS, Table
from gpkit.formats.delimited import read_table
from gpkit.runtime.errors import InputError, some

ANIMAL = (*ID_NAMES, "animal", "individual", "indiv", "progeny", "offspring", "animal_id", "animalid")
SIRE = ("sire", "father", "pat", "male", "parent1", "sire_id", "sireid", "dad")
DAM = ("dam", "mother", "mat", "female", "parent2", "dam_id", "damid", "mum", "mom")
NOBODY = frozenset({"0", "0.0", "*", "-", "unknown", *MISSING_WORDS})


def read_pedigree(path: Path, encoding: str | None = None, missing: Sequence[str] = ()) -> Pedigree:
    table = read_table(path, (*ANIMAL, *SIRE, *DAM), encoding)
    nobody = NOBODY | {code.casefold() for code in missing}
    rows, lines = _columns(table, nobody)
    for column in (1, 2):
        unknown = {own for own in set(rows[:, column]) if own.casefold() in nobody}
        rows[:, column] = texts(UNKNOWN if own in unknown else own for own in rows[:, column].tolist())
    for row in np.flatnonzero((rows[:, 0] == UNKNOWN) | (rows[:, 0] == "0"))[:1]:
        raise InputError(
            f"{path}, line {lines[row]}: '{rows[row, 0]}' stands for nobody, and cannot be an ID."
        )
    return Pedigree.of(str(path), rows, lines)


def _columns(table: Table, nobody: frozenset[str]) -> tuple[np.ndarray, np.ndarray]:
    sire, dam = (next((name for name in names if table.has(name)), None) for names in (SIRE, DAM))
    if sire or dam:
        others = [own for own in table.names if own.casefold() not in (sire, dam)]
        if not others or (len(others) > 1 and not (sire and dam) and len(table.names) == 3):
            raise InputError(
                f"{table.source} has the columns {some(table.names)}. Name them id, sire and dam."
            )
        animal = next((name for name in ANIMAL if table.has(name)), others[0])
        columns = [
            table.text(name) if name else texts([UNKNOWN] * len(table)) for name in (animal, sire, dam)
        ]
        return np.column_stack(columns), table.lines
    if len(table.names) < 3:
        raise InputError(
            f"{table.source} needs three columns, the animal, its sire and its dam, or their names."
        )
    first = 1 if table.source.lower().endswith(".fam") else 0
    rows, top = table.cells[:, first : first + 3].copy(), table.names[first : first + 3]
    # A first row that names nobody, or somebody who occurs again, is an animal and not a header.
    if any(own.casefold() in nobody or (rows == own).any() for own in top):
        return np.vstack([np.array(top, object), rows]), np.append(table.lines[0] - 1, table.lines)
    return rows, table.lines
