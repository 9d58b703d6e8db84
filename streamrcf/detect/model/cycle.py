"""A period other than the day and the week, such as that of an hourly job or of a 7-hour wave.

At a fit, the highest peak of the autocorrelation of the residual gives the period. A table then learns the mean
residual at each phase, and has a weight by the same vote as a season. The table's own mean is left to the level.
"""

from typing import Annotated

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, MAX_MAGNITUDE, clip
from streamrcf.detect.model.clock import Clock
from streamrcf.detect.model.constants import CYCLE_MEMORY_PERIODS, MIN_CYCLE_CORRELATION
from streamrcf.detect.model.seasons import Vote, cast_vote, get_vote_weight
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.pointers import get_array_view, get_pointer
from streamrcf.jit.record_types import (
    ByteArray,
    FieldShape,
    Float32Array,
    Float64,
    Float64Array,
    Int16Array,
    Int64,
    KernelRecord,
)
from streamrcf.time_units import DAY_MS

_MAX_PHASE_COUNT = 256
# The search reads at most this many residuals, and needs three periods among them.
_MAX_SEARCHED_POINTS = 4096
_MIN_PERIOD_COUNT = 3
CYCLE_SCRATCH_BYTES = 2 * _MAX_SEARCHED_POINTS
# Residuals are rounded to this many units per root mean square, within a byte, so that sums are exact in 32 bits.
_QUANTIZATION_UNITS = 32.0
_MAX_QUANTIZED = 127.0
# A multiple of the period correlates as well as the period, so a longer lag must be better by this factor.
_LONGER_LAG_FACTOR = 1.1
# Periods that differ by less than this fraction are the same. One of whole days is left to the seasons.
_PERIOD_TOLERANCE = 0.05


class Cycle(KernelRecord):
    """The cycle of a column. It has none while `period_ms` is 0."""

    period_ms: Float64
    start_ms: Int64  # a Unix time at phase 0
    phase_count: Int64
    learned_periods: Float64
    table_mean: Float64
    phase: Int64  # of the current point
    vote: Vote
    table: Annotated[Float32Array, FieldShape(_MAX_PHASE_COUNT)]


@jit_inline
def forecast_cycle(cycle: Cycle, time_ms: int) -> float:
    """Return what the cycle adds to the reference at the Unix time `time_ms`."""
    if not cycle.period_ms:
        return 0.0
    cycle.phase = int(_get_position(cycle, time_ms) * cycle.phase_count + 0.5) % cycle.phase_count
    weight = get_vote_weight(cycle.vote) if cycle.learned_periods > 2 else 0.0
    return weight * (cycle.table[cycle.phase] - cycle.table_mean)


@jit_helper
def learn_cycle(cycle: Cycle, clock: Clock, residual: float, scale: float, limit: float) -> None:
    """Learn the seasonal `residual` of the current point. Once the table has settled, it moves by at most `limit`."""
    periods = min(clock.interval_ms / cycle.period_ms, 1.0)
    entry = np.float64(cycle.table[cycle.phase])
    weight = periods / CYCLE_MEMORY_PERIODS
    cycle.learned_periods += periods
    cycle.table_mean += (entry - cycle.table_mean) * weight
    if cycle.learned_periods > 1:
        cast_vote(cycle.vote, residual - cycle.table_mean, 0.0, entry - cycle.table_mean, scale, weight / 2)
    error = clip(residual - entry, limit if cycle.learned_periods > _MIN_PERIOD_COUNT else MAX_MAGNITUDE)
    visit_count = min(np.ceil(cycle.learned_periods), CYCLE_MEMORY_PERIODS)
    cycle.table[cycle.phase] = entry + error / visit_count * min(periods * cycle.phase_count, 1.0)


