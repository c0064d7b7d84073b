"""The threads and memory that this process may use, and the thread pool."""

import math
import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from gpkit.runtime import address_space
from gpkit.runtime.errors import CardExhausted, InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
BLAS_THREADS = "OPENBLAS_NUM_THREADS"
LIBRARY_BYTES = 250 * 2**20  # the interpreter with numpy, scipy and numba loaded
RESERVED_BYTES = 250 * 2**20  # what those libraries reserve beyond LIBRARY_BYTES, and do not use
THREAD_VARIABLES = (
    *("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"),
    "NCPUS",  # PBS Pro
    "NSLOTS",  # Grid Engine
    *("PBS_NUM_PPN", "PBS_NP"),  # Torque, for one node and for all
    "LSB_DJOB_NUMPROC",  # LSF, for all hosts
    *("OMP_NUM_THREADS", BLAS_THREADS),
)


@dataclass(frozen=True)
class Budget:
    threads: int
    memory: int  # bytes

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        """The budget's threads. Each has a budget of one thread, so that nested calls start no more."""
        return ThreadPoolExecutor(self.threads, initializer=_budget.set, initargs=(replace(self, threads=1),))


_budget: ContextVar[Budget] = ContextVar("budget")


def current() -> Budget:
    return _budget.get(None) or Budget(allowed_threads(), allowed_memory())


@contextmanager
def limited_to(threads: int | None, memory: int | None) -> Iterator[Budget]:
    """Hold a job to these threads and bytes, which default to all that the process may use."""
    threads = threads or allowed_threads()
    budget = Budget(threads, memory or allowed_memory(threads))
    token, earlier = _budget.set(budget), os.environ.get(BLAS_THREADS)
    os.environ[BLAS_THREADS] = str(budget.threads)  # scipy's BLAS may load during the job.
    try:
        with address_space.guarded(threads), ThreadpoolController().limit(limits=threads):
            yield budget
    except Exception as error:
        if address_space.is_exhaustion(error) and not isinstance(error, CardExhausted):
            raise InputError(
                f"This job ran out of memory. Give it more, or use fewer individuals.{_limit_note(threads)}"
            ) from error
        if "--memory" in str(error) and budget.memory == _unreserved_bytes(threads):  # a plan was refused
            raise InputError(f"{error}{_limit_note(threads)}") from error
        raise
    finally:
        _budget.reset(token)
        if earlier is None:
            os.environ.pop(BLAS_THREADS, None)
        else:
            os.environ[BLAS_THREADS] = earlier


@contextmanager
def one_thread() -> Iterator[None]:
    """Run small products on one thread, since more would only wait for each other on a busy machine."""
    token = _budget.set(replace(current(), threads=1))
    try:
        with serial_libraries():
            yield
    finally:
        _budget.reset(token)


def serial_libraries() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, so that gpkit's threads can each call it."""
    return _libraries("scipy.linalg" in sys.modules).limit(limits=1)


@cache
def _libraries(with_scipy: bool) -> ThreadpoolController:
    """A controller of the loaded BLAS libraries, made anew once scipy has brought its own."""
    return ThreadpoolController()


def allowed_threads() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    quotas = [text.split() for text in _cgroup_values("", "cpu.max")]
    version_1 = (_cgroup_values("cpu", name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    quotas += map(list, zip(*version_1, strict=False))
    limits += [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    limits += _environment_numbers(*THREAD_VARIABLES) + _lsf_slots()
    if limit := address_space.limit():  # Further threads may reserve up to a quarter of it.
        limits.append(1 + limit.size // 4 // address_space.thread_bytes())
    return min(limits)


def _lsf_slots() -> list[int]:
    """The slots on this host, from LSF's list of hosts and counts. A job's script runs on the first host."""
    words = os.environ.get("LSB_MCPU_HOSTS", "").split()
    hosts = [name.partition(".")[0] for name in words[::2]]
    here = os.uname().nodename.partition(".")[0]
    place = hosts.index(here) if here in hosts else 0
    return _positive_numbers(words[1::2][place : place + 1])


def allowed_memory(threads: int = 1) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    texts = _cgroup_values("", "memory.max") + _cgroup_values("memory", "memory.limit_in_bytes")
    limits += [int(text) for text in texts if text.isdigit()]
    limits += [megabytes * 2**20 for megabytes in _environment_numbers("SLURM_MEM_PER_NODE")]
    cpus = max(_environment_numbers("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"), default=1)
    limits += [cpus * megabytes * 2**20 for megabytes in _environment_numbers("SLURM_MEM_PER_CPU")]
    if (unreserved := _unreserved_bytes(threads)) is not None:
        limits.append(unreserved)
    return min(limits)


def _reserved_bytes(threads: int) -> int:
    return RESERVED_BYTES + (threads - 1) * address_space.thread_bytes()


def _unreserved_bytes(threads: int) -> int | None:
    """The memory that a limit on the address space leaves to be used, if there is such a limit."""
    limit = address_space.limit()
    return max(limit.size - _reserved_bytes(threads), 0) if limit else None


def _environment_numbers(*names: str) -> list[int]:
    """The positive numbers in these environment variables. A list, as in OMP_NUM_THREADS, gives its first."""
    return _positive_numbers(os.environ.get(name, "").partition(",")[0].strip() for name in names)


def _positive_numbers(texts: Iterable[str]) -> list[int]:
    return [int(text) for text in texts if text.isdecimal() and int(text) > 0]


def _cgroup_values(controller: str, name: str) -> list[str]:
    """A control file's values in this process's cgroup and its ancestors. Version 2's controller is ''."""
    values = []
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                innermost = Path(group.lstrip("/"))
                for folder in (innermost, *innermost.parents):
                    with suppress(OSError):
                        values.append((CGROUP_ROOT / controller / folder / name).read_text().strip())
    return values


def fits_in_memory(array_bytes: float) -> bool:
    return array_bytes + LIBRARY_BYTES <= current().memory


def require_memory(array_bytes: float, job: str) -> None:
    if not fits_in_memory(array_bytes):
        raise InputError(
            f"{job} needs about {size_text(array_bytes + LIBRARY_BYTES)} of memory, and this run may use "
            f"{size_text(current().memory)}. Raise --memory or the job's memory limit, or use fewer "
            "individuals."
        )


def _limit_note(threads: int) -> str:
    """The end of a message about memory, which names any limit on the address space."""
    if not (limit := address_space.limit()):
        return ""
    reserved = size_text(_reserved_bytes(threads))
    remedy = "Raise that limit, or lower --threads." if threads > 1 else "Raise that limit."
    return (
        f" The memory limit of {size_text(limit.size)} ({limit.name}) also counts about {reserved} that "
        f"libraries and threads only reserve. {remedy}"
    )


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"


def peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map `work` over the budget's threads. It runs faster only if it releases the GIL."""
    items = list(items)
    if len(items) < 2 or (threads := current().threads) < 2:
        return [work(item) for item in items]
    if not address_space.has_room(threads * address_space.stack_bytes() + address_space.SPARE_BYTES):
        return [work(item) for item in items]
    pool = current().pool
    tasks = [pool.submit(work, item) for item in items]
    try:
        return [task.result() for task in tasks]
    finally:
        wait([task for task in tasks if not task.cancel()])


def products_in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`in_parallel` for work that calls BLAS, which meanwhile starts no threads of its own."""
    if len(items := list(items)) < 2 or current().threads < 2:
        return [work(item) for item in items]
    with serial_libraries():
        return in_parallel(work, items)


def spans(total: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` items that cover `total`."""
    step = max(step, 1)
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]
