"""Fitting a model on a pedigree: exactly where the equations can be factorised, else by iteration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from gpkit.model.observations import Observations
from gpkit.model.predictor import Basis, Certainty, Inputs, Link, Predictor, Target, Training, Values
from gpkit.model.result import Fit
from gpkit.model.spec import GENETIC
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats
from gpkit.numerics.sparse_layout import Layout, layout_of
from gpkit.relationships import pedigreed
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.runtime.budget import fits_in_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log, step
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.fitting import check
from gpkit.solvers.general.results import Solution, fit_of, targets, with_means
from gpkit.solvers.general.structure import structure_of
from gpkit.solvers.general.system import first_guess
from gpkit.solvers.sparse.approximate import by_cholesky
from gpkit.solvers.sparse.equations import Equations
from gpkit.solvers.sparse.exact import AtVariances, Factorised, SparseSystem
from gpkit.solvers.sparse.iterative import Iterated, approximate_reliabilities
from gpkit.solvers.sparse.reliability import reliabilities
from gpkit.solvers.system import Method, Outcome, explained_for, taken

WORTH_PRUNING = 0.7  # the share of the animals that REML needs
REML_EQUATIONS = 3_000_000


def fit_on_pedigree(responses: Sequence[Observations], training: Training, method: Method) -> Fit:
    """The training animals are all of the pedigree's."""
    relationship, names = training.terms[GENETIC], some((own.name for own in responses), 8)
    assert isinstance(relationship, Pedigreed)
    assembly = Assembly(responses, training, method.given, lambda term: relationship)
    check(assembly, method)
    informative = np.concatenate([assembly.places, np.arange(len(relationship.core or ()))])
    needed = relationship.ancestry.pedigree.ancestry(relationship.places[informative])[relationship.places]
    with explained_for(names):
        outcome, state = _settled(assembly, needed, method, names)
        return _fit(assembly, outcome, state, method)


def _settled(assembly: Assembly, needed: Flags, method: Method, names: str) -> tuple[Outcome, AtVariances]:
    """Only reliabilities need equations for the animals that are no ancestors of informative ones."""
    at_once = method.reliabilities and (bool(method.given) or needed.mean() > WORTH_PRUNING)
    equations = Equations(assembly, needed | at_once)
    layout = _layout(equations, method, for_reml=not method.given)
    how = "sparse equations" if layout else "equations, by iteration"
    log.info(
        "Fitting %s: %s records in %s %s", names, f"{assembly.problem.size:,}", f"{equations.size:,}", how
    )
    if method.given:
        outcome = taken(assembly.problem.cone, assembly.in_problem_units(method.given))
    elif layout:
        system = SparseSystem(equations, layout, first_guess(assembly), structure_of(assembly, method))
        outcome = system.settle(method, assembly.in_problem_units)
        if at_once or not method.reliabilities:
            return outcome, system.at(outcome.solved_at)
        del system
        equations = Equations(assembly, needed | True)
        layout = _layout(equations, method, for_reml=False)
    else:
        raise InputError(
            f"The {equations.size:,} equations of {names} are too many for REML in this memory. Estimate the "
            "variances on recent generations, with --keep, and give them with --variances."
        )
    return outcome, Factorised(equations, outcome.solved_at, layout) if layout else Iterated(
        equations, outcome.solved_at
    )


def _layout(equations: Equations, method: Method, for_reml: bool) -> Layout | None:
    if equations.size > (REML_EQUATIONS if for_reml else pedigreed.EXACT_EQUATIONS):
        return None
    with step("Ordering the equations"):
        genetic = np.zeros(equations.size, bool)
        for pool in equations.genetic_pools:
            genetic[pool.start : pool.start + pool.size] = True
        layout = layout_of(equations.pattern(), equations.core.equation, ~genetic)
    log.debug("Dense fronts: %s", ", ".join(str(own.size) for own in layout.fronts))
    fits = fits_in_memory(method.held_bytes + 18 * layout.entries + 40 * len(equations.core.equation) ** 2)
    return layout if fits and (for_reml or layout.operations < pedigreed.EXACT_OPERATIONS) else None


