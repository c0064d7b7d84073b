"""What carries an evaluation to new individuals: the markers' effects, and the relationships of a .model."""

from dataclasses import replace

import numpy as np

from gpkit.evaluation.evaluation import Evaluation, by_space
from gpkit.model.spec import UNKNOWN_PARENTS
from gpkit.numerics.arrays import Floats
from gpkit.prediction.approximation import CORE
from gpkit.prediction.predictor import Predictor
from gpkit.prediction.targets import Target
from gpkit.relationships.interface import Relationship


def marker_effects(evaluation: Evaluation) -> dict[Target, Floats]:
    """Each target's effects of one allele copy; empty unless the breeding values are sums of such effects."""
    predictors = {
        target: found for target, found in evaluation.predictors.items() if target.has_marker_effects
    }
    sums: dict[Target, Floats] = {}
    for name, effect in evaluation.effects.items():
        for alike in by_space(predictors, name):
            if effect.relationship.descent:
                return {}
            weights = np.column_stack([predictor.weights[name] for predictor in alike.values()])
            features = effect.relationship.features
            effects: Floats | None
            if features and next(iter(alike.values())).in_features == name:
                effects = features.effects_of_features(weights)
            else:
                effects = effect.among_training.marker_effects(weights)
            if effects is None:
                return {}
            for target, column in zip(alike, effects.T, strict=True):
                sums[target] = sums.get(target, 0) + column
    for target, column in sums.items():
        if genes := predictors[target].major_genes:
            column[genes.markers] += genes.effects
    return sums


def stored_relationships(evaluation: Evaluation) -> dict[str, Relationship] | None:
    """What the predictors need of each term, or None if some term cannot reach new individuals."""
    if not all(solution.predictors for solution in evaluation.solutions):
        return None
    stored = {}
    terms = (name for predictor in evaluation.predictors.values() for name in predictor.weights)
    for name in dict.fromkeys(terms):
        if (relationship := _for_storage(evaluation, name)) is None:
            return None
        stored[name] = relationship
    for solution in evaluation.solutions:
        if solution.core:
            stored[CORE] = solution.core
    if evaluation.group_effects:
        from gpkit.relationships.group_shares import GroupShares  # imported here, since it loads numba

        pedigrees = (effect.relationship.descent for effect in evaluation.effects.values())
        stored[UNKNOWN_PARENTS] = GroupShares.of(next(filter(None, pedigrees)).numerator)
    return stored


def stored_predictors(evaluation: Evaluation) -> dict[Target, Predictor]:
    """The predictors, with the groups of unknown parents as a further term that has no variance."""
    predictors = dict(evaluation.predictors)
    for target, effects in evaluation.group_effects.items():
        if predictor := predictors.get(target):
            weights = {**predictor.weights, UNKNOWN_PARENTS: effects}
            variances = {**predictor.variances, UNKNOWN_PARENTS: 0.0}
            predictors[target] = replace(predictor, weights=weights, variances=variances)
    return predictors


def _for_storage(evaluation: Evaluation, name: str) -> Relationship | None:
    effect = evaluation.effects[name]
    users = [
        (solution, predictor)
        for solution in evaluation.solutions
        for predictor in solution.predictors.values()
        if name in predictor.weights
    ]
    features = effect.relationship.features
    if features and all(predictor.in_features == name for _, predictor in users):
        return features.select(np.zeros(0, np.intp))  # weights on the markers need no training individuals
    pedigree = effect.relationship.descent
    first_solution, _ = users[0]
    if pedigree and pedigree.genotyped and first_solution.solved:
        return pedigree.genotyped.blended
    return effect.among_training.for_storage()
