"""The options of the commands that build relationships and fit models."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from gpkit.model.spec import MODELS
from gpkit.workflows.options.shared import BaseOptions, GenotypeOptions
from gpkit.workflows.settings import (
    COLUMN,
    COLUMNS,
    COUNT,
    FILE,
    NAME,
    PREFIX,
    SWITCH,
    choice,
    number,
    option,
)

MATRIX_FORMATS = ("gcta", "rel", "npy", "asreml", "blupf90")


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
