"""One of the two evaluations of compare, and what changed in an animal's data between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import AnimalTable
from gpkit.data.table import NUMBER, plain_label
from gpkit.data.values import BreedingValues
from gpkit.formats.delimited import read_table
from gpkit.formats.pedigrees import read_pedigree
from gpkit.formats.saved import SUMMARY, Saved
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log
from gpkit.workflows.candidates import GEBV, read_values, values_path
from gpkit.workflows.options.decisions import CompareOptions
from gpkit.workflows.run import Run

EFFECT_OPTIONS = ("fixed", "covariate", "random", "weights", "error-variance", "environment")
NOT_SETTINGS = ("out", "config", "quiet", "threads", "memory", "truth")
FILE_OPTIONS = (
    *("geno", "bfile", "grm", "pheno", "animals", "pedigree", "variances", "base", "frequencies"),
    *("keep", "remove", "extract", "exclude", "tables", "validation"),
)


@dataclass(frozen=True)
class Evaluation:
    name: str
    values: BreedingValues
    summary: dict[str, Any]  # empty for a table without a run
    records: AnimalTable | None
    pedigree: Pedigree | None

    @classmethod
    def read(
        cls, path: Path, pheno: Path | None, pedigree: Path | None, options: CompareOptions, run: Run
    ) -> "Evaluation":
        prefix, summary = path.parent / values_path(path).name.removesuffix(GEBV), {}
        if with_suffix(prefix, SUMMARY).exists() or not path.exists():
            summary = Saved.read(prefix).summary
            run.reads(with_suffix(prefix, SUMMARY))
            if GEBV not in summary["outputs"]:
                raise InputError(
                    f"{prefix} is a run of gpkit {summary['command']}, and has no breeding values."
                )
        values, own = read_values([path], run), summary.get("options", {})
        encoding, missing = options.encoding or own.get("encoding"), options.missing or own.get("missing", ())
        pheno, pedigree = (
            pheno or _unchanged(summary, "pheno", run),
            pedigree or _unchanged(summary, "pedigree", run),
        )
        records = None
        if pheno:
            table = read_table(run.reads(pheno), values.traits, encoding, missing)
            records = AnimalTable.of(table, own.get("id") or options.id)
        parents = read_pedigree(run.reads(pedigree), encoding, missing) if pedigree else None
        return cls(prefix.name, values, summary, records, parents)

    def settings(self) -> dict[str, str]:
        """Of a file, only whether one was given: its name changes from week to week."""
        settings = {"version": self.summary["gpkit"], "command": self.summary["command"]}
        for name, value in self.summary["options"].items():
            if name in FILE_OPTIONS or (name == "model" and self.summary["command"] == "predict"):
                value = "given" if value else None
            if name not in NOT_SETTINGS and value is not None and value is not False and value != []:
                settings[f"--{name}"] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        return settings | {"markers": str(self.summary.get("counts", {}).get("markers", ""))}

    def effect_columns(self) -> list[str]:
        given = (self.summary.get("options", {}).get(name) or [] for name in EFFECT_OPTIONS)
        terms = [term for own in given for term in ([own] if isinstance(own, str) else own)]
        return [column for term in terms for column in term.rpartition("=")[2].split(":")]

    def cells(self, animal: str, trait: str, column: str) -> list[str]:
        """Of the animal's records of the trait."""
        assert self.records
        table = self.records.table.select(self.records.ids == animal)
        table = table.select(table.coded(trait)[1] >= 0)
        present, place = table.coded(column)
        return [_spelled_alike(present[own]) if own >= 0 else "NA" for own in place]

    def has(self, column: str) -> bool:
        return self.records is not None and self.records.table.has(column)


@dataclass(frozen=True)
class Causes:
    old: Evaluation
    new: Evaluation

    def of(self, ids: Texts, traits: Sequence[str]) -> Texts:
        """For each animal, what changed in the data behind its values of these traits."""
        sides, causes = (self.old, self.new), self._in_identity(ids)
        for trait in traits:
            counts = np.hstack([own.values.at(ids, [trait], "records") for own in sides])
            relatives = self._in_relatives(ids, trait)
            for own, animal, used, more in zip(causes, ids, counts, relatives, strict=True):
                if found := ", ".join([*self._in_records(animal, trait, used), *more]):
                    own.append(f"{trait}: " * (len(traits) > 1) + found)
        return texts("; ".join(own) or "none found" for own in causes)

    def _in_identity(self, ids: Texts) -> list[list[str]]:
        old, new, causes = self.old, self.new, [list[str]() for _ in ids]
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

    def _in_records(self, animal: str, trait: str, used: Floats) -> list[str]:
        """`used` has the counts of records that the old and the new run used."""
        sides, changes = (self.old, self.new), []
        for column in dict.fromkeys([trait, *self.new.effect_columns()]):
            if all(own.has(trait) and own.has(column) for own in sides):
                before, now = (Counter(own.cells(animal, trait, column)) for own in sides)
                if before != now and (column == trait or before.total() == now.total()):
                    changes.append(_described("record" if column == trait else column, before, now))
        if not changes and abs(used[0] - used[1]) > 0:
            changes.append(f"records used {used[0]:.0f} -> {used[1]:.0f}")
        return changes

    def _in_relatives(self, ids: Texts, trait: str) -> list[list[str]]:
        pedigree = self.new.pedigree or self.old.pedigree
        if not pedigree:
            return [[] for _ in ids]
        before, now = (
            np.nan_to_num(own.values.at(pedigree.ids, [trait], "records")[:, 0])
            for own in (self.old, self.new)
        )
        more = now - before
        return [
            [
                f"records of {kind} {more[members].sum():+.0f}"
                for kind, members in _relatives(pedigree, place).items()
                if more[members].sum()
            ]
            for place in positions(ids, pedigree.ids)
        ]


def _relatives(pedigree: Pedigree, animal: int) -> dict[str, Integers]:
    if animal < 0:
        return {}
    parents = pedigree.parents[animal]
    sibs = np.flatnonzero(((pedigree.parents == parents) & (parents >= 0)).any(axis=1))
    offspring = np.flatnonzero((pedigree.parents == animal).any(axis=1))
    return {"offspring": offspring, "sibs": sibs[sibs != animal], "parents": parents[parents >= 0]}


def _described(name: str, before: Counter[str], now: Counter[str]) -> str:
    gone, added = (some(own.elements(), 3) for own in (before - now, now - before))
    if gone and added:
        return f"{name} {gone} -> {added}"
    return f"new {name} {added}" if added else f"lost {name} {gone}"


def _spelled_alike(cell: str) -> str:
    return f"{float(cell.replace(',', '.')):.10g}" if NUMBER.fullmatch(cell) else plain_label(cell)


def _unchanged(summary: dict[str, Any], option: str, run: Run) -> Path | None:
    """The file that a run read, if it still has the same bytes."""
    if not (name := summary.get("options", {}).get(option)):
        return None
    digests, path = [own["sha256"] for own in summary.get("inputs", []) if own["path"] == name], Path(name)
    if path.is_file() and run.digest(path) in digests:
        return path
    log.warning(
        "%s is gone or has changed since its run. To see what changed in it, give --old-%s and --new-%s.",
        *(name, option, option),
    )
    return None
