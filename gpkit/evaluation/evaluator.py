"""One model, ready to be fitted to any of its records. `fit` and `validate` both go through it."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain

import numpy as np

from gpkit.data.labels import levels_of, texts
from gpkit.evaluation.correlation_search import reporting, with_correlations
from gpkit.evaluation.evaluation import Evaluation, stated
from gpkit.evaluation.field_choice import with_chosen_trends
from gpkit.evaluation.major_genes import MajorGenes
from gpkit.evaluation.metafounder_base import with_base_scales
from gpkit.evaluation.parent_groups import group_effects, with_group_covariates
from gpkit.evaluation.structure_choice import fits_of, with_chosen_structure
from gpkit.evaluation.theta_search import ThetaSearches, at_thetas, given_thetas
from gpkit.evaluation.trials import Choice
from gpkit.inference.task import Lookup, Task
from gpkit.model.assembly import mixed_models
from gpkit.model.categories import without_extreme_groups
from gpkit.model.columns import Columns
from gpkit.model.compression import compression_of
from gpkit.model.effects import NO_LEVEL, NOT_COVERED, RandomEffect, random_effects
from gpkit.model.given import Given
from gpkit.model.mixed_model import MixedModel
from gpkit.model.observations import Effect, Observations
from gpkit.model.spec import UNGENOTYPED, ModelSpec
from gpkit.model.terms import ScaledTerm
from gpkit.model.variances import Key
from gpkit.numerics.arrays import Flags, Floats, Texts
from gpkit.prediction.major_genes import GeneEffects
from gpkit.prediction.targets import Target
from gpkit.relationships.interface import Theta
from gpkit.relationships.relations import Relations
from gpkit.runtime import cluster
from gpkit.runtime.costs import Capacity, Cost
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log, muted
from gpkit.solvers.catalogue import MATRIX_FREE
from gpkit.solvers.choice import Job, Plan, jobs_of, solve
from gpkit.solvers.solution import Solution


@dataclass(eq=False)
class Evaluator:
    spec: ModelSpec
    columns: Columns
    relations: Relations
    traits: list[Observations]  # all the records that any fit will draw on
    given: Given | None
    task: Task
    field_choices: dict[tuple[str, str], Choice] = field(default_factory=dict)  # by trait and environment

    def evaluate(
        self, traits: Sequence[Observations], given: Given | None = None, rough: bool = False
    ) -> Iterator[Evaluation]:
        """Fit the model to these records. An estimated theta gives each fit a separate evaluation."""
        is_whole = traits is self.traits and given is self.given
        models = self.models if is_whole else self._models(traits, given)
        task = replace(self.task, rough=rough)
        if self._lacks_correlations:
            yield from (self._at_correlations(model, given, task) for model in models)
            return
        if not self._lacks_theta:
            batches = [[model] for model in models] if self.spec.chosen_field else [models]
            yield from (self._solved(batch, given, task, {}) for batch in batches)
            return
        if given:
            found = [given_thetas(model, given) for model in models]
        else:
            found = self._searches(models, traits).found(task)
        for model, (thetas, start) in zip(models, found, strict=True):
            values = {name: theta.value for name, theta in thetas.items()}
            yield self._solved(at_thetas([model], values), given, replace(task, start=start), thetas)

    def _searches(self, models: list[MixedModel], traits: Sequence[Observations]) -> ThetaSearches:
        return ThetaSearches(models, traits, lambda some: self._models(some, None), self.task.seed)

    def _at_correlations(self, model: MixedModel, given: Given | None, task: Task) -> Evaluation:
        if self._lacks_theta:
            raise InputError("A kernel beside ar1() needs its theta, as in rbf(id, theta=30).")
        model, found, start = with_correlations(model, given, task)
        evaluation = self._solved([model], given, replace(task, start=start), {})
        solutions = [reporting(solution, found, not given) for solution in evaluation.solutions]
        return replace(evaluation, solutions=solutions)

    def _solved(
        self, models: list[MixedModel], given: Given | None, task: Task, thetas: dict[str, Theta]
    ) -> Evaluation:
        effects = {effect.name: effect for effect in self.effects}
        effects |= {term.name: term.effect for model in models for term in model.random if term.effect}
        fixed_thetas = {name: effect.relationship.theta for name, effect in effects.items()}
        thetas = {name: Theta(theta) for name, theta in fixed_thetas.items() if theta} | thetas
        chosen = [(model, None) if given else with_chosen_structure(model, task) for model in models]
        models = [model for model, _ in chosen]
        jobs = jobs_of(models, replace(task, given=self._lookup(given) if given else None))
        names = {
            row.key: term.random_effect.relationship.name_in(row.level)
            for model in models
            for term in model.random
            for row in term.rows
            if term.random_effect.term.axes
        }
        solutions = [replace(solution, thetas=thetas, relationships=names) for solution in _solutions(jobs)]
        solutions = [replace(fit, gxe=choice) for fit, (_, choice) in zip(solutions, chosen, strict=True)]
        solutions = list(map(with_base_scales, solutions, models))
        groups: dict[Target, Floats] = {}
        for solution in solutions:
            for target, of_groups in group_effects(solution, self._groups).items():
                groups[target] = self.spec.of_constant(target.level, target.kind) * of_groups
        offsets = {target: found @ np.array(list(self._groups.values())) for target, found in groups.items()}
        genes: dict[Target, GeneEffects] = {}
        for solution in solutions:
            genes |= self._genes.effects(solution)
        for target, of_target in genes.items():
            offsets[target] = offsets.get(target, 0) + self._genes.values(of_target)
        solutions = list(map(self._genes.counted_as_merit, solutions))
        return Evaluation(
            self.spec, models, solutions, effects, self.columns, offsets, self._genes, genes, groups
        )

    def left_out(self, evaluation: Evaluation) -> list[Solution]:
        """The evaluation's solutions again, with each individual's value without its own records."""
        task = replace(
            self.task,
            given=stated(evaluation.solutions).values,
            leave_one_out=True,
            rough=True,
            solver="auto",
        )
        return _solutions(jobs_of(evaluation.models, task))

    # The model and the records

    @cached_property
    def effects(self) -> list[RandomEffect]:
        return random_effects(self.spec, self.columns, self.relations, self.traits)

    @cached_property
    def models(self) -> list[MixedModel]:
        """The models of all records."""
        return self._models(self.traits, self.given)

    def _models(self, traits: Sequence[Observations], given: Given | None) -> list[MixedModel]:
        adapted = [
            with_group_covariates(self._genes.as_covariates(trait), self._groups)
            for trait in map(without_extreme_groups, map(self._covered, traits))
        ]
        if not self.spec.chosen_field:
            return mixed_models(self.spec, self.effects, self.columns, adapted, reml=not given)
        models = []
        for together in [adapted] if self.spec.joint else [[trait] for trait in adapted]:
            effects, choices = with_chosen_trends(together, self.spec, self.effects, self.columns, given)
            models += mixed_models(self.spec, effects, self.columns, together, reml=not given)
            if traits is self.traits:
                self.field_choices.update(choices)
        return models

    @cached_property
    def _genes(self) -> MajorGenes:
        return MajorGenes.of(self.spec, self.relations, self.columns)

    @cached_property
    def covered(self) -> Flags:
        """The individuals whose records the model can use and predict."""
        covered = ~self.columns.checks if self.spec.parents else np.ones(len(self.columns.ids), bool)
        for effect in self.effects:
            if self.spec.on_ids and effect.of_individuals is not None:
                covered &= effect.of_individuals >= 0
        return covered

    def _covered(self, trait: Observations) -> Observations:
        """The records that the relationships reach.

        A trial keeps those of its checks too: an entry without genotypes is a fixed effect in each
        environment.
        """
        beyond = np.zeros(len(trait), bool)
        for effect in self.effects:
            for levels in chain.from_iterable(effect.levels):
                beyond |= levels[trait.rows] == NOT_COVERED
        if beyond.all():
            raise InputError(f"No genotyped individual has a record of {trait.trait}.")
        if not trait.environment and (lost := beyond & ~self.columns.checks[trait.animal]).any():
            trait, beyond = trait.select(~lost), beyond[~lost]
        if not beyond.any():
            return trait
        sites: Texts | str = ""
        if trait.environment and not self.spec.nested:
            sites = ":" + trait.environment.levels[trait.environment.codes]
        names, codes = levels_of(np.where(beyond, self.columns.ids[trait.animal] + sites, ""))
        entries = Effect(UNGENOTYPED, texts(["(genotyped)", *names]), codes + 1)
        return replace(trait, fixed=(*trait.fixed, entries))

    @property
    def _lacks_theta(self) -> bool:
        return any(effect.relationship.lacks_theta for effect in self.effects)

    @property
    def _lacks_correlations(self) -> bool:
        return any(effect.relationship.correlations_to_estimate for effect in self.effects)

    @property
    def _is_single_step(self) -> bool:
        pedigrees = (effect.relationship.descent for effect in self.effects)
        return any(pedigree and pedigree.genotyped for pedigree in pedigrees)

    @cached_property
    def _groups(self) -> dict[str, Floats]:
        """For each group of unknown parents, its share in each individual."""
        return self.relations.by_descent.group_shares() if self.spec.parent_groups else {}

    # The plan

    @property
    def planning_task(self) -> Task:
        rounds = self.task.rounds * (1 if self.given else fits_of(self.spec))
        given = self.given.values if self.given else None
        return replace(self.task, given=given, rounds=rounds, sharing=len(self.models))

    def jobs(self, leave_one_out: bool = False) -> list[Job]:
        """The fits to all records, each with the solver that it would get."""
        task = self.planning_task
        if leave_one_out:
            task = replace(task, given=lambda term: np.zeros(0), leave_one_out=True, rounds=1, solver="auto")
        return jobs_of(self.planned_models, task)

    @property
    def planned_models(self) -> list[MixedModel]:
        """The models as they are fitted. Models that each estimate a theta share nothing."""
        if not self._lacks_theta:
            return self.models
        return [replace(model, alike=1, shared={}) for model in self.models]

    def search_cost(self) -> Cost:
        """The time and memory of the searches for thetas, which precede the fits."""
        if self.given or not self._lacks_theta:
            return Cost()
        with muted():
            return self._searches(self.models, self.traits).cost(self.task)

    def following(self, plan: Plan) -> "Evaluator":
        """The evaluator that keeps to the plan's kind of solver in every fold."""
        task = replace(self.task, solver=self.task.solver if self.task.solver != "auto" else plan.solver.kind)
        if plan.solver.kind == MATRIX_FREE and self._is_single_step:
            return replace(self, relations=self.relations.without_matrices(), task=task)
        return self.with_task(task)

    def with_card(self, card: Capacity | None) -> "Evaluator":
        return self.with_task(replace(self.task, card=card))

    def for_folds(self) -> "Evaluator":
        return self.with_task(replace(self.task, for_fold=True))

    def of_trait(self, trait: Observations) -> "Evaluator":
        """The evaluator of one of the traits, with the effects that all of them share."""
        single = replace(self, traits=[trait], field_choices={})
        single.effects = self.effects
        return single

    def with_task(self, task: Task) -> "Evaluator":
        follower = copy(self)  # a copy keeps the effects and models that are built
        follower.task = task
        return follower

    # Given variances

    def can_use(self, given: Given) -> bool:
        """Whether the variances were meant for a model like this one."""
        terms = [term for model in self.models for term in model.random]
        responses = (
            [row.key.response for row in (model.inherited or [model.residual])[0].rows]
            for model in self.models
        )
        lacking = (term for term in terms if term.effect and term.effect.relationship.lacks_theta)
        return all(map(given.covers, responses)) and all(map(given.theta, lacking))

    def _lookup(self, given: Given) -> Lookup:
        """The given variances of each term, converted if they were estimated under another relationship."""

        @cache
        def scale(term: ScaledTerm, key: Key, genotyped: bool) -> float:
            assert term.effect
            if genotyped:
                found = self.scale(term.effect, key.response)
            else:
                found = self._scale_among_recorded(term.effect, key.response)
            if found > 0:
                name = term.effect.relationship.name
                log.info("The given variances of %s are converted to the scale of %s.", key.response, name)
            return found

        return lambda term: given.values(term, scale)

    def _scale_among_recorded(self, effect: RandomEffect, response: str) -> float:
        parts = (fitted.observations for model in self.models for fitted in model.responses)
        rows = [part.rows for part in parts if response in (part.name, part.trait)]
        if not rows:
            return np.nan
        levels = np.setdiff1d(effect.levels[0][0][np.concatenate(rows)], [NO_LEVEL, NOT_COVERED])
        return effect.relationship.select(levels).scale() if len(levels) else np.nan

    def scale(self, effect: RandomEffect, response: str) -> float:
        """A relationship's scale among the genotyped individuals, or those of the response's population."""
        population = self.columns.population[: self.relations.genotyped]
        members = np.arange(len(population))
        if self.spec.by_population:
            members = np.flatnonzero([response.endswith(f"@{name}") for name in population])
        if len(members) < 2 or effect.relationship.labels is not None:
            return np.nan
        whole = None if effect.relationship.descent else self.relations.whole_scale
        return whole or effect.relationship.select(members).scale()


