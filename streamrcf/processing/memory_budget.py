"""The memory budget, which decides how many series keep their models in memory between batches."""

from typing import NamedTuple

_MIB = 1 << 20
# The interpreter and its libraries, RocksDB, and the buffers for fetched, reordered and unsent records.
OVERHEAD_BYTES = 640 * _MIB
# What every series takes, loaded or not: its name, its rows in the tables, and its points since the last checkpoint.
SERIES_OVERHEAD_BYTES = 1536
# What a member of a derived series takes: its name, its row, its waiting samples, and its entries in the caches.
MEMBER_BYTES = 640
# Models get this much even if the overhead exceeds the budget, so that scoring continues.
MIN_MODEL_BYTES = 16 * _MIB


class MemoryUsage(NamedTuple):
    """What one partition holds."""

    series_count: int = 0
    loaded_series_count: int = 0
    model_bytes: int = 0


class MemoryBudget:
    """The totals over all partitions of one process, which may use `budget_bytes`."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.series_count = 0
        self.member_count = 0
        self.loaded_series_count = 0
        self.model_bytes = 0
        # The number of series that were loaded from the store, and that were evicted because the budget was exceeded.
        self.load_count = 0
        self.eviction_count = 0

    @property
    def utilization(self) -> float:
        """The share in use of the memory that is available for models; above 1 when the budget is exceeded."""
        return self.model_bytes / max(self.budget_bytes - self._overhead_bytes, MIN_MODEL_BYTES)

    @property
    def required_bytes(self) -> int:
        """The estimated budget at which every series would stay loaded."""
        return self._overhead_bytes + self.model_bytes * self.series_count // max(self.loaded_series_count, 1)

    @property
    def _overhead_bytes(self) -> int:
        return OVERHEAD_BYTES + self.series_count * SERIES_OVERHEAD_BYTES + self.member_count * MEMBER_BYTES

    def update_usage(self, previous: MemoryUsage, current: MemoryUsage) -> None:
        """Replace one partition's `previous` usage with its `current` usage in the totals."""
        self.series_count += current.series_count - previous.series_count
        self.loaded_series_count += current.loaded_series_count - previous.loaded_series_count
        self.model_bytes += current.model_bytes - previous.model_bytes

    def update_member_count(self, previous_count: int, current_count: int) -> None:
        """Replace one partition's `previous_count` of members with its `current_count` in the total."""
        self.member_count += current_count - previous_count

    def record_load(self) -> None:
        self.load_count += 1

    def record_eviction(self) -> None:
        """Count an eviction, unless it is a precaution while the budget is not exceeded."""
        self.eviction_count += self.utilization > 1
