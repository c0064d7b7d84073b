"""Fitting the general model with dense matrices, and its predictors."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from scipy import sparse

from gpkit.model.observations import Observations
from gpkit.model.predictor import Basis, Certainty, Inputs, Link, Predictor, Target, Training
from gpkit.model.result import Fit
from gpkit.numerics.arrays import Floats
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.kronecker import KroneckerWhitening, Rotation
from gpkit.solvers.general.records import RecordWhitening
from gpkit.solvers.general.results import Parts, Solution, fit_of, targets
from gpkit.solvers.general.structure import structure_of
from gpkit.solvers.general.system import DenseSystem, formed
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.scaling import refuse_unidentified
from gpkit.solvers.system import Method, Outcome, explained_for


def assembled(responses: Sequence[Observations], training: Training, method: Method) -> Assembly:
    count = len(training.animals)
    require_memory(method.held_bytes + 8 * count**2, f"The relationships of {count:,} animals")
    return Assembly(responses, training, method.given, cache(partial(formed, training)))


def check(assembly: Assembly, method: Method) -> None:
    """That the variances can be estimated, or that those given are valid."""
    problem = assembly.problem
    if not method.given:
        if structure := structure_of(assembly, method):
            refuse_unidentified(structure, structure.components)
        elif not method.start:
            pairs = zip(problem.components, problem.informative, strict=True)
            refuse_unidentified(problem, [component if used else None for component, used in pairs])
        return
    for term, s in problem.matrices(assembly.in_problem_units(method.given)):
        patterns = [np.ones(len(s), bool)]
        if not all(term.informative):  # only the rows that meet in a level need to be valid together
            present = abs(term.incidence).sum(axis=0).reshape(len(s), -1) > 0
            patterns = list(np.unique(present.T, axis=0))
        for rows in patterns:
            if rows.any() and np.linalg.eigvalsh(s[np.ix_(rows, rows)])[0] < -1e-6 * s.max():
                raise InputError(
                    f"The given {term.name} covariances of {some((key.response for key in term.keys), 8)} "
                    "are not positive semi-definite: no traits can have those correlations. Check their "
                    "signs and digits."
                )


def fit_jointly(responses: Sequence[Observations], training: Training, method: Method) -> Fit:
    assembly, names = assembled(responses, training, method), some((own.name for own in responses), 8)
    check(assembly, method)
    system = DenseSystem(assembly, method)
    log.info("Fitting %s: %s records in %s", names, f"{assembly.problem.size:,}", system)
    with explained_for(names):
        outcome = system.settle(method, assembly.in_problem_units)
        factored = system.at(outcome.solved_at)
    traces = factored.traces if not (method.rough and method.given) else None
    (coefficients, root), projected = factored.fixed_effects(), factored.projected_y
    if rotation := system.rotation:
        coefficients, root = coefficients[rotation.fixed_columns], root[:, rotation.fixed_columns]
        projected = rotation.back(projected).reshape(-1, 1)[rotation.rows]
        predictors = _rotated_predictors(assembly, outcome, factored, rotation, method)
    else:
        whitening = system.record_whitening(factored) if method.reliabilities else None
        predictors = _predictors(assembly, outcome, factored, whitening)
    errors = np.linalg.norm(
        sparse.block_diag([own.design.transform for own in assembly.scalings]) @ root.T, axis=1
    )
    solution = Solution(
        outcome, factored.minus2logl, projected[:, 0], traces, coefficients, errors, str(system)
    )
    return fit_of(assembly, solution, predictors)


def inputs_of(assembly: Assembly, parts: Parts) -> Inputs:
    """An animal's covariances with the records, and its variance, in the problem's units."""
    links = (
        Link(
            term.name,
            np.maximum(assembly.places, 0) if term.relationship is None else slot.level,
            s[row, slot.part] * slot.loading * term.norm,
        )
        for term, s, row in parts
        for slot in term.slots
    )
    return Inputs(tuple(links), {term.name: s[row, row] * term.norm**2 for term, s, row in parts})


def _predictors(
    assembly: Assembly, outcome: Outcome, factored: Factored, whitening: RecordWhitening | None
) -> dict[Target, Predictor]:
    """Reliabilities need the whitening."""
    certainty = None
    if whitening:
        fixed = np.ascontiguousarray(factored.fixed_part.T, np.float32)
        certainty = Certainty(Basis.of(whitening.matrix, lower=True), np.ones(fixed.shape[1]), fixed)
    return {
        target: Predictor(
            inputs_of(assembly, parts),
            assembly.deviations[target.response] * factored.projected_y[:, 0],
            certainty if target.kind != "total" else None,
        )
        for target, parts in targets(assembly, outcome)
    }


def _rotated_predictors(
    assembly: Assembly, outcome: Outcome, factored: Factored, rotation: Rotation, method: Method
) -> dict[Target, Predictor]:
    """All traits share the eigenvectors as their basis."""
    inputs, predictors = Inputs.plain(rotation.animals), {}
    basis = Basis.of(rotation.vectors.T) if method.reliabilities else None

    def combined(covariances: Floats, vectors: Floats) -> Floats:
        return np.tensordot(covariances, vectors.reshape(len(covariances), len(rotation.animals), -1), 1)

    for target, ((term, s, row),) in targets(assembly, outcome):
        weights = (
            rotation.vectors @ combined(term.norm**2 * s[row, : len(term.keys)], factored.projected_y)[:, 0]
        )
        certainty = None
        if basis:
            assert isinstance(factored.whitening, KroneckerWhitening)
            covariances = term.norm * s[row, : len(term.keys)] / np.sqrt(s[row, row] or np.inf)
            fixed = combined(covariances, factored.fixed_part).astype(np.float32).T @ basis.bands[0]
            certainty = Certainty(basis, np.sqrt(factored.whitening.explained(covariances)), fixed)
        predictors[target] = Predictor(inputs, assembly.deviations[target.response] * weights, certainty)
    return predictors
