"""The seasonal reference: medians of what a column did at this time on earlier days and weeks.

    f[k]      = gain[k] * history[t - lag[k]] + offset[k]     for lags of 1 to 7, 14 and 21 days
    daily     = level + weight_daily * (median of f over 1 to 7 days - level)
    reference = daily + weight_weekly * (median of f over 7, 14 and 21 days - daily)

The gain or the offset of a lag aligns it with the last day, so trends and growth do not distort the shape. One
observation is no pattern: a season needs two lags, and the simpler forecast then breaks their tie. A median ignores an
incident, and each weight follows a vote on whether its season has been nearer to the values than the simpler forecast.
"""

from typing import Annotated

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, clamp, get_median, insert_sorted
from streamrcf.detect.model.clock import Clock, get_level_memory
from streamrcf.detect.model.constants import VOTE_SCALES
from streamrcf.detect.model.history import (
    BIN_COUNT,
    BIN_MS,
    BINS_PER_DAY,
    BINS_PER_WEEK,
    History,
    get_mean,
    is_excluded,
)
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import FieldShape, Float64, Float64Array, Int64, KernelRecord

LAG_BINS = BINS_PER_DAY * np.array([1, 2, 3, 4, 5, 6, 7, 14, 21])
LAG_COUNT = len(LAG_BINS)
# The daily lags are those before DAILY_LAG_END, and the weekly lags those from WEEKLY_LAG_START on.
DAILY_LAG_END = 7
WEEKLY_LAG_START = 6
# A lag is aligned on this many bins, spread over the memory of the level.
_ALIGNMENT_BIN_COUNT = 24
# The search for bins that are not excluded goes back this many times as far.
_ALIGNMENT_SEARCH_FACTOR = 3


class Workspace(KernelRecord):
    """Working memory for medians. Nothing in it outlasts a call."""

    first: Annotated[Float64Array, FieldShape(_ALIGNMENT_BIN_COUNT)]
    second: Annotated[Float64Array, FieldShape(_ALIGNMENT_BIN_COUNT)]
    recent: Annotated[Float64Array, FieldShape(_ALIGNMENT_BIN_COUNT)]
    lagged: Annotated[Float64Array, FieldShape(_ALIGNMENT_BIN_COUNT)]


class Vote(KernelRecord):
    """Moving averages of how much nearer to the values a forecast was than a simpler one, and of their distance."""

    advantage: Float64
    distance: Float64


class Season(KernelRecord):
    """The day or the week."""

    vote: Vote
    # For the open bin: how many lags have data, their forecast, and the forecast that it competes with.
    lag_count: Int64
    forecast: Float64
    simpler_forecast: Float64


class Seasons(KernelRecord):
    """The level and the seasons of a column, relative to its origin."""

    level: Float64
    # The reference of the open bin minus `level`, its slope per bin, and the reference of the next bin.
    seasonal_offset: Float64
    slope: Float64
    next_reference: Float64
    # The first bin of the current normal level. Earlier bins do not align the lags.
    first_level_bin: Int64
    last_aligned_lag: Int64
    daily: Season
    weekly: Season
    # The gain of each lag minus 1, and its offset.
    growths: Annotated[Float64Array, FieldShape(LAG_COUNT)]
    offsets: Annotated[Float64Array, FieldShape(LAG_COUNT)]


@jit_inline
def cast_vote(vote: Vote, value: float, simpler: float, forecast: float, scale: float, weight: float) -> None:
    """Count, with `weight`, whether `forecast` or `simpler` was nearer to `value`. A NaN `forecast` abstains."""
    if not np.isnan(forecast):
        nearest_value = clamp(value, simpler, forecast)
        distance = abs(forecast - simpler)
        bound = distance + VOTE_SCALES * scale + EPSILON
        advantage = abs(nearest_value - simpler) - abs(nearest_value - forecast)
        vote.advantage += (advantage / bound - vote.advantage) * weight
        vote.distance += (distance / bound - vote.distance) * weight


@jit_inline
def get_vote_weight(vote: Vote) -> float:
    """Return a forecast's weight: 1/2 if it is as good as the simpler one, and 1 if it wins three votes of four."""
    return clamp(0.5 + vote.advantage / (vote.distance + EPSILON), 0.0, 1.0)


@jit_inline
def is_established(season: Season) -> bool:
    """Return True if `season` is in use and better than the simpler forecast."""
    return season.lag_count > 1 and season.vote.advantage > 0


@jit_inline
def apply_alignment(seasons: Seasons, lag: int, value: float) -> float:
    """Return what `value`, observed at the lag with index `lag`, corresponds to at the current level."""
    return value + seasons.growths[lag] * value + seasons.offsets[lag]


