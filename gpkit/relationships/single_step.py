"""The genotyped core of H (Aguilar et al. 2010; Christensen and Lund 2010).

    H^-1 = A^-1 + [Gw^-1 - A22^-1]        Gw = (1 - w) (a + b G) + w A22

a and b give G the mean diagonal and the overall mean of A22, within each population. Between
populations a is 0, and b is the geometric mean of theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.ancestry import Ancestry
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.budget import spans
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import step

AGREEMENT_ANIMALS = 3000  # of a population, evenly spread


@dataclass(frozen=True)
class Tuning:
    """By the rows of the base: each population, and then animals of none."""

    a: Floats
    b: Floats
    weight: float

    def blend(self, g: Floats, a22: Floats, rows: Integers, columns: Integers) -> Floats:
        """Overwrite a block of G by that of Gw. `rows` and `columns` are the animals' populations."""
        share, roots = 1 - self.weight, np.sqrt(self.b)
        for span in spans(len(g), 256):
            g[span] *= share * np.outer(roots[rows[span]], roots[columns])
            g[span] += self.weight * a22[span] + share * self.a[columns] * (rows[span, None] == columns)
        return g


@dataclass(frozen=True)
class Blended:
    """Gw for any genotyped animals, so that new ones can be predicted."""

    genomic: Genomic
    ancestry: Ancestry
    places: Integers  # in the pedigree
    tuning: Tuning

    def __len__(self) -> int:
        return len(self.places)

    def select(self, animals: Integers) -> "Blended":
        return replace(self, genomic=self.genomic.select(animals), places=self.places[animals])

    def cross(self, other: "Blended") -> Floats:
        a22 = self.ancestry.block(self.places, other.places)
        return self.tuning.blend(
            self.genomic.cross(other.genomic), a22, self.genomic.coded.group, other.genomic.coded.group
        )

    def diagonal(self) -> Floats:
        own, group = self.tuning, self.genomic.coded.group
        tuned = own.a[group] + own.b[group] * self.genomic.diagonal()
        return (1 - own.weight) * tuned + own.weight * self.ancestry.diagonal[self.places]


@dataclass(frozen=True)
class Core:
    formed: ClassVar[bool] = True  # those of a LargeCore are not

    blended: Blended
    matrix: Floats  # Gw
    a22_inverse: Floats
    a22_logs: Floats  # their sum over any unrelated part of the animals is the log-determinant of its A22
    agreement: list[dict[str, object]]  # of G with A22, in each population

    @classmethod
    def of(cls, genomic: Genomic, ancestry: Ancestry, places: Integers, weight: float) -> "Core":
        g, group = genomic.matrix(), genomic.coded.group
        with step("Pedigree relationships"):
            a22 = ancestry.block(places, places)
            tuning, agreement = tuned(Moments.of(g), Moments.of(a22), genomic, weight)
            matrix, factor = tuning.blend(g, a22, group, group), dense.cholesky(a22)
            logs = 2 * np.log(factor.diagonal())
            inverse = dense.mirrored(dense.lower_gram(dense.invert_lower(factor)))
        return cls(Blended(genomic, ancestry, places, tuning), matrix, inverse, logs, agreement)

    def __len__(self) -> int:
        return len(self.blended)

    @cached_property
    def addition(self) -> tuple[Floats, float]:
        """Gw^-1 - A22^-1, and log|Gw|."""
        try:
            with step("Inverting Gw"):
                inverse, log_determinant = dense.inverse_with_determinant(self.matrix.copy())
        except LinAlgError:
            raise InputError("The blend of G and A22 is singular. Raise --pedigree-weight.") from None
        inverse -= self.a22_inverse
        return inverse, log_determinant

    def regressed(self, values: Floats) -> Floats:
        """A[:, genotyped] A22^-1 values: what those of the genotyped animals imply for the pedigree."""
        spread = np.zeros((len(self.blended.ancestry), values.shape[1]))
        spread[self.blended.places] = self.a22_inverse @ values
        return self.blended.ancestry.times(spread)


class Moments(NamedTuple):
    """What the tuning needs of G and of A22."""

    diagonal: Floats
    times: Callable[[Floats], Floats]
    among: Callable[[Integers], Floats]

    @classmethod
    def of(cls, matrix: Floats) -> "Moments":
        return cls(
            matrix.diagonal(), lambda vectors: matrix @ vectors, lambda own: dense.submatrix(matrix, own, own)
        )


def tuned(
    g: Moments, a22: Moments, genomic: Genomic, weight: float
) -> tuple[Tuning, list[dict[str, object]]]:
    group, names = genomic.coded.group, [*genomic.base.populations, "all"]
    a, b, agreement = np.zeros(len(names)), np.ones(len(names)), list[dict[str, object]]()
    for own in np.unique(group):
        members = np.flatnonzero(group == own)
        weights = (group == own) / len(members)
        (g_diagonal, g_mean), (a_diagonal, a_mean) = (
            (m.diagonal @ weights, weights @ m.times(weights[:, None])[:, 0]) for m in (g, a22)
        )
        if g_diagonal - g_mean > 1e-9 and a_diagonal - a_mean > 1e-9:
            b[own] = (a_diagonal - a_mean) / (g_diagonal - g_mean)
        a[own] = a_mean - b[own] * g_mean
        sample = members[:: -(-len(members) // AGREEMENT_ANIMALS)]
        pairs = np.tri(len(sample), k=-1, dtype=bool)
        by_markers, by_descent = (m.among(sample)[pairs] for m in (g, a22))
        r = _correlation(by_markers, by_descent)
        agreement.append(
            {
                "population": names[own],
                "animals": len(members),
                "a": a[own],
                "b": b[own],
                "slope": r if np.isnan(r) else r * b[own] * by_markers.std() / by_descent.std(),
                "between_animals": r,
                "diagonal": _correlation(g.diagonal[members], a22.diagonal[members]),
            }
        )
    return Tuning(a, b, weight), agreement


def _correlation(first: Floats, second: Floats) -> float:
    varies = len(first) > 2 and min(np.ptp(first), np.ptp(second)) > 1e-9
    return float(np.corrcoef(first, second)[0, 1]) if varies else np.nan
