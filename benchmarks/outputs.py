"""The `dashboard` and `notify` commands on real Kafka, at a typical size and at ten times that size."""

import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import orjson
import psutil

from benchmarks.measurements import (
    MICROSECONDS_PER_SECOND,
    MILLISECONDS_PER_SECOND,
    Measurement,
    get_process_cpu_seconds,
    print_measurements,
)
from streamrcf.series_names import format_series_name
from streamrcf.time_units import MINUTE_MS
from tests.support.alert_consumers import AlertConsumers
from tests.support.kafka_client import KafkaClient
from tests.support.kafka_cluster import open_shared_kafka
from tests.support.network import fetch_url
from tests.support.output_records import build_alert, build_score
from tests.support.receivers import MockReceiver
from tests.support.waiting import wait_until

_SCORE_COUNT = 500_000
_REFRESH_COUNT = 10
_SCORE_PARTITION_COUNT = 3
_SERIES_PER_ALERT = 10
_BYTES_PER_MB = 2**20


def run_benchmark() -> Iterator[Measurement]:
    with open_shared_kafka() as kafka, tempfile.TemporaryDirectory() as directory:
        for series_count in (10_000, 100_000):
            yield from measure_dashboard(kafka, Path(directory), series_count)
        for incident_count in (5_000, 50_000):
            yield from measure_notify(kafka, Path(directory), incident_count)


def measure_dashboard(kafka: KafkaClient, directory: Path, series_count: int) -> Iterator[Measurement]:
    names = _generate_series_names(series_count)
    description = f"Dashboard, {series_count:,} series"
    with AlertConsumers(kafka, directory) as consumers:
        scores_topic = kafka.create_topic(f"{consumers.app_id}-scores", _SCORE_PARTITION_COUNT)
        consumers.publish_alerts(*map(build_alert, names[::_SERIES_PER_ALERT]))
        pid = consumers.start_command("dashboard", "--port", "0").pid
        # The logged URL is the command's only way to tell a port that the system chose.
        base_url = wait_until(lambda: re.search(r"http://\S+", consumers.log_path.read_text())).group()

        def fetch_json(path: str) -> dict[str, object]:
            return orjson.loads(fetch_url(f"{base_url}api/{path}").text)

        wait_until(lambda: fetch_json("overview")["state"] == "live")
        start_cpu_s = get_process_cpu_seconds(pid)
        kafka.produce(scores_topic, _generate_score_records(names))
        for partition in range(_SCORE_PARTITION_COUNT):
            last_score = build_score(f"end{partition}", 0, 1.0)
            kafka.produce(scores_topic, [{"value": orjson.dumps(last_score), "partition": partition}])
            wait_until(lambda partition=partition: fetch_json(f"series?name=end{partition}")["time"])
        score_us = (get_process_cpu_seconds(pid) - start_cpu_s) / _SCORE_COUNT * MICROSECONDS_PER_SECOND
        yield Measurement(f"{description}: CPU per score", score_us, "µs")

        start_cpu_s = get_process_cpu_seconds(pid)
        for _ in range(_REFRESH_COUNT):
            fetch_json("overview?search=web")
            fetch_json("series?name=end0")
        refresh_ms = (get_process_cpu_seconds(pid) - start_cpu_s) / _REFRESH_COUNT * MILLISECONDS_PER_SECOND
        yield Measurement(f"{description}: CPU per page refresh", refresh_ms, "ms")
        memory_mb = psutil.Process(pid).memory_info().rss / _BYTES_PER_MB
        yield Measurement(f"{description}: memory after {_SCORE_COUNT:,} scores", memory_mb, "MB")


def measure_notify(kafka: KafkaClient, directory: Path, incident_count: int) -> Iterator[Measurement]:
    description = f"notify, {incident_count:,} simultaneous incidents"
    with AlertConsumers(kafka, directory) as consumers, MockReceiver() as slack:
        pid = consumers.start_command("notify", "--deliver=alerts", "--slack", slack.url).pid
        consumers.wait_for_log("sending alerts")
        start_s = time.monotonic()
        start_cpu_s = get_process_cpu_seconds(pid)
        consumers.publish_alerts(*map(build_alert, _generate_series_names(incident_count)))

        def count_delivered_alerts() -> int:
            return sum(map(int, re.findall(r"(\d+) records processed", consumers.log_path.read_text())))

        wait_until(lambda: count_delivered_alerts() == incident_count)
        alert_us = (get_process_cpu_seconds(pid) - start_cpu_s) / incident_count * MICROSECONDS_PER_SECOND
        yield Measurement(f"{description}: Slack messages", len(slack.requests), "", target=5)
        yield Measurement(f"{description}: until the last is sent", slack.requests[-1].time - start_s, "s")
        yield Measurement(f"{description}: CPU per alert", alert_us, "µs")


def _generate_series_names(count: int) -> list[str]:
    return [format_series_name("cpu.usage", {"host": f"web-{index}", "region": "eu-west-1"}) for index in range(count)]


def _generate_score_records(series_names: list[str]) -> Iterator[dict[str, bytes]]:
    """Yield _SCORE_COUNT Kafka records, with one score per minute for each series."""
    first_scores = [build_score(name, 0, 1.0) for name in series_names]
    for step in range(_SCORE_COUNT // len(series_names)):
        step_fields = build_score("", step * MINUTE_MS, step / 7)
        del step_fields["series"]
        for first_score in first_scores:
            yield {"key": first_score["series"].encode(), "value": orjson.dumps(first_score | step_fields)}


if __name__ == "__main__":
    print_measurements(run_benchmark())
