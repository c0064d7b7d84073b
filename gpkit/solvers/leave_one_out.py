"""Each individual's value without its own records, in closed form (Gianola and Schön 2016).

With B its records and c its covariances with all records, leaving B out (and estimating the fixed effects
again, at the same variances) turns the value c'Py into

    c'Py - (c'P)[B] P[B, B]^-1 (Py)[B]
"""

from functools import partial

import numpy as np

from gpkit.inference.parameters import Outcome
from gpkit.model.spec import SECOND_EFFECTS
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.targets import Sum, Target, sums_of
from gpkit.solvers.cholesky_whitening import CholeskyWhitening, bands_of
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.record_space import links_of

UNINFORMATIVE = 1e-5  # as a share of P's typical diagonal: a record that its own fixed effect absorbs


def left_out(state: Factored, outcome: Outcome) -> dict[Target, Floats]:
    """Each target's values up to the last recorded individual, and NaN for one without a record."""
    model, whitening = state.model, state.whitening
    assert isinstance(whitening, CholeskyWhitening)
    p = dense.mirrored(whitening.lower_projection(lambda: state.fixed_part))
    projected, individual = state.projected_y[:, 0], model.individual
    removed = _removed(p, projected, individual)
    rows = model.table_rows

    def of_band(total: Sum, span: slice) -> Floats:
        """For these records, c'Py of their individuals, and the records' own entries of c'P."""
        c = 0 * p[span].astype(float)
        for part in total.parts:
            effect = part.term.random_effect
            for column, weight in zip(effect.levels[0], effect.term.levels[0].direct_weights, strict=True):
                places = effect.places(column[rows[span]])
                k = effect.formed.select(np.maximum(places, 0)).placed_cross(effect.formed)
                k *= card.beside(k, weight * (places >= 0))[:, None]
                c += sum(link.of(k) for link in links_of(total._replace(parts=[part]), model))
        return np.array([dense.times(c, projected), dense.times(c * p[span], np.ones(model.size))])

    found = {}
    for total in (
        total for total in sums_of(model, outcome.estimates) if total.target.kind not in SECOND_EFFECTS
    ):
        whole, of_records = np.hstack(card.each(p, partial(of_band, total), bands_of(p)))
        values = found[total.target] = np.full(individual.max() + 1, np.nan)
        values[individual] = total.unit * (whole - np.bincount(individual, of_records * removed)[individual])
    return found


def _removed(p: Floats, projected: Floats, individual: Integers) -> Floats:
    """P[B, B]^-1 (Py)[B] for all individuals, taking those with as many records together."""
    order, counts = np.argsort(individual, kind="stable"), np.bincount(individual)[individual]
    floor, out = UNINFORMATIVE * np.median(dense.diagonal(p)), np.zeros(len(individual))
    for count in np.unique(counts):
        rows = order[counts[order] == count].reshape(-1, count)
        places = card.beside(p, rows)
        values, vectors = np.linalg.eigh(
            card.fetched(p[places[:, :, None], places[:, None, :]]).astype(float)
        )
        along = np.einsum("aij,ai->aj", vectors, projected[rows]) / np.where(values > floor, values, np.inf)
        out[rows] = np.einsum("aij,aj->ai", vectors, along)
    return out
