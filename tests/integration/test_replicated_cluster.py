"""Clients and workers on three brokers that create topics automatically, as Kafka does by default."""

import asyncio

import pytest
from aiokafka import TopicPartition

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka import producer as producer_module
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.producer import BatchProducer
from streamrcf.kafka.topic_reader import open_topic_reader
from streamrcf.kafka.topics import TopicNames
from streamrcf.preflight import run_preflight_checks
from tests.support.application import Application
from tests.support.events import encode_keyed, generate_events
from tests.support.kafka_client import KafkaClient, make_unique_name
from tests.support.kafka_cluster import ReplicatedCluster


@pytest.fixture(scope="module")
def cluster():
    # The default replication differs from the one that the worker chooses. The session timeout is Kafka's default.
    properties = {"default.replication.factor": 2, "min.insync.replicas": 1, "broker.session.timeout.ms": 9000}
    with ReplicatedCluster(properties) as replicated_cluster:
        yield replicated_cluster


def test_topics_get_three_replicas_and_check_does_not_warn(cluster):
    settings = load_settings(brokers=cluster.brokers, topic=cluster.create_topic(), app_id=make_unique_name())

    async def prepare_and_check():
        async with TopicProvisioner(settings) as provisioner:
            await provisioner.prepare_topics()
        return [finding.check async for finding in run_preflight_checks(settings)]

    assert "replication" not in asyncio.run(prepare_and_check())
    topics = cluster.get_metadata().topics
    for name in TopicNames(settings.app_id).all_names:
        assert {len(partition.replicas) for partition in topics[name].partitions.values()} == {3}


def test_producer_does_not_create_a_missing_topic(cluster, monkeypatch):
    monkeypatch.setattr(producer_module, "_MISSING_TOPIC_TIMEOUT_S", 1)
    topic = make_unique_name()

    async def write_record():
        async with ClusterClient(load_settings(brokers=cluster.brokers)) as client:
            producer = BatchProducer(client)
            producer.add_records(TopicPartition(topic, 0), [(None, b"value", None)])
            await producer.flush()

    with pytest.raises(StreamrcfError, match=f"topic {topic} partition 0 does not exist"):
        asyncio.run(write_record())
    assert topic not in cluster.get_partition_counts()


def test_topic_reader_does_not_recreate_a_deleted_topic(cluster):
    topic = cluster.create_topic()

    async def read_until_deleted():
        async with open_topic_reader(load_settings(brokers=cluster.brokers), topic) as reader:
            await anext(reader)
            cluster.delete_topic(topic)
            return [record async for records in reader for record in records]

    assert asyncio.run(read_until_deleted()) == []
    assert topic not in cluster.get_partition_counts()


@pytest.mark.usefixtures("compiled_kernels")
def test_worker_does_not_recreate_a_deleted_input_topic(cluster, tmp_path):
    with Application(cluster, tmp_path) as app:
        worker = app.start_worker().wait_until_ready()
        cluster.delete_topic(app.input_topic)
        # The second worker's start proves that the topic is still missing after the first one has refreshed its
        # metadata, which it does on each failed fetch.
        assert app.start_worker("two").wait_for_exit() == 1
        assert app.input_topic not in cluster.get_partition_counts()
        cluster.create_topic(app.input_topic, partitions=3)
        app.send_records(encode_keyed(generate_events(3, 10)))
        app.wait_until_processed()
        assert worker.is_running


@pytest.mark.usefixtures("compiled_kernels")
def test_worker_reports_and_survives_a_frozen_coordinator(cluster, tmp_path):
    with Application(cluster, tmp_path, worker={"session_timeout": None}) as app:
        worker = app.start_worker().wait_until_ready()
        app.send_records(encode_keyed(generate_events(20, 10)))
        app.wait_until_processed()
        frozen_node = cluster.get_coordinator()
        # The test's own clients would wait for the frozen broker too.
        app.kafka = KafkaClient(",".join(node.address for node in cluster.nodes.values() if node is not frozen_node))
        with frozen_node.freeze():
            worker.wait_until(lambda: not worker.is_ready(), description="/readyz to return 503")
            worker.wait_until_ready()
            app.send_records(encode_keyed(generate_events(20, 10, first_step=10)))
            app.wait_until_processed()
        cluster.wait_until_replicated()
        app.assert_output_matches_replay()
        assert "Waiting for Kafka" in worker.log
