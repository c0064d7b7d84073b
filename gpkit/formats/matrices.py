"""Relationship matrices in the layouts of GCTA, PLINK, numpy, ASReml and BLUPF90."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from gpkit.formats.stored_matrices import INVERSE_MARK, read_stored
from gpkit.numerics.arrays import Floats, Texts

PathFor = Callable[[str], Path]
MARKER_COUNTS = ".grm.N.bin"
BATCH_ROWS = 32


@dataclass(frozen=True)
class NamedMatrix:
    ids: Texts
    families: Texts
    values: Floats


@dataclass(frozen=True)
class MatrixRows:
    """A matrix to be written, which need not be in memory."""

    ids: Texts
    families: Texts
    rows: Callable[[bool], Iterable[Floats]]  # gives whole rows if True, or else rows up to the diagonal
    inverse: bool = False
    marker_counts: Callable[[], Iterable[Floats]] | None = None  # the rows of the lower triangle


def rows_of(matrix: Floats, whole: bool) -> Iterator[Floats]:
    return (row if whole else row[: index + 1] for index, row in enumerate(matrix))


def read_matrix(prefix: Path, encoding: str | None = None) -> NamedMatrix:
    return NamedMatrix(*read_stored(prefix, encoding))


def write_gcta(path_for: PathFor, matrix: MatrixRows) -> None:
    write_float32(path_for(".grm.bin"), matrix.rows(False))
    if matrix.marker_counts:
        write_float32(path_for(MARKER_COUNTS), matrix.marker_counts())
    _write_ids(path_for(".grm.id"), matrix)


def write_rel(path_for: PathFor, matrix: MatrixRows) -> None:
    with path_for(".rel").open("w") as file:
        for row in matrix.rows(False):
            file.write(("%.8g\t" * len(row) % tuple(row.tolist()))[:-1] + "\n")
    _write_ids(path_for(".rel.id"), matrix)


def write_npy(path_for: PathFor, matrix: MatrixRows) -> None:
    with path_for(".npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (len(matrix.ids),) * 2}
        np.lib.format.write_array_header_1_0(file, header)
        for row in matrix.rows(True):
            file.write(row.astype("<f8").data)
        file.write(INVERSE_MARK if matrix.inverse else b"")
    _write_ids(path_for(".npy.id"), matrix)


def write_asreml(path_for: PathFor, matrix: MatrixRows) -> None:
    _write_triplets(path_for, suffixes_of("asreml", matrix.inverse)[0], matrix)


def write_blupf90(path_for: PathFor, matrix: MatrixRows) -> None:
    _write_triplets(path_for, suffixes_of("blupf90", matrix.inverse)[0], matrix)


WRITERS = {
    "gcta": write_gcta,
    "rel": write_rel,
    "npy": write_npy,
    "asreml": write_asreml,
    "blupf90": write_blupf90,
}
INVERSE_FORMATS = ("asreml", "blupf90", "npy")


def suffixes_of(layout: str, inverse: bool) -> tuple[str, ...]:
    """The suffixes of a layout's files, starting with the file of values."""
    return {
        "gcta": (".grm.bin", MARKER_COUNTS, ".grm.id"),
        "rel": (".rel", ".rel.id"),
        "npy": (".npy", ".npy.id"),
        "asreml": (".giv" if inverse else ".grm", ".rows.txt"),
        "blupf90": (".Gi.txt" if inverse else ".G.txt", ".rows.txt"),
    }[layout]


SUFFIXES = {
    suffix for layout in WRITERS for inverse in (False, True) for suffix in suffixes_of(layout, inverse)
}


def write_float32(path: Path, rows: Iterable[Floats]) -> None:
    remaining = iter(rows)
    with path.open("wb") as file:
        while batch := list(islice(remaining, BATCH_ROWS)):
            file.write(np.concatenate(batch, dtype="<f4", casting="same_kind").data)


def _write_ids(path: Path, matrix: MatrixRows) -> None:
    pairs = zip(matrix.families, matrix.ids, strict=True)
    path.write_text("".join(f"{family}\t{animal}\n" for family, animal in pairs), encoding="utf-8")


def _write_triplets(path_for: PathFor, suffix: str, matrix: MatrixRows) -> None:
    """Write the lower triangle as row, column and value, counted from 1, and the ID of each row."""
    tails = [f" {column} %.10g\n" for column in range(1, len(matrix.ids) + 1)]
    with path_for(suffix).open("w") as file:
        for row in matrix.rows(False):
            number = str(len(row))
            file.write((number + number.join(tails[: len(row)])) % tuple(row.tolist()))
    write_row_ids(path_for, matrix.ids)


def write_row_ids(path_for: PathFor, ids: Texts) -> None:
    rows = "".join(f"{number} {animal}\n" for number, animal in enumerate(ids, 1))
    path_for(".rows.txt").write_text(rows, encoding="utf-8")
