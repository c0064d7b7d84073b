"""A random term joined to the records: its relationship, and the level of each row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpkit.data.labels import levels_of, positions, texts
from gpkit.model.columns import Columns, Curve, Weather
from gpkit.model.observations import Observations, cell_name, combined
from gpkit.model.social import Mates
from gpkit.model.spec import CURVES, SIMILARITY, Levels, ModelSpec, Term, has
from gpkit.numerics.arrays import Integers, Texts
from gpkit.relationships.catalogue import POLYGENIC, RELATIONSHIPS, imported
from gpkit.relationships.independent import Independent
from gpkit.relationships.interface import Relationship
from gpkit.relationships.places import Places
from gpkit.relationships.pool import on_pool_base
from gpkit.relationships.product import PairProduct, Product
from gpkit.relationships.relations import Relations
from gpkit.relationships.stored import Stored
from gpkit.runtime.errors import InputError, some

NO_LEVEL = -1  # an empty cell or an unknown parent: the record has no effect of the term
NOT_COVERED = -2  # an individual that the relationship does not reach, such as one without genotypes


@dataclass(frozen=True, eq=False)
class RandomEffect:
    """A random term with its relationship and levels. All traits and folds of a model share it."""

    term: Term
    relationship: Relationship  # K among all levels, with or without records
    labels: Texts  # the names of the levels
    levels: tuple[tuple[Integers, ...], ...]  # for each effect and each of its columns, every row's level
    of_individuals: Integers | None  # each individual's own level or -1, if the term counts in their values
    training: Integers  # the levels that records have, in the order of those records
    curve: Curve | None = None  # the functions of a linear() or legendre() basis
    weather: Weather | None = None  # the covariates of a reaction norm
    mates: Mates | None = None  # the groups of a social effect, which has the last of the `levels`
    shared: dict[str, Any] = field(default_factory=dict, repr=False)  # what a solver keeps between fits
    _formed: list[Relationship] = field(default_factory=list, repr=False, init=False)  # once it is formed

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def independent(self) -> bool:
        return self.relationship.codes is not None

    @cached_property
    def among_training(self) -> Relationship:
        return self.relationship.select(self.training)

    @property
    def formed(self) -> Relationship:
        """The relationship among the training levels, with its matrix in memory."""
        if not self._formed:
            self._formed.append(self.among_training.formed())
        return self._formed[0]

    def first_alike(self, levels: Integers) -> Integers:
        """The levels, with those that share one effect, such as a family's members, replaced by the first."""
        codes = self.relationship.codes
        return levels if codes is None else np.where(levels < 0, levels, codes[np.maximum(levels, 0)])

    def places(self, levels: Integers) -> Integers:
        """The places of these levels among the training levels, or -1."""
        return self._places[np.maximum(self.first_alike(levels), -1)]

    @cached_property
    def _places(self) -> Integers:
        places = np.full(len(self.relationship) + 1, -1)
        places[self.training] = np.arange(len(self.training))
        return places

    def among(self, levels: Integers) -> Relationship:
        """The relationship among these training levels, from its matrix if that has been formed."""
        if self._formed and not self.independent:
            return self.formed.select(self.places(levels))
        return self.relationship.select(levels)

    def scale(self, levels: Integers) -> float:
        """The variance among these training levels, for each unit of S."""
        return self.among(levels).scale() if len(levels) else np.nan

    @cached_property
    def mates_relatedness(self) -> float:
        return self.mates.relatedness(self.relationship) if self.mates else 0.0

    def without_candidates(self) -> "RandomEffect":
        """The term with its training levels alone, for a search in which only the likelihood counts."""
        levels = tuple(tuple(map(self.places, effect)) for effect in self.levels)
        relationship = self.relationship.rebased(self.training)
        training = np.arange(len(self.training))
        return RandomEffect(
            self.term,
            relationship,
            self.labels[self.training],
            levels,
            None,
            training,
            self.curve,
            self.weather,
        )


def random_effects(
    spec: ModelSpec, columns: Columns, relations: Relations, traits: Sequence[Observations]
) -> list[RandomEffect]:
    binder = _Binder(spec, columns, relations)
    return [
        binder.effect(term, [trait for trait in traits if has(term, trait.trait)]) for term in spec.random
    ]


class _Joined(NamedTuple):
    """A relationship with the labels of its levels, and the rows' levels as RandomEffect has them."""

    relationship: Relationship
    labels: Texts
    levels: tuple[tuple[Integers, ...], ...]


