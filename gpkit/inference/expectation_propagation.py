"""Expectation propagation (Minka 2001) for the threshold model, with REML on its pseudo-records.

A category says that a liability lies between two thresholds. A Gaussian pseudo-record z of the liability,
with a known error variance d, stands in for that. Without its own pseudo-record, a liability has

    the mean z - P z / diag P        and the variance 1 / diag P - d.

Each round renews z and d so that they give this cavity the two moments that the thresholds would give it,
and takes one Newton step for the thresholds and one for the variances.

The categories do not tell a liability's unit, while pseudo-records do. So a step at a residual variance of 1
would be far too short, and the standard errors too small. The step therefore frees the residual variance,
and the liability is rescaled after it. That is parameter expansion (Liu, Rubin and Wu 1998). The gradient and
the information lose their parts along the unit. This also keeps the flat prior of many fixed effects from
favouring large variances.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpkit.inference.estimation import THREADED_ROWS, Estimation
from gpkit.inference.parameters import Outcome, Parameters
from gpkit.inference.reml import Optimum, Point
from gpkit.inference.starts import first_guess
from gpkit.inference.task import Task
from gpkit.model.categories import interval
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics.anderson import Anderson
from gpkit.numerics.arrays import Floats, Integers
from gpkit.runtime.budget import one_thread
from gpkit.runtime.errors import ConvergenceError, InputError
from gpkit.runtime.progress import log, step

TOLERANCE = 1e-5  # the change at which the rounds stop, in standard errors
LARGE_TOLERANCE = 3e-3
ROUGH_TOLERANCE = 2e-2
PATIENCE = 50  # the rounds after which the likelihood is taken as flat, and the rough tolerance serves
WIDEST = 1e4  # the variance of a liability's weak prior, for covariates that separate the categories
LARGEST_VARIANCE = 20  # the cap on the random terms' summed variance, beside which a residual of 1 is slight
SEPARATED = 12  # a typical liability so far from the first threshold shows that nothing is left to chance
LARGEST_FALL = 0.5  # the largest change of the residual variance in one step
APPROACH = 0.8  # the share of a long step to a boundary that is taken, since it often overshoots
START = 0.25  # the random terms' variance at the start
HELD = 1e9  # the information that holds a residual variance at 1, as a multiple of its own
STIFF = 1e5  # the information that holds a margin at 0, as a multiple of the residual variance's


class Gaussian(Protocol):
    """The model of the pseudo-records at some variances."""

    @property
    def model(self) -> MixedModel: ...
    @property
    def minus2logl(self) -> float: ...
    @property
    def point(self) -> Point: ...
    @property
    def projected_y(self) -> Floats: ...
    @property
    def projection_diagonal(self) -> Floats: ...


State = TypeVar("State", bound=Gaussian)


class Sites(NamedTuple):
    """A trait's pseudo-records, and its thresholds."""

    records: Floats
    errors: Floats  # their variances, beside the residual's
    cuts: Floats

    def over(self, unit: float) -> "Sites":
        return Sites(self.records / unit, self.errors / unit**2, self.cuts / unit)

    def packed(self) -> Floats:
        """The sites in a vector, any multiple or mixture of which is valid."""
        return np.concatenate([self.records, np.log(self.errors), np.log(np.diff(self.cuts))])

    def unpacked(self, vector: Floats) -> "Sites":
        records, errors, widths = np.split(vector, [len(self.records), 2 * len(self.records)])
        return Sites(
            records, np.exp(np.minimum(errors, np.log(WIDEST))), np.append(0, np.exp(widths).cumsum())
        )


