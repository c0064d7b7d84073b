"""The predictions of held-out animals by any model, and the adjusted records that they are held against."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from gpkit.data.groups import alone_without_group, group_means
from gpkit.evaluation.evaluation import Evaluation, stated, trait_row
from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.categories import has_two_values
from gpkit.model.given import Given
from gpkit.model.observations import Observations, response_name
from gpkit.model.spec import CURVE_VALUE, RESIDUAL
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.prediction.targets import NEW_ENVIRONMENT, Target
from gpkit.runtime import cluster
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.progress import Advance, log, muted
from gpkit.solvers.catalogue import MATRIX_FREE
from gpkit.solvers.solution import Fitted, Solution
from gpkit.validation.category_scores import HeldCategories, HeldLiabilities, HeldLinear
from gpkit.validation.schemes import Fold, TrainingSet
from gpkit.validation.scores import LEAVE_ONE_OUT, Cell, varies

FEWEST_CONTRASTS = 50
ROUNDING = 1e-8  # a left-out value below this share of the value with its records is 0


@dataclass(frozen=True)
class AdjustedRecords:
    """A trait's records, less the fixed effects of one additive fit to all of them."""

    fit: Solution
    response: Fitted  # a trial has one for each environment
    passing: tuple[str, ...]  # the random terms that change between an individual's records, and average out

    def observed(self, fold: Fold) -> tuple[Integers, Floats, Integers]:
        """The fold's animals, the weighted mean of each one's records, and their number."""
        records = self.response.observations
        tested = fold.testing(records)
        animals, place, counts = np.unique(records.animal[tested], return_inverse=True, return_counts=True)
        corrected = (records.y - self.response.fixed)[tested]
        weights = records.weights[tested]
        return animals, np.bincount(place, weights * corrected) / np.bincount(place, weights), counts

    @cached_property
    def has_categories(self) -> bool:
        """Whether the trait has a threshold model, or else two values and no environments."""
        records = self.response.observations
        return records.name in self.fit.liabilities or (not records.level and has_two_values(records.y))

    def categories(self, fold: Fold, cell: Cell) -> list[HeldCategories]:
        """For each model, the cell's records of a trait with categories. Other traits have none."""
        if not self.has_categories:
            return []
        records = self.response.observations
        place = np.full(len(fold.held), -1)
        place[cell.animals] = np.arange(len(cell.animals))
        tested = fold.testing(records) & (place[records.animal] >= 0)
        fixed, predicted = self.response.fixed[tested], cell.predicted[:, place[records.animal[tested]]]
        if liability := self.fit.liabilities.get(self.response.name):
            names, codes = liability.thresholds.categories, liability.codes[tested]
            return [HeldLiabilities(names, codes, fixed, row, liability) for row in predicted]
        low, high = records.y.min(), records.y.max()
        names, codes = (f"{low:g}", f"{high:g}"), (records.y[tested] == high).astype(np.intp)
        return [
            HeldLinear(names, codes, (fixed - low) / (high - low), row / (high - low)) for row in predicted
        ]

    def shares_between_levels(self, cells: Sequence[Cell]) -> dict[str, float]:
        """For each fixed factor, the adjusted R^2 of the first model's predictions within the cells."""
        records = self.response.observations
        deviations = [
            (cell, cell.deviations(cell.predicted[0])) for cell in cells if cell.environment == records.level
        ]
        varying = [(cell, values) for cell, values in deviations if varies(values)]
        shares = {}
        for factor in (effect for effect in records.fixed if effect.values is None):
            level_of = np.zeros(records.animal.max() + 1, int)
            level_of[records.animal] = factor.codes
            within_squares = within_df = total_squares = total_df = 0.0
            for cell, values in varying:
                level = np.unique(level_of[cell.animals], return_inverse=True)[1]
                within_squares += np.square(values - group_means(values, level)).sum()
                within_df += len(values) - level.max() - 1
                total_squares += len(values) * values.var()
                total_df += len(values) - 1
            if within_df >= FEWEST_CONTRASTS:
                shares[factor.name] = float(1 - (within_squares / within_df) / (total_squares / total_df))
        return shares

    def h2_in(self, fold: Fold, animals: Integers, counts: Integers) -> float:
        """The heritability of what `observed` gives for these animals, which have so many records."""
        return self.h2(counts)

    def h2(self, records: Integers) -> float:
        """The heritability, within any groups, of the means of animals with this many records each."""
        name, variances = self.response.name, self.fit.within or self.fit.variances
        averaged = variances.share(name, [RESIDUAL, *self.passing]).value
        if known := variances.known.get(name):
            averaged += known / variances.phenotypic(name)
        liability = self.fit.liabilities.get(name)
        efficiency = liability.efficiency if liability else 1  # a category is its liability plus noise
        averaged = 1 - efficiency * (1 - averaged)
        return float(
            efficiency * variances.heritability(name).value / (1 - averaged * (1 - np.mean(1 / records)))
        )


