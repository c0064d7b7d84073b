"""The tables and the summary of a scan."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtri

from gpkit.association.estimates import MOST_PEAKS
from gpkit.association.scanning import Scan
from gpkit.data.genotypes import Markers, plain_chromosomes
from gpkit.data.labels import levels_of, natural_order, texts
from gpkit.model.spec import MARKER, ModelSpec, Variable
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.relationships.base import Base
from gpkit.reports.columns import by_column, from_rows, stacked
from gpkit.reports.fits import boundaries
from gpkit.reports.overview import Overview

PEAK_COLUMNS = (
    *("trait", "term", "marker", "chromosome", "position", "allele"),
    *("effect", "se", "p", "conditional_p"),
)
SHOWN_PEAKS = 10
ACROSS, UP = 300, 50  # the cells of a plot, each of which keeps one point
INFLATED = 1.5
ROUGH = 0.03  # A larger relative error of the approximate se prompts a hint at the exact solver.


def scan_table(scans: Sequence[Scan], base: Base) -> dict[str, Array]:
    """The .scan.tsv, with every marker's test on every trait."""
    markers, tables = base.markers, []
    joint = any(len(scan.responses) > 1 for scan in scans)
    approximate = not all(scan.exact.all() for scan in scans)
    places: dict[str, Any] = {
        "marker": markers.labels(),
        "chromosome": markers.chromosome,
        "position": markers.position,
    }
    for scan in scans:
        effect, se, joint_p = scan.estimates
        for index, (name, strength) in enumerate(
            zip(scan.responses, scan.estimates.minus_log10_p.T, strict=True)
        ):
            table = places | {"allele": markers.allele, "effect": effect[:, index], "se": se[:, index]}
            table |= {"p": 10**-strength, "trait": name, "other_allele": markers.other_allele}
            table |= {"frequency": base.frequency, "minus_log10_p": strength}
            if joint:
                table["joint_p"] = joint_p
            if approximate:
                table["se_method"] = texts(["approximate", "exact"])[scan.exact.astype(int)]
            tables.append(table)
    return stacked(tables)


def peak_table(scans: Sequence[Scan], markers: Markers) -> dict[str, list[Any]]:
    """The .peaks.tsv, with each trait's strongest peak first."""
    rows, names = [], markers.labels()
    for scan in scans:
        (effect, se, _), strength = scan.estimates, scan.estimates.minus_log10_p
        for marker, index, beside in sorted(
            scan.peaks, key=lambda peak: (peak.response, -strength[peak.marker, peak.response].round(3))
        ):
            place = markers.chromosome[marker], markers.position[marker], markers.allele[marker]
            test = effect[marker, index], se[marker, index], 10 ** -strength[marker, index], 10**-beside
            term = str(Variable(names[marker], MARKER))
            rows.append((scan.responses[index], term, names[marker], *place, *test))
    return by_column(rows, PEAK_COLUMNS)


def point_table(scans: Sequence[Scan], markers: Markers) -> dict[str, Array]:
    """The .points.tsv, with what the page plots: the highest marker in each small cell of each plot."""
    chromosome, x = genome_places(markers)
    tables = []
    for scan in scans:
        for index, strength in enumerate(scan.estimates.minus_log10_p.T):
            order = np.argsort(-strength, kind="stable")[: np.isfinite(strength).sum()]
            y, expected = strength[order], -np.log10((np.arange(len(order)) + 0.5) / max(len(order), 1))
            shown, quantiles = _thinned(x[order], y), _thinned(expected / expected.max(initial=1), y)
            peaks = np.array([peak.marker for peak in scan.peaks if peak.response == index], np.intp)
            for plot, chosen, across in (
                ("manhattan", order[shown], x[order[shown]]),
                ("peaks", peaks, x[peaks]),
                ("quantile", order[quantiles], expected[quantiles]),
            ):
                table = {"trait": scan.responses[index], "plot": plot, "chromosome": chromosome[chosen]}
                tables.append(table | {"x": across.round(4), "y": strength[chosen].round(3)})
    return stacked(tables)


