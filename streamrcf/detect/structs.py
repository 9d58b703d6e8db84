"""The memory that Python and the kernels of the engine, the model and alerting share.

A kernel receives the address of a series' `SeriesHeader` and finds everything else from there. Python keeps the
arrays alive.
"""

import ctypes
from enum import IntEnum, auto
from functools import cache
from typing import Annotated, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.pointers import get_pointer_at
from streamrcf.jit.record_types import (
    Bool,
    ByteArray,
    FieldShape,
    Float32,
    Float32Array,
    Float64,
    Int16,
    Int16Array,
    Int32,
    Int64,
    KernelRecord,
)

MAX_FLOAT = float(np.finfo(np.float64).max)
# The most columns that an alert names; more would not help a reader.
MAX_ALERT_COLUMNS = 5
# In a column index: the series has one unnamed value, or there is no further column.
NO_COLUMN = -1
# In `Sample.row`: the sample is an aggregation interval and not one point.
NO_ROW = -1
# In `KernelSettings.metric_kind`: use the kind that the producer declares.
DECLARED_KIND = -1
# The components of an alert score, and their indices in `Sample.components`.
COMPONENT_NAMES = (
    "novelty",
    "jump",
    "record",
    "level",
    "drift",
    "volatility",
    "flatline",
    "outage",
    "missing_activity",
)
COMPONENT_COUNT = len(COMPONENT_NAMES)
NOVELTY, JUMP, RECORD, LEVEL, DRIFT, VOLATILITY, FLATLINE, OUTAGE, MISSING_ACTIVITY = range(COMPONENT_COUNT)
# Why a sample that reaches the threshold is not anomalous. `Sample.suppression` is an index of these names.
SUPPRESSION_NAMES = (
    "none",
    "maintenance",
    "direction",
    "min_change",
    "min_relative_change",
    "consecutive",
    "recent_incident",
)
NOT_SUPPRESSED, MAINTENANCE, DIRECTION, MIN_CHANGE, MIN_RELATIVE_CHANGE, CONSECUTIVE, RECENT_INCIDENT = range(7)

_RecordT = TypeVar("_RecordT", bound=KernelRecord)


class StopReason(IntEnum):
    """Why a resumable kernel returned.

    Such a kernel takes a start index, and returns the index of the first element that it has not processed together
    with this reason. The caller handles the reason, and calls again with that index until the reason is DONE.
    """

    DONE = auto()
    # Python must look up or create the series of the next point.
    UNBOUND_SERIES = auto()
    # Python must decide whether the series of the next point is a counter or a gauge.
    KIND_IN_DOUBT = auto()
    # The next point needs more capacity in the array of samples, or in that of their values.
    SAMPLES_FULL = auto()
    VALUES_FULL = auto()
    # The series of the last processed sample is due for a fit, or its journal buffer is full.
    FLUSH_OR_FIT_DUE = auto()
    # The last processed element caused an alert, which the kernel has written to its event argument.
    EVENT = auto()


class KernelSettings(KernelRecord):
    """`ResolvedSettings` as kernels read them."""

    alert_threshold: Float64
    min_change: Float64
    min_relative_change: Float64
    direction: Int64  # 1 for up, -1 for down, 0 for both
    consecutive: Int64
    metric_kind: Int64  # a MetricKind, or DECLARED_KIND
    aggregate: Int64  # an index into preprocessing.AGGREGATE_NAMES
    interval_ms: Int64
    shingle: Int64
    trees: Int64
    samples: Int64
    window: Int64
    clock_changes_address: Int64
    clock_change_count: Int64
    maintenance_address: Int64
    maintenance_count: Int64
    holidays_address: Int64
    holiday_count: Int64
    rest_weekday: Int64  # the last day of the weekend; 0 is Monday


class SeriesProgress(KernelRecord):
    """The position of a series in its stream and its history. Every chunk stores these fields, in this order."""

    point_count: Int64  # accepted points; any other change that must be stored also increments it
    history_epoch: Int64  # `point_count` when the history was last restarted
    entry_count: Int64  # learned samples, each of which is an entry of the history
    entry_bytes: Int64
    last_entry_ms: Int64
    time_ms: Int64  # the time of the last point, or the start of the open aggregation interval
    tie_count: Int64  # points at `time_ms`; 0 before the first point
    rewind_count: Int64  # how often `time_ms` has decreased
    time_jump_ms: Int64  # the length of the last large step forward
    since_time_jump_ms: Int64


