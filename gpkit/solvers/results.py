"""The conversion of any solver's results at the final variances to a Solution in the user's units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from gpkit.inference.parameters import Outcome
from gpkit.model.design import Matrix
from gpkit.model.effects import RandomEffect
from gpkit.model.mixed_model import MixedModel, Response
from gpkit.model.spec import SOCIAL
from gpkit.model.terms import ScaledTerm
from gpkit.model.variances import Social, Variances
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.covariances import pair_sums
from gpkit.prediction.targets import Sum, sums_of
from gpkit.relationships.group_scale import squares_within
from gpkit.runtime.progress import log
from gpkit.solvers.record_effects import record_effects
from gpkit.solvers.solution import Fitted, FixedEffects, RandomEffects, Solution, Solved

# A function for the variances of the predictions of `weights` @ a term's effects: rows of weights x levels.
Explained = Callable[[ScaledTerm, Floats], Floats]


def log_fit(model: MixedModel, method: str) -> None:
    """Say in the log that a solver starts on the model."""
    log.info("Fitting %s: %s records in %s", model.title, f"{model.size:,}", method)


def user_coding(model: MixedModel) -> Matrix:
    """The matrix that takes the solver's fixed effects to the user's treatment coding."""
    return sparse.block_diag([block.design.transform for block in model.blocks], "csr")


@dataclass(frozen=True)
class Results:
    """What a solver has found at the final variances, in its own units."""

    original: MixedModel  # before it was put on training levels
    model: MixedModel  # normalised, and not compressed
    space: MixedModel  # the model whose rows `projected` has
    outcome: Outcome
    minus2logl: float
    projected: Floats  # P y, as one column
    traces: Floats | None  # tr(P dV/d(variance))
    coefficients: Floats
    errors: Floats  # of the coefficients in the user's coding
    solver: str

    @cached_property
    def sums(self) -> list[Sum]:
        sums, spec = list(sums_of(self.model, self.outcome.estimates)), self.model.spec
        return [*sums, *pair_sums(sums, spec.by_population)] if spec.with_pairs else sums

    @property
    def inherited_sums(self) -> list[Sum]:
        """The sums that get reliabilities: all that have a term, except the totals."""
        return [total for total in self.sums if total.target.kind != "total" and total.parts]

    @cached_property
    def weights(self) -> dict[str, Floats]:
        """For each term Z'P y, as rows of S x levels or features. Its BLUP is S times this times K."""
        sums = ((term, term.sums(self.projected)[:, :, 0]) for term in self.space.random)
        return {term.name: table if term.reach is None else table @ term.reach for term, table in sums}

    @cached_property
    def related(self) -> Callable[[ScaledTerm], Floats]:
        """A cached function from a term to its K Z'P y."""
        weights = self.weights

        @cache
        def related(term: ScaledTerm) -> Floats:
            table = weights[term.name]
            return term.relationship.times(np.ascontiguousarray(table.T)).T if term.relationship else table

        return related

    def solved(self, total: Sum, reliability: Floats | None) -> Solved:
        """A target's values for all levels of a model that is on all its levels."""
        values = {
            part.term.name: total.unit * part.covariances @ self.related(part.term) for part in total.parts
        }
        if reliability is None or len(total.parts) != 1:
            return Solved(values, None, None)
        (part,) = total.parts
        diagonal = part.term.relationship.diagonal() if part.term.relationship else np.ones(part.term.levels)
        share = part.variance / part.target_variance if part.variance > 0 else 0
        return Solved(
            values, np.minimum(share * reliability, 1), total.unit**2 * part.target_variance * diagonal
        )

    def solution(self, explained: Explained | None = None, with_effects: bool = True) -> Solution:
        """The Solution in the user's units. Its random effects have standard errors only by `explained`."""
        model, outcome, space = self.model, self.outcome, self.space
        ends, fixed, fitted = np.cumsum([block.design.rank for block in model.blocks]), {}, []
        for block, end in zip(model.blocks, ends, strict=True):
            columns = slice(end - block.design.rank, end)
            coefficients = block.least_squares + block.deviation * self.coefficients[columns]
            estimates, errors = block.design.transform @ coefficients, block.deviation * self.errors[columns]
            fixed[block.observations.name] = FixedEffects(block.design.columns, estimates, errors)
            fitted.append(block.design.matrix @ coefficients)
        every = np.concatenate(fitted)
        r = dict(space.matrices(outcome.solved_at))[space.residual]
        residuals = space.residual.incidence @ (r @ space.residual.sums(self.projected)[:, :, 0]).ravel()
        deviations = model.deviations[space.block]
        # The smoother's trace is n - tr(R P), and tr(V P) is the degrees of freedom.
        of_random = len(model.components) - len(model.residual.components)
        smoothed = np.nan if self.traces is None else outcome.solved_at[:of_random] @ self.traces[:of_random]
        return Solution(
            responses=tuple(
                Fitted(observations, every[records]) for observations, records in model.responses
            ),
            fixed=fixed,
            variances=self._variances(),
            minus2logl=self.minus2logl + sum(block.constant() for block in model.blocks),
            effective_parameters=model.fixed.shape[1] + smoothed,
            residual_squares=float(np.square(deviations * residuals).sum()),
            solver=self.solver,
            iterations=outcome.iterations,
            targets=tuple(total.target for total in self.sums),
            random=tuple(self._random_effects(explained)) if with_effects else (),
            record_effects=record_effects(self) if with_effects and model.spec.with_record_effects else {},
        )

    def _random_effects(self, explained: Explained | None) -> Iterator[RandomEffects]:
        """The effects of every term, unless they are the breeding values themselves."""
        for (term, s), original in zip(
            self.model.matrices(self.outcome.estimates), self.original.random, strict=False
        ):
            if not is_listed(self.model, term):
                continue
            estimates = term.transform @ s @ self.related(term)
            errors = np.full((len(s), term.levels), np.nan)
            if explained:
                prior = np.outer((term.transform @ s @ term.transform.T).diagonal(), term.k_diagonal())
                errors = np.sqrt(np.maximum(prior - explained(term, term.transform), 0)) * (prior > 0)
            counts = sum(
                np.bincount(
                    (part * original.levels + level)[loading != 0], minlength=len(s) * original.levels
                )
                for level, part, loading in original.slots
            )
            for index, (row, records) in enumerate(
                zip(term.rows, np.reshape(counts, (len(s), -1)), strict=True)
            ):
                levels = np.flatnonzero(records)
                places = (
                    levels
                    if term.slots[0].level is original.slots[0].level
                    else term.random_effect.places(levels)
                )
                yield RandomEffects(
                    *row.key,
                    term.name,
                    levels,
                    estimates[index, places],
                    errors[index, places],
                    records[levels],
                )

    def _variances(self) -> Variances:
        model, outcome = self.model, self.outcome
        units = block_diag(*(term.units for term in model.terms if term.blocks), np.zeros((0, 0)))
        units = units * np.array(model.informative)[:, None]  # a covariance that no records tell of is 0
        is_known = bool(model.spec.error_variance)
        return Variances(
            components=model.components,
            estimates=units @ outcome.estimates,
            covariance=units @ outcome.covariance @ units.T,
            scales=scales_of(self.original),
            boundary=outcome.boundary & np.array(model.informative, bool),
            weights={
                response.observations.name: np.concatenate([_shares(term, response) for term in model.terms])
                for response in model.responses
            },
            inherited=frozenset(term.name for term in model.inherited)
            if model.spec.on_ids and model.inherited
            else None,
            known={
                observations.name: float(np.mean(1 / observations.weights))
                for observations, _ in model.responses
                if is_known
            },
            structure=outcome.structure,
            identified=outcome.identified,
            social=next(
                (
                    Social(term.name, effect.term.effect_names[SOCIAL], effect.mates.mean)
                    for term in model.inherited
                    if (effect := term.random_effect).mates
                ),
                None,
            ),
            of_parents={
                term.name: (2 * max(shares)) ** 2
                for term in model.inherited
                if (shares := term.random_effect.term.levels[0].shares) and not model.spec.on_ids
            },
        )


