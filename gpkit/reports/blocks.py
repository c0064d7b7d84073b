"""The blocks of a page, which page.html draws. Charts are placed in percent, so that they fit any width."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpkit.numerics.arrays import Flags, Floats, Integers

MOST_POINTS = 700  # A cloud with more points would only make the page heavy.
MOST_PANELS = 12
SHADES = 8  # the number of shades of each of a map's two colours


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: str = ""

    @classmethod
    def around(cls, values: Sequence[float] | Floats, label: str = "") -> "Axis":
        known = np.asarray(values, float)[np.isfinite(values)]
        low, high = (known.min(), known.max()) if len(known) else (0, 1)
        margin = 0.05 * (high - low) or 0.05 * abs(high) or 1
        return cls(float(low - margin), float(high + margin), label)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """The places and labels of three to five round values on the axis."""
        rough = (self.high - self.low) / 5
        steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 2.5, 5, 10])
        step = steps[steps >= rough][0]
        values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step + 1e-9) + 1)
        return [(self.at(tick), f"{tick + 0.0:.6g}".replace("-", "\N{MINUS SIGN}")) for tick in values]


class Entry(NamedTuple):
    """A cell of a table."""

    text: str
    small: str = ""  # small print after the text, such as a standard error
    shade: float = 0.0  # the depth of the cell's colour, from -1 to 1
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]
    kind = "grid"


class Interval(NamedTuple):
    label: str
    value: float
    lower: float
    upper: float
    strong: bool = False


@dataclass(frozen=True)
class Intervals:
    title: str
    axis: Axis
    rows: Sequence[Interval]
    kind = "intervals"


class Series(NamedTuple):
    style: str  # points, marks (points that stand out), line, dashed or bars
    x: Floats  # Bars give their edges here.
    y: Floats
    label: str = ""
    colour: int = 0


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    wide: bool = False  # the plot takes the page's whole width
    kind = "plot"

    def places(self, series: Series) -> list[tuple[float, float]]:
        """The places of a series' points, in percent from the top left."""
        x, y = series.x, series.y
        if series.style == "bars":
            x, y = np.repeat(x, 2), np.pad(np.repeat(y, 2), 1)
        every = max(1, -(-len(x) // MOST_POINTS))
        pairs = zip(x[::every].tolist(), y[::every].tolist(), strict=True)
        return [(self.x.at(a), round(100 - self.y.at(b), 2)) for a, b in pairs if np.isfinite(a + b)]


@dataclass(frozen=True)
class FieldMap:
    """A value for each plot, in colours that are deepest at `reach` from the `middle`."""

    title: str
    places: Integers  # plots x (strips from the left, strips from the bottom)
    values: Floats
    middle: float
    reach: float
    marked: Flags
    kind = "map"

    def outline(self, chosen: Flags) -> str:
        """An SVG path round each of these plots."""
        top = self.places[:, 1].max()
        return "".join(f"M{x} {top - y}h1v1h-1z" for x, y in self.places[chosen].tolist())

    def shades(self) -> list[tuple[float, str]]:
        """Each depth of colour from -1 to 1, with the path of its plots."""
        depths = np.round(SHADES * np.clip(np.nan_to_num(self.values - self.middle) / self.reach, -1, 1))
        return [(depth / SHADES, self.outline(depths == depth)) for depth in np.unique(depths).tolist()]


Block = Grid | Intervals | Plot | FieldMap


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    blocks: Sequence[Block]
    side_by_side: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    findings: Sequence[str] = ()
    facts: dict[str, str] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()


def figure(value: float | None, pattern: str = ".3f") -> str:
    if value is None or np.isnan(value):
        return "NA"
    text = f"{value:,.0f}" if pattern.endswith("g") and 1e3 <= abs(value) < 1e12 else format(value, pattern)
    return text.lstrip("-") if not text.strip("-+0.") else text.replace("-", "\N{MINUS SIGN}")


def signed_like(values: Floats) -> str:
    """A format with three digits for the largest value, so that a column's decimal points line up."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    return f"+,.{max(2 - int(np.floor(np.log10(largest))), 0)}f"


def estimate(value: float, error: float, pattern: str = ".3f") -> Entry:
    return Entry(figure(value, pattern), "" if np.isnan(error) else f"± {figure(error, pattern.lstrip('+'))}")
