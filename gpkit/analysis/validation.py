"""Predicting held-out animals with any model, and the yardstick that the predictions are held against."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpkit.analysis.evaluation import Evaluation, in_own_level, stated
from gpkit.analysis.evaluator import Evaluator
from gpkit.analysis.schemes import Fold, TrainingSet
from gpkit.analysis.scores import Cell, varies
from gpkit.model.observations import Observations
from gpkit.model.predictor import Target
from gpkit.model.result import Fit, Response
from gpkit.model.spec import RESIDUAL
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime import cluster
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.progress import Advance, log, muted

LEAVE_ONE_OUT = "loo"
FEWEST_CONTRASTS = 50


@dataclass(frozen=True)
class Yardstick:
    """A trait's records, less the fixed effects of one additive fit to all of them."""

    fit: Fit
    response: Response  # in a trial, there is a yardstick for each environment

    def observed(self, fold: Fold) -> tuple[Integers, Floats, Integers]:
        """The fold's animals, the weighted mean of each one's records, and their number."""
        response = self.response
        own, tested = response.observations, fold.testing(response.observations)
        animals, place, counts = np.unique(own.animal[tested], return_inverse=True, return_counts=True)
        corrected, weights = (own.y - response.fixed.fitted)[tested], own.weights[tested]
        return animals, np.bincount(place, weights * corrected) / np.bincount(place, weights), counts

    def shares_between_levels(self, cells: Sequence[Cell]) -> dict[str, float]:
        """For each fixed factor, the adjusted R^2 of the first model's predictions within the cells."""
        own, shares = self.response.observations, {}
        cells = [cell for cell in cells if cell.environment == own.level and varies(cell.predicted[0])]
        for effect in (effect for effect in own.fixed if effect.values is None and cells):
            level_of, sums = np.zeros(own.animal.max() + 1, int), np.zeros(4)
            level_of[own.animal] = effect.codes
            for cell in cells:
                values, level = cell.predicted[0], np.unique(level_of[cell.animals], return_inverse=True)[1]
                within = values - (np.bincount(level, values) / np.bincount(level))[level]
                sums += (
                    within @ within,
                    len(level) - level.max() - 1,
                    len(level) * values.var(),
                    len(level) - 1,
                )
            if sums[1] >= FEWEST_CONTRASTS:
                shares[effect.name] = float(1 - (sums[0] / sums[1]) / (sums[2] / sums[3]))
        return shares

    def h2(self, records: Integers) -> float:
        """Of the means of animals with this many records each."""
        response, variances = self.response, self.fit.variances
        passing = [
            own.name for own in response.observations.random if not response.observations.by_animal(own)
        ]
        averaged = variances.share(response.name, [RESIDUAL, *passing]).value
        return float(variances.share(response.name).value / (1 - averaged * (1 - np.mean(1 / records))))


@dataclass(frozen=True)
class Predicted:
    """One trait, training set and fold. The values are those of the fold's held animals."""

    values: Floats
    why_none: str = ""
    whole: Floats | None = None  # with the held-out records too, for the LR statistics
    genetic_variances: dict[str, float] = field(default_factory=dict)  # among them, by population


Key = tuple[str, str, str]  # trait (in a trial, also trait@environment), training set, fold


