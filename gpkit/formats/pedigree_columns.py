"""Finding the columns of a pedigree that hold the animal, the sire and the dam."""

import re
from collections.abc import Callable, Sequence
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from gpkit.data.numerals import is_number
from gpkit.data.row_names import ROW_NAMES, are_row_names, look_like_row_numbers
from gpkit.data.vitals import ROLE_OF_SEX
from gpkit.formats import pedigree_words as words
from gpkit.formats.delimited import is_fam
from gpkit.formats.pedigree_words import ANIMAL, DAM, EXACT, NAME, PLAIN, SIRE, SPECIES, Meaning
from gpkit.formats.rows import Rows
from gpkit.numerics.arrays import Texts
from gpkit.runtime.errors import InputError, some

NO_COLUMN = ("none", "-")  # These stand in --pedigree-columns for a parent that is never known.
PLACE = re.compile("v?([1-9][0-9]{0,5})", re.IGNORECASE)
ROLES = ("animal", "sire", "dam")
FRACTION = re.compile(r"-?[0-9]*[.,][0-9]*[1-9]0*")
UNNAMED, ATTRIBUTE = SPECIES + 1, SPECIES + 2  # the ranks of columns whose names say no role
MOSTLY = 0.9
FEWEST_ROWS = 4  # From this many rows on, a column that counts, or never repeats, is no chance.

IsUnknown = Callable[[str], bool]


class Columns(NamedTuple):
    places: tuple[int | None, ...]  # the columns of the animal, the sire and the dam; a parent may have none
    has_header: bool


class _Candidate(NamedTuple):
    """A column that may hold the animals."""

    place: int
    rank: int
    parents_held: float  # the share of all parents whose ID is in it
    counts_rows: bool


class _Parents(NamedTuple):
    """A column that may hold the sires or the dams."""

    place: int
    rank: int
    named: int  # the number of the column's distinct cells, without the unknown ones
    with_row: int  # how many of those cells are IDs in the animal's column


def find_columns(rows: Rows, given: Sequence[str], is_unknown: IsUnknown) -> Columns:
    """The columns that --pedigree-columns gives, or else those that leave no doubt."""
    if given:
        return _given_columns(rows, given, is_unknown)
    first = int(is_fam(rows))
    has_header = _has_header(rows, range(first, min(first + 3, rows.cells.shape[1])), is_unknown)
    if has_header is None:
        raise InputError(
            f"{rows.source}, line {rows.lines[0]}: {some(rows.cells[0])} may be names of columns, or "
            "individuals. Give --pedigree-columns with the names for the individual, the sire and the dam, "
            "or --pedigree-columns V1,V2,V3 if the file has no header."
        )
    if has_header and not _is_numbered(rows.cells[0]):
        return Columns(_named_places(rows, is_unknown), True)
    return Columns(_places_in_order(rows, has_header, is_unknown), has_header)


def _unclear(rows: Rows, doubt: str) -> InputError:
    return InputError(
        f"{rows.source} starts with {some((cell or ROW_NAMES for cell in rows.cells[0]), 12)}, and {doubt}. "
        "Name them id, sire and dam, or give --pedigree-columns ID,SIRE,DAM with their names or numbers, "
        "and 'none' for a parent that has no column."
    )


def _given_columns(rows: Rows, given: Sequence[str], is_unknown: IsUnknown) -> Columns:
    if len(given) != 3 or given[0].casefold() in NO_COLUMN:
        raise InputError(
            "--pedigree-columns needs three columns: the individual's, the sire's and the dam's. Write "
            "'none' for a parent that has no column."
        )
    header = [rows.cells[0, 0].removeprefix("#").strip() or ROW_NAMES, *rows.cells[0, 1:]]
    places = tuple(None if name.casefold() in NO_COLUMN else _place(rows, header, name) for name in given)
    used = [place for place in places if place is not None]
    if len(set(used)) < len(used):
        raise InputError(f"--pedigree-columns {','.join(given)} names one column twice.")
    if not all(PLACE.fullmatch(name) or name.casefold() in NO_COLUMN for name in given):
        return Columns(places, True)
    has_header = _has_header(rows, used, is_unknown)
    if has_header is None and given[0].isdigit():
        raise InputError(
            f"{rows.source}, line {rows.lines[0]}: {some(rows.cells[0])} may be names of columns, or "
            "individuals. Give --pedigree-columns the names, or V1, V2 and so on if the file has no header."
        )
    return Columns(places, bool(has_header))


