"""Spreading work over Dask's workers. Without a cluster, the same calls run in this process."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from gpkit.runtime import address_space, budget
from gpkit.runtime.errors import GpkitError
from gpkit.runtime.progress import kept_log, log

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

ATTEMPTS = 4
LOST = CancelledError, OSError  # The loss of a worker raises one of these.
WAIT_SECONDS = 120  # how long to wait for a worker, once all are gone or one has paused
SENT_BYTES = 5e8  # bytes a second, between this process and a worker
PAUSE_SHARE = 0.8  # Dask pauses a worker at this share of its memory limit.

_client: ContextVar[Any] = ContextVar("client", default=None)
_one_task = threading.Lock()  # a task has all of its worker's threads and memory


@contextmanager
def using(client: Any) -> Iterator[None]:
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)


def workers() -> dict[str, dict[str, Any]]:
    """The cluster's workers by address, or none without a cluster."""
    if not (client := _client.get()):
        return {}
    while not (found := client.scheduler_info(n_workers=-1)["workers"]):
        log.info("Waiting up to %d s for a worker.", WAIT_SECONDS)
        try:
            client.wait_for_workers(1, WAIT_SECONDS)
        except TimeoutError:
            _abandon("has no worker")
            break
    return dict(sorted(found.items()))


def _abandon(why: str) -> None:
    """Stop using the cluster. This process has all the data, so nothing is lost but time."""
    if _client.get():
        log.warning("The cluster %s. See the workers' logs. Any further work is done in this process.", why)
        _client.set(None)


@dataclass
class _Sized:
    """A value that tells Dask its size, by which Dask keeps the tasks beside their data."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


class Resident(Generic[Item]):
    """A value that is sent to a worker once, and again only if that worker is lost."""

    def __init__(self, value: Item, size: int = 0, home: int = 0) -> None:
        """Keep a value of `size` bytes for the worker with the number `home`."""
        self.value, self._size, self._home = value, size, home
        self._copies: dict[str, Any] = {}

    def address(self) -> str:
        """The address of a worker that holds the value, or else of the one that should."""
        for address, copy in self._copies.items():
            if copy.status == "finished":
                return address
        if not (homes := list(workers())):
            raise CancelledError
        return homes[self._home % len(homes)]

    def on(self, address: str) -> Any:
        """The value's copy on a worker. Dask's broadcast is avoided: it waits for ever if a worker dies."""
        if address not in self._copies or self._copies[address].status != "finished":
            sized = _Sized(self.value, self._size)
            try:
                self._copies[address] = _client.get().scatter(
                    sized, workers=[address], hash=False, timeout=WAIT_SECONDS / ATTEMPTS
                )
            except KeyError:  # the scheduler has just dropped that worker
                raise CancelledError from None
        return self._copies[address]


def spread(
    work: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item | Resident[Item]],
    memory: float = 0,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[Result]:
    """Yield work(shared, item) for each item, in order. Each call takes this `memory` on a worker.

    If workers do the work, this process calls `meanwhile` while it would wait for the first result.
    """
    found, needed = workers(), (memory + budget.LIBRARY_BYTES) / PAUSE_SHARE
    if found and needed > (least := min(worker["memory_limit"] or needed for worker in found.values())):
        sizes = map(budget.size_text, (needed, least))
        log.warning("This step needs %s, and a worker has only %s. It runs in this process.", *sizes)
        found = {}
    if not found:
        yield from (work(shared, item.value if isinstance(item, Resident) else item) for item in items)
        return
    common = Resident(shared)
    tasks = (
        _Task(work, common, item if isinstance(item, Resident) else Resident(item, home=number))
        for number, item in enumerate(items)
    )
    running = deque(islice(tasks, 2 * len(found)))  # results wait in memory until their turn
    with using(None), suppress(GpkitError):  # The error recurs when that step's turn comes.
        meanwhile()
    while running:
        running.extend(islice(tasks, 1))
        yield running.popleft().result()


def each(
    work: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Sequence[Item],
    memory: float,
    meanwhile: Callable[[], object],
) -> Iterator[Result]:
    """Spread whole fits over the workers. A single fit gains nothing by that, and runs in this process."""
    if len(items) > 1:
        return spread(work, shared, items, memory, meanwhile)
    return (work(shared, item) for item in items)


def pays(seconds: float, bytes_each: float) -> bool:
    """Whether workers speed up `seconds` of one core's work, if each sends and receives `bytes_each`."""
    if not (found := workers()):
        return False
    threads = sum(worker["nthreads"] for worker in found.values())
    return bool(seconds / threads + len(found) * bytes_each / SENT_BYTES < seconds / budget.current().threads)


class _Task:
    def __init__(self, work: Callable[[Any, Any], Any], shared: Resident[Any], item: Resident[Any]) -> None:
        self.work, self.shared, self.item = work, shared, item
        self.future: Any = None
        with suppress(*LOST):
            self.future = self._submitted()

    def _submitted(self) -> Any:
        if not (client := _client.get()):
            raise CancelledError
        address = self.item.address()
        arguments = self.work, self.shared.on(address), self.item.on(address), budget.current().memory
        return client.submit(_on_worker, *arguments, pure=False, workers=[address], allow_other_workers=True)

    def result(self) -> Any:
        """The task's result. Dask repeats a lost task by itself, but not the sending of its data."""
        from distributed import KilledWorker

        for _ in range(ATTEMPTS):
            if not _client.get():
                break
            try:
                result, messages = _awaited(self.future or self._submitted())
            except (*LOST, KilledWorker):
                log.info("A worker was lost. Its share goes to the others.")
                self.future = None
            else:
                for level, message in messages:
                    log.log(level, "%s", message)
                return result
        _abandon("keeps losing workers")
        return self.work(self.shared.value, self.item.value)


def _awaited(future: Any) -> Any:
    """Wait for a task's result, unless a worker that is short of memory pauses and does not go on."""
    paused: set[str] = set()
    while _client.get():
        with suppress(TimeoutError):
            return future.result(WAIT_SECONDS / 2)
        before, paused = paused, {name for name, worker in workers().items() if worker["status"] == "paused"}
        if before & paused:
            _abandon("has a worker that is out of memory")
    raise CancelledError


def _on_worker(
    work: Callable[[Any, Any], Any], shared: _Sized, item: _Sized, memory: int
) -> tuple[Any, list[tuple[int, str]]]:
    """Run a task under the run's budget of memory, so that it makes the choices that one process would."""
    from distributed import get_worker

    address_space.reuse_freed_memory()  # Dask starts a worker with the opposite settings.
    with _one_task, budget.limited_to(get_worker().state.nthreads, memory), kept_log() as logged:
        return work(shared.value, item.value), [(record.levelno, record.getMessage()) for record in logged]
