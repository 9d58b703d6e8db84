"""The state machine that detects silent series; `silence.py` describes its behavior."""

from streamrcf.detect.structs import StopReason
from streamrcf.jit.decorators import jit_helper, jit_inline, jit_kernel
from streamrcf.jit.record_types import Int64, Int64Array, KernelRecord, RecordArray
from streamrcf.time_units import DAY_MS

# A series or an input is silent once it has missed this many of its intervals.
MISSED_INTERVAL_COUNT = 5
# Later than any valid time, and far enough from the limit of an int64 to add durations to.
NEVER_MS = 2**62
# In place of a row index: the step is a watermark and not a point.
WATERMARK_ROW = -1
# The values of `SeriesSilence.phase`, which are stored. From MONITORED on, a series has a deadline.
UNSEEN, UNMONITORED, MONITORED, PENDING, FIRING = range(5)
# The values of `SilenceEvent.event_type`.
FIRED, RECOVERED, EXPIRED = range(3)

# A gap close to the series' interval adds 1 to its regularity, and any other subtracts the penalty. With the maximum,
# a regular series stays so through two irregular gaps.
MIN_REGULARITY = 10
_MAX_REGULARITY = 20
_IRREGULAR_GAP_PENALTY = 4
# The interval is an exponential moving average of about this many gaps.
_INTERVAL_EWMA_SPAN = 8
# The delay decays by this fraction of the time between points, so it outlasts the period of a batching producer.
_DELAY_DECAY_DIVISOR = 4
# A series that is further behind the watermark is a backfill, whose end is no silence.
_MAX_DELAY_MS = DAY_MS
# After a larger jump of the watermark, the input has moved on to another period, and its old series do not alert.
_MAX_WATERMARK_JUMP_MS = 2 * DAY_MS
# Of a timeout, three fifths pass in the phase MONITORED and two fifths in PENDING.
_MONITORED_SHARE = 3
_PENDING_SHARE = 2
_TOTAL_SHARES = _MONITORED_SHARE + _PENDING_SHARE


class SeriesSilence(KernelRecord):
    """A row of the series table. The order of the fields is stored."""

    phase: Int64
    last_point_ms: Int64
    # The watermark when the last point arrived; later than `last_point_ms` if the producer's clock is slow.
    last_arrival_ms: Int64
    # How far behind the watermark recent points arrived, as they do from a producer that sends in batches.
    delay_ms: Int64
    interval_ms: Int64
    regularity: Int64
    deadline_ms: Int64


class InputClock(KernelRecord):
    """The event time of an input. The order of the fields is stored."""

    watermark_ms: Int64
    # No series has an earlier deadline.
    next_deadline_ms: Int64


class SilenceContext(KernelRecord):
    """The settings that `update_silences` reads, and the count of the events that it has written."""

    min_timeout_ms: Int64
    expire_after_ms: Int64
    event_count: Int64


class SilenceEvent(KernelRecord):
    """A transition at `time_ms` that causes an alert, with the fields that the series had before it."""

    event_type: Int64
    row: Int64
    last_point_ms: Int64
    interval_ms: Int64
    time_ms: Int64


@jit_kernel
def update_silences(
    start_index: int,
    rows: Int64Array,
    times_ms: Int64Array,
    are_points_watermarks: bool,
    table: RecordArray[SeriesSilence],
    clocks: RecordArray[InputClock],
    contexts: RecordArray[SilenceContext],
    events: RecordArray[SilenceEvent],
) -> tuple[int, StopReason]:
    """Process the steps from `start_index` on, until one has events. Step i is a point of `rows[i]` or a watermark.

    `clocks` and `contexts` have one element each, and `events` has one more than `table`.
    """
    clock = clocks[0]
    context = contexts[0]
    context.event_count = 0
    for index in range(start_index, len(rows)):
        row = rows[index]
        if row != WATERMARK_ROW:
            _observe_point(table, row, times_ms[index], clock, context, events)
        if (row == WATERMARK_ROW or are_points_watermarks) and times_ms[index] > clock.watermark_ms:
            clock.watermark_ms = times_ms[index]
            if clock.watermark_ms >= clock.next_deadline_ms:
                _process_deadlines(table, clock, context, events)
        if context.event_count:
            return index + 1, StopReason.EVENT
    return len(rows), StopReason.DONE


@jit_inline
def compute_timeout_ms(interval_ms: int, min_timeout_ms: int) -> int:
    """Return the length of the silence that alerts for a series that reports every `interval_ms`."""
    return max(min_timeout_ms, MISSED_INTERVAL_COUNT * interval_ms)


