"""Reading the tables that the options name."""

import re
from pathlib import Path

from gpkit.data.labels import among
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import AnimalTable, Attributes, Records
from gpkit.formats import plink
from gpkit.formats.delimited import read_table
from gpkit.formats.genotypes import format_of
from gpkit.formats.pedigrees import read_pedigree, read_pedigree_rows
from gpkit.numerics.arrays import Texts
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.genotype_inputs import genotype_path
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.options.shared import GenotypeOptions, TableOptions
from gpkit.workflows.run import Run

GROUPS_IN_PEDIGREE = "pedigree"
NUMBERED = re.compile(r"(V|PHENO)[0-9]+", re.IGNORECASE)  # a column of a table without a header


def read_animal_table(path: Path, columns: list[str | None], options: TableOptions, run: Run) -> AnimalTable:
    """`columns` are those that the run will look for."""
    expected = [part for column in (options.id, *columns) if column for part in re.split("[:=]", column)]
    table = read_table(run.reads(path), expected, options.encoding, options.missing)
    is_second_table = path == getattr(options, "animals", None) and getattr(options, "pheno", None)
    named = options.id if options.id and (table.has(options.id) or not is_second_table) else None
    return AnimalTable.of(table, named)


def read_attributes(options: GenotypeOptions, run: Run, column: str | None) -> Attributes:
    return Attributes(
        (read_animal_table(options.animals, [column], options, run),) if options.animals else ()
    )


def read_records(options: RecordOptions, run: Run, further: tuple[str | None, ...] = ()) -> Records:
    columns = [*options.trait, *options.fixed, *options.covariate, *options.random, *options.truth]
    wanted = [
        *columns,
        options.weights,
        options.error_variance,
        options.population,
        options.environment,
        *further,
    ]
    if options.pheno:
        records = read_animal_table(options.pheno, wanted, options, run)
    elif not (options.geno or options.bfile):
        raise InputError("Give the records with --pheno.")
    else:
        path = genotype_path(options)
        fam = format_of(path).files(path)[-1]
        records = AnimalTable.of(plink.read_fam(fam, options.encoding, options.missing), "iid")
    animals = read_animal_table(options.animals, wanted, options, run) if options.animals else None
    for name in filter(NUMBERED.fullmatch, (part for own in wanted if own for part in re.split("[:=]", own))):
        if animals and name not in options.trait and animals.table.has(name) and records.table.has(name):
            raise _ambiguous(name, records.table.source, animals.table.source)
    return Records.of(records, animals)


def _ambiguous(column: str, first: str, second: str) -> InputError:
    return InputError(f"{column} could be a column of {first} or of {second}. Give the second a header.")


def pedigree_of(options: GenotypeOptions, run: Run, ids: Texts) -> Pedigree | None:
    """`ids` are the animals that it should know."""
    if not options.pedigree:
        return None
    pedigree = read_pedigree(run.reads(options.pedigree), options.encoding, options.missing)
    known = among(ids, pedigree.ids)
    if len(ids) and not known.any():
        raise InputError(
            f"{options.pedigree} has none of the animals. It has {some(pedigree.ids[::-1], 4)}; "
            f"they are {some(ids, 4)}."
        )
    pedigree.flag_double_roles(run.findings)
    run.findings.flagged("animal", ids[~known], "not in the pedigree, so with unknown parents")
    return pedigree


def parent_groups(column: str, attributes: Attributes, ids: Texts, options: GenotypeOptions) -> Texts:
    """The groups of each animal's sire and dam, should they be unknown.

    A column such as the year of birth is often in the pedigree, the only table that lists all animals.
    """
    assert options.pedigree
    listed = read_pedigree_rows(options.pedigree, options.encoding, options.missing)
    if column == GROUPS_IN_PEDIGREE:
        if not listed.groups.any():
            raise InputError(
                f"{options.pedigree} names no groups of unknown parents. Write them as negative numbers, or "
                "give --unknown-parents a column such as the year of birth."
            )
        return listed.groups_of(ids)
    if own := listed.attributes(options.missing):
        attributes = Attributes((*attributes.tables, own))
    elif NUMBERED.fullmatch(column) and listed.file.cells.shape[1] > 3:
        raise _ambiguous(column, attributes.holding(column)[0].table.source, listed.source)
    return attributes.labels(column, ids)[:, None].repeat(2, axis=1)
