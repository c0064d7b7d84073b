"""What a fit makes of each plot of a field: its trend, its residual, and whether the record is doubtful."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpkit.evaluation.evaluation import stated
from gpkit.inference.estimation import in_solver_units
from gpkit.inference.task import SMALL
from gpkit.model.mixed_model import MixedModel
from gpkit.model.observations import Observations
from gpkit.model.rotation import reduced
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Flags, Floats
from gpkit.runtime.budget import fits_in_memory
from gpkit.solvers.cholesky import factored
from gpkit.solvers.cholesky_whitening import CholeskyWhitening
from gpkit.solvers.solution import FixedEffects, Solution

FALSE_ALARMS = 0.05  # the chance that a sound trial has any doubtful plot
MOST_RECORDS = 12_000  # the most records for which V is factorised once more, for the plots' effects


class PlotEffects(NamedTuple):
    trend: Floats  # with the blocks and other random factors of the design
    residual: Floats
    studentised: Floats  # the record less its prediction from all others, over the error of that

    def doubtful(self) -> Flags:
        """The outliers by Bonferroni's test, with each plot's error estimated from the other plots."""
        from scipy.special import stdtr

        count, squares = len(self.studentised), np.nan_to_num(self.studentised**2)
        left = max(count - 2, 1)
        t = np.sqrt(squares * left / np.maximum(left + 1 - squares, 1e-9))
        return 2 * stdtr(left, -t) * count < FALSE_ALARMS


def studentised(projected: Floats, diagonal: Floats) -> Floats:
    """(P y)_i / sqrt(P_ii). A record that its own fixed effect explains has none."""
    return projected / np.sqrt(np.where(diagonal > 1e-6 * diagonal.max(), diagonal, np.nan))


def can_map(model: MixedModel) -> bool:
    return model.size <= MOST_RECORDS and fits_in_memory(8 * (len(model.related) + 2) * model.size**2)


def plot_effects(
    original: MixedModel, solution: Solution, axes: list[str]
) -> Iterator[tuple[Observations, PlotEffects]]:
    """The effects on the plots of each trait and environment. `axes` are the columns of their places."""
    model, _ = reduced(original, compress=False)
    variances = in_solver_units(model, stated([solution]).values)
    # A residual variance that is reported as 0 would leave V singular.
    variances += 1e-8 * np.array([each.is_variance for each in model.components])
    state = factored(model, variances, model.size <= SMALL)
    assert isinstance(state.whitening, CholeskyWhitening)
    diagonal = state.whitening.projection_diagonal(state.fixed_part)
    ratios = studentised(state.projected_y[:, 0], diagonal)
    units = model.deviations[model.block] / model.roots
    trend, residual = np.zeros((2, model.size))
    for term, s in model.matrices(variances):
        if term is model.residual or _is_of_the_field(term, model):
            effects = term.incidence @ (s @ term.related(state.projected_y)[:, :, 0]).ravel()
            (residual if term is model.residual else trend)[:] += units * effects
    for records, places in model.responses:
        fixed = solution.fixed.get(records.name) or solution.fixed[records.trait]
        slopes = _fixed_trend(records, fixed, axes)
        yield records, PlotEffects(trend[places] + slopes, residual[places], ratios[places])


def _is_of_the_field(scaled: ScaledTerm, model: MixedModel) -> bool:
    term = scaled.random_effect.term
    return bool(term.axes) or not (term.kinds or model.spec.in_total(term))


def _fixed_trend(records: Observations, fixed: FixedEffects, axes: list[str]) -> Floats:
    """The sum of the fixed effects that are on the axes, such as a spline's plane, about its mean."""
    estimates = {
        (each.term, each.level): fixed.estimates[each.place] for each in fixed.columns if each.place >= 0
    }
    total = np.zeros(len(records))
    for effect in records.fixed:
        if set(effect.name.split(":")) & set(axes):
            of_levels = np.array([estimates.get((effect.name, level), 0) for level in effect.levels])
            total += of_levels[effect.codes] * (1 if effect.values is None else effect.values)
    return total - total.mean()
