"""An allocator that cuts the buffers of series from large slabs.

numpy asks the operating system to back a large array with huge pages. With small pages, a series that is not in the
CPU cache spends much of its time on address translation.
"""

import threading
from collections import defaultdict
from weakref import WeakValueDictionary

from streamrcf.jit.alignment import allocate_aligned_bytes

# Several huge pages of 2 MiB, and above the 4 MiB from which numpy requests them.
_SLAB_BYTES = 16 << 20
# Smaller blocks belong to series with no forest yet, and a larger one spans a huge page by itself.
_POOLED_BLOCK_SIZES = range(64 << 10, 2 << 20)


class _Slab:
    """The memory for blocks of one size."""

    def __init__(self, block_bytes: int) -> None:
        self.memory = allocate_aligned_bytes(_SLAB_BYTES)
        self.free_offsets = list(range(0, _SLAB_BYTES - block_bytes + 1, block_bytes))[::-1]


class _SlabPool:
    """The slabs of the process. A slab lives as long as one of its blocks does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slabs_by_block_size: dict[int, WeakValueDictionary[int, _Slab]] = defaultdict(WeakValueDictionary)
        # Kept alive, or a block that is repeatedly allocated and freed would allocate a slab each time.
        self._newest_slab: _Slab | None = None

    def allocate_block(self, block_bytes: int) -> tuple[_Slab, int]:
        """Return a slab, and the byte offset in it of a free block of `block_bytes`."""
        with self._lock:
            slabs = self._slabs_by_block_size[block_bytes]
            slab = next((slab for slab in slabs.values() if slab.free_offsets), None)
            if slab is None:
                slab = self._newest_slab = _Slab(block_bytes)
                slabs[id(slab)] = slab
            return slab, slab.free_offsets.pop()


_POOL = _SlabPool()


class MemoryBlock:
    """Zeroed bytes that start on a cache line. `memory` is valid only while the block is referenced."""

    __slots__ = ("_byte_offset", "_slab", "memory")

    def __init__(self, byte_count: int) -> None:
        self._slab: _Slab | None = None
        if byte_count in _POOLED_BLOCK_SIZES:
            self._slab, self._byte_offset = _POOL.allocate_block(byte_count)
            self.memory = self._slab.memory[self._byte_offset : self._byte_offset + byte_count]
        else:
            self.memory = allocate_aligned_bytes(byte_count)
        self.memory[:] = 0

    def __del__(self) -> None:
        if self._slab:
            self._slab.free_offsets.append(self._byte_offset)
