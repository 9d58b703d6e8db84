"""The typical peak of each statistic of a column, which calibrates its threshold without a model of its distribution.

A statistic has at most one peak in each block of time. The typical peak is one of the largest few of the last week,
so a heavy tail or a frequent event raises it and a single incident does not.
"""

from typing import Annotated

from streamrcf.detect.model.arithmetic import EPSILON, MAX_MAGNITUDE
from streamrcf.detect.model.clock import Clock
from streamrcf.detect.model.constants import (
    HOLD_FRACTION,
    JUMP_PEAK_RANK,
    LEVEL_MEMORY_MS,
    PEAK_BLOCK_MS,
    PEAK_MEMORY_MS,
    SLOW_PEAK_RANK,
)
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import FieldShape, Float32Array, Float64, Float64Array, Int64, KernelRecord

# The statistics. Jumps are in the column's unit at its mean level. The ranks of those from REPEATS on are 1.
STATISTIC_COUNT = 9
JUMP_UP, JUMP_DOWN, LEVEL_UP, LEVEL_DOWN, DRIFT, VOLATILITY, REPEATS, QUIETNESS, ZEROS = range(STATISTIC_COUNT)
# More than the highest rank, so that the next ones are known when a peak expires.
_KEPT_PEAK_COUNT = 16
# A young column has shorter blocks, so that its age spans at least this many.
_MIN_BLOCK_COUNT = 8
_MIN_BLOCK_POINTS = 4


class Peaks(KernelRecord):
    """The peaks of all statistics. Durations other than `clock_age_ms` are sums of `Clock.step_ms`."""

    age_ms: Float64
    block_ms: Float64
    block_point_count: Int64
    block_count: Int64
    clock_age_ms: Float64
    typical: Annotated[Float64Array, FieldShape(STATISTIC_COUNT)]
    latest: Annotated[Float64Array, FieldShape(STATISTIC_COUNT)]
    # The largest value that has not been stored as a peak, and for how long it has been held back.
    pending: Annotated[Float64Array, FieldShape(STATISTIC_COUNT)]
    pending_ms: Annotated[Float32Array, FieldShape(STATISTIC_COUNT)]
    # In descending order, with the time that each has left.
    largest: Annotated[Float32Array, FieldShape(STATISTIC_COUNT, _KEPT_PEAK_COUNT)]
    remaining_ms: Annotated[Float32Array, FieldShape(STATISTIC_COUNT, _KEPT_PEAK_COUNT)]


@jit_inline
def calibrate(peaks: Peaks, statistic: int, value: float, min_peak: float) -> float:
    """Record `value` of `statistic`, and return it divided by the typical peak, which is at least `min_peak`."""
    peaks.latest[statistic] = value
    peaks.pending[statistic] = max(peaks.pending[statistic], value)
    return value / max(peaks.typical[statistic], min_peak, EPSILON)


@jit_inline
def get_second_largest_jump(peaks: Peaks) -> float:
    """Return the second largest remembered jump of either direction. The largest can be a wild value."""
    return float(max(peaks.largest[JUMP_UP, 1], peaks.largest[JUMP_DOWN, 1]))


@jit_inline
def advance_peaks(peaks: Peaks, clock: Clock, is_in_excursion: bool) -> None:
    """Count the point that `clock` is at, and close the block if it is complete."""
    peaks.clock_age_ms += clock.interval_ms
    peaks.age_ms += clock.step_ms
    peaks.block_ms += clock.step_ms
    peaks.block_point_count += 1
    is_long_enough = peaks.block_ms >= min(PEAK_BLOCK_MS, peaks.age_ms / _MIN_BLOCK_COUNT)
    if is_long_enough and peaks.block_point_count >= _MIN_BLOCK_POINTS:
        _close_block(peaks, is_in_excursion)


@jit_helper
def scale_jump_peaks(peaks: Peaks, factor: float) -> None:
    """Multiply all remembered jumps by `factor`."""
    for statistic in (JUMP_UP, JUMP_DOWN):
        peaks.typical[statistic] *= factor
        for rank in range(_KEPT_PEAK_COUNT):
            peaks.largest[statistic, rank] = min(peaks.largest[statistic, rank] * factor, MAX_MAGNITUDE)


@jit_helper
def _close_block(peaks: Peaks, is_in_excursion: bool) -> None:
    """Store the peak of each statistic, and update the typical peaks."""
    peaks.block_count += 1
    # What comes every day is routine, however young the column.
    filled_share = min(peaks.clock_age_ms / PEAK_MEMORY_MS, 1.0)
    max_pending_ms = min(peaks.age_ms / _MIN_BLOCK_COUNT, HOLD_FRACTION * LEVEL_MEMORY_MS)
    for statistic in range(STATISTIC_COUNT):
        peak = peaks.pending[statistic]
        is_rising = peaks.latest[statistic] > HOLD_FRACTION * peak and peaks.pending_ms[statistic] < max_pending_ms
        # A slow statistic is held back until it has fallen again, or a ramp would raise its own threshold.
        if statistic > JUMP_DOWN and peak > peaks.typical[statistic] and (is_in_excursion or is_rising):
            peaks.pending_ms[statistic] += peaks.block_ms
            peak = 0.0
        else:
            peaks.pending[statistic] = peaks.pending_ms[statistic] = 0.0
        _store_peak(peaks.largest[statistic], peaks.remaining_ms[statistic], min(peak, MAX_MAGNITUDE), peaks.block_ms)
        full_rank = JUMP_PEAK_RANK if statistic <= JUMP_DOWN else SLOW_PEAK_RANK
        rank = (
            max(min(int(full_rank * filled_share + 0.5), peaks.block_count // _MIN_BLOCK_POINTS), 2)
            if statistic < REPEATS
            else 1
        )
        peaks.typical[statistic] = peaks.largest[statistic, rank - 1]
    # A column that often jumps one way also falls back.
    min_jump = HOLD_FRACTION * max(peaks.typical[JUMP_UP], peaks.typical[JUMP_DOWN])
    for statistic in (JUMP_UP, JUMP_DOWN):
        peaks.typical[statistic] = max(peaks.typical[statistic], min_jump)
    peaks.block_ms = 0.0
    peaks.block_point_count = 0


@jit_inline
def _store_peak(largest: Float32Array, remaining_ms: Float32Array, peak: float, elapsed_ms: float) -> None:
    """Age the descending peaks in `largest` by `elapsed_ms`, drop the expired ones, and insert `peak`."""
    count = 0
    for rank in range(_KEPT_PEAK_COUNT):
        if remaining_ms[rank] > elapsed_ms:
            largest[count] = largest[rank]
            remaining_ms[count] = remaining_ms[rank] - elapsed_ms
            count += 1
    for rank in range(count, _KEPT_PEAK_COUNT):
        largest[rank] = remaining_ms[rank] = 0.0
    rank = _KEPT_PEAK_COUNT - 1
    if peak > largest[rank]:
        while rank and peak > largest[rank - 1]:
            largest[rank] = largest[rank - 1]
            remaining_ms[rank] = remaining_ms[rank - 1]
            rank -= 1
        largest[rank] = peak
        remaining_ms[rank] = PEAK_MEMORY_MS