def _place(rows: Rows, header: list[str], name: str) -> int:
    """The place of a named or numbered column. A number counts columns even if a header cell equals it."""
    named = [place for place, cell in enumerate(header) if cell == name]
    named = named or [place for place, cell in enumerate(header) if cell.casefold() == name.casefold()]
    number = PLACE.fullmatch(name)
    in_header = named and not name.isdigit() and _is_numbered(rows.cells[0])
    if number and int(number[1]) <= len(header) and not in_header:
        return int(number[1]) - 1
    if len(named) != 1 or name.isdigit():
        raise InputError(
            f"{rows.source} has {'several columns' if len(named) > 1 else 'no column'} '{name}' for "
            f"--pedigree-columns. Its first row is {some(header, 40)}."
        )
    return named[0]


def _is_numbered(header: Texts) -> bool:
    """Whether a program made up the names, as R makes V1, V2, V3 and pandas 0, 1, 2."""
    names = words.plain_header(header)
    matches = list(map(words.NUMBERED.fullmatch, names[not names[0] :]))
    parts = [(match[1], int(match[2])) for match in matches if match]
    if len(parts) < max(len(matches), 3):
        return False
    stem, start = parts[0]
    return start == bool(stem) and parts == [(stem, start + place) for place in range(len(parts))]


def _has_header(rows: Rows, places: Sequence[int], is_unknown: IsUnknown) -> bool | None:
    """Whether the first row names the columns, or None if it may as well hold animals."""
    top, below = rows.cells[0, places], rows.cells[1:, places]
    if _is_numbered(rows.cells[0]):
        return not any(cell in below for cell in top if not cell.isdigit())
    if not rows.cells[0, 0]:
        return True
    if any(is_number(cell) or is_unknown(cell) for cell in top if cell):
        return False
    found = [meaning for meaning in words.meanings(words.plain_header(rows.cells[0])) if meaning]
    if len({meaning.role for meaning in found if meaning.rank < SPECIES}) > 1 or _names_all(found):
        return True
    if any(cell in below for cell in top if cell) or any(map(str.isdigit, top[0])):
        return False
    return True if found else None


def _names_all(found: list[Meaning]) -> bool:
    return len({meaning.role for meaning in found}) == len(ROLES)


def _places_in_order(rows: Rows, has_header: bool, is_unknown: IsUnknown) -> tuple[int, ...]:
    """The places of the first three columns, after PLINK's family or the row numbers of R and pandas."""
    first = int(not rows.cells[0, 0] if has_header else is_fam(rows))
    cells = rows.cells[int(has_header) :, first:]
    if cells.shape[1] < 3:
        raise InputError(
            f"{rows.source} needs three columns, the individual, its sire and its dam, or a header that says "
            "which it has, such as id,dam. --pedigree-columns V1,none,V2 says so too."
        )
    if cells.shape[1] > 3 and _second_may_be_animal(cells, is_unknown):
        raise _unclear(rows, "its second column may hold the individuals")
    for place in () if is_fam(rows) else _attributes_among_parents(cells, is_unknown):
        raise _unclear(rows, f"column {first + place + 1} seems to hold no parents")
    return first, first + 1, first + 2


def _attributes_among_parents(cells: Texts, is_unknown: IsUnknown) -> list[int]:
    """Which of the second and third columns hold sexes, or none of the IDs that fill a later column."""
    ids = set(cells[:, 0].tolist()) - set("0123456789")  # a single digit is as likely a code
    found = []
    for place in (1, 2):
        if not (named := _named(cells[:, place], is_unknown)) or not ids.isdisjoint(named):
            continue
        later = (_named(column, is_unknown) for column in cells.T[3:] if (column != cells[:, 0]).all())
        sexes = {ROLE_OF_SEX.get(cell.casefold()) if cell.isalpha() else None for cell in named}
        if sexes == {0, 1} or any(2 * len(other & ids) > len(other) > len(named) for other in later):
            found.append(place)
    return found


