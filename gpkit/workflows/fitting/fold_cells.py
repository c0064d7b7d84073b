"""The held-out records of a study, adjusted for the fixed effects and set beside the models' predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gpkit.data.labels import levels_of
from gpkit.evaluation.evaluator import Evaluator
from gpkit.evaluation.within_groups import with_variances_within
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Flags, Integers
from gpkit.runtime.progress import muted
from gpkit.solvers.solution import Solution
from gpkit.validation.curve_records import with_curves
from gpkit.validation.held_out import (
    AdjustedRecords,
    Key,
    Predicted,
    without_predictors,
)
from gpkit.validation.schemes import ALL, Fold
from gpkit.validation.scores import Cell
from gpkit.workflows.fitting.study import Study


class HeldCell(NamedTuple):
    """A cell of held-out records, with the fold and the predictions that it was made from."""

    cell: Cell
    population: str  # empty if the run has none
    adjusted: AdjustedRecords
    fold: Fold
    records: Integers  # each animal's number of records
    predicted: list[Predicted]  # each model's predictions for the whole fold
    places: Integers  # the places of the cell's animals among those of the fold


def testable(study: Study, covered: Flags) -> Flags:
    """The recorded individuals that a fold may hold out. Checks that the models do not cover always train."""
    recorded = np.isin(np.arange(len(covered)), np.concatenate([trait.animal for trait in study.traits]))
    return recorded & (covered | ~study.columns.checks)


def additive_model(study: Study) -> ModelSpec:
    """The additive model whose fit to all records corrects them for fixed effects, and gives h2."""
    relations = study.relations
    if relations.genomic:
        name = "pblup" if any(spec.on_pedigree for spec in study.specs) else "gblup"
    elif relations.pedigree and (study.specs[0].on_pedigree or not study.options.formula):
        name = "pblup"
    else:
        name = None
    return study.builder.additive_spec(study.specs[0], name)


def fits_of(evaluator: Evaluator, traits: Sequence[Observations]) -> list[Solution]:
    """Fit a model to these records, and keep the solutions without their predictors."""
    with muted():
        return [
            without_predictors(fit)
            for evaluation in evaluator.evaluate(traits, evaluator.given)
            for fit in with_variances_within(evaluation, evaluator.task.groups)
        ]


def adjusted_records(study: Study, fits: list[Solution]) -> dict[str, list[AdjustedRecords]]:
    """Each trait's records, less the fixed effects of these fits of the additive model."""
    additive = additive_model(study)
    passing = tuple(
        term.name for term in additive.random if not term.counts_in and not study.builder.is_on_ids(term)
    )
    adjusted = {
        fit.traits[0]: [AdjustedRecords(fit, response, passing) for response in fit.responses] for fit in fits
    }
    return with_curves(adjusted, additive, study.specs[0], study.columns)


def held_cells(
    study: Study,
    responses: list[AdjustedRecords],
    folds: list[Fold],
    by_model: list[dict[Key, Predicted]],
    covered: Flags,
    training: str,
) -> Iterator[HeldCell]:
    """The held-out cells of one trait's `responses`: one for each population, response and fold."""
    population = study.columns.population
    for name, adjusted, fold in product(levels_of(population)[0].tolist() or [""], responses, folds):
        animals, observed, records = adjusted.observed(fold)
        chosen = np.flatnonzero((population[animals] == name) & covered[animals])
        if not len(chosen):
            continue
        chosen = chosen[np.argsort(study.columns.ids[animals[chosen]])]
        places = np.searchsorted(np.flatnonzero(fold.held), animals[chosen])
        response = adjusted.response.observations
        found = [  # an environment that did not train gets the mean over those that did
            predictions.get((response.name, training, fold.name))
            or predictions[response.trait, training, fold.name]
            for predictions in by_model
        ]
        table = np.array([predicted.values[places] for predicted in found])
        cell = Cell(
            name or ALL, fold.name, fold.repeat, observed[chosen], table, animals[chosen], response.level
        )
        if study.groups:
            cell = replace(cell, groups=study.groups.codes[cell.animals])
        yield HeldCell(cell, name, adjusted, fold, records[chosen], found, places)
