"""Where REML starts, as entries of the matrices S."""

from collections.abc import Iterator

import numpy as np

from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats

FEW_RECORDS = 150  # with fewer records of a response, the likelihood often has several optima
RESTARTS = 8
PRIOR_ENTRIES = 20  # the weight of the typical covariance in the start of a pair of environments


def first_guess(model: MixedModel) -> Floats:
    """Equal shares of the variance, with correlations a little under those of the records."""
    count = sum(1 for term in model.terms if term.blocks)
    return np.concatenate([_correlations(model, term, count)[term.pairs] for term in model.terms]) / count


def _correlations(model: MixedModel, term: ScaledTerm, terms: int) -> Floats:
    """The correlations at which a term's S starts. Direct and maternal effects start unrelated."""
    if term.is_diagonal:
        return np.eye(len(term.rows))
    table = np.zeros((len(term.rows), model.individual.max() + 1))
    for _, part, loading in term.slots:
        table[part[loading != 0], model.individual[loading != 0]] = model.y[loading != 0, 0]
    lengths = np.maximum(np.linalg.norm(table, axis=1), 1e-300)
    correlations = 0.9 * (table @ table.T) / np.outer(lengths, lengths)
    np.fill_diagonal(correlations, 1)
    if term.effect and term.effect.term.classes not in (None, model.spec.population):
        correlations = _between_environments(table, terms)
    kinds = np.array([f"{row.effect} {row.function}" for row in term.rows])
    return correlations * np.equal.outer(kinds, kinds)


def _between_environments(table: Floats, terms: int) -> Floats:
    """The genetic correlations of environments, from the entries that each pair shares."""
    present = (table != 0).astype(float)
    apart = ~np.eye(len(table), dtype=bool)
    sums = table @ table.T
    counts = present @ present.T
    typical = (sums[apart].sum() + 0.2 * PRIOR_ENTRIES) / (counts[apart].sum() + PRIOR_ENTRIES)
    covariances = (sums + PRIOR_ENTRIES * typical) / (counts + PRIOR_ENTRIES)
    values, vectors = np.linalg.eigh(np.where(apart, np.clip(terms * covariances, -0.8, 0.8), 1))
    return vectors * np.maximum(values, 0.1) @ vectors.T


def restarts(model: MixedModel, cheap: bool) -> int:
    """The number of further starts, for a model with several covariances and few records."""
    few = cheap and min(len(response.records) for response in model.responses) < FEW_RECORDS
    intricate = len(model.related) > 1 or any(len(term.rows) > 1 for term in model.terms)
    return RESTARTS if few and intricate else 0


def random_starts(model: MixedModel, cheap: bool) -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    for _ in range(restarts(model, cheap)):
        parts = []
        for term in model.terms:
            shape = len(term.rows), 1
            root = np.zeros(shape) if term.is_residual else rng.standard_normal(shape)
            parts.append((root @ root.T + np.diag(rng.uniform(0.02, 1, len(root)) ** 2))[term.pairs])
        yield np.concatenate(parts)
