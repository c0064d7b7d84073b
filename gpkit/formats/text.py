"""Text files."""

import gzip
import zlib
from pathlib import Path

import chardet

from gpkit.runtime.errors import InputError


def read_text(path: Path, encoding: str | None = None) -> str:
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".gz":
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from error
    encoding = encoding or chardet.detect(data, max_bytes=max(len(data), 1))["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text file. Save it as CSV, or name its encoding with --encoding.")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not text in {encoding}. Name its encoding with --encoding.") from error


def unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.")