@jit_helper
def search_cycle(
    cycle: Cycle, clock: Clock, values: Float64Array, residuals: Float32Array, end_entry: int, scratch: ByteArray
) -> None:
    """Search the rings `values` and `residuals` before `end_entry`.

    The period of a cycle that is new or useful is corrected on the values, since it has left the residuals.
    """
    count = min(end_entry, len(residuals), _MAX_SEARCHED_POINTS)
    quantized = get_array_view(get_pointer(scratch, np.int16), (count,))
    if cycle.period_ms and (cycle.learned_periods < 2 * _MIN_PERIOD_COUNT or cycle.vote.advantage > 0):
        _quantize_ring(values, end_entry - count, quantized)
        period_ms = refine_period(quantized, cycle.period_ms / clock.interval_ms) * clock.interval_ms
        if abs(period_ms - cycle.period_ms) < _PERIOD_TOLERANCE * cycle.period_ms:
            cycle.start_ms = clock.time_ms - int(_get_position(cycle, clock.time_ms) * period_ms)
            cycle.period_ms = period_ms
        return
    _quantize_ring(residuals, end_entry - count, quantized)
    period = refine_period(quantized, find_period(quantized))
    period_ms = period * clock.interval_ms
    days = period_ms / DAY_MS
    is_daily = np.rint(days) > 0 and abs(days - np.rint(days)) < _PERIOD_TOLERANCE
    cycle.period_ms = 0.0 if is_daily else period_ms
    cycle.start_ms = clock.time_ms
    cycle.phase_count = min(int(np.rint(period)), _MAX_PHASE_COUNT)
    cycle.learned_periods = cycle.table_mean = cycle.vote.advantage = cycle.vote.distance = 0.0
    for phase in range(_MAX_PHASE_COUNT):
        cycle.table[phase] = 0.0


@jit_inline
def _get_position(cycle: Cycle, time_ms: int) -> float:
    """Return the position in the period, from 0 to 1, of the Unix time `time_ms`."""
    return (time_ms - cycle.start_ms) / cycle.period_ms % 1.0


@jit_helper
def find_period(values: Int16Array) -> float:
    """Return the period of the centered `values` in whole points, or 0 if they have none."""
    max_lag = len(values) // _MIN_PERIOD_COUNT
    variance = _compute_covariance(values, 0) + EPSILON
    best_lag = 0
    best = previous = 0.0
    current = trough = 1.0
    for lag in range(max_lag):
        following = _compute_covariance(values, lag + 1) / variance
        # A slow wander also correlates, but does not first fall to a trough.
        is_peak = previous <= current >= following and current - max(trough, 0.0) > MIN_CYCLE_CORRELATION
        if is_peak and current > best * _LONGER_LAG_FACTOR:
            best = current
            best_lag = lag
        trough = min(trough, current)
        previous = current
        current = following
    return 1.0 * best_lag


@jit_helper
def refine_period(values: Int16Array, period: float) -> float:
    """Return `period` to a fraction of a point, from the peaks of the autocorrelation of `values` at its multiples."""
    min_covariance = MIN_CYCLE_CORRELATION * _compute_covariance(values, 0)
    multiple = 1
    while 0 < multiple * period < len(values) / 2:
        lag = int(np.rint(multiple * period))
        covariance = _compute_covariance(values, lag)
        for step in (-1, 1):
            while abs(lag + step - multiple * period) < period / 4 + 1:
                following = _compute_covariance(values, lag + step)
                if following <= covariance:
                    break
                covariance = following
                lag += step
        if covariance <= min_covariance:
            break
        period = lag / multiple
        multiple *= 2
    return period


@jit_inline
def _quantize_ring(ring: Float32Array | Float64Array, first_entry: int, output: Int16Array) -> None:
    """Fill `output` with the centered and scaled entries of `ring` from `first_entry` on."""
    origin = np.float64(ring[first_entry % len(ring)])
    total = squares = 0.0
    for index in range(len(output)):
        value = clip(ring[(first_entry + index) % len(ring)] - origin, MAX_MAGNITUDE)
        total += value
        squares += value * value
    mean = total / len(output)
    factor = _QUANTIZATION_UNITS / (np.sqrt(max(squares / len(output) - mean * mean, 0.0)) + EPSILON)
    for index in range(len(output)):
        value = clip(ring[(first_entry + index) % len(ring)] - origin, MAX_MAGNITUDE)
        output[index] = np.rint(clip((value - mean) * factor, _MAX_QUANTIZED))


@jit_helper
def _compute_covariance(values: Int16Array, lag: int) -> float:
    """Return the mean product of the centered `values` and those `lag` points earlier."""
    total = np.int32(0)
    for index in range(len(values) - lag):
        total = np.int32(total + np.int32(values[np.uintp(index)]) * np.int32(values[np.uintp(index + lag)]))
    return float(total / (len(values) - lag))