@jit_helper
def _observe_point(
    table: RecordArray[SeriesSilence],
    row: int,
    time_ms: int,
    clock: InputClock,
    context: SilenceContext,
    events: RecordArray[SilenceEvent],
) -> None:
    """Resolve the silence of the series in `row`, learn its interval, and set its deadline if it is regular."""
    series = table[row]
    gap_ms = time_ms - series.last_point_ms
    arrival_ms = max(time_ms, series.last_arrival_ms, clock.watermark_ms)
    if series.phase != UNSEEN and gap_ms <= 0:
        if series.phase in (MONITORED, PENDING):
            _start_timeout(series, max(arrival_ms, series.last_point_ms), clock, context)
        return
    if series.phase == FIRING:
        _append_event(events, context, RECOVERED, series, row, time_ms)
    # A gap from half to one and a half times the interval is regular.
    if series.interval_ms <= 2 * gap_ms <= 3 * series.interval_ms:
        series.regularity = min(series.regularity + 1, _MAX_REGULARITY)
        series.interval_ms += (gap_ms - series.interval_ms + _INTERVAL_EWMA_SPAN // 2) // _INTERVAL_EWMA_SPAN
    elif series.regularity > _IRREGULAR_GAP_PENALTY:
        series.regularity -= _IRREGULAR_GAP_PENALTY
    elif series.phase != UNSEEN:
        series.regularity = 0
        series.interval_ms = gap_ms
    series.last_point_ms = time_ms
    series.phase = UNMONITORED
    decayed_delay_ms = series.delay_ms - abs(gap_ms) // _DELAY_DECAY_DIVISOR
    series.delay_ms = min(max(clock.watermark_ms - time_ms, decayed_delay_ms, 0), _MAX_DELAY_MS)
    if series.regularity >= MIN_REGULARITY and arrival_ms - time_ms <= _MAX_DELAY_MS:
        # The next point may be delayed half as much again.
        _start_timeout(series, max(arrival_ms, time_ms + series.delay_ms * 3 // 2), clock, context)


@jit_inline
def _start_timeout(series: SeriesSilence, start_ms: int, clock: InputClock, context: SilenceContext) -> None:
    timeout_ms = compute_timeout_ms(series.interval_ms, context.min_timeout_ms)
    series.phase = MONITORED
    series.deadline_ms = start_ms + timeout_ms * _MONITORED_SHARE // _TOTAL_SHARES
    clock.next_deadline_ms = min(clock.next_deadline_ms, series.deadline_ms)


@jit_helper
def _process_deadlines(
    table: RecordArray[SeriesSilence], clock: InputClock, context: SilenceContext, events: RecordArray[SilenceEvent]
) -> None:
    """Move each series whose deadline the watermark has reached to its next phase."""
    watermark_ms = clock.watermark_ms
    next_deadline_ms = NEVER_MS
    for row in range(len(table)):
        series = table[row]
        if series.phase >= MONITORED and series.deadline_ms <= watermark_ms:
            timeout_ms = compute_timeout_ms(series.interval_ms, context.min_timeout_ms)
            if series.phase == FIRING:
                _append_event(events, context, EXPIRED, series, row, series.deadline_ms)
                series.phase = UNMONITORED
                series.regularity = 0
            elif series.phase == PENDING:
                _append_event(events, context, FIRED, series, row, watermark_ms)
                series.phase = FIRING
                series.deadline_ms = watermark_ms + context.expire_after_ms
            elif watermark_ms - series.deadline_ms > _MAX_WATERMARK_JUMP_MS + timeout_ms:
                series.phase = UNMONITORED
            else:
                series.phase = PENDING
                series.deadline_ms = watermark_ms + timeout_ms * _PENDING_SHARE // _TOTAL_SHARES
        if series.phase >= MONITORED:
            next_deadline_ms = min(next_deadline_ms, series.deadline_ms)
    clock.next_deadline_ms = next_deadline_ms


@jit_inline
def _append_event(
    events: RecordArray[SilenceEvent],
    context: SilenceContext,
    event_type: int,
    series: SeriesSilence,
    row: int,
    time_ms: int,
) -> None:
    event = events[context.event_count]
    event.event_type = event_type
    event.row = row
    event.last_point_ms = series.last_point_ms
    event.interval_ms = series.interval_ms
    event.time_ms = time_ms
    context.event_count += 1
