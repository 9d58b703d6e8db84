"""Quantiles of histograms, interpolated linearly within a bucket as by `histogram_quantile`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.jit.decorators import jit_helper, jit_kernel
from streamrcf.jit.record_types import Float64Array, Int64Array


class Buckets(NamedTuple):
    """Buckets of any number of histograms, in any order. Those with the same histogram and upper bound add up.

    A bucket with a lower bound counts only the observations above it. One with NaN counts all up to its upper bound.
    """

    histogram_indices: NDArray[np.integer]
    lower_bounds: NDArray[np.float64]
    upper_bounds: NDArray[np.float64]
    counts: NDArray[np.float64]


def compute_quantiles(buckets: Buckets, quantiles: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the value at each of `quantiles`, which has a row for each histogram. That of an empty one is NaN."""
    order = np.lexsort((buckets.upper_bounds, buckets.histogram_indices))
    starts = buckets.histogram_indices[order].searchsorted(np.arange(len(quantiles) + 1))
    values = np.array(quantiles, np.float64, order="C")
    _replace_quantiles(starts, buckets.lower_bounds[order], buckets.upper_bounds[order], buckets.counts[order], values)
    return values


@jit_kernel
def _replace_quantiles(
    starts: Int64Array,
    lower_bounds: Float64Array,
    upper_bounds: Float64Array,
    counts: Float64Array,
    table: Float64Array,
) -> None:
    """Replace each quantile in `table` with its value. Histogram i has the sorted buckets from `starts[i]` on."""
    for histogram in range(len(table)):
        start = starts[histogram]
        end = _accumulate_buckets(start, starts[histogram + 1], lower_bounds, upper_bounds, counts)
        for column in range(table.shape[1]):
            table[histogram, column] = _interpolate_quantile(
                table[histogram, column], lower_bounds[start:end], upper_bounds[start:end], counts[start:end]
            )


@jit_helper
def _accumulate_buckets(
    start: int, end: int, lower_bounds: Float64Array, upper_bounds: Float64Array, counts: Float64Array
) -> int:
    """Merge the buckets from `start` to `end` in place, into distinct cumulative ones. Return where those end."""
    merged_end = start
    sparse_count = 0.0
    cumulative_count = 0.0
    bound_count = 0.0
    for index in range(start, end):
        if np.isnan(lower_bounds[index]):
            bound_count += counts[index]
        else:
            sparse_count += counts[index]
        if index + 1 == end or upper_bounds[index + 1] != upper_bounds[index]:
            # Members with different bounds can make a cumulative count fall.
            cumulative_count = max(cumulative_count, bound_count)
            bound_count = 0.0
            lower_bounds[merged_end] = lower_bounds[index]
            upper_bounds[merged_end] = upper_bounds[index]
            counts[merged_end] = cumulative_count + sparse_count
            merged_end += 1
    return merged_end


@jit_helper
def _interpolate_quantile(
    quantile: float, lower_bounds: Float64Array, upper_bounds: Float64Array, counts: Float64Array
) -> float:
    if not len(counts) or counts[-1] <= 0:
        return np.nan
    if np.isnan(lower_bounds[-1]) and (len(counts) == 1 or upper_bounds[-1] != np.inf):
        return np.nan
    rank = quantile * counts[-1]
    index = 0
    while index + 1 < len(counts) and (counts[index] < rank or counts[index] <= 0):
        index += 1
    upper_bound = upper_bounds[index]
    lower_bound = lower_bounds[index]
    if np.isnan(lower_bound):
        lower_bound = upper_bounds[index - 1] if index else min(upper_bound, 0.0)
    if upper_bound == np.inf:
        return lower_bound
    if lower_bound == -np.inf:
        return upper_bound
    count_below = counts[index - 1] if index else 0.0
    return lower_bound + (upper_bound - lower_bound) * (rank - count_below) / (counts[index] - count_below)
