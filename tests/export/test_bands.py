"""Scores become bands in a real Prometheus with default settings."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from streamrcf.config.prometheus import ExportSettings
from streamrcf.export.band_buffer import BandBuffer, ExportedScore, build_labels
from streamrcf.export.exporter import write_samples
from streamrcf.prometheus.http_client import PrometheusHttpClient
from streamrcf.prometheus.remote_write import RemoteWriter
from tests.support.prometheus_server import RealPrometheus

NOW_S = int(time.time())


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with RealPrometheus(tmp_path_factory.mktemp("prometheus"), flags=()) as server:
        server.write_samples({"__name__": "up"}, [(NOW_S * 1000, 1)])
        yield server


def make_score(series, age_s=0, **fields):
    values = {"expected": 10, "lower": 8, "upper": 12, "severity": 0.25, "warming_up": False} | fields
    return ExportedScore(series, datetime.fromtimestamp(NOW_S - age_s, UTC), **values)


def export_scores(prometheus, *scores, include=("*",)):
    buffer = BandBuffer(include)
    for score in scores:
        buffer.add_score(score, NOW_S * 1000)

    async def write():
        async with PrometheusHttpClient(ExportSettings(url=prometheus.url)) as client:
            await write_samples(RemoteWriter(client), buffer.take_samples())

    asyncio.run(write())


def get_sample_ages(prometheus, metric):
    rows = prometheus.query(f"streamrcf:{metric}:upper[2d]", time=NOW_S + 3600)
    return [NOW_S - time_s for row in rows for time_s, _ in row["values"]]


def test_band_has_the_labels_of_its_series(prometheus):
    export_scores(prometheus, make_score('api.latency{host="a \\"é\\"",k8s.pod="b"}'))
    rows = prometheus.query('{k8s_pod="b"}', time=NOW_S)
    assert {row["metric"].pop("__name__"): float(row["value"][1]) for row in rows} == {
        "streamrcf:api_latency:expected": 10,
        "streamrcf:api_latency:lower": 8,
        "streamrcf:api_latency:upper": 12,
        "streamrcf:api_latency:severity": 0.25,
    }
    assert all(row["metric"] == {"host": 'a "é"', "k8s_pod": "b"} for row in rows)


def test_label_names_are_valid_and_distinct():
    labels = build_labels('1 m{0="a",__name__="b",a.b="c",a_b="d",empty=""}', "cpu", "upper")
    assert labels == {"__name__": "streamrcf:1_m_cpu:upper", "key_0": "a", "key___name__": "b", "a_b": "c;d"}


def test_repeated_late_future_and_warm_up_scores_are_skipped(prometheus):
    scores = [make_score("order", age_s, upper=upper) for upper, age_s in enumerate([30, 20, 20, 25, -3000, 10])]
    export_scores(prometheus, make_score("order", 40, warming_up=True), *scores)
    assert get_sample_ages(prometheus, "order") == [30, 20, 10]


def test_names_that_escape_alike_do_not_conflict(prometheus):
    export_scores(prometheus, make_score("a.b", 20), make_score("a_b", 30), make_score("a_b", 10))
    assert get_sample_ages(prometheus, "a_b") == [20, 10]


def test_excluded_and_exported_series_are_not_exported(prometheus):
    scores = [make_score(name) for name in ("kept", "excluded", "streamrcf:kept:upper")]
    export_scores(prometheus, *scores, include=["*kept*"])
    rows = prometheus.query('{__name__=~".*(kept|excluded).*:upper"}', time=NOW_S)
    assert [row["metric"]["__name__"] for row in rows] == ["streamrcf:kept:upper"]


def test_sample_that_is_too_old_costs_no_recent_one(prometheus):
    export_scores(prometheus, make_score("backlog", 86_400), make_score("backlog", 10))
    assert get_sample_ages(prometheus, "backlog") == [10]


def test_resent_samples_cost_no_other_series(prometheus):
    export_scores(prometheus, make_score("resent", 30), make_score("resent", 20))
    export_scores(prometheus, *(make_score(name, age_s) for age_s in (30, 20, 10) for name in ("resent", "other")))
    assert get_sample_ages(prometheus, "resent") == [30, 20, 10]
    assert get_sample_ages(prometheus, "other") == [30, 20, 10]
