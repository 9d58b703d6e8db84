"""Connects the stages of the worker. A further stage is constructed here and called from `PollLoop.run_iteration`."""

import asyncio
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.kafka.admin.client import TopicInfo
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.member_routing import MemberRouter
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.state.store import CheckpointMarker
from streamrcf.worker.client_protocols import WorkerConsumer, WorkerProducer
from streamrcf.worker.clock import Clock
from streamrcf.worker.monitoring.status import WorkerStatus
from streamrcf.worker.offsets.validator import LeaderEpochSource, OffsetValidator
from streamrcf.worker.poll_loop import PollLoop
from streamrcf.worker.repartition.router import Router
from streamrcf.worker.repartition.start_offsets import StartOffsetResolver
from streamrcf.worker.repartition.writer import RepartitionWriter
from streamrcf.worker.rules_watcher import RulesWatcher
from streamrcf.worker.scoring.changelog_reader import ChangelogReader
from streamrcf.worker.scoring.output_writer import OutputWriter, compute_max_timestamp_age_ms
from streamrcf.worker.scoring.scorer import Scorer
from streamrcf.worker.settings_source import SettingsSource


class TopicMetadataSource(Protocol):
    """The methods of the admin client that the stages use."""

    async def describe_topics(self, names: Collection[str], /) -> dict[str, TopicInfo]:
        """Return the id and partition count of each existing topic."""

    async def fetch_topic_configs(self, names: Collection[str], /) -> dict[str, dict[str, str]]:
        """Return the settings of each topic, if the broker reports them."""


class KafkaClients(NamedTuple):
    """Every connection of the stages to Kafka."""

    consumer: WorkerConsumer
    producer: WorkerProducer
    admin: TopicMetadataSource
    epoch_source: LeaderEpochSource


class Topology(NamedTuple):
    """The stages of one worker. The agents call `router.route_records` and `scorer.score_records`."""

    router: Router
    scorer: Scorer
    changelog_reader: ChangelogReader
    poll_loop: PollLoop

    async def run(self, stop_event: asyncio.Event) -> None:
        """Run the poll loop until `stop_event` is set, and then close the databases."""
        try:
            await self.poll_loop.run(stop_event)
        finally:
            await self.changelog_reader.close()


async def build_topology(
    settings: Settings,
    decoders: Mapping[str, TopicDecoder],
    data_directory: Path,
    clients: KafkaClients,
    memory_budget: MemoryBudget,
    status: WorkerStatus,
    clock: Clock,
    settings_source: SettingsSource | None = None,
) -> Topology:
    """Return the stages for the app's topics, which must exist. `decoders` has the decoder of each input topic.

    The rules follow the changes of `settings_source`.
    """
    consumer, producer, admin, epoch_source = clients
    names = TopicNames(settings.app_id)
    topics = await admin.describe_topics(names.all_names)
    repartition_topic = topics[names.repartition]
    marker = CheckpointMarker(repartition_topic.topic_id.hex(), repartition_topic.partition_count)
    validator = OffsetValidator(consumer, epoch_source)

    resolver = StartOffsetResolver(settings.worker.start, consumer, marker.repartition_topic_id, names.changelog)
    repartition_writer = RepartitionWriter(producer, names.repartition, marker.partition_count)
    member_router = MemberRouter(DerivePlan(settings), marker.partition_count)
    router = Router(
        decoders, member_router, admin.describe_topics, resolver, validator, consumer, repartition_writer, clock
    )

    # A database is the copy of one changelog topic, and is invalid for a recreated topic of the same name.
    database_directory = data_directory / topics[names.changelog].topic_id.hex()
    changelog_reader = ChangelogReader(database_directory, consumer, validator, clock)
    scores_config = (await admin.fetch_topic_configs([names.scores])).get(names.scores, {})
    partition_counts = {name: topics[name].partition_count for name in names.outputs}
    output_writer = OutputWriter(
        settings, producer, partition_counts, compute_max_timestamp_age_ms(scores_config), clock
    )
    scorer = Scorer(
        settings, marker, memory_budget, changelog_reader, validator, consumer, producer, output_writer, clock
    )

    rules_watcher = RulesWatcher(settings, settings_source, member_router, clock)
    poll_loop = PollLoop(names, consumer, producer, router, scorer, changelog_reader, rules_watcher, status, clock)
    return Topology(router, scorer, changelog_reader, poll_loop)
