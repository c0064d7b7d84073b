"""The crosses of select: marker effects, a genetic map and the parents' genotypes in, a ranked table out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpkit.data.alignment import aligned
from gpkit.data.genotypes import Genotypes, Markers
from gpkit.data.labels import among, positions, texts
from gpkit.data.quality import well_called
from gpkit.formats.delimited import read_table
from gpkit.numerics import products
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import MISSING, Calls
from gpkit.relationships.base import COUNTS, population_means
from gpkit.runtime.budget import require_memory, spans
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.selection.crosses import best_pairs, cross_variances, intensity
from gpkit.selection.gametes import gametic_variances
from gpkit.selection.ranking import Candidates
from gpkit.validation.scores import correlation
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.reading import genotype_inputs
from gpkit.workflows.reading.maps import genetic_map
from gpkit.workflows.reading.value_tables import beside_values
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.candidates import SelectionData, within

MOST_HETEROZYGOUS = 0.3  # An inbred line has at most this share of outbred heterozygosity. An F3 has 0.25.
LEAST_AGREEMENT = 0.9
MOST_IN_REFERENCE = 1000  # the reference is the sample that gives the linkage disequilibrium
FEWEST_IN_REFERENCE = 50
F1 = "f1"


@dataclass(frozen=True)
class Crossing:
    data: SelectionData
    options: SelectOptions
    effects: dict[str, Floats]  # the marker effects by trait, or by trait@level
    frequency: Floats
    genotypes: Genotypes  # the genotypes of the candidates, and of a sample of the others
    chromosome: Integers
    morgans: Floats

    @classmethod
    def read(cls, data: SelectionData, options: SelectOptions, run: Run) -> "Crossing":
        markers, frequency, effects = _read_effects(options, run)
        genotypes = genotype_inputs.read_genotypes(replace(options, keep=None, remove=None), run)
        wanted = among(genotypes.ids, data.candidates.ids)
        if not wanted.any():
            raise InputError(
                f"No candidate is genotyped. They are {some(data.candidates.ids, 3)}, "
                f"not {some(genotypes.ids, 3)}."
            )
        wanted[_evenly(genotypes.ids, among(genotypes.ids, data.values.ids))] = True
        as_read = genotypes.select_animals(np.flatnonzero(wanted))
        genotypes, alignment = aligned(as_read, markers, options.min_overlap, run.findings)
        shared = genotypes.select_markers(np.flatnonzero(alignment.source >= 0))
        kept = well_called(shared, genotype_inputs.limit(options, "sample_call_rate"), run.findings, as_read)
        genotypes = genotypes.select_animals(np.flatnonzero(kept))
        crossing = cls(data, options, effects, frequency, genotypes, *genetic_map(markers, options, run))
        run.summary["progeny"] = crossing.progeny
        return crossing

    @cached_property
    def _outbred(self) -> Flags:
        """Which of the genotyped individuals are too heterozygous for an inbred line."""
        if self.genotypes.calls.ploidy > 2:
            return np.ones(len(self.genotypes.ids), bool)
        found, expected = np.zeros((2, len(self.genotypes.ids)))
        for span in spans(len(self.frequency), 1024):
            counts, p = self.genotypes.calls.select_markers(span).unpack(), self.frequency[span]
            found += (np.rint(counts) == 1).sum(axis=0)
            expected += 2 * p * (1 - p) @ (counts != MISSING)
        return found > MOST_HETEROZYGOUS * expected

    @cached_property
    def progeny(self) -> str:
        """The progeny of a cross. By default the F1 if most candidates are outbred, else doubled haploids."""
        outbred = self._outbred[among(self.genotypes.ids, self.data.candidates.ids)]
        if self.options.progeny not in (None, F1) and len(outbred) and outbred.all():
            raise InputError(
                f"--progeny {self.options.progeny} is for inbred lines, and all candidates in "
                f"{self.genotypes.source} are too heterozygous. Give --progeny f1."
            )
        if not self.options.progeny and 2 * outbred.sum() > len(outbred):
            log.info("The candidates are outbred, so a cross is judged by its F1.")
            return F1
        return self.options.progeny or "dh"

    def notes(self, ids: Texts) -> Texts:
        """For each candidate, the reason why it cannot be a parent, or ''."""
        notes = np.where(self._outbred & (self.progeny != F1), "not inbred", "")
        return texts([*notes.tolist(), "no usable genotype"])[positions(ids, self.genotypes.ids)]

    def ranked(self, parents: Candidates) -> dict[str, Any]:
        """The crosses of the highest usefulness among these parents, which are of one population."""
        count, population, options = len(parents.ids), parents.population[0], self.options
        if count < 2:
            raise InputError(
                f"--crosses needs two parents, and there is only {parents.ids[0]}{within(population)}."
            )
        longest = np.bincount(self.chromosome + 1).max()
        require_memory(
            56 * count**2 + 40 * (count + MOST_IN_REFERENCE) * longest,
            f"Ranking the crosses of {count:,} parents",
        )
        effect = sum(weight * self._of(trait, population) for trait, weight in self.data.weights.items())
        assert isinstance(effect, np.ndarray)
        self._check_agreement(effect, population)
        calls = self.genotypes.calls.select_animals(positions(parents.ids, self.genotypes.ids))
        first, second = np.triu_indices(count, 1)
        mean = (parents.index[first] + parents.index[second]) / 2
        sd = np.sqrt(self._variances(calls, effect, population)[first, second])
        usefulness = mean + intensity(options.selected_fraction) * sd
        best = best_pairs(usefulness, first, second, options.crosses or 0, options.max_per_parent)
        first, second = first[best], second[best]
        table = {
            "population": population,
            "rank": np.arange(1, len(best) + 1),
            "parent1": parents.ids[first],
            "parent2": parents.ids[second],
            "mean": mean[best],
            "sd": sd[best],
            "usefulness": usefulness[best],
            "rank_by_mean": 1 + np.searchsorted(np.sort(-mean), -mean[best]),
        }
        if self.progeny == F1:
            table["coancestry"] = self._coancestries(calls, population)[first, second]
        for trait, values in zip(self.data.values.traits, self._values(parents).T, strict=True):
            table[f"mean_{trait}"] = (values[first] + values[second]) / 2
        return table

    def _variances(self, parents: Calls, effect: Floats, population: str) -> Floats:
        """The variance within the cross of each two parents."""
        if self.progeny != F1:
            return cross_variances(
                parents, self.frequency, effect, self.chromosome, self.morgans, self.progeny
            )
        reference = self._reference(population)
        if reference.animals < FEWEST_IN_REFERENCE:
            log.warning(
                "The parents' phases are inferred from only %d individuals%s, so each sd is rough. Give "
                "--geno the whole population.",
                *(reference.animals, within(population)),
            )
        of_gametes = gametic_variances(parents, reference, effect, self.chromosome, self.morgans)
        return np.add.outer(of_gametes, of_gametes)

    def _reference(self, population: str) -> Calls:
        """The genotypes of a population, or of an even sample from it."""
        ids, column = self.genotypes.ids, self.data.population_column
        members = (
            self.data.attributes.labels(column, ids) == population if column else np.ones(len(ids), bool)
        )
        return self.genotypes.calls.select_animals(_evenly(ids, members))

    def _coancestries(self, parents: Calls, population: str) -> Floats:
        """The parents' coancestries by markers, which average 0 in their population."""
        p = population_means(self._reference(population), np.zeros(0, int), 0, COUNTS)[-1] / 2
        return products.square(Coded.one_group(parents, 2 * p), 1 / (4 * p @ (1 - p) or 1))

    def _values(self, parents: Candidates) -> Floats:
        """The parents' values of every trait, against any base group."""
        values = self.data.values
        table = values.at(parents.ids, values.traits)
        if (members := self.data.base_group.get(parents.population[0])) is not None:
            of_base = values.at(members, values.traits)
            of_base = of_base[~np.isnan(values.at(members, list(self.data.weights))).any(axis=1)]
            table -= np.ma.masked_invalid(of_base).mean(axis=0).filled(np.nan)
        return table

    def _of(self, trait: str, population: str) -> Floats:
        """A trait's marker effects: those in the population, or else their mean over the environments."""
        for name in (f"{trait}@{population}", trait):
            if name in self.effects:
                return self.effects[name]
        if levels := [effects for name, effects in self.effects.items() if name.startswith(f"{trait}@")]:
            return np.mean(levels, axis=0)
        remedy = "Give its --effects."
        if trait.rpartition("@")[0] in self.effects:
            remedy = "Only fit writes an environment's effects, so give it that row of --weather."
        raise InputError(f"The marker effects are of {some(self.effects)}, not {trait}. {remedy}")

    def _check_agreement(self, effect: Floats, population: str) -> None:
        candidates = self.data.candidates
        places = positions(candidates.ids, self.genotypes.ids)
        used = (places >= 0) & (candidates.population == population) & (candidates.note == "")
        coded = Coded.one_group(self.genotypes.calls, 2 * self.frequency)
        sums, index = coded.times(effect[:, None])[places[used], 0], candidates.index[used]
        if (agreement := correlation(sums, index)) < LEAST_AGREEMENT:
            raise InputError(
                f"The marker effects give values with a correlation of only {agreement:.2f} with the "
                f"index{within(population)}. Take the values and the effects from one fit."
            )


