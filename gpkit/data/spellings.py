"""Finding the IDs of two lists that differ only as a program or a typist would make them differ."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

SEPARATORS = " \t_-./:,;|\\#'\"\u2010\u2011\u2012\u2013\u2014\u2212\u2019\u200b\ufeff"
PARTS = re.compile(rf"[0-9]+|[^0-9{re.escape(SEPARATORS)}]")
WITHOUT_SEPARATORS = str.maketrans("", "", SEPARATORS)
WITHOUT_SEPARATORS_AND_ZEROS = str.maketrans("", "", SEPARATORS + "0")
ALL_NINES = str.maketrans("012345678", "9" * 9)

TRAILING_ZEROS = re.compile(r"([0-9]+)[.,]([0-9]*0)")
THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+")
SCIENTIFIC = re.compile(r"([0-9])(?:[.,]([0-9]{1,20}))?[eE]\+([0-9]{1,2})")
WELL = re.compile(r"([0-9]{1,9})[eE]([0-9]{1,2})")  # a plate's well, such as 12E3, which reads as a number
NAMED_BY_R = re.compile(r"X[0-9].*")
WITH_COUNTRY = re.compile(r"\n([A-Z]{2,3}[ _.-]?0*([1-9][0-9]{3,}))(?=\n)")
FLOAT_DIGITS = 15  # Excel and R keep this many digits of a number
ROUNDED_FROM = 8  # shorter numbers are never rounded when they are written with an exponent

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH = "|".join(month[:3] for month in MONTHS)
NAMED_DATE = re.compile(rf"([0-9]{{1,2}})(?:-|\. )({MONTH})|({MONTH})[- ]([0-9]{{2}})", re.IGNORECASE)
NUMERIC_DATE = re.compile(
    r"(?:((?:19|20)[0-9]{2})-([0-9]{2})-([0-9]{2})|([0-9]{1,2})[/.]([0-9]{1,2})[/.]((?:19|20)[0-9]{2}))"
    r"(?:[ T]00:00(?::00)?)?"
)
# One scan for these starts spares nearly all IDs the patterns above.
MAY_BE_RESPELT = re.compile(
    rf"\n((?:[0-9]+[.,eE]|[0-9]{{1,2}}(?:/|-[A-Za-z])|[0-9]{{4}}-[0-9]{{2}}-|X[0-9]|(?i:{MONTH})[- ]).*)"
)

ENCODINGS = ("utf-8", "cp1252", "latin-1", "cp1250", "cp1251", "cp850", "mac_roman", "gbk")
ACCENTS = re.compile("[\u0300-\u036f]")
UNREADABLE = re.compile(r"(?:[^\x00-\x7f]|\?)+")

LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")
GAP_IN_WORDS = re.compile(r"(?<=[^\W_]) ?[-_\u2010-\u2014] ?(?=[^\W_])")
GAP_AT_NUMBER = re.compile(r"(?<=[^\W\d_]) (?=[0-9])|(?<=[0-9]) (?=[^\W\d_])")
SHORT_WORDS = {"male": "m", "female": "f"}

FEWEST_FOR_HABIT = 3
LONG_NUMBER = 6  # two IDs with this many digits do not share them all by chance


class Pair(NamedTuple):
    first: str
    second: str
    cause: str


class Match(NamedTuple):
    """An ID as it was rewritten, and the ID that it may have been."""

    respelt: str
    original: str
    cause: str
    may_be_chance: bool = False


def near_pairs(first: Sequence[str], second: Sequence[str], matched: Iterable[str] = ()) -> list[Pair]:
    """The pairs of an ID of `first` and another of `second` that may name one animal.

    `matched` are the IDs that both files spell alike. They show which styles of name are ordinary.
    """
    if not first or not second:
        return []
    one, other = _Names(first), _Names(second)
    styles = cache(partial(_count_styles, matched))  # most runs never need them
    found = [Pair(*match[:3]) for match in _beyond_chance(_matches(one, other), first, second, styles)]
    backward = _beyond_chance(_matches(other, one), second, first, styles)
    found += [Pair(match.original, match.respelt, match.cause) for match in backward]
    return list({pair[:2]: pair for pair in reversed(found) if pair.first != pair.second}.values())[::-1]


def plain(name: str) -> str:
    """The name without letter case, leading zeros and separators, but with its numbers kept apart."""
    parts = PARTS.findall(_folded(name))
    return " ".join(part.lstrip("0") or "0" for part in parts) or name


def level_key(label: str) -> str:
    """A label's key, the same for Köln, koln and KÃ¶ln, for 01 and 1, M and Male, and Farm-1 and farm1.

    Numbers such as -1 and 0.05 keep their spelling.
    """
    if not label.isascii():
        with suppress(UnicodeError):
            label = label.encode("cp1252").decode()
        bare = ACCENTS.sub("", unicodedata.normalize("NFKD", label))
        label = bare if bare.isascii() else label
    key = GAP_AT_NUMBER.sub("", GAP_IN_WORDS.sub(" ", " ".join(_folded(label).split())))
    return SHORT_WORDS.get(key) or (LEADING_ZEROS.sub("", key) if key.isalnum() else key)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class _Names:
    """A list of IDs with a rough key for each, which is made for all at once and rules out most pairs."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self.text = "\n".join(ids)
        if self.text.count("\n") >= len(ids):  # a quoted cell may hold a line break
            self.text = "\n".join(name.replace("\n", " ") for name in ids)
        self.keys = _folded(self.text).translate(WITHOUT_SEPARATORS_AND_ZEROS).split("\n")

    def resembling(self, other: "_Names") -> list[str]:
        """The IDs whose rough key is also in the other list."""
        few, many = sorted((self.keys, other.keys), key=len)
        shared = set(few).intersection(many)
        return list(compress(self.ids, map(shared.__contains__, self.keys))) if shared else []


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _matches(respelt: _Names, originals: _Names) -> Iterator[Match]:
    suspects = MAY_BE_RESPELT.findall("\n" + respelt.text)
    yield from _restored(suspects, respelt, originals)
    yield from _rounded(suspects, respelt, originals)
    yield from _misdecoded(respelt, originals)
    yield from _retyped(respelt, originals)
    yield from _prefixed(respelt, originals)


