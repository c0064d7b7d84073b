"""The choice of --model auto: the best blend of some models, if it beats the first of them beyond noise."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpkit.validation.blending import HeldOut
from gpkit.validation.scores import NEGLIGIBLE, Cell

SAMPLES = 4000  # the number of bootstrap samples
BLEND = "blend"


class ModelChoice(NamedTuple):
    weights: Mapping[str, float]  # the weights of the models to fit, the heaviest first
    left_out: Mapping[str, str]  # why each other model was no candidate
    correlations: Mapping[str, float] = {}  # each candidate's and their blend's, with held-out records
    gain: float = np.nan  # the blend's correlation less the first model's
    lower: float = np.nan
    upper: float = np.nan


def chosen_blend(
    cells: list[Cell], models: Sequence[str], left_out: Mapping[str, str], rng: Generator
) -> ModelChoice:
    """Choose a blend or the first model by the cells' predictions, which have a row for each of `models`."""
    held_out = HeldOut(cells)
    scores = held_out.gains(None, SAMPLES, rng)
    _, gain, lower, upper = scores[0]
    weights = held_out.weights() if lower > NEGLIGIBLE else np.eye(len(models))[0]
    return ModelChoice(
        {models[place]: float(weights[place]) for place in np.argsort(-weights) if weights[place] > 0},
        left_out,
        {name: score.correlation for name, score in zip([*models, BLEND], scores, strict=True)},
        gain,
        lower,
        upper,
    )
