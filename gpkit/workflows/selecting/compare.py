"""The command compare, which measures what changed between two evaluations and checks thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from gpkit.data.dates import day_numbers
from gpkit.data.findings import for_any_species
from gpkit.data.labels import among, levels_of, texts
from gpkit.data.numerals import NUMBER
from gpkit.data.records import Attributes
from gpkit.numerics.arrays import Array, Flags, Floats, Integers, Texts
from gpkit.reports.columns import from_rows, stacked, without_population
from gpkit.reports.overview import Overview, shown
from gpkit.runtime.errors import InputError, ThresholdError, some
from gpkit.runtime.outputs import PAGE, with_suffix
from gpkit.selection.changes import Change, ranks, slope
from gpkit.selection.rules import Rules
from gpkit.workflows.options.decisions import CompareOptions
from gpkit.workflows.reading import inputs
from gpkit.workflows.reading.value_tables import LEVELS
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.candidates import within
from gpkit.workflows.selecting.evaluations import Causes, Evaluation
from gpkit.workflows.settings import flag, rejoin_names

PASSED = ".passed"
TABLES = ("agreement", "changes", "movers", "trend", "checks", "qc")
OUTPUTS = (*(f".{name}.tsv" for name in TABLES), PAGE, PASSED)
THRESHOLDS = {
    "min_correlation": lambda row: row["correlation"],
    "max_shift": lambda row: abs(row["shift_sd"]),
    "max_spread_change": lambda row: abs(row["spread_ratio"] - 1),
    "max_turnover": lambda row: row["turnover"],
    "max_move": lambda row: row["largest_move"],
    "max_lost": lambda row: row["lost_share"],
}
CHECK_COLUMNS = ("trait", "population", "threshold", "limit", "value", "passed")
SHOWN = ("trait", "population", "animals", "new", "lost", "correlation", "shift_sd", "turnover")
ROUNDING = 1e-7  # the tables have eight digits
Row = dict[str, Any]


@dataclass(frozen=True)
class TraitInPopulation:
    """The change of one trait, or of the index, in one population."""

    trait: str
    population: str
    members: Integers
    change: Change
    sign: int  # -1 where the lowest is the best

    @property
    def key(self) -> Row:
        return {"trait": self.trait, "population": self.population}


def work(options: CompareOptions, run: Run) -> None:
    if PASSED in run.earlier:  # Should this run fail, the earlier verdict must not stand.
        with_suffix(options.out, PASSED).unlink(missing_ok=True)
    register = inputs.id_register(options, run)
    rules = Rules.of_candidates(options.candidates)
    columns = [options.trend, *rules.columns]
    animals = inputs.read_animal_table(options.animals, columns, options, run) if options.animals else None
    new, old = (Evaluation.read(path, run) for path in (options.new, options.old))
    _check(old, new)
    rejoin_names(options, new.values.traits)
    old = old.with_data(options.old_pheno, options.old_pedigree, options, run)
    new = new.with_data(options.new_pheno, options.new_pedigree, options, run)
    ids = texts(dict.fromkeys([*new.values.ids, *old.values.ids]))
    table = animals.admitted(register) if animals else new.records or old.records
    attributes = Attributes((table,) if table else ())
    candidates = rules.apply(attributes, ids)[0]
    weights = {trait: {trait: 1.0} for trait in (*new.values.traits, *old.values.traits)}
    if options.index:
        _refuse_further_values(options.index, new.values.traits)
        weights["index" if "index" not in weights else "--index"] = new.values.weights(options.index)
    parts = list(_parts(old, new, ids, weights, options))

    agreement = _agreement(parts, candidates, options.top)
    results: dict[str, Any] = {"changes": stacked([_changes(part, ids) for part in parts])}
    results["movers"] = _movers(results["changes"], weights, Causes(old, new), options.movers)
    if options.trend:
        times = _times(attributes, options.trend, ids, run)
        trend = [row for part in parts for row in _trend(part, times[part.members])]
        results["trend"] = from_rows(trend, list(trend[0]))
        for row, part in zip(agreement, parts, strict=True):
            row["old_trend"], row["new_trend"] = (
                slope(times[part.members], values) for values in (part.change.old, part.change.new)
            )
    results["agreement"] = from_rows(agreement, list(agreement[0]))
    if checks := list(_checks(agreement, bool(rules.parts), options)):
        results["checks"] = from_rows(checks, CHECK_COLUMNS)

    _count_animals(old, new, ids, run)
    failures = [_failure(row) for row in checks if row["passed"] == "no"]
    run.summary["comparison"] = {"old": old.name, "new": new.name, "settings": _other_settings(old, new)}
    run.summary["comparison"] |= {"checks": len(checks), "failures": failures}
    _publish(results, failures, any(side.values.base_column for side in (old, new)), run)


def _check(old: Evaluation, new: Evaluation) -> None:
    for kind, first, second in (
        ("individual", old.values.ids, new.values.ids),
        ("trait", old.values.traits, new.values.traits),
    ):
        if not among(first, second).any():
            raise InputError(
                f"{old.name} and {new.name} have no {kind} in common: one has {some(first, 4)}, and the "
                f"other {some(second, 4)}."
            )


def _refuse_further_values(index: Sequence[str], traits: list[str]) -> None:
    """Stop at a value that the index of select takes, but that is not in the column gebv."""
    for name in (term.rpartition("=")[0].strip() or term for term in index):
        plain, known = name.casefold(), [trait.casefold() for trait in traits]
        if plain not in known and plain.rpartition(":")[0] in known:
            raise InputError(f"--index: compare checks only the direct values, and not {name}.")
        if plain not in known and plain.rpartition("@")[0] in known:
            raise InputError(f"--index: to compare {name}, give the {LEVELS} of both runs as OLD and NEW.")


def _count_animals(old: Evaluation, new: Evaluation, ids: Texts, run: Run) -> None:
    had, has = (among(ids, side.values.ids[~np.isnan(side.values.gebv).all(axis=1)]) for side in (old, new))
    run.summary["counts"] = {"animals": (had & has).sum()}
    for status, members in (("new", has & ~had), ("lost", had & ~has)):
        run.findings.flagged("animal", ids[members], status)
        run.summary["counts"][status] = members.sum()


def _parts(
    old: Evaluation,
    new: Evaluation,
    ids: Texts,
    weights: dict[str, dict[str, float]],
    options: CompareOptions,
) -> Iterator[TraitInPopulation]:
    """The changes by trait and population. An animal counts in its new population, or else in its old one."""
    before, now = (side.values.base_labels(ids) for side in (old, new))
    population = np.where(now == "", before, now)
    lowest = [new.values.spelled(trait, "--lowest") for trait in options.lowest]
    for trait, index in weights.items():
        first, second = (side.values.at(ids, list(index)) @ list(index.values()) for side in (old, new))
        valued = ~(np.isnan(first) & np.isnan(second))
        for name in (*levels_of(population)[0], ""):
            if len(members := np.flatnonzero(valued & (population == name))):
                change = Change(first[members], second[members])
                yield TraitInPopulation(trait, name, members, change, -1 if trait in lowest else 1)


def _agreement(parts: list[TraitInPopulation], candidates: Flags, top: int | None) -> list[Row]:
    rows = []
    for part in parts:
        best_first = Change(part.sign * part.change.old, part.sign * part.change.new)
        rows.append(part.key | part.change.figures() | best_first.turnover(candidates[part.members], top))
    for row in rows:
        if _is_unplaced(row, rows) and row["lost"]:
            had = sum(other["animals"] + other["lost"] for other in rows if other["trait"] == row["trait"])
            row["lost_share"] = row["lost"] / had
    return rows


def _is_unplaced(row: Row, rows: list[Row]) -> bool:
    """Whether a row is of animals that only one run has, and that run alone has no populations."""
    return not (row["population"] or row["animals"]) and any(other["population"] for other in rows)


def _changes(part: TraitInPopulation, ids: Texts) -> Row:
    change = part.change
    status = np.select([change.both, np.isnan(change.old)], ["both", "new"], "lost").astype(object)
    table = {"id": ids[part.members], **part.key, "status": status, "old": change.old, "new": change.new}
    table |= {"change": change.new - change.old - change.shift, "change_sd": change.moves}
    return table | {"old_rank": ranks(part.sign * change.old), "new_rank": ranks(part.sign * change.new)}


def _movers(
    changes: dict[str, Array], weights: dict[str, dict[str, float]], causes: Causes, count: int
) -> dict[str, Array]:
    size, movers = np.abs(changes["change_sd"]), []
    for trait, index in weights.items():
        rows = np.flatnonzero((changes["trait"] == trait) & (size > 10 * ROUNDING))
        rows = rows[np.argsort(-size[rows], kind="stable")[:count]]
        table = {name: column[rows] for name, column in changes.items() if name != "status"}
        for column in ("reliability", "records"):
            for name, side in (("old", causes.old), ("new", causes.new)):
                table[f"{name}_{column}"] = side.values.at(table["id"], [trait], column)[:, 0]
        movers.append(table | {"what_changed": causes.of(table["id"], list(index))})
    return stacked(movers)


def _times(attributes: Attributes, column: str, ids: Texts, run: Run) -> Floats:
    """Each animal's time for the genetic trend. A date counts as its year."""
    labels = attributes.labels(column, ids)
    levels, codes = levels_of(labels)
    if not len(levels):
        raise InputError(
            f"--trend: no individual of the evaluations has a {column}. They are {some(ids, 3)}."
        )
    if all(map(NUMBER.fullmatch, levels)):
        times = [float(level.replace(",", ".")) for level in levels]
    else:
        days = day_numbers(levels.tolist(), f"--trend {column}")
        if None in days:
            raise InputError(
                f"--trend needs numbers or dates, and {column} has '{levels[days.index(None)]}'."
            )
        times = [date.fromordinal(day).year for day in days if day]
    run.findings.flagged("animal", ids[codes < 0], f"no {column}, so not in the trend")
    return np.append(times, np.nan)[codes]