def _prefixed(respelt: _Names, originals: _Names) -> Iterator[Match]:
    """The IDs that are another's number with a country's letters before it, as UK1013 is for 1013."""
    if prefixed := WITH_COUNTRY.findall(f"\n{respelt.text}\n"):
        numbers = _grouped(filter(str.isdecimal, originals.ids), lambda name: name.lstrip("0"))
        for name, number in prefixed if numbers else ():
            for original in numbers.get(number, ()):
                yield Match(name, original, "a prefix", len(number) < LONG_NUMBER)


def _retyped(respelt: _Names, originals: _Names) -> Iterator[Match]:
    """The IDs that differ in letter case, zeros or separators. Both 1_11 and 11_1 may have become 111."""
    names, others = respelt.resembling(originals), originals.resembling(respelt)
    by_plain = _grouped(others, plain)
    joined = _grouped((name for name in others if not name.isalnum()), _plain_when_joined)
    for name in names:
        key = plain(name)
        for original in by_plain.get(key, ()):
            yield Match(name, original, _typing_cause(name, original))
        for original in joined.get(key, ()):
            if plain(original) != key:
                yield Match(name, original, "separators", sum(map(str.isdigit, name)) < LONG_NUMBER)


def _plain_when_joined(name: str) -> str:
    """The plain name with its separators removed. The point of 121.0 stays, so that it is not 1210."""
    return plain(name if TRAILING_ZEROS.fullmatch(name) else name.translate(WITHOUT_SEPARATORS))


def _typing_cause(first: str, second: str) -> str:
    if first.casefold() == second.casefold():
        return "letter case"
    if _folded(first) == _folded(second):
        return "encoding"
    alike = len({_folded(name).translate(WITHOUT_SEPARATORS) for name in (first, second)}) == 1
    return "separators" if alike else "leading zeros"


def _restored(suspects: list[str], respelt: _Names, originals: _Names) -> Iterator[Match]:
    """The IDs for which undoing a program's change gives one of the originals."""
    guesses = [guess for name in suspects for guess in _earlier_spellings(name)]
    guesses += _without_accents(respelt)
    if guesses:
        by_plain = _grouped(originals.resembling(_Names([guess.original for guess in guesses])), plain)
        for guess in guesses if by_plain else ():
            yield from (guess._replace(original=name) for name in by_plain.get(plain(guess.original), ()))


