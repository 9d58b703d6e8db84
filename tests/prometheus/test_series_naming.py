"""Stored series get the names and kinds of the live stream."""

import orjson
import pytest

from streamrcf.config.input import InputSettings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.input_record import StandaloneRecord
from streamrcf.points import MetricKind, Series
from streamrcf.prometheus.series_naming import SeriesNamer


def resolve_series(labels, live_names=None, external_labels=None, dropped=(), **settings):
    return SeriesNamer(InputSettings(**settings), external_labels or {}, dropped, live_names).resolve_series(labels)


@pytest.mark.parametrize("metric", ["memory_bytes", "requests_total", "latency_bucket", "go_threads"])
def test_series_equals_that_of_the_live_decoder(metric):
    settings = {"format": "prometheus_adapter", "drop_labels": ["pod"], "exclude": ["go_*"]}
    labels = {"__name__": metric, "pod": "a", "path": '/"é"', "le": "0.5"}
    sample = {"name": metric, "labels": labels, "value": "1", "timestamp": "2026-03-03T09:00:00Z"}
    decoded = TopicDecoder(InputSettings(**settings), "metrics").decode_prefix([StandaloneRecord(orjson.dumps(sample))])
    assert resolve_series(labels, live_names=[], **settings) == next(iter(decoded.points.series), None)


def test_external_label_yields_to_a_stored_one():
    series = resolve_series({"__name__": "up", "zone": "a"}, external_labels={"zone": "b", "cluster": "eu"})
    assert series.name == 'up{cluster="eu",zone="a"}'


def test_dropped_label_leaves_no_trace_in_a_counter():
    series = resolve_series({"__name__": "requests_total", "job": "a"}, dropped=["j*"])
    assert series == Series("requests_total", MetricKind.COUNTER)


def test_escaped_names_get_their_live_spelling():
    series = resolve_series({"__name__": "cpu_usage", "host_name": "b"}, ['cpu.usage{host.name="a"}'])
    assert series.name == 'cpu.usage{host.name="b"}'


def test_bucket_gets_the_spelling_of_its_histogram():
    series = resolve_series({"__name__": "http_duration_bucket", "le": "1"}, ["http.duration_count"])
    assert series.name == 'http.duration_bucket{le="1"}'


def test_exact_live_name_wins_over_an_escaped_one():
    assert resolve_series({"__name__": "a_b"}, ["a.b", "a_b"]).name == "a_b"


def test_counter_loses_the_suffix_that_an_exporter_added():
    series = resolve_series({"__name__": "http_requests_total"}, ["http.requests"], format="otlp_json")
    assert series == Series("http.requests", MetricKind.COUNTER)


def test_prometheus_counter_is_not_merged_into_a_gauge():
    assert resolve_series({"__name__": "jobs_total"}, ["jobs"], format="prometheus_adapter").name == "jobs_total"


def test_history_of_rows_is_a_gauge_as_in_the_live_stream():
    assert resolve_series({"__name__": "requests_total"}, live_names=[]).kind == MetricKind.GAUGE


def test_overlong_name_is_skipped_with_a_warning(caplog):
    assert resolve_series({"__name__": "up", "label": "x" * 3000}) is None
    assert "is over 2048 bytes" in caplog.text


def test_series_without_a_metric_name_is_an_error():
    with pytest.raises(StreamrcfError, match="without a metric name"):
        resolve_series({"job": "api"})
