"""Variances and covariances: those that a fit found, and those that are given to one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpkit.model.spec import GENETIC, MATERNAL
from gpkit.numerics.arrays import Flags, Floats
from gpkit.runtime.errors import InputError, some


class Key(NamedTuple):
    """A row of a covariance matrix."""

    term: str
    response: str  # a trait, or trait@level


class Component(NamedTuple):
    first: Key
    second: Key

    @classmethod
    def variance(cls, term: str, response: str) -> "Component":
        return cls(Key(term, response), Key(term, response))

    @property
    def is_variance(self) -> bool:
        return self.first == self.second

    @property
    def term(self) -> str:
        return "_".join(dict.fromkeys((self.first.term, self.second.term)))

    @property
    def names(self) -> tuple[str, str, str]:
        return self.term, self.first.response, self.second.response

    def __str__(self) -> str:
        responses = " and ".join(dict.fromkeys(self.names[1:]))
        return f"{self.term} {'variance' if self.is_variance else 'covariance'} of {responses}"


class Estimate(NamedTuple):
    value: float
    se: float = np.nan


class Structural(NamedTuple):
    """A parameter of a trial's covariance structure."""

    name: str
    response: str
    value: float
    se: float = np.nan


@dataclass(frozen=True)
class Variances:
    components: tuple[Component, ...]
    estimates: Floats
    covariance: Floats  # of the estimates; NaN where they were given
    scales: Floats  # the variance among the records for each unit of the estimate
    boundary: Flags  # at zero, or in a singular matrix
    inherited: frozenset[str] = frozenset({GENETIC})
    known: Mapping[str, float] = field(default_factory=dict)  # each response's mean known error variance
    structure: tuple[Structural, ...] = ()
    identified: int | None = None  # the parameters that are not 0, where a structure makes them fewer

    def of(self, term: str, response: str) -> float:
        return float(self.estimates[self.components.index(Component.variance(term, response))])

    def errors(self) -> Floats:
        return np.where(self.estimates != 0, np.sqrt(np.abs(self.covariance.diagonal())), np.nan)

    def share(self, response: str, terms: Sequence[str] | None = None, scaled: bool = True) -> Estimate:
        """These terms' share of the whole, by default the inherited ones', with its delta-method error."""
        scales = np.array([own.names[1:] == (response, response) for own in self.components], float)
        scales *= self.scales if scaled else 1
        part = scales * [own.term in (self.inherited if terms is None else terms) for own in self.components]
        total = scales @ self.estimates + self.known.get(response, 0)
        if not total > 0:
            return Estimate(np.nan)
        value = float(part @ self.estimates / total)
        return Estimate(value, self._error((part - value * scales) / total) if 0 < value < 1 else np.nan)

    def correlation(self, component: Component) -> Estimate:
        places = [self.components.index(Component(key, key)) for key in component]
        root = np.sqrt(self.estimates[places].prod())
        if not root > 0:
            return Estimate(np.nan)
        place = self.components.index(component)
        value, slope = float(self.estimates[place] / root), np.zeros(len(self.components))
        if abs(value) > 1 - 1e-7:
            return Estimate(float(np.sign(value)))
        slope[place], slope[places] = 1 / root, -value / (2 * self.estimates[places])
        return Estimate(value, self._error(slope))

    def _error(self, slope: Floats) -> float:
        return float(np.sqrt(np.abs(slope @ self.covariance @ slope)))


class Stated(NamedTuple):
    estimate: float
    relationship: str = ""
    scale: float = np.nan  # among the recorded animals
    scale_genotyped: float = np.nan
    theta: float = np.nan
    correlation_se: float = np.nan  # of a covariance


@dataclass(frozen=True)
class Given:
    """Values to solve at. Letter case does not count, and the trait '' stands for any."""

    source: str
    rows: Mapping[tuple[str, str, str], Stated]  # by term and two responses, in lower case

    @classmethod
    def of(cls, source: str, rows: Mapping[tuple[str, str, str], Stated]) -> "Given":
        return cls(source, {_folded(names): own for names, own in rows.items()})

    def covers(self, responses: Sequence[str]) -> bool:
        """Whether it names these responses, and the first one's covariances with the others."""
        pairs = {frozenset(names[1:]) for names in self.rows}
        wanted = {frozenset((responses[0].casefold(), own.casefold())) for own in responses}
        return wanted <= pairs or (len(responses) == 1 and frozenset({""}) in pairs)

    def theta(self, response: str, relationship: str) -> float | None:
        stated = self._find(Component.variance(GENETIC, response))
        usable = stated and stated.theta > 0 and stated.relationship in ("", relationship)
        return stated.theta if stated and usable else None

    def correlation_se(self, component: Component) -> float:
        stated = self._find(component)
        return stated.correlation_se if stated else np.nan

    def values(
        self,
        components: Sequence[Component],
        relationship: str,
        theta: float | None,
        scale: Callable[[str, bool], float] | None = None,
    ) -> Floats:
        """`scale` gives the relationship's for a response, among the genotyped or the recorded animals."""
        stated = {own: self._needed(own) for own in components}
        ratios: dict[Key, float] = {}
        for component, own in stated.items():
            scaled = own.scale > 0 or own.scale_genotyped > 0
            if scale and scaled and component.is_variance and component.term in (GENETIC, MATERNAL):
                other_theta = theta and own.theta > 0 and not np.isclose(theta, own.theta, rtol=1e-9, atol=0)
                if own.relationship not in ("", relationship) or other_theta:
                    ratios[component.first] = self._ratio(own, component.first.response, scale)
        factors = [np.sqrt(ratios.get(own.first, 1) * ratios.get(own.second, 1)) for own in components]
        return np.array([stated[own].estimate for own in components]) * factors

    def _ratio(self, stated: Stated, response: str, scale: Callable[[str, bool], float]) -> float:
        """What keeps the variance among the genotyped animals or, if a run has none, the recorded."""
        for before, genotyped in (
            (stated.scale_genotyped, True),
            (stated.scale, False),
            (stated.scale, True),
        ):
            if before > 0 and (now := scale(response, genotyped)) > 0:
                return before / now
        raise InputError(
            f"{self.source} is for {stated.relationship}, and {response} has too few animals to convert it. "
            "Estimate the variances with this model."
        )

    def _find(self, component: Component) -> Stated | None:
        term, first, second = _folded(component.names)
        spellings = [(term, first, second)]
        if component.first.term == component.second.term:
            spellings.append((term, second, first))
        if first == second:
            spellings.append((term, "", ""))
        return next((self.rows[own] for own in spellings if own in self.rows), None)

    def _needed(self, component: Component) -> Stated:
        if stated := self._find(component):
            return stated
        raise InputError(
            f"{self.source} lacks the {component}. It has the terms "
            f"{some(dict.fromkeys(names[0] for names in self.rows), 10)} of "
            f"{some(dict.fromkeys(names[1] or 'any trait' for names in self.rows), 10)}. "
            "Fit the same traits and terms as when they were estimated."
        )

    def refuse_other_terms(self, response: str, terms: Sequence[str]) -> None:
        for term, first, second in self.rows:
            if (
                first == second
                and first in ("", response.casefold())
                and term not in map(str.casefold, terms)
            ):
                raise InputError(
                    f"{self.source} has a {term} variance, but the model has only {some(terms, 10)}. "
                    "Give the same --random and other terms as when they were estimated."
                )


def _folded(names: tuple[str, str, str]) -> tuple[str, str, str]:
    return names[0].casefold(), names[1].casefold(), names[2].casefold()
