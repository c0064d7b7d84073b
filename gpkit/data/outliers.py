"""Values that stand so far apart from all others that they are typing errors or codes, and not data.

A long tail is data, so a gap is judged against the tail that leads up to it. If the tail falls off as a
power, the spacings of its logarithms are exponential, and Hill (1975, Annals of Statistics 3:1163) estimates
their mean. Lighter tails, such as the normal and the lognormal, have smaller last spacings than that.
"""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from gpkit.numerics.arrays import Flags, Floats, Integers

FEWEST_VALUES = 10
FEWEST_IN_LEVEL = 20
CHANCE = 1e-4  # A gap is too wide if a tail has a smaller chance of it.
TAIL_VALUES = 50
MOST_CLUSTERS = 5
MOST_SCORES = 6  # A 9 may be the highest score if at most this many distinct values lie below it.
CODE = re.compile(r"0|-1|-?9[9.]*|-?99+[78]|-?(888+|777+)")
CODE_GAP = 3  # A code lies this many standard deviations beyond the other values.
UNIT_GAP = 10  # Many records in another unit lie this many times the others' range away.
UNIT_RATIO = 20  # the ratio between all records of some levels and all others that suggests another unit
FEW_RECORDS = 5  # This many records are few, and so is a twentieth of all.
SHORT_TAIL_GAP = 4  # A far value lies this many ranges beyond values that have no long tail.
LONG_TAIL_GAP, LOG_GAP = 50, 4  # the gap after skewed values, in ranges and in deviations of their logarithms
LEAST_RATIO = 3  # the least ratio between a far value and the next, if it is judged by ratio
CLUSTER_RATIO = 4  # the least ratio for many far records, which may be those of the larger sex
LOW_COUNT = 25  # counts that reach down to this may well be 0
LEAST_SPREAD = 0.05  # the least spread of a repeated record, as a share of its expected value
SENTINEL_CHANCE = 1e-3
STRAY_ZEROS = 2  # more zeros than this in a covariate are part of the design


def is_code(value: float) -> bool:
    """Whether programs or people write this number for a missing value."""
    return bool(CODE.fullmatch(f"{value + 0.0:.12g}"))


def far_values(values: Floats, factors: Sequence[Integers] = (), within_levels: bool = True) -> Flags:
    """Which values stand far apart from all others, or from all others in their level of a factor.

    The values have no NaN. Each factor numbers their levels, with -1 for none. A value is not far if most of
    its level of some factor lies out there too, unless it is a code.
    """
    distinct = np.unique(values)
    far = np.zeros(len(values), bool)

    def search(rows: Integers, tests: int, long_side: int) -> None:
        for _ in range(MOST_CLUSTERS):  # one cluster may hide another
            if not len(found := _far_cluster(values, rows[~far[rows]], distinct, factors, tests, long_side)):
                break
            far[found] = True

    search(np.arange(len(values)), 1, 0)
    if within_levels and not far.any():
        levels = [list(_large_levels(factor)) for factor in factors]
        tests = 1 + sum(map(len, levels))  # among many levels, a wide gap arises by chance
        for factor, groups in zip(factors, levels, strict=True):
            long_side = _long_side(values - _medians(values, factor)) if groups else 0
            for rows in groups:
                search(rows, tests, long_side)
    return far


def in_other_unit(values: Floats, factor: Integers) -> Flags:
    """Which values belong to levels whose records are all many times larger, or smaller, than all others."""
    rising = np.sort(values[values > 0])
    if len(rising) >= 2 * FEWEST_VALUES:
        inner = rising[FEWEST_VALUES - 1 : len(rising) - FEWEST_VALUES + 1]
        for edge in inner[:-1][inner[1:] > UNIT_RATIO * inner[:-1]]:
            large, small = values > edge, (values > 0) & (values <= edge)
            if not np.isin(factor[large], factor[small]).any():
                return large if large.sum() <= small.sum() else small
    return np.zeros(len(values), bool)


def far_covariates(values: Floats, factors: Sequence[Integers] = ()) -> Flags:
    """Which values of a covariate stand far apart. A group of zeros, such as untreated controls, is data."""
    far = far_values(values, factors, within_levels=False)
    zero = values == 0
    if zero.sum() > STRAY_ZEROS:
        far[zero] = False
        # The zeros widen the spread, which could hide a far value among the others.
        far[~zero] |= far_values(values[~zero], [factor[~zero] for factor in factors], within_levels=False)
    return far


