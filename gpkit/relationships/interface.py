"""What every relationship K offers. A solver is chosen by what is on offer, never by a class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from gpkit.data.pedigree import Pedigree
from gpkit.numerics import card
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.runtime.budget import spans
from gpkit.runtime.costs import ENTRIES, Cost

if TYPE_CHECKING:
    from gpkit.relationships.base import Base
    from gpkit.relationships.genomic import Genomic
    from gpkit.relationships.metafounders import Metafounders
    from gpkit.relationships.pedigreed import Pedigreed
    from gpkit.relationships.relations import Relations

Entry = dict[str, Any]  # a relationship in a .model: JSON that names arrays
POPULATIONS_AT_ONCE = 64


class Writer(Protocol):
    def add_all(self, folder: str, named: Mapping[str, Array | None]) -> dict[str, str | None]:
        """Store the arrays, and return the name under which each is stored."""


class Reader(Protocol):
    """The arrays of a .model. It checks every shape and index, and raises ValueError if one is wrong."""

    base: "Base"

    def array(self, name: str, kind: str, *shape: int | None) -> Array: ...

    def indices(self, name: str, length: int | None, limit: int) -> Array: ...

    def relationship(self, entry: Entry) -> Any: ...


@dataclass(frozen=True)
class Theta:
    """A relationship's parameter, such as the range of a kernel."""

    value: float
    estimated: bool = False
    limit: str = ""  # what the relationship has become, if the search ended at a limit


class ThetaSearch(NamedTuple):
    """How REML searches a theta that was not given. See inference/theta.py for the narrowness."""

    theta_at: Callable[[float], float]  # the theta of a narrowness
    is_valid: Callable[[float], bool]  # whether a theta makes K positive semi-definite
    widest: str  # what K becomes as the narrowness goes to 0


class Correlation(NamedTuple):
    """The correlation between two levels whose numbers differ by 1."""

    column: str
    value: float  # a start, unless it is known
    known: bool
    signed: bool  # whether it may be negative
    step: float  # the usual distance between neighbours
    level: str = ""  # its environment, if each has a field of its own


class Relationship(ABC):
    """K among some levels. The methods that are not abstract hold for any K, or offer nothing."""

    # Dense blocks

    @property
    @abstractmethod
    def name(self) -> str:
        """K's name with its settings, so that stored variances show which K they refer to."""

    def name_in(self, level: str) -> str:
        """K's name with the settings that it has in one environment."""
        return self.name

    @abstractmethod
    def __len__(self) -> int: ...

    def __bool__(self) -> bool:
        """Always true, even for a relationship among no levels."""
        return True

    @abstractmethod
    def select(self, levels: Integers) -> Self:
        """The relationship among some of the levels."""

    @abstractmethod
    def cross(self, other: Self) -> Floats:
        """The block between these levels and another selection from the same relationship."""

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def populations(self) -> Integers:
        """The population of each level."""

    def matrix(self) -> Floats:
        """K itself."""
        return self.cross(self)

    def placed_cross(self, other: Self) -> Floats:
        """The block that `cross` gives, on the run's graphics card if it has one."""
        return card.placed(self.cross(other))

    def placed_matrix(self) -> Floats:
        """K, on the run's graphics card if it has one."""
        return card.placed(self.matrix())

    @property
    def made_on_card(self) -> bool:
        """Whether a graphics card makes its blocks, and does not merely receive them."""
        return False

    def entries(self) -> Floats:
        """The placed K in the precision in which it is held, for work that only reads its entries."""
        return self.placed_matrix()

    def formed(self) -> "Relationship":
        """This relationship with its matrix in memory, for work that reads it many times."""
        from gpkit.relationships.stored import Stored

        return Stored(self.placed_matrix(), np.arange(len(self)), self.populations(), self.name)

    @property
    def formed_entry_bytes(self) -> int:
        """The bytes of each entry of the matrix that `formed` holds."""
        return 8

    def cost(self, rows: int, columns: int) -> Cost:
        """The time and memory to make a block of this size, beside the block itself."""
        return Cost(0, rows * columns / ENTRIES)

    def preparation(self) -> Cost:
        """The cost of what is built once, before any block, and then stays in memory."""
        return Cost()

    # Products

    def times(self, vectors: Floats) -> Floats:
        """K @ vectors"""
        return self.matrix() @ vectors

    def scale(self) -> float:
        """mean(diag K) - mean(K) within populations: the variance among the levels for each unit of S."""
        group = np.unique(self.populations(), return_inverse=True)[1]
        sizes = np.bincount(group)
        of_means = 0.0
        for span in spans(len(sizes), POPULATIONS_AT_ONCE):
            members = np.equal.outer(group, np.arange(span.start, span.stop)).astype(float)
            of_means += (np.einsum("ij,ij->j", members, self.times(members)) / sizes[span]).sum()
        return float(self.diagonal().mean() - of_means / len(self))

    # What only some relationships offer

    @property
    def labels(self) -> Texts | None:
        """The names of the levels, unless the levels are the run's individuals in their order."""
        return None

    @property
    def codes(self) -> Integers | None:
        """The levels' codes, if K is 1 between levels with the same code and else 0."""
        return None

    @property
    def features(self) -> "Genomic | None":
        """The genotypes that give the markers' codes F and their products, if K = F F'."""
        return None

    @property
    def descent(self) -> "Pedigreed | None":
        """The pedigree relationship that gives K's sparse inverse, if K has one."""
        return None

    def marker_effects(self, weights: Floats) -> Floats | None:
        """The effects of one allele copy at the run's markers, if K @ weights is a sum of such effects."""
        return None

    # A parameter of its own

    @property
    def theta(self) -> float | None:
        return None

    @property
    def lacks_theta(self) -> bool:
        """Whether K has a parameter that is still to be estimated."""
        return False

    @property
    def valid_at_any_theta(self) -> bool:
        """Whether every theta makes K positive semi-definite, so that one found on some levels serves all."""
        return True

    def theta_search(self) -> ThetaSearch:
        raise NotImplementedError

    def at(self, theta: float) -> Self:
        """The relationship at another theta."""
        raise NotImplementedError

    def rebased(self, levels: Integers) -> "Relationship":
        """A selection that may be centred anew, which costs less and leaves the likelihood as it is."""
        return self.select(levels)

    # Correlations of its own, which REML estimates by their derivatives

    @property
    def correlations_to_estimate(self) -> tuple[Correlation, ...]:
        return ()

    def at_correlations(self, values: Sequence[float]) -> Self:
        return self

    def derivatives(self, values: Sequence[float]) -> list["Relationship"]:
        """dK / d rho at these values, for each column that has such correlations, and all its fields."""
        return []

    # New levels, and the .model

    @property
    def pedigree(self) -> Pedigree | None:
        """The pedigree that K rests on, if any."""
        return None

    @property
    def metafounders(self) -> "Metafounders | None":
        """The metafounders of K's pedigree, if any."""
        return None

    def for_storage(self) -> "Relationship | None":
        """What predict needs of these training levels, or None if K cannot reach new individuals."""
        return None

    def extended(self, new: "Relations") -> tuple[Self, Self]:
        """A stored relationship's view of new individuals, and of its training levels beside them."""
        raise NotImplementedError

    def described(self, writer: Writer) -> Entry:
        """The relationship as an entry of a .model, whose arrays go to the writer."""
        raise NotImplementedError

    @classmethod
    def read(cls, entry: Entry, reader: Reader) -> Self:
        """The relationship that `described` stored."""
        raise NotImplementedError