def _named(cells: Texts, is_unknown: IsUnknown) -> set[str]:
    return set(filterfalse(is_unknown, set(cells.ravel().tolist())))


def _second_may_be_animal(cells: Texts, is_unknown: IsUnknown) -> bool:
    """Whether the second column may hold the animals, since it lacks the repeats and gaps of sires."""
    second = set(cells[:, 1].tolist())
    if len(second) < MOSTLY * len(cells) or any(map(is_unknown, second)):
        return False
    has_parents = not second.isdisjoint(cells[:, 3].tolist()) and not second.isdisjoint(cells[:, 2].tolist())
    return has_parents or len(cells) >= FEWEST_ROWS or len(set(cells[:, 0].tolist())) < len(cells)


def _named_places(rows: Rows, is_unknown: IsUnknown) -> tuple[int | None, ...]:
    names = words.plain_header(rows.cells[0])
    found = words.meanings(names)
    if not any(meaning and meaning.role == ANIMAL and meaning.rank < SPECIES for meaning in found):
        _take_adult_as_animal(names, found)
    claims = [
        {place: meaning.rank for place, meaning in enumerate(found) if meaning and meaning.role == role}
        for role in (SIRE, DAM)
    ]
    parents = [min(claim, key=claim.__getitem__) for claim in claims if claim]
    if not parents:
        raise _unclear(rows, "no name shows which column holds the sire or the dam")
    ranks = {}
    for place, (name, meaning) in enumerate(zip(names, found, strict=True)):
        if not meaning:
            ranks[place] = ATTRIBUTE if words.ATTRIBUTE.fullmatch(name) else UNNAMED
        elif meaning.role == ANIMAL:
            ranks[place] = meaning.rank
    candidates = {place: rank for place, rank in ranks.items() if not words.is_never_animal(names[place])}
    animal = _animal_place(rows, candidates, parents, is_unknown)
    sire, dam = (_parent_place(rows, claim, animal, is_unknown) for claim in claims)
    unexplained = [place for place, rank in ranks.items() if rank == UNNAMED and place != animal]
    if len(parents) == 1 and not all(are_row_names(rows.cells[0, place]) for place in unexplained):
        raise _unclear(rows, f"no name shows which column holds the {'sire' if sire is None else 'dam'}")
    return animal, sire, dam


def _take_adult_as_animal(names: list[str], found: list[Meaning | None]) -> None:
    """Mark the cow of 'cow sire dam' or 'cow sire' as the animal, which she is not in 'calf sire cow'."""
    plain_roles = {meaning.role for meaning in found if meaning and meaning.rank < SPECIES}
    for place, meaning in enumerate(found):
        if meaning and meaning.rank == SPECIES and words.is_adult(names[place]):
            leads = not any(found[:place]) and bool(plain_roles)
            if leads or (meaning.role in plain_roles and place < _first_parent(found)):
                found[place] = Meaning(ANIMAL, SPECIES)


def _first_parent(found: list[Meaning | None]) -> int:
    return next(place for place, meaning in enumerate(found) if meaning and meaning.rank < SPECIES)


def _parent_place(rows: Rows, ranks: dict[int, int], animal: int, is_unknown: IsUnknown) -> int | None:
    """The column that surely holds a parent, among those whose names claim it."""
    if len(ranks) < 2:
        return next(iter(ranks), None)
    header, body = rows.cells[0], rows.cells[1:]
    ids, named = set(body[:, animal].tolist()), {place: _named(body[:, place], is_unknown) for place in ranks}
    best, *others = sorted(
        (_Parents(place, ranks[place], len(cells), len(cells & ids)) for place, cells in named.items()),
        key=lambda column: (-column.with_row, not column.named, column.rank),
    )
    for other in others:
        both = sorted([best.place, other.place])
        if not other.named or np.array_equal(*body[:, both].T):
            continue
        if any(map(words.KIND_OF_PARENT.match, words.plain_header(header[both]))) or _rivals(other, best):
            raise _unclear(rows, f"{' or '.join(header[both])} may hold the parent")
    return best.place


