"""The matrix-free solver's cost and entry point. It loads numba only for a model that it can serve."""

import numpy as np

from gpkit.inference.parameters import Parameters
from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, VECTOR_CALLS, Cost
from gpkit.solvers.group_means import group_cost
from gpkit.solvers.propagation.cost import propagation_cost
from gpkit.solvers.solution import Solution

CORE_SIZES = (3072, 2048, 1536, 1024, 768, 512)
CORE_EQUATIONS = 6144  # the core's animals times the rows of S
PEDIGREE_PASSES = 250  # over the records and the pedigree, for each vector of single-step's REML


def cost(model: MixedModel, task: Task) -> Cost:
    reason = _obstacle(model, task)
    return Cost(obstacle=reason) if reason else _sized(model, task)[1]


def solve(model: MixedModel, task: Task) -> Solution:
    from gpkit.solvers.matrix_free import gblup, single_step

    effect = model.related[0].random_effect
    return (single_step if effect.relationship.descent else gblup).solve(model, task, _sized(model, task)[0])


def _genotypes(model: MixedModel) -> Genomic | None:
    effect = model.related[0].random_effect
    pedigree = effect.relationship.descent
    return pedigree.genotyped.genomic if pedigree and pedigree.genotyped else effect.relationship.features


def _obstacle(model: MixedModel, task: Task) -> str:
    if len(model.related) != 1 or model.related != model.inherited or not _genotypes(model):
        return "serves only one genomic() or single_step() from --geno, beside independent factors"
    (term,) = model.related
    is_served = term.random_effect.term.levels[0].second_effects and not term.random_effect.curve
    obstacles = {
        "has no --environment": model.spec.environment or Parameters(model).structured,
        "has no curves and no sums of columns": any(
            len(other.slots) > 1 for other in model.random if other is not term or not is_served
        ),
        "has no classes but the populations": term.basis and not model.spec.by_population,
        "has no --loo, only folds": task.leave_one_out,
    }
    return next((text for text, holds in obstacles.items() if holds), "")


def _sized(model: MixedModel, task: Task) -> tuple[int, Cost]:
    """The largest core that fits in memory, with its cost. All fits of a model keep that of the first."""
    (term,), genotypes = model.related, _genotypes(model)
    assert genotypes
    among = len(genotypes) if term.random_effect.relationship.descent else len(term.random_effect.training)
    most = max(min(CORE_EQUATIONS // len(term.rows), among // 2), 1)
    kept = term.random_effect.shared.get("workspace")
    for core in [kept.core_size] if kept else [min(size, most) for size in CORE_SIZES]:
        if ((found := _with_core(model, task, genotypes, core)) + Cost(task.held_bytes)).possible:
            break
    return core, found


def _with_core(model: MixedModel, task: Task, genotypes: Genomic, core: int) -> Cost:
    from gpkit.prediction.approximation import BAND_ANIMALS
    from gpkit.solvers.matrix_free.likelihood import probe_count

    (term,), reml, markers = model.related, not task.given, genotypes.feature_count
    rows, everybody, width = len(term.rows), len(term.random_effect.relationship), len(term.rows) * core
    sketched = (
        2 * len(genotypes) if term.random_effect.relationship.descent else len(term.random_effect.training)
    )
    vectors = max(probe_count(model) + 1 if reml else 1, 48 * task.reliabilities)
    effects = model.fixed.shape[1] + sum(other.presence.nnz for other in model.random if not other.counts_in)
    band = min(BAND_ANIMALS, len(genotypes)) * (16 * core + 4 * rows * width + markers)
    passing = max(band + 12 * effects * width, 8 * vectors * (9 * model.size + 4 * rows * everybody))
    through_h = _of_products_with_h(model, len(genotypes), probe_count(model) + 1) if reml else Cost()
    passing = max(passing, through_h.memory)
    memory = 4 * sketched * core + (12 + 4 * model.alike) * width**2 + passing + 1000 * rows * everybody
    if term.spans_levels:  # the preconditioner has a dense block for each dam or pen
        level, _, loading = term.slots[-1]
        of_dams = int(np.square(np.bincount(level[loading != 0])).sum())
        memory += 150 * max(of_dams if not term.random_effect.mates else 0, model.size * len(term.slots))
    sums = rows + term.spans_levels  # each has its own errors, and its own sample of exact reliabilities
    sums += sums * (sums - 1) // 2 * model.spec.with_pairs
    memory += 4 * width * core * sums * (sums > rows)
    passes = 20.0 + 20 * sums * task.reliabilities + reml * (24 + 1.5 * probe_count(model))
    passes *= (
        max(min(CORE_SIZES[0], len(genotypes) / 2) / core, 1) ** 0.6
    )  # a small core takes more iterations
    fit = (
        passes * rows * sketched * (markers + core) / VECTOR_CALLS
        + (2 + reml) * sketched * width**2 / DENSE_PRODUCTS
    )
    seconds = genotypes.cost(len(genotypes), core).seconds / task.sharing + task.rounds * (
        fit + through_h.seconds
    )
    within = group_cost(model, task, 20 * rows * sketched * (markers + core) / DENSE_PRODUCTS)
    return Cost(memory, seconds) + propagation_cost(model, task) + within


def _of_products_with_h(model: MixedModel, genotyped: int, vectors: int) -> Cost:
    """What single-step's REML takes beside the genotypes: each of its vectors spans the whole pedigree."""
    (term,) = model.related
    if not term.random_effect.relationship.descent:
        return Cost()
    rows, solved = len(term.rows), vectors + len(model.components)
    memory = 8 * vectors * (9 * model.size + rows * (7 * term.levels + 4 * genotyped))
    return Cost(memory, PEDIGREE_PASSES * solved * (model.size + rows * term.levels) / ENTRIES)
