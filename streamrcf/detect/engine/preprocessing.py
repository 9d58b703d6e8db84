"""The kernel that turns points into samples: validation, the order of times, counter rates and aggregation."""

import numpy as np

from streamrcf.detect.engine.kind_recognition import (
    KindEvidence,
    get_recognized_kind,
    is_kind_in_doubt,
    is_reset,
    observe_counter_reading,
    observe_first_gauge_reading,
    observe_gauge_reading,
    round_recognized_rate,
)
from streamrcf.detect.structs import (
    DECLARED_KIND,
    NO_ROW,
    Sample,
    SeriesHeader,
    SeriesProgress,
    StopReason,
    clip_to_finite,
    get_header,
    get_kernel_settings,
)
from streamrcf.jit.decorators import jit_helper, jit_inline, jit_kernel
from streamrcf.jit.pointers import get_pointer_at
from streamrcf.jit.record_types import (
    ByteArray,
    Float64,
    Float64Array,
    Int8,
    Int32Array,
    Int64,
    Int64Array,
    KernelRecord,
    RecordArray,
)
from streamrcf.points import MAX_FUTURE_MS, MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS, NO_START_MS, MetricKind
from streamrcf.time_units import SECOND_MS

AGGREGATE_NAMES = ("none", "count", "sum", "mean", "min", "max")
_NONE, _COUNT, _SUM, _MEAN, _MIN, _MAX = range(len(AGGREGATE_NAMES))
_GAUGE = int(MetricKind.GAUGE)
_COUNTER = int(MetricKind.COUNTER)
_DELTA = int(MetricKind.DELTA)
# The values of `ColumnAccumulator.reading_type`, which are stored. Older state has 1 for a delta too.
_NO_READING, _COUNTER_READING, _GAUGE_READING, _DELTA_READING = range(4)
_KIND_BY_READING_TYPE = {_COUNTER_READING: MetricKind.COUNTER, _DELTA_READING: MetricKind.DELTA}
# Of a longer gap, only this many intervals are scored as empty: one day at the default interval.
MAX_EMPTY_INTERVALS = 1440
# A point closes the open interval and the empty ones after it.
MAX_SAMPLES_PER_POINT = 1 + MAX_EMPTY_INTERVALS
# A point that is at most this much older than the previous one is scored, since a series can have several producers.
MAX_DISORDER_MS = 5 * SECOND_MS
# A delta that covers less time is an increment of single events, whose own rate would only measure their spacing.
_MIN_DELTA_DURATION_MS = SECOND_MS
# Increments are summed for at least this long. It is just below the 10 seconds at which Vector and StatsD flush sums.
MIN_INCREMENT_WINDOW_MS = 9 * SECOND_MS
# Increments of 1 are summed further, up to `interval`, until they reach this count, whose Poisson error is 18%.
_MIN_EVENT_COUNT = 30
# A rank has the rewind count above this many bits of the tie count.
_TIE_BITS = 32

# The codes in `rejection_codes`.
ACCEPTED, VALUE_NOT_FINITE, TIME_OUT_OF_RANGE, LATE, TOO_MANY_COLUMNS = range(5)
# In `SeriesBinding.header_address`: Python has not looked up the series yet, or has refused its columns.
UNBOUND = 0
REFUSED = -1


class ColumnAccumulator(KernelRecord):
    """The open aggregation interval and the last reading of one column. Every chunk stores its bytes."""

    count: Int64
    aggregate_value: Float64
    reading_type: Int8
    kind_evidence: KindEvidence
    reading: Float64  # of a delta: the sum of the increments since `reading_ms`, which counts towards the next rate
    reading_ms: Int64


class SeriesBinding(KernelRecord):
    """The link from an element of `Points.series` to the state of that series."""

    header_address: Int64
    metric_kind: Int64
    column_indices_offset: Int64  # where, in `column_indices`, the series' index of each of the point's columns starts