def _earlier_spellings(name: str) -> Iterator[Match]:
    number, date = "a number's spelling", "turned into a date"
    if match := TRAILING_ZEROS.fullmatch(name):
        yield Match(name, f"{match[1]}.{match[2].rstrip('0')}", number, bool(match[2].strip("0")))
    elif match := SCIENTIFIC.fullmatch(name):
        digits, length = (match[1] + (match[2] or "")).rstrip("0"), int(match[3]) + 1
        if len(digits) <= length:
            yield Match(name, digits.ljust(length, "0"), number)
    elif match := WELL.fullmatch(name):
        digits = match[1].lstrip("0") + "0" * int(match[2])
        yield Match(name, digits, number, may_be_chance=True)
        yield Match(name, f"{digits}.0", number)
        for decimals in (0, 2):
            if float(written := f"{float(digits or 0):.{decimals}e}") == float(digits or 0):
                yield Match(name, written, number)
    elif NAMED_BY_R.fullmatch(name):
        yield Match(name, name[1:], "the X that R puts before a digit", may_be_chance=True)
    elif match := NAMED_DATE.fullmatch(name):
        month = MONTH.split("|").index((match[2] or match[3]).casefold()) + 1
        typed = _typed_as_day(int(match[1]), month) if match[1] else _typed_as_month(month, int(match[4]))
        yield from (Match(name, text, date) for text in typed)
    elif match := NUMERIC_DATE.fullmatch(name):
        year, one, two = map(int, match.group(1, 2, 3) if match[1] else match.group(6, 4, 5))
        typed = [f"{year % 100}-{one}-{two}", f"{year}-{one}-{two}"]
        for day, month in ((one, two), (two, one)):
            if 1 <= month <= len(MONTHS):
                typed += [*_typed_as_day(day, month), f"{day}-{month}-{year % 100}"]
                typed += _typed_as_month(month, year % 100) if day == 1 else []
        yield from (Match(name, text, date, may_be_chance=True) for text in typed)
    if THOUSANDS.fullmatch(name):
        yield Match(name, name.replace(",", ""), number)


def _month_names(month: int) -> list[str]:
    return [str(month), *(MONTHS[month - 1][:length] for length in (3, 4, None))]


def _typed_as_day(day: int, month: int) -> list[str]:
    """The texts that Excel reads as this day of this month, such as 3-1 or MARCH1."""
    return [f"{day}-{month}", *(f"{name}-{day}" for name in _month_names(month))]


def _typed_as_month(month: int, year: int) -> list[str]:
    """The texts that Excel reads as this month of a year ending in two given digits, as 3-45 or 2019-3."""
    years = (1900 + year, 2000 + year)
    in_full = [text for full in years for text in (f"{full}-{month}", f"{month}-{full}")]
    return [*in_full, *(f"{name}-{year}" for name in _month_names(month))]


def _without_accents(names: _Names) -> Iterator[Match]:
    if not names.text.isascii():
        bare = ACCENTS.sub("", unicodedata.normalize("NFKD", names.text)).split("\n")
        for name, letters in compress(zip(names.ids, bare, strict=True), map(str.isascii, bare)):
            if letters != name:
                yield Match(name, letters, "encoding")


def _rounded(suspects: list[str], respelt: _Names, originals: _Names) -> Iterator[Match]:
    """Long numbers that lost their last digits, as 840003123456789 does in 8.40003E+14."""
    shortened: dict[tuple[int, int], list[str]] = defaultdict(list)  # by digits kept and by value
    for match in filter(None, map(SCIENTIFIC.fullmatch, suspects)):
        digits, length = match[1] + (match[2] or ""), int(match[3]) + 1
        if length >= max(ROUNDED_FROM, len(digits)):
            shortened[len(digits), int(digits.ljust(length, "0"))].append(match[0])
    for name, digits in re.findall(
        rf"\n(([0-9]{{{FLOAT_DIGITS + 1},40}})(?:\.0)?)(?=\n)", f"\n{respelt.text}\n"
    ):
        if not digits[FLOAT_DIGITS:].strip("0"):
            shortened[FLOAT_DIGITS, int(digits)].append(name)
        elif name != digits:
            shortened[len(digits), int(digits)].append(name)
    precisions = {kept for kept, _ in shortened}
    numbers = (
        re.findall(rf"\n([0-9]{{{ROUNDED_FROM},40}})(?=\n)", f"\n{originals.text}\n") if shortened else []
    )
    for original in numbers:
        for kept in precisions:
            for value in _values_kept(int(original), kept):
                for name in shortened.get((kept, value), ()):
                    yield Match(name, original, "lost digits", name.isdigit())


