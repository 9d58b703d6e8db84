"""OpenTelemetry metrics in OTLP's protobuf encoding."""

from collections.abc import Iterator
from functools import cache
from typing import cast

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.resource.v1 import resource_pb2

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError, TooManyPointsError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.readers.format_reader import FormatReader, ReaderContext
from streamrcf.formats.readers.otlp_histograms import (
    ExponentialBuckets,
    HistogramPoint,
    QuantileValue,
    add_histogram_points,
    reject_remaining_histograms,
)
from streamrcf.formats.readers.otlp_resources import (
    NO_RECORDED_VALUE_FLAG,
    ResourceCache,
    ResourceSeries,
    create_missing_time_error,
    get_sum_kind,
    iter_scoped_metrics,
)
from streamrcf.formats.record_limits import MAX_POINTS_PER_RECORD
from streamrcf.formats.timestamps import NANOSECONDS_BY_UNIT, create_time_parser
from streamrcf.points import NO_START_MS, MetricKind
from streamrcf.rejection_causes import RejectionCause

_NANOSECONDS_PER_MS = NANOSECONDS_BY_UNIT["ms"]
# The first byte of a tag holds a continuation bit, four bits of the field number and three bits of the wire type.
_CONTINUATION_BIT = 0x80
_WIRE_TYPE_BITS = 3
_LENGTH_DELIMITED_WIRE_TYPE = 2
# Metric.metadata has the highest number of the fields that hold a message.
_MAX_MESSAGE_FIELD_NUMBER = 12

_Resource = ResourceSeries[tuple[bytes, ...]]


class OtlpProtoReader(FormatReader):
    should_skip_non_finite = True
    element_markers = bytes(
        continuation_bit | field_number << _WIRE_TYPE_BITS | _LENGTH_DELIMITED_WIRE_TYPE
        for field_number in range(1, _MAX_MESSAGE_FIELD_NUMBER + 1)
        for continuation_bit in (0, _CONTINUATION_BIT)
    )

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._parse_request = _build_request_class().FromString
        self._resources = ResourceCache(self._catalog, _decode_attributes)
        self._parse_time = create_time_parser("ns")

    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        try:
            all_resource_metrics = self._parse_request(value).resource_metrics
        except DecodeError:
            all_resource_metrics = None
        if not all_resource_metrics:
            detail = "the record is not an OTLP ExportMetricsServiceRequest"
            raise InvalidDataError(RejectionCause.INVALID_PROTOBUF, detail)
        batch.check_point_limit(len(all_resource_metrics))
        scopes = []
        metric_count = 0
        # A slice copies a repeated field in one call, which is far faster than iterating over it.
        for resource_metrics in all_resource_metrics[:]:
            attributes = cast("tuple[bytes, ...]", tuple(resource_metrics.resource.attributes[:]))
            try:
                resource = self._resources.get_resource(attributes)
            except InvalidDataError as error:
                batch.reject_point(error)
                continue
            for scope in resource_metrics.scope_metrics:
                metrics = scope.metrics
                metric_count += len(metrics)
                if metric_count > MAX_POINTS_PER_RECORD:
                    raise TooManyPointsError
                if metrics:
                    scopes.append((resource, scope.scope.name, metrics[:]))
        histograms = []
        for resource, scope_metrics in iter_scoped_metrics(scopes):
            for metric in scope_metrics:
                data_field = metric.WhichOneof("data")
                if data_field == "gauge":
                    _add_data_points(resource, metric.name, MetricKind.GAUGE, metric.gauge, batch)
                elif data_field == "sum":
                    data = metric.sum
                    kind = get_sum_kind(data.aggregation_temporality, data.is_monotonic)
                    _add_data_points(resource, metric.name, kind, data, batch)
                elif data_field:
                    histograms.append((resource, metric, data_field))
                else:
                    batch.skip_point()
            batch.check_point_limit()
        try:
            for resource, metric, histogram_field in histograms:
                self._add_histogram(resource, metric, histogram_field, batch)
        except TooManyPointsError:
            reject_remaining_histograms(batch)

    def _add_histogram(
        self, resource: _Resource, metric: metrics_pb2.Metric, data_field: str, batch: BatchBuilder
    ) -> None:
        data = getattr(metric, data_field)
        # A summary has no temporality, and is cumulative.
        kind = get_sum_kind(getattr(data, "aggregation_temporality", 0), is_monotonic=True)
        points = _iter_histogram_points(data, data_field)
        add_histogram_points(resource, metric.name, kind, points, self._parse_time, batch)


