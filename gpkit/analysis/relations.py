"""The genetic terms of any model, for one set of animals. What models have in common is built once."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpkit.data.labels import levels_of, positions, texts
from gpkit.data.pedigree import Pedigree
from gpkit.model.spec import DOMINANCE, FAMILY_TERMS, GENETIC, POLYGENIC, Model
from gpkit.numerics import dense, manhattan
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.base import for_dominance
from gpkit.relationships.forms import FORMS, MANHATTAN, Shape
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.geometry import Geometry, leading_components, on_one_centre
from gpkit.relationships.interface import Relationship
from gpkit.relationships.kernel import Kernel, centred_matrix
from gpkit.relationships.labelled import Labelled
from gpkit.relationships.stored import Stored, is_covariance
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import step

if TYPE_CHECKING:  # it loads numba
    from gpkit.relationships.pedigreed import Pedigreed

KERNEL_ROUNDING = 1e-4  # of the mean diagonal
FEWEST_HETEROZYGOTES = 0.01


def kernel_bytes(animals: int) -> int:
    return 44 * animals**2


def core_bytes(genotyped: int) -> int:
    """To form single-step's Gw and the inverses."""
    return 36 * genotyped**2


@dataclass(frozen=True)
class Measured:
    """A kernel's measure among some base animals. Any theta turns it into their relationship."""

    model: Model
    values: Floats
    group: Integers
    groups: int

    def among(self, animals: Integers) -> "Measured":
        """With these as the base. Another centring leaves their likelihood as it is."""
        return Measured(
            self.model, dense.submatrix(self.values, animals, animals), self.group[animals], self.groups
        )

    def shape(self, theta: float | None) -> Shape:
        return Shape(theta, self.model.degree, self.model.coef0)

    def related(self, theta: float | None) -> tuple[Stored, Floats]:
        form = str(self.model.named.form)
        matrix, means = centred_matrix(self.values, self.group, self.groups, form, self.shape(theta))
        return Stored(matrix, np.arange(len(matrix)), self.group, kernel_name(self.model)), means


