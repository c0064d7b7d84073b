"""Reading the genotypes that the options name, and selecting from them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gpkit.data.collecting import check_size
from gpkit.data.genotypes import Genotypes
from gpkit.data.merging import merged
from gpkit.data.ploidy import refuse_lower_ploidies
from gpkit.data.quality import Limit, Limits
from gpkit.data.selection import NameList, Selection
from gpkit.formats.delimited import read_names, read_table
from gpkit.formats.genotypes import FORMATS, Known, Reading, format_of
from gpkit.formats.model_file import read_base, read_ploidy
from gpkit.formats.rows import read_lists
from gpkit.runtime.errors import InputError
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log, step
from gpkit.workflows.options.genotypes import BaseOptions, GenotypeOptions
from gpkit.workflows.reading.ploidy import with_ploidy
from gpkit.workflows.reading.renumbering import renumbered
from gpkit.workflows.reading.value_tables import values_path
from gpkit.workflows.run import Run


def genotype_paths(options: GenotypeOptions) -> tuple[Path, ...]:
    if options.bfile:
        return (options.bfile if options.bfile.suffix == ".bed" else with_suffix(options.bfile, ".bed"),)
    if not options.geno:
        raise InputError("Give the genotypes, with --geno FILE or --bfile PREFIX.")
    return options.geno


def genotype_path(options: GenotypeOptions) -> Path:
    """The .bed whose .fam holds the records of a run without --pheno."""
    path, *others = genotype_paths(options)
    if others or format_of(path, options.geno_format) is not FORMATS["bed"]:
        raise InputError("Give the records with --pheno. Only those in the .fam of a single .bed need none.")
    return path


def read_genotypes(options: GenotypeOptions, run: Run) -> Genotypes:
    """The merged genotypes of the animals and markers that the user selects."""
    if base := getattr(options, "base", None):
        options = with_ploidy(options, read_ploidy(run.reads(base)), base)
    sets: list[Genotypes] = []
    for path in genotype_paths(options):
        sets.append(_read_file(path, options, run, sets))
    genotypes = replace(merged(sets, run.findings, options.trust_coding), order_trusted=options.trust_coding)
    del sets
    run.summary["counts"] = {"animals_read": len(genotypes.ids), "markers_read": len(genotypes.markers)}
    genotypes = selection(options, run).apply(genotypes, run.findings)
    if genotypes.calls.ploidy > 2:
        run.summary["ploidy"] = genotypes.calls.ploidy
        if not options.trust_coding:
            refuse_lower_ploidies(genotypes)
    return genotypes


def _read_file(path: Path, options: GenotypeOptions, run: Run, earlier: Sequence[Genotypes]) -> Genotypes:
    if not path.exists() and with_suffix(path, ".bed").exists():
        raise InputError(f"There is no {path}. Give --geno {path}.bed, or --bfile {path}.")
    genotype_format = format_of(path, options.geno_format)
    for file in genotype_format.files(path):
        run.reads(file)
    reading = Reading(
        encoding=options.encoding,
        missing=options.missing,
        illumina_alleles=options.illumina_alleles,
        rows="animals" if options.geno_rows == "individuals" else options.geno_rows,
        id_column=options.id,
        geno_id=options.geno_id,
        skip=options.geno_skip,
        format_named=options.geno_format is not None,
        vcf_field=options.vcf_field,
        ploidy=options.ploidy,
        known=cache(partial(_known, options, earlier)),
    )
    with step(f"Reading {path.name}"):
        genotypes = genotype_format.read(path, reading)
    calls = genotypes.calls.hard_calls() if options.hard_calls else genotypes.calls
    if options.ploidy not in (None, calls.ploidy):
        raise InputError(
            f"{path} has calls of {calls.ploidy} alleles, but --ploidy or the model has a ploidy of "
            f"{options.ploidy}. Give genotypes of that ploidy, as a VCF or a table."
        )
    form = f", ploidy {calls.ploidy}" if calls.ploidy > 2 else "" if calls.whole else ", as dosages"
    log.info("Read %s: %s", path, f"{calls.animals:,} individuals, {calls.markers:,} markers{form}")
    run.findings.removed("marker", genotypes.multiallelic, "more than two alleles")
    run.findings.removed("marker", genotypes.excluded, "negative position")
    check_size(str(path), calls.markers, calls.animals, calls.packed.nbytes)
    return renumbered(replace(genotypes, calls=calls, order_trusted=options.trust_coding), options, run)


def _known(options: GenotypeOptions, earlier: Sequence[Genotypes]) -> Known:
    """The animals and markers that the run's other files name. Their faults are left to their readers."""
    animals = {animal for genotypes in earlier for animal in genotypes.ids}
    markers = {marker for genotypes in earlier for marker in genotypes.markers.name}

    def files(*names: str) -> list[Path]:
        paths = (getattr(options, name, None) for name in names)
        return [
            path for path in paths if isinstance(path, Path) and not path.is_fifo()
        ]  # a pipe is read once

    for path in files("pheno", "animals"):
        with suppress(InputError):
            table = read_table(path, [options.id or "id"], options.encoding)
            animals.update(table.text(table.id_column(options.id)))
    for path in (path for path in map(values_path, getattr(options, "tables", ())) if path.is_file()):
        with suppress(InputError):
            table = read_table(path, ("gebv", "trait"))
            animals.update(table.text(table.id_column()))
    for path in files("pedigree", "keep", "remove"):
        with suppress(InputError):
            animals.update(*read_lists(path, options.encoding))
    for path in files("model", "base"):
        with suppress(InputError):
            markers.update(read_base(path).markers.name)
    return Known(animals, markers)


def selection(options: GenotypeOptions, run: Run) -> Selection:
    def names(path: Path | None) -> NameList | None:
        return read_names(run.reads(path), options.encoding) if path else None

    return Selection(
        keep=names(options.keep),
        remove=names(options.remove),
        extract=names(options.extract),
        exclude=names(options.exclude),
        chromosomes=options.chromosomes,
        keep_best_duplicate=options.duplicate_ids == "keep-best",
    )


def limit(options: GenotypeOptions, name: str) -> Limit:
    chosen = name in options.given
    return Limit(getattr(options, name), chosen) if chosen or not options.no_qc else Limit()


def marker_limits(options: BaseOptions) -> Limits:
    return Limits(limit(options, "marker_call_rate"), limit(options, "maf").value, options.hwe or 0)
