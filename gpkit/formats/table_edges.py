"""The columns at either end of a genotype table's calls that could hold calls, or facts about the rows."""

import re
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from gpkit.formats.dosage_cells import number_in
from gpkit.formats.genotypes import Reading
from gpkit.formats.lines import decoded
from gpkit.formats.table_layout import LETTER, SAMPLE_COLUMNS, Layout
from gpkit.formats.table_words import CERTAIN_FACTS, CONTROL, plain_word
from gpkit.runtime.errors import InputError, some

TELLING_SIZE = 10  # among fewer rows or columns, none stands out
DIGIT = re.compile(rb"[0-9]")


def with_settled_edges(layout: Layout, reading: Reading, by_animal: bool) -> Layout:
    """The layout with its doubtful columns settled: as calls if other files or --geno-skip say so."""
    if not layout.headed or layout.maker in ("illumina", "dart"):
        return layout
    if layout.skipped and (amid := layout.skipped.intersection(map(plain_word, layout.column_names))):
        raise InputError(f"--geno-skip: {layout.path} has {some(amid)} between columns of calls. Delete it.")
    before = _run(layout, _like_calls, range(layout.start - 1, 0, -1))
    after = _run(layout, _like_calls, range(layout.stop, len(layout.header)))
    doubtful = sorted(before + after + _standing_out(layout))
    if doubtful and layout.skipped.isdisjoint(("none", *layout.words)):
        known = reading.known().markers if by_animal else reading.known().animals
        names = decoded(layout.path, [layout.header[place] for place in doubtful], reading.encoding)
        if strangers := [name for name in names if name not in known]:
            kind = "markers" if by_animal else "individuals"
            raise InputError(
                f"{layout.path} has the columns {some(strangers)} beside its calls, and they may or may not "
                f"be {kind}. Give --geno-skip {shlex.quote(','.join(strangers))} to leave them out, or "
                f"--geno-skip none if they are {kind}."
            )
    return replace(layout, start=layout.start - len(before), stop=layout.stop + len(after))


def _run(layout: Layout, test: Callable[[Layout, int], bool], places: range) -> list[int]:
    return list(takewhile(lambda place: test(layout, place), places))


def _like_calls(layout: Layout, place: int) -> bool:
    """Whether a column that its name set apart has all three kinds of call, as an animal called Ref does."""
    word, cells = plain_word(layout.header[place]), Counter(set(layout.column(place)))
    shapes = layout.shapes(cells)
    if word in CERTAIN_FACTS or word in layout.skipped or shapes[LETTER] or len(layout.sample) < TELLING_SIZE:
        return False
    return shapes.total() >= 3 and cells.keys() <= layout.usual_cells.keys()


def _standing_out(layout: Layout) -> list[int]:
    """The outer columns of calls whose names or cells are unlike those of all the columns between them."""
    if layout.count < TELLING_SIZE:
        return []
    reach = min(layout.count // 3, SAMPLE_COLUMNS // 4)
    inward = range(layout.start, layout.start + reach), range(layout.stop - 1, layout.stop - 1 - reach, -1)
    inner = range(layout.start + reach, min(layout.stop - reach, SAMPLE_COLUMNS))
    signs = [sign for sign in (_is_word, _has_fractions) if not any(sign(layout, place) for place in inner)]

    def stands_out(layout: Layout, place: int) -> bool:
        return any(sign(layout, place) for sign in signs)

    return [place for places in inward for place in _run(layout, stands_out, places)]


def _is_word(layout: Layout, place: int) -> bool:
    name = layout.header[place]
    return name not in (b"", CONTROL.encode()) and not DIGIT.search(name)


def _has_fractions(layout: Layout, place: int) -> bool:
    cells = Counter(layout.column(place))
    fractions = sum(times for cell, times in cells.items() if number_in(cell) % 1 > 0)
    return cells.total() >= TELLING_SIZE and 2 * fractions > cells.total()
