"""The shapes of growth curves, in a form whose parameters stay finite for any records.

Both curves are `level * shape(slope * (1 - exp(-rate * (time - centre))) / rate)`, where `level` is the value
at the time `centre` and `slope` the relative growth there. Exponential growth, for which alpha is infinite,
is then an ordinary point, so that a fit can reach it, stop, and say so. The centre is not fitted: any curve
can be written around any centre.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpkit.numerics.arrays import Floats

PARAMETERS = 3  # level, slope and rate; the centre follows them in the arrays
LARGEST_EXPONENT = 200  # This is far down the tail, and yet its square is finite.

Function = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Curve:
    shape: Function
    steepness: Function  # the shape's derivative, from its value
    beta_of_share: Function  # beta, for a curve that has this share of its plateau at its centre
    ratio_of_beta: Function  # slope / rate

    def values(self, parameters: Floats, time: Floats) -> tuple[Floats, Floats]:
        """The values, and their derivatives by level, slope and rate."""
        level, slope, rate, centre = parameters
        time = time - centre
        exponent = np.minimum(-rate * time, LARGEST_EXPONENT)
        decay = np.expm1(exponent)
        slowed = -decay / rate
        slowed_by_rate = (time * (decay + 1) - slowed) / rate
        tiny = np.flatnonzero(np.abs(exponent) < 1e-5)  # Here those quotients lose their digits.
        slowed[tiny] = time[tiny] * (1 + exponent[tiny] / 2 + exponent[tiny] ** 2 / 6)
        slowed_by_rate[tiny] = -(time[tiny] ** 2) * (1 / 2 + exponent[tiny] / 3)
        shape = self.shape(slope * slowed)
        steepness = level * self.steepness(shape)
        return level * shape, np.stack([shape, steepness * slowed, steepness * slope * slowed_by_rate])

    def plateau(self, parameters: Floats) -> Floats:
        """The plateau alpha, or NaN for a curve that is not S-shaped."""
        level, slope, rate, _ = parameters
        return np.where(slope / rate > 0, level * self.shape(slope / rate), np.nan)

    def inflection(self, parameters: Floats) -> Floats:
        level, _, rate, centre = parameters
        return centre + np.log(self.beta_of_share(level / self.plateau(parameters))) / rate

    def around(self, parameters: Floats, time: Floats) -> Floats:
        """The parameters of the same curve, with its centre moved to `time`."""
        _, slope, rate, centre = parameters
        value, (shape, *_) = self.values(parameters, time)
        moved_slope = slope * np.exp(-rate * (time - centre)) * self.steepness(shape) / shape
        return np.stack([value, moved_slope, rate, time])


LOGISTIC = Curve(  # alpha / (1 + beta exp(-gamma t))
    shape=lambda x: 1 / np.where(x < 1, 1 - x, np.nan),
    steepness=np.square,
    beta_of_share=lambda share: 1 / share - 1,
    ratio_of_beta=lambda beta: beta / (1 + beta),
)
GOMPERTZ = Curve(  # alpha exp(-beta exp(-gamma t))
    shape=np.exp,
    steepness=lambda shape: shape,
    beta_of_share=lambda share: -np.log(share),
    ratio_of_beta=lambda beta: beta,
)
CURVES = {"logistic": LOGISTIC, "gompertz": GOMPERTZ}
