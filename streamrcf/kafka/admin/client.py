"""Admin requests. Each checks every error code of its response."""

import dataclasses
import logging
from collections.abc import Iterable
from typing import Self

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.api import Request, Response

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.client_errors import NO_ERROR, TransientKafkaError, build_error, check_error_code
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.metadata import TopicMetadata, TopicMetadataRequest
from streamrcf.kafka.topics import RECOMMENDED_REPLICA_COUNT, TopicSpec

log = logging.getLogger(__name__)

# How long the controller waits for a creation or deletion before it responds. After that, the change still continues.
_CONTROLLER_TIMEOUT_MS = 5000
_DELETED_ERROR_CODES = (NO_ERROR, errors.RequestTimedOutError.errno, errors.UnknownTopicOrPartitionError.errno)
_REJECTED_CONFIG_ERROR_CODES = (errors.InvalidConfigurationError.errno, errors.PolicyViolationError.errno)
# These settings only make compaction start sooner, and serverless clusters do not allow them.
_OPTIONAL_CONFIG_PREFIX = "segment."
# Bits of Kafka's AclOperation.
_OPERATION_BITS = {"Read": 1 << 3, "Write": 1 << 4, "DescribeConfigs": 1 << 10}


@dataclasses.dataclass(frozen=True)
class TopicInfo:
    """Two instances are equal unless the topic was recreated or gained partitions."""

    # A recreated topic has a new id. On a broker without Metadata version 10, every id is 16 zero bytes.
    topic_id: bytes
    partition_count: int
    replica_count: int = dataclasses.field(default=1, compare=False)


class AdminClient:
    """Entering raises StreamrcfError if the cluster is unreachable. Methods raise KafkaError without retrying."""

    def __init__(self, settings: Settings) -> None:
        self.cluster_client = ClusterClient(settings)

    async def __aenter__(self) -> Self:
        await self.cluster_client.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cluster_client.close()

    @property
    def broker_count(self) -> int:
        return len(self.cluster_client.brokers)

    async def describe_topics(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Return the topics among `names` that exist. None is created."""
        return {
            topic.name: TopicInfo(topic.topic_id, topic.partition_count, topic.replica_count)
            for topic in await self._fetch_existing_topics(TopicMetadataRequest(names))
        }

    async def fetch_authorized_operations(self, names: Iterable[str]) -> dict[str, set[str]]:
        """Return which of Read, Write and DescribeConfigs this user may do to each existing topic.

        All three are returned if the broker does not report authorized operations.
        """
        return {
            topic.name: {
                operation
                for operation, bit in _OPERATION_BITS.items()
                if topic.authorized_operations < 0 or topic.authorized_operations & bit
            }
            for topic in await self._fetch_existing_topics(TopicMetadataRequest(names, include_operations=True))
        }

    async def is_group_authorized(self, group_id: str) -> bool:
        """Return True if this user may look up the coordinator of `group_id`."""
        try:
            await self.cluster_client.find_coordinator(group_id)
        except errors.GroupAuthorizationFailedError:
            return False
        return True

    async def fetch_topic_configs(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the configuration of each topic. It is empty on the demo's broker, which has no topic settings."""
        resources = [(ConfigResourceType.TOPIC, name, None) for name in names]
        try:
            response = await self.cluster_client.send_to_any_broker(DescribeConfigsRequest(resources))
        except errors.IncompatibleBrokerVersion:
            return {name: {} for _, name, _ in resources}
        configs = {}
        for error_code, _, _, name, entries in response.resources:
            check_error_code(error_code, f"topic {name}")
            configs[name] = {key: value for key, value, *_ in entries if value is not None}
        return configs

    async def create_topics(self, specs: list[TopicSpec], *, validate_only: bool = False) -> None:
        """Create topics with min(3, brokers) replicas. A topic that already exists counts as created.

        The topics may not be visible yet when this returns.
        """
        controller_id = await self._find_controller()
        replica_count = min(RECOMMENDED_REPLICA_COUNT, self.broker_count)
        topics: list[object] = [
            (spec.name, spec.partition_count, replica_count, [], list(spec.config.items())) for spec in specs
        ]
        try:
            request = CreateTopicsRequest(topics, _CONTROLLER_TIMEOUT_MS, validate_only)
            response = await self._send_to_controller(controller_id, request)
        except errors.IncompatibleBrokerVersion:
            # The demo's embedded broker has no CreateTopics request, and no other way to create a topic.
            if not validate_only:
                await self._fetch_existing_topics(TopicMetadataRequest([spec.name for spec in specs], auto_create=True))
            return
        specs_by_name = {spec.name: spec for spec in specs}
        for name, error_code, message in response.topic_errors:
            spec = specs_by_name[name]
            required_config = {key: value for key, value in spec.config.items() if not _is_optional_config(key)}
            is_in_progress = error_code == errors.RequestTimedOutError.errno and not validate_only
            if error_code in _REJECTED_CONFIG_ERROR_CODES and required_config != spec.config:
                if not validate_only:
                    log.info("Creating topic %s without segment.* settings, which Kafka rejected: %s", name, message)
                reduced_spec = dataclasses.replace(spec, config=required_config)
                await self.create_topics([reduced_spec], validate_only=validate_only)
            elif error_code != errors.TopicAlreadyExistsError.errno and not is_in_progress:
                check_error_code(error_code, f"cannot create topic {name}: {message}")

    async def delete_topics(self, names: list[str]) -> None:
        """Delete topics, and log a warning for each one that Kafka does not delete."""
        request = DeleteTopicsRequest(names, _CONTROLLER_TIMEOUT_MS)
        try:
            response = await self._send_to_controller(await self._find_controller(), request)
        except errors.IncompatibleBrokerVersion:
            # The demo's embedded broker has no DeleteTopics request, and stores nothing on disk.
            return
        for name, error_code in response.topic_error_codes:
            if error_code not in _DELETED_ERROR_CODES:
                log.warning("Kafka did not delete a topic: %s", build_error(error_code, name))

    async def _find_controller(self) -> int:
        return (await self.cluster_client.fetch_metadata(TopicMetadataRequest())).controller_id

    async def _send_to_controller(self, controller_id: int, request: Request) -> Response:
        """Send `request` to the controller if it is a known broker. With ZooKeeper, no other may change topics."""
        if controller_id not in self.cluster_client.brokers:
            return await self.cluster_client.send_to_any_broker(request)
        return await self.cluster_client.send_request(controller_id, request)

    async def _fetch_existing_topics(self, request: TopicMetadataRequest) -> list[TopicMetadata]:
        existing_topics = []
        for topic in (await self.cluster_client.fetch_metadata(request)).topics:
            if topic.error_code == errors.TopicAuthorizationFailedError.errno:
                raise StreamrcfError(f"this user has no ACL for topic {topic.name}; docs/security.md lists the ACLs")
            if topic.error_code != errors.UnknownTopicOrPartitionError.errno:
                check_error_code(topic.error_code, f"topic {topic.name}")
                if not topic.partition_count:
                    raise TransientKafkaError(f"topic {topic.name} has no partitions yet")
                existing_topics.append(topic)
        return existing_topics


def _is_optional_config(key: str) -> bool:
    return key.startswith(_OPTIONAL_CONFIG_PREFIX)
