"""What every command does around its work: guard the prefix, keep the log, and write the summary."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from gpkit.data.findings import Finding, Findings
from gpkit.formats.delimited import Columns, write_table
from gpkit.formats.saved import SUMMARY, Saved
from gpkit.formats.workbooks import file_and_sheet
from gpkit.reports.columns import by_column
from gpkit.reports.overview import Overview
from gpkit.runtime import budget
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.outputs import Outputs, staged, to_disk, with_suffix
from gpkit.runtime.progress import kept_log, line_of, log
from gpkit.runtime.version import __version__
from gpkit.workflows.options.shared import Common
from gpkit.workflows.result import Result
from gpkit.workflows.settings import declared, flag

PAGE = ".report.html"
LOG = ".log"


class Run:
    def __init__(self, outputs: Outputs, suffixes: Sequence[str], background: ThreadPoolExecutor) -> None:
        self.outputs, self.findings, self.result = outputs, Findings(), Result(outputs.prefix)
        self.summary = self.result.summary
        self.destinations = [with_suffix(outputs.prefix, suffix) for suffix in (*suffixes, LOG, SUMMARY)]
        self.inputs: dict[Path, Future[dict[str, Any]]] = {}
        self.earlier: list[str] = []  # the suffixes that the last run under this prefix wrote
        self.writing: list[Future[None]] = []
        self.publishes = True  # False leaves the prefix as it is
        self._background, self.ended = background, Event()
        self.verdict: GpkitError | None = None  # raised once the results are written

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
        """The SHA-256 of a file that may not become an input."""
        return _fingerprint(path, self.ended)["sha256"]

    def write(self, name: str, columns: Columns) -> None:
        suffix = f".{name}.tsv"
        write_table(self.outputs.path(suffix), columns)
        self.result.text_columns[suffix] = [own for own, cells in columns.items() if _holds_text(cells)]

    def write_meanwhile(self, suffix: str, write: Callable[[Path], None]) -> None:
        """For a large binary file, whose writing mostly waits for the disk."""

        def finish(path: Path) -> None:
            write(path)
            to_disk(path)

        self.writing.append(self._background.submit(finish, self.outputs.path(suffix)))

    def write_findings(self) -> None:
        self.write("qc", by_column(self.findings.rows, Finding._fields))
        self.summary["quality_control"] = self.findings.counts()

    def write_page(self) -> None:
        """From the tables that are written by now."""
        from gpkit.reports.page import page_of

        inputs = [fingerprint.result() for fingerprint in self.inputs.values()]
        summary = _plain(self.summary | {"outputs": list(self.outputs.suffixes), "inputs": inputs})
        page = page_of(Saved(summary, self.outputs.path))
        self.outputs.path(PAGE).write_text(page, encoding="utf-8", errors="replace")

    def show(self, overview: Overview) -> None:
        if overview.rows():
            self.result.overviews.append(overview)


@contextmanager
def running(command: str, options: Common, suffixes: Sequence[str]) -> Iterator[Run]:
    started, clock = datetime.now(UTC), time.perf_counter()
    values = {name: getattr(options, name) for name in declared(options)}
    with (
        explained(options.out),
        staged(options.out) as outputs,
        kept_log() as logged,
        budget.limited_to(options.threads, options.memory) as limits,
        ThreadPoolExecutor(1) as background,
        ExitStack() as at_end,
    ):
        run = Run(outputs, suffixes, background)
        at_end.callback(run.ended.set)
        run.earlier = [suffix for suffix in _earlier_outputs(command, options.out) if suffix in suffixes]
        for destination in run.destinations:
            if destination.is_dir():
                raise InputError(f"{destination} is a folder. Choose another --out.")
        if options.config:
            run.reads(options.config)
        run.summary |= {
            "gpkit": __version__,
            "command": command,
            "started": started.isoformat("T", "seconds"),
        }
        run.summary["options"] = {flag(name)[2:]: value for name, value in values.items()}
        log.info(
            "gpkit %s %s: %d threads, %s",
            __version__,
            command,
            limits.threads,
            budget.size_text(limits.memory),
        )
        log.debug("Started %s with %s", run.summary["started"], json.dumps(_plain(run.summary["options"])))
        yield run

        if not run.publishes:
            run.summary |= _plain(run.summary)
            return
        for writing in run.writing:
            writing.result()
        run.summary["inputs"] = [fingerprint.result() for fingerprint in run.inputs.values()]
        run.summary |= {"outputs": [*outputs.suffixes, LOG, SUMMARY], "threads": limits.threads}
        run.summary |= {"seconds": round(time.perf_counter() - clock, 3), "peak_memory": budget.peak_memory()}
        run.summary |= _plain(run.summary)
        lines = list(map(line_of, logged))
        lines += [
            f"Input {own['path']}: {own['bytes']} bytes, SHA-256 {own['sha256']}"
            for own in run.summary["inputs"]
        ]
        lines += [f"\n{overview.text()}" for overview in run.result.overviews]
        lines.append(
            f"\n{run.summary['seconds']} s, peak memory {budget.size_text(run.summary['peak_memory'])}"
        )
        outputs.path(LOG).write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
        outputs.path(SUMMARY).write_text(json.dumps(run.summary, indent=2) + "\n", encoding="utf-8")
        outputs.publish(stale=[*run.earlier, PAGE] if run.earlier else [])  # report may have added the page
        run.result.files = {suffix: with_suffix(options.out, suffix) for suffix in outputs.suffixes}


def _earlier_outputs(command: str, prefix: Path) -> list[str]:
    try:
        summary = json.loads(with_suffix(prefix, SUMMARY).read_bytes())
        earlier, outputs = summary["command"], list(summary["outputs"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
    if earlier != command:
        raise InputError(
            f"{prefix} holds the results of gpkit {earlier}. Choose another --out, or delete them."
        )
    return outputs


@contextmanager
def explained(prefix: Path) -> Iterator[None]:
    """Readers explain their own failures, so an OSError here comes from writing."""
    try:
        yield
    except MemoryError as error:
        raise InputError("This job ran out of memory. Give it more, or use fewer animals.") from error
    except OSError as error:
        raise GpkitError(f"Cannot write the results of {prefix}: {error.strerror or error}.") from error


def _fingerprint(path: Path, ended: Event) -> dict[str, Any]:
    """A run that fails or is stopped does not wait for it."""
    if not path.is_file():  # a pipe can be read only once
        return {"path": path, "bytes": None, "sha256": None}
    with path.open("rb") as file:
        digest = hashlib.sha256()
        # Large blocks, since each one waits for the interpreter's lock.
        while not ended.is_set() and (block := file.read(2**23)):
            digest.update(block)
        return {"path": path, "bytes": file.tell(), "sha256": digest.hexdigest()}


def _holds_text(cells: Any) -> bool:
    return isinstance(next((cell for cell in cells if cell is not None), ""), str)


def _plain(value: Any) -> Any:
    """As JSON can hold it, with null for NaN."""
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(own) for own in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, Path) else value.item() if isinstance(value, np.generic) else value
