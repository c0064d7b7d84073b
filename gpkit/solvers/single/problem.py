"""The mixed model in the solvers' terms.

    var(y) = V = v[0] G + sum_k v[k] Z_k Z_k' + v[-1] I

Records are multiplied by the roots of their weights, G has a mean diagonal of 1, and y has a residual
standard deviation of 1, so that all variances v are near 1 whatever the trait's units.

When there are many more records than effects, `compressed` turns to an orthonormal basis of the space
that y, X and all Z span. The model keeps its form there, with a row for each marker (marker space) or
animal instead of each record. The other directions hold only residual, and are counted as `spare`.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, as_dense
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.relationships.interface import HasFeatures
from gpkit.runtime.budget import spans

RANK_TOLERANCE = 1e-12
FEATURE_ENTRIES = 2**23
FEW_COLUMNS = 64  # of effects; more are kept sparse


@dataclass(frozen=True)
class Problem:
    y: Floats  # rows x the traits that share all else
    fixed: Matrix
    factors: tuple[Matrix, ...]
    genetic: Floats  # G = loading * genetic * loading'; a vector where G is diagonal
    loading: Floats
    reach: Floats | None = None  # cov(y, u) = v[0] reach @ k; None where that is v[0] loading * k
    spare: int = 0

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.size + self.spare - self.fixed.shape[1])

    @property
    def variance_count(self) -> int:
        return len(self.factors) + 2

    def of_trait(self, trait: int) -> "Problem":
        return replace(self, y=self.y[:, [trait]])

    def genetic_times(self, vectors: Floats) -> Floats:
        if self.genetic.ndim == 1:
            return self.genetic[:, None] * vectors
        return self.loading[:, None] * (self.genetic @ (self.loading[:, None] * vectors))

    def traces(self, variances: Floats, of_inverse: list[float], fixed_part: Floats) -> Floats:
        """tr(P V_k), from tr(V^-1 V_k) for all but G. That one follows from tr(P V) = df, without P."""
        taken = [*(np.square(z.T @ fixed_part).sum() for z in self.factors), np.square(fixed_part).sum()]
        others = np.subtract(of_inverse, taken)
        others[-1] += self.spare / variances[-1]
        return np.array([(self.degrees_of_freedom - variances[1:] @ others) / variances[0], *others])

    def components_times(self, vectors: Floats) -> list[Floats]:
        """dV/dv[k] @ vectors, for each variance."""
        return [self.genetic_times(vectors), *(z @ (z.T @ vectors) for z in self.factors), vectors]


def compressed(
    y: Floats, fixed: Matrix, factors: tuple[Matrix, ...], animals: Matrix, among: HasFeatures | Floats
) -> Problem:
    """`animals` is the records' incidence, and `among` their relationship: its features or its matrix."""
    parts = [sparse.csr_array(y), fixed, *factors]
    products = _cross_products(sparse.hstack(parts, format="csr"), animals, among)
    lengths = np.sqrt(products.diagonal())
    lengths[lengths == 0] = 1
    products /= lengths
    products /= lengths[:, None]
    root, order = dense.pivoted_root(products, RANK_TOLERANCE)
    del products
    coordinates = np.empty(root.shape)
    coordinates[order] = root
    coordinates *= lengths[:, None]
    *blocks, reach = (
        block.T for block in np.split(coordinates, np.cumsum([part.shape[1] for part in parts]))
    )
    genetic = dense.gram(reach.T) if isinstance(among, HasFeatures) else reach @ among @ reach.T
    size = len(genetic)
    return Problem(blocks[0], blocks[1], tuple(blocks[2:]), genetic, np.ones(size), reach, len(y) - size)


def _cross_products(others: Matrix, animals: Matrix, among: HasFeatures | Floats) -> Floats:
    """T'T, for T = [others, animals] or, with features F, T = [others, animals F]."""
    if not isinstance(among, HasFeatures):
        every = sparse.hstack([others, animals], format="csr")
        return as_dense(every.T @ every)
    first, count = others.shape[1], animals.shape[1]
    products = np.zeros((first + among.feature_count,) * 2)
    products[:first, :first] = as_dense(others.T @ others)
    sums, roots = (animals.T @ others).tocsr(), np.sqrt((animals.T @ animals).diagonal())
    if first <= FEW_COLUMNS:
        products[:first, first:] = among.features_times(sums.toarray()).T
    else:
        for span in spans(count, max(FEATURE_ENTRIES // among.feature_count // 4, 64) * 4):
            products[:first, first:] += sums[span].T @ among.features(span)
    products[first:, first:] = among.feature_products(roots)
    products[first:, :first] = products[:first, first:].T
    return products
