"""Text files, plain or compressed, in the encodings that spreadsheets write."""

import gzip
import io
import sys
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import chardet

from gpkit.runtime.budget import require_memory, size_text
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_BYTES = 2**30
BUFFER_BYTES = 2**20
GZIP_START, ZSTD_START = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
READ_ERRORS = (OSError, EOFError, zlib.error, zstd.ZstdError)
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
USUAL_ENCODING = "cp1252"  # Excel's plain CSV in western Europe and the Americas


def read_text(path: Path, encoding: str | None = None, most_bytes: int = MOST_BYTES) -> str:
    try:
        data = _content(path, most_bytes)
    except READ_ERRORS as error:
        raise unreadable(path, error) from error
    return decode(path, data, encoding)


def decode(path: Path, data: bytes | bytearray, encoding: str | None) -> str:
    """Text from a file's bytes. `encoding` applies only if they are not Unicode."""
    other = encoding or USUAL_ENCODING
    try:
        found = chardet.detect(
            data,
            max_bytes=max(len(data), 1),
            include_encodings=(*UNICODE, other),
            no_match_encoding=other,
            compat_names=False,
        )["encoding"]
    except ValueError as error:
        raise InputError(f"--encoding needs a name such as cp1250 or gbk, not '{other}'.") from error
    if found is None:
        raise InputError(f"{path} is not a text file. Save it as CSV.")
    try:
        text = data.decode(found).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{path} is not text in {found}. Name its encoding with --encoding.") from error
    if not data.isascii():
        log.info("%s is read as %s.", path, found)
    return text


def unpacked(raw: Any) -> BinaryIO:
    """The content of an open file, decompressed if its first bytes show gzip or zstd."""
    start = raw.peek(4)
    if start.startswith((GZIP_START, ZSTD_START)):
        stream: Any = (gzip if start.startswith(GZIP_START) else zstd).open(raw)
        return io.BufferedReader(stream, BUFFER_BYTES)
    return raw


def _content(path: Path, most_bytes: int) -> bytes:
    """A file's content, read in pieces, since a small compressed file or a pipe may hold any amount."""
    refuse_past_limit(path, path.stat().st_size, most_bytes)
    pieces: list[bytes] = []
    size = 0
    with path.open("rb") as raw, unpacked(raw) as file:
        while piece := file.read(2**24):
            size += len(piece)
            refuse_past_limit(path, size, most_bytes)
            if pieces:
                require_memory(2 * size, f"Reading {path}")
            pieces.append(piece)
    return b"".join(pieces)


def refuse_past_limit(path: Path, size: int, most_bytes: int = MOST_BYTES) -> None:
    if size > most_bytes:
        raise InputError(
            f"{path} holds over {size_text(most_bytes)}, which is the limit for a file of its kind. "
            "Check that it is the right file, and leave out what this run does not need."
        )


def unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.")
