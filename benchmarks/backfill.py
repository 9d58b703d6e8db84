"""`streamrcf backfill` from a real Prometheus into one worker, with one sample a minute.

python -m benchmarks.backfill [SERIES [DAYS]]

The default is 1,000 series and 28 days. Filling Prometheus with those takes several minutes and is not measured.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.detector import POINTS_PER_DAY, generate_metric
from benchmarks.measurements import MICROSECONDS_PER_SECOND, Measurement, get_process_cpu_seconds, print_measurements
from streamrcf.time_units import MINUTE_MS, SECOND_MS
from tests.support.application import DEFAULT_WORKER_SETTINGS, Application
from tests.support.kafka_client import KafkaClient
from tests.support.kafka_cluster import open_shared_kafka
from tests.support.prometheus_server import RealPrometheus

_METRIC = "http_latency"
_TARGET_SERIES_COUNT = 1000
_TARGET_DAY_COUNT = 28
_TARGET_S = 600
_BYTES_PER_MB = 1e6
_MEMORY_SAMPLE_INTERVAL_S = 0.5


def _fill_prometheus(prometheus: RealPrometheus, hosts: list[str], times_ms: list[int]) -> None:
    daily_values = np.resize(generate_metric(POINTS_PER_DAY), len(times_ms))
    rng = np.random.default_rng(0)
    for host in hosts:
        values = np.round(daily_values + rng.normal(0, 1, len(times_ms)), 3).tolist()
        prometheus.write_samples({"__name__": _METRIC, "host": host}, zip(times_ms, values, strict=True))


def measure_backfill(kafka: KafkaClient, directory: Path, series_count: int, day_count: int) -> Iterator[Measurement]:
    hosts = [f"web-{index}" for index in range(series_count)]
    end_ms = int(time.time()) * SECOND_MS
    times_ms = list(range(end_ms - day_count * POINTS_PER_DAY * MINUTE_MS, end_ms, MINUTE_MS))
    with RealPrometheus(directory) as prometheus, Application(kafka, directory, worker=DEFAULT_WORKER_SETTINGS) as app:
        _fill_prometheus(prometheus, hosts, times_ms)
        worker = app.start_worker().wait_until_ready()
        live_events = [{"series": f'{_METRIC}{{host="{host}"}}', "timestamp": end_ms, "value": 100} for host in hosts]
        app.send_records(list(map(orjson.dumps, live_events)))
        app.wait_until_processed()

        server_pids = {"the worker": worker.process.pid, "Prometheus": prometheus.process.pid}
        start_cpu_s = {name: get_process_cpu_seconds(pid) for name, pid in server_pids.items()}
        start_times = os.times()
        options = ["--prometheus", prometheus.url, "--match", _METRIC, "--since", f"{day_count + 1}d"]
        command = psutil.Popen(
            [sys.executable, "-m", "streamrcf", "backfill", "--config", app.config_path, *options],
            stdout=subprocess.PIPE,
        )
        processes = {"the command": command, "the worker": psutil.Process(worker.process.pid)}
        peak_bytes = dict.fromkeys(processes, 0)
        while command.poll() is None:
            peak_bytes = {name: max(peak_bytes[name], each.memory_info().rss) for name, each in processes.items()}
            time.sleep(_MEMORY_SAMPLE_INTERVAL_S)
        end_times = os.times()
        cpu_s = {name: get_process_cpu_seconds(pid) - start_cpu_s[name] for name, pid in server_pids.items()}

    summary = orjson.loads(command.stdout.read())
    point_count = series_count * len(times_ms)
    assert (summary["point_count"], summary["matched_count"]) == (point_count, series_count), summary
    cpu_s["the command"] = end_times.children_user - start_times.children_user
    cpu_s["the command"] += end_times.children_system - start_times.children_system
    description = f"Backfill of {series_count:,} series x {day_count} days"
    is_full_size = (series_count, day_count) == (_TARGET_SERIES_COUNT, _TARGET_DAY_COUNT)
    yield Measurement(
        description, end_times.elapsed - start_times.elapsed, "s", target=_TARGET_S if is_full_size else None
    )
    for name, seconds in cpu_s.items():
        yield Measurement(
            f"{description}, CPU time of {name}", seconds / point_count * MICROSECONDS_PER_SECOND, "µs/point"
        )
    for name, size_bytes in peak_bytes.items():
        yield Measurement(f"{description}, peak memory of {name}", size_bytes / _BYTES_PER_MB, "MB")


def main(series_count: int = _TARGET_SERIES_COUNT, day_count: int = _TARGET_DAY_COUNT) -> None:
    with open_shared_kafka() as kafka, tempfile.TemporaryDirectory() as directory:
        print_measurements(measure_backfill(kafka, Path(directory), series_count, day_count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
