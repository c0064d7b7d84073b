"""What is predicted for each individual, as a sum of its effects in the model's terms."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from gpkit.model.mixed_model import MixedModel
from gpkit.model.observations import response_name
from gpkit.model.spec import (
    COEFFICIENT,
    CURVE_VALUE,
    SECOND_EFFECTS,
    SECOND_VALUES,
    SOCIAL,
    TBV,
    CurveValue,
    ModelSpec,
)
from gpkit.model.terms import Row, ScaledTerm
from gpkit.numerics.arrays import Flags, Floats

NEW_ENVIRONMENT = "new_environment"
PAIR = "pair"  # the sum of two values, which gives their prediction error covariance
COLLINEAR = 1e-3  # the environments' covariates span no direction that is weaker than this share
KINDS = ("gebv", "total", *SECOND_VALUES, NEW_ENVIRONMENT, CURVE_VALUE, COEFFICIENT, PAIR)


class Target(NamedTuple):
    """A value that is predicted for every individual."""

    trait: str
    level: str = ""  # a population, an environment or a curve's value; '' for the only value, or the mean
    kind: str = "gebv"  # one of KINDS

    @property
    def response(self) -> str:
        return response_name(self.trait, self.level)

    @property
    def is_breeding_value(self) -> bool:
        """Whether the target is a direct breeding value: overall, in one level, or read from a curve."""
        return self.kind in ("gebv", CURVE_VALUE)

    @property
    def has_marker_effects(self) -> bool:
        return self.is_breeding_value or self.kind in SECOND_VALUES

    @property
    def name_in_index(self) -> str:
        """The target's name in the --index of select."""
        return self.response if self.is_breeding_value else f"{self.response}:{self.kind}"


class Part(NamedTuple):
    """What one term adds to a target: `weights` @ its effects, in the target's unit."""

    term: ScaledTerm
    s: Floats
    weights: Floats
    remainder: float = 0  # the variance of the target that no effect of the term tells of

    @property
    def covariances(self) -> Floats:
        """The part's covariance with each row of S."""
        return self.s @ self.weights

    @property
    def variance(self) -> float:
        """The part's variance for an individual whose K_ii is 1."""
        return float(self.weights @ self.covariances)

    @property
    def target_variance(self) -> float:
        """The variance that a reliability refers to."""
        return self.variance + self.remainder


class Sum(NamedTuple):
    """A target as a sum of terms."""

    target: Target
    unit: float  # the user's standard deviation for a variance of 1
    parts: list[Part]


def sums_of(model: MixedModel, variances: Floats) -> Iterator[Sum]:
    """The sum for each kind of value and each cell."""
    matrices = model.matrices(variances)
    cells = _cells(model)
    targets = [Target(*cell, kind) for kind, cell in product(_kinds(model.spec), cells)]
    values = {
        Target(trait, value.name, value.kind): value
        for trait, value in product(model.traits, model.spec.curve_values)
    }
    for target in (*targets, *values):
        trait, level, kind = target
        unit = next(block.deviation for block in model.blocks if block.observations.trait == trait)
        parts = []
        for term, s in matrices:
            if _counts_in(term, kind, model.spec):
                weights = _weights(term, target, model.spec, values.get(target))
                if weights.any():
                    parts.append(Part(term, s, weights @ term.transform / unit))
        yield Sum(target, unit, parts)
        tested = [place for name, place in cells if place and name == trait]
        if level or len(tested) < 2:
            continue
        new = [Target(trait, place, kind) for place in _with_weather(model) if place not in tested]
        if kind == "gebv":
            new.append(Target(trait, kind=NEW_ENVIRONMENT))
        for target in new:
            found = (_in_new_environment(part, target, unit, model.spec.within) for part in parts)
            # A term that tells nothing of the new environment still varies there.
            counted = (
                part
                for part in found
                if part.weights.any() or part.remainder or part.term.random_effect.weather
            )
            yield Sum(target, unit, list(counted))


def _with_weather(model: MixedModel) -> list[str]:
    """The environments whose covariates every reaction norm has."""
    effects = (term.random_effect for term in model.random if term.counts_in)
    known = [
        effect.weather.labels
        for effect in effects
        if effect.weather and effect.term.classes == model.spec.within
    ]
    return [label for label in known[0] if all(label in labels for labels in known)] if known else []


