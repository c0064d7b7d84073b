"""The numerator relationship matrix A, and its sparse inverse (Henderson 1976; Quaas 1976).

A = T D T', where T traces genes through the pedigree and D holds the Mendelian sampling variances. A product
with A takes one pass up the pedigree and one down (Colleau 2002), so that A itself is never formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator

from gpkit.data.labels import positions
from gpkit.data.pedigree import Pedigree
from gpkit.numerics import ancestry_loops as loops
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.numerics.sparse_factor import SparseFactor
from gpkit.numerics.sparse_layout import layout_of
from gpkit.relationships.inheritance import DIPLOID, Inheritance
from gpkit.relationships.metafounders import LEAST_VARIANCE, Metafounders, gene_shares
from gpkit.runtime.budget import in_parallel, require_memory, spans

COLUMNS = 32  # so many columns of A are found in one pass
LEAST_PART = 256  # animals


class ParentGroups(NamedTuple):
    """The groups of a pedigree's unknown parents."""

    names: Texts
    codes: Integers  # animals x 2: the group of an unknown sire and dam, or -1


@dataclass(frozen=True)
class NumeratorRelationship:
    """A among all animals of a pedigree, which are numbered as they are there."""

    pedigree: Pedigree
    mendelian: Floats  # each animal's variance around its parents' mean
    diagonal: Floats  # 1 + (ploidy - 1) F
    inbreeding: bool = True
    lines: Floats | None = None  # the F that its genotypes give an inbred line, and 0 for any other animal
    groups: ParentGroups | None = None
    inheritance: Inheritance = DIPLOID
    metafounders: Metafounders | None = None  # they are founders of the pedigree, with next to nothing in D

    @classmethod
    def of(
        cls,
        pedigree: Pedigree,
        inbreeding: bool = True,
        lines: Floats | None = None,
        groups: ParentGroups | None = None,
        inheritance: Inheritance = DIPLOID,
        metafounders: Metafounders | None = None,
    ) -> "NumeratorRelationship":
        """A of a pedigree. Without `inbreeding`, D follows Henderson's plain rules."""
        parents = np.ascontiguousarray(pedigree.parents, np.intp)
        mendelian = np.ones(len(pedigree))
        diagonal = np.zeros(len(pedigree) + 1)  # the last is for an unknown parent
        if metafounders:
            nodes = metafounders.places_in(pedigree)
            shares = gene_shares(pedigree, nodes)
        for span in pedigree.generations:
            from_parents = diagonal[parents[span]].sum(axis=1) / 4
            mendelian[span] -= from_parents if inbreeding else (parents[span] >= 0).sum(axis=1) / 4
            if inbreeding and inheritance.ploidy > 2:  # an unknown parent is not inbred, nor is a founder
                gametes = inheritance.within_gamete(np.maximum(diagonal[parents[span]], 1))
                mendelian[span] += gametes.sum(axis=1) * (parents[span] >= 0).any(axis=1)
            mendelian[span] = np.maximum(mendelian[span], 1e-6)  # long selfing would take it to 0
            diagonal[span] = mendelian[span] + from_parents
            both = span.start + np.flatnonzero((parents[span] >= 0).all(axis=1))
            both = both[np.argsort(parents[both, 0], kind="stable")]
            diagonal[both] += loops.between_parents(parents, mendelian, both) / 2
            if metafounders:
                mendelian[nodes], diagonal[nodes] = LEAST_VARIANCE, metafounders.gamma.diagonal()
                sires, dams = shares[parents[both].T]
                diagonal[both] += np.einsum("ij,ij->i", sires @ metafounders.beyond_floor, dams) / 2
            if lines is not None:  # selfing adds to a line's Mendelian variance what it adds to its F
                of_line = 1 + (inheritance.ploidy - 1) * lines[span]
                selfing = np.maximum(of_line - diagonal[span], 0) * (lines[span] > 0)
                mendelian[span] += selfing
                diagonal[span] += selfing
        if inbreeding:  # the floor under the Mendelian variances would carry F past 1
            np.minimum(diagonal, inheritance.ploidy, out=diagonal)
        return cls(pedigree, mendelian, diagonal[:-1], inbreeding, lines, groups, inheritance, metafounders)

    def inbreeding_coefficients(self) -> Floats:
        """Wright's F. Under Henderson's plain rules the diagonal is not 1 + F, and may grow without end."""
        if self.metafounders:  # Wright's F takes the founders to be unrelated
            parents = self.pedigree.parents
            plain = replace(self.pedigree, parents=np.where(np.isin(parents, self._nodes), -1, parents))
            return self.of(plain, lines=self.lines).inbreeding_coefficients()
        exact = self if self.inbreeding else self.of(self.pedigree, inheritance=self.inheritance)
        return self.inheritance.inbreeding(exact.diagonal)

    def __len__(self) -> int:
        return len(self.pedigree)

    def select(self, animals: Integers) -> "NumeratorRelationship":
        """A among these animals, which are ascending and include all their ancestors."""
        pedigree = self.pedigree.select(animals)
        return NumeratorRelationship(
            pedigree,
            self.mendelian[animals],
            self.diagonal[animals],
            self.inbreeding,
            None if self.lines is None else self.lines[animals],
            self.groups and ParentGroups(self.groups.names, self.groups.codes[animals]),
            self.inheritance,
            self.metafounders and self.metafounders.within(pedigree),
        )

    def times(self, vectors: Floats) -> Floats:
        """A @ vectors"""
        return self._related(np.array(vectors, float, order="C"))

    def columns_times(self, columns: Integers, vectors: Floats) -> Floats:
        """A[:, columns] @ vectors"""
        out = np.zeros((len(self), vectors.shape[1]))
        out[columns] = vectors
        return self._related(out)

    def _related(self, vectors: Floats) -> Floats:
        """Overwrite the vectors by A @ vectors."""
        parents = np.ascontiguousarray(self.pedigree.parents, np.intp)
        loops.relate(parents, self.mendelian, vectors)
        if (
            self.metafounders
        ):  # The metafounders' rows now hold their floor times Q' vectors. A second pass gives Q Gamma.
            of_groups = np.zeros(vectors.shape)
            of_groups[self._nodes] = self.metafounders.beyond_floor @ vectors[self._nodes] / LEAST_VARIANCE**2
            loops.relate(parents, self.mendelian, of_groups)
            vectors += of_groups
        return vectors

    @cached_property
    def _nodes(self) -> Integers:
        """The metafounders' places."""
        return self.metafounders.places_in(self.pedigree) if self.metafounders else np.zeros(0, np.intp)

    def block_times(self, rows: Integers, columns: Integers, vectors: Floats) -> Floats:
        """A[rows][:, columns] @ vectors"""
        return self.columns_times(columns, vectors)[rows]

    def pruned(self, animals: Integers) -> tuple["NumeratorRelationship", Integers]:
        """A among these animals and their ancestors, and the animals' places there."""
        kept, places = self.pedigree.pruned(animals)
        return self.select(kept), places

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """A[rows][:, columns], by passes over their ancestors only."""
        if len(rows) < len(columns):
            return np.ascontiguousarray(self.block(columns, rows).T)
        pruned, places = self.pruned(np.concatenate([rows, columns]))
        rows, columns = np.split(places, [len(rows)])
        out = np.empty((len(rows), len(columns)))

        def fill(span: slice) -> None:
            units = np.zeros((len(pruned), span.stop - span.start))
            units[columns[span], np.arange(units.shape[1])] = 1
            out[:, span] = pruned.times(units)[rows]

        in_parallel(fill, spans(len(columns), COLUMNS))
        return out

    def inverse(self, animals: Integers) -> tuple[Any, float]:
        """The inverse and log|A| among animals that include all their ancestors, in their order."""
        deviation = sparse.eye_array(len(self), format="csr") - self._descent / 2
        deviation = deviation[animals][:, animals]
        is_node = np.isin(animals, self._nodes)
        precisions = sparse.diags_array(~is_node / self.mendelian[animals])
        log_determinant = float(np.log(self.mendelian[animals][~is_node]).sum())
        if self.metafounders:
            rows = np.flatnonzero(is_node)
            groups = positions(self.pedigree.ids[animals[rows]], self.metafounders.ids)
            gamma = self.metafounders.gamma[np.ix_(groups, groups)]
            entries = np.linalg.inv(gamma).ravel(), (rows.repeat(len(rows)), np.tile(rows, len(rows)))
            precisions = precisions + sparse.csr_array(entries, precisions.shape)
            log_determinant += float(np.linalg.slogdet(gamma)[1])
        return (deviation.T @ precisions @ deviation).tocsr(), log_determinant

    def inverse_among(self, animals: Integers) -> Any:
        """A22^-1 = A^22 - A^21 (A^11)^-1 A^12 for any animals, as an operator on the blocks of A^-1."""
        pruned, places = self.pruned(animals)
        inverse = pruned.inverse(np.arange(len(pruned)))[0]
        others = np.setdiff1d(np.arange(len(pruned)), places)
        inner = inverse[places][:, places]
        if not len(others):
            return inner
        between = inverse[others][:, places]
        rest = inverse[others][:, others]
        layout = layout_of(abs(rest), np.zeros(0, int), np.zeros(len(others), bool))
        require_memory(16 * layout.entries, f"The equations of {len(others):,} ungenotyped ancestors")
        factor = SparseFactor(layout, rest)
        return operator(
            len(places), lambda vectors: inner @ vectors - between.T @ factor.solve(between @ vectors)
        )

    @cached_property
    def families(self) -> Integers:
        """The connected part of the pedigree that each animal is in."""
        if self.metafounders:  # Gamma links them all
            return np.zeros(len(self), np.intp)
        return connected_components(self._descent, directed=False)[1]

    def unrelated_parts(self, animals: Integers) -> list[Integers]:
        """Places among these animals, in parts that the pedigree does not link. Small parts are joined."""
        family = np.unique(self.families[animals], return_inverse=True)[1]
        part = (np.cumsum(np.bincount(family)) - 1)[family] // LEAST_PART
        return [np.flatnonzero(part == number) for number in np.unique(part)]

    def of_metafounders(self) -> Floats:
        """The diagonal of Q Gamma Q'."""
        if not self.metafounders:
            return np.zeros(len(self))
        shares = gene_shares(self.pedigree, self._nodes)
        return np.einsum("ij,ij->i", shares @ self.metafounders.beyond_floor, shares)

    def group_shares(self, animals: Integers) -> Floats:
        """Q: these animals' expected shares of genes from each group of unknown parents (Quaas 1988)."""
        assert self.groups
        count = len(self.groups.names)
        require_memory(32 * count * len(self), f"{count:,} groups of unknown parents")
        shares = np.zeros((len(self) + 1, count + 1))
        np.add.at(shares, (np.arange(len(self))[:, None], self.groups.codes), 0.5)
        for span in self.pedigree.generations:
            shares[span] += shares[self.pedigree.parents[span]].sum(axis=1) / 2
        return shares[animals, :-1]

    @cached_property
    def _descent(self) -> Any:
        """The incidence of offspring on their parents. A selfed parent counts twice."""
        animal, which = np.nonzero(self.pedigree.parents >= 0)
        return sparse.csr_array(
            (np.ones(len(animal)), (animal, self.pedigree.parents[animal, which])), (len(self),) * 2
        )


def operator(size: int, times: Callable[[Floats], Floats]) -> Any:
    """A square matrix that is known only by its products."""
    return LinearOperator(
        (size, size), lambda vector: times(vector.reshape(size, 1)), matmat=times, dtype=float
    )
