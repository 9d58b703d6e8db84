"""The span in which a column is abnormal, during which its reference does not learn.

An excursion opens when the column's score reaches 1, whatever the sensitivity and the rules, so those do not change
what is learned. Each later point has a recovery step: positive if it is normal, and negative if it is not. The
excursion ends when the steps sum to 1, or becomes the new normal after the memory of the level. An incident resolves by
the same steps.
"""

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, clamp
from streamrcf.detect.model.clock import Clock, get_point_duration
from streamrcf.detect.model.constants import (
    HOLD_FRACTION,
    MIN_PEAK_SCALES,
    RANGE_SCALES,
    RECOVERY_MS,
    RECOVERY_SETBACK,
    SHIFT_POINTS,
)
from streamrcf.detect.model.evidence import Evidence
from streamrcf.detect.model.noise import Noise
from streamrcf.detect.model.observation import Observation
from streamrcf.detect.structs import DRIFT, FLATLINE, JUMP, OUTAGE
from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.record_types import Bool, Float64, Int64, KernelRecord

# However short the interval, this many normal points are enough to recover.
_MAX_RECOVERY_POINTS = 60


class Excursion(KernelRecord):
    """The open excursion of a column. Only `recovery_step` has a meaning while none is open."""

    is_open: Bool
    is_drift: Bool  # the drift opened it, so single points cannot tell whether it lasts
    started_ms: Int64
    first_bin: Int64
    # The offset of the tracker before the jump that opened it, or 0. A return to there is a recovery too.
    anchor: Float64
    jump_error: Float64  # the error of that jump, or 0
    abnormal_count: Int64
    mean_deviation: Float64  # of the last few abnormal points
    mean_volatility: Float64
    recovery: Float64
    recovery_step: Float64  # of the current point


@jit_inline
def open_excursion(excursion: Excursion, evidence: Evidence, point: Observation, time_ms: int, bin_number: int) -> None:
    """Open an excursion at `point`, which is at the Unix time `time_ms` in the bin `bin_number`."""
    excursion.is_open = True
    excursion.is_drift = evidence.scores[DRIFT] >= 1
    excursion.started_ms = time_ms
    excursion.first_bin = bin_number + 1
    is_jump = point.is_outlier and evidence.scores[JUMP] > HOLD_FRACTION
    excursion.anchor = point.offset if is_jump else 0.0
    excursion.jump_error = point.error if is_jump else 0.0
    excursion.abnormal_count = 1
    excursion.mean_deviation = min(abs(point.deviation), 2 * evidence.open_deviation / HOLD_FRACTION)
    excursion.mean_volatility = 1.0
    excursion.recovery = 0.0


@jit_inline
def close_excursion(excursion: Excursion) -> None:
    """End the open excursion."""
    excursion.is_open = excursion.is_drift = False
    excursion.anchor = 0.0


@jit_inline
def has_jump_remained(excursion: Excursion, point: Observation, offset: float) -> bool:
    """Return True if the tracker's `offset` still has most of the jump that opened the excursion.

    A step that stays within the wander of the reference ends its excursion at once, but it is no return.
    """
    shift = (offset - excursion.anchor) * np.sign(excursion.jump_error)
    return bool(shift > max(point.half_width, HOLD_FRACTION * abs(excursion.jump_error)))


@jit_inline
def update_recovery_step(
    excursion: Excursion, evidence: Evidence, noise: Noise, point: Observation, clock: Clock, is_volatile: bool
) -> None:
    """Set the recovery step of `point`."""
    deviation = min(abs(point.residual), abs(point.residual - excursion.anchor)) / noise.residual_scale
    max_deviation = 2 * evidence.open_deviation / HOLD_FRACTION
    limit = clamp(HOLD_FRACTION * excursion.mean_deviation, evidence.hold_deviation, evidence.open_deviation)
    excess = deviation / limit
    if is_volatile:
        error_size = abs(point.error) / noise.error_scale
        deviation = max(deviation, error_size)
        excess = max(excess, error_size / MIN_PEAK_SCALES)
    if evidence.scores[FLATLINE] >= 1 or (excursion.is_open and evidence.scores[OUTAGE] > HOLD_FRACTION):
        deviation = max_deviation
        excess = 2.0
    elif excursion.is_drift and evidence.scores[DRIFT] > HOLD_FRACTION:
        excess = max(excess, min(evidence.short_mean / (HOLD_FRACTION * evidence.long_mean), 2.0))
    if excursion.is_open and excess > 1:
        excursion.abnormal_count += 1
        weight = 1 / min(excursion.abnormal_count, SHIFT_POINTS)
        excursion.mean_deviation += (min(deviation, max_deviation) - excursion.mean_deviation) * weight
    # The end of a weak fault takes more points to tell from noise.
    weakness = RANGE_SCALES / (excursion.mean_deviation + EPSILON)
    full_step = max(get_point_duration(clock) / RECOVERY_MS, 1 / _MAX_RECOVERY_POINTS)
    full_step = min(full_step, HOLD_FRACTION) / clamp(weakness * weakness, 1.0, RECOVERY_SETBACK)
    excursion.recovery_step = full_step * clamp((RECOVERY_SETBACK + 1) * (1 - excess), -RECOVERY_SETBACK, 1.0)
