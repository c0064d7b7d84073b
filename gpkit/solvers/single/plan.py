"""The choice of solver, from the problem's shape, what the relationship offers, and the memory."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.model.observations import Observations
from gpkit.relationships.interface import HasFeatures, Relationship
from gpkit.runtime.budget import fits_in_memory
from gpkit.solvers.system import Method, small

WORTH_COMPRESSING = 0.6  # rows after, for each row before
MANY_TRAITS = 5  # an eigendecomposition costs about as much as this many fits by Cholesky


@dataclass(frozen=True)
class Plan:
    space: str  # record, animal or marker
    spectral: bool
    rows: int
    memory: int  # with all that is held meanwhile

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


def plans(
    traits: list[Observations], relationship: Relationship, training: int, method: Method
) -> list[tuple[list[Observations], Plan]]:
    """For each group of traits with the same records and effects."""
    in_markers = use_marker_space(traits, relationship)
    features = relationship.feature_count if in_markers and isinstance(relationship, HasFeatures) else None
    groups: dict[object, list[Observations]] = {}
    for own in traits:
        effects = tuple(tuple(effect.name for effect in kind) for kind in (own.fixed, own.random))
        groups.setdefault((np.sort(own.rows).tobytes(), effects), []).append(own)
    found = []
    for group in groups.values():
        chosen = _choose(group[0], len(group), features, training, method)
        found.append((group, chosen))
        bases = (
            (2 if chosen.spectral else len(group)) * (2 if chosen.space == "record" else 4) * chosen.rows**2
        )
        method = replace(method, held_bytes=method.held_bytes + bases * method.reliabilities)
    return found


def _choose(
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
    return Plan(space, spectral, rows, needed + (24 if spectral else 2 * traits) * rows**2)
