"""What is to be fitted. This module imports nothing heavy, so that --help can read it."""

from dataclasses import dataclass

GENETIC = "genetic"
RESIDUAL = "residual"
KINDS = ("vanraden", "standardized", "dominance")  # of genomic relationship


@dataclass(frozen=True)
class NamedModel:
    reports_penalty: bool = False  # the marker variance, and the ridge penalty that it implies


MODELS = {
    "gblup": NamedModel(),
    "ridge": NamedModel(reports_penalty=True),
}


@dataclass(frozen=True)
class Effects:
    """The columns that enter a trait's model. `a:b` is an interaction."""

    fixed: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    random: tuple[str, ...] = ()
    weights: str | None = None
    population: str | None = None