@dataclass(frozen=True)
class _Binder:
    """The builder of random effects. It finds each term's relationship, and each row's level in it."""

    spec: ModelSpec
    columns: Columns
    relations: Relations

    def effect(self, term: Term, traits: Sequence[Observations]) -> RandomEffect:
        relationship, labels, levels = self._joined(term)
        rows = np.concatenate([trait.rows for trait in traits])
        if all((level[rows] == NO_LEVEL).all() for level in levels[0]):
            raise InputError(f"No record has a level of {term.name}. Fill in its column, or drop the term.")
        mates = None
        if column := term.levels[0].mates:
            mates = Mates.of(column, self.columns, labels)
            levels = (*levels, mates.of_rows)
        curve = self.columns.curve(term.basis) if term.basis and term.basis.function in CURVES else None
        individuals = self._of_individuals(term, labels) if term.counts_in else None
        bound = RandomEffect(term, relationship, labels, levels, individuals, np.zeros(0, np.intp), curve)
        used = bound.first_alike(np.concatenate([level[rows] for effect in levels for level in effect]))
        distinct, first = np.unique(used[used >= 0], return_index=True)
        weather = self.columns.weather.get(term.basis) if term.basis else None
        return replace(bound, training=distinct[np.argsort(first)], weather=weather, mates=mates)

    def _joined(self, term: Term) -> _Joined:
        plain = [part for part in term.levels if not part.kind]
        parts = [
            self._on_places(part, term) if part.kind.on_numbers else self._related(part)
            for part in term.levels
            if part.kind
        ]
        if len(plain) > 1:
            labels, codes = combined([self.columns.level_names(part.columns[0]) for part in plain])
            parts.append(_Joined(Independent(labels), labels, ((codes,),)))
        elif plain:
            parts.append(self._independent(plain[0], bool(term.counts_in)))
        return parts[0] if len(parts) == 1 else self._product(term, parts)

    def _product(self, term: Term, parts: list[_Joined]) -> _Joined:
        """A product of relationships. Its levels are individuals, or the rows' combinations of levels."""
        relationships = tuple(part.relationship for part in parts)
        if any(relationship.lacks_theta for relationship in relationships):
            raise InputError(f"A kernel in the product {term.name} needs its theta, as in rbf(id, theta=30).")
        of_pairs = len(parts[0].levels[0]) > 1
        places = (
            np.sort(parts[0].levels[0], axis=0)
            if of_pairs
            else np.array([part.levels[0][0] for part in parts])
        )
        level = places.min(axis=0)
        if term.counts_in and all(relationship.labels is None for relationship in relationships):
            product = Product.of(*relationships)
            return _Joined(product, self.relations.ids[: len(product)], ((level,),))
        known = level >= 0
        cells, level[known] = np.unique(places[:, known], axis=1, return_inverse=True)
        names = [part.labels[chosen] for part, chosen in zip(parts, cells, strict=True)]
        labels = names[0] if term.counts_in else texts(map(cell_name, zip(*names, strict=True)))
        return _Joined((PairProduct if of_pairs else Product)(relationships, cells), labels, ((level,),))

    def _independent(self, part: Levels, of_individuals: bool) -> _Joined:
        if of_individuals and part.columns == [self.spec.id_column]:
            ids = self.relations.ids
            return _Joined(Independent(ids, by=POLYGENIC), ids, ((self.columns.individual,),))
        labels, codes = levels_of(np.concatenate(list(map(self.columns.level_names, part.columns))))
        return _Joined(Independent(labels), labels, (tuple(np.split(codes, len(part.columns))),))

    def _on_places(self, part: Levels, term: Term) -> _Joined:
        """The relationship among a field's places.

        Each class of a diagonal basis, such as an environment, is a field of its own.
        """
        fields = texts([""])
        field: Integers = np.zeros(len(self.columns.individual), np.intp)
        if term.basis and term.basis.function == "diagonal":
            fields, field = self.columns.coded(term.basis.column)
        table = np.column_stack([field, *map(self.columns.numbers, part.columns)])
        placed = self.columns.recorded & (field >= 0) & ~np.isnan(table).any(axis=1)
        if not placed.any():
            raise InputError(f"No record has a {' and a '.join(part.columns)}. Fill them in, or drop {part}.")
        level = np.full(len(table), NO_LEVEL)
        distinct, level[placed] = np.unique(table[placed], axis=0, return_inverse=True)
        used, field = np.unique(distinct[:, 0].astype(np.intp), return_inverse=True)
        places = Places(tuple(part.columns), fields[used], field, distinct[:, 1:])
        builder = imported(RELATIONSHIPS[part.relationship].builder)
        return _Joined(builder(places, **dict(part.settings)), places.labels, ((level,),))

    def _related(self, part: Levels) -> _Joined:
        if part.kind and part.relationship == SIMILARITY:
            weather = self.columns.weather[part.similarity]
            level = positions(self.columns.labels(part.columns[0]), weather.labels)
            return _Joined(
                imported(part.kind.builder)(weather.labels, weather.values), weather.labels, ((level,),)
            )
        if part.kind and part.kind.on_markers and part.effects[0] in self._pools:
            relationship = self._within_pool(part, self._pools[part.effects[0]])
        else:
            relationship = self.relations.relationship(part.relationship, part.settings)
        labels = relationship.labels
        if labels is None:
            labels = self.relations.ids[: len(relationship)]
        levels = tuple(
            tuple(self._levels(part, column, relationship, labels) for column in effect)
            for effect in part.effects
        )
        return _Joined(relationship, labels, levels)

    def _levels(self, part: Levels, column: str, relationship: Relationship, labels: Texts) -> Integers:
        """Each row's level in one column of a related term."""
        individual = self.columns.individual
        if column == self.spec.id_column:
            level = individual
            if relationship.labels is not None:
                level = positions(self.columns.ids, labels)[individual]
            return np.where((individual >= 0) & (level >= 0) & (level < len(labels)), level, NOT_COVERED)
        names = self.columns.level_names(column)
        level = positions(names, labels)
        if self.spec.parents and column in self.spec.parents.columns:
            level[names == ""] = NOT_COVERED  # a check
        needed = self.columns.recorded
        if self.spec.id_column in part.columns:  # a record whose individual is not covered is left out
            needed = needed & (individual < len(labels))
        if lacking := dict.fromkeys(names[needed & (level < 0) & (names != "")]):
            from_file = relationship.labels is not None
            what = "a row in its matrix" if from_file else "genotypes"
            remedy = "Add them" if from_file else "Use single_step() in its place, as --model ssgblup does"
            raise InputError(
                f"{part} needs {what} for each {column.removeprefix('pedigree.')}, and {len(lacking):,} have "
                f"none: {some(lacking)}. {remedy}, or leave out those records."
            )
        return level

    def _of_individuals(self, term: Term, labels: Texts) -> Integers:
        """Each individual's level in a term, or -1."""
        ids = self.columns.ids
        if np.array_equal(labels, ids[: len(labels)]):
            levels = np.where(np.arange(len(ids)) < len(labels), np.arange(len(ids)), -1)
        else:
            levels = positions(ids, labels)
        if term.levels[0].effects[0] in self._pools:
            levels[~np.isin(levels, np.concatenate(list(self._pools.values())))] = -1
        return levels

    @cached_property
    def _pools(self) -> dict[tuple[str, ...], Integers]:
        """Each pool's members, if genomic terms are on columns that share no individual, as in hybrids."""
        pools = dict.fromkeys(
            part.effects[0]
            for part in self.spec.related
            if part.kind and part.kind.on_markers and (self.spec.parents or not part.kind.covers_pedigree)
        )
        if self.spec.on_ids or len(pools) < 2:
            return {}
        genotyped = self.relations.ids[: None if self.spec.parents else self.relations.genotyped]
        members = {}
        for pool in pools:
            names = [self.columns.level_names(column)[self.columns.recorded] for column in pool]
            members[pool] = np.setdiff1d(positions(np.concatenate(names), genotyped), -1)
        everybody = np.concatenate(list(members.values()))
        apart = len(np.unique(everybody)) == len(everybody)
        return members if apart and all(map(len, members.values())) else {}

    def _within_pool(self, part: Levels, members: Integers) -> Relationship:
        """K on the pool's own base among its members, and 0 for all other individuals."""
        relationship = on_pool_base(self.relations, part.relationship, part.settings, members)
        is_member = np.isin(np.arange(len(relationship)), members)
        membership = Stored(np.diag([0.0, 1.0]), is_member.astype(np.intp), np.zeros(2, np.intp), "pool")
        return Product.of(relationship, membership)
