"""The kernel that applies samples to their members, and turns each closed interval of a family into a frame."""

import numpy as np

from streamrcf.derive.member_kernel import (
    STALENESS_MS,
    add_sample,
    clear_interval,
    estimate_rate,
    is_cold,
    is_established,
    start_history,
    start_member,
    update_history,
    update_level,
)
from streamrcf.derive.structs import (
    GAUGE,
    IS_DELTA,
    IS_SCORED,
    IS_SELECTED,
    NO_ROW,
    QUANTILE,
    UNSET_MS,
    Family,
    Frame,
    FrameCounts,
    FrameEntry,
    Member,
    PendingSample,
)
from streamrcf.jit.decorators import jit_helper, jit_inline, jit_kernel
from streamrcf.jit.record_types import Float64Array, RecordArray
from streamrcf.time_units import SECOND_MS

# A member expires after this many intervals of its family without a sample, or after its range if that is longer.
MEMBER_EXPIRY_INTERVALS = 20
# The first readings of new counters are an increase if together they are at most this many times what the family
# counts in an interval, plus the second number. Otherwise they belong to an old process that has just been discovered.
_MAX_FIRST_VALUE_INTERVALS = 3
_MAX_FIRST_VALUE_WHEN_IDLE = 100
# Counters are gauges if at least this many of their recent steps are falls, and at least this many for each rise.
_MIN_FALL_COUNT = 1.5
_MIN_FALLS_PER_RISE = 0.1
_STEP_COUNT_DECAY = 1 - 1 / 256
# The spans, in intervals, of the moving averages of a family's rate, of its change, and of values and levels.
_RATE_EWMA_SPAN = 2
_CHANGE_EWMA_SPAN = 16
_VALUE_EWMA_SPAN = 60
# Within this many intervals, every member that ran before the family's first sample has had two samples.
_START_UP_INTERVALS = 2


@jit_kernel
def apply_samples(
    start_index: int,
    samples: RecordArray[PendingSample],
    interval_ms: int,
    grace_ms: int,
    members: RecordArray[Member],
    families: RecordArray[Family],
    history: Float64Array,
    frames: RecordArray[Frame],
    entries: RecordArray[FrameEntry],
    frame_counts: RecordArray[FrameCounts],
) -> int:
    """Apply `samples`, which are in time order, then close the intervals of `families` that are past the grace.

    The steps are numbered through both arrays. Returns the number of the first step from `start_index` on for which
    `frames` or `entries` is too short, or the number of steps. `frame_counts` has one element.
    """
    counts = frame_counts[0]
    for index in range(start_index, len(samples) + len(families)):
        is_sample = index < len(samples)
        family_index = members[samples[index].row].family if is_sample else index - len(samples)
        family = families[family_index]
        next_time_ms = samples[index].time_ms if is_sample else family.clock_ms - grace_ms + 1
        if UNSET_MS < family.open_end_ms < next_time_ms:
            if counts.frame_count == len(frames) or counts.entry_count + family.member_count > len(entries):
                return index
            frames[counts.frame_count].family = family_index
            _close_interval(family, interval_ms, members, history, frames[counts.frame_count], entries, counts)
        if is_sample:
            _apply_sample(samples[index], family, interval_ms, members, history, counts)
    return len(samples) + len(families)


