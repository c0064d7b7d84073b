"""Single-step at given variances without G, A22 or their inverses: H is only multiplied by vectors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpkit.model.design import incidence
from gpkit.model.predictor import Inputs, Predictor, Training
from gpkit.model.result import Fit
from gpkit.model.spec import GENETIC
from gpkit.model.variances import Key
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import Relationship
from gpkit.relationships.large_core import LargeCore
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.relationships.single_step import Core
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import step
from gpkit.solvers.fitting import Job
from gpkit.solvers.free.fitting import solve, with_core
from gpkit.solvers.free.likelihood import Solver
from gpkit.solvers.free.reliability import Reliabilities, reliabilities
from gpkit.solvers.free.workspace import Sketch, Workspace
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.general.fitting import check
from gpkit.solvers.general.terms import Problem, Slot, Term
from gpkit.solvers.sparse.iterative import approximate_reliabilities
from gpkit.solvers.system import Method

COLUMNS = 32  # of features at a time


class SingleStep:
    """Its fits share one workspace. Their training animals are all of the pedigree's."""

    def __init__(self, relationship: Relationship, recorded: Integers, core_size: int, seed: int) -> None:
        assert isinstance(relationship, Pedigreed) and isinstance(relationship.core, LargeCore)
        self.relationship, self.core, self.recorded = relationship, relationship.core, recorded
        self.space = Workspace(self.core.blended, self.core, np.arange(len(self.core)), core_size, seed)

    def fit_all(self, jobs: Sequence[Job], training: Training, method: Method) -> list[Fit]:
        if not method.given:
            raise InputError("Single-step of this size needs --variances, with rows for all of its traits.")
        return [self._fit(job, training, method) for job in jobs]

    def _fit(self, job: Job, training: Training, method: Method) -> Fit:
        own, core = self.relationship, self.core
        assembly = Assembly(job, training, method.given, lambda term: own)
        check(assembly, method)
        solved = solve(assembly, self._sketch, method, self.space.seed)
        weights, variances = np.column_stack(list(solved.weights.values())), solved.solution.outcome.solved_at
        values = own.times(weights).T
        if not method.reliabilities:
            return solved.fit({}, values, np.full(values.shape, np.nan))
        with step("Reliabilities"):
            found, rows = approximate_reliabilities(assembly, variances, solved.solver.s, self._genomic)
        spread = np.zeros((len(own.ancestry), weights.shape[1]))
        spread[own.places] = weights
        indirect = core.a22_inverse @ own.ancestry.times(spread)[core.blended.places]  # Gw^-1 u
        inputs = Inputs.plain(np.arange(len(core)))
        predictors = {
            target: Predictor(inputs, indirect[:, row].copy(), None, rows[row].approximation)
            for row, target in enumerate(solved.weights)
        }
        return with_core(
            solved.fit(predictors, values, found), self.space, [rows[row] for row in sorted(rows)]
        )

    @cached_property
    def _sketch(self) -> Sketch:
        """The recorded animals' regression on the leading features of Gw, in no more memory."""
        genotyped, places = self.space.sketch.features, self.relationship.places[self.recorded]
        size = max(min(genotyped.shape[1], genotyped.size // len(places)), 1)
        features = np.empty((len(places), size), np.float32)

        def fill(columns: slice) -> None:
            features[:, columns] = self.core.regressed(genotyped[:, columns].astype(float))[places]

        with step("Relationships through the pedigree"):
            in_parallel(fill, spans(size, COLUMNS))
        return Sketch.of(self.recorded, features, self.relationship.diagonal())

    def _genomic(
        self, core: Core, line: Integers, information: Floats, correlations: Floats
    ) -> list[tuple[Floats, Reliabilities]]:
        count, rows = len(core), len(correlations)
        keys, ones = tuple(Key(GENETIC, str(row)) for row in range(rows)), np.ones(rows)
        slot = Slot(np.arange(count), line, np.ones(count))
        term = Term(keys, (tuple(range(rows)),), (slot,), count, ones, ones, self.core)
        groups, group = np.unique(core.blended.genomic.coded.group, return_inverse=True)
        problem = Problem(np.zeros((count, 1)), incidence(group, len(groups)), (term,), 1 / information)
        solver = Solver(problem, self.space.sketch).at(problem.cone.raised(correlations[term.pairs]))
        return [(own.values, own) for own in reliabilities(solver, self.space)]