@dataclass(frozen=True)
class Relations:
    """The genotyped animals come first. Only models on the pedigree cover any others."""

    ids: Texts
    group: Integers
    genomic: Genomic | Stored | None
    pedigree: Pedigree | None = None
    whole_scale: float | None = None  # of a stored matrix, before animals were selected from it
    inbreeding: bool = True
    pedigree_weight: float = 0.05
    parent_groups: Texts | None = None  # those of each animal's sire and dam, should they be unknown
    matrix_free: bool = False  # for single-step
    _kept: dict[object, tuple[Geometry, Floats]] = field(default_factory=dict, repr=False)

    @property
    def genotyped(self) -> int:
        return len(self.genomic or ())

    def covered(self, model: Model) -> int:
        return len(self.ids) if model.named.on_pedigree or self.genomic is None else self.genotyped

    def main_term(self, model: Model) -> dict[str, Relationship]:
        """Of a model that is not a kernel."""
        if model.named.on_pedigree:
            return {
                GENETIC: self.single_step if model.named.relationship == "single-step" else self.by_descent
            }
        return {GENETIC: self.genomic} if model.named.relationship and self.genomic else {}

    def further_terms(self, model: Model) -> dict[str, Relationship]:
        covered = np.arange(self.covered(model))
        terms: dict[str, Relationship] = {DOMINANCE: self.dominance} if model.dominance else {}
        if model.polygenic == "pedigree":
            terms[POLYGENIC] = self.by_descent.select(covered)
        names = {"independent": (POLYGENIC,), "family": FAMILY_TERMS}.get(model.polygenic or "", ())
        return terms | {name: self.labelled(name).select(covered) for name in names}

    @cached_property
    def dominance(self) -> Genomic:
        if not isinstance(self.genomic, Genomic):
            raise InputError("--dominance needs the genotypes. Give them with --geno.")
        calls, group = self.genomic.coded.calls, self.genomic.coded.group
        if (tally := calls.tally().sum(axis=0))[1] < FEWEST_HETEROZYGOTES * tally.sum():
            raise InputError(
                "--dominance needs hybrids, and under 1% of these calls are heterozygous. Drop it."
            )
        base = for_dominance(self.genomic.base, calls, group)
        return Genomic(base, base.coded(calls, group))

    def dams(self, model: Model, recorded: Integers) -> Integers:
        """Each animal's among those that the model covers, or -1."""
        assert self.pedigree
        ids = self.ids[: self.covered(model)]
        names = self.pedigree.parents_of(ids)[:, 1]
        dams = positions(names, ids)
        if lacking := dict.fromkeys(names[recorded][(dams[recorded] < 0) & (names[recorded] != "")]):
            raise InputError(
                f"--maternal needs the dams' genotypes, and {len(lacking):,} have none: {some(lacking)}. "
                "Give --model ssgblup, which does without them."
            )
        return dams

    @cached_property
    def by_descent(self) -> "Pedigreed":
        from gpkit.relationships.ancestry import Ancestry
        from gpkit.relationships.pedigreed import Pedigreed

        assert self.pedigree
        with step("Inbreeding"):
            pedigree = self.pedigree.with_founders(self.ids)
            return Pedigreed(
                Ancestry.of(pedigree, self.inbreeding), positions(self.ids, pedigree.ids), self.group
            )

    @cached_property
    def single_step(self) -> "Pedigreed":
        from gpkit.relationships.single_step import Core

        if not isinstance(self.genomic, Genomic):
            raise InputError("Single-step needs the genotypes. Give them with --geno.")
        count, own = self.genotyped, self.by_descent
        if self.matrix_free:
            from gpkit.relationships.large_core import LargeCore

            return replace(
                own, core=LargeCore.of(self.genomic, own.ancestry, own.places[:count], self.pedigree_weight)
            )
        require_memory(core_bytes(count), f"Single-step with {count:,} genotyped animals")
        return replace(
            own, core=Core.of(self.genomic, own.ancestry, own.places[:count], self.pedigree_weight)
        )

    def group_shares(self, model: Model) -> dict[str, Floats]:
        """For each group of unknown parents, what its effect adds to each animal's value.

        Quaas's transformation of A^-1 and A22^-1 equals covariates Q - A[:, g] A22^-1 Q[g] beside H.
        """
        assert self.parent_groups is not None
        own = self.single_step if model.named.relationship == "single-step" else self.by_descent
        lacking = own.ancestry.pedigree.parents[own.places] < 0
        names, codes = levels_of(np.where(lacking, self.parent_groups, "").ravel())
        require_memory(32 * len(names) * len(own), f"{len(names):,} groups of unknown parents")
        shares = own.ancestry.group_shares(codes.reshape(-1, 2)[np.argsort(own.places)], len(names))
        if own.core:
            shares -= own.core.regressed(shares[own.core.blended.places])
            shares[np.abs(shares) < 1e-9] = 0
        return dict(zip(names, shares[own.places].T, strict=True))

    def labelled(self, term: str) -> Labelled:
        """An unknown parent is the parent of nobody else."""
        if term == POLYGENIC:
            return Labelled(self.ids, self.group)
        if self.pedigree is None:
            raise InputError("A model with --polygenic family needs the parents. Give them with --pedigree.")
        parents = self.pedigree.parents_of(self.ids)
        sire, dam = np.where(parents == "", "\t" + self.ids[:, None], parents).T
        return Labelled(
            texts(dict(zip(FAMILY_TERMS, (sire, dam, sire + "\n" + dam), strict=True))[term]), self.group
        )

    def measured(self, model: Model) -> Measured:
        measure, coded = FORMS[str(model.named.form)].measure, self._anchors.coded
        if measure == MANHATTAN:
            values = manhattan.distances(coded)
            np.fill_diagonal(values, 0)
        else:
            geometry, products = self._geometry(model)
            values = geometry.from_products(products, geometry.squares, measure)
        return Measured(model, values, coded.group, len(coded.fill))

    def kernel(self, measured: Measured, theta: float | None) -> tuple[Stored, Kernel]:
        model, (relationship, means) = measured.model, measured.related(theta)
        form = str(model.named.form)
        if not FORMS[form].always_valid and not is_covariance(relationship.whole, KERNEL_ROUNDING):
            raise InputError(
                f"With theta {theta:g}, the {form} kernel has negative eigenvalues for these animals. "
                "Raise --theta, or let gpkit estimate it."
            )
        if FORMS[form].measure == MANHATTAN:
            geometry = Geometry(self._anchors, self._anchors.diagonal())
        else:
            geometry = self._geometry(model)[0]
        return relationship, Kernel(geometry, form, measured.shape(theta), means)

    @cached_property
    def _anchors(self) -> Genomic:
        if not isinstance(self.genomic, Genomic) or self.genomic.name != "vanraden":
            raise InputError("Kernel models need --geno, and the default --kind.")
        count = len(self.genomic)
        require_memory(
            kernel_bytes(count) + self.genomic.coded.calls.packed.nbytes, f"A kernel of {count:,} animals"
        )
        return on_one_centre(self.genomic)

    def _geometry(self, model: Model) -> tuple[Geometry, Floats]:
        """With the products among the base animals: G, or what its leading components hold."""
        if None not in self._kept:
            g = self._anchors.matrix()
            self._kept[None] = Geometry(self._anchors, g.diagonal().copy()), g
        key = model.pca if model.named.on_components else None
        if key not in self._kept:
            components = leading_components(self._anchors, self._kept[None][1], model.pca)
            products = dense.gram(components.scores.T)
            self._kept[key] = Geometry(self._anchors, products.diagonal().copy(), components), products
        return self._kept[key]


def kernel_name(model: Model) -> str:
    """With every setting but theta, so that stored variances show what they refer to."""
    form = str(model.named.form)
    settings = [f"{name}={getattr(model, name):g}" for name in FORMS[form].settings if name != "theta"]
    return ",".join([form, *settings, *([f"pca={model.pca:g}"] if model.named.on_components else [])])
