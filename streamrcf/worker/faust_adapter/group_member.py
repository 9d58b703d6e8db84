"""Membership of the consumer group: aiokafka's group coordinator, running on streamrcf's own connections."""

import asyncio
import contextlib
from collections.abc import Iterable

from aiokafka import ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.cluster import ClusterMetadata
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import SubscriptionState
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.group import JoinGroupRequest, SyncGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from faust.types.assignor import PartitionAssignorT

from streamrcf.config.settings import Settings
from streamrcf.kafka.client_errors import NO_ERROR, build_error, is_retriable
from streamrcf.kafka.cluster_client import ClusterClient

# The time that members get to write their checkpoints and rejoin.
_REBALANCE_TIMEOUT_S = 60
# The group notices a deleted topic or an added partition within this time.
_METADATA_REFRESH_INTERVAL_S = 3
# A member learns of a rebalance from its next heartbeat.
_MAX_HEARTBEAT_INTERVAL_S = 1
_MIN_HEARTBEATS_PER_SESSION = 4


class CoordinatorTransport:
    """The part of AIOKafkaClient's interface that GroupCoordinator calls, implemented on a ClusterClient.

    AIOKafkaClient would request topic auto-creation, and wait for a frozen broker for longer than a rebalance takes.
    """

    def __init__(self, client: ClusterClient) -> None:
        self.cluster = ClusterMetadata()
        self._client = client
        self._topics: list[str] = []

    def set_topics(self, topics: Iterable[str]) -> None:
        self._topics = sorted(topics)

    async def force_metadata_update(self) -> None:
        """Update `cluster` for the subscribed topics, waiting for as long as Kafka is unavailable."""
        request = MetadataRequest(self._topics, allow_auto_topic_creation=False)
        self.cluster.update_metadata(
            await self._client.call_with_retry(lambda: self._client.send_to_any_broker(request))
        )

    # GroupCoordinator calls this before it assigns partitions.
    _maybe_wait_metadata = force_metadata_update

    async def coordinator_lookup(self, _coordinator_type: int, group_id: str) -> int:
        return await self._client.call_with_retry(lambda: self._client.find_coordinator(group_id))

    async def ready(self, _node_id: int, *, group: int) -> bool:
        """Return True, since `send` connects on demand."""
        return True

    async def send(self, node_id: int, request: Request, *, group: int) -> Response:
        """Return the coordinator's response. After an exception, GroupCoordinator finds the coordinator and retries."""
        waits_for_members = isinstance(request, JoinGroupRequest | SyncGroupRequest)
        expected_delay_s = _REBALANCE_TIMEOUT_S if waits_for_members else 0
        response = await self._client.send_request(node_id, request, expected_delay_s=expected_delay_s)
        # GroupCoordinator would treat some retriable codes as fatal, such as COORDINATOR_LOAD_IN_PROGRESS.
        if response.error_code != NO_ERROR and is_retriable(error := build_error(response.error_code, "coordinator")):
            raise error
        return response


class GroupMember:
    """Takes the place of the AIOKafkaConsumer in Faust's consumer thread. It sends heartbeats, and never fetches."""

    def __init__(self, settings: Settings, assignor: PartitionAssignorT) -> None:
        self._client = ClusterClient(settings)
        self._coordinator_transport = CoordinatorTransport(self._client)
        self._subscription = SubscriptionState()
        session_timeout_s = settings.worker.session_timeout.total_seconds()
        heartbeat_interval_s = min(session_timeout_s / _MIN_HEARTBEATS_PER_SESSION, _MAX_HEARTBEAT_INTERVAL_S)
        # Faust's rebalance listener reads the generation through this attribute name.
        self._coordinator = GroupCoordinator(
            self._coordinator_transport,
            self._subscription,
            group_id=settings.app_id,
            assignors=[assignor],
            enable_auto_commit=False,
            session_timeout_ms=int(session_timeout_s * 1000),
            heartbeat_interval_ms=int(heartbeat_interval_s * 1000),
            rebalance_timeout_ms=_REBALANCE_TIMEOUT_S * 1000,
        )

    @property
    def generation(self) -> int:
        """The current generation, or -1 while this worker is not a member. Any thread may read it."""
        return int(self._coordinator.generation)

    @property
    def member_id(self) -> str:
        return str(self._coordinator.member_id)

    async def start(self) -> None:
        self._metadata_task = asyncio.create_task(self._refresh_metadata_periodically())

    async def stop(self) -> None:
        self._metadata_task.cancel()
        await self._coordinator.close()
        self._client.close()

    def subscribe(self, topics: Iterable[str], listener: ConsumerRebalanceListener) -> None:
        self._subscription.subscribe(topics=set(topics), listener=listener)
        self._coordinator_transport.set_topics(topics)

    def assignment(self) -> set[TopicPartition]:
        return set(self._subscription.assigned_partitions())

    async def check_health(self) -> None:
        """Raise any fatal error of the background tasks, and record that the worker is still polling.

        Faust does neither, so a failed member would stay idle forever.
        """
        self._coordinator.check_errors()
        if self._metadata_task.done():
            self._metadata_task.result()
        with self._subscription.fetch_context():
            pass

    async def request_rejoin(self, generation: int) -> None:
        """Start a rebalance, unless one has already replaced `generation`."""
        if self.generation == generation and not self._subscription.reassignment_in_progress:
            self._coordinator.request_rejoin()

    async def leave_group(self) -> None:
        with contextlib.suppress(errors.KafkaError):
            await self._coordinator.maybe_leave_group()

    async def _refresh_metadata_periodically(self) -> None:
        while True:
            await asyncio.sleep(_METADATA_REFRESH_INTERVAL_S)
            await self._coordinator_transport.force_metadata_update()
