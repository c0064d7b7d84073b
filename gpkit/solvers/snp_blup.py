"""One trait by the equations of SNP-BLUP (Meuwissen et al. 2001), for more individuals than markers.

T holds X, the Z of each independent term, and last the markers' codes F. After T'T, no step's cost depends on
the number of records. With D the root of each column's variance over the residual's (1 for X), and I on the
diagonal of the random effects, the mixed model equations are those of Bates et al. (2015):

    M = D T'T D + I = L L'
    P = (1 - T D M^-1 D T') / residual variance
    log|V| + log|X' V^-1 X| = df log(residual variance) + log|M|
    tr(P V_k) = (the term's columns - its part of tr M^-1) / its variance

An individual with the codes f has a PEV of |L^-1 f|^2 times the genetic variance.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gpkit.inference import lanczos
from gpkit.inference.estimation import Estimation
from gpkit.inference.reml import Point
from gpkit.inference.task import Task
from gpkit.model.design import LeastSquares, Matrix
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics import card, dense, products
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import BAND_ENTRIES, Basis, Link, PevFactor, error_precision
from gpkit.prediction.targets import Sum
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, VECTOR_CALLS, Cost
from gpkit.solvers.dense import with_predictors
from gpkit.solvers.group_means import group_cost
from gpkit.solvers.projection import ScanProjection
from gpkit.solvers.results import Results, is_listed, log_fit, user_coding
from gpkit.solvers.solution import Solution

NAME = "marker space, mixed model equations"
PASSES = 10  # over the genotypes, for products with a few vectors
MOST_LANCZOS_STEPS = 100


def cost(model: MixedModel, task: Task) -> Cost:
    if obstacle := _obstacle(model, task):
        return Cost(obstacle=obstacle)
    (term,) = model.related
    genomic, recorded = term.random_effect.relationship.features, len(term.random_effect.training)
    assert genomic
    markers, others = genomic.feature_count, (other for other in model.random if other is not term)
    order = markers + model.fixed.shape[1] + sum(len(other.random_effect.training) for other in others)
    if products.counts_serve(genomic.coded, model.roots, recorded):
        crossing = 2 * genomic.cost(recorded, markers // 2).seconds
    else:
        crossing = recorded * markers * (markers / 2 / DENSE_PRODUCTS + 4 / ENTRIES)
    evaluations = 1 if task.given else 2.5 if len(model.random) == 1 and not task.is_cheap(order) else 7
    passing = len(genomic) * markers / VECTOR_CALLS
    fitting = evaluations * (order**3 / 3 / DENSE_PRODUCTS + 4 * order**2 / ENTRIES) + PASSES * passing
    within = group_cost(model, task, 2 * passing)
    seconds = task.rounds * (crossing / model.alike + fitting) + within.seconds
    basis_bytes = model.alike * 2 * markers**2 * task.reliabilities
    if task.reliabilities:
        seconds += len(genomic) * markers * (markers / 4 / DENSE_PRODUCTS + 2 / ENTRIES / model.alike)
    bands = 28 * min(len(genomic) * markers, BAND_ENTRIES)
    selected = genomic.coded.calls.packed.nbytes * recorded / len(genomic)
    memory = 16 * order**2 + basis_bytes + selected + max(bands, within.memory) + 400 * model.size
    return Cost(memory, seconds, kept=basis_bytes)


def _obstacle(model: MixedModel, task: Task) -> str:
    related = model.related
    genomic = related[0].random_effect.relationship.features if len(related) == 1 else None
    if not genomic or is_listed(model, related[0]) or len(related[0].slots) > 1 or task.leave_one_out:
        return "takes G as the only relationship and the only inherited term, and no --loo"
    if any(len(term.rows) > 1 for term in model.terms) or model.residual.known is not None:
        return "takes one variance for each term, and an estimated residual"
    return ""


def solve(original: MixedModel, task: Task) -> Solution:
    model = original.on_training_levels().normalised(lambda term: term.random_effect.among_training)
    estimation = Estimation[Equations](model, task)
    log_fit(model, NAME)
    design = model.once("design of SNP-BLUP", lambda: Design.of(model))
    records = RightHandSides(design, design.sums(model.y)[:, 0], float(np.square(model.y).sum()))
    cheap = task.is_cheap(len(design.products))

    def likelihood(variances: Floats, _: Floats) -> Equations:
        return Equations(model, records, variances)

    def start() -> Floats | None:
        if cheap or len(model.random) > 1:
            return None
        return _lanczos_start(model, records, lambda entries: estimation.at(entries, likelihood))

    outcome = estimation.settle(likelihood, cheap, start)
    state = estimation.at(outcome.parameters, likelihood)
    terms = (design.in_features(term) if term.relationship else term for term in model.random)
    fixed = slice(model.fixed.shape[1])
    results = Results(
        original,
        model,
        replace(model, random=tuple(terms)),
        outcome,
        state.minus2logl,
        (model.y - design.times(state.solution[:, None])) / state.residual,
        state.traces,
        state.solution[fixed],
        state.errors(user_coding(model)),
        NAME,
    )
    solution = with_predictors(results, task, state.pev, state.projected, state.explained)
    if task.projection:
        solution = replace(
            solution, projection=ScanProjection(results, state.projected, of_features=state.marker_forms)
        )
    return solution


@dataclass(frozen=True, eq=False)
class Design:
    """T and T'T, which alike models share."""

    plain: Matrix  # the columns before the markers
    incidence: Matrix  # records x the individuals of `genomic`
    genomic: Genomic
    columns: dict[str, slice]  # of each random term
    products: Floats

    @classmethod
    def of(cls, model: MixedModel) -> "Design":
        (term,) = model.related
        genomic, z = term.random_effect.among_training.features, term.incidence
        assert genomic
        others = [other for other in model.random if other is not term]
        plain = sparse.hstack([model.fixed, *(other.incidence for other in others)], format="csr")
        ends = np.cumsum([model.fixed.shape[1], *(other.levels for other in others), genomic.feature_count])
        columns = {each.name: slice(*ends[place : place + 2]) for place, each in enumerate([*others, term])}
        first = plain.shape[1]
        among_markers = genomic.placed_feature_products(np.sqrt((z.T @ z).diagonal()))
        whole = card.empty_beside(among_markers, (int(ends[-1]),) * 2, np.float64)
        whole[first:, first:] = among_markers
        whole[:first, :first] = card.placed((plain.T @ plain).toarray())
        whole[first:, :first] = card.placed(genomic.sparse_feature_sums(z.T @ plain))
        whole[:first, first:] = whole[first:, :first].T
        return cls(plain, z, genomic, columns, whole)

    def sums(self, vectors: Floats) -> Floats:
        """T' vectors"""
        return np.vstack([self.plain.T @ vectors, self.genomic.feature_sums(self.incidence.T @ vectors)])

    def times(self, effects: Floats) -> Floats:
        """T @ effects"""
        plain, of_markers = np.split(effects, [self.plain.shape[1]])
        return self.plain @ plain + self.incidence @ self.genomic.feature_values(of_markers)

    def in_features(self, term: ScaledTerm) -> ScaledTerm:
        """The genomic term, with F as the way from the markers' effects to those of its levels."""
        from scipy.sparse.linalg import LinearOperator

        genomic = self.genomic
        shape = len(genomic), genomic.feature_count
        values, sums = genomic.feature_values, genomic.feature_sums
        reach: Any = LinearOperator(
            shape,
            lambda one: values(one.reshape(-1, 1)),
            lambda one: sums(one.reshape(-1, 1)),
            values,
            float,
            sums,
        )
        return replace(term, reach=reach, in_features=True)


