"""What fit and predict write of metafounders, and the reliabilities of new individuals against the base."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from gpkit.formats.gamma import gamma_table
from gpkit.prediction.base_contrast import refer_to_base
from gpkit.prediction.predictor import BAND_ENTRIES, Predictor, Values
from gpkit.prediction.targets import Target
from gpkit.relationships.interface import Relationship
from gpkit.relationships.metafounders import Metafounders
from gpkit.reports.columns import stacked
from gpkit.runtime.budget import spans
from gpkit.workflows.run import Run

if TYPE_CHECKING:  # single_step loads numba
    from gpkit.relationships.single_step import Blended


def write_metafounders(metafounders: Metafounders, targets: list[Target], values: Values, run: Run) -> None:
    """Write Gamma, and the metafounders' values, which are the last of the `values`."""
    names = metafounders.names
    run.write("gamma", gamma_table(names, metafounders.gamma))
    gebv, errors = values.gebv[:, -len(names) :], values.error[:, -len(names) :]
    base = names.tolist().index(metafounders.base)
    tables = [
        {"metafounder": names, "trait": target.response, "gebv": gebv[row]}
        | {"above_base": gebv[row] - gebv[row, base], "se": np.where(names == names[base], 0, errors[row])}
        for row, target in enumerate(targets)
        if target.kind == "gebv"
    ]
    run.write("metafounders", stacked(tables))


def refer_candidates_to_base(
    values: Values,
    predictors: list[Predictor],
    candidates: Mapping[str, Relationship],
    training: Mapping[str, Relationship],
) -> None:
    """Refer candidates' reliabilities to the base, in place, in a single-step model with metafounders."""
    bases = {row: predictor.base for row, predictor in enumerate(predictors) if predictor.base}
    if not bases:
        return
    name = next(iter(predictors[min(bases)].weights))
    genotyped, new = replace(cast("Blended", training[name]), regression=None), candidates[name]
    weights = np.vstack([base.weights for base in bases.values() if base.weights is not None])
    bands = (np.arange(len(new))[span] for span in spans(len(new), BAND_ENTRIES // len(genotyped)))
    covariances = np.hstack([weights @ new.select(band).cross(genotyped).T for band in bands])
    for (row, base), of_row in zip(bases.items(), np.split(covariances, len(bases)), strict=True):
        refer_to_base(values, row, base.of_base, of_row)
