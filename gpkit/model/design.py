"""The design matrix X of the fixed effects.

X has full rank. Its factor columns are sparse indicators in treatment coding. Its covariates are made
orthogonal to those and to each other, so that neither their units nor their origin costs precision;
`transform` leads back to the user's columns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpkit.model.observations import Effect, Observations
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.sparse_products import narrow
from gpkit.runtime.budget import require_memory

Matrix = Any  # a numpy array or a scipy sparse array

ALIASED = 1e-10  # the share of a covariate's length that the columns before it must leave
REFERENCE = "reference"
WIDE = 400  # With more columns than this, X'X is kept sparse.


class Column(NamedTuple):
    """A level of a fixed term, as .fixed.tsv lists it."""

    term: str
    level: str
    place: int  # the level's place among the estimates, or -1
    note: str  # why it has no estimate


@dataclass(frozen=True)
class FixedDesign:
    matrix: Matrix
    factors: int  # the number of first columns, which indicate levels; the others are covariates
    columns: list[Column]
    transform: Matrix  # the user's coefficients = transform @ those of `matrix`
    log_determinant: float  # what the user's columns add to log|X' V^-1 X|

    @property
    def rank(self) -> int:
        return int(self.matrix.shape[1])


def aliased_names(columns: list[Column]) -> list[str]:
    return [f"{column.term} {column.level}".strip() for column in columns if column.note == "aliased"]


def incidence(codes: Integers, levels: int, values: Floats | None = None) -> Matrix:
    """The sparse matrix of records x levels, with one entry in each row."""
    entries = np.ones(len(codes)) if values is None else values
    return sparse.csr_array((entries, codes, np.arange(len(codes) + 1)), shape=(len(codes), levels))


def as_dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class LeastSquares:
    """Least-squares regression on the columns of a matrix of full rank."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        products = matrix.T @ matrix
        if sparse.issparse(matrix) and matrix.shape[1] > WIDE:
            self.solve, pivots = _sparse_solver(products)
        else:
            root = dense.invert_lower(dense.cholesky(np.array(as_dense(products), order="C")))
            self.solve = lambda right: root.T @ (root @ right)
            pivots = root.diagonal() ** -2
        self.log_determinant = float(np.log(pivots).sum())  # log|X'X|

    def coefficients(self, vectors: Floats) -> Floats:
        return self.solve(self.matrix.T @ vectors)

    def refined_coefficients(self, vectors: Floats) -> Floats:
        """The coefficients after a step of iterative refinement, for vectors that may be far from 0."""
        coefficients = self.coefficients(vectors)
        return coefficients + self.coefficients(vectors - self.matrix @ coefficients)

    def residuals(self, vectors: Floats) -> Floats:
        return vectors - self.matrix @ self.coefficients(vectors)


def _sparse_solver(products: Matrix) -> tuple[Callable[[Floats], Floats], Floats]:
    """A function that solves with a sparse X'X, and the pivots of its factor.

    Full columns, such as the mean's, go last. With them, the minimum degree order takes quadratic time.
    """
    from scipy.sparse.linalg import splu

    def factor(columns: Integers, order: str) -> Any:
        part = narrow(products[columns][:, columns]).T
        return splu(part, order, diag_pivot_thresh=0, options={"SymmetricMode": True})

    products = products.tocsr()
    is_full = np.diff(products.indptr) > 10 * np.sqrt(products.shape[0])
    order = np.argsort(is_full, kind="stable")
    if count := np.count_nonzero(~is_full):
        order[:count] = order[np.argsort(factor(order[:count], "MMD_AT_PLUS_A").perm_c)]
    whole, place = factor(order, "NATURAL"), np.argsort(order)
    return lambda right: whole.solve(right[order])[place], whole.U.diagonal()


