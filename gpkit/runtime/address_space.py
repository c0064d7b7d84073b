"""Running under `ulimit -v` or `ulimit -d`, which count reserved memory as well as used memory.

Python survives a refused allocation, but OpenBLAS then hangs or exits, and LLVM aborts. So under such a limit
OpenBLAS gets all its buffers before the work, and a library is loaded only if there is room for it.
"""

import ctypes
import errno
import mmap
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

LIMITS = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}
START_BYTES = 280 * 2**20  # numpy and scipy take this much, with one buffer for the OpenBLAS of each.
BUFFER_BYTES = 32 * 2**20
SPARE_BYTES = 32 * 2**20  # A small library, a stored loop or a few threads fit into this much.
IMPORT_BYTES = {"numba": 200 * 2**20, "pandas": 80 * 2**20}
REFUSALS = re.compile("failed to map segment|cannot map zero-fill|Cannot allocate|can't start new thread")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
M_ARENA_MAX = -8  # The M_ numbers are mallopt's settings, from glibc's malloc.h.


class Limit(NamedTuple):
    size: int  # bytes
    name: str


def limit() -> Limit | None:
    """The lowest limit on this process's address space, if it has one."""
    limits = (Limit(resource.getrlimit(kind)[0], name) for name, kind in LIMITS.items())
    return min((found for found in limits if found.size != resource.RLIM_INFINITY), default=None)


def stack_bytes() -> int:
    """The address space that the stack of a new thread takes."""
    return max(resource.getrlimit(resource.RLIMIT_STACK)[0], 8 * 2**20)


def thread_bytes() -> int:
    """The address space for one more thread, in gpkit's pool and in both OpenBLAS copies, with buffers."""
    return 3 * stack_bytes() + 4 * BUFFER_BYTES


def has_room(size: int) -> bool:
    if limit():
        try:
            mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
        except OSError:
            return False
    return True


def require_room(size: int) -> None:
    if not has_room(size):
        raise MemoryError


def is_exhaustion(error: BaseException | None) -> bool:
    """Whether a lack of memory caused this error, or one that led to it."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    refused = bool(limit() and REFUSALS.search(str(error)))
    return refused or is_exhaustion(error.__cause__ or error.__context__)


class _ImportGuard:
    def find_spec(self, name: str, *place: object) -> None:
        require_room(IMPORT_BYTES.get(name, SPARE_BYTES))


@contextmanager
def guarded(threads: int) -> Iterator[None]:
    """Prepare a job for any limit on the address space. OPENBLAS_NUM_THREADS must be set by now."""
    if not limit():
        yield
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)  # glibc would reserve 64 MB for each thread.
    _reserve_blas_buffers(threads)
    sys.meta_path.insert(0, guard := _ImportGuard())
    try:
        yield
    finally:
        sys.meta_path.remove(guard)


def reuse_freed_memory() -> None:
    """Have glibc keep freed arrays of up to 32 MB, since fresh pages take longer than a pass over them."""
    if not limit() and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**26)


_reserved_threads = 0


def _reserve_blas_buffers(threads: int) -> None:
    """Make OpenBLAS allocate a buffer for each thread now. It keeps the buffers that it has had."""
    global _reserved_threads
    if threads <= _reserved_threads:
        return
    require_room(START_BYTES + (threads - 1) * thread_bytes())
    import_module("scipy.linalg")
    libraries = ThreadpoolController().select(internal_api="openblas")
    with libraries.limit(limits=threads):
        for library in (controller.dynlib for controller in libraries.lib_controllers):
            if hasattr(library, "blas_memory_alloc"):
                library.blas_memory_alloc.restype = ctypes.c_void_p
                for buffer in [library.blas_memory_alloc(0) for _ in range(threads)]:
                    library.blas_memory_free(ctypes.c_void_p(buffer))
    _reserved_threads = threads
