"""A relationship that is given as a matrix."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.runtime.budget import spans
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log

ROUNDING = 1e-3  # of the mean diagonal: a more negative eigenvalue does not come from stored digits


@dataclass(frozen=True)
class Stored:
    whole: Floats
    animals: Integers  # the rows of the whole that are selected
    group: Integers  # the population of each row of the whole
    name: str = "stored"

    def __len__(self) -> int:
        return len(self.animals)

    def select(self, animals: Integers) -> "Stored":
        return replace(self, animals=self.animals[animals])

    def matrix(self) -> Floats:
        return self.cross(self)

    def cross(self, other: "Stored") -> Floats:
        return dense.submatrix(self.whole, self.animals, other.animals)

    def diagonal(self) -> Floats:
        return self.whole.diagonal()[self.animals].astype(float)

    def scale(self) -> float:
        members = np.zeros((len(self.whole), self.group.max() + 1), self.whole.dtype)
        members[self.animals, self.group[self.animals]] = 1
        sums = ((self.whole @ members) * members).sum(axis=0, dtype=float)
        return float(self.diagonal().mean() - (sums / np.maximum(members.sum(axis=0), 1)).sum() / len(self))


def centre_within(matrix: Floats, group: Integers) -> None:
    """Subtract each population's mean from the rows and from the columns."""
    averaging = np.eye(group.max() + 1)[group] / np.maximum(np.bincount(group), 1)
    means = np.concatenate([matrix[rows] @ averaging for rows in spans(len(matrix), 512)])
    half = means - (averaging.T @ means)[group] / 2
    for rows in spans(len(matrix), 512):
        matrix[rows] -= half[rows][:, group] + half[:, group[rows]].T


def check_stored(matrix: Floats, source: str) -> None:
    typical = float(matrix.diagonal().mean(dtype=float))
    if not 0.1 < typical < 10:
        log.warning(
            "The mean diagonal of %s is %.3g, not near 1. The genetic variance is on that scale.",
            source,
            typical,
        )
    shifted = matrix.astype(float if len(matrix) < 2000 else np.float32)
    shifted[np.diag_indices(len(matrix))] += ROUNDING * typical
    try:
        dense.cholesky(shifted)
    except LinAlgError:
        raise InputError(
            f"{source} has negative eigenvalues, so it is not a covariance matrix. Counting markers pair by "
            "pair with many missing calls does this. Build it with gpkit build-grm, or give --geno."
        ) from None
