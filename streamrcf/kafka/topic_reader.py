"""Reads all partitions of an output topic, so that one process sees the output of every worker."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.errors import KafkaError

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka import offsets
from streamrcf.kafka.admin.client import AdminClient, TopicInfo
from streamrcf.kafka.client_errors import describe_error, translate_kafka_errors
from streamrcf.kafka.cluster_client import format_partition
from streamrcf.kafka.fetch_result import FetchResult, KafkaRecord
from streamrcf.kafka.fetcher import PartitionFetcher
from streamrcf.kafka.leader_epochs import LeaderEpochClient

log = logging.getLogger(__name__)

# How often the topic's id and partition count are checked, and how long such a lookup may take.
TOPIC_CHECK_INTERVAL_S = 5.0
_LOOKUP_TIMEOUT_S = 5.0
# At the start, Kafka gets the time that a leader election may need.
_STARTUP_TIMEOUT_S = 60
_TOPIC_CREATION_POLL_INTERVAL_S = 1
# A reader gets control back at least this often, and with no more records than it can process without a visible pause.
_POLL_TIMEOUT_S = 0.25
_MAX_POLL_RECORDS = 2000
# A reader that skipped only to the backlog limit would be over it again at once, and would discard every fetch.
_BACKLOG_FRACTION_AFTER_SKIP = 0.75


class TopicReader:
    """Iterates over lists of records, empty when idle, until the topic is recreated or gains partitions."""

    def __init__(
        self, admin: AdminClient, topic: str, topic_info: TopicInfo, group_id: str | None, max_backlog: int
    ) -> None:
        self.partitions = [TopicPartition(topic, index) for index in range(topic_info.partition_count)]
        self.topic_id = topic_info.topic_id
        self._admin = admin
        self._client = admin.cluster_client
        self._fetcher = PartitionFetcher(self._client)
        self._topic = topic
        self._topic_info = topic_info
        self._group_id = group_id
        self._max_partition_backlog = max_backlog // topic_info.partition_count
        self._initial_end_offsets: dict[TopicPartition, int] = {}
        self._end_offsets: dict[TopicPartition, int] = {}
        self._epoch_client = LeaderEpochClient(self._client)
        self._leader_epochs: dict[TopicPartition, int] = {}
        self._is_metadata_available = True
        self._next_check_time = time.monotonic() + TOPIC_CHECK_INTERVAL_S

    @property
    def is_connected(self) -> bool:
        """False while the cluster, or the leader of any partition, does not respond."""
        return self._is_metadata_available and not self._fetcher.is_stalled

    @property
    def is_caught_up(self) -> bool:
        """True once all records that the topic had at the start have been read."""
        return all(self._fetcher.get_position(partition) >= end for partition, end in self._initial_end_offsets.items())

    async def seek_to_beginning(self) -> None:
        self._initial_end_offsets = await offsets.fetch_end_offsets(self._client, self.partitions)
        self._end_offsets = dict(self._initial_end_offsets)
        self._fetcher.seek_and_resume(await offsets.fetch_beginning_offsets(self._client, self.partitions))

    async def seek_to_time(self, time_ms: int) -> None:
        """Skip the records with timestamps before `time_ms`."""
        self._fetcher.seek_and_resume(await offsets.fetch_offsets_for_time(self._client, self.partitions, time_ms))

    def seek_to_offsets(self, start_offsets: Mapping[TopicPartition, int]) -> None:
        """Continue each partition of `start_offsets` at its offset."""
        self._fetcher.seek_and_resume(start_offsets)

    async def fetch_committed_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the offsets of the reader's group, waiting for as long as its coordinator is unavailable."""
        assert self._group_id is not None
        return await offsets.fetch_committed_offsets(self._client, self._group_id, self.partitions)

    async def commit_offsets(self, new_offsets: Mapping[TopicPartition, tuple[int, str]]) -> None:
        """Commit (offset, metadata) pairs for the reader's group. Raise TimeoutError if Kafka is unavailable."""
        assert self._group_id is not None
        async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
            # The offsets of a deleted topic have no meaning, and the next topic check ends the iteration.
            with suppress(offsets.DeletedPartitionError):
                await offsets.commit_offsets(self._client, self._group_id, new_offsets)

    def close(self) -> None:
        self._fetcher.reset()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[KafkaRecord]:
        if time.monotonic() >= self._next_check_time and await self._has_topic_changed():
            raise StopAsyncIteration
        if self._max_partition_backlog:
            self._skip_excess_backlog()
        max_records = dict.fromkeys(self.partitions, max(_MAX_POLL_RECORDS // len(self.partitions), 1))
        positions = {partition: self._fetcher.get_position(partition) for partition in self.partitions}
        results = await self._fetcher.poll(max_records, _POLL_TIMEOUT_S)
        # A reader with a backlog limit tolerates skipped records.
        if not self._max_partition_backlog:
            results = await self._discard_results_after_truncation(results, positions)
        for partition, result in results.items():
            if result.end_offset is not None:
                self._end_offsets[partition] = result.end_offset
        if out_of_range := [partition for partition, result in results.items() if result.is_out_of_range]:
            # The next fetch reports the same partitions again.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
                    await self._handle_offset_out_of_range(out_of_range)
        return [record for result in results.values() for record in result.records]

    async def _discard_results_after_truncation(
        self, results: Mapping[TopicPartition, FetchResult], positions: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, FetchResult]:
        """Return the `results` that continue their log from `positions`. The other partitions are fetched again.

        A log that was truncated and has grown back gives no OFFSET_OUT_OF_RANGE, but its leader epoch has changed.
        """
        resume_offsets = {partition: positions[partition] for partition, result in results.items() if result.records}
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
                for partition, log_end in (await self._epoch_client.fetch_log_ends(resume_offsets)).items():
                    last_epoch = self._leader_epochs.setdefault(partition, log_end.leader_epoch)
                    if log_end.leader_epoch == last_epoch:
                        del resume_offsets[partition]
                        continue
                    epoch_ends = await self._epoch_client.fetch_epoch_end_offsets({partition: last_epoch})
                    if partition in epoch_ends:
                        # The end offset is -1 if the log has no record of that epoch or an earlier one.
                        resume_offsets[partition] = min(positions[partition], max(epoch_ends[partition], 0))
                        self._leader_epochs[partition] = log_end.leader_epoch
        self._fetcher.seek_and_resume(resume_offsets)
        return {partition: result for partition, result in results.items() if partition not in resume_offsets}

    async def _handle_offset_out_of_range(self, partitions: Collection[TopicPartition]) -> None:
        end_offsets = await offsets.fetch_end_offsets(self._client, partitions)
        beginning_offsets = await offsets.fetch_beginning_offsets(self._client, partitions)
        for partition, beginning_offset in beginning_offsets.items():
            log.warning(
                "Offset %d is out of range in %s, which was truncated, recreated or trimmed by retention; "
                "reading it from offset %d",
                self._fetcher.get_position(partition),
                format_partition(partition),
                beginning_offset,
            )
            self._initial_end_offsets[partition] = min(self._initial_end_offsets[partition], end_offsets[partition])
            self._leader_epochs.pop(partition, None)
        self._end_offsets |= end_offsets
        self._fetcher.seek_and_resume(beginning_offsets)

    def _skip_excess_backlog(self) -> None:
        retained_count = int(self._max_partition_backlog * _BACKLOG_FRACTION_AFTER_SKIP)
        for partition, end_offset in self._end_offsets.items():
            if self._fetcher.get_position(partition) < end_offset - self._max_partition_backlog:
                self._fetcher.seek_and_resume({partition: end_offset - retained_count})

    async def _has_topic_changed(self) -> bool:
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
                topic_info = (await self._admin.describe_topics([self._topic])).get(self._topic)
        except (StreamrcfError, KafkaError, OSError):
            if self._is_metadata_available:
                log.warning("Kafka is unavailable; still waiting for records of %s", self._topic)
            self._is_metadata_available = False
            return False
        finally:
            self._next_check_time = time.monotonic() + TOPIC_CHECK_INTERVAL_S
        if not self._is_metadata_available:
            log.info("Kafka is available again")
        self._is_metadata_available = True
        return topic_info != self._topic_info


@asynccontextmanager
async def open_topic_reader(
    settings: Settings, topic: str, group_id: str | None = None, max_backlog: int = 0
) -> AsyncIterator[TopicReader]:
    """Wait until `topic` exists, and yield a reader at its beginning.

    The group `group_id` is never joined, and only stores offsets. With a non-zero `max_backlog`, the reader skips
    records whenever more than that many are unread.
    """
    async with AdminClient(settings) as admin:
        client = admin.cluster_client
        with translate_kafka_errors():
            if group_id and not await client.call_with_retry(lambda: admin.is_group_authorized(group_id)):
                raise StreamrcfError(f"this user lacks an ACL: Read on group {group_id}")
            topic_info = await _wait_for_topic(admin, topic)
        reader = TopicReader(admin, topic, topic_info, group_id, max_backlog)
        try:
            try:
                await asyncio.wait_for(reader.seek_to_beginning(), _STARTUP_TIMEOUT_S)
            except TimeoutError:
                raise StreamrcfError(f"cannot read {topic}: Kafka gave no offsets in {_STARTUP_TIMEOUT_S} s") from None
            yield reader
        except KafkaError as error:
            raise StreamrcfError(f"cannot read {topic}: {describe_error(error)}") from None
        finally:
            reader.close()


async def _wait_for_topic(admin: AdminClient, topic: str) -> TopicInfo:
    async def describe_topic() -> TopicInfo | None:
        return (await admin.cluster_client.call_with_retry(lambda: admin.describe_topics([topic]))).get(topic)

    if (topic_info := await describe_topic()) is None:
        log.info("Waiting for a worker to create the topic %s", topic)
    while topic_info is None:
        await asyncio.sleep(_TOPIC_CREATION_POLL_INTERVAL_S)
        topic_info = await describe_topic()
    return topic_info
