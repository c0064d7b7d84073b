"""Exact reliabilities from the selected inverse: var(predicted w) = var(w) - C^-1.

An animal's value for a row s of S is a'w, the regression on its own pool's rows, plus a remainder r if s is
in another pool. Records tell of r only through the core: its prediction is m'F w_core, where F regresses the
genotyped animals' r on the core, and m regresses the animal on the genotyped animals of its pool.
"""

import numpy as np
from scipy import sparse

from gpkit.model.predictor import reliability
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.budget import spans
from gpkit.solvers.sparse.equations import Pool
from gpkit.solvers.sparse.exact import Factorised

BAND_ENTRIES = 2**24


def reliabilities(state: Factorised, s: Floats) -> Floats:
    """Rows of `s` x animals. It is the genetic S, and may have further rows that combine its own."""
    equations = state.equations
    diagonal = equations.relationship.diagonal()
    reach = dense.solve_lower(state.roots[0], s[: len(state.s)])  # cov(w, u)
    explained = np.zeros((len(s), len(diagonal)))
    for pool in equations.genetic_pools:
        own, a = pool.equations(pool.levels), reach[pool.rows]
        pairs = np.repeat(own, len(own), axis=0).ravel(), np.tile(own, (len(own), 1)).ravel()
        errors = state.factor.inverse_at(*pairs).reshape(len(own), len(own), -1)
        explained[:, pool.levels] = np.outer(np.square(a).sum(axis=0), diagonal[pool.levels])
        explained[:, pool.levels] -= np.einsum("ks,kli,ls->si", a, errors, a)
        if equations.linked:
            _add_remainders(state, pool, reach, explained)
    return np.array(
        [reliability(row / variance, diagonal) for row, variance in zip(explained, s.diagonal(), strict=True)]
    )


def _add_remainders(state: Factorised, pool: Pool, reach: Floats, explained: Floats) -> None:
    equations, core = state.equations, state.equations.relationship.core
    assert core and state.omega_inverse is not None
    genotyped, own = pool.levels[pool.levels < len(core)], equations.core
    bands = spans(len(genotyped), BAND_ENTRIES // equations.size)
    m = np.empty((len(pool.levels), len(genotyped)), np.float32)
    for span in bands:
        units = sparse.eye_array(len(core), format="csc")[:, genotyped[span]].toarray()
        m[:, span] = core.regressed(units)[equations.relationship.places[pool.levels]]
    b, related = (
        dense.solve_lower(state.roots[0], reach[:, : len(reach)].T),
        dense.submatrix(core.matrix, own.animal, genotyped),
    )
    for row in np.setdiff1d(np.arange(len(explained)), pool.rows):
        a = reach[pool.rows, row]
        covariance = related * (reach[:, row] - b[:, pool.rows] @ a)[own.row, None]
        f = state.omega_inverse @ covariance  # transposed
        variance, shared = f.T @ covariance, np.zeros(len(pool.levels))
        for span in bands:
            right = np.zeros((equations.size, span.stop - span.start))
            right[own.equation] = f[:, span]
            solved = state.solve(right)
            variance[:, span] -= f.T @ solved[own.equation]
            for weight, rows in zip(a, pool.equations(pool.levels), strict=True):
                shared += weight * np.einsum("ij,ij->i", solved[rows], m[:, span])
        explained[row, pool.levels] += np.einsum("ij,ij->i", m @ variance.astype(np.float32), m) - 2 * shared
