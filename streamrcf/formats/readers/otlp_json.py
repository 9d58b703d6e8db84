"""OpenTelemetry metrics in OTLP's JSON encoding. The structs have the names of the protobuf messages."""

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError, TooManyPointsError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.numeric_values import parse_number
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.json_reader import EMPTY_BYTES, RAW_NULL, JsonReader, decode_fragment
from streamrcf.formats.readers.otlp_histograms import (
    HistogramPoint,
    OtlpMessage,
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
    parse_start_time,
)
from streamrcf.points import NO_START_MS, MetricKind


class _NumberDataPoint(OtlpMessage):
    attributes: msgspec.Raw = RAW_NULL
    start_time_unix_nano: object = None
    time_unix_nano: object = None
    as_double: object = None
    as_int: object = None
    flags: int | None = None


class _GaugeOrSum(OtlpMessage):
    data_points: tuple[_NumberDataPoint, ...] = ()
    aggregation_temporality: int | str = 0
    is_monotonic: bool = False


class _HistogramOrSummary(OtlpMessage):
    data_points: tuple[HistogramPoint, ...] = ()
    aggregation_temporality: int | str = 0


class _OtlpMetric(OtlpMessage):
    name: str = ""
    gauge: _GaugeOrSum | None = None
    sum: _GaugeOrSum | None = None
    # These are decoded separately, so that an invalid one does not reject the record.
    histogram: msgspec.Raw = RAW_NULL
    exponential_histogram: msgspec.Raw = RAW_NULL
    summary: msgspec.Raw = RAW_NULL


class _InstrumentationScope(OtlpMessage):
    name: str | None = None


class _ScopeMetrics(OtlpMessage):
    scope: _InstrumentationScope | None = None
    metrics: tuple[_OtlpMetric, ...] = ()


class _OtlpResource(OtlpMessage):
    attributes: msgspec.Raw = RAW_NULL


class _ResourceMetrics(OtlpMessage):
    resource: _OtlpResource | None = None
    scope_metrics: tuple[_ScopeMetrics, ...] = ()


class _MetricsData(OtlpMessage):
    resource_metrics: list[_ResourceMetrics]


class _ArrayValue(OtlpMessage):
    values: "tuple[_AnyValue, ...]" = ()


class _KeyValueList(OtlpMessage):
    values: "tuple[_KeyValue, ...]" = ()


class _AnyValue(OtlpMessage):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | str | None = None
    double_value: float | str | None = None
    bytes_value: bytes | None = None
    array_value: _ArrayValue | None = None
    kvlist_value: _KeyValueList | None = None


class _KeyValue(OtlpMessage):
    key: str = ""
    value: _AnyValue | None = None


_ATTRIBUTES_DECODER = msgspec.json.Decoder(tuple[_KeyValue, ...] | None)
# Without `strict`, msgspec reads numbers from text, as which OTLP sends 64-bit integers and NaN.
_HISTOGRAM_DECODER = msgspec.json.Decoder(_HistogramOrSummary, strict=False)


class OtlpJsonReader(JsonReader[_MetricsData]):
    document_type = _MetricsData
    should_skip_non_finite = True

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._resources = ResourceCache(self._catalog, _decode_attributes)
        self._parse_time = context.create_time_parser("ns")

    def add_document(self, document: _MetricsData, record: InputRecord, batch: BatchBuilder) -> None:
        scopes = []
        for resource_metrics in document.resource_metrics:
            attributes = resource_metrics.resource.attributes if resource_metrics.resource else RAW_NULL
            try:
                resource = self._resources.get_resource(EMPTY_BYTES + attributes)
            except InvalidDataError as error:
                batch.reject_point(error)
                continue
            for scope in resource_metrics.scope_metrics:
                scopes.append((resource, (scope.scope and scope.scope.name) or "", scope.metrics))
        other_metrics = []
        for resource, metrics in iter_scoped_metrics(scopes):
            for metric in metrics:
                if data := metric.gauge:
                    self._add_data_points(resource, metric.name, MetricKind.GAUGE, data, batch)
                elif data := metric.sum:
                    kind = get_sum_kind(data.aggregation_temporality, data.is_monotonic)
                    self._add_data_points(resource, metric.name, kind, data, batch)
                else:
                    other_metrics.append((resource, metric))
        try:
            for resource, metric in other_metrics:
                self._add_histogram(resource, metric, batch)
        except TooManyPointsError:
            reject_remaining_histograms(batch)

    def _add_histogram(self, resource: ResourceSeries[bytes], metric: _OtlpMetric, batch: BatchBuilder) -> None:
        """Add the histogram or summary of `metric`, or skip a metric of an unknown type."""
        fragments = metric.histogram, metric.exponential_histogram, metric.summary
        fragment = next((fragment for fragment in fragments if fragment != RAW_NULL), None)
        if fragment is None:
            batch.skip_point()
            return
        try:
            data = decode_fragment(fragment, _HISTOGRAM_DECODER)
        except InvalidDataError as error:
            batch.reject_point(error)
            return
        kind = get_sum_kind(data.aggregation_temporality, is_monotonic=True)
        points = ((EMPTY_BYTES + point.attributes, point) for point in data.data_points)
        add_histogram_points(resource, metric.name, kind, points, self._parse_time, batch)

    def _add_data_points(
        self, resource: ResourceSeries[bytes], metric: str, kind: MetricKind, data: _GaugeOrSum, batch: BatchBuilder
    ) -> None:
        series_ids = resource.get_series_ids(metric, kind)
        has_start_time = kind != MetricKind.GAUGE
        last_start_time = None
        for point in data.data_points:
            value = point.as_int if point.as_double is None else point.as_double
            if value is None or (point.flags and point.flags & NO_RECORDED_VALUE_FLAG):
                batch.skip_point()
                continue
            attributes = EMPTY_BYTES + point.attributes
            series_id = series_ids.get(attributes)
            if series_id is None:
                series_id = resource.register_series(metric, kind, attributes, batch)
            if has_start_time and point.start_time_unix_nano != last_start_time:
                last_start_time = point.start_time_unix_nano
                batch.set_start_time(parse_start_time(last_start_time, self._parse_time))
            try:
                if not (time_ms := self._parse_time(point.time_unix_nano or 0)):
                    raise create_missing_time_error()
                batch.fields += series_id, time_ms, value if type(value) is float else parse_number(value)
            except InvalidDataError as error:
                batch.reject_point(error)
        if last_start_time:
            batch.set_start_time(NO_START_MS)


def _decode_attributes(attributes_json: bytes) -> dict[str, object]:
    pairs = decode_fragment(attributes_json, _ATTRIBUTES_DECODER) or ()
    return {pair.key: _unwrap_value(pair.value) for pair in pairs}


def _unwrap_value(value: object) -> object:
    """Return an attribute value as built-in types."""
    match value:
        case _AnyValue():
            return _unwrap_value(next((field for field in msgspec.structs.astuple(value) if field is not None), None))
        case _ArrayValue():
            return list(map(_unwrap_value, value.values))
        case _KeyValueList():
            return {pair.key: _unwrap_value(pair.value) for pair in value.values}
    return value
