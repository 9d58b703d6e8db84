"""Checking and creating an app's topics."""

import asyncio
import re

import pytest
from aiokafka import errors
from aiokafka.protocol.admin import ApiVersionRequest, CreateTopicsRequest, CreateTopicsResponse_v3
from aiokafka.protocol.coordination import FindCoordinatorRequest

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient, TopicInfo
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.metadata import METADATA_API_KEY, UNKNOWN_TOPIC_ID
from streamrcf.kafka.topics import TopicNames
from tests.support.kafka_client import make_unique_name
from tests.support.kafka_cluster import KafkaCluster
from tests.support.network import find_free_port
from tests.support.response_faults import edit_first_responses, intercept_requests


def build_settings(kafka, partitions=2, **overrides):
    overrides = {
        "topic": overrides.get("topic") or kafka.create_topic(),
        "app_id": make_unique_name("app"),
        **overrides,
    }
    return load_settings(brokers=kafka.brokers, worker={"partitions": partitions}, **overrides)


async def prepare_topics(settings):
    async with TopicProvisioner(settings) as provisioner:
        return await provisioner.prepare_topics()


async def describe_topics(settings, names):
    async with AdminClient(settings) as admin:
        return await admin.describe_topics(names)


def limit_metadata_version(monkeypatch, max_version):
    def edit_versions(response):
        response.api_versions = [
            (api_key, lowest, max_version if api_key == METADATA_API_KEY else highest)
            for api_key, lowest, highest in response.api_versions
        ]

    edit_first_responses(monkeypatch, ApiVersionRequest, edit_versions, count=1000)


def reject_topic_configs(monkeypatch, key_prefix, error_code):
    """Answer CreateTopics with `error_code` for each topic that has a setting which starts with `key_prefix`."""

    async def handle_request(request, send):
        topics = request.create_topic_requests
        rejected = [topic for topic in topics if any(key.startswith(key_prefix) for key, _ in topic[-1])]
        request.create_topic_requests = [topic for topic in topics if topic not in rejected]
        results = (await send()).topic_errors if request.create_topic_requests else []
        return CreateTopicsResponse_v3(0, [*results, *((name, error_code, "not allowed") for name, *_ in rejected)])

    intercept_requests(monkeypatch, CreateTopicsRequest, handle_request)


def test_concurrent_workers_agree_on_the_partition_count(kafka):
    app_id = make_unique_name("app")
    worker_settings = [build_settings(kafka, partitions, app_id=app_id) for partitions in (2, 4, 5)]

    async def prepare_concurrently():
        return await asyncio.gather(*map(prepare_topics, worker_settings))

    (partition_count,) = set(asyncio.run(prepare_concurrently()))
    partition_counts = kafka.get_partition_counts()
    assert [partition_counts[name] for name in TopicNames(app_id).all_names] == [partition_count] * 2 + [3] * 4


def test_topics_are_created_with_their_configuration(kafka):
    settings = build_settings(kafka)
    asyncio.run(prepare_topics(settings))
    names = TopicNames(settings.app_id)
    changelog_config = kafka.get_topic_config(names.changelog)
    assert (changelog_config["cleanup.policy"], changelog_config["segment.bytes"]) == ("compact", "67108864")
    assert kafka.get_topic_config(names.repartition)["retention.ms"] == "604800000"


@pytest.mark.parametrize(("suffix", "policy"), [("points", "delete"), ("state-changelog", "compact")])
def test_existing_topic_overrides_the_partitions_setting(kafka, suffix, policy):
    settings = build_settings(kafka, partitions=7)
    kafka.create_topic(f"{settings.app_id}-{suffix}", 3, {"cleanup.policy": policy})
    assert asyncio.run(prepare_topics(settings)) == 3
    assert kafka.get_partition_counts()[TopicNames(settings.app_id).changelog] == 3


@pytest.mark.parametrize(
    ("suffix", "config", "message"),
    [
        ("points", {"cleanup.policy": "compact"}, "cleanup.policy=compact.*set it to delete"),
        ("state-changelog", {}, "cleanup.policy=delete.*set it to compact"),
        ("state-changelog", {"cleanup.policy": "compact,delete"}, "set it to compact"),
        ("alerts", {"max.message.bytes": 100_000}, "max.message.bytes=100000"),
    ],
)
def test_lossy_topic_configuration_is_rejected_before_any_creation(kafka, suffix, config, message):
    settings = build_settings(kafka)
    name = kafka.create_topic(f"{settings.app_id}-{suffix}", config=config)
    with pytest.raises(StreamrcfError, match=f"{name} has .*{message}"):
        asyncio.run(prepare_topics(settings))
    assert [topic for topic in kafka.get_partition_counts() if topic.startswith(settings.app_id)] == [name]


