"""The part of gpkit qc that checks records."""

from collections import Counter

import numpy as np

from gpkit.analysis.checks.outliers import record_deviations
from gpkit.data.labels import levels_of, texts
from gpkit.data.numerals import is_number
from gpkit.data.records import AnimalTable, Attributes, Records
from gpkit.numerics.arrays import Texts
from gpkit.reports.tables import by_column
from gpkit.workflows.qc_audit import Audit

FEWEST_VALUES = 10  # a column with fewer is taken for a factor, unless --trait names it
NOT_TRAITS = ("fid", "iid", "id", "sire", "dam", "pat", "mat", "")


def check_records(audit: Audit, own: AnimalTable, attributes: Attributes) -> None:
    options, findings, table = audit.options, audit.run.findings, own.table
    records = Records(table, own.ids, own.id_column, attributes)
    factors = _factors(audit, records)
    codes = [levels_of(labels)[1] for labels in factors.values()]
    traits = [table.spelled(name) for name in options.trait] or _measurements(records, list(factors))
    if not traits:
        audit.skip(f"No column of {table.source} looks like a trait. Name one with --trait.")
    again = {animal: count for animal, count in Counter(own.ids).items() if count > 1}
    findings.flagged("record", again, "ID on several rows", again.values())
    outliers, described = [], {}
    recorded = np.full(len(table), not traits)
    for trait in traits:
        with audit.reporting():
            values = table.numbers(trait)
            if not len(known := values[~np.isnan(values)]) or known.min() == known.max():
                audit.problem(f"{table.source}: {trait} is {'constant' if len(known) else 'empty'}.")
                continue
            recorded |= ~np.isnan(values)
            deviations = record_deviations(values, codes)
            far = np.flatnonzero(np.abs(deviations) > options.outlier_sd)
            findings.flagged("record", own.ids[far], f"outlying {trait}", values[far])
            outliers += [(own.ids[row], trait, table.lines[row], values[row], deviations[row]) for row in far]
            described[trait] = {"records": len(known), "mean": known.mean(), "sd": known.std(ddof=1)}
            described[trait] |= {"lowest": known.min(), "highest": known.max(), "outliers": len(far)}
    for name, labels in factors.items():
        audit.flag_tiny_groups(labels[recorded], name, "records")
        findings.flagged("record", own.ids[recorded & (labels == "")], f"no {name}")
    audit.run.write("outliers", by_column(outliers, ("id", "trait", "line", "value", "deviations")))
    audit.run.summary["traits"] = described


def _factors(audit: Audit, records: Records) -> dict[str, Texts]:
    factors = {}
    for term in filter(None, (audit.options.population, *audit.options.fixed)):
        parts = [records.spelled(part) for part in ([term] if records.has(term) else term.split(":"))]
        with audit.reporting():
            cells = zip(*map(records.labels, parts), strict=True)
            factors[":".join(parts)] = texts(":".join(cell) if all(cell) else "" for cell in cells)
    return factors


def _measurements(records: Records, factors: list[str]) -> list[str]:
    """The columns that mostly hold numbers, so that one with a stray word is still checked."""
    table, traits = records.table, []
    taken = {records.id_column, *(part for term in factors for part in term.split(":"))}
    for name in table.names:
        if name not in taken and name.casefold() not in NOT_TRAITS and table.names.count(name) == 1:
            cells = table.coded(name)[0][:1000]
            if sum(map(is_number, cells)) >= max(FEWEST_VALUES, 0.75 * len(cells)):
                traits.append(name)
    return traits
