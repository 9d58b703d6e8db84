"""OTLP's histograms and summaries, for both encodings. The structs have the fields of the protobuf messages."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Annotated

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError, TooManyPointsError
from streamrcf.formats.readers.histograms import (
    GRID_SCALE,
    HistogramSample,
    SparseBucket,
    iter_exponential_buckets,
)
from streamrcf.formats.readers.json_reader import RAW_NULL
from streamrcf.formats.readers.otlp_resources import (
    NO_RECORDED_VALUE_FLAG,
    AttributesT,
    ResourceSeries,
    create_missing_time_error,
    parse_start_time,
)
from streamrcf.formats.record_limits import MAX_POINTS_PER_RECORD
from streamrcf.formats.timestamps import TimeParser
from streamrcf.points import MetricKind
from streamrcf.rejection_causes import RejectionCause

# At a lower scale one bucket is wider than the range of a float, and at a higher one narrower than its precision.
_MIN_SCALE = -11
_MAX_SCALE = 52
# The first reading of a cumulative bucket is no increase. Empty buckets up to twice the largest observation so far
# give the next larger observations a reading of 0 to start from.
_SPARE_BUCKET_COUNT = 2**GRID_SCALE
_Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class OtlpMessage(msgspec.Struct, rename="camel", gc=False):
    pass


class ExponentialBuckets(OtlpMessage):
    offset: _Int32 = 0
    bucket_counts: Sequence[float] = ()


class QuantileValue(OtlpMessage):
    quantile: float = 0.0
    value: float = 0.0


class HistogramPoint(OtlpMessage):
    """The union of HistogramDataPoint, ExponentialHistogramDataPoint and SummaryDataPoint."""

    attributes: msgspec.Raw = RAW_NULL
    start_time_unix_nano: object = None
    time_unix_nano: object = None
    flags: int | None = None
    count: float = 0.0
    sum: float | None = None
    explicit_bounds: Sequence[float] = ()
    bucket_counts: Sequence[float] = ()
    scale: int = 0
    zero_count: float = 0.0
    positive: ExponentialBuckets | None = None
    negative: ExponentialBuckets | None = None
    quantile_values: Sequence[QuantileValue] = ()


def add_histogram_points(
    resource: ResourceSeries[AttributesT],
    metric: str,
    kind: MetricKind,
    points: Iterable[tuple[AttributesT, HistogramPoint]],
    parse_time: TimeParser,
    batch: BatchBuilder,
) -> None:
    """Add the data points of `metric`, each with its encoded attributes. May raise TooManyPointsError."""
    for attributes, point in points:
        batch.check_point_limit(1)
        if point.flags and point.flags & NO_RECORDED_VALUE_FLAG:
            batch.skip_point()
            continue
        try:
            if not (time_ms := parse_time(point.time_unix_nano or 0)):
                raise create_missing_time_error()
            sample = _convert_point(point, kind, batch)
            start_ms = parse_start_time(point.start_time_unix_nano, parse_time)
            resource.get_histogram(metric, kind, attributes).add_sample(sample, time_ms, start_ms, batch)
        except InvalidDataError as error:
            batch.reject_point(error)


def reject_remaining_histograms(batch: BatchBuilder) -> None:
    """Handle the TooManyPointsError of a histogram. Gauges and sums are added first, so the record keeps them."""
    detail = f"{TooManyPointsError().detail}, counting each bucket; its last histograms are left out"
    batch.reject_point(InvalidDataError(RejectionCause.TOO_MANY_POINTS, detail))


def _convert_point(point: HistogramPoint, kind: MetricKind, batch: BatchBuilder) -> HistogramSample:
    if point.bucket_counts:
        batch.check_point_limit(len(point.bucket_counts))
        if len(point.bucket_counts) != len(point.explicit_bounds) + 1:
            detail = f"a histogram has {len(point.bucket_counts)} bucketCounts for {len(point.explicit_bounds)} bounds"
            raise InvalidDataError(RejectionCause.WRONG_SHAPE, detail)
        buckets = list(zip(point.explicit_bounds[:], accumulate(point.bucket_counts[:]), strict=False))
        return HistogramSample(point.count, point.sum, cumulative_buckets=buckets)
    if point.positive or point.negative or point.zero_count:
        return HistogramSample(point.count, point.sum, sparse_buckets=_convert_exponential_buckets(point, kind))
    # A summary of no observations has quantiles of 0 or NaN.
    quantiles = [(item.quantile, item.value) for item in point.quantile_values if point.count]
    return HistogramSample(point.count, point.sum, quantiles=quantiles)


def _convert_exponential_buckets(point: HistogramPoint, kind: MetricKind) -> list[SparseBucket]:
    if not _MIN_SCALE <= point.scale <= _MAX_SCALE:
        detail = f"the scale of an exponential histogram is outside the range {_MIN_SCALE} to {_MAX_SCALE}"
        raise InvalidDataError(RejectionCause.WRONG_SHAPE, detail)
    buckets = [SparseBucket(0.0, 0.0, point.zero_count)] if point.zero_count else []
    for sign, side in (-1, point.negative), (1, point.positive):
        if side:
            if len(side.bucket_counts) > MAX_POINTS_PER_RECORD:
                raise TooManyPointsError
            spare_count = _SPARE_BUCKET_COUNT if kind == MetricKind.COUNTER and sign > 0 else 0
            buckets += iter_exponential_buckets(point.scale, side.offset, side.bucket_counts[:], sign, spare_count)
    return buckets
