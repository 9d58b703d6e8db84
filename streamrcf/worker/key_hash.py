"""The cached hash by which series names and other keys are partitioned, in the repartition and output topics."""

from functools import lru_cache

from streamrcf.processing.partitioning import compute_stable_hash

# About as many series as one process scores.
_CACHED_SERIES_COUNT = 1 << 17

get_key_hash = lru_cache(maxsize=_CACHED_SERIES_COUNT)(compute_stable_hash)
