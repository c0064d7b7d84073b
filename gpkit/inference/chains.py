"""Running several chains until they agree, and what they found together.

The chains advance in stages, each on a thread and with random numbers of its own, so the threads do not
matter. After a stage, the start of every chain is left out and the rest is cut in two. The spread of
those halves' means gives the Monte Carlo error and the split R-hat (Gelman et al. 2013).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpkit.inference.gibbs import Chain, Design
from gpkit.model.design import Matrix
from gpkit.numerics.arrays import Floats
from gpkit.runtime.budget import in_parallel
from gpkit.runtime.errors import ChainsDisagree
from gpkit.runtime.progress import step

LARGEST_ERROR = 0.1  # the values' Monte Carlo error, as a share of their posterior standard deviation
OF_SPREAD = 0.07  # The Monte Carlo error must also be below this share of the values' spread.
LEAST_ERROR = 0.03  # The limit that OF_SPREAD sets on the Monte Carlo error is never below this.
LARGEST_R_HAT = 1.1
BURN_INS = 0.25, 0.5  # the shares of a chain that may be left out, in the order in which they are tried
MONITORED = 200  # individuals
STAGE = 25  # the fewest sweeps between two checks
FEWEST_SWEEPS, SWEEPS_OF_SMALL_JOBS = 200, 1000
SMALL_JOB_CALLS = 2e10  # A chain reads so many calls, if that takes it no more sweeps than a small job's.
STARTS = 1000, 6000  # the chains start with between so many markers in the model
DRAW_ENTRIES, FEWEST_DRAWS, MOST_DRAWS = 2**25, 400, 4000


class Agreement(NamedTuple):
    """How well the chains agree."""

    chains: int
    sweeps: int  # of each chain, with those of its burn-in
    burn_in: int
    error: float  # the values' root mean square Monte Carlo error, over their posterior standard deviation
    deviation: float  # that standard deviation
    limit: float  # the largest error that is accepted
    r_hat: float  # the largest among the monitored values and the variances

    @property
    def is_enough(self) -> bool:
        return self.error <= self.limit and self.r_hat <= LARGEST_R_HAT


class Moments(NamedTuple):
    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class Posterior:
    """The posterior, in the solver's units."""

    effects: Floats
    inclusion: Floats
    squares: Floats  # the mean of each effect's square
    sampling_variances: Floats  # of each effect's least-squares estimate, if it were the only one
    draws: Floats  # some draws x markers, if they were asked for
    shares: Floats  # of the spike and the normals, as chains x classes
    variances: Floats  # draws x terms
    residuals: Floats
    coefficients: Floats
    fixed: Moments  # in the user's coding
    others: list[Moments]
    agreement: Agreement


@dataclass
class _History:
    """A chain's traces, with its sums and draws keyed by the sweep at which each starts."""

    chain: Chain
    trace: list[Floats] = field(default_factory=list)  # the variances and monitored values of every sweep
    shares: list[Floats] = field(default_factory=list)  # the classes' shares in every sweep
    sums: dict[int, list[Floats]] = field(default_factory=dict)  # over each stage
    draws: dict[int, Floats] = field(default_factory=dict)

    def forget(self, burn_in: int, stride: int = 1) -> None:
        self.sums = {start: sums for start, sums in self.sums.items() if start >= burn_in}
        self.draws = {at: draw for at, draw in self.draws.items() if at >= burn_in and at % stride == 0}


def fewest_sweeps(individuals: int, markers: int, with_draws: bool) -> int:
    """The fewest sweeps of a chain. A small job gets extra, cheap ones, which steady its reliabilities."""
    if not with_draws:
        return FEWEST_SWEEPS
    return int(np.clip(SMALL_JOB_CALLS / (individuals * markers), FEWEST_SWEEPS, SWEEPS_OF_SMALL_JOBS))


