"""The REML optimiser: Newton steps on the average information, within bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.numerics.arrays import Flags, Floats
from gpkit.runtime.errors import ConvergenceError
from gpkit.runtime.progress import log

# Variances are near 1 here. One that ends at its floor is reported as 0.
FLOOR = 1e-8
RESIDUAL_FLOOR = 1e-6
LARGEST_RESIDUAL_FALL = 20  # in one step: near 0 the likelihood of a singular G is far from quadratic
HALVINGS = 30


@dataclass(frozen=True)
class Point:
    variances: Floats
    minus2logl: float
    gradient: Floats
    information: Floats


@dataclass(frozen=True)
class Search:
    floors: Floats
    tolerance: float  # the largest step, in standard errors, that counts as none
    noise: float = 1e-8  # the rounding in -2 log L
    iterations: int = 200


@dataclass(frozen=True)
class Optimum:
    point: Point
    free: Flags  # not at the floor
    iterations: int

    def covariance(self) -> Floats:
        """Of the estimates: twice the inverse information, and 0 for those at the boundary."""
        covariance, free = np.zeros_like(self.point.information), np.ix_(self.free, self.free)
        covariance[free] = 2 * _inverse(self.point.information[free])
        return covariance


def floors_for(count: int) -> Floats:
    return np.array([FLOOR] * (count - 1) + [RESIDUAL_FLOOR])


def minimise(evaluate: Callable[[Floats], Point], start: Floats, search: Search) -> Optimum:
    """`evaluate` raises LinAlgError where V is not positive definite."""
    point, before = evaluate(np.maximum(start, search.floors)), None
    for iteration in range(1, search.iterations + 1):
        log.debug("REML %d: -2 log L %.6f at %s", iteration, point.minus2logl, point.variances)
        lowest = search.floors.copy()
        lowest[-1] = max(lowest[-1], point.variances[-1] / LARGEST_RESIDUAL_FALL)
        step = _bounded_step(point, _curvature(point, before), lowest)
        lands = ((point.variances + step <= search.floors * 1.001) & (step < -search.floors)).any()
        if -point.gradient @ step < 2 * search.tolerance**2 and not lands:
            return Optimum(point, point.variances > search.floors * 2, iteration)
        point, before = _descend(evaluate, point, step, search), point
    raise ConvergenceError(f"REML did not converge in {search.iterations} iterations")


def _curvature(point: Point, before: Point | None) -> Floats:
    """The average information, corrected along a short last step by the change of the gradient.

    In small data sets it differs enough from the true curvature to slow the last steps to a crawl.
    """
    information = point.information
    if before is None:
        return information
    moved, change = point.variances - before.variances, point.gradient - before.gradient
    expected = information @ moved
    length, found = moved @ expected, moved @ change
    if not 0 < length < 0.5:
        return information
    if found < 0.1 * length:  # Powell's damping keeps it positive definite
        share = 0.9 * length / (length - found)
        change = share * change + (1 - share) * expected
    return information - np.outer(expected, expected) / length + np.outer(change, change) / (moved @ change)


def _bounded_step(point: Point, curvature: Floats, lowest: Floats) -> Floats:
    """The minimum of the quadratic model above the lowest values, by the active-set method."""
    room = np.minimum(lowest - point.variances, 0)
    step, held = np.zeros(len(room)), np.zeros(len(room), bool)
    for _ in range(4 * len(room)):
        move = np.zeros(len(room))
        move[~held] = -_inverse(curvature[np.ix_(~held, ~held)]) @ (point.gradient + curvature @ step)[~held]
        blocked = np.flatnonzero(step + move < room)
        if len(blocked):
            shares = (room - step)[blocked] / move[blocked]
            held[blocked[shares.argmin()]] = True
            step = np.where(held, room, np.maximum(step + shares.min() * move, room))
            continue
        step += move
        pull = np.where(held, point.gradient + curvature @ step, 0)
        if pull.min() >= 0:
            break
        held[pull.argmin()] = False
    return step


def _descend(evaluate: Callable[[Floats], Point], point: Point, step: Floats, search: Search) -> Point:
    for _ in range(HALVINGS):
        try:
            trial = evaluate(np.maximum(point.variances + step, search.floors))
            if trial.minus2logl <= point.minus2logl + search.noise:
                return trial
        except LinAlgError:
            pass
        step = step / 2
    raise ConvergenceError("REML found no step that raises the likelihood")


def _inverse(information: Floats) -> Floats:
    """Scaled to a unit diagonal first, since the variances may differ by many orders of magnitude."""
    lengths = np.sqrt(np.maximum(information.diagonal(), 1e-12))
    scales = np.outer(lengths, lengths)
    return np.linalg.inv(information / scales + 1e-10 * np.eye(len(lengths))) / scales
