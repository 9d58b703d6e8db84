"""The readiness of the worker, its gauges, and its log messages about its own state."""

import logging
import math
from typing import NamedTuple

from rich.filesize import decimal

from streamrcf.log_throttling import LogThrottle
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.worker.clock import Clock
from streamrcf.worker.monitoring import metrics

log = logging.getLogger(__name__)

# Much shorter than a scrape interval, and long enough that summing the lag of every partition costs nothing.
_METRICS_INTERVAL_S = 0.5
_MEMORY_WARNING_INTERVAL_S = 60
# Longer than any batch takes to score. The Kafka clients report a stalled request much sooner.
_STALL_TIMEOUT_S = 60
# Series grow as they learn, so the recommended budget has some headroom.
_BUDGET_HEADROOM_FACTOR = 1.05


class WorkerLag(NamedTuple):
    """The records that wait in each stage, and the total delay."""

    input_records: int
    repartition_records: int
    duration_s: float


class WorkerStatus:
    """The poll loop reports to it, and /readyz reads `is_ready`."""

    def __init__(self, memory_budget: MemoryBudget, clock: Clock) -> None:
        self._memory_budget = memory_budget
        self._clock = clock
        self._memory_warning_throttle = LogThrottle(_MEMORY_WARNING_INTERVAL_S, clock.get_monotonic_s)
        self._is_processing = False
        self._partition_count = 0
        self._assignment_time_s = clock.get_monotonic_s()
        self._last_update_s = -math.inf
        self._reported_load_count = 0
        self._reported_eviction_count = 0
        metrics.memory_budget_bytes.set(memory_budget.budget_bytes)

    def is_ready(self) -> bool:
        """Return True if every assigned partition is being processed and the poll loop is not stalled."""
        return self._is_processing and self._clock.get_monotonic_s() - self._last_update_s < _STALL_TIMEOUT_S

    def record_assignment(self, partition_count: int) -> None:
        """Note that the restore of `partition_count` repartition partitions begins."""
        self._assignment_time_s = self._clock.get_monotonic_s()
        self._partition_count = partition_count
        metrics.partition_count.set(partition_count)

    def record_interruption(self) -> None:
        """Report the worker as not ready until the next `update_metrics`."""
        self._is_processing = False

    def should_update_metrics(self, *, is_processing: bool) -> bool:
        """Return True if the readiness has changed to `is_processing`, or if the gauges are due."""
        is_due = self._clock.get_monotonic_s() - self._last_update_s >= _METRICS_INTERVAL_S
        return is_due or is_processing != self._is_processing

    def update_metrics(self, lag: WorkerLag, *, is_processing: bool) -> None:
        """Set the gauges. `is_processing` is False while a partition is being restored or opened."""
        memory_budget = self._memory_budget
        self._last_update_s = self._clock.get_monotonic_s()
        if is_processing and not self._is_processing:
            log.info(
                "Scoring %d partitions after %.1f s, from checkpoints of %d series and the points since",
                self._partition_count,
                self._last_update_s - self._assignment_time_s,
                memory_budget.series_count,
            )
        self._is_processing = is_processing
        metrics.lag_records.labels("input").set(lag.input_records)
        metrics.lag_records.labels("points").set(lag.repartition_records)
        metrics.lag_seconds.set(lag.duration_s)
        metrics.series_count.set(memory_budget.series_count)
        metrics.member_count.set(memory_budget.member_count)
        metrics.loaded_series_count.set(memory_budget.loaded_series_count)
        metrics.memory_required_bytes.set(memory_budget.required_bytes)
        metrics.series_loads.inc(memory_budget.load_count - self._reported_load_count)
        self._reported_load_count = memory_budget.load_count
        self._warn_of_evictions()

    def _warn_of_evictions(self) -> None:
        memory_budget = self._memory_budget
        if memory_budget.eviction_count > self._reported_eviction_count and self._memory_warning_throttle.should_log():
            self._reported_eviction_count = memory_budget.eviction_count
            log.warning(
                "Memory holds %d of %d series; the others are loaded for each batch, which adds lag. "
                "A budget of %s for this process would hold all (worker.memory)",
                memory_budget.loaded_series_count,
                memory_budget.series_count,
                decimal(int(memory_budget.required_bytes * _BUDGET_HEADROOM_FACTOR)),
            )
