"""Reading a relationship matrix in any layout that GCTA, PLINK or gpkit writes, or from a table."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

from gpkit.data.labels import repeated, texts
from gpkit.formats.labelled_matrices import read_labelled
from gpkit.formats.lines import line_error, lines_of, width_error
from gpkit.formats.text import read_text, unreadable
from gpkit.formats.workbooks import file_and_sheet
from gpkit.numerics.arrays import Floats, Texts
from gpkit.numerics.dense import mirrored
from gpkit.runtime.budget import require_memory, spans
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log

INVERSE_MARK = b"inverse"  # This follows the values of a .npy, where numpy does not look.
ASYMMETRY = 1e-4  # Stored digits explain asymmetry up to this share of the largest diagonal value.


class Layout(NamedTuple):
    read: Callable[[Path, int], Floats]  # the lower triangle at least, given the number of animals
    id_suffixes: tuple[str, ...]


def matrix_files(prefix: Path) -> list[Path]:
    """The file of values and the file of IDs, given their prefix or either of them. A table is both."""
    return list(_located(prefix)[1:])


def read_stored(prefix: Path, encoding: str | None) -> tuple[Texts, Texts, Floats]:
    """The IDs, the families and the values of a stored matrix."""
    layout, path, id_path = _located(prefix)
    if layout is None:
        ids, values = read_labelled(path, encoding)
        families = texts(["0"] * len(ids))
    else:
        families, ids = _read_ids(id_path, encoding)
        require_memory((8 if layout is LAYOUTS[".grm.bin"] else 16) * len(ids) ** 2, f"Reading {path}")
        try:
            values = layout.read(path, len(ids))
        except OSError as error:
            raise unreadable(path, error) from error
    log.info("Read %s: %s individuals", path, f"{len(ids):,}")
    return ids, families, _symmetric(path, values, ids)


def _located(prefix: Path) -> tuple[Layout | None, Path, Path]:
    """A stored matrix's layout (None for a labelled table), its file of values and its file of IDs."""
    choices = [(prefix, suffix) for suffix in LAYOUTS]
    for suffix, layout in reversed(LAYOUTS.items()):
        for ending in (*layout.id_suffixes, suffix):
            if prefix.name.endswith(ending) and prefix.name != ending and prefix.is_file():
                choices.insert(0, (prefix.with_name(prefix.name.removesuffix(ending)), suffix))
    for stem, suffix in choices:
        if (path := with_suffix(stem, suffix)).exists():
            id_paths = [with_suffix(stem, ending) for ending in LAYOUTS[suffix].id_suffixes]
            return LAYOUTS[suffix], path, next(filter(Path.exists, id_paths), id_paths[0])
    file, _ = file_and_sheet(prefix)
    if file.exists() and not file.is_dir():
        return None, prefix, prefix
    raise InputError(f"--grm: there is no matrix {prefix}, nor {prefix} with {', '.join(LAYOUTS)}.")


def _read_ids(path: Path, encoding: str | None) -> tuple[Texts, Texts]:
    lines = [line.strip() for line in read_text(path, encoding).splitlines() if line.strip()]
    numbered = path.name.endswith(".rows.txt")
    rows = [line.split(None, 1) if numbered else line.split("\t" if "\t" in line else None) for line in lines]
    column = 0 if rows and rows[0][0] == "#IID" else 1
    rows = rows[1:] if rows and rows[0][0] in ("#FID", "#IID") else rows
    if not rows:
        raise InputError(f"{path} is empty.")
    if numbered:
        by_number = {row[0]: row[-1] for row in rows}
        if by_number.keys() != set(numbers := [str(place + 1) for place in range(len(rows))]):
            raise InputError(f"{path} must give the ID of each row from 1 to {len(rows):,}.")
        rows = [["0", by_number[number]] for number in numbers]
    ids = texts(row[min(len(row) - 1, column)] for row in rows)
    if (twice := repeated(ids)).any():
        raise InputError(f"{path} has IDs that occur more than once: {some(dict.fromkeys(ids[twice]))}.")
    return texts(row[0] for row in rows), ids


def _symmetric(path: Path, values: Floats, ids: Texts) -> Floats:
    """The whole matrix, from values whose upper triangle is zero or agrees with the lower."""
    bands = spans(len(ids), 256)
    for band in bands:
        if not (finite := (np.abs(values[band]) < 1e30).all(axis=1)).all():
            raise InputError(
                f"{path} has a value that is not a number in the row of {ids[band][~finite][0]}."
            )
    if not any(np.triu(values[band, band.start :], 1).any() for band in bands):
        return mirrored(values)
    for band in bands:
        apart = np.abs(values[band] - values[:, band].T).max(axis=1)
        if (wrong := apart > ASYMMETRY * np.abs(values.diagonal()).max()).any():
            raise InputError(f"{path} is not symmetric in the row of {ids[band][wrong][0]}.")
    return values


