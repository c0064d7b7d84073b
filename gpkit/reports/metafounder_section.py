"""The part of a fit's page that is about its metafounders."""

from gpkit.formats.saved import Saved
from gpkit.reports.blocks import Entry, Grid, Section, estimate, figure

MOST_SHOWN = 12


def metafounder_notes(saved: Saved) -> list[str]:
    if not (stated := saved.summary.get("metafounders")):
        return []
    return [
        f"Heritabilities and reliabilities refer to {stated['base']}, the base metafounder. Values and "
        "variances are on the metafounders' scale."
    ]


def metafounder_sections(saved: Saved) -> list[Section]:
    """The section on metafounders: their relationships Gamma, and each one's difference from the base."""
    gamma, values = saved.table("gamma"), saved.table("metafounders")
    if gamma is None or values is None:
        return []
    stated = saved.summary["metafounders"]
    names = stated["names"][:MOST_SHOWN]
    pairs = zip(gamma.text("group1"), gamma.text("group2"), gamma.numbers("estimate"), strict=True)
    entries = {(second, first): Entry(figure(value, ".2f")) for first, second, value in pairs}
    related: list[list[Entry | str]] = [[a, *(entries.get((a, b), "") for b in names)] for a in names]
    columns = (*map(values.text, ("metafounder", "trait")), *map(values.numbers, ("above_base", "se")))
    differences: list[list[Entry | str]] = [
        [name, trait, estimate(value, error, "+.3g")]
        for name, trait, value, error in zip(*columns, strict=True)
        if name in names and name != stated["base"]
    ]
    grids = [Grid("Gamma", ["", *names], related)]
    if differences:
        grids.append(Grid(f"Above {stated['base']}", ["group", "trait", "value"], differences))
    text = f"Gamma was {'estimated from the genotypes' if stated['estimated'] else 'given'}."
    if len(stated["names"]) > MOST_SHOWN:
        text += f" These are the first {MOST_SHOWN} of {len(stated['names'])} groups."
    return [Section("Metafounders", text, grids, True)]
