"""The first-order autoregressive correlation rho^distance, as along a field's rows (Gilmour et al. 1997)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.interface import Correlation, Relationship
from gpkit.relationships.places import Places, spacing
from gpkit.runtime.errors import InputError

START = 0.3  # the correlation between neighbours at which REML starts
SMALLEST_STEP = 0.01


@dataclass(frozen=True, eq=False)
class Autoregressive(Relationship):
    """AR1 correlations between places, with a rho for each field. Different fields are independent."""

    names: Texts
    places: Floats  # each level's number
    field: Integers  # each level's field
    rhos: tuple[Correlation, ...]  # by field
    derivative: bool = False  # whether this is dK / d rho in every field, and not K

    @property
    def name(self) -> str:
        return self.name_in("")

    def name_in(self, level: str) -> str:
        return next((f"ar1(rho={rho.value:.15g})" for rho in self.rhos if rho.level in ("", level)), "ar1")

    def __len__(self) -> int:
        return len(self.places)

    @property
    def labels(self) -> Texts:
        return self.names

    def select(self, levels: Integers) -> "Autoregressive":
        return replace(self, names=self.names[levels], places=self.places[levels], field=self.field[levels])

    def cross(self, other: "Autoregressive") -> Floats:
        together = np.equal.outer(self.field, other.field)
        distance = np.abs(np.subtract.outer(self.places, other.places)) * together
        rho = np.array([rho.value for rho in self.rhos])[self.field, None]
        values = power_slope(rho, distance) if self.derivative else rho**distance
        return values * together

    def diagonal(self) -> Floats:
        return np.full(len(self), 0.0 if self.derivative else 1.0)

    def populations(self) -> Integers:
        return np.zeros(len(self), np.intp)

    @property
    def correlations_to_estimate(self) -> tuple[Correlation, ...]:
        return tuple(rho for rho in self.rhos if not rho.known)

    def at_correlations(self, values: Sequence[float]) -> "Autoregressive":
        rest = iter(values)
        rhos = (rho if rho.known else rho._replace(value=next(rest), known=True) for rho in self.rhos)
        return replace(self, rhos=tuple(rhos))

    def derivatives(self, values: Sequence[float]) -> list[Relationship]:
        return [replace(self.at_correlations(values), derivative=True)] if len(values) else []


def power_slope(rho: float | Floats, distance: Floats) -> Floats:
    """The derivative of rho^distance by rho."""
    return distance * rho ** np.where(distance > 0, distance - 1, 0)


def ar1(places: Places, rho: float | None = None) -> Autoregressive:
    (column,), numbers = places.columns, places.numbers[:, 0]
    of_fields = [numbers[places.field == field] for field in range(len(places.fields))]
    if max(map(len, of_fields)) < 2:
        raise InputError(f"ar1({column}) needs two or more values of {column}. Drop it from the term.")
    rhos = []
    for field, values in zip(places.fields, of_fields, strict=True):
        step, signed = spacing(values)
        if step < SMALLEST_STEP:
            raise InputError(
                f"The values of {column} are too close for ar1(). Number the plots, or use metres."
            )
        if rho is not None and rho <= 0 and not signed:
            raise InputError(f"rho must be above 0, unless {column} numbers the plots 1, 2, 3 and so on.")
        value = START ** (1 / step) if rho is None else rho
        rhos.append(Correlation(column, value, rho is not None or len(values) < 2, signed, step, field))
    return Autoregressive(places.labels, numbers, places.field, tuple(rhos))
