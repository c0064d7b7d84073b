"""One model, ready to be fitted to any records of its animals. `fit` and `validate` both go through it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from gpkit.analysis.evaluation import Evaluation, stated
from gpkit.analysis.relations import KERNEL_ROUNDING, Measured, Relations, kernel_name
from gpkit.model.observations import Observations
from gpkit.model.predictor import Terms, Training
from gpkit.model.result import Fit, Theta
from gpkit.model.spec import GENETIC, POLYGENIC, RESIDUAL, Model
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Integers, Texts
from gpkit.relationships.forms import FORMS
from gpkit.relationships.stored import is_covariance
from gpkit.runtime.errors import InputError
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

    def jobs(self, traits: Sequence[Observations]) -> list[Job]:
        """The responses that are fitted together."""
        jobs = [[own] for own in traits]
        if self.model.by_population:
            jobs = [[own.within(level, self.population == level) for level in self.levels] for own in traits]
        return [[own for job in jobs for own in job]] if self.model.joint else list(jobs)

    @cached_property
    def levels(self) -> list[str]:
        return self.population[np.unique(self.relations.group, return_index=True)[1]].tolist()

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
        def scale(response: str) -> float:
            log.info("The given variances of %s are converted to the scale of %s.", response, name)
            return self.scale(evaluation, response)

        return replace(self.method, given=lambda components: given.values(components, name, value, scale))

    def scale(self, evaluation: Evaluation, response: str) -> float:
        """The main relationship's among the genotyped animals, in the response's population if any."""
        levels = [own for own in self.levels if self.model.by_population and response.endswith(f"@{own}")]
        members = np.flatnonzero(self.population == levels[0]) if levels else np.arange(len(self.population))
        return self.relations.whole_scale or evaluation.terms[GENETIC].select(members).scale()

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
        elif self.model.named.relationship:
            terms = {GENETIC: self.relations.genomic, **terms}
        animals = _recorded(self.traits)
        training = self._training(animals, {name: own.select(animals) for name, own in terms.items()})
        return Evaluation([], terms, training, len(self.population), kernel, found)

    def _training(self, animals: Integers, terms: Terms) -> Training:
        return Training(
            animals, terms, frozenset({POLYGENIC} if self.model.polygenic == "independent" else ())
        )

    def _fitted(
        self, jobs: list[Job], prepared: Evaluation, given: Given | None, method: Method
    ) -> Evaluation:
        if given:
            method = replace(method, given=self.method_at(prepared, given).given)
            for own in (own for job in jobs for own in job if len(own)):
                others = [effect.name for effect in own.random] + ([] if own.known_errors else [RESIDUAL])
                given.refuse_other_terms(own.name, [*prepared.terms, *others])
        fits = fit_all(jobs, prepared.training, method)
        return replace(prepared, fits=[replace(fit, theta=prepared.theta) for fit in fits])

    def _searched(self, job: Job) -> tuple[Theta, Lookup]:
        """Theta by REML, and the variances there."""
        form, animals = FORMS[str(self.model.named.form)], _recorded(job)
        measured = self._measured.among(animals)
        further = {
            name: own.select(animals) for name, own in self.relations.further_terms(self.model).items()
        }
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
            training = self._training(animals, {GENETIC: measured.related(value)[0], **further})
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
        return Theta(theta_at(best), True, limit), lambda components: found.values(
            components, "", None, float
        )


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
