"""Metafounders (Legarra et al. 2015): base populations as ancestors of the pedigree's founders.

Gamma holds their relationships, which are 8 times the mean over the markers of (p_a - 0.5) (p_b - 0.5). Each
is related to itself by its gamma, and A follows by the tabular rule. With Q the genes' shares from each,

    A = T D T' + Q Gamma Q'
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.data.pedigree import Pedigree, depths
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.runtime.budget import require_memory

if TYPE_CHECKING:
    from gpkit.relationships.genomic import Genomic

PREFIX = "metafounder:"  # keeps the ID of a metafounder apart from those of individuals
LEAST_VARIANCE = 2.0**-20  # a metafounder's entry in D, and the floor under Gamma's eigenvalues
MOST_METAFOUNDERS = 500


class Metafounders(NamedTuple):
    names: Texts
    gamma: Floats
    base: str  # the one that h2 and reliabilities refer to

    @property
    def ids(self) -> Texts:
        return texts(PREFIX + name for name in self.names)

    @property
    def base_variance(self) -> float:
        """The variance among the base's unrelated members, for each unit of S."""
        place = self.names.tolist().index(self.base)
        return float(1 - self.gamma[place, place] / 2)

    @property
    def beyond_floor(self) -> Floats:
        """Gamma, less what D holds of it."""
        return self.gamma - LEAST_VARIANCE * np.eye(len(self.gamma))

    def within(self, pedigree: Pedigree) -> "Metafounders":
        """The metafounders that occur in this pedigree, with their part of Gamma."""
        kept = np.flatnonzero(self.places_in(pedigree) >= 0)
        return Metafounders(self.names[kept], self.gamma[np.ix_(kept, kept)], self.base)

    def places_in(self, pedigree: Pedigree) -> Integers:
        founders = np.searchsorted(pedigree.depth, 1)
        return positions(self.ids, pedigree.ids[:founders])


def gene_shares(pedigree: Pedigree, places: Integers) -> Floats:
    """Q: each individual's expected shares of genes from the founders at these places."""
    require_memory(24 * len(pedigree) * len(places), f"{len(places):,} metafounders")
    shares = np.zeros((len(pedigree) + 1, len(places)))  # the last row is for an unknown parent
    shares[places, np.arange(len(places))] = 1
    for span in pedigree.generations:
        shares[span] += shares[pedigree.parents[span]].sum(axis=1) / 2
    return shares[:-1]


def linked(pedigree: Pedigree, metafounders: Metafounders, ids: Texts, groups: Texts) -> Pedigree:
    """The pedigree in which the `groups` of these individuals' unknown sires and dams are their parents."""
    pedigree = pedigree.with_founders(np.concatenate([metafounders.ids, ids]))
    nodes = np.append(metafounders.places_in(pedigree), -1)
    named = nodes[positions(groups.ravel(), metafounders.names)].reshape(-1, 2)
    parents, places = pedigree.parents.copy(), positions(ids, pedigree.ids)
    parents[places] = np.where(parents[places] < 0, named, parents[places])
    return _sorted(pedigree.ids, parents)


def completed(pedigree: Pedigree, metafounders: Metafounders) -> Pedigree:
    """The pedigree in which any other unknown parent is of its mate's main group, or else of the base."""
    nodes = metafounders.places_in(pedigree)
    lacking = pedigree.parents < 0
    lacking[nodes] = False
    if not lacking.any():
        return pedigree
    shares = np.pad(gene_shares(pedigree, nodes), ((0, 1), (0, 0)))
    shares[:, metafounders.names.tolist().index(metafounders.base)] += 1e-9
    of_mates = nodes[shares.argmax(axis=1)][pedigree.parents[:, ::-1]]
    return _sorted(pedigree.ids, np.where(lacking, of_mates, pedigree.parents))


def _sorted(ids: Texts, parents: Integers) -> Pedigree:
    depth = depths(parents)
    return Pedigree(ids, parents, depth).select(np.argsort(depth, kind="stable"))


def positive_definite(gamma: Floats) -> Floats:
    """Gamma with no eigenvalue below the floor, so that it has an inverse."""
    values, vectors = np.linalg.eigh(gamma)
    return gamma if values[0] >= LEAST_VARIANCE else vectors * np.maximum(values, LEAST_VARIANCE) @ vectors.T


def centred_on_half(genomic: "Genomic") -> "Genomic":
    """The run's genotypes less one copy, in every population. A missing call stays its population's mean."""
    base = genomic.base
    return genomic.on_base(replace(base, centre=np.ones(base.centre.shape) * base.value_of_a_copy))


def mean_at_half(genomic: "Genomic") -> float:
    """The mean of G at frequencies of 0.5."""
    return 2 * float(np.mean(np.square(2 * genomic.base.frequency - 1)))


def scale_at_half(genomic: "Genomic") -> float:
    """The factor that takes G from the divisor of its own frequencies to that of frequencies of 0.5."""
    base = genomic.base
    return base.divisor / replace(base, frequency=np.full(len(base.frequency), 0.5)).divisor