@dataclass
class ModelRun:
    """One model through all folds and training sets."""

    evaluator: Evaluator
    given: Given | None
    advance: Advance
    scored: int  # the first animals, which all models cover
    predictions: dict[Key, Predicted] = field(default_factory=dict)
    fullest: list[Fit] = field(default_factory=list)  # of the last fold's largest training set

    def run(self, folds: Sequence[Fold], sets: Sequence[TrainingSet]) -> None:
        """On a cluster, exact fits go to the workers fold by fold. Matrix-free ones spread their products."""
        if not cluster.workers() or self.evaluator.core_size or len(folds) == 1:
            for fold in folds:
                self._run_fold(fold, sets)
            return

        def of_fold(shared: ModelRun, fold: Fold) -> tuple[dict[Key, Predicted], list[Fit]]:
            own = replace(shared, predictions={})
            own._run_fold(fold, sets)
            return own.predictions, own.fullest

        silent, memory = (
            replace(self, advance=lambda: None, predictions={}),
            self.evaluator.method.needed_bytes,
        )
        for predictions, fullest in cluster.spread(of_fold, silent, folds, memory):
            self.predictions |= predictions
            self.fullest = fullest
            for _ in sets:
                self.advance()

    def _run_fold(self, fold: Fold, sets: Sequence[TrainingSet]) -> None:
        of_all_lines: list[Fit] = []
        for training in reversed(sets):
            try:
                with muted():
                    given = self._given_for(fold, training, of_all_lines)
                    fits = self._predict(fold, training, given)
            except GpkitError as error:
                where = f"{self.evaluator.model.label}, trained on {training.name} for fold {fold.name}"
                if training is sets[-1] or not isinstance(error, InputError):
                    raise type(error)(f"{where}: {error}") from None
                log.warning("%s, is left out: %s", where, error)
                nothing = Predicted(np.full(fold.held.sum(), np.nan), str(error))
                self.predictions |= {(own.trait, training.name, fold.name): nothing for own in self._traits}
            else:
                if training is sets[-1]:
                    self.fullest = fits
                if self.has_all_lines(training):
                    of_all_lines[:] = fits
            self.advance()

    @property
    def _traits(self) -> list[Observations]:
        return self.evaluator.traits

    def has_all_lines(self, training: TrainingSet) -> bool:
        return all(training.members[own.animal].all() for own in self._traits)

    def _given_for(self, fold: Fold, training: TrainingSet, of_all_lines: list[Fit]) -> Given | None:
        """A line that does not train takes its covariances from all lines' records."""
        if self.given or not self.evaluator.model.by_population or self.has_all_lines(training):
            return self.given
        if not of_all_lines:
            everybody = self._records(fold, np.ones(len(fold.held), bool))
            of_all_lines += [fit for own in self.evaluator.evaluate(everybody) for fit in own.fits]
        return stated(of_all_lines)

    def _records(self, fold: Fold, members: Flags, with_held: bool = False) -> list[Observations]:
        chosen = []
        for own in self._traits:
            kept = members[own.animal] & (fold.name == LEAVE_ONE_OUT or fold.training(own))
            if not kept.any():
                raise InputError(f"no record of {own.trait} is left to train on.")
            chosen.append(own.select(kept | (with_held and fold.testing(own))))
        return chosen

    def _predict(self, fold: Fold, training: TrainingSet, given: Given | None) -> list[Fit]:
        held, records, fits = np.flatnonzero(fold.held), self._records(fold, training.members), list[Fit]()
        found: dict[str, Predicted] = {}
        for evaluation in self.evaluator.evaluate(records, given):
            fits += evaluation.fits
            values = evaluation.values(held).gebv
            if fold.name == LEAVE_ONE_OUT:
                self._leave_out(evaluation, records, held, values)
            for trait, own in self._by_trait(evaluation, values, held):
                variances = (
                    self._genetic_variances(evaluation, trait, held)
                    if fold.is_holdout and not (self.evaluator.model.gxe or self.evaluator.model.dominance)
                    else {}
                )
                found[trait] = Predicted(own, genetic_variances=variances)
        if fold.is_holdout:
            for trait, whole in self._with_held_records(fold, training, stated(fits, given)):
                if trait in found:  # not so for an environment that is held out whole
                    found[trait] = replace(found[trait], whole=whole)
        self.predictions |= {(trait, training.name, fold.name): own for trait, own in found.items()}
        return [replace(fit, predictors={}, solved={}) for fit in fits]

    def _with_held_records(
        self, fold: Fold, training: TrainingSet, given: Given
    ) -> Iterator[tuple[str, Floats]]:
        """At the variances of the fit without them."""
        held, records = np.flatnonzero(fold.held), self._records(fold, training.members, with_held=True)
        try:
            for evaluation in self.evaluator.evaluate(records, given, rough=True):
                yield from self._by_trait(evaluation, evaluation.values(held).gebv, held)
        except InputError as error:
            log.warning(
                "%s has no LR statistics when trained on %s: %s",
                self.evaluator.model.label,
                training.name,
                error,
            )

    def _leave_out(
        self, evaluation: Evaluation, records: list[Observations], held: Integers, values: Floats
    ) -> None:
        """Animals that do not train keep the values that they have."""
        for target, animals, own in self.evaluator.left_out(evaluation, records):
            scored = np.isin(animals, held)
            values[evaluation.targets.index(target), np.searchsorted(held, animals[scored])] = own[scored]

    def _by_trait(
        self, evaluation: Evaluation, values: Floats, held: Integers
    ) -> Iterator[tuple[str, Floats]]:
        targets, population = evaluation.targets, self.evaluator.population[held]
        for trait in dict.fromkeys(target.trait for target in targets):
            yield trait, in_own_level(targets, values, trait, population, self.evaluator.model.scored)
        for target, own in zip(targets, values, strict=True) if self.evaluator.model.gxe else ():
            if target.level and target.kind == self.evaluator.model.scored:
                yield target.response, own

    def _genetic_variances(self, evaluation: Evaluation, trait: str, held: Integers) -> dict[str, float]:
        held = held[held < self.scored]
        population, by_level = self.evaluator.population[held], self.evaluator.model.by_population
        return {
            name: evaluation.genetic_variance(
                Target(trait, name if by_level else ""), held[population == name]
            )
            for name in set(population)
        }
