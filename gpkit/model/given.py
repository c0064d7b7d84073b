"""Variances that are given to a fit in place of REML, as by --variances."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from gpkit.model.covariances import structure_of
from gpkit.model.mixed_model import MixedModel
from gpkit.model.spec import SECOND_EFFECTS
from gpkit.model.terms import ScaledTerm
from gpkit.model.variances import Component, Key
from gpkit.numerics.arrays import Floats
from gpkit.relationships.catalogue import GENETIC
from gpkit.relationships.interface import Correlation, Relationship
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

RHO = re.compile(r"rho=(-?[0-9.]+(?:e-?[0-9]+)?)")
Names = tuple[str, str, str]  # a term and two responses
# A term's scale for a row of its S: among the genotyped animals if the flag is set, else among the recorded.
Scale = Callable[[ScaledTerm, Key, bool], float]


class Stated(NamedTuple):
    """A row of a table of variances."""

    estimate: float
    relationship: str = ""
    scale: float = np.nan  # the relationship's scale among the recorded animals
    scale_genotyped: float = np.nan
    theta: float = np.nan
    correlation_se: float = np.nan  # the standard error of a covariance's correlation


@dataclass(frozen=True, eq=False)
class Given:
    """A table of variances. Letter case does not count in its names, and the trait '' stands for any."""

    source: str
    rows: Mapping[Names, Stated]  # the table's rows, by their names in lower case

    @classmethod
    def of(cls, source: str, rows: Mapping[Names, Stated]) -> "Given":
        return cls(source, {_folded(names): stated for names, stated in rows.items()})

    def covers(self, responses: Sequence[str]) -> bool:
        """Whether the table names these responses, and the first one's covariances with the others."""
        pairs = {frozenset(names[1:]) for names in self.rows}
        wanted = {frozenset((responses[0].casefold(), response.casefold())) for response in responses}
        return wanted <= pairs or (len(responses) == 1 and frozenset({""}) in pairs)

    def theta(self, term: ScaledTerm) -> float | None:
        """The theta that the table gives for a term's kernel, if it does."""
        stated = self._find(term.components[0])
        if stated and stated.theta > 0 and stated.relationship in ("", term.random_effect.relationship.name):
            return stated.theta
        return None

    def rho(self, term: ScaledTerm, rho: Correlation) -> float:
        """A correlation of a term, which the table has in the name of the relationship in its field."""
        key = next(row.key for row in term.rows if rho.level in ("", row.level))
        stated = self._find(Component(key, key))
        values = RHO.findall(stated.relationship) if stated else []
        axes = term.random_effect.term.axes
        if len(values) != len(axes) or not all(abs(float(value)) < 1 for value in values):
            raise InputError(
                f"{self.source} has no rho for {term.name}. Give each one, as in ar1(row, rho=0.4)."
            )
        return float(values[axes.index(rho.column)])

    def correlation_se(self, component: Component) -> float:
        stated = self._find(component)
        return stated.correlation_se if stated else np.nan

    def values(self, term: ScaledTerm, scale: Scale | None = None) -> Floats:
        """A term's entries of S. With `scale`, genetic ones of another relationship are converted."""
        stated = {
            component: self._needed(component, term) if used else Stated(0.0)
            for component, used in zip(term.components, term.informative, strict=True)
        }
        ratios: dict[Key, float] = {}
        if scale and term.name == GENETIC:
            for component, row in stated.items():
                if component.is_variance and _needs_converting(row, term.random_effect.relationship):
                    ratios[component.first] = self._ratio(row, term, component.first, scale)
        return np.array(
            [row.estimate * np.sqrt(ratios.get(a, 1) * ratios.get(b, 1)) for (a, b), row in stated.items()]
        )

    def _ratio(self, stated: Stated, term: ScaledTerm, key: Key, scale: Scale) -> float:
        """The factor that keeps the variance among the genotyped animals or, without any, the recorded."""
        comparisons = ((stated.scale_genotyped, True), (stated.scale, False), (stated.scale, True))
        for before, genotyped in comparisons:
            if before > 0 and (now := scale(term, key, genotyped)) > 0:
                return before / now
        raise InputError(
            f"{self.source} is for {stated.relationship}, and {key.response} has too few individuals to "
            "convert it. Estimate the variances with this model."
        )

    def _find(self, component: Component) -> Stated | None:
        return next((self.rows[names] for names in _spellings(component) if names in self.rows), None)

    def _needed(self, component: Component, term: ScaledTerm) -> Stated:
        if stated := self._find(component):
            return stated
        if _is_optional(component, term):
            return Stated(0.0)
        raise InputError(
            f"{self.source} lacks the {component}. It has the terms "
            f"{some(dict.fromkeys(names[0] for names in self.rows), 10)} of "
            f"{some(dict.fromkeys(names[1] or 'any trait' for names in self.rows), 10)}. "
            "Fit the same traits and terms as when they were estimated, with the same --residual and the "
            "same from= and to= of any legendre()."
        )

    def check(self, models: Sequence[MixedModel]) -> None:
        """Refuse a table that lacks a variance, or has a row about these models that none of them can use."""
        terms = [term for model in models for term in model.terms if term.blocks]
        for term in terms:
            self.values(term)
            stated = self._find(term.components[0])
            if term.is_residual and not term.effect and stated and RHO.search(stated.relationship):
                raise InputError(f"{self.source} is of a residual with ar1(). Give the same --residual.")
            pairs = zip(term.components, term.informative, strict=True)
            if absent := [component for component, used in pairs if used and not self._find(component)]:
                log.warning("%s lacks the %s, which is taken as 0.", self.source, some(absent, 3))
        usable = {names for term in terms for component in _possible(term) for names in _spellings(component)}
        fitted = _Fitted.of(models, terms)
        for names, stated in self.rows.items():
            effect, first, second = names
            if names in usable or (first != second and not stated.estimate):
                continue
            direct = effect.rpartition("_")[0] if is_between_effects(effect) else effect
            if first and any(
                fitted.is_of_another_run(response) and (direct, response, response) in self.rows
                for response in (first, second)
            ):
                continue
            what = "variance" if first == second else f"covariance of {first} and {second}"
            remedy = "Give the same terms as when they were estimated"
            if {first, second} <= fitted.responses and first != second and len(models) > 1:
                remedy = "Give --joint"
            raise InputError(
                f"{self.source} has a {effect} {what}, which this model cannot use. It has "
                f"{some(dict.fromkeys(row.effect for term in terms for row in term.rows), 10)} of "
                f"{some(sorted(fitted.responses), 8)}. {remedy}, or delete that row."
            )


