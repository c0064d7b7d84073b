"""One trait under BayesC or BayesR, by Gibbs sampling on the packed genotypes.

The values are posterior means. The PEV of an individual is the variance of its value over some draws of the
effects, and the .model keeps those draws. The genetic variance is the posterior mean of the variance among
the recorded individuals' values, within any groups, put on the scale of G.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.data.groups import NO_GROUP, group_means, membership
from gpkit.inference import chains
from gpkit.inference.chains import Posterior, Sampler
from gpkit.inference.estimation import Estimation
from gpkit.inference.gibbs import MOST_ABSORBED, Design
from gpkit.inference.parameters import Outcome
from gpkit.inference.task import Task
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.marker_blocks import ARRANGED_CALLS, MarkerBlocks
from gpkit.numerics.table_shape import SWEPT_MARKERS
from gpkit.prediction.missing_genes import uncalled_share
from gpkit.prediction.predictor import Basis, Link, PevFactor, reliability
from gpkit.prediction.targets import Sum
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.budget import current, in_parallel, serial_libraries, spans
from gpkit.runtime.costs import DENSE_PRODUCTS, Cost
from gpkit.runtime.progress import step
from gpkit.solvers.dense import with_predictors
from gpkit.solvers.results import Results, log_fit, scales_of, user_coding
from gpkit.solvers.solution import Contrasts, MarkerPosterior, MeanCovariances, Solution, Solved

NAME = "marker space, Gibbs sampling"
BAND = 2048  # the individuals whose values in all draws are made at once
GROUPS_AT_ONCE = 64
# The rates of one core, for the plan.
BYTE_RATE, MARKER_RATE, SWEEP_SECONDS = 1e10, 1e7, 2e-4
USUAL_SWEEPS = 300
TRACE_BYTES = 12e6  # of a chain of some thousand sweeps, with its copies


def cost(model: MixedModel, task: Task) -> Cost:
    (term,) = model.related
    if not (genomic := term.random_effect.relationship.features):
        return Cost(obstacle="needs the genotypes themselves")
    markers, recorded = genomic.feature_count, len(term.random_effect.training)
    blocks, threads = MarkerBlocks.size(genomic.coded, recorded), current().threads
    absorbed = min(model.fixed.shape[1], MOST_ABSORBED)
    sweeps = task.chains * max(chains.fewest_sweeps(recorded, markers, task.reliabilities), USUAL_SWEEPS)
    seconds = sweeps * (blocks / BYTE_RATE + markers / MARKER_RATE + SWEEP_SECONDS)
    seconds += recorded * markers * SWEPT_MARKERS / DENSE_PRODUCTS
    draws = chains.most_draws(markers) * task.reliabilities
    selected = genomic.coded.calls.packed.nbytes * recorded / len(genomic)
    design = blocks + selected + 4 * markers * (SWEPT_MARKERS + absorbed) + 32 * absorbed * model.size
    histories = task.chains * (130 * (3 * markers + 2 * model.size) + TRACE_BYTES)
    band = min(BAND, len(genomic))
    arranging = min(2 * ARRANGED_CALLS, 32 * recorded * markers)
    of_band = MarkerBlocks.size(genomic.coded, band) + 16 * draws * band
    passing = max(4 * SWEPT_MARKERS * recorded, arranging, of_band)
    kept = model.alike * 4 * draws * markers
    memory = design + histories + threads * passing + kept + 4 * draws * (markers + len(genomic))
    return Cost(memory, task.rounds * seconds, kept=kept)


def solve(original: MixedModel, task: Task) -> Solution:
    with serial_libraries():  # BLAS rounds otherwise on more threads, and chains would drift apart
        model = original.on_training_levels().normalised(lambda term: term.random_effect.among_training)
        given = Estimation(model, task).taken()
        log_fit(model, NAME)
        posterior = _sampler(original, model, task, given).posterior(task.chains, task.sweeps, task.seed)
        results = PosteriorResults.of(original, model, posterior, given)
        solution = with_predictors(
            results, replace(task, groups=None), results.pev, np.copy, results.explained
        )
        solution = replace(solution, sampling=results.sampling)
        return _with_individuals(solution, results, task.groups) if task.reliabilities else solution


def _sampled_order(model: MixedModel) -> list[ScaledTerm]:
    """The terms as a chain has them: the markers' first, and the residual last."""
    return sorted(model.terms, key=lambda term: term.relationship is None)


