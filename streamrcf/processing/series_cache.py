"""A partition's detector, used as a cache of its store. The results do not depend on which series are loaded."""

import logging
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.detector import Detector
from streamrcf.detect.output.description import SeriesDescription
from streamrcf.detect.output.result import DetectionResult
from streamrcf.detect.persistence.chunks import CorruptHistoryError
from streamrcf.detect.persistence.restore import find_first_retained_time
from streamrcf.detect.rules import RuleSet
from streamrcf.points import Points
from streamrcf.processing.memory_budget import MemoryBudget, MemoryUsage
from streamrcf.processing.series_registry import SeriesRegistry
from streamrcf.records import AlertRecord
from streamrcf.state.store import SeriesHistory, StateStore
from streamrcf.time_units import MINUTE_MS

log = logging.getLogger(__name__)

# The number of univariate series that are loaded at a time, which bounds how far memory can exceed the budget.
_MAX_SERIES_PER_GROUP = 128
# The model of a multivariate series grows by about one univariate model for this many columns.
_COLUMNS_PER_SERIES_EQUIVALENT = 2
# Bounds the points of one detector call and the scores of one result, and so the memory of both.
MAX_SLICE_LENGTH = 16_384
# Above this utilization, a series that is not established is not kept, so that a flood of names displaces nothing.
_MAX_UTILIZATION_FOR_UNESTABLISHED = 0.5
# Above this utilization, series that have been idle for the timeout are evicted in favor of active ones.
_MAX_UTILIZATION_FOR_IDLE = 0.9
_IDLE_TIMEOUT_MS = 15 * MINUTE_MS