def is_between_effects(term: str) -> bool:
    """Whether a row of this name may hold a covariance with a second effect."""
    return term.casefold().endswith(tuple(f"_{kind}" for kind in SECOND_EFFECTS))


class _Fitted(NamedTuple):
    """The traits and responses of a run's models, in lower case."""

    traits: set[str]
    by_level: set[str]  # the traits that have variances for each line or environment
    responses: set[str]  # the responses that some S has a row for
    recorded: set[str]  # the responses that have records

    @classmethod
    def of(cls, models: Sequence[MixedModel], terms: Sequence[ScaledTerm]) -> "_Fitted":
        rows = [row for term in terms for row in term.rows]
        of_residuals = {row.key.response.casefold() for model in models for row in model.residual.rows}
        observed = {response.observations.name.casefold() for model in models for response in model.responses}
        return cls(
            traits={trait.casefold() for model in models for trait in model.traits},
            by_level={row.trait.casefold() for row in rows if row.level},
            responses=of_residuals | {row.key.response.casefold() for row in rows},
            recorded=of_residuals | observed,
        )

    def is_of_another_run(self, response: str) -> bool:
        """Whether a response is a trait, line or environment that this run does not fit."""
        trait = response if response in self.traits else response.rpartition("@")[0]
        if trait in self.by_level and trait != response:
            return response not in self.recorded
        return response not in self.responses and trait not in self.traits


def _needs_converting(stated: Stated, relationship: Relationship) -> bool:
    """Whether a variance has a scale, and belongs to another relationship or another theta."""
    if not (stated.scale > 0 or stated.scale_genotyped > 0):
        return False
    if stated.relationship not in ("", relationship.name):
        return True
    theta = relationship.theta
    return bool(theta and stated.theta > 0 and not np.isclose(theta, stated.theta, rtol=1e-9, atol=0))


def _is_optional(component: Component, term: ScaledTerm) -> bool:
    """Whether a component may be absent and so 0, as a random factor's covariances between traits may."""
    is_factor = term.effect is not None and not term.effect.term.kinds and not term.effect.curve
    return is_factor and not component.is_variance


def _possible(term: ScaledTerm) -> list[Component]:
    """The entries that S may have, whether or not these records tell of them."""
    between_classes = structure_of(term.basis).between_classes
    pairs = product(term.rows, repeat=2)
    return [Component(a.key, b.key) for a, b in pairs if between_classes or a.level == b.level]


def _spellings(component: Component) -> list[Names]:
    """The names under which a table may give a component, the most exact first."""
    term, first, second = _folded(component.names)
    spellings = [(term, first, second)]
    if component.first.term == component.second.term:
        spellings.append((term, second, first))
    if first == second:
        spellings.append((term, "", ""))
    return spellings


def _folded(names: Names) -> Names:
    return names[0].casefold(), names[1].casefold(), names[2].casefold()
