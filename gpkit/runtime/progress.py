"""The log, and progress through long steps. The command line decides how they are shown."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import BinaryIO

log = logging.getLogger("gpkit")
log.setLevel(logging.DEBUG)

Advance = Callable[[], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


def hidden(title: str, total: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda: None)


display: ContextVar[Display] = ContextVar("display", default=hidden)


_muted: ContextVar[bool] = ContextVar("muted", default=False)
log.addFilter(lambda record: record.levelno >= logging.WARNING or not _muted.get())


@contextmanager
def muted() -> Iterator[None]:
    """Log only warnings, during a step that is repeated many times."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


@contextmanager
def kept_log() -> Iterator[list[logging.LogRecord]]:
    records: list[logging.LogRecord] = []

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            records.append(record)

    log.addHandler(keeper := Keeper())
    try:
        yield records
    finally:
        log.removeHandler(keeper)


def line_of(record: logging.LogRecord) -> str:
    return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextmanager
def step(title: str, total: int | None = None) -> Iterator[Advance]:
    """Show the progress of a long step. Call what it yields once for each of `total` parts."""
    started = time.perf_counter()
    with display.get()(title, total) as advance:
        yield advance
    log.debug("%s: %.2f s", title, time.perf_counter() - started)


_streamed: ContextVar[BinaryIO | None] = ContextVar("streamed", default=None)


def streaming(file: BinaryIO) -> None:
    """Register the file that is now being read, for `share_read`."""
    _streamed.set(file)


def share_read() -> float:
    """The share of the streamed file that has been read: 1 once it is closed, or if it is a pipe."""
    file = _streamed.get()
    if not file or file.closed or not file.seekable():
        return 1.0
    return (file.tell() + 1) / (os.fstat(file.fileno()).st_size + 1)
