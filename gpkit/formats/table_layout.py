"""Where a genotype table has its header, its calls, and the columns that describe each row."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpkit.data.labels import texts
from gpkit.formats.cells import Ragged
from gpkit.formats.comments import without_comments
from gpkit.formats.dosage_cells import USUAL_CODE, no_call_words, number_in
from gpkit.formats.genotypes import Reading
from gpkit.formats.letter_cells import CODED_CALLS, MANY_LETTERS, NO_CALL, alleles_of
from gpkit.formats.lines import (
    TITLE_LINES,
    Lines,
    cells_of,
    first_line,
    lines_of,
    separator_of,
    shown,
    split_quoted,
    unquoted,
    width_error,
)
from gpkit.formats.table_words import (
    ANIMAL_NAMES,
    DART_FACTS,
    FACTS,
    HAPMAP_FACTS,
    MARKER_NAMES,
    WITHOUT_CALLS,
    plain_word,
)
from gpkit.runtime.errors import InputError, some

SAMPLE_ROWS = 40
SAMPLE_COLUMNS = 200
SAMPLE_BYTES = 2**20
HAPMAP_COLUMNS = 11
CALL_COLUMNS = ("call", "gt", "result", "genotype")  # These names head a list with a line for each call.
BLANK_FOR_SEPARATOR = bytes.maketrans(b',;"', b"   ")
KNOWN_HEADER = re.compile(rb'(?i)"?(probeset_id|AlleleID|DNA \\ Assay|rs[#.]?"?[\s,;]+"?alleles)\b')
CEL_FILE = re.compile(rb"(?i)\.CEL(_call_code)?$")  # how Axiom's programs end the name of a sample
NUMBER, PAIR, LETTER, TEXT = "number", "pair", "letter", "text"  # the shapes of cells


class Row(NamedTuple):
    line: int
    facts: list[bytes]  # the cells that hold no calls
    calls: bytes


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: bytes
    header: list[bytes]  # a table without one has empty names here
    headed: bool
    first_row: int  # the line number of the first row of calls
    start: int  # the first column of calls
    stop: int  # the column after the last one of calls
    width: int  # the number of cells in a row, with empty ones at its end
    sample: list[list[bytes]]  # the top left corner below the header
    tails: list[list[bytes]]  # the top right corner
    maker: str | None  # axiom, dart or illumina, where the table shows it
    no_calls: frozenset[bytes]
    skipped: frozenset[str]  # the plain names of the columns that --geno-skip lists

    @property
    def count(self) -> int:
        return self.stop - self.start

    @property
    def column_names(self) -> list[bytes]:
        """The names of the columns of calls."""
        return self.header[self.start : self.stop]

    @cached_property
    def words(self) -> list[str]:
        """The plain names of the columns without calls, in the order of a row's facts."""
        return [plain_word(name) for name in self.header[: self.start] + self.header[self.stop :]]

    @cached_property
    def usual_cells(self) -> Counter[bytes]:
        """The counts of the cells in the sample's right half, the part most likely to hold only calls."""
        stop = min(self.stop, SAMPLE_COLUMNS)
        return Counter(chain.from_iterable(map(self.column, range((self.start + stop) // 2, stop))))

    @cached_property
    def call_shapes(self) -> Counter[str]:
        return self.shapes(self.usual_cells)

    @property
    def in_letters(self) -> bool:
        return self.call_shapes[PAIR] + self.call_shapes[LETTER] > self.call_shapes[NUMBER]

    def place(self, *words: str) -> int | None:
        """The place among a row's facts of the first of these columns that the table has."""
        return next((self.words.index(word) for word in words if word in self.words), None)

    def column(self, place: int) -> list[bytes]:
        """The first cells of a column that is near either edge."""
        if place < SAMPLE_COLUMNS:
            return [row[place] for row in self.sample if place < len(row)]
        return [row[place - self.width] for row in self.tails if 0 < self.width - place <= len(row)]

    def shapes(self, cells: Counter[bytes]) -> Counter[str]:
        shapes = Counter[str]()
        for cell, times in cells.items():
            if shape := _shape(cell.split(b"|")[0] if self.maker == "illumina" else cell, self.no_calls):
                shapes[shape] += times
        return shapes

    def rows(self) -> Iterator[Row]:
        """The rows of the table, without comments."""
        trailing = self.width - self.stop if self.stop < len(self.header) else 0
        for number, line in self._lines():
            if line.startswith(b"#") and number not in self._lines_of_data:
                continue
            *facts, calls = split_quoted(line, self.separator, self.start)
            if trailing:
                calls, *after = split_quoted(calls, self.separator, trailing, from_right=True)
                facts += after
            if len(facts) < len(self.words):
                raise width_error(self.path, number, 0, self.count, "genotypes")
            yield Row(number, [*map(unquoted, facts)], calls)

    def _lines(self) -> Lines:
        lines = dropwhile(lambda numbered: numbered[0] < self.first_row, lines_of(self.path))
        return ((number, line) for number, line in lines if line.strip(b",; \t"))

    @cached_property
    def _lines_of_data(self) -> set[int]:
        """The numbers of the data lines, by all tables' rule for comments. Only a # causes this pass."""
        first_cells = {0: "id"} | {
            number: shown(split_quoted(line, self.separator, 1)[0].strip())
            for number, line in self._lines()
            if not line.startswith(b"#") or len(split_quoted(line, self.separator)) >= len(self.header)
        }
        places = np.arange(len(first_cells))
        rows = Ragged(texts(first_cells.values()), places, places + 1, np.array(list(first_cells)))
        return set(without_comments(str(self.path), "", rows, has_header=True).lines.tolist())


def layout_of(path: Path, reading: Reading) -> Layout:
    no_calls = no_call_words(reading.missing, reading.ploidy or 2)
    lines, preamble = _below_preamble(path, no_calls)
    early = _early(lines)
    early = early if preamble else _below_titles(early, no_calls)
    top = first_line(path, iter(early))[1]
    separator = b"\t" if top.startswith(b"\t") else separator_of(top)
    header = cells_of(top, separator)
    if len(header) < 2:
        raise InputError(
            f"{path} starts with '{shown(top)}', as no known format does. Name it with --geno-format."
        )
    headed = bool(preamble) or _is_header(header, no_calls)
    below = [(number, line) for number, line in early[headed:] if line.strip(b",; \t")]
    uncommented = [(number, line) for number, line in below if not line.startswith(b"#")]
    if not (below := uncommented or below):
        raise InputError(f"{path} has no genotypes.")
    starts = (split_quoted(line, separator, SAMPLE_COLUMNS)[:SAMPLE_COLUMNS] for _, line in below)
    sample = [[*map(unquoted, cells)] for cells in starts]
    ends = (split_quoted(line, separator, SAMPLE_COLUMNS, from_right=True)[1:] for _, line in below)
    first = cells_of(below[0][1], separator) if headed else header
    while headed and len(header) > 1 and not header[-1]:
        header.pop()
    if len(first) == len(header) + 1 and first[-1]:  # R gives the column of row names no name
        header.insert(0, b"")
    names = header if headed else [b""] * len(header)
    layout = Layout(
        path=path,
        separator=separator,
        header=names,
        headed=headed,
        first_row=early[headed][0],
        start=1,
        stop=len(names),
        width=max(len(first), len(names)),
        sample=sample,
        tails=[[*map(unquoted, cells)] for cells in ends],
        maker=_maker(names, preamble),
        no_calls=no_calls,
        skipped=frozenset(plain_word(name.encode()) for name in reading.skip),
    )
    if not headed:
        return layout
    _refuse_list_of_calls(layout)
    layout = replace(layout, stop=_end_of_calls(layout))
    start = _start_of_calls(layout, preamble, reading.geno_id or reading.id_column)
    found = replace(layout, start=start)
    if start >= min(layout.stop, SAMPLE_COLUMNS) or 2 * found.call_shapes[TEXT] > found.call_shapes.total():
        cells = some((f"'{shown(cell)}'" for cell, _ in layout.usual_cells.most_common(3)), 3)
        raise InputError(
            f"{path} has no column of genotypes. From line {below[0][0]} on it has cells such as {cells}. "
            "Write the calls as 0, 1 and 2, or as AA, AB and BB."
        )
    return found


def _refuse_list_of_calls(layout: Layout) -> None:
    words = {plain_word(name) for name in layout.header[:SAMPLE_COLUMNS]}
    others = words.difference(CALL_COLUMNS)
    if others != words and others.intersection(ANIMAL_NAMES) and others.intersection(MARKER_NAMES):
        raise InputError(
            f"{layout.path} has a line for each call. Export it as a grid, with a row for each individual "
            "and a column for each marker."
        )


def _below_preamble(path: Path, no_calls: frozenset[bytes]) -> tuple[Lines, bytes]:
    """The lines below comments and a laboratory's preamble, and the last line of that preamble."""
    lines, preamble = lines_of(path), b""
    comment: list[tuple[int, bytes]] = []
    within_header = False
    for number, line in lines:
        start = line[:20].lstrip(b'"')
        if within_header or start.startswith((b"[Header]", b"[Data]")):
            within_header, preamble = not start.startswith(b"[Data]"), line
        elif re.match(rb'\*"?[\t;,]', start):
            preamble = line
        elif comment and _heads(comment[0][1], line, no_calls):  # such as #IID
            return chain(comment, [(number, line)], lines), preamble
        elif start.startswith(b"#"):
            comment = [(number, line)]
        else:
            return chain([(number, line)], lines), preamble
    return iter(comment), preamble


def _heads(comment: bytes, line: bytes, no_calls: frozenset[bytes]) -> bool:
    """Whether a line that starts with # belongs to the table, since it is as wide as the calls below."""
    separator = separator_of(line)
    if comment.startswith((b"##", b"#%")) or _is_header(cells := cells_of(line, separator), no_calls):
        return False
    return len(cells_of(comment, separator)) == len(cells)


def _early(lines: Lines) -> list[tuple[int, bytes]]:
    early = list(islice(lines, TITLE_LINES))
    size = sum(len(line) for _, line in early)
    return early + list(islice(lines, SAMPLE_ROWS if size < SAMPLE_BYTES else 0))


def _below_titles(early: list[tuple[int, bytes]], no_calls: frozenset[bytes]) -> list[tuple[int, bytes]]:
    """The lines below the titles. A title has under half as many words as the header below it."""
    for place, (_, line) in enumerate(early):
        if KNOWN_HEADER.match(line):
            return early[place:]
    widths = [len(line.translate(BLANK_FOR_SEPARATOR).split()) for _, line in early[:TITLE_LINES]]
    top = next((place for place, width in enumerate(widths) if 2 * width > max(widths)), 0)
    if top and _is_header(cells_of(early[top][1], separator_of(early[top][1])), no_calls):
        return early[top:]
    return early


def _is_header(cells: list[bytes], no_calls: frozenset[bytes]) -> bool:
    """Whether a row is a header: unlike calls, names differ and, if they are numbers, go beyond 2."""
    corner, *names = cells
    if plain_word(corner) in WITHOUT_CALLS:
        return True
    distinct = set(names)
    repeating = len(distinct - {b""}) < len(names) - names.count(b"")
    if not corner and not repeating:
        return True
    present = [name for name in distinct if name.lower() not in no_calls]
    numbers = np.array([number_in(name) for name in present])
    if not np.isnan(numbers).any():
        return not repeating and bool(numbers.max(initial=0) > 2)
    if len(distinct) < len(names) / 2:  # a stray word among repeated calls is a mistake in a row
        return 2 * [_shape(name, no_calls) for name in present].count(TEXT) >= len(present)
    return not all(_shape(name, no_calls) in (PAIR, None) for name in present)


def _shape(cell: bytes, no_calls: frozenset[bytes]) -> str | None:
    """The shape of a cell (NUMBER, PAIR, LETTER or TEXT), or None for no call."""
    if cell.lower() in no_calls or (pair := alleles_of(cell.upper())) == NO_CALL:
        return None
    if abs(number_in(cell)) <= 9 or USUAL_CODE.fullmatch(cell):
        return NUMBER
    if pair or cell.upper() in CODED_CALLS or MANY_LETTERS.fullmatch(cell):
        return LETTER if len(cell) == 1 else PAIR
    return TEXT


def _maker(header: list[bytes], preamble: bytes) -> str | None:
    if b"[Data]" in preamble:
        return "illumina"
    if preamble:
        return "dart"
    return "axiom" if "probesetid" in map(plain_word, header[:2]) else None


def _start_of_calls(layout: Layout, preamble: bytes, id_column: str | None) -> int:
    words = [plain_word(name) for name in layout.header[: min(layout.stop, SAMPLE_COLUMNS)]]
    if layout.maker == "illumina":
        return 1
    if layout.maker == "dart":  # DArT puts a star above each column of statistics
        return len(list(takewhile(b"*".__eq__, cells_of(preamble, layout.separator)))) or 1
    if words[1:2] == ["alleles"] and not set(words[4:HAPMAP_COLUMNS]).isdisjoint(HAPMAP_FACTS):
        return HAPMAP_COLUMNS
    start = 1 + max((place for place, word in enumerate(words) if word in DART_FACTS), default=0)
    named = WITHOUT_CALLS.union(layout.skipped, [plain_word(id_column.encode())] if id_column else [])
    while start < len(words) and (words[start] in named or _describes_rows(layout, start)):
        start += 1
    return start


def _describes_rows(layout: Layout, place: int) -> bool:
    """Whether the cells of a column show that it holds no calls."""
    cells = layout.column(place)
    shapes = layout.shapes(Counter(cells))
    if len(set(cells)) == len(cells) > 5 and all(map(bytes.isdigit, cells)):
        return True
    if not layout.in_letters:
        return bool(shapes) and not shapes[NUMBER]
    return bool(shapes) and not shapes[PAIR] and not (shapes[LETTER] and layout.call_shapes[LETTER])


def _end_of_calls(layout: Layout) -> int:
    header = layout.header
    samples = [
        place for place, name in enumerate(header) if layout.maker == "axiom" and CEL_FILE.search(name)
    ]
    if samples and samples[-1] - samples[0] >= len(samples):
        raise InputError(f"{layout.path} has other columns between its samples. Export only the calls.")
    stop = samples[-1] + 1 if samples else len(header)
    while stop > 1 and plain_word(header[stop - 1]) in FACTS | layout.skipped:
        stop -= 1
    return stop
