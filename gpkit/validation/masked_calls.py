"""The accuracy of imputation, on calls that the imputer did not see."""

from dataclasses import dataclass

import numpy as np

from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.validation.scores import correlation


def evenly_masked(markers: int, share: float, rng: np.random.Generator) -> Flags:
    """Which of the markers to hide: at least one, and no two neighbours."""
    step = round(1 / share)
    return np.arange(markers) % step == rng.integers(min(step, markers))


@dataclass(frozen=True)
class MaskedCalls:
    """The true, imputed and expected counts at masked calls, each as markers x individuals."""

    true: Floats  # NaN where the chip has no call
    imputed: Floats
    expected: Floats  # twice the frequency in the reference

    def scores(self, markers: Integers | slice, individuals: Integers | slice) -> dict[str, float]:
        """The number of masked calls, their concordance and their accuracy.

        The accuracy correlates deviations from the expected counts, so frequencies alone score 0.
        """
        true, imputed, expected = (
            cells[markers][:, individuals].ravel() for cells in (self.true, self.imputed, self.expected)
        )
        calls = int(np.count_nonzero(~np.isnan(true)))
        return {
            "masked_calls": calls,
            "concordance": np.count_nonzero(np.rint(imputed) == true) / calls if calls else np.nan,
            "accuracy": correlation(imputed - expected, true - expected),
        }
