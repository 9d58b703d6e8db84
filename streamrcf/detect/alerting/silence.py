"""Alerts for a regular series that stops while the rest of its input continues.

The clock is the input's watermark, in event time, so no series becomes silent because its reader was down or behind.
A silence is first pending, and fires only after the watermark has advanced further: when a whole input resumes after a
pause, the watermark jumps, and each series has that long to report again.
"""

from collections.abc import Collection

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.config.detector import SilenceSettings
from streamrcf.detect.alerting import silence_kernel
from streamrcf.detect.alerting.silence_kernel import MISSED_INTERVAL_COUNT as MISSED_INTERVAL_COUNT
from streamrcf.detect.alerting.silence_kernel import NEVER_MS, InputClock, SeriesSilence, SilenceContext, SilenceEvent
from streamrcf.detect.rules import RuleSet
from streamrcf.detect.series_table import SeriesTable
from streamrcf.detect.structs import StopReason, view_record
from streamrcf.points import Points
from streamrcf.records import AlertRecord, EventTime, ResolutionReason, build_alert_record
from streamrcf.time_units import format_duration, to_milliseconds

# The level "low": series often stop for harmless reasons, such as a scale-down.
_SERIES_SILENCE_SEVERITY = 0.2
_TABLE_COLUMN_COUNT = len(SeriesSilence.dtype.names or ())


class SilenceState(msgspec.Struct, forbid_unknown_fields=True):
    """The stored state of a `SilenceMonitor`: int64 arrays in the layouts of `SeriesSilence` and `InputClock`."""

    table: SeriesTable = msgspec.field(default_factory=lambda: SeriesTable.create_empty(_TABLE_COLUMN_COUNT))
    clock: np.ndarray = msgspec.field(default_factory=lambda: np.array([-NEVER_MS, NEVER_MS], np.int64))


