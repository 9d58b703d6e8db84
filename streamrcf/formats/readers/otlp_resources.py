"""What OTLP's two encodings share: a series is identified by a resource, a scope, a metric and attributes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.readers.histograms import HistogramSeries
from streamrcf.formats.series_catalog import CACHE_ENTRY_BYTES, SeriesCatalog
from streamrcf.formats.text_values import truncate_name_part
from streamrcf.formats.timestamps import TimeParser
from streamrcf.points import MAX_NAME_BYTES, NO_START_MS, MetricKind
from streamrcf.rejection_causes import RejectionCause

# Attributes that are still encoded. They are cache keys, and are decoded only on a cache miss.
AttributesT = TypeVar("AttributesT", bytes, tuple[bytes, ...])

# The name that OpenTelemetry gives the instrumentation scope in formats that have only labels.
_SCOPE_LABEL = "otel.scope.name"
# A bit of a data point's `flags`.
NO_RECORDED_VALUE_FLAG = 1
_DELTA_TEMPORALITIES = (1, "AGGREGATION_TEMPORALITY_DELTA")


class _NamedMetric(Protocol):
    @property
    def name(self) -> str: ...


_MetricT = TypeVar("_MetricT", bound=_NamedMetric)


def get_sum_kind(temporality: int | str, is_monotonic: bool) -> MetricKind:
    """Return the kind of an OTLP Sum. A cumulative sum that can decrease is a gauge."""
    if temporality in _DELTA_TEMPORALITIES:
        return MetricKind.DELTA
    return MetricKind.COUNTER if is_monotonic else MetricKind.GAUGE


def create_missing_time_error() -> InvalidDataError:
    return InvalidDataError(RejectionCause.MISSING_TIME, "a data point has no timeUnixNano")


def parse_start_time(start_time: object, parse_time: TimeParser) -> int:
    """Return a data point's startTimeUnixNano in milliseconds. It is optional, so an invalid one is NO_START_MS."""
    try:
        return parse_time(start_time) if start_time else NO_START_MS
    except InvalidDataError:
        return NO_START_MS


class ResourceSeries(Generic[AttributesT]):
    """The series ids of one resource, which has `labels`."""

    def __init__(
        self,
        catalog: SeriesCatalog,
        decode_attributes: Callable[[AttributesT], dict[str, object]],
        labels: dict[str, str],
    ) -> None:
        self._catalog = catalog
        self._decode_attributes: Callable[[AttributesT], dict[str, object]] = decode_attributes
        self._labels = labels
        self._ids_by_metric: dict[tuple[str, MetricKind], dict[AttributesT, int]] = {}
        self._label_suffixes: dict[AttributesT, str] = {}
        self._histograms: dict[tuple[str, MetricKind, AttributesT], HistogramSeries] = {}
        self._resources_by_scope: dict[str, ResourceSeries[AttributesT]] = {}

    def get_scoped_resource(self, scope_name: str) -> "ResourceSeries[AttributesT]":
        """Return this resource with a label for `scope_name`."""
        resource = self._resources_by_scope.get(scope_name)
        if resource is None:
            labels = self._labels | {_SCOPE_LABEL: truncate_name_part(scope_name)}
            resource = ResourceSeries(self._catalog, self._decode_attributes, labels)
            size_bytes = CACHE_ENTRY_BYTES * len(labels) + len(scope_name)
            self._catalog.add_to_cache(self._resources_by_scope, scope_name, resource, size_bytes)
        return resource

    def get_histogram(self, metric: str, kind: MetricKind, attributes: AttributesT) -> HistogramSeries:
        """Return the series of a histogram or summary. Raises InvalidDataError if `attributes` are invalid."""
        key = metric, kind, attributes
        histogram = self._histograms.get(key)
        if histogram is None:
            labels = self._catalog.normalize_labels(self._labels | self._decode_attributes(attributes))
            histogram = HistogramSeries(self._catalog, metric, labels, kind)
            self._catalog.add_to_cache(self._histograms, key, histogram, len(metric) + len(repr(attributes)))
        return histogram

    def get_series_ids(self, metric: str, kind: MetricKind) -> dict[AttributesT, int]:
        """Return the series ids of `metric` by data point attributes. `register_series` adds to this dictionary."""
        series_ids = self._ids_by_metric.get((metric, kind))
        if series_ids is None:
            series_ids = {}
            self._catalog.add_to_cache(self._ids_by_metric, (metric, kind), series_ids, len(metric))
        return series_ids

    def register_series(self, metric: str, kind: MetricKind, attributes: AttributesT, batch: BatchBuilder) -> int:
        """Return the id for a data point with `attributes`, which override the labels of the resource."""
        batch.check_point_limit(1)
        catalog = self._catalog
        size_bytes = len(repr(attributes))
        label_suffix = self._label_suffixes.get(attributes)
        if label_suffix is None:
            try:
                label_suffix = catalog.format_label_suffix(self._labels | self._decode_attributes(attributes))
            except InvalidDataError as error:
                return catalog.register_error(error)
            catalog.add_to_cache(self._label_suffixes, attributes, label_suffix, sys.getsizeof(label_suffix))
        series_id = catalog.register_series(truncate_name_part(metric), label_suffix, kind)
        return catalog.add_to_cache(self.get_series_ids(metric, kind), attributes, series_id, size_bytes)


