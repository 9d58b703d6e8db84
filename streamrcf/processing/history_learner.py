"""Learns backfilled history in a second model of each series, which then replaces the live one.

The live model goes on scoring meanwhile. An unfinished backfill therefore changes no output.
"""

from collections.abc import Iterator

import numpy as np

from streamrcf.points import MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS
from streamrcf.processing.backfill_state import BackfillState, SeriesBackfill
from streamrcf.processing.payloads import HistoryCommit, HistoryPoints
from streamrcf.processing.series_cache import SeriesCache
from streamrcf.processing.series_registry import NO_ROW, SeriesRegistry
from streamrcf.time_units import HOUR_MS

# A backfill with no record for this running time was interrupted, and its models are deleted.
_ABANDON_TIMEOUT_MS = 6 * HOUR_MS


class HistoryLearner:
    """Updates `state` in place. `history_cache` has its series, and `live_cache` those of `live_registry`.

    Each registry has room for `capacity`. The methods that yield do their work as the iterator is consumed, and yield
    the number of history points that a step has learned.
    """

    def __init__(
        self,
        state: BackfillState,
        history_cache: SeriesCache,
        live_registry: SeriesRegistry,
        live_cache: SeriesCache,
        capacity: int,
    ) -> None:
        self._state = state
        self._history_cache = history_cache
        self._live_registry = live_registry
        self._live_cache = live_cache
        self._capacity = capacity

    def learn_points(self, history: HistoryPoints, now_ms: int) -> Iterator[int]:
        """Learn `history`, which arrives at running time `now_ms`. Its scores, alerts and rejections are discarded."""
        self._state.last_record_ms = now_ms
        points = history.points
        first_times_ms = np.full(len(points.series), MAX_TIMESTAMP_MS)
        np.minimum.at(first_times_ms, points.index, points.time_ms)
        first_time_by_name: dict[str, int] = {}
        for series, time_ms in zip(points.series, first_times_ms.tolist(), strict=True):
            first_time_by_name[series.name] = min(time_ms, first_time_by_name.get(series.name, time_ms))
        self._start_backfills(history.backfill_id, first_time_by_name)
        end_times_ms = np.array([self._get_end_time(series.name, history.backfill_id) for series in points.series])
        if len(rows := np.flatnonzero(points.time_ms < end_times_ms[points.index])):
            for _, result in self._history_cache.score_points(points.take(rows), {}):
                yield len(result.scores)

    def commit_series(self, commit: HistoryCommit, now_ms: int) -> Iterator[int]:
        """Make the history model of each series of `commit` its live model, at running time `now_ms`."""
        self._state.last_record_ms = now_ms
        backfills = self._state.backfill_by_series
        names = [
            name
            for name in dict.fromkeys(commit.series_names)
            if name in backfills and backfills[name].backfill_id == commit.backfill_id
        ]
        for name in names:
            self._replace_live_series(name, now_ms)
            yield 0
        self._remove_backfills(names)

    def remove_abandoned_backfills(self, now_ms: int) -> None:
        """Delete the history models if no history record has arrived for long before running time `now_ms`."""
        if self._state.backfill_by_series and now_ms - self._state.last_record_ms > _ABANDON_TIMEOUT_MS:
            self._discard_backfills(list(self._state.backfill_by_series))

    def _start_backfills(self, backfill_id: int, first_time_by_name: dict[str, int]) -> None:
        """Start a history model for each series that has none from this or a later backfill, while capacity lasts."""
        backfills = self._state.backfill_by_series
        known_names = [name for name in first_time_by_name if name in backfills]
        self._discard_backfills([name for name in known_names if backfills[name].backfill_id < backfill_id])
        if new_names := [name for name in first_time_by_name if name not in backfills]:
            rows = self._state.registry.register_series(new_names, self._capacity)
            for name, row in zip(new_names, rows.tolist(), strict=True):
                if row != NO_ROW:
                    backfills[name] = SeriesBackfill(backfill_id, first_time_by_name[name])

    def _get_end_time(self, name: str, backfill_id: int) -> int:
        """Return the time before which the points of backfill `backfill_id` are learned for the series `name`."""
        backfill = self._state.backfill_by_series.get(name)
        if backfill is None or backfill.backfill_id != backfill_id:
            return MIN_TIMESTAMP_MS
        if backfill.end_time_ms is None:
            first_live_ms = self._live_registry.get_first_event_time(name)
            if first_live_ms is None:
                return MAX_TIMESTAMP_MS
            if backfill.first_time_ms >= first_live_ms:
                # The series has learned this whole period, and would lose what it learned before it.
                backfill.end_time_ms = MIN_TIMESTAMP_MS
            else:
                first_retained_ms = self._live_cache.find_first_retained_time(name)
                backfill.end_time_ms = max(first_live_ms, first_retained_ms or first_live_ms)
        return backfill.end_time_ms

    def _replace_live_series(self, name: str, now_ms: int) -> None:
        live_registry = self._live_registry
        if has_history := self._history_cache.has_history(name):
            live_registry.register_series([name], self._capacity)
        if not has_history or name not in live_registry:
            self._history_cache.delete_series(name)
            return
        self._history_cache.continue_from_stored(name, self._live_cache.read_history(name))
        self._live_cache.delete_series(name)
        live_registry.adopt_backfilled_series(name, self._state.registry.get_series_id(name), now_ms)

    def _discard_backfills(self, names: list[str]) -> None:
        for name in names:
            self._history_cache.delete_series(name)
        self._remove_backfills(names)

    def _remove_backfills(self, names: list[str]) -> None:
        if names:
            self._state.registry.remove_series(names)
        for name in names:
            del self._state.backfill_by_series[name]
