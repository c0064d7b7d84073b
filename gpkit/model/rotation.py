"""Rotating a model's records into the fewer rows that compression.py has planned."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gpkit.model.compression import Compression, Stratum, compression_of, first_with_effect
from gpkit.model.design import Matrix, as_dense, incidence
from gpkit.model.mixed_model import MixedModel, Spare
from gpkit.model.terms import ScaledTerm, Slot
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Relationship
from gpkit.relationships.stored import Stored

RANK_TOLERANCE = 1e-11


def reduced(model: MixedModel, compress: bool = True) -> tuple[MixedModel, MixedModel]:
    """The model on its training levels with each K formed, and the same model after compression."""
    plan = compression_of(model) if compress else None

    def matrix(term: ScaledTerm) -> Relationship:
        if plan and term.name == plan.in_features:
            return term.random_effect.among_training
        return term.random_effect.formed

    formed = model.on_training_levels().normalised(matrix)
    if not plan:
        return formed, formed
    return formed, model.once("rotation", lambda: _Rotation(formed, plan)).applied(formed)


class TurnedStratum:
    """One stratum after its rotation: the cells' means, then the rows within cells, then y's."""

    def __init__(self, model: MixedModel, stratum: Stratum, plan: Compression) -> None:
        self.records, cell = stratum
        self.traits = stratum.traits
        self.cells = stratum.cells
        self.means: Matrix = sparse.csr_array((0, len(self.records)))  # cells x occasions; orthonormal rows
        if cell is not None:
            roots = model.roots[self.records[:, 0]]
            shares = roots / np.sqrt(np.bincount(cell, roots**2))[cell]
            self.means = incidence(cell, self.cells, shares).T.tocsr()
        # X by the trait's number, and Z by the name of a loose term and the number of its slot.
        self.columns: dict[object, Matrix] = {
            trait: model.fixed[records] for trait, records in enumerate(self.records.T)
        }
        self.features: Genomic | None = None
        for term in model.random:
            if term.name in plan.loose:
                self._add_columns(term, term.name == plan.in_features)
        every = sparse.hstack(list(self.columns.values()), format="csc")
        self.used = np.flatnonzero(np.diff(every.indptr))
        self.design = every[:, self.used].tocsr()
        self._factorise(every.shape[1])

    def _add_columns(self, term: ScaledTerm, in_features: bool) -> None:
        for index, slot in enumerate(term.slots):
            first = first_with_effect(slot, self.records)
            if in_features:
                used, place = np.unique(slot.level[first], return_inverse=True)
                self.features = term.random_effect.among_training.select(used).features
                self.animals = incidence(place, len(used), slot.loading[first])
            else:
                self.columns[term.name, index] = incidence(
                    slot.level[first], term.levels, slot.loading[first]
                )

    def _factorise(self, width: int) -> None:
        """Find the coordinates of all columns within the cells. `width` counts the unused columns too."""
        products = self._products()
        self.lengths = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
        if self.cells:
            of_cells = self.means @ self.design
            products -= as_dense(of_cells.T @ of_cells)
        products /= self.lengths
        products /= self.lengths[:, None]
        largest = products.diagonal().max(initial=0)
        if largest > RANK_TOLERANCE:
            root, self.order = dense.pivoted_root(products, RANK_TOLERANCE / largest)
        else:
            root = np.zeros((len(products), 0))
            self.order = np.arange(len(products))
        del products
        self.root = root[: root.shape[1]]
        features = len(root) - len(self.used)
        places = np.append(self.used, width + np.arange(features))
        coordinates = np.zeros((width + features, root.shape[1]))
        coordinates[places[self.order]] = root * self.lengths[self.order, None]
        ends = np.cumsum([block.shape[1] for block in self.columns.values()])
        *blocks, self.of_features = np.split(coordinates.T, ends, axis=1)
        self.within = dict(zip(self.columns, blocks, strict=True))

    def _products(self) -> Floats:
        """T'T, where T is the design and, beside it, the features of each occasion's animal."""
        first = self.design.shape[1]
        features = self.features
        size = first + (features.feature_count if features else 0)
        products = np.zeros((size, size))
        products[:first, :first] = as_dense(self.design.T @ self.design)
        if not features:
            return products
        products[:first, first:] = features.sparse_feature_sums(self.animals.T @ self.design).T
        roots = np.sqrt((self.animals.T @ self.animals).diagonal())
        products[first:, first:] = card.fetched(features.placed_feature_products(roots))
        products[first:, :first] = products[:first, first:].T
        return products

    @property
    def further(self) -> int:
        """The number of rows for the part of y that no effect explains."""
        return min(self.traits, len(self.records) - self.cells - len(self.root))

    @property
    def size(self) -> int:
        return self.cells + len(self.root) + self.further

    def turned(self, key: object) -> Matrix:
        """The new rows of a trait's X, or of the Z of a loose term's slot."""
        block = self.columns[key]
        zeros = sparse.csr_array((self.further, block.shape[1]))
        return sparse.vstack([self.means @ block, sparse.csr_array(self.within[key]), zeros])

    def coordinates(self, table: Floats) -> tuple[Floats, Floats, Floats]:
        """Rotate columns over the occasions: the cells' means, the rows within cells, and the means' rest."""
        means = self.means @ table
        rest = table - self.means.T @ means
        sums = self.design.T @ rest
        if self.features:
            sums = np.vstack([sums, self.features.feature_sums(self.animals.T @ rest)])
        within = (sums / self.lengths[:, None])[self.order[: len(self.root)]]
        if len(within):
            within = dense.solve_lower(self.root, within)
        return means, within, rest

    def on_occasions(self, rows: Floats) -> Floats:
        """Rotate back: the columns over the occasions with these means and rows within cells, and no more."""
        means, within = np.split(rows, [self.cells])
        weights = np.zeros((len(self.lengths), rows.shape[1]))
        if len(within):
            weights[self.order[: len(within)]] = dense.solve_lower(self.root, within, transposed=True)
        of_design, of_features = np.split(weights / self.lengths[:, None], [self.design.shape[1]])
        table = self.design @ of_design
        if self.features:
            table += self.animals @ self.features.coded.times(of_features) / np.sqrt(self.features.divisor)
        return table + self.means.T @ (means - self.means @ table)

    def turned_y(self, y: Floats) -> Floats:
        """The records after the rotation, as new rows x traits."""
        means, within, rest = self.coordinates(y[self.records, 0])
        values, vectors = np.linalg.eigh(rest.T @ rest - within.T @ within)
        unexplained = (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]
        return np.vstack([means, within, unexplained[: self.further]])


class _Rotation:
    """The rotation of all strata, which alike models share. The new rows go by stratum, then by trait."""

    def __init__(self, model: MixedModel, plan: Compression) -> None:
        self.plan = plan
        self.strata = [TurnedStratum(model, stratum, plan) for stratum in plan.strata]
        sizes = [stratum.size for stratum in self.strata]
        self.occasions = sum(sizes)
        spans_of_strata = zip(
            np.split(np.arange(self.occasions), np.cumsum(sizes)[:-1]), self.strata, strict=True
        )
        self.occasion = np.concatenate([np.tile(span, stratum.traits) for span, stratum in spans_of_strata])
        designs = [stratum.turned(trait) for stratum in self.strata for trait in range(stratum.traits)]
        self.fixed = sparse.vstack(designs, "csr")
        del designs
        # For each term, the fields that the rotation changes.
        self.changes = {
            term.name: self._loose(term) if term.name in plan.loose else self._by_cells(term)
            for term in model.random
        }
        for stratum in self.strata:
            del stratum.within, stratum.of_features, stratum.columns

    def _each_row(self, of_records: np.ndarray) -> np.ndarray:
        """For each new row, a value that is the same for all of a trait's records in a stratum."""
        return np.concatenate(
            [np.repeat(of_records[stratum.records[0]], stratum.size) for stratum in self.strata]
        )

    def _by_cells(self, term: ScaledTerm) -> dict[str, Any]:
        """The new slots of a term that is constant within the cells, and so enters only their means' rows."""

        def slot_of(slot: Slot) -> Slot:
            levels, loadings = [], []
            for stratum in self.strata:
                first_of_cell = stratum.means.indices[stratum.means.indptr[:-1]]
                other_rows = (0, stratum.size - stratum.cells)
                for records in stratum.records.T:
                    levels.append(np.pad(slot.level[records[first_of_cell]], other_rows))
                    loadings.append(np.pad(stratum.means @ slot.loading[records], other_rows))
            return Slot(np.concatenate(levels), self._each_row(slot.part), np.concatenate(loadings))

        return {"slots": tuple(map(slot_of, term.slots))}

    def _loose(self, term: ScaledTerm) -> dict[str, Any]:
        """The new fields of a loose term: a level for each slot and new occasion, and their dense K."""
        slots = []
        for index, slot in enumerate(term.slots):
            applies = [
                np.repeat(slot.loading[stratum.records].any(axis=0), stratum.size) for stratum in self.strata
            ]
            level = index * self.occasions + self.occasion
            slots.append(Slot(level, self._each_row(slot.part), np.concatenate(applies).astype(float)))
        in_features = term.name == self.plan.in_features
        if in_features:
            reach = np.vstack(
                [np.pad(stratum.of_features, ((0, stratum.further), (0, 0))) for stratum in self.strata]
            )
        else:
            keys = [(term.name, index) for index in range(len(slots))]
            reach = sparse.vstack([stratum.turned(key) for key in keys for stratum in self.strata]).toarray()
        if in_features or term.relationship is None:
            k = dense.gram(card.placed(reach).T)
        else:
            k = card.placed(reach @ term.relationship.times(reach.T))
        return {
            "slots": tuple(slots),
            "levels": len(k),
            "relationship": Stored(k, np.arange(len(k)), np.zeros(len(k), np.intp)),
            "reach": reach,
            "in_features": in_features,
        }

    def applied(self, model: MixedModel) -> MixedModel:
        """The model after the rotation. It may differ in y from the one that the rotation was made for."""
        part = model.residual.slots[0].part
        slot = Slot(self.occasion, self._each_row(part), np.ones(len(self.occasion)))
        spare = (
            Spare(part[stratum.records[0]], len(stratum.records) - stratum.size) for stratum in self.strata
        )
        return replace(
            model,
            y=np.concatenate([stratum.turned_y(model.y).T.ravel() for stratum in self.strata])[:, None],
            fixed=self.fixed,
            random=tuple(replace(term, **self.changes[term.name]) for term in model.random),
            residual=replace(model.residual, slots=(slot,), levels=self.occasions),
            block=self._each_row(model.block),
            spare=tuple(spare),
            strata=self.strata,
        )
