"""Checks the topics and ACLs that a worker needs, and creates its missing topics."""

import logging
from collections.abc import Collection

from aiokafka import errors
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient, TopicInfo
from streamrcf.kafka.client_errors import TransientKafkaError, is_retriable, translate_kafka_errors
from streamrcf.kafka.topics import TopicNames, TopicSpec

log = logging.getLogger(__name__)

# A new topic takes a moment to reach every broker, and a new cluster to elect its group coordinators.
_PROPAGATION_TIMEOUT_S = 60
_RETRY_INTERVAL_S = 0.1

retry_until_propagated = retry(
    retry=retry_if_exception(is_retriable),
    wait=wait_fixed(_RETRY_INTERVAL_S),
    stop=stop_after_delay(_PROPAGATION_TIMEOUT_S),
    reraise=True,
)


class TopicProvisioner(AdminClient):
    """An admin client that knows the topics of one app."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._settings = settings
        self._names = TopicNames(settings.app_id)

    async def prepare_topics(self) -> int:
        """Check the topics, create the missing ones, and return the partition count of the repartition topic."""
        repartition_topic = self._names.repartition
        with translate_kafka_errors():
            missing_specs = await self.find_missing_topics()
            # The repartition topic is created first and alone, so that concurrent workers agree on its partition count.
            if repartition_specs := [spec for spec in missing_specs if spec.name == repartition_topic]:
                await self._create_and_wait(repartition_specs)
                missing_specs = await self.find_missing_topics()
            if missing_specs:
                await self._create_and_wait(missing_specs)
                await self.find_missing_topics()
            return (await self.wait_for_topics([repartition_topic]))[repartition_topic].partition_count

    @retry_until_propagated
    async def find_missing_topics(self) -> list[TopicSpec]:
        """Return the topics that a worker would create, and raise whatever would stop it. Nothing is changed."""
        names = self._names
        await self._check_input_topics()
        existing = await self.describe_topics(names.all_names)
        repartition = existing.get(names.repartition)
        changelog = existing.get(names.changelog)
        if repartition and changelog and repartition.partition_count != changelog.partition_count:
            raise StreamrcfError(
                f"topic {names.repartition} has {repartition.partition_count} partitions and {names.changelog} has "
                f"{changelog.partition_count}: they must stay equal; recreate both, or use another app id"
            )
        state_topic = repartition or changelog
        specs = names.build_specs(state_topic.partition_count if state_topic else self._settings.worker.partitions)
        await self._check_acls()
        configs = await self.fetch_topic_configs(existing)
        for spec in specs:
            spec.check_existing_config(configs.get(spec.name, {}))
        missing_specs = [spec for spec in specs if spec.name not in existing]
        if missing_specs:
            await self._validate_creation(missing_specs)
        return missing_specs

    async def ensure_topic(self, spec: TopicSpec) -> None:
        """Create a topic that is not one of the worker's own, unless it exists."""
        with translate_kafka_errors():
            if not await self.describe_topics([spec.name]):
                await self._validate_creation([spec])
                await self._create_and_wait([spec])

    @retry_until_propagated
    async def wait_for_topics(self, names: Collection[str]) -> dict[str, TopicInfo]:
        """Return the description of topics that were created, once all of them are visible."""
        topics = await self.describe_topics(names)
        if invisible_names := set(names) - set(topics):
            raise TransientKafkaError(f"topic {min(invisible_names)} was created but is not in the cluster's metadata")
        return topics

    async def _create_and_wait(self, specs: list[TopicSpec]) -> None:
        names = [spec.name for spec in specs]
        log.info("Creating %s", ", ".join(names))
        await retry_until_propagated(self.create_topics)(specs)
        await self.wait_for_topics(names)

    async def _check_input_topics(self) -> None:
        input_topics = self._settings.topic
        for name in input_topics:
            if name in self._names.all_names:
                raise StreamrcfError(f"{name} cannot be an input topic: app {self._settings.app_id} writes to it")
        existing = await self.describe_topics(input_topics)
        for name in input_topics:
            if name not in existing:
                raise StreamrcfError(f"input topic {name} does not exist; create it, or name another with --topic")

    async def _check_acls(self) -> None:
        names = self._names
        required_operations = {
            **{name: {"Read"} for name in self._settings.topic},
            **{name: {"Read", "Write", "DescribeConfigs"} for name in (names.repartition, names.changelog)},
            **{name: {"Write", "DescribeConfigs"} for name in names.outputs},
        }
        missing_acls = [
            f"{' and '.join(sorted(missing_operations))} on topic {name}"
            for name, operations in (await self.fetch_authorized_operations(required_operations)).items()
            if (missing_operations := required_operations[name] - operations)
        ]
        if not await self.is_group_authorized(self._settings.app_id):
            missing_acls.append(f"Read on group {self._settings.app_id}")
        if missing_acls:
            raise StreamrcfError(f"this user lacks ACLs: {'; '.join(missing_acls)}")

    async def _validate_creation(self, specs: list[TopicSpec]) -> None:
        try:
            await self.create_topics(specs, validate_only=True)
        except (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError):
            spec_list = "; ".join(map(str, specs))
            raise StreamrcfError(f"this user may not create topics, so create these for it: {spec_list}") from None
