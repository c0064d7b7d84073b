"""Hybrids with two, one or no tested parents: the classes T2, T1 and T0 of Technow et al. (2014).

A parent is tested if another of its crosses trains. Random folds of crosses hold little but T2, which is the
easiest class, so the folds here hold out parents too.
"""

import numpy as np
from numpy.random import Generator

from gpkit.model.observations import Observations
from gpkit.numerics.arrays import Flags, Integers
from gpkit.runtime.errors import InputError
from gpkit.validation.schemes import Fold, fold_name
from gpkit.validation.scores import LEAVE_ONE_OUT

CLASSES = (2, 1, 0)
FEWEST_FOLDS = 3


def parent_folds(
    parents: Integers, individual: Integers, recorded: Flags, count: int, repeats: int, rng: Generator
) -> list[Fold]:
    """The folds of --cv parents. Each has a share of the parents, none of whose crosses trains.

    Every cross is scored once. A cross of two parents of one fold is scored there. Of the others, half go to
    the fold of one parent and half to a third fold. `parents` is 2 x individuals, and `individual` has each
    row's individual.
    """
    if count < FEWEST_FOLDS:
        raise InputError(f"--cv parents needs {FEWEST_FOLDS} folds or more. Raise --kfold.")
    crosses = np.flatnonzero(recorded)
    ordered = np.sort(parents, axis=0) if np.isin(*parents[:, crosses]).any() else parents
    pairs, pair = np.unique(ordered[:, crosses], axis=1, return_inverse=True)  # a cross may have several IDs
    pair = pair.ravel()
    pools = list(map(np.unique, pairs)) if ordered is parents else [np.unique(pairs)]
    folds = []
    for repeat in range(repeats):
        of_parents = np.full(parents.max() + 1, -1)
        for pool in (pool for pool in pools if len(pool) >= count):  # a few testers always train
            of_parents[rng.permutation(pool)] = np.arange(len(pool)) % count
        first, second = of_parents[pairs]
        is_parents = np.equal.outer(first, range(count)) | np.equal.outer(second, range(count))
        goes_to_parents = (first >= 0) & (first == second) | (rng.random(len(first)) < 0.5)
        chosen = (rng.random(is_parents.shape) + (is_parents == goes_to_parents[:, None])).argmax(axis=1)
        for number in range(count):
            held, barred = np.zeros((2, len(recorded)), bool)
            held[crosses], barred[crosses] = chosen[pair] == number, is_parents[pair, number]
            if held.any():
                folds.append(
                    Fold(fold_name(number, repeat, repeats), held, repeat, early=~barred[individual])
                )
    return folds


def tested_parents(parents: Integers, fold: Fold, records: Observations, members: Integers) -> Integers:
    """The number of tested parents of each of these held-out `members`."""
    is_loo = fold.name == LEAVE_ONE_OUT
    training = np.unique(records.animal if is_loo else records.animal[fold.training(records)])
    crosses = np.bincount(parents[:, training].ravel() + 1, minlength=parents.max() + 2)
    return (crosses[parents[:, members] + 1] > is_loo).sum(axis=0)
