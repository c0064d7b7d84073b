"""The short tables that end a run, on the terminal and in the log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpkit.data.labels import levels_of
from gpkit.numerics.arrays import Array
from gpkit.runtime.errors import printable, some

BEST_ROWS = 6
NOT_INHERITED = (
    "Values from a non-linear kernel, or with dominance, may hold parts that offspring do not inherit."
)
SCALED = "h2 takes each variance times its scale in .variances.tsv. The plain ratio is h2_base."
WITHIN_POPULATIONS = (
    "Values are deviations from each animal's own population, and do not compare across them."
)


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


def by_response(entry: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A figure of a fit's summary, for each of its responses."""
    names = list(entry["responses"])
    return {names[0]: entry.get(key)} if len(names) == 1 else entry.get(key) or dict.fromkeys(names)


def fit_overview(entries: list[dict[str, Any]]) -> Overview:
    rows, notes, scaled, truths = [], [], [], dict[str, list[str]]()
    for entry in entries:
        notes += entry["boundaries"]
        for name, records in entry["responses"].items():
            h2, error, variances, truth = (
                by_response(entry, key)[name] for key in ("h2", "h2_se", "variances", "truth_correlation")
            )
            row = {"trait": name, "records": records, "h2": h2, "h2_se": error, **variances}
            row |= {"theta": entry["theta"]} if entry["theta"] else {}
            rows.append(row | {"status": entry["status"] if entry["reml"] else "given"})
            if h2 is not None and abs(h2 - by_response(entry, "h2_base")[name]) > 0.03:
                scaled = [SCALED]
            if truth:
                recorded, others = map(shown, truth.values())
                note = f"correlation with the true values {recorded} with records, {others} without."
                truths.setdefault(note, []).append(name)
    notes += [f"{some(names)}: {note}" for note, names in truths.items()] + scaled
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "status")
    columns = {name: [row.get(name) for row in rows] for name in names}
    return Overview(f"Variances of {shown(entries[0]['model'])}", columns, printable("\n".join(notes)))


def best_animals(gebv: Mapping[str, Array], caveat: str = "") -> Overview:
    """For the first trait, in each population."""
    rows = np.flatnonzero((gebv["trait"] == gebv["trait"][0]) & (np.abs(gebv["gebv"]) > 0))
    rows = rows[np.argsort(-gebv["gebv"][rows], kind="stable")]
    note = ""
    if "population" in gebv and len(rows):
        populations, group = levels_of(gebv["population"][rows])
        each = max(BEST_ROWS // len(populations), 1)
        rows = np.concatenate([rows[group == own][:each] for own in range(len(populations))])
        note = WITHIN_POPULATIONS
    names = [name for name in ("id", "population", "gebv", "reliability", "records") if name in gebv]
    columns = {name: gebv[name][rows[: 2 * BEST_ROWS if note else BEST_ROWS]] for name in names}
    return Overview(f"Highest values of {shown(gebv['trait'][0])}", columns, f"{note}\n{caveat}".strip())
