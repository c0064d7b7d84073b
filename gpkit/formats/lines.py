"""Large text files, line by line and as bytes, so that they are never in memory as a whole."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from gpkit.data.labels import texts
from gpkit.formats.text import unreadable
from gpkit.numerics.arrays import Texts
from gpkit.runtime.errors import InputError, printable
from gpkit.runtime.progress import streaming

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Lines = Iterator[tuple[int, bytes]]  # the number of each, and its bytes without the line end

LONGEST_LINE = 2**28
TITLE_LINES = 8
BUFFER_BYTES = 2**20
PIECE_BYTES = 2**19
# Only the same bytes over and over shrink to less than this.
MOST_BYTES_PER_BYTE = 900
MOST_LINES_PER_BYTE = 4
LINES_PER_CHECK = 2**18
BYTES_PER_CHECK = 2**27
GZIP_START, ZSTD_START = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def lines_of(path: Path) -> Lines:
    """Those that are not blank."""
    for number, line in _parts(path, 0):
        if not line.isspace():
            yield number, line.rstrip(b"\r\n")


def pieces_of(path: Path) -> Lines:
    """Many whole lines at a time, with their line ends, and the number of the first."""
    for number, piece in _parts(path, PIECE_BYTES):
        yield number, piece if piece.endswith(b"\n") else piece + b"\n"


def _parts(path: Path, least_bytes: int) -> Lines:
    """Each runs to the first line end after so many bytes."""
    try:
        with path.open("rb", buffering=BUFFER_BYTES) as raw:
            streaming(raw)
            file, number, size = _unpacked(raw), 1, 0
            checked_size = checked_lines = 0
            while part := file.read(least_bytes) + file.readline(LONGEST_LINE + 1):
                size += len(part)
                if size > checked_size + BYTES_PER_CHECK or number > checked_lines + LINES_PER_CHECK:
                    checked_size, checked_lines = size, number
                    _check_growth(path, number, size, raw.tell() if raw.seekable() else size)
                if len(part) > LONGEST_LINE:
                    raise line_error(
                        path, number, f"it is over {LONGEST_LINE >> 20} MB long, which is the limit"
                    )
                yield number, _first(path, part) if number == 1 and not least_bytes else part
                number += part.count(b"\n") if least_bytes else 1
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise unreadable(path, error) from error


def first_line(path: Path, lines: Lines, comment: bytes | None = None) -> tuple[int, bytes]:
    for number, line in lines:
        if not (comment and line.startswith(comment)):
            return number, line
    raise InputError(f"{path} is empty.")


def from_header(path: Path, is_header: Callable[[bytes], object]) -> Lines:
    """Without the titles that a spreadsheet may have above it. All lines, if no early one is a header."""
    lines = lines_of(path)
    early = []
    for number, line in islice(lines, TITLE_LINES):
        if is_header(line):
            return chain([(number, line)], lines)
        early.append((number, line))
    return chain(early, lines)


def decoded(path: Path, names: list[bytes], encoding: str | None) -> Texts:
    return texts(split_names(path, b"\n".join(names), encoding) if names else ())


def split_names(path: Path, joined: bytes | bytearray, encoding: str | None) -> list[str]:
    try:
        return joined.decode(encoding or "utf-8").split("\n")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} has names that are not text in {encoding or 'UTF-8'}. Name its encoding with --encoding."
        ) from error


def shown(cell: bytes) -> str:
    """For a message."""
    return printable(cell[:40].decode(errors="backslashreplace"))


def line_error(path: Path, number: int, complaint: str) -> InputError:
    return InputError(f"{path}, line {number}: {complaint}.")


def width_error(path: Path, number: int, found: int, needed: int, what: str) -> InputError:
    return line_error(
        path,
        number,
        f"{found:,} {what}, where {needed:,} are needed. Is the file cut short, or joined from two",
    )


def _unpacked(raw: Any) -> BinaryIO:
    start = raw.peek(4)
    if start.startswith((GZIP_START, ZSTD_START)):
        stream: Any = (gzip if start.startswith(GZIP_START) else zstd).open(raw)
        return io.BufferedReader(stream, BUFFER_BYTES)
    return raw


def _first(path: Path, line: bytes) -> bytes:
    if b"\0" in line:
        raise InputError(
            f"{path} is not plain text. Save it as UTF-8, or name its format with --geno-format."
        )
    if b"\r" in line.rstrip():
        raise InputError(f"{path} ends its lines with a bare carriage return. Save it with LF or CRLF.")
    return line.removeprefix(codecs.BOM_UTF8)


def _check_growth(path: Path, lines: int, size: int, stored: int) -> None:
    if size > MOST_BYTES_PER_BYTE * stored or lines > MOST_LINES_PER_BYTE * stored:
        raise InputError(
            f"{path} unpacks to far more than genotypes do: {size:,} bytes in {lines:,} lines from its first "
            f"{stored:,}. If it is sound, unpack it first."
        )