class ResourceCache(Generic[AttributesT]):
    """The resources of a topic by their encoded attributes, which `decode_attributes` converts to labels."""

    def __init__(self, catalog: SeriesCatalog, decode_attributes: Callable[[AttributesT], dict[str, object]]) -> None:
        self._catalog = catalog
        self._decode_attributes: Callable[[AttributesT], dict[str, object]] = decode_attributes
        self._resources: dict[AttributesT, ResourceSeries[AttributesT]] = {}

    def get_resource(self, attributes: AttributesT) -> ResourceSeries[AttributesT]:
        """Return the resource with `attributes`. Raises InvalidDataError if they are invalid or too long for a name."""
        resource = self._resources.get(attributes)
        if resource is None:
            labels = self._catalog.normalize_labels(self._decode_attributes(attributes))
            if len(self._catalog.format_label_suffix(labels)) > MAX_NAME_BYTES:
                detail = f"a resource's attributes are over {MAX_NAME_BYTES} bytes (input.drop_labels leaves some out)"
                raise InvalidDataError(RejectionCause.NAME_TOO_LONG, detail)
            resource = ResourceSeries(self._catalog, self._decode_attributes, labels)
            # The encoded attributes, and about twice as much for the labels.
            size_bytes = 2 * CACHE_ENTRY_BYTES + 3 * len(repr(attributes))
            self._catalog.add_to_cache(self._resources, attributes, resource, size_bytes)
        return resource


def iter_scoped_metrics(
    scopes: Sequence[tuple[ResourceSeries[AttributesT], str, Sequence[_MetricT]]],
) -> Iterator[tuple[ResourceSeries[AttributesT], Sequence[_MetricT]]]:
    """Yield the metrics of a record with the resource that names them. A scope is a resource, a name and its metrics.

    The scope is a label only of a metric that several scopes of the resource have, so other series keep their names
    when a library is renamed.
    """
    shared_metrics = set()
    if len(scopes) > 1 and len({scope_name for _, scope_name, _ in scopes}) > 1:
        scope_names_by_resource: dict[ResourceSeries[AttributesT], dict[str, str]] = {}
        for resource, scope_name, metrics in scopes:
            scope_names = scope_names_by_resource.setdefault(resource, {})
            for metric in metrics:
                if scope_names.setdefault(metric.name, scope_name) != scope_name:
                    shared_metrics.add((resource, metric.name))
    for resource, scope_name, metrics in scopes:
        if not shared_metrics:
            yield resource, metrics
            continue
        for metric in metrics:
            is_shared = (resource, metric.name) in shared_metrics
            yield resource.get_scoped_resource(scope_name) if is_shared else resource, (metric,)
