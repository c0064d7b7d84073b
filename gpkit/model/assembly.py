"""Assembling a MixedModel for each fit from a ModelSpec, its random effects and the records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from gpkit.data.labels import levels_of, positions, texts
from gpkit.model.columns import Columns
from gpkit.model.covariances import structure_of
from gpkit.model.effects import RandomEffect
from gpkit.model.mixed_model import MixedModel, Response, still_alike
from gpkit.model.observations import Observations, response_name
from gpkit.model.scaling import Scaled, scaled
from gpkit.model.spec import RESIDUAL, FixedTerm, ModelSpec, Term, Variable, has
from gpkit.model.terms import Row, ScaledTerm, Slot
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.errors import InputError

NO_NUGGET = 1e-8  # an independent residual variance that changes nothing, and keeps V positive definite


def mixed_models(
    spec: ModelSpec,
    effects: Sequence[RandomEffect],
    columns: Columns,
    traits: Sequence[Observations],
    reml: bool,
) -> list[MixedModel]:
    """One model for all traits if they are joint, and else one for each trait."""

    def blocks_of(alike: list[Observations]) -> list[Scaled]:
        terms = sum(has(effect.term, alike[0].trait) for effect in effects)
        return scaled(alike, variances=min(terms + 1, 3) if reml else 0)

    def built(blocks: list[Scaled]) -> MixedModel:
        return _Assembly(spec, effects, columns, blocks, reml).model()

    if spec.joint or spec.nested:
        nest = spec.within if spec.nested else None
        fits = [_split(trait, columns, nest) for trait in traits]
        if spec.joint:
            fits = [[part for parts in fits for part in parts]]
        return [built([blocks_of([part])[0] for part in parts]) for parts in fits]
    models: dict[str, MixedModel] = {}
    for alike in _alike_traits(spec, traits):
        shared: dict[object, object] = {}
        for block in blocks_of(alike):
            models[block.observations.trait] = replace(built([block]), alike=len(alike), shared=shared)
    return [models[trait.trait] for trait in traits]


def _alike_traits(spec: ModelSpec, traits: Sequence[Observations]) -> Iterator[list[Observations]]:
    """Groups of traits that have the same rows, terms and weights, and so can share their design."""
    terms: list[FixedTerm | Term] = [*spec.fixed, *spec.random]
    groups: dict[object, list[Observations]] = {}
    for trait in traits:
        has_terms = tuple(has(term, trait.trait) for term in terms)
        key = (
            np.sort(trait.rows).tobytes(),
            has_terms,
            dict(spec.weights).get(trait.trait),
            bool(trait.categories),
        )
        groups.setdefault(key, []).append(trait)
    for first, *others in groups.values():
        # An individual's repeated records are sorted by their values, so each trait has its own order.
        rank = np.argsort(np.argsort(first.rows))
        yield [first, *(other.select(np.argsort(other.rows)[rank]) for other in others)]


def among_training(models: Sequence[MixedModel], effects: Sequence[RandomEffect]) -> list[MixedModel]:
    """The models with only the training levels of these effects, which leaves each likelihood as it is."""
    by_name = {effect.name: (effect, effect.without_candidates()) for effect in effects}

    def restricted(term: ScaledTerm) -> ScaledTerm:
        if term.name not in by_name:
            return term
        whole, effect = by_name[term.name]
        on_training = replace(term, effect=whole).on_training_levels()
        return replace(on_training, effect=effect, relationship=effect.relationship)

    return still_alike(models, lambda model: replace(model, random=tuple(map(restricted, model.random))))


def _split(observations: Observations, columns: Columns, column: str | None) -> list[Observations]:
    """A trait's records in each level of a column, or all together without a column."""
    if not column:
        return [observations]
    levels, codes = columns.coded(column)
    return observations.split(levels, codes[observations.rows])


