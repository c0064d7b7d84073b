"""Single-step without G, A22 or their inverses: H is only multiplied by vectors."""

from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from scipy import sparse

from gpkit.inference.task import Task
from gpkit.model.design import Matrix, incidence
from gpkit.model.mixed_model import MixedModel
from gpkit.model.spec import RESIDUAL
from gpkit.model.terms import Row, ScaledTerm, Slot
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.approximation import Nystrom
from gpkit.prediction.predictor import Predictor
from gpkit.prediction.targets import Target
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.relationships.single_step import Blended
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.progress import step
from gpkit.solvers.matrix_free.fitting import found
from gpkit.solvers.matrix_free.likelihood import Projection
from gpkit.solvers.matrix_free.reliability import Reliabilities, reliabilities
from gpkit.solvers.matrix_free.workspace import Sketch, Workspace
from gpkit.solvers.propagation.records import FLAT, Means, Nodes
from gpkit.solvers.propagation.reliabilities import Genotyped, Solving, approximate_reliabilities, drift_of
from gpkit.solvers.solution import Solution

COLUMNS = 32  # the columns of features that are regressed at a time
TOLERANCE = 1e-3  # the tolerance of the estimates of the periods' means


class ParentsFirst(Workspace):
    """A workspace with the most prolific parents as half its core, since the sketch must hold them whole."""

    def columns(self, animals: Integers) -> Floats:
        """These animals' columns of Gw. Only products with Gw hold what the pedigree adds for poor calls."""
        if not cast(Blended, self.relationship).tuned.missing.any():
            return super().columns(animals)
        return self.product.times(np.equal.outer(np.arange(len(self.relationship)), animals).astype(float))

    def with_weights(self, vectors: Floats) -> tuple[Floats, Floats]:
        return self.product.times(vectors), vectors

    @cached_property
    def nystrom(self) -> Nystrom:
        blended = cast(Blended, self.relationship)
        offspring = np.bincount(blended.pedigree.parents.ravel() + 1, minlength=len(blended.pedigree) + 1)
        counts, order = (
            offspring[blended.places + 1],
            np.random.default_rng([self.seed, 2]).permutation(len(blended)),
        )
        first = order[np.argsort(-counts[order], kind="stable")[: self.core_size // 2]]
        ranked = np.concatenate([first, order[~np.isin(order, first)]])
        # Poorly called animals come last, since their markers tell little of the others.
        chosen = ranked[np.argsort(blended.tuned.missing[ranked] > 0, kind="stable")[: self.core_size]]
        return Nystrom.of(blended.select(chosen))


def solve(original: MixedModel, task: Task, core_size: int) -> Solution:
    effect = original.related[0].random_effect
    assert effect.relationship.descent and effect.relationship.descent.genotyped
    pedigree, block, name = effect.relationship.descent, effect.relationship.descent.genotyped, effect.name
    if "workspace" not in effect.shared:
        effect.shared["workspace"] = ParentsFirst(
            block.blended, block, np.arange(len(block)), core_size, task.seed
        )
        effect.shared["sketch"] = _sketch(pedigree, effect.shared["workspace"], np.sort(effect.training))
    space = effect.shared["workspace"]
    fit = found(original, original.normalised(), effect.shared["sketch"], task)
    results, predictors = fit.results, {}
    of_all: dict[Target, Floats] = {}
    of_genotyped: dict[Target, Reliabilities] = {}
    if task.reliabilities:
        with step("Reliabilities"):
            of_all, of_genotyped = approximate_reliabilities(
                results, _solving(fit.projection), partial(_among_genotyped, original, space)
            )
        spread = np.zeros((len(pedigree.numerator), len(results.weights[name])))
        spread[pedigree.places] = results.weights[name].T
        indirect = block.matrices.a22_inverse @ pedigree.numerator.times(spread)[block.places]  # Gw^-1 u
        for target, unit, (part,) in (total for total in results.sums if total.target in of_genotyped):
            weights, approximation = unit * indirect @ part.covariances, of_genotyped[target].approximation
            predictors[target] = Predictor(
                {name: weights}, {name: part.variance}, unit, approximation=approximation
            )
    solved = {total.target: results.solved(total, of_all.get(total.target)) for total in results.sums}
    return fit.solution(space, solved, predictors, of_genotyped)


def _sketch(pedigree: Pedigreed, space: Workspace, recorded: Integers) -> Sketch:
    """The recorded animals' regression on the leading features of Gw, in no more memory than those take."""
    genotyped, places = space.sketch.features, pedigree.places[recorded]
    size = max(min(genotyped.shape[1], genotyped.size // len(places)), 1)
    features = np.empty((len(places), size), np.float32)

    def fill(columns: slice) -> None:
        assert pedigree.genotyped
        features[:, columns] = pedigree.genotyped.regressed(genotyped[:, columns].astype(float))[places]

    with step("Relationships through the pedigree"):
        in_parallel(fill, spans(size, COLUMNS))
    return Sketch.of(recorded, features, pedigree.diagonal())


def _solving(projection: Projection) -> Solving:
    projected = partial(projection.solve, tolerance=TOLERANCE)

    def estimators(columns: Floats) -> Floats:
        least_squares = columns - projection.fixed.residuals(columns)
        return least_squares - projected(projection.covariance_times(least_squares))

    return Solving(estimators, projected)


def _among_genotyped(
    model: MixedModel, space: Workspace, known: Genotyped
) -> list[tuple[Floats, Reliabilities]]:
    """Reliabilities by GBLUP on Gw, with the cost of its own means exchanged for that of the real model's."""
    pseudo, means, variances = _pseudo_model(model, space, known)
    projection = Projection(pseudo, space.sketch).at(variances)
    drift = known.root.T @ drift_of(pseudo, variances, Means(means), _solving(projection))
    weights = dense.solve_lower(known.root, known.directions.T.copy(), True).T
    weights[np.abs(weights) < 1e-9 * np.abs(weights).max(axis=1, keepdims=True)] = 0
    rated, found = reliabilities(projection, space, weights), []
    for direction, row in zip(known.directions, rated, strict=True):
        gain = np.square(direction @ drift).sum(axis=1) - np.square(direction @ known.drift).sum(axis=1)
        found.append((np.clip(row.values + gain / space.diagonal, 0, 1), row))
    return found


def _pseudo_model(model: MixedModel, space: Workspace, known: Genotyped) -> tuple[MixedModel, Matrix, Floats]:
    """The model of the genotyped animals' records and pseudo-records, with its means and variances.

    The pseudo-records have a mean in each population. Each fixed effect has a faint record of its own, which
    gives X its full rank.
    """
    records, (count, rows, _) = known.records, known.pseudo.shape
    stated = sparse.bsr_array((known.pseudo, np.arange(count), np.arange(count + 1))).tocsr()
    group = np.unique(space.relationship.populations(), return_inverse=True)[1]
    of_groups = stated @ sparse.kron(incidence(group, group.max() + 1), sparse.eye_array(rows), "csr")
    factors = [nodes.design for nodes in records.others if nodes.is_fixed]
    fixed = sparse.block_diag([sparse.hstack([records.periods[:, :0], *factors]), of_groups], "csr")
    fixed = sparse.vstack([fixed, np.sqrt(FLAT) * sparse.eye_array(fixed.shape[1])], "csr")
    size = fixed.shape[0]
    means = sparse.block_diag([records.periods, of_groups], "csr")
    means.resize((size, means.shape[1]))
    to_w = sparse.kron(sparse.eye_array(count), dense.invert_lower(known.root.copy()), "csr")
    genetic = Nodes(sparse.vstack([records.genetic.design, stated], "csr") @ to_w, rows)
    terms = [replace(_term(genetic, size), rows=model.related[0].rows, relationship=space.product)]
    terms += [_term(nodes, size) for nodes in records.others if not nodes.is_fixed]
    errors = Slot(np.arange(size), np.zeros(size, np.intp), np.ones(size))
    residual = ScaledTerm((Row(RESIDUAL, ""),), (), (errors,), size, np.eye(1), known=np.eye(1))
    pseudo = replace(model, y=np.zeros((size, 1)), fixed=fixed, random=tuple(terms), residual=residual)
    entries = [(known.root @ known.root.T)[terms[0].pairs]]
    return pseudo, means, np.concatenate(entries + [np.eye(len(term.rows))[term.pairs] for term in terms[1:]])


def _term(nodes: Nodes, size: int) -> ScaledTerm:
    """A term with a slot for each effect of a record's nodes. Records beyond their design have none."""
    entries, places = nodes.design.tocoo(), range(nodes.width)
    of_entries, part = np.divmod(entries.col, nodes.width)
    pairs, pair = np.unique(entries.row * np.int64(nodes.levels) + of_entries, return_inverse=True)
    record = pairs // nodes.levels
    rank = (np.arange(len(pairs)) - np.searchsorted(record, record))[pair]  # among the record's levels
    levels = np.zeros((rank.max(initial=0) + 1, size), np.intp)
    loadings = np.zeros((len(levels), nodes.width, size))
    levels[rank, entries.row], loadings[rank, part, entries.row] = of_entries, entries.data
    parts = [np.full(size, place) for place in places]
    slots = tuple(
        Slot(level, parts[place], of_level[place])
        for level, of_level in zip(levels, loadings, strict=True)
        for place in places
    )
    rows = tuple(Row("", str(place)) for place in places)
    return ScaledTerm(rows, (tuple(places),), slots, nodes.levels, np.eye(nodes.width))
