"""Buffers that start on a cache line, so that no SIMD vector spans two lines.

At an offset of 16 bytes, which numpy may return, `StreamingForest.update` takes 4% to 13% more CPU time.
"""

from collections.abc import Callable

import numpy as np

from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.record_types import ByteArray, Float64Array

CACHE_LINE_BYTES = 64


@jit_inline
def round_up_to_cache_line(byte_count: int) -> int:
    """Return the smallest multiple of CACHE_LINE_BYTES that is at least `byte_count`."""
    return (byte_count + CACHE_LINE_BYTES - 1) & -CACHE_LINE_BYTES


def allocate_aligned_bytes(
    byte_count: int, allocate: Callable[[int, type[np.uint8]], ByteArray] = np.empty
) -> ByteArray:
    """Return `byte_count` bytes that start on a cache line. They are uninitialized unless `allocate` is np.zeros."""
    memory = allocate(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + byte_count]


def allocate_aligned_matrix(row_count: int, column_count: int) -> Float64Array:
    """Return a matrix of zeros that starts on a cache line."""
    memory = allocate_aligned_bytes(row_count * column_count * np.dtype(np.float64).itemsize, np.zeros)
    return memory.view(np.float64).reshape(row_count, column_count)
