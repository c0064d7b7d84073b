"""The thetas of a model's relationships: from given variances, or by a search on the profile likelihood.

Traits are searched side by side, so that those which ask for the same theta share its K and, if they have
the same records, its eigendecomposition. No trait's search looks at the likelihood of another.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpkit.evaluation.evaluation import stated
from gpkit.inference import theta
from gpkit.inference.task import Lookup, Task
from gpkit.model.assembly import among_training
from gpkit.model.effects import RandomEffect
from gpkit.model.given import Given
from gpkit.model.mixed_model import MixedModel, with_relationships
from gpkit.model.observations import Observations
from gpkit.model.spec import RESIDUAL
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import Theta, ThetaSearch
from gpkit.runtime.costs import Cost
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log, muted, step
from gpkit.solvers.choice import jobs_of, solve
from gpkit.solvers.solution import Solution

FITS_IN_A_SEARCH = 7  # a search takes the time of this many ordinary fits
SWEEPS = 6  # the most rounds over several thetas
SETTLED = 0.01  # a round that lowers -2 log L by less is the last
MOST_SEARCHED = 10_000  # Where more individuals have records, theta is estimated on so many of them.
LEAST_RESIDUAL = 0.1  # A fit with a smaller share of residual variance gets a wider kernel.
FEWEST_SHARING = 4  # The searches of at least so many traits with the same records keep to one lattice.


class Found(NamedTuple):
    thetas: dict[str, Theta]  # by term
    start: Lookup | None = None  # the variances that the search has found there


def given_thetas(model: MixedModel, given: Given) -> Found:
    thetas = {}
    for term in _lacking(model):
        if not (value := given.theta(term)):
            raise InputError(f"{given.source} has no theta for {model.spec.label}. Give --theta.")
        thetas[term.name] = Theta(value)
    return Found(thetas)


def at_thetas(models: Sequence[MixedModel], thetas: Mapping[str, float]) -> list[MixedModel]:
    """Models with the same kernels, at these thetas."""
    kernels = {term.name: term.random_effect.relationship for term in _lacking(models[0])}
    return with_relationships(models, {name: kernels[name].at(value) for name, value in thetas.items()})


def _lacking(model: MixedModel) -> list[ScaledTerm]:
    return [term for term in model.random if term.random_effect.relationship.lacks_theta]


class _Group(NamedTuple):
    """Models that are searched side by side, among their kernels' training levels."""

    places: list[int]
    models: list[MixedModel]
    is_drawn: bool  # whether they have only a draw of the records


@dataclass(frozen=True)
class ThetaSearches:
    """The searches of all the models that `build` has made of the `traits`."""

    models: Sequence[MixedModel]
    traits: Sequence[Observations]
    build: Callable[[list[Observations]], list[MixedModel]]
    seed: int

    def found(self, task: Task) -> list[Found]:
        found, task = [Found({}) for _ in self.models], _searching(task)
        for places, models, is_drawn in self._groups():
            for place, result in zip(places, _searched(models, task), strict=True):
                found[place] = Found(result.thetas) if is_drawn else result
        return found

    def cost(self, task: Task) -> Cost:
        total = Cost()
        for group in self._groups():
            for job in jobs_of(group.models, _searching(task)):
                total = total.then(job.plan.cost)
        return replace(total, seconds=task.rounds * total.seconds)

    def _groups(self) -> Iterator[_Group]:
        groups: dict[object, list[int]] = {}
        for place, model in enumerate(self.models):
            if effects := tuple(term.random_effect for term in _lacking(model)):
                alike = id(model.shared) if _are_large(effects) else None
                groups.setdefault((effects, alike), []).append(place)
        for places in groups.values():
            models = [self.models[place] for place in places]
            effects = tuple(term.random_effect for term in _lacking(models[0]))
            drawn = None
            if _are_large(effects):
                drawn = self._drawn(models)
                models = drawn or models
                effects = tuple(
                    replace(term.random_effect, training=_used(term), shared={})
                    for term in _lacking(models[0])
                )
            yield _Group(places, among_training(models, effects), bool(drawn))

    def _drawn(self, models: list[MixedModel]) -> list[MixedModel] | None:
        """Alike models on a draw of their individuals, unless all of those are searched."""
        terms = _lacking(models[0])
        effect, used = terms[0].random_effect, _used(terms[0])
        if len(used) <= MOST_SEARCHED or not all(
            term.random_effect.relationship.valid_at_any_theta for term in terms
        ):
            return None
        by_id = used[np.argsort(effect.labels[used])]  # so that the order of no file counts
        left_out = np.random.default_rng(self.seed).permutation(by_id)[MOST_SEARCHED:]
        names = [name for model in models for name in model.traits]
        log.info(
            "The theta of %s is estimated on %s of the %s individuals with records, drawn by --seed. "
            "The fit itself uses all.",
            some(names), f"{MOST_SEARCHED:,}", f"{len(used):,}",
        )  # fmt: skip
        traits = [trait for trait in self.traits if trait.trait in names]
        with muted():
            return self.build(
                [one.select(~np.isin(effect.levels[0][0][one.rows], left_out)) for one in traits]
            )


