"""Writes payloads to the repartition topic of an app, and waits until its workers have applied them."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiokafka import TopicPartition

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient, TopicInfo
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.kafka.offsets import fetch_committed_offsets
from streamrcf.kafka.producer import BatchProducer
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.payloads import Payload
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.time_units import SECOND_MS

# Kafka gets the time that a leader election may need.
KAFKA_TIMEOUT_S = 60
# Workers commit once a second.
_COMMIT_POLL_INTERVAL_S = 0.2


def get_wall_time_ms() -> int:
    return int(time.time() * SECOND_MS)


class ControlChannel:
    """The `partition_count` partitions of the repartition topic of the app `app_id`."""

    def __init__(self, admin: AdminClient, app_id: str, partition_count: int) -> None:
        self.admin = admin
        self.app_id = app_id
        self.partition_count = partition_count
        self._topic = TopicNames(app_id).repartition
        self._producer = BatchProducer(admin.cluster_client)

    def add_payload(self, partition: int, payload: Payload) -> None:
        """Buffer `payload` for `partition`."""
        values = RepartitionRecord.from_payload(payload, get_wall_time_ms()).serialize()
        self._producer.add_records(TopicPartition(self._topic, partition), [(None, value, None) for value in values])

    async def flush(self) -> dict[TopicPartition, int]:
        """Wait until Kafka has the buffered payloads, and return the offset of the last one in each partition."""
        async with asyncio.timeout(KAFKA_TIMEOUT_S):
            return await self._producer.flush()

    async def broadcast_payload(self, payload: Payload) -> dict[TopicPartition, int]:
        """Write `payload` to every partition, and return its offset in each."""
        for partition in range(self.partition_count):
            self.add_payload(partition, payload)
        return await self.flush()

    async def wait_until_applied(self, offsets: Mapping[TopicPartition, int], timeout_s: float) -> bool:
        """Return True once the workers have committed past `offsets`, or False if none advances for `timeout_s`."""
        unapplied_count = None
        deadline_s = 0.0
        while True:
            async with asyncio.timeout(KAFKA_TIMEOUT_S):
                commits = await fetch_committed_offsets(self.admin.cluster_client, self.app_id, offsets)
            previous_count = unapplied_count
            unapplied_count = sum(
                max(offset + 1 - (commits[partition].offset if partition in commits else 0), 0)
                for partition, offset in offsets.items()
            )
            if not unapplied_count:
                return True
            if unapplied_count != previous_count:
                deadline_s = time.monotonic() + timeout_s
            elif time.monotonic() > deadline_s:
                return False
            await asyncio.sleep(_COMMIT_POLL_INTERVAL_S)


@asynccontextmanager
async def connect_to_app(settings: Settings) -> AsyncIterator[tuple[AdminClient, TopicInfo]]:
    """Yield a client and the description of the repartition topic. Kafka's errors are raised as StreamrcfError."""
    topic = TopicNames(settings.app_id).repartition
    async with AdminClient(settings) as admin:
        try:
            with translate_kafka_errors():
                async with asyncio.timeout(KAFKA_TIMEOUT_S):
                    topics = await admin.cluster_client.call_with_retry(lambda: admin.describe_topics([topic]))
                if topic not in topics:
                    raise StreamrcfError(f"topic {topic} does not exist: start the worker first, or check --app-id")
                yield admin, topics[topic]
        except TimeoutError:
            raise StreamrcfError(f"a request to Kafka for app {settings.app_id} timed out; try again") from None


@asynccontextmanager
async def open_control_channel(settings: Settings) -> AsyncIterator[ControlChannel]:
    """Yield the channel of the app, which a worker must have created."""
    async with connect_to_app(settings) as (admin, topic_info):
        yield ControlChannel(admin, settings.app_id, topic_info.partition_count)
