"""Genomic prediction. Each function is a command: its keywords are the long flags, with _ for -.

>>> result = gpkit.fit(geno="hens.bed", pheno="eggs.csv", trait="eggs", out="run")
>>> result.table("gebv")
"""

from os import PathLike
from typing import Any

from gpkit.runtime.errors import ConvergenceError, GpkitError, InputError
from gpkit.runtime.version import __version__
from gpkit.workflows import commands
from gpkit.workflows.result import Result

__all__ = [
    "ConvergenceError",
    "GpkitError",
    "InputError",
    "Result",
    "__version__",
    "build_grm",
    "fit",
    "growth",
    "predict",
    "simulate",
]


def fit(**options: Any) -> Result:
    """Estimate variances, and give every genotyped animal a breeding value and its reliability."""
    return commands.FIT(options)


def predict(model: str | PathLike[str] | None = None, **options: Any) -> Result:
    """Give newly genotyped animals their breeding values and reliabilities, from a .model alone."""
    return commands.PREDICT({"model": model, **options})


def build_grm(**options: Any) -> Result:
    """Write the genomic relationship matrix."""
    return commands.BUILD_GRM(options)


def growth(**options: Any) -> Result:
    """Fit each individual's growth curve, and give its value at one time with an error variance."""
    return commands.GROWTH(options)


def simulate(**options: Any) -> Result:
    """Make genotypes, records, a pedigree and true breeding values."""
    return commands.SIMULATE(options)
