"""The short tables that end a run, on the terminal and in the log."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpkit.data.labels import levels_of
from gpkit.data.values import BASE_COLUMNS
from gpkit.numerics.arrays import Array
from gpkit.reports.marker_posteriors import chain_notes
from gpkit.runtime.errors import printable, some

BEST_ROWS = 6
NOT_INHERITED = (
    "Values from a non-linear kernel, or with dominance, may hold parts that offspring do not inherit."
)
SCALED = "h2 takes each variance times its scale in .variances.tsv. The plain ratio is h2_base."
ADDED = "These are what each term adds to a record's variance. The estimates are in .variances.tsv."
WITHIN_POPULATIONS = (
    "Values are deviations from each individual's own population, and do not compare across them."
)
WITHIN_GROUPS = "reliability_within is that of the difference from the mean of the individual's group."
ACROSS_GROUPS = (
    "The model was fitted to distinct groups, and these reliabilities count the differences between them. "
    "For those within groups, add the candidates' genotypes to gpkit fit, or fit with --population."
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


def category_notes(fit: Mapping[str, Any]) -> Iterator[str]:
    """Notes on the liability scale of a fit's categorical and two-valued traits, from its summary entry."""
    for name, categories in fit.get("categories", {}).items():
        last = categories["names"][-1]
        yield f"{name} is on the liability scale, where a higher value means more of '{last}'."
    for name, h2 in fit.get("h2_liability", {}).items():
        if h2 is not None and not np.isnan(h2):
            yield (
                f"{name} has two values, and was fitted as linear. Its h2 on the liability scale is about "
                f"{h2:.2f}. --categorical fits that scale."
            )


def fit_overview(entries: list[dict[str, Any]]) -> Overview:
    """The heritabilities and variances of each response, with notes on boundaries and true values."""
    rows, notes, scaled, truths = [], [], [], dict[str, list[str]]()
    for entry in entries:
        notes += [*entry["boundaries"], *category_notes(entry), *chain_notes(entry)]
        if "mates(" in entry["formula"] or "*" in entry["formula"]:
            notes += [ADDED] * (ADDED not in notes)
        has_groups = "h2_within" in entry
        ratios = ("h2_within", "h2_within_se", "h2") if has_groups else ("h2", "h2_se")
        for name, records in entry["responses"].items():
            row = {"trait": name, "records": records} | {key: by_response(entry, key)[name] for key in ratios}
            row |= by_response(entry, "variances")[name]
            row |= {"theta": entry["theta"]} if entry["theta"] else {}
            rows.append(row | {"status": entry["status"] if entry["reml"] else "given"})
            if row["h2"] is not None and abs(row["h2"] - by_response(entry, "h2_base")[name]) > 0.03:
                scaled = [SCALED]
            if truth := by_response(entry, "truth_correlation")[name]:
                recorded, others = map(shown, truth.values())
                where = " within groups" if has_groups else ""
                note = f"correlation with the true values{where} {recorded} with records, {others} without."
                truths.setdefault(note, []).append(name)
    notes += [f"{some(names)}: {note}" for note, names in truths.items()] + scaled
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "status")
    columns = {name: [row.get(name) for row in rows] for name in names}
    return Overview(f"Variances of {shown(entries[0]['model'])}", columns, printable("\n".join(notes)))


def best_animals(gebv: Mapping[str, Array], caveat: str = "") -> Overview:
    """The highest values of the first trait, in each population or pool."""
    rows = np.flatnonzero((gebv["trait"] == gebv["trait"][0]) & (np.abs(gebv["gebv"]) > 0))
    rows = rows[np.argsort(-gebv["gebv"][rows], kind="stable")]
    notes, most = [], BEST_ROWS
    if (column := next((name for name in BASE_COLUMNS if name in gebv), None)) and len(rows):
        populations, codes = levels_of(gebv[column][rows])
        each = max(BEST_ROWS // len(populations), 1)
        rows = np.concatenate([rows[codes == code][:each] for code in range(len(populations))])
        notes, most = [WITHIN_POPULATIONS.replace("population", column)], 2 * BEST_ROWS
    if "reliability_within" in gebv:
        notes.append(WITHIN_GROUPS)
    names = (
        "id",
        *BASE_COLUMNS,
        "group",
        "gebv",
        "reliability_within",
        "reliability",
        "reliability_scope",
        "tbv",
        "records",
    )
    columns = {name: gebv[name][rows[:most]] for name in names if name in gebv}
    return Overview(
        f"Highest values of {shown(gebv['trait'][0])}", columns, "\n".join([*notes, caveat]).strip()
    )
