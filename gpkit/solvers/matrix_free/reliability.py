"""Reliabilities from the preconditioner's model, calibrated as prediction/approximation.py describes."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.vector_products import LANES
from gpkit.prediction.approximation import (
    LEAST_REST,
    Approximation,
    Calibration,
    Probes,
    Uncertainty,
    overlap_of,
    rest_of,
    squares,
)
from gpkit.prediction.predictor import Basis
from gpkit.runtime.budget import products_in_parallel, spans
from gpkit.solvers.matrix_free.likelihood import Projection
from gpkit.solvers.matrix_free.preconditioner import Preconditioner
from gpkit.solvers.matrix_free.workspace import Workspace

SAMPLE = 48
PROBES = 2 * LANES
BAND = 384  # animals, for one thread
TOLERANCE = 1e-2  # a reliability's error is about its square
FAINT = 0.02  # records that lower an animal's PEV by less than this share count as none
PENALTY = 3e-3  # on the coefficients, for samples that do not settle them all


class Reliabilities(NamedTuple):
    """The reliabilities of one sum of the rows of S."""

    values: Floats  # of all genotyped animals
    approximation: Approximation
    error: float  # the root mean square, in the sample


class Probing(NamedTuple):
    probes: Probes
    covariances: Floats  # of each animal with the probes, less that of its rest with its own records


def reliabilities(projection: Projection, space: Workspace, weights: Floats) -> list[Reliabilities]:
    """The reliabilities of weighted sums of the rows of S, one for each row of `weights`."""
    near = projection.preconditioner
    weights = weights / np.sqrt(np.einsum("ia,ab,ib->i", weights, near.s, weights))[:, None]
    by_row = np.diag(near.s.diagonal() ** -0.5)
    of_rows = _error_roots(near, by_row)
    is_by_row = weights.shape == by_row.shape and np.allclose(weights, by_row)
    errors = of_rows if is_by_row else _error_roots(near, weights)
    found, probing = [], _probing(near, space)
    for row, known in enumerate(_by_effects(near, space, of_rows, weights, probing)):
        sample, hidden = _sample(known, space.diagonal > 1e-9 * space.diagonal.max())
        chosen = known.select(sample)._replace(information=known.information[sample] * ~hidden)
        exact = _exact(projection, space, weights[row], sample, hidden)
        calibration, log_gain, error = _calibrated(chosen, exact)
        approximation = Approximation(space.nystrom.whitening, errors[row], calibration, probing.probes)
        values = _with_gain(known, log_gain).reliabilities(calibration)
        found.append(Reliabilities(values, approximation, error))
    return found


def _error_roots(near: Preconditioner, weights: Floats) -> list[Basis]:
    """E for each of these sums of the rows of S."""
    blocks = near.inverse_root.reshape(near.width, near.rows, -1)
    directions = weights @ near.root
    return [Basis.of(np.einsum("ijk,j->ik", blocks, direction), lower=True) for direction in directions]


def _by_effects(
    near: Preconditioner, space: Workspace, errors: list[Basis], weights: Floats, probing: Probing
) -> list[Uncertainty]:
    """Each sum's uncertainty. An animal's own records are those of the sum's effects, direct or second."""
    effects = np.array([row.effect for row in near.model.related[0].rows])
    masks, kind = np.unique(
        [np.isin(effects, effects[row != 0]) for row in weights], axis=0, return_inverse=True
    )
    found = [
        iter(_uncertainties(near, space, errors, weights[kind == index], mask, probing))
        for index, mask in enumerate(masks)
    ]
    return [next(found[index]) for index in kind]


