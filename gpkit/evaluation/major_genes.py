"""Markers that are fitted as fixed effects, as major genes are (Kennedy, Quinton and van Arendonk 1992).

A marker's effect times an individual's centred count is part of its breeding value, and the variance of that
part counts in h2 and in the reliabilities.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.groups import group_means
from gpkit.data.labels import positions, texts
from gpkit.model.columns import Columns
from gpkit.model.observations import Effect, Observations
from gpkit.model.spec import MARKER, SECOND_EFFECTS, ModelSpec, Variable
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.prediction.major_genes import GeneEffects
from gpkit.prediction.targets import Target
from gpkit.relationships.relations import Relations
from gpkit.solvers.solution import Solution


@dataclass(frozen=True)
class MajorGenes:
    spec: ModelSpec
    places: Mapping[str, int]  # among the run's markers, by name
    counts: Mapping[int, Floats]  # each individual's centred count, by the marker's place
    observed: Mapping[int, Flags]  # whether each of those counts was observed
    population: Integers  # each individual's row of the base
    rows: int  # of the base
    genotyped: int  # the number of individuals, the first, that have genotypes

    @classmethod
    def of(cls, spec: ModelSpec, relations: Relations, columns: Columns) -> "MajorGenes":
        """The model's major genes, with every individual's counts.

        A count without a call comes from a gene test, or else from relatives (Gengler et al. 2007).
        """
        names, individuals = spec.markers(spec.traits), len(columns.ids)
        population = np.zeros(individuals, np.intp)
        if not names:
            return cls(spec, {}, {}, {}, population, 1, 0)
        genotypes = relations.genotypes("marker()")
        known = positions(columns.population, genotypes.base.populations)
        population = np.where(known < 0, len(genotypes.base.populations), known)
        places = positions(names, genotypes.base.markers.labels()).tolist()
        counts: Floats = np.zeros((individuals, len(names)))
        observed = np.zeros(counts.shape, bool)
        counts[: len(genotypes)] = genotypes.centred_counts(places)
        observed[: len(genotypes)] = genotypes.called(places)
        if spec.on_pedigree:
            pedigree = relations.without_matrices().single_step
            assert pedigree.genotyped
            counts = pedigree.genotyped.regressed(counts[: len(genotypes)])[pedigree.places]
        for marker, column in spec.gene_tests:
            index, tests = names.index(marker), np.full(individuals, np.nan)
            values = columns.numbers(column)
            rows = (columns.individual >= 0) & ~np.isnan(values)
            tests[columns.individual[rows]] = values[rows]
            _fill_from_tests(
                counts[:, index], observed[:, index], tests, genotypes.mean_counts(places[index])[population]
            )
        return cls(
            spec,
            dict(zip(names, places, strict=True)),
            dict(zip(places, counts.T, strict=True)),
            dict(zip(places, observed.T, strict=True)),
            population,
            len(genotypes.base.fill),
            len(genotypes),
        )

    def as_covariates(self, trait: Observations) -> Observations:
        """The records with their markers' counts among the fixed effects."""
        level = np.zeros(len(trait), np.intp)
        slopes = (
            Effect(_term(name), texts([""]), level, self.counts[self.places[name]][trait.animal])
            for name in self.spec.markers([trait.trait])
        )
        return replace(trait, fixed=(*trait.fixed, *slopes))

    def effects(self, solution: Solution) -> dict[Target, GeneEffects]:
        targets = (target for target in solution.targets if target.kind not in SECOND_EFFECTS)
        return {
            target: self._effects_on(target, solution)
            for target in targets
            if self.spec.markers([target.trait])
        }

    def _effects_on(self, target: Target, solution: Solution) -> GeneEffects:
        """The genes' effects on a target. A value over several environments takes their mean effects."""
        responses = (response.observations for response in solution.responses)
        names = [records.name for records in responses if records.trait == target.trait]
        names = [target.response] if target.response in names else names
        tables = [solution.fixed[name] for name in names if name in solution.fixed] or [
            solution.fixed[target.trait]
        ]
        markers, effects, errors = self.spec.markers([target.trait]), [], []
        count = self.spec.of_constant(target.level, target.kind)
        for marker in markers:
            found = [
                (table.estimates[column.place], table.errors[column.place])
                for table in tables
                for column in table.columns
                if column.term == _term(marker) and column.place >= 0
            ]
            estimates, spreads = np.nan_to_num(found or [(0.0, 0.0)]).T
            effects.append(float(count * estimates.mean()))
            errors.append(float(abs(count) * np.linalg.norm(spreads) / len(spreads)))
        places = [self.places[marker] for marker in markers]
        return GeneEffects(
            places, effects, errors, np.column_stack(list(map(self._spreads, places))).tolist()
        )

    def _spreads(self, marker: int) -> Floats:
        """The variance of a marker's observed counts in each row of the base, or else in all."""
        observed = self.observed[marker]
        squares, population = np.square(self.counts[marker][observed]), self.population[observed]
        rows = self.rows
        sizes = np.bincount(population, minlength=rows)
        return np.where(
            sizes > 0, np.bincount(population, squares, rows) / np.maximum(sizes, 1), squares.mean()
        )

    def added_to(self, genes: GeneEffects, reliability: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Every individual's reliability and variance with the genes."""
        unknown = self._unknown(genes, reliability, slice(None))
        return genes.added_to(reliability, variance, self.counts_of(genes.markers), unknown, self.population)

    def within(
        self, genes: GeneEffects, reliability: Floats, variance: Floats, rated: Flags, groups: Integers
    ) -> Floats:
        """The reliabilities of the `rated` individuals within their groups, with the genes."""
        group, counts = groups[rated], self.counts_of(genes.markers)[rated].T
        counts = counts - group_means(counts, group)
        observed = np.array([self.observed[marker][rated] for marker in genes.markers], float)
        # As in _spreads, the variance is that of the observed counts in the group, or else in all groups.
        squares, share = np.square(counts) * observed, group_means(observed, group)
        in_all = squares.sum(axis=1, keepdims=True) / np.maximum(observed.sum(axis=1, keepdims=True), 1)
        spreads = np.where(share > 0, group_means(squares, group) / np.maximum(share, 1e-9), in_all)
        unknown = self._unknown(genes, reliability, rated)
        return genes._replace(spreads=spreads.T.tolist()).added_to(
            reliability, variance, counts.T, unknown, np.arange(len(group))
        )[0]

    def _unknown(self, genes: GeneEffects, reliability: Floats, individuals: Flags | slice) -> Floats:
        """The unobserved share of each count's variance.

        Relatives tell as much of an ungenotyped animal's count as of the rest of its value.
        """
        observed = np.column_stack([self.observed[marker] for marker in genes.markers])
        is_genotyped = (np.arange(len(observed)) < self.genotyped)[individuals]
        return np.where(observed[individuals], 0, np.where(is_genotyped, 1, 1 - reliability)[:, None])

    def counts_of(self, markers: Sequence[int]) -> Floats:
        """The centred counts, as individuals x markers."""
        return np.column_stack([self.counts[marker] for marker in markers])

    def values(self, genes: GeneEffects) -> Floats:
        """What these effects add to each individual's value."""
        return self.counts_of(genes.markers) @ genes.effects

    def counted_as_merit(self, solution: Solution) -> Solution:
        """The solution with the markers' part moved from the fixed effects to the genetic variance."""
        effects = self.effects(solution)
        responses, of_genes = [], {}
        for response in solution.responses:
            records = response.observations
            if genes := effects.get(Target(records.trait, records.level)):
                values = self.values(genes)[records.animal]
                response = response._replace(fixed=response.fixed - values)
                of_genes[response.name] = float(
                    genes.variances(self.population[records.animal]).sum(axis=1).mean()
                )
            responses.append(response)
        return replace(
            solution, responses=tuple(responses), variances=replace(solution.variances, of_genes=of_genes)
        )


def _fill_from_tests(counts: Floats, observed: Flags, tests: Floats, means: Floats) -> None:
    """Take a gene test where there is no call. The animals with both show which allele the test counts."""
    both, lacking = observed & ~np.isnan(tests), ~observed & ~np.isnan(tests)
    line = np.polyfit(tests[both], (counts + means)[both], 1)
    counts[lacking] = np.polyval(line, tests[lacking]) - means[lacking]
    observed |= lacking


def _term(marker: str) -> str:
    return str(Variable(marker, MARKER))