def _read_gcta(path: Path, count: int) -> Floats:
    return _read_binary(path, count, [(True, 4)])


def _read_rel_bin(path: Path, count: int) -> Floats:
    return _read_binary(path, count, [(True, 4), (True, 8), (False, 4), (False, 8)])


def _read_binary(path: Path, count: int, shapes: list[tuple[bool, int]]) -> Floats:
    """Read a binary matrix in the shape that fits the file's size: (is a triangle, bytes of a value)."""
    sizes = {(count * (count + 1) // 2 if shape[0] else count**2) * shape[1]: shape for shape in shapes}
    if (size := path.stat().st_size) not in sizes:
        needed = " or ".join(f"{expected:,}" for expected in sizes)
        raise InputError(
            f"{path} has {size:,} bytes, but its {count:,} individuals need {needed}. "
            "It is truncated, or its IDs are from another run."
        )
    triangle, width = sizes[size]
    values = np.zeros((count, count), f"<f{width}")
    with path.open("rb") as file:
        for row in range(count):
            file.readinto(values[row, : row + 1 if triangle else count].data)
    return values


def _read_rel(path: Path, count: int) -> Floats:
    values, rows, triangle = np.zeros((count, count)), 0, True
    for number, line in lines_of(path):
        if rows == count:
            raise line_error(path, number, f"more rows than its {count:,} IDs. Are they from another run")
        cells = line.split()
        triangle = triangle if rows else len(cells) == 1
        if len(cells) != (needed := rows + 1 if triangle else count):
            raise width_error(path, number, len(cells), needed, "values")
        try:
            values[rows, :needed] = list(map(float, cells))
        except ValueError:
            raise line_error(path, number, "a value is not a number") from None
        rows += 1
    if rows < count:
        raise InputError(
            f"{path} has {rows:,} rows, but {count:,} IDs. It is truncated, or from another run."
        )
    return values


def _read_npy(path: Path, count: int) -> Floats:
    try:
        stored = np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TypeError, OverflowError, TokenError) as error:
        raise unreadable(path, error) from error
    if stored.shape != (count, count) or stored.dtype.kind not in "fi":
        raise InputError(f"{path} is not a matrix of numbers with a row and a column for its {count:,} IDs.")
    with path.open("rb") as file:
        file.seek(stored.offset + stored.nbytes)
        if file.read(len(INVERSE_MARK)) == INVERSE_MARK:
            _refuse_inverse(path, count)
    return np.array(stored, np.float32 if stored.dtype == np.float32 else float, order="C")


def _read_triplets(path: Path, count: int) -> Floats:
    """Read lines of row, column and value, which may leave out zeros. GCTA's third cell counts markers."""
    values, lines = np.zeros((count, count)), lines_of(path)
    listed, total = np.zeros((count, count), bool), 0
    while batch := list(islice(lines, 2**16)):
        where = f"{path}, lines {batch[0][0]} to {batch[-1][0]}"
        try:
            cells = np.loadtxt([line for _, line in batch], ndmin=2, comments=None, encoding="ascii")
        except ValueError as error:
            raise InputError(f"{where}: each needs a row, a column and a value ({error}).") from error
        if cells.shape[1] not in (3, 4) or not np.isin(cells[:, :2], np.arange(1, count + 1)).all():
            raise InputError(f"{where}: each needs a row and a column from 1 to {count:,}, and a value.")
        column, row = np.sort(cells[:, :2]).astype(np.intp).T - 1
        values[row, column], listed[row, column], total = cells[:, -1], True, total + len(cells)
        if total > count**2:
            raise InputError(f"{path} has more lines than a matrix of {count:,} individuals has values.")
    if not listed.diagonal().all():
        raise InputError(
            f"{path} has no diagonal value for row {listed.diagonal().argmin() + 1}. Is it truncated?"
        )
    return values


def _refuse_inverse(path: Path, count: int) -> Floats:
    raise InputError(
        f"{path} holds an inverse, but --grm needs the matrix itself. Build it without --inverse."
    )


# If several layouts share a prefix the first is read, so the binary ones come first.
LAYOUTS = {
    ".grm.bin": Layout(_read_gcta, (".grm.id",)),
    ".npy": Layout(_read_npy, (".npy.id",)),
    ".rel.bin": Layout(_read_rel_bin, (".rel.id",)),
    **dict.fromkeys((".rel", ".rel.gz", ".rel.zst"), Layout(_read_rel, (".rel.id",))),
    **dict.fromkeys(
        (".grm", ".grm.gz", ".grm.zst", ".G.txt", ".G.txt.gz"),
        Layout(_read_triplets, (".rows.txt", ".grm.id")),
    ),
    **dict.fromkeys((".giv", ".Gi.txt"), Layout(_refuse_inverse, (".rows.txt",))),
}