def _values_kept(number: int, digits: int) -> set[int]:
    """The values that a number may take if only this many of its digits are written."""
    if digits > FLOAT_DIGITS:  # the program wrote the nearest float, in full or as Python does
        mantissa, _, exponent = repr(float(number)).replace(".", "").partition("e+")
        return {int(float(number)), int(mantissa.ljust(int(exponent) + 1, "0")) if exponent else number}
    unit = 10 ** max(len(str(number)) - digits, 0)
    rounded = (number + unit // 2) // unit * unit
    return {rounded, number // unit * unit} if digits == FLOAT_DIGITS else {rounded}


def _misdecoded(respelt: _Names, originals: _Names) -> Iterator[Match]:
    """The IDs that are the same bytes in two encodings, or whose letters became question marks."""
    if originals.text.isascii() or (respelt.text.isascii() and "?" not in respelt.text):
        return
    foreign = [name for name in originals.ids if not name.isascii()]
    if blanked := [name for name in respelt.ids if "?" in name or "\ufffd" in name]:
        by_outline = _grouped(foreign, lambda name: UNREADABLE.sub("?", name))
        for name in blanked:
            yield from (
                Match(name, other, "encoding") for other in by_outline.get(UNREADABLE.sub("?", name), ())
            )
    names = [name for name in respelt.ids if not name.isascii()]
    if 0 < len(names) <= len(foreign):  # the comparison is symmetric, so it is made in one direction only
        by_bytes = defaultdict(list)
        for encoded, name in _in_each_encoding(names):
            by_bytes[encoded].append(name)
        for encoded, other in _in_each_encoding(foreign):
            if encoded in by_bytes:
                yield from (Match(name, other, "encoding") for name in by_bytes[encoded])


def _in_each_encoding(names: list[str]) -> Iterator[tuple[bytes, str]]:
    """Each name's bytes in every common encoding that has all its letters."""
    text = "\n".join(name.replace("\n", " ") for name in names)
    for encoding in ENCODINGS:
        encoded = text.encode(encoding, "replace").split(b"\n")
        yield from compress(zip(encoded, names, strict=True), [b"?" not in name for name in encoded])


def _style(name: str) -> str:
    """The name's order of letters, digits and separators: B1_5F54 has the style a9_9a9."""
    return re.sub(r"[0-9]+", "9", re.sub(r"[^\W0-9_]+", "a", name))


def _count_styles(names: Iterable[str]) -> Counter[str]:
    """Count the names of each style. Making all digits 9 first leaves few distinct names for _style."""
    counts = Counter[str]()
    for name, count in Counter("\n".join(names).translate(ALL_NINES).split("\n")).items():
        counts[_style(name)] += count
    return counts


def _beyond_chance(
    matches: Iterable[Match],
    respelt: Sequence[str],
    originals: Sequence[str],
    ordinary: Callable[[], Counter[str]],
) -> list[Match]:
    """The matches that are unlikely to be chance. Names like A1-2 and A12 are both common, so need evidence.

    Such a pair counts if no matched ID is written in the style of A12, or if most unmatched ones of either
    style have a partner.
    """
    found = [match for match in matches if match.respelt != match.original]
    doubtful = [match for match in found if match.may_be_chance and _style(match.respelt) in ordinary()]
    if not doubtful:
        return found
    habits = _mostly_paired({match.respelt for match in doubtful}, respelt)
    restyled = {match.original for match in doubtful if _style(match.original) != _style(match.respelt)}
    earlier_habits = _mostly_paired(restyled, originals)
    by_chance = {
        match
        for match in doubtful
        if _style(match.respelt) not in habits and _style(match.original) not in earlier_habits
    }
    return [match for match in found if match not in by_chance]


def _mostly_paired(paired: set[str], unmatched: Sequence[str]) -> set[str]:
    """The styles in which most of the unmatched IDs have a partner."""
    counts, totals = _count_styles(paired), _count_styles(unmatched)
    return {style for style in counts if counts[style] >= max(FEWEST_FOR_HABIT, totals[style] / 2)}