@jit_inline
def _apply_sample(
    sample: PendingSample,
    family: Family,
    interval_ms: int,
    members: RecordArray[Member],
    history: Float64Array,
    counts: FrameCounts,
) -> None:
    """Add `sample` to the open interval of `family`. A sample of a closed interval thus counts in a later one."""
    member = members[sample.row]
    is_ordered = not member.is_linked or (member.flags & IS_DELTA) != 0 or sample.time_ms > member.last_ms
    if not is_ordered or sample.time_ms < family.last_end_ms - STALENESS_MS:
        is_repeated = member.is_linked and sample.time_ms == member.last_ms
        counts.late_count += not is_repeated and not member.flags & IS_SCORED
        return
    if family.open_end_ms == UNSET_MS:
        family.open_end_ms = max(-(-sample.time_ms // interval_ms) * interval_ms, family.last_end_ms + interval_ms)
    if not member.is_linked:
        _link_member(family, members, sample.row)
        family.member_count += 1
        start_member(member, family, sample, interval_ms)
        start_history(history[member.history_offset :][: member.history_length], family, interval_ms)
    add_sample(member, family, sample)


@jit_inline
def _link_member(family: Family, members: RecordArray[Member], row: int) -> None:
    if family.last_row == NO_ROW:
        family.first_row = row
    else:
        members[family.last_row].next_row = row
    family.last_row = row
    members[row].next_row = NO_ROW
    members[row].is_linked = True


@jit_helper
def _close_interval(
    family: Family,
    interval_ms: int,
    members: RecordArray[Member],
    history: Float64Array,
    frame: Frame,
    entries: RecordArray[FrameEntry],
    counts: FrameCounts,
) -> None:
    """Write the open interval of `family` to `frame` and `entries`, and unlink the members that have expired."""
    end_ms = family.open_end_ms
    span_ms = end_ms - family.last_end_ms if family.interval_count else interval_ms
    frame.end_ms = end_ms
    is_plausible = _describe_members(family, members, frame, interval_ms, span_ms)
    has_rate, should_hold = _update_family_rate(family, members, frame, interval_ms, span_ms, is_plausible)
    has_level = _update_family_level(family, members, frame, interval_ms)

    row = family.first_row
    family.last_row = NO_ROW
    family.first_row = NO_ROW
    family.total_rate = 0.0
    while row != NO_ROW:
        member = members[row]
        next_row = member.next_row
        value = member.level if has_level or member.role == QUANTILE or member.flags & IS_SELECTED else np.nan
        if member.role < QUANTILE:
            rate = _update_member_rate(member, family, end_ms, interval_ms, span_ms, is_plausible, should_hold)
            rate = rate if has_rate else np.nan
            if member.history_length:
                rates = history[member.history_offset :][: member.history_length]
                rate = update_history(rates, rate, end_ms, interval_ms, span_ms)
                is_in_range = member.sample_count or member.rate or member.missed_count + 1 < member.history_length
                rate = rate if is_in_range else np.nan
            value = value if frame.is_gauge else rate
        if not np.isnan(value):
            _write_entry(member, row, value, entries[counts.entry_count], counts)
        clear_interval(member)
        if member.missed_count < max(MEMBER_EXPIRY_INTERVALS, member.history_length):
            _link_member(family, members, row)
        else:
            member.is_linked = False
            family.member_count -= 1
        row = next_row

    family.rise_count *= _STEP_COUNT_DECAY
    family.fall_count *= _STEP_COUNT_DECAY
    family.last_end_ms = end_ms
    family.open_end_ms = UNSET_MS
    family.interval_count += 1
    counts.frame_count += 1


@jit_inline
def _describe_members(
    family: Family, members: RecordArray[Member], frame: Frame, interval_ms: int, span_ms: int
) -> bool:
    """Set the fields of `frame` that follow from the members' roles. Return whether first readings are an increase.

    That is decided for the whole family, so that all buckets of a new member are treated alike.
    """
    frame.primary_role = GAUGE
    frame.flags = 0
    first_value_sum = 0.0
    row = family.first_row
    while row != NO_ROW:
        member = members[row]
        frame.primary_role = min(frame.primary_role, member.role)
        frame.flags |= member.flags
        if member.is_new and member.role < QUANTILE and not np.isnan(member.first_value):
            first_value_sum += member.first_value
            # When the family is first seen, a recent start is not known to be later than the last interval.
            member.has_recent_start &= family.interval_count > 0
        row = member.next_row
    falls_often = family.fall_count >= max(_MIN_FALL_COUNT, _MIN_FALLS_PER_RISE * family.rise_count)
    frame.is_gauge = (frame.primary_role == GAUGE or falls_often) and not frame.flags & IS_SELECTED
    max_seconds = (span_ms + (_MAX_FIRST_VALUE_INTERVALS - 1) * interval_ms) / SECOND_MS
    return not np.isnan(family.rate) and first_value_sum <= family.total_rate * max_seconds + _MAX_FIRST_VALUE_WHEN_IDLE


@jit_inline
def _update_family_rate(
    family: Family, members: RecordArray[Member], frame: Frame, interval_ms: int, span_ms: int, is_plausible: bool
) -> tuple[bool, bool]:
    """Update the rate of `family`. Return whether it is known, and whether the overdue members keep their rates.

    Samples do not tell whether an overdue member has stopped or has missed a scrape, nor when a new one started. So the
    rate is the explanation that is nearest to the recent rate, within the bounds that the samples allow. If no member
    is new, reset or overdue, both bounds are the sum of the members' rates.
    """
    frame.cold_rate = 0.0
    measured_sum = 0.0
    held_sum = 0.0
    min_sum = 0.0
    max_sum = 0.0
    known_count = 0
    unknown_count = 0
    row = family.first_row
    while row != NO_ROW:
        member = members[row]
        if member.role == frame.primary_role and member.role < QUANTILE:
            rate, held_rate, min_rate, max_rate = estimate_rate(
                member, frame.end_ms, interval_ms, span_ms, is_plausible
            )
            if np.isnan(rate):
                unknown_count += 1
            else:
                known_count += member.sample_count > 0
                frame.cold_rate += rate * is_cold(member)
                measured_sum += rate
                held_sum += held_rate
                min_sum += min_rate
                max_sum += max_rate
        row = member.next_row
    # The first interval is partial, which only the rate of increments cannot allow for.
    is_partial = not family.interval_count and (frame.flags & IS_DELTA) != 0
    is_starting = np.isnan(family.rate) and unknown_count > 0 and family.interval_count < _START_UP_INTERVALS
    if not known_count or is_partial or is_starting:
        return False, True

    should_hold = abs(held_sum - family.rate) < abs(measured_sum - family.rate)
    member_sum = held_sum if should_hold else measured_sum
    rate = member_sum
    if not np.isnan(family.rate):
        change = member_sum - family.rate
        rate = min(
            max(family.rate + min(max(change, -family.mean_absolute_change), family.mean_absolute_change), min_sum),
            max_sum,
        )
        family.mean_absolute_change += (abs(change) - family.mean_absolute_change) / _CHANGE_EWMA_SPAN
        # The reference is smoothed, since other members take over a share gradually, and it follows no held rate.
        next_rate = min(max(family.rate, min_sum), max_sum) if should_hold else rate
        family.rate += (next_rate - family.rate) / _RATE_EWMA_SPAN
    else:
        family.rate = rate
    family.cumulative_increase += rate * span_ms / SECOND_MS
    frame.rate_adjustment = rate - member_sum
    frame.cumulative_increase = family.cumulative_increase
    return True, should_hold


@jit_inline
def _update_member_rate(
    member: Member, family: Family, end_ms: int, interval_ms: int, span_ms: int, is_plausible: bool, should_hold: bool
) -> float:
    """Store the rate of `member` in the interval up to `end_ms`, and return it, or NaN if it is unknown."""
    measured_rate, held_rate, _, _ = estimate_rate(member, end_ms, interval_ms, span_ms, is_plausible)
    rate = held_rate if should_hold else measured_rate
    if not member.sample_count and rate < held_rate:
        # Other members have taken over its share, so its absence does not explain a later change.
        member.baseline = 0.0
    member.rate = 0.0 if np.isnan(rate) else rate
    family.total_rate += member.rate
    return rate


@jit_inline
def _update_family_level(family: Family, members: RecordArray[Member], frame: Frame, interval_ms: int) -> bool:
    """Update the levels of `family` and its members. Return whether the levels represent the family.

    They do not if none comes from a sample of this interval, or if a deploy has left only a few warm members so far.
    """
    level_sum = 0.0
    level_count = 0
    warm_count = 0
    warming_count = 0
    has_established_member = False
    row = family.first_row
    while row != NO_ROW:
        member = members[row]
        if frame.is_gauge or member.role >= QUANTILE:
            update_level(member, frame.end_ms, interval_ms)
        if frame.is_gauge and member.role == frame.primary_role:
            if np.isnan(member.level):
                warming_count += member.sample_count > 0
            else:
                level_sum += member.level
                level_count += 1
                warm_count += member.sample_count > 0
                has_established_member |= member.sample_count > 0 and is_established(member)
                if np.isnan(member.baseline):
                    member.baseline = family.level
        row = member.next_row
    if not has_established_member and warm_count <= warming_count:
        return False
    level = level_sum / level_count
    family.level = level if np.isnan(family.level) else family.level + (level - family.level) / _VALUE_EWMA_SPAN
    return True


@jit_inline
def _write_entry(member: Member, row: int, value: float, entry: FrameEntry, counts: FrameCounts) -> None:
    if np.isnan(member.baseline):
        member.baseline = value
    entry.frame = counts.frame_count
    entry.row = row
    entry.value = value
    entry.baseline = member.baseline
    entry.lower_bound = member.lower_bound
    entry.upper_bound = member.upper_bound
    entry.selector = member.selector
    entry.role = member.role
    entry.flags = member.flags
    member.baseline += (value - member.baseline) / _VALUE_EWMA_SPAN
    counts.entry_count += 1
