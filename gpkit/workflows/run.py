"""What every command does around its work: guard the prefix, keep the log, and write the summary."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from gpkit.data.findings import Finding, Findings
from gpkit.formats.delimited import Columns, write_table
from gpkit.formats.saved import Saved
from gpkit.formats.workbooks import file_and_sheet
from gpkit.reports.columns import by_column
from gpkit.reports.overview import Overview
from gpkit.runtime import address_space, budget
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.outputs import LOG, PAGE, SUMMARY, Outputs, staged, to_disk, with_suffix
from gpkit.runtime.progress import kept_log, line_of, log
from gpkit.runtime.version import __version__
from gpkit.workflows.options.shared import CPU, Common
from gpkit.workflows.ownership import EarlierRun, checksum, log_lines, sealed
from gpkit.workflows.result import Result
from gpkit.workflows.settings import declared, flag

FLUSH_SECONDS = 0.2


class Run:
    """One run of a command: its inputs, its unpublished outputs, its findings and its summary."""

    def __init__(self, outputs: Outputs, suffixes: Sequence[str], background: ThreadPoolExecutor) -> None:
        self.outputs, self.findings, self.result = outputs, Findings(), Result(outputs.prefix)
        self.summary = self.result.summary
        self.destinations = [with_suffix(outputs.prefix, suffix) for suffix in (*suffixes, LOG, SUMMARY)]
        self.inputs: dict[Path, Future[dict[str, Any]]] = {}
        self.earlier: list[str] = []  # the suffixes that the last run under this prefix wrote
        self.kept_names: tuple[str, ...] = ()  # the tables that further files are made from
        self.kept: dict[str, Columns] = {}
        self.writing: list[Future[None]] = []
        self.publishes = True  # False leaves the prefix as it is
        self._background, self.ended = background, Event()
        self.device = CPU  # as --device has it
        self.at_end = ExitStack()  # what the run holds until its files are written
        self.verdict: GpkitError | None = None  # This error is raised once the results are written.

    def reads(self, path: Path) -> Path:
        """Note an input, for the summary and so that no output replaces it."""
        file, _ = file_and_sheet(path)
        for destination in self.destinations:
            with suppress(OSError):
                if destination.samefile(file):
                    raise InputError(
                        f"The output {destination} would replace an input. Choose another --out."
                    )
        if file not in self.inputs:
            self.inputs[file] = self._background.submit(_fingerprint, file, self.ended)
        return path

    def digest(self, path: Path) -> str | None:
        """The SHA-256 of a file, without noting it as an input."""
        return _fingerprint(path, self.ended)["sha256"]

    def write(self, name: str, columns: Columns) -> None:
        suffix = f".{name}.tsv"
        write_table(self.outputs.path(suffix), columns)
        if name in self.kept_names:
            self.kept[name] = columns
        self.result.text_columns[suffix] = [column for column, cells in columns.items() if _holds_text(cells)]

    def write_meanwhile(self, suffix: str, write: Callable[[Path], None]) -> None:
        """Write a large binary file in the background, since that mostly waits for the disk."""

        def finish(path: Path) -> None:
            path.touch()
            with ThreadPoolExecutor(1) as writer:
                writing = writer.submit(copy_context().run, write, path)
                while wait([writing], FLUSH_SECONDS).not_done:
                    to_disk(path)  # The system would not start on the first gigabytes before the last.
            writing.result()
            to_disk(path)

        self.writing.append(self._background.submit(copy_context().run, finish, self.outputs.path(suffix)))

    def write_findings(self) -> None:
        self.write("qc", by_column(self.findings.rows, Finding._fields))
        self.summary["quality_control"] = self.findings.counts()

    def write_page(self) -> None:
        """Write the HTML page from the tables that are written by now."""
        from gpkit.reports.page import page_of

        inputs = [fingerprint.result() for fingerprint in self.inputs.values()]
        summary = _plain(self.summary | {"outputs": list(self.outputs.suffixes), "inputs": inputs})
        page = page_of(Saved(summary, self.outputs.path))
        self.outputs.path(PAGE).write_bytes(sealed(page))

    def show(self, overview: Overview) -> None:
        if overview.rows():
            self.result.overviews.append(overview)


@contextmanager
def running(command: str, options: Common, suffixes: Sequence[str], planned: Sequence[str]) -> Iterator[Run]:
    """Guard, log and publish a run. The command can write `suffixes`, and this run may write `planned`."""
    started, clock, limits = datetime.now(UTC), time.perf_counter(), budget.current()
    with (
        explained(options.out),
        staged(options.out) as outputs,
        kept_log() as logged,
        ThreadPoolExecutor(1) as background,
        ExitStack() as at_end,
    ):
        earlier = EarlierRun.read(options.out)
        earlier.refuse_other_command(command)
        stale = [suffix for suffix in earlier.checksums if suffix in suffixes]
        earlier.refuse_foreign([*planned, *stale, LOG, SUMMARY])
        run = Run(outputs, [*planned, *stale], background)
        run.earlier = stale
        at_end.callback(run.ended.set)
        at_end.enter_context(run.at_end)
        if options.config:
            run.reads(options.config)
        run.summary |= {
            "gpkit": __version__,
            "command": command,
            "started": started.isoformat("T", "seconds"),
            "options": {flag(name)[2:]: getattr(options, name) for name in declared(options)},
        }
        memory = budget.size_text(limits.memory)
        log.info("gpkit %s %s: %d threads, %s", __version__, command, limits.threads, memory)
        log.debug("Started %s with %s", run.summary["started"], json.dumps(_plain(run.summary["options"])))
        yield run

        if not run.publishes:
            run.summary |= _plain(run.summary)
            return
        for writing in run.writing:
            writing.result()
        earlier.refuse_foreign([*outputs.suffixes, *stale])  # The user may have saved a file during the run.
        if stale and earlier.may_replace(PAGE):  # gpkit report may have added a page to the earlier run.
            stale = [*stale, PAGE]
        _write_log_and_summary(run, list(map(line_of, logged)), clock)
        outputs.publish(stale)
        run.result.files = {suffix: with_suffix(options.out, suffix) for suffix in outputs.suffixes}


def _write_log_and_summary(run: Run, lines: list[str], clock: float) -> None:
    outputs, summary = run.outputs, run.summary
    summary["inputs"] = [fingerprint.result() for fingerprint in run.inputs.values()]
    summary["outputs"] = [*outputs.suffixes, LOG, SUMMARY]
    summary["checksums"] = {suffix: checksum(outputs.path(suffix)) for suffix in outputs.suffixes}
    summary["threads"] = budget.current().threads
    summary |= {"seconds": round(time.perf_counter() - clock, 3), "peak_memory": budget.peak_memory()}
    summary |= _plain(summary)
    lines += [
        f"Input {file['path']}: {file['bytes']} bytes, SHA-256 {file['sha256']}" for file in summary["inputs"]
    ]
    lines += log_lines(summary["checksums"])
    lines += [f"\n{overview.text()}" for overview in run.result.overviews]
    lines.append(f"\n{summary['seconds']} s, peak memory {budget.size_text(summary['peak_memory'])}")
    outputs.path(LOG).write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
    outputs.path(SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


@contextmanager
def explained(prefix: Path) -> Iterator[None]:
    """Explain an OSError as a failure to write, since readers explain their failures themselves."""
    try:
        yield
    except OSError as error:
        if address_space.is_exhaustion(error):  # The budget explains a lack of memory.
            raise
        raise GpkitError(f"Cannot write the results of {prefix}: {error.strerror or error}.") from error


def _fingerprint(path: Path, ended: Event) -> dict[str, Any]:
    """The size and SHA-256 of an input. The reading ends early once the run has failed or been stopped."""
    if not path.is_file():  # a pipe can be read only once
        return {"path": path, "bytes": None, "sha256": None}
    with path.open("rb") as file:
        digest = hashlib.sha256()
        # The blocks are large, since each one waits for the interpreter's lock.
        while not ended.is_set() and (block := file.read(2**23)):
            digest.update(block)
        return {"path": path, "bytes": file.tell(), "sha256": digest.hexdigest()}


def _holds_text(cells: Any) -> bool:
    return isinstance(next((cell for cell in cells if cell is not None), ""), str)


def _plain(value: Any) -> Any:
    """The value in types that JSON can hold, with None for NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, Path) else value
