"""The genotyped animals' reliabilities where Gw is formed, from the information D that records give of them.

With Omega = I (x) Gw, the variance of the predictions is Omega (Omega + D^-1)^-1 Omega, less the drift.
"""

import numpy as np
from scipy import sparse

from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.numerics.sparse_factor import SparseFactor
from gpkit.numerics.sparse_layout import layout_of
from gpkit.prediction.predictor import Basis, Link, PevFactor, Predictor, apply
from gpkit.runtime.budget import spans
from gpkit.solvers.propagation.beliefs import inverse_root
from gpkit.solvers.propagation.records import Records
from gpkit.solvers.propagation.reliabilities import Genotyped

BAND = 256


def by_cholesky(term: str, known: Genotyped) -> list[tuple[Floats, PevFactor]]:
    block, (count, rows, _) = known.block, known.pseudo.shape
    blend = block.matrices.blend
    information = _information(known.records)
    equations = known.records.genetic.columns(np.arange(count))
    information[equations[:, :, None], equations[:, None]] += known.pseudo.mT @ known.pseudo
    information[np.diag_indices(count * rows)] += 1e-8 * information.diagonal().max()
    animal, row = np.divmod(np.arange(count * rows), rows)
    covariance = dense.inverse(information)
    for index in range(rows):
        covariance[index::rows, index::rows] += blend
    basis = Basis.of(dense.invert_lower(dense.cholesky(covariance)), lower=True)
    drift = known.drift.reshape(count, -1)
    fixed = (block.addition[0] @ drift + block.matrices.a22_inverse @ drift).reshape(count * rows, -1)
    factors = [
        PevFactor((Link(term, animal, direction[row]),), basis, np.ones(len(row)), fixed.T.astype(np.float32))
        for direction in known.directions
    ]
    predictors = [Predictor({}, {term: 1.0}, 1.0, "", factor) for factor in factors]

    def of_band(span: slice) -> Floats:
        return apply(
            predictors, lambda *_: blend[span], lambda _: blend.diagonal()[span], span.stop - span.start
        ).reliability

    return list(zip(np.hstack([of_band(span) for span in spans(count, BAND)]), factors, strict=True))


def _information(records: Records) -> Floats:
    """The real records' information D, with other effects absorbed and the periods' means taken as known."""
    genetic = records.genetic.design
    information = (genetic.T @ genetic).toarray()
    if not records.others:
        return information
    others = sparse.hstack([nodes.design for nodes in records.others], "csr")
    widths = [nodes.design.shape[1] for nodes in records.others]
    matrix = others.T @ others + sparse.diags_array(
        np.repeat([nodes.prior for nodes in records.others], widths)
    )
    layout = layout_of(abs(matrix).tocsr(), np.zeros(0, np.intp), np.zeros(sum(widths), bool))
    factor, links = SparseFactor(layout, matrix), (genetic.T @ others).tocsr()
    is_fixed = np.repeat([nodes.is_fixed for nodes in records.others], widths)
    means = (others.T @ records.periods).toarray() * is_fixed[:, None]
    solved = factor.solve(means)
    regained = links @ solved @ inverse_root(means.T @ solved)
    for span in spans(len(information), BAND):
        information[span] += regained[span] @ regained.T - (links @ factor.solve(links[span].T.toarray())).T
    return information
