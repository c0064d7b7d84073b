"""Large matrices on a graphics card, and the ways there and back.

While a run uses a card, its square matrices and its blocks of genotypes lie there, and vectors stay with the
processor. numpy's functions and operators work on both kinds of array, but not on a mixture. So a formula is
written once, and brings its small operands `beside` the large one. Without a card, all these functions hand
their arrays back as they are.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gpkit.numerics.arrays import Array, Floats, Integers
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.costs import Capacity

Item = TypeVar("Item")
Result = TypeVar("Result")

TILE = 3072  # the rows of a tile in a factorisation
BAND_ENTRIES = 2**25  # the size of a band of rows that is worked on entry by entry
BLOCK_ENTRIES = 2**27  # the size of a block that enters a matrix product


class Coding(NamedTuple):
    """The values, fills and centres that turn calls into the entries of W, as in `Coded`."""

    values: Floats  # markers x 3
    fill: Floats  # groups x markers
    centre: Floats  # groups x markers


class Card(Protocol):
    """What a back end adds to numpy's functions. All arrays are the card's, unless a method says not."""

    capacity: Capacity
    array_type: type

    def session(self) -> AbstractContextManager[None]:
        """A context that frees the card's memory at its end, and raises CardExhausted if that runs out."""

    def zeros(self, shape: tuple[int, ...], kind: Any) -> Array: ...

    def upload(self, array: Array) -> Array: ...

    def download(self, array: Array) -> Array: ...

    def cholesky(self, matrix: Floats) -> Floats:
        """L with L L' = matrix, from its lower triangle. Raises LinAlgError."""

    def solve_lower(self, factor: Floats, right: Floats, transposed: bool) -> Floats: ...

    def eigen(self, matrix: Floats) -> tuple[Floats, Floats]: ...

    def times_sparse(self, matrix: Floats, right: Any) -> Floats:
        """matrix @ right, for a sparse matrix of scipy's."""

    def decode(
        self, packed: Array, places: Integers, group: Integers, coding: Coding, first: int, out: Array
    ) -> None:
        """Write W' into `out`, for the markers from `first` on and the animals at these `places`."""

    def count_products(self, left: Integers, right: Integers) -> Integers:
        """left @ right' in int32, from int8. The arrays' sides are multiples of 16."""


_active: ContextVar[Card | None] = ContextVar("card", default=None)
_holders: dict[type, Card] = {}


@contextmanager
def using(card: Card) -> Iterator[None]:
    """Let this thread make its large matrices on the card."""
    _holders[card.array_type] = card
    token = _active.set(card)
    try:
        with card.session():
            yield
    finally:
        _active.reset(token)


def active() -> Card | None:
    return _active.get()


def holder(array: Array) -> Card | None:
    """The card on which an array lies, if any."""
    return _holders.get(type(array))


def placed(array: Array) -> Array:
    """The array, moved to the run's graphics card if it has one."""
    card = active()
    return card.upload(array) if card and not holder(array) else array


def fetched(array: Array) -> Array:
    """The array in the processor's memory."""
    card = holder(array)
    return card.download(array) if card else array


def beside(large: Array, small: Array) -> Array:
    """The small array, moved to the device that holds the large one."""
    if not (card := holder(large)):
        return fetched(small)
    return small if holder(small) else card.upload(small)


def placed_zeros(shape: tuple[int, ...], kind: Any = np.float64) -> Array:
    return card.zeros(shape, kind) if (card := active()) else np.zeros(shape, kind)


def empty_beside(large: Array, shape: tuple[int, ...], kind: Any) -> Array:
    return card.zeros(shape, kind) if (card := holder(large)) else np.empty(shape, kind)


def bands(matrix: Array, rows: int) -> list[slice]:
    """The matrix's rows, so many at a time. A card needs far larger bands to be kept busy."""
    return spans(len(matrix), BAND_ENTRIES // max(matrix.shape[1], 1) if holder(matrix) else rows)


def each(matrix: Array, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map work on a matrix over the run's threads. A card spreads each step by itself."""
    return list(map(work, items)) if holder(matrix) else in_parallel(work, items)


def by_bands(matrix: Array, work: Callable[[slice], Result], rows: int) -> list[Result]:
    return each(matrix, work, bands(matrix, rows))
