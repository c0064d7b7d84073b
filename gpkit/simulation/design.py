"""The settings and the result that all simulations share."""

from dataclasses import dataclass, field

from gpkit.data.genotypes import Genotypes
from gpkit.numerics.arrays import Array, Floats


@dataclass(frozen=True)
class Design:
    """The settings that every simulation takes, under the names of their flags."""

    animals: int
    markers: int
    chromosomes: int
    qtl: int
    h2: float
    missing_rate: float


@dataclass(frozen=True)
class Simulation:
    animals: dict[str, Array]  # id, sire, dam, sex, other attributes, and the true values
    records: dict[str, Array]
    panels: dict[str, Genotypes]  # the genotypes, by the part that their files add to the prefix
    morgans: Floats  # each marker's place on its chromosome
    further: dict[str, dict[str, Array]] = field(default_factory=dict)  # more tables, by name
