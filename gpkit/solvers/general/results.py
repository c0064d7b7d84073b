"""From the general model at its variances to a Fit, whichever solver got there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from gpkit.model.predictor import Predictor, Target
from gpkit.model.result import Fit, Response
from gpkit.model.spec import MATERNAL, RESIDUAL
from gpkit.model.variances import Key, Variances
from gpkit.numerics.arrays import Floats
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.terms import Term
from gpkit.solvers.system import Outcome

Parts = list[tuple[Term, Floats, int]]  # terms, each with its S and a row of that


@dataclass(frozen=True)
class Solution:
    """In the problem's units."""

    outcome: Outcome
    minus2logl: float
    projected: Floats  # P y
    traces: Floats | None
    coefficients: Floats
    errors: Floats  # of the coefficients in the user's coding
    solver: str


def targets(assembly: Assembly, outcome: Outcome) -> Iterator[tuple[Target, Parts]]:
    """All that is predicted, each with the effects that it adds up."""
    training = assembly.training
    kinds = {"gebv": [term for term in training.terms if term not in training.transient]}
    kinds |= {"total": list(training.terms)} if training.transient else {}
    kinds |= {MATERNAL: [MATERNAL]} if training.dam is not None else {}
    matrices = assembly.problem.matrices(outcome.estimates)
    matrices = [(term, with_means(assembly, term, s)) for term, s in matrices]
    traits = list(dict.fromkeys(own.trait for own in assembly.responses)) * assembly.trial
    rows = {
        key: (term, s, row)
        for term, s in matrices
        for row, key in enumerate([*term.keys, *(Key(term.name, trait) for trait in traits)])
    }
    for kind, terms in kinds.items():
        each = [Target(own.trait, own.level, kind) for own in assembly.responses]
        for target in (*each, *(Target(trait, "", kind) for trait in traits)):
            yield target, [rows[Key(term, target.response)] for term in terms]


def with_means(assembly: Assembly, term: Term, s: Floats) -> Floats:
    """In a trial, S with a further row and column for each trait's mean over the environments."""
    if not assembly.trial or term.name not in assembly.training.terms:
        return s
    traits = [own.trait for own in assembly.responses]
    members = np.equal.outer(list(dict.fromkeys(traits)), traits)
    units = np.array(
        [assembly.deviations[own.name] / assembly.deviations[own.trait] for own in assembly.responses]
    )
    weights = np.vstack([np.eye(len(s)), members * units / members.sum(axis=1, keepdims=True)])
    return weights @ s @ weights.T


def fit_of(assembly: Assembly, solution: Solution, predictors: Mapping[Target, Predictor]) -> Fit:
    problem, outcome, projected = assembly.problem, solution.outcome, solution.projected
    factors = [
        own for own in problem.matrices(outcome.estimates) if own[0].name not in assembly.training.terms
    ]
    effects = {term.name: (term, term.related(projected) @ s) for term, s in factors}
    residual = [own for own in problem.matrices(outcome.solved_at) if own[0].name == RESIDUAL]
    residuals = problem.independent_covariance(residual) @ projected
    ends = np.cumsum([own.design.rank for own in assembly.scalings])
    responses, squares = [], 0.0
    for own, scaling, span, end in zip(
        assembly.recorded, assembly.scalings, assembly.spans, ends, strict=True
    ):
        deviation, columns, random = scaling.deviation[0], slice(end - scaling.design.rank, end), []
        for factor in own.random:
            term, values = effects[factor.name]
            of_records = values[term.slots[0].level[span], term.keys.index(Key(factor.name, own.name))]
            random.append(deviation * of_records[np.unique(factor.codes, return_index=True)[1]])
        fixed = scaling.fixed_effects(solution.coefficients[columns], solution.errors[columns])
        responses.append(Response(own, fixed, tuple(random)))
        squares += float(np.square(deviation * residuals[span]).sum())
    # The smoother's trace is n - tr(R P), and tr(V P) is the degrees of freedom.
    others = np.array([own.term != RESIDUAL for own in problem.components], bool)
    smoothed = np.nan if solution.traces is None else outcome.solved_at[others] @ solution.traces[others]
    return Fit(
        responses=tuple(responses),
        variances=_variances(assembly, outcome),
        predictors=predictors,
        minus2logl=solution.minus2logl + sum(own.constant() for own in assembly.scalings),
        effective_parameters=problem.fixed.shape[1] + smoothed,
        residual_squares=squares,
        solver=solution.solver,
        iterations=outcome.iterations,
    )


def _variances(assembly: Assembly, outcome: Outcome) -> Variances:
    problem, training = assembly.problem, assembly.training
    units = problem.units * problem.informative  # a covariance that no records tell of is 0
    scales = np.concatenate(
        [np.sqrt(np.outer(term.scales, term.scales))[term.pairs] for term in problem.terms]
    )
    return Variances(
        components=problem.components,
        estimates=outcome.estimates * units,
        covariance=outcome.covariance * np.outer(units, units),
        scales=scales,
        boundary=outcome.boundary & problem.informative,
        inherited=frozenset(training.terms) - training.transient,
        known={own.name: float(np.mean(1 / own.weights)) for own in assembly.recorded if own.known_errors},
        structure=outcome.structure,
        identified=outcome.identified,
    )
