"""Reads the newest records of a topic, without joining a group or committing an offset."""

import asyncio
import sys
from contextlib import suppress

from aiokafka import TopicPartition

from streamrcf.errors import StreamrcfError
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.fetch_result import UNLIMITED_RECORDS, KafkaRecord
from streamrcf.kafka.fetcher import PartitionFetcher
from streamrcf.kafka.offsets import fetch_beginning_offsets, fetch_end_offsets

# Enough to see most series of a large topic, in the time and memory that an interactive command may take.
_MAX_SAMPLE_RECORDS = 100_000
_MAX_SAMPLE_BYTES = 32 << 20
_SAMPLE_TIMEOUT_S = 10
# The time that a leader election may need.
_LOOKUP_TIMEOUT_S = 40
_POLL_TIMEOUT_S = 0.1


async def sample_newest_records(client: ClusterClient, topic: str, partition_count: int) -> list[KafkaRecord]:
    """Return equally many records from the end of each partition, oldest first, within the sample's limits."""
    partitions = [TopicPartition(topic, index) for index in range(partition_count)]
    try:
        async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
            beginning_offsets = await fetch_beginning_offsets(client, partitions)
            end_offsets = await fetch_end_offsets(client, partitions)
    except TimeoutError:
        raise StreamrcfError(f"cannot read {topic}: Kafka gave no offsets in {_LOOKUP_TIMEOUT_S} s") from None
    fetcher = PartitionFetcher(client)
    partition_share = _MAX_SAMPLE_RECORDS // partition_count
    fetcher.seek_and_resume(
        {partition: max(beginning_offsets[partition], end - partition_share) for partition, end in end_offsets.items()}
    )
    records: list[KafkaRecord] = []
    byte_count = 0
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SAMPLE_TIMEOUT_S):
                while byte_count < _MAX_SAMPLE_BYTES:
                    unread = [
                        partition
                        for partition in partitions
                        if fetcher.get_position(partition) < end_offsets[partition]
                    ]
                    if not unread:
                        break
                    fetcher.pause_partitions(set(partitions).difference(unread))
                    results = await fetcher.poll(dict.fromkeys(unread, UNLIMITED_RECORDS), _POLL_TIMEOUT_S)
                    for partition, result in results.items():
                        records += result.records
                        byte_count += sum(map(_count_content_bytes, result.records))
                        if result.is_out_of_range:
                            fetcher.seek_and_resume(await fetch_beginning_offsets(client, [partition]))
    finally:
        fetcher.reset()
    return sorted(records, key=lambda record: record.timestamp or 0)


def _count_content_bytes(record: KafkaRecord) -> int:
    header_bytes = sum(sys.getsizeof(name) + sys.getsizeof(value) for name, value in record.headers)
    return len(record.key or b"") + len(record.value or b"") + header_bytes
