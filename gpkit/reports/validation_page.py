"""The page of a validation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpkit.data.table import Table
from gpkit.formats.saved import Saved
from gpkit.numerics.arrays import Floats
from gpkit.reports.blocks import (
    MOST_PANELS,
    Axis,
    Entry,
    Grid,
    Interval,
    Intervals,
    Page,
    Plot,
    Section,
    Series,
    estimate,
    figure,
)
from gpkit.reports.categories import score_section
from gpkit.reports.fit_page import correlations
from gpkit.reports.hybrid_sections import class_section
from gpkit.reports.metrics import LR_COLUMNS, MEAN
from gpkit.reports.overview import NOT_INHERITED
from gpkit.validation.blending import BETAS, HeldOut
from gpkit.validation.schemes import ALL

Row = dict[str, Any]
TEXTS = {"model", "model1", "model2", "trait", "training", "population", "environment", "fold"}
TEXTS |= {"note", "status", "differs", "slope_differs_from_1", "slope_within_differs_from_1"}
Z = 1.96
METHOD = (
    "A predictive correlation is that of predictions with records which the model has not seen, corrected "
    "for the fixed effects. It is taken within each population and fold, and then averaged. Intervals show "
    "the chance in which individuals were held out, not that in the training set."
)
WITHIN = (
    "The individuals fall into groups, such as lines or families, and all figures are taken within those. "
    "Telling the groups apart is easy, and says little about choosing among their members."
)
CURVES = (
    "The predictive correlation as the weight moves from one model to another. The peak flatters the "
    "blend, since the same records choose it; gpkit blend measures the gain on other records."
)


def rows_of(table: Table | None, **wanted: str) -> list[Row]:
    """A table's rows that have the `wanted` cells. A wanted column that the table lacks is ignored."""
    if table is None:
        return []
    for name, value in wanted.items():
        if table.has(name):
            table = table.select(table.text(name) == value)
    columns = {name: table.text(name) if name in TEXTS else table.numbers(name) for name in table.names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _mean_rows(saved: Saved, **wanted: str) -> list[Row]:
    """The means over the folds. `r` and the slope are those within groups, where a run has such columns."""
    rows = rows_of(saved.needed("metrics"), fold=MEAN, **wanted)
    for row in rows:
        name = "correlation_within" if "correlation_within" in row else "correlation"
        row |= {"r": row[name], "r_se": row[f"{name}_se"]}
        row |= {key.replace("_within", ""): row[key] for key in row if key.startswith("slope_within")}
    return rows


def page(saved: Saved) -> Page:
    about, counts = saved.summary["validation"], saved.summary["counts"]
    traits = list(about["verdicts"])
    facts = {"scheme": about["scheme"], f"{_noun(saved)} tested": f"{about['held_out']:,}"}
    facts["records"] = f"{sum(counts['records'].values()):,}"
    if "markers" in counts:
        facts["markers"] = f"{counts['markers']:,}"
    sections: list[Section] = []
    for trait in traits:
        sections += _Trait(saved, trait, f": {trait}" if len(traits) > 1 else "").sections()
        fullest = about["training"][-1]
        means = _mean_rows(saved, trait=trait, training=fullest, population=ALL, environment=ALL)
        sections.append(score_section(saved, trait, means, fullest))
    notes = [METHOD]
    if groups := saved.summary.get("groups"):
        facts["groups"] = f"{len(groups['sizes']):,}"
        notes.append(WITHIN)
    if about["at_given_variances"]:
        notes.append(
            f"{', '.join(about['at_given_variances'])}: solved at given variances. If the held-out records "
            "helped to estimate those, the figures are a little too good."
        )
    if about["not_additive"]:
        notes.append(f"{', '.join(about['not_additive'])}: {NOT_INHERITED}")
    notes += dict.fromkeys(
        f"{row['model']}, {row['trait']}, trained on {row['training']}, in {row['population']}: {row['note']}"
        for row in _mean_rows(saved, environment=ALL)
        if row["note"] != "NA"
    )
    subject = " and ".join(traits) if len(traits) < 3 else f"{len(traits)} traits"
    sections.insert(0, class_section(saved))
    sections += [correlations(saved.table("parameters")), _criteria(saved)]
    findings = list(about["verdicts"].values())
    return Page(f"How well {subject} can be predicted", findings, facts, sections, notes[:20])


@dataclass(frozen=True)
class _Trait:
    """The sections of the page on one trait."""

    saved: Saved
    trait: str
    suffix: str  # what follows each heading

    @cached_property
    def means(self) -> dict[tuple[str, str, str], Row]:
        """The means over the folds, by population, training set and model."""
        rows = _mean_rows(self.saved, trait=self.trait, environment=ALL)
        return {(row["population"], row["training"], row["model"]): row for row in rows}

    @property
    def models(self) -> list[str]:
        return self.saved.summary["validation"]["models"]

    @property
    def sets(self) -> list[str]:
        return self.saved.summary["validation"]["training"]

    @property
    def within(self) -> str:
        """The words that follow a figure in a run with groups."""
        return " within groups" if "groups" in self.saved.summary else ""

    @cached_property
    def populations(self) -> list[str]:
        """The populations that get a panel. Too many would hide the result, so then their mean gets one."""
        names = [name for name in dict.fromkeys(key[0] for key in self.means) if name != ALL]
        return names if 0 < len(names) <= MOST_PANELS else [ALL]

    @cached_property
    def best(self) -> str:
        return max(
            self.models, key=lambda model: np.nan_to_num(self.means[ALL, self.sets[-1], model]["r"], nan=-2)
        )

    @cached_property
    def held_out(self) -> HeldOut:
        return HeldOut.of(self.saved.needed("predictions"), self.trait, self.sets[-1], self.models)

    def sections(self) -> Iterator[Section]:
        fullest, several = self.sets[-1], len(self.sets) > 1
        trained = f", trained on {fullest}" if fullest != ALL else ""
        by_model = self._intervals(
            lambda name: {model: self.means[name, fullest, model] for model in self.models}
        )
        text = f"Predictive correlations{self.within} with 95% intervals{trained}. Higher is better."
        yield Section(f"Accuracy{self.suffix}", text, by_model, True)
        if self.saved.needed("metrics").has("environment"):
            yield self._by_environment()
        if several:
            by_set = self._intervals(
                lambda name: {training: self.means[name, training, self.best] for training in self.sets}
            )
            text = f"The same for {self.best}, by training set."
            yield Section(f"Which lines to train on{self.suffix}", text, by_set, True)
            text = (
                f"Predictive correlations{self.within} ± their standard errors. Each line's highest is bold."
            )
            yield Section(f"Every model and training set{self.suffix}", text, self._by_set(self._correlation))
        text = (
            f"Held-out records against the predictions of {self.best}{self.within}{trained}. With a slope of "
            "1 (dashed), predicted differences come true. Below 1 they are overstated, and above 1 "
            "understated."
        )
        yield Section(f"Bias{self.suffix}", text, list(map(self._scatter, self.populations)), True)
        flag = "A star marks a slope that is over two standard errors from 1."
        if several:
            yield Section(f"Slopes{self.suffix}", flag, self._by_set(lambda row, rows: _slope(row)))
        yield self._figures(trained, flag)
        if len(self.models) > 1:
            yield from self._comparisons()

    def _comparisons(self) -> Iterator[Section]:
        yield self._differences()
        text = (
            "The correlations between their predictions. Models that agree less have more to gain from "
            "a blend."
        )
        grids = list(map(self._agreement, self.populations))
        yield Section(f"How alike the models are{self.suffix}", text, grids, len(self.models) < 4)
        plots = [plot for first in range(min(2, len(self.models) - 1)) for plot in self._curves(first)]
        yield Section(f"Blends{self.suffix}", CURVES, plots, True)

    def _by_environment(self) -> Section:
        environments: dict[str, list[Row]] = {}
        for row in _mean_rows(self.saved, trait=self.trait, training=self.sets[-1], population=ALL):
            environments.setdefault(row["environment"], []).append(row)
        rows: list[list[Entry | str]] = [
            [
                name,
                Entry(figure(by_model[0]["n"], ",.0f")),
                *(self._correlation(row, by_model) for row in by_model),
            ]
            for name, by_model in environments.items()
        ]
        grid = Grid("", ["environment", "lines", *self.models], rows)
        text = f"Predictive correlations{self.within} ± their standard errors."
        return Section(f"By environment{self.suffix}", text, [grid])

    def _title(self, population: str) -> str:
        count = f"{self.means[population, self.sets[-1], self.best]['n']:,.0f} {_noun(self.saved)}"
        return count if population == ALL else f"{population}, {count}"

    def _intervals(self, rows_in: Callable[[str], dict[str, Row]]) -> list[Intervals]:
        """A panel for each population, of the labelled rows that `rows_in` gives for it."""
        panels = {}
        for name in self.populations:
            figures = {label: (row["r"], Z * row["r_se"]) for label, row in rows_in(name).items()}
            top = np.nanmax([-2, *(r for r, _ in figures.values())])
            panels[name] = [
                Interval(label, r, r - reach, min(r + reach, 1), r == top)
                for label, (r, reach) in figures.items()
            ]
        axis = axis_around([interval for intervals in panels.values() for interval in intervals])
        return [Intervals(self._title(name), axis, intervals) for name, intervals in panels.items()]

    def _by_set(self, entry: Callable[[Row, list[Row]], Entry]) -> list[Grid]:
        """A grid of training sets x models for each population. `entry` gets a row and all of its grid."""
        grids = []
        for name in self.populations:
            everything = [row for key, row in self.means.items() if key[0] == name]
            rows: list[list[Entry | str]] = [
                [training, *(entry(self.means[name, training, model], everything) for model in self.models)]
                for training in self.sets
            ]
            grids.append(Grid(self._title(name), ["trained on", *self.models], rows))
        return grids

    @staticmethod
    def _correlation(row: Row, rivals: list[Row]) -> Entry:
        r, top = row["r"], np.nanmax([-2, *(rival["r"] for rival in rivals)])
        return estimate(r, row["r_se"], ".2f")._replace(shade=np.nan_to_num(r), strong=r == top)

    def _scatter(self, population: str) -> Plot:
        model = self.models.index(self.best)
        pairs = [
            cell.deviations(np.array([cell.predicted[model], cell.observed]))[:, cell.compared]
            for cell in self.held_out.cells
            if population in (ALL, cell.population) and not cell.repeat
        ]
        x, y = np.hstack([np.zeros((2, 0)), *pairs])
        across, slope = Axis.around(x, "predicted"), self.means[population, self.sets[-1], self.best]["slope"]
        ends = np.array([across.low, across.high])
        lines = [
            Series("dashed", ends, ends, "", 7),
            Series("line", ends, slope * ends, f"slope {figure(slope, '.2f')}", 1),
        ]
        return Plot(
            self._title(population), across, Axis.around(y, "observed"), [Series("points", x, y), *lines]
        )

    def _figures(self, trained: str, flag: str) -> Section:
        labels = {"accuracy": "accuracy", "truth_correlation": "with true values"}
        labels |= {column: column.replace("lr_", "LR ") for column in LR_COLUMNS}
        if self.within:
            labels["correlation"] = "correlation across groups"
        panels = {
            name: [self.means[name, self.sets[-1], model] for model in self.models]
            for name in self.populations
        }
        shown = [
            key for key in labels if any(np.isfinite(row[key]) for rows in panels.values() for row in rows)
        ]

        def entries(row: Row) -> list[Entry | str]:
            further = (Entry(figure(row[key], "#.3g" if key == "lr_bias" else ".2f")) for key in shown)
            return [row["model"], estimate(row["r"], row["r_se"]), _slope(row), *further]

        header = ["model", f"correlation{self.within}", "slope", *(labels[key] for key in shown)]
        grids = [Grid(self._title(name), header, list(map(entries, rows))) for name, rows in panels.items()]
        h2 = self.saved.summary["validation"]["h2_within" if self.within else "h2"][self.trait]
        text = (
            f"Means ± standard errors{trained}. {flag} The accuracy, for additive models, is the "
            f"correlation over the root of the heritability{self.within} ({figure(h2, '.2f')})."
        )
        if "lr_bias" in shown:
            text += (
                " The LR figures compare the values before and after the individuals' records came in: at "
                "best, the bias is 0 and the dispersion and the ratio are 1."
            )
        return Section(f"The figures{self.suffix}", text, grids)

    def _pairs(self, population: str) -> list[Row]:
        """The comparison of each pair of models in a population."""
        table = self.saved.table("comparison")
        return rows_of(table, trait=self.trait, training=self.sets[-1], population=population)

    def _differences(self) -> Section:
        intervals = []
        for pair in self._pairs(ALL):
            if self.best in (pair["model1"], pair["model2"]):
                sign, other = (-1, pair["model2"]) if pair["model1"] == self.best else (1, pair["model1"])
                lower, upper = sorted((sign * pair["lower"], sign * pair["upper"]))
                differs = pair["differs"] == "TRUE"
                intervals.append(Interval(other, sign * pair["difference"], lower, upper, differs))
        text = (
            f"Each model's predictive correlation{self.within} less that of {self.best}, over all "
            "individuals, with a paired 95% interval. One that crosses 0 is within noise."
        )
        intervals.sort(key=lambda interval: -interval.value)
        panel = Intervals("", axis_around(intervals), intervals)
        return Section(f"Is the difference real{self.suffix}?", text, [panel])

    def _agreement(self, population: str) -> Grid:
        entries = {}
        for pair in self._pairs(population):
            r = pair["prediction_correlation"]
            entries[pair["model2"], pair["model1"]] = Entry(figure(r), shade=0.6 * np.nan_to_num(r) ** 9)
        rows: list[list[Entry | str]] = [
            [row, *(entries.get((row, column), "") for column in self.models[:-1])] for row in self.models[1:]
        ]
        return Grid(self._title(population), ["", *self.models[:-1]], rows)

    def _curves(self, first: int) -> list[Plot]:
        later = range(first + 1, len(self.models))
        curves = {self.models[second]: self.held_out.curves(first, second) for second in later}
        return curve_plots(self.models[first], curves, self.models)


def axis_around(intervals: list[Interval]) -> Axis:
    """An axis that holds 0 and the ends of these intervals."""
    return Axis.around([0, *(end for interval in intervals for end in interval[2:4])])


def _noun(saved: Saved) -> str:
    if "hybrids" in saved.summary:
        return "hybrids"
    return "lines" if saved.summary["options"].get("environment") else "individuals"


def _slope(row: Row) -> Entry:
    entry, differs = estimate(row["slope"], row["slope_se"], ".2f"), row["slope_differs_from_1"] == "TRUE"
    return entry._replace(text=f"*{entry.text}", shade=-0.3) if differs else entry._replace(shade=0)


def curve_plots(first: str, curves: dict[str, dict[str, Floats]], models: list[str]) -> list[Plot]:
    """A plot of one model's blends in each population. `curves` is by the other model and population."""
    plots = []
    partner = next(iter(curves)) if len(curves) == 1 else "another"
    for population in list(next(iter(curves.values())))[:MOST_PANELS]:
        series = [
            Series("line", BETAS, by_population[population], other, models.index(other) % 7)
            for other, by_population in curves.items()
        ]
        heights = np.concatenate([line.y + margin for line in series for margin in (-0.002, 0.002)])
        title = f"{first} with {partner}" + ("" if population == ALL else f", in {population}")
        plots.append(
            Plot(title, Axis(0, 1, f"weight of {first}"), Axis.around(heights, "correlation"), series)
        )
    return plots


def _criteria(saved: Saved) -> Section:
    names = {
        "records": ",.0f",
        "aic": ",.1f",
        "aicc": ".4f",
        "gcv": "#.4g",
        "effective_df": ",.1f",
        "residual_variance": "#.4g",
        "theta": ".5g",
    }
    rows: list[list[Entry | str]] = [
        [row["model"], row["trait"], *(Entry(figure(row[name], pattern)) for name, pattern in names.items())]
        for row in rows_of(saved.needed("criteria"))
    ]
    header = [
        "model",
        "trait",
        "records",
        "AIC",
        "AICc per record",
        "GCV",
        "effective df",
        "residual variance",
        "theta",
    ]
    text = (
        "Lower is better. These need no held-out records, and are weaker evidence: AICc is hard on "
        "kernels that follow the records closely. They compare only "
        "models with the same records, fixed effects and traits."
    )
    return Section("Fit to the training records", text, [Grid("", header, rows)])