@dataclass(frozen=True)
class Predicted:
    """The predictions of a fold's held animals, for one trait and training set."""

    values: Floats
    why_none: str = ""
    whole: Floats | None = None  # the values with the held-out records too, for the LR statistics
    genetic_variances: dict[str, float] = field(default_factory=dict)  # of the held animals, by population
    of_relatives: Floats | None = None  # the same two kinds of values, for the fold's relatives
    whole_of_relatives: Floats | None = None


Key = tuple[str, str, str]  # trait (in a trial, also trait@environment), training set, fold


@dataclass
class ModelRun:
    """One model's fits to all folds and training sets, and their predictions."""

    evaluator: Evaluator
    given: Given | None
    advance: Advance
    scored: Flags  # the individuals that all models cover
    predictions: dict[Key, Predicted] = field(default_factory=dict)
    fullest: list[Solution] = field(default_factory=list)  # the last fold's fits to its largest set

    def run(
        self, folds: Sequence[Fold], sets: Sequence[TrainingSet], meanwhile: Callable[[], object]
    ) -> None:
        """Fit and predict every fold with every training set.

        On a cluster, exact fits go to the workers fold by fold. Matrix-free ones spread their products.
        """
        if not cluster.workers() or self.evaluator.task.solver == MATRIX_FREE or len(folds) == 1:
            for fold in folds:
                self._run_fold(fold, sets)
            return

        def of_fold(shared: ModelRun, fold: Fold) -> tuple[dict[Key, Predicted], list[Solution]]:
            part = replace(shared, predictions={})
            part._run_fold(fold, sets)
            return part.predictions, part.fullest

        silent = replace(self, advance=lambda: None, predictions={})
        costs = [self.evaluator.search_cost(), *(job.plan.cost for job in self.evaluator.jobs())]
        memory = max(cost.memory for cost in costs)
        for predictions, fullest in cluster.spread(of_fold, silent, folds, memory, meanwhile):
            self.predictions |= predictions
            self.fullest = fullest
            for _ in sets:
                self.advance()

    def _run_fold(self, fold: Fold, sets: Sequence[TrainingSet]) -> None:
        of_all_lines: list[Solution] = []
        for training in reversed(sets):
            try:
                with muted():
                    given = self._given_for(fold, training, of_all_lines)
                    fits = self._predict(fold, training, given)
            except GpkitError as error:
                where = f"{self.evaluator.spec.label}, trained on {training.name} for fold {fold.name}"
                if training is sets[-1] or not isinstance(error, InputError):
                    raise type(error)(f"{where}: {error}") from None
                log.warning("%s, is left out: %s", where, error)
                nothing = Predicted(np.full(fold.held.sum(), np.nan), str(error))
                levels = ["", *(value.name for value in self.evaluator.spec.curve_values)]
                for records, level in product(self._traits, levels):
                    self.predictions[response_name(records.trait, level), training.name, fold.name] = nothing
            else:
                if training is sets[-1]:
                    self.fullest = fits
                if self.has_all_lines(training):
                    of_all_lines[:] = fits
            self.advance()

    @property
    def _traits(self) -> list[Observations]:
        return self.evaluator.traits

    @property
    def _scored_kind(self) -> str:
        return "total" if self.evaluator.spec.predicts_total else "gebv"

    def has_all_lines(self, training: TrainingSet) -> bool:
        return all(training.members[trait.animal].all() for trait in self._traits)

    def _given_for(self, fold: Fold, training: TrainingSet, of_all_lines: list[Solution]) -> Given | None:
        """The variances to give a fit. A line that does not train takes covariances from all lines' fit."""
        if self.given or not self.evaluator.spec.by_population or self.has_all_lines(training):
            return self.given
        if not of_all_lines:
            everybody = self._records(fold, np.ones(len(fold.held), bool))
            for evaluation in self.evaluator.evaluate(everybody):
                of_all_lines += evaluation.solutions
        return stated(of_all_lines)

    def _records(self, fold: Fold, members: Flags, with_held: bool = False) -> list[Observations]:
        """Each trait's records that train, among those of the `members`."""
        chosen = []
        for records in self._traits:
            kept = members[records.animal]
            if fold.name != LEAVE_ONE_OUT:
                kept &= fold.training(records)
            if not kept.any():
                raise InputError(f"no record of {records.trait} is left to train on.")
            if with_held:
                kept |= fold.added_later(records)
            chosen.append(records.select(kept))
        return chosen

    def _predict(self, fold: Fold, training: TrainingSet, given: Given | None) -> list[Solution]:
        """Keep the predictions of the fold's animals, and return the fits that made them."""
        spec = self.evaluator.spec
        held = np.flatnonzero(fold.held)
        # The LR accuracy needs predictions that are the held animals' breeding values.
        has_lr_accuracy = fold.is_holdout and spec.on_ids and not (spec.environment or spec.predicts_total)
        fits: list[Solution] = []
        found: dict[str, Predicted] = {}
        for evaluation in self.evaluator.evaluate(self._records(fold, training.members), given):
            fits += evaluation.solutions
            values = evaluation.expected_records(held)
            if fold.name == LEAVE_ONE_OUT:
                self._leave_out(evaluation, held, values)
            for trait, row in self._by_trait(evaluation, values, held):
                variances = (
                    self._genetic_variances(evaluation, trait, held)
                    if has_lr_accuracy and trait in spec.traits
                    else {}
                )
                found[trait] = Predicted(row, genetic_variances=variances)
            if len(fold.relatives):
                values = evaluation.expected_records(fold.relatives)
                for trait, row in self._by_trait(evaluation, values, fold.relatives):
                    found[trait] = replace(found[trait], of_relatives=row)
        if fold.is_holdout:
            for trait, whole in self._with_held_records(fold, training, stated(fits, given)):
                if trait in found:  # not so for an environment that is held out whole
                    of_held, of_relatives = np.split(whole, [len(held)])
                    found[trait] = replace(found[trait], whole=of_held, whole_of_relatives=of_relatives)
        for trait, predicted in found.items():
            self.predictions[trait, training.name, fold.name] = predicted
        return [without_predictors(fit) for fit in fits]

    def _with_held_records(
        self, fold: Fold, training: TrainingSet, given: Given
    ) -> Iterator[tuple[str, Floats]]:
        """The held animals' and their relatives' values with the held records, at the earlier variances."""
        held = np.append(np.flatnonzero(fold.held), fold.relatives)
        records = self._records(fold, training.members, with_held=True)
        try:
            for evaluation in self.evaluator.evaluate(records, given, rough=True):
                yield from self._by_trait(evaluation, evaluation.expected_records(held), held)
        except InputError as error:
            label = self.evaluator.spec.label
            log.warning("%s has no LR statistics when trained on %s: %s", label, training.name, error)

    def _leave_out(self, evaluation: Evaluation, held: Integers, values: Floats) -> None:
        """Put each animal's value without its records into `values`. Those that do not train stay."""
        for solution in self.evaluator.left_out(evaluation):
            for target, found in solution.left_out.items():
                without = np.append(found, np.nan)[np.minimum(held, len(found))]
                row = values[evaluation.targets.index(target)]
                # An animal without informative relatives gets 0, and rounding must not pass for a prediction.
                without[np.abs(without) < ROUNDING * np.abs(row)] = 0
                row[~np.isnan(without)] = without[~np.isnan(without)]

    def _by_trait(
        self, evaluation: Evaluation, values: Floats, held: Integers
    ) -> Iterator[tuple[str, Floats]]:
        """Each trait's row of the values, and also its row in each environment, or of each curve's value."""
        targets = evaluation.targets
        population = self.evaluator.columns.population[held]
        for trait in dict.fromkeys(target.trait for target in targets):
            kind = self._scored_kind
            if kind == "gebv" and Target(trait, kind=NEW_ENVIRONMENT) in targets:
                kind = NEW_ENVIRONMENT  # this row serves the environments that did not train
            yield trait, trait_row(targets, values, trait, population, kind)
        for target, row in zip(targets, values, strict=True):
            in_trial = self.evaluator.spec.environment and target.level and target.kind == self._scored_kind
            if in_trial or target.kind == CURVE_VALUE:
                yield target.response, row

    def _genetic_variances(self, evaluation: Evaluation, trait: str, held: Integers) -> dict[str, float]:
        held = held[self.scored[held]]
        population = self.evaluator.columns.population[held]
        variances = {}
        for name in set(population):
            target = Target(trait, name if self.evaluator.spec.by_population else "")
            members, groups = held[population == name], self.evaluator.task.groups
            of_members = None if groups is None else alone_without_group(groups[members])
            variances[name] = evaluation.genetic_variance(target, members, of_members)
        return variances


def without_predictors(fit: Solution) -> Solution:
    """The fit without its large parts, which only prediction needs."""
    return replace(fit, predictors={}, solved={}, core=None)
