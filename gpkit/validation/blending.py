"""Weighted averages of several models' predictions, and what they gain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpkit.data.labels import levels_of, positions
from gpkit.data.table import Table
from gpkit.numerics.arrays import Flags, Floats
from gpkit.runtime.errors import InputError, some
from gpkit.validation.scores import Cell, all_scored, correlations, differences, mean_of

BETAS = np.linspace(0, 1, 21).round(2)
PARTS = 10  # The animals fall into this many parts, each of which gets the weights that the others choose.


class Gain(NamedTuple):
    """A model's correlation, and a blend's gain over it with its 95% interval."""

    correlation: float
    gain: float = np.nan
    lower: float = np.nan
    upper: float = np.nan


@dataclass(frozen=True)
class HeldOut:
    """The predictions of one trait and training set."""

    cells: list[Cell]

    @classmethod
    def of(cls, table: Table, trait: str, training: str, models: Sequence[str]) -> "HeldOut":
        """The cells of a .predictions.tsv, in which every model has the same rows."""
        table = table.select((table.text("trait") == trait) & (table.text("training") == training))
        by_model = [table.select(table.text("model") == model) for model in models]
        first = by_model[0]
        for of_model in by_model:
            if not len(of_model) or not np.array_equal(of_model.text("id"), first.text("id")):
                raise InputError(
                    f"{table.source} lacks predictions of {trait} by {some(models)} for the same individuals."
                )
        observed = first.numbers("observed")
        predicted = np.array([of_model.numbers("predicted") for of_model in by_model])
        environments = first.text("environment") if first.has("environment") else [""] * len(first)
        groups = levels_of(first.labels("group"))[1] if first.has("group") else None
        keys = list(zip(first.text("population"), first.text("fold"), environments, strict=True))
        cell_of, animal = positions(keys, dict.fromkeys(keys)), levels_of(first.text("id"))[1]
        seen = {environment: np.zeros(animal.max() + 1, int) for environment in set(environments)}
        cells = []
        for number, (population, fold, environment) in enumerate(dict.fromkeys(keys)):
            rows = np.flatnonzero(cell_of == number)
            repeat = int(seen[environment][animal[rows[0]]])
            cell = Cell(
                population, fold, repeat, observed[rows], predicted[:, rows], animal[rows], environment
            )
            cells.append(cell if groups is None else replace(cell, groups=groups[rows]))
            seen[environment][animal[rows]] += 1  # an animal comes once in each repeat
        return cls(cells)

    def weights(self, choosing: Flags | None = None) -> Floats:
        """The models' weights with a sum of 1, by non-negative least squares within cells and groups.

        Only the `choosing` animals count, if they are given.
        """
        from scipy.optimize import nnls

        count = len(self.cells[0].predicted)
        centred: list[Floats] = [np.zeros((count + 1, 0))]
        for cell in self.cells:
            part = cell if choosing is None else cell.select(choosing[cell.animals])
            series = np.vstack([part.observed, part.predicted])
            if series.shape[1] > 1 and not np.isnan(series).any():
                centred.append(part.deviations(series))
        series = np.hstack(centred)
        weights = nnls(series[1:].T, series[0])[0] if series.size else np.zeros(count)
        return weights / weights.sum() if weights.any() else np.full(count, 1 / count)

    def with_blend(self, weights: Floats | None, rng: Generator) -> list[Cell]:
        """The cells with the blend as a last model. No animal helps to choose the weights that it gets."""
        part = rng.permutation(max(cell.animals.max() for cell in self.cells) + 1) % PARTS
        of_part = np.array(
            [self.weights(part != number) if weights is None else weights for number in range(PARTS)]
        )
        blended = []
        for cell in self.cells:
            values = (cell.deviations(cell.predicted) * of_part[part[cell.animals]].T).sum(axis=0)
            blended.append(replace(cell, predicted=np.vstack([cell.predicted, values])))
        return blended

    def gains(self, weights: Floats | None, samples: int, rng: Generator) -> list[Gain]:
        """The blend's gain over each model, then its own correlation. `weights` of None are learned."""
        cells = all_scored(self.with_blend(weights, rng), samples, rng)
        cells = [cell for cell in cells if not np.isnan(cell.correlation).any()] or cells  # the same for all
        *of_models, of_blend = map(mean_of, np.transpose([cell.correlation for cell in cells]))
        losses = (difference for difference in differences(cells) if difference.second == len(of_models))
        pairs = zip(of_models, losses, strict=True)
        return [*(Gain(r, -loss.value, -loss.upper, -loss.lower) for r, loss in pairs), Gain(of_blend)]

    def curves(self, first: int, second: int) -> dict[str, Floats]:
        """For each population, the correlation of beta a1 + (1 - beta) a2 with the records at all BETAS."""
        found: dict[str, list[Floats]] = {}
        for cell in self.cells:
            blends = np.outer(BETAS, cell.predicted[first]) + np.outer(1 - BETAS, cell.predicted[second])
            found.setdefault(cell.population, []).append(correlations(replace(cell, predicted=blends)))
        return {
            name: np.array([mean_of(at_beta) for at_beta in np.transpose(curves)])
            for name, curves in found.items()
        }
