"""Parents without a row that are no single animal: codes for an unknown parent, and lists of parents.

Taken for an animal, such a parent makes sibs of all its offspring. A large family is no sign of one, since
a real sire may have thousands of offspring.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import count, filterfalse

import numpy as np

from gpkit.data.labels import among
from gpkit.data.pedigree import depths, numbered
from gpkit.numerics.arrays import Integers, Texts

# Words for an unknown parent, without letter case, accents and punctuation.
WORDS = re.compile(
    r"(un(kn|k$|k(?=[0-9])|recorded|registered|identified|assigned)|not(known|recorded|available|registered)"
    r"|missing|onbekend|unbekannt|inconnu|desconoci|desconheci|sconosciut|ignot[oa]|okand|ukendt|ukjent"
    r"|tuntematon|nieznan|neznam|ismeretlen|bilinmiyor|неизвест|不明|未知|phantom|dummy|openpollinat).*"
    r"|(sire|dam|father|mother|parent)unk(nown)?|no(sire|dam|father|mother|parent|id|data|record)"
    r"|nil|nk|nd|nn|op|blank|empty|false|base|founder|bulk|mix|mixed|multiple|multisire|purchased|self|selfed"
)
# XXXX, UUUUUU and 9999, or a country's letters before a run of zeros or nines. Punctuation alone leaves ''.
FILLED = re.compile(r"|([a-z])\1{2,}|[xuz]{2}|99|([0-9])\2{2,}|[a-z]*(0{5,}|9{6,})")
LIST_MARKS = ",;|+&"
PART_MARKS = "/ "  # they also stand within IDs, such as 'NL 123' and 'Attila/Pastor'
JOINER = re.compile(" (or|and|x) ", re.IGNORECASE)
ANY_MARK = re.compile(r" *[,;|+&/] *| (?:or|and) ", re.IGNORECASE)
DITTO = re.compile(r"""["“”„〃]+|''|,,|-+"-+|dit+o|idem|do\.""", re.IGNORECASE)
FOUNDER_OF_CROSS = re.compile("p(arent)?[ _]?[12]", re.IGNORECASE)
RESPELT_NUMBER = re.compile(r"-?[0-9]+,0+|[0-9.,]+[eE]\+[0-9]+")
NEIGHBOURS = 10  # a number within so many of another ID is part of the numbering
MANY_PARENTS = 10
SEVERAL_PARENTS = 3


def lists_of_parents(rows: Texts, suspects: Collection[str]) -> list[str]:
    """The suspects that name several parents, such as M1,M2.

    A mark that also occurs within IDs makes a list only if every part is a known animal.
    """
    text = "\n".join(rows[:, 0].tolist())
    marks = "".join(mark for mark in LIST_MARKS + PART_MARKS if mark not in text)
    separator = re.compile(f"[\n{re.escape(marks)}]")
    if not (marked := [cell for cell in suspects if separator.search(cell) or ANY_MARK.search(cell)]):
        return []
    ids, found = set(rows.ravel().tolist()) - {""}, []
    for cell in marked:
        parts = list(filter(None, map(str.strip, separator.split(JOINER.sub(" ", cell)))))
        is_list = any(mark in cell for mark in LIST_MARKS if mark in marks)
        like_ids = all(part in ids for part in parts) or all(map(_has_digit, parts))
        joins_animals = ANY_MARK.search(cell) and ids.issuperset(ANY_MARK.split(cell))
        if joins_animals or (len(parts) > 1 and (is_list or like_ids)):
            found.append(cell)
    return list(filterfalse(RESPELT_NUMBER.fullmatch, found))


def codes_for_unknown(rows: Texts, suspects: Collection[str]) -> dict[str, str]:
    """The suspects that seem to stand for many unknown parents, each with the sign that shows it."""
    uses = Counter(filter(suspects.__contains__, rows[:, 1:].ravel().tolist()))
    repeated = [cell for cell, times in uses.items() if times > 1]
    if not repeated:
        return {}
    families, doubtful = _Families(rows), list(filterfalse(FOUNDER_OF_CROSS.fullmatch, repeated))
    signs = dict.fromkeys(families.in_several_generations(repeated), "it is the only ID without a digit")
    signs |= dict.fromkeys(families.only_roots(doubtful), "all lines of descent end in it")
    signs |= dict.fromkeys(families.of_both_sexes(repeated), "it is both sire and dam")
    signs |= dict.fromkeys(filter(families.is_spelt_as_code, repeated), "it is spelt like a code")
    return {cell: signs[cell] for cell in repeated if cell in signs}


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


class _Families:
    """A pedigree's rows as numbers, before any check."""

    def __init__(self, rows: Texts) -> None:
        self.ids, places, self.parents = numbered(rows)
        self.listed = places[:, 0].max() + 1  # the number of IDs that have a row
        self.place = dict(zip(self.ids[self.listed :], count(self.listed)))  # the IDs without a row
        self.serves = np.zeros((len(self.ids) + 1, 2), bool)  # whether each ID is a sire, and a dam
        self.serves[self.parents, [0, 1]] = True

    @cached_property
    def known(self) -> set[str]:
        return set(self.ids.tolist())

    @cached_property
    def wordy(self) -> set[str]:
        """The one or two IDs without a digit, where all others have one."""
        found = set(filter(re.compile(r"[^0-9]*").fullmatch, self.ids))
        return found if len(found) <= 2 < len(self.ids) - len(found) else set()

    def is_spelt_as_code(self, cell: str) -> bool:
        plain = re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", cell).casefold().removesuffix(".0"))
        if WORDS.fullmatch(plain) or (plain in ("x", "u", "n") and cell in self.wordy):
            return True
        if not FILLED.fullmatch(plain):
            return False
        if not plain.isdecimal() or len(plain) > 18:
            return True
        if not cell.removesuffix(".0").isdecimal():  # 1-11 is a family and a number, and 99-9999 is not
            return len(plain) > 4
        if plain[0] != "9" and len(plain) < max(len(self.ids[0]), 4):  # a sire may well be 111
            return False
        near = (int(plain) + step for step in range(-NEIGHBOURS, NEIGHBOURS + 1))
        others = [number for number in near if not self.known.isdisjoint((str(number), f"{number}.0"))]
        return len(others) <= 2  # itself, and a second code such as 9998

    def of_both_sexes(self, cells: list[str]) -> list[str]:
        """The suspects that are both sire and dam. Plants may be, so a further sign must rule out selfing."""
        both, (sire, dam) = self.serves[:-1, 0] & self.serves[:-1, 1], self.parents.T
        parents = self.serves[: self.listed].any(axis=1).sum()
        have_sexes = parents >= MANY_PARENTS and both[: self.listed].sum() <= parents / 50
        selfed_from = np.append(np.where(sire == dam, sire, -1), -1)
        # Founders are mated with each other, and the selfed offspring of one plant seldom are.
        mated = set(selfed_from[sire][(sire != dam) & (selfed_from[sire] == selfed_from[dam])].tolist())
        lone = both[self.listed :].sum() <= 2
        return [
            cell
            for cell in cells
            if both[place := self.place[cell]] and (place in mated or (have_sexes and lone))
        ]

    def only_roots(self, cells: list[str]) -> list[str]:
        """The suspects from which all other sires, or dams, descend: no founder has an unknown parent."""
        found = []
        for role, column in enumerate(self.parents[: self.listed].T):
            roots = np.unique(column[(column < 0) | (column >= self.listed)])
            if len(roots) == 1 and roots[0] >= 0 and (cell := self.ids[roots[0]]) in cells:
                crossed = self.parents[self.parents[:, 0] != self.parents[:, 1], role]
                breeding = np.isin(np.flatnonzero(column == roots[0]), crossed).sum()
                if breeding >= (SEVERAL_PARENTS if cell in self.wordy else MANY_PARENTS):
                    found.append(cell)
        return found

    def in_several_generations(self, cells: list[str]) -> list[str]:
        """The only word among numbered IDs, if its offspring are in more than one generation."""
        if len(self.wordy) != 1 or not among(self.wordy, cells).all():
            return []
        (cell,) = self.wordy
        depth: Integers = depths(self.parents)[(self.parents == self.place[cell]).any(axis=1)]
        return [cell] if len(np.unique(depth)) > 1 else []
