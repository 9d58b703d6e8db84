"""Produces a record whose header name is not valid UTF-8. confluent_kafka would send the repr() of such a name."""

import asyncio
import struct
import time

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

_PLACEHOLDER_NAME = "HEADER-NAME"
_LATIN1_NAME = "en-tête-clé".encode("latin-1")
# The CRC of a record batch covers all bytes after it.
_CRC_FORMAT = struct.Struct(">I")
_CRC_BYTE_OFFSET = 17
_ALL_REPLICAS = -1
_PRODUCE_TIMEOUT_MS = 30_000


def produce_with_latin1_header(kafka, topic, value, partition=0):
    asyncio.run(_produce_batch(kafka.brokers, TopicPartition(topic, partition), _build_batch(value)))


def _build_batch(value):
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=0,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=0,
    )
    builder.append(0, int(time.time() * 1000), None, value, [(_PLACEHOLDER_NAME, b"")])
    batch = bytearray(builder.build()).replace(_PLACEHOLDER_NAME.encode(), _LATIN1_NAME)
    _CRC_FORMAT.pack_into(batch, _CRC_BYTE_OFFSET, calc_crc32c(bytes(batch[_CRC_BYTE_OFFSET + _CRC_FORMAT.size :])))
    return bytes(batch)


async def _produce_batch(brokers, partition, batch):
    client = AIOKafkaClient(bootstrap_servers=brokers)
    try:
        await client.bootstrap()
        await client.add_topic(partition.topic)
        request = ProduceRequest(
            None, _ALL_REPLICAS, _PRODUCE_TIMEOUT_MS, [(partition.topic, [(partition.partition, batch)])]
        )
        response = await client.send(client.cluster.leader_for_partition(partition), request)
    finally:
        await client.close()
    ((_, ((_, error_code, *_),)),) = response.topics
    assert error_code == 0, f"the produce request for {partition} failed with error code {error_code}"
