"""Named arrays and one JSON entry in an uncompressed .npz. Reading one runs no code."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from gpkit.numerics import card
from gpkit.numerics.arrays import Array
from gpkit.runtime.budget import require_memory, spans

HEADER = "header.json"
DAMAGE = (
    zipfile.BadZipFile,
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    AttributeError,
    OverflowError,
    SyntaxError,
    TokenError,
)
JSON_GROWTH = 30  # JSON can grow this many times in memory, as from the text [] to a Python list.


class Arrays:
    """The arrays to be written. One that is added twice is stored once."""

    def __init__(self) -> None:
        self.named: dict[str, Array] = {}
        self._names: dict[int, str] = {}

    def add(self, hint: str, array: Array) -> str:
        """Add an array, and return its name in the archive."""
        if id(array) not in self._names:
            self._names[id(array)] = name = f"{hint}-{len(self.named)}" if hint in self.named else hint
            self.named[name] = array
        return self._names[id(array)]

    def add_all(self, folder: str, named: Mapping[str, Array | None]) -> dict[str, Any]:
        return {
            name: None if array is None else self.add(f"{folder}/{name}", array)
            for name, array in named.items()
        }


def write_archive(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    # ZipInfo's fixed date makes the same model the same bytes.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            contiguous = np.ascontiguousarray(card.fetched(array))
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                npy.write_array_header_1_0(entry, npy.header_data_from_array_1_0(contiguous))
                entry.write(contiguous.reshape(-1).view(np.uint8).data)
        with archive.open(zipfile.ZipInfo(HEADER), "w", force_zip64=True) as entry:
            entry.writelines(map(str.encode, _json_pieces(header)))


def _json_pieces(value: Any) -> Iterator[str]:
    """The value as JSON in pieces, so that an array of millions of names is never one text."""
    if isinstance(value, dict) and value:
        for place, (key, item) in enumerate(value.items()):
            yield f"{', ' if place else '{'}{json.dumps(key)}: "
            yield from _json_pieces(item)
        yield "}"
    elif isinstance(value, np.ndarray):
        yield "["
        for span in spans(len(value), 2**13):
            separator = ", " if span.start else ""
            yield separator + json.dumps(value[span].tolist())[1:-1]
        yield "]"
    else:
        yield json.dumps(value)


class Archive:
    """An archive that is open for reading. Every failure to read it raises one of DAMAGE."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        entries = archive.infolist()
        if any(entry.compress_type for entry in entries) or sum(entry.file_size for entry in entries) > size:
            raise ValueError("its entries are larger than the file")
        self.archive, self.size = archive, size
        self._read: dict[str, Array] = {}  # An array costs its memory once, however often it is named.
        require_memory(size + JSON_GROWTH * archive.getinfo(HEADER).file_size, f"Reading {archive.filename}")
        self.header: dict[str, Any] = json.loads(
            archive.read(HEADER), parse_float=_finite, parse_constant=_finite
        )

    def array(self, name: str, kind: str, *shape: int | None) -> Array:
        """The named array, checked to have this numpy type and shape; None stands for any length."""
        if name not in self._read:
            self._read[name] = self._loaded(name, np.dtype(kind))
        array = self._read[name]
        fits = array.ndim == len(shape) and all(
            b in (None, a) for a, b in zip(array.shape, shape, strict=True)
        )
        if not fits or array.dtype != np.dtype(kind):
            raise ValueError(f"{name} has the wrong shape or type")
        return array

    def indices(self, name: str, length: int | None, limit: int) -> Array:
        indices = self.array(name, "<i8", length)
        if indices.min() < 0 or indices.max() >= limit:
            raise ValueError(f"{name} is out of range")
        return indices

    def _loaded(self, name: str, expected: np.dtype[Any]) -> Array:
        with self.archive.open(f"{name}.npy") as entry:
            npy.read_magic(entry)
            found, fortran, dtype = npy.read_array_header_1_0(entry)
            if fortran or dtype != expected:
                raise ValueError(f"{name} has the wrong type")
            size = self.archive.getinfo(entry.name).file_size - entry.tell()
            # An empty array costs no bytes, however long its other side is.
            if math.prod(found) * dtype.itemsize != size or max(found, default=0) > self.size:
                raise ValueError(f"{name} has the wrong size")
            array = np.empty(found, dtype)
            raw = array.reshape(-1).view(np.uint8)
            for start in range(0, len(raw), 2**20):  # Each piece stays in the cache for the checksum.
                piece = raw[start : start + 2**20]
                if entry.readinto(piece.data) != len(piece):  # type: ignore[attr-defined]
                    raise ValueError(f"{name} is cut short")
        if dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        return array


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("its header has a number that is not finite")
    return number


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    size = path.stat().st_size
    require_memory(size, f"Reading {path}")
    with zipfile.ZipFile(path) as archive:
        yield Archive(archive, size)
