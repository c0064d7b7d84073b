"""Three selected lines of laying hens, after the design of Huang et al. 2014.

The brown lines B1 and B2 split recently, and the white line W1 long before. The same loci affect the
traits in all lines, with effects that are correlated between lines. Hens are genotyped and recorded;
cockerels are in the pedigree only, and are chosen on their full sisters' records.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from gpkit.analysis.gene_dropping import Genome, Haplotypes, counts_at, genotyped, only_loci
from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import texts
from gpkit.numerics import dense
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.runtime.budget import require_memory, spans
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import step

LINES = ("B1", "B2", "W1")
TRAITS = ("eggs", "egg_weight")
MEANS = np.array([[140.0, 60.0], [136.0, 61.5], [147.0, 57.0]])  # lines x traits
DEVIATIONS = np.array([9.0, 4.0])  # phenotypic, within a hatch
EGG_WEIGHT_H2 = 0.55
TRAIT_CORRELATION = -0.3  # genetic
HATCHES = 3  # in each generation
HATCH_DEVIATION = 0.4  # of the phenotypic one
ANCESTORS, LINE_ANCESTORS = 150, 80
COMMON_GENERATIONS, BROWN_GENERATIONS, APART_GENERATIONS = 60, 25, 8
SPARE_LOCI = 1.6  # drift fixes some
HENS_PER_SIRE, HENS_PER_DAM, HENS_PER_COCKEREL = 12, 3, 4


@dataclass(frozen=True)
class LayerDesign:
    animals: int
    markers: int
    chromosomes: int
    qtl: int
    generations: int
    candidates: int
    h2: float
    correlations: tuple[float, ...]
    missing_rate: float
    no_selection: bool


@dataclass(frozen=True)
class Simulation:
    animals: dict[str, Array]  # id, sire, dam, line, sex, generation, hatch, the traits and their true values
    panels: dict[str, Genotypes]  # by the part that their files add to the prefix
    morgans: Floats  # of the markers


@dataclass(frozen=True)
class _Flock:
    """Birds of one line, generation and sex."""

    haplotypes: Haplotypes
    family: Integers
    columns: dict[str, Array]
    merit: Floats  # the record of eggs, less the mean and the hatch


@dataclass(frozen=True)
class _Line:
    name: str
    genome: Genome
    qtl: Integers
    effects: Floats  # loci x traits
    origin: Floats  # the founders' mean
    residual_deviations: Floats
    hatch_effects: Floats  # hatches x traits
    rng: Generator

    def flock(
        self, generation: int, sex: str, haplotypes: Haplotypes, family: Integers, parents: dict[str, Texts]
    ) -> _Flock:
        count = len(haplotypes)
        true = np.zeros((count, len(TRAITS)))
        for span in spans(count, 2**22 // len(self.qtl)):
            true[span] = counts_at(haplotypes[span], self.qtl) @ self.effects - self.origin
        merit = true + self.residual_deviations * self.rng.standard_normal(true.shape)
        hatch = max(generation - 1, 0) * HATCHES + self.rng.integers(HATCHES, size=count)
        records = MEANS[LINES.index(self.name)] + self.hatch_effects[hatch] + merit
        ids = texts(
            f"{self.name}_{generation}{sex}{number + 1:0{len(str(count))}}" for number in range(count)
        )
        columns: dict[str, Any] = {
            "id": ids,
            **parents,
            "line": texts([self.name] * count),
            "sex": texts([sex] * count),
        }
        columns |= {"generation": np.full(count, generation), "hatch": hatch + 1}
        columns |= {"eggs": records[:, 0].round(), "egg_weight": records[:, 1].round(1)}
        columns |= {f"true_{trait}": own.round(4) for trait, own in zip(TRAITS, true.T, strict=True)}
        return _Flock(haplotypes, family, columns, merit[:, 0])


def simulate_layers(design: LayerDesign, rng: Generator) -> Simulation:
    loci, birds = design.markers + design.qtl, design.animals + design.candidates
    require_memory(loci * (birds * 0.6 + 2500) + 1000 * birds, f"Simulating {birds:,} animals")
    if design.animals < 4 * len(LINES) * design.generations:
        raise InputError(
            f"{design.generations} generations need --animals {4 * len(LINES) * design.generations} or more."
        )
    effects = _qtl_effects(design, rng)
    hatch_effects = (
        HATCH_DEVIATION * DEVIATIONS * rng.standard_normal(((design.generations + 1) * HATCHES, len(TRAITS)))
    )
    h2 = np.array([design.h2, EGG_WEIGHT_H2])
    hens = _shared_out(design.animals, len(LINES) * design.generations).reshape(design.generations, -1)
    sizes = np.vstack([hens, _shared_out(design.candidates, len(LINES))])
    with step("Gene dropping", len(LINES) + 2) as advance:
        genome, ancestors = _ancestors(design.chromosomes, loci, rng)
        qtl = np.sort(rng.choice(loci, design.qtl, replace=False))
        advance()
        flocks: list[_Flock] = []
        for index, name in enumerate(LINES):
            values = counts_at(ancestors[index], qtl) @ effects[:, index]
            factor = (
                DEVIATIONS * np.sqrt(h2) / np.where(values.std(axis=0) > 1e-9, values.std(axis=0), np.inf)
            )
            residual = DEVIATIONS * np.sqrt(1 - h2)
            origin = factor * values.mean(axis=0)
            line = _Line(name, genome, qtl, factor * effects[:, index], origin, residual, hatch_effects, rng)
            flocks += _bred(line, ancestors[index], sizes[:, index], not design.no_selection)
            advance()
        panel = np.setdiff1d(np.arange(loci), qtl)
        markers, panels = genome.markers(panel, rng), {}
        last = design.generations
        for part, generations in (("", range(1, last + 1)), (".candidates", [last + 1])):
            own = [
                f for f in flocks if f.columns["sex"][0] == "F" and f.columns["generation"][0] in generations
            ]
            if own:
                calls = genotyped([flock.haplotypes for flock in own], panel, design.missing_rate, rng)
                ids, lines = (
                    np.concatenate([flock.columns[name] for flock in own]) for name in ("id", "line")
                )
                panels[part] = Genotypes("simulation", ids, lines, markers, calls)
    animals = {name: np.concatenate([flock.columns[name] for flock in flocks]) for name in flocks[0].columns}
    return Simulation(animals, panels, genome.morgans[panel] % 1)


def _shared_out(total: int, parts: int) -> Integers:
    return total // parts + (np.arange(parts) < total % parts)


def _qtl_effects(design: LayerDesign, rng: Generator) -> Floats:
    """Loci x lines x traits. Given enough loci, they have the chosen correlations exactly."""
    if len(design.correlations) != 3:
        raise InputError("--correlations needs three values: B1 with B2, B1 with W1, and B2 with W1.")
    lines = np.eye(len(LINES))
    lines[np.triu_indices(3, 1)] = lines[np.tril_indices(3, -1)] = design.correlations
    values, vectors = dense.eigen(np.kron(lines, [[1, TRAIT_CORRELATION], [TRAIT_CORRELATION, 1]]))
    if values[0] < -1e-9:
        raise InputError(
            "No three lines can have these --correlations: their matrix has a negative eigenvalue."
        )
    draws: Floats = rng.standard_normal((design.qtl, len(values)))
    if design.qtl > len(values):
        draws = dense.solve_lower(dense.cholesky(dense.gram(draws)), draws.T).T
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return (draws @ root).reshape(design.qtl, len(LINES), len(TRAITS))


def _ancestors(chromosomes: int, loci: int, rng: Generator) -> tuple[Genome, list[Haplotypes]]:
    """Each line's last unselected generation, at loci that still vary."""
    genome = Genome.random(chromosomes, int(SPARE_LOCI * loci) + 50, rng)
    common = genome.drifted(genome.founders(ANCESTORS, rng), ANCESTORS, COMMON_GENERATIONS, rng)
    brown, white = (genome.drifted(common, LINE_ANCESTORS, BROWN_GENERATIONS, rng) for _ in range(2))
    lines = [genome.drifted(own, LINE_ANCESTORS, APART_GENERATIONS, rng) for own in (brown, brown, white)]
    every = np.arange(len(genome.morgans))
    frequency = np.mean([counts_at(own, every).mean(axis=0) for own in lines], axis=0) / 2
    common_enough = np.minimum(np.minimum(frequency, 1 - frequency), 0.08)
    kept = np.sort(np.lexsort((rng.random(len(every)), -common_enough))[:loci])
    return Genome(chromosomes, genome.morgans[kept]), [only_loci(own, kept) for own in lines]


