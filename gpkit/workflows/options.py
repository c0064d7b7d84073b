"""Every option, declared once for the command line, config files and Python.

A class's docstring is the heading of its options in --help. Nothing heavy is imported here.
"""

from dataclasses import MISSING, dataclass
from pathlib import Path

from gpkit.model.spec import KINDS, MODELS
from gpkit.workflows.settings import (
    COLUMN,
    COLUMNS,
    COUNT,
    FILE,
    FILES,
    MEMORY,
    NAME,
    NAMES,
    PREFIX,
    RATE,
    SWITCH,
    choice,
    number,
    option,
)

MATRIX_FORMATS = ("gcta", "rel", "npy", "asreml", "blupf90")


@dataclass(kw_only=True, repr=False, eq=False)
class Common:
    """Every command"""

    out: Path = option(PREFIX, "The start of every output's name.", MISSING)
    config: Path | None = option(FILE, "A YAML file whose keys are these flags. Flags win.")
    threads: int | None = option(number(1, 4096, whole=True), "By default, all that this job may use.")
    memory: int | None = option(MEMORY, "Such as 8G. By default, all that this job may use.")
    seed: int = option(number(0, 2**53, whole=True), "For everything that is drawn at random.", 1)
    quiet: bool = option(SWITCH, "Print only warnings and errors.")
    given: frozenset[str] = frozenset()  # the options that the user set


@dataclass(kw_only=True, repr=False, eq=False)
class TableOptions(Common):
    """Reading tables"""

    id: str | None = option(COLUMN, "The column of IDs. By default id or iid, else the first.")
    missing: tuple[str, ...] = option(NAMES, "Further codes for a missing value, such as -9.")
    encoding: str | None = option(NAME, "Of the text files, such as cp1252. By default detected.")


@dataclass(kw_only=True, repr=False, eq=False)
class GenotypeOptions(TableOptions):
    """Genotypes"""

    geno: tuple[Path, ...] = option(
        FILES, "A PLINK .bed, with its .bim and .fam beside it.", rivals="genotypes"
    )
    bfile: Path | None = option(PREFIX, "The same, named as in PLINK.", rivals="genotypes")
    animals: Path | None = option(FILE, "A table of the animals' attributes, such as their population.")
    population: str | None = option(COLUMN, "Each animal's line or breed. Values are within populations.")
    keep: Path | None = option(FILE, "Use only the animals in this list.")
    remove: Path | None = option(FILE, "Leave out the animals in this list.")
    extract: Path | None = option(FILE, "Use only the markers in this list.")
    exclude: Path | None = option(FILE, "Leave out the markers in this list.")
    chromosomes: tuple[str, ...] = option(NAMES, "Use only these, such as 1-28,Z.")
    duplicate_ids: str = option(choice(("stop", "keep-best")), "For an ID that was genotyped twice.", "stop")
    sample_call_rate: float = option(RATE, "The share of its calls that an animal needs.", 0.9)
    no_qc: bool = option(SWITCH, "Turn off the limits on call rate and frequency that you do not set.")
    min_overlap: float = option(RATE, "The share of a model's markers that the genotypes need.", 0.9)


@dataclass(kw_only=True, repr=False, eq=False)
class BaseOptions(GenotypeOptions):
    """Markers and relationships"""

    marker_call_rate: float = option(RATE, "The share of its calls that a marker needs.", 0.9)
    maf: float = option(number(0, 0.5), "The minor allele frequency that a marker needs.", 0.01)
    hwe: float | None = option(RATE, "Remove markers whose Hardy-Weinberg p-value is below this.")
    kind: str = option(choice(KINDS), "The genomic relationship.", "vanraden")
    frequencies: Path | None = option(FILE, "Allele frequencies, in place of the data's.", rivals="base")
    base: Path | None = option(FILE, "Keep the markers and frequencies of this .model.", rivals="base")


@dataclass(kw_only=True, repr=False, eq=False)
class RecordOptions(BaseOptions):
    """Records and effects"""

    pheno: Path | None = option(FILE, "The table of records. By default the .fam's sixth column.")
    trait: tuple[str, ...] = option(COLUMNS, "The traits, which are fitted one by one.")
    fixed: tuple[str, ...] = option(COLUMNS, "Fixed factors. a:b is an interaction.")
    covariate: tuple[str, ...] = option(
        COLUMNS, "Numeric regressors. a:x gives x a slope for each level of a."
    )
    random: tuple[str, ...] = option(COLUMNS, "Independent random factors. Name the ID for repeated records.")
    weights: str | None = option(COLUMN, "A record's residual variance is divided by its weight.")
    truth: tuple[str, ...] = option(COLUMNS, "True breeding values to compare with, a column for each trait.")
    grm: Path | None = option(PREFIX, "A GCTA matrix, in place of genotypes.", rivals="genotypes")
    variances: Path | None = option(FILE, "Solve at the values in this .variances.tsv, with no REML.")
    max_iterations: int = option(COUNT, "Of REML.", 200)


@dataclass(kw_only=True, repr=False, eq=False)
class FitOptions(RecordOptions):
    """Model"""

    model: str = option(choice(MODELS), "The model.", "gblup")
    name: str | None = option(NAME, "The model's label in the tables.")


@dataclass(kw_only=True, repr=False, eq=False)
class PredictOptions(GenotypeOptions):
    """Model"""

    model: Path = option(FILE, "The .model that fit wrote.", MISSING, argument=True)


@dataclass(kw_only=True, repr=False, eq=False)
class GrmOptions(BaseOptions):
    """Matrix"""

    format: tuple[str, ...] = option(choice(MATRIX_FORMATS, many=True), "The layouts to write.", ("gcta",))
    inverse: bool = option(SWITCH, "Write the inverse. It needs --add-diagonal.")
    add_diagonal: float = option(number(0), "Add this to the diagonal, such as 0.01.", 0.0)


@dataclass(kw_only=True, repr=False, eq=False)
class SimulateOptions(Common):
    """Design"""

    design: str = option(choice(("layers",)), "Three selected lines of laying hens.", "layers")
    animals: int = option(number(60, 2_000_000, whole=True), "Genotyped animals, over all lines.", 3750)
    markers: int = option(number(10, 10_000_000, whole=True), "Markers on the panel.", 46_000)
    chromosomes: int = option(number(1, 200, whole=True), "Each is one Morgan long.", 30)
    qtl: int = option(number(1, 100_000, whole=True), "Causal loci, which are not on the panel.", 1000)
    generations: int = option(number(2, 100, whole=True), "Genotyped generations.", 5)
    candidates: int = option(number(0, 2_000_000, whole=True), "Further chicks, in files of their own.", 0)
    h2: float = option(number(0.01, 0.99), "The heritability of eggs in the founders.", 0.4)
    correlations: tuple[float, ...] = option(
        number(-1, 1, many=True), "Genetic, for B1 with B2, B1 with W1, B2 with W1.", (0.63, -0.26, -0.55)
    )
    missing_rate: float = option(number(0, 0.9), "The share of calls that fail.", 0.0)
    no_selection: bool = option(SWITCH, "Choose parents at random, not by their records of eggs.")