class SilenceMonitor:
    """Detects silent series in one input. It updates `state` in place."""

    def __init__(self, settings: SilenceSettings, rule_set: RuleSet, state: SilenceState | None = None) -> None:
        state = state or SilenceState()
        self._rule_set = rule_set
        self._table = state.table
        self._clocks = state.clock.view(InputClock.dtype)
        self._clock = view_record(self._clocks, 0, InputClock)
        self._contexts = np.zeros(1, SilenceContext.dtype)
        self._context = view_record(self._contexts, 0, SilenceContext)
        self._context.min_timeout_ms = to_milliseconds(settings.after)
        self._context.expire_after_ms = to_milliseconds(settings.expire_after)

    def process_points(self, points: Points) -> list[AlertRecord]:
        """Process the next `points` of a whole input in time order. Each point also advances the watermark."""
        return self._run_kernel(self._get_rows(points)[points.index], points.time_ms, are_points_watermarks=True)

    def observe_points(self, points: Points) -> list[AlertRecord]:
        """Process the next `points` of a part of an input, each series in time order. The watermark does not move."""
        return self._run_kernel(self._get_rows(points)[points.index], points.time_ms, are_points_watermarks=False)

    def advance_watermark(self, watermarks_ms: Collection[int]) -> list[AlertRecord]:
        """Advance through the ascending `watermarks_ms`. All points up to them must have been observed."""
        rows = np.full(len(watermarks_ms), silence_kernel.WATERMARK_ROW)
        return self._run_kernel(rows, np.fromiter(watermarks_ms, np.int64), are_points_watermarks=False)

    def record_arrivals(self, points: Points, arrival_watermarks_ms: NDArray[np.int64]) -> None:
        """Record the input's watermark at the arrival of each element of `points.series`."""
        rows = self._get_rows(points)
        last_arrivals_ms = self._get_series_records()["last_arrival_ms"]
        last_arrivals_ms[rows] = np.maximum(last_arrivals_ms[rows], arrival_watermarks_ms)

    def get_cadence(self, points: Points) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the last time and the interval of each element of `points.series`. An irregular one has interval 0."""
        rows = self._get_rows(points)
        records = self._get_series_records()
        is_regular = records["regularity"][rows] >= silence_kernel.MIN_REGULARITY
        return records["last_point_ms"][rows], records["interval_ms"][rows] * is_regular

    def remove_series(self, names: Collection[str]) -> list[AlertRecord]:
        """Remove the series `names`, and return the resolutions of their firing silences."""
        alerts = []
        records = self._get_series_records()
        for name in names:
            row = self._table.row_by_name.get(name)
            if row is not None and (series := view_record(records, row, SeriesSilence)).phase == silence_kernel.FIRING:
                time_ms = self._clock.watermark_ms
                alerts.append(self._build_resolution(name, series, time_ms, "expired"))
        self._table.remove_series(names)
        return alerts

    def _get_rows(self, points: Points) -> NDArray[np.int64]:
        """Return the table row of each element of `points.series`, after adding the new ones."""
        return self._table.get_row_indices([series.name for series in points.series])

    def _get_series_records(self) -> NDArray[np.void]:
        """Return the table as `SeriesSilence` records, by reference. Adding a series invalidates the result."""
        return self._table.used_rows.reshape(-1).view(SeriesSilence.dtype)

    def _run_kernel(
        self, rows: NDArray[np.int64], times_ms: NDArray[np.int64], are_points_watermarks: bool
    ) -> list[AlertRecord]:
        records = self._get_series_records()
        events = np.empty(len(records) + 1, SilenceEvent.dtype)
        times_ms = np.require(times_ms, requirements=["C", "W"])
        alerts: list[AlertRecord] = []
        index = 0
        while True:
            index, reason = silence_kernel.update_silences(
                index, rows, times_ms, are_points_watermarks, records, self._clocks, self._contexts, events
            )
            if reason is StopReason.DONE:
                return alerts
            for event_index in range(self._context.event_count):
                event = view_record(events, event_index, SilenceEvent)
                name = self._table.names[event.row]
                if event.event_type == silence_kernel.RECOVERED:
                    alerts.append(self._build_resolution(name, event, event.time_ms, "recovered"))
                elif event.event_type == silence_kernel.EXPIRED:
                    alerts.append(self._build_resolution(name, event, event.time_ms, "expired"))
                elif self._confirm_firing(name, view_record(records, event.row, SeriesSilence), event.time_ms):
                    alerts.append(self._build_firing_alert(name, event))

    def _confirm_firing(self, name: str, series: SeriesSilence, time_ms: int) -> bool:
        """Return True if the rules let `series` fire at `time_ms`. Else revert it, to retry after maintenance."""
        if not self._rule_set.is_silence_enabled(name):
            series.phase = silence_kernel.UNMONITORED
        elif self._rule_set.is_in_maintenance(name, time_ms):
            series.phase = silence_kernel.PENDING
            series.deadline_ms = time_ms + self._context.min_timeout_ms
            self._clock.next_deadline_ms = min(self._clock.next_deadline_ms, series.deadline_ms)
        return series.phase == silence_kernel.FIRING

    def _get_timeout_end(self, series: SeriesSilence | SilenceEvent) -> int:
        return series.last_point_ms + silence_kernel.compute_timeout_ms(
            series.interval_ms, self._context.min_timeout_ms
        )

    def _build_firing_alert(self, name: str, event: SilenceEvent) -> AlertRecord:
        time_ms = self._get_timeout_end(event)
        if self._rule_set.is_in_maintenance(name, time_ms):
            time_ms = event.time_ms
        duration = format_duration(time_ms - event.last_point_ms)
        summary = f"No point for {duration}; it usually reports every {format_duration(event.interval_ms)}"
        return build_silence_alert(name, event.last_point_ms, time_ms, _SERIES_SILENCE_SEVERITY, summary)

    def _build_resolution(
        self, name: str, series: SeriesSilence | SilenceEvent, time_ms: int, reason: ResolutionReason
    ) -> AlertRecord:
        time_ms = max(time_ms, self._get_timeout_end(series))
        duration = format_duration(time_ms - series.last_point_ms)
        if reason == "recovered":
            summary = f"Reporting again after {duration}"
        else:
            summary = f"Silent for {duration}, so taken to be retired"
        return build_silence_alert(name, series.last_point_ms, time_ms, _SERIES_SILENCE_SEVERITY, summary, reason)


def build_silence_alert(
    series_name: str,
    last_point_ms: int,
    time_ms: int,
    severity: float,
    summary: str,
    reason: ResolutionReason | None = None,
) -> AlertRecord:
    """Return the alert at `time_ms` for a silence since `last_point_ms`. With a `reason`, it is the resolution."""
    return build_alert_record(
        series_name,
        kind="silence",
        started_at=EventTime(last_point_ms),
        raised_at=EventTime(time_ms),
        severity=severity,
        summary=summary,
        reason=reason,
    )
