"""The part of gpkit qc that checks records."""

from collections import Counter

import numpy as np

from gpkit.checks.outliers import FEWEST_MEMBERS, record_deviations
from gpkit.data.labels import levels_of, repeated, texts
from gpkit.data.numerals import is_number
from gpkit.data.outliers import far_values, in_other_unit
from gpkit.data.records import AnimalTable, Attributes, Records
from gpkit.numerics.arrays import Floats, Texts
from gpkit.reports.columns import by_column
from gpkit.runtime.errors import InputError
from gpkit.workflows.checking.audit import Audit

FEWEST_VALUES = 10  # a column with fewer is taken for a factor, unless --trait names it
NOT_TRAITS = ("fid", "iid", "id", "sire", "dam", "pat", "mat", "")


def check_records(audit: Audit, rows: AnimalTable, attributes: Attributes) -> None:
    options, table = audit.options, rows.table
    records = Records(table, rows.ids, rows.id_column, attributes)
    factors = _factors(audit, records)
    traits = [table.spelled(name) for name in options.trait] or _measurements(records, list(factors))
    if not traits:
        audit.skip(f"No column of {table.source} looks like a trait. Name one with --trait.")
    _flag_repeats(audit, records)
    # A record without an environment is in none. Without --environment, all are in one.
    environment = factors.get(records.spelled(options.environment)) if options.environment else None
    groups = levels_of(["all"] * len(table) if environment is None else environment)[1]
    codes = [levels_of(labels)[1] for labels in factors.values()]
    outliers, described = [], {}
    recorded = np.full(len(table), not traits)
    for trait in traits:
        if (values := _values(audit, records, trait)) is None:
            continue
        recorded |= (known := ~np.isnan(values))
        deviations = record_deviations(values, codes, groups)
        if unjudged := (known & np.isnan(deviations)).sum():
            where = "" if environment is None else " in their environment"
            needed = f"{FEWEST_MEMBERS} records{where}"
            audit.skip(f"{unjudged:,} records of {trait} were not checked for outliers: that needs {needed}.")
        outlying = np.abs(deviations) > options.outlier_sd
        # A frequent code widens the standard deviation, so whatever would stop a fit is listed too.
        outlying[known] |= far_values(values[known], [levels[known] for levels in codes])
        for levels in codes:
            outlying[known] |= in_other_unit(values[known], levels[known])
        far = np.flatnonzero(outlying)
        audit.run.findings.flagged("record", rows.ids[far], f"outlying {trait}", values[far])
        outliers += [(rows.ids[row], trait, table.lines[row], values[row], deviations[row]) for row in far]
        described[trait] = _described(values[known]) | {"outliers": len(far)}
    for name, labels in factors.items():
        audit.flag_tiny_groups(labels[recorded], name, "records")
        audit.run.findings.flagged("record", rows.ids[recorded & (labels == "")], f"no {name}")
    audit.run.write("outliers", by_column(outliers, ("id", "trait", "line_of_file", "value", "deviations")))
    audit.run.summary["traits"] = described


def _flag_repeats(audit: Audit, records: Records) -> None:
    """Flag repeated IDs. In a trial a line has many plots, so only a whole repeated row is suspect."""
    if audit.options.environment:
        again = repeated(map(tuple, records.table.cells.tolist()))
        reason = "the same row twice, at this line of the file"
        audit.run.findings.flagged("record", records.ids[again], reason, records.table.lines[again])
    else:
        rows = Counter(records.ids[repeated(records.ids)])
        audit.run.findings.flagged("record", rows, "ID on several rows", rows.values())


def _values(audit: Audit, records: Records, trait: str) -> Floats | None:
    """A trait's values, or None if they cannot be checked."""
    table = records.table
    with audit.reporting(f"the records of {trait}"):
        values = table.numbers(trait)
        faulty = np.isnan(values) & table.recorded(trait)
        reason = f"faulty {trait}, checked as missing"
        audit.run.findings.flagged("record", records.ids[faulty], reason, table.text(trait)[faulty])
        if not len(known := values[~np.isnan(values)]) or known.min() == known.max():
            raise InputError(f"{table.source}: {trait} is {'constant' if len(known) else 'empty'}.")
        return values
    return None


def _described(values: Floats) -> dict[str, float]:
    moments = {"records": len(values), "mean": values.mean(), "sd": values.std(ddof=1)}
    return moments | {"lowest": values.min(), "highest": values.max()}


def _factors(audit: Audit, records: Records) -> dict[str, Texts]:
    """Each factor's labels. As in a fit, each environment has its own levels of the other factors."""
    options, factors = audit.options, {}
    within = [options.environment] if options.environment else []
    for term in filter(None, (options.environment, options.population, *options.fixed)):
        names = [*within, *([term] if records.has(term) else term.split(":"))]
        parts = list(dict.fromkeys(map(records.spelled, names)))
        with audit.reporting(f"the records within {term}"):
            cells = zip(*map(records.labels, parts), strict=True)
            factors[":".join(parts)] = texts(":".join(cell) if all(cell) else "" for cell in cells)
    return factors


def _measurements(records: Records, factors: list[str]) -> list[str]:
    """The columns that may be traits: those that mostly hold numbers, so a stray word does not hide one."""
    table, traits = records.table, []
    taken = {records.id_column, *(part for term in factors for part in term.split(":"))}
    for name in table.names:
        if name not in taken and name.casefold() not in NOT_TRAITS and table.names.count(name) == 1:
            cells = table.coded(name)[0][:1000]
            if sum(map(is_number, cells)) >= max(FEWEST_VALUES, 0.75 * len(cells)):
                traits.append(name)
    return traits
