"""The automatic signals of frames: rate, error ratio, mean, p99 and maximum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive import structs
from streamrcf.derive.plan import ERROR_RATIO, MAX, MEAN, P99, RATE, TAIL_QUANTILE, DerivePlan
from streamrcf.derive.quantiles import Buckets, compute_quantiles
from streamrcf.time_units import SECOND_MS

# The width, in standard errors, of the intervals from which the standard errors of ratios and quantiles are taken.
_INTERVAL_WIDTH = 2
# A ratio's error is that with this many further successes and failures (Agresti-Coull), so it is never 0. A quantile's
# error is at least what leaving out this many of the slowest requests would change.
_PSEUDO_COUNT = 2
# The relative standard error of the latency and the CPU time of a process that has just started, with cold caches.
_COLD_START_ERROR = 0.2


class Signal(NamedTuple):
    """One signal of all frames. A frame that does not have it has the value NaN."""

    suffix: str
    values: NDArray[np.float64]
    standard_errors: NDArray[np.float64]


class SignalEvaluator:
    """Computes the signals of `frames` from their `entries`. Each sum runs in the order of the entries."""

    def __init__(self, plan: DerivePlan, frames: NDArray[np.void], entries: NDArray[np.void]) -> None:
        self._plan = plan
        self._frames = frames
        self._entries = entries
        self._frame_indices = entries["frame"].astype(np.intp)
        self._values = entries["value"].copy()
        self._roles = entries["role"].copy()
        self._is_primary = self._roles == frames["primary_role"][self._frame_indices]
        self._primary_sums = self._sum_values(self._is_primary)
        # Of a frame of counters: the number of events, such as requests, in its interval.
        self._event_counts = self._primary_sums * plan.interval_ms / SECOND_MS

    def compute_signals(self) -> list[Signal]:
        with np.errstate(all="ignore"):
            signals = list(self._iter_signals())
            cold_shares = np.where(self._frames["is_gauge"], 0, self._frames["cold_rate"] / self._primary_sums)
            for signal in signals:
                cold_errors = np.abs(_COLD_START_ERROR * cold_shares * signal.values)
                signal.standard_errors[:] = np.fmax(signal.standard_errors, cold_errors)
        return signals

    def compute_merged_values(self) -> NDArray[np.float64]:
        """Return the cumulative sum of each frame of merged counters, or their mean if they are gauges."""
        cumulative = np.where(np.isnan(self._primary_sums), np.nan, self._frames["cumulative_increase"])
        return np.where(self._frames["is_gauge"], self._compute_primary_means(), cumulative)

    def _iter_signals(self) -> Iterator[Signal]:
        frames = self._frames
        flags = frames["flags"]
        is_counter = ~frames["is_gauge"] & (frames["primary_role"] < structs.QUANTILE)
        is_rolled_up = (flags & structs.HAS_INSTANCE != 0) | (flags & structs.IS_SCORED == 0)
        has_status = flags & structs.HAS_STATUS != 0
        has_parts = np.bincount(self._frame_indices[~self._is_primary], minlength=len(frames)) > 0
        # The rate of a lone, scored `_count` or `_sum` would repeat that series.
        has_rate = is_counter & (is_rolled_up | has_status | has_parts)
        yield Signal(
            RATE, np.where(has_rate, self._primary_sums + frames["rate_adjustment"], np.nan), np.zeros(len(frames))
        )
        yield self._compute_error_ratio(is_counter & has_status & (frames["primary_role"] != structs.SUM))

        is_gauge = frames["is_gauge"] & is_rolled_up
        is_histogram = is_counter & (frames["primary_role"] != structs.TOTAL) & (frames["primary_role"] != structs.SUM)
        means = np.where(is_histogram, self._sum_values(self._roles == structs.SUM) / self._primary_sums, np.nan)
        # The observations are taken to be as dispersed as exponential ones, whose standard deviation is their mean.
        mean_errors = np.where(is_gauge, 0, np.abs(means) / np.sqrt(self._event_counts))
        yield Signal(MEAN, np.where(is_gauge, self._compute_primary_means(), means), mean_errors)
        yield self._compute_tail_quantile(~frames["is_gauge"])
        yield Signal(MAX, self._find_maxima(self._is_primary & is_gauge[self._frame_indices]), np.zeros(len(frames)))

    def _compute_error_ratio(self, has_ratio: NDArray[np.bool_]) -> Signal:
        is_error = self._is_primary & (self._entries["flags"] & structs.IS_ERROR != 0)
        ratios = np.where(has_ratio, np.nan_to_num(self._sum_values(is_error)) / self._primary_sums, np.nan)
        adjusted_counts = self._event_counts + 2 * _PSEUDO_COUNT
        adjusted_ratios = (ratios * self._event_counts + _PSEUDO_COUNT) / adjusted_counts
        return Signal(ERROR_RATIO, ratios, np.sqrt(adjusted_ratios * (1 - adjusted_ratios) / adjusted_counts))

    def _compute_tail_quantile(self, has_quantile: NDArray[np.bool_]) -> Signal:
        """Return p99 from the buckets. That of a summary is the highest of its members', which cannot be merged."""
        entries = self._entries
        rows = np.flatnonzero(~np.isnan(entries["upper_bound"]))
        buckets = Buckets(
            self._frame_indices[rows], entries["lower_bound"][rows], entries["upper_bound"][rows], self._values[rows]
        )
        rank_errors = np.sqrt(TAIL_QUANTILE * (1 - TAIL_QUANTILE) / self._event_counts)
        lower_quantiles = np.fmax(TAIL_QUANTILE - _INTERVAL_WIDTH * rank_errors - _PSEUDO_COUNT / self._event_counts, 0)
        quantiles = np.column_stack([np.full(len(self._frames), TAIL_QUANTILE), lower_quantiles])
        values, lower_values = compute_quantiles(buckets, quantiles).T
        summary_values = self._find_maxima(self._roles == structs.QUANTILE)
        has_count = self._frames["primary_role"] < structs.SUM
        summary_errors = np.where(has_count, np.abs(summary_values) / np.sqrt(np.fmax(self._event_counts, 1)), 0)
        standard_errors = np.where(np.isnan(values), summary_errors, (values - lower_values) / _INTERVAL_WIDTH)
        values = np.where(np.isnan(values), summary_values, values)
        return Signal(P99, np.where(has_quantile, values, np.nan), standard_errors)

    def _compute_primary_means(self) -> NDArray[np.float64]:
        member_counts = np.bincount(self._frame_indices[self._is_primary], minlength=len(self._frames))
        return self._primary_sums / np.maximum(member_counts, 1)

    def _sum_values(self, is_selected: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return the sum of the selected entries of each frame, or NaN if it has none."""
        frame_indices = self._frame_indices[is_selected]
        sums = np.bincount(frame_indices, self._values[is_selected], len(self._frames))
        return np.where(np.bincount(frame_indices, minlength=len(self._frames)) > 0, sums, np.nan)

    def _find_maxima(self, is_selected: NDArray[np.bool_]) -> NDArray[np.float64]:
        maxima = np.full(len(self._frames), np.nan)
        np.fmax.at(maxima, self._frame_indices[is_selected], self._values[is_selected])
        return maxima
