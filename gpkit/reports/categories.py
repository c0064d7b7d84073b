"""The columns, summary entries and page sections of categorical traits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpkit.formats.saved import Saved
from gpkit.model.categories import Thresholds, has_two_values, liability_heritability
from gpkit.model.variances import Estimate
from gpkit.numerics.arrays import Array
from gpkit.reports.blocks import MOST_PANELS, Axis, Entry, Grid, Plot, Section, Series, estimate, figure
from gpkit.solvers.solution import Fitted, Solution

PROBABILITY = "probability_"
CURVE_POINTS = 40
SCORES = (
    "The area under the curve (AUC) is the chance that a record of a higher category has the higher "
    "prediction: 0.5 is no skill. A calibration slope of 1 means that the probabilities differ as much as "
    "the outcomes do."
)


def probability_columns(gebv: Mapping[str, Array], thresholds: Mapping[str, Thresholds]) -> dict[str, Array]:
    """The further columns of a .gebv.tsv: each category's probability at average effects."""
    columns: dict[str, Array] = {}
    for trait, of_trait in thresholds.items():
        rows = gebv["trait"] == trait
        for name, found in zip(of_trait.categories, of_trait.probabilities(gebv["gebv"][rows]), strict=True):
            columns.setdefault(PROBABILITY + name, np.full(len(rows), np.nan))[rows] = found
    return columns


def liability_h2(solution: Solution, response: Fitted) -> Estimate | None:
    """The h2 on the liability scale of a trait that has two values and was fitted as linear."""
    y = response.observations.y
    if response.name in solution.liabilities or not has_two_values(y):
        return None
    h2 = solution.variances.heritability(response.name)
    return Estimate(*(liability_heritability(value, float((y == y.max()).mean())) for value in h2))


def category_parameters(solution: Solution, response: Fitted) -> dict[str, Estimate]:
    """A response's further rows of .parameters.tsv."""
    if liability := solution.liabilities.get(response.name):
        names, cuts, _ = liability.thresholds
        pairs = zip(names, names[1:], cuts, strict=False)
        return {f"threshold_{lower}|{upper}": Estimate(cut) for lower, upper, cut in pairs}
    h2 = liability_h2(solution, response)
    return {"h2_liability": h2} if h2 else {}


def category_summary(solution: Solution) -> dict[str, Any]:
    """A fit's further entries in the summary."""
    categories = {
        name: {
            "names": list(liability.thresholds.categories),
            "records": np.bincount(liability.codes, minlength=len(liability.thresholds.categories)).tolist(),
            "thresholds": liability.thresholds.cuts.tolist(),
        }
        for name, liability in solution.liabilities.items()
    }
    converted = {each.name: h2.value for each in solution.responses if (h2 := liability_h2(solution, each))}
    return {key: entry for key, entry in (("categories", categories), ("h2_liability", converted)) if entry}


def probability_sections(saved: Saved) -> Iterator[Section]:
    """A plot for each categorical trait, of its categories' probabilities against the breeding value."""
    gebv = saved.needed("gebv")
    names = [name for name in gebv.names if name.startswith(PROBABILITY)]
    for trait in dict.fromkeys(gebv.text("trait") if names else ()):
        table = gebv.select((gebv.text("trait") == trait) & ~np.isnan(gebv.numbers("gebv")))
        if not len(table):
            continue
        values = table.numbers("gebv")
        order = np.argsort(values)
        table = table.select(
            order[np.searchsorted(values[order], np.linspace(values.min(), values.max(), CURVE_POINTS))]
        )
        used = [name for name in names if not np.isnan(table.numbers(name)).all()]
        curves = [
            Series(
                "line", table.numbers("gebv"), table.numbers(name), name.removeprefix(PROBABILITY), colour % 8
            )
            for colour, name in enumerate(used)
        ]
        if curves:
            plot = Plot("", Axis.around(values, "breeding value"), Axis(0, 1, "probability"), curves)
            text = "The probability of each category for an individual with this value, at average effects."
            yield Section(f"The categories of {trait}", text, [plot])


def score_section(saved: Saved, trait: str, means: list[dict[str, Any]], training: str) -> Section:
    """A validation's section on a categorical trait. `means` are the models' rows over all folds."""
    blocks: list[Grid | Plot] = []
    calibration = saved.table("calibration")
    if calibration is not None and trait in calibration.text("trait"):
        rows: list[list[Entry | str]] = [
            [
                row["model"],
                estimate(row["auc"], row["auc_se"]),
                estimate(row["calibration_slope"], row["calibration_slope_se"], ".2f"),
                Entry(figure(row["brier"], ".4f")),
            ]
            for row in means
        ]
        blocks.append(Grid("", ["model", "AUC", "calibration slope", "Brier score"], rows))
        table = calibration.select(
            (calibration.text("trait") == trait) & (calibration.text("training") == training)
        )
        for category in list(dict.fromkeys(table.text("category")))[1:MOST_PANELS]:
            part = table.select(table.text("category") == category)
            x, y, models = part.numbers("expected"), part.numbers("observed"), part.text("model")
            axis = Axis.around(np.append(x, y))
            ends = np.array([axis.low, axis.high])
            series = [
                Series("marks", x[models == model], y[models == model], model, colour % 7)
                for colour, model in enumerate(dict.fromkeys(models))
            ]
            blocks.append(
                Plot(
                    f"The share of '{category}' in each fifth of the predictions",
                    Axis(axis.low, axis.high, "expected"),
                    Axis(axis.low, axis.high, "observed"),
                    [Series("dashed", ends, ends, "", 7), *series],
                )
            )
    return Section(f"The categories of {trait}", SCORES, blocks, True)