class SeriesCache:
    """Loads series from `store` as their points arrive, and evicts them to stay within `memory_budget`.

    Series report in turn, which is the worst case for LRU. So loaded series stay, and a series that does not fit is
    evicted again after its points.
    """

    def __init__(
        self, rule_set: RuleSet, registry: SeriesRegistry, store: StateStore, memory_budget: MemoryBudget
    ) -> None:
        self._detector = Detector(rule_set.settings, rule_set.rules, journal=True)
        self._registry = registry
        self._store = store
        self._memory_budget = memory_budget
        self._loaded_series_ids: dict[str, int] = {}
        self._reported_usage = MemoryUsage()
        self._has_logged_relearning = False
        self._loss_details: list[str] = []
        self._report_usage()

    def score_points(
        self, points: Points, expired_series_ids: Mapping[str, int]
    ) -> Iterator[tuple[NDArray[np.intp], DetectionResult]]:
        """Score `points` slice by slice as the iterator is consumed. Yield each result with its slice's rows.

        `expired_series_ids` has the ids of series that are no longer in the registry.
        """
        for group_rows in _group_rows_by_series(points):
            group = points if len(group_rows) == len(points) else points.take(group_rows)
            names = {series.name for series in group.series}
            missing_names = names.difference(self._loaded_series_ids)
            for name in missing_names:
                is_expired = name in expired_series_ids
                self._load_series(name, expired_series_ids[name] if is_expired else self._registry.get_series_id(name))
            for start in range(0, len(group), MAX_SLICE_LENGTH):
                slice_rows = group_rows[start : start + MAX_SLICE_LENGTH]
                for result in self._score_slice(group if len(slice_rows) == len(group) else points.take(slice_rows)):
                    yield slice_rows, result
            self._evict_over_budget(missing_names.difference(expired_series_ids), names - missing_names)

    def expire_series(self, name: str, series_id: int, wall_time_ms: int) -> list[AlertRecord]:
        """Delete a series from memory and from the store, and return the resolution of its open incident."""
        if name not in self._loaded_series_ids:
            self._load_series(name, series_id)
        self._store.delete_series(self._loaded_series_ids.pop(name))
        return self._detector.expire(name, wall_time_ms)

    def delete_series(self, name: str) -> None:
        """Delete the registered series `name` from memory and from the store. Its open incident is not resolved."""
        if self._loaded_series_ids.pop(name, None) is not None:
            self._detector.expire(name, 0)
        self._store.delete_series(self._registry.get_series_id(name))
        self._report_usage()

    def has_history(self, name: str) -> bool:
        """Return True if the registered series `name` has learned a point."""
        with self._borrow_series(name):
            return name in self._detector

    def read_history(self, name: str) -> SeriesHistory:
        """Return what is stored for the registered series `name` under the current settings, and evict it."""
        self._ensure_loaded(name)
        series_id = self._loaded_series_ids[name]
        self._evict_series(name)
        return self._store.read_history(series_id)

    def find_first_retained_time(self, name: str) -> int | None:
        """Return the time of the oldest point from which the registered series `name` can relearn."""
        return find_first_retained_time(*self.read_history(name))

    def continue_from_stored(self, name: str, live_history: SeriesHistory) -> None:
        """Teach the series `name` the later points and the open incident of `live_history`, and evict it."""
        self._ensure_loaded(name)
        self._detector.continue_from_stored(name, *live_history)
        self._evict_series(name)

    def describe_series(self, name: str) -> SeriesDescription | None:
        """Return the state of the registered series `name`, or None if it has learned no point."""
        with self._borrow_series(name):
            return self._detector.describe_series(name) if name in self._detector else None

    def pop_loss_details(self) -> list[str]:
        """Return a sentence for each series whose stored history has turned out to be corrupt since the last call."""
        details = self._loss_details
        self._loss_details = []
        return details

    def evict_all_series(self) -> None:
        """Move every loaded series to the store."""
        for name in list(self._loaded_series_ids):
            self._evict_series(name)

    def stage_changes(self) -> None:
        """Move what the loaded series have learned since the last call to the store."""
        for change in self._detector.drain():
            self._store.stage_change(self._loaded_series_ids[change.series], change)
        self._report_usage()

    def evict_idle_series(self, now_ms: int) -> None:
        """Evict the series that are idle at running time `now_ms`, if the budget is nearly used up."""
        if self._memory_budget.utilization > _MAX_UTILIZATION_FOR_IDLE:
            for name in self._registry.find_idle_series(now_ms, _IDLE_TIMEOUT_MS):
                if name in self._loaded_series_ids:
                    self._evict_series(name)

    def close(self) -> None:
        """Return this partition's share to the memory budget."""
        self._memory_budget.update_usage(self._reported_usage, MemoryUsage())
        self._reported_usage = MemoryUsage()

    def _score_slice(self, points: Points) -> Iterator[DetectionResult]:
        """Yield the results for `points`. There are several if aggregation fills gaps with more scores than fit one."""
        for result_index, result in enumerate(self._detector.iter_results(points, MAX_SLICE_LENGTH)):
            if result_index:
                # The detector's journal grows with every score, whereas the store discards what has left the window.
                self.stage_changes()
            yield result

    @contextmanager
    def _borrow_series(self, name: str) -> Iterator[None]:
        """Keep the registered series `name` in memory during the block, and afterwards only if it was before."""
        was_loaded = name in self._loaded_series_ids
        self._ensure_loaded(name)
        yield
        if not was_loaded:
            self._evict_series(name)

    def _ensure_loaded(self, name: str) -> None:
        if name not in self._loaded_series_ids:
            self._load_series(name, self._registry.get_series_id(name))

    def _load_series(self, name: str, series_id: int) -> None:
        self._loaded_series_ids[name] = series_id
        history = self._store.read_history(series_id)
        if not history.chunks:
            return
        self._memory_budget.record_load()
        try:
            has_relearned = self._detector.load(name, history.snapshot, history.chunks)
        except CorruptHistoryError as error:
            self._loss_details.append(f"series {name!r} starts again without its history: {error}")
            self._store.delete_series(series_id)
            if name in self._registry and self._registry.get_series_id(name) == series_id:
                self._loaded_series_ids[name] = self._registry.renew_series_id(name)
            return
        if has_relearned and not self._has_logged_relearning:
            self._has_logged_relearning = True
            log.info("The detector settings or the model version changed: series relearn from their stored history")

    def _evict_over_budget(self, just_loaded_names: Set[str], already_loaded_names: Set[str]) -> None:
        """Evict series of the group that has just been scored until the budget holds, the just loaded ones first."""
        self._report_usage()
        budget = self._memory_budget
        if budget.utilization <= _MAX_UTILIZATION_FOR_UNESTABLISHED:
            return
        for name in just_loaded_names:
            if budget.utilization > 1 or not self._registry.is_established(name):
                self._evict_series(name)
        # Loaded series grow as they learn.
        for name in already_loaded_names:
            if budget.utilization <= 1:
                break
            self._evict_series(name)

    def _evict_series(self, name: str) -> None:
        series_id = self._loaded_series_ids.pop(name)
        self._memory_budget.record_eviction()
        if change := self._detector.evict(name):
            self._store.stage_change(series_id, change)
        self._report_usage()

    def _report_usage(self) -> None:
        usage = MemoryUsage(len(self._registry), len(self._loaded_series_ids), self._detector.nbytes)
        self._memory_budget.update_usage(self._reported_usage, usage)
        self._reported_usage = usage


def _group_rows_by_series(points: Points) -> list[NDArray[np.intp]]:
    """Split the rows of `points` into groups whose series can be loaded together. Rows ascend within a group."""
    if len(points.series) <= _MAX_SERIES_PER_GROUP and len(points.values) == len(points):
        return [np.arange(len(points))]
    # All points of a name go into one group, whatever their columns.
    group_by_name: dict[str, int] = {}
    series_equivalents = 0
    for series in points.series:
        group_by_name.setdefault(series.name, series_equivalents // _MAX_SERIES_PER_GROUP)
        series_equivalents += 1 + len(series.columns) // _COLUMNS_PER_SERIES_EQUIVALENT
    group_indices = np.array([group_by_name[series.name] for series in points.series])[points.index]
    order = group_indices.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group_indices[order])) + 1)
