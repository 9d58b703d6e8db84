"""Vector's metric events, in its json and native_json codecs."""

import math
from itertools import accumulate
from typing import Literal

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.numeric_values import parse_number
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.histograms import HistogramSample, HistogramSeries, summarize_observations
from streamrcf.formats.readers.json_reader import EMPTY_BYTES, RAW_NULL, JsonReader, decode_labels
from streamrcf.formats.series_catalog import CACHE_ENTRY_BYTES
from streamrcf.formats.timestamps import get_record_time
from streamrcf.points import NO_START_MS, MetricKind
from streamrcf.rejection_causes import RejectionCause
from streamrcf.series_names import MEMBER_LABEL


class _VectorValue(msgspec.Struct, gc=False):
    value: object = None


class _VectorBucket(msgspec.Struct, gc=False):
    # Infinity is text, or null in older releases.
    upper_limit: float | Literal["inf", "-inf", "NaN"] | None
    # Not cumulative: the observations above the previous limit.
    count: float


class _VectorHistogram(msgspec.Struct, gc=False):
    buckets: list[_VectorBucket]
    count: float
    sum: float | None = None


class _VectorQuantile(msgspec.Struct, gc=False):
    quantile: float
    value: float | None = None


class _VectorSummary(msgspec.Struct, gc=False):
    quantiles: list[_VectorQuantile]
    count: float
    sum: float | None = None


class _VectorObservation(msgspec.Struct, gc=False):
    value: float | None
    # The number of observations that this one stands for.
    rate: float = 1.0


class _VectorDistribution(msgspec.Struct, gc=False):
    samples: list[_VectorObservation]


class _VectorEvent(msgspec.Struct, gc=False):
    name: str = ""
    namespace: str | None = None
    tags: msgspec.Raw = RAW_NULL
    timestamp: object = None
    kind: Literal["absolute", "incremental"] | None = None
    # The duration that an incremental value covers.
    interval_ms: float | None = None
    counter: _VectorValue | None = None
    gauge: _VectorValue | None = None
    aggregated_histogram: _VectorHistogram | None = None
    aggregated_summary: _VectorSummary | None = None
    distribution: _VectorDistribution | None = None
    # The only field of a document in native_json.
    metric: "_VectorEvent | None" = None


class VectorReader(JsonReader[_VectorEvent]):
    document_type = _VectorEvent
    should_skip_non_finite = True

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._ids_by_key: dict[tuple[object, ...], int] = {}
        self._histograms_by_key: dict[tuple[object, ...], HistogramSeries] = {}

    def add_document(self, document: _VectorEvent, record: InputRecord, batch: BatchBuilder) -> None:
        event = document.metric or document
        if event.kind is None:
            raise InvalidDataError(RejectionCause.WRONG_SHAPE, "the JSON is not a metric event: it has no kind")
        scalar = event.gauge or event.counter
        if scalar is None:
            self._add_histogram(event, record, batch)
            return
        # Vector writes NaN as null.
        if (value := scalar.value) is None:
            batch.skip_point()
            return
        tags_json = EMPTY_BYTES + event.tags
        key = event.name, event.namespace, tags_json, event.kind, event.gauge is None, not event.interval_ms
        series_id = self._ids_by_key.get(key)
        if series_id is None:
            label_suffix = self._catalog.format_label_suffix(self._decode_tags(event))
            series_id = self._catalog.register_series(_format_metric(event), label_suffix, _get_kind(event))
            self._catalog.add_to_cache(self._ids_by_key, key, series_id, _estimate_key_bytes(event))
        time = event.timestamp
        time_ms = get_record_time(record) if time is None else self._parse_time(time)
        number = value if type(value) is float else parse_number(value)
        if event.interval_ms:
            batch.set_start_time(_get_start_time(event, time_ms))
            batch.fields += series_id, time_ms, number
            batch.set_start_time(NO_START_MS)
        else:
            batch.fields += series_id, time_ms, number

    def _add_histogram(self, event: _VectorEvent, record: InputRecord, batch: BatchBuilder) -> None:
        """Add a histogram, a summary or a distribution, or skip a set or a sketch."""
        if (sample := _convert_histogram(event)) is None:
            batch.skip_point()
            return
        key = event.name, event.namespace, EMPTY_BYTES + event.tags, event.kind, not event.interval_ms
        histogram = self._histograms_by_key.get(key)
        if histogram is None:
            histogram = HistogramSeries(
                self._catalog, _format_metric(event), self._decode_tags(event), _get_kind(event)
            )
            self._catalog.add_to_cache(self._histograms_by_key, key, histogram, _estimate_key_bytes(event))
        time = event.timestamp
        time_ms = get_record_time(record) if time is None else self._parse_time(time)
        histogram.add_sample(sample, time_ms, _get_start_time(event, time_ms), batch)

    def _decode_tags(self, event: _VectorEvent) -> dict[str, str]:
        labels = self._catalog.normalize_labels(decode_labels(EMPTY_BYTES + event.tags))
        if event.kind == "incremental" and not event.interval_ms:
            # Increments are summed as they are, and a dropped tag may differ in every event.
            labels.pop(MEMBER_LABEL, None)
        return labels


def _format_metric(event: _VectorEvent) -> str:
    return f"{event.namespace}.{event.name}" if event.namespace and event.name else event.name


def _get_kind(event: _VectorEvent) -> MetricKind:
    if event.kind == "incremental":
        return MetricKind.DELTA
    return MetricKind.GAUGE if event.gauge else MetricKind.COUNTER


def _get_start_time(event: _VectorEvent, time_ms: int) -> int:
    return time_ms - int(event.interval_ms) if event.interval_ms and event.kind == "incremental" else NO_START_MS


def _estimate_key_bytes(event: _VectorEvent) -> int:
    return CACHE_ENTRY_BYTES + len(event.name) + len(event.namespace or "") + len(event.tags)


def _convert_histogram(event: _VectorEvent) -> HistogramSample | None:
    if histogram := event.aggregated_histogram:
        bounds = (math.inf if bucket.upper_limit is None else float(bucket.upper_limit) for bucket in histogram.buckets)
        buckets = list(zip(bounds, accumulate(bucket.count for bucket in histogram.buckets), strict=True))
        return HistogramSample(histogram.count, histogram.sum, cumulative_buckets=buckets)
    if summary := event.aggregated_summary:
        quantiles = [(item.quantile, item.value) for item in summary.quantiles if item.value is not None]
        return HistogramSample(summary.count, summary.sum, quantiles=quantiles)
    if distribution := event.distribution:
        return summarize_observations(
            (item.value, item.rate) for item in distribution.samples if item.value is not None
        )
    return None