def _are_large(effects: Sequence[RandomEffect]) -> bool:
    return any(len(effect.training) > MOST_SEARCHED for effect in effects)


def _used(term: ScaledTerm) -> Integers:
    """The training levels that this model's records have."""
    training = term.random_effect.training
    return training[np.isin(training, term.presence.indices)]


def _searching(task: Task) -> Task:
    return replace(task, reliabilities=False, rough=True, for_fold=False, rounds=FITS_IN_A_SEARCH)


def _searched(models: list[MixedModel], task: Task) -> list[Found]:
    """Each model's best thetas. Several are searched one at a time, until the likelihood settles."""
    searches = {term.name: term.random_effect.relationship.theta_search() for term in _lacking(models[0])}
    if len(searches) == 1:
        ((name, search),) = searches.items()
        bests = _best_of_each(models, name, search, {}, task)
        return [Found({name: found}, _rescaled(best)) for found, best in bests]
    results = []
    for model in models:
        thetas = {name: Theta(search.theta_at(theta.WIDEST)) for name, search in searches.items()}
        before = np.inf
        for _ in range(SWEEPS):
            for name, search in searches.items():
                others = {other: found.value for other, found in thetas.items()}
                ((thetas[name], best),) = _best_of_each([model], name, search, others, task)
            if before - best.minus2logl < SETTLED:
                break
            before = best.minus2logl
        results.append(Found(thetas, _rescaled(best)))
    return results


class _Wanted(Exception):
    """A search has come to a narrowness at which its model has not been fitted yet."""


class _Profile:
    """One model's fits so far, by their narrowness. An invalid kernel has None."""

    def __init__(self, model: MixedModel, cheap: bool, shared: bool) -> None:
        self.model, self.cheap, self.shared = model, cheap, shared
        self.fits: dict[float, Solution | None] = {}

    def best(self) -> float:
        """The result of the search, which starts again on every call. Raises _Wanted."""
        likeliest = self.likeliest()
        tried = min(self.fits, key=self._minus2logl)  # The likeliest may lie between the points.
        if (fit := self.fits[tried]) and _lacks_residual(fit):
            return theta.widest_plausible(self._minus2logl, tried)
        return likeliest

    def likeliest(self) -> float:
        return theta.best_narrowness(self._minus2logl, self.cheap, self.shared)

    def wanted(self) -> float | None:
        try:
            self.best()
        except _Wanted as wanted:
            return float(wanted.args[0])
        return None

    def depth(self, narrowness: float) -> int:
        """A point's depth in the search: 0 on the grid, and else its turn in the refinement."""
        return 0 if narrowness in theta.GRID else 1 + sum(point not in theta.GRID for point in self.fits)

    def nearest(self, narrowness: float) -> Solution | None:
        tried = (point for point, fit in self.fits.items() if fit)
        return self.fits.get(min(tried, key=lambda point: abs(np.log(point / narrowness)), default=np.nan))

    def _minus2logl(self, narrowness: float) -> float:
        if narrowness not in self.fits:
            raise _Wanted(narrowness)
        fit = self.fits[narrowness]
        return fit.minus2logl if fit else np.inf


