"""An in-memory Kafka and a manual clock, for unit tests of the worker's stages."""

import asyncio
import os
from collections import defaultdict

from aiokafka import ConsumerRecord, OffsetAndMetadata, TopicPartition, errors

from streamrcf.kafka.admin.client import TopicInfo
from streamrcf.kafka.fetch_result import FetchResult, UnreadableRecord
from streamrcf.rejection_causes import RejectionCause
from streamrcf.worker.offsets.cursor import LogEnd

# The broker's default for `offset.metadata.max.bytes`.
MAX_METADATA_LENGTH = 4096
BATCH_BYTES = 900_000
START_WALL_TIME_MS = 1_800_000_000_000


class FakeClock:
    """A clock that advances only in `sleep`."""

    def __init__(self):
        self.time_s = 0.0

    def get_monotonic_s(self):
        return self.time_s

    def get_wall_time_ms(self):
        return START_WALL_TIME_MS + int(self.time_s * 1000)

    async def sleep(self, duration_s):
        self.time_s += duration_s
        await asyncio.sleep(0)


class FakeLog:
    """One partition. `records` has an entry for every offset, also for those below `start_offset`."""

    def __init__(self, partition, clock):
        self.partition = partition
        self.clock = clock
        self.records = []
        self.start_offset = 0
        # The index is the leader epoch.
        self.epoch_start_offsets = [0]

    @property
    def end_offset(self):
        return len(self.records)

    def append_record(self, value, key=None, timestamp_ms=None, headers=()):
        timestamp_ms = self.clock.get_wall_time_ms() if timestamp_ms is None else timestamp_ms
        sizes = len(key or b""), len(value or b"")
        fields = *self.partition, self.end_offset, timestamp_ms, 0, key, value, None, *sizes, tuple(headers)
        self.records.append(ConsumerRecord(*fields))

    def make_unreadable(self, offset):
        fields = vars(self.records[offset]) | {"key": None, "value": b""}
        cause = RejectionCause.INVALID_BATCH
        self.records[offset] = UnreadableRecord(**fields, last_offset=offset, cause=cause, detail="invalid checksum")

    def elect_leader(self, truncate_at=None):
        """Start a new leader epoch. With `truncate_at`, the new leader lacks the records from that offset on."""
        if truncate_at is not None:
            del self.records[truncate_at:]
        self.epoch_start_offsets = [min(offset, self.end_offset) for offset in self.epoch_start_offsets]
        self.epoch_start_offsets.append(self.end_offset)

    def delete_records(self):
        """Delete every record, as retention does."""
        self.start_offset = self.end_offset


class FakeCluster:
    """The topics and one group's committed offsets. It is also the worker's admin client and leader epoch source."""

    def __init__(self):
        self.clock = FakeClock()
        self.topics = {}
        self.topic_configs = {}
        self.logs = {}
        self.commits = {}
        self.leaderless_partitions = set()

    def create_topic(self, name, partition_count=1):
        """Create `name`, or replace it with an empty topic that has a new id and no committed offsets."""
        self.logs = {key: log for key, log in self.logs.items() if key.topic != name}
        self.commits = {key: commit for key, commit in self.commits.items() if key.topic != name}
        self.topics[name] = TopicInfo(os.urandom(16), 0, 1)
        self.add_partitions(name, partition_count)

    def add_partitions(self, name, total_count):
        self.topics[name] = TopicInfo(self.topics[name].topic_id, total_count, 1)
        for partition in (TopicPartition(name, index) for index in range(total_count)):
            self.logs.setdefault(partition, FakeLog(partition, self.clock))

    def get_log(self, topic, partition=0):
        return self.logs[TopicPartition(topic, partition)]

    def get_records(self, topic):
        return [record for key, log in self.logs.items() if key.topic == topic for record in log.records]

    async def describe_topics(self, names):
        return {name: self.topics[name] for name in names if name in self.topics}

    async def fetch_topic_configs(self, names):
        return {name: self.topic_configs.get(name, {}) for name in names}

    async def fetch_log_ends(self, partitions):
        logs = {partition: self.logs[partition] for partition in set(partitions) - self.leaderless_partitions}
        return {key: LogEnd(log.end_offset, len(log.epoch_start_offsets) - 1) for key, log in logs.items()}

    async def fetch_epoch_end_offsets(self, epochs):
        return {partition: self.logs[partition].epoch_start_offsets[epoch + 1] for partition, epoch in epochs.items()}


