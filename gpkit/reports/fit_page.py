"""The page of a fit or a prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpkit.data.labels import levels_of, texts
from gpkit.data.table import Table
from gpkit.formats.saved import Saved
from gpkit.model.spec import SECOND_VALUES, TBV
from gpkit.reports import hybrid_sections
from gpkit.reports.blocks import (
    MOST_PANELS,
    Axis,
    Entry,
    Grid,
    Page,
    Plot,
    Section,
    Series,
    estimate,
    figure,
    signed_like,
)
from gpkit.reports.categories import probability_sections
from gpkit.reports.curve_page import curve_findings, curve_notes, curve_sections
from gpkit.reports.field_page import field_findings, field_sections
from gpkit.reports.fits import GENETIC_CORRELATIONS
from gpkit.reports.marker_posteriors import chain_notes, window_sections
from gpkit.reports.metafounder_section import metafounder_notes, metafounder_sections
from gpkit.reports.model_choices import choice_findings, choice_sections
from gpkit.reports.overview import (
    ACROSS_GROUPS,
    NOT_INHERITED,
    WITHIN_POPULATIONS,
    by_response,
    category_notes,
)

BEST = 10
BINS = 24
WITH_ERRORS = 6  # a matrix of correlations shows their errors up to this many columns


def page(saved: Saved) -> Page:
    summary = saved.summary
    fits = summary.get("fits", [])
    if fits and ".gebv.tsv" not in summary["outputs"]:
        return _page_without_values(saved)
    gebv = saved.needed("gebv")
    traits = list(dict.fromkeys(gebv.text("trait")))
    is_trial = summary.get("environment") or summary["options"].get("environment")
    noun = "line" if is_trial or "hybrids" in summary else "individual"
    valued = set(gebv.text("id")[~np.isnan(gebv.numbers("gebv"))])
    facts = {"model": gebv.text("model")[0], f"{noun}s": f"{len(valued):,}"}
    if "markers" in summary["counts"]:
        facts["markers"] = f"{summary['counts']['markers']:,}"
    if fits:
        facts["records"] = f"{sum(fit['records'] for fit in fits):,}"
    findings = [finding for trait in traits if (finding := _finding(gebv, trait, fits, noun))]
    sections = [section for trait in traits for section in value_sections(gebv, trait, noun)]
    notes = _notes(gebv, summary.get("additive", True))
    findings = [*hybrid_sections.findings(saved), *findings]
    sections = [*hybrid_sections.cross_sections(saved), *sections]
    notes = [*hybrid_sections.notes(saved), *notes]
    boundaries = [note for fit in fits for note in fit["boundaries"]]
    # A trial nearly always ends on some boundary, so that is no finding.
    if is_trial and ".levels.tsv" in summary["outputs"]:
        sections += [_environments(saved, trait) for trait in traits]
        findings += [fit["gxe"]["reason"] for fit in fits if "gxe" in fit]
        notes = ["A line's value is its mean over the tested environments.", *boundaries, *notes]
    else:
        findings += boundaries
    findings += [*_social_findings(fits), *field_findings(saved)]
    findings += [note for fit in fits for note in category_notes(fit)]
    notes += [note for fit in fits for note in chain_notes(fit)]
    sections += [*probability_sections(saved), *window_sections(saved)]
    findings += [*choice_findings(summary), *curve_findings(saved)]
    sections += choice_sections(summary)
    sections += curve_sections(saved)
    notes = [*curve_notes(saved), *notes]
    sections += [*field_sections(saved), correlations(saved.table("parameters")), _variances(saved)]
    sections += metafounder_sections(saved)
    notes += metafounder_notes(saved)
    if rows := summary.get("agreement"):
        sections.append(_agreement(rows))
    return Page(f"Breeding values for {_named(traits)}", findings, facts, sections, notes)


def _page_without_values(saved: Saved) -> Page:
    """The page of a formula that has no term on individuals."""
    fits = saved.summary["fits"]
    traits = [trait for fit in fits for trait in fit["traits"]]
    findings = [f"The model {fit['formula']} gives no breeding values." for fit in fits]
    findings += [note for fit in fits for note in fit["boundaries"]]
    facts = {"records": f"{sum(fit['records'] for fit in fits):,}"}
    return Page(
        f"Variances of {_named(traits)}", findings, facts, [*field_sections(saved), _variances(saved)]
    )


def _named(traits: list[str]) -> str:
    shown = ", ".join(traits[:4])
    return f"{shown} and more" if len(traits) > 4 else shown


def _finding(gebv: Table, trait: str, fits: list[dict[str, Any]], noun: str) -> str:
    """A trait's heritability and mean reliabilities in words, or '' if it has no reliabilities."""
    column, where = _leading_reliability(gebv)
    reliability = gebv.numbers(column)
    rated = (gebv.text("trait") == trait) & ~np.isnan(reliability)
    recorded = gebv.numbers("records") > 0
    means = " and ".join(
        f"{reliability[chosen].mean():.2f} for the {chosen.sum():,} {noun}s {which} records"
        for which, chosen in (("with", rated & recorded), ("without", rated & ~recorded))
        if chosen.any()
    )
    if not means:
        return ""
    figures = f"have a mean reliability{where} of {means}."
    for fit in fits:
        if (h2 := by_response(fit, "h2_within" if "h2_within" in fit else "h2").get(trait)) is not None:
            return f"The heritability of {trait}{where} is {h2:.2f}. Values {figures}"
    return f"Values of {trait} {figures}"


