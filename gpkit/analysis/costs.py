"""What one way of doing a job takes.

Memory is in bytes. Time is in seconds of one core, from counts of operations and the rates of the machine
that docs/speed.md names.
"""

from dataclasses import dataclass

from gpkit.relationships.genomic import Genomic
from gpkit.runtime.budget import fits_in_memory

CALLS_READ = 3e8  # a second, with quality control
TABLE_PRODUCTS = 6e11  # multiplications a second, in a block of G
DENSE_PRODUCTS = 5e10  # the same by BLAS, and in a factorisation
VECTOR_CALLS = 3e9  # calls a second, in a product of G with up to 16 vectors
PEDIGREE_EQUATIONS = 1e4  # a second, for each evaluation of the likelihood


@dataclass(frozen=True)
class Route:
    solver: str
    memory: int
    seconds: float
    least_memory: int = 0  # with less, it cannot even start
    core_size: int = 0
    obstacle: str = ""  # why it cannot serve this model

    @property
    def possible(self) -> bool:
        return not self.obstacle and fits_in_memory(self.memory)


def reading_seconds(genomic: Genomic) -> float:
    return len(genomic) * genomic.feature_count / CALLS_READ


def block_seconds(genomic: Genomic, entries: float) -> float:
    calls = genomic.coded.calls
    rate = TABLE_PRODUCTS / (1 if genomic.coded.values is None else 4) if calls.whole else DENSE_PRODUCTS
    return entries * calls.markers / rate * (1 if calls.complete else 1.5)
