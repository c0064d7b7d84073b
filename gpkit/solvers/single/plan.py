"""The choice of solver, from the problem's shape, what the relationship offers, and the memory."""

from dataclasses import dataclass

import numpy as np

from gpkit.model.observations import Observations
from gpkit.relationships.interface import HasFeatures, Relationship
from gpkit.runtime.budget import fits_in_memory, require_memory
from gpkit.solvers.system import Method, small

WORTH_COMPRESSING = 0.6  # rows after, for each row before
MANY_TRAITS = 5  # an eigendecomposition costs about as much as this many fits by Cholesky


@dataclass(frozen=True)
class Plan:
    space: str  # record, animal or marker
    spectral: bool

    def __str__(self) -> str:
        return f"{self.space} space, {'eigendecomposition' if self.spectral else 'Cholesky'}"


def effect_count(observations: Observations) -> int:
    return sum(len(effect.levels) for effect in observations.fixed + observations.random) + 2


def use_marker_space(traits: list[Observations], relationship: Relationship) -> bool:
    """One answer for all traits, so that a model holds either training genotypes or none."""
    if not isinstance(relationship, HasFeatures):
        return False
    rows = relationship.feature_count + max(map(effect_count, traits))
    animals = max(len(np.unique(observations.animal)) for observations in traits)
    return rows < WORTH_COMPRESSING * animals or (
        5 * rows**2 < 2 * animals**2 and not fits_in_memory(20 * animals**2)
    )


def choose(
    observations: Observations, traits: int, features: int | None, training: int, method: Method
) -> Plan:
    """`features` is their number in marker space."""
    records, animals = len(observations), len(np.unique(observations.animal))
    columns = (features or animals) + effect_count(observations)
    rows = columns
    if not features:  # a factor of the animals themselves adds columns, but no row
        rows -= sum(animals for effect in observations.random if len(effect.levels) == animals)
    space = "marker" if features else "animal" if rows < WORTH_COMPRESSING * records else "record"
    fixed = sum(len(effect.levels) for effect in observations.fixed) + 1
    widest = max([fixed, *(len(effect.levels) for effect in observations.random)])
    if space == "record":
        rows = records
        copied = not records == animals == training
        entries = (2 if copied else 1) * rows**2
    else:
        rows = min(rows, records)
        entries = max(3 * columns**2, 2 * rows**2 + 2 * rows * columns)
    held = method.held_bytes + (0 if features else 8 * training**2)
    needed = held + 8 * (entries + rows * (3 * fixed + 2 * widest))
    spectral = (
        not observations.random
        and (
            (rows <= small(method.rough) and not method.given)
            or (traits >= MANY_TRAITS and fixed < rows / 20)
        )
        and fits_in_memory(needed + 24 * rows**2)
    )
    require_memory(needed + (0 if spectral else 2 * traits * rows**2), f"Fitting {records:,} records")
    return Plan(space, spectral)
