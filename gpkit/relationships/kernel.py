"""A kernel among the base animals, double-centred within their populations.

With m_g(i) the mean of K(i, .) over population g, and animals i in a and j in b,

    centred K(i, j) = K(i, j) - m_b(i) - m_a(j) + the mean of m_b over a
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from gpkit.numerics import card, dense, manhattan
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.forms import FORMS, MANHATTAN, Shape
from gpkit.relationships.frozen_kernel import FrozenKernel, averaging
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.geometry import Geometry, has_few_features, leading_components
from gpkit.relationships.interface import Relationship, ThetaSearch
from gpkit.relationships.stored import Stored, is_covariance
from gpkit.runtime.budget import current
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.runtime.errors import InputError, some

if TYPE_CHECKING:
    from gpkit.relationships.relations import Relations

BAND_ENTRIES = 2**16
ROUNDING = 1e-4  # a negative eigenvalue below this share of the mean diagonal is taken for rounding
FEWEST_BANDED = 3000  # a kernel of fewer animals always has its whole matrices
FIT_BYTES = 26  # for each pair of animals, what K and a fit of all of them take beside the measure


def halves(means: Floats, group: Integers) -> Floats:
    """The h with centred K(i, j) = K(i, j) - h_b(i) - h_a(j), from each base animal's m."""
    return means - (averaging(group, means.shape[1]).T @ means)[group] / 2