def _uncertainties(
    near: Preconditioner,
    space: Workspace,
    errors: list[Basis],
    weights: Floats,
    counted: Flags,
    probing: Probing,
) -> list[Uncertainty]:
    """What the preconditioner's model knows of each animal, for each sum. `errors` are those of the rows."""
    sketch, count, deviations = near.sketch, len(space.diagonal), np.sqrt(near.s.diagonal())
    others = np.setdiff1d(np.arange(count), sketch.animals)
    captured, of_core = np.empty(count), np.empty((count, near.rows, near.rows))
    probed = probing.covariances.copy()
    errors_of_recorded, of_recorded = (
        _errors_of_recorded(near, errors, weights, counted),
        np.empty((len(weights), len(sketch.rest))),
    )

    def measure(animals: Integers, features: Floats, band: slice) -> None:
        roots = [basis.times(features[band]) for basis in errors]
        captured[animals[band]] = squares(features[band])
        probed[animals[band]] -= features[band] @ probing.probes.of_core
        of_core[animals[band]] = np.array([[np.einsum("ij,ij->i", a, b) for a in roots] for b in roots]).T
        if animals is sketch.animals:
            of_recorded[:, band] = errors_of_recorded(band, roots)

    of_others = (
        (others[span], features) for span, features in space.nystrom.bands(space.relationship, others)
    )
    for animals, features in chain([(sketch.animals, sketch.features)], of_others):
        products_in_parallel(partial(measure, animals, features), spans(len(animals), BAND))
    of_records, rest = np.zeros(of_core.shape), rest_of(space.diagonal, captured)
    of_records[sketch.animals] = near.record_information * np.outer(
        deviations * counted, deviations * counted
    )
    of_sums = partial(np.einsum, "ta,tb,iab->ti", weights * deviations, weights * deviations)
    with_records, identity = of_sums(of_core) + rest, np.eye(near.rows)
    with_records[:, sketch.animals] = of_recorded
    without = of_sums(np.linalg.solve(identity - (1 - 1e-6) * of_core @ of_records, of_core))
    # Taking records away cannot lower an error. Where it seems to, their information was overstated.
    without = np.where((without >= (1 - 1e-4) * of_sums(of_core)) & (without < captured), without, captured)
    recorded = of_records.any(axis=(1, 2)) & (rest > 0)
    information = 1 / np.maximum(with_records, 1e-12) - 1 / np.maximum(without + rest, 1e-12)
    return [
        Uncertainty(captured, rest, error, np.maximum(gain, 0) * recorded, overlap_of(probed, rest))
        for error, gain in zip(without, information, strict=True)
    ]


def _errors_of_recorded(
    near: Preconditioner, errors: list[Basis], weights: Floats, counted: Flags
) -> Callable[[slice, list[Floats]], Floats]:
    """The PEV in the preconditioner's model for genetic variances of 1, from a band's E l for each row of S.

    An animal's records tell of its rest, after the other effects in them are estimated. So the errors of the
    features' effects reach it through its own features, less those of its litter, pen or group.
    """
    rest, deviations = near.sketch.rest, np.sqrt(near.s.diagonal())
    count, correlations = len(rest), near.s / np.outer(deviations, deviations)
    covariances = weights @ near.s * counted
    known = np.einsum("tb,ibc,tc->ti", covariances, near.record_information, covariances)
    of_rest = rest - known * np.square(rest)
    reach = near.whitening @ near.z @ sparse.diags_array(np.repeat(deviations * counted, count))
    links = (reach.T @ near.effects).tocsr()
    kept = (np.eye(near.rows) - rest[:, None, None] * correlations @ near.by_animal(reach)).astype(np.float32)
    shared, effects = near.linked(links), np.empty((links.shape[1], near.width), np.float32)
    for band in spans(len(shared), 4 * BAND):
        parts = np.hsplit(shared[band].astype(np.float32), near.rows)
        effects[band] = sum(basis.times(part) for basis, part in zip(errors, parts, strict=True))
    for columns in spans(near.width, BAND):
        effects[:, columns] = near.regression.solve(effects[:, columns].astype(float))
    links = (sparse.kron(correlations, sparse.diags_array(rest), "csr") @ links).astype(np.float32)

    def of_band(band: slice, roots: list[Floats]) -> Floats:
        found = of_rest[:, band].copy()
        for out, of_rows in zip(found, (weights * deviations).astype(np.float32), strict=True):
            rows = np.flatnonzero(of_rows)
            left = (
                sum(of_rows[row] * links[row * count + band.start : row * count + band.stop] for row in rows)
                @ effects
            )
            for column, root in enumerate(roots):
                left += (kept[band, :, column] @ of_rows)[:, None] * root
            out += squares(left)
        return found

    return of_band


