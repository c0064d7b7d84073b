"""The genotype formats, and how to tell them apart. A reader is imported only when its format is met."""

import re
from collections.abc import Callable, Set
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpkit.runtime.errors import InputError

if TYPE_CHECKING:  # the command line lists the formats, and must start without numpy
    from gpkit.data.genotypes import Genotypes

ILLUMINA_CODINGS = ("top", "forward", "plus", "ab", "design")
HIGHEST_PLOIDY = 8
COMPRESSED = (".gz", ".bgz", ".zst")
OLDER_COMPANIONS = {".pvar": ".bim", ".psam": ".fam"}  # plink2 --make-bpgen writes these.
PLAIN_TEXT = (".txt", ".csv", ".tsv", ".dat", ".geno", ".snp", "")


class Known(NamedTuple):
    """The names of animals and markers in the other files of a run."""

    animals: Set[str] = frozenset()
    markers: Set[str] = frozenset()


class Reading(NamedTuple):
    """The options that say how to read genotype files."""

    encoding: str | None = None
    missing: tuple[str, ...] = ()
    illumina_alleles: str | None = None
    rows: str | None = None  # what the rows of a table are: animals or markers
    id_column: str | None = None  # This is --id, which a genotype table need not have.
    geno_id: str | None = None  # the column of IDs that a genotype table must have
    skip: tuple[str, ...] = ()  # the columns of a table that only look like calls
    format_named: bool = False
    vcf_field: str | None = None
    ploidy: int | None = None  # If it is not given, a VCF states its own, and other files are diploid.
    known: Callable[[], Known] = Known  # called only for a table that leaves a doubt

    @property
    def polyploid(self) -> bool:
        return (self.ploidy or 2) > 2


class GenotypeFormat(NamedTuple):
    reader: str  # module.function
    extension: str | None = None
    first_line: bytes | None = None  # a pattern for the start of the file's first line
    companions: tuple[str, ...] = ()

    def read(self, path: Path, reading: Reading) -> "Genotypes":
        module, function = self.reader.split(".")
        return getattr(import_module(f"gpkit.formats.{module}"), function)(path, reading)

    def starts(self, line: bytes) -> bool:
        return self.first_line is not None and bool(re.match(self.first_line, line))

    def files(self, path: Path) -> list[Path]:
        """The named file and its companions."""
        return [path, *(companion(path, suffix) for suffix in self.companions)]


FORMATS = {
    "bed": GenotypeFormat("plink.read_bed", ".bed", companions=(".bim", ".fam")),
    "pgen": GenotypeFormat("pgen.read_pgen", ".pgen", companions=(".pvar", ".psam")),
    "ped": GenotypeFormat("ped.read_ped", ".ped", companions=(".map",)),
    "tped": GenotypeFormat("ped.read_tped", ".tped", companions=(".tfam",)),
    "lgen": GenotypeFormat("lgen.read_lgen", ".lgen", companions=(".map", ".fam")),
    "raw": GenotypeFormat("numeric.read_raw", ".raw", rb"#?(FID\s+)?IID\s+(SID\s+)?PAT\s+MAT\s"),
    "traw": GenotypeFormat("numeric.read_traw", ".traw", rb"CHR\s+SNP\s+\(C\)M\s"),
    "vcf": GenotypeFormat("vcf.read_vcf", ".vcf", rb"##fileformat=VCF|#CHROM\t"),
    "bcf": GenotypeFormat("bcf.read_bcf", ".bcf"),
    "hapmap": GenotypeFormat("hapmap.read_hapmap", ".hmp", rb'(?i)"?rs[#.]?"?[\s,;]+"?alleles'),
    "finalreport": GenotypeFormat("finalreport.read_finalreport", None, rb'"?\[(Header|Data)\]|.*Allele1 - '),
    "blupf90": GenotypeFormat("blupf90.read_blupf90", None, rb"\s*(?!#[#% ])[^\s,;]+\s+[0-9][0-9.]+\s*$"),
    "dart": GenotypeFormat("genotype_table.read_dart"),
    "table": GenotypeFormat("genotype_table.read_genotype_table", None, rb""),
}


def format_of(path: Path, name: str | None = None) -> GenotypeFormat:
    """A file's format: the named one, else that of its extension, else that of its first line."""
    if path.suffix.lower().startswith((".xls", ".ods")):
        from gpkit.formats.workbooks import is_workbook

        if is_workbook(path):
            raise InputError(f"{path} is a workbook. Save its sheet of genotypes as CSV, and give that file.")
    if name:
        return FORMATS[name]
    extension = _uncompressed(path).suffix.lower()
    for candidate in FORMATS.values():
        if candidate.extension == extension:
            return candidate
    if extension not in PLAIN_TEXT:
        known = ", ".join(filter(None, (candidate.extension for candidate in FORMATS.values())))
        raise InputError(
            f"{path} does not end in {known}, .txt or .csv. Name the file that holds the calls, or give its "
            "format with --geno-format."
        )
    from gpkit.formats.lines import first_line, from_header

    headed = [FORMATS[key].starts for key in ("hapmap", "finalreport")]
    line = first_line(path, from_header(path, lambda line: any(starts(line) for starts in headed)))[1]
    return next(candidate for candidate in FORMATS.values() if candidate.starts(line))


def companion(path: Path, suffix: str) -> Path:
    """The file of the same set with this suffix, which may be compressed."""
    if suffix in OLDER_COMPANIONS and not any(_beside(path, newer).exists() for newer in OLDER_COMPANIONS):
        older = _beside(path, OLDER_COMPANIONS[suffix])
        return older if older.exists() else _beside(path, suffix)
    return _beside(path, suffix)


def _beside(path: Path, suffix: str) -> Path:
    plain = _uncompressed(path)
    plain = plain.with_suffix(suffix.upper() if plain.suffix.isupper() else suffix)
    return next(filter(Path.exists, (Path(f"{plain}{ending}") for ending in ("", *COMPRESSED))), plain)


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
