"""Approximate reliabilities of one trait, in each of its lines, for pedigrees too large to factorise.

Each animal's records count as information, in units of 1 / the genetic variance. Belief propagation
passes that along the pedigree, family by family; it is exact where the pedigree has no loops. For the
genotyped animals, the information that gives their pedigree reliabilities is then joined with Gw, and what
they gain by that flows back to their relatives.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpkit.model.predictor import Basis, Certainty, Inputs, Predictor, apply
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.ancestry import Ancestry
from gpkit.relationships.single_step import Core
from gpkit.runtime.budget import spans

SWEEPS = 5
MATCHING_SWEEPS = 12
LEAST_INFORMATION = 1e-3

Kept = TypeVar("Kept")
# GBLUP on Gw, with means, and a pseudo-record for each animal in the line that tells most of it. From each
# one's line and information and the lines' correlations, each line's reliabilities and what `predict` needs.
Genomics = Callable[[Core, Integers, Floats, Floats], list[tuple[Floats, Kept]]]


class Beliefs:
    """A family is the offspring of one pair, and an unknown parent has no variance."""

    def __init__(self, ancestry: Ancestry) -> None:
        parents, count = ancestry.pedigree.parents, len(ancestry)
        self.generations, self.mendelian = ancestry.pedigree.generations, ancestry.mendelian
        keys = np.where(parents.max(axis=1) < 0, -1, (parents[:, 0] + 1) * (count + 1) + parents[:, 1] + 1)
        self.families = []
        for span in self.generations:
            _, first, family = np.unique(keys[span], return_index=True, return_inverse=True)
            self.families.append((family, parents[span][first], np.zeros((len(first), 2))))
        self.from_offspring = np.zeros(count + 1)
        self.from_parents = np.append(1 / ancestry.diagonal, np.inf)

    def variances(self, information: Floats, sweeps: int = 1) -> Floats:
        """Each animal's error variance, after more sweeps up and down the generations."""
        own = np.append(information, 0)
        for _ in range(sweeps):
            for generation in (*reversed(range(len(self.generations))), *range(len(self.generations))):
                self._update(generation, own)
        return 1 / (own + self.from_offspring + self.from_parents)[:-1]

    def _update(self, generation: int, own: Floats) -> None:
        span, (family, parents, sent) = self.generations[generation], self.families[generation]
        below = own[span] + self.from_offspring[span]
        upward = below / (1 + self.mendelian[span] * below)  # about the parents' mean
        of_family = np.bincount(family, upward)
        quarters = 0.25 / (own[parents] + self.from_offspring[parents] + self.from_parents[parents] - sent)
        messages = 0.25 * of_family[:, None] / (1 + of_family[:, None] * quarters[:, ::-1])
        np.add.at(self.from_offspring, parents, messages - sent)
        sent[:] = messages
        of_mean = quarters.sum(axis=1)[family]
        self.from_parents[span] = 1 / (
            self.mendelian[span] + of_mean / (1 + of_mean * (of_family[family] - upward))
        )

    def matched(self, information: Floats, animals: Integers, variances: Floats) -> Floats:
        """The information, with as much more for these animals as gives them these error variances."""
        total = information.copy()
        for _ in range(MATCHING_SWEEPS):
            lacking = 1 / variances - 1 / self.variances(total)[animals]
            total[animals] = np.maximum(total[animals] + 0.7 * lacking, information[animals])
        return total


def approximated(
    ancestry: Ancestry, core: Core | None, information: Floats, correlations: Floats, genomic: Genomics[Kept]
) -> tuple[Floats, list[Kept]]:
    """Lines x animals, as the information is; and with a core, what `predict` needs for each line."""
    prior = Beliefs(ancestry).variances(np.zeros(len(ancestry)))
    beliefs = [Beliefs(ancestry) for _ in information]
    variances = np.array([own.variances(row, SWEEPS) for own, row in zip(beliefs, information, strict=True)])
    if not core:
        return np.clip(1 - variances / prior, 0, 1), []
    places = core.blended.places
    pruned, inner = ancestry.pruned(places)
    pseudo = np.array(
        [Beliefs(pruned).matched(np.zeros(len(pruned)), inner, own[places])[inner] for own in variances]
    )
    found = genomic(
        core, pseudo.argmax(axis=0), np.maximum(pseudo.max(axis=0), LEAST_INFORMATION), correlations
    )
    for row, (reliabilities, _) in enumerate(found):
        wanted = np.maximum(1 - reliabilities, 1e-6) * prior[places]
        variances[row] = beliefs[row].variances(beliefs[row].matched(information[row], places, wanted))
        variances[row, places] = wanted
    return np.clip(1 - variances / prior, 0, 1), [kept for _, kept in found]


def by_cholesky(
    core: Core, line: Integers, information: Floats, correlations: Floats
) -> list[tuple[Floats, Certainty]]:
    group = core.blended.genomic.coded.group
    covariance = core.matrix.copy()
    for span in spans(len(core), 256):
        covariance[span] *= correlations[line[span]][:, line]
    covariance[np.diag_indices(len(core))] += 1 / information
    whitening = dense.invert_lower(dense.cholesky(covariance))
    members = np.equal.outer(group, np.unique(group)).astype(float)
    means = np.linalg.qr(dense.lower_times(whitening, members))[0]
    fixed = dense.lower_times(whitening, means, transposed=True).T
    certainties = [
        Certainty(Basis.of(whitening, own, lower=True), np.ones(len(core)), (fixed * own).astype(np.float32))
        for own in correlations[:, line]
    ]
    return [(_reliabilities(core.matrix, own), own) for own in certainties]


def _reliabilities(g: Floats, certainty: Certainty) -> Floats:
    predictor = Predictor(Inputs.plain(np.arange(len(g))), np.zeros(len(g)), certainty)

    def of_band(span: slice) -> Floats:
        count = span.stop - span.start
        return apply([predictor], lambda _: g[span], lambda _: g.diagonal()[span], count).reliability[0]

    return np.concatenate([of_band(span) for span in spans(len(g), 1024)])
