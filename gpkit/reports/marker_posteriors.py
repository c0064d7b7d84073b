"""The tables of a Bayesian fit's markers, and the notes on its chains for the page and the overview."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpkit.data.genotypes import Markers
from gpkit.evaluation.windows import LARGE_SHARE, window_shares
from gpkit.formats.saved import Saved
from gpkit.numerics.arrays import Array, Floats
from gpkit.reports.blocks import Entry, Grid, Section, figure
from gpkit.reports.columns import stacked
from gpkit.solvers.solution import MarkerPosterior

SHOWN_WINDOWS = 10


def inclusion_column(posteriors: Mapping[str, MarkerPosterior]) -> Floats:
    """Each trait's inclusion probabilities, one below another as in .effects.tsv."""
    return np.concatenate([_on_all_markers(each, each.inclusion) for each in posteriors.values()])


def weight_table(posteriors: Mapping[str, MarkerPosterior], markers: Markers) -> dict[str, Array]:
    """The .marker_weights.tsv: each effect's variance, over their mean. `weight` averages the traits."""
    columns = {}
    for trait, posterior in posteriors.items():
        weights = _unweighted(posterior, posterior.weights)
        columns[f"weight_{trait}"] = weights / weights.mean()
    table = {"marker": markers.labels(), "weight": np.mean(list(columns.values()), axis=0)}
    return table | columns if len(columns) > 1 else table


def _unweighted(posterior: MarkerPosterior, squares: Floats) -> Floats:
    """Squared effects on all markers, as they would be if the term gave the markers no weights."""
    weights = posterior.genotypes.base.weights
    return _on_all_markers(posterior, squares) * (1 if weights is None else weights)


def _on_all_markers(posterior: MarkerPosterior, column: Floats) -> Floats:
    return posterior.genotypes.on_all_markers(column[:, None])[:, 0]


def window_table(
    posteriors: Mapping[str, MarkerPosterior], markers: Markers, length: int
) -> dict[str, Array]:
    """The .windows.tsv, with each window's share of each trait's genetic variance."""
    tables, labels = [], markers.labels()
    for trait, posterior in posteriors.items():
        windows, squares = window_shares(posterior, length), _unweighted(posterior, posterior.squares)
        first, last = ([members[end] for members in windows.members] for end in (0, -1))
        tables.append(
            {
                "trait": trait,
                "chromosome": markers.chromosome[first],
                "start": markers.position[first],
                "end": markers.position[last],
                "markers": np.array(list(map(len, windows.members))),
                "share": windows.share,
                "share_sd": windows.share_deviation,
                "probability": windows.probability,
                "top_marker": labels[[members[squares[members].argmax()] for members in windows.members]],
            }
        )
    return stacked(tables)


def chain_notes(fit: Mapping[str, Any]) -> list[str]:
    """How well a fit's chains agree, in a sentence, if it has any."""
    if "r_hat" not in (chains := fit.get("sampling", {})):
        return []
    return [
        f"{fit['traits'][0]}: {chains['chains']} chains of {chains['sweeps']:,} sweeps have an R-hat of "
        f"{chains['r_hat']:.3f}. The values' Monte Carlo error is {chains['monte_carlo_error']:.2g}, or "
        f"{chains['monte_carlo_share']:.0%} of their standard error."
    ]


def window_sections(saved: Saved) -> list[Section]:
    """A section for each trait, on the windows with the most genetic variance."""
    if (table := saved.table("windows")) is None:
        return []
    sections = []
    text = f"The last column is the probability that a window holds over {LARGE_SHARE:.0%} of the variance."
    for trait in dict.fromkeys(table.text("trait")):
        windows = table.select(table.text("trait") == trait)
        windows = windows.select(np.argsort(-windows.numbers("share"), kind="stable")[:SHOWN_WINDOWS])
        patterns = {"start": ",.0f", "end": ",.0f", "share": ".1%", "probability": ".2f"}
        columns: list[Any] = [windows.text("chromosome"), windows.text("top_marker")]
        columns += [
            [Entry(figure(x, form)) for x in windows.numbers(name)] for name, form in patterns.items()
        ]
        grid = Grid("", ["chromosome", "top marker", *patterns], list(map(list, zip(*columns, strict=True))))
        sections.append(Section(f"Where the genetic variance of {trait} lies", text, [grid]))
    return sections
