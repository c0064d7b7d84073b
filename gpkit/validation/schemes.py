"""The folds and training sets of a validation. Except in cv2 and cv0, animals are held out with all rows.

The schemes cv1 and cv2 are those of Burgueño et al. (2012), Crop Sci. 52:707-719.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.random import Generator

from gpkit.data.dates import day_numbers
from gpkit.data.labels import levels_of, texts
from gpkit.data.numerals import NUMBER
from gpkit.data.records import Records
from gpkit.data.table import plain_label
from gpkit.model.observations import Observations
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.runtime.errors import InputError, did_you_mean, some
from gpkit.runtime.progress import log

RULE = re.compile(r"\s*([^<>=]+?)\s*(>=|>|==?)\s*([^<>=]+?)\s*")
COMPARISONS = {"=": operator.eq, "==": operator.eq, ">=": operator.ge, ">": operator.gt}
MOST_COMBINED = 6  # this many populations make 63 training sets
ALL = "all"


@dataclass(frozen=True)
class Fold:
    name: str
    held: Flags  # the animals that are held out
    repeat: int = 0
    # A holdout marks the table's rows that are scored, and those that are early enough to train on.
    scored: Flags | None = None
    early: Flags | None = None
    rows_only: bool = False  # the animals' other rows train
    relatives: Integers = field(default_factory=lambda: np.zeros(0, np.intp))  # they are predicted too

    @property
    def is_holdout(self) -> bool:
        return self.scored is not None and not self.rows_only

    def training(self, observations: Observations) -> Flags:
        """Which of these records train."""
        others = ~self.testing(observations) if self.rows_only else ~self.held[observations.animal]
        return others if self.early is None else others & self.early[observations.rows]

    def testing(self, observations: Observations) -> Flags:
        """Which of these records are scored."""
        held = self.held[observations.animal]
        return held if self.scored is None else held & self.scored[observations.rows]

    def added_later(self, observations: Observations) -> Flags:
        """Which of these records the second fit of the LR statistics adds."""
        return self.testing(observations)


@dataclass(frozen=True)
class TrainingSet:
    name: str
    members: Flags  # the animals whose records may train


def random_folds(
    ids: Texts,
    population: Texts,
    recorded: Flags,
    count: int,
    repeats: int,
    groups: Texts | None,
    rng: Generator,
) -> list[Fold]:
    """Random folds, which share out each population evenly and keep the animals of a group together."""
    members = np.flatnonzero(recorded)
    members = members[np.argsort(ids[members])]  # so that the order of a file's rows does not count
    unit = np.arange(len(members))
    if groups is not None:
        labels, codes = levels_of(groups[members])
        unit = np.unique(np.where(codes < 0, len(labels) + unit, codes), return_inverse=True)[1]
    sizes = np.bincount(unit)
    if len(sizes) < count:
        what = "recorded individuals" if groups is None else "groups"
        raise InputError(f"{count} folds need as many {what}, and there are {len(sizes)}. Lower --kfold.")
    stratum = levels_of(population[members])[1][np.unique(unit, return_index=True)[1]]
    folds = []
    for repeat in range(repeats):
        chosen = _dealt(sizes, stratum, count, rng)[unit]
        for number in range(count):
            name = fold_name(number, repeat, repeats)
            folds.append(Fold(name, _marked(members[chosen == number], len(recorded)), repeat))
    return folds


def _dealt(sizes: Integers, stratum: Integers, count: int, rng: Generator) -> Integers:
    """Each unit's fold: the one that has fewest of its stratum. Large units tend to be dealt first."""
    fold = np.zeros(len(sizes), int)
    loads = np.zeros((stratum.max() + 2, count), int)
    for unit in np.lexsort((-sizes * rng.uniform(0.5, 1, len(sizes)), stratum)):
        totals = loads.sum(axis=0)
        fold[unit] = np.lexsort((totals, loads[stratum[unit]], totals > 0))[0]
        loads[stratum[unit], fold[unit]] += sizes[unit]
    return fold


