"""One partition of the repartition topic, its changelog and its owner, without a broker."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import orjson

from streamrcf.config.settings import Settings
from streamrcf.detect.output.scores import Scores
from streamrcf.points import Points, Series
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.processing.outputs import AlertOutput, PageOutput, StateLoss
from streamrcf.processing.payloads import EvidenceReport
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.processing.rejections import EncodedRejection, OmittedRejections, build_record_fields, encode_rejection
from streamrcf.processing.repartition_record import RejectionAllowance, RepartitionRecord, RoutedRejection, SourceStatus
from streamrcf.processing.sourced_points import POSITION_BITS, SourcedPoints
from streamrcf.processing.watermarks import downsample_timestamps
from streamrcf.rejection_causes import RejectionCause
from streamrcf.state import keys
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import CheckpointMarker, apply_changelog_records, read_latest_marker

# The wall time at which a RepartitionLog starts, and an event time that makes points a backlog, in Unix seconds.
START_TIME_S = 1_800_000_000
BACKLOG_TIME_S = START_TIME_S - 30 * 86_400
UNLIMITED_BYTES = 2**40
SMALL_DETECTOR = {"trees": 5, "samples": 32, "window": 256}


class Event(NamedTuple):
    series: str
    time_s: float
    value: float | dict[str, float] = 1.0


class RepartitionLog:
    """Writes the records that a router would write for the input topic `metrics`.

    An input record is an Event, a list of Events, or bytes that cannot be decoded.
    """

    def __init__(self, source_count=1, is_keyed=True):
        self.values = []
        self.wall_time_s = START_TIME_S
        self.next_offsets = [0] * source_count
        self._is_keyed = is_keyed

    def route(self, *records_by_source, lagging=(), absent=(), after_s=1, router_id=7, rejection_allowance=None):
        """Route a list of input records for each source that is not `absent`, and return the new Kafka values."""
        self.wall_time_s += after_s
        statuses = [
            SourceStatus(partition, "g", self._is_keyed, None if partition in lagging else 0, offset)
            for partition, offset in enumerate(self.next_offsets)
            if partition not in absent
        ]
        record = RepartitionRecord(router_id, int(self.wall_time_s * 1000), "metrics", len(self.next_offsets), statuses)
        sourced_events = []
        for source_index, input_records in enumerate(records_by_source):
            for input_record in input_records:
                offset = self.next_offsets[statuses[source_index].partition]
                self.next_offsets[statuses[source_index].partition] += 1
                record.is_active = True
                if isinstance(input_record, bytes):
                    _add_rejection(record, source_index, offset, input_record)
                    continue
                if rejection_allowance is not None:
                    record.rejection_allowances.append(RejectionAllowance(source_index, offset, rejection_allowance))
                events = input_record if isinstance(input_record, list) else [input_record]
                sourced_events += [
                    (source_index, sequence_number, event)
                    for sequence_number, event in enumerate(events, offset << POSITION_BITS)
                ]
        if sourced_events:
            _add_points(record, *zip(*sourced_events, strict=True))
        values = record.serialize()
        self.values += values
        return values

    def send_payload(self, payload):
        """Append `payload` as a command or a worker would, and return the new Kafka values."""
        values = RepartitionRecord.from_payload(payload, int(self.wall_time_s * 1000)).serialize()
        self.values += values
        return values

    def send_heartbeats(self, count, **options):
        return [value for _ in range(count) for value in self.route(**options)]


def _add_rejection(record, source_index, offset, value):
    sequence_number = offset << POSITION_BITS
    source = record.get_source(source_index)
    rejection = encode_rejection(source, sequence_number, RejectionCause.INVALID_JSON, "", build_record_fields(value))
    record.rejections.append(RoutedRejection(source_index, sequence_number, rejection))


def _add_points(record, source_indices, sequence_numbers, events):
    index_by_series = {}
    series_indices = []
    values = []
    for event in events:
        is_multivariate = isinstance(event.value, dict)
        series = Series(event.series, columns=tuple(event.value) if is_multivariate else ())
        series_indices.append(index_by_series.setdefault(series, len(index_by_series)))
        values += event.value.values() if is_multivariate else [event.value]
    times_ms = np.array([round(event.time_s * 1000) for event in events], np.int64)
    points = Points(list(index_by_series), np.array(series_indices, np.int32), times_ms, np.array(values, np.float64))
    record.sourced_points = SourcedPoints(points, np.array(source_indices, np.int32), np.array(sequence_numbers))
    passed_times_ms = times_ms.clip(0, record.wall_time_ms)
    record.watermarks_ms = downsample_timestamps(passed_times_ms)
    record.source_times_ms = np.zeros(len(index_by_series), np.int64)
    for source_index in set(source_indices):
        rows = record.sourced_points.source_indices == source_index
        np.maximum.at(record.source_times_ms, points.index[rows], np.maximum.accumulate(passed_times_ms[rows]))


class InMemoryChangelog:
    """A list of records, each an offset, a key and a value."""

    def __init__(self, records=()):
        self.records = [tuple(record) for record in records]

    def append(self, entries):
        """Append keys and values, and return the offset of the last."""
        self.records += [(offset, *entry) for offset, entry in enumerate(entries, len(self.records))]
        return len(self.records) - 1

    def get_compacted_records(self):
        latest_by_key = {key: (offset, key, value) for offset, key, value in self.records}
        return sorted((offset, key, value) for offset, key, value in latest_by_key.values() if value is not None)


@dataclass
class PublishedOutput:
    scores: list = field(default_factory=list)
    alerts: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    pages: list = field(default_factory=list)
    losses: list = field(default_factory=list)
    # Their number depends on the batches.
    reports: list = field(default_factory=list, compare=False)
    omitted_rejection_count: int = 0

    def add(self, output):
        if isinstance(output, EncodedRejection):
            self.rejections.append(orjson.loads(output.json))
        elif isinstance(output, OmittedRejections):
            self.omitted_rejection_count += output.rejection_count
        elif isinstance(output, Scores):
            self.scores += output
        elif isinstance(output, AlertOutput):
            self.alerts.append(output.record)
        elif isinstance(output, PageOutput):
            self.pages.append(output.record)
        elif isinstance(output, EvidenceReport):
            self.reports.append(output)
        elif isinstance(output, StateLoss):
            self.losses.append(output.detail)

    def index_by_id(self):
        return {record["id"]: record for record in self.scores + self.alerts + self.pages + self.rejections}


class PartitionOwner:
    """A worker that restores partition 0 from `changelog` into `directory`, and then processes it."""

    def __init__(self, directory, changelog=None, budget_bytes=UNLIMITED_BYTES, is_compacted=True, **settings):
        self.changelog = changelog or InMemoryChangelog()
        self.database = RocksDBPartition(directory)
        position = self.database.changelog_position
        records = self.changelog.records[position:]
        if is_compacted and not position:
            records = self.changelog.get_compacted_records()
        apply_changelog_records(self.database, records, len(self.changelog.records))
        marker = read_latest_marker(self.database) or CheckpointMarker("topic-id", 1)
        self.memory_budget = MemoryBudget(budget_bytes)
        self.processor = PartitionProcessor(
            Settings(**settings), 0, self.database, marker, self.memory_budget, "streamrcf-points"
        )

    def iter_outputs(self, values):
        """Process `values` as the next records of the partition."""
        return self.processor.process_records(list(enumerate(values, self.processor.next_offset)))

    def process(self, values):
        published = PublishedOutput()
        for output in self.iter_outputs(values):
            published.add(output)
        return published

    def iter_checkpoint_steps(self):
        """Write a checkpoint, and yield wherever a worker can stall."""
        version = self.changelog.append([(keys.BEGIN_MARKER_KEY, b"")])
        yield "begun"
        checkpoint = self.processor.prepare_checkpoint(version)
        self.changelog.append(checkpoint.entries)
        yield "written"
        marker_offset = self.changelog.append([checkpoint.commit_marker])
        yield "committed"
        self.processor.apply_checkpoint(checkpoint, marker_offset + 1)
        yield "applied"
        self.changelog.append([(key, None) for key in checkpoint.obsolete_keys])

    def write_checkpoint(self):
        list(self.iter_checkpoint_steps())


def process_with_restarts(directory, values, seed, **settings):
    """Process `values` in random batches, with a checkpoint and a new owner after some, and return all output."""
    random = np.random.default_rng(seed)
    owner = PartitionOwner(directory, **settings)
    published = PublishedOutput()
    while (offset := owner.processor.next_offset) < len(values):
        for output in owner.iter_outputs(values[offset : offset + random.integers(1, 2 + len(values) // 5)]):
            published.add(output)
        if random.random() < 0.5:
            owner.write_checkpoint()
            owner.database.close()
            owner = PartitionOwner(directory, owner.changelog, **settings)
    return published


def generate_unkeyed_records(seed, record_count):
    """Return repartition records that keep points in the reorder buffer, with a multivariate series and outliers."""
    random = np.random.default_rng(seed)
    log = RepartitionLog(2, is_keyed=False)
    time_s = BACKLOG_TIME_S
    for _ in range(record_count):
        records_by_source = [], []
        for _ in range(random.integers(1, 12)):
            time_s += 60
            values = (random.normal(100, 1, 5) + 40 * (random.random(5) < 0.003)).tolist()
            events = [Event(f"s{index}", time_s, values[index]) for index in range(3)]
            for event in [*events, Event("pair", time_s, {"x": values[3], "y": values[4]})]:
                records_by_source[random.integers(2)].append(event)
        log.route(*records_by_source, after_s=0.3)
    log.send_heartbeats(2)
    return log.values
