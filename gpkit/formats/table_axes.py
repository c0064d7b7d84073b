"""Whether the rows of a genotype table are animals or markers, and which column names them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from gpkit.data.findings import for_any_species
from gpkit.data.row_names import ROW_NAMES, row_number_columns
from gpkit.formats.dosage_cells import number_in
from gpkit.formats.genotypes import Reading
from gpkit.formats.lines import cells_of, decoded, shown
from gpkit.formats.table_layout import SAMPLE_COLUMNS, Layout
from gpkit.formats.table_words import (
    ANIMAL_NAMES,
    CHROMOSOMES,
    DART_FACTS,
    DART_NAME,
    FACTS,
    MARKER_NAMES,
    PLINK_FACTS,
    POSITIONS,
    plain_word,
)
from gpkit.runtime.errors import InputError, some

ANIMALS, MARKERS = "animals", "markers"
NAMES = ANIMAL_NAMES + MARKER_NAMES
MARKER_NAME = re.compile(rb"m[0-9]+$|(?i:(snp|marker|locus|rs|ax)[-_.]?[0-9]|chr[-_]?\w{1,3}[:_][0-9]+)")
TELLING_SIZE = 40  # fewer rows or columns, such as one block of linked markers, say nothing by their calls
TELLING_LIKENESS = 0.03  # calls are about 0.06 more often equal within a marker than within an animal


def rows_hold(layout: Layout, reading: Reading) -> str:
    """Whether the rows are ANIMALS or MARKERS. Where no input shows that, the user must say."""
    if layout.maker:
        return MARKERS
    if (certain := _by_columns(layout)) and reading.rows not in (None, certain):
        names = some(map(shown, layout.header[: layout.start] + layout.header[layout.stop :]))
        raise InputError(
            f"{layout.path} has the columns {names}, so its rows are {for_any_species(certain)}. Leave out "
            "--geno-rows, or rename those columns."
        )
    if not layout.headed and reading.rows == MARKERS:
        raise InputError(f"{layout.path} has no header. With markers in rows, it must name the individuals.")
    if verdict := certain or reading.rows:
        return verdict
    row_names = layout.column(_first_name_column(layout))
    by_corner, by_names = _by_corner(layout), _by_names(row_names, layout.column_names[:SAMPLE_COLUMNS])
    if by_corner and by_corner == by_names:
        return by_corner
    verdicts = {by_corner, by_names} - {None}
    verdict = _by_other_files(layout, reading, by_corner)
    if not verdict and len(verdicts) == 1 and (by_names or _by_calls(layout) in (None, by_corner)):
        verdict = verdicts.pop()
    if verdict == ANIMALS or (verdict and layout.headed):
        return verdict
    columns = some(map(shown, layout.column_names[:3])) if layout.headed else "not named"
    raise InputError(
        f"{layout.path} does not show whether its rows are individuals or markers. The rows are "
        f"{some(map(shown, row_names[:3]))}, and the columns are {columns}. Give --geno-rows individuals or "
        "--geno-rows markers."
    )


def id_column(layout: Layout, reading: Reading) -> int:
    """The place of the ID column in `Row.facts`, for a table with animals in rows."""
    named = reading.geno_id or reading.id_column
    if named == ROW_NAMES and not layout.words[0]:
        return 0
    chosen = [plain_word(named.encode())] if named else []
    if reading.geno_id and layout.place(*chosen) is None:
        raise InputError(f"--geno-id: {layout.path} has no column '{named}' before its calls.")
    if (place := layout.place(*chosen, "iid", "id")) is not None:
        return place
    first, *others = _name_columns(layout) or [0]
    if any(layout.column(place) != layout.column(first) for place in others):
        names = some(f"'{shown(layout.header[place])}'" for place in (first, *others))
        raise InputError(f"{layout.path} could have its IDs in the columns {names}. Name one with --geno-id.")
    return first


def marker_column(layout: Layout) -> int | None:
    """The place of the marker names in `Row.facts`, for a table with markers in rows. None if it has none."""
    place = layout.place(*MARKER_NAMES, "name", "id")
    return next(iter(_name_columns(layout)), None) if place is None else place


def _first_name_column(layout: Layout) -> int:
    return next(iter(_name_columns(layout)), 0)


def _name_columns(layout: Layout) -> list[int]:
    """The columns before the calls that could name the rows, and do not just number them."""
    facts = FACTS | layout.skipped
    places = [place for place, word in enumerate(layout.words[: layout.start]) if word not in facts]
    if len(places) < 2:
        return places
    header = ["id" if layout.words[place] in NAMES else shown(layout.header[place]) for place in places]
    rows = [[shown(row[place]) for place in places] for row in layout.sample if len(row) > places[-1]]
    body = np.array(rows, object).reshape(-1, len(places))
    return places[row_number_columns(header, body) :]


def _by_columns(layout: Layout) -> str | None:
    """Judge the rows by their columns: only markers have a position, and only animals have parents."""
    of_markers = layout.place(*CHROMOSOMES, *POSITIONS, *DART_FACTS, "alleles") is not None
    of_animals = layout.place("iid", *PLINK_FACTS) is not None
    return _one_of(of_animals, of_markers)


def _by_corner(layout: Layout) -> str | None:
    """Judge the rows by the word above their names, though that may be meant for the header's names."""
    if not layout.headed:
        return ANIMALS
    if layout.header[0].startswith(b"<"):  # TASSEL's <Marker> stands above the taxa
        return None
    if layout.place(*MARKER_NAMES) is not None:
        return MARKERS
    return ANIMALS if layout.place(*ANIMAL_NAMES) is not None else None


