"""The reader and the producer of an output topic notice that Kafka has truncated it."""

import asyncio

import pytest
from aiokafka import TopicPartition

from streamrcf.config.loader import load_settings
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.producer import BatchProducer
from streamrcf.kafka.topic_reader import open_topic_reader
from tests.support.kafka_cluster import KafkaCluster


async def read_values_until(reader, last_value):
    values = []
    async for records in reader:
        values += [record.value for record in records]
        if last_value in values:
            return values
    raise AssertionError(f"the topic changed before {last_value} was read")


@pytest.fixture(scope="module")
def truncation_results():
    """Write and read two records, lose the second, and write two more. Return the values read and the losses."""
    losses = []

    async def truncate_and_continue(cluster):
        settings = load_settings(brokers=cluster.brokers)
        partition = TopicPartition(cluster.create_topic(), 0)
        async with ClusterClient(settings) as client, open_topic_reader(settings, partition.topic) as reader:
            producer = BatchProducer(client, on_truncation=lambda _, lost_count: losses.append(lost_count))

            async def send_values(*values):
                for value in values:
                    producer.add_records(partition, [(None, value, None)])
                    await producer.flush()

            await send_values(b"kept", b"lost")
            await read_values_until(reader, b"lost")
            # This call blocks the event loop, so the reader does not see the shorter log.
            cluster.truncate_partition(partition.topic, 0, 1)
            cluster.produce(partition.topic, [b"reused offset", b"new offset"])
            values = await read_values_until(reader, b"new offset")
            cluster.truncate_partition(partition.topic, 0, 1)
            await send_values(b"last")
            return values

    with KafkaCluster() as cluster:
        return asyncio.run(truncate_and_continue(cluster)), losses


def test_reader_gets_the_records_at_reused_offsets(truncation_results):
    values, _ = truncation_results
    assert values == [b"reused offset", b"new offset"]


def test_producer_reports_the_number_of_lost_records(truncation_results):
    _, losses = truncation_results
    assert losses == [1]