@dataclass(frozen=True)
class _Assembly:
    """The builder of one MixedModel, whose records are those of the blocks, one below another."""

    spec: ModelSpec
    effects: Sequence[RandomEffect]
    columns: Columns
    blocks: list[Scaled]
    reml: bool

    def model(self) -> MixedModel:
        designs = [block.fixed for block in self.blocks]
        effects = [effect for effect in self.effects if self._traits_of(effect.term)]
        effects = [each for each in effects if not each.term.axes or each.levels[0][0][self.row].max() >= 0]
        return MixedModel(
            y=np.concatenate([block.y for block in self.blocks])[:, None],
            fixed=sparse.block_diag(designs, "csr") if len(designs) > 1 else designs[0],
            random=tuple(map(self._random, effects)),
            residual=self._residual(),
            spec=self.spec,
            blocks=self.blocks,
            responses=list(self._responses()),
            block=self.block,
        )

    def _traits_of(self, term: Term) -> list[str]:
        return [trait for trait in self.traits if has(term, trait)]

    @cached_property
    def traits(self) -> list[str]:
        return list(dict.fromkeys(block.observations.trait for block in self.blocks))

    @cached_property
    def block(self) -> Integers:
        """Each record's block."""
        return np.repeat(np.arange(len(self.blocks)), [len(block.y) for block in self.blocks])

    @cached_property
    def trait(self) -> Integers:
        """Each record's place among the traits."""
        return positions((block.observations.trait for block in self.blocks), self.traits)[self.block]

    @cached_property
    def row(self) -> Integers:
        """Each record's row in the table of records."""
        return np.concatenate([block.observations.rows for block in self.blocks])

    @cached_property
    def deviation(self) -> Floats:
        """Each record's unit: the standard deviation that its block was divided by."""
        return np.array([block.deviation for block in self.blocks])[self.block]

    def _responses(self) -> Iterator[Response]:
        for index, block in enumerate(self.blocks):
            records = np.flatnonzero(self.block == index)
            if self.spec.nested or not self.spec.within:
                yield Response(block.observations, records)
                continue
            codes = self.columns.coded(self.spec.within)[1][block.observations.rows]
            parts = _split(block.observations, self.columns, self.spec.within)
            for part, code in zip(parts, np.unique(codes), strict=True):
                yield Response(part, records[codes == code])

    def _cells(
        self, traits: Sequence[str], column: str | None, levels: Sequence[str] = ()
    ) -> tuple[list[tuple[str, str]], Integers]:
        """The traits by the column's classes, and each record's place among these cells or -1.

        Without `levels`, a trait has only the classes in which it has records.
        """
        if column:
            names, codes = self.columns.coded(column)
            present, cell = np.unique(self.trait * len(names) + codes[self.row], return_inverse=True)
        else:
            names = texts([""])
            present, cell = np.unique(self.trait, return_inverse=True)
        recorded = [(self.traits[code // len(names)], names[code % len(names)]) for code in present]
        cells = list(product(traits, levels)) or [pair for pair in recorded if pair[0] in traits]
        unrecorded = [pair for pair in cells if pair not in recorded]
        if unrecorded and self.reml:
            raise InputError(
                f"{response_name(*unrecorded[0])} has no records, so its variance and covariances cannot be "
                "estimated. Give them with --variances, or leave those individuals out with --remove."
            )
        return cells, positions(recorded, cells)[cell]

    def _units(self, cells: list[tuple[str, str]], cell: Integers, deviation: Floats) -> Floats:
        """Each cell's unit: the mean deviation of its records or, if it has none, of its trait's."""
        counts = np.bincount(cell + 1, minlength=len(cells) + 1)[1:]
        means = np.bincount(cell + 1, deviation, len(cells) + 1)[1:] / np.maximum(counts, 1)
        return np.array(
            [
                mean or deviation[self.trait == self.traits.index(trait)].mean()
                for mean, (trait, _) in zip(means, cells, strict=True)
            ]
        )

    def _random(self, effect: RandomEffect) -> ScaledTerm:
        """A random effect as a ScaledTerm.

        The rows of its S go by effect (direct, then any second), by cell, and by basis function.
        """
        term = effect.term
        cells, cell = self._cells(self._traits_of(term), term.classes, self._populations(effect))
        if term.axes:  # an environment without places, or without a trend, has no variance of them
            cells, cell = _used(cells, np.where(effect.levels[0][0][self.row] >= 0, cell, -1))
        units = self._units(cells, cell, self.deviation)
        has_term = cell >= 0
        if effect.curve:
            functions = effect.curve.names
            values, centring = _standardised(effect.curve.values[self.row], has_term)
        else:
            functions = [""]
            values = np.ones((len(cell), 1))
            centring = np.ones((1, 1))
        names = list(term.effect_names.values())
        sizes = np.ones(len(names))
        if effect.mates:  # the solver's social effect is about as large as the sum over all mates
            sizes[-1] = max(effect.mates.mean, 1) ** -0.5
        rows = tuple(Row(name, *pair, function) for name, pair, function in product(names, cells, functions))

        roots = np.concatenate([block.roots for block in self.blocks])
        loading = np.where(has_term, roots * np.round(units[cell] / self.deviation, 12), 0)
        slots = []
        for (number, columns), function in product(enumerate(effect.levels), range(len(functions))):
            part = (number * len(cells) + np.maximum(cell, 0)) * len(functions) + function
            weights = term.levels[0].shares or [sizes[number]] * len(columns)
            for column, weight in zip(columns, weights, strict=True):
                level = effect.first_alike(column[self.row])
                loadings = np.where(level >= 0, weight * loading * values[:, function], 0)
                slots.append(Slot(np.maximum(level, 0), part, loadings))
        structure = structure_of(term.basis)
        built = ScaledTerm(
            rows=rows,
            blocks=_blocks(rows, structure.between_classes),
            slots=tuple(slots),
            levels=len(effect.relationship),
            transform=block_diag(*(unit * centring for unit in np.kron(sizes, units))),
            basis=term.basis,
            effect=effect,
            relationship=None if effect.independent else effect.relationship,
            classes_in=self._classes_in_environments(term),
        )
        return built if structure.structured else _in_linked_blocks(built)

    def _classes_in_environments(self, term: Term) -> dict[tuple[str, str], list[str]]:
        """A term's classes in each trait and environment, if one column is nested in the other.

        That is so for a term by location among locations by years, and the other way round.
        """
        environment = self.spec.environment
        if not (term.counts_in and term.classes and environment) or term.classes == environment:
            return {}
        environments, classes = (self.columns.labels(name)[self.row] for name in (environment, term.classes))
        if len(set(zip(environments, classes, strict=True))) > max(len(set(environments)), len(set(classes))):
            return {}
        found: dict[tuple[str, str], list[str]] = {}
        for trait, level, name in dict.fromkeys(zip(self.trait, environments, classes, strict=True)):
            found.setdefault((self.traits[trait], level), []).append(name)
        return found

    def _populations(self, effect: RandomEffect) -> list[str]:
        """The populations in which a term by population gives values, whether or not they have records."""
        term = effect.term
        by_population = term.classes and term.classes == self.spec.population
        if not by_population or not term.kinds or effect.of_individuals is None:
            return []
        return levels_of(self.columns.population[effect.of_individuals >= 0])[0].tolist()

    def _residual(self) -> ScaledTerm:
        """The residual term. Its levels are occasions: individuals, or table rows if records are repeated."""
        cells, cell = self._cells(self.traits, self.spec.residual)
        individual = np.concatenate([block.observations.animal for block in self.blocks])
        repeated = len(np.unique(individual * len(cells) + cell)) < len(cell)
        classes_vary = len(self.traits) > 1 and self.spec.residual not in (None, self.spec.population)
        occasion = np.unique(self.row if repeated or classes_vary else individual, return_inverse=True)[1]
        deviations = np.array([block.deviation * np.sqrt(block.mean_weight) for block in self.blocks])
        units = self._units(cells, cell, deviations[self.block])
        rows = tuple(Row(RESIDUAL, *pair) for pair in cells)
        built = ScaledTerm(
            rows=rows,
            blocks=_blocks(rows, between_classes=False),
            slots=(Slot(occasion, cell, np.ones(len(cell))),),
            levels=int(occasion.max()) + 1,
            transform=np.diag(units),
            basis=Variable("", "diagonal"),
        )
        if self.spec.correlated_residual:  # that term takes its place
            return replace(built, blocks=(), known=NO_NUGGET * np.eye(len(rows)))
        if self.spec.error_variance:
            return replace(built, blocks=(), known=np.diag(units**-2.0))
        return _in_linked_blocks(built)


def _used(cells: list[tuple[str, str]], cell: Integers) -> tuple[list[tuple[str, str]], Integers]:
    """The cells that some record is in, and each record's place among those or -1."""
    used = np.unique(cell[cell >= 0])
    return [cells[index] for index in used], np.where(cell >= 0, np.searchsorted(used, cell), -1)


def _standardised(values: Floats, used: Flags) -> tuple[Floats, Floats]:
    """A basis's functions, centred and scaled so that S is well conditioned, and the matrix that did that."""
    values = np.where(used[:, None], values, 0)
    means = values[used].mean(axis=0)
    spreads = values[used].std(axis=0)
    centring = np.diag(1 / np.where(spreads > 1e-12 * np.abs(means), spreads, 1))
    centring[0] = -means * centring.diagonal() / means[0]
    centring[0, 0] = 1 / means[0]
    return values @ centring, centring


def _blocks(rows: tuple[Row, ...], between_classes: bool) -> tuple[tuple[int, ...], ...]:
    """The groups of rows of S that covary: all rows, or those of each class."""
    blocks: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        blocks.setdefault("" if between_classes else row.level, []).append(index)
    return tuple(map(tuple, blocks.values()))


def _in_linked_blocks(term: ScaledTerm) -> ScaledTerm:
    """The term without covariances between rows of S that no chain of shared levels links."""
    block = np.arange(len(term.rows))
    for first, second, linked in zip(*term.pairs, term.informative, strict=True):
        if linked:
            block[block == block[second]] = block[first]
    return replace(
        term, blocks=tuple(tuple(np.flatnonzero(block == label).tolist()) for label in np.unique(block))
    )
