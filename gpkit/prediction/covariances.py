"""Prediction error covariances (PEC) between an individual's values, from the PEV of their sums.

    cov(a, b) = (var(a + k b) - var(a) - var(b) k^2) / 2k

holds for true values and for prediction errors alike. So any solver that gives the reliability of a weighted
sum of traits gives the PEC too. The k of a pair puts b on the scale of a, so that no digits are lost.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpkit.model.spec import COEFFICIENT
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import NEW_ENVIRONMENT, PAIR, Part, Sum, Target
from gpkit.runtime.errors import InputError

MOST_VALUES = 24  # the most values of an individual in one fit; each pair costs as much as a reliability
UNPAIRED = ("total", NEW_ENVIRONMENT, COEFFICIENT, PAIR)


class Covariances(NamedTuple):
    """Two values' covariances, for each individual."""

    first: Target
    second: Target
    errors: Floats
    true: Floats


def pair_sums(sums: Sequence[Sum], by_population: bool) -> Iterator[Sum]:
    """The sum a + k b for each two values that can meet in an index. Its target's level names a, b and k."""
    paired = [total for total in sums if total.target.kind not in UNPAIRED]
    count = len(paired) // (len({total.target.level for total in paired}) if by_population else 1)
    if count > MOST_VALUES:
        raise InputError(
            f"--write pev takes up to {MOST_VALUES} values of an individual, and this model has {count}. "
            "Fit fewer traits or environments together, or leave it out."
        )
    for first, second in combinations(paired, 2):
        if by_population and first.target.level != second.target.level:
            continue
        if any(part.remainder for part in (*first.parts, *second.parts)):
            continue  # the covariance of what no effect tells of is unknown
        variances = [sum(part.variance for part in total.parts) for total in (first, second)]
        covariance = sum(
            a.covariances @ b.weights for a in first.parts for b in second.parts if a.term is b.term
        )
        # The sign keeps the sum of two opposed traits from vanishing.
        ratio = float(
            np.copysign(np.sqrt(variances[0] / variances[1]) if min(variances) > 0 else 1, covariance)
        )
        parts: dict[str, Part] = {part.term.name: part for part in first.parts}
        for part in second.parts:
            before = parts[part.term.name].weights if part.term.name in parts else 0
            parts[part.term.name] = part._replace(weights=before + ratio * part.weights)
        name = json.dumps([first.target, second.target, ratio * first.unit / second.unit])
        yield Sum(Target(first.target.trait, name, PAIR), first.unit, list(parts.values()))


def paired(target: Target) -> tuple[Target, Target, float]:
    """The a, b and k of a pair's target."""
    first, second, k = json.loads(target.level)
    return Target(*first), Target(*second), float(k)


def covariances(targets: Sequence[Target], values: Values) -> Iterator[Covariances]:
    """Each value's variances, and then each pair's covariances."""
    rows = {target: row for row, target in enumerate(targets)}
    tables = (values.error**2, values.variance)
    for target, row in rows.items():
        if target.kind not in UNPAIRED:
            yield Covariances(target, target, *(table[row] for table in tables))
    for target, row in rows.items():
        if target.kind == PAIR:
            first, second, k = paired(target)
            found = (
                (table[row] - table[rows[first]] - k**2 * table[rows[second]]) / (2 * k) for table in tables
            )
            yield Covariances(first, second, *found)
