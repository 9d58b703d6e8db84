"""The interfaces through which the poll loop, the router and the scorer use Kafka."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Protocol

from aiokafka import OffsetAndMetadata, TopicPartition

from streamrcf.kafka.fetch_result import PollResult
from streamrcf.kafka.producer import PartitionTruncatedError, ProducerRecord

__all__ = ["FencedError", "PartitionTruncatedError", "ProducerRecord", "WorkerConsumer", "WorkerProducer"]


class FencedError(Exception):
    """The consumer group has a newer generation, so another worker may own this worker's partitions."""


class WorkerConsumer(Protocol):
    """A member of the consumer group. A rebalance waits until the worker has released its assignment.

    The `fetch_*` methods retry retriable errors for a few seconds, and then raise TimeoutError.
    """

    @property
    def is_revoking(self) -> bool:
        """True from the start of a rebalance: the worker must checkpoint and release its assignment."""

    @property
    def generation(self) -> int:
        """The group generation of the latest assignment."""

    async def acquire_assignment(self, timeout_s: float) -> set[TopicPartition] | None:
        """Return the next assignment with every partition paused, or None if there is none within `timeout_s`."""

    def release_assignment(self) -> None:
        """Let the pending rebalance proceed."""

    async def seek_and_resume(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Start fetching each partition at its offset."""

    async def pause_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Stop fetching `partitions`, and discard their buffered records."""

    async def poll(self, max_records: Mapping[TopicPartition, int], timeout_s: float) -> PollResult:
        """Return a result for each key of `max_records`, waiting at most `timeout_s` for the first record.

        The result is empty during a rebalance. A poll is also limited in decompressed bytes, so fewer than
        `max_records` records do not imply that a partition is caught up.
        """

    async def dispatch_to_agent(self, poll_result: PollResult) -> None:
        """Pass `poll_result` to the agent that reads its topics, and wait until the agent has processed it."""

    async def fetch_committed_offsets(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the group's committed offsets. A partition is absent only if Kafka has no offset for it."""

    async def commit_offsets(self, offsets: Mapping[TopicPartition, tuple[int, str]]) -> None:
        """Commit (offset, metadata) pairs. Raise FencedError unless this worker owned its partitions meanwhile."""

    async def fetch_beginning_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Return the log start offset of each partition."""

    async def fetch_end_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Return the last stable offset of each partition."""

    async def fetch_offsets_for_time(
        self, partitions: Collection[TopicPartition], start_time: datetime
    ) -> dict[TopicPartition, int]:
        """Return the first offset at or after `start_time` in each partition, or its end offset if there is none."""


class WorkerProducer(Protocol):
    """An idempotent producer that sends nothing before `flush`."""

    @property
    def has_full_batch(self) -> bool:
        """True if enough is buffered that the caller should flush before it adds more."""

    def add_records(
        self, partition: TopicPartition, records: Iterable[ProducerRecord], headers: Sequence[tuple[str, bytes]] = ()
    ) -> None:
        """Buffer `records` for `partition`, each with the same `headers`."""

    async def flush(self) -> dict[TopicPartition, int]:
        """Wait until Kafka has every buffered record, and return the offset of the last one in each partition.

        An unavailable broker is retried without a time limit. PartitionTruncatedError is raised for changelog
        partitions only, after all other partitions are flushed. After StreamrcfError nothing may be committed.
        """
