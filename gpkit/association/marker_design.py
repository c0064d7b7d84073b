"""How a marker enters the records: x = D w, for the counts w of the genotyped individuals.

A fit has one D for each of its traits, or for each trait in each population. The environments of a trial
share one effect.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpkit.data.labels import positions
from gpkit.model.columns import Columns
from gpkit.model.design import LeastSquares, Matrix, incidence
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.coded import Coded
from gpkit.relationships.relations import Relations
from gpkit.runtime.errors import InputError

PROBES = 4
ALIASED = 1e-5  # the share of x'x that the fixed effects must leave


class GeneContent:
    """The counts of ungenotyped individuals by the pedigree, A21 A22^-1 w (Gengler et al. 2007)."""

    def __init__(self, relations: Relations, ungenotyped: Integers) -> None:
        pedigree, genotyped = relations.by_descent, relations.genotyped
        wanted = pedigree.places[np.append(np.arange(genotyped), ungenotyped)]
        self.numerator, places = pedigree.numerator.pruned(wanted)
        self.genotyped, self.ungenotyped = np.split(places, [genotyped])
        self.a22_inverse = self.numerator.inverse_among(self.genotyped)

    def times(self, counts: Floats) -> Floats:
        return self.numerator.block_times(self.ungenotyped, self.genotyped, self.a22_inverse @ counts)

    def transposed_times(self, vectors: Floats) -> Floats:
        return self.a22_inverse @ self.numerator.block_times(self.genotyped, self.ungenotyped, vectors)


@dataclass(frozen=True)
class MarkerDesign:
    """Each D, scaled as the records are, so that a marker's effects come in the traits' own units."""

    responses: list[str]
    individuals: Integers  # the genotyped individuals whose counts matter
    matrices: list[Matrix]  # records x those individuals, and then x the ungenotyped ones of `content`
    content: GeneContent | None
    length: int  # the length of the longest vector on the way from the counts to the records

    @classmethod
    def of(cls, model: MixedModel, columns: Columns, relations: Relations) -> "MarkerDesign":
        carriers = _carriers(model, columns)
        deviations = model.deviations[model.block]
        used = np.unique(carriers.indices[carriers.data != 0])
        individuals, others = used[used < relations.genotyped], used[used >= relations.genotyped]
        content, length = None, model.size
        if model.spec.on_pedigree and len(others):
            content, individuals = GeneContent(relations, others), np.arange(relations.genotyped)
            length = max(length, len(content.numerator))
        elif not len(individuals):
            raise InputError(f"No genotyped individual has a record of {model.title}.")
        carriers = carriers[:, np.append(individuals, others) if content else individuals]
        names, matrices = [], []
        for name, records in _responses(model):
            scaling = incidence(np.arange(model.size), model.size, records * model.roots / deviations)
            names.append(name)
            matrices.append(scaling @ carriers)
        return cls(names, individuals, matrices, content, length)

    def columns(self, counts: Floats) -> list[Floats]:
        """Each response's x, from counts of individuals x markers."""
        if self.content:
            counts = np.vstack([counts, self.content.times(counts)])
        return [matrix @ counts for matrix in self.matrices]

    def sums(self, vectors: Floats) -> Floats:
        """The products D' vectors, as individuals x responses x vectors."""
        sums = np.hstack([matrix.T @ vectors for matrix in self.matrices])
        sums, of_others = np.split(sums, [len(self.individuals)])
        if self.content:
            sums = sums + self.content.transposed_times(of_others)
        return sums.reshape(len(sums), len(self.matrices), -1)

    def marker_sums(self, genotypes: Coded, vectors: Floats) -> Floats:
        """The products of each marker's covariate x with `vectors`, as markers x responses x vectors."""
        sums = self.sums(vectors)
        return genotypes.transposed_times(sums.reshape(len(sums), -1)).reshape(-1, *sums.shape[1:])

    def estimable(self, genotypes: Coded, fixed: Matrix, seed: int) -> Flags:
        """For markers x responses, whether x is more than a sum of the fixed effects' columns.

        Such a sum is orthogonal to the least-squares residuals of any vector, so a few random ones show it.
        """
        probes = np.random.default_rng([seed, 4]).normal(size=(fixed.shape[0], PROBES))
        sums = self.marker_sums(genotypes, np.hstack([probes, LeastSquares(fixed).residuals(probes)]))
        whole, left = (np.square(half).sum(axis=2) for half in np.split(sums, 2, axis=2))
        return left > ALIASED * whole + 1e-20 * whole.max(axis=0)


def _carriers(model: MixedModel, columns: Columns) -> Matrix:
    """The incidence, records x individuals, of each record's individual or, in a parent model, parents."""
    if model.spec.on_ids:
        return incidence(model.individual, len(columns.ids))
    rows = model.table_rows
    names = dict.fromkeys(column for part in model.spec.related for column in part.effects[0])
    parents = (positions(columns.level_names(name)[rows], columns.ids) for name in names)
    return sum(incidence(np.maximum(parent, 0), len(columns.ids), 1.0 * (parent >= 0)) for parent in parents)


def _responses(model: MixedModel) -> Iterator[tuple[str, Flags]]:
    """The responses on which a marker has an effect of its own, each with its records."""
    found: dict[str, Flags] = {}
    for observations, records in model.responses:
        name = observations.name if model.spec.by_population else observations.trait
        found.setdefault(name, np.zeros(model.size, bool))[records] = True
    yield from found.items()
