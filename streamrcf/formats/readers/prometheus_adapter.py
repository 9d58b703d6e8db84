"""Samples from prometheus-kafka-adapter."""

from collections.abc import Mapping

import msgspec

from streamrcf.config.prometheus import EXPORTED_METRIC_PREFIX
from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.numeric_values import parse_number
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.json_reader import EMPTY_BYTES, JsonReader, decode_fragment
from streamrcf.formats.series_catalog import COUNTER_SUFFIXES, SKIPPED_ID, SeriesCatalog
from streamrcf.formats.timestamps import get_record_time
from streamrcf.points import MetricKind

_LABELS_DECODER = msgspec.json.Decoder(dict[str, object])


def get_metric_kind(name: str) -> MetricKind:
    """Return the kind of the Prometheus metric `name`, from its suffix. Remote write carries no metric types."""
    return MetricKind.COUNTER if name.endswith(COUNTER_SUFFIXES) else MetricKind.GAUGE


def register_prometheus_series(
    catalog: SeriesCatalog, name: str, labels: Mapping[str, object], kind: MetricKind
) -> int:
    """Return the id in `catalog` of the Prometheus series with the metric `name`. `labels` may include __name__."""
    if name.startswith(EXPORTED_METRIC_PREFIX):
        return SKIPPED_ID
    return catalog.register_series(name, catalog.format_label_suffix({**labels, "__name__": None}), kind)


class _PrometheusSample(msgspec.Struct, gc=False):
    labels: msgspec.Raw
    name: str
    value: object = None
    timestamp: object = None


class PrometheusAdapterReader(JsonReader[_PrometheusSample]):
    document_type = _PrometheusSample
    # NaN marks a stale series, or a quantile of no observations.
    should_skip_non_finite = True

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._ids_by_key: dict[tuple[str, bytes], int] = {}

    def add_document(self, document: _PrometheusSample, record: InputRecord, batch: BatchBuilder) -> None:
        key = document.name, EMPTY_BYTES + document.labels
        series_id = self._ids_by_key.get(key)
        if series_id is None:
            series_id = self._register_series(*key)
        time = document.timestamp
        time_ms = get_record_time(record) if time is None else self._parse_time(time)
        batch.fields += series_id, time_ms, parse_number(document.value)

    def _register_series(self, name: str, labels_json: bytes) -> int:
        labels = decode_fragment(labels_json, _LABELS_DECODER)
        series_id = register_prometheus_series(self._catalog, name, labels, get_metric_kind(name))
        return self._catalog.add_to_cache(
            self._ids_by_key, (name, labels_json), series_id, len(name) + len(labels_json)
        )
