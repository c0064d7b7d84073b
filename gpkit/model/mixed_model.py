"""The mixed model y = X b + sum_k Z_k u_k + e, with var(u_k) = S_k (x) K_k, as every solver takes it.

The records of all responses stand one below another, scaled as in scaling.py.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix
from gpkit.model.observations import Observations
from gpkit.model.scaling import Scaled
from gpkit.model.spec import ModelSpec
from gpkit.model.terms import Products, ScaledTerm
from gpkit.model.variances import Component
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import some

if TYPE_CHECKING:
    from gpkit.model.rotation import TurnedStratum

Kept = TypeVar("Kept")


class Response(NamedTuple):
    """A trait, or a trait in one population or environment."""

    observations: Observations
    records: Integers  # the places of its records among the model's


class Spare(NamedTuple):
    """Occasions that compression has left with nothing but a residual of 0."""

    rows: Integers  # the rows of the residual's S that each occasion has
    occasions: int


@dataclass(frozen=True, eq=False)
class MixedModel:
    y: Floats  # the records, in one column
    fixed: Matrix  # X
    random: tuple[ScaledTerm, ...]
    residual: ScaledTerm
    spec: ModelSpec
    blocks: Sequence[Scaled]  # the records that have fixed effects and a unit of their own
    responses: Sequence[Response]
    block: Integers  # each row's block
    spare: tuple[Spare, ...] = ()
    strata: Sequence["TurnedStratum"] = ()  # the rotations by which compression made its rows
    errors: Floats | None = None  # known variances beside the residual's, as pseudo-records have them
    alike: int = 1  # the number of models that differ from it only in y, itself among them
    shared: dict[object, Any] = field(default_factory=dict, repr=False)  # what those models share

    @property
    def terms(self) -> tuple[ScaledTerm, ...]:
        return (*self.random, self.residual)

    @property
    def related(self) -> list[ScaledTerm]:
        """The terms whose levels are not independent."""
        return [term for term in self.random if term.relationship is not None]

    @property
    def inherited(self) -> list[ScaledTerm]:
        """The terms that count in the breeding value."""
        return [term for term in self.random if term.counts_in == "gebv"]

    @property
    def size(self) -> int:
        """The number of rows, which compression lowers."""
        return len(self.y)

    @property
    def records(self) -> int:
        """The number of records, before any compression."""
        return self.size + sum(len(rows) * count for rows, count in self.spare)

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.records - self.fixed.shape[1])

    @property
    def traits(self) -> list[str]:
        return list(dict.fromkeys(block.observations.trait for block in self.blocks))

    @property
    def has_categories(self) -> bool:
        return any(block.observations.categories for block in self.blocks)

    @property
    def title(self) -> str:
        return some((response.observations.name for response in self.responses), 8)

    @cached_property
    def individual(self) -> Integers:
        """Each record's individual, before any compression."""
        return np.concatenate([block.observations.animal for block in self.blocks])

    @property
    def table_rows(self) -> Integers:
        """Each record's row in the table of records, before any compression."""
        return np.concatenate([block.observations.rows for block in self.blocks])

    @property
    def deviations(self) -> Floats:
        """Each block's unit: the standard deviation that its records were divided by."""
        return np.array([block.deviation for block in self.blocks])

    @cached_property
    def roots(self) -> Floats:
        """The root of each record's weight, before any compression."""
        return np.concatenate([block.roots for block in self.blocks])

    @cached_property
    def components(self) -> tuple[Component, ...]:
        return tuple(component for term in self.terms for component in term.components)

    @property
    def informative(self) -> list[bool]:
        return [used for term in self.terms for used in term.informative]

    def split(self, variances: np.ndarray) -> list[np.ndarray]:
        """Each term's part of a vector that has a value for each entry of every S."""
        return np.split(variances, np.cumsum([len(term.pairs[0]) for term in self.random]))

    def matrices(self, variances: Floats) -> list[tuple[ScaledTerm, Floats]]:
        """Each term with its S."""
        return [
            (term, term.matrix_of(entries))
            for term, entries in zip(self.terms, self.split(variances), strict=True)
        ]

    def components_times(self, vectors: Floats) -> Floats:
        """The products dV/d(variance) @ vectors, as variances x records x vectors."""
        return np.concatenate([term.components_times(vectors) for term in self.terms])

    def once(self, key: object, make: Callable[[], Kept]) -> Kept:
        """The result of `make`, which does not depend on y and is made once for all alike models."""
        if key not in self.shared:
            self.shared[key] = make()
        return self.shared[key]

    def on_training_levels(self) -> "MixedModel":
        """The model with only the training levels of each random term."""
        return replace(self, random=tuple(term.on_training_levels() for term in self.random))

    def normalised(
        self, products: Callable[[ScaledTerm], Products | None] = lambda term: None
    ) -> "MixedModel":
        """The model with variances near 1. This is the first step that reads the values of any K."""
        terms = (
            term if term.relationship is None else term.normalised(products(term) or term.relationship)
            for term in self.random
        )
        return replace(self, random=tuple(terms))

    def with_relationships(self, relationships: Mapping[str, Relationship]) -> "MixedModel":
        """The model with other relationships for these terms."""
        return with_relationships([self], relationships)[0]


def with_relationships(
    models: Sequence[MixedModel], relationships: Mapping[str, Relationship]
) -> list[MixedModel]:
    """The models with other relationships for these terms, whose effects they share and so form once."""
    effects = {
        term.name: replace(term.random_effect, relationship=relationships[term.name], shared={})
        for term in models[0].random
        if term.name in relationships
    }

    def moved(term: ScaledTerm) -> ScaledTerm:
        effect = effects.get(term.name)
        return replace(term, effect=effect, relationship=effect.relationship) if effect else term

    return still_alike(models, lambda model: replace(model, random=tuple(map(moved, model.random))))


def still_alike(models: Sequence[MixedModel], change: Callable[[MixedModel], MixedModel]) -> list[MixedModel]:
    """The models after one change. Those that were alike are so again, and share nothing from before."""
    counts = Counter(id(model.shared) for model in models)
    shared: dict[int, dict[object, Any]] = {key: {} for key in counts}
    keys = (id(model.shared) for model in models)
    return [
        replace(change(model), alike=counts[key], shared=shared[key])
        for model, key in zip(models, keys, strict=True)
    ]


def independent_covariance(matrices: Sequence[tuple[ScaledTerm, Floats]], size: int) -> Matrix:
    """The sparse part of V that comes from those of these terms whose levels are independent."""
    total = sparse.csr_array((size, size))
    for term, s in matrices:
        if term.relationship is None:
            total += term.incidence @ sparse.kron(s, sparse.eye_array(term.levels), "csr") @ term.incidence.T
    return total
