"""The covariance structures of trials. With J a matrix of ones, S over the environments is

    compound        main J + interaction I
    compound-het    main J + diag(interactions)
    fa1, fa2        L L' + diag(specific variances), for loadings L with one or two columns

The likelihood and its derivatives stay those by the entries of S, and the chain rule leads to these.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, eigh

from gpkit.model.design import Matrix
from gpkit.model.spec import GENETIC, RESIDUAL
from gpkit.model.variances import Component, Structural
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import InputError
from gpkit.solvers.cone import Cone, WithFree
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.terms import Problem, Term
from gpkit.solvers.reml import Optimum, Point
from gpkit.solvers.system import Method, Outcome

FACTORS = {"fa1": 1, "fa2": 2}
FEWEST_ENVIRONMENTS = {"fa1": 3, "fa2": 5}  # with fewer, there are more parameters than entries in S
MAIN_ONLY = "main"
SMALLEST_START = 0.03
LARGEST_FLATTENING = 0.8  # of the information, by the loadings' own second derivatives


class Variance(NamedTuple):
    """A parameter that S is linear in."""

    name: str
    response: str
    pattern: Floats  # S for one of it
    unit: float  # the user's


def structure_of(assembly: Assembly, method: Method) -> "Structure | None":
    """Further genetic terms are compound, and an entry's random factor is one main effect."""
    if not method.gxe or method.given or len({own.trait for own in assembly.responses}) > 1:
        return None
    trait, count = assembly.responses[0].trait, len(assembly.responses)
    if count < FEWEST_ENVIRONMENTS.get(method.gxe, 0):
        raise InputError(
            f"--gxe {method.gxe} needs {FEWEST_ENVIRONMENTS[method.gxe]} or more environments, and {trait} "
            f"has records in {count}. Give --gxe unstructured."
        )

    def form(term: Term) -> str | None:
        if len(term.blocks) == len(term.keys) or term.name == RESIDUAL:
            return None
        if term.name == GENETIC:
            return None if method.gxe == "unstructured" else method.gxe
        return "compound" if term.name in assembly.training.terms else MAIN_ONLY

    forms = list(map(form, assembly.problem.terms))
    return Structure(assembly.problem, forms, trait) if any(forms) else None


def _variances(term: Term, form: str, trait: str) -> Iterator[Variance]:
    typical = term.units.mean()
    relative = typical / term.units  # the structure holds in the user's units
    if form not in FACTORS:  # the diagonal keeps S positive definite
        yield Variance("main", trait, np.outer(relative, relative) + np.diag(1e-9 * relative**2), typical**2)
    if form == "compound":
        yield Variance("interaction", trait, np.diag(relative**2), typical**2)
    elif form != MAIN_ONLY:
        for key, row, unit in zip(term.keys, np.eye(len(relative)), term.units, strict=True):
            yield Variance(
                "specific" if form in FACTORS else "interaction", key.response, np.diag(row), unit**2
            )


