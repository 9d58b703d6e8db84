"""The detection of retention and truncation in one partition."""

import asyncio
import random

import pytest

from streamrcf.kafka.leader_epochs import LogEnd
from streamrcf.worker.offsets.cursor import LogCursor
from streamrcf.worker.offsets.validator import OffsetValidator
from tests.support.fake_kafka import FakeCluster, FakeConsumer


class ValidatingReader:
    """Reads one partition through an OffsetValidator, and skips each gap."""

    def __init__(self):
        self.cluster = FakeCluster()
        self.cluster.create_topic("topic")
        self.log = self.cluster.get_log("topic")
        self.consumer = FakeConsumer(self.cluster)
        self.consumer.positions[self.log.partition] = 0
        self.validator = OffsetValidator(self.consumer, self.cluster)
        self.cursor = LogCursor(0, LogEnd(0))
        self.written_count = 0
        self.values = []
        self.gaps = []

    def append_records(self, count):
        for _ in range(count):
            self.log.append_record(b"%d" % self.written_count)
            self.written_count += 1

    def read_records(self, max_records=1000, poll_count=5):
        asyncio.run(self._read_polls(max_records, poll_count))

    async def _read_polls(self, max_records, poll_count):
        partition = self.log.partition
        for _ in range(poll_count):
            poll_result = await self.consumer.poll({partition: max_records}, 0)
            result = (await self.validator.validate_poll({partition: self.cursor}, poll_result))[partition]
            self.values += [int(record.value) for record in result.records]
            self.cursor.offset = result.position
            if gap := self.cursor.reached_gap:
                self.gaps.append((gap.cause, gap.start_offset, gap.end_offset))
                await self.validator.skip_gap(partition, self.cursor, gap)


@pytest.fixture
def reader():
    """A reader that has read offsets 0 to 9."""
    reader = ValidatingReader()
    reader.append_records(10)
    reader.read_records()
    return reader


def test_clean_leader_change_is_no_gap(reader):
    reader.append_records(3)
    reader.log.elect_leader()
    reader.append_records(3)
    reader.read_records()
    assert reader.gaps == []
    assert reader.values == list(range(16))


def test_retention_is_a_gap_up_to_the_log_start(reader):
    reader.append_records(5)
    reader.log.delete_records()
    reader.append_records(2)
    reader.read_records()
    assert reader.gaps == [("lost_to_retention", 10, 15)]
    assert reader.values[10:] == [15, 16]


@pytest.mark.parametrize("new_count", [0, 2, 20], ids=["no new record", "still shorter", "grown back"])
def test_records_at_reused_offsets_are_read(reader, new_count):
    reader.log.elect_leader(truncate_at=6)
    reader.append_records(new_count)
    reader.read_records()
    assert reader.gaps == [("lost_to_truncation", 6, 10)]
    assert reader.values == list(range(10 + new_count))


def test_records_before_a_truncation_ahead_of_the_cursor_are_read_first(reader):
    reader.append_records(10)
    reader.read_records(max_records=2, poll_count=1)
    reader.log.elect_leader(truncate_at=15)
    reader.append_records(10)
    reader.read_records()
    assert reader.gaps == [("lost_to_truncation", 15, 20)]
    assert reader.values == [*range(15), *range(20, 30)]


def test_records_wait_while_the_leader_cannot_confirm_them(reader):
    reader.append_records(3)
    reader.cluster.leaderless_partitions.add(reader.log.partition)
    reader.read_records()
    assert reader.values == list(range(10))
    reader.cluster.leaderless_partitions.clear()
    reader.read_records()
    assert reader.values == list(range(13))


def test_lower_end_from_a_former_leader_is_no_gap(reader):
    reader.cursor.log_end = LogEnd(50, leader_epoch=1)
    asyncio.run(reader.validator.update_log_ends({reader.log.partition: reader.cursor}))
    assert reader.cursor == LogCursor(10, LogEnd(50, leader_epoch=1))


@pytest.mark.parametrize("seed", range(30))
def test_every_surviving_record_is_read_once_in_order(seed):
    generator = random.Random(seed)
    reader = ValidatingReader()
    for _ in range(40):
        reader.append_records(generator.randrange(6))
        if generator.random() < 0.3:
            reader.log.elect_leader(truncate_at=max(reader.log.end_offset - generator.randrange(8), 0))
            reader.append_records(generator.randrange(12))
        reader.read_records(max_records=generator.randrange(1, 8), poll_count=generator.randrange(3))
    reader.append_records(1)
    reader.read_records(poll_count=50)
    assert reader.values == sorted(set(reader.values))
    assert {int(record.value) for record in reader.log.records} <= set(reader.values)
