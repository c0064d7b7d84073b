"""The tables of breeding values that finished runs have written, and the files beside them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpkit.data.labels import positions
from gpkit.data.records import AnimalTable
from gpkit.data.values import BASE_COLUMNS, BreedingValues
from gpkit.formats.delimited import read_table
from gpkit.formats.saved import run_prefix, summary_of
from gpkit.runtime.errors import InputError
from gpkit.runtime.outputs import SUMMARY, with_suffix
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.run import Run

GEBV, LEVELS = ".gebv.tsv", ".levels.tsv"
SHARED_COLUMNS = (*BASE_COLUMNS, "genotyped", "method", "reliability_method")  # only in .gebv.tsv


def values_path(path: Path) -> Path:
    """The table of breeding values, which the user may name itself or by its run's prefix."""
    if path.is_file() or not with_suffix(path, SUMMARY).exists():
        return path
    if not with_suffix(path, GEBV).exists() and (means := with_suffix(path, ".means.tsv")).exists():
        raise InputError(f"{path} is a first stage. Give {means} to gpkit fit, and name that run here.")
    return with_suffix(path, GEBV)


def beside(path: Path, suffix: str) -> Path:
    """Another table of the run that wrote these values."""
    return path.with_name(path.name.removesuffix(GEBV).removesuffix(LEVELS) + suffix)


def beside_values(options: SelectOptions, suffix: str) -> list[Path]:
    """The file with this suffix of each run that gives breeding values."""
    return [beside(path, suffix) for path in map(values_path, options.tables)]


def is_additive(path: Path) -> bool:
    """Whether offspring inherit all of a table's values. Only the summary of its run can deny that."""
    return summary_of(run_prefix(path)).get("additive", True)


def read_values(paths: Sequence[Path], run: Run) -> BreedingValues:
    """The tables' breeding values, with their IDs admitted to the run's register."""
    return BreedingValues.of([read_values_table(values_path(path), run) for path in paths])


def read_values_table(path: Path, run: Run) -> AnimalTable:
    """Read a table of values. If it has levels, as .levels.tsv does, its traits are named TRAIT@LEVEL."""
    table = read_table(run.reads(path), ("gebv", "trait"), missing=("NA",))
    if table.has("level") and table.has("trait"):
        traits = table.text("trait") + "@" + table.text("level")
        table = replace(table, cells=table.cells.copy())
        table.text("trait")[:] = traits
        if path.name.endswith(LEVELS) and beside(path, GEBV).exists():
            means = read_table(run.reads(beside(path, GEBV)), ("gebv", "trait"), missing=("NA",))
            rows = positions(table.text("id"), means.text("id"))
            for name in SHARED_COLUMNS:
                if means.has(name) and not table.has(name):
                    table = table.with_column(name, np.append(means.text(name), "")[rows])
    return AnimalTable.of(table, None).admitted(run.findings.ids)