def centred_matrix(
    measured: Floats, group: Integers, count: int, form: str, shape: Shape
) -> tuple[Floats, Floats]:
    """K among base animals that are in `count` groups, and each one's m."""
    out = np.empty_like(measured)
    weights = averaging(group, count)
    means = np.empty(weights.shape)

    def evaluate(rows: slice) -> None:
        out[rows] = band = FORMS[form].values(measured[rows], shape)
        means[rows] = dense.times(band, weights)

    card.by_bands(out, evaluate, BAND_ENTRIES // len(out))
    half = card.beside(out, halves(means, group))
    across, groups = half.T.copy(), card.beside(out, group)

    def centre(rows: slice) -> None:
        out[rows] -= half[rows].take(groups, axis=1) + across[groups[rows]]

    card.by_bands(out, centre, BAND_ENTRIES // len(out))
    return out, means


@dataclass(frozen=True, eq=False)
class Measure:
    """A kernel's products or distances among some base animals. They are found when they are first read."""

    find: Callable[[], tuple[Geometry, Floats]]
    anchors: Genomic
    group: Integers
    cost: Cost  # of finding the products or distances, with all that is held beside them

    @cached_property
    def found(self) -> tuple[Geometry, Floats]:
        return self.find()


@dataclass(frozen=True, eq=False)
class Kernel(Relationship):
    """A reproducing kernel on the markers (Gianola and van Kaam 2008), among some base animals."""

    measure: Measure
    form: str
    shape: Shape
    pca: float | None
    levels: Integers  # each level's place among the base animals
    _centred: list[tuple[Floats, Floats]] = field(default_factory=list, repr=False)  # shared by selections

    @property
    def name(self) -> str:
        settings = [name for name in FORMS[self.form].settings if name != "theta"]
        parts = [self.form, *(f"{name}={getattr(self.shape, name):g}" for name in settings)]
        if self.pca:
            parts.append(f"pca={self.pca:g}")
        return ",".join(parts)

    def __len__(self) -> int:
        return len(self.levels)

    def select(self, levels: Integers) -> "Kernel":
        return replace(self, levels=self.levels[levels])

    def _matrix_and_means(self) -> tuple[Floats, Floats]:
        """K among all base animals, and each one's m. They are found when they are first read."""
        if not self._centred:
            self._centred.append(self._evaluated(self.shape))
        return self._centred[0]

    def _means(self) -> Floats:
        return self._matrix_and_means()[1]

    @property
    def _stored(self) -> Stored:
        return Stored(self._matrix_and_means()[0], self.levels, self.measure.group)

    def _evaluated(self, shape: Shape) -> tuple[Floats, Floats]:
        measure = self.measure
        return centred_matrix(
            measure.found[1], measure.group, len(measure.anchors.base.fill), self.form, shape
        )

    def matrix(self) -> Floats:
        return self._stored.matrix()

    def cross(self, other: "Kernel") -> Floats:
        return self._stored.cross(other._stored)

    def placed_matrix(self) -> Floats:
        return self._stored.placed_matrix()

    def placed_cross(self, other: "Kernel") -> Floats:
        return self._stored.placed_cross(other._stored)

    @property
    def made_on_card(self) -> bool:
        return self.measure.anchors.made_on_card and FORMS[self.form].measure != MANHATTAN

    def diagonal(self) -> Floats:
        return self._stored.diagonal()

    def populations(self) -> Integers:
        return self.measure.group[self.levels]

    def times(self, vectors: Floats) -> Floats:
        return self._stored.times(vectors)

    def preparation(self) -> Cost:
        count = len(self.measure.group)
        return self.measure.cost + Cost(8 * count**2, 3 * count**2 / ENTRIES)

    def marker_effects(self, weights: Floats) -> Floats | None:
        slope = FORMS[self.form].slope
        if not slope:
            return None
        geometry = self.measure.found[0]
        anchors = geometry.anchors
        spread = np.zeros((len(anchors), weights.shape[1]))
        spread[self.levels] = weights
        if components := geometry.components:
            spread = components.projection @ (components.scores.T @ spread)
        effects = anchors.marker_effects(spread)
        return (
            None if effects is None else slope(anchors.divisor, self.shape.theta) * anchors.divisor * effects
        )

    @property
    def theta(self) -> float | None:
        return self.shape.theta

    @property
    def lacks_theta(self) -> bool:
        return self.shape.theta is None and "theta" in FORMS[self.form].settings

    def theta_search(self) -> ThetaSearch:
        theta_for = FORMS[self.form].theta_for
        if not theta_for:
            return super().theta_search()
        typical = float(self.measure.found[1].mean()) or 1.0

        def theta_at(narrowness: float) -> float:
            return float(f"{theta_for(typical / narrowness):.12g}")  # as the tables will hold it

        return ThetaSearch(theta_at, self.is_valid, FORMS[self.form].limit)

    @property
    def valid_at_any_theta(self) -> bool:
        return FORMS[self.form].always_valid

    def is_valid(self, theta: float) -> bool:
        shape = replace(self.shape, theta=theta)
        return self.valid_at_any_theta or is_covariance(self._evaluated(shape)[0], ROUNDING)

    def at(self, theta: float) -> "Kernel":
        return replace(self, shape=replace(self.shape, theta=theta), _centred=[])

    def rebased(self, levels: Integers) -> "Kernel":
        kept, whole = self.levels[levels], self.measure
        measure = Measure(
            lambda: (whole.found[0], dense.submatrix(whole.found[1], kept, kept)),
            whole.anchors,
            whole.group[kept],
            Cost(whole.cost.memory + 8 * len(kept) ** 2),
        )
        return replace(self, measure=measure, levels=np.arange(len(kept)), _centred=[])

    def for_storage(self) -> FrozenKernel:
        geometry = self.measure.found[0]
        return FrozenKernel(geometry, self.form, self.shape, self._means(), geometry.anchors, self.levels)


def kernel(
    relations: "Relations",
    form: str,
    theta: float | None = None,
    degree: int = 2,
    coef0: float = 1.0,
    pca: float | None = None,
    weights: Floats | None = None,
) -> Kernel:
    """A kernel among the run's genotyped animals. With `pca`, it is on their leading components."""
    genotypes = relations.genotypes("A kernel")
    if genotypes.base.kind != "vanraden":
        raise InputError("Kernel models need --geno, and the default --kind.")
    if FORMS[form].measure == MANHATTAN and weights is not None and np.ptp(weights[weights > 0]):
        raise InputError("The laplacian kernel takes a set of markers, but no weights.")
    if FORMS[form].measure == MANHATTAN and not genotypes.coded.calls.complete:
        # In this distance, filled calls are near each other and far from all real ones.
        called = genotypes.coded.markers - genotypes.coded.calls.missing_per_animal()
        if len(poor := np.flatnonzero(2 * called < called.max())):
            raise InputError(
                f"The laplacian kernel would overstate the reliabilities of {some(relations.ids[poor])}, "
                "which lack over half of the calls. Impute them, or give --sample-call-rate 0.5."
            )
    if "theta" in FORMS[form].settings and not FORMS[form].theta_for:  # only variance times theta counts
        theta = theta or 1.0
    anchors = genotypes.recoded(genotypes.base.kind, weights).on_one_centre()
    shape, group, count = Shape(theta, int(degree), coef0), anchors.coded.group, len(anchors)
    decomposing = 5 * min(count, anchors.feature_count) ** 3 / DENSE_PRODUCTS if pca else 0
    cost = Cost((32 if pca else 16) * count**2, decomposing) + anchors.cost(count, count // 2)
    is_large = count >= FEWEST_BANDED and cost.memory + FIT_BYTES * count**2 > current().memory / 2
    if is_large and FORMS[form].always_valid and (not pca or has_few_features(anchors)):
        from gpkit.relationships.banded_kernel import BandedKernel

        entries, width = count * anchors.feature_count * bool(pca), anchors.feature_count
        cost = Cost(32 * entries, decomposing + 2.5 * entries * width / DENSE_PRODUCTS)
        measure = Measure(partial(_geometry_alone, anchors, pca), anchors, group, cost)
        return BandedKernel(measure, form, shape, pca, np.arange(count))
    shared = relations.kernel_products if weights is None else {}
    measure = Measure(partial(_measured, anchors, FORMS[form].measure, pca, shared), anchors, group, cost)
    built = Kernel(measure, form, shape, pca, np.arange(count))
    if theta and not built.is_valid(theta):
        raise InputError(
            f"With theta {theta:g}, the {form} kernel has negative eigenvalues for these individuals. "
            "Raise --theta, or let gpkit estimate it."
        )
    return built


def _geometry_alone(anchors: Genomic, pca: float | None) -> tuple[Geometry, Floats]:
    components = leading_components(anchors, None, pca) if pca else None
    squares = dense.column_squares(components.scores.T) if components else anchors.diagonal()
    return Geometry(anchors, squares, components), np.zeros((0, 0))


def _measured(
    anchors: Genomic, measure: str, pca: float | None, shared: dict[float | None, tuple[Geometry, Floats]]
) -> tuple[Geometry, Floats]:
    """A measure among the anchors. `shared` keeps G and its components for the run's other kernels."""
    if measure == MANHATTAN:
        distances = manhattan.distances(anchors.coded)
        np.fill_diagonal(distances, 0)
        return Geometry(anchors, anchors.diagonal()), card.placed(distances)
    if None not in shared:
        g = anchors.placed_matrix()
        shared[None] = Geometry(anchors, dense.diagonal(g)), g
    if pca not in shared and pca:
        components = leading_components(anchors, shared[None][1], pca)
        products = dense.gram(card.placed(components.scores).T)
        shared[pca] = Geometry(anchors, dense.diagonal(products), components), products
    geometry, products = shared[pca]
    return geometry, geometry.from_products(products, geometry.squares, measure)
