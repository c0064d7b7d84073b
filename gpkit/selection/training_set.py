"""Choosing the individuals to phenotype, by CDmean (Rincent et al. 2012, Genetics 192:715).

The coefficient of determination (CD) of a contrast c of the genetic values is its reliability (Laloë 1993):

    CD(c) = c'K Z'P Z K c / c'K c

P is that of one record for each member of the set, with a fixed mean for each population. CDmean is the mean
CD of each target's contrast with the mean of its population. It needs no records, only K and h2.

Members are added one at a time, each with the largest gain, and then exchanged while that gains. A step
changes the inverse of the bordered V by rank one, and so costs members x individuals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.data.groups import group_means
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.progress import step

MOST_PASSES = 10
LEAST_GAIN = 1e-4  # the share of CDmean that a pass of exchanges must gain for another to follow


@dataclass(frozen=True)
class Candidates:
    relationship: Floats  # K
    population: Integers
    targets: Flags
    h2: float

    @cached_property
    def ratio(self) -> float:
        """The residual variance over that of K, such that h2 holds among the individuals."""
        return float(self._contrast_variances.mean() * (1 - self.h2) / self.h2)

    @cached_property
    def _contrast_variances(self) -> Floats:
        with_mean = group_means(self.relationship, self.population).diagonal()
        return self.relationship.diagonal() - 2 * with_mean + group_means(with_mean, self.population)

    @cached_property
    def covariances(self) -> Floats:
        """Each individual's covariance with every contrast of variance 1, as individuals x contrasts."""
        variances = self._contrast_variances
        scales = np.where(variances > 1e-9 * variances.max(), variances, np.inf) ** -0.5
        return (self.relationship - group_means(self.relationship, self.population)) * scales

    def reliabilities(self, members: Integers) -> Floats:
        """Every individual's CD if the `members` are phenotyped."""
        if not len(members):
            return np.zeros(len(self.population))
        v = dense.submatrix(self.relationship, members, members) + self.ratio * np.eye(len(members))
        factor = dense.cholesky(v)
        means = np.equal.outer(self.population[members], np.unique(self.population[members]))
        fixed = np.linalg.qr(dense.solve_lower(factor, 1.0 * means))[0]
        whitened = dense.solve_lower(factor, self.covariances[members])
        return np.square(whitened - fixed @ (fixed.T @ whitened)).sum(axis=0)

    def cdmean(self, members: Integers) -> float:
        return float(self.reliabilities(members)[self.targets].mean())


def chosen(candidates: Candidates, size: int, available: Flags, tested: Integers) -> Integers:
    """The `size` individuals to add to those that are `tested`.

    A population's first record only estimates its mean. So each population that has no member starts with
    one, and `size` must allow for those.
    """
    open_to = available.copy()
    open_to[tested] = False
    population = candidates.population
    lacking = np.setdiff1d(population[open_to], population[tested])
    seeds = [int(np.flatnonzero(open_to & (population == code))[0]) for code in lacking]
    search = _Search(candidates, [*tested.tolist(), *seeds], len(tested) + size)
    open_to[seeds] = False

    def add_best() -> None:
        best = int(np.where(open_to, search.gains, -np.inf).argmax())
        search.add(best)
        open_to[best] = False

    with step("Choosing", size - len(seeds)) as advance:
        for _ in range(size - len(seeds)):
            add_best()
            advance()
    reached = candidates.cdmean(search.members)
    with step("Exchanging"):
        for _ in range(MOST_PASSES):
            for member in np.setdiff1d(search.members, tested).tolist():
                if (population[search.members] == population[member]).sum() > 1:
                    search.remove(member)
                    open_to[member] = True
                    add_best()
            before, reached = reached, candidates.cdmean(search.members)
            if reached - before <= LEAST_GAIN * reached:
                break
    return np.setdiff1d(search.members, tested)


class _Search:
    """The state of the search: what a further record of each individual would add to the targets' summed CD.

    Let x_j be individual j less its kriging prediction from the members. Its record gains
    x_j'M x_j / (x_j'K x_j + ratio), where M is the Gram matrix of the covariances with the targets.
    The first slots of each table are the populations' means, and the others hold members or zeros.
    """

    def __init__(self, candidates: Candidates, members: list[int], most: int) -> None:
        self._k, self._ratio = candidates.relationship, candidates.ratio
        self._m = dense.gram(candidates.covariances[:, candidates.targets].T)
        means = np.equal.outer(np.unique(candidates.population[members]), candidates.population)
        used = slice(len(means) + len(members))
        self._slots = np.array([-2] * len(means) + members + [-1] * (most - len(members)))  # -1 is free
        self._k_rows, self._m_rows = np.zeros((2, len(self._slots), len(self._k)))
        self._k_rows[used] = np.vstack([means, self._k[members]])
        self._m_rows[len(means) : used.stop] = self._m[members]
        bordered = np.zeros((used.stop, used.stop))
        bordered[:, len(means) :] = self._k_rows[used, members]
        bordered[len(means) :, : len(means)] = means[:, members].T
        bordered[len(means) :, len(means) :] += self._ratio * np.eye(len(members))
        self._inverse = np.zeros((len(self._slots),) * 2)
        self._inverse[used, used] = np.linalg.inv(bordered)
        self._weights = self._inverse @ self._k_rows
        self._variances = self._k.diagonal() - np.einsum("ij,ij->j", self._weights, self._k_rows)
        of_members = self._at_slots(self._m_rows.T) @ self._weights
        self._squares = self._m.diagonal() + np.einsum(
            "ij,ij->j", self._weights, of_members - 2 * self._m_rows
        )

    @property
    def members(self) -> Integers:
        return self._slots[self._slots >= 0]

    @property
    def gains(self) -> Floats:
        return self._squares / (self._variances + self._ratio)

    def add(self, member: int) -> None:
        slot = int(np.argmax(self._slots == -1))
        weights, total = self._weights[:, member].copy(), self._variances[member] + self._ratio
        shares = (self._k[member] - weights @ self._k_rows) / total
        products = self._with_all(self._m[member] - weights @ self._m_rows)
        self._squares += shares * (shares * self._squares[member] - 2 * products)
        self._variances -= total * shares**2
        weights[slot] = -1
        dense.add_outer(self._weights, -weights, shares)
        dense.add_outer(self._inverse, weights / total, weights)
        self._slots[slot], self._k_rows[slot], self._m_rows[slot] = member, self._k[member], self._m[member]

    def remove(self, member: int) -> None:
        slot = int(np.argmax(self._slots == member))
        column = self._inverse[slot].copy()
        shares = self._weights[slot] / column[slot]
        of_column = column @ self._m_rows
        self._squares += shares * (
            shares * (column @ self._at_slots(of_column)) + 2 * self._with_all(of_column)
        )
        self._variances += column[slot] * shares**2
        dense.add_outer(self._weights, -column, shares)
        dense.add_outer(self._inverse, -column / column[slot], column)
        self._slots[slot] = -1
        self._weights[slot] = self._inverse[slot] = self._inverse[:, slot] = 0

    def _at_slots(self, values: Floats) -> Floats:
        """The individuals' values, along the first axis, for the slots of members. Other slots get 0."""
        found = values[np.maximum(self._slots, 0)]
        found[self._slots < 0] = 0
        return found

    def _with_all(self, values: Floats) -> Floats:
        """The product x_j' values for every individual j, where x_j is j less its kriging prediction."""
        return values - self._at_slots(values) @ self._weights
