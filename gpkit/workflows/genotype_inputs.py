"""Reading the genotypes that the options name, and selecting from them."""

from pathlib import Path

from gpkit.data.genotypes import Genotypes
from gpkit.data.quality import Limit, Limits
from gpkit.data.selection import NameList, Selection
from gpkit.formats.delimited import read_names
from gpkit.formats.genotypes import format_of
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log
from gpkit.workflows.options.shared import BaseOptions, GenotypeOptions
from gpkit.workflows.run import Run


def genotype_path(options: GenotypeOptions) -> Path:
    if options.bfile:
        return options.bfile if options.bfile.suffix == ".bed" else with_suffix(options.bfile, ".bed")
    if not options.geno:
        raise InputError("Give the genotypes, with --geno FILE or --bfile PREFIX.")
    if len(options.geno) > 1:
        raise InputError("Give one --geno. Merge the files first, as with plink --bmerge.")
    return options.geno[0]


def read_genotypes(options: GenotypeOptions, run: Run) -> Genotypes:
    """Those that the user selects."""
    path = genotype_path(options)
    own = format_of(path)
    for file in own.files(path):
        run.reads(file)
    genotypes = own.read(path, options.encoding)
    log.info(
        "Read %s: %s animals, %s markers", path, f"{len(genotypes.ids):,}", f"{len(genotypes.markers):,}"
    )
    run.summary["counts"] = {"animals_read": len(genotypes.ids), "markers_read": len(genotypes.markers)}
    require_memory(2 * genotypes.calls.packed.nbytes, f"Reading {path}")
    return selection(options, run).apply(genotypes, run.findings)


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
