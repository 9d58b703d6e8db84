"""A receiver's position in the page topic or the alert topic, stored in Kafka as the offsets of a consumer group."""

import logging
import math
import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence

import msgspec
from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.errors import KafkaError

from streamrcf.kafka.fetch_result import KafkaRecord, UnreadableRecord
from streamrcf.kafka.offsets import decode_offset_metadata
from streamrcf.kafka.topic_reader import TopicReader

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
# Far more switches than happen within the retention of a topic, and far below the 4 KB that Kafka allows as metadata.
_MAX_SWITCH_TIMES = 20


class ReceiverOffsetMetadata(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The JSON metadata of a committed offset. Version 1 has no `last_published_ms` and no `switch_times_s`."""

    version: int
    # The Unix time at which the receiver first ran; 0 if unknown.
    first_start_s: float = msgspec.field(default=0.0, name="first_start")
    topic_id: str = ""
    # The latest Kafka timestamp of the processed records of the partition.
    last_published_ms: int | None = None
    # Ascending Unix times at which the receiver switched to the other topic and back to this one, alternately.
    switch_times_s: tuple[float, ...] = ()


class ReceiverOffsetStore:
    """Distinguishes new records of a topic from those that an earlier run has processed."""

    def __init__(self, reader: TopicReader, commits: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        self._reader = reader
        self._topic_id = reader.topic_id.hex()
        self._next_offsets = {partition.partition: 0 for partition in reader.partitions}
        self._last_published_ms: dict[int, int | None] = dict.fromkeys(self._next_offsets)
        self._has_commits = bool(commits)
        self._switch_times_s: tuple[float, ...] = ()
        first_starts_s = []
        for partition, commit in commits.items():
            metadata = decode_receiver_metadata(commit.metadata)
            first_starts_s.append(metadata.first_start_s)
            if metadata.switch_times_s[-1:] > self._switch_times_s[-1:]:
                self._switch_times_s = metadata.switch_times_s
            # The offsets of a deleted topic say nothing about its successor.
            if metadata.topic_id in (self._topic_id, ""):
                self._next_offsets[partition.partition] = commit.offset
                self._last_published_ms[partition.partition] = metadata.last_published_ms
        self.first_start_s = min(filter(None, first_starts_s), default=time.time())

    def is_selected_at(self, time_s: float) -> bool:
        """Return True if the receiver took its new incidents from this topic at Unix time `time_s`."""
        return is_selected_at(self._switch_times_s, time_s)

    def set_selected(self, is_selected: bool, time_s: float) -> bool:
        """Record whether the receiver takes new incidents from this topic after `time_s`. Return True on a change."""
        if is_selected == self.is_selected_at(math.inf):
            return False
        switch_times_s = (*self._switch_times_s, max((time_s, *self._switch_times_s)))
        # Whole periods are removed, with both of their times.
        self._switch_times_s = switch_times_s[2:] if len(switch_times_s) > _MAX_SWITCH_TIMES else switch_times_s
        return True

    def mark_past_as_unselected(self) -> None:
        """Record that a receiver that is new to this topic has taken its incidents from the other topic so far."""
        if not self._has_commits:
            self.set_selected(False, 0.0)

    def advance_offset(self, record: KafkaRecord) -> bool:
        """Move past `record`, and return True unless it was processed before."""
        last_published_ms = self._last_published_ms[record.partition]
        next_offset = self._next_offsets[record.partition]
        if isinstance(record, UnreadableRecord) or record.timestamp is None:
            # Without a timestamp, a truncation cannot be detected.
            last_offset = record.last_offset if isinstance(record, UnreadableRecord) else record.offset
            self._next_offsets[record.partition] = max(next_offset, last_offset + 1)
            return last_offset >= next_offset
        if record.offset < next_offset:
            if last_published_ms is None or record.timestamp <= last_published_ms:
                return False
            log.error(
                "Topic %s partition %d was truncated: offset %d has a new record, though %d was reached",
                record.topic,
                record.partition,
                record.offset,
                next_offset,
            )
        self._next_offsets[record.partition] = record.offset + 1
        self._last_published_ms[record.partition] = max(record.timestamp, last_published_ms or 0)
        return True

    async def commit_offsets(self, max_offsets: Mapping[int, int]) -> None:
        """Commit the position of each partition, or its entry in `max_offsets` if it has one."""
        commits = {
            partition: (
                max_offsets.get(partition.partition, self._next_offsets[partition.partition]),
                self._encode_metadata(partition.partition),
            )
            for partition in self._reader.partitions
        }
        try:
            await self._reader.commit_offsets(commits)
        except (TimeoutError, KafkaError) as error:
            if isinstance(error, KafkaError) and not error.retriable:
                raise
            # Delivery continues, and the next commit covers this one.
            log.warning("The offset commit failed (%r); a restart of notify now would repeat some notifications", error)

    def _encode_metadata(self, partition: int) -> str:
        metadata = ReceiverOffsetMetadata(
            FORMAT_VERSION, self.first_start_s, self._topic_id, self._last_published_ms[partition], self._switch_times_s
        )
        return msgspec.json.encode(metadata).decode()


def decode_receiver_metadata(text: str) -> ReceiverOffsetMetadata:
    """Return the metadata in `text`, or the defaults if another tool committed the offset."""
    metadata = decode_offset_metadata(text, ReceiverOffsetMetadata, FORMAT_VERSION)
    return metadata or ReceiverOffsetMetadata(FORMAT_VERSION)


def is_selected_at(switch_times_s: Sequence[float], time_s: float) -> bool:
    """Return True if a topic with the metadata field `switch_times_s` was the selected one at Unix time `time_s`."""
    return bisect_right(switch_times_s, time_s) % 2 == 0