class SeriesHeader(KernelRecord):
    """The fixed-size part of a series, followed in memory by one `Incident` for each sensitivity. Pickles store it."""

    progress: SeriesProgress
    settings_address: Int64
    column_count: Int64
    feature_count: Int64
    ring_size: Int64  # rows in the ring buffers of values and residuals
    has_forest: Int64
    has_named_columns: Int64
    next_fit_count: Int64  # the value of `progress.entry_count` at which the model is next fitted
    seed: Int64
    journal_bytes: Int64
    journal_limit: Int64  # with more bytes in use, another entry might not fit; 0 disables the journal
    # The addresses of the sections of the series' buffer; see `BufferLayout`.
    accumulators_address: Int64
    journal_address: Int64
    summary_address: Int64
    columns_address: Int64
    fixed_shingle_address: Int64
    values_address: Int64
    residuals_address: Int64
    forest_address: Int64


class Sample(KernelRecord):
    """One point or aggregation interval, and its score. It is all that the engine, model and alerting exchange."""

    # Preprocessing sets these fields.
    header_address: Int64
    time_ms: Int64
    value_offset: Int64  # the index, in the batch's sample values, of the first of `column_count` values
    rank: Int64  # distinguishes the samples of a series that have equal times
    series_index: Int32
    row: Int32  # the position of the point in its batch, or NO_ROW
    column_count: Int16  # of the series at this sample; a later point of the batch can add columns
    is_rate: Bool
    # The model sets these fields.
    is_warming_up: Bool
    is_seasonal: Bool
    is_jump: Bool  # the value has just left its range, by a jump that alerts at the default sensitivity
    is_new_normal: Bool  # the model has adopted the deviation of the open incident
    # Alerting sets these fields.
    is_anomalous: Bool
    is_explained: Bool  # the record has the fields of `output.score_details`
    suppression: Int16
    threshold: Float32
    is_allowed: Bool  # the rules let the sample alert, whatever its score
    # The model sets these fields.
    column: Int16  # the column that `value`, `expected`, `lower` and `upper` describe, or NO_COLUMN
    other_columns: Annotated[Int16Array, FieldShape(MAX_ALERT_COLUMNS - 1)]  # by descending attribution
    gap_ms: Int64  # since the previous sample with a value, or -1 for the first
    interval_ms: Int64  # the typical gap
    value: Float64
    expected: Float64
    reference: Float64  # `expected` without the recent offset of the values
    lower: Float64
    upper: Float64
    score: Float32
    alert_score: Float32  # 1 is the alert threshold at the default sensitivity
    distance: Float32  # to the nearest neighbour in the forest, with the precision of `truncate_distance`
    severity: Float32
    deviation: Float32  # `value` minus `expected`, in half widths of the normal range and less what is tolerated
    components: Annotated[Float32Array, FieldShape(COMPONENT_COUNT)]  # `alert_score` is the largest
    recovery_step: Float32  # the argument of `advance_recovery`
    duration_ms: Float32  # what the sample counts for in the durations of the model
    warm_up_progress: Float32
    # The engine sets this field from `Points.standard_errors`.
    standard_error: Float32


@jit_inline
def get_header(header_address: int) -> SeriesHeader:
    """Return the header at `header_address`, by reference."""
    return get_pointer_at(header_address, SeriesHeader, 1)[0]


@jit_inline
def get_kernel_settings(header: SeriesHeader) -> KernelSettings:
    """Return the settings of a series, by reference."""
    return get_pointer_at(header.settings_address, KernelSettings, 1)[0]


@jit_inline
def clip_to_finite(value: float) -> float:
    """Return `value`, with an infinity replaced by the largest float of its sign. NaN is unchanged."""
    return MAX_FLOAT if value > MAX_FLOAT else -MAX_FLOAT if value < -MAX_FLOAT else value


@jit_inline
def advance_recovery(recovery: float, step: float, is_anomalous: bool) -> float:
    """Return `recovery` after a sample with the recovery `step`. It ends at 1, and restarts if `is_anomalous`."""
    return 0.0 if is_anomalous else max(recovery + np.float64(np.float32(step)), 0.0)


@jit_inline
def truncate_distance(distance: float) -> float:
    """Return the upper 16 bits of `distance` as a float32. The history stores no more, and a replay must be exact."""
    return np.int32(np.float32(distance).view(np.int32) >> 16 << 16).view(np.float32)  # type: ignore[return-value]


def view_record(records: NDArray[np.void] | ByteArray, index: int, record_type: type[_RecordT]) -> _RecordT:
    """Return record `index` of the contiguous `records` for Python code, by reference and with typed attributes.

    The result is a ctypes structure, whose fields Python reads over ten times faster than those of a numpy record.
    """
    structure_type = _get_structure_type(record_type)
    return cast(_RecordT, structure_type.from_buffer(records.data, index * record_type.dtype.itemsize))


@cache
def _get_structure_type(record_type: type[KernelRecord]) -> type[ctypes.Structure]:
    return np.ctypeslib.as_ctypes_type(record_type.dtype)  # type: ignore[arg-type, return-value]
