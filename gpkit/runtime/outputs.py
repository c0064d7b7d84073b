"""Output files that appear complete or not at all.

Files are written to a hidden folder beside their destination, and renamed once the run has succeeded.
The earlier results first move into that folder, so that old and new files never stand together. If the
exchange fails it is undone, and if its process is killed the next run undoes it.
"""

import fcntl
import json
import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from gpkit.runtime.errors import InputError

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
LOG, SUMMARY, PAGE = ".log", ".summary.json", ".report.html"
LOCK = "lock"
EXCHANGE = "exchange.json"  # This file exists while files are being exchanged, and lists their suffixes.


def with_suffix(prefix: Path, suffix: str) -> Path:
    """Add a suffix to a prefix. Unlike Path.with_suffix, this keeps any dot that the prefix has."""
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
        # The last file written marks a run as finished, so its old copy is the first to go.
        leaving = list(dict.fromkeys([*reversed(self.suffixes), *stale]))
        plan = self.folder / "plan"
        plan.write_text(json.dumps({"new": self.suffixes, "old": leaving}))
        to_disk(plan)
        with _signals_held():
            plan.replace(self.folder / EXCHANGE)
            for suffix in leaving:
                if not (earlier := with_suffix(self.prefix, suffix)).is_dir():
                    _move(earlier, self.folder / f"old{suffix}")
            for suffix in self.suffixes:
                self.path(suffix).replace(with_suffix(self.prefix, suffix))
            (self.folder / EXCHANGE).unlink()

    def clear(self) -> None:
        """Undo an exchange that did not finish, and empty the folder. This is safe to interrupt."""
        if (exchange := self.folder / EXCHANGE).exists():
            plan = json.loads(exchange.read_text())
            for suffix in reversed(plan["new"]):
                if not (new := self.folder / f"new{suffix}").exists():
                    _move(with_suffix(self.prefix, suffix), new)
                    new.touch()
            for suffix in reversed(plan["old"]):
                _move(self.folder / f"old{suffix}", with_suffix(self.prefix, suffix))
            exchange.unlink()
        for path in self.folder.iterdir():
            if path.name != LOCK:
                path.unlink()


def _move(source: Path, destination: Path) -> None:
    with suppress(FileNotFoundError):
        source.replace(destination)


@contextmanager
def staged(prefix: Path) -> Iterator[Outputs]:
    """Lock the prefix against other runs and yield its Outputs, taking over the folder of a killed run."""
    outputs = Outputs(prefix, prefix.with_name(f".{prefix.name}.partial"))
    try:
        lock = _locked(outputs.folder)
    except BlockingIOError:
        raise InputError(f"Another run is writing to {prefix}. Wait for it, or change --out.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {prefix.parent}: {error.strerror}. Choose another --out."
        ) from error
    with lock:
        try:
            outputs.clear()
            yield outputs
        finally:
            with _signals_held(), suppress(OSError):
                outputs.clear()
                (outputs.folder / LOCK).unlink()  # The lock goes last, since the next run may then start.
                outputs.folder.rmdir()


def _locked(folder: Path) -> IO[str]:
    """Take the folder's lock, and try again if a run that was just ending removed it meanwhile."""
    for _ in range(100):
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError), ExitStack() as unless_held:
            lock = unless_held.enter_context((folder / LOCK).open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):  # Any other error means a file system without locks.
                    raise
            if os.path.samestat(os.fstat(lock.fileno()), (folder / LOCK).stat()):
                unless_held.pop_all()
                return lock
    raise BlockingIOError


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
