"""The memory and time that a job takes.

Memory is in bytes. Time is in seconds of one core, from counts of operations and the rates of the machine
that docs/reference/speed.md names.
"""

from dataclasses import dataclass, replace

from gpkit.runtime.budget import current, fits_in_memory, size_text

CALLS_READ = 5e8  # calls that are read in a second, with quality control
TABLE_PRODUCTS = 6e11  # multiplications a second, in a block of G
DENSE_PRODUCTS = 5e10  # multiplications a second, by BLAS in float64 and in a factorisation
VECTOR_CALLS = 3e9  # calls a second, in a product of G with up to 16 vectors
ENTRIES = 2e8  # entries a second, in a pass of numpy over a large matrix
SERIAL_SHARE = 0.25  # This share of a job's time does not shrink with more threads.
CARD_SHARE = 0.6  # the share of a card's highest rate of multiplications that a whole fit reaches
CARD_LIBRARY_BYTES = 2**30  # what CuPy and CUDA take of the processor's memory
CARD_BLOCK_BYTES = 6 * 2**30  # what the temporary blocks of a large job take on a card
CARD_BYTES = 5e9  # bytes a second, to and from a card


def wall_seconds(seconds: float) -> float:
    """The wall time that `seconds` of one core's work take on the run's threads, by Amdahl's law."""
    return seconds * (SERIAL_SHARE + (1 - SERIAL_SHARE) / current().threads)


def core_seconds(wall: float) -> float:
    """The seconds of one core that the run's threads do in this time."""
    return wall / wall_seconds(1)


@dataclass(frozen=True)
class Cost:
    memory: float = 0
    seconds: float = 0
    obstacle: str = ""  # why the job cannot be done this way at all
    kept: float = 0  # the part of the memory that the job's results hold afterwards
    card_memory: float = 0  # what the job takes on a graphics card, if it runs there

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.memory + other.memory,
            self.seconds + other.seconds,
            self.obstacle or other.obstacle,
            self.kept + other.kept,
            max(self.card_memory, other.card_memory),
        )

    def then(self, later: "Cost") -> "Cost":
        """The cost of this step and a later one, before which this step's memory is freed."""
        return replace(self + later, memory=max(self.memory, later.memory))

    @property
    def possible(self) -> bool:
        return not self.obstacle and fits_in_memory(self.memory)


@dataclass(frozen=True)
class Capacity:
    """A graphics card's free memory and speed."""

    name: str
    memory: float  # the bytes that are free
    products: float  # multiplications a second in float64, at best

    def running(self, whole: Cost, staying: Cost) -> Cost:
        """A job's cost on this card, from its `whole` cost on the CPU and the part `staying` there."""
        moved = max(whole.seconds - staying.seconds, 0) * DENSE_PRODUCTS / (CARD_SHARE * self.products)
        seconds = staying.seconds + core_seconds(moved + whole.kept / CARD_BYTES)
        needed = whole.memory + min(CARD_BLOCK_BYTES, 2**29 + 2 * whole.memory)
        lack = f"needs {size_text(needed)} on the {self.name}, which has {size_text(self.memory)} free"
        return Cost(staying.memory + CARD_LIBRARY_BYTES, seconds, lack * (needed > self.memory), 0, needed)


H100 = Capacity("NVIDIA H100", 78 * 2**30, 1.67e13)
