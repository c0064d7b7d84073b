"""The search for a kernel's theta on the likelihood, with the variances estimated at every value.

It runs over the narrowness: the typical measure between two animals, in units of the kernel's range.
That follows the data's scale, and the likelihood is smooth in it down to 0, where the kernel is linear.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

WIDEST = 0.001
NARROWEST = 12.0
GRID = (WIDEST, 0.05, 0.35, 1.0, 2.5, 6.0, NARROWEST)
GOLDEN = 0.382  # the golden section
NEAR = 1.5  # within so much of its minimum, -2 log L is like a parabola
REFINEMENTS = 20
ALLOWANCE = 2.0  # in -2 log L, which is what AIC charges for theta
BISECTIONS = 7


def best_narrowness(minus2logl: Callable[[float], float], cheap: bool, shared: bool = False) -> float:
    """The narrowness with the lowest -2 log L, which is infinite where the kernel is not valid.

    If an evaluation is `cheap`, the whole grid is tried. If evaluations are `shared` with other traits,
    they lie on a lattice that is the same for all, and the result may lie between them.
    """
    tolerance = 1e-5 if cheap else 5e-3
    at = cache(minus2logl)

    place = GRID.index(1.0)
    at(GRID[place])
    if cheap:
        lowest = min(map(at, GRID))
        place = next(index for index, point in enumerate(GRID) if at(point) <= lowest + tolerance)
    while place > 0 and not at(GRID[place - 1]) > at(GRID[place]) + tolerance:  # a tie goes to the simpler
        place -= 1
    while place < len(GRID) - 1 and GRID[place] >= 1 and at(GRID[place + 1]) < at(GRID[place]) - tolerance:
        place += 1
    if place in (0, len(GRID) - 1):
        return GRID[place]
    return (_interpolated if shared else _refined)(at, GRID[place - 1 : place + 2], tolerance)


def widest_plausible(minus2logl: Callable[[float], float], best: float) -> float:
    """The least narrowness whose -2 log L is within the ALLOWANCE of that at the `best` one.

    The whole range is bisected, so that several traits ask for the same points.
    """
    limit, outside, inside = minus2logl(best) + ALLOWANCE, WIDEST, NARROWEST
    if minus2logl(WIDEST) <= limit:
        return WIDEST
    for _ in range(BISECTIONS):
        middle = _middle(outside, inside)
        is_inside = middle >= best or minus2logl(middle) <= limit
        outside, inside = (outside, middle) if is_inside else (middle, inside)
    return min(inside, best)


def _refined(at: Callable[[float], float], bracket: tuple[float, ...], tolerance: float) -> float:
    """The minimum within a bracket, by parabolas and golden sections, as in Brent (1973)."""
    left, best, right = bracket
    tried = list(bracket)
    for _ in range(REFINEMENTS):
        points = sorted(tried, key=at)[:3]
        trial = best + GOLDEN * (right - best if right - best > best - left else left - best)
        heights = [at(point) - at(best) for point in points]
        if np.isfinite(heights).all():
            bend, slope, _ = np.polyfit(np.sqrt(points) - np.sqrt(best), heights, 2)
            if bend > 0 and left < (vertex := max(np.sqrt(best) - slope / (2 * bend), 0) ** 2) < right:
                if slope**2 / (4 * bend) < tolerance and len(tried) > 3 and max(heights) < NEAR:
                    break
                if abs(vertex - best) > 1e-3 * best:
                    trial = vertex
        if right - left < 0.01 * best:
            break
        tried.append(trial)
        if at(trial) < at(best):
            best, trial = trial, best
        if trial < best:
            left = trial
        else:
            right = trial
    return float(best)


def _interpolated(at: Callable[[float], float], bracket: tuple[float, ...], tolerance: float) -> float:
    """The minimum of the quartic through a bracket and the middles of its halves, in the narrowness's root.

    The bracket is halved until a parabola would do as well as that quartic, which is the better by far.
    """
    left, best, right = bracket
    for _ in range(REFINEMENTS):
        points = [left, _middle(left, best), best, _middle(best, right), right]
        place = min((2, 1, 3), key=lambda index: at(points[index]))
        left, best, right = points[place - 1 : place + 2]
        heights = np.array([at(point) - at(best) for point in points])
        if np.isfinite(heights).all():
            roots, inner = np.sqrt(points), slice(place - 1, place + 2)
            trials = np.linspace(np.sqrt(left), np.sqrt(right), 2001)
            quartic = Polynomial.fit(roots, heights, 4)(trials)
            parabola = Polynomial.fit(roots[inner], heights[inner], 2)(trials)
            gap = np.abs(quartic - parabola).max()
            if quartic[parabola.argmin()] - quartic.min() < tolerance and gap < np.sqrt(tolerance):
                return float(trials[quartic.argmin()] ** 2)
        if right - left < 0.01 * best:
            break
    return best


def _middle(left: float, right: float) -> float:
    return float((np.sqrt(left) + np.sqrt(right)) ** 2 / 4)
