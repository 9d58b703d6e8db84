"""The result of polling a partition."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from aiokafka import ConsumerRecord, TopicPartition

from streamrcf.rejection_causes import RejectionCause

# As a record limit: no limit on the count. The byte limit of a poll still applies.
UNLIMITED_RECORDS = 1 << 30

KafkaRecord: TypeAlias = ConsumerRecord[bytes, bytes]


@dataclass
class UnreadableRecord(KafkaRecord):
    """Stands for the offsets `offset` to `last_offset`, which the client cannot parse or which exceed a limit.

    It appears among the other records in offset order. Its `key` is None and its `value` is empty.
    """

    last_offset: int
    cause: RejectionCause
    detail: str


class FetchResult(NamedTuple):
    """The records that one poll returned for one partition, and the partition's state after them."""

    records: list[KafkaRecord]
    # The offset to read next. It skips compacted offsets, control records and aborted transactions.
    position: int
    # The last stable offset, and the wall-clock time at which the broker reported it. None before the first fetch.
    end_offset: int | None
    fetch_time_ms: int | None
    # The broker answered OFFSET_OUT_OF_RANGE for `position`. Each fetch reports it again until the next seek.
    is_out_of_range: bool

    @property
    def is_caught_up(self) -> bool:
        return self.end_offset is not None and self.position >= self.end_offset and not self.is_out_of_range

    def merge_later(self, later_result: "FetchResult") -> "FetchResult":
        """Return this result combined with `later_result`, that of the next poll of the same partition."""
        return later_result._replace(
            records=self.records + later_result.records,
            is_out_of_range=self.is_out_of_range or later_result.is_out_of_range,
        )


PollResult = Mapping[TopicPartition, FetchResult]