def _trend(part: TraitInPopulation, times: Floats) -> Iterator[Row]:
    for time in np.unique(times[~np.isnan(times)]):
        row = part.key | {"time": time}
        for name, values in (("old", part.change.old), ("new", part.change.new)):
            at_time = values[(times == time) & ~np.isnan(values)]
            row |= {f"{name}_animals": len(at_time), name: at_time.mean() if len(at_time) else np.nan}
        yield row


def _checks(agreement: list[Row], among_candidates: bool, options: CompareOptions) -> Iterator[Row]:
    """Check each threshold. A figure that does not exist fails, unless the old run had nothing to compare."""
    for row in agreement:
        for name, figure_of in THRESHOLDS.items():
            limit, value = getattr(options, name), figure_of(row)
            no_candidates = name == "max_turnover" and among_candidates and row["animals"] and not row["top"]
            exempt = no_candidates or (name != "max_lost" and _is_unplaced(row, agreement))
            if limit is not None and row["animals"] + row["lost"] and not exempt:
                passed = value >= limit - ROUNDING if name.startswith("min") else value <= limit + ROUNDING
                cells = (row["trait"], row["population"], name.replace("_", "-"), limit, value)
                yield dict(zip(CHECK_COLUMNS, (*cells, "yes" if passed else "no"), strict=True))
    if options.max_turnover is not None and among_candidates and not any(row["top"] for row in agreement):
        raise InputError("--max-turnover needs --candidates that both evaluations have. Choose older ones.")


