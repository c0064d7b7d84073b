"""The factorisations of large dense matrices, which are C-ordered, in float32 or float64.

LAPACK sees the transpose of a C-ordered matrix, so our lower triangles are its upper ones.
A matrix may lie on a graphics card (card.py). Its product with vectors then lies where the vectors do.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from importlib import import_module
from typing import Any

import numpy as np
import scipy  # scipy loads linalg on first use, which spares build-grm 0.2 s.
from numpy.linalg import LinAlgError

from gpkit.numerics import card
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.budget import current, serial_libraries, spans

# Threaded OpenBLAS 0.3.30 to 0.3.34 crashes in potrf and syrk from about 24,000 rows; gemm does not.
LARGEST_CALL = 16_000
GRAM_ROWS = 4_000
COMPILED_ROWS = 2_500  # For a matrix of at least this order, a compiled loop pays for loading numba.
TILE = 384  # A matrix beyond LARGEST_CALL is factorised in such tiles, on gpkit's own threads.


def _tiles(matrix: Floats) -> list[slice]:
    """The tiles in which a square matrix is factorised. There is one if a single call does best."""
    if card.holder(matrix):
        return spans(len(matrix), card.TILE)
    return spans(len(matrix), TILE if len(matrix) > LARGEST_CALL else LARGEST_CALL)


def _by_tiles(matrix: Floats) -> AbstractContextManager[object]:
    """The setting of BLAS while a matrix's tiles are worked on."""
    if card.holder(matrix) or current().threads == 1:
        return nullcontext()
    import_module("scipy.linalg")
    return serial_libraries()