def _sampler(original: MixedModel, model: MixedModel, task: Task, given: Outcome | None) -> Sampler:
    term, *others, _ = order = _sampled_order(model)
    effect, recorded = term.random_effect, np.unique(term.presence.indices)

    def design() -> Design:
        blocks = _blocks(_genotypes(term), effect.training[recorded])
        return Design(model.fixed, blocks, term.incidence[:, recorded], [other.incidence for other in others])

    matrices = dict(model.matrices(given.solved_at if given else np.full(len(model.components), np.nan)))
    return Sampler(
        model.once("design of the sampler", design),
        model.y[:, 0].astype(np.float32).astype(float),  # rounded, so that any unit gives the same chains
        np.array(model.spec.mixture, float),
        np.array([matrices[each].item() for each in order]),
        _genetic_variance(original, effect.training[recorded], task.groups),
        user_coding(model),
        task.reliabilities,
    )


def _genotypes(term: ScaledTerm) -> Genomic:
    genomic = term.random_effect.relationship.features
    assert genomic
    return genomic


def _blocks(genomic: Genomic, individuals: Integers) -> MarkerBlocks:
    """The features F of these individuals."""
    return MarkerBlocks.of(genomic.coded, individuals, genomic.divisor**-0.5)


def _genetic_variance(
    model: MixedModel, recorded: Integers, groups: Integers | None
) -> Callable[[Floats], float]:
    """A function from these individuals' values to the variance that, times G, expects their spread."""
    place = model.random.index(model.related[0])
    if groups is not None and (scale := scales_of(model, groups)[place]) > 0:
        grouped = np.flatnonzero(groups[recorded] != NO_GROUP)
        group = np.unique(groups[recorded][grouped], return_inverse=True)[1]
        divisor = scale * (len(grouped) - group.max() - 1)
        return lambda values: np.square(values[grouped] - group_means(values[grouped], group)).sum() / divisor
    divisor = max(scales_of(model)[place], 1e-12)
    return lambda values: values.var() / divisor


@dataclass(frozen=True)
class PosteriorResults(Results):
    """Results whose effects are posterior means, and do not follow from P y."""

    posterior: Posterior

    @classmethod
    def of(
        cls, original: MixedModel, model: MixedModel, posterior: Posterior, given: Outcome | None
    ) -> "PosteriorResults":
        order = _sampled_order(model)
        variances = posterior.variances[:, [order.index(term) for term in model.terms if term.blocks]]
        means, covariance = variances.mean(axis=0), np.atleast_2d(np.cov(variances.T))
        estimated = Outcome(
            means, means, means, covariance, np.zeros(len(means), bool), posterior.agreement.sweeps
        )
        in_features = (replace(term, in_features=term.relationship is not None) for term in model.random)
        return cls(
            original,
            model,
            replace(model, random=tuple(in_features)),
            given or estimated,
            np.nan,
            posterior.residuals[:, None] / posterior.variances[:, -1].mean(),
            None,
            posterior.coefficients,
            np.sqrt(posterior.fixed.variance),
            NAME,
            posterior,
        )

    @cached_property
    def weights(self) -> dict[str, Floats]:
        """Each term's effects over its variance, which is what Z'P y is for a BLUP."""
        means = [self.posterior.effects, *(other.mean for other in self.posterior.others)]
        variances = dict(self.model.matrices(self.outcome.estimates))
        pairs = zip(_sampled_order(self.model), means, strict=False)
        return {term.name: mean[None] / np.maximum(variances[term], 1e-300) for term, mean in pairs}

    @property
    def term(self) -> ScaledTerm:
        """The markers' term."""
        return self.model.related[0]

    @property
    def unit(self) -> float:
        """The user's unit for one of the sampler's, in the effects of the features."""
        return float(self.term.transform.item())

    def explained(self, term: ScaledTerm, weights: Floats) -> Floats:
        """An independent term's variance, less the posterior variances of its effects."""
        variance = dict(self.model.matrices(self.outcome.estimates))[term]
        moments = self.posterior.others[_sampled_order(self.model).index(term) - 1]
        return np.square(weights) * (variance - moments.variance)

    def pev(self, total: Sum) -> PevFactor:
        """The PEV factor, whose basis is the draws' deviations from the posterior mean."""
        draws = self.posterior.draws
        scale = np.full(len(draws), self.term.norm / np.sqrt(len(draws)))
        basis = Basis((draws - self.posterior.effects.astype(np.float32),))
        return PevFactor(
            (Link(self.term.name),), basis, scale, np.zeros((0, draws.shape[1]), np.float32), None, True
        )

    @property
    def sampling(self) -> dict[str, object]:
        """The summary of the chains, in the user's units."""
        agreement, shares = self.posterior.agreement, self.posterior.shares
        return {
            "chains": agreement.chains,
            "sweeps": agreement.sweeps,
            "burn_in": agreement.burn_in,
            "monte_carlo_error": self.unit * agreement.error * agreement.deviation,
            "monte_carlo_share": agreement.error,
            "r_hat": agreement.r_hat,
            "draws": len(self.posterior.draws),
            "class_shares": shares.tolist(),
        }


