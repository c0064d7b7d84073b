"""Text files."""

import gzip
import zlib
from pathlib import Path

import chardet

from gpkit.runtime.budget import require_memory, size_text
from gpkit.runtime.errors import InputError

MOST_BYTES = 2**30


def read_text(path: Path, encoding: str | None = None, most_bytes: int = MOST_BYTES) -> str:
    try:
        data = _content(path, most_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from error
    encoding = encoding or chardet.detect(data, max_bytes=max(len(data), 1))["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text file. Save it as CSV, or name its encoding with --encoding.")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not text in {encoding}. Name its encoding with --encoding.") from error


def _content(path: Path, most_bytes: int) -> bytes:
    """In pieces, since a small gzip file or a pipe may hold any amount."""
    refuse_past_limit(path, path.stat().st_size, most_bytes)
    pieces: list[bytes] = []
    size = 0
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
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