def fixed_design(observations: Observations) -> FixedDesign:
    mean = Effect("mean", np.array([""], object), np.zeros(len(observations), np.intp))
    factors = [mean, *(effect for effect in observations.fixed if effect.values is None)]
    slopes = [effect for effect in observations.fixed if effect.values is not None]
    width = sum(len(effect.levels) for effect in factors + slopes)
    others = width - max(len(effect.levels) for effect in factors)
    covariates = sum(len(effect.levels) for effect in slopes)
    require_memory(32 * others**2 + 48 * len(observations) * covariates, f"{width:,} fixed effects")

    indicators, columns = _independent_levels(factors)
    size = indicators.shape[1]
    blocks = [incidence(effect.codes, len(effect.levels), effect.values).toarray() for effect in slopes]
    values = np.hstack([np.zeros((len(observations), 0)), *blocks])
    coefficients = LeastSquares(indicators).refined_coefficients(values)
    residuals = values - indicators @ coefficients
    basis, kept = _orthonormal(residuals, np.linalg.norm(values, axis=0))
    places = iter(range(size, width))
    names = ((effect.name, level) for effect in slopes for level in effect.levels)
    for (term, level), is_kept in zip(names, kept, strict=True):
        if is_kept:
            columns.append(Column(term, level, next(places), ""))
        else:
            columns.append(Column(term, level, -1, "aliased"))

    triangle = np.triu(basis.T @ residuals[:, kept])
    of_slopes = dense.invert_lower(triangle.T.copy()).T
    mixed = sparse.csr_array(np.vstack([-coefficients[:, kept] @ of_slopes, of_slopes]))
    transform = sparse.hstack([sparse.eye_array(size + len(triangle), size), mixed], format="csr")
    matrix = sparse.hstack([indicators, sparse.csr_array(basis)], format="csr")
    return FixedDesign(matrix, size, columns, transform, 2 * float(np.log(triangle.diagonal()).sum()))


def _independent_levels(factors: list[Effect]) -> tuple[Matrix, list[Column]]:
    """The indicators of the factors' levels that are not aliased, and a Column for each level."""
    # Each factor's first level is put last, so that it is the one which is lost to the mean.
    blocks = [incidence((effect.codes - 1) % len(effect.levels), len(effect.levels)) for effect in factors]
    every_level = sparse.hstack(blocks, format="csc")
    kept = _independent(every_level, [len(effect.levels) for effect in factors])
    places = np.where(kept, np.cumsum(kept) - 1, -1)
    columns: list[Column] = []
    for effect in factors:
        of_levels = np.roll(places[len(columns) : len(columns) + len(effect.levels)], 1)
        for index, (level, place) in enumerate(zip(effect.levels, of_levels.tolist(), strict=True)):
            note = ""
            if place < 0:
                note = "aliased" if index else REFERENCE
            columns.append(Column(effect.name, level, place, note))
    return every_level[:, np.flatnonzero(kept)].tocsr(), columns


def _independent(levels: Matrix, sizes: list[int]) -> Flags:
    """Which columns are linearly independent of those before them.

    A very large factor, such as contemporary groups, is absorbed first, and loses only one level.
    """
    if max(sizes) <= WIDE:
        return dense.independent_columns((levels.T @ levels).toarray())
    kept = np.repeat(np.arange(len(sizes)) == np.argmax(sizes), sizes)
    largest = levels[:, np.flatnonzero(kept)]
    others = levels[:, np.flatnonzero(~kept)]
    shared = largest.T @ others
    products = (others.T @ others).toarray()
    rest = products - (shared.T @ sparse.diags_array(1 / largest.sum(axis=0)) @ shared).toarray()
    reference = np.flatnonzero(kept)[-1]
    kept[~kept] = dense.independent_columns(rest, products.diagonal())
    kept[0] = True  # the mean takes the reference level's place
    kept[reference] = False
    return kept


def _orthonormal(vectors: Floats, lengths: Floats) -> tuple[Floats, Flags]:
    """An orthonormal basis by Gram-Schmidt, and which vectors it keeps: those that are not aliased."""
    basis = np.zeros(vectors.shape[::-1])
    kept = np.zeros(len(lengths), bool)
    rank = 0
    for index, vector in enumerate(vectors.T):
        for _ in range(2):  # a second pass takes out what rounding has left
            vector = vector - (basis[:rank] @ vector) @ basis[:rank]
        if (length := np.linalg.norm(vector)) > ALIASED * lengths[index]:
            basis[rank] = vector / length
            kept[index] = True
            rank += 1
    return basis[:rank].T, kept
