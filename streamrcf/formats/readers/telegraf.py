"""Telegraf's metrics, in which each numeric field is a series, and their JSON encoding."""

import re
import sys
from collections.abc import Mapping

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.histograms import HistogramSample, HistogramSeries
from streamrcf.formats.readers.json_reader import EMPTY_BYTES, RAW_NULL, JsonReader, decode_fragment, decode_labels
from streamrcf.formats.series_catalog import CACHE_ENTRY_BYTES, COUNTER_SUFFIXES, SeriesCatalog, compile_glob_matcher
from streamrcf.formats.text_values import truncate_name_part
from streamrcf.formats.timestamps import get_record_time
from streamrcf.points import NO_START_MS, MetricKind
from streamrcf.rejection_causes import RejectionCause

# A record does not mark its counters, but those of Telegraf's own input plugins are known.
_COUNTER_GLOBS_BY_MEASUREMENT = {
    "cpu": ["time_*"],
    "diskio": ["reads", "writes", "*_bytes", "*_time", "merged_*"],
    "kernel": ["context_switches", "interrupts", "processes_forked", "disk_pages_*"],
    "net": ["bytes_*", "packets_*", "err_*", "drop_*"],
    "swap": ["in", "out"],
    "system": ["uptime"],
    "prometheus": [f"*{suffix}" for suffix in COUNTER_SUFFIXES],
    "*": ["counter"],
}
_is_counter = compile_glob_matcher(
    f"{measurement}.{glob}" for measurement, globs in _COUNTER_GLOBS_BY_MEASUREMENT.items() for glob in globs
)
# With metric_version = 1, the prometheus input writes a histogram or summary as the fields count and sum, and a field
# named after each bound or quantile.
is_histogram_field = re.compile(r"count|sum|\+Inf|-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?").fullmatch
_MEDIAN = 0.5


class MeasurementSeries:
    """The series ids of the fields of one measurement with one tag set. Telegraf writes fields in any order."""

    def __init__(self, catalog: SeriesCatalog, name: str, tags: Mapping[str, object]) -> None:
        self.ids_by_field: dict[str, int] = {}
        self._catalog = catalog
        self._name = truncate_name_part(name)
        self._labels = catalog.normalize_labels(tags)
        self._label_suffix = catalog.format_label_suffix(self._labels)
        # The prometheus input adds this tag.
        self._has_url_tag = "url" in tags
        self._histogram: HistogramSeries | None = None
        # The fields that `is_histogram_field` matches, in metrics that are not histograms.
        self._ids_by_lone_field: dict[str, int] = {}

    @property
    def size_bytes(self) -> int:
        """An estimate of the memory of this object, without its fields."""
        entry_count = 3 + len(self._labels) // 2
        return entry_count * CACHE_ENTRY_BYTES + sys.getsizeof(self._name) + 2 * sys.getsizeof(self._label_suffix)

    def register_field(self, field_key: str, field_name: str, batch: BatchBuilder) -> int:
        """Return the series id for `field_name`, and cache it under `field_key`, its encoded form."""
        series_id = self._register_series(field_name, batch)
        return self._catalog.add_to_cache(self.ids_by_field, field_key, series_id, len(field_key))

    def add_histogram_fields(
        self, values_by_field: dict[str, float], field_count: int, time_ms: int, batch: BatchBuilder
    ) -> None:
        """Add the fields for which `is_histogram_field` is true, of a metric that has `field_count` fields in all."""
        batch.check_point_limit(len(values_by_field))
        observation_sum = values_by_field.get("sum")
        # Telegraf omits a sum of NaN.
        has_marker_field = observation_sum is not None or "+Inf" in values_by_field
        has_totals = len(values_by_field) == field_count and "count" in values_by_field and has_marker_field
        count = values_by_field.get("count", 0.0)
        pairs = [(float(field), value) for field, value in values_by_field.items() if field not in ("count", "sum")]
        # A summary without recent observations has no quantile fields.
        if has_totals and (pairs or self._has_url_tag):
            pairs.sort()
            if _has_quantile_fields([number for number, _ in pairs]):
                sample = HistogramSample(count, observation_sum, quantiles=pairs)
            else:
                sample = HistogramSample(count, observation_sum, cumulative_buckets=pairs)
            if self._histogram is None:
                self._histogram = HistogramSeries(self._catalog, self._name, self._labels, MetricKind.COUNTER)
            self._histogram.add_sample(sample, time_ms, NO_START_MS, batch)
            return
        for field_name, value in values_by_field.items():
            series_id = self._ids_by_lone_field.get(field_name)
            if series_id is None:
                series_id = self._register_series(field_name, batch)
                self._catalog.add_to_cache(self._ids_by_lone_field, field_name, series_id, len(field_name))
            batch.fields += series_id, time_ms, value

    def _register_series(self, field_name: str, batch: BatchBuilder) -> int:
        batch.check_point_limit(1)
        metric = self._name and f"{self._name}.{field_name}"
        # The histogram aggregator writes FIELD_bucket with the tag le, in any measurement.
        is_bucket = field_name.endswith("_bucket") and "le" in self._labels
        kind = MetricKind.COUNTER if is_bucket or _is_counter(metric) else MetricKind.GAUGE
        return self._catalog.register_series(metric, self._label_suffix, kind)


