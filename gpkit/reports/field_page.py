"""The maps of fields, and the page of gpkit means."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpkit.data.table import Table
from gpkit.formats.saved import Saved
from gpkit.numerics.arrays import Floats
from gpkit.relationships.places import spacing
from gpkit.reports.blocks import MOST_PANELS, Entry, FieldMap, Grid, Page, Section, figure

MOST_MAPPED = 12_000  # No further field is drawn once this many plots are mapped.
MOST_LISTED = 40
LOW_HERITABILITY = 0.3
RESIDUAL_REACH = 3  # the studentised residual that gets the deepest colour


def page(saved: Saved) -> Page:
    trials, counts = saved.needed("trials"), saved.summary["counts"]
    traits = list(dict.fromkeys(trials.text("trait")))
    findings = [_heritabilities(trials.select(trials.text("trait") == trait), trait) for trait in traits]
    facts = {name: f"{counts[name]:,}" for name in ("trials", "entries")}
    facts["plots"] = f"{max(counts['records'].values()):,}"
    notes = [f"The second stage takes the .means.tsv with {saved.summary['second_stage']}."]
    sections = [_trials(trials), *field_sections(saved)]
    title = f"Adjusted means of {', '.join(traits[:4])}{' and more' * (len(traits) > 4)}"
    return Page(title, [*filter(None, findings), *field_findings(saved)], facts, sections, notes)


def _heritabilities(trials: Table, trait: str) -> str:
    h2 = trials.numbers("h2_cullis")
    h2 = h2[~np.isnan(h2)]
    if len(h2) < 2:
        return "".join(f"The heritability of the entries' means of {trait} is {value:.2f}." for value in h2)
    count = (h2 < LOW_HERITABILITY).sum()
    low = f" It is under {LOW_HERITABILITY} in {count:,} of them." if count else ""
    return (
        f"The heritability of the entries' means of {trait} runs from {h2.min():.2f} to {h2.max():.2f} over "
        f"{len(h2):,} trials, with a median of {np.median(h2):.2f}.{low}"
    )


def _trials(trials: Table) -> Section:
    order = np.argsort(trials.numbers("h2_cullis"), kind="stable")[:MOST_LISTED]
    patterns = {"plots": ",.0f", "entries": ",.0f", "mean": "#.4g", "h2_cullis": ".2f", "doubtful": ".0f"}
    columns = [(trials.numbers(name), pattern) for name, pattern in patterns.items()]
    names, models = _names(trials), trials.text("field_model")
    rows: list[list[Entry | str]] = [
        [names[row], models[row], *(Entry(figure(values[row], pattern)) for values, pattern in columns)]
        for row in order
    ]
    text = "The least heritable come first. The heritability is Cullis's, of an entry's mean in that trial."
    if len(trials) > MOST_LISTED:
        text += f" These are {MOST_LISTED} of the {len(trials):,} in .trials.tsv."
    header = ["trial", "field model", "plots", "entries", "mean", "heritability", "doubtful plots"]
    return Section("Trials", text, [Grid("", header, rows)])


def _names(table: Table) -> np.ndarray:
    """Each row's trait, with any environment."""
    environments = table.labels("environment")
    return table.text("trait") + np.where(environments == "", "", " in " + environments)


def field_findings(saved: Saved) -> Iterator[str]:
    """The field models that were chosen, and the number of doubtful plots."""
    models = Counter(entry["model"] for entry in saved.summary.get("fields", []))
    if models.total() == 1:
        yield f"The field model is {next(iter(models))}."
    elif models:
        counted = (f"{name} ({count:,})" for name, count in models.most_common())
        yield f"The field models are {', '.join(counted)}."
    if (plots := saved.table("plots")) is not None and (count := (plots.text("doubtful") == "TRUE").sum()):
        yield f"{count:,} {'plots are' if count > 1 else 'plot is'} doubtful, and still in the analysis."


def field_sections(saved: Saved) -> Iterator[Section]:
    """The doubtful plots, and the maps of the fields that have the most of them."""
    if (plots := saved.table("plots")) is None:
        return
    names, doubtful = _names(plots), plots.text("doubtful") == "TRUE"
    axes = saved.summary.get("axes", [])
    if doubtful.any():
        yield _doubtful(plots.select(doubtful), axes)
    if not axes:
        return
    placed = ~np.isnan(plots.numbers("col") + plots.numbers("row"))
    counts = Counter(names[doubtful])
    fields = sorted(dict.fromkeys(names[placed]), key=lambda name: -counts[name])
    models = {
        " in ".join(filter(None, (entry["trait"], entry["environment"]))): entry["model"]
        for entry in saved.summary.get("fields", [])
    }
    mapped = 0
    for index, name in enumerate(fields[:MOST_PANELS]):
        field = plots.select(placed & (names == name))
        text = f"The field model is {models[name]}. " if name in models else ""
        if not index:
            text += f"{axes[0]} runs to the right, and {axes[1]} upwards. Doubtful plots have a frame."
        mapped += len(field)
        is_last = mapped > MOST_MAPPED or index == MOST_PANELS - 1
        if is_last and (left := len(fields) - index - 1):
            text += f" {left:,} more fields, with no more doubtful plots than this one, are in .plots.tsv."
        yield Section(f"The field of {name}", text, _maps(field), True)
        if is_last:
            return


def _maps(field: Table) -> list[FieldMap]:
    """Maps of a field's records, trend and residuals. The first two share a scale, to compare in size."""
    places = np.column_stack([_in_plots(field.numbers(axis)) for axis in ("col", "row")])
    observed, trend = field.numbers("observed"), field.numbers("trend")
    reach, marked = 2.5 * float(observed.std()) or 1, field.text("doubtful") == "TRUE"
    return [
        FieldMap("records", places, observed, float(observed.mean()), reach, marked),
        FieldMap("trend and blocks", places, trend - trend.mean(), 0, reach, marked),
        FieldMap("studentised residuals", places, field.numbers("studentised"), 0, RESIDUAL_REACH, marked),
    ]


def _in_plots(numbers: Floats) -> np.ndarray:
    """Each plot's strip on the map. A gap in the field shows, with the width of up to three plots."""
    distinct, strip = np.unique(numbers, return_inverse=True)
    widths = np.clip(np.round(np.diff(distinct) / spacing(distinct)[0]), 1, 4).astype(int)
    return np.append(0, np.cumsum(widths))[strip]


def _doubtful(plots: Table, axes: list[str]) -> Section:
    patterns = {"line": ".0f", **dict.fromkeys(("col", "row")[: len(axes)], ".10G")}
    patterns |= {"observed": ".6G", "studentised": "+.1f"}
    columns = [(plots.numbers(name), pattern) for name, pattern in patterns.items()]
    names, ids = _names(plots), plots.text("id")
    rows: list[list[Entry | str]] = [
        [names[row], ids[row], *(Entry(figure(values[row], pattern)) for values, pattern in columns)]
        for row in np.argsort(-np.abs(plots.numbers("studentised")))[:MOST_LISTED]
    ]
    header = ["trial", "entry", "line of the file", *axes, "record", "studentised residual"]
    text = "They lie too far from what all other plots predict. Check them, and correct or empty their cells."
    return Section("Doubtful plots", text, [Grid("", header, rows)])