def gap_folds(
    traits: Sequence[Observations], entries: Texts, predicted: Flags, count: int, repeats: int, rng: Generator
) -> list[Fold]:
    """The folds of cv2, which hold out an entry's plots in each of its environments in turn.

    `entries` names each individual's line or cross.
    """
    rows, animal, environment = _plots(traits)
    rank = np.unique(entries, return_inverse=True)[1]  # so that the order of a file's rows does not count
    cells, cell = np.unique(np.column_stack([rank[animal], environment]), axis=0, return_inverse=True)
    folds = []
    for repeat in range(repeats):
        order = np.lexsort((rng.random(len(cells)), rng.permutation(len(rank))[cells[:, 0]]))
        chosen = np.where(predicted[animal], np.argsort(order)[cell] % count, -1)
        for number in range(count):
            plots = chosen == number
            held = _marked(animal[plots], len(rank))
            scored = _marked(rows[plots], rows.max() + 1)
            folds.append(Fold(fold_name(number, repeat, repeats), held, repeat, scored, rows_only=True))
    return [fold for fold in folds if fold.held.any()]


def environment_folds(traits: Sequence[Observations], animals: int) -> list[Fold]:
    """The folds of cv0, which hold out each environment in turn."""
    rows, animal, environment = _plots(traits)
    if environment.max() < 1:
        raise InputError("--cv cv0 needs two or more environments.")
    folds = []
    for code, name in enumerate(_environments(traits)[0]):
        plots = environment == code
        held = _marked(animal[plots], animals)
        folds.append(Fold(name, held, 0, _marked(rows[plots], rows.max() + 1), rows_only=True))
    return folds


def _rows_and_animals(traits: Sequence[Observations]) -> tuple[Integers, Integers]:
    return np.concatenate([trait.rows for trait in traits]), np.concatenate(
        [trait.animal for trait in traits]
    )


def _plots(traits: Sequence[Observations]) -> tuple[Integers, Integers, Integers]:
    """Each record's row, animal and environment."""
    return *_rows_and_animals(traits), _environments(traits)[1]


def _environments(traits: Sequence[Observations]) -> tuple[Texts, Integers]:
    factors = (trait.environment for trait in traits if trait.environment)
    return levels_of(np.concatenate([factor.levels[factor.codes] for factor in factors]))


def fold_name(number: int, repeat: int, repeats: int) -> str:
    return f"r{repeat + 1}f{number + 1}" if repeats > 1 else str(number + 1)


def given_folds(labels: Texts, recorded: Flags, column: str) -> list[Fold]:
    """The folds that a column gives. Animals without a label are in every training set."""
    names, codes = levels_of(np.where(recorded, labels, ""))
    some_always_train = (recorded & (codes < 0)).any()
    if len(names) < (1 if some_always_train else 2):
        raise InputError(
            f"--folds {column} needs two or more values among the recorded individuals, not {len(names)}."
        )
    if "mean" in names:
        raise InputError(f"A fold in {column} cannot be named 'mean', as the summary's rows are. Rename it.")
    return [Fold(name, codes == number) for number, name in enumerate(names)]


def holdout_column(rule: str) -> str:
    if not (match := RULE.fullmatch(rule)):
        raise InputError(f"--holdout needs COLUMN=VALUE or 'COLUMN>=VALUE', in quotes, not '{rule}'.")
    return match[1]


