"""The Faust app and its consumer in a real consumer group."""

import asyncio
import contextlib

import pytest
from aiokafka import TopicPartition
from aiokafka.protocol.group import HeartbeatRequest

from streamrcf.config.loader import load_settings
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.topics import TopicNames
from streamrcf.worker.client_protocols import FencedError
from streamrcf.worker.faust_adapter.app import BatchApp
from streamrcf.worker.faust_adapter.consumer import process_poll_results
from streamrcf.worker.faust_adapter.group_consumer import GroupConsumer
from tests.support.kafka_client import make_unique_name
from tests.support.response_faults import edit_first_responses


@pytest.fixture
def settings(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [b"value"])
    return load_settings(brokers=kafka.brokers, topic=topic, app_id=make_unique_name(), worker={"partitions": 1})


@contextlib.asynccontextmanager
async def join_group(settings, directory, handler=None):
    """Yield a consumer and its first assignment."""
    async with TopicProvisioner(settings) as provisioner:
        await provisioner.prepare_topics()
        app = BatchApp(settings, directory)
        app.Table("state", partitions=1)

        @app.agent(app.topic(*settings.topic, acks=False))
        async def handle_input(stream):
            await process_poll_results(stream, handler)

        app.finalize()
        consumer = GroupConsumer(app.consumer, provisioner.cluster_client, settings.app_id)
        await app.start()
        try:
            while (assignment := await consumer.acquire_assignment(0.5)) is None:
                pass
            yield consumer, assignment
        finally:
            consumer.release_assignment()
            await app.stop()


def test_assignment_has_the_input_and_the_changelog(settings, tmp_path):
    async def get_assignment():
        async with join_group(settings, tmp_path) as (_, assignment):
            return assignment

    topics = (*settings.topic, TopicNames(settings.app_id).changelog)
    assert asyncio.run(get_assignment()) == {TopicPartition(topic, 0) for topic in topics}


def test_error_of_an_agent_reaches_the_dispatcher(settings, tmp_path):
    partition = TopicPartition(*settings.topic, 0)

    async def fail_with_value(poll_result):
        raise ValueError(poll_result[partition].records[0].value)

    async def dispatch_poll_result():
        async with join_group(settings, tmp_path, fail_with_value) as (consumer, _):
            await consumer.seek_and_resume({partition: 0})
            await consumer.dispatch_to_agent(await consumer.poll({partition: 1}, 60))

    with pytest.raises(ValueError, match="value"):
        asyncio.run(dispatch_poll_result())


def test_commit_after_leaving_the_group_is_fenced(kafka, settings, tmp_path):
    partition = TopicPartition(*settings.topic, 0)

    async def commit_twice():
        async with join_group(settings, tmp_path) as (consumer, _):
            await consumer.commit_offsets({partition: (1, "")})
            await consumer.leave_group()
            with pytest.raises(FencedError):
                await consumer.commit_offsets({partition: (2, "")})

    asyncio.run(commit_twice())
    assert kafka.get_committed_offsets(settings.app_id, partition.topic) == {0: 1}


def test_heartbeat_is_retried_while_the_coordinator_loads(settings, tmp_path, monkeypatch):
    heartbeats = edit_first_responses(
        monkeypatch, HeartbeatRequest, lambda response: setattr(response, "error_code", 14)
    )

    async def poll_until_heartbeat_succeeds():
        async with join_group(settings, tmp_path) as (consumer, _):
            while len(heartbeats) < 4:
                await consumer.poll({}, 0.1)
            return consumer.is_revoking

    assert not asyncio.run(poll_until_heartbeat_succeeds())
