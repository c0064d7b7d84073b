"""From fits to what a breeder reads: every animal's value, and marker effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpkit.model.predictor import (
    BAND_ENTRIES,
    Predictor,
    Target,
    Terms,
    Training,
    Values,
    apply,
    predict,
    reliability,
)
from gpkit.model.result import Fit, Theta
from gpkit.model.spec import GENETIC
from gpkit.model.variances import Given, Stated
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.kernel import Kernel
from gpkit.runtime.budget import spans


@dataclass(frozen=True)
class Evaluation:
    """Fits that have the same relationships."""

    fits: list[Fit]
    terms: Terms  # among all animals
    training: Training
    count: int  # of all animals
    kernel: Kernel | None = None
    theta: Theta | None = None

    @property
    def predictors(self) -> dict[Target, Predictor]:
        return {target: own for fit in self.fits for target, own in fit.predictors.items()}

    @property
    def targets(self) -> list[Target]:
        return [target for fit in self.fits for target in fit.targets]

    def values(self, animals: Integers) -> Values:
        """A row for each target. Animals that the model does not cover get NaN."""
        values, covered = (
            Values.unknown(len(self.targets), len(animals)),
            np.flatnonzero(animals < self.count),
        )
        if self.fits[0].solved:
            solved = Values.stacked([own for fit in self.fits for own in fit.solved.values()])
            values.put(
                covered, Values(solved.gebv[:, animals[covered]], solved.reliability[:, animals[covered]])
            )
        else:
            values.put(covered, self._predicted(animals[covered]))
        return values

    def _predicted(self, animals: Integers) -> Values:
        predictors, values = (
            list(self.predictors.values()),
            Values.unknown(len(self.predictors), len(animals)),
        )
        in_features = any(own.inputs.in_features for own in predictors)
        places = np.full(len(animals), -1) if in_features else self.training.places(animals)
        if len(inside := np.flatnonzero(places >= 0)):
            values.put(inside, self._training_values(places[inside]))
        if len(others := np.flatnonzero(places < 0)):
            candidates = {name: own.select(animals[others]) for name, own in self.terms.items()}
            values.put(others, predict(predictors, candidates, self.training.terms, len(others)))
        return values

    def _training_values(self, places: Integers) -> Values:
        """From the matrices that the fits have formed."""
        training, predictors = self.training, list(self.predictors.values())
        count = len(training.animals)
        values = Values(np.zeros((len(predictors), count)), np.full((len(predictors), count), np.nan))
        for term in training.terms:
            weights = np.array([own.weights_of_animals(term, count) for own in predictors])
            values.gebv[:] += weights @ training.matrix(term)
        for row, fit in enumerate(self.fits):
            if fit.explained is not None:  # such fits have one target each
                own = training.places(fit.responses[0].observations.animal)
                values.reliability[row, own] = reliability(fit.explained, training.matrix().diagonal()[own])
        values.reliability[[not own.inputs.links for own in predictors]] = 0  # nothing is inherited
        lacking: dict[bytes, list[int]] = {}
        for row, unknown in enumerate(np.isnan(values.reliability[:, places])):
            if predictors[row].certainty:
                lacking.setdefault(unknown.tobytes(), []).append(row)
        for rows in lacking.values():
            animals = places[np.isnan(values.reliability[rows[0], places])]
            for span in spans(len(animals), BAND_ENTRIES // max(count, len(predictors[rows[0]].weights))):
                values.put(
                    animals[span], self._applied([predictors[row] for row in rows], animals[span]), rows
                )
        return Values(values.gebv[:, places], values.reliability[:, places])

    def _applied(self, predictors: list[Predictor], places: Integers) -> Values:
        matrix = self.training.matrix
        return apply(
            predictors,
            lambda term: matrix(term)[places],
            lambda term: matrix(term).diagonal()[places],
            len(places),
        )

    def marker_effects(self) -> dict[Target, Floats]:
        """Of one allele copy, for the breeding values. Empty unless those are sums of such effects."""
        predictors = {target: own for target, own in self.predictors.items() if target.kind == "gebv"}
        training, effects = self.training, None
        if set(training.terms) - training.transient != {GENETIC} or not predictors:
            return {}
        main = training.terms[GENETIC]
        weights = np.column_stack([own.weights_of_animals(GENETIC, len(main)) for own in predictors.values()])
        if self.kernel:
            spread = np.zeros((self.count, len(predictors)))
            spread[training.animals] = weights
            effects = self.kernel.marker_effects(spread)
        elif isinstance(main, Genomic) and main.base.additive:
            if any(own.inputs.in_features for own in predictors.values()):
                effects = main.effects_of_features(
                    np.column_stack([own.weights for own in predictors.values()])
                )
            else:
                effects = main.effects_of_animals(weights)
        return {} if effects is None else dict(zip(predictors, effects.T, strict=True))

    def genetic_variance(self, target: Target, animals: Integers) -> float:
        """That of the true values among these animals, as the model expects it."""
        (own,) = (fit.variances for fit in self.fits if target in fit.targets)
        return sum(
            own.of(term, target.response) * self.terms[term].select(animals).scale() for term in own.inherited
        )


def stated(fits: Sequence[Fit], given: Given | None = None) -> Given:
    """For fitting other records at the same variances and theta.

    `given` has any that the fits did not need.
    """
    rows = {
        component.names: Stated(float(estimate), theta=fit.theta.value if fit.theta else np.nan)
        for fit in fits
        for component, estimate in zip(fit.variances.components, fit.variances.estimates, strict=True)
    }
    return Given.of("The fit to the training records", {**(given.rows if given else {}), **rows})


def in_own_level(
    targets: Sequence[Target], rows: Floats, trait: str, population: np.ndarray, kind: str = "gebv"
) -> Floats:
    """From targets x animals, each animal's entry for the trait: in its own population, where they differ.

    A trial's mean over environments has no level and comes last, so it stands.
    """
    out = np.full(rows.shape[1], np.nan)
    for target, row in zip(targets, rows, strict=True):
        if (target.trait, target.kind) == (trait, kind):
            out = np.where(population == target.level, row, out) if target.level else row
    return out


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
