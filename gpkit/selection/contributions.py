"""Optimal contributions (Meuwissen 1997): the highest mean index at a stated rate of inbreeding.

    maximise g'c    subject to    rate(c) <= limit,    0 <= c <= cap,    each sex's c summing to its share

    rate(c) = (c'Kc / 2 + sampling - C) / (1 - C)        C = m'Km / 2

m gives all candidates of a sex the same contribution, so C is their mean coancestry. `sampling` is what
Mendelian sampling adds to the mean coancestry of as many offspring as there are candidates.

Each solution also minimises c'Kc - t g'c for some trade-off t. PIQP solves that quadratic programme, and t
is searched for.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import piqp
from scipy.optimize import brentq

from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.errors import GpkitError

ENTRANTS = 40  # This many candidates of a sex join the working set in one round.
OPTIMALITY_GAP = 1e-9  # the tolerance in c'Kc, where a rate of 1% is 0.02
NEGLIGIBLE = 1e-9  # A smaller contribution counts as 0.
RATE_TOLERANCE = 1e-8
STALLED_TOLERANCE = 1e-6  # the relative gap that is accepted where PIQP stalls
RIDGE = 1e-6  # This is added to the diagonal, since K may be singular.
SMALLEST_TRADE_OFF, LARGEST_TRADE_OFF = 2e-3, 1e5  # Trade-offs are per standard deviation of the index.


@dataclass(frozen=True)
class Pool:
    """The candidates of one population."""

    index: Floats
    relationship: Floats
    sex: Integers  # 0 for males and 1 for females, or 0 for all where there are no sexes
    cap: Floats  # each candidate's largest contribution

    @cached_property
    def sexes(self) -> list[Integers]:
        """For each sex, the candidates that may contribute."""
        return [np.flatnonzero((self.sex == sex) & (self.cap > 0)) for sex in range(self.sex.max() + 1)]

    @property
    def share(self) -> float:
        return 1 / len(self.sexes)

    @cached_property
    def even(self) -> Floats:
        return self.share / np.bincount(self.sex)[self.sex]

    @cached_property
    def coancestry(self) -> float:
        return float(self.even @ self.relationship @ self.even) / 2

    @cached_property
    def sampling(self) -> float:
        """The coancestry that Mendelian sampling adds. Its variance is half that among the candidates."""
        variance = self.even @ self.relationship.diagonal() - 2 * self.coancestry
        return float(self.even @ self.even * variance / 4)

    def related(self, contributions: Floats) -> Floats:
        """The product K c."""
        used = np.flatnonzero(contributions)
        if 4 * len(used) > len(contributions):
            return self.relationship @ contributions
        return contributions[used] @ self.relationship[used]

    def rate(self, contributions: Floats) -> float:
        return self.rate_at(float(contributions @ self.related(contributions)))

    def rate_at(self, square: float) -> float:
        """The rate of inbreeding at this value of c'Kc."""
        return (square / 2 + self.sampling - self.coancestry) / (1 - self.coancestry)

    def floor(self) -> float:
        """A lower bound on the rate: its minimum if contributions could be negative or above their caps."""
        shifted = self.relationship.copy()
        shifted[np.diag_indices(len(shifted))] += RIDGE
        in_sex = np.equal.outer(self.sex, np.arange(len(self.sexes))).astype(float)
        whitened = dense.solve_lower(dense.cholesky(shifted), in_sex)
        square = self.share**2 * np.linalg.inv(whitened.T @ whitened).sum()
        return self.rate_at(square - RIDGE)  # c'c is at most 1

    def gain(self, contributions: Floats) -> float:
        return float((contributions - self.even) @ self.index)

    def filled(self, merit: Floats) -> Floats:
        """The contributions with the highest mean merit: the best at their caps, until each sex is full."""
        contributions = np.zeros(len(merit))
        for members in self.sexes:
            order = members[np.argsort(-merit[members], kind="stable")]
            contributions[order] = np.diff(np.minimum(np.cumsum(self.cap[order]), self.share), prepend=0)
        return self.snapped(contributions)

    def between(self, contributions: Floats) -> Flags:
        """Which contributions are at neither of their bounds."""
        return (contributions > 0) & (contributions < self.cap)

    def snapped(self, contributions: Floats) -> Floats:
        at_cap = contributions > self.cap - NEGLIGIBLE
        return np.where(contributions < NEGLIGIBLE, 0, np.where(at_cap, self.cap, contributions))


