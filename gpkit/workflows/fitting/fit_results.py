"""What fit keeps of each evaluation for its tables, and the blending of several models' results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from gpkit.data.labels import positions
from gpkit.evaluation.breeding_values import breeding_values
from gpkit.evaluation.evaluation import Evaluation
from gpkit.evaluation.evaluator import Evaluator
from gpkit.evaluation.hybrids import hybrid_model
from gpkit.evaluation.new_individuals import marker_effects, stored_predictors, stored_relationships
from gpkit.evaluation.within_groups import with_variances_within
from gpkit.formats.model_parts import Part
from gpkit.model.categories import Thresholds
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec
from gpkit.model.variances import Key
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.blends import blended
from gpkit.prediction.hybrids import HybridModel
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import Target
from gpkit.reports import fits as reports
from gpkit.solvers.solution import MarkerPosterior, Solution
from gpkit.workflows.fitting.routine import Routine


@dataclass
class FitResults:
    """What the tables need of the evaluations, which are themselves too large to keep."""

    routine: Routine
    solutions: list[Solution] = field(default_factory=list)  # a blend keeps those of its heaviest model
    specs: list[ModelSpec] = field(default_factory=list)  # the spec of each solution
    posteriors: dict[str, MarkerPosterior] = field(default_factory=dict)  # by trait
    values: list[Values] = field(default_factory=list)
    within: list[Values] = field(default_factory=list)  # the values within any groups
    variances: list[reports.Row] = field(default_factory=list)
    random: list[dict[str, object]] = field(default_factory=list)
    marker_effects: dict[Target, Floats] = field(default_factory=dict)
    parts: list[Part | None] = field(default_factory=list)
    counts: dict[str, Integers] = field(default_factory=dict)  # each trait's records for each individual
    thresholds: dict[str, Thresholds] = field(default_factory=dict)  # by categorical trait
    hybrids: HybridModel | None = None  # with --parents, this gives the values and stands for the parts

    def add(self, evaluation: Evaluation, evaluator: Evaluator) -> None:
        self.solutions += with_variances_within(evaluation, evaluator.task.groups)
        self.specs += [evaluation.spec] * len(evaluation.solutions)
        self.posteriors |= {fit.traits[0]: fit.markers for fit in evaluation.solutions if fit.markers}
        self.routine.add_records(evaluation)
        if evaluation.spec.parents:
            self.hybrids = hybrid_model(evaluation, evaluator, self.hybrids)
        else:
            self.marker_effects |= marker_effects(evaluation)
            values, within = breeding_values(evaluation, evaluator.task.groups)
            self.values.append(values)
            self.marker_effects |= self.routine.single_step_effects(evaluation, values)
            self.routine.add_values(evaluation, values)
            if within is not None:
                self.within.append(within)
            terms = stored_relationships(evaluation)
            self.parts.append(None if terms is None else Part(terms, stored_predictors(evaluation)))
        self.thresholds |= evaluation.thresholds
        self.counts |= {trait.trait: _counts(trait, evaluation) for trait in evaluator.traits}

        random_terms = (term for model in evaluation.models for term in model.random)
        owners = {row.effect: term.effect for term in random_terms for row in term.rows if term.effect}
        scale = cache(evaluator.scale)

        def scale_genotyped(key: Key) -> float:
            return scale(owners[key.term], key.response if evaluation.spec.by_population else "")

        for solution in evaluation.solutions:
            self.variances += reports.variance_rows(solution, owners, scale_genotyped)
            self.random += [reports.random_table(row, owners[row.term].labels) for row in solution.random]

    def blend(self, weight: float, lighter: Sequence[tuple[Evaluator, float]]) -> None:
        """Fit further models to the last trait, whose fit has this `weight`, and blend their values in."""
        others = [FitResults(self.routine) for _ in lighter]
        for other, (evaluator, _) in zip(others, lighter, strict=True):
            (evaluation,) = evaluator.evaluate(evaluator.traits)
            other.add(evaluation, evaluator)
            self.posteriors |= other.posteriors
        members = list(zip([self, *others], [weight, *(share for _, share in lighter)], strict=True))
        targets = [target for each, _ in members for target in each.solutions[-1].targets]
        weights = [share for each, share in members for _ in each.solutions[-1].targets]
        self.values[-1], _ = blended(
            Values.stacked([each.values[-1] for each, _ in members]), targets, weights
        )
        if self.within:
            within = Values.stacked([each.within[-1] for each, _ in members])
            self.within[-1], _ = blended(within, targets, weights)
        parts = [(each.parts[-1], share) for each, share in members]
        self.parts[-1:] = [part and replace(part, weight=share) for part, share in parts]
        for target in self.solutions[-1].targets:
            effects = [
                share * each.marker_effects.pop(target)
                for each, share in members
                if target in each.marker_effects
            ]
            if len(effects) == len(members):
                self.marker_effects[target] = np.sum(effects, axis=0)

    @property
    def targets(self) -> list[Target]:
        return [target for solution in self.solutions for target in solution.targets]


def _counts(trait: Observations, evaluation: Evaluation) -> Integers:
    """Each individual's number of records, or its offspring's if the model's values are the parents'."""
    ids = evaluation.columns.ids
    if evaluation.spec.on_ids:
        return np.bincount(trait.animal, minlength=len(ids))
    terms = (term for term in evaluation.spec.random if term.counts_in)
    columns = {column for term in terms for column in term.levels[0].effects[0]}
    names = np.concatenate([evaluation.columns.level_names(column)[trait.rows] for column in columns])
    parents = positions(names, ids)
    return np.bincount(parents[parents >= 0], minlength=len(ids))