def _by_names(rows: list[bytes], columns: list[bytes]) -> str | None:
    """Judge the rows by their names, since snp12 and rs12 are names of markers."""
    in_rows, in_columns = (
        bool(names) and all(MARKER_NAME.match(name) or DART_NAME.match(name) for name in names)
        for names in (rows, columns)
    )
    return _one_of(in_columns, in_rows)


def _by_calls(layout: Layout) -> str | None:
    """Judge the rows by their calls, which are more alike within a marker than within an animal.

    A cross can show the reverse, so this may put another sign in doubt, but decides nothing.
    """
    if min(len(layout.sample), layout.count) < TELLING_SIZE:
        return None
    step = max(layout.count // SAMPLE_COLUMNS, 1)  # neighbouring markers are linked
    rows = [
        cells_of(row.calls, layout.separator)[::step] for row in islice(layout.rows(), len(layout.sample))
    ]
    call_of = {
        cell: cell if np.isnan(number_in(cell)) else np.rint(number_in(cell)) for cell in set().union(*rows)
    }
    calls = [[call_of[cell] for cell in row] for row in rows]
    lead = _likeness(zip(*calls, strict=False)) - _likeness(calls)
    return _one_of(lead > TELLING_LIKENESS, lead < -TELLING_LIKENESS)


def _likeness(groups: Iterable[Sequence[object]]) -> float:
    """The share of the pairs of calls within a group that are equal."""
    equal = pairs = 0
    for group in groups:
        equal += sum(times * (times - 1) for times in Counter(group).values())
        pairs += len(group) * (len(group) - 1)
    return equal / max(pairs, 1)


def _by_other_files(layout: Layout, reading: Reading, presumed: str | None) -> str | None:
    """Judge the rows by the animals and markers of the run's other files, if all are on one side."""
    animals, markers = reading.known()
    if not animals and not markers:
        return None
    columns = decoded(layout.path, layout.column_names, reading.encoding) if layout.headed else ()
    place = _first_name_column(layout)
    # All rows are gone through only if nothing else speaks, since a large table takes long.
    names = layout.column(place) if presumed else [row.facts[place] for row in layout.rows()]
    rows = decoded(layout.path, names, reading.encoding)

    for_animals = {*filter(animals.__contains__, rows), *filter(markers.__contains__, columns)}
    for_markers = {*filter(animals.__contains__, columns), *filter(markers.__contains__, rows)}
    in_words = [not all(map(str.isdigit, found)) for found in (for_animals, for_markers)]
    if any(in_words):
        return _one_of(*in_words)
    # Numbers can match by chance. They overrule no header, and do not make animals of columns 1, 2, 3.
    verdict = _one_of(bool(for_animals), bool(for_markers))
    counting = "1" in columns[:2]
    return None if presumed not in (None, verdict) or (verdict == MARKERS and counting) else verdict


def _one_of(animals: bool, markers: bool) -> str | None:
    if animals == markers:
        return None
    return ANIMALS if animals else MARKERS
