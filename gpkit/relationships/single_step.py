"""The genotyped block of single-step's H (Aguilar et al. 2010; Christensen and Lund 2010).

    H^-1 = A^-1 + [Gw^-1 - A22^-1]        Gw = (1 - w) T + w A22

T is G on the scale of A22 (tuning.py), completed for poorly called animals (poor_calls.py).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.data.pedigree import Pedigree
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Entry, Reader, Relationship, Writer
from gpkit.relationships.metafounders import Metafounders, mean_at_half, scale_at_half
from gpkit.relationships.numerator import NumeratorRelationship
from gpkit.relationships.poor_calls import Completion, missing_shares
from gpkit.relationships.stored_pedigree import described_pedigree, joined_pedigree, read_pedigree
from gpkit.relationships.tuning import Moments, Tuned, tuned_to_pedigree
from gpkit.runtime.budget import in_parallel, require_memory, spans
from gpkit.runtime.costs import DENSE_PRODUCTS, Cost
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log, step

if TYPE_CHECKING:
    from gpkit.relationships.relations import Relations

MEANS_APART = 0.1  # the gap between the means of G and A22, beyond which a given Gamma is doubted


@dataclass(frozen=True, eq=False)
class Blended(Relationship):
    """Gw for any genotyped animals, so that new ones can be predicted.

    Only new animals have a `completion`. Without it, poor calls are made up for on the diagonal alone,
    which is enough for the sketch of the matrix-free solver.
    """

    tuned: Tuned
    numerator: NumeratorRelationship
    places: Integers  # each genotyped animal's place in the pedigree
    weight: float
    regression: Floats | None = None  # if given, the levels are other animals: H = Gw @ regression
    is_selection: bool = False  # whether these are only some of the fit's genotyped animals
    completion: Completion | None = None

    @property
    def name(self) -> str:
        return "single-step"

    def __len__(self) -> int:
        return len(self.places) if self.regression is None else self.regression.shape[1]

    def select(self, levels: Integers) -> "Blended":
        if self.regression is not None:
            return replace(self, regression=self.regression[:, levels])
        return replace(self, tuned=self.tuned.select(levels), places=self.places[levels], is_selection=True)

    def cross(self, other: "Blended") -> Floats:
        if self.completion:
            t = self.completion.rows(self.tuned, self.places, with_columns=not other.is_selection)
        else:
            t = self.tuned.cross(other.tuned)
        block = _blend(t, self.numerator.block(self.places, other.places), self.weight)
        return block if other.regression is None else block @ other.regression

    def diagonal(self) -> Floats:
        by_descent = self.numerator.diagonal[self.places]
        if self.completion:
            t = self.completion.diagonal(self.tuned, self.places)
        else:
            of_mean = mean_at_half(self.tuned.genomic) if self.metafounders else 0  # a missing call holds it
            t = self.tuned.diagonal() + self.tuned.missing * np.maximum(by_descent - of_mean, 0)
        return (1 - self.weight) * t + self.weight * by_descent

    def populations(self) -> Integers:
        return self.tuned.genomic.populations()

    @property
    def pedigree(self) -> Pedigree:
        return self.numerator.pedigree

    @property
    def metafounders(self) -> Metafounders | None:
        return self.numerator.metafounders

    def for_storage(self) -> "Blended":
        return self

    def extended(self, new: "Relations") -> tuple["Blended", "Blended"]:
        numerator, new_places, places = joined_pedigree(self.numerator, self.places, new)
        fitted = self.tuned
        genomic = fitted.genomic.extended(new)[0]
        tuned = Tuned(genomic, fitted.a, fitted.b, missing_shares(genomic, fitted.genomic))
        if centring := fitted.centring:
            shares = numerator.group_shares(new_places)
            tuned = tuned.centred_on(centring.frequencies, centring.covariance, shares)
        completion = Completion(fitted, numerator, places) if not fitted.missing.all() else None
        candidates = Blended(tuned, numerator, new_places, self.weight, completion=completion)
        return candidates, replace(self, numerator=numerator, places=places)

    def described(self, writer: Writer) -> Entry:
        tuned = self.tuned
        entry = described_pedigree(self.numerator, self.places, writer)
        entry |= {
            "type": "single-step",
            "genotypes": tuned.genomic.described(writer),
            "weight": self.weight,
            "is_selection": self.is_selection,
        }
        arrays = {"a": tuned.a, "b": tuned.b, "missing": tuned.missing, "regression": self.regression}
        if centring := tuned.centring:
            arrays |= {"frequencies": centring.frequencies, "covariance": centring.covariance}
        return entry | writer.add_all("tuning", arrays)

    @classmethod
    def read(cls, entry: Entry, reader: Reader) -> "Blended":
        genomic = Genomic.read(entry["genotypes"], reader)
        count = len(genomic)
        numerator = read_pedigree(entry, reader)
        a, b = (reader.array(entry[name], "<f8", len(reader.base.fill)) for name in "ab")
        places = reader.indices(entry["places"], count, len(numerator))
        missing = reader.array(entry["missing"], "<f8", count) if "missing" in entry else np.zeros(count)
        tuned = Tuned(genomic, a, np.abs(b), missing.clip(0, 1))
        if numerator.groups:
            columns = len(a) * (1 + len(numerator.groups.names))
            frequencies = reader.array(entry["frequencies"], "<f8", genomic.feature_count, columns)
            covariance = reader.array(entry["covariance"], "<f8", columns, columns)
            tuned = tuned.centred_on(frequencies, covariance, numerator.group_shares(places))
        regression = None
        if entry.get("regression"):
            regression = reader.array(entry["regression"], "<f8", count, None)
        weight = float(entry["weight"])
        return cls(tuned, numerator, places, weight, regression, bool(entry.get("is_selection")))


def _blend(t: Floats, a22: Floats, weight: float) -> Floats:
    """Overwrite a block of T by that of Gw."""

    def mix(span: slice) -> None:
        t[span] += weight * (a22[span] - t[span])

    in_parallel(mix, spans(len(t), 32))
    return t


def _untuned(tuned: Tuned, g: Moments, a22: Moments) -> Tuned:
    """G at frequencies of 0.5, which metafounders put on the scale of A22."""
    scale, count = scale_at_half(tuned.genomic), len(tuned.missing)
    by_markers, by_descent = (matrix.means(np.full(count, 1 / count))[1] for matrix in (g, a22))
    if abs(scale * by_markers - by_descent) > MEANS_APART:
        log.warning(
            "G has a mean of %.2f and A22 of %.2f, so Gamma does not suit these markers. Give "
            "--metafounders estimate.",
            *(scale * by_markers, by_descent),
        )
    return replace(tuned, a=np.zeros(len(tuned.a)), b=np.full(len(tuned.b), scale))


def _inverse_by_parts(a22: Floats, parts: list[Integers]) -> tuple[Floats, Floats]:
    """A22^-1, and the logarithms of its pivots. Unrelated parts are inverted apart."""
    inverse, logs = np.zeros(a22.shape), np.empty(len(a22))

    def place(part: Integers, block: Floats, rows: slice) -> None:
        inverse[np.ix_(part[rows], part)] = block[rows]

    for part in parts:
        factor = dense.cholesky(dense.submatrix(a22, part, part))
        logs[part] = 2 * np.log(factor.diagonal())
        block = dense.mirrored(dense.lower_gram(dense.invert_lower(factor)))
        in_parallel(partial(place, part, block), spans(len(part), 64))
    return inverse, logs


class Matrices(NamedTuple):
    """The matrices of the genotyped animals, or operators in their place."""

    tuned: Tuned
    agreement: list[dict[str, object]]  # how well G agrees with A22 in each population
    blend: Any  # Gw
    a22_inverse: Any
    a22_logs: Floats  # their sum over any unrelated part of the animals is the log-determinant of its A22


@dataclass(frozen=True, eq=False)
class GenotypedBlock:
    """The genotyped animals of H. Their matrices are formed when first read, after the planning."""

    formed: ClassVar[bool] = True  # whether its matrices are arrays, and not only operators

    genomic: Genomic
    numerator: NumeratorRelationship
    places: Integers  # each genotyped animal's place in the pedigree
    weight: float
    well_called: float

    def __len__(self) -> int:
        return len(self.places)

    def rows_of(self, places: Integers) -> Integers:
        """The row in Gw of the animals at these places in the pedigree, or -1 without genotypes."""
        rows = np.full(len(self.numerator), -1)
        rows[self.places] = np.arange(len(self))
        return rows[places]

    def cost(self) -> Cost:
        count = len(self)
        return Cost(32 * count**2, count**3 / DENSE_PRODUCTS) + self.genomic.cost(count, count // 2)

    @cached_property
    def matrices(self) -> Matrices:
        require_memory(self.cost().memory, f"Single-step with {len(self):,} genotyped individuals")
        g = self.genomic.matrix()
        with step("Pedigree relationships"):
            a22 = self.numerator.block(self.places, self.places)
            inverse, logs = _inverse_by_parts(a22, self.numerator.unrelated_parts(self.places))
            tuned, completion, agreement = self._tuned(Moments.of(g), Moments.of(a22), inverse)
            t = tuned.cross(tuned, g)
            blend = _blend(completion.matrix(t) if completion else t, a22, self.weight)
        return Matrices(tuned, agreement, blend, inverse, logs)

    def _tuned(
        self, g: Moments, a22: Moments, a22_inverse: Any
    ) -> tuple[Tuned, Completion | None, list[dict[str, object]]]:
        """T, its completion if any animal is poorly called, and how well G agrees with A22."""
        missing = missing_shares(self.genomic, self.genomic, self.well_called)
        tuned, agreement = tuned_to_pedigree(g, a22, self.genomic, missing)
        if self.numerator.metafounders:
            tuned = _untuned(tuned, g, a22)
            agreement = [row | {"a": 0.0, "b": 1.0} for row in agreement]
        if self.numerator.groups:
            if missing.any():
                a22_inverse = self.numerator.inverse_among(self.places[missing == 0])
            tuned = tuned.centred(self.numerator.group_shares(self.places), a22_inverse)
        return tuned, Completion(tuned, self.numerator, self.places) if missing.any() else None, agreement

    @cached_property
    def blended(self) -> Blended:
        return Blended(self.matrices.tuned, self.numerator, self.places, self.weight)

    @cached_property
    def addition(self) -> tuple[Floats, float]:
        """Gw^-1 - A22^-1, and log|Gw|."""
        blend, every = self.matrices.blend, np.arange(len(self))
        try:
            with step("Inverting Gw"):
                inverse, log_determinant = dense.inverse_with_determinant(
                    dense.submatrix(blend, every, every)
                )
        except LinAlgError:
            raise InputError("The blend of G and A22 is singular. Raise --pedigree-weight.") from None
        inverse -= self.matrices.a22_inverse
        return inverse, log_determinant

    def times(self, vectors: Floats) -> Floats:
        """Gw @ vectors"""
        return self.matrices.blend @ vectors

    def diagonal(self) -> Floats:
        return self.matrices.blend.diagonal()

    def regressed(self, values: Floats) -> Floats:
        """A[:, genotyped] A22^-1 values: what those of the genotyped animals imply for the pedigree."""
        return self.numerator.columns_times(self.places, self.matrices.a22_inverse @ values)
