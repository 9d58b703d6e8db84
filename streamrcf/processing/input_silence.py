"""The alert for an input topic that stops receiving records."""

import msgspec

from streamrcf.detect.alerting.silence import MISSED_INTERVAL_COUNT, build_silence_alert
from streamrcf.detect.rules import RuleSet
from streamrcf.processing.input_progress import InputProgress
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.running_clock import MAX_TIME_MS
from streamrcf.records import AlertRecord
from streamrcf.series_names import format_series_name
from streamrcf.time_units import HOUR_MS, MINUTE_MS, format_duration

# Level "high": no series of a silent input is monitored.
_SEVERITY = 0.9
# The longest pause decays with a half-life of this many such pauses, so that a recurring one is never forgotten.
_HALF_LIFE_IN_PAUSES = 50
_MIN_HALF_LIFE_MS = HOUR_MS
# Until a topic has been active this often while live, its interval is unknown: it may receive infrequent batches.
_MIN_LIVE_ACTIVITY_COUNT = 5
_UNKNOWN_INTERVAL_TIMEOUT_MS = 15 * MINUTE_MS
# Fewer watermarks in one record do not indicate a backlog.
_MIN_BACKLOG_WATERMARK_COUNT = 3


class InputSilence(msgspec.Struct, forbid_unknown_fields=True):
    """Measures pauses in running time while the routers are caught up, so their downtime or lag is no silence."""

    last_active_ms: int | None = msgspec.field(default=None, name="last_active")
    last_active_wall_time_ms: int = msgspec.field(default=0, name="last_wall_ms")
    # The longest recent pause between records.
    max_pause_ms: int = msgspec.field(default=0, name="usual_ms")
    # A backlog arrives without pauses, so this one is measured between its event times.
    event_pause_ms: int = 0
    live_activity_count: int = msgspec.field(default=0, name="live_activities")
    # The wall time of the firing alert, while the incident is open.
    fired_wall_time_ms: int | None = msgspec.field(default=None, name="fired_ms")

    def check_record(
        self,
        record: RepartitionRecord,
        running_time_ms: int,
        progress: InputProgress,
        min_timeout_ms: int,
        rule_set: RuleSet,
    ) -> AlertRecord | None:
        """Account for `record`, written at `running_time_ms`, and return the alert that it fires or resolves."""
        timeout_ms = self._compute_timeout(min_timeout_ms)
        if record.is_active:
            resolution = self._resolve_incident(record)
            self._record_activity(record, running_time_ms, timeout_ms)
            self.live_activity_count += progress.is_live(running_time_ms)
            return resolution
        if self.fired_wall_time_ms is not None or self.last_active_ms is None:
            return None
        if progress.complete_time_ms - self.last_active_ms <= timeout_ms:
            return None
        name = _format_input_name(record.topic)
        if not rule_set.is_silence_enabled(name) or rule_set.is_in_maintenance(name, record.wall_time_ms):
            return None
        self.fired_wall_time_ms = record.wall_time_ms
        summary = f"No record in topic {record.topic} for {format_duration(timeout_ms)}"
        return build_silence_alert(name, self.last_active_wall_time_ms, record.wall_time_ms, _SEVERITY, summary)

    def _compute_timeout(self, min_timeout_ms: int) -> int:
        """Return the pause, in ms, after which the topic is silent."""
        pause_ms = max(self.max_pause_ms, self.event_pause_ms)
        if self.live_activity_count < _MIN_LIVE_ACTIVITY_COUNT:
            min_timeout_ms = max(min_timeout_ms, _UNKNOWN_INTERVAL_TIMEOUT_MS) if pause_ms else MAX_TIME_MS
        return max(min_timeout_ms, MISSED_INTERVAL_COUNT * pause_ms)

    def _resolve_incident(self, record: RepartitionRecord) -> AlertRecord | None:
        """Close the open incident, if there is one, and return its resolution."""
        if self.fired_wall_time_ms is None:
            return None
        started_ms = self.last_active_wall_time_ms
        resolved_ms = max(record.wall_time_ms, self.fired_wall_time_ms)
        self.fired_wall_time_ms = None
        summary = f"Records arrive again after {format_duration(resolved_ms - started_ms)}"
        name = _format_input_name(record.topic)
        return build_silence_alert(name, started_ms, resolved_ms, _SEVERITY, summary, "recovered")

    def _record_activity(self, record: RepartitionRecord, running_time_ms: int, timeout_ms: int) -> None:
        """Learn the pause before `record`. It counts up to `timeout_ms`, so one outage does not hide the next."""
        pause_ms = 0 if self.last_active_ms is None else max(running_time_ms - self.last_active_ms, 0)
        half_life_ms = max(_MIN_HALF_LIFE_MS, _HALF_LIFE_IN_PAUSES * self.max_pause_ms)
        decayed_pause_ms = int(self.max_pause_ms * 0.5 ** (pause_ms / half_life_ms))
        self.max_pause_ms = max(min(pause_ms, timeout_ms), decayed_pause_ms)
        watermarks_ms = record.watermarks_ms
        is_backlog = len(watermarks_ms) >= _MIN_BACKLOG_WATERMARK_COUNT
        self.event_pause_ms = watermarks_ms[-1] - watermarks_ms[-2] if is_backlog else 0
        self.last_active_ms = running_time_ms
        self.last_active_wall_time_ms = record.wall_time_ms


def _format_input_name(topic: str) -> str:
    """Return the series name under which alerts and rules refer to an input topic."""
    return format_series_name("input", {"topic": topic})
