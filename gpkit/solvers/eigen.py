"""One relationship and a residual, in the eigenvectors of K (Thompson and Shaw 1990; Kang et al. 2008).

There V falls into a small matrix l_i S + R for each eigenvalue, and one change of the traits' basis, the
canonical transformation, makes all of those diagonal. The decomposition is dear, but then every evaluation
is nearly free, and traits with the same records share it. A missing record gets a fixed effect of its own,
which leaves the likelihood and the predictions exactly those of the records that exist.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.inference.estimation import Estimation
from gpkit.inference.task import Task
from gpkit.model.compression import compression_of
from gpkit.model.design import Matrix, as_dense
from gpkit.model.mixed_model import MixedModel
from gpkit.model.rotation import reduced
from gpkit.model.terms import Slot
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.predictor import Basis, Link, PevFactor
from gpkit.prediction.targets import Sum
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.runtime.progress import step
from gpkit.solvers.dense import projected, space_of, total_cost, with_predictors
from gpkit.solvers.likelihood import Factored
from gpkit.solvers.results import Results, is_listed, log_fit, user_coding
from gpkit.solvers.solution import Solution

EIGEN_PRODUCTS = 5  # times n^3, in the time of a decomposition
EVALUATIONS = 8  # the evaluations of the likelihood that a fit typically takes
FEW_COLUMNS = 200  # with fewer columns of fixed effects and gaps, an evaluation is cheap
RATIOS = np.geomspace(1e-3, 1e3, 13)


def cost(model: MixedModel, task: Task) -> Cost:
    if obstacle := _obstacle(model, task):
        return Cost(obstacle=obstacle)
    compression, traits = compression_of(model), len(model.residual.rows)
    units, rows = model.residual.levels, model.size
    if compression:
        sizes = zip(compression.strata, compression.sizes, strict=True)
        units, rows = sum(compression.sizes), sum(stratum.records.shape[1] * size for stratum, size in sizes)
    columns = traits * units - rows + model.fixed.shape[1]
    evaluations = 1 if task.given else EVALUATIONS + (len(RATIOS) if traits == 1 else 0)
    entries = traits * units * (columns + len(model.components))
    solving = Cost(
        56 * entries, evaluations * (2 * entries * columns / DENSE_PRODUCTS + 8 * entries / ENTRIES)
    )
    solving += Cost(8 * units**2, units**2 * model.fixed.shape[1] / DENSE_PRODUCTS)
    decomposing = Cost(32 * units**2, EIGEN_PRODUCTS * units**3 / DENSE_PRODUCTS)
    return total_cost(
        model, task, compression, solving, 4 * units**2 * task.reliabilities, decomposing, one_basis=True
    )


def _obstacle(model: MixedModel, task: Task) -> str:
    if len(model.random) != 1 or not model.related or is_listed(model, model.random[0]) or task.leave_one_out:
        return "takes one inherited relationship, no other random term, and no --loo"
    (term,), (occasion, part, _) = model.random, model.residual.slots[0]
    level, row, loading = term.slots[0]
    same_rows = [row[1:] for row in term.rows] == [row[1:] for row in model.residual.rows] and np.array_equal(
        row, part
    )
    if len(term.slots) > 1 or not same_rows or model.residual.known is not None:
        return "needs the same traits and classes in the term and in an estimated residual"
    first = np.unique(occasion, return_index=True)[1][occasion]
    if not np.array_equal(level, level[first]) or not np.allclose(loading, loading[first], 1e-10, 0):
        return "needs one weight for all traits of an individual"
    return ""


def solve(original: MixedModel, task: Task) -> Solution:
    model, space = reduced(original)
    estimation, name = Estimation[Factored](model, task), f"{space_of(space)}, eigendecomposition"
    log_fit(model, name)
    rotation = model.once("eigenvectors", lambda: Rotation.of(space))
    rotated = rotation.applied(space)

    def likelihood(variances: Floats, _: Floats | None = None) -> Factored:
        return Factored(rotated, variances, KroneckerWhitening(rotated, variances))

    def start() -> Floats | None:
        return _grid_start(likelihood) if len(model.components) == 2 else None

    cheap = len(model.components) == 2 or rotated.fixed.shape[1] < FEW_COLUMNS or task.is_cheap(space.size)
    outcome = estimation.settle(likelihood, cheap, start)
    state, real = estimation.at(outcome.parameters, likelihood), slice(model.fixed.shape[1])
    coefficients, root = state.fixed_effects()
    errors = np.linalg.norm(user_coding(model) @ root[:, real].T, axis=1)
    results = Results(
        original,
        model,
        space,
        outcome,
        state.minus2logl,
        rotation.back(state.projected_y),
        state.traces,
        coefficients[real],
        errors,
        name,
    )

    def project(vectors: Floats) -> Floats:
        return rotation.back(projected(state, rotation.turned(vectors)))

    return with_predictors(results, task, lambda total: rotation.pev(state, total), project)


def _grid_start(likelihood: Callable[[Floats], Factored]) -> Floats:
    """The best of a grid of variance ratios, since a small data set may have two optima."""

    def profile(ratio: float) -> tuple[float, float, float]:
        state = likelihood(np.array([ratio, 1.0]))
        residual = state.quadratic / state.model.degrees_of_freedom
        return (
            state.model.degrees_of_freedom * np.log(residual) + state.log_determinants,
            ratio * residual,
            residual,
        )

    return np.array(min(map(profile, RATIOS))[1:])


@dataclass(frozen=True)
class Rotation:
    """The eigenvectors of K among the occasions, for the table of all traits by all occasions."""

    space: MixedModel
    level: Integers  # of each occasion
    loading: Floats
    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, space: MixedModel) -> "Rotation":
        (term,), first = space.random, np.unique(space.residual.slots[0].level, return_index=True)[1]
        level, loading = term.slots[0].level[first], term.slots[0].loading[first]
        k = dense.submatrix(term.entries, level, level)
        k *= card.beside(k, loading)
        k *= card.beside(k, loading)[:, None]
        with step("Eigendecomposition"):
            values, vectors = dense.eigen(k)
        return cls(space, level, loading, np.maximum(values, 0), vectors)

    @cached_property
    def _cells(self) -> Integers:
        """The place of each row in the table."""
        occasion, part, _ = self.space.residual.slots[0]
        return part * len(self.values) + occasion

    def turned(self, columns: Floats) -> Floats:
        """Vectors on the rows of the space, in the eigenvectors for each trait."""
        table = np.zeros((len(self.space.residual.rows) * len(self.values), columns.shape[1]))
        table[self._cells] = columns
        traits = np.split(table, len(self.space.residual.rows))
        return np.vstack([dense.times(self.vectors.T, trait) for trait in traits])

    def back(self, columns: Floats) -> Floats:
        """Vectors in the eigenvectors, rotated back to the rows of the space: the inverse of `turned`."""
        traits = np.split(columns, len(self.space.residual.rows))
        return np.vstack([dense.times(self.vectors, trait) for trait in traits])[self._cells]

    @cached_property
    def _fixed(self) -> Floats:
        """X, and after it a column for each gap in the table."""
        traits, count = len(self.space.residual.rows), len(self.values)
        part, occasion = np.divmod(np.setdiff1d(np.arange(traits * count), self._cells), count)
        gaps = np.zeros((traits, count, len(part)))
        gaps[part, :, np.arange(len(part))] = card.fetched(self.vectors[card.beside(self.vectors, occasion)])
        return np.hstack([self.turned(as_dense(self.space.fixed)), gaps.reshape(traits * count, len(part))])

    def applied(self, space: MixedModel) -> MixedModel:
        """The model rotated onto K's eigenvectors. `space` is this rotation's model, or an alike one."""
        count = len(self.values)
        part, level = np.divmod(np.arange(len(self._fixed)), count)
        term = replace(
            space.random[0],
            slots=(Slot(level, part, np.sqrt(self.values)[level]),),
            levels=count,
            relationship=None,
        )
        residual = replace(space.residual, slots=(Slot(level, part, np.ones(len(level))),))
        return replace(space, y=self.turned(space.y), fixed=self._fixed, random=(term,), residual=residual)

    @cached_property
    def _shared(self) -> tuple[tuple[Link, ...], Basis]:
        """The links and the basis of the PEV factors, which all traits share: K's eigenvectors."""
        (term,), turn = self.space.random, self.vectors.T
        if term.reach is None:
            return (Link(term.name, self.level),), Basis.of(turn, self.loading)
        return (Link(term.name),), Basis.of(
            turn @ card.beside(turn, self.loading[:, None] * term.reach[self.level])
        )

    def pev(self, state: Factored, total: Sum) -> PevFactor:
        whitening, (links, basis), covariances = state.whitening, self._shared, total.parts[0].covariances
        assert isinstance(whitening, KroneckerWhitening)
        fixed = np.tensordot(covariances, state.fixed_part.reshape(len(covariances), len(self.values), -1), 1)
        scale = np.sqrt(np.square(whitening.turn @ covariances) @ whitening.shrinkage)
        return PevFactor(links, basis, scale, dense.times(basis.bands[0].T, fixed).T)


