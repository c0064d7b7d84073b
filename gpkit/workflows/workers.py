"""Joining a Dask cluster, or starting one through a batch system."""

import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import MISSING, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpkit.runtime import cluster
from gpkit.runtime.budget import size_text
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log
from gpkit.runtime.version import __version__
from gpkit.workflows.options.models import ScaleOptions
from gpkit.workflows.run import Run
from gpkit.workflows.settings import COUNT, MEMORY, SWITCH, Kind, choice, option, resolve

LOOPBACK = "127.0.0.1:0"  # The status pages listen here, since they have no TLS.
CONNECT_SECONDS = 30


def _word(text: str) -> str:
    """Accept only a plain word, since in a job script anything else could be a command."""
    if not re.fullmatch(r"\w[\w.:@-]*", text, re.ASCII):
        raise ValueError
    return text


WORD = Kind("NAME", _word, "letters, digits and _.:@-")


@dataclass(kw_only=True, repr=False, eq=False)
class Jobs:
    """The keys of the config section `cluster`."""

    system: str = option(choice(("slurm", "pbs")), "The batch system.", MISSING)
    workers: int = option(COUNT, "The number of workers, each of which is one batch job.", MISSING)
    cores: int = option(COUNT, "The cores of each worker.", MISSING)
    memory: int = option(MEMORY, "The memory of each worker.", MISSING)
    walltime: str = option(WORD, "The time limit of each job.", "04:00:00")
    queue: str | None = option(WORD, "The queue or partition of the jobs.")
    account: str | None = option(WORD, "The account that is charged for the jobs.")
    interface: str | None = option(WORD, "The network to use, such as ib0.")
    wait: int = option(COUNT, "Wait this many seconds for the jobs to start.", 3600)
    no_tls: bool = option(SWITCH, "Turn off TLS. Anybody who reaches the port can then run code as you.")
    given: frozenset[str] = frozenset()


@contextmanager
def connected(options: ScaleOptions, run: Run) -> Iterator[None]:
    jobs = _jobs_of(options.cluster) if options.cluster else None
    if options.dry_run or "merge" in options.given:
        yield
        return
    if not find_spec("dask_jobqueue" if jobs else "distributed"):
        raise InputError("A cluster needs Dask. In gpkit's folder, run: pip install '.[cluster]'")
    with ExitStack() as stack:
        if jobs:
            client = stack.enter_context(_started(jobs, options.out, run))
        else:
            client = stack.enter_context(_joined(str(options.scheduler)))
        stack.enter_context(cluster.using(client))
        if not (workers := list(cluster.workers().values())):
            raise GpkitError("The scheduler has no workers. Start some, or leave out --scheduler.")
        _check_versions(client)
        threads, memory = (sum(worker[key] for worker in workers) for key in ("nthreads", "memory_limit"))
        log.info("Dask: %d workers, %d threads, %s", len(workers), threads, size_text(memory))
        run.summary["cluster"] = {
            "workers": len(workers),
            "threads": threads,
            "tls": client.scheduler.address.startswith("tls"),
        }
        yield


def _jobs_of(entries: Sequence[str]) -> Jobs:
    try:
        return resolve(Jobs, {key: value for key, _, value in (entry.partition("=") for entry in entries)})
    except InputError as error:
        raise InputError(f"In the cluster section: {str(error).replace('--', '')}") from None


def _joined(address: str) -> Any:
    """A client of the Dask scheduler. For tls://, the certificates come from Dask's configuration."""
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot join a Dask scheduler at {address}: {error}. Check the address, and for tls:// the "
            "certificates in Dask's configuration."
        ) from None


@contextmanager
def _started(jobs: Jobs, prefix: Path, run: Run) -> Iterator[Any]:
    from dask_jobqueue import PBSCluster, SLURMCluster
    from distributed import Client

    kind = {"slurm": SLURMCluster, "pbs": PBSCluster}[jobs.system]
    if not shutil.which(kind.job_cls.submit_command):
        raise InputError(
            f"The cluster section needs {kind.job_cls.submit_command}, which is not on the PATH."
        )
    logs = with_suffix(prefix, ".workers").resolve()
    if not re.fullmatch(r"[\w/.+@:=,-]+", str(logs)):
        raise InputError(f"Job scripts cannot hold the blanks or signs of {logs}. Choose another --out.")
    try:
        started = kind(
            **settings_of(jobs, logs), **({} if jobs.no_tls else _tls(run.outputs.folder.resolve()))
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot start the Dask scheduler: {error}") from None
    with started, Client(started, set_as_default=False) as client:
        log.info("Waiting for %d workers from %s. Their logs are in %s.", jobs.workers, jobs.system, logs)
        started.scale(jobs.workers)
        try:
            started.sync(started._correct_state)  # A job that is refused then raises here.
        except RuntimeError as error:
            raise InputError(
                f"The workers' jobs were refused: {str(error).split('stderr:')[-1].strip()}"
            ) from None
        if not _started_workers(client, jobs):
            raise GpkitError(f"No worker started within {jobs.wait} s. See the queue and {logs}.")
        yield client


def _started_workers(client: Any, jobs: Jobs) -> int:
    """Wait for the workers and count them. Dask's own wait ends at one failed call (cpython issue 148594)."""
    count, deadline = 0, time.monotonic() + jobs.wait
    while count < jobs.workers and time.monotonic() < deadline:
        time.sleep(0.3)
        with suppress(OSError):
            count = len(client.nthreads())
    return count


def settings_of(jobs: Jobs, logs: Path) -> dict[str, Any]:
    """The settings of the jobs, as dask-jobqueue takes them."""
    return {
        "cores": jobs.cores,
        "processes": 1,
        "memory": f"{jobs.memory}B",
        "walltime": jobs.walltime,
        "queue": jobs.queue,
        "account": jobs.account,
        "interface": jobs.interface,
        "job_name": "gpkit-worker",
        "log_directory": str(logs),
        "silence_logs": logging.CRITICAL,
        "scheduler_options": {"dashboard": False, "dashboard_address": LOOPBACK},
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", LOOPBACK],
    }


def _tls(folder: Path) -> dict[str, Any]:
    """The settings of TLS, with a key for this run alone in a file that only this user can read."""
    from distributed.security import Security

    made, files = Security.temporary(), {}
    for name, text in (("key", made.tls_client_key), ("cert", made.tls_client_cert)):
        descriptor, files[name] = tempfile.mkstemp(dir=folder)
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
    roles = {
        f"tls_{role}_{name}": files[name] for role in ("client", "scheduler", "worker") for name in files
    }
    return {"protocol": "tls://", "security": Security(True, tls_ca_file=files["cert"], **roles)}


def _check_versions(client: Any) -> None:
    def version() -> str:
        try:
            from gpkit.runtime.version import __version__ as installed
        except ImportError:
            return "none"
        return installed

    if others := set(client.run(version, on_error="ignore").values()) - {__version__}:
        raise InputError(
            f"This is gpkit {__version__}, but workers have {', '.join(sorted(others))}. Start them from the "
            "same environment."
        )