@dataclass(frozen=True)
class Structure:
    """The parameters are each term's variances, and last the first term's loadings."""

    problem: Problem
    forms: list[str | None]  # of each term; None leaves it as it is
    trait: str

    @cached_property
    def _parts(self) -> list[tuple[Term, list[Variance]]]:
        pairs = zip(self.problem.terms, self.forms, strict=True)
        return [(term, list(_variances(term, form, self.trait)) if form else []) for term, form in pairs]

    @cached_property
    def _linear(self) -> Floats:
        """From the variances to the problem's parameters."""
        return block_diag(
            *(
                np.column_stack([v.pattern[term.pairs] for v in own]) if own else np.eye(len(term.pairs[0]))
                for term, own in self._parts
            )
        )

    @cached_property
    def _named(self) -> list[tuple[Term, Variance | None]]:
        return [
            (term, v) for term, own in self._parts for v in (*own, *[None] * len(term.pairs[0]) * (not own))
        ]

    @cached_property
    def cone(self) -> WithFree:
        blocks = [
            (size, term.name == RESIDUAL)
            for term, own in self._parts
            for size in ([1] * len(own) or map(len, term.blocks))
        ]
        return WithFree(Cone(*zip(*blocks, strict=True)), len(self._named))

    @property
    def _factors(self) -> int:
        return FACTORS.get(self.forms[0] or "", 0)

    def _loadings(self, parameters: Floats) -> Floats:
        return parameters[self.cone.bounded :].reshape(len(self.problem.terms[0].keys), self._factors)

    @property
    def shared_factors(self) -> int:
        """Those through which alone the first term's rows covary. A main effect is one."""
        return self._factors or int(bool(self.forms[0]))

    def shared_loadings(self, parameters: Floats) -> Floats:
        units = self.problem.terms[0].units[:, None]
        return self._loadings(parameters) if self._factors else np.sqrt(parameters[0]) * units.mean() / units

    def _entries(self, s: Floats) -> Floats:
        """The problem's parameters, if this is the first term's S and all others are 0."""
        own = s[self.problem.terms[0].pairs]
        return np.pad(own, (0, len(self._linear) - len(own)))

    def expanded(self, parameters: Floats) -> Floats:
        loadings = self._loadings(parameters)
        return self._linear @ parameters[: self.cone.bounded] + self._entries(loadings @ loadings.T)

    def _jacobian(self, parameters: Floats) -> Floats:
        loadings = self._loadings(parameters)
        changes = (own.reshape(loadings.shape) @ loadings.T for own in np.eye(loadings.size))
        return np.column_stack([self._linear, *(self._entries(own + own.T) for own in changes)])

    def near(self, variances: Floats) -> Floats:
        """A start. The loadings are the leading components, less what the others hold on average."""
        values, vectors = np.linalg.eigh(self.problem.matrices(variances)[0][1])
        first = len(values) - self._factors
        leading = np.maximum(values[first:] - values[:first].mean(), SMALLEST_START)
        loadings = vectors[:, first:] * np.sqrt(leading)
        fitted = np.linalg.lstsq(self._linear, variances - self._entries(loadings @ loadings.T))[0]
        least = [SMALLEST_START if own else -np.inf for _, own in self._named]
        return np.append(np.maximum(fitted, least), loadings)

    def point(self, parameters: Floats, whole: Point) -> Point:
        jacobian = self._jacobian(parameters)
        information: Floats = jacobian.T @ whole.information @ jacobian
        if self._factors:
            information = self._bent(information, whole.gradient, self._loadings(parameters))
        return Point(parameters, whole.minus2logl, whole.gradient @ jacobian, information)

    def _bent(self, information: Floats, gradient: Floats, loadings: Floats) -> Floats:
        """With the second derivatives of L L', as far as the result stays positive definite."""
        free, slope = slice(self.cone.bounded, None), self.problem.matrices(gradient)[0][1]
        bend = np.zeros_like(information)
        bend[free, free] = np.kron(slope + np.diag(slope.diagonal()), np.eye(self._factors))
        firm = information + np.diag(1e-6 * information.diagonal() + 1e-6)
        if self._factors == 2:  # turning the factors leaves S as it is, so no step should go that way
            turn = (loadings[:, ::-1] * [1, -1]).ravel()
            firm[free, free] += (
                np.outer(turn, turn) * firm[free, free].diagonal().mean() / (turn @ turn + 1e-12)
            )
        ratios, vectors = eigh(bend, firm)
        return firm + (firm @ vectors * np.maximum(ratios, -LARGEST_FLATTENING)) @ vectors.T @ firm

    def outcome(self, best: Optimum) -> Outcome:
        found, covariance = best.point.variances, best.covariance(self.cone)
        variances, loadings = self.cone.cone.reported(found[: self.cone.bounded])[0], self._loadings(found)
        estimates, boundary = self.problem.cone.reported(self.expanded(np.append(variances, loadings)))
        rows, jacobian = [], self._jacobian(found)
        for (term, own), value, error in zip(
            self._named, variances, covariance.diagonal() ** 0.5, strict=False
        ):
            if own:
                name = f"{term.name}_{own.name}_variance"
                rows.append(
                    Structural(name, own.response, value * own.unit, error * own.unit if value else np.nan)
                )
        first = self.problem.terms[0]
        axes, lengths, _ = np.linalg.svd(first.units[:, None] * loadings, full_matrices=False)
        for number, column in enumerate((axes * np.copysign(lengths, axes.sum(axis=0))).T, 1):
            rows += [
                Structural(f"loading{number}", k.response, v) for k, v in zip(first.keys, column, strict=True)
            ]
        # A main effect alone is singular by design, which is no boundary.
        main_only = {
            t.name for t, form in zip(self.problem.terms, self.forms, strict=True) if form == MAIN_ONLY
        }
        boundary &= np.array([own.term not in main_only for own in self.problem.components])
        identified = int(np.count_nonzero(variances)) + loadings.size - (self._factors == 2)
        spread = jacobian @ covariance @ jacobian.T
        return Outcome(
            self.expanded(found), estimates, spread, boundary, best.iterations, tuple(rows), identified
        )

    # What scaling.refuse_unidentified reads: the problem, with the variances for its parameters.

    @property
    def components(self) -> list[Component]:
        first = self._linear.argmax(axis=0)
        return [
            Component.variance(f"{term.name} {own.name}", own.response)
            if own
            else self.problem.components[place]
            for (term, own), place in zip(self._named, first, strict=True)
        ]

    @property
    def y(self) -> Floats:
        return self.problem.y

    @property
    def fixed(self) -> Matrix:
        return self.problem.fixed

    @property
    def degrees_of_freedom(self) -> int:
        return self.problem.degrees_of_freedom

    def components_times(self, vectors: Floats) -> list[Floats]:
        return list(np.tensordot(self._linear.T, self.problem.components_times(vectors), 1))
