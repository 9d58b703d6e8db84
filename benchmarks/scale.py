"""The worker with many warmed-up series: recovery, memory, several processes, and lag beyond the memory budget.

python -m benchmarks.scale [recovery] [resident] [processes] [overflow]

`overflow` runs only when named: it takes 25 minutes and 15 GB of disk.
"""

import sys
import time
from collections.abc import Iterator, Sequence

import psutil

from benchmarks.measurements import Measurement, get_process_cpu_seconds, print_measurements
from benchmarks.warmed_application import open_warmed_application
from tests.support.kafka_client import KafkaClient
from tests.support.kafka_cluster import open_shared_kafka
from tests.support.worker_process import WorkerProcess

_BYTES_PER_GB = 1e9
_BUDGET_GB = 4
# Long enough for the offsets of the backlog to be committed before the kill.
_COMMIT_WAIT_S = 2
_OVERFLOW_DURATION_S = 720
_OVERFLOW_TAIL_S = 300
_OVERFLOW_SAMPLE_INTERVAL_S = 10
_OVERFLOW_RESTORE_TIMEOUT_S = 1800


def _get_resident_gb(worker: WorkerProcess) -> float:
    return psutil.Process(worker.process.pid).memory_info().rss / _BYTES_PER_GB


def measure_recovery(kafka: KafkaClient, series_count: int = 10_000) -> Iterator[Measurement]:
    with open_warmed_application(kafka, series_count) as app:
        worker = app.start_loaded_worker()
        backlog = app.measure_backlog(worker, event_count=75 * series_count)
        yield Measurement(f"Worker, {series_count:,} series, backlog", backlog.cpu_us_per_event, "µs/event")
        time.sleep(_COMMIT_WAIT_S)
        worker.kill()
        kill_time_s = time.monotonic()
        app.send_events(series_count)
        worker = app.start_worker()
        description = f"SIGKILL with {series_count:,} series"
        app.wait_until_scored(worker, 1)
        yield Measurement(f"{description}, until scoring resumes", time.monotonic() - kill_time_s, "s", target=20)
        app.wait_until_scored(worker, series_count)
        yield Measurement(f"{description}, until every series has a new score", time.monotonic() - kill_time_s, "s")


def measure_resident_series(
    kafka: KafkaClient, series_count: int = 15_000, event_count: int = 500_000
) -> Iterator[Measurement]:
    with open_warmed_application(kafka, series_count, memory=f"{_BUDGET_GB}GB") as app:
        worker = app.start_loaded_worker()
        app.measure_backlog(worker, event_count)
        description = f"{series_count:,} series, budget {_BUDGET_GB} GB"
        resident_count = worker.get_metric("resident_series")
        yield Measurement(f"{description}: resident", resident_count, "", target=series_count, higher_is_better=True)
        yield Measurement(f"{description}: process memory", _get_resident_gb(worker), "GB", target=_BUDGET_GB)


def measure_processes(
    kafka: KafkaClient, series_count: int = 1000, event_count: int = 800_000
) -> Iterator[Measurement]:
    for process_count in (1, 2):
        with open_warmed_application(kafka, series_count, processes=process_count) as app:
            worker = app.start_loaded_worker()
            rate = app.measure_backlog(worker, event_count, max_frozen_events=event_count).events_per_s
            description = f"Worker with --processes {process_count}, on the same cores as its broker"
            yield Measurement(description, rate, "events/s", higher_is_better=True)


def measure_overflow(kafka: KafkaClient, series_count: int = 100_000) -> Iterator[Measurement]:
    with open_warmed_application(kafka, series_count, history_age_minutes=0, memory=f"{_BUDGET_GB}GB") as app:
        start_s = time.monotonic()
        worker = app.start_worker()
        worker.wait_until(worker.is_ready, _OVERFLOW_RESTORE_TIMEOUT_S)
        restore_s = time.monotonic() - start_s
        yield Measurement(f"{series_count:,} series from the changelog onto an empty disk", restore_s, "s")
        lags_s = []
        resident_sizes_gb = []
        start_cpu_s = get_process_cpu_seconds(worker.process.pid)
        for _ in range(_OVERFLOW_DURATION_S // _OVERFLOW_SAMPLE_INTERVAL_S):
            list(app.send_live_events(series_count / 60, _OVERFLOW_SAMPLE_INTERVAL_S))
            lags_s.append(worker.get_metric("lag_seconds"))
            resident_sizes_gb.append(_get_resident_gb(worker))
            print(f"lag {lags_s[-1]:.0f} s, {resident_sizes_gb[-1]:.2f} GB", file=sys.stderr)
        utilization = (get_process_cpu_seconds(worker.process.pid) - start_cpu_s) / _OVERFLOW_DURATION_S
        tail_lags_s = lags_s[-_OVERFLOW_TAIL_S // _OVERFLOW_SAMPLE_INTERVAL_S :]
        required_gb = worker.get_metric("memory_needed_bytes") / _BYTES_PER_GB
        changelog_bytes = worker.get_metric("changelog_bytes_total") / worker.get_metric("points_scored_total")
        description = f"{series_count:,} series once a minute, budget {_BUDGET_GB} GB"
        yield Measurement(f"{description}: maximum lag in {_OVERFLOW_DURATION_S} s", max(lags_s), "s", target=900)
        yield Measurement(f"{description}: maximum lag in the last {_OVERFLOW_TAIL_S} s", max(tail_lags_s), "s")
        yield Measurement(f"{description}: peak memory", max(resident_sizes_gb), "GB", target=_BUDGET_GB)
        yield Measurement(f"{description}: CPU", 100 * utilization, "% of a core")
        yield Measurement(f"{description}: memory_needed_bytes", required_gb, "GB")
        yield Measurement(f"{description}: changelog traffic", changelog_bytes, "bytes/point")


_SCENARIOS = {
    "recovery": measure_recovery,
    "resident": measure_resident_series,
    "processes": measure_processes,
    "overflow": measure_overflow,
}


def run_benchmark(scenario_names: Sequence[str] = ()) -> Iterator[Measurement]:
    with open_shared_kafka(heap="2g") as kafka:
        for name in scenario_names or ("recovery", "resident", "processes"):
            yield from _SCENARIOS[name](kafka)


if __name__ == "__main__":
    print_measurements(run_benchmark(sys.argv[1:]))
