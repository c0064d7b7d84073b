"""Reading the tables that the options name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpkit.data.ids import IdRegister
from gpkit.data.labels import texts
from gpkit.data.records import AnimalTable, Attributes, Records
from gpkit.data.row_names import ID_NAMES
from gpkit.data.table import Table, refuse_unknown_columns
from gpkit.formats import plink
from gpkit.formats.delimited import read_table
from gpkit.formats.genotypes import format_of
from gpkit.model.spec import is_of_individuals
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.options.genotypes import GenotypeOptions
from gpkit.workflows.options.ids import IdOptions
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.options.qc import QcOptions
from gpkit.workflows.options.tables import TableOptions
from gpkit.workflows.reading.environments import with_joined_column
from gpkit.workflows.reading.genotype_inputs import genotype_path
from gpkit.workflows.reading.pedigree_columns import parent_role
from gpkit.workflows.run import Run
from gpkit.workflows.settings import rejoin_names

if TYPE_CHECKING:
    from gpkit.model.formula import Formula

MOST_ROWS_OF_AN_ID = 10  # a first column with more rows per value, on average, is a site or a herd
NUMBERED = re.compile(r"(V|PHENO)[0-9]+", re.IGNORECASE)  # a column of a table without a header


def id_register(options: IdOptions, run: Run) -> IdRegister:
    """The run's register of IDs, set to follow --near-ids. Call this before the genotypes are read."""
    run.findings.ids.rule = options.near_ids
    return run.findings.ids


def read_animal_table(
    path: Path, columns: list[str | None], options: TableOptions, run: Run, formula: "Formula | None" = None
) -> AnimalTable:
    """Read a table of animals, whose IDs are yet to be admitted. The run will look for the `columns`."""
    expected = [part for column in (options.id, *columns) if column for part in re.split("[:=]", column)]
    table = read_table(run.reads(path), expected, options.encoding, options.missing)
    rejoin_names(options, table.names)
    is_second_table = path == getattr(options, "animals", None) and getattr(options, "pheno", None)
    if not is_second_table:
        table = _with_environments(table, options, formula)
    named = options.id if options.id and (table.has(options.id) or not is_second_table) else None
    parents = getattr(options, "parents", ()) if path == getattr(options, "pheno", None) else ()
    if parents and all(map(table.has, parents)) and not options.id:
        animals = _without_ids(table)  # its individuals are the crosses, once their parents are matched
    else:
        animals = with_ids(table, named, formula, getattr(options, "trait", ()))
    run.findings.ids.foresee(animals.ids)
    return animals


def _with_environments(table: Table, options: TableOptions, formula: "Formula | None") -> Table:
    """The table with the joined columns, such as location:year, that the model names.

    This respells --environment and --social in the options.
    """
    if isinstance(options, RecordOptions | QcOptions) and options.environment:
        table, options.environment = with_joined_column(table, options.environment)
    if isinstance(options, RecordOptions) and options.social:
        table, options.social = with_joined_column(table, options.social)
    for column in formula.places if formula else ():
        if ":" in column and all(map(table.has, column.split(":"))):
            table = with_joined_column(table, column)[0]
    return table


def with_ids(
    table: Table, id_column: str | None, formula: "Formula | None", traits: Sequence[str] = ()
) -> AnimalTable:
    """The table with its column of IDs.

    Under a formula, a table without a column named id takes the column of the formula's one relationship.
    Failing that it takes its first column, if that could hold IDs, or else each row is an individual.
    """
    if id_column or not formula or any(map(table.has, ID_NAMES)):
        return AnimalTable.of(table, id_column, traits)
    parts = [part for term in formula.random for part in term.levels]
    related = {
        column for part in parts if is_of_individuals(part, part.columns[0]) for column in part.effects[0]
    }
    if len(related) == 1 and table.has(column := min(related)) and not parent_role(column):
        return AnimalTable.of(table, column)
    first = table.id_column()
    random = {name.casefold() for part in parts for name in part.columns}
    is_only_term = random == {first.casefold()} and not related and not parent_role(first)
    is_unused = first.casefold() not in map(str.casefold, formula.places)
    cells = table.text(first)
    if cells.all() and (is_only_term or (is_unused and len(set(cells)) * MOST_ROWS_OF_AN_ID >= len(cells))):
        log.info("%s has no column named id, so %s holds the IDs.", table.source, first)
        return AnimalTable.of(table, first)
    return _without_ids(table)


def _without_ids(table: Table) -> AnimalTable:
    return AnimalTable(table, texts(f"the record on line {line}" for line in table.lines), "")


def read_attributes(options: GenotypeOptions, run: Run, column: str | None) -> Attributes:
    return Attributes(
        (read_animal_table(options.animals, [column], options, run),) if options.animals else ()
    )


def read_records(
    options: RecordOptions, run: Run, further: tuple[str | None, ...] = (), formula: "Formula | None" = None
) -> Records:
    """Read --pheno and --animals. The run will look for the flags' columns and the `further` ones."""
    columns = [*options.trait, *options.fixed, *options.covariate, *options.random, *options.truth]
    columns += options.categorical
    columns += options.field
    columns += filter(None, (options.curve, *options.curve_by))
    wanted = [
        *columns,
        *options.weights,
        *options.parents,
        options.error_variance,
        options.population,
        options.foster_dam,
        options.social,
        options.environment,
        *(options.environment or "").split(","),
        *further,
    ]
    if options.pheno:
        records = read_animal_table(options.pheno, wanted, options, run, formula)
    elif not (options.geno or options.bfile):
        raise InputError("Give the records with --pheno.")
    else:
        path = genotype_path(options)
        fam = format_of(path).files(path)[-1]
        records = AnimalTable.of(plink.read_fam(fam, options.encoding, options.missing), "iid")
    in_trial = options.environment and records.table.has(options.environment)
    occasions = records.table.text(options.environment or "") if in_trial else records.table.lines
    records = replace(records, occasions=occasions)
    animals = read_animal_table(options.animals, wanted, options, run) if options.animals else None
    refuse_unknown_columns(options.missing, [read.table for read in (records, animals) if read])
    parts = [part for term in wanted if term for part in re.split("[:=]", term)]
    for name in filter(NUMBERED.fullmatch, parts):
        if animals and name not in options.trait and animals.table.has(name) and records.table.has(name):
            raise ambiguous_column(name, records.table.source, animals.table.source)
    return Records.of(records, animals)


def ambiguous_column(column: str, first: str, second: str) -> InputError:
    return InputError(f"{column} could be a column of {first} or of {second}. Give the second a header.")