@dataclass(frozen=True)
class RightHandSides:
    """The sufficient statistics of y for the likelihood."""

    design: Design
    sums: Floats  # T'y
    squares: float  # y'y


class Equations:
    """The equations at some variances."""

    def __init__(self, model: MixedModel, records: RightHandSides, variances: Floats) -> None:
        self.model, self.records, self.variances = model, records, variances
        self.design, self.residual = records.design, float(variances[-1])
        self.columns = [self.design.columns[term.name] for term in model.random]
        self.roots = np.ones(len(records.sums))  # D
        for columns, variance in zip(self.columns, variances, strict=False):
            self.roots[columns] = np.sqrt(variance / self.residual)
        factor = dense.cholesky(self._lower_matrix(), triangular=True)
        self.log_determinants = model.degrees_of_freedom * np.log(self.residual) + dense.log_determinant(
            factor
        )
        self.whitening = dense.invert_lower(factor)  # L^-1
        self.solution = self._solved(records.sums[:, None])[:, 0]
        self.quadratic = float(records.squares - records.sums @ self.solution) / self.residual  # y'P y

    def _lower_matrix(self) -> Floats:
        whole = self.design.products
        out, roots = card.placed_zeros(whole.shape), card.beside(whole, self.roots)

        def fill(rows: slice) -> None:
            out[rows, : rows.stop] = whole[rows, : rows.stop] * roots[rows, None] * roots[: rows.stop]
            out[rows, rows] = np.tril(out[rows, rows])

        card.by_bands(out, fill, 32)
        dense.add_to_diagonal(out, 1.0 * (np.arange(len(out)) >= self.model.fixed.shape[1]))
        return out

    def _solved(self, sums: Floats) -> Floats:
        """D M^-1 D sums"""
        half = dense.lower_times(self.whitening, self.roots[:, None] * sums)
        return self.roots[:, None] * dense.lower_times(self.whitening, half, transposed=True)

    def projected(self, vectors: Floats) -> Floats:
        """P @ vectors"""
        return (vectors - self.design.times(self._solved(self.design.sums(vectors)))) / self.residual

    @property
    def minus2logl(self) -> float:
        return float(
            self.model.degrees_of_freedom * np.log(2 * np.pi) + self.log_determinants + self.quadratic
        )

    @cached_property
    def _explained_shares(self) -> Floats:
        """1 - the diagonal of M^-1, which is the reliability of each random effect."""
        return 1 - dense.banded_squares(self.whitening)

    @cached_property
    def traces(self) -> Floats:
        effective = np.array([self._explained_shares[columns].sum() for columns in self.columns])
        return np.append(effective, self.model.degrees_of_freedom - effective.sum()) / self.variances

    @cached_property
    def point(self) -> Point:
        """-2 log L with its gradient and average information.

        Each working variate V_k P y is T a + c y, so their products follow from T'T, T'y and y'y.
        """
        records, whole = self.records, self.design.products
        effects, of_y = np.zeros((len(whole), len(self.variances))), np.zeros(len(self.variances))
        for index, columns in enumerate(self.columns):
            effects[columns, index] = self.solution[columns] / self.variances[index]
        effects[:, -1], of_y[-1] = -self.solution / self.residual, 1 / self.residual  # this one is P y
        sums = dense.times(whole, effects) + np.outer(records.sums, of_y)
        among = effects.T @ sums + np.outer(of_y, records.sums @ effects + records.squares * of_y)
        information = (among - sums.T @ self._solved(sums)) / self.residual
        return Point(self.variances, self.minus2logl, self.traces - among[-1], information)

    def errors(self, coding: Matrix) -> Floats:
        """The standard errors of these combinations of the fixed effects."""
        fixed = self.whitening[:, : coding.shape[1]]
        return np.sqrt(self.residual * dense.column_squares(dense.times_sparse(fixed, coding.T)))

    def explained(self, term: ScaledTerm, weights: Floats) -> Floats:
        """The variances of the predictions of an independent term's effects."""
        variance = self.variances[self.model.random.index(term)]
        return variance * np.square(weights) * self._explained_shares[self.design.columns[term.name]]

    def marker_forms(self) -> Floats:
        """t'P t for each marker's column t of T."""
        (term,) = self.model.related
        variance = self.variances[self.model.random.index(term)]
        return self._explained_shares[self.design.columns[term.name]] / variance

    def pev(self, total: Sum) -> PevFactor:
        (part,) = total.parts
        markers = self.design.columns[part.term.name]
        count = markers.stop - markers.start
        corner = self.whitening[markers, markers]
        basis = Basis.of(corner, lower=True, kind=error_precision(corner))
        scale = np.full(count, np.sqrt(part.target_variance))
        return PevFactor(
            (Link(part.term.name),), basis, scale, np.zeros((0, count), np.float32), of_errors=True
        )


