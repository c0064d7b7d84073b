"""The reliabilities of a large trial's tested lines, which count each line's own plots."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.predictor import BAND_ENTRIES, Predictor
from gpkit.relationships.interface import Relationship
from gpkit.runtime.budget import spans

SAME = 1e-5  # the squared distance between two copies of one genotype, as a share of K_ii


def put_tested(
    reliability: Floats,
    predictors: Sequence[Predictor],
    candidates: Mapping[str, Relationship],
    training: Mapping[str, Relationship],
) -> None:
    """Give each candidate with a tested line's genotype that line's reliabilities (targets x candidates)."""
    twins: dict[str, Integers] = {}
    for row, predictor in zip(reliability, predictors, strict=True):
        if predictor.tested is not None:
            term, (diagonal, found) = next(iter(predictor.weights)), predictor.tested
            if term not in twins:
                twins[term] = _twins(candidates[term], training[term], diagonal)
            np.copyto(row, found[twins[term]], where=twins[term] >= 0)


def _twins(candidates: Relationship, training: Relationship, diagonal: Floats) -> Integers:
    """For each candidate, the training level with its genotype, or -1. `diagonal` is the training levels'."""
    twins = np.full(len(candidates), -1)
    for span in spans(len(candidates), max(BAND_ENTRIES // len(diagonal), 1)):
        band = candidates.select(np.arange(span.start, span.stop))
        distances = band.diagonal()[:, None] + diagonal - 2 * band.cross(training)
        twins[span] = np.where(distances.min(axis=1) < SAME * diagonal.mean(), distances.argmin(axis=1), -1)
    return twins
