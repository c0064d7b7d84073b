"""From fits to what a breeder reads: every animal's value, marker effects, and their checks."""

import numpy as np

from gpkit.model.predictor import BAND_ENTRIES, Training, Values, apply, predict, reliability
from gpkit.model.result import Fit
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Relationship
from gpkit.runtime.budget import spans


def breeding_values(fits: list[Fit], relationship: Relationship, training: Training) -> Values:
    """For all animals of the relationship."""
    predictors = [fit.predictor for fit in fits]
    if predictors[0].basis.columns is None:
        return predict(predictors, relationship, None)
    values = Values.unknown(len(fits), len(relationship))
    values.put(training.animals, training_values(fits, training))
    others = np.setdiff1d(np.arange(len(relationship)), training.animals)
    if len(others):
        values.put(others, predict(predictors, relationship.select(others), training.relationship))
    return values


def training_values(fits: list[Fit], training: Training) -> Values:
    """From the matrix that the fits have formed."""
    count, diagonal = len(training.animals), training.matrix.diagonal()
    values = Values(_weights_of_animals(fits, count).T @ training.matrix, np.full((len(fits), count), np.nan))
    for trait, fit in enumerate(fits):
        if fit.explained is not None:
            places = training.places(fit.observations.animal)
            values.reliability[trait, places] = reliability(fit.explained, diagonal[places])
    lacking: dict[bytes, list[int]] = {}
    for trait, unknown in enumerate(np.isnan(values.reliability)):
        lacking.setdefault(unknown.tobytes(), []).append(trait)
    for traits in lacking.values():
        animals = np.flatnonzero(np.isnan(values.reliability[traits[0]]))
        for span in spans(len(animals), BAND_ENTRIES // count):
            band = apply(
                [fits[trait].predictor for trait in traits],
                training.matrix[animals[span]],
                diagonal[animals[span]],
            )
            values.put(animals[span], band, traits)
    return values


def record_counts(fits: list[Fit], animals: int) -> Integers:
    """Traits x animals."""
    return np.array([np.bincount(fit.observations.animal, minlength=animals) for fit in fits])


def marker_effects(fits: list[Fit], training: Genomic) -> Floats:
    """Markers x traits."""
    if fits[0].predictor.basis.columns is None:
        return training.effects_of_features(np.column_stack([fit.predictor.weights for fit in fits]))
    return training.effects_of_animals(_weights_of_animals(fits, len(training)))


def _weights_of_animals(fits: list[Fit], count: int) -> Floats:
    weights = np.zeros((count, len(fits)))
    for trait, fit in enumerate(fits):
        assert fit.predictor.basis.columns is not None
        weights[:, trait] = np.bincount(fit.predictor.basis.columns, fit.predictor.weights, count)
    return weights


def correlation_within(first: Floats, second: Floats, group: Integers) -> float:
    """Of the deviations from each group's mean. NaN for under three pairs, or if either is constant."""
    both = ~np.isnan(first + second)
    codes = np.unique(group[both], return_inverse=True)[1]
    if both.sum() - codes.max(initial=0) < 3:
        return np.nan
    pair = [
        own[both] - (np.bincount(codes, own[both]) / np.bincount(codes))[codes] for own in (first, second)
    ]
    lengths = np.linalg.norm(pair, axis=1)
    if (lengths <= 1e-12 * np.linalg.norm([first[both], second[both]], axis=1)).any():
        return np.nan
    return float(pair[0] @ pair[1] / lengths.prod())
