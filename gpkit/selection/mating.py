"""Mate allocation: from contributions to whole numbers of matings, and from those to pairs.

The pairs are a minimum-coancestry mating (Sonesson and Meuwissen 2000), solved as a linear assignment or,
without sexes, as a matching.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp

from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.selection.compatibility import Compatibility
from gpkit.selection.contributions import RATE_TOLERANCE, Pool

RESERVES = 200  # This many candidates of a sex are considered for one mating more, or one less.
PAIRS, FEWEST_MATES = 40_000, 10  # Without sexes: pairs considered in all, and the fewest mates for each.


def apportioned(pool: Pool, contributions: Floats, matings: int) -> Integers:
    """Each parent's matings, by largest remainders within its sex. Ties go to the higher index."""
    exact = (2 * matings * contributions).round(6)
    counts = np.floor(exact).astype(int)
    for members in pool.sexes:
        order = members[np.lexsort((-pool.index[members], (counts - exact)[members]))]
        counts[order[: round(2 * matings * pool.share) - counts[members].sum()]] += 1
    return counts


def within_rate(
    pool: Pool, counts: Integers, merit: Floats, limit: float, rules: Compatibility | None = None
) -> Integers:
    """Move single matings until the rounded counts meet the rate again, and then while the gain grows.

    `merit` is the index times the trade-off. If no move lowers the rate, it is left above the limit.
    Counts that can be paired under the `rules` stay so.
    """
    counts, step = counts.copy(), 1 / counts.sum()
    most, diagonal = np.rint(pool.cap / step), pool.relationship.diagonal()
    related, per_square = pool.related(step * counts), pool.rate_at(1) - pool.rate_at(0)
    while True:
        room = (limit + RATE_TOLERANCE - pool.rate_at(step * float(counts @ related))) / per_square
        best = (0.0, -1, -1)
        for members in pool.sexes:
            givers, takers = members[counts[members] > 0], members[counts[members] < most[members]]
            # What one mating more or less does to c'Kc, apart from the relationship between the two.
            up, down = (step * (step * diagonal + sign * 2 * related) for sign in (1, -1))
            takers = takers[np.argsort((up - step * merit)[takers], kind="stable")[:RESERVES]]
            givers = givers[np.argsort((down + step * merit)[givers], kind="stable")[:RESERVES]]
            rise = down[givers, None] + up[takers]
            rise -= 2 * step**2 * dense.submatrix(pool.relationship, givers, takers)
            score = _worth(pool.index[takers] - pool.index[givers, None], rise, room)
            if rules:
                score *= rules.may_hand_over(givers, takers)
            if score.size and score.max() > best[0]:
                giver, taker = np.unravel_index(score.argmax(), score.shape)
                best = (score.max(), givers[giver], takers[taker])
        if not best[0]:
            return counts
        for animal, change in zip(best[1:], (-1, 1), strict=True):
            counts[animal] += change
            related += change * step * pool.relationship[animal]


def _worth(gain: Floats, rise: Floats, room: float) -> Floats:
    """The worth of each move of a mating, or 0 for a move that is of no use."""
    if room >= 0:
        return np.where((rise <= room) & (gain > 0), gain, 0)
    relief = np.where(rise < -1e-13, np.minimum(-rise, -room), 0)
    return relief / np.maximum(-gain, 1e-9 * np.abs(gain).max(initial=0) or 1)


def paired(
    relationship: Floats,
    sex: Integers,
    counts: Integers,
    limit: float = np.inf,
    rules: Compatibility | None = None,
) -> tuple[Integers, Integers, Integers]:
    """Sires, dams and the matings of each pair, with the lowest mean inbreeding of the offspring.

    Having the fewest matings whose inbreeding is above `limit` takes precedence over that mean.
    The counts must be such that the `rules` can be kept.
    """
    sires, dams = (np.repeat(np.arange(len(counts)), np.where(sex == code, counts, 0)) for code in (0, 1))
    inbreeding = dense.submatrix(relationship, sires, dams) / 2
    inbreeding[inbreeding > limit + RATE_TOLERANCE] += 1 + len(sires) * np.ptp(inbreeding)
    if rules:
        inbreeding[~rules.may_pair(sires, dams)] = np.inf
    rows, columns = linear_sum_assignment(inbreeding)
    (sire, dam), matings = np.unique([sires[rows], dams[columns]], axis=1, return_counts=True)
    return sire, dam, matings


def paired_without_sexes(
    relationship: Floats, counts: Integers, limit: float = np.inf
) -> tuple[Integers, Integers, Integers]:
    """The pairs and their matings, as in `paired`, where any two parents can be mated but none is selfed.

    No parent may have over half of the counts. Among many parents, each is offered only its least related
    mates, and one with which all can be paired.
    """
    parents = np.flatnonzero(counts)
    inbreeding = dense.submatrix(relationship, parents, parents) / 2
    inbreeding[inbreeding > limit + RATE_TOLERANCE] += 1 + counts.sum() * np.ptp(inbreeding)
    np.fill_diagonal(inbreeding, np.inf)
    offered = np.zeros(inbreeding.shape, bool)
    mates = np.argsort(inbreeding, axis=1, kind="stable")[:, : max(PAIRS // len(parents), FEWEST_MATES)]
    np.put_along_axis(offered, mates, True, axis=1)
    offered[tuple(np.repeat(np.arange(len(parents)), counts[parents]).reshape(2, -1))] = True
    first, second = np.nonzero(np.triu(offered | offered.T, 1))
    cells = np.concatenate([first, second]), np.tile(np.arange(len(first)), 2)
    uses = LinearConstraint(
        sparse.csr_matrix((np.ones(2 * len(first)), cells)), counts[parents], counts[parents]
    )
    costs = inbreeding[first, second]
    found = milp(costs - costs.min(), constraints=uses, integrality=np.ones(len(first)))
    matings = np.rint(found.x).astype(int)
    return parents[first[matings > 0]], parents[second[matings > 0]], matings[matings > 0]
