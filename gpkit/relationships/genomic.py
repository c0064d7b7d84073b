"""The genomic relationship K = W W' / c (VanRaden 2008), from packed calls or dosages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpkit.numerics import card, dense, products
from gpkit.numerics.arrays import Array, Flags, Floats, Integers
from gpkit.numerics.coded import Coded
from gpkit.numerics.dosages import Dosages
from gpkit.numerics.packed import MISSING, Calls
from gpkit.numerics.polyploid import of_ploidy
from gpkit.relationships.base import COUNTS, Base, population_means, population_tallies
from gpkit.relationships.catalogue import DOMINANCE, KINDS
from gpkit.relationships.interface import Entry, Reader, Relationship, Writer
from gpkit.runtime import costs
from gpkit.runtime.budget import spans
from gpkit.runtime.costs import Cost
from gpkit.runtime.errors import InputError

if TYPE_CHECKING:
    from gpkit.relationships.relations import Relations

WELL_CALLED = 0.9  # an animal with this share of the most calls in its population counts as complete
NAME_BYTES = 100  # of a marker's name, position and alleles
CACHED_MARKERS = 2**13
FEW_COLUMNS = 64  # a sparse matrix with no more columns than this is multiplied as a dense one
FEWEST_HETEROZYGOTES = 0.01


@dataclass(frozen=True, eq=False)
class Genomic(Relationship):
    base: Base
    coded: Coded
    derived: bool = False  # its base is not the run's, and is stored with it

    @property
    def name(self) -> str:
        return self.base.kind if self.base.weights is None else f"{self.base.kind},weighted"

    def __len__(self) -> int:
        return self.coded.animals

    @cached_property
    def divisor(self) -> float:
        return self.base.divisor

    def select(self, levels: Integers) -> "Genomic":
        if np.array_equal(levels, np.arange(len(self))):
            return self
        return replace(self, coded=self.coded.select(levels))

    def matrix(self, precise: bool = False) -> Floats:
        return products.square(self.coded, 1 / self.divisor, precise)

    def cross(self, other: "Genomic") -> Floats:
        return card.fetched(self.placed_cross(other))

    def placed_matrix(self) -> Floats:
        return products.placed_square(self.coded, 1 / self.divisor)

    def placed_cross(self, other: "Genomic") -> Floats:
        block = products.placed_cross(self.coded, other.coded)
        block /= self.divisor
        return block

    @property
    def made_on_card(self) -> bool:
        return self.coded.calls.whole or self.coded.values is None

    def diagonal(self) -> Floats:
        return self.coded.squares() / self.divisor

    def populations(self) -> Integers:
        return self.coded.group

    def cost(self, rows: int, columns: int) -> Cost:
        calls = self.coded.calls
        rate = costs.DENSE_PRODUCTS
        if calls.whole:
            rate = costs.TABLE_PRODUCTS
            if self.coded.values is not None:
                rate /= 4
            if not calls.complete:
                rate /= 1.5
        centring = 2 * len(self.coded.centre)
        seconds = rows * columns * (calls.markers / rate + centring / costs.DENSE_PRODUCTS)
        memory = 10 * centring * (rows + columns) + 8 * min(
            (rows + columns) * calls.markers, products.DENSE_ENTRIES
        )
        if not calls.whole:
            memory += 4 * rows * columns
        elif rows * columns * calls.markers < products.KERNEL_PRODUCTS:
            memory += 16 * rows * columns  # a small block is added up from products of its own size
        return Cost(memory, seconds)

    def reading(self) -> Cost:
        """The time and memory of reading, filtering and coding the genotypes."""
        calls = self.coded.calls
        seconds = calls.animals * calls.markers / costs.CALLS_READ
        # Each population has its own means, and each animal a product with them.
        seconds += (
            len(self.coded.centre)
            * calls.markers
            * (100 / costs.ENTRIES + 4 * calls.animals / costs.DENSE_PRODUCTS)
        )
        return Cost(3 * calls.packed.nbytes + NAME_BYTES * calls.markers + self.base.held_bytes, seconds)

    def times(self, vectors: Floats) -> Floats:
        return self.coded.times(self.coded.transposed_times(vectors)) / self.divisor

    def scale(self) -> float:
        coded = self.coded
        if self.base.ploidy > 2:  # its tally is of pairs of alleles
            return super().scale()
        present = np.unique(coded.group)
        total = -float(coded.calls.rounding_variance() @ self._value_of_a_copy() ** 2)
        for group, tally in zip(present, population_tallies(coded.calls, coded.group, present), strict=True):
            size = (coded.group == group).sum()
            for span in spans(coded.markers, CACHED_MARKERS):
                counts = tally[span].T.astype(float, order="C")
                values = coded.chunk(span).values_in(group)
                deviations = values - (counts * values).sum(axis=0) / size
                total += float(np.vdot(counts * deviations, deviations))
        return total / len(self) / self.divisor

    # The features F = W / sqrt(c), with K = F F'

    @property
    def features(self) -> "Genomic":
        return self

    @property
    def feature_count(self) -> int:
        return self.coded.markers

    def placed_features(self) -> Floats:
        """F, on the run's graphics card if it has one."""
        block = self.coded.placed()
        block /= np.sqrt(self.divisor)
        return block.T

    def feature_sums(self, vectors: Floats) -> Floats:
        """F' vectors"""
        return self.coded.transposed_times(vectors) / np.sqrt(self.divisor)

    def sparse_feature_sums(self, matrix: Any) -> Floats:
        """F' matrix, for a sparse matrix."""
        if matrix.shape[1] <= FEW_COLUMNS:
            return self.feature_sums(matrix.toarray())
        matrix, sums = matrix.tocsr(), card.placed_zeros((self.feature_count, matrix.shape[1]))
        for span in products.animal_bands(self.coded):
            sums += dense.times_sparse(self.coded.select(span).placed(), matrix[span])
        return card.fetched(sums) / np.sqrt(self.divisor)

    def feature_values(self, weights: Floats) -> Floats:
        """F @ weights"""
        return self.coded.times(weights) / np.sqrt(self.divisor)

    def placed_feature_products(self, roots: Floats) -> Floats:
        """F' diag(roots²) F, on the run's graphics card if it has one."""
        return products.placed_among_markers(self.coded, roots / np.sqrt(self.divisor))

    def marker_effects(self, weights: Floats) -> Floats | None:
        return self.effects_of_features(self.feature_sums(weights))

    def effects_of_features(self, weights: Floats) -> Floats | None:
        """The effects of one allele copy that give the values F @ weights."""
        if not self.base.additive:
            return None
        return self.on_all_markers(weights * self._value_of_a_copy()[:, None] / np.sqrt(self.divisor))

    def on_all_markers(self, effects: Floats) -> Floats:
        """Effects of the markers that K uses, with zeros for the run's other markers."""
        if self.base.weights is None:
            return effects
        spread = np.zeros((len(self.base.weights), effects.shape[1]))
        spread[self.base.weights > 0] = effects
        return spread

    def score_constants(self, effects: Floats) -> Floats:
        """What each population adds to the sum of counts times effects."""
        return -(self.base.centre / self._value_of_a_copy()) @ effects

    def centred_counts(self, markers: Sequence[int]) -> Floats:
        """These markers' counts less their means in the base, as animals x markers."""
        columns = [self.coded.chunk(slice(marker, marker + 1)).dense()[0] for marker in markers]
        return np.column_stack(columns) / self._value_of_a_copy()[list(markers)]

    def mean_counts(self, marker: int) -> Floats:
        """A marker's mean count in each row of the base."""
        return self.base.centre[:, marker] / self._value_of_a_copy()[marker]

    def called(self, markers: Sequence[int]) -> Flags:
        """Which animals have a call of these markers, as animals x markers."""
        return self.coded.calls.select_markers(np.array(markers)).rounded().unpack().T != MISSING

    def correlations(self, values: Floats) -> Floats:
        """Each marker's correlation with these values of the animals, among those that have its call."""
        calls = self.coded.calls
        tally = calls.tally()[:, :MISSING]
        means = tally @ COUNTS / np.maximum(tally.sum(axis=1), 1)
        counts = Coded(calls, np.zeros(len(self), np.intp), means[None], means[None])
        deviations = values - values.mean()
        sums, lacking = (
            products.gaps_of(calls.rounded()).transposed_times(np.column_stack([deviations, deviations**2])).T
        )
        of_values = deviations @ deviations - lacking - sums**2 / np.maximum(tally.sum(axis=1), 1)
        squares = (tally * np.square(COUNTS - means[:, None])).sum(axis=1) - calls.rounding_variance()
        squares *= of_values
        return counts.transposed_times(deviations[:, None])[:, 0] / np.sqrt(np.maximum(squares, 1e-12))

    def _value_of_a_copy(self) -> Floats:
        values = self.coded.values
        return np.ones(self.coded.markers) if values is None else values[:, 1] * 2 / self.base.ploidy

    # Other codings of the same calls

    def on_base(self, base: Base) -> "Genomic":
        """The run's genotypes on a base that is derived from the run's."""
        return Genomic(base, base.coded(self.coded.calls, self.coded.group), derived=True)

    def recoded(self, kind: str, weights: Floats | None) -> "Genomic":
        """The run's genotypes with another coding, or with weights for the markers."""
        if kind == self.base.kind and weights is None:
            return self
        return self.on_base(self.base.derived(kind, weights, self.coded.calls, self.coded.group))

    def on_members(self, members: Integers) -> "Genomic":
        """The run's genotypes with the frequencies of some animals, such as one heterotic pool."""
        calls = self.coded.calls.select_animals(members)
        group = self.coded.group[members]
        frequency = np.clip(population_means(calls, group, 0, COUNTS)[-1] / 2, 1e-12, 1 - 1e-12)
        unset = replace(self.base, kind="", frequency=frequency)
        return replace(self.on_base(unset.derived(self.base.kind, None, calls, group)), derived=False)

    # The .model

    def for_storage(self) -> "Genomic":
        return self

    def extended(self, new: "Relations") -> tuple["Genomic", "Genomic"]:
        candidates = new.genotypes("This model")
        if self.derived:
            candidates = candidates.on_base(self.base)
        return candidates, self

    def described(self, writer: Writer) -> Entry:
        coded = self.coded
        base = self.base
        arrays: dict[str, Array] = {
            "calls" if coded.calls.whole else "dosages": coded.calls.packed,
            "group": coded.group,
            "centre_products": coded.centre_products,
            "squares": coded.filled_squares,
        }
        entry: Entry = {"type": "genomic", **writer.add_all("training", arrays)}
        if self.derived:
            named = {"weights": base.weights, "fill": base.fill, "centre": base.centre}
            entry["base"] = {"kind": base.kind, **writer.add_all("coding", named)}
        return entry

    @classmethod
    def read(cls, entry: Entry, reader: Reader, one_centre: bool = False) -> "Genomic":
        base = _derived_base(entry["base"], reader) if "base" in entry else reader.base
        group = reader.indices(entry["group"], None, len(base.fill))
        animals = len(group)
        markers = len(base.frequency)
        if "dosages" in entry:
            values = reader.array(entry["dosages"], "<f4", markers, animals)
            if ((values < 0) | ((values > 2) & (values != MISSING))).any():
                raise ValueError("its dosages are out of range")
            calls = of_ploidy(Dosages(values, animals), base.ploidy)
        else:
            calls = Calls(reader.array(entry["calls"], "u1", markers, -(-animals // 4)), animals)
        coded = Coded(calls.checked(), group, base.fill, base.centre, base.coding[0])
        genomic = cls(base, coded, derived="base" in entry)
        if one_centre:
            genomic = genomic.on_one_centre()
        centre_products = reader.array(entry["centre_products"], "<f8", animals, len(base.fill))
        squares = reader.array(entry["squares"], "<f8", animals)
        return replace(genomic, coded=genomic.coded.with_moments(centre_products, squares))

    def on_one_centre(self) -> "Genomic":
        """These animals centred on the mean of all populations, as kernels are built."""
        centre = np.broadcast_to(self.coded.centre[-1], self.coded.centre.shape)
        return replace(self, coded=replace(self.coded, centre=centre)) if len(centre) > 1 else self


def _derived_base(entry: Entry, reader: Reader) -> Base:
    base = reader.base
    weights = None
    if entry["weights"]:
        weights = reader.array(entry["weights"], "<f8", len(base.frequency))
    if entry["kind"] not in KINDS or (weights is not None and not (weights.min() >= 0 < weights.max())):
        raise ValueError("its coding is not valid")
    frequency = base.frequency if weights is None else base.frequency[weights > 0]
    fill, centre = (
        reader.array(entry[name], "<f8", len(base.fill), len(frequency)) for name in ("fill", "centre")
    )
    return replace(base, kind=entry["kind"], frequency=frequency, fill=fill, centre=centre, weights=weights)


def genomic(relations: "Relations", weights: Floats | None = None) -> Relationship:
    """G, or the stored matrix that stands in its place."""
    if weights is None and relations.genomic:
        return relations.genomic
    genotypes = relations.genotypes("A term on a set of markers")
    return genotypes.recoded(genotypes.base.kind, weights)


def dominance(relations: "Relations", weights: Floats | None = None) -> Genomic:
    """The relationship of dominance deviations (Vitezica et al. 2013; Endelman et al. 2018)."""
    genotypes = relations.genotypes("Dominance")
    tally = genotypes.coded.calls.tally().sum(axis=0)
    if tally[1] < FEWEST_HETEROZYGOTES * tally.sum():
        raise InputError("Dominance needs hybrids, and under 1% of these calls are heterozygous. Drop it.")
    return genotypes.recoded(DOMINANCE, weights)
