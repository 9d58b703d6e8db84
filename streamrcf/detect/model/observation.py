"""How one value compares with its column's reference and forecast. All later steps read it."""

from streamrcf.jit.record_types import Bool, Float64, KernelRecord


class Observation(KernelRecord):
    """The current point of a column. Values are relative to the column's origin."""

    value: Float64
    reference: Float64
    offset: Float64  # of the tracker, before this point
    # The value minus the reference; the same without the part that the schedule tolerates; and that minus `offset`.
    full_residual: Float64
    residual: Float64
    error: Float64
    # The smaller of |error| and the error of a forecast without the reference.
    min_error: Float64
    # The changes of `value` and `residual` from the previous point.
    step: Float64
    residual_step: Float64
    # The distances from the forecast to the bounds of the normal range, and the one on the side of `error`.
    upper_width: Float64
    lower_width: Float64
    half_width: Float64
    # The residuals above and below the reference that the schedule tolerates, or 0.
    upper_tolerance: Float64
    lower_tolerance: Float64
    # `residual` in residual scales.
    deviation: Float64
    # The size of `residual` relative to the value or the reference, whichever is larger; NaN for a signed column.
    relative_size: Float64
    is_outlier: Bool  # |error| exceeds `half_width`
    is_zero: Bool
    is_activity_expected: Bool  # the reference is clearly above zero
