"""The hash that assigns series to partitions."""

import zlib

# 2**64 divided by the golden ratio, the multiplier of Fibonacci hashing.
_FIBONACCI_MULTIPLIER = 0x9E3779B97F4A7C15
_HASH_BITS = 32


def compute_stable_hash(name: str) -> int:
    """Return a 32-bit hash of `name`. It selects the partition of a series, so it is part of the stored format."""
    # A CRC is linear, so without the multiplication numbered names would fall into a few partitions.
    product = zlib.crc32(name.encode(errors="surrogatepass")) * _FIBONACCI_MULTIPLIER
    return (product >> _HASH_BITS) & ((1 << _HASH_BITS) - 1)
