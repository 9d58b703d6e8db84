"""Routes requests to brokers, retries them, and abandons brokers that have stopped responding."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Self, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from tenacity import AsyncRetrying, retry_if_exception, wait_exponential

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.client_errors import (
    TransientKafkaError,
    check_error_code,
    describe_error,
    is_retriable,
    translate_kafka_errors,
)
from streamrcf.kafka.client_options import build_connection_options
from streamrcf.kafka.connection_pool import ConnectionPool, ConnectionRole
from streamrcf.kafka.metadata import BrokerAddress, ClusterSnapshot, TopicMetadataRequest, parse_metadata_response
from streamrcf.log_throttling import LogThrottle

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# Kafka's own default. A frozen broker is abandoned sooner, when the cluster removes it from its metadata.
REQUEST_TIMEOUT_S = 30
# An operation that takes longer makes the worker not ready. A leader election takes less.
STALL_THRESHOLD_S = 5
# While a request is unanswered, the other brokers are asked this often whether its broker is still in the cluster.
_LIVENESS_CHECK_INTERVAL_S = 1
# A request that any broker can answer goes to a further broker after this delay.
_HEDGE_DELAY_S = 1
# Any broker answers such a request from memory, so a longer wait would not help.
_ANY_BROKER_TIMEOUT_S = 12
# Limits the time to report an outage of a large cluster.
_MAX_HEDGED_BROKERS = 3
_RETRY_BACKOFF = wait_exponential(multiplier=0.05, max=1)
_GROUP_COORDINATOR_TYPE = 0


class ClusterClient:
    """The connections of one event loop, with the cached brokers, partition leaders and group coordinators.

    Entering it as a context manager raises StreamrcfError if the cluster is unreachable. Its methods raise KafkaError.
    """

    def __init__(self, settings: Settings) -> None:
        self.brokers: dict[int, BrokerAddress] = {}
        self._pool = ConnectionPool(build_connection_options(settings))
        self._bootstrap_addresses = [BrokerAddress(host, port) for host, port, _ in collect_hosts(settings.brokers)]
        # Successive metadata comes from one broker, so that it does not go back in time.
        self._preferred_address: BrokerAddress | None = None
        self._leader_ids: dict[TopicPartition, int] = {}
        self._coordinator_ids: dict[str, int] = {}
        self._operation_start_times: list[float] = []
        self._log_throttle = LogThrottle()

    async def __aenter__(self) -> Self:
        try:
            with translate_kafka_errors():
                await self.fetch_metadata(TopicMetadataRequest())
            await self._check_advertised_listeners()
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    @property
    def is_stalled(self) -> bool:
        """True if a `call_with_retry` has been running for over STALL_THRESHOLD_S."""
        now = time.monotonic()
        return any(now - start_time > STALL_THRESHOLD_S for start_time in self._operation_start_times)

    async def call_with_retry(self, operation: Callable[[], Awaitable[_Result]]) -> _Result:
        """Return the result of `operation`, repeating it after each retriable error without a time limit."""
        start_time = time.monotonic()

        async def attempt_operation() -> _Result:
            try:
                return await operation()
            except errors.KafkaError as error:
                self._leader_ids.clear()
                self._coordinator_ids.clear()
                self._preferred_address = None
                if time.monotonic() - start_time > STALL_THRESHOLD_S:
                    self.log_outage(error)
                raise

        self._operation_start_times.append(start_time)
        try:
            return await AsyncRetrying(retry=retry_if_exception(is_retriable), wait=_RETRY_BACKOFF)(attempt_operation)
        finally:
            self._operation_start_times.remove(start_time)

    def log_outage(self, error: BaseException) -> None:
        """Warn, at a limited rate, that requests are being retried because of `error`."""
        if self._log_throttle.should_log():
            log.warning("Waiting for Kafka: %s", describe_error(error))

    async def send_request(
        self,
        node_id: int,
        request: Request,
        role: ConnectionRole = ConnectionRole.DEFAULT,
        expected_delay_s: float = 0,
    ) -> Response:
        """Return the response of broker `node_id`, which may hold `request` for `expected_delay_s` on purpose."""
        if node_id not in self.brokers:
            await self.fetch_metadata(TopicMetadataRequest())
        if (address := self.brokers.get(node_id)) is None:
            raise TransientKafkaError(f"broker {node_id} is not in the cluster's metadata")
        response = asyncio.create_task(self._pool.send_request(address, role, request))
        tasks: list[asyncio.Task[object]] = [response]
        try:
            await asyncio.wait(tasks, timeout=_LIVENESS_CHECK_INTERVAL_S)
            if not response.done():
                tasks.append(asyncio.create_task(self._wait_for_broker_removal(node_id, address, expected_delay_s)))
                timeout_s = REQUEST_TIMEOUT_S + expected_delay_s
                await asyncio.wait(tasks, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            if response.done():
                return response.result()
        finally:
            _cancel_tasks(tasks)
        self._pool.close_connection(address, role)
        raise TransientKafkaError(f"broker {node_id} at {address} did not respond to {type(request).__name__}")

    async def send_to_any_broker(self, request: Request) -> Response:
        """Return the first response of any broker to `request`."""
        preferred = [self._preferred_address] if self._preferred_address else []
        return await self._send_hedged([*preferred, *self._sample_brokers(), *self._bootstrap_addresses], request)

    async def send_to_coordinator(self, group_id: str, request: Request) -> Response:
        if group_id not in self._coordinator_ids:
            self._coordinator_ids[group_id] = await self.find_coordinator(group_id)
        return await self.send_request(self._coordinator_ids[group_id], request)

    async def find_coordinator(self, group_id: str) -> int:
        """Return the node id of the broker that coordinates `group_id`."""
        response = await self.send_to_any_broker(FindCoordinatorRequest(group_id, _GROUP_COORDINATOR_TYPE))
        check_error_code(response.error_code, f"group {group_id}")
        return int(response.coordinator_id)

    async def fetch_metadata(self, request: TopicMetadataRequest) -> ClusterSnapshot:
        """Return the response to `request`, and update `brokers`. The caller checks each topic's error code."""
        snapshot = parse_metadata_response(await self.send_to_any_broker(request))
        if not snapshot.brokers:
            raise TransientKafkaError("the Metadata response lists no broker")
        self.brokers = snapshot.brokers
        return snapshot

    def get_leader_id(self, partition: TopicPartition) -> int | None:
        """Return the cached leader of `partition`, or None if `refresh_leaders` is needed."""
        return self._leader_ids.get(partition)

    def invalidate_leader(self, partition: TopicPartition) -> None:
        """Forget the leader of `partition`, and ask another broker next, since this one's metadata may be stale."""
        self._leader_ids.pop(partition, None)
        self._preferred_address = None

    async def refresh_leaders(self, partitions: Collection[TopicPartition]) -> set[TopicPartition]:
        """Cache the leaders of the topics of `partitions`, and return those of `partitions` that do not exist."""
        snapshot = await self.fetch_metadata(TopicMetadataRequest({partition.topic for partition in partitions}))
        partition_counts = {}
        for topic in snapshot.topics:
            if topic.error_code == errors.UnknownTopicOrPartitionError.errno:
                partition_counts[topic.name] = 0
                continue
            try:
                check_error_code(topic.error_code, f"topic {topic.name}")
            except errors.KafkaError as error:
                if is_retriable(error):
                    continue
                raise
            partition_counts[topic.name] = topic.partition_count
            for index, leader_id in topic.leader_by_partition.items():
                self._leader_ids[TopicPartition(topic.name, index)] = leader_id
        return {
            partition
            for partition in partitions
            if partition.topic in partition_counts and partition.partition >= partition_counts[partition.topic]
        }

    async def group_by_leader(self, partitions: Collection[TopicPartition]) -> dict[int, list[TopicPartition]]:
        """Return `partitions` by the node id of their leader. Raise a retriable error if one has no leader."""
        has_unknown_leader = any(partition not in self._leader_ids for partition in partitions)
        if has_unknown_leader and (missing_partitions := await self.refresh_leaders(partitions)):
            raise errors.UnknownTopicOrPartitionError(f"{format_partition(min(missing_partitions))} does not exist")
        partitions_by_leader: dict[int, list[TopicPartition]] = {}
        for partition in partitions:
            if partition not in self._leader_ids:
                raise TransientKafkaError(f"{format_partition(partition)} has no leader")
            partitions_by_leader.setdefault(self._leader_ids[partition], []).append(partition)
        return partitions_by_leader

    async def _check_advertised_listeners(self) -> None:
        """Raise StreamrcfError unless an advertised address works. Under Docker they are often wrong."""
        try:
            await self._send_hedged(self._sample_brokers(), TopicMetadataRequest())
        except errors.KafkaError as error:
            raise StreamrcfError(
                f"the cluster responds, but its advertised.listeners do not work from here: {describe_error(error)}"
            ) from None

    def _sample_brokers(self) -> list[BrokerAddress]:
        return random.sample(list(self.brokers.values()), min(_MAX_HEDGED_BROKERS, len(self.brokers)))

    async def _send_hedged(self, addresses: Iterable[BrokerAddress], request: Request) -> Response:
        """Return the first response. The next address is tried after each failure and each _HEDGE_DELAY_S."""
        untried_addresses = list(dict.fromkeys(addresses))
        attempts: dict[asyncio.Task[Response], BrokerAddress] = {}
        failures: list[errors.KafkaError] = []
        try:
            while untried_addresses or attempts:
                if untried_addresses:
                    address = untried_addresses.pop(0)
                    attempts[asyncio.create_task(self._send_with_timeout(address, request))] = address
                delay_s = _HEDGE_DELAY_S if untried_addresses else None
                finished, _ = await asyncio.wait(attempts, timeout=delay_s, return_when=asyncio.FIRST_COMPLETED)
                for attempt in finished:
                    address = attempts.pop(attempt)
                    try:
                        response = attempt.result()
                    except errors.KafkaError as error:
                        failures.append(error)
                    else:
                        self._preferred_address = address
                        return response
            raise failures[0]
        finally:
            _cancel_tasks(attempts)

    async def _send_with_timeout(self, address: BrokerAddress, request: Request) -> Response:
        try:
            async with asyncio.timeout(_ANY_BROKER_TIMEOUT_S):
                return await self._pool.send_request(address, ConnectionRole.METADATA, request)
        except TimeoutError:
            self._pool.close_connection(address, ConnectionRole.METADATA)
            raise TransientKafkaError(f"no response from {address} in {_ANY_BROKER_TIMEOUT_S} s") from None

    async def _wait_for_broker_removal(self, node_id: int, address: BrokerAddress, expected_delay_s: float) -> None:
        """Return when the cluster no longer lists broker `node_id` at `address`."""
        warning = asyncio.get_running_loop().call_later(
            STALL_THRESHOLD_S + expected_delay_s,
            self.log_outage,
            TransientKafkaError(f"broker {node_id} at {address} has not responded for {STALL_THRESHOLD_S} s"),
        )
        try:
            while True:
                with contextlib.suppress(errors.KafkaError):
                    if (await self.fetch_metadata(TopicMetadataRequest())).brokers.get(node_id) != address:
                        return
                await asyncio.sleep(_LIVENESS_CHECK_INTERVAL_S)
        finally:
            warning.cancel()


def format_partition(partition: TopicPartition) -> str:
    return f"topic {partition.topic} partition {partition.partition}"


def group_by_topic(entries: Iterable[tuple[TopicPartition, _Result]]) -> list[tuple[str, list[_Result]]]:
    """Return (partition, entry) pairs in the shape of a request's `topics` field."""
    entries_by_topic: dict[str, list[_Result]] = {}
    for partition, entry in entries:
        entries_by_topic.setdefault(partition.topic, []).append(entry)
    return list(entries_by_topic.items())


def _cancel_tasks(tasks: Iterable[asyncio.Task[object]]) -> None:
    for task in tasks:
        # asyncio logs the exception of a finished task unless it is retrieved.
        task.add_done_callback(lambda finished: finished.cancelled() or finished.exception())
        task.cancel()
