"""Gives stored series the names and kinds that they have in the live stream."""

import logging
from collections.abc import Collection, Iterable, Mapping

from streamrcf.config.input import ROW_FORMATS, TopicSettings
from streamrcf.config.promql import METRIC_NAME_LABEL
from streamrcf.errors import StreamrcfError
from streamrcf.formats.readers.prometheus_adapter import get_metric_kind, register_prometheus_series
from streamrcf.formats.series_catalog import SKIPPED_ID, SeriesCatalog, compile_glob_matcher
from streamrcf.log_throttling import LogThrottle
from streamrcf.points import MetricKind, Series
from streamrcf.prometheus.name_escaping import escape_label_name, escape_metric_name
from streamrcf.series_names import parse_series_name

log = logging.getLogger(__name__)

# Exporters append this to the name of a counter.
_COUNTER_SUFFIX = "_total"


class SeriesNamer:
    """Applies `settings`, those of an input topic, after removing `drop_labels` and adding `external_labels`.

    `live_names` are the series of a running app, or None without one. A metric or label that Prometheus stores in
    escaped form, such as cpu_usage for cpu.usage, gets the spelling that it has among them.
    """

    def __init__(
        self,
        settings: TopicSettings,
        external_labels: Mapping[str, str],
        drop_labels: Iterable[str],
        live_names: Collection[str] | None,
    ) -> None:
        self._settings = settings
        self._catalog = SeriesCatalog(settings)
        self._external_labels = external_labels
        self._is_dropped_label = compile_glob_matcher(drop_labels)
        # Rows declare no kinds, so the worker reads each of their values as a gauge.
        self._has_only_gauges = live_names is not None and settings.format in ROW_FORMATS
        self._log_throttle = LogThrottle()
        self._live_metrics: dict[str, str] = {}
        self._live_label_keys: dict[str, str] = {}
        for metric, labels in map(parse_series_name, sorted(live_names or ())):
            _add_spelling(self._live_metrics, escape_metric_name(metric), metric)
            if metric.endswith("_count"):
                # The buckets of a histogram are not scored, so they have no live name.
                bucket_metric = metric.removesuffix("_count") + "_bucket"
                _add_spelling(self._live_metrics, escape_metric_name(bucket_metric), bucket_metric)
            for key in labels:
                _add_spelling(self._live_label_keys, escape_label_name(key), key)

    def resolve_series(self, stored_labels: Mapping[str, str]) -> Series | None:
        """Return the series with `stored_labels`, or None if the settings exclude it or its name is invalid."""
        if METRIC_NAME_LABEL not in stored_labels:
            raise StreamrcfError("the query returns a series without a metric name; --match takes a series selector")
        if self._catalog.is_full:
            self._catalog = SeriesCatalog(self._settings)
        labels = {
            self._live_label_keys.get(key, key): value
            for key, value in {**self._external_labels, **stored_labels}.items()
            if key != METRIC_NAME_LABEL and not self._is_dropped_label(key)
        }
        series_id = self._register_series(stored_labels[METRIC_NAME_LABEL], labels)
        if series_id < 0:
            if series_id != SKIPPED_ID and self._log_throttle.should_log():
                log.warning("Skipping a series: %s", self._catalog.get_error(series_id).detail)
            return None
        return self._catalog.series[series_id]

    def _register_series(self, stored_metric: str, labels: Mapping[str, str]) -> int:
        metric = self._live_metrics.get(stored_metric)
        if metric is None and self._settings.format != "prometheus_adapter":
            metric = self._live_metrics.get(stored_metric.removesuffix(_COUNTER_SUFFIX))
        kind = MetricKind.GAUGE if self._has_only_gauges else get_metric_kind(stored_metric)
        return register_prometheus_series(self._catalog, metric or stored_metric, labels, kind)


def _add_spelling(spellings: dict[str, str], escaped: str, spelling: str) -> None:
    """Map `escaped` to `spelling`. Of several spellings, the one that needs no escaping wins, or else the first."""
    if spelling == escaped or escaped not in spellings:
        spellings[escaped] = spelling
