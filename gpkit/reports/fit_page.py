"""The page of a fit or a prediction."""

from collections.abc import Iterator

import numpy as np

from gpkit.data.labels import levels_of, texts
from gpkit.data.table import Table
from gpkit.formats.saved import Saved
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
from gpkit.reports.overview import NOT_INHERITED, WITHIN_POPULATIONS, by_response

BEST = 10
BINS = 24
WITH_ERRORS = 6  # columns of correlations


def page(saved: Saved) -> Page:
    summary, gebv = saved.summary, saved.needed("gebv")
    traits, reliability = list(dict.fromkeys(gebv.text("trait"))), gebv.numbers("reliability")
    noun = "line" if summary["options"].get("environment") else "animal"
    facts = {
        "model": gebv.text("model")[0],
        f"{noun}s": f"{len(set(gebv.text('id')[~np.isnan(gebv.numbers('gebv'))])):,}",
    }
    if "markers" in summary["counts"]:
        facts["markers"] = f"{summary['counts']['markers']:,}"
    if fits := summary.get("fits", []):
        facts["records"] = f"{sum(own['records'] for own in fits):,}"
    findings, recorded = [], gebv.numbers("records") > 0
    for trait in traits:
        own = (gebv.text("trait") == trait) & ~np.isnan(reliability)
        means = [
            f"{reliability[chosen].mean():.2f} for the {chosen.sum():,} {noun}s {which} records"
            for which, chosen in (("with", own & recorded), ("without", own & ~recorded))
            if chosen.any()
        ]
        h2 = [by_response(fit, "h2").get(trait) for fit in fits]
        start = next(
            (f"The heritability of {trait} is {value:.2f}. " for value in h2 if value is not None), ""
        )
        if means:
            findings.append(
                f"{start}Values{'' if start else f' of {trait}'} have a mean reliability of "
                f"{' and '.join(means)}."
            )
    edges = [note for fit in fits for note in fit["boundaries"]]
    findings += edges * (noun == "animal")  # a trial nearly always has some
    notes = [WITHIN_POPULATIONS] * gebv.has("population") + [NOT_INHERITED] * (
        not summary.get("additive", True)
    )
    if gebv.has("reliability_method"):
        notes.append("The reliabilities are approximate: the equations were solved by iteration.")
    notes.append("Reliabilities follow from the model. gpkit validate measures accuracy on held-out records.")
    sections = [own for trait in traits for own in value_sections(gebv, trait, noun)]
    if summary["options"].get("environment"):
        sections += [_environments(saved, trait) for trait in traits]
        notes[:0] = ["A line's value is its mean over the environments.", *edges]
    sections += [correlations(saved.table("parameters")), *_variances(saved)]
    if rows := summary.get("agreement"):
        cells: list[list[Entry | str]] = [
            [own["population"], Entry(f"{own['animals']:,}")]
            + [Entry(figure(own[name], ".2f")) for name in ("between_animals", "slope")]
            for own in rows
        ]
        text = "Genomic against pedigree relationships. With a slope under 0.5, suspect wrong IDs or parents."
        grid = Grid("", ["population", "genotyped", "correlation", "slope"], cells)
        sections.append(Section("Genotypes and pedigree", text, [grid]))
    return Page(
        f"Breeding values for {', '.join(traits[:4])}{' and more' * (len(traits) > 4)}",
        findings,
        facts,
        sections,
        notes,
    )


def _variances(saved: Saved) -> Iterator[Section]:
    variances, parameters = saved.table("variances"), saved.table("parameters")
    grids = []
    for table, label, pattern in ((variances, "term", "#.4g"), (parameters, "parameter", ".3f")):
        if table is None:
            continue
        columns = (
            table.text(label),
            table.text("trait1"),
            table.text("trait2"),
            *map(table.numbers, ("estimate", "se")),
        )
        rows: list[list[Entry | str]] = [
            [
                first if first == second else f"{first} with {second}",
                _spoken(name),
                estimate(value, error, pattern),
            ]
            for name, first, second, value, error in zip(*columns, strict=True)
            if name not in ("h2_base", "genetic_correlation") and (first == second or label == "parameter")
        ]
        grids.append(
            Grid(
                "Variances" if label == "term" else "Shares and correlations",
                ["trait", label, "estimate"],
                rows,
            )
        )
    given = any(not fit["reml"] for fit in saved.summary.get("fits", []))
    yield Section(
        "Variances",
        "They were given, not estimated." if given else "By REML, ± one standard error.",
        grids,
        True,
    )


