"""Every animal's approximate reliability, for any model on a pedigree. Its PEV has three parts.

1. Belief propagation between clusters gives the PEV if the mean of each period's records were known.
2. Those means are confounded with the whole population's drift, which no cluster sees. Their cost is exact,
   from one solution of the equations for each, and so is that of the covariates.
3. Inbreeding through other clusters adds variance, of which records leave a share.

In single-step, the genotyped animals keep their own records, and get pseudo-records for what the other
animals' records tell of them. Those are joined with Gw. What the genotyped animals gain by that flows back to
their relatives, again as pseudo-records. Those count as independent, although sibs share the errors of the
markers' effects, so an ancestor keeps only a part of its gain. That part is measured against exact
reliabilities (benchmarks/approximation.py).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from gpkit.model.mixed_model import MixedModel, independent_covariance
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers, codes_of
from gpkit.prediction.targets import Target
from gpkit.relationships.numerator import NumeratorRelationship
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.relationships.single_step import GenotypedBlock
from gpkit.solvers.propagation.beliefs import Beliefs, inverse_root
from gpkit.solvers.propagation.clusters import clusters_of
from gpkit.solvers.propagation.records import Means, Nodes, Records, means_of, records_of
from gpkit.solvers.results import Results

SWEEPS = 4  # the counts are even, so that the last sweep goes down the generations
FORWARD_SWEEPS = 10
BACKWARD_SWEEPS = 6
DAMPING = 0.8
HALF_SIBS, FULL_SIBS = 0.04, 0.16  # typical squared correlations of sibs' prediction errors
OVERCOUNTED = 0.3  # the typical excess in what an ancestor gains from the pseudo-records of its descendants

Kept = TypeVar("Kept")


class Genotyped(NamedTuple):
    """What is known of the genotyped animals' w, apart from their relationships."""

    block: GenotypedBlock
    records: Records  # those that have no genetic effect of another animal
    pseudo: Floats  # animals x pseudo-records x rows of S: the loadings of records with a variance of 1
    drift: Floats  # animals x rows of S x means: the covariances of their errors with the whitened means
    root: Floats  # L
    directions: Floats  # targets x rows of S; each target's product with w has a variance of K_ii


# A function for each target's reliabilities among the genotyped animals, and what `predict` needs for it.
Genomics = Callable[[Genotyped], list[tuple[Floats, Kept]]]


class Solving(NamedTuple):
    """A solver's operations on columns c and v, each with a row for every record."""

    estimators: Callable[[Floats], Floats]  # the records' weights in the best estimate of c'X b
    projected: Callable[[Floats], Floats]  # P v
    release: Callable[[], None] = lambda: None  # frees what those two hold, once they have served


def approximate_reliabilities(
    results: Results, solving: Solving, genomic: Genomics[Kept]
) -> tuple[dict[Target, Floats], dict[Target, Kept]]:
    """Each target's reliabilities for all animals, and what `predict` needs for it."""
    model, variances, (term,) = results.model, results.outcome.solved_at, results.model.related
    pedigree = term.random_effect.relationship.descent
    assert pedigree
    numerator, root = pedigree.numerator, dense.cholesky(dict(model.matrices(variances))[term].copy())
    totals = results.inherited_sums
    targets, directions = (
        [total.target for total in totals],
        np.array([t.parts[0].weights for t in totals]) @ root,
    )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    drift = drift_of(model, variances, means_of(model, variances, pedigree), solving)
    drift = root.T.astype(np.float32) @ drift[np.argsort(pedigree.places)]
    records = records_of(model, variances, pedigree)  # only now, when the solver has freed its memory
    of_drift = np.array([np.square(direction @ drift).sum(axis=1) for direction in directions])
    diagonal = pedigree.diagonal()[np.argsort(pedigree.places)]
    drift = drift[pedigree.genotyped.places if pedigree.genotyped else []]
    cluster = clusters_of(numerator.pedigree, records)
    seen = _prior(numerator, cluster)
    of_groups = numerator.of_metafounders()  # the propagation takes them as known, and the drift does not
    beliefs = Beliefs(numerator, records, cluster)
    beliefs.sweep(SWEEPS)

    def errors() -> Floats:
        local, of_means = beliefs.along(directions)
        unseen = np.maximum(of_drift - of_means, 0)
        left = np.pad(local / seen, ((0, 0), (0, 1)), constant_values=1)  # the last is for an unknown parent
        of_loops = np.square(left[:, :-1] * left[:, numerator.pedigree.parents].prod(axis=2))
        beyond = diagonal - seen - np.maximum(unseen, of_groups)
        return local + unseen + np.maximum(beyond, np.minimum(diagonal - of_groups - seen, 0)) * of_loops

    kept: dict[Target, Kept] = {}
    pev = errors()
    if pedigree.genotyped:
        places = pedigree.genotyped.places
        chosen = records.only_of(places)
        pseudo = _pseudo_records(pedigree, records, chosen, beliefs.given_means(places))
        found = genomic(
            Genotyped(pedigree.genotyped, records.select(chosen, places), pseudo, drift, root, directions)
        )
        kept = {target: needed for target, (_, needed) in zip(targets, found, strict=True)}
        wanted = np.maximum(1 - np.array([values for values, _ in found]), 1e-4) * diagonal[places]
        _match(beliefs, places, numerator.pedigree.parents[places], directions, wanted, errors)
        gain = pev - errors()
        gain[:, pedigree.pedigree.pruned(places)[0]] *= 1 - OVERCOUNTED
        pev -= gain
        pev[:, places] = wanted
    reliabilities = np.clip(1 - pev / diagonal, 0, 1)[:, pedigree.places]
    return dict(zip(targets, reliabilities, strict=True)), kept


