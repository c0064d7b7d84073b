"""A kernel, centred within the populations of the base animals and then frozen.

With m_g(i) the mean of K(i, .) over population g, and animals i in a and j in b,

    centred K(i, j) = K(i, j) - m_b(i) - m_a(j) + the mean of m_b over a
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.forms import FORMS, Shape
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.geometry import Geometry
from gpkit.runtime.budget import in_parallel, spans

BAND_ENTRIES = 2**16


def averaging(group: Integers, count: int) -> Floats:
    """Animals x groups. A group without members, such as the last, stands for all animals."""
    members = np.eye(count)[group]
    members[:, ~members.any(axis=0)] = 1
    return members / members.sum(axis=0)


def centred_matrix(
    measured: Floats, group: Integers, count: int, form: str, shape: Shape
) -> tuple[Floats, Floats]:
    """K among base animals that are in `count` groups, and each one's m."""
    out, weights = np.empty_like(measured), averaging(group, count)
    means, bands = np.empty(weights.shape), spans(len(out), BAND_ENTRIES // len(out))

    def evaluate(rows: slice) -> None:
        out[rows] = band = FORMS[form].values(measured[rows], shape)
        means[rows] = band @ weights

    in_parallel(evaluate, bands)
    half = means - (weights.T @ means)[group] / 2
    across = np.ascontiguousarray(half.T)

    def centre(rows: slice) -> None:
        out[rows] -= half[rows].take(group, axis=1) + across[group[rows]]

    in_parallel(centre, bands)
    return out, means


@dataclass(frozen=True)
class Kernel:
    geometry: Geometry
    form: str
    shape: Shape
    means: Floats  # m, for each base animal

    def marker_effects(self, weights: Floats) -> Floats | None:
        """Those that give the values K @ weights, where the kernel is linear in the markers."""
        anchors, components, slope = self.geometry.anchors, self.geometry.components, FORMS[self.form].slope
        if not slope:
            return None
        if components:
            weights = components.projection @ (components.scores.T @ weights)
        return slope(anchors.base.divisor, self.shape.theta) * anchors.coded.transposed_times(weights)


@dataclass(frozen=True)
class Kernelled:
    """Animals under a frozen kernel. Blocks are with a selection of its base animals."""

    kernel: Kernel
    animals: Genomic  # centred as the base animals are
    places: Integers | None = None  # among the base animals, if they are such

    def __len__(self) -> int:
        return len(self.animals if self.places is None else self.places)

    def select(self, animals: Integers) -> "Kernelled":
        return replace(self, animals=self.animals.select(animals))

    def cross(self, other: "Kernelled") -> Floats:
        assert other.places is not None
        return self._centred[0].take(other.places, axis=1)

    def diagonal(self) -> Floats:
        return self._centred[1]

    @cached_property
    def _centred(self) -> tuple[Floats, Floats]:
        kernel, form, group = self.kernel, FORMS[self.kernel.form], self.animals.coded.group
        block, own = (
            form.values(part, kernel.shape) for part in kernel.geometry.measured(self.animals, form.measure)
        )
        anchor_group = kernel.geometry.anchors.coded.group
        weights = averaging(anchor_group, kernel.means.shape[1])
        means = block @ weights
        rest = means - (weights.T @ kernel.means)[group]
        block = block - rest.take(anchor_group, axis=1) - kernel.means.T[group]
        return block, own - (means + rest)[np.arange(len(group)), group]