def _in_new_environment(mean: Part, target: Target, unit: float, environment: str | None) -> Part:
    """A term's part in an untested environment, from its part in the mean over the tested ones.

    That environment is taken to be like the others: it has their mean variance, and their mean covariance
    with each of them. Its value is regressed on the mean. Under compound symmetry, that gives the main
    effect. A reaction norm follows the environment's covariates instead, and adds only variance without them.
    """
    term, weather = mean.term, mean.term.random_effect.weather
    is_nested = bool(term.classes_in) and not weather
    by_environment = is_nested or term.random_effect.term.classes == environment
    if not by_environment or (mean.variance <= 0 and not weather):
        return mean
    is_own = np.array([row.trait == target.trait and row.effect == term.name for row in term.rows])
    rows = np.flatnonzero(is_own)
    shares = np.eye(len(is_own))[rows]
    if is_nested:
        shares = np.array(list(_shares_in_environments(term, target.trait, is_own).values()))
    transform = shares @ term.transform / unit
    s = transform @ mean.s @ transform.T
    if weather and not target.level:
        return mean._replace(weights=0 * mean.weights, remainder=float(s.diagonal().mean()))
    if weather:
        tested, (new,) = weather.of(term.rows[row].level for row in rows), weather.of([target.level])
        weights = np.linalg.lstsq(tested.T, new, rcond=COLLINEAR)[0]
        unseen = s.trace() / np.square(tested).sum() * np.square(new - weights @ tested).sum()
        return mean._replace(weights=weights @ transform, remainder=float(unseen))
    covariance = max(s.sum() - s.trace(), 0) / max(s.size - len(s), 1)
    part = mean._replace(weights=mean.weights * covariance / mean.variance)
    return part._replace(remainder=float(s.diagonal().mean()) - part.variance)


def _kinds(spec: ModelSpec) -> Iterator[str]:
    yield "gebv"
    if spec.parents or any(term.counts_in != "gebv" and spec.in_total(term) for term in spec.random):
        yield "total"
    second = {kind for term in spec.random if term.counts_in == "gebv" for kind in term.effect_names}
    yield from (kind for kind in SECOND_VALUES if (SOCIAL if kind == TBV else kind) in second)


def _cells(model: MixedModel) -> list[tuple[str, str]]:
    """Each trait in each population or environment, and then the traits' means over a trial."""
    terms = [term for term in model.random if term.random_effect.term.classes == model.spec.within]
    cells = [(row.trait, row.level) for term in terms for row in term.rows if row.level]
    cells += [(response.observations.trait, response.observations.level) for response in model.responses]
    if model.spec.environment:
        cells += [(trait, "") for trait in model.traits]
    return list(dict.fromkeys(cells))


def _counts_in(term: ScaledTerm, kind: str, spec: ModelSpec) -> bool:
    if kind == "total":
        return term.effect is not None and spec.in_total(term.effect.term)
    return term.counts_in == "gebv"


def _weights(term: ScaledTerm, target: Target, spec: ModelSpec, value: CurveValue | None) -> Floats:
    """The weight in a target of each row of a term's S.

    A term with other classes than the target's gives the mean over them, or over the environment's own if the
    two are nested. A curve gives the `value`, or else its mean over its range.
    """
    effect = term.random_effect
    if target.kind == TBV:  # Bijma et al. (2007)
        direct, social = (_weights(term, target._replace(kind=kind), spec, None) for kind in ("gebv", SOCIAL))
        return direct + (effect.mates.mean if effect.mates else 0) * social
    name = effect.term.effect_names.get(target.kind if target.kind in SECOND_EFFECTS else "")
    in_one_class = bool(target.level) and not value and effect.term.classes == spec.within

    def counts(row: Row) -> bool:
        if row.trait != target.trait or row.effect != name:
            return False
        return not in_one_class or row.level == target.level

    chosen = np.array([counts(row) for row in term.rows])
    if term.classes_in and chosen.any() and not value:
        shares = _shares_in_environments(term, target.trait, chosen)
        return shares[target.level] if target.level in shares else np.mean(list(shares.values()), axis=0)
    if effect.curve:
        means = (
            effect.curve.weights_in(value, spec.inherited_curves[0].column) if value else effect.curve.means
        )
    else:
        means = np.array([value.of_constant if value else 1.0])
    return np.where(chosen, np.resize(means, len(chosen)), 0) * len(means) / max(chosen.sum(), 1)


def _shares_in_environments(term: ScaledTerm, trait: str, chosen: Flags) -> dict[str, Floats]:
    """For each environment, the weights that average the `chosen` rows of S over its own classes."""
    return {
        level: chosen * np.array([row.level in classes for row in term.rows]) / len(classes)
        for (name, level), classes in term.classes_in.items()
        if name == trait
    }
