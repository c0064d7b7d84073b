"""The solutions of a model, joined to the run's individuals so that they can predict their records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.evaluation.major_genes import MajorGenes
from gpkit.model.categories import Thresholds
from gpkit.model.columns import Columns
from gpkit.model.effects import RandomEffect
from gpkit.model.given import Given, Stated
from gpkit.model.mixed_model import MixedModel
from gpkit.model.spec import ModelSpec
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.prediction.major_genes import GeneEffects
from gpkit.prediction.predictor import BAND_ENTRIES, Predictor
from gpkit.prediction.targets import Target
from gpkit.relationships.group_scale import squares_within
from gpkit.runtime.budget import spans
from gpkit.runtime.errors import InputError
from gpkit.solvers.solution import Solution


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The solutions of a model that have the same relationships, joined to the run's individuals."""

    spec: ModelSpec
    models: list[MixedModel]
    solutions: list[Solution]
    effects: Mapping[str, RandomEffect]  # by term
    columns: Columns
    offsets: Mapping[Target, Floats]  # what major genes and groups of unknown parents add to the values
    major_genes: MajorGenes
    gene_effects: Mapping[Target, GeneEffects]
    group_effects: Mapping[Target, Floats]  # the effects of the groups of unknown parents

    @property
    def targets(self) -> list[Target]:
        return [target for solution in self.solutions for target in solution.targets]

    @property
    def thresholds(self) -> dict[str, Thresholds]:
        """Each categorical trait's thresholds. Their mean omits fixed effects that count in the values."""
        found = {}
        for solution in self.solutions:
            for name, liability in solution.liabilities.items():
                records = next(each.observations for each in solution.responses if each.name == name)
                offsets = self.offsets.get(Target(records.trait))
                mean = liability.thresholds.mean - (
                    0 if offsets is None else np.nanmean(offsets[records.animal])
                )
                found[records.trait] = liability.thresholds._replace(mean=float(mean))
        return found

    @cached_property
    def individual_levels(self) -> dict[str, Integers]:
        """For each term that counts in the individuals' values, every individual's level or -1."""
        return {
            name: effect.of_individuals
            for name, effect in self.effects.items()
            if effect.of_individuals is not None
        }

    @cached_property
    def predictors(self) -> dict[Target, Predictor]:
        """The solutions' predictors, with only the terms that count in the individuals' values."""
        predictors = {}
        for solution in self.solutions:
            for target, predictor in solution.predictors.items():
                terms = [name for name in predictor.weights if name in self.individual_levels]
                predictors[target] = replace(
                    predictor,
                    weights={name: predictor.weights[name] for name in terms},
                    variances={name: predictor.variances[name] for name in terms},
                    major_genes=self.gene_effects.get(target),
                    base=solution.mean_covariances.against_base.get(target),
                )
        return predictors

    def term_values(self, predictors: Sequence[Predictor], name: str, levels: Integers) -> Floats:
        """What a term adds to each predictor's value at these levels, as predictors x levels."""
        effect = self.effects[name]
        weights = np.column_stack([predictor.weights[name] for predictor in predictors])
        values = np.zeros((len(levels), len(predictors)))
        known = np.flatnonzero(levels >= 0)
        if predictors[0].in_features == name and effect.relationship.features:
            features = effect.relationship.features.select(levels[known])
            values[known] = features.feature_values(weights)
            return values.T
        places = effect.places(levels)
        values[places >= 0] = effect.formed.times(weights)[places[places >= 0]]
        if not effect.independent:  # levels without records are predicted from their relatives
            untrained = known[places[known] < 0]
            for span in spans(len(untrained), BAND_ENTRIES // len(weights)):
                candidates = effect.relationship.select(levels[untrained[span]])
                values[untrained[span]] = dense.times(candidates.placed_cross(effect.among_training), weights)
        return values.T

    def expected_records(self, individuals: Integers) -> Floats:
        """What each target predicts of these individuals' records, as targets x individuals.

        Where the terms are on parents, this is the sum of the parents' effects.
        """
        rows = {target: row for row, target in enumerate(self.targets)}
        values = np.zeros((len(rows), len(individuals)))
        for name, effect in self.effects.items():
            solved, predictors = self._sources(name)
            if not solved and not predictors:
                continue
            weights = effect.term.levels[0].direct_weights
            for levels, weight in zip(self._direct_levels(effect, individuals), weights, strict=False):
                for target, of_levels in solved.items():
                    values[rows[target]] += weight * np.where(
                        levels >= 0, of_levels[effect.first_alike(levels)], 0
                    )
                for alike in by_space(predictors, name):
                    added = self.term_values(list(alike.values()), name, levels)
                    values[[rows[target] for target in alike]] += weight * added
                if self.spec.on_ids:
                    values[:, levels < 0] = np.nan
        for target, offset in self.offsets.items():
            values[rows[target]] += offset[individuals]
        return values

    def _sources(self, name: str) -> tuple[dict[Target, Floats], dict[Target, Predictor]]:
        """A term's effects where equations gave them for all levels, and elsewhere its predictors."""
        solved, predictors = {}, {}
        for solution in self.solutions:
            for target in solution.targets:
                if not solution.solved:
                    if name in solution.predictors[target].weights:
                        predictors[target] = solution.predictors[target]
                elif target in solution.solved and name in solution.solved[target].values:
                    solved[target] = solution.solved[target].values[name]
        return solved, predictors

    def _direct_levels(self, effect: RandomEffect, individuals: Integers) -> Iterator[Integers]:
        """The individuals' levels in each column of the term's direct effect."""
        if self.spec.on_ids and effect.of_individuals is not None:
            yield effect.of_individuals[individuals]
            return
        recorded = self.columns.recorded
        individual = self.columns.individual[recorded]
        for of_rows in effect.levels[0]:
            levels = np.full(len(self.columns.ids), -1)
            levels[individual] = of_rows[recorded]
            if (levels[individual] != of_rows[recorded]).any():
                raise InputError(
                    f"An ID has records with different levels of {effect.name}, so it has no one prediction. "
                    "Name the column of the records' IDs with --id."
                )
            yield levels[individuals]

    def genetic_variance(self, target: Target, individuals: Integers, groups: Integers | None) -> float:
        """The variance that the model expects of these individuals' true values, within their `groups`."""
        (variances,) = (solution.variances for solution in self.solutions if target in solution.targets)
        if variances.inherited is None or any(self.effects[name].curve for name in variances.inherited):
            return np.nan
        estimates = {
            component.names: estimate
            for component, estimate in zip(variances.components, variances.estimates, strict=True)
        }
        total = 0.0
        for name in variances.inherited:
            among = self.effects[name].relationship.select(self.individual_levels[name][individuals])
            if groups is None:
                scale = among.scale()
            else:
                scale = squares_within(among, np.arange(len(among)), groups) / len(among)
            total += estimates.get((name, target.response, target.response), np.nan) * scale
        return total


def by_space(predictors: Mapping[Target, Predictor], name: str) -> Iterator[dict[Target, Predictor]]:
    """The predictors whose weights of a term are on its markers, and then those on its training levels."""
    for on_markers in (True, False):
        alike = {
            target: predictor
            for target, predictor in predictors.items()
            if name in predictor.weights and (predictor.in_features == name) == on_markers
        }
        if alike:
            yield alike


def stated(solutions: Sequence[Solution], given: Given | None = None) -> Given:
    """The solutions' variances and thetas, for a fit to other records. `given` fills any gaps."""
    rows = dict(given.rows) if given else {}
    for solution in solutions:
        variances = solution.variances
        for component, estimate in zip(variances.components, variances.estimates, strict=True):
            theta = solution.thetas.get(component.term)
            rows[component.names] = Stated(
                float(estimate),
                solution.relationships.get(component.first, ""),
                theta=theta.value if theta else np.nan,
            )
    return Given.of("The fit to the training records", rows)


def trait_row(
    targets: Sequence[Target], table: Floats, trait: str, population: Texts, kind: str = "gebv"
) -> Floats:
    """Each individual's entry for a trait, from a table of targets x individuals.

    Where the trait differs by population, the entry is that of the individual's population. In a trial
    it is the mean over the environments, which is the last target and has no level.
    """
    entries = np.full(table.shape[1], np.nan)
    for target, row in zip(targets, table, strict=True):
        if (target.trait, target.kind) == (trait, kind):
            entries = np.where(population == target.level, row, entries) if target.level else row
    return entries