class BatchCounts(KernelRecord):
    """How much output `preprocess_points` has written."""

    sample_count: Int64
    value_count: Int64
    rejection_count: Int64


def get_scored_kind(accumulator: ColumnAccumulator) -> MetricKind:
    """Return the kind by which the last value of the column with `accumulator` was read."""
    return _KIND_BY_READING_TYPE.get(accumulator.reading_type, MetricKind.GAUGE)


@jit_kernel
def preprocess_points(
    start_row: int,
    series_indices: Int32Array,
    times_ms: Int64Array,
    start_times_ms: Int64Array,
    value_offsets: Int64Array,
    values: Float64Array,
    bindings: RecordArray[SeriesBinding],
    column_indices: Int64Array,
    rejection_codes: ByteArray,
    samples: RecordArray[Sample],
    sample_values: Float64Array,
    batch_counts: RecordArray[BatchCounts],
) -> tuple[int, StopReason]:
    """Append the samples of the points from `start_row` on, and set `rejection_codes` for the rejected ones.

    The first five arrays are the columns of `Points`; `start_times_ms` may be empty. `batch_counts` has one element.
    """
    counts = batch_counts[0]
    for row in range(start_row, len(series_indices)):
        binding = bindings[series_indices[row]]
        time_ms = times_ms[row]
        point_values = values[value_offsets[row] : value_offsets[row + 1]]
        code = ACCEPTED
        if not _has_valid_values(point_values):
            code = VALUE_NOT_FINITE
        elif not MIN_TIMESTAMP_MS <= time_ms <= MAX_TIMESTAMP_MS:
            code = TIME_OUT_OF_RANGE
        elif binding.header_address == UNBOUND:
            return row, StopReason.UNBOUND_SERIES
        elif binding.header_address == REFUSED:
            code = TOO_MANY_COLUMNS
        elif _is_late(get_header(binding.header_address), time_ms):
            code = LATE
        else:
            header = get_header(binding.header_address)
            start_ms = start_times_ms[row] if len(start_times_ms) else NO_START_MS
            if _should_resolve_kind(binding, time_ms, start_ms, point_values[0]):
                return row, StopReason.KIND_IN_DOUBT
            is_deferred = _should_defer_increment(binding, time_ms, start_ms, point_values[0])
            new_count = 0 if is_deferred else _count_new_samples(header, time_ms)
            if counts.sample_count + new_count > len(samples):
                return row, StopReason.SAMPLES_FULL
            if counts.value_count + new_count * header.column_count > len(sample_values):
                return row, StopReason.VALUES_FULL
            new_samples = samples[counts.sample_count : counts.sample_count + new_count]
            _start_samples(binding, series_indices[row], row, time_ms, new_samples, sample_values, counts)
            # Without aggregation, these are the values of the point's own sample.
            last_values = sample_values[max(counts.value_count - header.column_count, 0) : counts.value_count]
            if is_deferred:
                accumulator = _get_first_accumulator(header)
                accumulator.reading = clip_to_finite(accumulator.reading + point_values[0])
            else:
                point_columns = column_indices[binding.column_indices_offset :]
                _add_point(binding, time_ms, start_ms, point_values, point_columns, last_values)
        rejection_codes[row] = code
        counts.rejection_count += code != ACCEPTED
    return len(series_indices), StopReason.DONE


@jit_inline
def _has_valid_values(point_values: Float64Array) -> bool:
    """Return True if no value is infinite and at least one is not NaN, which marks a missing column."""
    has_value = False
    for value in point_values:
        if np.isinf(value):
            return False
        has_value |= not np.isnan(value)
    return has_value


@jit_inline
def _is_late(header: SeriesHeader, time_ms: int) -> bool:
    """Return True if `time_ms` lies in a span that the series has already covered.

    A time within the last large step forward is not late: that step may have come from a producer's wrong clock, which
    must not block the series until real time catches up.
    """
    progress = header.progress
    lag_ms = progress.time_ms - time_ms
    if lag_ms <= 0 or not progress.tie_count:
        return False
    is_in_time_jump = 0 < lag_ms - progress.since_time_jump_ms < progress.time_jump_ms
    return get_kernel_settings(header).aggregate != _NONE or not (lag_ms <= MAX_DISORDER_MS or is_in_time_jump)


