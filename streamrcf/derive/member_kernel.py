"""Compiled functions on one member: its samples, and its rate or level in an interval."""

import numpy as np

from streamrcf.derive.structs import (
    COUNT,
    IS_DELTA,
    IS_ERROR,
    IS_SELECTED,
    QUANTILE,
    SPARSE_BUCKET,
    TOTAL,
    UNSET_MS,
    Family,
    Member,
    PendingSample,
)
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Float64Array
from streamrcf.points import NO_START_MS
from streamrcf.time_units import MINUTE_MS, SECOND_MS

# A member with no sample for this long is gone. It is the lookback delta of Prometheus.
STALENESS_MS = 5 * MINUTE_MS
# A member is also present for this many of its steps, which allows for one missed scrape.
_STALENESS_STEPS = 2.5
# The step grows by at most this factor with each sample, so that a missed scrape does not double it.
_MAX_STEP_GROWTH = 1.25
# A counter that falls to more than this share of its value has probably not been reset.
_MAX_RESET_SHARE = 0.5
# A new process is left out of a gauge for the first time in any case, and up to the second while it is still filling
# its heap, caches and pools: while it is below the level of its family, and has had a new peak within the third.
_MIN_WARM_UP_MS = 3 * MINUTE_MS
_MAX_WARM_UP_MS = 30 * MINUTE_MS
_WARM_UP_PLATEAU_MS = 5 * MINUTE_MS
# A gauge that misses a scrape and returns with less than this share of its value has restarted.
_MAX_RESTART_SHARE = 0.75
_MISSED_SCRAPE_STEPS = 1.5


@jit_inline
def start_member(member: Member, family: Family, sample: PendingSample, interval_ms: int) -> None:
    """Initialize the state of `member` for its first `sample`, which `add_sample` must then add."""
    member.is_new = True
    member.last_ms = UNSET_MS
    member.step_ms = 0
    member.rate = 0.0
    member.level = np.nan
    member.baseline = np.nan
    member.missed_count = 0
    member.has_recent_start = sample.start_ms != NO_START_MS and sample.start_ms >= family.last_end_ms - interval_ms
    # An old process creates these series at their first event, and gives them its own start time.
    is_created_on_demand = member.role == SPARSE_BUCKET or (member.flags & IS_ERROR) != 0
    is_old = sample.start_ms != NO_START_MS and not member.has_recent_start and not is_created_on_demand
    member.first_value = np.nan if is_old or member.flags & IS_DELTA else sample.value
    _start_warm_up(member, sample, family.level)
    if np.isnan(family.level) and np.isnan(family.rate):
        # The family is new, so nothing shows that the process is.
        member.warm_up_start_ms = UNSET_MS


@jit_inline
def _start_warm_up(member: Member, sample: PendingSample, warm_level: float) -> None:
    member.warm_up_start_ms = sample.time_ms
    member.warm_level = warm_level
    member.peak = sample.value
    member.peak_ms = sample.time_ms


@jit_inline
def add_sample(member: Member, family: Family, sample: PendingSample) -> None:
    """Add `sample` to the open interval. Unless the member is a delta, it must be later than the member's last one."""
    if member.flags & IS_DELTA:
        member.increase += sample.value
        if sample.start_ms != NO_START_MS and sample.start_ms < sample.time_ms:
            member.step_ms = sample.time_ms - sample.start_ms
            member.covered_ms += member.step_ms
    elif member.last_ms != UNSET_MS:
        _add_step(member, family, sample)
    if sample.value > member.peak:
        member.peak = sample.value
        member.peak_ms = sample.time_ms
    member.last_ms = max(member.last_ms, sample.time_ms)
    member.last_value = sample.value
    member.value_sum += sample.value
    member.sample_count += 1


@jit_inline
def _add_step(member: Member, family: Family, sample: PendingSample) -> None:
    """Account for the change from the member's last reading to `sample`."""
    gap_ms = sample.time_ms - member.last_ms
    has_missed_scrape = member.step_ms > 0 and gap_ms > _MISSED_SCRAPE_STEPS * member.step_ms
    if has_missed_scrape and 0 < sample.value < _MAX_RESTART_SHARE * member.last_value:
        _start_warm_up(member, sample, member.baseline)
    member.step_ms = min(gap_ms, int(member.step_ms * _MAX_STEP_GROWTH) + 1) if member.step_ms else gap_ms
    has_new_start = sample.start_ms != NO_START_MS and member.last_ms < sample.start_ms < sample.time_ms
    is_reset = sample.value < member.last_value or has_new_start
    member.increase += sample.value if is_reset else sample.value - member.last_value
    member.covered_ms += gap_ms
    member.is_reset |= is_reset
    if is_reset and member.role < QUANTILE and sample.value <= _MAX_RESET_SHARE * member.last_value:
        member.warm_up_start_ms = sample.time_ms
    if member.role == COUNT or member.role == TOTAL:
        family.rise_count += sample.value > member.last_value
        family.fall_count += _MAX_RESET_SHARE * member.last_value < sample.value < member.last_value


