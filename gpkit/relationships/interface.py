"""What a relationship K between animals can offer. A solver is chosen by what is on offer."""

from typing import Protocol, Self, runtime_checkable

from gpkit.numerics.arrays import Floats, Integers


class Blocks(Protocol):
    """Enough to predict."""

    def __len__(self) -> int: ...

    def select(self, animals: Integers) -> Self:
        """The relationship among some of the animals."""

    def cross(self, other: Self) -> Floats:
        """The block between these animals and another selection on the same base."""

    def diagonal(self) -> Floats: ...


class Relationship(Blocks, Protocol):
    """Enough to fit."""

    @property
    def name(self) -> str: ...

    def matrix(self) -> Floats: ...

    def scale(self) -> float:
        """mean(diag K) - mean(K) within populations: the variance among these animals for each unit."""


@runtime_checkable
class HasFeatures(Protocol):
    """K = F F'"""

    @property
    def feature_count(self) -> int: ...

    def features(self, animals: slice) -> Floats:
        """Some rows of F."""

    def features_times(self, vectors: Floats) -> Floats:
        """F' vectors"""

    def feature_products(self, roots: Floats) -> Floats:
        """F' diag(roots²) F"""


@runtime_checkable
class HasProduct(Protocol):
    def times(self, vectors: Floats) -> Floats:
        """K @ vectors"""

    def diagonal(self) -> Floats: ...
