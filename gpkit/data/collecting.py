"""Gathering genotypes as they are read, at two bits each for as long as all are whole numbers."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from gpkit.numerics.arrays import Array, Bytes
from gpkit.numerics.dosages import Dosages
from gpkit.numerics.packed import Calls, codes_of_counts
from gpkit.runtime.budget import in_parallel, require_memory, spans
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import share_read

MOST_ANIMALS = 10_000_000
MOST_MARKERS = 20_000_000
LABEL_BYTES = 300  # the memory that the names of one marker or animal take
BLOCK_CALLS = 2**18
CHECK_BYTES = 2**24
BANDS = 8


def check_size(source: str, markers: int, animals: int, genotype_bytes: int = 0) -> None:
    for count, most, what in ((animals, MOST_ANIMALS, "individuals"), (markers, MOST_MARKERS, "markers")):
        if not count:
            raise InputError(f"{source} has no {what}.")
        if count > most:
            raise InputError(f"{source} has over {most:,} {what}, which is the limit. Give a part of them.")
    # Selecting animals or markers makes a copy.
    require_memory(2 * genotype_bytes + LABEL_BYTES * (markers + animals), f"Reading {source}")


def foreseen(count: int) -> int:
    """A low estimate of what a count will reach by the end of the file, so that a refusal comes early."""
    return max(count, int(0.8 * count / share_read()))


def in_blocks(rows: Iterable[Array]) -> Iterator[Array]:
    """Stack rows of one length into blocks, a multiple of four at a time."""
    rows = iter(rows)
    for first in rows:
        count = 4 * min(max(BLOCK_CALLS // (4 * len(first) + 1), 1), 1024)
        yield np.array(list(chain([first], islice(rows, count - 1))))


def collected(source: str, blocks: Iterable[Array], by_animal: bool = False) -> Calls:
    """Gather blocks of 0 to 2 and MISSING into calls.

    A row is a marker or, if `by_animal`, an animal. Blocks of animals hold a multiple of four rows.
    """
    store, checked = _ByAnimal() if by_animal else _ByMarker(), 0

    def check(rows: int, width: int, size: int) -> None:
        markers, animals = (width, foreseen(rows)) if by_animal else (foreseen(rows), width)
        check_size(source, markers, animals, foreseen(size))

    for block in blocks:
        counts = block.astype(np.uint8, copy=False)
        if store.whole and block.dtype.kind == "f" and not np.array_equal(counts, block):
            check(len(block), block.shape[1], 16 * store.size)
            store = store.as_dosages()
        store.add(counts if store.whole else block.astype(np.float32, copy=False))
        if store.size + LABEL_BYTES * store.rows > checked + CHECK_BYTES:
            checked = store.size + LABEL_BYTES * store.rows
            check(store.rows, store.width, store.size)
    if not store.size:
        raise InputError(f"{source} has no genotypes.")
    return store.calls()


class _ByMarker:
    """A store of genotypes with a row for each marker, in bytearrays, which grow without a second copy."""

    def __init__(self, whole: bool = True) -> None:
        self.whole, self.rows, self.width = whole, 0, 0
        self.bands = [bytearray()]

    @property
    def size(self) -> int:
        return sum(map(len, self.bands))

    def add(self, block: Array) -> None:
        self.rows, self.width = self.rows + len(block), block.shape[1]
        self.bands[0] += np.ascontiguousarray(Calls.from_counts(block).packed if self.whole else block).data

    def calls(self) -> Calls:
        values = np.frombuffer(self.bands.pop(), np.uint8 if self.whole else np.float32)
        return (Calls if self.whole else Dosages)(values.reshape(self.rows, -1), self.width)

    def unpacked(self) -> Bytes:
        return self.calls().unpack()

    def as_dosages(self) -> "_ByMarker":
        store = type(self)(whole=False)
        if self.size:
            store.add(self.unpacked().astype(np.float32))
        return store


class _ByAnimal(_ByMarker):
    """A store with a row for each animal, in bands of markers that are transposed and freed one by one."""

    def add(self, block: Array) -> None:
        if not self.rows:
            self.width = block.shape[1]
            self.bands = [bytearray() for _ in self._columns()]
        self.rows += len(block)
        values = _packed_down(block) if self.whole else block
        for band, columns in zip(self.bands, self._columns(), strict=True):
            band += np.ascontiguousarray(values[:, columns]).data

    def calls(self) -> Calls:
        kind, length = (np.uint8, -(-self.rows // 4)) if self.whole else (np.float32, self.rows)
        out: Array = np.empty((self.width, length), kind)
        for columns in self._columns():
            _transpose(np.frombuffer(self.bands.pop(0), kind).reshape(length, -1), out[columns])
        return (Calls if self.whole else Dosages)(out, self.rows)

    def unpacked(self) -> Bytes:
        return self.calls().unpack().T

    def _columns(self) -> list[slice]:
        return spans(self.width, -(-self.width // BANDS))


def _packed_down(counts: Bytes) -> Bytes:
    """Pack every four rows of counts into one row of bytes."""
    packed = counts[::4].copy()
    for place in (1, 2, 3):
        packed[: len(counts[place::4])] |= counts[place::4] * np.uint8(4**place)
    return codes_of_counts(packed)


def _transpose(values: Array, out: Array) -> None:
    def copy(columns: slice) -> None:
        for rows in spans(len(values), 256):  # tiles stay in the cache
            out[columns, rows] = values[rows, columns].T

    in_parallel(copy, spans(len(out), 1024))
