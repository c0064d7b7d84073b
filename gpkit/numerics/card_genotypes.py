"""Genotypes on a graphics card. The packed calls go there once, and are unpacked block by block."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from gpkit.numerics import card
from gpkit.numerics.arrays import Array, Floats, Integers
from gpkit.numerics.card import Card, Coding
from gpkit.numerics.packed import Calls
from gpkit.runtime.budget import spans

if TYPE_CHECKING:
    from gpkit.numerics.coded import Coded

BLOCK_ANIMALS = 2**15
COUNT_ENTRIES = 2**30  # the entries of a block of counts, at a byte each
ALIGNMENT = 16  # the sides of an integer product are multiples of this


def _located(calls: Calls) -> tuple[Array, Integers]:
    """The packed calls on the card, and each animal's place in them."""
    if "_on_card" not in vars(calls):
        vars(calls)["_on_card"] = card.placed(np.ascontiguousarray(calls.packed)), np.arange(calls.animals)
    return vars(calls)["_on_card"]


def share(calls: Calls, selection: Calls, animals: Integers | slice) -> None:
    """Let a selection of animals read the copy that all the calls have on the card."""
    packed, places = _located(calls)
    vars(selection)["_on_card"] = packed, places[animals]


class CardGenotypes:
    """The blocks of a coded matrix."""

    def __init__(self, coded: "Coded", device: Card) -> None:
        self.device, self.animals, self.markers = device, coded.animals, coded.markers
        self.packed, places = _located(coded.calls)
        present, group = np.unique(coded.group, return_inverse=True)
        self.places, self.group = (self._uploaded(column, np.int64) for column in (places, group))
        values = np.tile([0.0, 1.0, 2.0], (self.markers, 1)) if coded.values is None else coded.values
        tables = values, coded.fill[present], coded.centre[present]
        self.centred = Coding(*(self._uploaded(table, np.float64) for table in tables))

    def _uploaded(self, array: Array, kind: type) -> Array:
        return self.device.upload(np.ascontiguousarray(array, kind))

    @cached_property
    def filled(self) -> Coding:
        return self.centred._replace(centre=self.device.zeros(self.centred.centre.shape, np.float64))

    def block(self, markers: slice, animals: slice, coding: Coding, kind: type = np.float64) -> Floats:
        """The values of some calls, as markers x animals."""
        rows, places = range(self.markers)[markers], self.places[animals]
        out = self.device.zeros((len(rows), len(places)), kind)
        self.device.decode(self.packed, places, self.group[animals], coding, rows.start, out)
        return out

    def _filled_blocks(self) -> Iterator[tuple[slice, slice, Floats]]:
        height = card.BLOCK_ENTRIES // max(min(self.animals, BLOCK_ANIMALS), 1)
        for markers, animals in product(spans(self.markers, height), spans(self.animals, BLOCK_ANIMALS)):
            yield markers, animals, self.block(markers, animals, self.filled)

    def row_products(self, vectors: Floats, with_squares: bool) -> tuple[Floats, Floats]:
        """F @ vectors, and each animal's sum of squares of F if that is wanted."""
        right = self._uploaded(vectors, np.float64)
        products = self.device.zeros((self.animals, vectors.shape[1]), np.float64)
        squares = self.device.zeros((self.animals,), np.float64)
        for markers, animals, block in self._filled_blocks():
            products[animals] += block.T @ right[markers]
            if with_squares:
                squares[animals] += self._uploaded(np.ones(len(block)), np.float64) @ np.square(
                    block, out=block
                )
        return card.fetched(products), card.fetched(squares)

    def column_products(self, vectors: Floats) -> Floats:
        """F' @ vectors"""
        right = self._uploaded(vectors, np.float64)
        products = self.device.zeros((self.markers, vectors.shape[1]), np.float64)
        for markers, animals, block in self._filled_blocks():
            products[markers] += block @ right[animals]
        return card.fetched(products)

    def counts(self, members: Integers, with_gaps: bool) -> Iterator[tuple[Integers, Integers | None]]:
        """For bands of the members, their counts with 0 for no call, and the indicators of no call.

        Both are markers x animals in int8, padded with zeros.
        """
        zeros = self.filled.centre
        of_counts = Coding(self.centred.values, zeros, zeros)
        of_gaps = Coding(0 * self.centred.values, zeros + 1, zeros)

        def unpacked(animals: Integers, coding: Coding) -> Integers:
            out = self.device.zeros((_aligned(self.markers), _aligned(len(animals))), np.int8)
            inner = out[: self.markers, : len(animals)]
            self.device.decode(self.packed, self.places[animals], self.group[animals], coding, 0, inner)
            return out

        for span in spans(len(members), _aligned(COUNT_ENTRIES // self.markers)):
            animals = self._uploaded(members[span], np.int64)
            yield unpacked(animals, of_counts), unpacked(animals, of_gaps) if with_gaps else None


def add_half_products(
    half: Floats, left: Integers, right: Integers, of_rows: Floats | None, of_columns: Floats | None
) -> None:
    """Add diag(of_rows) left right' diag(of_columns). Of a symmetric product, the lower half is added."""
    device = card.holder(half)
    assert device
    row_scale, column_scale = (None if by is None else device.upload(by) for by in (of_rows, of_columns))
    for rows in spans(len(half), card.TILE):
        width = rows.stop if left is right else len(half)
        padded = device.count_products(left[rows.start : _aligned(rows.stop)], right[: _aligned(width)])
        sums: Array = padded[: rows.stop - rows.start, :width]
        block: Floats = sums.astype(float) if row_scale is None else sums * row_scale[rows, None]
        if column_scale is not None:
            block *= column_scale[:width]
        if left is right:
            block[:, rows] /= 2
        half[rows, :width] += block


def _aligned(length: int) -> int:
    return -(-max(length, 1) // ALIGNMENT) * ALIGNMENT
