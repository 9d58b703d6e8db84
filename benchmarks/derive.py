"""The CPU time of a sample that only feeds a derived series, against that of a scored one.

python -m benchmarks.derive [MEMBER_COUNT ...]

Both go through the router's split, the repartition record, and the partition processors with their checkpoints.
Decoding is the same for both, and is left out.
"""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from aiokafka import ConsumerRecord

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.detect.output.scores import Scores
from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.points import MetricKind, Points, Series
from streamrcf.processing.member_routing import MemberRouter
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.processing.repartition_record import RepartitionRecord, SourceStatus
from streamrcf.series_names import format_series_name
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import CheckpointMarker
from streamrcf.time_units import MINUTE_MS
from streamrcf.worker.repartition.batch import RepartitionBatch

_DEFAULT_MEMBER_COUNTS = (100_000, 1_000_000)
# Scored series must be past their warm-up, which takes too long for many. With fewer partitions, their repartition
# records have as many points as those of the members.
_SCORED_SERIES_COUNT = 2000
_SCORED_PARTITION_COUNT = 4
_SCORED_WARM_UP_SCRAPES = 300
_SCORED_SCRAPES = 100
_MEMBER_WARM_UP_SCRAPES = 3
# The default interval between checkpoints, in scrapes.
_CHECKPOINT_SCRAPES = 5
_SCRAPE_INTERVAL_MS = MINUTE_MS
_PODS_PER_SERVICE = 20
_BUCKET_BOUNDS = ("0.005", "0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "+Inf")
# As many as one poll of a router has.
_POINTS_PER_POLL = 12_000
_START_MS = 1_800_000_000_000
_UNLIMITED_BYTES = 2**50
_MICROSECONDS_PER_SECOND = 1e6


class SampleCost(NamedTuple):
    """CPU time in microseconds for each input sample."""

    routing: float
    processing: float
    checkpoints: float
    # Not a time: the size of one checkpoint, for each input series.
    checkpoint_bytes: float
    scores_per_sample: float

    @property
    def total(self) -> float:
        return self.routing + self.processing + self.checkpoints


def iter_member_series() -> Iterator[Series]:
    """Yield the series of pods that each have a histogram, a counter with a status, and a gauge."""
    parts = [("http_duration_seconds_bucket", {"le": bound}) for bound in _BUCKET_BOUNDS]
    parts += [("http_duration_seconds_sum", {}), ("http_duration_seconds_count", {})]
    parts += [("http_requests_total", {"code": code}) for code in ("200", "404", "500")]
    for pod in count():
        service = f"service-{pod // _PODS_PER_SERVICE}"
        labels = {"namespace": "production", "service": service, "pod": f"{service}-7d9f8c6b5-{pod:05x}"}
        for metric, extra_labels in parts:
            yield Series(format_series_name(metric, labels | extra_labels), MetricKind.COUNTER)
        yield Series(format_series_name("process_resident_memory_bytes", labels))


class ScrapePipeline:
    """A router and all partitions, for scrapes of `series`."""

    def __init__(self, series: Sequence[Series], settings: Settings, directory: Path) -> None:
        partition_count = settings.worker.partitions
        self._series = series
        self._random = np.random.default_rng(0)
        self._is_counter = np.array([member.kind == MetricKind.COUNTER for member in series])
        self._values = np.zeros(len(series))
        self._router = MemberRouter(DerivePlan(settings), partition_count)
        self._scrape_count = 0
        self._poll_count = 0
        budget = MemoryBudget(_UNLIMITED_BYTES)
        self._processors = [
            PartitionProcessor(
                settings,
                partition,
                RocksDBPartition(directory / str(partition)),
                CheckpointMarker("", partition_count),
                budget,
                "points",
            )
            for partition in range(partition_count)
        ]

    def measure_scrapes(self, scrape_count: int) -> SampleCost:
        """Process `scrape_count` scrapes, and then write a checkpoint."""
        routing_s = 0.0
        processing_s = 0.0
        score_count = 0
        for _ in range(scrape_count):
            for points in self._generate_scrape():
                started_s = time.process_time()
                values_by_partition = self._route_points(points)
                routed_s = time.process_time()
                score_count += self._process_values(values_by_partition)
                routing_s += routed_s - started_s
                processing_s += time.process_time() - routed_s
        started_s = time.process_time()
        checkpoint_bytes = self._write_checkpoints()
        checkpoint_s = time.process_time() - started_s
        sample_count = scrape_count * len(self._series)
        times_us = (
            seconds * _MICROSECONDS_PER_SECOND / sample_count for seconds in (routing_s, processing_s, checkpoint_s)
        )
        return SampleCost(*times_us, checkpoint_bytes / len(self._series), score_count / sample_count)

    def _generate_scrape(self) -> Iterator[Points]:
        series_count = len(self._series)
        self._values = self._values * self._is_counter + self._random.poisson(1000, series_count)
        first_ms = _START_MS + self._scrape_count * _SCRAPE_INTERVAL_MS
        times_ms = first_ms + np.arange(series_count) * _SCRAPE_INTERVAL_MS // series_count
        self._scrape_count += 1
        for start in range(0, series_count, _POINTS_PER_POLL):
            rows = slice(start, start + _POINTS_PER_POLL)
            series = self._series[rows]
            yield Points(series, np.arange(len(series), dtype=np.int32), times_ms[rows], self._values[rows])

    def _route_points(self, points: Points) -> dict[int, list[bytes]]:
        """Route `points` as one live input record."""
        wall_time_ms = int(points.time_ms[-1])
        self._poll_count += 1
        record: ConsumerRecord[bytes, bytes] = ConsumerRecord(
            "metrics", 0, self._poll_count, wall_time_ms, 0, None, b"", None, 0, 0, ()
        )
        decoded = DecodedBatch(points, np.zeros(len(points), np.int32), points.index, [], 0, 1)
        batch = RepartitionBatch([record], np.zeros(1, np.int32), decoded, self._router, wall_time_ms)
        header = RepartitionRecord(0, wall_time_ms, "metrics", 1, [SourceStatus(0, "", True, 0)])
        records = dict.fromkeys(range(len(self._processors)), header) | batch.build_records(
            header, len(self._processors)
        )
        return {partition: routed.serialize() for partition, routed in records.items()}

    def _process_values(self, values_by_partition: dict[int, list[bytes]]) -> int:
        score_count = 0
        for partition, values in values_by_partition.items():
            processor = self._processors[partition]
            for output in processor.process_records(enumerate(values, processor.next_offset)):
                if isinstance(output, Scores):
                    score_count += len(output.encode())
        return score_count

    def _write_checkpoints(self) -> int:
        byte_count = 0
        for processor in self._processors:
            checkpoint = processor.prepare_checkpoint(processor.checkpoint_version + 1)
            processor.apply_checkpoint(checkpoint, 0)
            byte_count += sum(len(key) + len(value) for key, value in checkpoint.entries)
        return byte_count


def measure_cost(series_count: int, settings: Settings, warm_up_scrapes: int, scrape_count: int) -> SampleCost:
    series = list(islice(iter_member_series(), series_count))
    with tempfile.TemporaryDirectory() as directory:
        pipeline = ScrapePipeline(series, settings, Path(directory))
        pipeline.measure_scrapes(warm_up_scrapes)
        return pipeline.measure_scrapes(scrape_count)


def print_cost(title: str, cost: SampleCost, scored: SampleCost) -> None:
    print(
        f"{title:20}{cost.total:6.2f} µs ({cost.total / scored.total:.0%}): routing {cost.routing:.2f}, "
        f"processing {cost.processing:.2f}, checkpoints {cost.checkpoints:.2f}; "
        f"{cost.checkpoint_bytes:.0f} bytes a series in a checkpoint, {cost.scores_per_sample:.3f} scores a sample",
        flush=True,
    )


def main() -> None:
    settings = Settings(rollup={"enabled": False}, worker={"partitions": _SCORED_PARTITION_COUNT})
    scored = measure_cost(_SCORED_SERIES_COUNT, settings, _SCORED_WARM_UP_SCRAPES, _SCORED_SCRAPES)
    print_cost("A scored sample", scored, scored)
    for member_count in list(map(int, sys.argv[1:])) or _DEFAULT_MEMBER_COUNTS:
        settings = Settings(rollup={"score_members": False})
        cost = measure_cost(member_count, settings, _MEMBER_WARM_UP_SCRAPES, _CHECKPOINT_SCRAPES)
        print_cost(f"{member_count:,} members", cost, scored)


if __name__ == "__main__":
    main()
