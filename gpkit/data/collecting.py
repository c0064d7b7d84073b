"""Gathering genotypes as they are read, at two bits each for as long as all are whole numbers."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from gpkit.numerics.arrays import Array, Bytes
from gpkit.numerics.dosages import Dosages
from gpkit.numerics.packed import Calls, codes_of_counts
from gpkit.runtime.budget import in_parallel, require_memory, spans
from gpkit.runtime.errors import InputError

MOST_ANIMALS = 10_000_000
MOST_MARKERS = 50_000_000
LABEL_BYTES = 300  # of memory, for the names of one marker or animal
BLOCK_CALLS = 2**18
CHECK_BYTES = 2**24


def check_size(source: str, markers: int, animals: int, genotype_bytes: int = 0) -> None:
    for count, most, what in ((animals, MOST_ANIMALS, "animals"), (markers, MOST_MARKERS, "markers")):
        if not count:
            raise InputError(f"{source} has no {what}.")
        if count > most:
            raise InputError(f"{source} has over {most:,} {what}, which is the limit. Give a part of them.")
    # Selecting animals or markers makes a copy.
    require_memory(2 * genotype_bytes + LABEL_BYTES * (markers + animals), f"Reading {source}")


def in_blocks(rows: Iterable[Array]) -> Iterator[Array]:
    """Rows of one length, a multiple of four at a time."""
    rows = iter(rows)
    for first in rows:
        count = 4 * min(max(BLOCK_CALLS // (4 * len(first) + 1), 1), 1024)
        yield np.array(list(chain([first], islice(rows, count - 1))))


def collected(source: str, blocks: Iterable[Array], by_animal: bool = False) -> Calls:
    """From blocks of 0 to 2 and MISSING, with a marker in each row; or with animals, in fours."""
    store, whole = bytearray(), True  # a bytearray grows without a second copy
    rows = width = checked = 0
    for block in blocks:
        width = block.shape[1]
        counts = block.astype(np.uint8, copy=False)
        if whole and block.dtype.kind == "f" and not np.array_equal(counts, block):
            _check(source, rows + 1, width, 4 * rows * width, by_animal)
            store, whole = _as_dosages(store, rows, width, by_animal), False
        if not whole:
            store += np.ascontiguousarray(block, np.float32).data
        else:
            store += (_packed_down(counts) if by_animal else Calls.from_counts(counts).packed).data
        rows += len(block)
        if len(store) + LABEL_BYTES * rows > checked + CHECK_BYTES:
            checked = len(store) + LABEL_BYTES * rows
            _check(source, rows, width, len(store), by_animal)
    if not rows * width:
        raise InputError(f"{source} has no genotypes.")
    return _calls(store, rows, width, by_animal, whole)


def _check(source: str, rows: int, width: int, size: int, by_animal: bool) -> None:
    markers, animals = (width, rows) if by_animal else (rows, width)
    check_size(source, markers, animals, size)


def _calls(store: bytearray, rows: int, width: int, by_animal: bool, whole: bool) -> Calls:
    kind, values = (Calls, np.frombuffer(store, np.uint8)) if whole else (Dosages, np.frombuffer(store, "f4"))
    if by_animal:
        return kind(_transposed(values.reshape(-1, width)), rows)
    return kind(values.reshape(rows, -1), width)


def _as_dosages(store: bytearray, rows: int, width: int, by_animal: bool) -> bytearray:
    if not rows:
        return store
    counts = _calls(store, rows, width, by_animal, whole=True).unpack()
    return bytearray(np.ascontiguousarray(counts.T if by_animal else counts, np.float32).data)


def _packed_down(counts: Bytes) -> Bytes:
    """Four rows to a row of bytes."""
    packed = counts[::4].copy()
    for place in (1, 2, 3):
        packed[: len(counts[place::4])] |= counts[place::4] * np.uint8(4**place)
    return codes_of_counts(packed)


def _transposed(values: Array) -> Array:
    out = np.empty(values.shape[::-1], values.dtype)

    def copy(columns: slice) -> None:
        for rows in spans(len(values), 256):  # tiles stay in the cache
            out[columns, rows] = values[rows, columns].T

    in_parallel(copy, spans(len(out), 1024))
    return out
