"""One line of a chart, downsampled to a size that a page can hold."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from streamrcf.charts.gaps import NEIGHBOR_STEP_COUNT, find_gap_indices

# This many points on each side of an alert are kept, for zooming in.
_ALERT_CONTEXT_COUNT = 12
# A bucket is reduced to its minimum and its maximum.
_POINTS_PER_BUCKET = 2
# A line has at most one gap for this many points, which keeps the points beside gaps within the target.
_POINTS_PER_GAP = 2
# The kept points are halved whenever they exceed this multiple of the target, which covers those around alerts.
_MAX_TARGET_MULTIPLE = 4
_HALVING_BUCKET_SIZE = 2 * _POINTS_PER_BUCKET
# Values are rounded to this many digits of the median step.
_STEP_DIGITS = 3
# 10**300 is finite, and a double has 15 exact digits.
_MAX_DECIMALS = 300
_CONSTANT_DECIMALS = 15


class ChartLine:
    """Keeps the minimum and the maximum of each bucket of points, so all drawn points are real and no peak is lost."""

    def __init__(self, title: str, expected_count: int, target_count: int) -> None:
        """Keep about `target_count` points. More than `expected_count` may be added, as aggregation can expand."""
        self._title = title
        self._target_count = target_count
        self._bucket_size = 1
        if expected_count > target_count:
            self._bucket_size = math.ceil(_POINTS_PER_BUCKET * expected_count / target_count)
        self._kept_count = 0
        self._chunks_by_column: dict[str, list[np.ndarray]] = defaultdict(list)
        # The times of the points that a gap follows. They are found before downsampling, which makes steps irregular.
        self._gap_starts_ms: list[int] = []
        self._recent_times_ms = np.zeros(0, np.int64)

    def add_points(
        self, alert_times_ms: list[int], time_ms: NDArray[np.int64], values: np.ndarray, **other_columns: np.ndarray
    ) -> None:
        """Append points in time order. `alert_times_ms` are the times of the series' alerts so far."""
        if not len(time_ms):
            return
        self._record_gaps(time_ms)
        self._append_columns({"time": time_ms, "value": values, **other_columns}, self._bucket_size, alert_times_ms)
        while self._kept_count > _MAX_TARGET_MULTIPLE * self._target_count:
            columns = self._concatenate_chunks()
            self._chunks_by_column.clear()
            self._kept_count = 0
            self._append_columns(columns, _HALVING_BUCKET_SIZE, alert_times_ms)
            self._bucket_size = max(2 * self._bucket_size, _HALVING_BUCKET_SIZE)

    def build_page_data(self) -> dict[str, object]:
        """Return the columns, with times as differences and with values rounded to the digits that a chart can show."""
        columns = self._concatenate_chunks()
        time_steps = np.diff(columns.pop("time", np.zeros(0, np.int64)), prepend=0)
        with np.errstate(all="ignore"):
            decimals = _compute_decimals(columns.get("value", time_steps))
            rounded = {name: _round_values(column.astype(np.float64), decimals) for name, column in columns.items()}
        return {
            "title": self._title,
            "isDownsampled": self._bucket_size > 1,
            "timeSteps": time_steps,
            "gapStarts": self._gap_starts_ms,
            **rounded,
        }

    def _record_gaps(self, time_ms: NDArray[np.int64]) -> None:
        """Record the gaps before and among the new points `time_ms` that are wide enough to show in the whole line."""
        times_ms = np.concatenate([self._recent_times_ms, time_ms])
        gap_indices = find_gap_indices(times_ms)
        gap_indices = gap_indices[gap_indices >= len(self._recent_times_ms) - 1]
        if self._bucket_size > 1 and len(gap_indices):
            steps_ms = np.diff(times_ms)
            gap_indices = gap_indices[steps_ms[gap_indices] > self._bucket_size * np.median(steps_ms)]
        free_count = self._target_count // _POINTS_PER_GAP - len(self._gap_starts_ms)
        self._gap_starts_ms += times_ms[gap_indices][:free_count].tolist()
        self._recent_times_ms = times_ms[-NEIGHBOR_STEP_COUNT - 1 :].copy()

    def _append_columns(self, columns: dict[str, np.ndarray], bucket_size: int, alert_times_ms: list[int]) -> None:
        indices = np.arange(len(columns["time"]))
        if bucket_size > 1:
            # The points around alerts take at most another `target_count`.
            max_alert_count = self._target_count // (2 * _ALERT_CONTEXT_COUNT)
            indices = _select_indices(columns["time"], columns["value"], bucket_size, alert_times_ms[:max_alert_count])
            # The points on both sides of a gap are kept, so that it has its real length.
            gap_indices = np.flatnonzero(np.isin(columns["time"][:-1], self._gap_starts_ms))
            indices = np.union1d(indices, np.r_[gap_indices, gap_indices + 1])
        for name, column in columns.items():
            self._chunks_by_column[name].append(column[indices])
        self._kept_count += len(indices)

    def _concatenate_chunks(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(chunks) for name, chunks in self._chunks_by_column.items()}


def _select_indices(
    time_ms: NDArray[np.int64], values: np.ndarray, bucket_size: int, alert_times_ms: list[int]
) -> NDArray[np.int64]:
    """Return the indices of the first and last point, the extremes of each bucket, and the points around alerts."""
    bucket_size = min(bucket_size, len(values))
    buckets = np.pad(values, (0, -len(values) % bucket_size), "edge").reshape(-1, bucket_size)
    bucket_starts = np.arange(0, len(values), bucket_size)
    covered_times_ms = [alert_ms for alert_ms in alert_times_ms if time_ms[0] <= alert_ms <= time_ms[-1]]
    context = np.searchsorted(time_ms, covered_times_ms)[:, None] + np.arange(
        -_ALERT_CONTEXT_COUNT, _ALERT_CONTEXT_COUNT
    )
    extremes = np.r_[bucket_starts + buckets.argmin(axis=1), bucket_starts + buckets.argmax(axis=1)]
    return np.unique(np.r_[0, len(values) - 1, extremes, context.ravel()].clip(0, len(values) - 1))


def _compute_decimals(values: np.ndarray) -> int:
    """Return the decimals to keep. With the median step, a series near 1e9 keeps its signal despite any outlier."""
    steps = np.sort(np.abs(values[1:] - values[:-1]))
    steps = steps[steps > 0]
    if not len(steps):
        return _CONSTANT_DECIMALS
    return int(np.clip(_STEP_DIGITS - np.log10(steps[len(steps) // 2]), -_MAX_DECIMALS, _MAX_DECIMALS))


def _round_values(values: NDArray[np.float64], decimals: int) -> NDArray[np.float64]:
    """Round `values`, except those for which rounding overflows."""
    rounded = values.round(decimals)
    return np.where(np.isfinite(rounded), rounded, values)