def _evenly(ids: Texts, members: Flags) -> Integers:
    """The places of the members, or of an even sample that does not depend on the order of the rows."""
    places = np.flatnonzero(members)
    return np.sort(places[np.argsort(ids[places])][:: -(-len(places) // MOST_IN_REFERENCE) or 1])


def _read_effects(options: SelectOptions, run: Run) -> tuple[Markers, Floats, dict[str, Floats]]:
    beside = beside_values(options, ".effects.tsv")
    paths = options.effects or [path for path in beside if path.exists()]
    if not paths:
        raise InputError(f"There is no {beside[0]}. Give the marker effects of a gblup fit with --effects.")
    effects, first = {}, None
    for path in paths:
        table = read_table(run.reads(path), ("marker", "effect"), missing=("NA",))
        if np.isnan(numbers := table.numbers("effect") + table.numbers("frequency")).any():
            raise InputError(f"{path}, line {table.lines[np.isnan(numbers)][0]}: a number is missing.")
        for trait in dict.fromkeys(table.text("trait")):
            of_trait = table.select(table.text("trait") == trait)
            first = first or of_trait
            if trait in effects or not all(
                np.array_equal(of_trait.text(name), first.text(name)) for name in ("marker", "allele")
            ):
                raise InputError(f"{path}: give the effects of {trait} once, on the other traits' markers.")
            effects[trait] = of_trait.numbers("effect")
    assert first
    name, chromosome, allele, other = map(first.text, ("marker", "chromosome", "allele", "other_allele"))
    position = np.nan_to_num(first.numbers("position")).astype(np.int64)
    return Markers(name, chromosome, position, allele, other), first.numbers("frequency"), effects
