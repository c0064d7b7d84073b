"""The page of a blend."""

import numpy as np

from gpkit.formats.saved import Saved
from gpkit.numerics.arrays import Floats
from gpkit.reports.blocks import Axis, Entry, Grid, Interval, Intervals, Page, Section, figure
from gpkit.reports.fit_page import value_sections
from gpkit.reports.overview import WITHIN_POPULATIONS
from gpkit.reports.validation_page import CURVES, METHOD, curve_plots, rows_of


def page(saved: Saved) -> Page:
    about, gebv, sections = saved.summary["blend"], saved.needed("gebv"), list[Section]()
    traits, models = list(dict.fromkeys(gebv.text("trait"))), about["models"]
    for trait in traits:
        suffix, weights = f": {trait}" * (len(traits) > 1), rows_of(saved.needed("weights"), trait=trait)
        rows: list[list[Entry | str]] = [
            [
                own["model"],
                Entry(figure(own["weight"], ".2f").replace("NA", "")),
                Entry(figure(own["correlation"])),
            ]
            for own in weights
        ]
        gains = [
            Interval(own["model"], own["gain"], own["lower"], own["upper"]) for own in weights[: len(models)]
        ]
        blocks: list[Grid | Intervals] = [Grid("Weights", ["model", "weight", "correlation"], rows)]
        if about["verdicts"]:
            axis = Axis.around([0, *(end for own in gains for end in own[2:4])])
            blocks.append(Intervals("The blend's gain over each, with 95% intervals", axis, gains))
        text = "Each animal was scored with weights that other animals' records chose." * about["learned"]
        sections.append(Section(f"Weights and gain{suffix}", text, blocks, True))
        curves: dict[str, dict[str, dict[str, Floats]]] = {}
        for own in rows_of(saved.table("curve"), trait=trait):
            pair = curves.setdefault(own["model1"], {}).setdefault(own["model2"], {})
            pair[own["population"]] = np.append(pair.get(own["population"], []), own["correlation"])
        plots = [plot for first, own in curves.items() for plot in curve_plots(first, own, models)]
        sections += [
            Section(f"Blend curves{suffix}", CURVES.partition(";")[0] + ".", plots, True),
            *value_sections(gebv, trait),
        ]
    facts = {
        "weights": "learned" if about["learned"] else "given",
        "animals": f"{saved.summary['counts']['animals']:,}",
    }
    notes = [METHOD] * bool(about["verdicts"]) + [WITHIN_POPULATIONS] * gebv.has("population")
    notes.append("A blend has no reliability: the average of its parts' reliabilities would be wrong.")
    return Page(f"A blend of {', '.join(models)}", list(about["verdicts"].values()), facts, sections, notes)
