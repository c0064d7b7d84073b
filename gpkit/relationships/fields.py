"""The covariance between the plots of fields, as a sum of parts that each field weighs in its own way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.catalogue import SPLINE_PARTS
from gpkit.relationships.interface import Relationship
from gpkit.relationships.places import Places, spacings
from gpkit.relationships.spline import FEWEST_PLACES, PLANE, SEGMENTS, spline_features
from gpkit.runtime.errors import InputError

STRIPS = ("columns", "rows")  # the independent effects along each axis
AR1 = "ar1"
SURFACE = (PLANE, *SPLINE_PARTS)
PARTS = (*STRIPS, AR1, *SURFACE)
RHOS = ("rho_x", "rho_y")


@dataclass(frozen=True)
class Trend:
    """A field's covariance. Without parts, the field has no trend."""

    shares: Mapping[str, float] = field(default_factory=dict)  # each part's share of the variance
    rho: tuple[float, ...] = ()  # the correlation of neighbours along each axis, if a part is AR1

    def __str__(self) -> str:
        numbers = {**self.shares, **dict(zip(RHOS, self.rho, strict=False))}
        return f"field({','.join(f'{name}={value:.12g}' for name, value in numbers.items())})"

    @classmethod
    def read(cls, text: str) -> "Trend":
        """The trend that has this text. Raises ValueError if there is none."""
        numbers = {name: float(value) for name, value in re.findall(r"([^,=]+)=([^,]+)", text[6:-1])}
        rho = tuple(numbers.pop(name, np.nan) for name in RHOS if AR1 in numbers)
        is_valid = all(name in PARTS and 0 < share <= 1 for name, share in numbers.items())
        if not (numbers and is_valid and all(0 < value < 1 for value in rho)):
            raise ValueError(text)
        return cls(numbers, rho)

    @classmethod
    def mean(cls, trends: Sequence["Trend"]) -> "Trend":
        """The one trend that stands for those of several traits."""
        trends = [trend for trend in trends if trend.shares]
        shares = {part: sum(trend.shares.get(part, 0) for trend in trends) for part in PARTS}
        rho = zip(*(trend.rho for trend in trends if trend.rho), strict=True)
        return cls(
            {part: share / len(trends) for part, share in shares.items() if share},
            tuple(sum(values) / len(values) for values in rho),
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """The plots of one field."""

    places: Floats  # plots x the two axes
    segments: int = SEGMENTS

    @cached_property
    def axes(self) -> list[tuple[Floats, Integers]]:
        """For each axis, the distances in plots between its strips, and each plot's strip."""
        strips = (np.unique(numbers, return_inverse=True) for numbers in self.places.T)
        pairs = zip(strips, spacings(self.places), strict=True)
        return [(np.abs(np.subtract.outer(at, at)) / step, strip) for (at, strip), step in pairs]

    @property
    def bears_spline(self) -> bool:
        return all(len(distances) >= FEWEST_PLACES for distances, _ in self.axes)

    @cached_property
    def features(self) -> dict[str, Floats]:
        return spline_features(self.places, self.segments)

    def spread(self, axis: int, table: Floats, first: Integers, second: Integers) -> Floats:
        """A table between the strips of an axis, expanded to a table between these plots."""
        strip = self.axes[axis][1]
        return table.take(strip[second], axis=1)[strip[first]]

    def covariance(self, trend: Trend, first: Integers, second: Integers) -> Floats:
        total = np.zeros((len(first), len(second)))
        for axis, (distances, _) in enumerate(self.axes):
            if share := trend.shares.get(STRIPS[axis]):
                total += self.spread(axis, share * (distances == 0), first, second)
        if share := trend.shares.get(AR1):
            along = self.spread(0, share * trend.rho[0] ** self.axes[0][0], first, second)
            along *= self.spread(1, trend.rho[1] ** self.axes[1][0], first, second)
            total += along
        if (features := self._smooth(trend)) is not None:
            total += features[first] @ features[second].T
        return total

    def variances(self, trend: Trend) -> Floats:
        rough = sum(share for part, share in trend.shares.items() if part not in SURFACE)
        features = self._smooth(trend)
        return rough + (np.zeros(len(self.places)) if features is None else np.square(features).sum(axis=1))

    def _smooth(self, trend: Trend) -> Floats | None:
        parts = [self.features[part] * share**0.5 for part, share in trend.shares.items() if part in SURFACE]
        return np.hstack(parts) if parts else None


@dataclass(frozen=True, eq=False)
class Fields(Relationship):
    """K between plots, which are independent if they lie in different fields."""

    names: Texts
    field: Integers  # each level's field
    plot: Integers  # each level's place in the layout of its field
    layouts: Mapping[str, Layout]  # by the name of the field, which is '' for the only one
    trends: tuple[Trend, ...]  # by field
    name: str = "field"

    def name_in(self, level: str) -> str:
        if self.name != "field":
            return self.name
        trends = zip(self.layouts, self.trends, strict=True)
        return next((str(trend) for name, trend in trends if name in ("", level)), self.name)

    def __len__(self) -> int:
        return len(self.plot)

    @property
    def labels(self) -> Texts:
        return self.names

    def select(self, levels: Integers) -> "Fields":
        return replace(self, names=self.names[levels], field=self.field[levels], plot=self.plot[levels])

    def cross(self, other: "Fields") -> Floats:
        out = np.zeros((len(self), len(other)))
        for index, (layout, trend) in enumerate(zip(self.layouts.values(), self.trends, strict=True)):
            first, second = np.flatnonzero(self.field == index), np.flatnonzero(other.field == index)
            block = layout.covariance(trend, self.plot[first], other.plot[second])
            if block.shape == out.shape:
                return block
            out[np.ix_(first, second)] = block
        return out

    def diagonal(self) -> Floats:
        variances = list(map(Layout.variances, self.layouts.values(), self.trends))
        starts = np.cumsum([0, *map(len, variances)])
        return np.concatenate(variances)[starts[self.field] + self.plot]

    def populations(self) -> Integers:
        return np.zeros(len(self), np.intp)


def _fields(places: Places, trend: Trend, name: str, segments: int = SEGMENTS) -> Fields:
    layouts = {
        label: Layout(places.numbers[places.field == index], segments)
        for index, label in enumerate(places.fields)
    }
    plot = np.arange(len(places.field)) - np.searchsorted(places.field, places.field)
    return Fields(places.labels, places.field, plot, layouts, (trend,) * len(layouts), name)


def to_be_chosen(places: Places) -> Fields:
    """The fields of field(col, row), before each fit chooses their trends."""
    return _fields(places, Trend(), "field")


def spline(places: Places, part: str, segments: int = SEGMENTS) -> Fields:
    """One smooth part of spline(col, row)."""
    fields = _fields(places, Trend({part: 1.0}), "spline", int(segments))
    for name, layout in fields.layouts.items():
        if not layout.bears_spline:
            raise InputError(
                f"spline() needs {FEWEST_PLACES} or more values of both {' and '.join(places.columns)}"
                f"{f' in {name}' if name else ''}. Use --field, which chooses a model that suits the field."
            )
    return fields