def _has_quantile_fields(numbers: list[float]) -> bool:
    """Return True if the sorted `numbers` that name a metric's fields are quantiles, and not bounds.

    Nothing else tells the two apart, since a scrape in protobuf omits the bound of infinity. Few histograms end at 1 or
    below and have a bound such as 0.75 or 0.99.
    """
    return numbers in ([], [_MEDIAN]) or (numbers[-1] <= 1 and any(_MEDIAN < number < 1 for number in numbers))


class _TelegrafMetric(msgspec.Struct, gc=False):
    name: str = ""
    tags: msgspec.Raw = RAW_NULL
    # Not `object`: with `float` in the union, msgspec converts integers.
    fields: dict[str, float | str | bool | list[object] | dict[str, object] | None] | None = None
    timestamp: object = None
    # The only field of a document in Telegraf's batch format.
    metrics: list[msgspec.Raw] | None = None


class TelegrafJsonReader(JsonReader[_TelegrafMetric]):
    document_type = _TelegrafMetric

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._measurements_by_key: dict[tuple[str, bytes], MeasurementSeries] = {}

    def add_document(self, document: _TelegrafMetric, record: InputRecord, batch: BatchBuilder) -> None:
        if not document.fields:
            self._add_metric_list(document.metrics, record, batch)
            return
        tags_json = EMPTY_BYTES + document.tags
        key = document.name, tags_json
        measurement = self._measurements_by_key.get(key)
        if measurement is None:
            measurement = MeasurementSeries(self._catalog, document.name, decode_labels(tags_json))
            size_bytes = measurement.size_bytes + len(document.name) + len(tags_json)
            self._catalog.add_to_cache(self._measurements_by_key, key, measurement, size_bytes)
        time = document.timestamp
        time_ms = get_record_time(record) if time is None else self._parse_time(time)
        histogram_fields: dict[str, float] = {}
        for field_name, value in document.fields.items():
            if type(value) is float:
                series_id = measurement.ids_by_field.get(field_name)
                if series_id is None:
                    if is_histogram_field(field_name):
                        histogram_fields[field_name] = value
                        continue
                    series_id = measurement.register_field(field_name, field_name, batch)
                batch.fields += series_id, time_ms, value
            else:
                batch.skip_point()
        if histogram_fields:
            measurement.add_histogram_fields(histogram_fields, len(document.fields), time_ms, batch)

    def _add_metric_list(self, fragments: list[msgspec.Raw] | None, record: InputRecord, batch: BatchBuilder) -> None:
        if fragments is None:
            raise InvalidDataError(RejectionCause.WRONG_SHAPE, "the JSON has no fields")
        for fragment in fragments:
            try:
                metric = decode_fragment(fragment, self._decoder)
                if not metric.fields:
                    # A nested list is not read, since each level would parse the whole record again.
                    raise InvalidDataError(RejectionCause.WRONG_SHAPE, "an item of metrics has no fields")
                self.add_document(metric, record, batch)
            except InvalidDataError as error:
                batch.reject_point(error)