def _lanczos_start(model: MixedModel, records: RightHandSides, at: lanczos.Likelihood) -> Floats:
    """The start from S = F'F after absorbing X, whose eigenvalues are those of G that are not 0."""
    whole, first = records.design.products, model.fixed.shape[1]
    fixed, with_fixed = LeastSquares(model.fixed), card.fetched(whole[first:, :first])
    if not card.holder(whole):
        whole = whole.astype(np.float32)

    def times(vectors: Floats) -> Floats:
        both = dense.symmetric_times(whole, np.pad(vectors, ((first, 0), (0, 0))))
        return both[first:] - with_fixed @ fixed.solve(both[:first])

    of_fixed, of_markers = np.split(records.sums, [first])
    coefficients = fixed.solve(of_fixed)
    vectors = np.column_stack([of_markers - with_fixed @ coefficients, lanczos.probes(len(of_markers))])
    steps = min(lanczos.steps_for(model), MOST_LANCZOS_STEPS)
    of_sums, of_trace = lanczos.rules(times, vectors, steps, len(of_markers))
    whole = records.design.products  # This frees the copy.
    # y's squares along an eigenvector of G are those of F'y along one of S, over the eigenvalue.
    weights = of_sums.weights / np.maximum(of_sums.nodes, 1e-9 * of_sums.nodes.max())
    rest = max(records.squares - of_fixed @ coefficients - weights.sum(), 0)
    of_y = lanczos.Rule(np.append(of_sums.nodes, 0), np.append(weights, rest))
    return lanczos.calibrated_start(lanczos.Curve(of_y, of_trace, model.degrees_of_freedom), fixed, at)
