"""The restricted likelihood by stochastic Lanczos quadrature (Ubaru, Chen and Saad 2017), and REML on it.

For probes z whose covariance is the preconditioner's V~, conjugate gradients give P z, and with it

    tr(P V_k) = E (P z)' V_k (P~ z)        log|V| + log|X'V^-1 X| = that of V~ + E z' log(P~ V) z

Two sums of the same kind are known exactly for V~. The probes are weighted so as to reproduce those, which
removes most of their noise. What remains is the Monte Carlo error.
"""

from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from gpkit.inference import reml
from gpkit.inference.cone import inverse
from gpkit.inference.parameters import Outcome, cone_of
from gpkit.model.design import LeastSquares
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats
from gpkit.numerics.conjugate import Steps, conjugate_gradients, log_forms
from gpkit.numerics.vector_products import LANES
from gpkit.runtime.progress import step
from gpkit.solvers.matrix_free.preconditioner import Preconditioner
from gpkit.solvers.matrix_free.workspace import Sketch

PROBE_RECORDS = 600_000  # probes times records: the Monte Carlo error then hardly depends on the size
MOST_PROBES = 8 * LANES - 1
PROBE_TOLERANCE = 5e-3  # the sums that they enter have errors of about its square
INFORMATION_TOLERANCE = 5e-2
NEAR = 0.08  # a preconditioner is kept while no variance has moved by more than this share
# A last step is taken without another evaluation if it is under a standard error, which at this many
# records is a small share of each variance. With fewer, it has to be shorter.
STEADY_RECORDS = 80_000
MOMENT_VECTORS = 192  # probes times variances, which are in memory together
SAMPLING_NOISE = 20.0  # in -2 log L, by which a sound step may seem to go uphill


class Projection:
    """P times vectors, at some variances."""

    def __init__(self, model: MixedModel, sketch: Sketch) -> None:
        self.model, self.sketch, self.fixed = model, sketch, LeastSquares(model.fixed)
        self._built_at: Floats | None = None

    def at(self, variances: Floats) -> "Projection":
        """Move to these variances. A preconditioner costs ten iterations, so a nearby one is kept."""
        self._matrices = self.model.matrices(variances)
        self.s = dict(self._matrices)[self.model.related[0]]
        if self._built_at is None or not np.allclose(variances, self._built_at, NEAR, 0):
            vars(self).pop("preconditioner", None)  # so that two are never in memory
            with step("Preconditioner"):
                self.preconditioner = Preconditioner(self.model, variances, self.sketch)
            self._built_at = variances
        return self

    def covariance_times(self, vectors: Floats) -> Floats:
        return reduce(iadd, (_term_times(term, s, vectors) for term, s in self._matrices))

    def solve(
        self,
        right: Floats,
        tolerance: float | Floats,
        steps: Steps | None = None,
        start: Floats | None = None,
    ) -> Floats:
        def times(vectors: Floats) -> Floats:
            return self.fixed.residuals(self.covariance_times(vectors))

        residuals = self.fixed.residuals(right)
        # A column that the fixed effects explain leaves only rounding errors, which no iteration can reduce.
        residuals *= np.linalg.norm(residuals, axis=0) > 1e-10 * np.linalg.norm(right, axis=0)
        return conjugate_gradients(times, residuals, self.preconditioner, tolerance, steps, start)


def _term_times(term: ScaledTerm, s: Floats, vectors: Floats) -> Floats:
    """Z (S (x) K) Z' vectors"""
    related = term.related(vectors)
    mixed = np.multiply(related, s, out=related) if len(s) == 1 else np.tensordot(s, related, 1)
    return term.incidence @ mixed.reshape(-1, vectors.shape[1])


def probe_count(model: MixedModel) -> int:
    """The number of random probes. Together with y, they fill whole passes over the genotypes.

    A sketch of H lacks the ungenotyped families, so that its controls remove little noise. The Monte Carlo
    error is then a standard error over the root of this count, and single-step takes two passes or more.
    """
    least = 2 if model.related[0].random_effect.relationship.descent else 1
    return min(max(round(PROBE_RECORDS / model.size / LANES), least) * LANES - 1, MOST_PROBES)


class SampledLikelihood(NamedTuple):
    point: reml.Point
    traces: Floats
    covariance: Floats  # Monte Carlo, of the traces and then of -2 log L
    projected: Floats  # P y, roughly