class FakeConsumer:
    """A `WorkerConsumer`. `agents` has the handler of each topic, and each of `poll_errors` fails one poll."""

    def __init__(self, cluster, assignment=()):
        self.cluster = cluster
        self.assignment = set(assignment)
        self.agents = {}
        self.positions = {}
        self.poll_errors = []
        self.commit_errors = []
        self.is_revoking = False
        self.generation = 0

    async def acquire_assignment(self, timeout_s):
        self.generation += 1
        self.positions = {}
        return self.assignment

    def release_assignment(self):
        self.is_revoking = False

    async def seek_and_resume(self, offsets):
        self.positions |= offsets

    async def pause_partitions(self, partitions):
        for partition in partitions:
            self.positions.pop(partition, None)

    async def poll(self, max_records, timeout_s):
        results = {partition: self._fetch_records(partition, limit) for partition, limit in max_records.items()}
        has_records = any(result.records for result in results.values())
        await self.cluster.clock.sleep(0 if has_records else timeout_s)
        if has_records and self.poll_errors:
            raise self.poll_errors.pop()
        return results

    async def dispatch_to_agent(self, poll_result):
        await self.agents[next(iter(poll_result)).topic](poll_result)

    async def fetch_committed_offsets(self, partitions):
        return {partition: self.cluster.commits[partition] for partition in partitions & self.cluster.commits.keys()}

    async def commit_offsets(self, offsets):
        if self.commit_errors:
            raise self.commit_errors.pop()
        if any(len(metadata) > MAX_METADATA_LENGTH for _, metadata in offsets.values()):
            raise errors.OffsetMetadataTooLargeError
        self.cluster.commits |= {partition: OffsetAndMetadata(*commit) for partition, commit in offsets.items()}

    async def fetch_beginning_offsets(self, partitions):
        return {partition: self.cluster.logs[partition].start_offset for partition in partitions}

    async def fetch_end_offsets(self, partitions):
        return {partition: self.cluster.logs[partition].end_offset for partition in partitions}

    def _fetch_records(self, partition, limit):
        log = self.cluster.logs[partition]
        position = self.positions[partition]
        is_out_of_range = not log.start_offset <= position <= log.end_offset
        records = [] if is_out_of_range else log.records[position : position + limit]
        self.positions[partition] += len(records)
        now_ms = self.cluster.clock.get_wall_time_ms()
        return FetchResult(records, self.positions[partition], log.end_offset, now_ms, is_out_of_range and limit > 0)


class FakeProducer:
    """A `WorkerProducer` that tracks the most bytes that it has buffered."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.max_buffered_bytes = 0
        self._buffered_bytes = 0
        self._buffers = defaultdict(list)

    @property
    def has_full_batch(self):
        return self._buffered_bytes > BATCH_BYTES

    def add_records(self, partition, records, headers=()):
        for key, value, timestamp_ms in records:
            self._buffers[partition].append((value, key, timestamp_ms, headers))
            self._buffered_bytes += len(key or b"") + len(value or b"")
        self.max_buffered_bytes = max(self.max_buffered_bytes, self._buffered_bytes)

    async def flush(self):
        for partition, records in self._buffers.items():
            for record in records:
                self.cluster.logs[partition].append_record(*record)
        last_offsets = {partition: self.cluster.logs[partition].end_offset - 1 for partition in self._buffers}
        self._buffers.clear()
        self._buffered_bytes = 0
        return last_offsets
