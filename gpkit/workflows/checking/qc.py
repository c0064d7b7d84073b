"""The command qc, which reads the inputs, runs their checks and reports which animal is in which file."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from gpkit.data.findings import for_any_species
from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import among, texts
from gpkit.data.records import AnimalTable, Attributes
from gpkit.formats.pedigrees import PedigreeRows
from gpkit.numerics.arrays import Texts
from gpkit.reports.columns import by_column
from gpkit.reports.overview import Overview
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import PAGE
from gpkit.workflows.checking.audit import Audit
from gpkit.workflows.checking.genotypes import check_genotypes
from gpkit.workflows.checking.pedigree import CORRECTED, check_pedigree
from gpkit.workflows.checking.records import check_records
from gpkit.workflows.options.qc import QcOptions
from gpkit.workflows.reading import pedigree_inputs
from gpkit.workflows.reading.genotype_inputs import read_genotypes
from gpkit.workflows.reading.inputs import id_register, read_animal_table
from gpkit.workflows.run import Run
from gpkit.workflows.settings import flag

TABLES = ("qc", "remove", "animals", "markers", "duplicates", "parentage", "misfits", "outliers", "matches")
OUTPUTS = (*(f".{name}.tsv" for name in (*TABLES, CORRECTED)), PAGE)
UNUSED = ("kind", "frequencies", "base", "min_overlap", "parent_conflicts", "double_reduction")


def outputs(options: QcOptions) -> list[str]:
    """The suffixes that a run with these options may write."""
    genotyped = options.geno or options.bfile
    absent = [] if genotyped else ["animals", "markers", "duplicates", "parentage", "misfits"]
    absent += [] if options.pedigree else ["parentage", CORRECTED]
    absent += [] if options.pheno else ["outliers"]
    return [suffix for suffix in OUTPUTS if suffix[1:].removesuffix(".tsv") not in absent]


def work(options: QcOptions, run: Run) -> None:
    _check_flags(options)
    audit = Audit(options, run)
    register = id_register(options, run)
    register.report = audit.problem
    records, animals = (_table(audit, path) if path else None for path in (options.pheno, options.animals))
    if options.population:
        Attributes(tuple(filter(None, (records, animals)))).holding(options.population)
    as_read = pedigree_inputs.read_rows(options, run)
    genotypes = _genotypes(audit)
    if as_read:
        as_read = pedigree_inputs.admitted(as_read, options, run, _ids_in(genotypes, records))
    records, animals = (_admitted(audit, table) if table else None for table in (records, animals))
    attributes, pedigree = Attributes(tuple(filter(None, (records, animals)))), None
    if as_read:
        pedigree = as_read.without_stand_ins(_ids_in(genotypes, records), run.findings, audit.problem)
        pedigree.checked(audit.problem).flag_double_roles(run.findings)
    if records:
        check_records(audit, records, attributes)
    if genotypes:
        check_genotypes(audit, genotypes, pedigree, attributes)
    if as_read and pedigree:
        check_pedigree(audit, as_read, pedigree, attributes)
    _match(audit, genotypes, records, pedigree, animals)

    run.write("remove", by_column(audit.doubtful_animals(), ("id", "reason")))
    run.write_findings()
    run.summary |= {"problems": audit.problems, "not_checked": audit.skipped}
    run.summary.setdefault("counts", {})["animals_to_remove"] = len(audit.doubtful_animals())
    counts = [
        (for_any_species(row["kind"]), for_any_species(row["reason"]), row["count"])
        for row in run.summary["quality_control"]
    ]
    note = f"{len(audit.doubtful_animals()):,} individuals are listed in .remove.tsv, which --remove takes."
    if corrected := run.summary["counts"].get("pedigree_rows_corrected"):
        note += f" Rows changed in .{CORRECTED}.tsv, which --pedigree takes: {corrected:,}."
    rows = counts or [("all", "nothing found", 0)]
    run.show(Overview("Findings", by_column(rows, ("kind", "finding", "count")), note))
    run.write_page()


def _check_flags(options: QcOptions) -> None:
    if not (options.geno or options.bfile or options.pheno or options.pedigree):
        raise InputError("Give something to check: --geno, --pheno or --pedigree.")
    if (options.trait or options.fixed or options.environment) and not options.pheno:
        raise InputError("--trait, --fixed and --environment name columns of the records. Give --pheno.")
    for name in sorted(options.given.intersection(UNUSED)):
        raise InputError(f"{flag(name)} has no effect on qc. Leave it out.")


def _table(audit: Audit, path: Path) -> AnimalTable:
    """Read a table whose faulty cells are reported, so that the rest of their column is still checked."""
    options = audit.options
    columns = [*options.trait, *options.fixed, options.population, options.environment]
    animals = read_animal_table(path, columns, options, audit.run)
    return replace(animals, table=replace(animals.table, report=audit.problem))


def _admitted(audit: Audit, table: AnimalTable) -> AnimalTable:
    with audit.reporting():
        table.refuse_ambiguous_ids()
    return table.admitted(audit.run.findings.ids)


def _ids_in(*inputs: Genotypes | AnimalTable | None) -> Texts:
    return texts(animal for given in inputs if given for animal in given.ids)


def _genotypes(audit: Audit) -> Genotypes | None:
    options, findings = audit.options, audit.run.findings
    if not (options.geno or options.bfile):
        return None
    genotypes = read_genotypes(replace(options, duplicate_ids="keep-best"), audit.run)
    twice = dict.fromkeys(row.id for row in findings.rows if row.reason == "second sample of an ID")
    if twice and options.duplicate_ids != "keep-best":
        audit.problem(
            f"{genotypes.source} has IDs that occur more than once: {some(twice)}. The sample with the most "
            "calls was checked. Rename them, or give --duplicate-ids keep-best."
        )
    return genotypes


def _match(
    audit: Audit,
    genotypes: Genotypes | None,
    records: AnimalTable | None,
    pedigree: PedigreeRows | None,
    animals: AnimalTable | None,
) -> None:
    """Report which animals are in which file. Each file's animals are looked for in the files after it."""
    listed = {
        "records": records.ids if records else None,
        "genotypes": genotypes.ids if genotypes else None,
        "pedigree": pedigree.rows.T.ravel() if pedigree else None,
        "animals": animals.ids if animals else None,
    }
    files: dict[str, Texts] = {
        name: texts(filter(None, dict.fromkeys(ids))) for name, ids in listed.items() if ids is not None
    }
    everyone = texts(dict.fromkeys(np.concatenate(list(files.values()))))
    present = {name: among(everyone, ids) for name, ids in files.items()}
    audit.run.write("matches", {"id": everyone} | present)
    audit.run.summary["matches"] = {
        name: {other: int((has & present[other]).sum()) for other in files} for name, has in present.items()
    }
    findings = audit.run.findings
    for name, other in combinations(files, 2):
        absent = everyone[present[name] & ~present[other]]
        if len(absent) == len(files[name]):
            audit.problem(
                f"The {name} and the {other} have no ID in common: {some(files[name], 4)} against "
                f"{some(files[other], 4)}."
            )
        if other != "animals":  # The table of --animals need not hold everyone.
            findings.flagged("animal", absent, f"in the {name} but not the {other}")