def genome_places(markers: Markers) -> tuple[Texts, Floats]:
    """Each marker's chromosome, and its place from 0 to 1 along them all. Unmapped markers come last."""
    names, codes = levels_of(plain_chromosomes(markers.chromosome))
    order = sorted(range(len(names)), key=lambda code: (names[code] == "0", natural_order(str(names[code]))))
    low, high = np.full(len(names), np.inf), np.zeros(len(names))
    np.minimum.at(low, codes, markers.position)
    np.maximum.at(high, codes, markers.position)
    lengths, within = high - low, markers.position - low[codes]
    # A chromosome without positions has its markers in the file's order, as densely as the others.
    counts, by_order = np.bincount(codes), (lengths <= 0) | (names == "0")
    gap = lengths[~by_order].sum() / counts[~by_order].sum() if not by_order.all() else 1.0
    rank = np.argsort(np.argsort(codes, kind="stable")) - (np.cumsum(counts) - counts)[codes]
    lengths, within = np.where(by_order, gap * counts, lengths), np.where(by_order[codes], gap * rank, within)
    lengths = lengths + 0.1 * lengths.mean()
    starts = np.empty(len(names))
    starts[order] = np.cumsum(lengths[order]) - lengths[order]
    return names[codes], (starts[codes] + within + 0.05 * lengths.mean()) / lengths.sum()


def _thinned(x: Floats, y: Floats) -> Integers:
    """The first point in each cell, for x from 0 to 1."""
    cells = (x * ACROSS).astype(int) * (UP + 1) + (y / y.max(initial=1) * UP).astype(int)
    return np.sort(np.unique(cells, return_index=True)[1])


def summary(scans: Sequence[Scan], spec: ModelSpec, threshold: float, loco: bool) -> dict[str, Any]:
    """The scan's entry in the summary."""
    traits = [entry for scan in scans for entry in _responses(scan, threshold)]
    fits = [
        {
            "formula": spec.formula(scan.solution.traits),
            "status": scan.solution.status,
            "solver": scan.solution.solver,
            "records": scan.solution.records,
            "h2": {
                fitted.name: scan.solution.variances.heritability(fitted.name).value
                for fitted in scan.solution.responses
            },
            "boundaries": boundaries(scan.solution),
            "se_error": None if scan.exact.all() else scan.error,
        }
        for scan in scans
    ]
    warnings = [
        f"The tests of {entry['trait']} are inflated by {entry['inflation']:.2f}. Unless large genes "
        "explain that, the model lacks a relationship or a fixed effect, such as --population."
        for entry in traits
        if entry["inflation"] > INFLATED and not loco
    ]
    if not all(scan.exact.all() for scan in scans):
        error = max(scan.error for scan in scans)
        remedy = " More --memory may allow --solver exact." if error > ROUGH else ""
        warnings.append(
            f"The solver approximates se, with an error of {error:.1%}. It is exact for the "
            f"strongest markers, as the column se_method shows.{remedy}"
        )
    if not loco and any(len({peak.marker for peak in scan.peaks}) == MOST_PEAKS for scan in scans):
        warnings.append(f"The search stopped at {MOST_PEAKS} peaks. Add them to the formula, and scan again.")
    return {"loco": loco, "threshold": 10**-threshold, "traits": traits, "fits": fits, "warnings": warnings}


def _responses(scan: Scan, threshold: float) -> Iterator[dict[str, Any]]:
    """Each response's counts, and its genomic inflation factor (Devlin and Roeder 1999)."""
    (effect, se, _), strength = scan.estimates, scan.estimates.minus_log10_p
    for index, name in enumerate(scan.responses):
        statistics = np.square(effect[:, index] / se[:, index])
        statistics = statistics[np.isfinite(statistics)]
        yield {
            "trait": name,
            "tested": len(statistics),
            "significant": int((strength[:, index] >= threshold).sum()),
            "peaks": sum(peak.response == index for peak in scan.peaks),
            "inflation": float(np.median(statistics) / chdtri(1, 0.5)) if len(statistics) else np.nan,
        }


def overviews(about: dict[str, Any], peaks: dict[str, list[Any]]) -> Iterator[Overview]:
    note = f"A marker is significant below p = {about['threshold']:.2g}."
    yield Overview("Markers", from_rows(about["traits"], list(about["traits"][0])), note)
    strongest = sorted(np.argsort(peaks["p"], kind="stable")[:SHOWN_PEAKS])
    names = ("trait", "term", "chromosome", "position", "effect", "se", "p")
    yield Overview("Peaks", {name: [peaks[name][row] for row in strongest] for name in names})