@jit_inline
def _get_interval_start(time_ms: int, interval_ms: int) -> int:
    return max(time_ms - time_ms % interval_ms, MIN_TIMESTAMP_MS)


@jit_inline
def _count_new_samples(header: SeriesHeader, time_ms: int) -> int:
    """Return how many samples a point at `time_ms` yields: one, or with aggregation one for each interval it closes."""
    settings = get_kernel_settings(header)
    if settings.aggregate == _NONE:
        return 1
    if not header.progress.tie_count:
        return 0
    start_ms = _get_interval_start(time_ms, settings.interval_ms)
    elapsed_intervals = -((header.progress.time_ms - start_ms) // settings.interval_ms)
    return min(elapsed_intervals, MAX_SAMPLES_PER_POINT if _is_zero_when_empty(settings.aggregate) else 1)


@jit_inline
def _is_zero_when_empty(aggregate: int) -> bool:
    return (aggregate == _COUNT) | (aggregate == _SUM)


@jit_inline
def _get_metric_kind(binding: SeriesBinding) -> int:
    """Return the MetricKind by which the values of a series are read. A count ignores the values."""
    header = get_header(binding.header_address)
    settings = get_kernel_settings(header)
    if settings.aggregate == _COUNT:
        return _GAUGE
    if _is_recognition_enabled(header):
        return get_recognized_kind(_get_first_accumulator(header).kind_evidence, binding.metric_kind)
    return binding.metric_kind if settings.metric_kind == DECLARED_KIND else settings.metric_kind


@jit_inline
def _get_first_accumulator(header: SeriesHeader) -> ColumnAccumulator:
    return get_pointer_at(header.accumulators_address, ColumnAccumulator, 1)[0]


@jit_inline
def _is_recognition_enabled(header: SeriesHeader) -> bool:
    """Return True if behavior can change the kind of a series: it is scalar, with no `kind` or `aggregate` set."""
    settings = get_kernel_settings(header)
    return (settings.metric_kind == DECLARED_KIND) & (settings.aggregate == _NONE) & (not header.has_named_columns)


@jit_inline
def _should_resolve_kind(binding: SeriesBinding, time_ms: int, start_ms: int, value: float) -> bool:
    """Return True if a point puts the kind of its series in doubt. A producer that sends `start_ms` knows the kind."""
    header = get_header(binding.header_address)
    accumulator = _get_first_accumulator(header)
    if not _is_recognition_enabled(header) or binding.metric_kind == _DELTA or start_ms != NO_START_MS:
        return False
    if accumulator.reading_type == _NO_READING or time_ms <= accumulator.reading_ms:
        return False
    seconds = (time_ms - accumulator.reading_ms) / SECOND_MS
    point_count = header.progress.point_count
    return is_kind_in_doubt(
        accumulator.kind_evidence, binding.metric_kind, point_count, accumulator.reading, value, seconds
    )


@jit_inline
def _has_duration(time_ms: int, start_ms: int) -> bool:
    """Return True if a delta from `start_ms` to `time_ms` has a rate of its own."""
    return (start_ms != NO_START_MS) & (time_ms - start_ms >= _MIN_DELTA_DURATION_MS)


@jit_inline
def _should_defer_increment(binding: SeriesBinding, time_ms: int, start_ms: int, value: float) -> bool:
    """Return True if a point is an increment that yields no sample, and counts towards the rate of a later point."""
    header = get_header(binding.header_address)
    accumulator = _get_first_accumulator(header)
    if binding.metric_kind != _DELTA or not _is_recognition_enabled(header) or _has_duration(time_ms, start_ms):
        return False
    elapsed_ms = time_ms - accumulator.reading_ms
    if accumulator.reading_type == _NO_READING or elapsed_ms < -MAX_DISORDER_MS:
        return False
    has_few_events = value == 1 and accumulator.reading + value < _MIN_EVENT_COUNT
    return elapsed_ms < (get_kernel_settings(header).interval_ms if has_few_events else MIN_INCREMENT_WINDOW_MS)


@jit_inline
def _start_samples(
    binding: SeriesBinding,
    series_index: int,
    row: int,
    time_ms: int,
    new_samples: RecordArray[Sample],
    sample_values: Float64Array,
    counts: BatchCounts,
) -> None:
    """Advance the series to `time_ms` and fill `new_samples`, with the values of closed intervals or else with NaN."""
    header = get_header(binding.header_address)
    settings = get_kernel_settings(header)
    accumulators = get_pointer_at(header.accumulators_address, ColumnAccumulator, header.column_count)
    is_aggregated = settings.aggregate != _NONE
    open_interval_ms = header.progress.time_ms
    new_time_ms = _get_interval_start(time_ms, settings.interval_ms) if is_aggregated else time_ms
    rank = _advance_time(header.progress, new_time_ms)
    for index in range(len(new_samples)):
        sample = new_samples[index]
        sample.header_address = binding.header_address
        sample.series_index = series_index
        sample.row = NO_ROW if is_aggregated else row
        sample.time_ms = open_interval_ms + index * settings.interval_ms if is_aggregated else time_ms
        sample.rank = 0 if is_aggregated else rank
        sample.is_rate = _get_metric_kind(binding) != _GAUGE and settings.aggregate != _SUM
        sample.value_offset = counts.value_count
        sample.column_count = header.column_count
        for column in range(header.column_count):
            value = _close_interval(accumulators[column], settings.aggregate) if is_aggregated else np.nan
            sample_values[counts.value_count + column] = value
        counts.sample_count += 1
        counts.value_count += header.column_count


@jit_inline
def _add_point(
    binding: SeriesBinding,
    time_ms: int,
    start_ms: int,
    point_values: Float64Array,
    column_indices: Int64Array,
    output_values: Float64Array,
) -> None:
    """Add the values or rates of a point to the open interval, or without aggregation write them to `output_values`."""
    header = get_header(binding.header_address)
    aggregate = get_kernel_settings(header).aggregate
    accumulators = get_pointer_at(header.accumulators_address, ColumnAccumulator, header.column_count)
    metric_kind = _get_metric_kind(binding)
    for index in range(len(point_values)):
        value = point_values[index] + 0.0  # The sum turns -0.0 into 0.0, as the history does.
        column = column_indices[index]
        if metric_kind != _GAUGE and not np.isnan(value):
            is_cumulative = metric_kind == _COUNTER
            value = _compute_change(accumulators[column], value, time_ms, start_ms, is_cumulative, aggregate == _SUM)
        elif _is_recognition_enabled(header):
            _store_gauge_reading(accumulators[column], value, time_ms, header.progress.point_count == 1)
        if aggregate == _NONE:
            output_values[column] = value
        elif not np.isnan(value):
            _accumulate_value(accumulators[column], aggregate, value)


@jit_inline
def _advance_time(progress: SeriesProgress, time_ms: int) -> int:
    """Move `progress` to `time_ms`, and return a rank that no other point at that time has had."""
    step_ms = time_ms - progress.time_ms if progress.tie_count else 0
    progress.since_time_jump_ms += step_ms
    if step_ms < 0:
        progress.rewind_count += 1
    if step_ms < 0 and progress.since_time_jump_ms < 0:
        progress.time_jump_ms = max(progress.time_jump_ms + progress.since_time_jump_ms, 0)
        progress.since_time_jump_ms = 0
    elif step_ms > 0 and (2 * step_ms >= progress.time_jump_ms or progress.since_time_jump_ms > MAX_FUTURE_MS):
        progress.time_jump_ms = step_ms
        progress.since_time_jump_ms = 0
    progress.point_count += 1
    progress.time_ms = time_ms
    progress.tie_count = 1 if step_ms else progress.tie_count + 1
    return progress.rewind_count << _TIE_BITS | progress.tie_count - 1


@jit_inline
def _store_gauge_reading(accumulator: ColumnAccumulator, value: float, time_ms: int, is_first_point: bool) -> None:
    """Make `value` the last reading, from which a rate follows if the gauge is recognized as a counter."""
    if is_first_point:
        observe_first_gauge_reading(accumulator.kind_evidence)
    elif accumulator.reading_type != _NO_READING:
        if -MAX_DISORDER_MS <= time_ms - accumulator.reading_ms < 0:
            return  # Out of order, even a counter decreases.
        observe_gauge_reading(accumulator.kind_evidence, accumulator.reading, value)
    accumulator.reading_type = _GAUGE_READING
    accumulator.reading = value
    accumulator.reading_ms = time_ms


@jit_helper
def _compute_change(
    accumulator: ColumnAccumulator, value: float, time_ms: int, start_ms: int, is_cumulative: bool, is_summed: bool
) -> float:
    """Return the rate per second of a counter or delta, or if `is_summed` its increase. NaN means unknown."""
    if not is_cumulative and is_summed:
        return value
    previous_value = accumulator.reading
    previous_ms = accumulator.reading_ms
    seconds = (time_ms - previous_ms) / SECOND_MS if accumulator.reading_type != _NO_READING else np.nan
    if not is_cumulative and _has_duration(time_ms, start_ms):
        previous_value = 0.0
        seconds = (time_ms - start_ms) / SECOND_MS
    elif seconds < -MAX_DISORDER_MS / SECOND_MS:
        seconds = np.nan  # The clock of the last reading was wrong, so this reading becomes the first.
    if seconds <= 0:
        if not is_cumulative:
            accumulator.reading = clip_to_finite(previous_value + value)
        return np.nan
    accumulator.reading_type = _COUNTER_READING if is_cumulative else _DELTA_READING
    accumulator.reading = value if is_cumulative else 0.0
    accumulator.reading_ms = time_ms
    if np.isnan(seconds):
        return np.nan
    if is_cumulative:
        evidence = accumulator.kind_evidence
        # Some producers set the start of every reading to its own time, which says nothing.
        has_restarted = start_ms != NO_START_MS and previous_ms < start_ms < time_ms
        has_restarted |= value < previous_value and is_reset(evidence, previous_value, value, seconds)
        observe_counter_reading(evidence, previous_value, value, seconds)
        if has_restarted:
            # The increase before the reset is unknown, so a rate would look like a dip.
            return value if is_summed else np.nan
    increase = value - previous_value if is_cumulative else value + previous_value
    change = clip_to_finite(increase if is_summed else increase / seconds) + 0.0
    return round_recognized_rate(accumulator.kind_evidence, change) if is_cumulative else change


@jit_inline
def _accumulate_value(accumulator: ColumnAccumulator, aggregate: int, value: float) -> None:
    accumulator.count += 1
    if aggregate == _COUNT:
        accumulator.aggregate_value = accumulator.count
    elif aggregate == _SUM or accumulator.count == 1:
        accumulator.aggregate_value = clip_to_finite(accumulator.aggregate_value + value)
    elif aggregate == _MEAN:
        accumulator.aggregate_value += value / accumulator.count - accumulator.aggregate_value / accumulator.count
    elif aggregate == _MIN:
        accumulator.aggregate_value = min(accumulator.aggregate_value, value)
    else:
        accumulator.aggregate_value = max(accumulator.aggregate_value, value)


@jit_inline
def _close_interval(accumulator: ColumnAccumulator, aggregate: int) -> float:
    """Return the aggregate of the open interval, or NaN if it has none, and start an empty interval."""
    value = accumulator.aggregate_value if accumulator.count or _is_zero_when_empty(aggregate) else np.nan
    accumulator.count = 0
    accumulator.aggregate_value = 0.0
    return value
