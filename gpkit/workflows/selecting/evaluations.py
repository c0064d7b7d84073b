"""One of the two evaluations of compare, and what changed in an animal's data between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.ids import DIFFERENT, SAME
from gpkit.data.labels import positions, texts
from gpkit.data.numerals import NUMBER
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import AnimalTable
from gpkit.data.table import plain_label
from gpkit.data.values import BreedingValues
from gpkit.formats.delimited import read_table
from gpkit.formats.pedigrees import PedigreeReading, read_pedigree_rows
from gpkit.formats.saved import Saved
from gpkit.model.named import AUTO_MODEL
from gpkit.numerics.arrays import Texts
from gpkit.reports.model_choices import weights_text
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import SUMMARY, with_suffix
from gpkit.runtime.progress import log
from gpkit.selection.changes import sums_over_relatives
from gpkit.workflows.fitting.formula_terms import parsed_formula, residual_columns
from gpkit.workflows.options.decisions import CompareOptions
from gpkit.workflows.reading.inputs import with_ids
from gpkit.workflows.reading.value_tables import GEBV, read_values, values_path
from gpkit.workflows.run import Run

EFFECT_OPTIONS = (
    "fixed",
    "covariate",
    "random",
    "weights",
    "error-variance",
    "environment",
    "social",
    "foster-dam",
    "curve",
    "curve-by",
)
NOT_SETTINGS = ("out", "config", "quiet", "threads", "memory", "truth", "write", "unexplained")
FILE_OPTIONS = (
    *("geno", "bfile", "grm", "pheno", "animals", "pedigree", "variances", "base", "frequencies"),
    *("keep", "remove", "extract", "exclude", "tables", "validation", "xref", "weather", "metafounders"),
)


@dataclass(frozen=True)
class Evaluation:
    name: str
    values: BreedingValues
    summary: dict[str, Any]  # The summary is empty for a table without a run.
    records: AnimalTable | None = None
    pedigree: Pedigree | None = None

    @classmethod
    def read(cls, path: Path, run: Run) -> "Evaluation":
        prefix = path.parent / values_path(path).name.removesuffix(GEBV)
        summary = {}
        if with_suffix(prefix, SUMMARY).exists() or not path.exists():
            summary = Saved.read(prefix).summary
            run.reads(with_suffix(prefix, SUMMARY))
            if GEBV not in summary["outputs"]:
                raise InputError(
                    f"{prefix} is a run of gpkit {summary['command']}, and has no breeding values."
                )
        return cls(prefix.name, read_values([path], run), summary)

    def with_data(
        self, pheno: Path | None, pedigree: Path | None, options: CompareOptions, run: Run
    ) -> "Evaluation":
        """The evaluation with these records and this pedigree, or else with those that its run read."""
        flags = self.summary.get("options", {})
        encoding = options.encoding or flags.get("encoding")
        missing = options.missing or flags.get("missing", ())
        # The run has settled the near IDs of the files that it read, so they are not asked about again.
        settled = SAME if flags.get("near-ids") == SAME else DIFFERENT
        register = run.findings.ids
        records = parents = None
        if path := pedigree or _unchanged(self.summary, "pedigree", run):
            listed = read_pedigree_rows(run.reads(path), encoding, missing, PedigreeReading.of(flags))
            listed = listed.named_as(self.values.ids)
            with register.following(options.near_ids if pedigree else settled):
                rows = register.admit_pedigree(listed.source, listed.rows, listed.lines)
            parents = replace(listed, rows=rows).checked()
        if path := pheno or _unchanged(self.summary, "pheno", run):
            table = read_table(run.reads(path), self.values.traits, encoding, missing)
            records = with_ids(table, flags.get("id") or options.id, parsed_formula(flags.get("formula")))
            with register.following(options.near_ids if pheno else settled):
                records = replace(records, occasions=records.table.lines).admitted(register)
        return replace(self, records=records, pedigree=parents)

    def settings(self) -> dict[str, str]:
        """The run's settings as text. A file shows only as 'given', since its name changes weekly."""
        settings = {"version": self.summary["gpkit"], "command": self.summary["command"]}
        for name, value in self.summary["options"].items():
            if name in FILE_OPTIONS or (name == "model" and self.summary["command"] == "predict"):
                value = "given" if value else None
            if name not in NOT_SETTINGS and value is not None and value is not False and value != []:
                settings[f"--{name}"] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for trait, choice in self.summary.get(AUTO_MODEL, {}).items():
            settings[f"model of {trait}"] = weights_text(choice["weights"])
        return settings | {"markers": str(self.summary.get("counts", {}).get("markers", ""))}

    def effect_columns(self) -> list[str]:
        """The columns of the run's effects, from its flags and its formula."""
        flags = self.summary.get("options", {})
        columns: list[str] = []
        for name in EFFECT_OPTIONS:
            value = flags.get(name) or []
            for term in [value] if isinstance(value, str) else value:
                columns += term.rpartition("=")[2].split(":")
        if formula := parsed_formula(flags.get("formula")):
            columns += [column for column in formula.places if column not in formula.traits]
        columns += residual_columns(flags.get("residual"))
        ids = self.records.id_column.casefold() if self.records else ""
        return [column for column in columns if column.casefold() != ids]

    def cells(self, ids: Texts, trait: str, column: str) -> list[Counter[str]]:
        """For each animal, the column's cells in its records of the trait."""
        assert self.records
        animal = positions(self.records.ids, ids)
        table = self.records.table.select(animal >= 0)
        recorded = table.recorded(trait)
        present, place = table.coded(column)
        spelled = [*map(_spelled_alike, present), "NA"]
        cells = [Counter[str]() for _ in ids]
        for index, cell in zip(animal[animal >= 0][recorded], place[recorded], strict=True):
            cells[index][spelled[cell]] += 1
        return cells

    def has(self, column: str) -> bool:
        return self.records is not None and self.records.table.has(column)


