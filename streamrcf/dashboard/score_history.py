"""The most recent scores of every series, within a memory budget."""

import math
from array import array
from collections import OrderedDict
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.kafka.incident_events import AwareDatetime
from streamrcf.time_units import SECOND_MS

POINT_FIELDS = ("time", "value", "expected", "lower", "upper")
# Points in a chart: about one for each pixel of a wide screen, and the fewest that still show a shape.
MAX_POINT_COUNT = 2048
MIN_POINT_COUNT = 32
# A buffer grows by this factor before it is trimmed, which amortizes the trimming.
_TRIM_FACTOR = 1.25
# Five float64 values, plus the growth before a trim and the over-allocation of `array`.
_POINT_BYTES = 8 * len(POINT_FIELDS) * 1.35
# The objects and the name of one buffer.
_BUFFER_OVERHEAD_BYTES = 750
# Shortening all buffers visits every series, so each step frees a quarter.
_SHRINK_FACTOR = 0.75
# The score components of this many points take about 20 MB.
_MAX_EXPLAINED_POINTS = 30_000
# The interval of a series is the median of about this many steps.
_INTERVAL_STEP_COUNT = 16


class ScoreMessage(msgspec.Struct, gc=False):
    """The fields of a score record that the dashboard uses."""

    id: str
    series: str
    timestamp: AwareDatetime
    value: float | None
    expected: float | None = None
    lower: float | None = None
    upper: float | None = None
    column: str = ""
    values: dict[str, float | None] | None = None
    components: dict[str, float] | None = None
    anomalous: bool = False
    warming_up: bool = False
    warm_up_progress: float = 0.0


class SeriesScores:
    """The scores of one series. Each column has a buffer of POINT_FIELDS per point. A single value is column ""."""

    __slots__ = ("buffers", "last_id", "last_time_ms", "stream_time_ms", "warm_up_progress")

    def __init__(self) -> None:
        self.buffers: dict[str, array[float]] = {}
        self.last_id = ""
        self.last_time_ms = -math.inf
        # The highest Kafka timestamp of any score when the last one of this series was read.
        self.stream_time_ms = 0
        # From 0 to 1, or None after the warm-up.
        self.warm_up_progress: float | None = None

    def get_points(self, column: str, max_count: int | None = None) -> NDArray[np.float64]:
        """Return a copy of the last `max_count` points of `column`, with one row for each of POINT_FIELDS."""
        buffer = self.buffers.get(column, array("d"))
        start_index = -max_count * len(POINT_FIELDS) if max_count else 0
        return np.frombuffer(buffer[start_index:]).reshape(-1, len(POINT_FIELDS)).T.copy()

    def get_times(self, max_count: int | None = None) -> NDArray[np.float64]:
        """Return the times of the last `max_count` points."""
        return self.get_points(next(iter(self.buffers), ""), max_count)[POINT_FIELDS.index("time")]

    def estimate_interval(self, at_ms: float | None = None) -> float | None:
        """Return the milliseconds between points around `at_ms` or at the end, or None without two distinct times."""
        if at_ms is None:
            times_ms = self.get_times(_INTERVAL_STEP_COUNT)
        else:
            times_ms = self.get_times()
            start_index = max(int(np.searchsorted(times_ms, at_ms)) - _INTERVAL_STEP_COUNT // 2, 0)
            times_ms = times_ms[start_index : start_index + _INTERVAL_STEP_COUNT]
        steps_ms = np.diff(np.unique(times_ms))
        return float(np.median(steps_ms)) if len(steps_ms) else None


class ScoreHistory:
    """Shortens all buffers as their number grows. At MIN_POINT_COUNT, it evicts the least recently updated series."""

    def __init__(self, budget_bytes: int) -> None:
        self.scores_by_series: OrderedDict[str, SeriesScores] = OrderedDict()
        # False with `worker.scores = "anomalous"`, when a pause between scores means nothing.
        self.has_normal_scores = False
        self._components_by_point: OrderedDict[tuple[str, float], dict[str, float]] = OrderedDict()
        self._budget_bytes = budget_bytes
        self._buffer_count = 0
        self._retained_point_count = MAX_POINT_COUNT

    def add_score(self, score: ScoreMessage, stream_time_ms: int = 0) -> None:
        """Append `score`, which was read at `stream_time_ms`, unless it is a duplicate or older than the last."""
        series = self.scores_by_series.get(score.series)
        if series is None:
            series = self.scores_by_series[score.series] = SeriesScores()
        time_ms = score.timestamp.timestamp() * SECOND_MS
        # A chart needs ascending times. An earlier score is a restarted worker's duplicate or, rarely, out of order.
        if time_ms < series.last_time_ms or score.id == series.last_id:
            return
        self.scores_by_series.move_to_end(score.series)
        self.has_normal_scores |= not score.anomalous
        series.last_id = score.id
        series.last_time_ms = time_ms
        series.stream_time_ms = stream_time_ms
        series.warm_up_progress = score.warm_up_progress if score.warming_up else None
        buffer_count = self._buffer_count
        if score.column:
            # The forecast describes one column. A column without a value gets an empty point, which breaks its line.
            for column, value in (dict.fromkeys(series.buffers) | (score.values or {})).items():
                if column != score.column:
                    self._append_point(series, column, (time_ms, value, None, None, None))
        self._append_point(series, score.column, (time_ms, score.value, score.expected, score.lower, score.upper))
        if self._buffer_count > buffer_count:
            self._enforce_budget()
        if score.components:
            self._components_by_point[score.series, time_ms] = score.components
            if len(self._components_by_point) > _MAX_EXPLAINED_POINTS:
                self._components_by_point.popitem(last=False)

    def get_scores(self, name: str) -> SeriesScores:
        """Return the scores of the series `name`, which are empty if it is unknown."""
        return self.scores_by_series.get(name) or SeriesScores()

    def get_components(self, name: str, time_ms: float) -> dict[str, float] | None:
        """Return the score components of a point of the series `name`. Only recent unusual points have them."""
        return self._components_by_point.get((name, time_ms))

    def _append_point(self, series: SeriesScores, column: str, point: Iterable[float | None]) -> None:
        buffer = series.buffers.get(column)
        if buffer is None:
            buffer = series.buffers[column] = array("d")
            self._buffer_count += 1
        buffer.fromlist([math.nan if number is None else number for number in point])
        if len(buffer) > self._retained_point_count * len(POINT_FIELDS) * _TRIM_FACTOR:
            self._trim_buffer(buffer)

    def _enforce_budget(self) -> None:
        while self._estimate_bytes() > self._budget_bytes:
            if self._retained_point_count == MIN_POINT_COUNT:
                _, evicted = self.scores_by_series.popitem(last=False)
                self._buffer_count -= len(evicted.buffers)
                continue
            self._retained_point_count = max(MIN_POINT_COUNT, int(self._retained_point_count * _SHRINK_FACTOR))
            for series in self.scores_by_series.values():
                for buffer in series.buffers.values():
                    self._trim_buffer(buffer)

    def _estimate_bytes(self) -> float:
        return self._buffer_count * (_BUFFER_OVERHEAD_BYTES + self._retained_point_count * _POINT_BYTES)

    def _trim_buffer(self, buffer: "array[float]") -> None:
        del buffer[: -self._retained_point_count * len(POINT_FIELDS)]
