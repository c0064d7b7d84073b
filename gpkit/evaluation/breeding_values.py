"""Every individual's breeding values and reliabilities, each from the cheapest source that a solution has.

The mixed model equations give them outright. Other solvers give predictors, and some of those also give
the reliabilities of the individuals with records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.evaluation.evaluation import Evaluation
from gpkit.evaluation.metafounder_base import refer_values_to_base
from gpkit.evaluation.within_groups import values_within
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.prediction.predictor import Predictor, Values, predict
from gpkit.relationships.interface import Relationship
from gpkit.solvers.solution import Solution, Solved


def breeding_values(evaluation: Evaluation, groups: Integers | None) -> tuple[Values, Values | None]:
    """The values of all targets and individuals, and the same within any groups.

    Individuals that the model does not cover get NaN.
    """
    targets = evaluation.targets
    count = len(evaluation.columns.ids)
    covered = np.flatnonzero(_in_all(evaluation.individual_levels, count))
    levels = {
        name: evaluation.effects[name].first_alike(of_all[covered])
        for name, of_all in evaluation.individual_levels.items()
    }
    values = Values.unknown(len(targets), count)
    for solution in evaluation.solutions:
        for target, solved in solution.solved.items():
            _put(values, [targets.index(target)], covered, _from_equations(solved, levels, len(covered)))
    if unsolved := [solution for solution in evaluation.solutions if not solution.solved]:
        rows = [targets.index(target) for solution in unsolved for target in solution.targets]
        _put(values, rows, covered, _Prediction(evaluation, unsolved, levels, len(covered)).values())
    within = None if groups is None else values_within(evaluation, values, groups)
    refer_values_to_base(values, targets, evaluation.solutions)
    for target, offset in evaluation.offsets.items():
        values.gebv[targets.index(target), : len(offset)] += offset
    for target, genes in evaluation.gene_effects.items():
        row = targets.index(target)
        values.reliability[row], values.variance[row] = evaluation.major_genes.added_to(
            genes, values.reliability[row], values.variance[row]
        )
    return values, within


def _from_equations(solved: Solved, levels: Mapping[str, Integers], count: int) -> Values:
    values = Values.unknown(1, count)
    terms = [name for name in solved.values if name in levels]
    values.gebv[0] = sum(solved.values[name][levels[name]] for name in terms)
    if not terms:
        values.reliability[0] = 0
        return values
    if solved.reliability is not None:
        values.reliability[0] = solved.reliability[levels[terms[0]]]
    if solved.variance is not None:
        values.variance[0] = solved.variance[levels[terms[0]]]
    return values


@dataclass(frozen=True)
class _Prediction:
    """The values that the predictors of some solutions give to `count` individuals."""

    evaluation: Evaluation
    solutions: list[Solution]
    levels: Mapping[str, Integers]  # by term, each individual's level
    count: int

    @cached_property
    def predictors(self) -> list[Predictor]:
        targets = (target for solution in self.solutions for target in solution.targets)
        return [self.evaluation.predictors[target] for target in targets]

    @cached_property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(name for predictor in self.predictors for name in predictor.weights))

    @cached_property
    def places(self) -> dict[str, Integers]:
        """For each term with a relationship, each individual's place among the training levels or -1."""
        effects = (self.evaluation.effects[name] for name in self.terms)
        return {
            effect.name: effect.places(self.levels[effect.name])
            for effect in effects
            if not effect.independent
        }

    def values(self) -> Values:
        """Every individual's values. Those at training levels come from the matrices that the fits formed."""
        trained = _in_all(self.places, self.count)
        if any(predictor.in_features for predictor in self.predictors):
            trained[:] = False  # a fit on the markers has formed no matrix
        values = Values.unknown(len(self.predictors), self.count)
        values.put(np.flatnonzero(~trained), self._predicted(self.predictors, ~trained, formed=False))
        if not trained.any():
            return values
        waiting: dict[bytes, list[int]] = {}  # the rows that lack the same individuals are predicted together
        first = 0
        for solution in self.solutions:
            rows = range(first, first + len(solution.targets))
            first = rows.stop
            for row in rows:
                done = np.zeros(self.count, bool)
                main = next((name for name in self.predictors[row].weights if name in self.places), None)
                if solution.recorded is not None and main:
                    by_target = np.broadcast_to(solution.recorded, (len(rows), solution.recorded.shape[-1]))
                    reliability = by_target[row - rows.start, self.places[main]]
                    done = trained & ~np.isnan(reliability)
                if done.any():
                    found = self._at_known_reliability(self.predictors[row], done, reliability[done])
                    _put(values, [row], np.flatnonzero(done), found)
                waiting.setdefault((trained & ~done).tobytes(), []).append(row)
        for key, members in waiting.items():
            lacking = np.frombuffer(key, bool)
            found = self._predicted([self.predictors[row] for row in members], lacking, formed=True)
            _put(values, members, np.flatnonzero(lacking), found)
        return values

    def _predicted(self, predictors: list[Predictor], chosen: Flags, formed: bool) -> Values:
        effects = self.evaluation.effects

        def candidates(name: str, band: Integers) -> Relationship:
            if formed and name in self.places:
                return effects[name].formed.select(self.places[name][chosen][band])
            return effects[name].relationship.select(self.levels[name][chosen][band])

        training = {
            name: effects[name].formed if formed else effects[name].among_training for name in self.terms
        }
        return predict(predictors, candidates, training, int(chosen.sum()))

    def _at_known_reliability(self, predictor: Predictor, chosen: Flags, reliability: Floats) -> Values:
        values = Values.unknown(1, len(reliability))
        values.gebv[:] = sum(
            self.evaluation.term_values([predictor], name, self.levels[name][chosen])
            for name in predictor.weights
        )
        if predictor.pev:
            name, share = next(iter(predictor.variances)), sum(predictor.variances.values())  # of one K
            effect = self.evaluation.effects[name]
            diagonal = effect.formed.diagonal()[effect.places(self.levels[name][chosen])]
            values.reliability[0] = reliability
            values.variance[0] = predictor.unit**2 * share * diagonal
        return values


def _in_all(places: Mapping[str, Integers], count: int) -> Flags:
    """Which of `count` individuals have a place in every term."""
    found = np.ones(count, bool)
    for of_term in places.values():
        found &= of_term >= 0
    return found


def _put(values: Values, rows: Sequence[int], individuals: Integers, found: Values) -> None:
    cells = np.ix_(np.array(rows), individuals)
    values.gebv[cells] = found.gebv
    values.reliability[cells] = found.reliability
    values.variance[cells] = found.variance