def sampled(projection: Projection, variances: Floats, seed: int) -> SampledLikelihood:
    model, near = projection.model, projection.preconditioner
    probes = near.probes(probe_count(model), np.random.default_rng([seed, 3]))
    steps: Steps = []
    solved = projection.solve(np.hstack([model.y, probes]), PROBE_TOLERANCE, steps)
    turned = near(projection.fixed.residuals(probes))
    forms = (
        np.einsum("alk,blk->kab", term.sums(solved[:, 1:]), term.related(turned)) for term in model.terms
    )
    samples = [[*map(term.parameters_of, tables)] for term, tables in zip(model.terms, forms, strict=True)]
    logs = [[log_forms(steps, 1 + probe)] for probe in range(probes.shape[1])]
    controls = [
        np.einsum("ij,ij->j", probes, turned) - model.degrees_of_freedom,
        np.square(near.gathered(turned)).sum(axis=0) - near.width + np.square(near.inverse_root).sum(),
    ]
    means, covariance = _controlled(np.hstack([*samples, logs]), np.column_stack(controls))
    projected, traces = solved[:, 0], means[:-1]
    working = model.components_times(solved[:, :1])[:, :, 0].T
    images = projection.solve(working, INFORMATION_TOLERANCE)
    information = working.T @ images  # with the next line, its error is of the second order
    information += information.T - images.T @ projection.covariance_times(images)
    minus2logl = model.degrees_of_freedom * np.log(2 * np.pi) + near.log_determinants + means[-1]
    minus2logl += model.y[:, 0] @ projected
    point = reml.Point(variances, float(minus2logl), traces - projected @ working, information)
    return SampledLikelihood(point, traces, covariance, solved[:, :1].copy())


def _controlled(samples: Floats, controls: Floats) -> tuple[Floats, Floats]:
    """The samples' means and their covariance, by regression on controls whose true means are 0."""
    design = np.column_stack([np.ones(len(samples)), controls / np.linalg.norm(controls, axis=0)])
    weights = np.linalg.pinv(design)
    residuals = samples - design @ (weights @ samples)
    spread = residuals.T @ residuals / (len(samples) - design.shape[1])
    return weights[0] @ samples, spread * (weights[0] @ weights[0])


@dataclass(frozen=True)
class Estimated:
    outcome: Outcome  # its covariance includes the Monte Carlo one
    minus2logl: float
    traces: Floats
    covariance: Floats  # Monte Carlo, of the estimates
    minus2logl_error: float
    projected: Floats  # P y at the last evaluation


def by_moments(projection: Projection, variances: Floats, seed: int) -> Floats:
    """A start for REML: MINQUE (Rao 1971), with P~ at these variances for its weights.

    It equates each (P~ y)' V_k (P~ y) to its expectation under the true K, in one pass over the genotypes.
    """
    model, near = projection.model, projection.at(variances).preconditioner
    count = min(max(MOMENT_VECTORS // len(variances), 2), LANES) - 1
    probes = near.probes(count, np.random.default_rng([seed, 4]))
    turned = near(projection.fixed.residuals(np.hstack([model.y, probes])))
    images = model.components_times(turned)
    squares, images = images[:, :, 0] @ turned[:, 0], images[:, :, 1:]
    known = sum(
        _term_times(term, term.known, turned[:, 1:]) for term in model.terms if term.known is not None
    )
    information, of_known = np.empty((len(variances),) * 2), np.empty(len(variances))
    for index, image in enumerate(images):
        weighted = near(projection.fixed.residuals(image)) / count
        information[index], of_known[index] = (
            np.einsum("kij,ij->k", images, weighted),
            np.sum(known * weighted),
        )
    cone, gradient = cone_of(model), information @ variances + of_known - squares
    return cone.raised(variances + cone.step(variances, gradient, (information + information.T) / 2))


def estimated(projection: Projection, start: Floats, iterations: int, seed: int) -> Estimated:
    """The REML estimates. Each iteration's probes have the same random numbers, for a smooth gradient."""
    model = projection.model
    tolerance = min(np.sqrt(model.size / STEADY_RECORDS), 1)
    found: list[SampledLikelihood] = []
    with step("REML") as advance:

        def evaluate(variances: Floats) -> reml.Point:
            found.append(sampled(projection.at(variances), variances, seed))
            advance()
            return found[-1].point

        best = reml.minimise(
            evaluate, start, reml.Search(cone_of(model), tolerance, SAMPLING_NOISE, iterations)
        )
    (point, traces, noise, projected), cone = found[-1], cone_of(model)
    last = cone.step(point.variances, point.gradient, point.information)
    variances, free = cone.raised(point.variances + last), cone.tangents(point.variances)
    response = free @ inverse(free.T @ point.information @ free) @ free.T
    covariance, (estimates, boundary) = response @ noise[:-1, :-1] @ response, cone.reported(variances)
    outcome = Outcome(
        variances, variances, estimates, best.covariance(cone) + covariance, boundary, best.iterations
    )
    minus2logl = point.minus2logl + point.gradient @ last + last @ point.information @ last / 2
    return Estimated(outcome, float(minus2logl), traces, covariance, float(np.sqrt(noise[-1, -1])), projected)