def _failure(row: Row) -> str:
    found = "no figure" if np.isnan(row["value"]) else shown(float(row["value"]))
    return (
        f"{row['trait']}{within(row['population'])} has {found} for {flag(row['threshold'])} {row['limit']:g}"
    )


def _other_settings(old: Evaluation, new: Evaluation) -> list[list[str]]:
    if not old.summary or not new.summary:
        return []
    before, now = old.settings(), new.settings()
    rows = [[name, before.get(name, ""), now.get(name, "")] for name in before | now]
    return [row for row in rows if row[1] != row[2]]


def _publish(results: dict[str, Any], failures: list[str], by_population: bool, run: Run) -> None:
    for name, table in results.items():
        results[name] = table if by_population else without_population(table)
        run.write(name, results[name])
    run.write_findings()
    run.write_page()
    agreement, movers = results["agreement"], results["movers"]
    note = "All checks passed." if "checks" in results and not failures else ""
    run.show(
        Overview(
            "Old and new",
            {for_any_species(name): agreement[name] for name in SHOWN if name in agreement},
            note,
        )
    )
    biggest = np.argsort(-np.abs(movers["change_sd"]), kind="stable")[:5]
    names = ("id", "trait", "old", "new", "change_sd", "what_changed")
    run.show(Overview("Biggest movers", {name: movers[name][biggest] for name in names}))
    if failures:
        count, page = run.summary["comparison"]["checks"], with_suffix(run.outputs.prefix, PAGE)
        run.verdict = ThresholdError(
            f"{len(failures)} of {count} checks failed: {some(failures, 4)}. See {page}."
        )
    elif "checks" in results:
        run.outputs.path(PASSED).write_text("All checks passed.\n", encoding="utf-8")
