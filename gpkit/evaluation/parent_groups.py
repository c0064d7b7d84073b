"""Groups of unknown parents. They count in the breeding values, and not in their reliabilities.

Quaas (1988), Additive genetic model with groups and relationships, J. Dairy Sci. 71:1338-1345.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpkit.data.labels import texts
from gpkit.model.observations import Effect, Observations
from gpkit.model.spec import SECOND_EFFECTS, UNKNOWN_PARENTS
from gpkit.numerics.arrays import Floats
from gpkit.prediction.targets import Target
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log
from gpkit.solvers.solution import Solution

FEWEST_DESCENDANTS = 10  # a group with fewer recorded descendants draws a warning


def with_group_covariates(trait: Observations, shares: Mapping[str, Floats]) -> Observations:
    """The records with each group's share as a covariate. The oldest comes last, to be the reference."""
    zeros = np.zeros(len(trait), np.intp)
    groups = (
        Effect(UNKNOWN_PARENTS, texts([name]), zeros, share[trait.animal])
        for name, share in reversed(list(shares.items()))
    )
    return replace(trait, fixed=(*trait.fixed, *groups))


def group_effects(solution: Solution, shares: Mapping[str, Floats]) -> dict[Target, Floats]:
    """The groups' effects on each target, in the order of the `shares`."""
    effects: dict[Target, Floats] = {}
    if not shares:
        return effects
    for name, fixed in solution.fixed.items():
        records = (response.observations for response in solution.responses)
        recorded = np.concatenate([part.animal for part in records if name in (part.name, part.trait)])
        places = {column.level: column.place for column in fixed.columns if column.term == UNKNOWN_PARENTS}
        recorded = np.unique(recorded)
        counts = {group: np.count_nonzero(share[recorded]) for group, share in shares.items()}
        unseen = [group for group, count in counts.items() if not count]
        estimates = []
        effect = 0.0
        for group in shares:
            if group not in unseen:  # a group without recorded descendants follows the one before
                effect = float(fixed.estimates[places[group]]) if places[group] >= 0 else 0.0
            estimates.append(effect)
        if unseen:
            log.warning(
                "No record of %s tells of the unknown parents of %s. They count as the group before.",
                name,
                some(unseen),
            )
        small = [group for group, count in counts.items() if 0 < count < FEWEST_DESCENDANTS]
        if small and len(shares) > 1:
            log.warning(
                "The unknown parents of %s have under %d descendants with a record of %s. A group's effect "
                "is not shrunk, so their values may be extreme. Join such a group with its neighbours.",
                *(some(small), FEWEST_DESCENDANTS, name),
            )
        effects |= {
            target: np.array(estimates)
            for target in solution.targets
            if name in (target.response, target.trait) and target.kind not in SECOND_EFFECTS
        }
    return effects
