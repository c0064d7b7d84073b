"""The columns of a model that name individuals, and those that it takes from the pedigree."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gpkit.data.labels import among, positions, texts
from gpkit.data.numerals import ZERO
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import Attributes, Records
from gpkit.formats.pedigree_words import ANIMAL, DAM, SPECIES, meanings, plain_header
from gpkit.formats.pedigrees import GROUP, NOBODY, PedigreeRows
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Texts
from gpkit.workflows.options.models import RecordOptions

GRANDSIRE = "mgs"  # the column of maternal grandsires
PEDIGREE_DAM = "pedigree.dam"  # the pedigree's dam, where the records have a column dam too


def parent_role(column: str) -> int | None:
    """The role SIRE or DAM of a column that is named as parents are, or else None."""
    (meaning,) = meanings(plain_header([column.removeprefix("pedigree.")]))
    return meaning.role if meaning and meaning.role != ANIMAL and meaning.rank != SPECIES else None


def is_pedigree_parent(column: str) -> bool:
    """Whether the pedigree can stand in for this column if the records lack it."""
    return column.casefold().removeprefix("pedigree.") in ("sire", "dam", GRANDSIRE)


def spelled(column: str, records: Records, options: RecordOptions) -> str:
    """A column's name as its table spells it. The pedigree stands in for a missing sire or dam."""
    if options.pedigree and is_pedigree_parent(column) and not records.has(column):
        return column.casefold()
    return records.spelled(column)


def with_pedigree_columns(
    records: Records, rows: PedigreeRows | None, wanted: Iterable[str], options: RecordOptions
) -> Records:
    """The records, with the pedigree's columns added if the model names them and no other table has them."""
    lacking = [column for column in wanted if not records.has(column) and not is_pedigree_parent(column)]
    animals = rows.attributes(options.missing) if rows and lacking else None
    if not animals:
        return records
    table = animals.table
    names = tuple(dict.fromkeys(table.spelled(column) for column in lacking if table.has(column)))
    if not names:
        return records
    cells = np.column_stack([table.text(name) for name in names])
    animals = replace(animals, table=replace(table, names=names, cells=cells))
    return replace(records, attributes=Attributes((*records.attributes.tables, animals)))


def relative_columns(specs: Sequence[ModelSpec]) -> list[str]:
    """The columns beside the IDs that name individuals: those of a relationship, and those of parents."""
    parts = [(part, spec) for spec in specs for term in spec.random for part in term.levels]
    named = (
        column
        for part, spec in parts
        for column in part.columns
        if column != spec.id_column and (part in spec.related or parent_role(column))
    )
    return list(dict.fromkeys(named))


def named_individuals(records: Records, column: str, options: RecordOptions) -> Texts:
    """A table's column of IDs as it is written, with '' for an empty cell or an unknown parent's code."""
    holding = records.attributes.holding(column)[0]
    names = holding.table.text(column)
    if not records.table.has(column):
        names = np.append(names, "")[positions(records.ids, holding.ids)]
    codes = NOBODY | {code.casefold() for code in (*options.missing, *options.no_parent)}
    nobody = [
        name
        for name in set(names)
        if name.casefold() in codes or ZERO.fullmatch(name) or GROUP.fullmatch(name)
    ]
    return np.where(among(names, nobody), "", names)


def parents_in(pedigree: Pedigree, column: str, ids: Texts) -> Texts:
    """The sires, the dams or the dams' sires of these IDs, as the column's name says."""
    sires, dams = pedigree.parents_of(ids).T
    if column.casefold().endswith(GRANDSIRE):
        return parents_in(pedigree, "sire", dams)
    return texts((dams if parent_role(column) == DAM else sires).tolist())


def parent_columns(
    specs: Sequence[ModelSpec], records: Records, pedigree: Pedigree | None
) -> dict[str, Texts]:
    """The columns of sires and dams that the models name and only the pedigree has, for each record."""
    if not pedigree:
        return {}
    named = {column for spec in specs for column in spec.columns}
    lacking = (column for column in named if is_pedigree_parent(column) and not records.has(column))
    return {column: parents_in(pedigree, column, records.ids) for column in lacking}
