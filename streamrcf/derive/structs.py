"""The records that the interval kernels share with Python. The layouts of the first three are stored."""

from streamrcf.jit.record_types import Bool, Float64, Int8, Int16, Int32, Int64, KernelRecord

NO_ROW = -1
# Before every valid time, and far enough from the limit of an int64 to add durations to.
UNSET_MS = -(2**61)

# The roles of members, which are stored. Of those that a family has, the lowest is its primary role, which gives its
# rate. The roles before QUANTILE are counters.
COUNT, TOTAL, LAST_BUCKET, SPARSE_BUCKET, SUM, BUCKET, QUANTILE, GAUGE = range(8)

# The bits of `Member.flags`, which are stored.
IS_ERROR = 1
HAS_STATUS = 2
HAS_INSTANCE = 4
IS_DELTA = 8
IS_SCORED = 16
# The member has no silence alert of its own, so it keeps that of its family from firing.
IS_MONITORED = 32
# The member feeds an expression, which reads the latest value of a gauge and not the mean of the interval.
IS_SELECTED = 64


class Member(KernelRecord):
    """One series in one family. A series that feeds several families has a row for each, and they are adjacent."""

    # Orders samples of equal time, so that sums do not depend on the order of arrival.
    name_hash: Int64
    lower_bound: Float64  # NaN unless the role is SPARSE_BUCKET
    upper_bound: Float64
    # The rates of the last `history_length` intervals start at this index of the history array.
    history_offset: Int64
    history_length: Int32
    family: Int32
    # The members of a family form a list, in the order of their first samples.
    next_row: Int32
    selector: Int16
    # The number of rows of the series from this one on.
    row_count: Int16

    last_ms: Int64
    last_value: Float64
    # The usual time between samples, or 0.
    step_ms: Int64
    # Of the open interval: the increase of a counter and the time that it covers, and the sum of the values.
    increase: Float64
    covered_ms: Int64
    value_sum: Float64
    # The first reading of a counter that joined in the open interval.
    first_value: Float64
    # The results of the last interval, and a moving average of the one that the family uses.
    rate: Float64
    level: Float64
    baseline: Float64
    # A process warms up from `warm_up_start_ms`, or UNSET_MS, until its peak reaches `warm_level`, then NaN.
    warm_up_start_ms: Int64
    warm_level: Float64
    peak: Float64
    peak_ms: Int64
    sample_count: Int32
    # The intervals of its family since the member's last sample.
    missed_count: Int32

    role: Int8
    flags: Int8
    # Whether the member is in the list of its family. If not, it is new or has expired, and has no other state.
    is_linked: Bool
    is_new: Bool
    is_reset: Bool
    # Whether the start time shows that the counter began at 0 just before its first sample.
    has_recent_start: Bool


class Family(KernelRecord):
    """The members that are combined into the same derived series, and that share an event-time clock."""

    first_row: Int32
    last_row: Int32
    member_count: Int64
    # The highest event time of its settled samples.
    clock_ms: Int64
    last_arrival_ms: Int64
    last_heartbeat_ms: Int64
    # The ends of the open interval and of the last closed one, or UNSET_MS.
    open_end_ms: Int64
    last_end_ms: Int64
    interval_count: Int64
    # Moving averages of the rate of the primary role, or NaN, and of its absolute change.
    rate: Float64
    mean_absolute_change: Float64
    # The last sum of the rates of all roles.
    total_rate: Float64
    cumulative_increase: Float64
    # A moving average of the mean of its gauges, or NaN.
    level: Float64
    # Decaying counts of the steps of its counters. A fall is one that is too small to be a reset.
    rise_count: Float64
    fall_count: Float64


class PendingSample(KernelRecord):
    """A sample that waits until its family's clock is a grace period past it."""

    row: Int32
    topic_index: Int32
    time_ms: Int64
    start_ms: Int64
    value: Float64
    # `time_ms`, or the wall time of its arrival if that is earlier.
    clock_ms: Int64
    # In running time; UNSET_MS once the sample is settled.
    arrival_ms: Int64
    # The number of input points before this one.
    point_number: Int64


class Frame(KernelRecord):
    """A closed interval of a family. Its entries are adjacent."""

    family: Int64
    end_ms: Int64
    # What must be added to the sum of the primary role's entries to get the family's rate.
    rate_adjustment: Float64
    # The part of that rate that comes from processes that have just started.
    cold_rate: Float64
    cumulative_increase: Float64
    primary_role: Int8
    # The union of the members' flags.
    flags: Int8
    is_gauge: Bool


class FrameEntry(KernelRecord):
    """The value of a member in a frame: a rate per second, or the level of a gauge."""

    frame: Int32
    row: Int32
    value: Float64
    baseline: Float64
    lower_bound: Float64
    upper_bound: Float64
    selector: Int16
    role: Int8
    flags: Int8


class FrameCounts(KernelRecord):
    """How much output `apply_samples` has written."""

    frame_count: Int64
    entry_count: Int64
    # The samples that were too late to use, of members that are not scored.
    late_count: Int64