def _fit(assembly: Assembly, outcome: Outcome, state: AtVariances, method: Method) -> Fit:
    count, exact = assembly.problem.fixed.shape[1], isinstance(state, Factorised)
    errors, traces, minus2logl = np.full(count, np.nan), None, np.nan
    genetic, certainties = with_means(assembly, assembly.problem.terms[0], state.s), dict[int, Certainty]()
    found = np.full((len(genetic), len(state.equations.relationship)), np.nan)
    if isinstance(state, Factorised):
        minus2logl = state.minus2logl
        if not (method.rough and method.given):
            traces, errors = state.traces, _fixed_errors(assembly, state)
    if method.reliabilities:
        with step("Reliabilities"):
            if isinstance(state, Factorised):
                found = reliabilities(state, genetic)
            else:
                found, certainties = approximate_reliabilities(
                    assembly, state.variances, genetic, by_cholesky
                )
    solved = {}
    for target, parts in targets(assembly, outcome):
        values = np.zeros(found.shape[1])
        for term, s, row in parts:
            effects = term.norm * term.related(state.projected) @ s[row, : len(term.keys)]
            values += effects if term.relationship is not None else _of_animals(assembly, term.name, effects)
        _, s, row = parts[0]
        solved[target] = Values(
            assembly.deviations[target.response] * values[None], found[[row]] * (s[row, row] > 0)
        )
    predictors = _indirect(assembly, outcome, state, certainties) if method.reliabilities else {}
    name = "sparse equations, Cholesky" if exact else "sparse equations, conjugate gradients"
    solution = Solution(outcome, minus2logl, state.projected, traces, state.solution[:count], errors, name)
    return replace(fit_of(assembly, solution, predictors), solved=solved, approximate=not exact)


def _of_animals(assembly: Assembly, name: str, effects: Floats) -> Floats:
    codes = assembly.training.terms[name].codes()  # type: ignore[attr-defined]
    return np.pad(effects, (0, max(codes.max() + 1 - len(effects), 0)))[codes]


def _fixed_errors(assembly: Assembly, state: Factorised) -> Floats:
    """The user's coefficient is the solver's, plus some of its covariates', which share records with all."""
    transform = sparse.block_diag([own.design.transform for own in assembly.scalings], "csr")
    mixing = np.flatnonzero(np.diff(transform.tocsc().indptr) > 1)
    right = np.zeros((state.equations.size, len(mixing)))
    right[mixing, np.arange(len(mixing))] = 1
    every = np.arange(transform.shape[0])
    covariances, weights = state.solve(right)[every], transform[:, mixing].toarray()
    plain = transform.diagonal() * ~np.isin(every, mixing)
    variances = plain**2 * state.factor.inverse_at(every, every)
    variances += ((2 * plain[:, None] * covariances + weights @ covariances[mixing]) * weights).sum(axis=1)
    return np.sqrt(np.maximum(variances, 0))


def _indirect(
    assembly: Assembly, outcome: Outcome, state: AtVariances, approximate: dict[int, Certainty]
) -> dict[Target, Predictor]:
    """A new animal's value is its regression on the core: cov(u, w) Omega^-1 w."""
    equations, core = state.equations, state.equations.relationship.core
    if not core:
        return {}
    own, norm, exact = equations.core, assembly.problem.terms[0].norm, None
    genetic = with_means(assembly, assembly.problem.terms[0], state.s)
    reach = dense.solve_lower(state.roots[0], genetic[: len(state.s)])
    if isinstance(state, Factorised):
        whitening = dense.invert_lower(dense.cholesky(equations.omega(state.s, state.roots[0])))
        basis = Basis.of(whitening, lower=True)
        inverse = dense.mirrored(dense.lower_gram(whitening))
        exact = Certainty(
            basis, np.ones(len(inverse)), np.ascontiguousarray(state.core_root(inverse), np.float32)
        )
        weights = inverse @ state.solution[own.equation]
    elif state.omega_inverse is not None:
        weights = state.omega_inverse @ state.solution[own.equation]
    else:
        w = state.solution[own.equation].reshape(-1, len(core))
        weights = (w @ core.addition[0] + w @ core.a22_inverse).ravel()
    predictors, plain = {}, Inputs.plain(np.arange(len(core)))
    for target, ((_, s, row), *_) in (own for own in targets(assembly, outcome) if own[0].kind != "total"):
        loading, unit = reach[own.row, row] * (s[row, row] > 0), norm * assembly.deviations[target.response]
        if exact:
            inputs = Inputs((Link(GENETIC, own.animal, loading),), {GENETIC: genetic[row, row]})
            predictors[target] = Predictor(inputs, unit * weights, exact)
        else:
            folded = np.bincount(own.animal, unit * loading * weights, len(core)).astype(float)
            predictors[target] = Predictor(plain, folded, approximate.get(row))
    return predictors
