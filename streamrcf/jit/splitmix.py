"""The bit mixer of the SplitMix64 generator (Steele, Lea and Flood, 2014), for record ids and random cuts."""

from typing import TypeVar

import numpy as np

from streamrcf.jit.decorators import jit_inline

BitsT = TypeVar("BitsT", int, np.uint64)

UINT64_MASK = 2**64 - 1


@jit_inline
def mix_bits(bits: BitsT) -> BitsT:
    """Return a bijective hash of 64 unsigned `bits`: a Python int, or a uint64 in compiled code."""
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & UINT64_MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & UINT64_MASK
    return bits ^ (bits >> 31)
