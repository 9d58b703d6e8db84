"""Passes records to the producer for the repartition topic."""

import random
from collections.abc import Mapping

from aiokafka import TopicPartition

from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.worker.client_protocols import WorkerProducer

_ROUTER_ID_BITS = 32


class RepartitionWriter:
    """Writes to the `partition_count` partitions of the repartition topic `topic`."""

    def __init__(self, producer: WorkerProducer, topic: str, partition_count: int) -> None:
        self.partition_count = partition_count
        # Identifies this process' clock in the running time of each partition.
        self.router_id = random.getrandbits(_ROUTER_ID_BITS)
        self._producer = producer
        self._topic = topic

    async def write_records(self, records_by_partition: Mapping[int, RepartitionRecord]) -> None:
        """Buffer each record for its partition, and flush when the buffer is full, which bounds its memory."""
        for partition, record in records_by_partition.items():
            values = [(None, value, None) for value in record.serialize()]
            self._producer.add_records(TopicPartition(self._topic, partition), values)
            if self._producer.has_full_batch:
                await self.flush()

    async def flush(self) -> None:
        """Wait until Kafka has acknowledged every record."""
        await self._producer.flush()
