"""Reads the scores and alerts of one series from the output topics."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from aiokafka import TopicPartition

from streamrcf.control.channel import KAFKA_TIMEOUT_S
from streamrcf.control.replica import read_to_end
from streamrcf.kafka.admin.client import AdminClient
from streamrcf.kafka.alerts import Alert, AlertDecoder
from streamrcf.kafka.fetch_result import KafkaRecord
from streamrcf.kafka.incident_events import AwareDatetime
from streamrcf.kafka.offsets import fetch_offsets_for_time
from streamrcf.kafka.record_decoder import RecordDecoder
from streamrcf.points import MAX_FUTURE_MS, MAX_TIMESTAMP_MS
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.time_units import HOUR_MS, SECOND_MS

# The search ends at records this much newer than the range and its last score. It allows for a worker with lag.
_SEARCH_MARGIN_MS = HOUR_MS


class PublishedScore(msgspec.Struct, gc=False):
    """The fields of a score record that an explanation uses. Those with a default can be absent."""

    id: str
    timestamp: AwareDatetime
    value: float
    expected: float
    lower: float
    upper: float
    severity: float
    anomalous: bool
    warming_up: bool
    column: str | None = None
    reference: float | None = None
    components: dict[str, float] = {}
    threshold: float | None = None
    suppressed_by: str | None = None

    @property
    def time_ms(self) -> int:
        return round(self.timestamp.timestamp() * SECOND_MS)


async def read_scores(admin: AdminClient, topic: str, series: str, start_ms: int, end_ms: int) -> list[PublishedScore]:
    """Return the distinct scores of `series` with times from `start_ms` to `end_ms`, in time order."""
    decoder = RecordDecoder(PublishedScore, "scores")
    key = series.encode()
    score_by_id: dict[str, PublishedScore] = {}
    stop_timestamp_ms = MAX_TIMESTAMP_MS
    # A record's timestamp is its point's time, or the time of publication if the point is old or in the future.
    async with aclosing(_read_partition(admin, topic, series, start_ms - MAX_FUTURE_MS)) as batches:
        async for records in batches:
            for record in records:
                score = decoder.decode_record(record) if record.key == key else None
                if score and start_ms <= score.time_ms <= end_ms:
                    score_by_id[score.id] = score
                    stop_timestamp_ms = max(end_ms, record.timestamp or 0) + _SEARCH_MARGIN_MS
            if records and (records[-1].timestamp or 0) > stop_timestamp_ms:
                break
    return sorted(score_by_id.values(), key=lambda score: score.timestamp)


async def read_alerts(admin: AdminClient, topic: str, series: str) -> list[Alert]:
    """Return the distinct alerts of `series` that `topic` retains, in the order of their publication."""
    decoder = AlertDecoder()
    key = series.encode()
    return [
        alert
        async for records in _read_partition(admin, topic, series, 0)
        for record in records
        if record.key == key and (alert := decoder.decode_record(record))
    ]


async def _read_partition(
    admin: AdminClient, topic: str, series: str, since_ms: int
) -> AsyncGenerator[list[KafkaRecord], None]:
    """Yield the records from the timestamp `since_ms` on, of the partition of `topic` that has the key `series`."""
    client = admin.cluster_client
    async with asyncio.timeout(KAFKA_TIMEOUT_S):
        topic_info = (await client.call_with_retry(lambda: admin.describe_topics([topic]))).get(topic)
        if topic_info is None:
            return
        partition = TopicPartition(topic, compute_stable_hash(series) % topic_info.partition_count)
        start_offset = (await fetch_offsets_for_time(client, [partition], since_ms))[partition]
    async for result in read_to_end(client, partition, start_offset):
        yield result.records