def _lacks_residual(fit: Solution) -> bool:
    """Whether a kernel has taken up nearly all of the residual variance, as a narrow one can.

    Each recorded individual's value would then be its record, with a reliability of 1.
    """
    names = [response.name for response in fit.responses if not fit.variances.known.get(response.name)]
    return any(fit.variances.share(name, [RESIDUAL]).value < LEAST_RESIDUAL for name in names)


def _best_of_each(
    models: list[MixedModel], name: str, search: ThetaSearch, thetas: dict[str, float], task: Task
) -> list[tuple[Theta, Solution]]:
    """For each model, the theta of one term that fits best at the other thetas, and the fit nearest to it."""
    profiles = [
        _Profile(model, task.is_cheap(model.size), min(model.alike, len(models)) >= FEWEST_SHARING)
        for model in models
    ]
    wanted = {profile: profile.wanted() for profile in profiles}
    with step("Estimating theta") as advance:
        while points := [(profile.depth(point), point) for profile, point in wanted.items() if point]:
            # The grid goes first, and then the search that has come least far, so that searches meet.
            point = min(points)[-1]
            waiting = [profile for profile in profiles if wanted[profile] == point]
            value = search.theta_at(point)
            if search.is_valid(value):
                _add_fits(waiting, point, thetas | {name: value}, task)
            for profile in waiting:
                profile.fits.setdefault(point, None)
                wanted[profile] = profile.wanted()
            advance()
    limits = {theta.WIDEST: search.widest, theta.NARROWEST: "one of unrelated individuals"}
    results = []
    for profile in profiles:
        best = profile.best()
        fit, value = profile.nearest(best), search.theta_at(best)
        if not fit or not (profile.fits[best] if best in profile.fits else search.is_valid(value)):
            label = profile.model.spec.label
            raise InputError(f"No theta makes the {label} kernel valid here. Use exponential instead.")
        if best != profile.likeliest():
            log.info(
                "At its likeliest theta, the kernel of %s would leave almost no residual variance. "
                "The widest theta that fits about as well is taken.",
                profile.model.title,
            )
        results.append((Theta(value, True, limits.get(best, "")), fit))
    return results


def _add_fits(profiles: list[_Profile], narrowness: float, thetas: dict[str, float], task: Task) -> None:
    models = at_thetas([profile.model for profile in profiles], thetas)
    for number, (profile, job) in enumerate(zip(profiles, jobs_of(models, task), strict=True)):
        nearest = profile.nearest(narrowness)
        with muted():
            fit = solve(job._replace(task=replace(job.task, start=_rescaled(nearest) if nearest else None)))
        profile.fits[narrowness] = replace(fit, predictors={}, projection=None)
        log.debug("%s, thetas %s: -2 log L %.4f", job.model.title, thetas, fit.minus2logl)
        if not any(later.shared is job.model.shared for later in models[number + 1 :]):
            job.model.shared.clear()


def _rescaled(solution: Solution) -> Lookup:
    """A solution's variances for another theta, which keep each term's variance among the records."""
    variances = solution.variances
    given = stated([solution])

    def lookup(term: ScaledTerm) -> Floats:
        if not term.effect or not term.effect.relationship.theta:
            return given.values(term)
        before = np.nanmean(
            variances.scales[[component.term == term.name for component in variances.components]]
        )
        return given.values(term) * before / term.effect.scale(term.effect.training)

    return lookup
