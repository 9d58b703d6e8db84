"""`streamrcf export` between real Kafka and real Prometheus."""

import time

import orjson

from streamrcf.config.loader import load_settings
from streamrcf.export.exporter import build_group_id
from streamrcf.records import format_timestamp
from tests.support.alert_consumers import AlertConsumers
from tests.support.prometheus_server import RealPrometheus
from tests.support.waiting import wait_until


def encode_score(time_ms, upper):
    fields = {"series": 'load{host="a"}', "timestamp": format_timestamp(time_ms), "upper": upper, "warming_up": False}
    return orjson.dumps(fields | {"expected": 1, "lower": 0, "severity": 0})


def test_restarted_export_continues_without_gap_or_repeat(kafka, tmp_path):
    start_ms = int(time.time() - 60) * 1000
    with AlertConsumers(kafka, tmp_path) as consumers, RealPrometheus(tmp_path, flags=()) as prometheus:
        topic = kafka.create_topic(f"{consumers.app_id}-scores")
        group_id = build_group_id(load_settings(app_id=consumers.app_id, export={"url": prometheus.url}))
        for uppers in [1, 2, 3], [4, 5]:
            kafka.produce(topic, [b"not a score", *(encode_score(start_ms + upper, upper) for upper in uppers)])
            process = consumers.start_command("export", "--remote-write", prometheus.url)
            wait_until(lambda: kafka.get_committed_offsets(group_id, topic) == kafka.get_end_offsets(topic))
            process.terminate()
            assert process.wait() == 0
            assert "HTTP 400" not in consumers.log_path.read_text()
        (row,) = prometheus.query('streamrcf:load:upper{host="a"}[1h]')
    assert [value for _, value in row["values"]] == ["1", "2", "3", "4", "5"]
