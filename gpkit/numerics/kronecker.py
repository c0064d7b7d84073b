"""Squared lengths |A B (u (x) v)|^2 for every pair of a row u of U and a row v of V, where B is sparse.

With u fixed, B (u (x) v) = D v for a sparse D, and the squared length is v' (A D)'(A D) v. One Gram matrix
then serves all rows of V, so the cost follows the rows of U and not the pairs.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from gpkit.numerics.arrays import Floats, Integers
from gpkit.runtime.budget import spans

BATCH_ENTRIES = 2**25
BAND_ROWS = 384


class Bilinear(NamedTuple):
    """The entries of B: element `place` of B (u (x) v) is the sum of factor * u[left] * v[right]."""

    place: Integers
    left: Integers
    right: Integers
    factor: Floats


class Band(NamedTuple):
    """Some rows of A in float32, perhaps without zero columns at the right."""

    rows: Floats
    sign: float  # -1 where the squares are subtracted


def squared_lengths(
    bands: Callable[[], Iterable[Band]], entries: Bilinear, left: Floats, right: Floats
) -> Floats:
    """The squared lengths, as a table of the rows of U = `left` by those of V = `right`."""

    def operations(outer: Floats, inner: Floats) -> float:
        return len(outer) * (len(entries.place) + inner.shape[1] ** 2)

    if operations(right, left) < operations(left, right):
        return squared_lengths(bands, entries._replace(left=entries.right, right=entries.left), right, left).T
    features, width = right.shape[1], int(entries.place.max()) + 1
    # The entries of D, sorted by its column and then by its row.
    keys, entry = np.unique(entries.right * width + entries.place, return_inverse=True)
    column, place = np.divmod(keys, width)
    mixing = sparse.csr_array((entries.factor, (entry, entries.left)), (len(keys), left.shape[1]))
    table = np.empty((len(left), len(right)))
    for batch in spans(len(left), BATCH_ENTRIES // (features * max(features, BAND_ROWS))):
        of_d = (mixing @ left[batch].T).astype(np.float32)
        used = [np.unique(column[values != 0]) for values in of_d.T]
        grams = [np.zeros((len(columns),) * 2, np.float32, "F") for columns in used]
        products = np.empty((of_d.shape[1], features, BAND_ROWS), np.float32)
        for whole in bands():
            inside = place < whole.rows.shape[1]
            ends = np.searchsorted(column[inside], np.arange(features + 1))
            for span in spans(len(whole.rows), BAND_ROWS):
                of_a = whole.rows[span].take(place[inside], axis=1).T
                _add_grams(grams, used, _times(of_d[inside], of_a, ends, products), whole.sign)
        for row, columns, upper in zip(table[batch], used, grams, strict=True):
            chosen = right[:, columns].astype(np.float32)
            upper[np.diag_indices(len(upper))] /= 2
            row[:] = 2 * np.einsum("ij,ij->i", chosen @ upper, chosen)
    return table


def _times(of_d: Floats, of_a: Floats, ends: Integers, space: Floats) -> Floats:
    """(A D)' for each u of a batch. The entries of D's column j are those from ends[j] to ends[j + 1]."""
    products = space[:, :, : of_a.shape[1]]
    for feature in range(len(ends) - 1):
        span = slice(ends[feature], ends[feature + 1])
        if span.stop - span.start > 1:
            np.matmul(of_d[span].T, of_a[span], out=products[:, feature])
        else:  # numpy does not hand so thin a product to BLAS
            products[:, feature] = np.dot(of_d[span].T, of_a[span])
    return products


def _add_grams(grams: list[Floats], used: list[Integers], products: Floats, sign: float) -> None:
    """Add to the upper triangle of each Gram matrix, in place."""
    for gram, columns, product in zip(grams, used, products, strict=True):
        if len(columns):
            rows = product if len(columns) == len(product) else product[columns]
            scipy.linalg.blas.ssyrk(sign, rows.T, beta=1.0, c=gram, trans=1, overwrite_c=1)
