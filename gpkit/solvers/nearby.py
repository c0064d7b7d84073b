"""V = g K + N at variances near those of its last Cholesky factor, without another factorisation.

N is the residual's diagonal matrix. With V0 = L L', A = L^-1 and M = A N0 A', which lies between 0 and I,

    V = scale (V0 + shift N0)        V^-1 = A' (I + shift M)^-1 A / scale

A few terms of the binomial series give products with (I + shift M)^-1/2. Diagonals and reliabilities come
from V0^-1 less shift V0^-1 N0 V0^-1. Random signs estimate that small correction (Hutchinson 1990), and there
are enough of them to leave a reliability with a typical error of RELIABILITY_ERROR.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.inference.task import Task
from gpkit.model.design import Matrix
from gpkit.model.mixed_model import MixedModel
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import Basis
from gpkit.solvers.cholesky_whitening import CholeskyWhitening
from gpkit.solvers.likelihood import Factored

RELIABILITY_ERROR = 1e-4
SERIES_ERROR = 1e-3  # in -2 log L
FEWEST_PROBES = 128
PROBES_FOR_VALUES = 3  # These probes serve only -2 log L, which a fit for values alone does not report.
ROWS_PER_PROBE = 8  # With more probes, a new factor would take hardly longer.
ROWS_PER_FIXED_EFFECT = 100
LARGEST_SHIFT = 0.03
LARGEST_SHIFT_FOR_VALUES = 0.2


def may_shift(model: MixedModel, task: Task) -> bool:
    """Whether a fit of one relationship and a residual can end near its last factor, and gains by that."""
    return (
        not (task.leave_one_out or task.projection or card.active())
        and model.errors is None
        and model.random[0].reach is None
        and model.size >= ROWS_PER_FIXED_EFFECT * model.fixed.shape[1]
    )


@dataclass(frozen=True)
class Anchor:
    """A factor, with the random probes that the variances near it share."""

    whitening: CholeskyWhitening
    variances: Floats
    probes: int

    @classmethod
    def towards(cls, state: Factored, wanted: Floats, task: Task) -> "Anchor":
        """The state's factor, with enough probes for the `wanted` variances."""
        assert isinstance(state.whitening, CholeskyWhitening)
        return cls(state.whitening, state.variances, _probes_needed(_shift(state.variances, wanted), task))

    def reaches(self, variances: Floats, task: Task) -> bool:
        """Whether this factor serves at these variances."""
        shift = _shift(self.variances, variances)
        if task.values_only:
            return abs(shift) < LARGEST_SHIFT_FOR_VALUES
        affordable = self.probes * ROWS_PER_PROBE <= self.whitening.model.size
        return affordable and abs(shift) < LARGEST_SHIFT and _probes_needed(shift, task) < 1.2 * self.probes

    @cached_property
    def _signs(self) -> Floats:
        shape = self.whitening.model.size, self.probes
        signs = 2 * np.random.default_rng(0).integers(2, size=shape, dtype=np.int8) - 1
        return signs * np.sqrt(self.whitening.pointwise / self.probes).astype(np.float32)[:, None]

    @cached_property
    def sketch(self) -> Floats:
        """T, with T T' about V0^-1 N0 V0^-1."""
        inverse = self.whitening.matrix
        return dense.lower_times(inverse, dense.lower_times(inverse, self._signs), transposed=True)

    @cached_property
    def slopes(self) -> Floats:
        """The diagonal of V0^-1 N0 V0^-1 over that of V0^-1. Each row's own part needs no probes."""
        diagonal = self.whitening.inverse_diagonal
        of_others = dense.column_squares((self.sketch - diagonal[:, None] * self._signs).T)
        return self.whitening.pointwise * diagonal + of_others / diagonal


def _shift(factored: Floats, wanted: Floats) -> float:
    return float(wanted[1] / factored[1] * factored[0] / wanted[0] - 1)


def _probes_needed(shift: float, task: Task) -> int:
    """The number of probes for this shift, an eighth of which is its typical effect on a reliability."""
    if task.values_only:
        return PROBES_FOR_VALUES
    return max(int(2 * (shift / 8 / RELIABILITY_ERROR) ** 2) * task.reliabilities, FEWEST_PROBES)


class NearbyWhitening(CholeskyWhitening):
    """A with A'A = V^-1 at variances near an anchor's. It is not triangular, and has no `matrix`."""

    def __init__(self, anchor: Anchor, variances: Floats) -> None:
        self.anchor, self.model = anchor, anchor.whitening.model
        self.matrices = self.model.matrices(variances)
        self.scale = float(variances[0] / anchor.variances[0])
        self.shift = _shift(anchor.variances, variances)
        self.log_determinant = self._log_determinant()

    def _log_determinant(self) -> float:
        """log|V|. Its derivative by the shift is tr(V^-1 N0), which is integrated here."""
        factored, slopes = self.anchor.whitening, self.anchor.slopes
        change = (factored.pointwise * factored.inverse_diagonal) @ (np.log1p(self.shift * slopes) / slopes)
        return float(factored.log_determinant + self.model.size * np.log(self.scale) + change)

    @cached_property
    def inverse_diagonal(self) -> Floats:
        return self.anchor.whitening.inverse_diagonal / (1 + self.shift * self.anchor.slopes) / self.scale

    def times(self, matrix: Matrix, transposed: bool = False) -> Floats:
        factored = self.anchor.whitening
        if transposed:
            return factored.transposed_times(self._inverse_root_times(matrix))
        return self._inverse_root_times(factored.times(matrix))

    def _inverse_root_times(self, vectors: Floats) -> Floats:
        """(scale (I + shift M))^-1/2 vectors, by the series in M - I/2."""
        factored, centre = self.anchor.whitening, 1 + self.shift / 2
        total, coefficient, power = vectors.copy(), -self.shift / centre / 2, 1
        while abs(coefficient) / 2**power * len(vectors) > SERIES_ERROR:
            product = factored.times(factored.pointwise[:, None] * factored.transposed_times(vectors))
            vectors = product - vectors / 2
            total += coefficient * vectors
            coefficient *= -self.shift / centre * (power + 0.5) / (power + 1)
            power += 1
        return total / np.sqrt(self.scale * centre)

    @cached_property
    def inverse_as_squares(self) -> tuple[Basis, Floats, Floats]:
        basis, scale, none = self.anchor.whitening.inverse_as_squares
        rows = np.sqrt(abs(self.shift) / (1 + self.shift / 2)) * self.anchor.sketch.T
        if self.shift > 0:
            return basis, scale / np.sqrt(self.scale), rows / np.sqrt(self.scale)
        longer = Basis((*basis.bands, rows.astype(np.float32, order="C")))
        return longer, np.full(len(scale) + len(rows), self.scale**-0.5), none
