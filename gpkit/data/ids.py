"""The one reconciliation of the animals' IDs among all files of a run.

Each file's IDs are admitted to the run's register in turn. An ID that is new to the register, and nearly
matches a known one that its file lacks, stops the run unless --near-ids settles it. Joined IDs take the
spelling of the file that was admitted first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.spellings import Pair, near_pairs
from gpkit.numerics.arrays import Array, Integers, Texts
from gpkit.runtime.errors import InputError, Report, refuse, some

STOP, SAME, DIFFERENT = "stop", "same", "different"
Flag = Callable[[str, Iterable[str], str, Iterable[object]], None]  # the type of Findings.flagged


class IdRegister:
    def __init__(self, flag: Flag, rule: str = STOP, report: Report = refuse) -> None:
        self.rule, self.report, self._flag = rule, report, flag
        self._files: list[tuple[str, Texts]] = []  # the admitted files, with their IDs as joined
        self._foreseen: list[Texts] = []
        self._known: dict[str, None] = {}
        self._indexed = 0  # the number of files whose IDs are in _known
        self._joined: dict[str, str] = {}
        self._settled: set[tuple[str, str]] = set()

    @contextmanager
    def following(self, rule: str) -> Iterator[None]:
        """Settle near IDs by another rule for a while."""
        usual, self.rule = self.rule, rule
        try:
            yield
        finally:
            self.rule = usual

    def foresee(self, ids: Texts) -> None:
        """Note the IDs of a file that is admitted later. Two IDs with a row each in it are two animals."""
        self._foreseen.append(ids)

    def admit(
        self, source: str, ids: Texts, lines: Integers | None = None, occasions: Array | None = None
    ) -> Texts:
        """Register a file's IDs, and return them as the run spells them.

        Two IDs of one file are two animals. In a table with several rows to an animal, that holds only if
        they share one of its `occasions`, such as a day or an environment.
        """
        if self._files or occasions is not None:
            ids = self._reconciled(source, ids, lines, occasions)
        self._files.append((source, ids))
        return ids

    def admit_pedigree(self, source: str, rows: Texts, lines: Integers) -> Texts:
        """Register rows of animal, sire and dam, with '' for an unknown parent, and return them respelt."""
        animals = self.admit(source, rows[:, 0], lines)
        parents = self.respelt(rows[:, 1:].ravel())
        named = dict.fromkeys(parents.tolist())
        named.pop("", None)
        known = self._everyone()
        if rowless := list(filterfalse(known.__contains__, named)):
            pairs = near_pairs(rowless, [*known, *rowless], filter(known.__contains__, named))
            self._settle(source, self._unproven(pairs), parents, lines.repeat(2))
            parents = self.respelt(parents)
            self._files.append((source, self.respelt(texts(rowless))))
        return np.column_stack([animals, parents.reshape(-1, 2)])

    def look_up(self, source: str, names: Texts) -> Texts:
        """Return the names of a list, such as that of --remove, as the run spells them. None is added."""
        names, known = self.respelt(names), self._everyone()
        listed = dict.fromkeys(names.tolist())
        if strangers := list(filterfalse(known.__contains__, listed)):
            pairs = near_pairs(strangers, list(filterfalse(listed.__contains__, known)))
            self._settle(source, self._unproven(pairs), names, None)
        return self.respelt(names)

    def knows_any(self, ids: Iterable[str]) -> bool:
        """Whether an admitted file has one of these IDs."""
        return not self._everyone().keys().isdisjoint(ids)

    def respelt(self, ids: Texts) -> Texts:
        """The IDs of an admitted file as the run spells them."""
        return texts(list(map(self._joined.get, ids, ids))) if self._joined else ids

    def _everyone(self) -> dict[str, None]:
        for _, ids in self._files[self._indexed :]:
            self._known.update(dict.fromkeys(ids.tolist()))
        self._indexed = len(self._files)
        return self._known

    def _reconciled(self, source: str, ids: Texts, lines: Integers | None, occasions: Array | None) -> Texts:
        ids, known = self.respelt(ids), self._everyone()
        new = list(dict.fromkeys(filterfalse(known.__contains__, ids.tolist())))
        if not new:
            return ids
        present = set(ids.tolist())
        repeats = occasions is not None and len(present) < len(ids)
        others = [*known, *new] if repeats else list(filterfalse(present.__contains__, known))
        pairs = self._unproven(near_pairs(new, others, filter(present.__contains__, known or new)))
        if pairs:
            met = _occasions_of(ids, occasions if repeats else None, pairs)
            pairs = [pair for pair in pairs if met[pair.first].isdisjoint(met[pair.second])]
            self._settle(source, pairs, ids, lines, met)
        return self.respelt(ids)

    def _unproven(self, pairs: list[Pair]) -> list[Pair]:
        """The pairs that are not settled yet, and that no file shows to be two animals."""
        pairs = [pair for pair in pairs if pair[:2] not in self._settled]
        for ids in self._foreseen if pairs else ():
            if len(present := set(ids.tolist())) == len(ids):
                pairs = [pair for pair in pairs if not present.issuperset(pair[:2])]
        return pairs

    def _settle(
        self,
        source: str,
        pairs: list[Pair],
        ids: Texts,
        lines: Integers | None,
        occasions: dict[str, set[object]] | None = None,
    ) -> None:
        if not pairs:
            return
        order = {name: row for row, name in reversed(list(enumerate(ids.tolist())))}
        # Of two new spellings, the later one is the respelt one.
        pairs = [
            pair for pair in pairs if pair.second in self._known or order[pair.second] < order[pair.first]
        ]
        pairs.sort(key=lambda pair: (order[pair.first], pair.second))

        def place(name: str) -> str:
            return source if lines is None else f"{source}, line {lines[order[name]]}"

        rule = self.rule
        if rule == SAME:
            try:
                self._joined |= _joins(pairs, occasions or {}, place)
            except InputError as error:
                self.report(error)
                rule = STOP
        by_file = self._by_other_file(pairs, source)
        if self.rule == STOP:
            for other, found in by_file.items():
                self.report(_near_ids_error(place(found[0].first), other, found))
        self._settled.update(pair[:2] for pair in pairs)
        outcome = {SAME: "joined with", DIFFERENT: "kept apart from", STOP: "nearly"}[rule]
        for other, found in by_file.items():
            names, partners, _ = zip(*found, strict=True)
            self._flag("animal", names, f"ID in {source} is {outcome} one in {other}", partners)

    def _by_other_file(self, pairs: list[Pair], source: str) -> dict[str, list[Pair]]:
        """The pairs, grouped by the first file that has their second ID."""
        wanted, home = {pair.second for pair in pairs}, dict[str, str]()
        for name, ids in reversed(self._files):
            home |= dict.fromkeys(wanted.intersection(ids.tolist()), name)
        by_file = defaultdict(list)
        for pair in pairs:
            by_file[home.get(pair.second, source)].append(pair)
        return by_file


def _occasions_of(ids: Texts, occasions: Array | None, pairs: list[Pair]) -> dict[str, set[object]]:
    """The occasions on which each ID of the pairs has a row. Without `occasions`, all rows share one."""
    met: dict[str, set[object]] = {name: set() for pair in pairs for name in pair[:2]}
    for name, occasion in zip(ids, [None] * len(ids) if occasions is None else occasions, strict=True):
        if name in met:
            met[name].add(occasion)
    return met


def _joins(
    pairs: Sequence[Pair], occasions: dict[str, set[object]], place: Callable[[str], str]
) -> dict[str, str]:
    """The spelling that each new ID takes. The pairs are in the order of the file."""
    partners = defaultdict(list)
    for pair in pairs:
        partners[pair.first].append(pair.second)
    joins: dict[str, str] = {}
    takers: dict[tuple[str, object], str] = {}
    remedy = "--near-ids same cannot join them. Correct the IDs, or give --near-ids different"
    for name, others in partners.items():
        target, *rivals = dict.fromkeys(joins.get(other, other) for other in others)
        if rivals:
            options = some((f"'{other}'" for other in (target, *rivals)), 3)
            raise InputError(f"{place(name)}: the ID '{name}' could be any of {options}, so {remedy}.")
        for occasion in occasions.get(name, ()):
            if (earlier := takers.setdefault((target, occasion), name)) != name:
                raise InputError(
                    f"{place(name)}: both '{earlier}' and '{name}' could be '{target}', so {remedy}."
                )
        joins[name] = target
    return joins


def _near_ids_error(place: str, other: str, pairs: list[Pair]) -> InputError:
    first_pairs = {pair.first: pair for pair in reversed(pairs)}
    shown = some((f"'{a}' and '{b}' ({cause})" for a, b, cause in reversed(first_pairs.values())), 4)
    count = "an ID matches nothing, but nearly matches one"
    if len(first_pairs) > 1:
        count = f"{len(first_pairs):,} IDs match nothing, but nearly match others"
    return InputError(
        f"{place}: {count} in {other}: {shown}. Correct the IDs, or give --near-ids same to join each pair, "
        "or --near-ids different if they are different individuals."
    )
