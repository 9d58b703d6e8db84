"""The worker on real Kafka: JSON input, every score published, checkpoints, warmed-up series, default settings."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks import naive_faust_agent
from benchmarks.aws_baseline import THRESHOLDED_FOREST_NAME, measure_thresholded_forest
from benchmarks.detector import WARM_UP_POINTS, generate_metric
from benchmarks.measurements import (
    MICROSECONDS_PER_SECOND,
    MILLISECONDS_PER_SECOND,
    Measurement,
    get_process_cpu_seconds,
    print_measurements,
)
from benchmarks.warmed_application import SpikeEvent, WarmedApplication, open_warmed_application
from tests.support.kafka_client import make_unique_name
from tests.support.kafka_cluster import open_shared_kafka
from tests.support.worker_process import WorkerProcess

_SERIES_COUNT = 1000
_BACKLOG_EVENTS = 1_000_000
_NAIVE_AGENT_EVENTS = 30_000
_NAIVE_AGENT_TIMEOUT_S = 900
_CPU_SAMPLE_S = 15
# After traffic stops, the worker needs this long to finish its last checkpoint.
_IDLE_DELAY_S = 6
_LOW_EVENT_RATE = 100
_LATENCY_SAMPLE_S = 20
_SPIKES_PER_SECOND = 25
# The latency consumer needs time to find the end offsets before the first spike, and to receive the last alert.
_CONSUMER_START_S = 1
_LAST_ALERT_WAIT_S = 3
_POLL_TIMEOUT_S = 0.1


def _time_naive_agent_us(app: WarmedApplication) -> float:
    app_id = make_unique_name("naive")
    app.kafka.create_topic(f"{app_id}-scores", naive_faust_agent.PARTITION_COUNT)
    arguments = [app.kafka.brokers, app.input_topic, app_id, app.directory / app_id, _SERIES_COUNT, _NAIVE_AGENT_EVENTS]
    command = [sys.executable, "-m", naive_faust_agent.__name__, *map(str, arguments)]
    result = subprocess.run(command, check=True, capture_output=True, timeout=_NAIVE_AGENT_TIMEOUT_S)
    return float(result.stdout.split()[-1])


def _measure_cpu_utilization(app: WarmedApplication, worker: WorkerProcess, events_per_s: float) -> float:
    """Return the fraction of one core that `worker` uses at a live rate of `events_per_s`."""
    start_cpu_s = get_process_cpu_seconds(worker.process.pid)
    list(app.send_live_events(events_per_s, _CPU_SAMPLE_S))
    return (get_process_cpu_seconds(worker.process.pid) - start_cpu_s) / _CPU_SAMPLE_S


def _measure_latencies_ms(app: WarmedApplication, events_per_s: float) -> list[float]:
    """Return, for each spike, the time from its hand-over to the producer until a consumer has its alert."""
    consumer = Consumer(app.kafka.get_client_config(**{"group.id": make_unique_name(), "fetch.wait.max.ms": 100}))
    topic = app.topic_names.alerts
    partitions = range(app.kafka.get_partition_counts()[topic])
    consumer.assign([TopicPartition(topic, partition, OFFSET_END) for partition in partitions])
    send_times_s = {}
    receive_times_s = {}
    stop_event = threading.Event()

    def receive_alerts() -> None:
        while not stop_event.is_set():
            if message := consumer.poll(_POLL_TIMEOUT_S):
                alert = orjson.loads(message.value())
                spike = SpikeEvent(alert["series"], int(datetime.fromisoformat(alert["timestamp"]).timestamp()))
                receive_times_s.setdefault(spike, time.monotonic())

    receiver_thread = threading.Thread(target=receive_alerts)
    receiver_thread.start()
    time.sleep(_CONSUMER_START_S)
    for spikes in app.send_live_events(events_per_s, _LATENCY_SAMPLE_S, _SPIKES_PER_SECOND / events_per_s):
        send_times_s |= dict.fromkeys(spikes, time.monotonic())
    time.sleep(_LAST_ALERT_WAIT_S)
    stop_event.set()
    receiver_thread.join()
    consumer.close()
    alerted_spikes = send_times_s.keys() & receive_times_s.keys()
    return [(receive_times_s[spike] - send_times_s[spike]) * MILLISECONDS_PER_SECOND for spike in alerted_spikes]


def _time_first_connection_s(directory: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        flags = ["--brokers", f"127.0.0.1:{port}", "--data-dir", directory / "start"]
        start_s = time.monotonic()
        process = subprocess.Popen([sys.executable, "-m", "streamrcf", "run", *flags], stderr=subprocess.DEVNULL)
        connection, _ = server.accept()
        connection.close()
        process.kill()
        process.wait()
        return time.monotonic() - start_s


def _measure_startup(app: WarmedApplication) -> Iterator[Measurement]:
    start_s = time.monotonic()
    subprocess.run([sys.executable, "-m", "streamrcf", "--help"], check=True, capture_output=True)
    yield Measurement("`--help`", time.monotonic() - start_s, "s", target=0.3)
    yield Measurement("Worker start until it connects", _time_first_connection_s(app.directory), "s", target=2)
    environments = {"cached kernels": {}, "compiling the kernels": {"NUMBA_CACHE_DIR": str(app.directory / "jit")}}
    for label, environment in environments.items():
        start_s = time.monotonic()
        worker = app.start_worker(env=environment).wait_until_ready()
        yield Measurement(f"Worker start until ready, {label}", time.monotonic() - start_s, "s")
        worker.stop()


def run_benchmark() -> Iterator[Measurement]:
    with open_shared_kafka(heap="2g") as kafka, open_warmed_application(kafka, _SERIES_COUNT) as app:
        worker = app.start_loaded_worker()
        backlog_us, backlog_rate = app.measure_backlog(worker, _BACKLOG_EVENTS)
        changelog_bytes = worker.get_metric("changelog_bytes_total") / worker.get_metric("points_scored_total")
        half_rate = backlog_rate / 2
        latencies_by_rate = {
            "half": _measure_latencies_ms(app, half_rate),
            "a quarter": _measure_latencies_ms(app, half_rate / 2),
        }
        live_us = _measure_cpu_utilization(app, worker, half_rate) / half_rate * MICROSECONDS_PER_SECOND
        app.wait_until_scored(worker, app.expected_output_count)
        low_rate_utilization = _measure_cpu_utilization(app, worker, _LOW_EVENT_RATE)
        time.sleep(_IDLE_DELAY_S)
        idle_utilization = _measure_cpu_utilization(app, worker, events_per_s=0)
        worker.stop()

        description = f"Worker, {_SERIES_COUNT:,} series, backlog"
        naive_us = _time_naive_agent_us(app)
        yield Measurement(description, backlog_us, "µs/event", "Naive Faust agent with rcf3", naive_us, target=10)
        aws_us = measure_thresholded_forest(generate_metric(WARM_UP_POINTS), _SERIES_COUNT).microseconds_per_point
        yield Measurement(description, backlog_us, "µs/event", f"{THRESHOLDED_FOREST_NAME}, no Kafka", aws_us, target=4)
        yield Measurement(description, backlog_rate, "events/s", higher_is_better=True)
        yield Measurement("Worker, live at half of the backlog rate", live_us, "µs/event")
        for fraction, latencies_ms in latencies_by_rate.items():
            description = f"Event to alert at {fraction} of the backlog rate"
            yield Measurement(f"{description}, median", float(np.median(latencies_ms)), "ms")
            yield Measurement(f"{description}, p99", float(np.percentile(latencies_ms, 99)), "ms", target=250)
        yield Measurement(f"Worker CPU at {_LOW_EVENT_RATE} events/s", 100 * low_rate_utilization, "% of a core")
        yield Measurement("Worker CPU when idle", 100 * idle_utilization, "% of a core")
        yield Measurement("Changelog traffic during the backlog", changelog_bytes, "bytes/point")
        yield from _measure_startup(app)


if __name__ == "__main__":
    print_measurements(run_benchmark())
