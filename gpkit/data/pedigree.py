"""A pedigree, checked and sorted so that parents come before their offspring."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.labels import positions, texts
from gpkit.numerics.arrays import Flags, Integers, Texts
from gpkit.runtime.errors import MOST_REPORTED, InputError, Report, refuse

UNKNOWN = ""
ROLES = ("sire", "dam")


@dataclass(frozen=True)
class Pedigree:
    ids: Texts
    parents: Integers  # animals x 2, the sire and the dam; -1 where unknown
    depth: Integers  # ascending, and greater than that of either parent

    @classmethod
    def of(cls, source: str, rows: Texts, lines: Integers, report: Report = refuse) -> "Pedigree":
        """The pedigree from rows of animal, sire and dam in any order. A parent needs no row of its own."""
        ids, places, parents = numbered(rows)
        animal, listed = places[:, 0], places[:, 1:]
        for row in np.flatnonzero((parents[animal] != listed).any(axis=1))[:MOST_REPORTED]:
            first, second = (
                " x ".join(parent or "unknown" for parent in rows[place, 1:]) + f" on line {lines[place]}"
                for place in (row, np.flatnonzero(animal == animal[row])[-1])
            )
            report(
                InputError(
                    f"{source}: {rows[row, 0]} has two sets of parents, {first} and {second}. Keep one."
                )
            )
        for row in np.flatnonzero((listed == animal[:, None]).any(axis=1))[:MOST_REPORTED]:
            report(
                InputError(f"{source}, line {lines[row]}: {rows[row, 0]} is its own parent. Correct that.")
            )
        parents[parents == np.arange(len(ids))[:, None]] = -1
        depth = depths(parents)
        if (depth < 0).any():
            loop = " -> ".join(ids[_loop(parents, depth < 0)])
            report(
                InputError(f"{source} has a loop, in which each is a parent of the next: {loop}. Break it.")
            )
        return cls(ids, parents, depth).select(np.argsort(depth, kind="stable"))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def generations(self) -> list[slice]:
        ends = np.cumsum(np.bincount(self.depth)).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def select(self, animals: Integers) -> "Pedigree":
        """The pedigree of these animals, in this order. Parents that are not among them become unknown."""
        place = np.full(len(self) + 1, -1)
        place[animals] = np.arange(len(animals))
        return Pedigree(self.ids[animals], place[self.parents[animals]], self.depth[animals])

    def with_founders(self, ids: Texts) -> "Pedigree":
        """The pedigree with those of these animals that it lacks, as unrelated founders."""
        new = texts(dict.fromkeys(ids[positions(ids, self.ids) < 0]))
        parents = np.vstack(
            [np.full((len(new), 2), -1), np.where(self.parents < 0, -1, self.parents + len(new))]
        )
        return Pedigree(np.concatenate([new, self.ids]), parents, np.pad(self.depth, (len(new), 0)))

    def joined(self, later: "Pedigree") -> "Pedigree":
        """This pedigree with the animals of a later one. An animal in both keeps its parents here."""
        new = later.ids[positions(later.ids, self.ids) < 0]
        rows = np.vstack(
            [np.column_stack([ids, part.parents_of(ids)]) for part, ids in ((self, self.ids), (later, new))]
        )
        return Pedigree.of("The model's pedigree with the new one", rows, np.arange(len(rows)))

    def ancestry(self, animals: Integers) -> Flags:
        """Flags that mark these animals and all their ancestors."""
        marked = np.zeros(len(self) + 1, bool)
        marked[animals] = True
        for span in reversed(self.generations):
            marked[self.parents[span][marked[span]]] = True
        return marked[:-1]

    def pruned(self, animals: Integers) -> tuple[Integers, Integers]:
        """The places of these animals and their ancestors, and the animals' places among those."""
        kept = np.flatnonzero(self.ancestry(animals))
        return kept, np.searchsorted(kept, animals)

    def parents_of(self, ids: Texts) -> Texts:
        """The IDs of each animal's sire and dam."""
        parents = np.vstack([self.parents, [-1, -1]])[positions(ids, self.ids)]
        return np.append(self.ids, UNKNOWN)[parents]

    def flag_double_roles(self, findings: Findings) -> None:
        """Flag parents that are both sire and dam: normal in plants, but likely a mistake in animals."""
        both = np.intersect1d(*self.parents.T)
        findings.flagged("animal", self.ids[both[both >= 0]], "both sire and dam")


def numbered(rows: Texts) -> tuple[Texts, Integers, Integers]:
    """A pedigree as numbers: its IDs (those with a row first), its rows as places, and each ID's parents."""
    cells, first = rows.T.ravel().tolist(), {UNKNOWN: -1}  # the cell in which each ID first occurs
    found = np.fromiter(map(first.setdefault, cells, count()), np.intp, len(cells))
    ids, place = texts(list(first)[1:]), np.full(len(cells) + 1, -1)
    place[list(first.values())[1:]] = np.arange(len(ids))
    places, parents = place[found].reshape(3, -1).T, np.full((len(ids), 2), -1)
    parents[places[:, 0]] = places[:, 1:]
    return ids, places, parents


def depths(parents: Integers) -> Integers:
    """Each animal's number of generations of known ancestors, or -1 if it is in or descends from a loop."""
    depth, waiting, generation = np.full(len(parents) + 1, -1), np.arange(len(parents)), 0
    depth[-1] = 0  # stands for unknown parents
    while (ready := (depth[parents[waiting]] >= 0).all(axis=1)).any():
        depth[waiting[ready]], waiting, generation = generation, waiting[~ready], generation + 1
    return depth[:-1]


def _loop(parents: Integers, unplaced: Flags) -> list[int]:
    path: dict[int, None] = {}
    animal = int(unplaced.argmax())
    while animal not in path:
        path[animal] = None
        animal = next(int(parent) for parent in parents[animal] if parent >= 0 and unplaced[parent])
    trail = list(path)
    return [animal, *reversed(trail[trail.index(animal) :])]
