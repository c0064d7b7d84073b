"""Compressing the records, so that a dense solver's cost follows the effects and not the rows.

Occasions with the same residual covariance form a stratum, and any rotation of a stratum leaves its residuals
as they are. So each stratum is rotated to

    a row for each cell: the weighted mean of occasions that have the same levels of the related terms
    rows for what X, the other terms and y hold within the cells, by a pivoted Cholesky factorisation
    spare rows, which hold nothing but a residual of 0 and are only counted

A term that is constant within the cells keeps its levels. Any other is "loose": it becomes a dense K among
the new rows. Without cells, and with markers in the place of individuals, this is the step from GBLUP to
SNP-BLUP. This module plans the compression, and rotation.py carries it out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm, Slot
from gpkit.numerics.arrays import Integers, codes_of
from gpkit.runtime.costs import DENSE_PRODUCTS, Cost

# A compression is worthwhile if it leaves less than this share of the rows.
WORTHWHILE_WITH_CELLS = 0.9
WORTHWHILE_WITHOUT_CELLS = 0.6


class Stratum(NamedTuple):
    """Occasions that have the same traits, and the same rows of every S."""

    records: Integers  # occasions x traits
    cell: Integers | None  # each occasion's cell

    @property
    def cells(self) -> int:
        return 0 if self.cell is None else int(self.cell.max()) + 1

    @property
    def traits(self) -> int:
        return int(self.records.shape[1])


@dataclass(frozen=True, eq=False)
class Compression:
    """The plan of a model's compression. It is found without reading any K, so that a fit can be planned."""

    strata: list[Stratum]
    loose: dict[str, int]  # the terms that become dense, with their columns
    in_features: str  # the term whose columns are markers, if any
    sizes: list[int]  # the new occasions of each stratum, at most
    widest: int  # the columns of a stratum's products

    @property
    def rows(self) -> int:
        return sum(stratum.traits * size for stratum, size in zip(self.strata, self.sizes, strict=True))

    def cost(self, model: MixedModel) -> Cost:
        """The time of the rotation, and the memory of the loose terms, which stays in use."""
        terms = [term for term in model.random if term.name in self.loose]
        sizes = [(len(term.slots) * sum(self.sizes), self.loose[term.name]) for term in terms]
        operations = len(self.strata) * self.widest**3 / 3 + sum(rows**2 * width for rows, width in sizes)
        seconds = operations / DENSE_PRODUCTS
        for term in terms:
            if term.name == self.in_features:
                effect, markers = term.random_effect, self.loose[term.name]
                seconds += 2 * effect.relationship.cost(len(effect.training), markers // 2).seconds
                seconds += markers**3 / DENSE_PRODUCTS  # pivoting is slow
        return Cost(sum(8 * rows * (rows + width) for rows, width in sizes), seconds)


def compression_of(model: MixedModel) -> Compression | None:
    """The compression that leaves the fewest rows, if any is worthwhile."""

    def best() -> Compression | None:
        strata = _strata(model)
        if not strata:
            return None
        ways = [_with_cells(model, strata), _without_cells(model, strata)]
        return min(filter(None, ways), key=lambda way: way.rows, default=None)

    return model.once("compression", best)


def occasions_of(model: MixedModel) -> list[Integers]:
    """For each pattern of responses that are recorded together, a table of occasions x their records."""
    occasion, part, _ = model.residual.slots[0]
    if model.residual.is_diagonal:
        occasion = np.arange(model.size)
    order = np.lexsort((part, occasion))
    sizes = np.bincount(occasion)
    tables = [order[sizes[occasion[order]] == size].reshape(-1, size) for size in np.unique(sizes[sizes > 0])]
    return [records for table in tables for records in _grouped(table, codes_of(part[table].T))]


def _traits_agree(slot: Slot, records: Integers) -> bool:
    """Whether, in each occasion, all traits that have this effect have the same level and loading."""
    first = first_with_effect(slot, records)
    loadings = slot.loading[records]
    same_level = (slot.level[records] == slot.level[first, None]) | (loadings == 0)
    expected = np.outer(slot.loading[first], loadings.any(axis=0))
    return bool(same_level.all()) and np.allclose(loadings, expected, rtol=1e-10, atol=0)


def first_with_effect(slot: Slot, records: Integers) -> Integers:
    """Each occasion's record of the first trait that has this effect."""
    return records[:, slot.loading[records].any(axis=0).argmax()]


def _grouped(table: Integers, codes: Integers) -> list[Integers]:
    """The table's rows, in one table for each code."""
    return np.split(table[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])


def _strata(model: MixedModel) -> list[Integers]:
    """The records of each stratum. There are no strata if traits differ in their weights or levels."""
    slots = [slot for term in model.random for slot in term.slots]
    strata = []
    for table in occasions_of(model):
        rows_of_s = [parts for slot in slots for parts in slot.part[table].T]
        strata += _grouped(table, codes_of([*model.block[table].T, *rows_of_s]))
    weights = Slot(np.zeros(model.size, np.intp), model.block, model.roots)
    agree = all(_traits_agree(slot, records) for records in strata for slot in (weights, *slots))
    return strata if agree else []


def _keys(model: MixedModel, term: ScaledTerm, records: Integers) -> Iterator[np.ndarray]:
    """The columns in which two occasions agree if they have the same effects of a term."""
    for slot in term.slots:
        first = first_with_effect(slot, records)
        yield slot.level[first]
        yield (slot.loading[first] / model.roots[records[:, 0]]).round(10)


def _with_cells(model: MixedModel, tables: list[Integers]) -> Compression | None:
    if not model.related:
        return None
    strata = [
        Stratum(records, codes_of(key for term in model.related for key in _keys(model, term, records)))
        for records in tables
    ]
    if sum(stratum.traits * stratum.cells for stratum in strata) >= model.size:
        return None
    plan = _planned(model, strata)
    return plan if plan.rows < WORTHWHILE_WITH_CELLS * model.size else None


def _without_cells(model: MixedModel, tables: list[Integers]) -> Compression | None:
    plan = _planned(model, [Stratum(records, None) for records in tables])
    return plan if plan.rows < WORTHWHILE_WITHOUT_CELLS * model.size else None


def _planned(model: MixedModel, strata: list[Stratum]) -> Compression:
    def is_constant_in_cells(term: ScaledTerm) -> bool:
        return all(
            cell is not None and codes_of([cell, *_keys(model, term, records)]).max() == cell.max()
            for records, cell in strata
        )

    loose: dict[str, int] = {}
    in_features = ""
    for term in model.random:
        if is_constant_in_cells(term):
            continue
        loose[term.name] = len(term.random_effect.training)
        features = term.random_effect.relationship.features
        is_plain_gblup = model.related == model.inherited == [term] and len(term.slots) == 1
        if features and is_plain_gblup and features.feature_count < loose[term.name]:
            loose[term.name] = features.feature_count
            in_features = term.name
    of_terms = sum(loose.get(term.name, 0) * len(term.slots) for term in model.random)
    widths = [of_terms + len(np.unique(model.fixed[records.ravel()].indices)) for records, _ in strata]
    sizes = [
        min(len(stratum.records), stratum.cells + width + stratum.traits)
        for stratum, width in zip(strata, widths, strict=True)
    ]
    return Compression(strata, loose, in_features, sizes, max(widths))
