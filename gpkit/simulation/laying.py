"""A laying curve and a yes-or-no trait for the hens of the layers' design, from their two true values.

The genes for eggs raise the whole curve. Those for heavy eggs make it fall faster, and break more keel bones.
"""

import numpy as np
from numpy.random import Generator

from gpkit.numerics.arrays import Array

WEEKS, MEAN_RATES = np.array([28, 42, 56, 70]), np.array([84.0, 82.0, 76.0, 66.0])  # eggs in 100 days
GENETIC_SLOPES = np.array([0.5, -0.8])  # the curve's level on true_eggs, and its tilt on true_egg_weight
PERMANENT_DEVIATIONS, RESIDUAL_DEVIATION = np.array([2.5, 2.0]), 3.0
LIABILITY_SLOPE, THRESHOLD = 0.25, 0.9  # per gram of true_egg_weight, at a residual variance of 1


def laying_records(hens: dict[str, Array], rng: Generator) -> dict[str, dict[str, Array]]:
    """The tables `laying` and `keel`, for the hens of the table of records."""
    true = np.column_stack([hens["true_eggs"], hens["true_egg_weight"]])
    coefficients = GENETIC_SLOPES * true + PERMANENT_DEVIATIONS * rng.standard_normal(true.shape)
    rates = MEAN_RATES + coefficients[:, :1] + coefficients[:, 1:] * np.linspace(-1, 1, len(WEEKS))
    rates += RESIDUAL_DEVIATION * rng.standard_normal(rates.shape)
    laying = {"id": np.repeat(hens["id"], len(WEEKS)), "week": np.tile(WEEKS, len(true))}
    laying["rate"] = rates.clip(0, 100).round().ravel()
    is_broken = LIABILITY_SLOPE * true[:, 1] + rng.standard_normal(len(true)) > THRESHOLD
    return {
        "laying": laying,
        "keel": {"id": hens["id"], "fracture": np.where(is_broken, "yes", "no").astype(object)},
    }
