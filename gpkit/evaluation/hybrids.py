"""The model that predicts any cross of any lines, built from an evaluation of hybrids."""

import numpy as np

from gpkit.data.labels import positions
from gpkit.evaluation.evaluation import Evaluation
from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.effects import RandomEffect
from gpkit.numerics.arrays import Integers
from gpkit.prediction.hybrids import Factor, HybridModel, ParentTerm


def hybrid_model(evaluation: Evaluation, evaluator: Evaluator, earlier: HybridModel | None) -> HybridModel:
    """The model that predicts any cross, from an evaluation of the tested ones.

    `earlier` is the model of the traits that the run has evaluated before these.
    """
    spec, columns, ids = evaluation.spec, evaluation.columns, evaluator.relations.ids
    assert spec.parents
    of_rows = np.array([positions(columns.level_names(column), ids) for column in spec.parents.columns])
    of_rows[:, ~columns.recorded] = -1
    tested = np.setdiff1d(of_rows, -1)
    place = np.full(len(ids) + 1, -1)
    place[tested] = np.arange(len(tested))
    pools = np.zeros(len(tested), np.intp) if spec.parents.diallel else 1 * np.isin(tested, of_rows[1])
    terms = {
        name: _parent_term(effect, spec.parents.columns, place, of_rows)
        for name, effect in evaluation.effects.items()
        if spec.in_total(effect.term)
    }
    predictors = dict(earlier.predictors) if earlier else {}
    for solution in evaluation.solutions:
        predictors |= {target: solution.predictors[target] for target in solution.targets}
    records = {trait.trait: place[of_rows[:, trait.rows]] for trait in evaluator.traits}
    records = {trait: pairs[:, pairs[0] >= 0] for trait, pairs in records.items()}
    return HybridModel(spec.parents, ids[tested], pools, terms, predictors, records)


def _parent_term(
    effect: RandomEffect, columns: tuple[str, ...], place: Integers, of_rows: Integers
) -> ParentTerm:
    """A random effect as a GCA, which is on one parent, or as an SCA, which is on both.

    `place` has each individual's place among the tested parents, and `of_rows` each row's parents.
    """
    parts = effect.term.levels
    factors: list[Factor | None] = [None, None]
    if len(parts) == 1:
        side = columns.index(parts[0].columns[0]) if len(parts[0].columns) == 1 else 0
        factors[side] = Factor((parts[0].relationship, parts[0].settings), place[effect.training])
    else:
        levels = effect.places(effect.levels[0][0])
        rows = np.flatnonzero((levels >= 0) & (of_rows[0] >= 0))
        for number, part in enumerate(parts):
            side = columns.index(part.columns[0]) if len(part.columns) == 1 else number
            parents = np.zeros(len(effect.training), np.intp)
            parents[levels[rows]] = place[of_rows[side, rows]]
            factors[side] = Factor((part.relationship, part.settings), parents)
    return ParentTerm((factors[0], factors[1]))