def correlations(parameters: Table | None) -> Section:
    """A lower triangle for each model that has genetic correlations."""
    grids, matrices = [], dict[str, dict[tuple[str, str], Entry]]()
    if parameters is not None:
        own = parameters.select(parameters.text("parameter") == "genetic_correlation")
        models = own.text("model") if own.has("model") else [""] * len(own)
        columns = (own.text("trait1"), own.text("trait2"), own.numbers("estimate"), own.numbers("se"))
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
    """How the best lines hold up in each environment."""
    gebv, levels = (own.select(own.text("trait") == trait) for own in map(saved.needed, ("gebv", "levels")))
    best, names = np.argsort(-gebv.numbers("gebv"))[:BEST], list(dict.fromkeys(levels.text("level")))
    values = np.vstack([gebv.numbers("gebv"), levels.numbers("gebv").reshape(len(names), -1)])
    pattern = signed_like(values)
    shades = np.nan_to_num(values / (np.nanmax(np.abs(values)) or 1))
    rows: list[list[Entry | str]] = [
        [
            gebv.text("id")[line],
            *(
                Entry(figure(v, pattern), shade=s)
                for v, s in zip(values[:, line], shades[:, line], strict=True)
            ),
        ]
        for line in best
    ]
    text = "The values of the best lines overall, as deviations from each environment's mean."
    return Section(f"{trait} in each environment", text, [Grid("", ["line", "mean", *names], rows)])


def _spoken(name: str) -> str:
    return "heritability" if name == "h2" else name.replace("share_", "share of ").replace("_", " ")


def value_sections(gebv: Table, trait: str, noun: str = "animal") -> Iterator[Section]:
    """The spread of the values, and the best animals."""
    table = gebv.select(gebv.text("trait") == trait)
    table = table.select(~np.isnan(table.numbers("gebv")))
    values, reliability, records = (table.numbers(name) for name in ("gebv", "reliability", "records"))
    plots = []
    for numbers, label, axis in (
        (values, "breeding value", Axis.around(values)),
        (reliability, "reliability", Axis(0, 1)),
    ):
        edges, series = np.linspace(axis.low, axis.high, BINS + 1), []
        for colour, (name, chosen) in enumerate(
            (("with records", records > 0), ("without records", ~(records > 0)))
        ):
            if (counts := np.histogram(numbers[chosen & ~np.isnan(numbers)], edges)[0]).any():
                series.append(Series("bars", edges, counts.astype(float), name, colour))
        if series:
            height = Axis(0, 1.05 * max(own.y.max() for own in series), f"{noun}s")
            plots.append(Plot("", Axis(axis.low, axis.high, label), height, series))
    yield Section(f"The spread in {trait}", "", plots, True)

    populations, group = levels_of(
        table.labels("population") if table.has("population") else texts(" " * len(table))
    )
    grids, order, pattern = [], np.argsort(-values, kind="stable"), signed_like(values)
    rated = not np.isnan(reliability).all()
    for place, name in enumerate(populations[:MOST_PANELS]):
        rows: list[list[Entry | str]] = [
            [
                table.text("id")[row],
                Entry(figure(values[row], pattern)),
                *[Entry(figure(reliability[row], ".2f"))] * rated,
                Entry(figure(records[row], ".0f")),
            ]
            for row in order[(group[order] == place) & (values[order] != 0)][:BEST]
        ]
        grids += (
            [Grid(name.strip(), [noun, "value", *["reliability"] * rated, "records"], rows)] if rows else []
        )
    more = f"These are the first {MOST_PANELS} of {len(populations)} populations." * (
        len(populations) > MOST_PANELS
    )
    yield Section(f"The highest values of {trait}", more, grids, True)
