"""From the observations of one or more responses to a Problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gpkit.model.observations import Observations
from gpkit.model.predictor import Training
from gpkit.model.spec import GENETIC, MATERNAL, RESIDUAL
from gpkit.model.variances import Component, Key
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import HasProduct
from gpkit.relationships.labelled import Labelled
from gpkit.runtime.errors import InputError
from gpkit.solvers.general.terms import Problem, Slot, Term
from gpkit.solvers.scaling import Scaled, scaled
from gpkit.solvers.system import Lookup

COMPLETION_STEPS = 2000


@dataclass(frozen=True)
class Assembly:
    responses: Sequence[Observations]  # with those that have no records
    training: Training
    given: Lookup | None
    product: Callable[[str], HasProduct]  # a term's relationship, as the solver will use it

    @cached_property
    def recorded(self) -> list[Observations]:
        for own in self.responses:
            if not len(own) and not self.given:
                raise InputError(
                    f"{own.name} has no records, so its variance and covariances cannot be estimated. "
                    "Give them with --variances, or leave those animals out with --remove."
                )
        return [own for own in self.responses if len(own)]

    @property
    def trial(self) -> bool:
        return self.responses[0].environment is not None

    @cached_property
    def scalings(self) -> list[Scaled]:
        return [scaled([own], self.given and np.array([self._given_deviation(own)])) for own in self.recorded]

    @cached_property
    def deviations(self) -> dict[str, float]:
        known = {own.name: float(s.deviation[0]) for own, s in zip(self.recorded, self.scalings, strict=True)}
        found = {own.name: known.get(own.name) or self._given_deviation(own) or 1.0 for own in self.responses}
        return {
            own.trait: found[own.name] for own in self.responses
        } | found  # any unit does for a trial's mean

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each recorded response."""
        ends = np.cumsum([len(own) for own in self.recorded])
        return [slice(end - len(own), end) for own, end in zip(self.recorded, ends, strict=True)]

    @cached_property
    def places(self) -> Integers:
        """Each record's animal among the training animals; -1 for a trial's entry without genotypes."""
        return self.training.places(np.concatenate([own.animal for own in self.recorded]))

    @cached_property
    def roots(self) -> Floats:
        return np.concatenate([own.roots for own in self.scalings])

    @cached_property
    def problem(self) -> Problem:
        factors = dict.fromkeys(effect.name for own in self.recorded for effect in own.random)
        terms = [*map(self._genetic, self.training.terms), *map(self._factor, factors)]
        known = np.zeros(len(self.roots))
        if self.recorded[0].known_errors:
            for span, own in zip(self.spans, self.scalings, strict=True):
                known[span] = 1 / (own.mean_weight * own.deviation[0] ** 2)
        else:
            terms.append(self._residual())
        fixed = sparse.block_diag([own.fixed for own in self.scalings], "csr")
        return Problem(np.concatenate([own.y for own in self.scalings]), fixed, tuple(terms), known)

    def in_problem_units(self, lookup: Lookup) -> Floats:
        problem = self.problem
        values = np.zeros(len(problem.components))
        values[problem.informative] = lookup(
            [c for c, used in zip(problem.components, problem.informative, strict=True) if used]
        )
        values, informative = values / problem.units, problem.informative
        # A covariance that no records tell of takes a value that keeps its matrix valid.
        for _ in range(0 if all(informative) else COMPLETION_STEPS):
            values, before = np.where(informative, values, problem.cone.raised(values)), values
            if np.abs(values - before).max() < 1e-10:
                break
        return values

    def _given_deviation(self, own: Observations) -> float:
        """Any unit near the response's standard deviation will do."""
        assert self.given
        terms = [*self.training.terms, *([MATERNAL] if self.training.dam is not None else [])]
        if len(own):
            terms += [effect.name for effect in own.random] + ([] if own.known_errors else [RESIDUAL])
        total = self.given([Component.variance(term, own.name) for term in terms]).sum()
        return float(np.sqrt(total + (np.mean(1 / own.weights) if own.known_errors and len(own) else 0)))

    def _parts(self, owners: Sequence[Observations]) -> Integers:
        """Each record's response among these, or -1."""
        place = {own.name: index for index, own in enumerate(owners)}
        return np.concatenate([np.full(len(own), place.get(own.name, -1)) for own in self.recorded])

    def _term(self, name: str, owners: Sequence[Observations], level: Integers, covary: bool) -> Term:
        """A record whose level is -1 does not have the effect."""
        parts, rows = self._parts(owners), tuple(range(len(owners)))
        return Term(
            keys=tuple(Key(name, own.name) for own in owners),
            blocks=(rows,) if covary else tuple((row,) for row in rows),
            slots=(
                Slot(np.maximum(level, 0), np.maximum(parts, 0), self.roots * (parts >= 0) * (level >= 0)),
            ),
            levels=int(level.max()) + 1,
            units=np.array([self.deviations[own.name] for own in owners]),
            scales=np.ones(len(owners)),
        )

    def _genetic(self, name: str) -> Term:
        relationship = self.training.terms[name]
        labelled = isinstance(relationship, Labelled)
        level = (
            np.append(relationship.codes(), -1)[self.places]
            if isinstance(relationship, Labelled)
            else self.places
        )
        # A family's or an animal's own part in one population says nothing of its part in another.
        term = self._term(
            name, self.responses, level, not labelled or self.trial or not self.responses[0].level
        )
        animals = (np.setdiff1d(self.training.places(own.animal), -1) for own in self.responses)
        scales = np.array([relationship.select(own).scale() if len(own) else np.nan for own in animals])
        if labelled:
            return replace(term, scales=scales)
        product = self.product(name)
        if not (diagonal := product.diagonal()[np.setdiff1d(level, -1)].mean()) > 0:
            raise InputError("The animals with records do not differ in their genotypes.")
        norm, own = float(diagonal**-0.5), term.slots[0]
        term = replace(
            term, slots=(own._replace(loading=norm * own.loading),), units=norm * term.units, norm=norm
        )
        term = replace(term, levels=len(relationship), scales=scales, relationship=product)
        return self._with_maternal(term) if name == GENETIC and self.training.dam is not None else term

    def _with_maternal(self, term: Term) -> Term:
        assert self.training.dam is not None
        own, dam, count = term.slots[0], self.training.dam[self.places], len(term.keys)
        return replace(
            term,
            keys=term.keys + tuple(Key(MATERNAL, key.response) for key in term.keys),
            blocks=(tuple(range(2 * count)),),
            slots=(own, Slot(np.maximum(dam, 0), own.part + count, own.loading * (dam >= 0))),
            units=np.tile(term.units, 2),
            scales=np.tile(term.scales, 2),
        )

    def _factor(self, name: str) -> Term:
        """Each response has its own variance. A permanent environment also covaries between traits."""
        effects = {own.name: effect for own in self.recorded for effect in own.random if effect.name == name}
        owners = [own for own in self.recorded if own.name in effects]
        by_animal = len(owners) > 1 and all(own.by_animal(effects[own.name]) for own in owners)
        if by_animal and not self.trial:
            return _in_linked_blocks(self._term(name, owners, self.places, covary=True))
        labels = [label for effect in effects.values() for label in effect.levels]
        if by_animal and len(set(labels)) < len(labels):  # an entry's own effect, not one in an environment
            animal = np.concatenate([own.animal for own in self.recorded])
            return self._term(name, owners, np.unique(animal, return_inverse=True)[1], covary=True)
        codes = (effects[own.name].codes if own.name in effects else 0 * own.animal for own in self.recorded)
        return self._term(name, owners, np.concatenate(list(codes)), covary=False)

    def _residual(self) -> Term:
        """Traits are recorded together in one row or, where no record is repeated, on one animal."""
        repeated = any(len(np.unique(own.animal)) < len(own) for own in self.recorded)
        several = len({own.trait for own in self.recorded}) > 1
        by_row = repeated or (self.trial and several)
        occasion = np.concatenate([own.rows if by_row else own.animal for own in self.recorded])
        term = self._term(
            RESIDUAL, self.recorded, np.unique(occasion, return_inverse=True)[1], covary=several
        )
        term = replace(
            term,
            slots=(term.slots[0]._replace(loading=np.ones(len(occasion))),),
            units=term.units * np.sqrt([own.mean_weight for own in self.scalings]),
            scales=np.array([np.mean(1 / own.weights) for own in self.recorded]),
        )
        return _in_linked_blocks(term)


def _in_linked_blocks(term: Term) -> Term:
    """Responses that no chain of shared levels links do not covary."""
    block = np.arange(len(term.keys))
    for first, second, linked in zip(*term.pairs, term.informative, strict=True):
        if linked:
            block[block == block[second]] = block[first]
    return replace(
        term, blocks=tuple(tuple(np.flatnonzero(block == own).tolist()) for own in np.unique(block))
    )