def _bred(line: _Line, ancestors: Haplotypes, sizes: Integers, selecting: bool) -> list[_Flock]:
    """The founders, which are generation 0, and then a generation for each size."""
    rng, flocks = line.rng, []
    for sex, share in (("M", HENS_PER_SIRE), ("F", HENS_PER_DAM)):
        count = max(sizes[0] // share, 3)
        unknown = texts(["0"] * count)
        haplotypes = line.genome.drifted(ancestors, count, 1, rng)
        flocks.append(line.flock(0, sex, haplotypes, np.arange(count), {"sire": unknown, "dam": unknown}))
    sires, dams = np.arange(len(flocks[0].family)), np.arange(len(flocks[1].family))
    for generation, size in enumerate(sizes[sizes > 0], 1):
        males, females = flocks[-2:]
        mate = rng.permutation(np.resize(sires, len(dams)))
        for sex, count in (("M", max(size // HENS_PER_COCKEREL, 3)), ("F", size)):
            family = np.sort(np.resize(rng.permutation(len(dams)), count))
            sire, dam = mate[family], dams[family]
            haplotypes = line.genome.offspring(males.haplotypes, sire, females.haplotypes, dam, rng)
            parents = {"sire": males.columns["id"][sire], "dam": females.columns["id"][dam]}
            flocks.append(line.flock(generation, sex, haplotypes, family, parents))
        males, females = flocks[-2:]
        merit = females.merit if selecting else rng.random(size)
        sisters = np.bincount(females.family, merit, len(dams)) / np.maximum(
            np.bincount(females.family, None, len(dams)), 1
        )
        sires = np.argsort(-sisters[males.family], kind="stable")[: max(size // HENS_PER_SIRE, 3)]
        dams = np.argsort(-merit, kind="stable")[: max(size // HENS_PER_DAM, 3)]
    return flocks