def holdout(
    rule: str, records: Records, traits: Sequence[Observations], animals: int, is_trial: bool
) -> Fold:
    """The fold of a rule. On numbers and dates, later rows and those without a time do not train.

    In a trial, a held-out line's other plots train, as last year's do when a line is sown again.
    """
    match = RULE.fullmatch(rule)
    assert match
    column, comparison, value = match.groups()
    labels = records.labels(column)
    value = plain_label(value)
    times = times_of(labels, value, f"--holdout {rule}")
    early = None
    if times is not None:
        scored = COMPARISONS[comparison](times[:-1], times[-1])
        early = (times[:-1] <= times[-1]) & ~scored
    elif COMPARISONS[comparison] is operator.eq:
        scored = texts(label.casefold() for label in labels) == value.casefold()
    else:
        raise InputError(
            f"--holdout {rule}: {comparison} needs numbers or dates such as 2024-03-31, "
            f"and {column} has {_values(labels)}."
        )
    rows, animal = _rows_and_animals(traits)
    held = _marked(animal[scored[rows]], animals)
    may_train = ~scored[rows] if early is None else early[rows]
    recurring = len(np.unique(animal[may_train & held[animal]]))
    fold = Fold("holdout", held, 0, scored, early, rows_only=is_trial and recurring > 0)
    training = sum(int(fold.training(trait).sum()) for trait in traits)
    if not fold.held.any() or not training:
        problem = "leaves no record to train on" if fold.held.any() else "selects no individual with a record"
        several = f" For several, write '{column}>={value.partition(',')[0]}'." if "," in value else ""
        if recurring and not is_trial:
            several = " Individuals are held out whole. For plots of lines that recur, give --environment."
        raise InputError(
            f"--holdout {rule} {problem}. The records' {column} has {_values(labels[rows])}.{several}"
        )
    if fold.rows_only:
        log.info(
            "%s of the %s held-out entries have other plots, which train.",
            f"{recurring:,}",
            f"{held.sum():,}",
        )
    elif recurring:
        log.warning(
            "Individuals are held out whole, so %s of the %s lose other records too, and %s records train. "
            "To keep their earlier records, give --replay DATE with --dates COLUMN instead.",
            f"{recurring:,}", f"{held.sum():,}", f"{training:,}",
        )  # fmt: skip
    if unused := int((~scored[rows] if fold.rows_only else ~held[animal]).sum()) - training:
        log.info(
            "%s records are later than the holdout or have no %s, and do not train.", f"{unused:,}", column
        )
    return fold


def times_of(labels: Texts, value: str, where: str) -> Floats | None:
    """The time of each row, followed by that of the value. None if the column has no order."""
    cells = [*filter(None, dict.fromkeys(labels)), value]
    numbers = [float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else None for cell in cells]

    def mostly_read(times: Sequence[float | None]) -> bool:
        return 2 * times[:-1].count(None) <= len(cells) - 1

    parsed: Sequence[float | None] = numbers
    if None in numbers:
        dates = list(day_numbers(cells, where))
        parsed = dates if mostly_read(dates) else numbers
    if not mostly_read(parsed):
        return None
    if None in parsed:
        odd = cells[parsed.index(None)]
        usual = next((cell for cell, time in zip(cells, parsed, strict=True) if time), "")
        raise InputError(f"{where}: '{odd}' is not a number or date like '{usual}'. Write them alike.")
    time = dict(zip(cells, parsed, strict=True))
    return np.array([time.get(label, np.nan) for label in (*labels, value)], float)


def _values(labels: Texts) -> str:
    levels = levels_of(labels)[0]
    return some(levels, 12) if len(levels) <= 12 else f"values such as {levels[0]} and {levels[-1]}"


def training_sets(wanted: Sequence[str], population: Texts, recorded: Flags) -> list[TrainingSet]:
    """The sets of populations that 'combinations' or names such as B1+B2 ask for, smaller ones first."""
    names = levels_of(population[recorded])[0].tolist()
    if not names:
        return [TrainingSet(ALL, np.ones(len(population), bool))]
    spelled = {name.casefold(): name for name in names}
    chosen: list[tuple[str, ...]] = []
    for item in wanted or [ALL]:
        if item.casefold() in spelled:
            chosen.append((spelled[item.casefold()],))
        elif item.casefold() == ALL:
            chosen.append(tuple(names))
        elif item.casefold() == "combinations":
            if len(names) > MOST_COMBINED:
                raise InputError(
                    f"{len(names)} populations have too many combinations. Name some, as in A,A+B."
                )
            chosen += [lines for size in range(len(names)) for lines in combinations(names, size + 1)]
        else:
            parts = {part.strip().casefold() for part in item.split("+")}
            if unknown := parts - set(spelled):
                part = min(unknown)
                raise InputError(
                    f"--training: no recorded individual is in '{part}'. The populations are "
                    f"{some(names, 12)}." + did_you_mean(part, ["combinations"])
                )
            chosen.append(tuple(name for name in names if name.casefold() in parts))
    return [
        TrainingSet("+".join(lines), np.isin(population, lines))
        for lines in sorted(dict.fromkeys(chosen), key=len)
    ]


def _marked(places: Integers, count: int) -> Flags:
    return np.bincount(places, minlength=count) > 0