class Cavity(NamedTuple):
    """Each liability's distribution without its own pseudo-record."""

    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class Categorical:
    """A categorical trait's place in a model."""

    name: str
    rows: Integers
    codes: Integers
    fixed_effects: int

    @cached_property
    def _quantiles(self) -> Floats:
        from scipy.special import ndtri

        return ndtri(np.bincount(self.codes).cumsum()[:-1] / len(self.codes))

    def first_sites(self, variance: float) -> Sites:
        """The sites of unrelated records without fixed effects, whose liabilities have this variance."""
        cuts = np.sqrt(variance) * self._quantiles
        cavity = Cavity(np.full(len(self.rows), -cuts[0]), np.full(len(self.rows), variance))
        return self._matched(cuts - cuts[0], cavity)

    def cavity(self, state: Gaussian, sites: Sites) -> Cavity:
        """Each liability's cavity. A record that its own fixed effect absorbs has only the weak prior."""
        diagonal = np.maximum(state.projection_diagonal[self.rows], 1 / (sites.errors + WIDEST))
        mean = sites.records - state.projected_y[self.rows, 0] / diagonal
        if np.median(np.abs(mean)) > SEPARATED + sites.cuts[-1]:
            raise InputError(
                f"The fixed effects tell the category of most records of {self.name}. Drop the covariate "
                "that follows from the trait."
            )
        return Cavity(mean, np.maximum(1 / diagonal - sites.errors, 1e-3))

    def renewed(self, sites: Sites, cavity: Cavity) -> Sites:
        if len(sites.cuts) == 1:
            return self._matched(sites.cuts, cavity)
        cuts = sites.cuts + self._threshold_step(sites.cuts, cavity)
        return self._matched(cuts - cuts[0], cavity._replace(mean=cavity.mean - cuts[0]))

    def _matched(self, cuts: Floats, cavity: Cavity) -> Sites:
        """The pseudo-records that give each cavity the mean and the variance that it has in its category."""
        centre, shrinkage = -self._quantiles[0], WIDEST / (WIDEST + cavity.variance)
        mean, variance = centre + shrinkage * (cavity.mean - centre), shrinkage * cavity.variance
        found = interval(cuts, self.codes, mean, variance)
        remaining = np.maximum(1 - variance * found.curvature, 1e-9)  # the share of the cavity's variance
        precision = found.curvature / remaining + 1 / WIDEST
        weighted = (found.score + mean * found.curvature) / remaining + centre / WIDEST
        return Sites(weighted / precision, 1 / precision, cuts)

    def _threshold_step(self, cuts: Floats, cavity: Cavity) -> Floats:
        """Newton's step for the likelihood of the categories, given their cavities."""
        found, count = interval(cuts, self.codes, *cavity), len(cuts) + 1
        lower, upper = found.densities / np.sqrt(cavity.variance)
        below, above = found.limits / np.sqrt(cavity.variance)

        def sums(values: Floats) -> Floats:
            return np.bincount(self.codes, values, count).astype(float)

        gradient = sums(upper)[:-1] - sums(lower)[1:]
        between = -sums(lower * upper)[1:-1]
        information = np.diag(sums(upper * (upper + above))[:-1] + sums(lower * (lower - below))[1:])
        change = np.linalg.solve(information + np.diag(between, 1) + np.diag(between, -1), gradient)
        narrowing = (-np.diff(change) / np.diff(cuts)).max()
        return change / max(1, 2 * narrowing)  # the thresholds keep their order

    def minus2logl(self, sites: Sites, cavity: Cavity) -> float:
        """What the categories add to -2 log L of the pseudo-records (Rasmussen and Williams 2006).

        The fixed effects' flat prior is in the unit of the typical cavity.
        """
        variance = cavity.variance + sites.errors
        of_sites = np.log(2 * np.pi * variance) + np.square(sites.records - cavity.mean) / variance
        of_categories = -2 * interval(sites.cuts, self.codes, *cavity).log_probability
        return float(
            (of_categories - of_sites).sum() + self.fixed_effects * np.log(np.median(cavity.variance))
        )


def categorical_traits(model: MixedModel) -> list[Categorical]:
    return [
        Categorical(
            block.observations.trait,
            np.flatnonzero(model.block == index),
            np.unique(block.observations.y, return_inverse=True)[1],
            block.design.rank,
        )
        for index, block in enumerate(model.blocks)
        if block.observations.categories
    ]


