"""The pooled score that is rare for the fleet: a quantile of its hourly peaks, and at least a prior from its size."""

import math

from streamrcf.config.pages import PagesSettings
from streamrcf.time_units import DAY_MS, HOUR_MS

HISTORY_HOURS = 14 * DAY_MS // HOUR_MS
# A new fleet can have this many hours with a page beyond its budget, so that one outage does not hide the next.
SPARE_PEAK_COUNT = 3
# The least threshold at the default budget: more than one series can add in one sample.
MIN_THRESHOLD = 7.0
# The pooled noise of n series grows with the square root of n. This is the factor for a fleet without history.
PRIOR_FACTOR = 1.0
# The prior halves once there is this much history.
PRIOR_HALVING_MS = DAY_MS
# Pooled scores have a heavy tail: ten times the budget halves the least threshold.
_BUDGET_EXPONENT = 0.3
_DEFAULT_PER_DAY = PagesSettings().per_day


class PagingThreshold:
    """Updates `peaks_by_hour` in place."""

    def __init__(self, per_day: float, peaks_by_hour: dict[int, float]) -> None:
        self._per_day = per_day
        self._peaks_by_hour = peaks_by_hour
        self._quantile_hour: int | None = None
        self._quantile = 0.0

    def compute_threshold(self, series_count: int, elapsed_ms: int) -> float:
        """Return the least pooled score that pages in a fleet of `series_count` series."""
        hour = elapsed_ms // HOUR_MS
        if hour != self._quantile_hour:
            self._quantile = self._compute_quantile(hour)
            self._quantile_hour = hour
        prior = PRIOR_FACTOR * math.sqrt(series_count) / (1 + elapsed_ms / PRIOR_HALVING_MS)
        budget_factor = math.pow(_DEFAULT_PER_DAY / self._per_day, _BUDGET_EXPONENT)
        return max(self._quantile, max(MIN_THRESHOLD, prior) * budget_factor)

    def get_current_peak(self, elapsed_ms: int) -> float:
        return self._peaks_by_hour.get(elapsed_ms // HOUR_MS, 0.0)

    def record_score(self, score: float, elapsed_ms: int) -> None:
        """Add the pooled `score` of a cluster to the history. It affects the threshold from the next hour."""
        if score > self.get_current_peak(elapsed_ms):
            self._peaks_by_hour[elapsed_ms // HOUR_MS] = score

    def remove_expired_peaks(self, elapsed_ms: int) -> None:
        for hour in [hour for hour in self._peaks_by_hour if hour < elapsed_ms // HOUR_MS - HISTORY_HOURS]:
            del self._peaks_by_hour[hour]

    def _compute_quantile(self, current_hour: int) -> float:
        """Return the score that the hours before `current_hour` exceeded as often as the budget allows."""
        peaks = sorted((peak for hour, peak in self._peaks_by_hour.items() if hour < current_hour), reverse=True)
        budget = self._per_day * min(current_hour, HISTORY_HOURS) * HOUR_MS / DAY_MS
        rank = max(int(budget), SPARE_PEAK_COUNT)
        return peaks[rank] if rank < len(peaks) else 0.0
