"""The time of the current point, and the conversion of durations to the weights of moving averages."""

from streamrcf.detect.calendar import DayType
from streamrcf.detect.model.arithmetic import clamp
from streamrcf.detect.model.constants import (
    LEVEL_MEMORY_MS,
    LEVEL_MEMORY_POINTS,
    MAX_GAP_INTERVALS,
    MAX_STEP_MS,
    SCALE_MEMORY_MS,
    WARM_UP_POINTS,
)
from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.record_types import Float64, Int64, KernelRecord

# The interval is the mean of about this many gaps.
_INTERVAL_MEMORY_POINTS = 32


class Clock(KernelRecord):
    """The timing of a series, which its columns share."""

    point_count: Int64
    time_ms: Int64
    local_ms: Int64
    elapsed_ms: Float64  # since the previous point; never negative
    interval_ms: Float64  # the typical time between points; at least 1
    step_ms: Float64  # the interval, at most MAX_STEP_MS
    gap_count: Int64  # in the mean of `interval_ms`
    day: DayType


@jit_inline
def advance_clock(clock: Clock, time_ms: int, local_ms: int) -> None:
    """Move `clock` to a point at the Unix time `time_ms`, whose local time is `local_ms`."""
    clock.elapsed_ms = max(1.0 * (time_ms - clock.time_ms), 0.0) if clock.point_count else 0.0
    clock.point_count += 1
    clock.time_ms = time_ms
    clock.local_ms = local_ms
    if clock.gap_count:
        clock.gap_count = min(clock.gap_count + 1, _INTERVAL_MEMORY_POINTS)
        gap_ms = min(clock.elapsed_ms, MAX_GAP_INTERVALS * clock.interval_ms)
        clock.interval_ms += (gap_ms - clock.interval_ms) / clock.gap_count
    elif clock.elapsed_ms:
        clock.gap_count = 1
        clock.interval_ms = clock.elapsed_ms
    clock.interval_ms = max(clock.interval_ms, 1.0)
    clock.step_ms = min(clock.interval_ms, MAX_STEP_MS)


@jit_inline
def get_point_duration(clock: Clock) -> float:
    """Return the milliseconds that the current point counts for: `step_ms`, scaled by its own gap."""
    return clock.step_ms * clamp(clock.elapsed_ms / clock.interval_ms, 1 / MAX_GAP_INTERVALS, MAX_GAP_INTERVALS)


@jit_inline
def get_level_memory(clock: Clock) -> float:
    """Return the memory of the level in milliseconds of clock time."""
    return max(LEVEL_MEMORY_MS, LEVEL_MEMORY_POINTS * clock.interval_ms)


@jit_inline
def get_scale_weight(clock: Clock, count: float) -> float:
    """Return the weight of the newest of `count` errors in a scale: a plain mean at first, then an exponential one."""
    return max(1 / count, min(clock.interval_ms / SCALE_MEMORY_MS, 1 / WARM_UP_POINTS))
