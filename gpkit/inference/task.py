"""What a solver is asked to do with a model."""

from collections.abc import Callable
from dataclasses import dataclass

from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats, Integers
from gpkit.runtime.costs import Capacity

Lookup = Callable[[ScaledTerm], Floats]  # a term's variances and covariances, in the user's units

SMALL = 1200  # up to so many rows, an evaluation of the likelihood costs next to nothing


@dataclass(frozen=True)
class Task:
    given: Lookup | None = None  # variances, in place of REML
    start: Lookup | None = None  # the variances of a like fit, which shows that they can be estimated
    iterations: int = 200
    chains: int = 4  # of a Gibbs sampler
    sweeps: int = 20_000  # the most sweeps that each chain may take
    reliabilities: bool = True  # they bring the standard errors of all effects, and what predict needs
    rough: bool = False  # only the likelihood will be used or, at given variances, only the values
    for_fold: bool = False  # only the values and the variances will be used, without their errors
    leave_one_out: bool = False  # each recorded individual's value without its own records is wanted too
    projection: bool = False  # the Solution keeps P, for a scan
    solver: str = "auto"  # as --solver has it
    rounds: int = 1  # the number of fits like this one, as in a validation or a search for theta
    sharing: int = 1  # the fits that share its relationships, and so the time of building them
    held_bytes: float = 0  # the memory that the inputs and the results of earlier fits hold
    later_seconds: float = 0  # the time of work that follows each fit, whichever the solver
    seed: int = 1
    groups: Integers | None = None  # each individual's group or -1, for the reliabilities within groups
    card: Capacity | None = None  # the graphics card that the run uses

    @property
    def values_only(self) -> bool:
        return self.for_fold or (self.rough and self.given is not None)

    def is_cheap(self, rows: int) -> bool:
        """Whether so many rows are a small problem. The limit is lower in a search, with its many fits."""
        return rows <= (SMALL * 2 // 3 if self.rough else SMALL)