def far_in_series(values: Floats, period: Integers, individual: Integers) -> Flags:
    """Which repeated records are far from the value expected of their individual and period.

    The expected value is the period's median times the individual's median ratio to such medians. An
    individual with several far records has a course of its own, so none of them counts.
    """
    usual = _medians(values, period)
    rows = np.flatnonzero(
        (period >= 0) & (usual > 0) & (np.bincount(period + 1)[period + 1] >= FEWEST_VALUES)
    )
    rows = rows[np.bincount(individual[rows])[individual[rows]] > 3]
    period, individual, ratios = period[rows], individual[rows], values[rows] / usual[rows]
    size = np.abs(_medians(ratios, individual))
    deviations = np.divide(ratios, size, out=np.ones(len(rows)), where=size > 0) - 1
    # One record in each series is its median, so a high quantile measures the spread.
    spread = np.maximum(_medians(np.abs(deviations), period, 0.8), LEAST_SPREAD)
    outlying = far_values(deviations / spread)
    far = np.zeros(len(values), bool)
    far[rows] = outlying & (np.bincount(individual, outlying)[individual] == 1)
    return far


def zeros_in_series(values: Floats, times: Floats, individual: Integers) -> Flags:
    """Which repeated records are a 0 that interrupts or ends an individual's growth."""
    order = np.lexsort((times, individual))
    series, owner = values[order], individual[order]
    largest = np.zeros(individual.max() + 1)
    np.maximum.at(largest, individual, values)
    is_first, is_last = np.diff(owner, prepend=-1) != 0, np.diff(owner, append=-1) != 0
    before, after = np.roll(series, 1), np.roll(series, -1)
    # Noise may round an early record to 0, and a falling curve may end there.
    interrupts = np.where(
        is_last, before > 0.8 * largest[owner], (before > 0.1 * largest[owner]) & (after > 0)
    )
    zeros = np.zeros(len(values), bool)
    zeros[order] = (series == 0) & ~is_first & interrupts
    return zeros