def _social_findings(fits: list[dict[str, Any]]) -> Iterator[str]:
    for fit in (fit for fit in fits if "T2" in fit):
        for name, share in by_response(fit, "T2").items():
            if share is not None:
                yield (
                    f"In groups of {by_response(fit, 'group_size')[name]:.3g}, the total breeding values of "
                    f"{name} have {share:.2f} times the variance of its records."
                )


def _leading_reliability(gebv: Table) -> tuple[str, str]:
    """The column of reliabilities that the page shows, and the words that say where they hold."""
    if gebv.has("reliability_within"):
        return "reliability_within", " within groups"
    return "reliability", " across groups" if gebv.has("reliability_scope") else ""


def _notes(gebv: Table, additive: bool) -> list[str]:
    notes = []
    if gebv.has("population"):
        notes.append(WITHIN_POPULATIONS)
    if gebv.has("reliability_scope"):
        notes.append(ACROSS_GROUPS)
    if not additive:
        notes.append(NOT_INHERITED)
    if gebv.has("reliability_method"):
        notes.append("The reliabilities are approximate, as after iteration or for imputed genotypes.")
    notes.append("Reliabilities follow from the model. gpkit validate measures accuracy on held-out records.")
    return notes


def _agreement(populations: list[dict[str, Any]]) -> Section:
    rows: list[list[Entry | str]] = [
        [
            row["population"],
            Entry(f"{row['animals']:,}"),
            Entry(figure(row["between_animals"], ".2f")),
            Entry(figure(row["slope"], ".2f")),
        ]
        for row in populations
    ]
    text = "Genomic against pedigree relationships. With a slope under 0.5, suspect wrong IDs or parents."
    grid = Grid("", ["population", "genotyped", "correlation", "slope"], rows)
    return Section("Genotypes and pedigree", text, [grid])


def _variances(saved: Saved) -> Section:
    grids = []
    if (variances := saved.table("variances")) is not None:
        variances = variances.select(variances.text("trait1") == variances.text("trait2"))
        grids.append(_estimates("Variances", variances, "term", "#.4g"))
    if (parameters := saved.table("parameters")) is not None:
        grids.append(_estimates("Shares and correlations", parameters, "parameter", ".3f"))
    given = any(not fit["reml"] for fit in saved.summary.get("fits", []))
    text = "They were given, not estimated." if given else "By REML, ± one standard error."
    if not given and any(map(chain_notes, saved.summary.get("fits", []))):
        text = "Posterior means, ± one standard deviation."
    return Section("Variances", text, grids, True)


def _estimates(title: str, table: Table, label: str, pattern: str) -> Grid:
    columns = (*map(table.text, (label, "trait1", "trait2")), *map(table.numbers, ("estimate", "se")))
    rows: list[list[Entry | str]] = []
    for name, first, second, value, error in zip(*columns, strict=True):
        if name not in ("h2_base", *GENETIC_CORRELATIONS):
            traits = first if first == second else f"{first} with {second}"
            rows.append([traits, _spoken(name), estimate(value, error, pattern)])
    return Grid(title, ["trait", label, "estimate"], rows)


def correlations(parameters: Table | None) -> Section:
    """The section on genetic correlations, with a lower triangle for each model that has them."""
    grids = []
    matrices: dict[str, dict[tuple[str, str], Entry]] = {}
    if parameters is not None:
        table = parameters.select(np.isin(parameters.text("parameter"), GENETIC_CORRELATIONS))
        models = table.text("model") if table.has("model") else [""] * len(table)
        columns = (table.text("trait1"), table.text("trait2"), table.numbers("estimate"), table.numbers("se"))
        for model, first, second, value, error in zip(models, *columns, strict=True):
            entry = estimate(value, error, ".2f")._replace(shade=0.8 * np.nan_to_num(value))
            matrices.setdefault(model, {})[second, first] = entry
    for model, entries in matrices.items():
        down, across = (list(dict.fromkeys(names)) for names in zip(*entries, strict=True))
        one_trait = len({name.partition("@")[0] for name in down + across}) == 1
        short = {name: name.partition("@")[2] if one_trait else name for name in down + across}
        if len(across) > WITH_ERRORS:
            entries = {pair: entry._replace(small="") for pair, entry in entries.items()}
        rows: list[list[Entry | str]] = [
            [short[row], *(entries.get((row, name), "") for name in across)] for row in down
        ]
        grids.append(Grid(model, ["", *(short[name] for name in across)], rows))
    text = "Near 1, the same genes count in both. Near 0, one says nothing of the other."
    return Section("Genetic correlations", text, grids)


