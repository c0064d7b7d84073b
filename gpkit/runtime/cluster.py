"""Spreading work over Dask's workers. Without a cluster, the same calls run in this process."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gpkit.runtime import budget
from gpkit.runtime.progress import kept_log, log

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

ATTEMPTS = 4
LOST = CancelledError, OSError  # what the loss of a worker raises
WAIT_SECONDS = 120  # for a worker, once all are gone, or one that has paused
PAUSE_SHARE = 0.8  # of its memory limit, at which Dask pauses a worker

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
    """By address; none without a cluster."""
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
    """This process has all the data, so that nothing is lost but time."""
    if _client.get():
        log.warning("The cluster %s. See the workers' logs. Any further work is done in this process.", why)
        _client.set(None)


@dataclass
class _Parcel:
    """Tells Dask the size, by which it keeps the tasks beside their data."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


class Resident(Generic[Item]):
    """A value that is sent to a worker once, and again only if that worker is lost."""

    def __init__(self, value: Item, size: int = 0, home: int = 0) -> None:
        """`home` numbers the worker that it prefers."""
        self.value, self._size, self._home = value, size, home
        self._copies: dict[str, Any] = {}

    def address(self) -> str:
        """Of a worker that holds it, or else of the one that should."""
        for address, copy in self._copies.items():
            if copy.status == "finished":
                return address
        if not (homes := list(workers())):
            raise CancelledError
        return homes[self._home % len(homes)]

    def on(self, address: str) -> Any:
        """Never by Dask's broadcast, which waits for ever on a worker that dies meanwhile."""
        if address not in self._copies or self._copies[address].status != "finished":
            parcel = _Parcel(self.value, self._size)
            try:
                self._copies[address] = _client.get().scatter(
                    parcel, workers=[address], hash=False, timeout=WAIT_SECONDS / ATTEMPTS
                )
            except KeyError:  # the scheduler has just dropped that worker
                raise CancelledError from None
        return self._copies[address]


def spread(
    work: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item | Resident[Item]],
    memory: float = 0,
) -> Iterator[Result]:
    """work(shared, item) for each item, in order. Each takes this `memory`, which the workers must have."""
    found, needed = workers(), (memory + budget.LIBRARY_BYTES) / PAUSE_SHARE
    if found and needed > (least := min(own["memory_limit"] or needed for own in found.values())):
        sizes = map(budget.size_text, (needed, least))
        log.warning("This step needs %s, and a worker has only %s. It runs in this process.", *sizes)
        found = {}
    if not found:
        yield from (work(shared, own.value if isinstance(own, Resident) else own) for own in items)
        return
    common, running = Resident(shared), deque[_Task]()
    for number, item in enumerate(items):
        own = item if isinstance(item, Resident) else Resident(item, home=number)
        running.append(_Task(work, common, own))
        if len(running) > 2 * len(found):  # results wait in memory until their turn
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def each(
    work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item], memory: float
) -> Iterator[Result]:
    """The same for whole fits, of which a single one gains nothing by travelling."""
    return spread(work, shared, items, memory) if len(items) > 1 else (work(shared, own) for own in items)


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
        """Dask repeats a lost task by itself, but not the sending of its data."""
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
    """A worker that is short of memory pauses, and may never go on."""
    paused: set[str] = set()
    while _client.get():
        with suppress(TimeoutError):
            return future.result(WAIT_SECONDS / 2)
        before, paused = paused, {name for name, own in workers().items() if own["status"] == "paused"}
        if before & paused:
            _abandon("has a worker that is out of memory")
    raise CancelledError


def _on_worker(
    work: Callable[[Any, Any], Any], shared: _Parcel, item: _Parcel, memory: int
) -> tuple[Any, list[tuple[int, str]]]:
    """With the run's own budget of memory, so that it makes the choices that one process would."""
    from distributed import get_worker

    with _one_task, budget.limited_to(get_worker().state.nthreads, memory), kept_log() as logged:
        return work(shared.value, item.value), [(own.levelno, own.getMessage()) for own in logged]