def is_listed(model: MixedModel, term: ScaledTerm) -> bool:
    """Whether a term's effects have a table of their own, beside the breeding values."""
    return (
        bool(term.effect and term.effect.curve)
        or model.inherited != [term]
        or not term.effect
        or not term.effect.term.kinds
    )


def _cell_records(model: MixedModel, term: ScaledTerm) -> list[Integers]:
    """For each row of S, the records of its trait and class."""
    trait = np.array([block.observations.trait for block in model.blocks])[model.block]
    cells = [(row.trait, row.level) for row in term.rows]
    found = {
        cell: np.flatnonzero((term.slots[0].part == cells.index(cell)) & (trait == cell[0]))
        for cell in set(cells)
    }
    return [found[cell] for cell in cells]


def scales_of(model: MixedModel, groups: Integers | None = None) -> Floats:
    """For each variance and covariance, what a unit of it adds among the records, or within their groups."""

    def scales() -> Floats:
        of_terms = ((term, _row_scales(model, term, groups)) for term in model.terms)
        return np.concatenate([np.sqrt(np.outer(rows, rows))[term.pairs] for term, rows in of_terms])

    return model.once("scales" if groups is None else "scales within groups", scales)


def _row_scales(model: MixedModel, term: ScaledTerm, groups: Integers | None) -> Floats:
    """For each row of S, the variance among its records for each unit of its variance."""
    cells, found = _cell_records(model, term), dict[int, float]()
    weights = np.concatenate([block.observations.weights for block in model.blocks])
    rows = model.table_rows
    for records in cells:
        if id(records) in found:
            continue
        if not term.effect:
            found[id(records)] = float(np.mean(1 / weights[records]))
            continue
        levels = np.array([level[rows[records]] for level in term.effect.levels[0]])
        if groups is None:
            found[id(records)] = term.effect.scale(np.unique(levels[levels >= 0]))
        else:
            of_records = np.broadcast_to(groups[model.individual[records]], levels.shape)
            found[id(records)] = _scale_within(term.effect, levels.ravel(), of_records.ravel())
    return np.array([found[id(records)] for records in cells])


