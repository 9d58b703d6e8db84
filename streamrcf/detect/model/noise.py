"""The scales of a column's errors, and how they depend on its level and on the hour.

    factor = max(1 + slope * (reference - mean reference), MIN_RELATIVE_SCALE) * hour factor
    error scale    = max(mean |error| * factor, floor, standard error of the point)
    residual scale = max(mean |residual| * factor, error scale)

The slope is that of a regression of |error| on the reference, between constant and proportional noise. After a gap,
both scales widen as those of a random walk do, to the degree that the column is one.
"""

from typing import Annotated

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, clamp, clip
from streamrcf.detect.model.clock import Clock, get_level_memory, get_scale_weight
from streamrcf.detect.model.constants import (
    MIN_IDLE_SCALE,
    MIN_INTEGER_SCALE,
    MIN_RELATIVE_SCALE,
    MIN_STOCK_SCALE,
    RANGE_SCALES,
    WARM_UP_POINTS,
)
from streamrcf.detect.model.history import BIN_COUNT, BIN_MS
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Bool, FieldShape, Float32Array, Float64, Int64, KernelRecord
from streamrcf.time_units import DAY_MS, HOUR_MS, WEEK_MS

_HOURS_PER_DAY = DAY_MS // HOUR_MS
# The mean absolute error of normal noise with a standard deviation of 1.
_STANDARD_ERROR_SCALES = 0.8
# Errors below these fractions of a value, and of a value in the history, are rounding.
_FLOAT64_RESOLUTION = 1e-13
_FLOAT32_RESOLUTION = 1e-6


class Noise(KernelRecord):
    """The error is the value minus the forecast, and the residual the value minus the reference."""

    # The numbers of points in the means.
    error_count: Float64
    residual_count: Float64
    mean_error: Float64
    mean_residual: Float64
    mean_step: Float64
    previous_residual: Float64  # `mean_residual` before the last new normal
    # The regression of |error| on the reference.
    mean_reference: Float64
    reference_variance: Float64
    covariance: Float64
    # The shares of points that equal the previous one, and that are 0.
    repeat_share: Float64
    zero_share: Float64
    has_fractions: Bool
    is_stock: Bool
    # For the current point.
    hour: Int64
    floor: Float64
    level_factor: Float64
    factor: Float64
    gap_factor: Float64
    error_scale: Float64
    residual_scale: Float64
    hour_factors: Annotated[Float32Array, FieldShape(_HOURS_PER_DAY)]


@jit_inline
def start_noise(noise: Noise, scale: float) -> None:
    """Start a zeroed `noise` from a first estimate of its `scale`."""
    noise.mean_error = noise.mean_residual = noise.mean_step = scale
    noise.error_count = noise.residual_count = 2.0
    for hour in range(_HOURS_PER_DAY):
        noise.hour_factors[hour] = 1.0


@jit_inline
def update_floor(noise: Noise, value: float, level: float, reference: float, gain: float, large_jump: float) -> None:
    """Set the least scale for a point with `value`, in a column at `level` whose tracker has `gain`.

    `large_jump` is the second largest that the column remembers.
    """
    noise.has_fractions |= value != np.floor(value)
    # A stock stays where a step leaves it, or mostly repeats. Its changes count against its size.
    noise.is_stock = max(gain, noise.repeat_share) > 0.5 and noise.error_count > WARM_UP_POINTS / 2
    noise.floor = max(
        abs(level) * (MIN_STOCK_SCALE if noise.is_stock else _FLOAT64_RESOLUTION),
        large_jump * MIN_IDLE_SCALE * (2 * noise.repeat_share - 1),
        abs(reference) * _FLOAT32_RESOLUTION,
        EPSILON if noise.has_fractions else MIN_INTEGER_SCALE,
    )


