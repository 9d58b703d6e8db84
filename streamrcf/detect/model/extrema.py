"""The range of a column's earlier values, and how far a point lies beyond it.

The range covers the last three to six weeks. It lags by 16 to 32 points, or an incident would be measured against its
own start. It is kept for the values and for their short mean, which sets a record when a modest rise lasts.
"""

from typing import Annotated

from streamrcf.detect.model.arithmetic import EPSILON
from streamrcf.detect.model.clock import Clock
from streamrcf.detect.model.constants import NOVELTY_POINTS, RANGE_SCALES, TYPICAL_POINTS
from streamrcf.detect.model.history import BIN_COUNT, BIN_MS
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import FieldShape, Float64, Float64Array, Int64, KernelRecord

_BLOCK_POINTS = 16
# A value passes through these stages, in this order.
_STAGE_COUNT = 4
_OPEN_BLOCK, _LAST_BLOCK, _ERA, _LAST_ERA = range(_STAGE_COUNT)


class Range(KernelRecord):
    """The highest and lowest value in each stage."""

    highs: Annotated[Float64Array, FieldShape(_STAGE_COUNT)]
    lows: Annotated[Float64Array, FieldShape(_STAGE_COUNT)]


class Extrema(KernelRecord):
    """The ranges of a column, relative to its origin."""

    count: Int64
    era_bins: Float64  # the length of the current era, in which a point counts as at most one bin
    short_mean: Float64
    typical_excess: Float64
    values: Range
    means: Range


@jit_inline
def _get_width(value_range: Range) -> float:
    """Return the distance from the lowest earlier value to the highest."""
    return _get_high(value_range) - _get_low(value_range)


@jit_inline
def update_extrema(extrema: Extrema, clock: Clock, value: float, scale: float) -> float:
    """Learn `value`, and return by what fraction of the range it sets a record, from 0 to 1.

    Noise of `scale` sets small records and a trend sets them all the time, so neither counts.
    """
    extrema.count += 1
    extrema.short_mean += (value - extrema.short_mean) / NOVELTY_POINTS
    excess = max(_add_value(extrema.values, value, scale / 2), _add_value(extrema.means, extrema.short_mean, scale / 4))
    record = max(excess - 2 * extrema.typical_excess, 0.0)
    extrema.typical_excess += (excess - extrema.typical_excess) / min(extrema.count, TYPICAL_POINTS)
    if extrema.count % _BLOCK_POINTS == 0:
        extrema.era_bins += _BLOCK_POINTS * min(clock.interval_ms / BIN_MS, 1.0)
        is_new_era = extrema.era_bins >= BIN_COUNT
        if is_new_era:
            extrema.era_bins = 0.0
        _close_block(extrema.values, value, is_new_era)
        _close_block(extrema.means, extrema.short_mean, is_new_era)
    return record


def include_earlier_range(extrema: Extrema, low: float, high: float) -> None:
    """Count the range from `low` to `high` as that of the last era."""
    for value_range in extrema.values, extrema.means:
        value_range.lows[_LAST_ERA] = low
        value_range.highs[_LAST_ERA] = high


@jit_inline
def _get_high(value_range: Range) -> float:
    return float(max(value_range.highs[_ERA], value_range.highs[_LAST_ERA]))


@jit_inline
def _get_low(value_range: Range) -> float:
    return float(min(value_range.lows[_ERA], value_range.lows[_LAST_ERA]))


@jit_inline
def _add_value(value_range: Range, value: float, scale: float) -> float:
    """Add `value` to the open block, and return its excess over the earlier range as a fraction of that range."""
    value_range.highs[_OPEN_BLOCK] = max(value_range.highs[_OPEN_BLOCK], value)
    value_range.lows[_OPEN_BLOCK] = min(value_range.lows[_OPEN_BLOCK], value)
    excess = max(value - _get_high(value_range), _get_low(value_range) - value) - scale
    if excess <= 0:
        return 0.0
    return min(excess / max(_get_width(value_range), 2 * RANGE_SCALES * scale, EPSILON), 1.0)


@jit_helper
def _close_block(value_range: Range, value: float, is_new_era: bool) -> None:
    """Move each block one stage on, and open a block with `value`."""
    for bounds, sign in ((value_range.highs, 1.0), (value_range.lows, -1.0)):
        if is_new_era:
            bounds[_LAST_ERA] = bounds[_ERA]
        if is_new_era or sign * bounds[_LAST_BLOCK] > sign * bounds[_ERA]:
            bounds[_ERA] = bounds[_LAST_BLOCK]
        bounds[_LAST_BLOCK] = bounds[_OPEN_BLOCK]
        bounds[_OPEN_BLOCK] = value
