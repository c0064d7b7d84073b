"""Large text files, line by line and as bytes, so that they are never in memory as a whole."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from gpkit.data.labels import texts
from gpkit.formats.text import BUFFER_BYTES, READ_ERRORS, decode, unpacked, unreadable
from gpkit.numerics.arrays import Texts
from gpkit.runtime.errors import InputError, printable
from gpkit.runtime.progress import streaming

Lines = Iterator[tuple[int, bytes]]  # each line's number, and its bytes without the line end

LONGEST_LINE = 2**28
TITLE_LINES = 8
PIECE_BYTES = 2**19
# Only a file that repeats the same bytes compresses by more than these ratios.
MOST_BYTES_PER_BYTE = 900
MOST_LINES_PER_BYTE = 4
LINES_PER_CHECK = 2**18
BYTES_PER_CHECK = 2**27
QUOTED = re.compile(rb'"[^"]*"')


def lines_of(path: Path) -> Lines:
    """The number and bytes of each line that is not blank."""
    for number, line in _parts(path, 0):
        if not line.isspace():
            yield number, line.rstrip(b"\r\n")


def pieces_of(path: Path) -> Lines:
    """The file in pieces of many whole lines, with their line ends, each with its first line's number."""
    for number, piece in _parts(path, PIECE_BYTES):
        yield number, piece if piece.endswith(b"\n") else piece + b"\n"


def _parts(path: Path, least_bytes: int) -> Lines:
    """The file in parts, each of which runs to the first line end after `least_bytes`."""
    try:
        with path.open("rb", buffering=BUFFER_BYTES) as raw:
            streaming(raw)
            file, number, size = unpacked(raw), 1, 0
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
                number += _line_ends(part) if least_bytes else 1
    except READ_ERRORS as error:
        raise unreadable(path, error) from error


def _line_ends(part: bytes) -> int:
    """The number of line ends, which numpy counts far faster than bytes.count does."""
    return int(np.count_nonzero(np.frombuffer(part, np.uint8) == ord("\n")))


def first_line(path: Path, lines: Lines, comment: bytes | None = None) -> tuple[int, bytes]:
    for number, line in lines:
        if not (comment and line.startswith(comment)):
            return number, line
    raise InputError(f"{path} is empty.")


def from_header(path: Path, is_header: Callable[[bytes], object]) -> Lines:
    """The lines from the header on, without the titles above it, or all if no early line is a header."""
    lines = lines_of(path)
    early = []
    for number, line in islice(lines, TITLE_LINES):
        if is_header(line):
            return chain([(number, line)], lines)
        early.append((number, line))
    return chain(early, lines)


def separator_of(line: bytes) -> bytes:
    return next((mark for mark in (b"\t", b";", b",") if mark in line.strip()), b" ")


def split_cells(text: bytes, separator: bytes, most: int = -1, from_right: bool = False) -> list[bytes]:
    """Split at up to `most` separators. A blank as the separator stands for any run of blanks and tabs."""
    if from_right:
        return text.rsplit(separator.strip(b" ") or None, most)
    if separator != b" ":
        return text.split(separator, most)
    return re.split(rb"[ \t]+", text.strip(b" \t"), maxsplit=max(most, 0))


def split_quoted(text: bytes, separator: bytes, most: int = -1, from_right: bool = False) -> list[bytes]:
    """Split like `split_cells`, but not within quotes."""
    cells = split_cells(text, separator, most, from_right)
    split_off = cells[1:] if from_right else cells[:-1]
    if b'"' not in text or not any(cell.count(b'"') % 2 for cell in split_off):
        return cells
    masked = QUOTED.sub(lambda match: match[0].replace(separator, b"\n"), text)
    return [cell.replace(b"\n", separator) for cell in split_cells(masked, separator, most, from_right)]


def cells_of(line: bytes, separator: bytes) -> list[bytes]:
    return [*map(unquoted, split_quoted(line, separator))]


def unquoted(cell: bytes) -> bytes:
    return cell.strip().strip(b'"')


def decoded(path: Path, names: list[bytes], encoding: str | None) -> Texts:
    return texts(split_names(path, b"\n".join(names), encoding) if names else ())


def split_names(path: Path, joined: bytes | bytearray, encoding: str | None) -> list[str]:
    return decode(path, joined, encoding).split("\n")


def shown(cell: bytes) -> str:
    """The start of a cell, as text for a message."""
    return printable(cell[:40].decode(errors="backslashreplace"))


def line_error(path: Path, number: int, complaint: str) -> InputError:
    return InputError(f"{path}, line {number}: {complaint}.")


def width_error(path: Path, number: int, found: int, needed: int, what: str) -> InputError:
    return line_error(
        path,
        number,
        f"{found:,} {what}, where {needed:,} are needed. Is the file cut short, or joined from two",
    )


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
