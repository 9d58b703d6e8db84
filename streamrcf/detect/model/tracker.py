"""The fast part of the forecast: exponential smoothing of the residual, with an adaptive gain.

    forecast = reference + offset
    offset  += gain * clip(error, half width of the normal range)
    gain    += GAIN_STEP * sign(error) * sign(previous error)

The gain settles where successive errors are uncorrelated: near 0 for noise around a level, and at 1 for a random walk.
The offset moves to a new level at once after SHIFT_POINTS outliers, and back at once when the shift ends.
"""

import numpy as np

from streamrcf.detect.model.arithmetic import clamp, clip
from streamrcf.detect.model.clock import Clock, get_level_memory
from streamrcf.detect.model.constants import GAIN_STEP, SHIFT_POINTS, SIZE_TOLERANCE, TYPICAL_POINTS
from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.record_types import Float64, Int64, KernelRecord


class Tracker(KernelRecord):
    """The smoothed residual, and the last shift that it followed."""

    offset: Float64
    gain: Float64
    # The offset without shifts and without what has persisted for TYPICAL_POINTS. The forest sees it plus the error.
    recent_offset: Float64
    # The value smoothed with the same gain: a forecast that a wrong step of the reference does not affect.
    smoothed_value: Float64
    last_error: Float64  # the last that was not 0
    outlier_count: Int64  # consecutive, and on one side
    shift: Float64
    shift_ms: Int64


@jit_inline
def is_end_of_shift(tracker: Tracker, clock: Clock, error: float) -> bool:
    """Return True if `error` undoes the last shift, and that was recent."""
    is_recent = clock.time_ms - tracker.shift_ms < get_level_memory(clock)
    return is_recent and abs(error + tracker.shift) < SIZE_TOLERANCE * abs(tracker.shift)


@jit_inline
def reset_tracker(tracker: Tracker, value: float, residual: float) -> None:
    """Move the forecast to a point with `value` and `residual`."""
    tracker.offset = residual
    tracker.smoothed_value = value
    tracker.recent_offset = tracker.shift = 0.0
    tracker.outlier_count = 0


@jit_inline
def adapt_gain(tracker: Tracker, error: float, count: int) -> None:
    """Adapt the gain to the `error` of the column's point number `count`. Call it before `update_tracker`."""
    change = max(GAIN_STEP / 2, 1 / count) * np.sign(error) * np.sign(tracker.last_error)
    tracker.gain = clamp(tracker.gain + change, GAIN_STEP, 1.0)


@jit_inline
def update_tracker(
    tracker: Tracker, clock: Clock, value: float, error: float, half_width: float, gap_factor: float, anchor: float
) -> None:
    """Follow a point with `value` and `error`. A shift is measured from the offset `anchor`."""
    if abs(error) <= half_width:
        tracker.outlier_count = 0
    else:
        tracker.outlier_count = tracker.outlier_count + 1 if error * tracker.last_error > 0 else 1
    tracker.last_error = error or tracker.last_error
    if tracker.outlier_count >= SHIFT_POINTS:
        reset_tracker(tracker, value, tracker.offset + error)
        tracker.shift = tracker.offset - anchor
        tracker.shift_ms = clock.time_ms
        return
    # After a gap the forecast is less certain than usual. Otherwise a factor above 1 means that the point is.
    is_after_gap = clock.elapsed_ms > clock.interval_ms
    gain = min(tracker.gain * gap_factor, 1.0) if is_after_gap else tracker.gain / (gap_factor * gap_factor)
    change = gain * clip(error, half_width)
    value_limit = max(half_width, abs(value - error - tracker.smoothed_value))
    tracker.smoothed_value += gain * clip(value - tracker.smoothed_value, value_limit)
    tracker.offset += change
    tracker.recent_offset += change / gap_factor - tracker.recent_offset / TYPICAL_POINTS
