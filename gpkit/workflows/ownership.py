"""Telling the files that gpkit wrote from the user's, so that no command replaces one of the user's.

A run lists its outputs with their checksums in its summary, and again in its log in case the summary is
deleted. The log and the summary are known by their wording. A page carries its checksum in its last line,
since `report` writes no other file. Times of modification play no part, because copying and Make change them.
"""

import json
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import LOG, PAGE, SUMMARY, with_suffix

BLOCK_BYTES = 2**20
BINARY = (".bin", ".bed", ".model")  # Nobody edits these by hand, and they may be huge.
MOST_BLOCKS = 32  # A larger binary file's checksum covers this many evenly spaced blocks.
LOG_START = re.compile(r"gpkit \S+ (\S+): \d+ threads")
LOG_OUTPUT = re.compile(r"^Output (\.\S+): (\d+ bytes, CRC-32 \w+)$", re.MULTILINE)
LOG_END = re.compile(r" s, peak memory [\d.]+ [MG]B\n\Z")  # A program can silence the log's start.
SUMMARY_START = re.compile(r'\{\s*"gpkit"')
PAGE_FOOTER = re.compile(rb"<footer>gpkit \S+ .*</footer>\n</body>\n</html>\n?\Z")
PAGE_SEAL = re.compile(rb"\n<!-- CRC-32 (\w{8}) -->\n")


@dataclass(frozen=True)
class EarlierRun:
    """What the last run under a prefix wrote."""

    prefix: Path
    command: str | None = None
    checksums: dict[str, str | None] = field(default_factory=dict)  # None accepts any content of a suffix.

    @classmethod
    def read(cls, prefix: Path) -> "EarlierRun":
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            summary = json.loads(with_suffix(prefix, SUMMARY).read_bytes())
            # Release 0.1.0 kept no checksums. A part of a matrix is built again if it has changed.
            known = {} if "part" in summary else summary.get("checksums", {})
            return cls(
                prefix, summary["command"], {suffix: known.get(suffix) for suffix in summary["outputs"]}
            )
        with suppress(OSError):
            if start := LOG_START.match(log := _text_of(with_suffix(prefix, LOG))):
                return cls(prefix, start[1], dict(LOG_OUTPUT.findall(log)))
        return cls(prefix)

    def refuse_other_command(self, command: str) -> None:
        left = any(with_suffix(self.prefix, suffix).exists() for suffix in self.checksums)
        if left and self.command != command:
            raise InputError(
                f"{self.prefix} holds the results of gpkit {self.command}. "
                "Choose another --out, or delete them."
            )

    def refuse_foreign(self, suffixes: Iterable[str]) -> None:
        """Stop if replacing the files with these suffixes would lose anything of the user's."""
        paths = {suffix: with_suffix(self.prefix, suffix) for suffix in suffixes}
        for path in filter(Path.is_dir, paths.values()):
            raise InputError(f"{path} is a folder. Choose another --out.")
        if foreign := [suffix for suffix in paths if not self.may_replace(suffix)]:
            path, others = paths[foreign[0]], some(paths[suffix].name for suffix in foreign[1:])
            cause = (
                f"{path} has changed since gpkit wrote it"
                if foreign[0] in self.checksums
                else f"{path} exists, and may be real data: no run of gpkit under this prefix wrote it"
            )
            raise InputError(
                f"{cause}. This run would replace it{f', and also {others}' if others else ''}. "
                f"Choose another --out, or move or delete {'them' if others else 'it'}."
            )

    def may_replace(self, suffix: str) -> bool:
        """Whether the file is absent, empty (as `touch` or a shell's `>` makes it), or as gpkit wrote it."""
        path = with_suffix(self.prefix, suffix)
        try:
            if not path.stat().st_size:
                return True
            if suffix == SUMMARY:
                return bool(SUMMARY_START.match(_text_of(path)))
            if suffix == LOG:
                return bool(LOG_START.match(log := _text_of(path)) or LOG_END.search(log))
            if suffix == PAGE:
                return _is_unchanged_page(path.read_bytes())
            return suffix in self.checksums and self.checksums[suffix] in (None, checksum(path))
        except FileNotFoundError:
            return not path.is_symlink()
        except OSError:  # gpkit cannot tell whose an unreadable file is.
            return False


def checksum(path: Path) -> str:
    size, total = path.stat().st_size, 0
    with path.open("rb") as file:
        for start in range(0, size, max(BLOCK_BYTES, size // MOST_BLOCKS if path.suffix in BINARY else 0)):
            file.seek(start)
            total = zlib.crc32(file.read(BLOCK_BYTES), total)
    return f"{size} bytes, CRC-32 {total:08x}"


def log_lines(checksums: Mapping[str, str]) -> list[str]:
    return [f"Output {suffix}: {text}" for suffix, text in checksums.items()]


def sealed(page: str) -> bytes:
    """The bytes of an HTML page, followed by their checksum in a comment."""
    content = page.encode("utf-8", "replace")
    return content + b"\n<!-- CRC-32 %08x -->\n" % zlib.crc32(content)


def _is_unchanged_page(content: bytes) -> bool:
    if seal := PAGE_SEAL.search(content):
        return seal.end() == len(content) and seal[1] == b"%08x" % zlib.crc32(content[: seal.start()])
    return bool(PAGE_FOOTER.search(content))  # The pages of release 0.1.0 have no seal.


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
