"""Groups that follow from a pedigree: its closed lines, and the groups of genotyped relatives."""

import numpy as np

from gpkit.data.groups import NO_GROUP
from gpkit.data.pedigree import Pedigree
from gpkit.numerics.arrays import Integers
from gpkit.validation.distinct_groups import FEWEST_IN_A_LINE, IN_LINES

FEWEST_PARENTS = 3  # A line has this many sires and as many dams, which a family has not.


def closed_lines(pedigree: Pedigree, places: Integers) -> Integers:
    """The line of each animal at these places, or NO_GROUP. No parent links two lines.

    Unless the lines hold most of the animals, there are none.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    offspring, role = np.nonzero(pedigree.parents >= 0)
    links = offspring, pedigree.parents[offspring, role]
    graph = sparse.coo_array((np.ones(len(role), bool), links), shape=(len(pedigree),) * 2)
    count, component = connected_components(graph, directed=False)
    of_animals = np.append(component, count)[places]
    is_line = np.bincount(of_animals, minlength=count + 1) >= FEWEST_IN_A_LINE
    for parents in pedigree.parents.T:
        is_parent = np.bincount(parents + 1, minlength=len(pedigree) + 1)[1:] > 0
        is_line &= np.bincount(component[is_parent], minlength=count + 1) >= FEWEST_PARENTS
    in_line = is_line[of_animals]
    return np.where(in_line & (in_line.mean() >= IN_LINES), np.cumsum(is_line)[of_animals] - 1, NO_GROUP)


def groups_of_relatives(pedigree: Pedigree, places: Integers, groups: Integers, genotyped: int) -> Integers:
    """The group of each animal at these places: from `groups` for the first `genotyped`, else by relatives.

    An ungenotyped animal is in the group of all its genotyped descendants, or else in that of its known
    parents. With parents in two groups it is a cross, and has none.
    """
    known = np.zeros(len(pedigree) + 1, bool)
    known[places[:genotyped]] = True
    group = np.full(len(pedigree) + 1, NO_GROUP)
    group[places[:genotyped]] = groups[:genotyped]
    highest = group.copy()
    lowest = np.where(group == NO_GROUP, groups.max() + 1, group)
    for span in reversed(pedigree.generations):
        parents = np.where(known[pedigree.parents[span]], -1, pedigree.parents[span])
        np.minimum.at(lowest, parents, lowest[span, None].copy())
        np.maximum.at(highest, parents, highest[span, None].copy())
    by_descendants = np.where(lowest == highest, highest, NO_GROUP)
    for span in pedigree.generations:
        parents = pedigree.parents[span]
        sire, dam = np.where(parents >= 0, group[parents], group[parents[:, ::-1]]).T
        sire, dam = (np.where(parents.max(axis=1) >= 0, side, NO_GROUP) for side in (sire, dam))
        by_parents = np.where(sire == dam, sire, NO_GROUP)
        found = np.where(by_descendants[span] == NO_GROUP, by_parents, by_descendants[span])
        is_cross = (sire != dam) & (np.minimum(sire, dam) >= 0)
        group[span] = np.where(known[span], group[span], np.where(is_cross, NO_GROUP, found))
    group[-1] = NO_GROUP  # stands for the animals that the pedigree lacks
    return np.concatenate([groups[:genotyped], group[places[genotyped:]]])
