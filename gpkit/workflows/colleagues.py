"""The files for colleagues: the breeding values with one row for each individual, and a workbook."""

from pathlib import Path

from gpkit.formats.delimited import Columns
from gpkit.formats.workbook_writer import MOST_ROWS, fits_a_sheet, write_workbook
from gpkit.reports.wide import wide_table
from gpkit.runtime.progress import log, step
from gpkit.workflows.options.routine import SUFFIXES, WIDE, WORKBOOK
from gpkit.workflows.run import Run

SHEETS = (
    *("values", "ranking", "contributions", "matings", "crosses", "hybrids", "levels", "proofs"),
    *("parameters", "variances", "fixed", "qc"),
)


def keep_tables(names: tuple[str, ...], run: Run) -> None:
    """Have the run hold on to the tables that the files of these `names` are made from."""
    run.kept_names = ("gebv", *SHEETS) if WORKBOOK in names else ("gebv",) * (WIDE in names)


def write_for_colleagues(names: tuple[str, ...], run: Run) -> None:
    tables = dict(run.kept)
    if "gebv" in tables:
        tables["values"] = wide_table(tables["gebv"])
        if WIDE in names:
            run.write(WIDE, tables["values"])
    if WORKBOOK not in names:
        return
    sheets = {name: tables[name] for name in SHEETS if name in tables}
    too_long = [name for name, table in sheets.items() if not fits_a_sheet(table)]
    for name in too_long:
        log.warning("The workbook lacks the table %s, since a sheet holds %s rows.", name, f"{MOST_ROWS:,}")
        del sheets[name]
    with step("Workbook"):
        write_workbook(run.outputs.path(SUFFIXES[WORKBOOK]), sheets | {"about": _about(run, too_long)})


def _about(run: Run, too_long: list[str]) -> Columns:
    """The workbook's sheet `about`, which tells a reader which evaluation this is."""
    summary = run.summary
    rows = [(name, summary[name]) for name in ("gpkit", "command", "started")]
    rows += [("formula", fit["formula"]) for fit in summary.get("fits", ())]
    weights = summary.get("selection", {}).get("weights", {})
    rows += [(f"weight of {trait}", weight) for trait, weight in weights.items()]
    rows += [("input", Path(path).name) for path in run.inputs]
    rows += [("too long for a sheet", name) for name in too_long]
    return {"item": [item for item, _ in rows], "value": [value for _, value in rows]}
