"""An application whose changelog already holds warmed-up series, and the traffic that continues those series."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer

from benchmarks.detector import POINT_INTERVAL_S, POINTS_PER_DAY, WARM_UP_POINTS, generate_metric
from benchmarks.measurements import MICROSECONDS_PER_SECOND, get_process_cpu_seconds
from streamrcf.config.loader import load_settings
from streamrcf.config.settings import Settings
from streamrcf.detect.detector import Detector
from streamrcf.detect.persistence.chunks import SeriesChange
from streamrcf.kafka.admin.client import AdminClient
from streamrcf.points import Points, Series
from streamrcf.processing.manifest import MANIFEST_FORMAT, Manifest
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.processing.series_registry import ESTABLISHED_POINT_COUNT
from streamrcf.processing.sourced_points import SourcedPoints
from streamrcf.state.keys import BEGIN_MARKER_KEY
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import CheckpointMarker, StateStore
from tests.support.application import DEFAULT_WORKER_SETTINGS, Application
from tests.support.kafka_client import KafkaClient
from tests.support.worker_process import WorkerProcess

_INPUT_PARTITION_COUNT = 6
# Warming up every series would take hours, so they share this many distinct histories.
_HISTORY_COUNT = 64
_DAILY_VALUES = generate_metric(POINTS_PER_DAY)
_SPIKE_HEIGHT = 200
# Two weeks, so that a benchmark can send events faster than real time without reaching the future.
_DEFAULT_HISTORY_AGE_MINUTES = 20_000
_LIVE_SEND_INTERVAL_S = 0.005
# Producing more while the worker is frozen would outlast its session timeout, and make it rejoin the group.
_MAX_FROZEN_EVENTS = 500_000
# Each request for /metrics costs the measured worker CPU time.
_METRICS_POLL_DELAY_S = 0.2
_SCORING_TIMEOUT_S = 3600


class SpikeEvent(NamedTuple):
    series_name: str
    time_s: int


class BacklogResult(NamedTuple):
    cpu_us_per_event: float
    events_per_s: float


class WarmedApplication(Application):
    """Default settings except `worker_settings`, keyed input partitions, and one point per minute for each series."""

    def __init__(
        self,
        kafka: KafkaClient,
        directory: Path,
        series_count: int,
        history_age_minutes: int = _DEFAULT_HISTORY_AGE_MINUTES,
        **worker_settings: str | int,
    ) -> None:
        super().__init__(kafka, directory, _INPUT_PARTITION_COUNT, worker=DEFAULT_WORKER_SETTINGS | worker_settings)
        self._settings = load_settings(self.config_path)
        self._series_names = [f'http.latency{{host="web-{index}"}}' for index in range(series_count)]
        self._keys = [name.encode() for name in self._series_names]
        self._json_prefixes = [b'{"series":"%s","timestamp":' % key.replace(b'"', b'\\"') for key in self._keys]
        current_step = int(time.time()) // POINT_INTERVAL_S
        self._start_time_s = (current_step - WARM_UP_POINTS - history_age_minutes) * POINT_INTERVAL_S
        self._rng = np.random.default_rng(0)
        self._producer = Producer(kafka.get_client_config(**{"queue.buffering.max.messages": 0, "linger.ms": 2}))
        self._write_changelog()

    def start_loaded_worker(self) -> WorkerProcess:
        """Start a worker, and return it once it has loaded every series by scoring one event of each."""
        worker = self.start_worker(process_count=self._settings.worker.processes).wait_until_ready()
        self.send_events(len(self._series_names))
        self.wait_until_scored(worker, len(self._series_names))
        return worker

    def send_events(self, event_count: int, spike_probability: float = 0) -> list[SpikeEvent]:
        """Send the next `event_count` events, cycling through the series, and return the spikes among them."""
        first_index = self.expected_output_count
        steps, series_indices = np.divmod(np.arange(first_index, first_index + event_count), len(self._series_names))
        values = _DAILY_VALUES[(WARM_UP_POINTS + steps) % POINTS_PER_DAY] + self._rng.normal(0, 1, event_count)
        is_spike = self._rng.random(event_count) < spike_probability
        values += _SPIKE_HEIGHT * is_spike
        times_s = self._start_time_s + POINT_INTERVAL_S * (WARM_UP_POINTS + steps)
        for index, time_s, value in zip(series_indices.tolist(), times_s.tolist(), values.tolist(), strict=True):
            record_value = b'%s%d,"value":%.3f}' % (self._json_prefixes[index], time_s, value)
            self._producer.produce(self.input_topic, record_value, self._keys[index])
        self._producer.poll(0)
        self.expected_output_count += event_count
        spikes = zip(series_indices[is_spike], times_s[is_spike].tolist(), strict=True)
        return [SpikeEvent(self._series_names[index], time_s) for index, time_s in spikes]

    def send_live_events(
        self, events_per_s: float, duration_s: float, spike_probability: float = 0
    ) -> Iterator[list[SpikeEvent]]:
        """Send events at a steady rate, and yield the spikes of each small batch as it is sent."""
        start_s = time.monotonic()
        initial_count = self.expected_output_count
        while (elapsed_s := time.monotonic() - start_s) < duration_s:
            due_count = initial_count + int(elapsed_s * events_per_s) - self.expected_output_count
            yield self.send_events(due_count, spike_probability)
            time.sleep(_LIVE_SEND_INTERVAL_S)

    def wait_until_scored(self, worker: WorkerProcess, point_count: float) -> None:
        """Wait until `worker` has scored `point_count` points since its start."""

        def is_scored() -> bool:
            time.sleep(_METRICS_POLL_DELAY_S)
            return worker.get_metric("points_scored_total") >= point_count

        self._producer.flush()
        worker.wait_until(is_scored, _SCORING_TIMEOUT_S)

    def measure_backlog(
        self, worker: WorkerProcess, event_count: int, max_frozen_events: int = _MAX_FROZEN_EVENTS
    ) -> BacklogResult:
        """Produce `event_count` events while `worker` is frozen, and measure how it processes that backlog."""
        initial_count = worker.get_metric("points_scored_total")
        cpu_time_s = 0.0
        wall_time_s = 0.0
        for sent_count in range(0, event_count, max_frozen_events):
            batch_count = min(event_count - sent_count, max_frozen_events)
            with worker.freeze():
                self.send_events(batch_count)
                self._producer.flush()
                start_cpu_s = get_process_cpu_seconds(worker.process.pid)
                start_s = time.monotonic()
            self.wait_until_scored(worker, initial_count + sent_count + batch_count)
            cpu_time_s += get_process_cpu_seconds(worker.process.pid) - start_cpu_s
            wall_time_s += time.monotonic() - start_s
        return BacklogResult(cpu_time_s / event_count * MICROSECONDS_PER_SECOND, event_count / wall_time_s)

    def _build_histories(self) -> list[SeriesChange]:
        detector = Detector(journal=True)
        times_s = self._start_time_s + POINT_INTERVAL_S * np.arange(WARM_UP_POINTS)
        for index in range(_HISTORY_COUNT):
            values = np.resize(_DAILY_VALUES, WARM_UP_POINTS) + self._rng.normal(0, 1, WARM_UP_POINTS)
            detector.update(values.round(3), times_s, f"history{index}")
        return detector.drain()

    def _write_changelog(self) -> None:
        """Create the application's topics, and write the checkpoint that a worker would have left in each partition."""
        histories = self._build_histories()
        partition_count = self._settings.worker.partitions
        for spec in self.topic_names.build_specs(partition_count):
            self.kafka.create_topic(spec.name, spec.partition_count, dict(spec.config))
        topic_id = asyncio.run(_fetch_topic_id(self._settings, self.topic_names.repartition))
        for partition in range(partition_count):
            names = [name for name in self._series_names if compute_stable_hash(name) % partition_count == partition]
            manifest = _build_manifest(names)
            store = StateStore(RocksDBPartition(self.directory / "seed"), CheckpointMarker(topic_id, partition_count))
            series_ids = manifest.series_registry.get_series_ids()
            for series_id in series_ids:
                store.stage_change(series_id, histories[(series_id + partition) % _HISTORY_COUNT])
            checkpoint = store.prepare_checkpoint(0, 0, MANIFEST_FORMAT.serialize(manifest), series_ids)
            entries = [(BEGIN_MARKER_KEY, b""), *checkpoint.entries, checkpoint.commit_marker]
            records = [{"key": key, "value": value, "partition": partition} for key, value in entries]
            self.kafka.produce(self.topic_names.changelog, records)
            store.database.delete_database()


@contextlib.contextmanager
def open_warmed_application(kafka: KafkaClient, series_count: int, **options: str | int) -> Iterator[WarmedApplication]:
    with (
        tempfile.TemporaryDirectory() as directory,
        WarmedApplication(kafka, Path(directory), series_count, **options) as app,
    ):
        yield app


def _build_manifest(series_names: list[str]) -> Manifest:
    """Return a manifest in which every series is registered with enough points to count as established."""
    manifest = Manifest()
    series_indices = np.arange(len(series_names), dtype=np.int32).repeat(ESTABLISHED_POINT_COUNT)
    zeros = np.zeros(len(series_indices), np.int64)
    points = Points(list(map(Series, series_names)), series_indices, zeros, zeros.astype(np.float64))
    rows = manifest.series_registry.register_series(series_names, capacity=len(series_names))
    unknown_sources = np.full(len(series_indices), -1)
    manifest.series_registry.record_arrivals(rows, SourcedPoints(points, unknown_sources, zeros), now_ms=0)
    return manifest


async def _fetch_topic_id(settings: Settings, topic: str) -> str:
    async with AdminClient(settings) as admin:
        return (await admin.describe_topics([topic]))[topic].topic_id.hex()
