"""One self-contained HTML page for any finished run."""

from dataclasses import replace
from importlib.resources import files
from pathlib import PurePath

from jinja2 import Environment, StrictUndefined

from gpkit.formats.saved import Saved
from gpkit.reports import blend_page, compare_page, fit_page, qc_page, select_page, validation_page
from gpkit.reports.blocks import Entry, Grid, Page, Section, figure
from gpkit.reports.overview import shown

PAGES = {
    "fit": fit_page.page,
    "predict": fit_page.page,
    "select": select_page.page,
    "compare": compare_page.page,
    "validate": validation_page.page,
    "blend": blend_page.page,
    "qc": qc_page.page,
}


def page_of(saved: Saved) -> str:
    summary = saved.summary
    page = PAGES.get(summary["command"], _plain_page)(saved)
    page = replace(page, sections=[own for own in (*page.sections, _data(saved)) if own.blocks])
    if "caution" in summary:
        page = replace(page, findings=[*page.findings, summary["caution"]])
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files("gpkit.reports").joinpath("page.html").read_text("utf-8"))
    # Only names, since the page will be forwarded, and paths say more about a machine than about a run.
    inputs = [(PurePath(own["path"]).name, (own["sha256"] or "")[:12]) for own in summary["inputs"]]
    run = PurePath(summary["options"]["out"]).name
    return template.render(page=page, summary=summary, run=run, inputs=inputs, figure=figure)


def _plain_page(saved: Saved) -> Page:
    figures = saved.summary.get("counts", {}) | saved.summary.get("matrix", {})
    facts = {name.replace("_", " "): shown(own) for name, own in figures.items() if not isinstance(own, dict)}
    return Page(f"gpkit {saved.summary['command']}", facts=facts)


def _data(saved: Saved) -> Section:
    rows: list[list[Entry | str]] = [
        [own["reason"], f"{own['kind']}s {own['action']}", Entry(f"{own['count']:,}")]
        for own in saved.summary.get("quality_control", [])
    ]
    grids = [Grid("", ["reason", "what", "count"], rows)] if rows else []
    return Section("Left out or flagged", "The run's .qc.tsv names each one.", grids)
