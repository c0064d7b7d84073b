"""The back end for NVIDIA's cards, through CuPy. Importing this module and starting a card take seconds."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import cublas, runtime

from gpkit.numerics.arrays import Array, Floats, Integers
from gpkit.numerics.card import Coding
from gpkit.runtime.budget import in_parallel, spans
from gpkit.runtime.costs import Capacity
from gpkit.runtime.errors import CardExhausted

STAGE_BYTES = 2**27  # Large transfers pass through so much pinned memory, which the card reads directly.
POOLED_BYTES = 1.5 * 2**30  # A larger array is not pooled, since a small one would split its block for good.
OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
CUDA_R_32I = 10  # CuPy has no name for it.
LANES = 128  # the lanes of a multiprocessor, in single precision
THREADS = 256
DECODE = """
extern "C" __global__ void decode(
    const PACKED* packed, long long width, const long long* places, const long long* group, long long animals,
    const double* values, const double* fill, const double* centre, long long markers,
    long long first, long long count, OUT* out, long long stride)
{
    const long long animal = (long long) blockIdx.x * blockDim.x + threadIdx.x;
    if (animal >= animals) return;
    const long long place = places[animal], of_group = group[animal] * markers;
    for (long long row = blockIdx.y; row < count; row += gridDim.y) {
        const long long marker = first + row;
        double value;
        if (sizeof(PACKED) == 1) {
            const int code = (int) packed[marker * width + (place >> 2)] >> 2 * (place & 3) & 3;
            value = code == 1 ? fill[of_group + marker] : values[3 * marker + (code ? 3 - code : 2)];
        } else {
            const double dosage = packed[marker * width + place];
            value = dosage == 3 ? fill[of_group + marker] : dosage;
        }
        out[row * stride + animal] = (OUT) (value - centre[of_group + marker]);
    }
}
"""
C_TYPES = {"uint8": "unsigned char", "int8": "signed char", "float32": "float", "float64": "double"}


@cache
def _decoder(packed: str, out: str) -> Any:
    return cupy.RawKernel(DECODE.replace("PACKED", C_TYPES[packed]).replace("OUT", C_TYPES[out]), "decode")


class Cuda:
    """The first card that CUDA_VISIBLE_DEVICES shows. `Card` describes the methods."""

    array_type = cupy.ndarray

    def __init__(self) -> None:
        """Start the card. Each library is tried once, so that a missing one shows now."""
        device = cupy.cuda.Device()
        self.cholesky(cupy.eye(2) @ cupy.eye(2))
        traits = device.attributes
        single = traits["MultiProcessorCount"] * LANES * 1e3 * traits["ClockRate"]
        ratio = traits["SingleToDoublePrecisionPerfRatio"]
        name = runtime.getDeviceProperties(device.id)["name"].decode()
        self.capacity = Capacity(name, device.mem_info[0], single / ratio)
        self._lock = threading.Lock()

    @contextmanager
    def session(self) -> Iterator[None]:
        pool = cupy.cuda.MemoryPool()

        def allocate(size: int) -> Any:
            if size < POOLED_BYTES:
                return pool.malloc(size)
            pool.free_all_blocks()
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

        try:
            with cupy.cuda.using_allocator(allocate):
                yield
        except (cupy.cuda.memory.OutOfMemoryError, runtime.CUDARuntimeError) as error:
            if getattr(error, "status", OUT_OF_MEMORY) != OUT_OF_MEMORY:
                raise
            raise CardExhausted(self.capacity.name) from None
        finally:
            pool.free_all_blocks()

    def zeros(self, shape: tuple[int, ...], kind: Any) -> Array:
        return cupy.zeros(shape, kind)

    def upload(self, array: Array) -> Array:
        if not _is_staged(array):
            return cupy.asarray(array)
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            return self.upload(array.T).T
        out = cupy.empty(array.shape, array.dtype)
        with self._lock:
            for rows, stage in self._stages(array):
                _copy(stage, array[rows])
                out[rows].set(stage)
                cupy.cuda.get_current_stream().synchronize()
        return out

    def download(self, array: Any) -> Array:
        if not _is_staged(array):
            return array.get()
        out = np.empty(array.shape, array.dtype)
        with self._lock:
            for rows, stage in self._stages(array):
                cupy.ascontiguousarray(array[rows]).get(out=stage)
                _copy(out[rows], stage)
        return out

    @cached_property
    def _stage(self) -> Array:
        return cupyx.empty_pinned(STAGE_BYTES, np.uint8)

    def _stages(self, array: Array) -> Iterator[tuple[slice, Array]]:
        """Bands of an array's rows, each with pinned room for it."""
        row_bytes = array.nbytes // len(array)
        for rows in spans(len(array), STAGE_BYTES // row_bytes):
            count = rows.stop - rows.start
            yield rows, self._stage[: count * row_bytes].view(array.dtype).reshape(count, *array.shape[1:])

    def cholesky(self, matrix: Floats) -> Floats:
        with cupyx.errstate(linalg="raise"):
            factor = cupy.linalg.cholesky(matrix)
        if not (factor.diagonal().get() > 0).all():
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        return factor

    def solve_lower(self, factor: Floats, right: Floats, transposed: bool) -> Floats:
        from cupyx.scipy.linalg import solve_triangular

        # The transpose is in cuBLAS's order, so the factor is not copied.
        return solve_triangular(factor.T, right, trans="N" if transposed else "T", lower=False)

    def eigen(self, matrix: Floats) -> tuple[Floats, Floats]:
        with cupyx.errstate(linalg="raise"):
            return cupy.linalg.eigh(matrix)

    def times_sparse(self, matrix: Floats, right: Any) -> Floats:
        import cupyx.scipy.sparse
        import scipy.sparse

        turned = scipy.sparse.csr_matrix(right.T, dtype=float, copy=True)
        if not turned.nnz:
            return cupy.zeros((len(matrix), right.shape[1]))
        turned.sum_duplicates()
        return (cupyx.scipy.sparse.csr_matrix(turned) @ matrix.astype(float, copy=False).T).T

    def decode(self, packed: Any, places: Any, group: Any, coding: Coding, first: int, out: Array) -> None:
        count, animals = out.shape
        if not out.size:
            return
        source = packed, np.int64(packed.shape[1]), places, group, np.int64(animals)
        target = np.int64(first), np.int64(count), out, np.int64(out.strides[0] // out.itemsize)
        _decoder(packed.dtype.name, out.dtype.name)(
            (-(-animals // THREADS), -(-count // 16) if count < 2**19 else 2**15),
            (THREADS,),
            (*source, *coding, np.int64(len(packed)), *target),
        )

    def count_products(self, left: Any, right: Any) -> Integers:
        out = cupy.empty((len(left), len(right)), np.int32)
        one, zero, length = np.ones(1, np.int32), np.zeros(1, np.int32), left.shape[1]
        cublas.gemmEx(  # cuBLAS sees the transposes, and so makes right @ left'.
            cupy.cuda.device.get_cublas_handle(),
            *(cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, len(right), len(left), length, one.ctypes.data),
            *(right.data.ptr, runtime.CUDA_R_8I, length),
            *(left.data.ptr, runtime.CUDA_R_8I, length, zero.ctypes.data),
            *(out.data.ptr, CUDA_R_32I, len(right), cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_GEMM_DEFAULT),
        )
        return out


def _is_staged(array: Array) -> bool:
    return bool(array.nbytes > STAGE_BYTES // 8 and array.nbytes // len(array) <= STAGE_BYTES)


def _copy(target: Array, source: Array) -> None:
    in_parallel(lambda rows: np.copyto(target[rows], source[rows]), spans(len(target), -(-len(target) // 16)))