def _rivals(other: _Parents, best: _Parents) -> bool:
    """Whether a column with no more of the IDs than the best one may yet hold the parents."""
    if other.rank == NAME != best.rank or best.rank == EXACT != other.rank:
        return False
    # A column of lines or names has no IDs, and tells no more parents apart. Only names pass for 'sire'.
    fewest = MOSTLY * best.named if other.rank == EXACT else 0
    return other.with_row >= (1 - MOSTLY) * best.with_row or not fewest <= other.named <= best.named


def _animal_place(rows: Rows, ranks: dict[int, int], parents: list[int], is_unknown: IsUnknown) -> int:
    """The column that surely holds the animals. `ranks` says how clearly each candidate's name says so."""
    header, body = rows.cells[0], rows.cells[1:]
    ranks = {
        place: rank for place, rank in ranks.items() if rank == EXACT or _may_hold_ids(body, place, parents)
    } or {place: rank for place, rank in ranks.items() if rank < SPECIES}
    if min(ranks.values(), default=ATTRIBUTE) == ATTRIBUTE:
        raise _unclear(rows, "no name shows which column holds the individual")
    if len(ranks) == 1:
        return next(iter(ranks))
    named = _named(body[:, parents], is_unknown)
    candidates = [
        _Candidate(
            place,
            rank,
            len(named.intersection(body[:, place].tolist())) / max(len(named), 1),
            _counts_rows(body[:, place])
            or (are_row_names(header[place]) and look_like_row_numbers(body[:, place])),
        )
        for place, rank in ranks.items()
    ]
    first, *others = _contenders(candidates, header)
    if any((body[:, place] != body[:, first]).any() for place in others):
        doubt = " or ".join(cell or ROW_NAMES for cell in header[sorted([first, *others])])
        raise _unclear(rows, f"{doubt} may hold the individual")
    return first


def _contenders(candidates: list[_Candidate], header: Texts) -> list[int]:
    """The columns that may hold the animals: the one with the clearest name, and any with as good a claim."""
    best, *others = sorted(candidates, key=lambda column: (column.rank, -column.parents_held))
    fuller = [column for column in others if column.parents_held > max(best.parents_held, 0.5)]
    # Row numbers include any small IDs by chance, so that they hold the parents proves nothing.
    proven = [column for column in fuller if not column.counts_rows]
    if len(proven) == 1 and (proven[0].rank <= SPECIES or are_row_names(header[proven[0].place])):
        return [proven[0].place]
    rivals = fuller if best.rank > PLAIN else proven
    for column in others:
        holds_as_many = column.parents_held >= best.parents_held
        is_likely = holds_as_many and (column.rank <= PLAIN or column.parents_held > 0.5)
        if (holds_as_many and column.rank == best.rank) or (
            best.counts_rows and (is_likely or best.rank == UNNAMED)
        ):
            rivals.append(column)
    return list(dict.fromkeys(column.place for column in (best, *rivals)))


def _may_hold_ids(body: Texts, place: int, parents: list[int]) -> bool:
    """Whether a column may hold IDs: no measurements, and mostly one pair of parents for each value."""
    if any(map(FRACTION.fullmatch, body[:100, place])):
        return False
    values = len(set(body[:, place].tolist()))
    return values == len(body) or values >= MOSTLY * len(
        set(zip(*body[:, [place, *parents]].T.tolist(), strict=True))
    )


def _counts_rows(cells: Texts) -> bool:
    """Whether the cells count from 0 or 1."""
    if not len(cells) or cells[0] not in ("0", "1"):
        return False
    return bool((cells == (int(cells[0]) + np.arange(len(cells))).astype(str)).all())
