"""The short tables that end a run, on the terminal and in the log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpkit.data.labels import levels_of
from gpkit.numerics.arrays import Array
from gpkit.runtime.errors import printable

BEST_ROWS = 6


@dataclass(frozen=True)
class Overview:
    title: str
    columns: Mapping[str, Sequence[Any] | Array]
    note: str = ""

    def rows(self) -> list[list[str]]:
        return [[shown(value) for value in row] for row in zip(*self.columns.values(), strict=True)]

    def text(self) -> str:
        rows = [list(self.columns), *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join(filter(None, [self.title, *lines, self.note]))


def shown(value: Any) -> str:
    if value is None or value != value or value == "":
        return "NA"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"
    return f"{value:,}" if isinstance(value, int | np.integer) else printable(str(value))


def fit_overview(entries: list[dict[str, Any]]) -> Overview:
    columns: dict[str, list[Any]] = {"trait": [", ".join(entry["traits"]) for entry in entries]}
    columns |= {name: [entry[name] for entry in entries] for name in ("model", "records", "h2", "h2_se")}
    columns |= {term: [entry["variances"][term] for entry in entries] for term in entries[0]["variances"]}
    columns["status"] = [entry["status"] if entry["reml"] else "given" for entry in entries]
    notes = []
    for trait, entry in zip(columns["trait"], entries, strict=True):
        notes += [
            f"{trait}: the {term} variance is 0." for term, own in entry["variances"].items() if not own
        ]
        if truth := entry.get("truth_correlation"):
            recorded, others = map(shown, truth.values())
            notes.append(
                f"{trait}: correlation with the true values {recorded} with records, {others} without."
            )
    return Overview("Variances", columns, printable("\n".join(notes)))


def best_animals(gebv: Mapping[str, Array]) -> Overview:
    """For the first trait, in each population."""
    rows = np.flatnonzero((gebv["trait"] == gebv["trait"][0]) & ~np.isnan(gebv["gebv"]))
    rows = rows[np.argsort(-gebv["gebv"][rows], kind="stable")]
    note = ""
    if "population" in gebv and len(rows):
        populations, group = levels_of(gebv["population"][rows])
        each = max(BEST_ROWS // len(populations), 1)
        rows = np.concatenate([rows[group == own][:each] for own in range(len(populations))])
        note = (
            "Values are deviations from each animal's own population. They do not compare across populations."
        )
    names = [name for name in ("id", "population", "gebv", "reliability", "records") if name in gebv]
    columns = {name: gebv[name][rows[: 4 * BEST_ROWS if note else BEST_ROWS]] for name in names}
    return Overview(f"Highest values of {shown(gebv['trait'][0])}", columns, note)
