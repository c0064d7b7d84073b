"""The choice between the exact and the matrix-free solver, from the memory and time that each would take."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.analysis.costs import (
    DENSE_PRODUCTS,
    PEDIGREE_EQUATIONS,
    VECTOR_CALLS,
    Route,
    block_seconds,
    reading_seconds,
)
from gpkit.analysis.relations import Relations, core_bytes, kernel_bytes
from gpkit.model.observations import Observations
from gpkit.model.spec import AUTO, EXACT, MATRIX_FREE, Model
from gpkit.relationships.forms import FORMS
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.budget import LIBRARY_BYTES, current, fits_in_memory, size_text
from gpkit.runtime.errors import InputError
from gpkit.solvers.fitting import is_single
from gpkit.solvers.general.memory import record_space_bytes, rotation_bytes
from gpkit.solvers.single.plan import effect_count, plans
from gpkit.solvers.system import Method

CORE_SIZES = (3072, 2048, 1536, 1024, 768, 512)
CORE_EQUATIONS = 6144  # the core's animals times the traits that are fitted together


@dataclass(frozen=True)
class Purpose:
    """What the fits are for."""

    validates: bool = False  # in folds, and without reliabilities
    rounds: int = 1  # of fits to all traits, as in a validation
    leave_one_out: bool = False


FITTING = Purpose()


@dataclass(frozen=True)
class Planner:
    model: Model
    relations: Relations
    traits: list[Observations]
    method: Method
    purpose: Purpose
    solver: str  # as the user asks
    reml: bool

    @property
    def chosen(self) -> Route:
        """Refuses a model that cannot run."""
        if self.best:
            return self.best
        free = self.matrix_free
        if self.solver == MATRIX_FREE and free.obstacle:
            raise InputError(f"The matrix-free solver {free.obstacle}. Drop that, or --solver.")
        uses = {EXACT: "of memory", MATRIX_FREE: "for the matrix-free solver"}
        needs = [f"{size_text(own.memory + LIBRARY_BYTES)} {uses[own.solver]}" for own in self._open]
        why = f" The matrix-free solver needs less, but {free.obstacle}." * bool(free.obstacle)
        raise InputError(
            f"Fitting {self.model.label} to {self._records:,} records of {self._animals:,} animals needs "
            f"about {', or '.join(needs)}, and this run may use {size_text(current().memory)}.{why} "
            "Raise --memory or the job's memory limit, or use fewer animals with --keep."
        )

    @cached_property
    def best(self) -> Route | None:
        """The exact solver wherever it fits."""
        if self.solver != MATRIX_FREE and self.exact.possible:
            return self.exact
        hopeful = (own for own in self._open if own.least_memory and fits_in_memory(own.least_memory))
        return next((own for own in self._open if own.possible), None) or next(hopeful, None)

    @property
    def _open(self) -> list[Route]:
        routes = self.exact, self.matrix_free
        return [own for own in routes if self.solver in (AUTO, own.solver) and not own.obstacle]

    @cached_property
    def exact(self) -> Route:
        model, held, genomic = self.model, self.method.held_bytes, self.relations.genomic
        animals, genotyped = self._animals, self.relations.genotyped
        if model.named.on_pedigree:
            route = self._on_pedigree()
        elif genomic and not self._further_terms and self._rows == 1 and is_single(self.traits[:1]):
            # A fold's part of G is a copy, as if an animal were left out.
            in_folds = self.purpose.validates
            groups = plans(self.traits, genomic, animals + in_folds, self.method)
            memory = max(plan.memory for _, plan in groups)
            cubes = sum((10 if plan.spectral else len(own)) * plan.rows**3 for own, plan in groups)
            seconds = self.purpose.rounds * cubes * (0.7 if self.reml else 0.35) / DENSE_PRODUCTS
            route = Route(EXACT, memory, seconds, memory - 8 * in_folds * groups[0][1].rows ** 2)
        else:
            terms, complete = 1 + self._further_terms, self._records == self._rows * animals
            plain = not self._further_terms and not any(
                own.random or np.ptp(own.weights) for own in self.traits
            )
            rotated = plain and complete and (self.reml or self.method.reliabilities)
            least = held + 8 * terms * animals**2
            by_rotation, by_cholesky = rotation_bytes(animals), record_space_bytes(self._records)
            memory = least + (by_rotation if rotated else by_cholesky)
            products = 5 * animals**3 if rotated else self._records**3 * (3 if self.reml else 0.5)
            seconds = self.purpose.rounds * self._jobs * products / DENSE_PRODUCTS
            route = Route(EXACT, memory, seconds, least + min(by_rotation, by_cholesky))
        if not isinstance(genomic, Genomic) or not model.named.on_markers:
            return route
        if form := model.named.form:
            fits = 12 if FORMS[form].theta_for and model.theta is None else 1
            memory = max(route.memory, held + kernel_bytes(genotyped))
            route = Route(EXACT, memory, fits * route.seconds, kernel_bytes(genotyped))
        others = genotyped - min(animals, genotyped)
        seconds = reading_seconds(genomic) + block_seconds(genomic, (genotyped**2 - others**2) / 2)
        seconds += self._jobs * others * self._records**2 / 4 / DENSE_PRODUCTS * self.method.reliabilities
        return replace(route, seconds=route.seconds + seconds)

    def _on_pedigree(self) -> Route:
        """Rough, since the fill of the sparse factor is known only once the equations are ordered."""
        held, equations = self.method.held_bytes, self._rows * len(self.relations.ids)
        genotyped = self.relations.genotyped * (self.model.named.relationship == "single-step")
        core = genotyped * (len(self.traits) if self.model.joint else 1)
        memory = held + (2000 if self.reml else 800) * equations + 16 * genotyped**2 + 58 * core**2
        seconds = (8 if self.reml else 1) * (core**3 / DENSE_PRODUCTS + equations / PEDIGREE_EQUATIONS)
        seconds = self.purpose.rounds * self._jobs * seconds + genotyped**3 / DENSE_PRODUCTS
        return Route(EXACT, memory, seconds, 1 + core_bytes(genotyped))

    @cached_property
    def matrix_free(self) -> Route:
        if obstacle := self._obstacle():
            return Route(MATRIX_FREE, 0, 0, obstacle=obstacle)
        among = self.relations.genotyped if self.model.named.on_pedigree else self._animals
        most = max(min(CORE_EQUATIONS // self._rows, among // 2), 1)
        routes = [self._with_core(min(size, most)) for size in CORE_SIZES]
        return next((own for own in routes if own.possible), routes[-1])

    def _with_core(self, core: int) -> Route:
        from gpkit.model.approximation import BAND_ANIMALS
        from gpkit.solvers.free.likelihood import probe_count

        genomic, rows, on_pedigree = self.relations.genomic, self._rows, self.model.named.on_pedigree
        assert isinstance(genomic, Genomic)
        everybody, records, width = self.relations.covered(self.model), self._records, rows * core
        sketched = 2 * len(genomic) if on_pedigree else self._animals
        vectors = max(probe_count(records) + 1 if self.reml else 1, 48 * self.method.reliabilities)
        effects = rows * max(effect_count(own) - sum(self._own_levels(own)) for own in self.traits)
        band = min(BAND_ANIMALS, len(genomic)) * (16 * core + 4 * rows * width + genomic.feature_count)
        passing = max(band + 8 * effects * width, 8 * vectors * (9 * records + 4 * rows * everybody))
        memory = self.method.held_bytes + 4 * sketched * core + (12 + 4 * self._jobs) * width**2 + passing
        passes = 20.0 + 20 * rows * self.method.reliabilities + self.reml * (24 + 1.5 * probe_count(records))
        passes *= (
            max(min(CORE_SIZES[0], len(genomic) / 2) / core, 1) ** 0.6
        )  # a small core takes more iterations
        fit = passes * rows * sketched * (genomic.feature_count + core) / VECTOR_CALLS
        fit += (2 + self.reml) * sketched * width**2 / DENSE_PRODUCTS
        seconds = reading_seconds(genomic) + block_seconds(genomic, len(genomic) * core)
        seconds += self.purpose.rounds * self._jobs * fit
        return Route(MATRIX_FREE, memory + 1000 * rows * everybody, seconds, core_size=core)

    def _obstacle(self) -> str:
        model = self.model
        if model.named.relationship not in ("genomic", "single-step"):
            return "serves only gblup, ridge, mtgblup and ssgblup"
        obstacles = {
            "needs --geno in place of --grm": not isinstance(self.relations.genomic, Genomic),
            "has no --environment": model.gxe,
            "has no --maternal": model.maternal,
            "has no --dominance": model.dominance,
            "needs --polygenic none": model.polygenic,
            "has no --loo, only folds": self.purpose.leave_one_out,
            "solves ssgblup only at given --variances": model.named.on_pedigree and self.reml,
        }
        return next((text for text, holds in obstacles.items() if holds), "")

    @staticmethod
    def _own_levels(trait: Observations) -> list[int]:
        return [len(effect.levels) for effect in trait.random if trait.by_animal(effect)]

    @cached_property
    def _animals(self) -> int:
        """Those with records."""
        recorded = np.unique(np.concatenate([own.animal for own in self.traits]))
        return int((recorded < self.relations.covered(self.model)).sum())

    @property
    def _jobs(self) -> int:
        return 1 if self.model.joint else len(self.traits)

    @cached_property
    def _records(self) -> int:
        """Of the largest fit."""
        counts = [int((own.animal < self.relations.covered(self.model)).sum()) for own in self.traits]
        return max(sum(counts) if self.model.joint else max(counts), 1)

    @cached_property
    def _rows(self) -> int:
        """Of the largest fit's S."""
        levels = len(np.unique(self.relations.group)) if self.model.by_population else 1
        levels *= max(len(own.environment.levels) if own.environment else 1 for own in self.traits)
        return levels * (len(self.traits) if self.model.joint else 1)

    @property
    def _further_terms(self) -> int:
        model = self.model
        return bool(model.polygenic) + model.dominance + model.maternal + (not model.named.relationship)