def _environments(saved: Saved, trait: str) -> Section:
    """The section on the best lines' values in each environment."""
    gebv, levels = (
        table.select(table.text("trait") == trait) for table in map(saved.needed, ("gebv", "levels"))
    )
    best = np.argsort(-gebv.numbers("gebv"))[:BEST]
    names = list(dict.fromkeys(levels.text("level")))
    values = np.vstack([gebv.numbers("gebv"), levels.numbers("gebv").reshape(len(names), -1)])
    pattern = signed_like(values)
    shades = np.nan_to_num(values / (np.nanmax(np.abs(values)) or 1))
    rows: list[list[Entry | str]] = []
    for line in best:
        pairs = zip(values[:, line], shades[:, line], strict=True)
        entries = [Entry(figure(value, pattern), shade=shade) for value, shade in pairs]
        rows.append([gebv.text("id")[line], *entries])
    text = "The values of the best lines overall, as deviations from each environment's mean."
    return Section(f"{trait} in each environment", text, [Grid("", ["line", "mean", *names], rows)])


def _spoken(name: str) -> str:
    heritabilities = {
        "h2": "heritability",
        "h2_within": "heritability within groups",
        "h2_liability": "heritability of the liability",
    }
    heritabilities |= {"tbv_variance": "variance of total breeding values", "T2": "total heritability, T²"}
    return heritabilities.get(name) or name.replace("share_", "share of ").replace("_", " ")


def value_sections(gebv: Table, trait: str, noun: str = "individual") -> Iterator[Section]:
    """The sections on a trait's breeding values: their spread, and the best individuals."""
    table = gebv.select(gebv.text("trait") == trait)
    table = table.select(~np.isnan(table.numbers("gebv")))
    yield _spread(table, trait, noun)
    yield _highest(table, trait, noun)


def _spread(table: Table, trait: str, noun: str) -> Section:
    values = table.numbers("gebv")
    recorded = table.numbers("records") > 0
    column, where = _leading_reliability(table)
    plots = []
    for numbers, label, axis in (
        (values, "breeding value", Axis.around(values)),
        (table.numbers(column), f"reliability{where}", Axis(0, 1)),
    ):
        edges = np.linspace(axis.low, axis.high, BINS + 1)
        series = []
        for colour, (name, chosen) in enumerate((("with records", recorded), ("without records", ~recorded))):
            counts = np.histogram(numbers[chosen & ~np.isnan(numbers)], edges)[0]
            if counts.any():
                series.append(Series("bars", edges, counts.astype(float), name, colour))
        if series:
            height = Axis(0, 1.05 * max(bars.y.max() for bars in series), f"{noun}s")
            plots.append(Plot("", Axis(axis.low, axis.high, label), height, series))
    return Section(f"The spread in {trait}", "", plots, True)


def _highest(table: Table, trait: str, noun: str) -> Section:
    values = table.numbers("gebv")
    column, where = _leading_reliability(table)
    columns = {"value": (values, signed_like(values))}
    if not np.isnan(table.numbers(column)).all():
        columns[f"reliability{where}"] = table.numbers(column), ".2f"
    for kind in filter(table.has, SECOND_VALUES):
        columns["total" if kind == TBV else kind] = table.numbers(kind), signed_like(table.numbers(kind))
    columns["records"] = table.numbers("records"), ".0f"
    texts_shown = {noun: table.text("id")} | ({"group": table.text("group")} if table.has("group") else {})
    apart = next(filter(table.has, ("population", "pool")), None)
    labels = table.labels(apart) if apart else texts([" "] * len(table))
    populations, group = levels_of(labels)
    order = np.argsort(-(table.numbers(TBV) if table.has(TBV) else values), kind="stable")
    grids = []
    for place, name in enumerate(populations[:MOST_PANELS]):
        rows: list[list[Entry | str]] = []
        for row in order[(group[order] == place) & (values[order] != 0)][:BEST]:
            entries = [Entry(figure(numbers[row], pattern)) for numbers, pattern in columns.values()]
            rows.append([*(cells[row] for cells in texts_shown.values()), *entries])
        if rows:
            grids.append(Grid(name.strip(), [*texts_shown, *columns], rows))
    text = "They are ranked by the total breeding value: direct, and social for each mate. " * table.has(TBV)
    if len(populations) > MOST_PANELS:
        text += f"These are the first {MOST_PANELS} of {len(populations)} populations."
    return Section(f"The highest values of {trait}", text, grids, True)
