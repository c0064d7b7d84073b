"""Social effects (Muir 2005; Bijma et al. 2007): a record has the effect of each of its group mates."""

from typing import NamedTuple

import numpy as np

from gpkit.data.labels import levels_of, positions
from gpkit.model.columns import Columns
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

LARGEST_GROUP = 100
ODD_SIZE = 4  # A group of over this many times the median size gets a warning.
MOST_EXACT = 2000  # With more individuals in groups, their relatedness comes from a sample of the groups.
SAMPLE = 400


class Mates(NamedTuple):
    """The groups of a social effect, such as pens."""

    members: Integers  # groups x places: the members' levels, and then -1
    of_rows: tuple[Integers, ...]  # for each place, every row's mate there or -1
    mean: float  # a record's mean number of mates, n - 1

    @classmethod
    def of(cls, column: str, columns: Columns, labels: Texts) -> "Mates":
        """The groups in a column. Each has all individuals that the table puts in it, with records or not."""
        holding = columns.records.attributes.holding(column)[0]
        names, group = columns.coded(column)
        listed = positions(holding.table.labels(column), names)
        used = np.isin(listed, group[columns.recorded]) & (listed >= 0)
        ids, member = levels_of(holding.ids[used])
        listed, member = np.divmod(np.unique(listed[used] * len(ids) + member), max(len(ids), 1))
        sizes = np.bincount(listed, minlength=len(names) + 1)  # the last is for a row without a group
        _check_sizes(column, names, sizes)
        level = positions(ids, labels)
        if len(lacking := ids[level < 0]):
            log.warning(
                "The relationship lacks %s mates in %s, so their social effects count as average: %s.",
                *(f"{len(lacking):,}", column, some(lacking, 3)),
            )
        members = np.full((len(sizes), sizes.max()), -1)
        members[listed, np.arange(len(listed)) - np.searchsorted(listed, listed)] = level[member]
        mates = members[group]
        mates[mates == positions(columns.records.ids, labels)[:, None]] = -1
        mates = -np.sort(-mates, axis=1)[:, :-1]  # an individual's own place has come last
        count = float(np.maximum(sizes[group[columns.recorded]] - 1, 0).mean())
        return cls(members[sizes > 1], tuple(np.ascontiguousarray(mates.T)), count)

    def counts(self, rows: Integers) -> Floats:
        """The number of mates whose effects these rows have."""
        return np.sum([level[rows] >= 0 for level in self.of_rows], axis=0, dtype=float)

    def relatedness(self, relationship: Relationship) -> float:
        """The relatedness r: the correlation of mates' values, beyond that of any two of a population."""
        known = np.count_nonzero(self.members >= 0)
        step = 1 if known <= MOST_EXACT else min(known // SAMPLE, max(len(self.members) // 8, 1))
        group, place = np.nonzero(self.members[::step] >= 0)
        levels, member = np.unique(self.members[::step][group, place], return_inverse=True)
        among = relationship.select(levels)
        k, populations = among.matrix()[np.ix_(member, member)], among.populations()[member]
        mates = np.equal.outer(group, group) & ~np.eye(len(k), dtype=bool)
        mean = k[np.equal.outer(populations, populations)].mean()
        spread = k.diagonal().mean() - mean
        return float((k[mates].mean() - mean) / spread) if mates.any() and spread > 0 else 0.0


def _check_sizes(column: str, names: Texts, sizes: Integers) -> None:
    if sizes.max() < 2:
        raise InputError(f"No {column} has two individuals, so nobody has a mate. Name the column of pens.")
    if sizes.max() > LARGEST_GROUP:
        raise InputError(
            f"The {column} {names[sizes.argmax()]} has {sizes.max():,} individuals, and social effects take "
            f"at most {LARGEST_GROUP}. If its name is used again in each batch, write batch:{column}."
        )
    if sizes.max() > ODD_SIZE * (usual := np.median(sizes[sizes > 1])):
        log.warning(
            "The %s %s has %s individuals, and most have about %.0f. If it stands for an unknown one, "
            "name it in --missing.",
            *(column, names[sizes.argmax()], sizes.max(), usual),
        )
