"""Random numbers as hashes of a key and a counter, so that a forest has no generator state to store."""

import numpy as np

from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.splitmix import mix_bits

# SplitMix64's increment: 2**64 divided by the golden ratio.
_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
# A float64 holds this many random bits exactly.
_MANTISSA_BITS = 53
_UINT32_MASK = 2**32 - 1


@jit_inline
def hash_counter(key: int, counter: int) -> int:
    """Return output number `counter` of the SplitMix64 sequence that `key` seeds, as a signed 64-bit integer."""
    state = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(_SPLITMIX_INCREMENT)
    return int(np.int64(mix_bits(state)))


@jit_inline
def draw_uniform(key: int, counter: int) -> float:
    """Return a uniform random number in [0, 1) that depends only on `key` and `counter`."""
    return (hash_counter(key, counter) & (2**_MANTISSA_BITS - 1)) * 2.0**-_MANTISSA_BITS


@jit_inline
def compute_sampling_rank(key: int, tree_index: int, point_number: int) -> int:
    """Return a point's random rank in one tree. The hash has 32 bits, so that LLVM vectorizes a loop over it.

    The multipliers are odd, which makes each step a bijection. Changing one changes every forest.
    """
    bits = (key + tree_index * 0x61C88647 + point_number * 0x2C1B3C6D) & _UINT32_MASK
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & _UINT32_MASK
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & _UINT32_MASK
    return bits ^ (bits >> 15)
