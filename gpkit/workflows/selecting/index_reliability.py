"""The reliability of an index with weights w: 1 - w'C w / w'G w.

C holds an individual's prediction error variances (PEV) and covariances, and G those of its true values.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gpkit.data.labels import positions
from gpkit.data.records import AnimalTable
from gpkit.data.values import BreedingValues
from gpkit.formats.delimited import read_table
from gpkit.formats.saved import summary_of
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log
from gpkit.workflows.options.routine import PEV, SUFFIXES
from gpkit.workflows.reading.value_tables import beside
from gpkit.workflows.run import Run

AGREEMENT = 1e-4  # a .pev.tsv is used where its reliabilities are this close to those of the values


def index_reliability(values: BreedingValues, weights: Mapping[str, float], ids: Texts, run: Run) -> Floats:
    """Each individual's reliability of the index, or NaN. The log and the summary say why any is unknown."""
    traits = list(weights)
    of_traits = values.at(ids, traits, "reliability")
    found = of_traits[:, 0] if len(traits) == 1 else np.full(len(ids), np.nan)
    sources = dict.fromkeys(Path(animals.table.source) for animals in values.attributes.tables)
    paths = [path for path in dict.fromkeys(beside(path, SUFFIXES[PEV]) for path in sources) if path.exists()]
    together = False
    for path in paths if len(traits) > 1 else ():
        errors, true = _covariances(path, traits, ids, run)
        together |= bool((~np.isnan(errors).any(axis=(1, 2))).any())
        w = np.array(list(weights.values()))
        variances = true.diagonal(axis1=1, axis2=2)
        stated = 1 - errors.diagonal(axis1=1, axis2=2) / np.where(variances > 0, variances, np.nan)
        stands = ((np.abs(stated - of_traits) < AGREEMENT) | (variances == 0)).all(axis=1)
        variance = true @ w @ w
        reliability = np.where(variance > 0, 1 - (errors @ w @ w) / np.maximum(variance, 1e-300), np.nan)
        found = np.where(stands & np.isnan(found), np.clip(reliability, 0, 1), found)
    lacking = np.isnan(found) & ~np.isnan(values.at(ids, traits)).any(axis=1)
    if lacking.any():
        reason = _reason(
            traits, bool(np.isnan(of_traits[lacking]).any(axis=1).all()), together, list(sources)
        )
        whose = "" if np.isnan(found).all() else f" for {lacking.sum():,} candidates"
        run.summary["index_reliability_note"] = note = f"The index has no reliability{whose}: {reason}"
        log.info("%s", note)
    return found.round(6)


def _covariances(path: Path, traits: list[str], ids: Texts, run: Run) -> tuple[Floats, Floats]:
    """C and G from a .pev.tsv, each as individuals x traits x traits, with NaN for what it lacks."""
    table = read_table(run.reads(path), ("trait1", "trait2", "pev"), missing=("NA",))
    individual = positions(AnimalTable.of(table, None).admitted(run.findings.ids).ids, ids)
    first, second = (positions(table.text(name), traits) for name in ("trait1", "trait2"))
    used = np.minimum(individual, np.minimum(first, second)) >= 0
    individual, first, second = individual[used], first[used], second[used]
    errors, true = np.full((2, len(ids), len(traits), len(traits)), np.nan)
    for matrices, name in ((errors, "pev"), (true, "variance")):
        matrices[individual, first, second] = matrices[individual, second, first] = table.numbers(name)[used]
    return errors, true


def _reason(traits: list[str], without_reliabilities: bool, together: bool, sources: list[Path]) -> str:
    if without_reliabilities:
        return "their values have none, as those of a blend or of a laboratory's model, and totals."
    if together:
        return (
            "no one .pev.tsv has all their values. Either their model was fitted without --write pev, or "
            "some values are more reliable from fit and others from predict. Then give fit their genotypes."
        )
    names = {re.split("[@:]", trait)[0] for trait in traits}
    fits = [fit for path in sources for fit in summary_of(beside(path, "")).get("fits", ())]
    if len(names) == 1 or any(names <= set(fit["traits"]) for fit in fits):
        if any(beside(path, SUFFIXES[PEV]).exists() for path in sources):
            return "the .pev.tsv lacks some of these values, such as those of an untested environment."
        return f"it needs the covariances of the errors of {some(traits)}. Fit with --write pev."
    return (
        f"the errors of {some(traits)} are correlated in a way that only a joint fit can tell. Fit them "
        "with --joint --write pev."
    )
