"""A growth curve for each individual, all fitted at once, after Schulz-Streeck and Piepho (2010).

The fit is nonlinear least squares by the Levenberg-Marquardt method (Marquardt 1963).
"""

from dataclasses import dataclass

import numpy as np

from gpkit.curves.shapes import PARAMETERS, Curve
from gpkit.numerics.arrays import Array, Flags, Floats, Integers, Texts

CONVERGED, NOT_CONVERGED = "converged", "not_converged"
TOO_FEW_TIMES, NO_PLATEAU = "too_few_times", "no_plateau"
# The limits are in each individual's own units: its largest record, and the span of its times.
START_PLATEAUS = (1.02, 1.25, 3.0)
HIGHEST_PLATEAU = 1000
LARGEST_RATE_VARIANCE = 1e10  # Beyond this the records say nothing of the rate: they are flat, or a step.
TOLERANCE = 1e-13  # This is some hundred times the rounding of a residual.
MOST_DAMPING = 1e12
MOST_ITERATIONS = 300


@dataclass(frozen=True)
class Growth:
    """Each individual's fitted curve. Its floats are NaN unless its status is CONVERGED."""

    status: Texts
    points: Integers
    alpha: Floats
    beta: Floats  # Beta is also NaN where time 0 is too far from the records for a float to hold it.
    gamma: Floats
    inflection: Floats  # the time of the fastest change
    rss: Floats
    value: Floats  # the curve's value at the target time
    leverage: Floats  # the value's variance over the residual variance

    @property
    def degrees_of_freedom(self) -> int:
        return int((self.points[self.status == CONVERGED] - PARAMETERS).sum())

    @property
    def residual_variance(self) -> float:
        freedom = self.degrees_of_freedom
        return float(np.nansum(self.rss) / freedom) if freedom else np.nan

    @property
    def error_variance(self) -> Floats:
        return self.residual_variance * self.leverage


@dataclass(frozen=True)
class _Series:
    """The records of one individual after another. Each has at least one."""

    points: Integers
    time: Floats
    value: Floats

    def reduced(self, rows: Array, operation: np.ufunc = np.add) -> Array:
        return operation.reduceat(rows, np.cumsum(self.points) - self.points, axis=-1)

    def by_row(self, individuals: Array) -> Array:
        return np.repeat(individuals, self.points, axis=-1)

    def select(self, individuals: Flags) -> "_Series":
        rows = self.by_row(individuals)
        return _Series(self.points[individuals], self.time[rows], self.value[rows])


@dataclass(frozen=True)
class _Iterate:
    """Parameters, with the sums of squares and products at them. Individuals are on the last axis."""

    parameters: Floats
    rss: Floats
    gradient: Floats  # J'r
    products: Floats  # the lower triangle of J'J, row by row

    @classmethod
    def at(cls, parameters: Floats, curve: Curve, series: _Series) -> "_Iterate":
        fitted, jacobian = curve.values(series.by_row(parameters), series.time)
        residual = series.value - fitted
        products = [
            series.reduced(jacobian[i] * jacobian[j]) for i in range(PARAMETERS) for j in range(i + 1)
        ]
        return cls(
            parameters, series.reduced(residual**2), series.reduced(jacobian * residual), np.stack(products)
        )

    def select(self, individuals: Flags) -> "_Iterate":
        return _Iterate(*(array[..., individuals] for array in vars(self).values()))

    def update(self, individuals: Flags | Integers, other: "_Iterate") -> None:
        for name, array in vars(self).items():
            array[..., individuals] = getattr(other, name)

    def solve(self, right: Floats, damping: Floats | float = 0) -> Floats:
        """Solve the damped normal equations by LDL'. LAPACK would stop at the first singular individual."""
        aa, ba, bb, ca, cb, cc = self.products
        aa, bb, cc = (square * (1 + damping) for square in (aa, bb, cc))
        bb, cb = bb - ba * ba / aa, cb - ca * ba / aa
        cc = cc - ca * ca / aa - cb * cb / bb
        second = right[1] - ba / aa * right[0]
        c = (right[2] - ca / aa * right[0] - cb / bb * second) / np.where((bb > 0) & (cc > 0), cc, np.nan)
        b = (second - cb * c) / bb
        return np.stack([(right[0] - ba * b - ca * c) / aa, b, c])

    def variance(self, combination: Floats) -> Floats:
        """The variance of a combination of the parameters, for a residual variance of 1."""
        return (combination * self.solve(combination)).sum(axis=0)


