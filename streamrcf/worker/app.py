"""Connects the Faust app, the Kafka clients, the HTTP endpoints and the worker's stages."""

import asyncio
import gc
import logging
from collections.abc import Mapping
from pathlib import Path

import faust
from aiokafka import TopicPartition

from streamrcf.config.settings import Settings
from streamrcf.detect.precompile import compile_kernels
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.cluster_client import format_partition
from streamrcf.kafka.leader_epochs import LeaderEpochClient
from streamrcf.kafka.producer import BatchProducer
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.worker.clock import SystemClock
from streamrcf.worker.faust_adapter.app import BatchApp
from streamrcf.worker.faust_adapter.consumer import MembershipConsumer, process_poll_results
from streamrcf.worker.faust_adapter.group_consumer import GroupConsumer
from streamrcf.worker.monitoring.http_server import serve_http_endpoints
from streamrcf.worker.monitoring.status import WorkerStatus
from streamrcf.worker.offsets.data_loss import log_data_loss
from streamrcf.worker.runtime.memory_limit import get_memory_budget_bytes
from streamrcf.worker.settings_source import SettingsSource
from streamrcf.worker.topology import KafkaClients, Topology, build_topology

log = logging.getLogger(__name__)

# Faust derives the name of the changelog topic from it, so it must never change.
_TABLE_NAME = "state"
# One poll allocates tens of thousands of objects, almost none in cycles. By default every 700 start a collection.
_GC_ALLOCATION_THRESHOLD = 100_000


async def serve_app(
    settings: Settings,
    settings_source: SettingsSource | None,
    data_directory: Path,
    decoders: Mapping[str, TopicDecoder],
    provisioner: TopicProvisioner,
    stop_event: asyncio.Event,
) -> None:
    """Run the worker on its prepared topics until `stop_event` is set, and then write a checkpoint."""
    names = TopicNames(settings.app_id)
    client = provisioner.cluster_client
    app = BatchApp(settings, data_directory)
    assert isinstance(app.consumer, MembershipConsumer)
    consumer = GroupConsumer(app.consumer, client, settings.app_id)

    def report_output_truncation(partition: TopicPartition, lost_count: int) -> None:
        # The readers of the other topics report their losses themselves.
        if partition.topic in names.outputs:
            log_data_loss(partition.topic, lost_count, f"Kafka lost published records of {format_partition(partition)}")

    producer = BatchProducer(client, strict_topics=[names.changelog], on_truncation=report_output_truncation)
    clients = KafkaClients(consumer, producer, provisioner, LeaderEpochClient(client))
    clock = SystemClock()
    memory_budget = MemoryBudget(get_memory_budget_bytes(settings.worker))
    status = WorkerStatus(memory_budget, clock)
    async with serve_http_endpoints(settings.worker, lambda: status.is_ready() and not consumer.is_stalled):
        changelog = (await provisioner.wait_for_topics(names.all_names))[names.changelog]
        topology = await build_topology(
            settings, decoders, data_directory, clients, memory_budget, status, clock, settings_source
        )
        app.Table(_TABLE_NAME, partitions=changelog.partition_count)
        _declare_agents(app, settings, topology)
        app.finalize()
        await app.start()
        # The consumer thread joins the group meanwhile.
        await asyncio.to_thread(compile_kernels)
        gc.freeze()
        gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
        log.info("Reading %s; alerts go to %s, and pages to %s", ", ".join(settings.topic), names.alerts, names.pages)
        try:
            await topology.run(stop_event)
        finally:
            await consumer.leave_group()


def _declare_agents(app: BatchApp, settings: Settings, topology: Topology) -> None:
    @app.agent(app.topic(*settings.topic, acks=False), name="route")
    async def route_inputs(stream: faust.StreamT) -> None:
        await process_poll_results(stream, topology.router.route_records)

    @app.agent(app.topic(TopicNames(settings.app_id).repartition, acks=False), name="score")
    async def score_points(stream: faust.StreamT) -> None:
        await process_poll_results(stream, topology.scorer.score_records)
