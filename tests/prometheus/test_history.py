"""Reading history from a real Prometheus."""

import math
import time

import numpy as np
import pytest

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.points import Points
from streamrcf.prometheus import history, query_api
from streamrcf.prometheus.history import HistoryQuery, iter_history
from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS
from tests.support.prometheus_server import HISTORY_FLAGS, MockPrometheus, RealPrometheus

END_MS = int(time.time()) // 3600 * HOUR_MS
# Every sample of `aligned` lies on a page boundary that a multiple of 15 s can produce.
ALIGNED_TIMES_MS = np.arange(END_MS - 28 * DAY_MS + MINUTE_MS, END_MS + 1, MINUTE_MS)
SCRAPED_TIMES_MS = np.arange(END_MS - DAY_MS + 7, END_MS, 15_001)
# Above a full page of `aligned`, and below one day of `scraped_total`.
MAX_QUERY_SAMPLES = 11_500


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    flags = (*HISTORY_FLAGS, f"--query.max-samples={MAX_QUERY_SAMPLES}")
    config = {"global": {"external_labels": {"cluster": "007"}}}
    with RealPrometheus(tmp_path_factory.mktemp("prometheus"), flags, config) as server:
        server.write_samples({"__name__": "aligned"}, [(time_ms, time_ms / 7) for time_ms in ALIGNED_TIMES_MS.tolist()])
        for host in "abcdefgh":
            samples = [(time_ms, index) for index, time_ms in enumerate(SCRAPED_TIMES_MS.tolist())]
            server.write_samples({"__name__": "scraped_total", "host": host}, samples)
        values = [1, math.nan, math.inf, -math.inf, 2]
        server.write_samples({"__name__": "gaps"}, [(END_MS - 9 + index, value) for index, value in enumerate(values)])
        yield server


def read_points(server, *selectors, days=30, step_ms=None, **settings):
    query = HistoryQuery(selectors, END_MS - days * DAY_MS, END_MS, step_ms)
    progress = []
    batches = list(iter_history(load_settings(prometheus={"url": server.url}, **settings), query, progress.append))
    assert sum(progress) == query.duration_ms
    return Points.concatenate(batches)


@pytest.mark.parametrize("step_ms", [None, MINUTE_MS])
def test_every_sample_is_read_once_past_the_point_limit(prometheus, step_ms):
    points = read_points(prometheus, "aligned", step_ms=step_ms)
    assert len(points) > 3 * history.MAX_STEPS_PER_QUERY
    np.testing.assert_array_equal(points.time_ms, ALIGNED_TIMES_MS)
    np.testing.assert_array_equal(points.values, ALIGNED_TIMES_MS / 7)


def test_page_over_the_sample_limit_of_the_server_is_shortened(prometheus):
    points = read_points(prometheus, "scraped_total")
    assert len(points) > MAX_QUERY_SAMPLES
    np.testing.assert_array_equal(points.time_ms, SCRAPED_TIMES_MS.repeat(8))


def test_page_over_the_response_limit_is_shortened(prometheus, monkeypatch):
    monkeypatch.setattr(query_api, "MAX_RESPONSE_BYTES", 20_000)
    np.testing.assert_array_equal(read_points(prometheus, 'scraped_total{host="a"}', days=2).time_ms, SCRAPED_TIMES_MS)


def test_response_over_the_limit_at_the_shortest_page_is_an_error(prometheus, monkeypatch):
    monkeypatch.setattr(query_api, "MAX_RESPONSE_BYTES", 200)
    with pytest.raises(StreamrcfError, match="select fewer series"):
        read_points(prometheus, "scraped_total", days=1)


def test_pages_stay_near_the_target_size(prometheus, monkeypatch):
    monkeypatch.setattr(history, "TARGET_PAGE_SAMPLE_COUNT", 2000)
    query = HistoryQuery(["scraped_total"], END_MS - DAY_MS, END_MS)
    batches = iter_history(load_settings(prometheus={"url": prometheus.url}), query, lambda _: None)
    assert 1500 < max(map(len, batches)) < 2500


def test_series_of_two_selectors_is_read_once(prometheus):
    points = read_points(prometheus, 'scraped_total{host=~"a|b"}', 'scraped_total{host=~"b|c"}', days=1)
    assert np.bincount(points.index).tolist() == [len(SCRAPED_TIMES_MS)] * 3


def test_values_that_are_not_finite_are_skipped(prometheus):
    assert read_points(prometheus, "gaps", days=1).values.tolist() == [1, 2]


@pytest.mark.parametrize(("format_name", "name"), [("prometheus_adapter", 'gaps{cluster="007"}'), ("vector", "gaps")])
def test_external_labels_are_added_for_a_stream_from_remote_write(prometheus, format_name, name):
    (series,) = read_points(prometheus, "gaps", days=1, input={"format": format_name}).series
    assert series.name == name


@pytest.mark.parametrize(
    ("selector", "settings", "message"),
    [
        ("absent_metric", {}, "has no samples of absent_metric between"),
        ("gaps{", {}, "refuses the query .*parse error"),
        ("gaps", {"input": {"exclude": ["gaps"]}}, "leave no series of gaps"),
    ],
)
def test_query_without_points_is_an_error(prometheus, selector, settings, message):
    with pytest.raises(StreamrcfError, match=message):
        read_points(prometheus, selector, days=1, **settings)


@pytest.mark.parametrize(
    "response",
    [
        (200, b"<html>", {}),
        (404, b"404 page not found", {}),
        (200, b'{"data": {"result": [{"metric": {}, "values": [[1, "one"]]}]}}', {}),
    ],
)
def test_server_that_is_not_prometheus_is_an_error(response):
    with MockPrometheus(response) as server, pytest.raises(StreamrcfError, match=r"check prometheus\.url"):
        read_points(server, "up")