def is_too_round(code: float, values: Floats) -> bool:
    """Whether a whole number occurs among the values more often than their decimals make likely."""
    others = values[values != code]
    if len(others) < FEWEST_VALUES - 1:
        return False
    count = len(values) - len(others)
    decimals = next((places for places in range(6) if (others.round(places) == others).all()), 6)
    step = max(10.0**-decimals, float((others.round() == others).mean()))  # halves are often whole
    distances = np.abs(others - code)
    nearest = min(20, len(others) // 2)
    reach = max(np.partition(distances, nearest)[nearest], step)
    expected = (distances <= reach).sum() * step / (2 * reach)
    if count <= 3 * expected:
        return False
    chance = math.exp(count * math.log(expected) - math.lgamma(count + 1))  # a bound on Poisson's tail
    return chance < SENTINEL_CHANCE * (10 if code < others.min() else 1)


def _medians(values: Floats, factor: Integers, share: float = 0.5) -> Floats:
    """For each value, the median of its level, or the quantile at another share."""
    sizes = np.bincount(factor + 1)
    places = np.cumsum(sizes) - sizes + (share * sizes).astype(int)
    return values[np.lexsort((values, factor))][places[factor + 1]]


def _large_levels(factor: Integers) -> Iterator[Integers]:
    """The rows of each level that has enough of them to judge by, but not all."""
    order = np.argsort(factor, kind="stable")
    edges = np.flatnonzero(np.diff(factor[order], prepend=-2, append=-2))
    sizes = np.diff(edges)
    for level in np.flatnonzero((sizes >= FEWEST_IN_LEVEL) & (sizes < len(factor))):
        if factor[order[edges[level]]] >= 0:
            yield order[edges[level] : edges[level + 1]]


def _long_side(deviations: Floats) -> int:
    """The side to which deviations from a median are skewed: 1, -1, or 0 for neither."""
    low, high = np.abs(np.quantile(deviations, [0.1, 0.9]))
    return int(high > 2 * low > 0) - int(low > 2 * high > 0)


def _far_cluster(
    values: Floats, rows: Integers, distinct: Floats, factors: Sequence[Integers], tests: int, long_side: int
) -> Integers:
    """The rows that lie beyond one gap and are far. `distinct` has the whole trait's values.

    A level has too few records to show a long tail, so on the trait's `long_side` only repeated codes count.
    """
    ordered = np.sort(values[rows])
    for sign in (1, -1):  # the low end is the high end of the negated values
        rising = sign * ordered[::sign]
        for cut in _gaps(rising):
            rest, cluster = rising[:cut], rising[cut:]
            codes = [code for code in _codes(rest, cluster, sign) if _is_isolated(code, distinct)]
            if codes and (sign != long_side or len(cluster) > 2):
                return rows[np.isin(values[rows], codes)]
            if sign != long_side and _is_far(rest, cluster, sign, tests):
                border = (rest[-1] + cluster[0]) / 2
                beyond = rows[sign * values[rows] > border]
                if len(found := beyond[~_with_their_level(sign * values, beyond, border, factors)]):
                    return found
    return rows[:0]


def _gaps(rising: Floats) -> Integers:
    """The places of the values that lie over two standard deviations beyond all smaller ones."""
    if len(rising) < FEWEST_VALUES:
        return np.zeros(0, int)
    shifted, counts = rising[:-1] - rising[0], np.arange(1, len(rising))
    variances = np.cumsum(shifted**2) / counts - (np.cumsum(shifted) / counts) ** 2
    wide = (np.diff(rising) ** 2 > 4 * variances) & (shifted > 0)
    return counts[wide & (counts >= min(FEWEST_VALUES, len(rising) - len(rising) // 4))]


def _is_apart(rest: Floats, value: float) -> bool:
    """Whether a value lies several standard deviations, and several steps of a scale, beyond `rest`."""
    steps = np.diff(np.unique(rest))
    step = steps.max() if len(steps) < MOST_SCORES else steps.min()  # a scale may skip scores
    # The standard deviation of a few values is itself uncertain.
    return bool(value - rest[-1] > CODE_GAP * max(rest.std() * (1 + 10 / len(rest)), step))


def _has_long_tail(rest: Floats) -> bool:
    median = rest[len(rest) // 2]
    return bool(rest[-1] - median > 3 * (median - rest[len(rest) // 100]))


def _codes(rest: Floats, cluster: Floats, sign: int) -> list[float]:
    """The codes that make up most of a cluster well beyond the rest. Any share of the values may be codes."""
    if len(rest) < FEWEST_VALUES or not _is_apart(rest, cluster[0]):
        return []
    numbers, counts = np.unique(sign * cluster, return_counts=True)
    coded = [place for place in np.argsort(-counts)[:MOST_CLUSTERS] if is_code(numbers[place])]
    codes, count, gap = numbers[coded].tolist(), counts[coded].sum(), cluster[0] - rest[-1]
    if 2 * count <= len(cluster):
        return []
    if count < 3 and (max(codes) > 0 or _has_long_tail(rest)) and gap <= 2 * (rest[-1] - rest[0]):
        return []  # a long tail may end in a 0, 9 or 99
    if codes == [0] and gap <= LOW_COUNT and (rest % 1 == 0).all() and 2 * rest.var() > abs(rest.mean()):
        return []  # counts, whose variance is about their mean or more, often have extra zeros
    return codes


def _is_isolated(code: float, distinct: Floats) -> bool:
    """Whether a code is no part of the values' scale. A score of 9 is data if any record has a 7."""
    near = distinct[np.abs(distinct - code) <= CODE_GAP * _step(distinct)]
    return all(map(is_code, near))


def _is_far(rest: Floats, cluster: Floats, sign: int, tests: int) -> bool:
    """Whether a cluster is too far from the rest to be their tail, or a second population of their kind."""
    gap, count = cluster[0] - rest[-1], len(rest) + len(cluster)
    if len(cluster) > len(rest) or gap <= rest[-1] - rest[count // 4] or _are_days(rest, cluster, sign):
        return False
    few = len(cluster) <= max(min(FEW_RECORDS, count / 10), 3, count / 20)
    if not few and _has_other_size(rest, cluster[0], sign):
        return True
    other_unit = len(cluster) <= count / 4 and gap > UNIT_GAP * (rest[-1] - rest[0])
    return (few or other_unit) and (
        _dwarfs(rest, cluster[0], tests) or _breaks_tail(rest, cluster[0], sign, tests)
    )


def _are_days(rest: Floats, cluster: Floats, sign: int) -> bool:
    """Whether a cluster looks like days survived: survivors on a test's last day, or deaths along the way."""
    if sign < 0:
        return (
            len(cluster) > 2 and cluster[-1] <= 0 and cluster[-1] - cluster[0] > (cluster[0] - rest[-1]) / 2
        )
    last_day = len(cluster) > 1 and cluster[0] == cluster[-1] and not is_code(cluster[0])
    spread = 0 <= 2 * rest[0] <= rest[-1] and cluster[0] < UNIT_RATIO * rest[-1]
    return bool(last_day and spread and (rest % 1 == 0).all())


def _has_other_size(rest: Floats, value: float, sign: int) -> bool:
    """Whether a value is several times larger or smaller than positive `rest`, or is not positive at all."""
    if min(sign * rest[0], sign * rest[-1]) <= 0 or len(rest) < FEWEST_VALUES or not _is_apart(rest, value):
        return False
    ratio = (value / rest[-1]) ** sign if sign * value > 0 else math.inf
    if value - rest[-1] <= LOW_COUNT * _step(rest):  # Scores and small counts have such gaps.
        return False
    return bool(math.log(ratio) > max(math.log(CLUSTER_RATIO), LOG_GAP * np.log(sign * rest).std()))


def _dwarfs(rest: Floats, value: float, tests: int) -> bool:
    """Whether a value lies many times the range of `rest` away, which shows even in a short sample."""
    lowest, median, highest = rest[len(rest) // 100], rest[len(rest) // 2], rest[-1]
    ranges = (value - highest) / (highest - lowest + _step(rest))
    is_capped = rest[-FEWEST_VALUES:][0] == highest  # Scores have such a cap.
    is_short = is_capped or highest - median <= 1.5 * (median - lowest)
    if tests > 1 or len(rest) < FEWEST_IN_LEVEL:  # so few values may look short by chance
        return bool(is_short and ranges > UNIT_GAP)
    if is_short or not _has_long_tail(rest):
        return bool(ranges > (SHORT_TAIL_GAP if is_short else UNIT_GAP))
    if ranges <= LONG_TAIL_GAP or rest[0] <= 0:
        return False
    return bool(math.log(value) - math.log(highest) > LOG_GAP * np.log(rest).std())


def _breaks_tail(rest: Floats, value: float, sign: int, tests: int) -> bool:
    """Whether the tail of `rest` would hardly reach the value, by distance or by ratio."""
    lowest, highest, step = rest[len(rest) // 100], rest[-1], _step(rest)  # the very lowest may be far too
    # Values piled up at the other end, such as zeros or the survivors' days, say nothing of the tail.
    size = min(TAIL_VALUES, len(rest) // 2, int((rest > lowest).sum()) - 1)
    if size < 1:
        return False
    tail = np.append(rest[-size - 1 :], value)
    scales, ties = [np.log(tail - lowest + step)], [step / (highest - lowest + step)]
    if (sign * tail > 0).all() and (sign > 0 or not _has_long_tail(rest)):  # a long tail may run down to 0
        logs = sign * np.log(sign * tail)
        if logs[-1] - logs[-2] > math.log(LEAST_RATIO):
            scales.append(logs)
            ties.append(step / abs(highest))
    widest = size * ((tests / CHANCE) ** (1 / size) - 1)  # in mean spacings, as the F distribution has it
    return any(
        logs[-1] - logs[-2] > widest * max(float((logs[1:-1] - logs[0]).mean()), tie / 2)
        for logs, tie in zip(scales, ties, strict=True)
    )


def _step(rising: Floats) -> float:
    """The smallest difference between two values, such as 1 for counts and scores."""
    differences = np.diff(rising)
    return float(differences[differences > 0].min())


def _with_their_level(values: Floats, rows: Integers, border: float, factors: Sequence[Integers]) -> Flags:
    """Which of the rows have a level in which most values lie beyond the border."""
    explained = np.zeros(len(rows), bool)
    for factor in factors:
        sizes, beyond = np.bincount(factor + 1), np.bincount(factor + 1, values > border)
        explained |= (2 * beyond > sizes)[factor[rows] + 1] & (factor[rows] >= 0)
    return explained
