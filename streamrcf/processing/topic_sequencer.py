"""Decides when the points of one input topic are released for scoring, and when its series are silent."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.config.detector import SilenceSettings
from streamrcf.detect.alerting.silence import SilenceMonitor
from streamrcf.detect.alerting.silence_kernel import FIRING, SeriesSilence
from streamrcf.detect.rules import RuleSet
from streamrcf.points import Points
from streamrcf.processing.disorder import Predecessors
from streamrcf.processing.manifest import InputTopicState, PendingWatermark
from streamrcf.processing.reorder_buffer import RELEASE_IMMEDIATELY
from streamrcf.processing.repartition_record import RepartitionRecord, SourceStatus
from streamrcf.processing.sourced_points import SourcedPoints
from streamrcf.processing.watermarks import downsample_timestamps
from streamrcf.records import AlertRecord
from streamrcf.time_units import MINUTE_MS, SECOND_MS, to_milliseconds

# The batches of one producer reach different input partitions up to this far apart.
_PRODUCER_SKEW_MS = 500
# Only a point this close to the wall time is released by its cadence; an older one is part of a backlog.
_MAX_RECENT_AGE_MS = 2 * MINUTE_MS
# In a topic that is not live, a keyed series skips the reorder buffer after this many records from one source.
_MIN_SAME_SOURCE_COUNT = 10
_UNREACHABLE_COUNT = np.iinfo(np.int64).max
# A source that has had lag for longer than this has a backlog, not a burst, and all its points are reordered.
_MAX_BURST_MS = 10 * SECOND_MS
# Bounds the watermarks that a backlog accumulates. Each second of reorder wait allows as many again.
_MAX_PENDING_WATERMARKS = 64
# A reorder wait keeps many points in the buffer, so the buffer is then sorted at most this often.
_RELEASE_INTERVAL_MS = SECOND_MS


class ReleasedPoints(NamedTuple):
    """Points that are ready to be scored, and the silence alerts that they resolve."""

    batch: SourcedPoints
    alerts: list[AlertRecord]


class TopicSequencer:
    """Operates on the `state` of one input topic. Times are running times, unless their names say otherwise."""

    def __init__(self, state: InputTopicState, silence_settings: SilenceSettings, rule_set: RuleSet) -> None:
        self._state = state
        self._rule_set = rule_set
        self._min_silence_ms = to_milliseconds(silence_settings.after)
        self._silence_monitor = SilenceMonitor(silence_settings, rule_set, state.series_silence)
        self._previous_caught_up_times_ms: list[int] = []

    def update_progress(self, record: RepartitionRecord, arrival_time_ms: int) -> None:
        """Apply the source statuses of `record`. Call this first for each record."""
        self._previous_caught_up_times_ms = self._state.progress.get_caught_up_times(record)
        self._state.progress.apply_statuses(record, arrival_time_ms)
        self._state.disorder.advance_window(arrival_time_ms)

    def measure_disorder(
        self, source_indices: NDArray[np.int32], predecessors: Predecessors, tolerance_ms: int
    ) -> None:
        """Record the lateness above `tolerance_ms` of the current record's points, which have `source_indices`.

        The order in which routers fetch partitions is no disorder of the topic. So a point counts only if it has the
        same source as its predecessor, or if it was produced after its predecessor had arrived.
        """
        produced_after_ms = np.array(self._previous_caught_up_times_ms)[source_indices]
        is_produced_later = produced_after_ms > predecessors.arrival_times_ms + _PRODUCER_SKEW_MS
        lateness_ms = predecessors.lateness_ms[predecessors.is_same_source | is_produced_later]
        self._state.disorder.record_lateness(lateness_ms, tolerance_ms)

    def add_points(
        self,
        record: RepartitionRecord,
        batch: SourcedPoints,
        same_source_counts: NDArray[np.int64],
        arrival_time_ms: int,
        now_ms: int,
    ) -> ReleasedPoints | None:
        """Release or buffer `batch`, which has the points of `record` with the manifest's source indices."""
        assert record.sourced_points is not None
        assert record.source_times_ms is not None
        state = self._state
        self._silence_monitor.record_arrivals(batch.points, record.source_times_ms)
        is_live = state.progress.is_live(arrival_time_ms)
        required_counts = np.array(
            [self._get_required_count(status, arrival_time_ms, is_live) for status in record.source_statuses]
        )
        is_in_order = same_source_counts >= required_counts[record.sourced_points.source_indices]
        if not state.reorder_buffer.point_count and is_in_order.all():
            return self._observe_points(batch)
        state.reorder_buffer.buffer_points(batch, np.where(is_in_order, RELEASE_IMMEDIATELY, arrival_time_ms))
        if is_live and not state.disorder.reorder_wait_ms:
            return self._release_points(record.wall_time_ms, now_ms)
        return None

    def release_due_points(self, wall_time_ms: int, now_ms: int) -> ReleasedPoints | None:
        """Release the buffered points that need not wait any longer at `now_ms`."""
        state = self._state
        reorder_buffer = state.reorder_buffer
        if not reorder_buffer.point_count:
            return None
        is_due = reorder_buffer.has_due_points(self.get_release_time(now_ms))
        if state.disorder.reorder_wait_ms:
            # Live points can be due by their cadence, which only sorting the buffer shows.
            is_interval_over = now_ms - state.last_release_ms >= _RELEASE_INTERVAL_MS
            is_due = reorder_buffer.is_over_limit or (is_interval_over and (is_due or state.progress.is_live(now_ms)))
        return self._release_points(wall_time_ms, now_ms) if is_due else None

    def advance_watermarks(self, record: RepartitionRecord, arrival_time_ms: int) -> list[AlertRecord]:
        """Queue the watermarks of `record`, apply those that no point precedes, and return the silence alerts."""
        state = self._state
        wait_ms = state.disorder.reorder_wait_ms
        pending = state.pending_watermarks
        if not pending and not record.watermarks_ms:
            return []
        pending += [PendingWatermark(arrival_time_ms, event_time_ms) for event_time_ms in record.watermarks_ms]
        if len(pending) > _MAX_PENDING_WATERMARKS * (1 + wait_ms // SECOND_MS):
            event_times_ms = downsample_timestamps([watermark.event_time_ms for watermark in pending])
            pending[:] = [PendingWatermark(arrival_time_ms, event_time_ms) for event_time_ms in event_times_ms]
        complete_time_ms = state.progress.complete_time_ms - _PRODUCER_SKEW_MS - wait_ms
        max_arrival_ms = min(complete_time_ms, state.reorder_buffer.min_arrival_time_ms - 1)
        ready_ms = sorted(event_time_ms for arrival_ms, event_time_ms in pending if arrival_ms <= max_arrival_ms)
        if not ready_ms:
            return []
        pending[:] = [watermark for watermark in pending if watermark.arrival_time_ms > max_arrival_ms]
        return self._silence_monitor.advance_watermark(ready_ms)

    def check_input_silence(self, record: RepartitionRecord, arrival_time_ms: int) -> AlertRecord | None:
        """Return the alert for the whole topic that `record` fires or resolves."""
        state = self._state
        return state.input_silence.check_record(
            record, arrival_time_ms, state.progress, self._min_silence_ms, self._rule_set
        )

    def observe_heartbeats(self, heartbeats: Points) -> list[AlertRecord]:
        """Record that the members of some derived series have reported, and return the silences that this resolves."""
        return self._silence_monitor.observe_points(heartbeats)

    def remove_series(self, names: Collection[str]) -> list[AlertRecord]:
        """Stop monitoring the series `names`, and return the resolutions of their open silence incidents."""
        return self._silence_monitor.remove_series(names)

    def is_silent(self, name: str) -> bool:
        """Return True if the series `name` has an open silence incident in this topic."""
        table = self._state.series_silence.table
        row = table.row_by_name.get(name)
        return row is not None and bool(table.all_rows[row].view(SeriesSilence.dtype)["phase"][0] == FIRING)

    def _get_required_count(self, status: SourceStatus, arrival_time_ms: int, is_live: bool) -> int:
        """Return the same-source count from which a series of this source is taken to be in order.

        Keys can be random, so a new series is taken to stay in its source only while the topic is live.
        """
        lag_ms = arrival_time_ms - self._state.progress.caught_up_times_ms[status.partition]
        if not status.is_keyed or lag_ms > _MAX_BURST_MS or self._state.disorder.reorder_wait_ms:
            return _UNREACHABLE_COUNT
        return 0 if is_live and status.caught_up_age_ms is not None else _MIN_SAME_SOURCE_COUNT

    def get_release_time(self, now_ms: int) -> int:
        """Return the latest arrival time of a point whose predecessors have all arrived by `now_ms`."""
        return self._state.progress.get_release_time(now_ms) - _PRODUCER_SKEW_MS - self._state.disorder.reorder_wait_ms

    def _release_points(self, wall_time_ms: int, now_ms: int) -> ReleasedPoints | None:
        state = self._state
        state.last_release_ms = now_ms
        min_recent_ms = wall_time_ms - _MAX_RECENT_AGE_MS - state.disorder.reorder_wait_ms
        get_cadence = self._silence_monitor.get_cadence
        batch = state.reorder_buffer.release_points(self.get_release_time(now_ms), get_cadence, min_recent_ms)
        return self._observe_points(batch) if batch else None

    def _observe_points(self, batch: SourcedPoints) -> ReleasedPoints:
        return ReleasedPoints(batch, self._silence_monitor.observe_points(batch.points))
