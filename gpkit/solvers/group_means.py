"""Each individual's covariances with the mean of its group, which its reliability within the group needs.

With u_i its true value, m the mean of its group's, and hats for their BLUPs,

    var(u_i - m) = var(u_i) - 2 cov(u_i, m) + var(m)

and the same holds with hats. With c = cov(y, m), cov(û_i, m̂) = cov(u_i, y) P c, which is the BLUP of u_i
from c in the place of the records. So each group takes one product with P, whichever the solver.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpkit.data.groups import NO_GROUP, membership
from gpkit.inference.task import Task
from gpkit.model.effects import RandomEffect
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats, Integers
from gpkit.prediction.base_contrast import BaseCovariances
from gpkit.prediction.targets import Sum, Target
from gpkit.runtime.budget import spans
from gpkit.runtime.costs import DENSE_PRODUCTS, ENTRIES, Cost
from gpkit.runtime.progress import step
from gpkit.solvers.results import Results
from gpkit.solvers.solution import Contrasts, MeanCovariances

BATCH_ENTRIES = 2**20  # the entries of the vectors that are multiplied at once
TABLES = 8  # the most tables of BATCH_ENTRIES that are in memory together


def group_cost(model: MixedModel, task: Task, seconds_of_a_product: float) -> Cost:
    """What `mean_covariances` takes, if a product of P with one vector takes this long."""
    if task.groups is None or not task.reliabilities or not model.inherited:
        return Cost()
    rows = max(len(term.rows) for term in model.inherited)
    targets = rows + (2 if model.spec.environment else 0)
    vectors, length = targets * (int(task.groups.max()) + 1), _length(model)
    seconds = seconds_of_a_product + TABLES * length / ENTRIES
    for term in model.inherited:
        relationship = term.random_effect.relationship
        width = relationship.features.feature_count if relationship.features else len(relationship)
        seconds += 0 if relationship.descent else 4 * len(relationship) * width / DENSE_PRODUCTS
    entries = min(vectors * length, max(BATCH_ENTRIES, targets * length))
    return Cost(8 * TABLES * entries, vectors * seconds)


def mean_covariances(results: Results, task: Task, project: Callable[[Floats], Floats]) -> Contrasts:
    """The covariances with the groups' means, for each target that has a reliability.

    `project` multiplies vectors on the rows of the space by P.
    """
    totals = results.inherited_sums
    if not task.reliabilities or not totals:
        return Contrasts()
    names = {part.term.name for total in totals for part in total.parts}
    terms = [
        _Term(in_space, term.slots[0].level is not original.slots[0].level)
        for original, term, in_space in zip(
            results.original.random, results.model.random, results.space.random, strict=True
        )
        if term.name in names
    ]
    within = {} if task.groups is None else _within_groups(results, terms, totals, task.groups, project)
    return Contrasts(within, _against_base(terms, totals, project))


def _within_groups(
    results: Results,
    terms: list["_Term"],
    totals: list[Sum],
    groups: Integers,
    project: Callable[[Floats], Floats],
) -> dict[Target, MeanCovariances]:
    for term in results.model.random:
        if (levels := term.random_effect.of_individuals) is not None:
            groups = np.where(levels < 0, NO_GROUP, groups)
    found = np.full((2, len(totals), len(groups)), np.nan)
    with step("Reliabilities within groups"):
        for span in spans(
            groups.max() + 1, max(BATCH_ENTRIES // _length(results.original) // len(totals), 1)
        ):
            members = np.flatnonzero((groups >= span.start) & (groups < span.stop))
            found[:, :, members] = _of_some_groups(terms, totals, members, groups[members], span, project)
    return {total.target: MeanCovariances(*total.unit**2 * found[:, row]) for row, total in enumerate(totals)}


def _against_base(
    terms: list["_Term"], totals: list[Sum], project: Callable[[Floats], Floats]
) -> dict[Target, BaseCovariances]:
    """The covariances with a base metafounder, which is like a group of one."""
    pedigrees = ((term, term.effect.relationship.descent) for term in terms)
    found = {}
    for term, pedigree in pedigrees:
        if not pedigree or (base := pedigree.base) is None:
            continue
        unit = np.equal.outer(np.arange(len(pedigree)), [base]).astype(float)
        related, scaled = pedigree.times(unit), term.scaled
        of_levels = term.with_levels(unit, related)[:, 0]
        for total in totals:
            for part in (part for part in total.parts if part.term.name == scaled.name):
                projected = project(scaled.incidence @ np.outer(part.covariances, of_levels).reshape(-1, 1))
                predicted = term.spread(np.tensordot(part.covariances, scaled.sums(projected), 1))
                weights = total.unit**2 * np.hstack([part.target_variance * unit, predicted])
                covariances = pedigree.times(weights).T
                of_individuals = np.pad(covariances, ((0, 0), (0, 1)))[:, term.effect.of_individuals]
                found[total.target] = BaseCovariances(
                    covariances[:, base], of_individuals, pedigree.through_genotyped(weights)
                )
    return found


def _length(model: MixedModel) -> int:
    """The length of the longest vector on the way to a product with P and back."""
    lengths = [model.size]
    for term in model.inherited:
        features = term.random_effect.relationship.features
        lengths += [len(term.rows) * term.levels, features.feature_count if features else 0]
    return max(lengths)


@dataclass(frozen=True)
class _Term:
    """A term as the solver has it, with the ways between its levels and all those of its relationship."""

    scaled: ScaledTerm
    on_training: bool  # its levels, before any compression, are the training levels alone

    @property
    def effect(self) -> RandomEffect:
        return self.scaled.random_effect

    def related(self, averages: Floats) -> Floats:
        """K @ averages. The last product is kept, since each further trait asks for the same."""
        before, product = self.effect.shared.get("group means", (None, None))
        if before is None or not np.array_equal(before, averages):
            product = self.effect.relationship.times(averages)
            self.effect.shared["group means"] = averages, product
        return product

    def with_levels(self, averages: Floats, related: Floats) -> Floats:
        """The relationships of the solver's levels with some `averages` of all levels, from K times those."""
        features = self.effect.relationship.features
        if self.scaled.in_features and features:
            related = features.feature_sums(averages)
        elif self.on_training:
            related = related[self.effect.training]
        return related if self.scaled.reach is None else self.scaled.reach @ related

    def of_all_levels(self, weights: Floats) -> Floats:
        """The values of all levels that these weights on the solver's levels give."""
        relationship = self.effect.relationship
        if self.scaled.in_features and (features := relationship.features):
            return features.feature_values(self.spread(weights))
        return relationship.times(self.spread(weights))

    def spread(self, weights: Floats) -> Floats:
        """Weights on the solver's levels, as weights on all levels or on the features."""
        if self.scaled.reach is not None:
            weights = self.scaled.reach.T @ weights
        if self.scaled.in_features or not self.on_training:
            return weights
        spread = np.zeros((len(self.effect.relationship), weights.shape[1]))
        spread[self.effect.training] = weights
        return spread