@dataclass(frozen=True)
class Causes:
    old: Evaluation
    new: Evaluation

    def of(self, ids: Texts, traits: Sequence[str]) -> Texts:
        """For each animal, what changed in the data behind its values of these traits."""
        causes = self._in_identity(ids)
        for trait in traits:
            changes = zip(self._in_records(ids, trait), self._in_relatives(ids, trait), strict=True)
            for found, (in_records, in_relatives) in zip(causes, changes, strict=True):
                if text := ", ".join(in_records + in_relatives):
                    found.append(f"{trait}: {text}" if len(traits) > 1 else text)
        return texts("; ".join(found) or "none found" for found in causes)

    def _in_identity(self, ids: Texts) -> list[list[str]]:
        old, new = self.old, self.new
        causes = [list[str]() for _ in ids]
        labels = {
            column: (old.values.labels(column, ids), new.values.labels(column, ids))
            for column in ("population", "genotyped")
            if old.values.has(column) and new.values.has(column)
        }
        if old.pedigree and new.pedigree:
            parents = zip(old.pedigree.parents_of(ids).T, new.pedigree.parents_of(ids).T, strict=True)
            labels |= zip(("sire", "dam"), parents, strict=True)
        for name, (before, now) in labels.items():
            for row in np.flatnonzero(before != now):
                causes[row].append(f"{name} {before[row] or 'unknown'} -> {now[row] or 'unknown'}")
        return causes

    def _in_records(self, ids: Texts, trait: str) -> list[list[str]]:
        sides = (self.old, self.new)
        changes = [list[str]() for _ in ids]
        for column in dict.fromkeys([trait, *self.new.effect_columns()]):
            if all(side.has(trait) and side.has(column) for side in sides):
                cells = (side.cells(ids, trait, column) for side in sides)
                for found, before, now in zip(changes, *cells, strict=True):
                    if before != now and (column == trait or before.total() == now.total()):
                        found.append(_described("record" if column == trait else column, before, now))
        used = np.hstack([side.values.at(ids, [trait], "records") for side in sides])
        for found, (old_count, new_count) in zip(changes, used, strict=True):
            if not found and abs(old_count - new_count) > 0:
                found.append(f"records used {old_count:.0f} -> {new_count:.0f}")
        return changes

    def _in_relatives(self, ids: Texts, trait: str) -> list[list[str]]:
        changes = [list[str]() for _ in ids]
        if pedigree := self.new.pedigree or self.old.pedigree:
            before, now = (
                np.nan_to_num(side.values.at(pedigree.ids, [trait], "records")[:, 0])
                for side in (self.old, self.new)
            )
            places = positions(ids, pedigree.ids)
            for kind, sums in sums_over_relatives(pedigree.parents, now - before).items():
                for row in np.flatnonzero((places >= 0) & (sums[places] != 0)):
                    changes[row].append(f"records of {kind} {sums[places[row]]:+.0f}")
        return changes


def _described(name: str, before: Counter[str], now: Counter[str]) -> str:
    gone, added = (some(cells.elements(), 3) for cells in (before - now, now - before))
    if gone and added:
        return f"{name} {gone} -> {added}"
    return f"new {name} {added}" if added else f"lost {name} {gone}"


def _spelled_alike(cell: str) -> str:
    return f"{float(cell.replace(',', '.')):.10g}" if NUMBER.fullmatch(cell) else plain_label(cell)


def _unchanged(summary: dict[str, Any], option: str, run: Run) -> Path | None:
    """The file that a run read, if it still has the same bytes."""
    if not (name := summary.get("options", {}).get(option)):
        return None
    digests = [file["sha256"] for file in summary.get("inputs", []) if file["path"] == name]
    path = Path(name)
    if path.is_file() and run.digest(path) in digests:
        return path
    log.warning(
        "%s is gone or has changed since its run. To see what changed in it, give --old-%s and --new-%s.",
        *(name, option, option),
    )
    return None