def _add_data_points(
    resource: _Resource,
    metric: str,
    kind: MetricKind,
    data: metrics_pb2.Gauge | metrics_pb2.Sum,
    batch: BatchBuilder,
) -> None:
    series_ids = resource.get_series_ids(metric, kind)
    has_start_time = kind != MetricKind.GAUGE
    last_start_ns = 0
    # One point over the limit is enough for the record to be rejected.
    for point in data.data_points[: MAX_POINTS_PER_RECORD + 1]:
        value = point.as_double or point.as_int
        if point.flags & NO_RECORDED_VALUE_FLAG or (not value and not point.WhichOneof("value")):
            batch.skip_point()
        elif time_ms := point.time_unix_nano // _NANOSECONDS_PER_MS:
            # The attributes are bytes: see _build_request_class.
            attributes: tuple[bytes, ...] = tuple(point.attributes[:])
            series_id = series_ids.get(attributes)
            if series_id is None:
                series_id = resource.register_series(metric, kind, attributes, batch)
            if has_start_time and (start_ns := point.start_time_unix_nano) != last_start_ns:
                batch.set_start_time(start_ns // _NANOSECONDS_PER_MS)
                last_start_ns = start_ns
            batch.fields += series_id, time_ms, value
        else:
            batch.reject_point(create_missing_time_error())
    if last_start_ns:
        batch.set_start_time(NO_START_MS)


def _iter_histogram_points(
    data: metrics_pb2.Histogram | metrics_pb2.ExponentialHistogram | metrics_pb2.Summary, data_field: str
) -> Iterator[tuple[tuple[bytes, ...], HistogramPoint]]:
    """Yield the attributes and the fields of each data point in `data`, which is the field `data_field` of a metric."""
    for message in data.data_points:
        point = HistogramPoint(
            start_time_unix_nano=message.start_time_unix_nano,
            time_unix_nano=message.time_unix_nano,
            flags=message.flags,
            count=message.count,
            sum=message.sum if data_field == "summary" or message.HasField("sum") else None,
        )
        if data_field == "histogram":
            point.explicit_bounds = message.explicit_bounds
            point.bucket_counts = message.bucket_counts
        elif data_field == "summary":
            items = message.quantile_values[: MAX_POINTS_PER_RECORD + 1]
            point.quantile_values = [QuantileValue(item.quantile, item.value) for item in items]
        else:
            point.scale = message.scale
            point.zero_count = message.zero_count
            point.positive = ExponentialBuckets(message.positive.offset, message.positive.bucket_counts)
            point.negative = ExponentialBuckets(message.negative.offset, message.negative.bucket_counts)
        yield tuple(message.attributes[:]), point


@cache
def _build_request_class() -> type[metrics_pb2.MetricsData]:
    """Return a copy of MetricsData whose `attributes` fields are bytes, which identify a series ten times faster.

    MetricsData has the same fields as ExportMetricsServiceRequest.
    """
    pool = descriptor_pool.DescriptorPool()
    for module in common_pb2, resource_pb2, metrics_pb2:
        file_descriptor = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in file_descriptor.message_type:
            for field in message.field:
                if field.name == "attributes":
                    field.type = field.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file_descriptor)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(metrics_pb2.MetricsData.DESCRIPTOR.full_name))


def _decode_attributes(attributes: tuple[bytes, ...]) -> dict[str, object]:
    try:
        return {pair.key: _unwrap_value(pair.value) for pair in map(common_pb2.KeyValue.FromString, attributes)}
    except DecodeError:
        raise InvalidDataError(RejectionCause.INVALID_PROTOBUF, "an attribute is corrupt or not UTF-8") from None


def _unwrap_value(value: common_pb2.AnyValue) -> object:
    """Return an attribute value as built-in types."""
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return list(map(_unwrap_value, value.array_value.values))
        case "kvlist_value":
            return {pair.key: _unwrap_value(pair.value) for pair in value.kvlist_value.values}
        case field_name:
            return getattr(value, field_name)