def _sample(known: Uncertainty, usable: Flags) -> tuple[Integers, Flags]:
    """The calibration sample: animals with and without records, each from worst predicted to best.

    If few lack a record, some stand in with theirs hidden. The core's animals have no rest to calibrate.
    """
    if (outside := usable & (known.share < 1 - 2 * LEAST_REST)).sum() >= SAMPLE:
        usable = outside
    informed = known.information * (known.error + known.rest) > FAINT
    without, recorded = (np.flatnonzero(usable & (informed == kind)) for kind in (False, True))

    def spread(animals: Integers, count: int) -> Integers:
        ranked = animals[np.argsort(known.odds[animals] * known.share[animals] + known.information[animals])]
        return ranked[np.unique(np.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().astype(int))]

    plain = spread(without, SAMPLE // 2 if len(recorded) else SAMPLE)
    hidden = spread(recorded, max(SAMPLE // 2 - len(plain), 0))
    sample = np.concatenate([hidden, plain, spread(recorded, SAMPLE // 2)])
    return sample, np.arange(len(sample)) < len(hidden)


def _exact(
    projection: Projection, space: Workspace, weights: Floats, sample: Integers, hidden: Flags
) -> Floats:
    """c'P c over the variance, with c an animal's covariances with the records.

    Fixed effects z, one for each row of S, hide an animal's records and take c'P z (z'P z)^-1 z'P c off.
    """
    term, loadings = (
        projection.model.related[0],
        projection.s @ weights / np.sqrt(weights @ projection.s @ weights),
    )
    of_rows = [term.incidence[:, span] for span in spans(len(loadings) * term.levels, term.levels)]
    design = sum(loading * z for loading, z in zip(loadings, of_rows, strict=True))
    columns = space.columns(sample)
    explained = np.empty(len(sample))
    for span in spans(len(sample), LANES):
        covariances = design @ columns[:, span]
        solved, hide = projection.solve(covariances, TOLERANCE), hidden[span]
        explained[span] = np.einsum("ij,ij->j", covariances, solved)
        if hide.any():
            hiding = [z[:, sample[span][hide]].toarray() for z in of_rows]
            images = np.array([projection.solve(z, TOLERANCE) for z in hiding])
            shared = np.einsum("aij,ij->ja", hiding, solved[:, hide])
            inverse = np.linalg.pinv(np.einsum("aij,bij->jab", hiding, images), 1e-3)
            explained[span][hide] -= np.einsum("ja,jab,jb->j", shared, inverse, shared)
    return explained / space.diagonal[sample]


def _probing(near: Preconditioner, space: Workspace) -> Probing:
    """Sums of the records under random signs, with each record weighted by the root of its information."""
    sketch, vectors = near.sketch, np.zeros((len(space.diagonal), PROBES))
    roots = np.sqrt(np.einsum("iaa,a->i", near.record_information, near.s.diagonal()))[:, None]
    signs = np.random.default_rng([space.seed, 5]).choice([-1.0, 1.0], (len(roots), PROBES))
    vectors[sketch.animals] = signs * roots
    probed, weights = space.with_weights(vectors)
    of_itself = space.diagonal[sketch.animals] - squares(sketch.features)
    probed[sketch.animals] -= of_itself[:, None] * vectors[sketch.animals]
    of_core = sketch.sums(vectors[sketch.animals])
    return Probing(Probes(weights.astype(np.float32), of_core.astype(np.float32)), probed)


def _with_gain(known: Uncertainty, log_gain: float) -> Uncertainty:
    """The uncertainty with the information of an animal's records corrected, by as much as its rest is large.

    The sketch is right about the records of an animal that the core captures whole.
    """
    return known._replace(information=known.information * np.exp(log_gain * (1 - known.share)))


def _calibrated(sample: Uncertainty, exact: Floats) -> tuple[Calibration, float, float]:
    """The calibration, the log of the gain in the records' information, and the error that is left."""
    least = float(sample.odds.min()), float(sample.share.min())
    lowest, typical, highest = np.quantile(sample.overlap, [0, 0.5, 1]).tolist()

    def fitted(coefficients: Floats) -> tuple[Calibration, float]:
        a, b, c, d, log_gain = coefficients.tolist()
        return Calibration(a - d * typical, b + 1, c, *least, d, lowest, highest), log_gain

    def misses(coefficients: Floats) -> Floats:
        calibration, log_gain = fitted(coefficients)
        found = _with_gain(sample, log_gain).reliabilities(calibration)
        return np.append(found - exact, PENALTY * coefficients)

    best = least_squares(misses, [-2.0, 0.0, 0.0, 0.0, 0.0])
    left = np.square(best.fun[: len(exact)]).sum() / max(len(exact) - len(best.x), 1)
    return *fitted(best.x), float(np.sqrt(left))