class Units:
    """How the variances of a model depend on the units of its liabilities."""

    def __init__(self, parameters: Parameters, traits: list[Categorical]) -> None:
        self.parameters, model = parameters, parameters.model
        names = np.array([trait.name for trait in traits], object)[:, None]
        sides = [
            np.array([row.trait for row in term.rows], object)[np.array(term.pairs)] for term in model.terms
        ]
        # Traits x entries: the power of the trait's unit in each entry of every S.
        self.powers = np.hstack([1.0 * (first == names) + (second == names) for first, second in sides])
        is_residual = np.array(
            [component.first.term == model.residual.name for component in model.components]
        )
        self.residuals = np.array([np.flatnonzero(is_residual & (row == 2))[0] for row in self.powers])
        on_diagonal = np.array([component.is_variance for component in model.components])
        self._summed = (self.powers == 2) & on_diagonal & ~is_residual
        # Traits x entries: the map to each residual variance's margin over the least that it may be.
        self.margins = np.eye(len(on_diagonal))[self.residuals] - self._summed / LARGEST_VARIANCE
        # A covariance structure is of one trait, and its free parameters are loadings.
        self._of_parameters = np.zeros((len(traits), sum(map(len, parameters.places))))
        for structure, places, powers in zip(
            parameters.structures, parameters.places, model.split(self.powers.T), strict=True
        ):
            if structure.structured:
                powers = np.outer(np.where(places < parameters.cone.bounded, 1, 0.5), powers[0])
            self._of_parameters[:, places] = powers.T
        first = len(model.components) - len(model.residual.components)
        # The places of the residual variances among the parameters.
        self.held = parameters.places[-1][self.residuals - first]

    def random_variances(self, entries: Floats) -> Floats:
        """The sum of the random terms' variances, for each trait."""
        return self._summed @ entries

    def without_units(self, point: Point) -> Point:
        """The gradient and the information, with the liabilities' units profiled out."""
        directions = self.powers * point.variances
        along = directions @ point.information
        regression = np.linalg.solve(along @ directions.T, along).T
        gradient = point.gradient - regression @ directions @ point.gradient
        return replace(point, gradient=gradient, information=point.information - regression @ along)

    def rescaled(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The parameters at residual variances of 1, and the units that they were divided by."""
        units = np.sqrt(parameters[self.held])
        return parameters / np.exp(np.log(units) @ self._of_parameters), units


class Propagated(NamedTuple, Generic[State]):
    state: State
    outcome: Outcome
    traits: list[Categorical]
    sites: list[Sites]
    minus2logl: float


class Propagation(Generic[State]):
    """The rounds of one fit. `gaussian` solves a model of pseudo-records at the entries of every S."""

    def __init__(
        self, model: MixedModel, task: Task, gaussian: Callable[[MixedModel, Floats], State], cheap: bool
    ) -> None:
        """`model` must be normalised and not compressed. If rounds are `cheap`, the tolerance is tighter."""
        self.model, self.task, self.gaussian = model, task, gaussian
        self.estimation = Estimation[State](model, task)
        self.parameters = self.estimation.parameters
        self.traits = categorical_traits(model)
        self.units = Units(self.parameters, self.traits)
        self.tolerance = TOLERANCE if cheap else LARGE_TOLERANCE
        if not cheap and (task.rough or task.for_fold):
            self.tolerance = ROUGH_TOLERANCE

    def run(self) -> Propagated[State]:
        with (
            step("Expectation propagation") as advance,
            one_thread() if self.model.size < THREADED_ROWS else nullcontext(),
        ):
            parameters = self._start()
            variances = 1 + self.units.random_variances(self.parameters.entries(parameters))
            sites = [trait.first_sites(total) for trait, total in zip(self.traits, variances, strict=True)]
            mixer = Anderson()
            for number in range(1, self.task.iterations + 1):
                advance()
                state = self.gaussian(self._pseudo_model(sites), self.parameters.entries(parameters))
                cavities = [trait.cavity(state, each) for trait, each in zip(self.traits, sites, strict=True)]
                stepped, length = self._stepped(state, parameters)
                following, units = self.units.rescaled(stepped)
                renewed = [
                    trait.renewed(each, cavity).over(unit)
                    for trait, unit, each, cavity in zip(self.traits, units, sites, cavities, strict=True)
                ]
                change = max(length, *map(_distance, sites, renewed))
                log.debug("Round %d: a change of %.2g", number, change)
                if change < (self.tolerance if number < PATIENCE else ROUGH_TOLERANCE):
                    return self._finished(state, parameters, sites, cavities, number)
                del state  # it is as large as V
                parameters, sites = self._mixed(mixer, (parameters, sites), (following, renewed))
        raise ConvergenceError(f"Expectation propagation did not converge in {self.task.iterations} rounds")

    def _start(self) -> Floats:
        estimation = self.estimation
        entries = estimation.hint if estimation.given is None else estimation.given
        if entries is None:
            entries = first_guess(self.model)
            random = np.arange(len(entries)) < len(entries) - len(self.model.residual.components)
            shares = (
                START * entries[self.units.residuals] / np.maximum(self.units.random_variances(entries), 1e-9)
            )
            entries = entries * np.where(random, np.exp(np.log(shares) @ self.units.powers / 2), 1)
        return self.units.rescaled(self.parameters.cone.raised(self.parameters.near(entries)))[0]

    def _pseudo_model(self, sites: list[Sites]) -> MixedModel:
        y, errors = self.model.y.copy(), np.zeros(self.model.size)
        for trait, each in zip(self.traits, sites, strict=True):
            y[trait.rows, 0], errors[trait.rows] = each.records, each.errors
        return replace(self.model, y=y, errors=errors)

    def _stepped(self, state: State, parameters: Floats) -> tuple[Floats, float]:
        """The parameters after a step with free residual variances, and its length in standard errors."""
        if self.task.given:
            return parameters, 0.0
        profiled, cone = self.units.without_units(state.point), self.parameters.cone
        free = self.parameters.point(parameters, replace(state.point, gradient=profiled.gradient))
        change = cone.step(parameters, free.gradient, free.information)
        is_beyond = self.units.margins @ self.parameters.entries(parameters + change) < 0
        if is_beyond.any():  # a stiff penalty takes those margins to 0
            margins = self.units.margins[is_beyond]
            slopes = margins @ self.parameters.jacobian(parameters)
            stiff = slopes.T * STIFF * free.information.diagonal()[self.units.held[is_beyond]]
            gradient = free.gradient + stiff @ margins @ state.point.variances
            change = cone.step(parameters, gradient, free.information + stiff @ slopes)
        reaches_boundary = cone.edges(parameters + change) > cone.edges(parameters)
        if reaches_boundary and change @ free.information @ change > 1:
            change = APPROACH * change
        stepped = cone.raised(
            parameters + change / max(1, np.abs(change[self.units.held]).max() / LARGEST_FALL)
        )
        moved = self.parameters.entries(stepped) - state.point.variances
        length = float(np.sqrt(abs(moved @ profiled.information @ moved) / 2))
        return stepped, max(length, self.tolerance * reaches_boundary)

    def _mixed(
        self, mixer: Anderson, before: tuple[Floats, list[Sites]], after: tuple[Floats, list[Sites]]
    ) -> tuple[Floats, list[Sites]]:
        """The next round's parameters and sites, by Anderson acceleration."""
        parameters, sites = after
        old, new = ([vector, *map(Sites.packed, each)] for vector, each in (before, after))
        weights = np.concatenate([np.ones(len(parameters)), *map(_weights, sites)])
        mixed = mixer.next(np.concatenate(old), np.concatenate(new), weights)
        moved, *vectors = np.split(mixed, np.cumsum(list(map(len, new)))[:-1])
        cone = self.parameters.cone
        moved = self.units.rescaled(cone.raised(moved))[0]
        is_beyond = (self.units.margins @ self.parameters.entries(moved) < -1e-3).any()
        if self.task.given or is_beyond or cone.edges(moved) != cone.edges(parameters):
            moved = parameters
        return moved, list(map(Sites.unpacked, sites, vectors))

    def _finished(
        self, state: State, parameters: Floats, sites: list[Sites], cavities: list[Cavity], rounds: int
    ) -> Propagated[State]:
        of_categories = sum(map(Categorical.minus2logl, self.traits, sites, cavities))
        outcome = self.estimation.taken() or self._outcome(state, parameters, rounds)
        return Propagated(state, outcome, self.traits, sites, state.minus2logl + of_categories)

    def _outcome(self, state: State, parameters: Floats, rounds: int) -> Outcome:
        profiled, residuals = self.units.without_units(state.point), self.units.residuals
        information = profiled.information.copy()
        information[residuals, residuals] += HELD * state.point.information[residuals, residuals]
        point = self.parameters.point(parameters, replace(profiled, information=information))
        outcome = self.parameters.outcome(Optimum(point, rounds))
        outcome.covariance[residuals] = outcome.covariance[:, residuals] = 0
        outcome.estimates[residuals] = 1
        outcome.boundary[residuals] |= self.units.margins @ outcome.estimates < 0.02
        count = outcome.identified or int(np.count_nonzero(outcome.estimates))
        widths = sum(trait.codes.max() - 1 for trait in self.traits)
        return replace(outcome, identified=int(count - len(residuals) + widths))


def _weights(sites: Sites) -> Floats:
    """For each entry of the packed sites, how much its change counts. Vague pseudo-records count little."""
    root = np.sqrt(1 / (1 + sites.errors) / len(sites.errors))
    return np.concatenate([root, root / 2, np.ones(len(sites.cuts) - 1)])


def _distance(first: Sites, second: Sites) -> float:
    """The root mean square of the pseudo-records' changes, in their standard errors."""
    return float(np.linalg.norm(_weights(second) * (second.packed() - first.packed())))