def test_unequal_partition_counts_are_rejected(kafka):
    settings = build_settings(kafka)
    asyncio.run(prepare_topics(settings))
    kafka.add_partitions(TopicNames(settings.app_id).repartition, 3)
    with pytest.raises(StreamrcfError, match=r"points has 3 partitions and .*changelog has 2"):
        asyncio.run(prepare_topics(settings))


@pytest.mark.parametrize(
    ("topic", "message"), [("absent", "input topic absent does not exist"), ("loop-scores", "cannot be an input")]
)
def test_invalid_input_topic_is_rejected(kafka, topic, message):
    with pytest.raises(StreamrcfError, match=message):
        asyncio.run(prepare_topics(build_settings(kafka, topic=topic, app_id="loop")))


def test_unreachable_address_is_named():
    address = f"127.0.0.1:{find_free_port()}"
    with pytest.raises(StreamrcfError, match=re.escape(f"cannot connect to Kafka at {address}: Connection refused")):
        asyncio.run(prepare_topics(load_settings(brokers=address)))


def test_one_reachable_bootstrap_address_is_enough(kafka):
    addresses = (f"127.0.0.1:{find_free_port()}", kafka.brokers)
    assert asyncio.run(prepare_topics(build_settings(kafka).model_copy(update={"brokers": addresses}))) == 2


def test_broker_with_metadata_version_8_is_supported(kafka, monkeypatch):
    limit_metadata_version(monkeypatch, 8)
    settings = build_settings(kafka)
    assert asyncio.run(prepare_topics(settings)) == 2
    changelog = TopicNames(settings.app_id).changelog
    assert asyncio.run(describe_topics(settings, [changelog, "absent"])) == {changelog: TopicInfo(UNKNOWN_TOPIC_ID, 2)}


def test_broker_with_older_metadata_names_the_remedy(kafka, monkeypatch):
    limit_metadata_version(monkeypatch, 7)
    with pytest.raises(StreamrcfError, match="upgrade it to Kafka"):
        asyncio.run(prepare_topics(build_settings(kafka)))


@pytest.mark.parametrize("error", [errors.InvalidConfigurationError, errors.PolicyViolationError])
def test_rejected_segment_settings_are_omitted(kafka, monkeypatch, error):
    reject_topic_configs(monkeypatch, "segment.", error.errno)
    settings = build_settings(kafka)
    asyncio.run(prepare_topics(settings))
    config = kafka.get_topic_config(TopicNames(settings.app_id).changelog)
    assert (config["cleanup.policy"], config["segment.bytes"]) == ("compact", str(1 << 30))


def test_rejected_required_setting_is_an_error(kafka, monkeypatch):
    reject_topic_configs(monkeypatch, "cleanup.policy", errors.PolicyViolationError.errno)
    with pytest.raises(StreamrcfError, match=r"cannot create topic .*-points: not allowed"):
        asyncio.run(prepare_topics(build_settings(kafka)))


def test_coordinator_lookup_error_is_not_taken_for_authorization(kafka, monkeypatch):
    def fail_lookup(response):
        response.error_code = errors.InvalidGroupIdError.errno

    edit_first_responses(monkeypatch, FindCoordinatorRequest, fail_lookup)
    with pytest.raises(StreamrcfError, match="InvalidGroupId"):
        asyncio.run(prepare_topics(build_settings(kafka)))


def test_recreated_topic_has_a_new_id(kafka):
    settings = build_settings(kafka)
    (topic,) = settings.topic
    original = asyncio.run(describe_topics(settings, [topic]))[topic]
    kafka.delete_topic(topic)
    kafka.create_topic(topic)
    assert asyncio.run(describe_topics(settings, [topic]))[topic].topic_id != original.topic_id


def test_admin_client_reconnects_after_a_broker_restart():
    async def describe_across_restart(cluster):
        topic = cluster.create_topic(partitions=2)
        async with AdminClient(load_settings(brokers=cluster.brokers)) as admin:
            expected = await admin.describe_topics([topic])
            cluster.stop()
            with pytest.raises(errors.KafkaError):
                await admin.describe_topics([topic])
            cluster.start()
            assert await admin.describe_topics([topic]) == expected

    with KafkaCluster() as cluster:
        asyncio.run(describe_across_restart(cluster))