def most_draws(markers: int) -> int:
    return int(np.clip(DRAW_ENTRIES // markers, FEWEST_DRAWS, MOST_DRAWS))


@dataclass(frozen=True)
class Sampler:
    design: Design
    y: Floats
    multiples: Floats  # of the normals' variances
    known: Floats  # each term's variance, or NaN to sample it
    genetic_variance: Callable[[Floats], float]  # what is reported for a draw of the individuals' values
    coding: Matrix  # takes the fixed effects to the user's
    with_draws: bool

    def posterior(self, chains: int, limit: int, seed: int) -> Posterior:
        """The posterior once the chains agree. Raises ChainsDisagree if they do not after `limit` sweeps."""
        design = self.design
        # The threads share these, so they are made first.
        design.crossed, design.regression, design.other_products, design.transposed  # noqa: B018
        histories = [
            _History(
                Chain(design, self.y, self.multiples, self.known, expected, np.random.default_rng([seed, at]))
            )
            for at, expected in enumerate(np.geomspace(*STARTS, chains))
        ]
        fewest = min(fewest_sweeps(design.incidence.shape[1], design.blocks.markers, self.with_draws), limit)
        ends = [0]  # of the stages
        with step("Gibbs sampling") as advance:
            while True:
                ends.append(min(ends[-1] + max(STAGE, ends[-1] // 8), limit))
                burn_ins = [max(end for end in ends if end <= share * ends[-1]) for share in BURN_INS]
                self._run_stage(histories, burn_ins[0], ends[-1])
                advance()
                if ends[-1] < fewest:
                    continue
                for burn_in in burn_ins:
                    traces = np.array([history.trace[burn_in:] for history in histories])
                    if (agreement := _agreement(traces, len(self.known), burn_in)).is_enough:
                        return self._pooled(histories, traces, agreement)
                if ends[-1] == limit:
                    raise ChainsDisagree(
                        f"after {limit:,} sweeps, the chains have an R-hat of {agreement.r_hat:.2f}, and the "
                        f"values' Monte Carlo error is {agreement.error:.0%} of their standard error. "
                        f"The limits are {LARGEST_R_HAT} and {agreement.limit:.0%}"
                    )

    def _run_stage(self, histories: Sequence[_History], burn_in: int, end: int) -> None:
        markers, individuals = self.design.blocks.markers, self.design.incidence.shape[1]
        monitored = np.linspace(0, individuals - 1, min(individuals, MONITORED)).astype(int)
        stride = 1
        while len(histories) * (end - burn_in) > stride * most_draws(markers):
            stride *= 2

        def run(history: _History) -> None:
            chain = history.chain
            history.forget(burn_in, stride)
            sums = history.sums[chain.sweeps] = [np.zeros(len(part)) for part in self._summed(chain)]
            for at in range(chain.sweeps, end):
                chain.advance()
                for total, part in zip(sums, self._summed(chain), strict=True):
                    total += part
                genetic = self.genetic_variance(chain.values) if chain.is_free[0] else chain.variances[0]
                history.trace.append(
                    np.concatenate([[genetic], chain.variances[1:], chain.values[monitored]])
                )
                history.shares.append(chain.shares)
                if self.with_draws and at % stride == 0:
                    history.draws[at] = chain.effects.values[:markers].copy()

        in_parallel(run, histories)

    def _summed(self, chain: Chain) -> list[Floats]:
        """What is averaged over the sweeps, in the order in which `_pooled` takes it."""
        values, _, inclusion, squares = chain.effects
        with_variances = [self.coding @ chain.coefficients, *chain.others]
        means = [values, inclusion, squares, chain.residuals, chain.coefficients]
        return means + with_variances + list(map(np.square, with_variances))

    def _pooled(self, histories: Sequence[_History], traces: Floats, agreement: Agreement) -> Posterior:
        for history in histories:
            history.forget(agreement.burn_in)
        stages = [sums for history in histories for sums in history.sums.values()]
        count, markers = traces.shape[0] * traces.shape[1], self.design.blocks.markers
        means = [np.sum(parts, axis=0) / count for parts in zip(*stages, strict=True)]
        effects, inclusion, squares, residuals, coefficients, *rest = means
        pairs = zip(rest, rest[len(rest) // 2 :], strict=False)
        fixed, *others = (Moments(mean, np.maximum(square - mean**2, 0)) for mean, square in pairs)
        draws = np.empty((sum(len(history.draws) for history in histories), markers), np.float32)
        taken = (history.draws.pop(at) for history in histories for at in list(history.draws))
        for row, draw in zip(draws, taken, strict=True):
            row[:] = draw
        information = np.einsum("bjj->bj", self.design.crossed.products).ravel()[:markers].astype(float)
        return Posterior(
            effects[:markers],
            inclusion[:markers],
            squares[:markers],
            traces[:, :, len(self.known) - 1].mean() / np.maximum(information, 1e-30),
            draws,
            np.array([np.mean(history.shares[agreement.burn_in :], axis=0) for history in histories]),
            traces[:, :, : len(self.known)].reshape(count, -1),
            residuals,
            coefficients,
            fixed,
            others,
            agreement,
        )


def _agreement(traces: Floats, terms: int, burn_in: int) -> Agreement:
    """The chains' agreement: their split R-hat (Gelman and Rubin 1992) and Monte Carlo error.

    `traces` are chains x sweeps x quantities, of which the first are the variances of so many terms.
    """
    chains, kept, _ = traces.shape
    halves = traces[:, kept % 2 :].reshape(2 * chains, kept // 2, -1)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    within = halves.var(axis=1).mean(axis=0)
    varies = np.ptp(halves, axis=(0, 1)) > 0
    r_hat = np.sqrt(1 + between[varies] / np.maximum(within[varies], 1e-300)).max(initial=1)
    variance = max((within + between)[terms:].mean(), 1e-300)
    error = np.sqrt(between[terms:].mean() / len(halves) / variance)
    deviation, spread = float(np.sqrt(variance)), float(traces[:, :, terms:].mean(axis=(0, 1)).std())
    limit = min(max(OF_SPREAD * spread / deviation, LEAST_ERROR), LARGEST_ERROR)
    return Agreement(chains, burn_in + kept, burn_in, float(error), deviation, limit, float(r_hat))