def drift_of(model: MixedModel, variances: Floats, means: Means, solving: Solving) -> Floats:
    """K (Z't - r) for the weights t of the means' whitened predictions, as levels x rows of S x means.

    Its product with S is the covariance of the related term's prediction errors with those of the means.
    """
    (main,), matrices = model.related, dict(model.matrices(variances))
    assert main.relationship
    relationship, shape = main.relationship, (len(main.rows), main.levels, -1)

    def related(sums: Floats) -> Floats:
        return np.stack([relationship.times(row) for row in sums])

    totals = sparse.csr_array(model.fixed.T @ means.fixed)
    distinct = np.flatnonzero(dense.independent_columns((totals.T @ totals).toarray()))
    weights = solving.estimators(means.fixed[:, distinct].toarray())
    sums = main.sums(weights)
    if means.genetic is not None:
        wanted = means.genetic.toarray().reshape(shape)
        covariances = np.tensordot(matrices[main], related(wanted), 1).reshape(means.genetic.shape)
        predictors = solving.projected(main.incidence @ covariances)
        weights, sums = np.hstack([weights, predictors]), np.dstack([sums, main.sums(predictors) - wanted])
    solving.release()
    found = related(sums)
    covariance = np.tensordot(sums, np.tensordot(matrices.pop(main), found, 1), ([0, 1], [0, 1]))
    residual = independent_covariance([(model.residual, matrices.pop(model.residual))], model.size)
    covariance += weights.T @ (residual @ weights)
    for term, s in matrices.items():
        sums = term.sums(weights)
        covariance += np.tensordot(sums, np.tensordot(s, sums, 1), ([0, 1], [0, 1]))
    return (found @ inverse_root(covariance)).transpose(1, 0, 2).astype(np.float32)


def _steps(parents: Integers, lacking: Floats) -> Floats:
    """The share of what each animal lacks to give it now, since it will also gain from what its sibs get."""
    sire, dam = (np.where(side < 0, -1 - np.arange(len(side)), side) for side in parents.T)
    shared = lacking.copy()
    for columns, square in (
        ([sire], HALF_SIBS),
        ([dam], HALF_SIBS),
        ([sire, dam], FULL_SIBS - 2 * HALF_SIBS),
    ):
        family = codes_of(columns)
        shared += square * (np.bincount(family, lacking)[family] - lacking)
    return DAMPING * lacking / np.maximum(shared, 1e-300)


def _prior(numerator: NumeratorRelationship, cluster: Integers) -> Floats:
    """The propagation's variances without records, which lack the inbreeding through other clusters."""
    if numerator.diagonal.max() <= 1:
        return numerator.diagonal
    nothing = Nodes(sparse.csr_array((0, len(numerator))), 1, 0)
    beliefs = Beliefs(
        numerator, Records(np.zeros(0, np.intp), nothing, [], sparse.csr_array((0, 1))), cluster
    )
    beliefs.sweep(SWEEPS)
    return beliefs.errors[:, 0, 0]


def _pseudo_records(pedigree: Pedigreed, records: Records, chosen: Integers, wanted: Floats) -> Floats:
    """The pseudo-records that, with the `chosen` records, give the genotyped animals the `wanted` PEV."""
    assert pedigree.genotyped
    ancestors, places = pedigree.pedigree.pruned(pedigree.genotyped.places)
    numerator, records = pedigree.numerator.select(ancestors), records.select(chosen, ancestors)
    beliefs = Beliefs(numerator, records, clusters_of(numerator.pedigree, records))
    beliefs.sweep(SWEEPS)
    precision, information = np.linalg.inv(wanted), np.zeros(wanted.shape)
    for _ in range(FORWARD_SWEEPS):
        beliefs.sweep()
        lacking = precision - np.linalg.inv(beliefs.given_means(places))
        sizes = np.abs(
            np.maximum(
                np.einsum("iab,iba->i", lacking, wanted), -np.einsum("iab,iba->i", information, wanted)
            )
        )
        steps = _steps(numerator.pedigree.parents[places], sizes + 1e-6)
        values, vectors = np.linalg.eigh(information + steps[:, None, None] * lacking)
        loadings = np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.mT
        information, before = loadings.mT @ loadings, information
        beliefs.inform(places, information - before)
    return loadings


def _match(
    beliefs: Beliefs,
    animals: Integers,
    parents: Integers,
    directions: Floats,
    wanted: Floats,
    errors: Callable[[], Floats],
) -> None:
    """Give these animals pseudo-records of each target, until their `errors` fall to the wanted ones."""
    information = np.zeros(wanted.shape)
    for _ in range(BACKWARD_SWEEPS):
        covariances = directions @ beliefs.errors[animals] @ directions.T
        local = covariances.diagonal(axis1=1, axis2=2)
        overlap = (np.square(covariances) / local[:, None] / local[:, :, None]).sum(axis=2).T
        aim = np.maximum(local.T + wanted - errors()[:, animals], wanted / 4)
        change = np.maximum((1 / aim - 1 / local.T) / overlap, -information)
        change *= [_steps(parents, np.abs(row)) for row in change * local.T]
        information += change
        beliefs.inform(animals, np.einsum("ti,ta,tb->iab", change, directions, directions))
        beliefs.sweep()