class KroneckerWhitening:
    """The whitening A: T, then a division by sqrt(l_i d + 1), where T R T' = I and T S T' = diag(d)."""

    def __init__(self, model: MixedModel, variances: Floats) -> None:
        self.model = model
        (term, s), (_, r) = model.matrices(variances)
        root = dense.invert_lower(dense.cholesky(r))
        ratios, vectors = np.linalg.eigh(root @ s @ root.T)
        self.values = term.slots[0].loading[: term.levels] ** 2
        self.turn = vectors.T @ root
        self.shrinkage = 1 / (np.outer(np.maximum(ratios, 0), self.values) + 1)  # traits x eigenvalues
        of_r = -2 * np.log(root.diagonal()).sum()
        self.log_determinant = float(len(self.values) * of_r - np.log(self.shrinkage).sum())

    def times(self, matrix: Matrix) -> Floats:
        turned = (self.turn @ matrix.reshape(len(self.turn), -1)).reshape(matrix.shape)
        turned *= np.sqrt(self.shrinkage).reshape(-1, 1)
        return turned

    def transposed_times(self, matrix: Floats) -> Floats:
        shrunk = np.multiply(matrix, np.sqrt(self.shrinkage).reshape(-1, 1), order="C")
        return (self.turn.T @ shrunk.reshape(len(self.turn), -1)).reshape(matrix.shape)

    def traces(self, fixed_part: Callable[[], Floats]) -> Floats:
        fixed = fixed_part().reshape(*self.shrinkage.shape, -1).transpose(1, 0, 2)
        blocks = np.einsum("ks,ki,kt->ist", self.turn, self.shrinkage, self.turn)
        blocks -= fixed @ fixed.transpose(0, 2, 1)  # now the blocks of P, one for each eigenvalue
        term, residual = self.model.terms
        of_term = term.parameters_of(np.tensordot(self.values, blocks, 1))
        return np.concatenate([of_term, residual.parameters_of(blocks.sum(axis=0))])