@jit_helper
def forecast_bin(seasons: Seasons, history: History, workspace: Workspace, bin_number: int) -> float:
    """Return the reference of the bin `bin_number`, and leave its parts in `seasons.daily` and `seasons.weekly`."""
    daily = _refine_forecast(seasons, seasons.daily, history, workspace, bin_number, 0, DAILY_LAG_END, seasons.level)
    return _refine_forecast(seasons, seasons.weekly, history, workspace, bin_number, WEEKLY_LAG_START, LAG_COUNT, daily)


@jit_helper
def update_reference(seasons: Seasons, history: History, workspace: Workspace) -> None:
    """Compute the reference of the open bin, and its slope."""
    previous = forecast_bin(seasons, history, workspace, history.open_bin - 1)
    seasons.next_reference = forecast_bin(seasons, history, workspace, history.open_bin + 1)
    reference = forecast_bin(seasons, history, workspace, history.open_bin)
    seasons.seasonal_offset = reference - seasons.level
    # The gentler of the slopes on either side: a wave comes out smooth, and a step stays sharp.
    seasons.slope = clamp(0.0, reference - previous, seasons.next_reference - reference)


@jit_inline
def vote_on_seasons(seasons: Seasons, bin_mean: float, scale: float, bin_count: float) -> None:
    """Count the votes of a closed bin, which stands for `bin_count` bins. Each memory is the span of the lags."""
    daily = seasons.daily
    weekly = seasons.weekly
    daily_weight = min(bin_count / BINS_PER_WEEK, 1 / DAILY_LAG_END)
    cast_vote(daily.vote, bin_mean, daily.simpler_forecast, daily.forecast, scale, daily_weight)
    weekly_weight = daily_weight / (LAG_COUNT - WEEKLY_LAG_START)
    cast_vote(weekly.vote, bin_mean, weekly.simpler_forecast, weekly.forecast, scale, weekly_weight)


@jit_helper
def align_lag(seasons: Seasons, history: History, workspace: Workspace, clock: Clock, lag: int, zero: float) -> None:
    """Set the gain or the offset of `lag`, whichever fits better, to the median over the recent bins.

    `zero` is the value 0 relative to the origin, or infinity for a column with negative values, which has no gain.
    """
    stride = int(get_level_memory(clock) / (_ALIGNMENT_BIN_COUNT * BIN_MS))
    oldest_bin = max(
        history.open_bin - stride * _ALIGNMENT_BIN_COUNT * _ALIGNMENT_SEARCH_FACTOR, seasons.first_level_bin
    )
    oldest_bin = max(oldest_bin, history.open_bin + LAG_BINS[lag] - BIN_COUNT + 1)
    count = 0
    has_gain = True
    for bin_number in range(history.open_bin - 1, oldest_bin - 1, -max(stride, 1)):
        recent = get_mean(history, bin_number)
        lagged = get_mean(history, bin_number - LAG_BINS[lag])
        if count < _ALIGNMENT_BIN_COUNT and not np.isnan(recent - lagged) and not is_excluded(history, bin_number):
            workspace.recent[count] = recent
            workspace.lagged[count] = lagged
            has_gain &= lagged > zero
            if has_gain:
                insert_sorted(workspace.second, count, (recent - lagged) / (lagged - zero))
            count = insert_sorted(workspace.first, count, recent - lagged)
    if not count:
        return
    offset = get_median(workspace.first, count)
    growth = get_median(workspace.second, count)
    advantage = 0.0
    for index in range(count if has_gain else 0):
        difference = workspace.recent[index] - workspace.lagged[index]
        advantage += abs(difference - offset) - abs(difference - growth * (workspace.lagged[index] - zero))
    # A very large gain comes from a lag near zero, and would magnify its noise.
    has_gain &= advantage >= 0 and growth < VOTE_SCALES
    seasons.growths[lag] = growth if has_gain else 0.0
    seasons.offsets[lag] = -growth * zero if has_gain else offset


@jit_helper
def _refine_forecast(
    seasons: Seasons,
    season: Season,
    history: History,
    workspace: Workspace,
    bin_number: int,
    first_lag: int,
    end_lag: int,
    simpler_forecast: float,
) -> float:
    """Return `simpler_forecast` moved towards the median of the lags from `first_lag` to before `end_lag`."""
    count = 0
    for lag in range(first_lag, end_lag):
        value = get_mean(history, bin_number - LAG_BINS[lag])
        if not np.isnan(value):
            count = insert_sorted(workspace.first, count, apply_alignment(seasons, lag, value))
    season.lag_count = count
    season.simpler_forecast = simpler_forecast
    if count == 2:
        count = insert_sorted(workspace.first, count, simpler_forecast)
    # A single lag is not used but takes part in the vote, so that the weight is known when the second arrives.
    season.forecast = get_median(workspace.first, count)
    if count < 2:
        return simpler_forecast
    return simpler_forecast + get_vote_weight(season.vote) * (season.forecast - simpler_forecast)
