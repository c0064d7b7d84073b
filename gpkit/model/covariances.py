"""The covariance structures that a term's S can have. With J a matrix of ones:

    unstructured    any positive semi-definite matrix
    diagonal        the same within each class, and 0 between classes
    compound        main J + interaction I
    compound_het    main J + diag(interactions)
    fa              L L' + diag(specific variances), for loadings L (Smith, Cullis and Thompson 2001)
    similarity      a variance times the cross-product of the classes' covariates (Jarquin et al. 2014)

The likelihood and its derivatives stay those by the entries of S, and the chain rule leads to these.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import eigh

from gpkit.model.spec import AUTO_STRUCTURE, COMMON, SIMILARITY, Variable
from gpkit.model.terms import ScaledTerm
from gpkit.model.variances import Component, Structural
from gpkit.numerics.arrays import Floats
from gpkit.relationships.catalogue import GENETIC
from gpkit.runtime.errors import InputError

SMALLEST_START = 0.03
JITTER = 1e-9  # added to the diagonal, to keep a singular S positive definite
LARGEST_FLATTENING = 0.8  # the share of the information that the loadings' curvature may take away


@dataclass(frozen=True)
class Unstructured:
    """A free S, whose parameters are its entries. The other structures override what differs.

    The bounded parameters come first, as the triangles of positive semi-definite matrices. Free ones follow.
    """

    between_classes: ClassVar[bool] = True  # whether the classes of its basis covary
    structured: ClassVar[bool] = False  # whether its parameters are other than the entries of S
    singular: ClassVar[bool] = False  # whether S is singular by design, so that this is no boundary

    term: ScaledTerm

    @property
    def sizes(self) -> list[int]:
        """The orders of the matrices that hold the bounded parameters."""
        return list(map(len, self.term.blocks))

    @property
    def free(self) -> int:
        """The number of parameters without bounds."""
        return 0

    @property
    def unidentified(self) -> int:
        """The number of ways in which the parameters can change and leave S as it is."""
        return 0

    @cached_property
    def linear(self) -> Floats:
        """What each bounded parameter adds to the entries of S, as entries x parameters."""
        return np.eye(len(self.term.pairs[0]))

    @property
    def components(self) -> list[Component | None]:
        """The names of the bounded parameters, with None for one that no records tell of."""
        return [
            name if used else None
            for name, used in zip(self.term.components, self.term.informative, strict=True)
        ]

    def entries(self, parameters: Floats) -> Floats:
        """The entries of S at these parameters."""
        return self.linear @ parameters

    def jacobian(self, parameters: Floats) -> Floats:
        """The derivatives of the entries of S by the parameters."""
        return self.linear

    def near(self, entries: Floats) -> Floats:
        """Parameters whose S is near these entries, as a start for REML."""
        return entries

    def curvature(self, information: Floats, gradient: Floats, parameters: Floats, free: slice) -> Floats:
        """The information of all terms, with what the second derivatives by the `free` parameters add."""
        return information

    def shared_loadings(self, parameters: Floats) -> Floats | None:
        """The factor loadings if the rows of S covary only through a few factors, and otherwise None."""
        return None

    def reported(self, parameters: Floats, errors: Floats) -> Iterator[Structural]:
        """The rows that the structure adds to .parameters.tsv."""
        return iter(())


class Diagonal(Unstructured):
    """A free S within each class, and no covariance between classes."""

    between_classes = False


class Pattern(NamedTuple):
    """A variance that S is linear in."""

    name: str
    response: str
    matrix: Floats  # S, if this variance is 1 and the others are 0
    unit: float  # the user's variance for 1 of it


class Common(Unstructured):
    """The structure with one effect common to all classes. Its subclasses add further patterns."""

    structured = True
    singular = True

    @cached_property
    def patterns(self) -> list[Pattern]:
        return [self._main]

    @property
    def _main(self) -> Pattern:
        jitter = np.diag(JITTER * self._relative**2)
        return Pattern(
            "main", self._trait, np.outer(self._relative, self._relative) + jitter, self._typical**2
        )

    @property
    def _trait(self) -> str:
        return self.term.rows[0].trait

    @property
    def _typical(self) -> float:
        """The mean unit of the rows of S."""
        return float(self.term.transform.diagonal().mean())

    @property
    def _relative(self) -> Floats:
        """The typical unit in each row's unit, since the structure holds in the user's units."""
        return self._typical / self.term.transform.diagonal()

    def _each_row(self, name: str) -> list[Pattern]:
        """A separate variance for each row of S."""
        rows = zip(self.term.rows, np.eye(len(self.term.rows)), self.term.transform.diagonal(), strict=True)
        return [Pattern(name, row.key.response, np.diag(place), unit**2) for row, place, unit in rows]

    @property
    def sizes(self) -> list[int]:
        return [1] * len(self.patterns)

    @cached_property
    def linear(self) -> Floats:
        return np.column_stack([pattern.matrix[self.term.pairs] for pattern in self.patterns])

    @property
    def components(self) -> list[Component | None]:
        return [
            Component.variance(f"{self.term.name} {name}", response) for name, response, _, _ in self.patterns
        ]

    def near(self, entries: Floats) -> Floats:
        return np.maximum(np.linalg.lstsq(self.linear, entries)[0], SMALLEST_START)

    def shared_loadings(self, parameters: Floats) -> Floats:
        return np.sqrt(parameters[0]) * self._relative[:, None]

    def reported(self, parameters: Floats, errors: Floats) -> Iterator[Structural]:
        for (name, response, _, unit), value, error in zip(self.patterns, parameters, errors, strict=False):
            se = error * unit if value else np.nan
            yield Structural(f"{self.term.name}_{name}_variance", response, value * unit, se)


class Compound(Common):
    """Compound symmetry: a main effect, and an interaction with one variance for all classes."""

    singular = False

    @cached_property
    def patterns(self) -> list[Pattern]:
        interaction = Pattern("interaction", self._trait, np.diag(self._relative**2), self._typical**2)
        return [self._main, interaction]


class HeterogeneousCompound(Common):
    """A main effect, and an interaction with a variance for each class."""

    singular = False

    @cached_property
    def patterns(self) -> list[Pattern]:
        return [self._main, *self._each_row("interaction")]


class Similar(Common):
    """A reaction norm: a slope on each covariate of the classes, all with one variance."""

    @cached_property
    def _covariates(self) -> Floats:
        weather = self.term.random_effect.weather
        assert weather
        return self._relative[:, None] * weather.of(row.level for row in self.term.rows)

    @cached_property
    def patterns(self) -> list[Pattern]:
        matrix = self._covariates @ self._covariates.T + np.diag(JITTER * self._relative**2)
        return [Pattern("slope", self._trait, matrix, self._typical**2)]

    def shared_loadings(self, parameters: Floats) -> Floats:
        return np.sqrt(parameters[0]) * self._covariates


class FactorAnalytic(Common):
    """S = L L' + diag(specific variances). The loadings L are the free parameters."""

    singular = False

    @cached_property
    def patterns(self) -> list[Pattern]:
        count = len(self.term.rows)
        factors = self._factors
        fewest = next(size for size in range(factors, 100) if (size - factors) ** 2 >= size + factors)
        if count < fewest:  # with fewer, there are more parameters than entries in S
            raise InputError(
                f"{self.term.basis} needs {fewest} or more environments, and {self._trait} has records in "
                f"{count}. Give --gxe unstructured, or unstructured() in a formula."
            )
        return self._each_row("specific")

    @property
    def _factors(self) -> int:
        return self.term.basis.order if self.term.basis else 0

    @property
    def free(self) -> int:
        return len(self.term.rows) * self._factors

    @property
    def unidentified(self) -> int:
        return self._factors * (self._factors - 1) // 2

    def shared_loadings(self, parameters: Floats) -> Floats:
        return parameters[-self.free :].reshape(-1, self._factors)

    def entries(self, parameters: Floats) -> Floats:
        loadings = self.shared_loadings(parameters)
        return self.linear @ parameters[: -self.free] + (loadings @ loadings.T)[self.term.pairs]

    def jacobian(self, parameters: Floats) -> Floats:
        loadings = self.shared_loadings(parameters)
        changes = (unit.reshape(loadings.shape) @ loadings.T for unit in np.eye(self.free))
        return np.column_stack([self.linear, *((change + change.T)[self.term.pairs] for change in changes)])

    def near(self, entries: Floats) -> Floats:
        """Starting parameters, with loadings from the leading principal components of S.

        Their eigenvalues are reduced by the mean of the other components' eigenvalues.
        """
        values, vectors = np.linalg.eigh(self.term.matrix_of(entries))
        leading = np.maximum(values[-self._factors :] - values[: -self._factors].mean(), SMALLEST_START)
        loadings = vectors[:, -self._factors :] * np.sqrt(leading)
        return np.append(super().near(entries - (loadings @ loadings.T)[self.term.pairs]), loadings)

    def curvature(self, information: Floats, gradient: Floats, parameters: Floats, free: slice) -> Floats:
        """The information plus the second derivatives of L L', as far as it stays positive definite."""
        slope = self.term.matrix_of(gradient)
        loadings = self.shared_loadings(parameters)
        bend = np.zeros_like(information)
        bend[free, free] = np.kron(slope + np.diag(slope.diagonal()), np.eye(self._factors))
        firm = information + np.diag(1e-6 * information.diagonal() + 1e-6)
        typical = firm[free, free].diagonal().mean()
        # Rotating two factors leaves S as it is, so a penalty keeps the steps from doing that.
        for first, second in combinations(range(self._factors), 2):
            turn = np.zeros(loadings.shape)
            turn[:, first] = loadings[:, second]
            turn[:, second] = -loadings[:, first]
            firm[free, free] += np.outer(turn, turn) * typical / (np.square(turn).sum() + 1e-12)
        ratios, vectors = eigh(bend, firm)
        return firm + (firm @ vectors * np.maximum(ratios, -LARGEST_FLATTENING)) @ vectors.T @ firm

    def reported(self, parameters: Floats, errors: Floats) -> Iterator[Structural]:
        """The specific variances, and the loadings after a rotation to their principal axes."""
        yield from super().reported(parameters, errors)
        loadings = self.term.transform @ self.shared_loadings(parameters)
        axes, lengths, _ = np.linalg.svd(loadings, full_matrices=False)
        prefix = "" if self.term.name == GENETIC else f"{self.term.name}_"
        for number, column in enumerate((axes * np.copysign(lengths, axes.sum(axis=0))).T, 1):
            for row, value in zip(self.term.rows, column, strict=True):
                yield Structural(f"{prefix}loading{number}", row.key.response, value)


# The class of each name in spec.COVARIANCES.
STRUCTURES = {
    "diagonal": Diagonal,
    "unstructured": Unstructured,
    "compound": Compound,
    "compound_het": HeterogeneousCompound,
    "fa": FactorAnalytic,
    AUTO_STRUCTURE: Compound,  # until one is chosen
    COMMON: Common,
    SIMILARITY: Similar,
}


def structure_of(basis: Variable | None) -> type[Unstructured]:
    """The structure of a basis. That of the basis 1 and of curves is free."""
    return STRUCTURES.get(basis.function, Unstructured) if basis else Unstructured


def covariance_of(term: ScaledTerm) -> Unstructured:
    """A term's structure. With one class, a main effect and an interaction are one free variance."""
    has_factors = term.basis and term.basis.order
    if len(term.rows) == 1 and not has_factors:
        return Unstructured(term)
    return structure_of(term.basis)(term)