@dataclass
class Frontier:
    """The optimal contributions at each trade-off. Every solution starts from the nearest known one."""

    pool: Pool
    solved: dict[float, Floats] = field(default_factory=dict)

    @cached_property
    def merit(self) -> Floats:
        """The index without its unit."""
        deviation = self.pool.index - self.pool.index.mean()
        return deviation / (deviation.std() or 1)

    def within(self, limit: float) -> tuple[float, Floats]:
        """The trade-off and contributions of the highest gain within the limit, else of the lowest rate."""
        pool, most = self.pool, self.pool.filled(self.merit) @ self.merit

        def excess(trade_off: float) -> float:
            return pool.rate(self.at(trade_off)) - limit

        low = high = 1.0
        while excess(high) <= 0:
            if self.at(high) @ self.merit >= most - 1e-8 or high > LARGEST_TRADE_OFF:
                return high, self.at(high)
            low, high = high, 3 * high
        while excess(low) > 0:
            if not low:
                return low, self.at(low)
            high = low
            low = low / 3 if low > SMALLEST_TRADE_OFF else 0.0
        brentq(
            lambda tried: excess(tried) if abs(excess(tried)) > RATE_TOLERANCE else 0.0, low, high, rtol=1e-9
        )
        best = max(tried for tried in self.solved if tried <= high and excess(tried) <= RATE_TOLERANCE)
        return best, self.at(best)

    def at(self, trade_off: float) -> Floats:
        if trade_off not in self.solved:
            nearest = min(self.solved, key=lambda tried: abs(tried - trade_off), default=None)
            start = self.pool.filled(self.merit) if nearest is None else self.solved[nearest]
            self.solved[trade_off] = self._minimised(trade_off * self.merit, start)
        return self.solved[trade_off]

    def _minimised(self, merit: Floats, contributions: Floats) -> Floats:
        """Solve the quadratic programme on a working set, since most candidates stay at 0 or at their cap."""
        pool, working = self.pool, np.zeros(len(merit), bool)
        gap_allowed = OPTIMALITY_GAP * (1 + np.abs(merit).max())
        while True:
            slope = 2 * pool.related(contributions) - merit
            if slope @ (contributions - pool.filled(-slope)) <= gap_allowed:  # bounds the remaining gain
                return contributions
            before, between = working.sum(), pool.between(contributions)
            for members in pool.sexes:
                if (contributions == pool.cap)[members].all():  # all are needed, so nothing can move
                    continue
                waiting = members[~working[members] & ~between[members]]
                order = waiting[np.argsort(slope[waiting], kind="stable")]
                count = ENTRANTS + between[members].sum() // 2
                working[order[contributions[order] == 0][:count]] = True
                working[order[contributions[order] > 0][-count:]] = True
            working |= between
            if working.sum() == before:  # the solver has seen all
                return contributions
            contributions = self._solved_among(np.flatnonzero(working), merit, contributions)

    def _solved_among(self, free: Integers, merit: Floats, contributions: Floats) -> Floats:
        pool, result = self.pool, contributions.copy()
        result[free] = 0
        in_sex = np.equal.outer(np.unique(pool.sex[free]), pool.sex[free]).astype(float)
        scale = float(len(free))  # This brings the unknowns near 1.
        solver = piqp.DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-10
        solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-11
        solver.settings.preconditioner_scale_cost = True  # A large trade-off would stall PIQP on rounding.
        solver.setup(
            P=2 * dense.submatrix(pool.relationship, free, free).T,
            c=scale * (2 * pool.related(result) - merit)[free],
            A=np.asfortranarray(in_sex),
            b=scale * (in_sex @ contributions[free]),
            x_l=np.zeros(len(free)),
            x_u=scale * pool.cap[free],
        )
        if (status := solver.solve()) == piqp.PIQP_MAX_ITER_REACHED:
            # With fewer markers than candidates K is singular, and the last digits are out of reach.
            solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = STALLED_TOLERANCE
            status = solver.solve()
        if status != piqp.PIQP_SOLVED:
            raise GpkitError(f"The solver of the contributions failed with {status.name}.")
        result[free] = solver.result.x / scale
        return pool.snapped(result)


def truncation_curve(pool: Pool) -> tuple[Integers, Floats, Floats]:
    """The parents, rate and gain of truncation selection, as the best 1, 2, ... of each sex are used equally.

    A sex has at least as many parents as its cap demands.
    """
    orders = [members[np.argsort(-pool.index[members], kind="stable")] for members in pool.sexes]
    fewest = [int(np.ceil(pool.share / pool.cap[members].max() - 1e-9)) for members in orders]
    sums = np.zeros((len(orders), len(pool.index)))  # each sex's sum of its parents' rows of K
    taken, rows = [0] * len(orders), []
    for count in range(min(fewest), max(map(len, orders)) + 1):
        contributions = np.zeros(len(pool.index))
        for sex, order in enumerate(orders):
            chosen = order[: max(count, fewest[sex])]
            sums[sex] += pool.relationship[chosen[taken[sex] :]].sum(axis=0)
            taken[sex], contributions[chosen] = len(chosen), pool.share / len(chosen)
        square = (pool.share / np.array(taken)) @ sums @ contributions
        rows.append((sum(taken), pool.rate_at(square), pool.gain(contributions)))
    parents, rate, gain = np.transpose(rows)
    return parents.astype(int), rate, gain