def _solutions(jobs: list[Job]) -> list[Solution]:
    """Solve the jobs, on any workers. Models that share an eigendecomposition stay on one worker."""

    def solved(jobs: list[Job], places: list[int]) -> list[Solution]:
        found = [solve(jobs[place]) for place in places]
        if len(places) == jobs[places[0]].model.alike:
            jobs[places[0]].model.shared.clear()
        return found

    def form() -> None:
        """Form here the matrices that the values are read from, which the workers form for themselves."""
        for job in (job for job in jobs if job.plan.solver.name in ("eigen", "cholesky")):
            compression = compression_of(job.model)
            for term in job.model.related:
                if not (compression and compression.in_features):
                    term.random_effect.formed  # noqa: B018

    groups: dict[int, list[int]] = {}
    for place, job in enumerate(jobs):
        together = not cluster.workers() or job.plan.solver.name == "eigen"
        groups.setdefault(id(job.model.shared) if together else place, []).append(place)
    batches = list(groups.values())
    results: Iterable[list[Solution]]
    if jobs[0].plan.solver.kind == MATRIX_FREE:  # that solver spreads its products over the workers
        results = (solved(jobs, places) for places in batches)
    else:
        results = cluster.each(solved, jobs, batches, max(job.plan.cost.memory for job in jobs), form)
    by_place = {
        place: solution
        for places, found in zip(batches, results, strict=True)
        for place, solution in zip(places, found, strict=True)
    }
    return [by_place[place] for place in range(len(jobs))]