@jit_inline
def _is_stale(member: Member, end_ms: int, min_staleness_ms: int) -> bool:
    return end_ms - member.last_ms > max(min_staleness_ms, _STALENESS_STEPS * member.step_ms)


@jit_helper
def estimate_rate(
    member: Member, end_ms: int, interval_ms: int, span_ms: int, is_first_value_plausible: bool
) -> tuple[float, float, float, float]:
    """Return four rates per second of a counter in the interval up to `end_ms`: measured, held, lowest and highest.

    The measured rate assumes that a member whose next sample is overdue has stopped, and the held rate that it has
    missed a scrape. All are NaN if the rate is unknown. `span_ms` is the time since the family's last interval.
    """
    is_overdue = member.last_ms + member.step_ms <= end_ms
    if member.flags & IS_DELTA and not member.step_ms:
        # These are increments, such as one for each event, so the absence of a sample means 0.
        rate = member.increase * SECOND_MS / span_ms
        return rate, rate, rate, rate
    if not member.sample_count:
        held_rate = 0.0 if _is_stale(member, end_ms, STALENESS_MS) else member.rate
        rate = 0.0 if is_overdue else held_rate
        return rate, held_rate, rate, held_rate
    whole_ms = max(member.covered_ms, interval_ms)
    min_rate = member.increase * SECOND_MS / whole_ms
    covered_rate = member.increase * SECOND_MS / member.covered_ms if member.covered_ms else np.nan
    if member.is_new and not np.isnan(member.first_value) and (member.has_recent_start or is_first_value_plausible):
        increase = member.first_value + member.increase
        rate = increase * SECOND_MS / max(whole_ms, span_ms)
        return rate, rate, min(min_rate, rate), np.fmax(increase * SECOND_MS / whole_ms, covered_rate)
    if not member.covered_ms:
        return np.nan, np.nan, np.nan, np.nan
    rate = min_rate if is_overdue else covered_rate
    # The increase between the last reading and a reset is lost.
    held_rate = max(covered_rate, member.rate) if member.is_reset else covered_rate
    return rate, held_rate, min_rate if member.is_new else rate, held_rate


@jit_helper
def update_level(member: Member, end_ms: int, interval_ms: int) -> None:
    """Set the level of a gauge in the interval up to `end_ms`. It is NaN if the member is gone or warming up."""
    is_latest_value = (member.flags & IS_SELECTED) != 0 or member.role == QUANTILE
    if not member.sample_count:
        if _is_stale(member, end_ms, interval_ms if is_latest_value else STALENESS_MS):
            member.level = np.nan
    elif is_latest_value:
        member.level = member.last_value
    elif _is_warming_up(member):
        member.level = np.nan
    else:
        member.warm_level = np.nan
        member.level = member.value_sum / member.sample_count


@jit_inline
def is_cold(member: Member) -> bool:
    """Return True if the process of `member` started within the last few minutes."""
    return member.last_ms - member.warm_up_start_ms < _MIN_WARM_UP_MS


@jit_inline
def is_established(member: Member) -> bool:
    """Return True if `member` is older than any warm-up."""
    return member.last_ms - member.warm_up_start_ms >= _MAX_WARM_UP_MS


@jit_inline
def _is_warming_up(member: Member) -> bool:
    is_filling = member.peak < member.warm_level and member.last_ms - member.peak_ms < _WARM_UP_PLATEAU_MS
    return is_cold(member) or (is_filling and not is_established(member))


@jit_helper
def start_history(rates: Float64Array, family: Family, interval_ms: int) -> None:
    """Fill the history `rates` of a new member: 0 for the intervals that `family` has had, and else unknown."""
    for age in range(len(rates)):
        rates[(family.last_end_ms // interval_ms - age) % len(rates)] = (
            0.0 if age < family.interval_count - 1 else np.nan
        )


@jit_helper
def update_history(rates: Float64Array, rate: float, end_ms: int, interval_ms: int, span_ms: int) -> float:
    """Store `rate` in the ring buffer `rates`, and return the mean of the known rates in it."""
    interval_index = end_ms // interval_ms
    for age in range(min(span_ms // interval_ms, len(rates))):
        rates[(interval_index - age) % len(rates)] = np.nan if age else rate
    rate_sum = 0.0
    known_count = 0
    for stored_rate in rates:
        if not np.isnan(stored_rate):
            rate_sum += stored_rate
            known_count += 1
    return rate_sum / known_count if known_count else np.nan


@jit_inline
def clear_interval(member: Member) -> None:
    """Start the next interval of `member`."""
    member.missed_count = 0 if member.sample_count else member.missed_count + 1
    member.sample_count = 0
    member.increase = 0.0
    member.covered_ms = 0
    member.value_sum = 0.0
    member.is_new = False
    member.is_reset = False
