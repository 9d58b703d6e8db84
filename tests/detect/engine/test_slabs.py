import weakref

import numpy as np

from streamrcf.detect.engine.slabs import MemoryBlock


def test_blocks_are_zeroed_aligned_and_disjoint():
    rng = np.random.default_rng(0)
    blocks = {}
    for _ in range(600):
        fill_byte = int(rng.integers(1, 60))
        block = MemoryBlock(int(rng.choice([640, 192_000, 1_024_000])))
        assert block.memory.ctypes.data % 64 == 0
        assert not block.memory.any()
        block.memory[:] = fill_byte
        blocks[fill_byte] = block
    assert all((block.memory == fill_byte).all() for fill_byte, block in blocks.items())


def test_slabs_are_freed_with_their_blocks():
    blocks = [MemoryBlock(1_000_000) for _ in range(64)]
    slabs = {id(block.memory.base): weakref.ref(block.memory.base) for block in blocks}
    del blocks
    assert len(slabs) == 4
    assert sum(slab() is not None for slab in slabs.values()) == 1
