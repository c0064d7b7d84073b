"""Output files that appear complete or not at all.

Files are written to a hidden folder beside their destination, and renamed once the run has succeeded.
"""

import fcntl
import os
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpkit.runtime.errors import InputError

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def with_suffix(prefix: Path, suffix: str) -> Path:
    """Unlike Path.with_suffix, this keeps any dot that the prefix has."""
    return prefix.with_name(prefix.name + suffix)


def to_disk(path: Path) -> None:
    with path.open("rb") as written:
        os.fsync(written.fileno())


@dataclass
class Outputs:
    prefix: Path
    folder: Path
    suffixes: list[str] = field(default_factory=list)

    def path(self, suffix: str) -> Path:
        """Where to write the file that will become PREFIX + suffix."""
        if suffix not in self.suffixes:
            self.suffixes.append(suffix)
        return self.folder / f"new{suffix}"

    def publish(self, stale: Iterable[str]) -> None:
        """Rename the files in the order of their writing, and remove those with the stale suffixes."""
        for suffix in self.suffixes:
            to_disk(self.path(suffix))
        with _signals_held():
            for suffix in set(stale) - set(self.suffixes):
                with_suffix(self.prefix, suffix).unlink(missing_ok=True)
            for suffix in self.suffixes:
                (self.folder / f"new{suffix}").replace(with_suffix(self.prefix, suffix))


@contextmanager
def staged(prefix: Path) -> Iterator[Outputs]:
    """Hold the prefix against other runs. The folder of a run that was killed is taken over."""
    folder = prefix.with_name(f".{prefix.name}.partial")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise InputError(
            f"Cannot write to {prefix.parent}: {error.strerror}. Choose another --out."
        ) from error
    with lock:
        with suppress(OSError):  # some cluster file systems have no locks
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another run is writing to {prefix}. Wait for it, or change --out."
                ) from None
        try:
            yield Outputs(prefix, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off a request to stop, so that old and new files are not left mixed."""
    received: list[int] = []
    handlers = {}
    with suppress(ValueError):  # only the main thread handles signals
        for number in STOP_SIGNALS:
            handlers[number] = signal.signal(number, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for request in received:
            signal.raise_signal(request)