def fit_growth(
    curve: Curve, individual: Integers, individuals: int, time: Floats, value: Floats, target: float
) -> Growth:
    """Fit each individual's curve. `individual` numbers each record's individual from 0, in any order."""
    order = np.argsort(individual, kind="stable")
    points = np.bincount(individual, minlength=individuals)
    series = _Series(points[points > 0], time[order], value[order])
    first, last = (series.by_row(series.reduced(series.time, end)) for end in (np.minimum, np.maximum))
    has_three_times = series.reduced((first < series.time) & (series.time < last), np.logical_or)
    with np.errstate(all="ignore"):  # a NaN fails its own individual's step or status, and no other's
        status, estimates = _fitted(curve, series.select(has_three_times), target)

    fitted = np.flatnonzero(points)[has_three_times]
    statuses = np.full(individuals, TOO_FEW_TIMES, object)
    statuses[fitted] = status
    columns = {name: np.full(individuals, np.nan) for name in estimates}
    for name, estimate in estimates.items():
        columns[name][fitted] = np.where(status == CONVERGED, estimate, np.nan)
    return Growth(statuses, points, **columns)


def _fitted(curve: Curve, series: _Series, target: float) -> tuple[Array, dict[str, Floats]]:
    first, last = (series.reduced(series.time, end) for end in (np.minimum, np.maximum))
    lowest, highest = (series.reduced(series.value, end) for end in (np.minimum, np.maximum))
    span, unit = last - first, np.where(highest >= -lowest, highest, lowest)
    time = (series.time - series.by_row(first)) / series.by_row(span)
    series = _Series(series.points, time, series.value / series.by_row(unit))
    best, converged = _minimised(curve, series, _start(curve, series))

    rate, plateau = best.parameters[2], curve.plateau(best.parameters)
    converged &= best.variance(np.array([[0.0], [0.0], [1.0]])) < LARGEST_RATE_VARIANCE
    levels_off = (plateau > 0) & (plateau < HIGHEST_PLATEAU)
    status = np.select([~converged, ~levels_off], [NOT_CONVERGED, NO_PLATEAU], CONVERGED)
    inflection = first + span * curve.inflection(best.parameters)
    log_beta = inflection * rate / span
    value, derivatives = curve.values(best.parameters, (target - first) / span)
    return status, {
        "alpha": unit * plateau,
        "beta": np.where(np.abs(log_beta) < 700, np.exp(log_beta), np.nan),
        "gamma": rate / span,
        "inflection": inflection,
        "rss": unit**2 * best.rss,
        "value": unit * value,
        "leverage": best.variance(derivatives),
    }


def _start(curve: Curve, series: _Series) -> Floats:
    """Starting values, from the best of a few plateaus. Given the plateau, log beta is linear in time."""
    best, least = np.full((PARAMETERS + 1, len(series.points)), np.nan), np.full(len(series.points), np.inf)
    for plateau in START_PLATEAUS:
        share = np.maximum(series.value, 1e-3) / plateau
        log_beta, weight = np.log(curve.beta_of_share(share)), (share * (1 - share)) ** 2
        weight /= series.by_row(series.reduced(weight))
        centre, beta = series.reduced(weight * series.time), np.exp(series.reduced(weight * log_beta))
        time = series.time - series.by_row(centre)
        rate = -series.reduced(weight * time * log_beta) / series.reduced(weight * time**2)
        parameters = np.stack([np.ones_like(rate), rate * curve.ratio_of_beta(beta), rate, centre])
        shape, _ = curve.values(series.by_row(parameters), series.time)
        parameters[0] = series.reduced(shape * series.value) / series.reduced(shape**2)
        rss = series.reduced((series.value - series.by_row(parameters[0]) * shape) ** 2)
        best, least = np.where(rss < least, parameters, best), np.fmin(rss, least)
    return best


def _minimised(curve: Curve, series: _Series, start: Floats) -> tuple[_Iterate, Flags]:
    """Minimise by Levenberg-Marquardt. Individuals leave as they finish, so that slow ones cost little."""
    best = _Iterate.at(start, curve, series)
    converged, active = np.zeros(len(best.rss), bool), np.arange(len(best.rss))
    now, damping = best, np.full(len(active), 1e-4)
    for _ in range(MOST_ITERATIONS):
        # The variance of the gradient is what a full Gauss-Newton step would take off the sum of squares.
        converged[active] = now.variance(now.gradient) <= TOLERANCE * np.sqrt(now.rss * series.points)
        going = ~converged[active] & (damping < MOST_DAMPING)
        if not going.any():
            break
        now, series, damping, active = now.select(going), series.select(going), damping[going], active[going]
        step = now.solve(now.gradient, damping)
        trial = _Iterate.at(_stepped(curve, now.parameters, step), curve, series)
        gain_ratio = (now.rss - trial.rss) / (step * now.gradient).sum(axis=0)
        damping *= np.select([gain_ratio > 0.75, gain_ratio > 0.25], [0.1, 1], 4)
        better = trial.rss < now.rss
        now.update(better, trial.select(better))
        best.update(active, now)
    return best, converged


def _stepped(curve: Curve, parameters: Floats, step: Floats) -> Floats:
    """Take a step, and move the centre to the inflection, far from which slope and rate are confounded."""
    stepped = np.vstack([parameters[:PARAMETERS] + step, parameters[PARAMETERS]])
    inflection = np.clip(curve.inflection(stepped), 0, 1)
    return np.where(np.isnan(inflection), stepped, curve.around(stepped, inflection))
