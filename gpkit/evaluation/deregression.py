"""Parent averages, and deregressed breeding values with their weights.

Garrick, Taylor and Fernando (2009), Deregressing estimated breeding values and weighting information for
genomic regression analyses, Genet. Sel. Evol. 41:55.

In units of the genetic variance, an individual's value is its parent average plus a deviation of variance m.
Let z be the information that its own and its descendants' records give. Its mixed model equation is

    (z + 1/m) gebv - (1/m) parent average = z deregressed value

and z follows from the two PEV. With both parents m is 1/2, as in the paper. A parent without a value
adds 1/4 to m, so that a founder's deregressed value is its gebv over its reliability.

A reliability also holds what is known of the drift of a whole line or breed, which would pass for z. So z
has a ceiling, where the records allow one.
"""

from typing import NamedTuple

import numpy as np

from gpkit.numerics.arrays import Floats

LEAST_RELIABILITY = 0.01  # below this, a deregressed value is the quotient of two rounding errors


class Deregressed(NamedTuple):
    parent_average: Floats
    parent_average_reliability: Floats
    deregressed: Floats
    deregressed_reliability: Floats


class Ceiling(NamedTuple):
    information: Floats  # each individual's highest z
    mendelian: Floats  # each individual's m, with inbreeding
    variance: Floats  # of each individual's value around its metafounders' values, in the trait's units
    scale: float  # the genetic variance that h2 counts, in units of its estimate


def deregressed(
    gebv: Floats,
    reliability: Floats,
    of_parents: Floats,
    their_reliability: Floats,
    ceiling: Ceiling | None = None,
) -> Deregressed:
    """Each individual's parent average and deregressed value, with their reliabilities.

    The parents' values and reliabilities are individuals x 2, with NaN where a parent has none.
    """
    known = ~np.isnan(of_parents)
    average = np.where(known, of_parents, 0).sum(axis=1) / 2
    average_reliability = np.where(known, their_reliability, 0).sum(axis=1) / 4
    average_variance = known.sum(axis=1) / 4
    link = 1 / (1 - average_variance)  # 1/m
    pev, average_pev = np.maximum(1 - reliability, 1e-9), average_variance - average_reliability
    diagonal = (1 + np.sqrt(1 + 4 * link**2 * average_pev * pev)) / (2 * pev)
    information = diagonal - link
    shrinkage = information / diagonal
    if ceiling:
        of_deviation = ceiling.information * ceiling.mendelian
        shrinkage = np.minimum(shrinkage, of_deviation / (1 + of_deviation))
        information = np.minimum(information, ceiling.scale * ceiling.information)
    information[information < LEAST_RELIABILITY / (1 - LEAST_RELIABILITY)] = np.nan
    values = average + (gebv - average) / np.where(np.isnan(information), np.nan, shrinkage)
    return Deregressed(average, average_reliability, values, information / (1 + information))


def garrick_weights(reliability: Floats, h2: float, unexplained: float) -> Floats:
    """The weights of deregressed values, where markers leave the share `unexplained` of genetic variance."""
    if not h2 > 0:
        return np.full(len(reliability), np.nan)
    return (1 - h2) / ((unexplained + (1 - reliability) / reliability) * h2)
