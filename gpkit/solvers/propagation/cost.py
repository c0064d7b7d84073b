"""What the approximate reliabilities add to a solver's time and memory. This module loads no numba."""

from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.runtime.costs import Cost

MOST_COVARIATES = 24  # the effects of any further covariates are taken as known
BATCH_EQUATIONS = 15_000  # the animals times the rows of S, in the clusters that are factorised together
EFFECTS = 1e5  # the animals' effects that one propagation serves in a second; single-step runs three


def propagation_cost(model: MixedModel, task: Task) -> Cost:
    (term,) = model.related
    pedigree = term.random_effect.relationship.descent
    if not (pedigree and task.reliabilities):
        return Cost()
    effects = len(term.rows) * term.levels
    covariates = min(sum(block.design.rank - block.design.factors for block in model.blocks), MOST_COVARIATES)
    memory = (
        (100 + 40 * len(term.rows)) * effects
        + 60 * model.size * sum(len(other.rows) for other in model.random)
        + 30 * covariates * (effects + model.size)
        + 800 * min(effects, BATCH_EQUATIONS)
    )
    return Cost(memory, task.rounds * (3 if pedigree.genotyped else 1) * effects / EFFECTS)