@jit_inline
def update_scales(
    noise: Noise, clock: Clock, reference: float, zero: float, gain: float, standard_error: float
) -> None:
    """Set the scales of the current point. `zero` is the value 0 in the terms of `reference`, or infinity."""
    slope = max(noise.covariance, 0.0) / (noise.reference_variance * noise.mean_error + EPSILON)
    slope = min(slope, 1 / (abs(noise.mean_reference - zero) + EPSILON))
    noise.hour = clock.local_ms // HOUR_MS % _HOURS_PER_DAY
    noise.level_factor = max(1 + slope * (reference - noise.mean_reference), MIN_RELATIVE_SCALE)
    noise.factor = noise.level_factor * noise.hour_factors[noise.hour]
    # A smooth series is forecast almost exactly, yet a small part of its usual step is no fault.
    min_scale = max(noise.floor, noise.mean_step * min(noise.factor, 1.0) * MIN_RELATIVE_SCALE)
    error_scale = max(noise.mean_error * noise.factor, min_scale)
    residual_scale = max(noise.mean_residual * noise.factor, error_scale)
    noise.gap_factor = 1.0
    excess_ms = clock.elapsed_ms - clock.interval_ms
    if excess_ms > 0:
        residual_scale *= np.sqrt(1 + gain * excess_ms / get_level_memory(clock))
        noise.gap_factor = min(np.sqrt(1 + gain * gain * excess_ms / clock.interval_ms), residual_scale / error_scale)
    # A point that is less certain than usual is treated like one after a gap: its errors are discounted alike.
    noise.gap_factor = max(noise.gap_factor, _STANDARD_ERROR_SCALES * standard_error / error_scale)
    noise.error_scale = error_scale * noise.gap_factor
    noise.residual_scale = max(residual_scale, noise.error_scale)


@jit_inline
def learn_error(noise: Noise, clock: Clock, error: float) -> None:
    """Learn the size of the current point's clipped `error`. This also goes on during an excursion."""
    noise.error_count += 1
    noise.mean_error += (error / noise.gap_factor - noise.mean_error) * get_scale_weight(clock, noise.error_count)


@jit_helper
def learn_normal_point(
    noise: Noise, clock: Clock, reference: float, error: float, residual: float, step: float, is_zero: bool
) -> None:
    """Learn a point outside an excursion. `error` and `residual` are clipped sizes, and `step` is signed."""
    weight = get_scale_weight(clock, noise.error_count)
    error /= noise.gap_factor
    difference = reference - noise.mean_reference
    noise.mean_reference += difference * weight
    noise.reference_variance += (difference * difference - noise.reference_variance) * weight
    noise.covariance += (difference * (error - noise.mean_error) - noise.covariance) * weight
    ratio = max(error, noise.floor) / max(noise.mean_error * noise.level_factor, noise.floor)
    hour_factor = np.float64(noise.hour_factors[noise.hour])
    hour_factor += (ratio - hour_factor) * min(_HOURS_PER_DAY * clock.interval_ms / WEEK_MS, 2 / WARM_UP_POINTS)
    noise.hour_factors[noise.hour] = clamp(hour_factor, MIN_RELATIVE_SCALE, 1 / MIN_RELATIVE_SCALE)
    noise.residual_count += 1
    noise.mean_residual += (residual - noise.mean_residual) * get_scale_weight(clock, noise.residual_count)
    step_limit = RANGE_SCALES * max(noise.mean_step, noise.error_scale)
    noise.mean_step += (abs(clip(step, step_limit)) - noise.mean_step) * weight
    noise.repeat_share += ((step == 0) - noise.repeat_share) * weight
    zero_weight = max(1 / noise.error_count, min(clock.interval_ms / (BIN_COUNT * BIN_MS), 1 / BIN_COUNT))
    noise.zero_share += (is_zero - noise.zero_share) * zero_weight


@jit_inline
def restart_noise(noise: Noise, factor: float, level_shift: float) -> None:
    """Adopt a new normal that is `level_shift` away and `factor` times as noisy, and relearn quickly from there."""
    noise.previous_residual = noise.mean_residual
    noise.mean_error *= factor
    noise.mean_step *= factor
    noise.mean_residual *= max(factor, 1.0)
    noise.mean_reference += level_shift
    noise.error_count = min(noise.error_count, WARM_UP_POINTS)
    noise.residual_count = min(noise.residual_count, WARM_UP_POINTS)


@jit_inline
def restore_noise(noise: Noise, level_shift: float) -> None:
    """Return to the normal before the last new one, which is `level_shift` away, and relearn quickly from there."""
    noise.mean_error = noise.mean_residual = noise.mean_step = noise.previous_residual
    noise.mean_reference += level_shift
    noise.reference_variance = noise.covariance = noise.repeat_share = 0.0
    noise.error_count = noise.residual_count = WARM_UP_POINTS
