"""The table of a random regression's variances over time, and the sections that it adds to a page."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.data.table import Table
from gpkit.evaluation.curve_variances import CurveVariances
from gpkit.formats.saved import Saved
from gpkit.model.columns import legendre
from gpkit.model.spec import RESIDUAL
from gpkit.reports.blocks import Axis, Entry, Grid, Plot, Section, Series, figure, signed_like
from gpkit.reports.listings import by_trait

STEPS = 60
BEST = 8  # as many as the page has colours
MOST_VALUES = 6
POLYNOMIAL = re.compile(r"legendre[0-9]+\((.+),from=([^,]+),to=([^,]+)\)")


def time_table(curves: CurveVariances, further: Sequence[float]) -> dict[str, object]:
    """The .times.tsv, at even steps over the range and at the `further` times."""
    name, rows = curves.records.name, []
    for time in np.union1d([float(f"{time:.12g}") for time in np.linspace(*curves.span, STEPS + 1)], further):
        variances = curves.at(time)
        total, h2 = variances.phenotypic(name), variances.heritability(name)
        residual = total * variances.share(name, [RESIDUAL]).value + variances.known.get(name, 0)
        rows.append((time, total * h2.value, max(total * (1 - h2.value) - residual, 0), residual, *h2))
    names = ("time", "genetic", "other", "residual", "h2", "h2_se")
    return {"trait": name, **dict(zip(names, np.array(rows).T, strict=True))}


def curve_findings(saved: Saved) -> Iterator[str]:
    for trait, table in by_trait(saved.table("times")):
        time, h2 = table.numbers("time"), table.numbers("h2")
        if not np.isnan(h2).all():
            low, high = (
                f"{h2[row]:.2f} at {saved.summary['curve']} {time[row]:.4g}"
                for row in (np.nanargmin(h2), np.nanargmax(h2))
            )
            yield f"The heritability of one record of {trait} is lowest with {low}, and highest with {high}."


def curve_notes(saved: Saved) -> list[str]:
    has_curves = ".coefficients.tsv" in saved.summary["outputs"]
    return ["An individual's value is the mean of its curve over the whole range."] * has_curves


def curve_sections(saved: Saved) -> Iterator[Section]:
    for trait, table in by_trait(saved.table("coefficients")):
        for population, members in _by_population(table, saved.needed("gebv")):
            yield _best_curves(members, trait, population, saved.table("levels"))
    for trait, table in by_trait(saved.table("times")):
        yield _over_time(table, trait, saved.summary["curve"])


def _by_population(table: Table, gebv: Table) -> Iterator[tuple[str, Table]]:
    """Each population's rows of the individuals that have a curve. Curves compare only within one."""
    table = table.select(~np.isnan(table.numbers("legendre0")))
    labels = gebv.labels("population") if gebv.has("population") else texts([""] * len(gebv.text("id")))
    of_id = dict(zip(gebv.text("id"), labels, strict=True))
    populations = texts(of_id[individual] for individual in table.text("id"))
    yield from ((name, table.select(populations == name)) for name in sorted(set(populations)))


def _over_time(table: Table, trait: str, clock: str) -> Section:
    time, h2, error = map(table.numbers, ("time", "h2", "h2_se"))
    axis = Axis(time.min(), time.max(), clock)
    bounds = [Series("dashed", time, np.clip(h2 + sign * error, 0, 1)) for sign in (-1, 1)]
    top = min(1.15 * np.nan_to_num(h2 + np.nan_to_num(error)).max(), 1) or 1
    parts = [
        Series("line", time, table.numbers(name), label, colour)
        for colour, (name, label) in enumerate(
            (("genetic", "genetic"), ("other", "permanent and other"), ("residual", "residual"))
        )
    ]
    plots = [
        Plot("", axis, Axis(0, top, "heritability"), [Series("line", time, h2), *bounds]),
        Plot("", axis, Axis(0, 1.05 * max(np.nan_to_num(part.y).max() for part in parts), "variance"), parts),
    ]
    text = "Polynomials are least sure at the ends of their range."
    if not np.isnan(error).all():
        text = f"The dashes are one standard error away. {text}"
    return Section(f"The heritability of {trait} over time", text, plots, True)


def _best_curves(table: Table, trait: str, population: str, levels: Table | None) -> Section:
    polynomials = [found for found in map(POLYNOMIAL.fullmatch, table.names) if found]
    clock, span = polynomials[0][1], (float(polynomials[0][2]), float(polynomials[0][3]))
    best = table.select(np.argsort(-table.numbers("legendre0"), kind="stable")[:BEST])
    coefficients = np.column_stack(
        [best.numbers(name) for name in ("legendre0", *(p[0] for p in polynomials))]
    )
    time, ids = np.linspace(*span, STEPS + 1), best.text("id")
    curves = coefficients @ legendre(time, span, len(polynomials)).T
    series = [Series("line", time, curve, ids[place], place) for place, curve in enumerate(curves)]
    blocks: list[Plot | Grid] = [
        Plot("", Axis(*span, clock), Axis.around(np.append(curves, 0), "breeding value"), series, wide=True)
    ]
    text = "The genetic curves of the individuals with the highest values, as deviations from the mean curve."
    if levels is not None:
        blocks.append(_values(levels.select(levels.text("trait") == trait), ids))
        text += " Each of their values has its reliability beside it."
    return Section(f"The best curves of {trait}" + f" in {population}" * bool(population), text, blocks)


def _values(levels: Table, ids: np.ndarray) -> Grid:
    names = list(dict.fromkeys(levels.text("level")))[-MOST_VALUES:]
    rows: list[list[Entry | str]] = [[individual] for individual in ids]
    for name in names:
        table = levels.select(levels.text("level") == name)
        table = table.select(positions(ids, table.text("id")))
        values = table.numbers("gebv")
        for row, value, reliability in zip(rows, values, table.numbers("reliability"), strict=True):
            row.append(Entry(figure(value, signed_like(values)), figure(reliability, ".2f")))
    return Grid("", ["individual", *names], rows)