def _scale_within(effect: RandomEffect, levels: Integers, groups: Integers) -> float:
    """The mean square of a term's effects within groups, from each record's level and group."""
    known, count = (levels >= 0) & (groups >= 0), groups.max(initial=0) + 1
    levels, groups = np.divmod(np.unique(levels[known] * count + groups[known]), count)
    contrasts = len(levels) - len(np.unique(groups))
    if not contrasts:
        return 0.0
    distinct, place = np.unique(levels, return_inverse=True)
    return squares_within(effect.among(distinct), place, groups) / contrasts


def _shares(term: ScaledTerm, response: Response) -> Floats:
    """How often each of a term's variances and covariances enters the variance of a response's records.

    A direct and a maternal effect are each other's by half, so their covariance enters once (Willham 1972).
    """
    observations, records = response
    cells = [(row.trait, row.level) for row in term.rows]
    curve = term.effect.curve if term.effect else None
    part, columns = term.slots[0].part[records], {}
    if term.effect and term.effect.term.axes:  # not every environment has a field
        part = np.where(term.slots[0].loading[records] != 0, part, -1)
    for index, row in enumerate(term.rows):
        if row.trait == observations.trait and (inside := part == cells.index(cells[index])).any():
            columns[index] = inside * (
                curve.values[observations.rows, curve.names.index(row.function)] if curve else 1.0
            )
    products = np.zeros((len(cells),) * 2)
    if columns:
        table = np.array(list(columns.values()))
        products[np.ix_(list(columns), list(columns))] = table @ table.T / len(records)
    first, second = term.pairs
    twice = [
        a != b and term.rows[a].effect == term.rows[b].effect for a, b in zip(first, second, strict=True)
    ]
    shares = products[first, second] * (1 + np.array(twice, float))
    if not term.effect:
        return shares
    entering = _entering(term.effect, observations.rows)
    return shares * [
        entering[term.rows[a].effect, term.rows[b].effect] for a, b in zip(first, second, strict=True)
    ]


def _entering(effect: RandomEffect, rows: Integers) -> dict[tuple[str, ...], float]:
    """For each pair of a term's effects, how often their covariance enters the variance of these records.

    With m mates whose relatedness is r, the social variance enters m + m (m - 1) r times, and its covariance
    with the direct effect 2 m r times (Bergsma et al. 2008).
    """
    names, levels = effect.term.effect_names, effect.term.levels[0]
    count: float = len(effect.levels[0])
    if levels.shares:
        count = sum(
            share**2 * np.mean(level[rows] >= 0)
            for share, level in zip(levels.shares, effect.levels[0], strict=True)
        )
    entering = dict.fromkeys(product(names.values(), repeat=2), count)
    if effect.mates:
        m, r, social = effect.mates.counts(rows), effect.mates_relatedness, names[SOCIAL]
        entering |= {(name, social): (1 if kind else 2) * r * m.mean() for kind, name in names.items()}
        entering[social, social] = float(np.mean(m + m * (m - 1) * r))
    return entering
