"""Reliabilities with metafounders: those of each value's difference from the base metafounder's.

A value alone holds the variance of its metafounders' common mean, of which no record can tell (Bermann et
al. 2023). With b the base, var(u_i - u_b) = var(u_i) - 2 cov(u_i, u_b) + var(u_b), and so too for the BLUPs.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpkit.numerics.arrays import Floats

if TYPE_CHECKING:
    from gpkit.prediction.predictor import Values


class BaseCovariances(NamedTuple):
    """Covariances with the base metafounder. Each array has a row for true values, then one for BLUPs."""

    of_base: Floats  # the base's own variances
    of_individuals: Floats  # each individual's covariances with the base
    weights: Floats | None = None  # in single-step, Gw times these gives those of any genotyped individual


def refer_to_base(values: "Values", row: int, of_base: Floats, covariances: Floats) -> None:
    """Overwrite a target's variances and reliabilities by those of the differences from the base."""
    true, predicted = of_base[:, None] - 2 * covariances
    explained = values.reliability[row] * values.variance[row] + predicted
    values.variance[row] = np.maximum(values.variance[row] + true, 0)
    share = explained / np.where(values.variance[row] > 1e-9 * of_base[0], values.variance[row], np.inf)
    values.reliability[row] = np.clip(share, 0, 1)
