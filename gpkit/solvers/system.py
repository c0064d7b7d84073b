"""What every solver shares: estimating the variances or taking them as given, and the outcome of that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.model.variances import Component, Structural
from gpkit.numerics.arrays import Flags, Floats
from gpkit.runtime.budget import one_thread
from gpkit.runtime.errors import ConvergenceError, InputError
from gpkit.runtime.progress import step
from gpkit.solvers import reml
from gpkit.solvers.cone import Cone, WithFree

SMALL = 1200  # rows, up to which an evaluation costs next to nothing
THREADED_ROWS = 800
TOLERANCE = 3e-6  # in standard errors
LARGE_TOLERANCE = 2e-3
ROUGH_TOLERANCE = 2e-2
SINGLE_RANGE = 30  # of V's diagonal over the residual variance, within which float32 serves

Lookup = Callable[[Sequence[Component]], Floats]


@dataclass(frozen=True)
class Method:
    given: Lookup | None = None  # variances, in place of REML
    start: Lookup | None = None  # those of a fit much like this one, which shows that they can be estimated
    iterations: int = 200
    held_bytes: int = 0  # by the genotypes or the stored matrix
    needed_bytes: int = 0  # by the whole fit, as far as the planner can tell
    reliabilities: bool = True
    gxe: str | None = None
    rough: bool = False  # only the likelihood will be used or, at given variances, only the values


class Evaluated(Protocol):
    @property
    def variances(self) -> Floats: ...

    @property
    def point(self) -> reml.Point: ...


State = TypeVar("State", bound=Evaluated)


@dataclass(frozen=True)
class Outcome:
    """In the problem's units."""

    solved_at: Floats
    estimates: Floats  # with zeros for the floors
    covariance: Floats
    boundary: Flags
    iterations: int | None
    structure: tuple[Structural, ...] = ()
    identified: int | None = None


class Structure(Protocol):
    """Fewer parameters, of which the variances and covariances are functions."""

    @property
    def cone(self) -> WithFree: ...

    def near(self, variances: Floats) -> Floats: ...

    def expanded(self, parameters: Floats) -> Floats: ...

    def point(self, parameters: Floats, whole: reml.Point) -> reml.Point: ...

    def outcome(self, best: reml.Optimum) -> Outcome: ...


class System(ABC, Generic[State]):
    """Only the latest factorisation is kept, since each is as large as V."""

    def __init__(self, cone: Cone, rows: int, cheap: bool, structure: Structure | None = None) -> None:
        self.cone, self.rows, self.cheap, self.structure = cone, rows, cheap, structure
        self._latest: State | None = None

    @abstractmethod
    def factored(self, variances: Floats) -> State: ...

    @abstractmethod
    def starts(self, hint: Floats | None) -> list[Floats]: ...

    def at(self, variances: Floats) -> State:
        if self._latest is None or not np.array_equal(self._latest.variances, variances):
            self._latest = None
            self._latest = self.factored(variances)
        return self._latest

    def at_structure(self, parameters: Floats) -> State:
        assert self.structure
        return self.at(self.structure.expanded(parameters))

    def settle(self, method: Method, problem_units: Callable[[Lookup], Floats]) -> Outcome:
        if method.given:
            return taken(self.cone, problem_units(method.given))
        best = self._estimate(method, problem_units(method.start) if method.start else None)
        if self.structure:
            return self.structure.outcome(best)
        estimates, boundary = self.cone.reported(best.point.variances)
        return Outcome(best.point.variances, estimates, best.covariance(self.cone), boundary, best.iterations)

    def _estimate(self, method: Method, hint: Floats | None) -> reml.Optimum:
        tolerance = TOLERANCE if self.cheap else ROUGH_TOLERANCE if method.rough else LARGE_TOLERANCE
        noise = (1e-10 if self.cheap else 2e-7) * (self.rows + 1000)
        structure = self.structure
        search = reml.Search(structure.cone if structure else self.cone, tolerance, noise, method.iterations)
        with step("REML") as advance, one_thread() if self.rows < THREADED_ROWS else nullcontext():

            def evaluate(parameters: Floats) -> reml.Point:
                advance()
                if structure:
                    return structure.point(parameters, self.at_structure(parameters).point)
                return self.at(parameters).point

            starts = map(structure.near, self.starts(hint)) if structure else self.starts(hint)
            optima = [reml.minimise(evaluate, start, search) for start in starts]
        lowest = min(own.point.minus2logl for own in optima)
        return next(own for own in optima if own.point.minus2logl <= lowest + noise)


def taken(cone: Cone, given: Floats) -> Outcome:
    return Outcome(
        cone.raised(given), given, np.full((len(given),) * 2, np.nan), cone.reported(given)[1], None
    )


def small(rough: bool) -> int:
    """A search over theta fits a dozen times, so that it turns to the way of large problems sooner."""
    return SMALL * 2 // 3 if rough else SMALL


@contextmanager
def explained_for(names: str) -> Iterator[None]:
    try:
        yield
    except ConvergenceError as error:
        raise ConvergenceError(
            f"{names}: {error}. Raise --max-iterations, simplify the model, or give --variances."
        ) from None
    except LinAlgError:
        raise InputError(
            f"The covariance of the records of {names} is not positive definite: the residual variance is "
            "too small for the negative eigenvalues of the relationship matrix."
        ) from None