def _rows_from(first: int, matrix: Floats) -> list[slice]:
    """The rows from `first` on, in a share for each thread."""
    count = len(matrix) - first
    height = card.TILE if card.holder(matrix) else max(-(-count // current().threads // 16) * 16, 64)
    return [slice(first + rows.start, first + rows.stop) for rows in spans(count, height)]


def _columns_before(end: int, matrix: Floats) -> list[slice]:
    """The columns before `end`, in two shares for each thread, since the later ones take less time."""
    width = max(-(-end // current().threads // 32) * 16, 64)
    return spans(end, card.TILE if card.holder(matrix) else width)


def cholesky(matrix: Floats, triangular: bool = False) -> Floats:
    """Overwrite `matrix` by L with L L' = matrix, from its lower triangle. Raises LinAlgError.

    `triangular` promises zeros above the diagonal, which saves writing them.
    """
    tiles = _tiles(matrix)
    if len(tiles) == 1:
        if device := card.holder(matrix):
            return device.cholesky(matrix)
        (potrf,) = scipy.linalg.lapack.get_lapack_funcs(("potrf",), dtype=matrix.dtype)
        factor, failed = potrf(matrix.T, lower=0, overwrite_a=1, clean=not triangular)
        if failed:
            raise LinAlgError("the matrix is not positive definite")
        return factor.T

    def update(columns: slice, rows: slice) -> None:
        matrix[rows, columns] -= matrix[rows, : columns.start] @ matrix[columns, : columns.start].T

    def divide(columns: slice, inverse: Floats, rows: slice) -> None:
        matrix[rows, columns] = matrix[rows, columns] @ inverse.T

    with _by_tiles(matrix):
        for columns in tiles:
            card.each(matrix, partial(update, columns), _rows_from(columns.start, matrix))
            corner = matrix[columns, columns] = cholesky(matrix[columns, columns].copy())
            card.each(
                matrix, partial(divide, columns, invert_lower(corner)), _rows_from(columns.stop, matrix)
            )
            if not triangular:
                matrix[columns, columns.stop :] = 0
    return matrix


def invert_lower(factor: Floats) -> Floats:
    """Overwrite a lower triangular matrix by its inverse."""
    tiles = _tiles(factor)
    if len(tiles) == 1:
        if card.holder(factor):
            identity = card.empty_beside(factor, factor.shape, factor.dtype)
            add_to_diagonal(identity, np.ones(len(factor)))
            return solve_lower(factor, identity).copy()
        (trtri,) = scipy.linalg.lapack.get_lapack_funcs(("trtri",), dtype=factor.dtype)
        return trtri(factor.T, lower=0, overwrite_c=1)[0].T

    def product(rows: slice, negated: Floats, columns: slice) -> Floats:
        between = slice(columns.start, rows.start)
        return negated @ (factor[rows, between] @ factor[between, columns])

    with _by_tiles(factor):
        for rows in tiles:
            corner = factor[rows, rows] = invert_lower(factor[rows, rows].copy())
            earlier = _columns_before(rows.start, factor)
            blocks = card.each(factor, partial(product, rows, -corner), earlier)
            for columns, block in zip(earlier, blocks, strict=True):
                factor[rows, columns] = block
    return factor


def solve_lower(factor: Floats, right: Floats, transposed: bool = False) -> Floats:
    if device := card.holder(factor):
        solved = device.solve_lower(factor, card.beside(factor, right), transposed) if right.size else right
        return card.beside(right, solved)
    return scipy.linalg.solve_triangular(factor, right, lower=True, trans=int(transposed), check_finite=False)


def times(matrix: Floats, right: Floats) -> Floats:
    """The product matrix @ right, in the matrix's precision."""
    return card.beside(right, matrix @ card.beside(matrix, right.astype(matrix.dtype, copy=False)))


def symmetric_times(matrix: Floats, right: Floats) -> Floats:
    """The product of a symmetric matrix with a few columns, which BLAS multiplies faster from the left."""
    if len(matrix) >= COMPILED_ROWS and matrix.dtype == np.float32 and not card.holder(matrix):
        from gpkit.numerics import thin_products

        return thin_products.symmetric_times(matrix, right)
    rows = card.beside(matrix, np.ascontiguousarray(right.T, matrix.dtype))
    return card.beside(right, rows @ matrix).T


def times_sparse(matrix: Floats, right: Any) -> Floats:
    """The product with a sparse matrix, where the dense one lies."""
    device = card.holder(matrix)
    return device.times_sparse(matrix, right) if device else matrix @ right


def lower_times(factor: Floats, right: Floats, transposed: bool = False) -> Floats:
    """The product L @ right, or L' @ right, in float64, for a matrix `right`."""
    if not right.size:
        return right
    if card.holder(factor):
        return times(factor.T if transposed else factor, right).astype(float, copy=False)
    trmm, trmv = scipy.linalg.blas.get_blas_funcs(("trmm", "trmv"), dtype=factor.dtype)
    if right.shape[1] <= 3:  # trmm spends its time in rearranging L
        columns = [trmv(factor.T, column, lower=0, trans=int(not transposed)) for column in right.T]
        return np.column_stack(columns).astype(float)
    return trmm(1.0, factor.T, right, lower=0, trans_a=int(not transposed)).astype(float, copy=False)


def diagonal(matrix: Floats) -> Floats:
    return card.fetched(matrix.diagonal()).astype(float)


def add_to_diagonal(matrix: Floats, values: Floats) -> None:
    places = card.beside(matrix, np.arange(len(matrix)))
    matrix[places, places] += card.beside(matrix, values)


def column_squares(matrix: Floats) -> Floats:
    """The sum of squares in each column, in the processor's memory."""
    if card.holder(matrix):
        return times(np.square(matrix).T, np.ones(len(matrix))).astype(float)
    return np.einsum("ij,ij->j", matrix, matrix).astype(float)


def banded_squares(matrix: Floats, of_band: Callable[[Floats], Floats] = lambda band: band) -> Floats:
    """The sum of squares in each column of `of_band`, over all bands of the matrix's rows."""
    bands = card.bands(matrix, max(2**17 // matrix.shape[1], 16))

    def squares(share: slice) -> Floats:
        return reduce(np.add, (column_squares(of_band(matrix[rows])) for rows in bands[share]))

    return reduce(np.add, card.each(matrix, squares, spans(len(bands), -(-len(bands) // 32))))


def gram(matrix: Floats) -> Floats:
    """The Gram matrix, matrix' @ matrix."""
    if matrix.shape[1] <= LARGEST_CALL:
        return matrix.T @ matrix
    out = card.empty_beside(matrix, (matrix.shape[1],) * 2, matrix.dtype)
    for rows in spans(len(out), GRAM_ROWS):
        out[rows, : rows.stop] = matrix[:, rows].T @ matrix[:, : rows.stop]
    return mirrored(out)


def add_lower_gram(out: Floats, matrix: Floats) -> None:
    """Add matrix' @ matrix to the lower triangle, and anything above it."""
    height = GRAM_ROWS if len(out) > LARGEST_CALL else LARGEST_CALL
    for rows in spans(len(out), card.TILE if card.holder(out) else height):
        out[rows, : rows.stop] += matrix[:, rows].T @ matrix[:, : rows.stop]


def lower_root(matrix: Floats) -> Floats:
    """A lower triangle L in float32 with L' L = matrix' matrix, whatever the rank."""
    size = matrix.shape[1]
    (upper,) = scipy.linalg.qr(
        matrix[:, ::-1].astype(np.float32, order="F"), overwrite_a=True, mode="r", check_finite=False
    )
    return np.pad(upper[:size], ((0, max(size - len(upper), 0)), (0, 0)))[::-1, ::-1]


def lower_gram(factor: Floats) -> Floats:
    """Overwrite a lower triangular L by the lower triangle of L' L."""
    tiles = _tiles(factor)
    if len(tiles) == 1 and not card.holder(factor):
        (lauum,) = scipy.linalg.lapack.get_lapack_funcs(("lauum",), dtype=factor.dtype)
        return lauum(factor.T, lower=0, overwrite_c=1)[0].T

    def multiply(rows: slice, columns: slice) -> None:
        factor[rows, columns] = factor[rows.start :, rows].T @ factor[rows.start :, columns]

    with _by_tiles(factor):
        for rows in tiles:
            card.each(factor, partial(multiply, rows), _columns_before(rows.start, factor))
            multiply(rows, rows)
            factor[rows, rows] = np.tril(factor[rows, rows])
    return factor


def lower_downdate(lower: Floats, columns: Floats) -> Floats:
    """Subtract the lower triangle of columns @ columns', in place."""
    columns = card.beside(lower, columns.astype(lower.dtype))
    for rows in card.bands(lower, 256):
        band = columns[rows] @ columns[: rows.stop].T
        band[:, rows] = np.tril(band[:, rows])
        lower[rows, : rows.stop] -= band
    return lower


def add_outer(matrix: Floats, left: Floats, right: Floats) -> None:
    """Add the outer product of two vectors to a matrix in float64, in place."""
    scipy.linalg.blas.dger(1.0, right, left, a=matrix.T, overwrite_a=1)


def mirrored(lower: Floats) -> Floats:
    """Fill the upper triangle from the lower."""

    def mirror(rows: slice) -> None:
        lower[: rows.start, rows] = lower[rows, : rows.start].T
        lower[rows, rows] = np.tril(lower[rows, rows]) + np.tril(lower[rows, rows], -1).T

    card.by_bands(lower, mirror, 256)
    return lower


def symmetrised(half: Floats) -> Floats:
    """Overwrite a matrix by its sum with its transpose."""

    def add(rows: slice) -> None:
        half[rows, : rows.stop] = half[rows, : rows.stop] + half[: rows.stop, rows].T

    card.by_bands(half, add, 256)
    return mirrored(half)


def submatrix(matrix: Floats, rows: Integers, columns: Integers, kind: type = np.float64) -> Floats:
    """A copy of matrix[rows][:, columns] in this precision, made with no larger temporary."""
    out = card.empty_beside(matrix, (len(rows), len(columns)), kind)
    all_columns = np.array_equal(columns, np.arange(matrix.shape[1]))
    rows, columns = card.beside(matrix, rows), card.beside(matrix, columns)
    entries = card.BAND_ENTRIES if card.holder(matrix) else 2**18

    def copy(span: slice) -> None:
        out[span] = matrix[rows[span]] if all_columns else matrix[rows[span]].take(columns, axis=1)

    card.each(matrix, copy, spans(len(rows), entries // max(matrix.shape[1], 1)))
    return out


def inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix, which is overwritten."""
    return inverse_with_determinant(matrix)[0]


def inverse_with_determinant(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and the log-determinant of a positive definite matrix, which is overwritten."""
    factor = cholesky(matrix)
    determinant = log_determinant(factor)
    return mirrored(lower_gram(invert_lower(factor))), determinant


def log_determinant(factor: Floats) -> float:
    """log|L L'|, from the Cholesky factor L."""
    return 2 * float(np.log(diagonal(factor)).sum())


def eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors in columns."""
    if device := card.holder(matrix):
        values, vectors = device.eigen(matrix)
        return card.fetched(values), vectors
    driver = "evd" if len(matrix) < 32_000 else "evr"  # scipy's workspace size for evd overflows
    return scipy.linalg.eigh(matrix.T, driver=driver, check_finite=False)


def pivoted_root(matrix: Floats, tolerance: float) -> tuple[Floats, Integers]:
    """Pivoted Cholesky: a lower trapezoid L of full rank, and an order with L L' = matrix[order][:, order].

    The matrix is positive semi-definite; pivots below `tolerance` times the largest count as zero.
    """
    floor = tolerance * max(matrix.diagonal().max(), 0.0)
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix.T, tol=floor, lower=1)
    return np.tril(factor[:, :rank]), order - 1


def independent_columns(products: Floats, squares: Floats | None = None) -> Flags:
    """Which columns of X are not explained by the kept columns before them. `products` is X'X.

    `squares` are the columns' sums of squares, if some other columns were absorbed into X'X.
    """
    size, squares = len(products), products.diagonal() if squares is None else squares
    factor, kept = np.zeros((size, size)), np.zeros(size, bool)
    for block in spans(size, 128):
        first = block.start
        rest = products[first:, block] - factor[first:, :first] @ factor[block, :first].T
        for column in range(first, block.stop):
            left = (
                rest[column - first :, column - first]
                - factor[column:, first:column] @ factor[column, first:column]
            )
            if left[0] > 1e-9 * squares[column]:
                kept[column] = True
                factor[column:, column] = left / np.sqrt(left[0])
    return kept
