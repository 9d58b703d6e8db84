"""Three weeks of a column's values, in a ring of 15-minute bins of local time.

A bin holds the mean of its values. One that had an abrupt step also holds its extreme value, so that a short job stays
visible. One that was part of an excursion or a holiday is marked as excluded. Bins between two points are interpolated.
"""

from typing import Annotated

import numpy as np

from streamrcf.detect.model.arithmetic import MAX_MAGNITUDE
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Bool, FieldShape, Float32Array, Float64, Int16Array, Int64, KernelRecord
from streamrcf.time_units import DAY_MS, MINUTE_MS

BIN_MS = 15 * MINUTE_MS
BINS_PER_DAY = DAY_MS // BIN_MS
BINS_PER_WEEK = 7 * BINS_PER_DAY
# A power of two, with eight hours to spare beyond three weeks.
BIN_COUNT = 2048
_INDEX_MASK = BIN_COUNT - 1
_EXCLUDED_BIT = 1
_HALF_FLOAT_BITS = 16


class History(KernelRecord):
    """Bin b, counted from 1970 in local time, is at index `b % BIN_COUNT`. Values are relative to the origin."""

    # The open bin, and what its points have contributed.
    open_bin: Int64
    point_count: Float64
    total: Float64
    position_total: Float64
    high: Float64
    low: Float64
    is_abrupt: Bool
    is_excluded: Bool
    # Where, from 0 to 1, the points of the last closed bin lay on average.
    mean_position: Float64
    # The moving share of bins that had an abrupt step.
    abrupt_share: Float64
    # NaN for a bin without data.
    means: Annotated[Float32Array, FieldShape(BIN_COUNT)]
    # The upper half of the float32 `extreme - mean`, 0 unless the bin is abrupt. The lowest bit is _EXCLUDED_BIT.
    extremes: Annotated[Int16Array, FieldShape(BIN_COUNT)]


@jit_inline
def start_history(history: History, bin_number: int) -> None:
    """Empty `history`, and open the bin `bin_number`."""
    for index in range(BIN_COUNT):
        history.means[index] = np.nan
    open_bin(history, bin_number)


@jit_inline
def get_mean(history: History, bin_number: int) -> float:
    """Return the mean of a bin, or NaN if it has no data."""
    return np.float64(history.means[bin_number & _INDEX_MASK])


@jit_inline
def get_extreme_offset(history: History, bin_number: int) -> float:
    """Return the extreme value of a bin minus its mean, or 0 unless the bin had an abrupt step."""
    bits = (np.int64(history.extremes[bin_number & _INDEX_MASK]) & ~_EXCLUDED_BIT) << _HALF_FLOAT_BITS
    return np.float64(np.int32(bits).view(np.float32))


@jit_inline
def is_excluded(history: History, bin_number: int) -> bool:
    """Return True if a bin says nothing about the current level."""
    return bool(history.extremes[bin_number & _INDEX_MASK] & _EXCLUDED_BIT)


@jit_inline
def include_bin(history: History, bin_number: int) -> None:
    """Clear the exclusion of a bin."""
    history.extremes[bin_number & _INDEX_MASK] &= ~_EXCLUDED_BIT


@jit_inline
def write_bin(history: History, bin_number: int, mean: float, extreme_offset: float, is_bin_excluded: bool) -> None:
    """Store a bin."""
    bits = np.float32(extreme_offset).view(np.int32) >> _HALF_FLOAT_BITS
    history.means[bin_number & _INDEX_MASK] = mean
    history.extremes[bin_number & _INDEX_MASK] = bits & ~_EXCLUDED_BIT | is_bin_excluded


@jit_inline
def add_point(history: History, value: float, position: float, is_abrupt: bool) -> None:
    """Add a point at `position` from 0 to 1 to the open bin."""
    history.point_count += 1
    history.total += value
    history.position_total += position
    history.high = max(history.high, value)
    history.low = min(history.low, value)
    history.is_abrupt |= is_abrupt


@jit_helper
def close_bin(history: History, mean: float, next_bin: int, next_value: float, is_continuous: bool) -> None:
    """Store the open bin with `mean`, and open `next_bin`, in which the next point has `next_value`.

    The bins in between are interpolated if `is_continuous`, and else emptied.
    """
    bin_number = history.open_bin
    previous_mean = get_mean(history, bin_number - 1)
    center = mean if np.isnan(previous_mean) else previous_mean
    extreme = history.high if history.high - center > center - history.low else history.low
    # A bin whose extreme equals its mean must still read as abrupt.
    extreme_offset = (extreme - mean or 1 / MAX_MAGNITUDE) if history.is_abrupt else 0.0
    write_bin(history, bin_number, mean, extreme_offset, history.is_excluded)
    history.mean_position = history.position_total / max(history.point_count, 1.0)
    gap = next_bin - bin_number
    history.abrupt_share += (history.is_abrupt - history.abrupt_share * max(min(gap, BINS_PER_DAY), 1)) / (
        2 * BINS_PER_DAY
    )
    for step in range(1, min(gap, BIN_COUNT + 1)):
        interpolated = mean + (next_value - mean) * step / gap if is_continuous else np.nan
        write_bin(history, bin_number + step, interpolated, 0.0, history.is_excluded)
    open_bin(history, next_bin)


@jit_inline
def open_bin(history: History, bin_number: int) -> None:
    """Make `bin_number` the open bin, without points."""
    write_bin(history, bin_number, np.nan, 0.0, False)
    history.open_bin = bin_number
    history.point_count = history.total = history.position_total = 0.0
    history.high = -np.inf
    history.low = np.inf
    history.is_abrupt = history.is_excluded = False


@jit_helper
def find_abrupt_range(history: History, first_bin: int, last_bin: int) -> tuple[float, float]:
    """Return the lowest and highest value from `first_bin` to `last_bin`, or (inf, -inf) if none of them is abrupt."""
    bits = 0
    for bin_number in range(first_bin, last_bin + 1):
        bits |= history.extremes[bin_number & _INDEX_MASK]
    if bits & ~_EXCLUDED_BIT:
        return find_range(history, first_bin, last_bin)
    return np.inf, -np.inf


@jit_helper
def find_range(history: History, first_bin: int, last_bin: int) -> tuple[float, float]:
    """Return the lowest and highest stored value from `first_bin` to `last_bin`."""
    low = np.inf
    high = -np.inf
    for bin_number in range(first_bin, last_bin + 1):
        mean = get_mean(history, bin_number)
        if not np.isnan(mean):
            extreme = mean + get_extreme_offset(history, bin_number)
            low = min(low, mean, extreme)
            high = max(high, mean, extreme)
    return low, high
