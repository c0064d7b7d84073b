"""How the general model is solved with dense matrices: the space, the precision, and where REML starts."""

from functools import cached_property

import numpy as np

from gpkit.model.predictor import Training
from gpkit.model.spec import RESIDUAL
from gpkit.numerics.arrays import Floats
from gpkit.relationships.stored import Stored
from gpkit.runtime.budget import require_memory
from gpkit.solvers import system
from gpkit.solvers.general import kronecker, memory, separated
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.records import RecordWhitening
from gpkit.solvers.general.structure import structure_of
from gpkit.solvers.general.terms import Problem
from gpkit.solvers.likelihood import Factored

FEW_RECORDS = 150  # of a response, with which the likelihood often has several optima
RESTARTS = 8
PRIOR_ENTRIES = 20  # with which a pair of environments starts at the typical pair's covariance


def formed(training: Training, term: str) -> Stored:
    count = len(training.animals)
    return Stored(training.matrix(term), np.arange(count), np.zeros(count, int))


class DenseSystem(system.System[Factored]):
    def __init__(self, assembly: Assembly, method: system.Method) -> None:
        self.assembly, size = assembly, assembly.problem.size
        held = method.held_bytes + sum(own.nbytes for own in assembly.training.matrices.values())
        self.rotation, job = None, f"Fitting {size:,} records together"
        self._structure = structure = structure_of(assembly, method)
        self.separated = bool(structure and separated.separable(assembly.problem, structure.shared_factors))
        if self.separated:
            lines, largest = assembly.problem.terms[0].levels, max(map(len, assembly.recorded))
            require_memory(held + memory.separated_bytes(size, lines + largest, method.reliabilities), job)
        elif kronecker.rotation_pays(assembly, method):
            animals = len(np.unique(assembly.places))
            cells = animals * len(assembly.responses)
            require_memory(held + memory.rotation_bytes(animals, cells, gaps=cells - size), job)
            self.rotation = kronecker.rotated(assembly)
        else:
            require_memory(held + memory.record_space_bytes(size), job)
        self.problem = self.rotation.problem if self.rotation else assembly.problem
        cheap = size <= system.small(method.rough) or (
            bool(self.rotation) and self.problem.fixed.shape[1] < 200
        )
        super().__init__(self.problem.cone, size, cheap, structure)

    def __str__(self) -> str:
        if self.separated:
            return "a block for each environment, and their factors"
        return f"record space, {'eigendecomposition' if self.rotation else 'Cholesky'}"

    def factored(self, variances: Floats) -> Factored:
        if self.rotation:
            return Factored(self.problem, variances, kronecker.KroneckerWhitening(self.problem, variances))
        single = not self.cheap and _well_conditioned(self.problem, variances)
        return Factored(
            self.problem,
            variances,
            RecordWhitening(self.problem, variances, np.float32 if single else np.float64),
        )

    def at_structure(self, parameters: Floats) -> Factored:
        if not (self.separated and self._structure):
            return super().at_structure(parameters)
        variances, loadings = (
            self._structure.expanded(parameters),
            self._structure.shared_loadings(parameters),
        )
        self._latest = None
        whitening = separated.SeparatedWhitening(
            self.problem, variances, loadings, self.assembly.spans, self._root
        )
        self._latest = Factored(self.problem, variances, whitening)
        return self._latest

    @cached_property
    def _root(self) -> Floats:
        return separated.relationship_root(self.problem)

    def record_whitening(self, factored: Factored) -> RecordWhitening:
        own = factored.whitening
        own = own if isinstance(own, RecordWhitening) else self.factored(factored.variances).whitening
        assert isinstance(own, RecordWhitening)
        return own

    def starts(self, hint: Floats | None) -> list[Floats]:
        if hint is not None:
            return [hint]
        few = self.cheap and min(map(len, self.assembly.recorded)) < FEW_RECORDS
        rng = np.random.default_rng(0)
        return [
            first_guess(self.assembly),
            *(_random_start(self.problem, rng) for _ in range(RESTARTS * few)),
        ]


def first_guess(assembly: Assembly) -> Floats:
    """Equal shares of the variance, with correlations a little under those of the records."""
    problem, count = assembly.problem, len(assembly.recorded)
    table = np.zeros((count, assembly.places.max() + 2))
    for row, span in enumerate(assembly.spans):
        table[row, assembly.places[span]] = problem.y[span, 0]
    lengths = np.maximum(np.linalg.norm(table, axis=1), 1e-300)
    correlations = 0.9 * (table @ table.T) / np.outer(lengths, lengths) + 0.1 * np.eye(count)
    if assembly.trial:
        correlations = _between_environments(table[:, :-1], len(problem.terms))
    place = {own.name: row for row, own in enumerate(assembly.recorded)}
    guesses = [
        correlations[place[a.response], place[b.response]] * (a.term == b.term) for a, b in problem.components
    ]
    return np.array(guesses) / len(problem.terms)


def _between_environments(table: Floats, terms: int) -> Floats:
    """What environments share is genetic, and is seen only in the entries that both have."""
    present, apart = (table != 0).astype(float), ~np.eye(len(table), dtype=bool)
    sums, counts = table @ table.T, present @ present.T
    typical = (sums[apart].sum() + 0.2 * PRIOR_ENTRIES) / (counts[apart].sum() + PRIOR_ENTRIES)
    covariances = (sums + PRIOR_ENTRIES * typical) / (counts + PRIOR_ENTRIES)
    values, vectors = np.linalg.eigh(np.where(apart, np.clip(terms * covariances, -0.8, 0.8), 1))
    return vectors * np.maximum(values, 0.1) @ vectors.T


def _random_start(problem: Problem, rng: np.random.Generator) -> Floats:
    parts = []
    for term in problem.terms:
        root = (
            rng.standard_normal((len(term.keys), 1))
            if term.name != RESIDUAL
            else np.zeros((len(term.keys), 1))
        )
        parts.append((root @ root.T + np.diag(rng.uniform(0.02, 1, len(root)) ** 2))[term.pairs])
    return np.concatenate(parts)


def _well_conditioned(problem: Problem, variances: Floats) -> bool:
    """The rule of the solver for one trait, with the residual's smallest eigenvalue for its variance."""
    largest, smallest = problem.known.max(), problem.known.min()
    for term, s in problem.matrices(variances):
        largest += s.diagonal().max() * max(np.square(own.loading).max() for own in term.slots) / term.norm**2
        smallest += np.linalg.eigvalsh(s)[0] if term.name == RESIDUAL else 0
    return bool(largest < system.SINGLE_RANGE * smallest)