def _of_some_groups(
    terms: list[_Term],
    totals: list[Sum],
    members: Integers,
    groups: Integers,
    span: slice,
    project: Callable[[Floats], Floats],
) -> Floats:
    """The members' true and predicted covariances in the solver's units, as 2 x targets x members."""
    true, predicted = found = np.zeros((2, len(totals), len(members)))
    column, count = groups - span.start, span.stop - span.start
    right = np.zeros((terms[0].scaled.incidence.shape[0], len(totals) * count))
    ways = []
    for term in terms:
        covariances = np.zeros((len(term.scaled.rows), len(totals)))
        variances = np.zeros(len(totals))
        for row, total in enumerate(totals):
            for part in (part for part in total.parts if part.term.name == term.scaled.name):
                covariances[:, row], variances[row] = part.covariances, part.target_variance
        assert term.effect.of_individuals is not None
        levels, relationship = term.effect.of_individuals[members], term.effect.relationship
        averages = membership(levels, groups, len(relationship), span)
        averages /= np.maximum(averages.sum(axis=0), 1)
        related = term.related(averages)
        true += np.outer(variances, related[levels, column])
        effects = np.einsum("st,lg->sltg", covariances, term.with_levels(averages, related))
        right += term.scaled.incidence @ effects.reshape(-1, right.shape[1])
        ways.append((term, covariances, levels))
    projected = project(right)
    for term, covariances, levels in ways:
        sums = term.scaled.sums(projected).reshape(len(covariances), -1, len(totals), count)
        weights = np.einsum("st,sltg->ltg", covariances, sums).reshape(-1, right.shape[1])
        predicted += term.of_all_levels(weights).reshape(-1, len(totals), count)[levels, :, column].T
    return found
