"""One trait's plots in one trial, with the entries taken as unrelated, and the choice of its field model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpkit.inference.estimation import THREADED_ROWS
from gpkit.inference.plots import NUGGET, Plots, Variances, estimated, separable
from gpkit.model.design import as_dense
from gpkit.model.observations import Observations
from gpkit.model.scaling import Scaled, scaled
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.catalogue import FIELD_MODELS
from gpkit.relationships.fields import AR1, PARTS, STRIPS, SURFACE, Layout, Trend
from gpkit.runtime.budget import one_thread
from gpkit.runtime.errors import ConvergenceError
from gpkit.runtime.progress import muted

ENTRY = "genetic"
NO_TREND = FIELD_MODELS[0]
PARTS_OF = dict(zip(FIELD_MODELS, ((), STRIPS, (AR1,), (*STRIPS, AR1), (*STRIPS, *SURFACE)), strict=True))
LARGEST_WHOLE = 800  # plots; the models of a larger field are compared on its tiles
LARGEST_TILE = 400
FEWEST_CONTRASTS = 20  # a smaller trial cannot tell a trend from chance
CHOICE_TOLERANCE = 0.03  # the step at which a candidate's REML stops, in standard errors
MARGIN = 2  # the AIC by which a trend must win, since several models have a chance against none
FIRST_SHARE = 0.1  # the share of the variance at which a new part starts


class Choice(NamedTuple):
    """A trial's field model."""

    model: str
    variances: Variances
    aic: dict[str, float]  # of each model that was fitted, less that of the chosen one

    @property
    def trend_variance(self) -> float:
        return sum(self.variances.of_parts.get(part, 0) for part in PARTS)

    @property
    def trend(self) -> Trend:
        of_parts, total = self.variances.of_parts, self.trend_variance
        shares = {part: of_parts[part] / total for part in PARTS if of_parts.get(part)}
        return Trend(shares, self.variances.rho if AR1 in shares else ())


@dataclass(frozen=True, eq=False)
class Trial:
    observations: Observations
    factors: Mapping[str, Integers]  # for ENTRY and each random factor, every record's level or -1
    layout: Layout | None = None
    plot: Integers | None = None  # each record's place in the layout

    @cached_property
    def block(self) -> Scaled:
        """The records with a variance of 1, and without the least-squares fit of their fixed effects."""
        with muted():
            return scaled([self.observations], variances=2)[0]

    @cached_property
    def fixed(self) -> Floats:
        return as_dense(self.block.design.matrix)

    def plots(self, records: Integers, trends: Mapping[str, Trend]) -> Plots:
        """Some of the records, with a part for the residual, each factor and each of these trends."""
        roots, plot = self.block.roots[records], None if self.plot is None else self.plot[records]
        parts: dict[str, Floats] = {NUGGET: np.diag(roots**-2.0)}
        for name, codes in self.factors.items():
            parts[name] = np.equal.outer(codes[records], codes[records]) * (1.0 * (codes[records] >= 0))
        if self.layout and plot is not None:
            parts |= {name: self.layout.covariance(trend, plot, plot) for name, trend in trends.items()}
        fixed = self.fixed[records]
        fixed = np.linalg.qr(fixed[:, dense.independent_columns(fixed.T @ fixed)])[0]
        return Plots(self.block.y[records] / roots, fixed, parts, self.layout, plot)

    def choice(self, models: Sequence[str] = FIELD_MODELS, iterations: int = 200) -> Choice:
        """The model with the lowest AIC among those that suit the field."""
        records = np.arange(len(self.observations))
        if not self.layout or len(records) - self.fixed.shape[1] < FEWEST_CONTRASTS:
            return Choice(NO_TREND, Variances({}), {})
        models = [name for name in models if SURFACE[0] not in PARTS_OF[name] or self.layout.bears_spline]
        trends = {part: Trend({part: 1}) for name in models for part in PARTS_OF[name] if part != AR1}
        tiles = self._tiles(records) if len(records) > LARGEST_WHOLE else [records]
        pieces = [self.plots(tile, trends) for tile in tiles]
        design = separable(pieces, [NUGGET, *self.factors])
        usable = {AR1, *separable(pieces, [*design, *trends])}
        start = Variances(dict.fromkeys(design, 1 / len(design)))
        fits = {NO_TREND: estimated(pieces, start, CHOICE_TOLERANCE, iterations)}
        for name in models:
            parts = [part for part in PARTS_OF[name] if part in usable]
            if not parts or any(set(fit.of_parts) == {*design, *parts} for fit in fits.values()):
                continue
            nested = (fit for fit in fits.values() if set(fit.of_parts) <= {*design, *parts})
            with suppress(ConvergenceError):  # its AIC is then missing from the tables
                fits[name] = estimated(pieces, _widened(list(nested), parts), CHOICE_TOLERANCE, iterations)
        aic = {name: self._aic(fit) for name, fit in fits.items() if name in models or len(fits) == 1}
        scores = {name: value - MARGIN * (name == NO_TREND) for name, value in aic.items()}
        # Of two models that differ only by variances of 0, the simpler is named.
        best = next(name for name in scores if scores[name] < min(scores.values()) + 0.01)
        return Choice(best, fits[best], {name: value - aic[best] for name, value in aic.items()})

    def _aic(self, fit: Variances) -> float:
        assert self.layout
        rhos = sum(len(distances) > 1 for distances, _ in self.layout.axes) if fit.of_parts.get(AR1) else 0
        count = sum(name not in PARTS or variance > 0 for name, variance in fit.of_parts.items())
        return fit.minus2logl + 2 * (count + rhos)

    def _tiles(self, records: Integers) -> Iterator[Integers]:
        """The records, halved across the longer side of their field until each tile is small."""
        assert self.layout and self.plot is not None
        if len(records) <= LARGEST_TILE:
            yield records
            return
        strips = sorted((strip[self.plot[records]] for _, strip in self.layout.axes), key=np.ptp)
        for half in np.array_split(records[np.lexsort(strips)], 2):
            yield from self._tiles(half)


def threads_for(plots: int) -> AbstractContextManager[None]:
    return one_thread() if plots < THREADED_ROWS else nullcontext()


def _widened(nested: list[Variances], parts: Sequence[str]) -> Variances:
    """The start of a model with these field parts, from the best of the models that it contains."""
    best = min(nested, key=lambda fit: fit.minus2logl)
    start = dict(best.of_parts)
    new = [part for part in parts if not start.get(part)]
    share = FIRST_SHARE * sum(start.values())
    start |= {part: 2 * share if part == AR1 else share / len(new) for part in new}
    return Variances(start, best.rho if best.of_parts.get(AR1) else ())
