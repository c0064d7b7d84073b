"""One model, ready to be fitted to any records of its animals. `fit` and `validate` both go through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from gpkit.analysis.evaluation import Evaluation, stated
from gpkit.analysis.relations import KERNEL_ROUNDING, Measured, Relations, kernel_name
from gpkit.data.labels import levels_of, positions, texts
from gpkit.model.observations import Effect, Observations
from gpkit.model.predictor import Target, Terms, Training
from gpkit.model.result import Fit, Response, Theta
from gpkit.model.spec import (
    DOMINANCE,
    GENETIC,
    MATERNAL,
    POLYGENIC,
    RESIDUAL,
    UNGENOTYPED,
    UNKNOWN_PARENTS,
    Model,
)
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.relationships.forms import FORMS
from gpkit.relationships.stored import is_covariance
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log, muted, step
from gpkit.solvers import system, theta
from gpkit.solvers.fitting import Job, fit_all
from gpkit.solvers.system import Lookup, Method


@dataclass(frozen=True)
class Evaluator:
    model: Model
    relations: Relations
    population: Texts  # of each animal; '' without populations
    traits: list[Observations]  # all that any fit will draw on
    method: Method
    core_size: int = 0  # of the matrix-free solver, where that is the one to use
    seed: int = 1

    def jobs(self, traits: Sequence[Observations]) -> list[Job]:
        """The responses that are fitted together."""
        traits = list(map(self._adapted, traits))
        jobs = [[own] for own in traits]
        if self.model.by_population:
            jobs = [[own.within(level, self.population == level) for level in self.levels] for own in traits]
        elif self.model.gxe:
            jobs = [own.by_environment() for own in traits]
        return [[own for job in jobs for own in job]] if self.model.joint else list(jobs)

    @cached_property
    def levels(self) -> list[str]:
        return levels_of(self.population[: self.relations.covered(self.model)])[0].tolist()

    def _adapted(self, own: Observations) -> Observations:
        """The records that the model can use, with its groups of unknown parents as covariates."""
        if (beyond := own.animal >= self.relations.covered(self.model)).any():
            if beyond.all():
                raise InputError(f"no genotyped animal has a record of {own.trait}.")
            own = self._with_entries_fixed(own, beyond) if self.model.gxe else own.select(~beyond)
        # Last come the first groups, so that where one must be the reference, it is the oldest.
        shares, zeros = reversed(self._group_shares.items()), np.zeros(len(own), np.intp)
        groups = (Effect(UNKNOWN_PARENTS, texts([name]), zeros, share[own.animal]) for name, share in shares)
        return replace(own, fixed=(*own.fixed, *groups))

    def _with_entries_fixed(self, own: Observations, entries: Flags) -> Observations:
        """A trial's entries without genotypes, such as checks. The genotyped ones are the reference."""
        names, codes = levels_of(np.where(entries, self.relations.ids[own.animal], ""))
        effect = Effect(UNGENOTYPED, texts(["(genotyped)", *names]), codes + 1)
        return replace(own, fixed=(*own.fixed, effect))

    @cached_property
    def _group_shares(self) -> dict[str, Floats]:
        return self.relations.group_shares(self.model) if self.model.unknown_parents else {}

    def can_use(self, given: Given) -> bool:
        """Whether the values were meant for a model like this one."""
        jobs = self.jobs(self.traits)
        if not all(given.covers([own.name for own in job]) for job in jobs):
            return False
        return not self._theta_is_open or all(
            given.theta(job[0].name, kernel_name(self.model)) for job in jobs
        )

    def evaluate(
        self, traits: Sequence[Observations], given: Given | None = None, rough: bool = False
    ) -> Iterator[Evaluation]:
        """One for each relationship: an estimated theta gives each fit its own."""
        jobs, method = self.jobs(traits), replace(self.method, rough=rough)
        if not self._theta_is_open:
            yield self._fitted(jobs, self._settled, given, method)
            return
        for job in jobs:
            start, value = None, given and given.theta(job[0].name, kernel_name(self.model))
            if given and not value:
                raise InputError(f"{given.source} has no theta for {self.model.label}. Give --theta.")
            found, start = (Theta(value), None) if value else self._searched(job)
            yield self._fitted([job], self._prepared(found), given, replace(method, start=start))

    def method_at(self, evaluation: Evaluation, given: Given) -> Method:
        main = evaluation.terms.get(GENETIC)
        name, value = main.name if main else "", evaluation.theta.value if evaluation.theta else None

        @cache
        def scale(response: str, genotyped: bool) -> float:
            if genotyped:
                found = self.scale(evaluation, response)
            else:
                records = [own for job in self.jobs(self.traits) for own in job if own.name == response]
                animals = np.unique(records[0].animal[records[0].animal < evaluation.count])
                found = evaluation.terms[GENETIC].select(animals).scale() if len(animals) else np.nan
            if found > 0:
                log.info("The given variances of %s are converted to the scale of %s.", response, name)
            return found

        return replace(self.method, given=lambda components: given.values(components, name, value, scale))

    def scale(self, evaluation: Evaluation, response: str) -> float:
        """The main relationship's among the genotyped animals, in the response's population if any."""
        levels = [own for own in self.levels if self.model.by_population and response.endswith(f"@{own}")]
        population = self.population[: self.relations.genotyped]
        members = np.flatnonzero(population == levels[0]) if levels else np.arange(len(population))
        if len(members) < 2:
            return np.nan
        whole = None if self.model.named.on_pedigree else self.relations.whole_scale
        return whole or evaluation.terms[GENETIC].select(members).scale()

    def left_out(
        self, evaluation: Evaluation, traits: Sequence[Observations]
    ) -> Iterator[tuple[Target, Integers, Floats]]:
        """Recorded animals, and their values without their own records."""
        from gpkit.solvers.general.leave_one_out import left_out

        method, training = self.method_at(evaluation, stated(evaluation.fits)), evaluation.training
        if self.model.named.on_pedigree:
            training = self._training(_recorded(traits), evaluation.terms)
        for job in self.jobs(traits):
            if Target(job[0].trait, job[0].level) in evaluation.targets:
                for target, values in left_out(job, training, method).items():
                    yield target, training.animals[~np.isnan(values)], values[~np.isnan(values)]

    @property
    def _theta_is_open(self) -> bool:
        form = self.model.named.form
        return bool(form and FORMS[form].theta_for) and self.model.theta is None

    @cached_property
    def _measured(self) -> Measured:
        return self.relations.measured(self.model)

    @cached_property
    def _settled(self) -> Evaluation:
        """Kept, so that every fold shares its matrices."""
        form = self.model.named.form
        return self._prepared(
            Theta(self.model.theta or 1.0) if form and "theta" in FORMS[form].settings else None
        )

    def _prepared(self, found: Theta | None) -> Evaluation:
        """An evaluation that has no fits yet."""
        terms, kernel = self.relations.further_terms(self.model), None
        if self.model.named.form:
            relationship, kernel = self.relations.kernel(self._measured, found.value if found else None)
            terms = {GENETIC: relationship, **terms}
        else:
            terms = self.relations.main_term(self.model) | terms
        count = self.relations.covered(self.model)
        recorded = _recorded(self.traits)
        everybody = self.model.named.on_pedigree or self.core_size
        training = self._training(np.arange(count) if everybody else recorded[recorded < count], terms)
        return Evaluation([], terms, training, count, kernel, found)

    def _training(self, animals: Integers, terms: Terms) -> Training:
        """With their dams after them, in a model with a maternal effect."""
        transient = frozenset(
            [POLYGENIC] * (self.model.polygenic == "independent") + [DOMINANCE] * self.model.dominance
        )
        animals, dam = self._with_dams(animals), None
        if self.model.maternal:
            dam = positions(self._dams[animals].tolist(), animals.tolist())
        return Training(animals, {name: own.select(animals) for name, own in terms.items()}, transient, dam)

    def _with_dams(self, animals: Integers) -> Integers:
        return (
            np.append(animals, np.setdiff1d(self._dams[animals], [-1, *animals]))
            if self.model.maternal
            else animals
        )

    @cached_property
    def _dams(self) -> Integers:
        recorded = _recorded(self.traits)
        return self.relations.dams(self.model, recorded[recorded < self.relations.covered(self.model)])

    def _fitted(
        self, jobs: list[Job], prepared: Evaluation, given: Given | None, method: Method
    ) -> Evaluation:
        if given:
            maternal = [MATERNAL, f"{GENETIC}_{MATERNAL}"] * self.model.maternal
            method = replace(method, given=self.method_at(prepared, given).given)
            for own in (own for job in jobs for own in job if len(own)):
                others = [effect.name for effect in own.random] + ([] if own.known_errors else [RESIDUAL])
                given.refuse_other_terms(own.name, [*prepared.terms, *others, *maternal])
        fits = self._fit_all(jobs, prepared.training, method)
        return replace(prepared, fits=[self._with_groups(replace(fit, theta=prepared.theta)) for fit in fits])

    @cached_property
    def _fit_all(self) -> Callable[[Sequence[Job], Training, Method], list[Fit]]:
        if not self.core_size:
            return fit_all
        from gpkit.solvers.free.fitting import Gblup
        from gpkit.solvers.free.single_step import SingleStep

        recorded = np.sort(_recorded(self.traits))
        solver = SingleStep if self.model.named.on_pedigree else Gblup
        relationship, count = self._settled.terms[GENETIC], self._settled.count
        return solver(relationship, recorded[recorded < count], self.core_size, self.seed).fit_all

    def _with_groups(self, fit: Fit) -> Fit:
        """The groups of unknown parents count in the values, and not in their reliabilities."""
        for response in fit.responses if self.model.unknown_parents else ():
            added = sum(
                effect * self._group_shares[name] for name, effect in self._group_effects(response).items()
            )
            for target, values in fit.solved.items():
                if target.response == response.name and target.kind != MATERNAL:
                    values.gebv[0] += added
        return fit

    def _group_effects(self, response: Response) -> dict[str, float]:
        """A group without recorded descendants, such as the youngest, takes the effect of the one before."""
        fixed, effects, last = response.fixed, {}, 0.0
        places = {own.level: own.place for own in fixed.columns if own.term == UNKNOWN_PARENTS}
        unseen = [
            name for name, own in self._group_shares.items() if not own[response.observations.animal].any()
        ]
        for name in self._group_shares:
            if name not in unseen:
                last = float(fixed.estimates[places[name]]) if places[name] >= 0 else 0.0
            effects[name] = last
        if unseen:
            log.warning(
                "No record of %s tells of the unknown parents of %s. They count as the group before.",
                response.name, some(unseen),
            )  # fmt: skip
        return effects

    def _searched(self, job: Job) -> tuple[Theta, Lookup]:
        """Theta by REML, and the variances there."""
        form, recorded = FORMS[str(self.model.named.form)], _recorded(job)
        recorded = recorded[recorded < self.relations.genotyped]
        others = self._training(recorded, self.relations.further_terms(self.model))
        measured = self._measured.among(others.animals)
        typical = float(measured.values.mean()) or 1.0
        fits: dict[float, Fit] = {}

        def theta_at(narrowness: float) -> float:
            assert form.theta_for
            return float(f"{form.theta_for(typical / narrowness):.12g}")  # as the tables will hold it

        def minus2logl(narrowness: float) -> float:
            value = theta_at(narrowness)
            if not form.always_valid and not is_covariance(
                self._measured.related(value)[0].whole, KERNEL_ROUNDING
            ):
                return np.inf
            training = replace(
                others, terms={GENETIC: measured.related(value)[0], **others.terms}, matrices={}
            )
            method = replace(self.method, reliabilities=False, rough=True)
            if fits:
                nearest = min(fits, key=lambda own: abs(np.log(own / narrowness)))
                method = replace(method, start=_rescaled(fits[nearest], training))
            with muted():
                (fits[narrowness],) = fit_all([job], training, method)
            advance()
            log.debug("Theta %.6g: -2 log L %.4f", value, fits[narrowness].minus2logl)
            return fits[narrowness].minus2logl

        with step("Estimating theta") as advance:
            best = theta.best_narrowness(minus2logl, sum(map(len, job)) <= system.small(rough=True))
        if best not in fits:
            raise InputError(
                f"No theta makes the {self.model.label} kernel valid here. Use exponential instead."
            )
        limit = {theta.WIDEST: form.limit, theta.NARROWEST: "one of unrelated animals"}.get(best, "")
        found = stated([fits[best]])
        return Theta(theta_at(best), True, limit), lambda components: found.values(components, "", None)


def _recorded(traits: Sequence[Observations]) -> Integers:
    """In the order of their records, so that their matrix often needs no copy."""
    return np.array(list(dict.fromkeys(np.concatenate([own.animal for own in traits]).tolist())))


def _rescaled(fit: Fit, training: Training) -> Lookup:
    """A fit's variances under another theta, with about the same genetic variance among the records."""
    own = fit.variances
    genetic = np.array([component.term == GENETIC for component in own.components])
    ratio = np.nanmean(own.scales[genetic]) / training.terms[GENETIC].scale()
    values = dict(zip(own.components, own.estimates * np.where(genetic, ratio, 1), strict=True))
    return lambda components: np.array([values[component] for component in components])
