"""An earlier evaluation, replayed from the records that were there on its day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpkit.data.records import Records
from gpkit.data.table import plain_label
from gpkit.model.observations import Observations
from gpkit.numerics.arrays import Flags
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.validation.schemes import Fold, times_of

REPLAY = "replay"


class Dated(NamedTuple):
    """The table's rows up to the day, those after it, and those that are scored."""

    early: Flags
    late: Flags
    scored: Flags


@dataclass(frozen=True)
class Replay(Fold):
    rows: Mapping[str, Dated] = field(default_factory=dict)  # by trait

    def _of(self, observations: Observations) -> Dated:
        """The dated rows of these records' trait. A curve's value, named TRAIT@VALUE, has its trait's."""
        name = observations.trait
        return self.rows[name if name in self.rows else name.rpartition("@")[0]]

    @property
    def is_holdout(self) -> bool:
        return True

    def training(self, observations: Observations) -> Flags:
        return self._of(observations).early[observations.rows]

    def added_later(self, observations: Observations) -> Flags:
        return self._of(observations).late[observations.rows]

    def testing(self, observations: Observations) -> Flags:
        return self._of(observations).scored[observations.rows]


def date_columns(terms: Sequence[str]) -> dict[str, str]:
    """The columns of --dates by trait in lower case, with '' for all other traits."""
    columns = {
        trait.strip().casefold(): name.strip() for trait, _, name in (t.rpartition("=") for t in terms)
    }
    if len(columns) < len(terms):
        raise InputError("--dates takes one column for all traits, or TRAIT=COLUMN once for each.")
    return columns


def replay(
    day: str, terms: Sequence[str], records: Records, traits: Sequence[Observations], count: int
) -> Replay:
    """The fold that replays the evaluation of a day: records up to it train, and later ones are scored.

    A later record is not scored if its individual had an earlier one of the trait. Such records share a
    permanent environment, which would pass for accuracy.
    """
    columns = date_columns(terms)
    if unknown := columns.keys() - {"", *(trait.trait.casefold() for trait in traits)}:
        raise InputError(f"--dates names {some(sorted(unknown))}, which is not among the traits.")
    held, rows = np.zeros(count, bool), {}
    for trait in traits:
        if not (column := columns.get(trait.trait.casefold(), columns.get(""))):
            raise InputError(f"--dates has no column for {trait.trait}. Add {trait.trait}=COLUMN.")
        labels = records.labels(column)
        times = times_of(labels, plain_label(day), f"--replay {day}, column {column}")
        if times is None or np.isnan(times[trait.rows]).all():
            raise InputError(
                f"--dates needs dates or numbers, and {column} has {some(labels[trait.rows], 3)}."
            )
        early, late = times[:-1] <= times[-1], times[:-1] > times[-1]
        recorded = np.bincount(trait.animal, early[trait.rows], count) > 0
        scored = np.zeros(len(labels), bool)
        scored[trait.rows] = late[trait.rows] & ~recorded[trait.animal]
        counts = [int(flags[trait.rows].sum()) for flags in (early, scored, late & ~scored, ~early & ~late)]
        if not all(counts[:2]):
            first, last = labels[
                trait.rows[[np.nanargmin(times[trait.rows]), np.nanargmax(times[trait.rows])]]
            ]
            problem = "no individual whose first record is later" if counts[0] else "no record to train on"
            raise InputError(
                f"--replay {day} leaves {trait.trait} {problem}. Its {column} runs from {first} to {last}."
            )
        log.info(
            "Of the records of %s, %s train and %s are scored.%s",
            trait.trait,
            *(f"{number:,}" for number in counts[:2]),
            f" {counts[2]:,} later ones are not, since their individuals have earlier ones."
            * bool(counts[2]),
        )
        if counts[3]:
            log.warning(
                "%s records of %s have no %s, and are not replayed.", f"{counts[3]:,}", trait.trait, column
            )
        held[trait.animal[scored[trait.rows]]] = True
        rows[trait.trait] = Dated(early, late, scored)
    return Replay(REPLAY, held, rows=rows)