def _with_individuals(solution: Solution, results: PosteriorResults, groups: Integers | None) -> Solution:
    """The solution with every individual's values. The draws are mostly zeros, which makes this quick."""
    posterior, term, unit = results.posterior, results.term, results.unit
    genomic, (target, *_) = _genotypes(term), solution.targets
    means, deviations = np.empty(len(genomic)), np.empty((len(posterior.draws), len(genomic)), np.float32)

    def of_band(band: slice) -> None:
        blocks = _blocks(genomic, np.arange(band.start, band.stop))
        deviations[:, band] = unit * blocks.values(posterior.draws) - means[band]

    with step("Reliabilities"):
        means[:] = genomic.feature_values(unit * posterior.effects[:, None])[:, 0]
        in_parallel(of_band, spans(len(genomic), BAND))
    predictor = replace(solution.predictors[target], effect_squares=posterior.squares.astype(float))
    genetic = predictor.unit**2 * predictor.variances[term.name]
    variance = genetic * genomic.diagonal()
    pev = np.einsum("di,di->i", deviations, deviations, dtype=float) / len(deviations)
    pev += variance * uncalled_share(genomic, posterior.squares)
    solved = {target: Solved({term.name: means}, reliability(variance - pev, variance), variance)}
    for total in solution.targets[1:]:
        values = {term.name: means}
        for other in results.model.random:
            if (
                other is not term
                and (weights := solution.predictors[total].weights.get(other.name)) is not None
            ):
                values[other.name] = np.zeros(len(other.random_effect.relationship))
                values[other.name][other.random_effect.training] = weights
        solved[total] = Solved(values, None, None)
    within = {} if groups is None else {target: _with_group_means(genomic, genetic, deviations, groups)}
    recorded = term.random_effect.training[np.unique(term.presence.indices)]
    markers = MarkerPosterior(
        genomic, recorded, posterior.inclusion, posterior.squares, _marker_weights(posterior), posterior.draws
    )
    predictors = {**solution.predictors, target: predictor}
    return replace(
        solution, predictors=predictors, solved=solved, mean_covariances=Contrasts(within), markers=markers
    )


def _marker_weights(posterior: Posterior) -> Floats:
    """The markers' weights: each effect's mean square. Those below their sampling variance get one mean.

    Their differences follow the noise in the records, and REML on the same records would take that for merit.
    """
    squares = posterior.squares
    small = squares < posterior.sampling_variances
    return np.where(small, squares[small].sum() / max(small.sum(), 1), squares)


def _with_group_means(
    genomic: Genomic, genetic: float, deviations: Floats, groups: Integers
) -> MeanCovariances:
    """The covariances of the true values, and of the predictions, with their groups' means.

    The covariance of the predictions is that of the true values, less that over the draws.
    """
    true, predicted = np.full((2, len(groups)), np.nan)
    groups = groups[: len(genomic)]
    for span in spans(groups.max() + 1, GROUPS_AT_ONCE):
        members = np.flatnonzero((groups >= span.start) & (groups < span.stop))
        averages = membership(members, groups[members], len(genomic), span)
        averages /= np.maximum(averages.sum(axis=0), 1)
        cells = members, groups[members] - span.start
        true[members] = genetic * genomic.times(averages)[cells]
        errors = deviations.T @ (deviations @ averages.astype(np.float32)) / len(deviations)
        predicted[members] = true[members] - errors[cells]
    return MeanCovariances(true, predicted)
