"""A read-only copy of the state of a running app, restored from Kafka into a temporary directory."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from aiokafka import TopicPartition

from streamrcf.config.settings import Settings
from streamrcf.control.channel import KAFKA_TIMEOUT_S, connect_to_app
from streamrcf.derive.plan import DerivePlan
from streamrcf.errors import StreamrcfError
from streamrcf.kafka import offsets
from streamrcf.kafka.admin.client import AdminClient, TopicInfo
from streamrcf.kafka.cluster_client import ClusterClient, format_partition
from streamrcf.kafka.fetch_result import UNLIMITED_RECORDS, FetchResult
from streamrcf.kafka.fetcher import PartitionFetcher
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.memory_budget import OVERHEAD_BYTES, MemoryBudget
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import CheckpointMarker, apply_changelog_records, read_latest_marker

# The memory for models. Series beyond it are loaded again when they are needed.
_MODEL_BUDGET_BYTES = 256 << 20
_POLL_TIMEOUT_S = 1


class AppReplica:
    """Restores partitions of the repartition topic `topic_info`, one at a time, into `directory`."""

    def __init__(self, settings: Settings, admin: AdminClient, topic_info: TopicInfo, directory: Path) -> None:
        self.partition_count = topic_info.partition_count
        self._settings = settings
        self.admin = admin
        self._topic_id = topic_info.topic_id.hex()
        self._directory = directory
        self._topic_names = TopicNames(settings.app_id)
        self._plan = DerivePlan(settings)

    def get_partition(self, series_name: str) -> int:
        """Return the partition that scores the series `series_name`, taking it as derived if it has such a name."""
        return self.list_candidate_partitions(series_name)[0]

    def list_candidate_partitions(self, series_name: str) -> list[int]:
        """Return the partitions that can have `series_name`: an input series can be named like a derived one."""
        partition_keys = (self._plan.get_partition_key(series_name), series_name)
        return list(dict.fromkeys(compute_stable_hash(key) % self.partition_count for key in partition_keys))

    @asynccontextmanager
    async def restore_partition(self, partition: int) -> AsyncIterator[PartitionProcessor]:
        """Yield the processor of `partition`, after its last checkpoint and all later records that exist now."""
        database = RocksDBPartition(self._directory / str(partition))
        try:
            async for result in read_to_end(
                self.admin.cluster_client, TopicPartition(self._topic_names.changelog, partition), 0
            ):
                entries = [(record.offset, record.key, record.value) for record in result.records if record.key]
                apply_changelog_records(database, entries, result.position)
            marker = read_latest_marker(database) or CheckpointMarker(self._topic_id, self.partition_count)
            topic = self._topic_names.repartition
            start_offset = marker.next_offset if marker.repartition_topic_id == self._topic_id else 0
            memory_budget = MemoryBudget(OVERHEAD_BYTES + _MODEL_BUDGET_BYTES)
            processor = PartitionProcessor(self._settings, partition, database, marker, memory_budget, topic)
            with closing(processor):
                async for result in read_to_end(
                    self.admin.cluster_client, TopicPartition(topic, partition), start_offset
                ):
                    for _ in processor.process_records([(record.offset, record.value) for record in result.records]):
                        pass
                yield processor
        finally:
            database.delete_database()


async def read_to_end(
    client: ClusterClient, partition: TopicPartition, start_offset: int
) -> AsyncIterator[FetchResult]:
    """Yield the records from `start_offset`, or from the oldest after it, at least up to the current end."""
    async with asyncio.timeout(KAFKA_TIMEOUT_S):
        end_offset = (await offsets.fetch_end_offsets(client, [partition]))[partition]
        beginning_offset = (await offsets.fetch_beginning_offsets(client, [partition]))[partition]
    fetcher = PartitionFetcher(client)
    fetcher.seek_and_resume({partition: max(start_offset, beginning_offset)})
    try:
        while fetcher.get_position(partition) < end_offset:
            result = await _poll_until_advanced(fetcher, partition)
            if result.is_out_of_range:
                raise StreamrcfError(f"{format_partition(partition)} lost records while it was read; try again")
            yield result
    finally:
        fetcher.reset()


async def _poll_until_advanced(fetcher: PartitionFetcher, partition: TopicPartition) -> FetchResult:
    position = fetcher.get_position(partition)
    async with asyncio.timeout(KAFKA_TIMEOUT_S):
        while True:
            result = (await fetcher.poll({partition: UNLIMITED_RECORDS}, _POLL_TIMEOUT_S))[partition]
            if result.position > position or result.is_out_of_range:
                return result


@asynccontextmanager
async def open_replica(settings: Settings) -> AsyncIterator[AppReplica]:
    """Yield a replica of the app. It joins no group and writes nothing to Kafka."""
    async with connect_to_app(settings) as (admin, topic_info):
        with tempfile.TemporaryDirectory(prefix="streamrcf-replica-") as directory:
            yield AppReplica(settings, admin, topic_info, Path(directory))
