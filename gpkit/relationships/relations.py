"""The individuals of a run, with the genotypes and the pedigree that relationships are built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gpkit.data.labels import levels_of, positions
from gpkit.data.pedigree import Pedigree
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.catalogue import RELATIONSHIPS, imported
from gpkit.relationships.genomic import WELL_CALLED, Genomic
from gpkit.relationships.inbred_lines import line_inbreeding
from gpkit.relationships.inheritance import DIPLOID, Inheritance
from gpkit.relationships.interface import Relationship
from gpkit.relationships.metafounders import Metafounders
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log, step

if TYPE_CHECKING:  # pedigreed.py loads numba
    from gpkit.relationships.pedigreed import Pedigreed

Settings = tuple[tuple[str, Any], ...]  # a relationship's settings, each with its name


@dataclass(frozen=True)
class Relations:
    """A run's individuals, of which the genotyped come first, and what relates them."""

    ids: Texts
    group: Integers  # each one's population
    genomic: Relationship | None  # G, or a stored matrix in its place
    pedigree: Pedigree | None = None
    whole_scale: float | None = None  # a stored matrix's scale, before animals were selected from it
    inbreeding: bool = True
    inheritance: Inheritance = DIPLOID
    pedigree_weight: float = 0.05
    well_called: float = WELL_CALLED  # below this share of the calls, single-step turns to the pedigree
    parent_groups: Texts | None = None  # the groups of each animal's sire and dam, should they be unknown
    metafounders: tuple[Metafounders, Pedigree] | None = None  # with the pedigree that has them as parents
    matrix_free: bool = False  # single-step forms no matrix of the genotyped animals
    # For settings that name files, the builder's arguments with the files' contents in their place.
    loaded: dict[Settings, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    kernel_products: dict[Any, Any] = field(default_factory=dict, repr=False, init=False)
    _by_descent: list["Pedigreed"] = field(default_factory=list, repr=False, init=False)  # once it is built
    _built: dict[tuple[str, Settings], Relationship] = field(default_factory=dict, repr=False, init=False)

    @property
    def genotyped(self) -> int:
        return len(self.genomic or ())

    def relationship(self, name: str, settings: Settings = ()) -> Relationship:
        """A relationship of the catalogue. What the run's models share is built once."""
        kind = RELATIONSHIPS[name]
        if (name, settings) in self._built:
            return self._built[name, settings]
        built = imported(kind.builder)(self, **kind.presets, **self.loaded.get(settings, dict(settings)))
        if "form" not in kind.presets:  # a kernel's matrices are large, and serve one model only
            self._built[name, settings] = built
        return built

    def without_matrices(self) -> "Relations":
        """These relations, with a single-step that forms no matrix of the genotyped."""
        implicit = replace(self, matrix_free=True)
        implicit._by_descent.append(self.by_descent)
        return implicit

    def genotypes(self, user: str) -> Genomic:
        """G with its genotypes. `user` names what needs them, for the message if there are none."""
        if not self.genomic or not self.genomic.features:
            raise InputError(f"{user} needs the genotypes. Give them with --geno.")
        return self.genomic.features

    @property
    def by_descent(self) -> "Pedigreed":
        """A among the run's individuals."""
        from gpkit.relationships.numerator import NumeratorRelationship, ParentGroups
        from gpkit.relationships.pedigreed import Pedigreed

        if self.pedigree is None:
            raise InputError("A relationship by descent needs the parents. Give them with --pedigree.")
        if not self._by_descent:
            with step("Inbreeding"):
                metafounders, pedigree = self.metafounders or (None, self.pedigree.with_founders(self.ids))
                places = positions(self.ids, pedigree.ids)
                groups = None
                if self.parent_groups is not None:
                    labels = np.full(pedigree.parents.shape, "", object)
                    labels[places] = np.where(pedigree.parents[places] < 0, self.parent_groups, "")
                    names, codes = levels_of(labels.ravel())
                    groups = ParentGroups(names, codes.reshape(-1, 2)) if len(names) else None
                lines = self._lines(places, len(pedigree))
                numerator = NumeratorRelationship.of(
                    pedigree, self.inbreeding, lines, groups, self.inheritance, metafounders
                )
            self._by_descent.append(Pedigreed(numerator, places, self.group))
        return self._by_descent[0]

    def _lines(self, places: Integers, count: int) -> Floats | None:
        """The F of the inbred lines among a pedigree's `count` individuals, if genotypes can tell of it."""
        if not (self.inbreeding and self.genomic and (genotypes := self.genomic.features)):
            return None
        lines = np.zeros(count)
        lines[places[: len(genotypes)]] = line_inbreeding(genotypes.coded.calls)
        if lines.any():
            found = f"{np.count_nonzero(lines):,}"
            log.info("%s individuals are inbred lines. Their inbreeding follows their genotypes.", found)
        return lines

    @property
    def single_step(self) -> "Pedigreed":
        """H among the run's individuals."""
        return cast("Pedigreed", self.relationship("single_step"))
