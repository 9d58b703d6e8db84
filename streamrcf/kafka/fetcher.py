"""Fetches records from the leaders of a set of partitions, within fixed memory limits."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Collection, Coroutine, Mapping
from dataclasses import dataclass

from aiokafka import TopicPartition, errors
from aiokafka.protocol.api import Response
from aiokafka.protocol.fetch import FetchRequest

from streamrcf.kafka.client_errors import NO_ERROR, TransientKafkaError, build_error, check_error_code, is_retriable
from streamrcf.kafka.cluster_client import STALL_THRESHOLD_S, ClusterClient, format_partition, group_by_topic
from streamrcf.kafka.connection_pool import ConnectionRole
from streamrcf.kafka.decompression import Decompressor
from streamrcf.kafka.fetch_buffer import FetchBuffer
from streamrcf.kafka.fetch_result import FetchResult, KafkaRecord, PollResult
from streamrcf.kafka.offsets import READ_COMMITTED

# The memory of the records of one poll, which only its last record may exceed.
MAX_POLL_BYTES = 16 << 20
# Above these totals, no further fetch is sent and no further batch is decompressed.
_MAX_FETCHED_BYTES = 64 << 20
_MAX_DECOMPRESSED_BYTES = 32 << 20
# A broker exceeds these only for the first batch of a response, so that every batch can be read.
_MAX_PARTITION_FETCH_BYTES = 1 << 20
_MAX_RESPONSE_BYTES = 16 << 20
_MIN_RESPONSE_BYTES = 1
# How long a broker may hold a fetch for which it has no records. A fetch omits the partitions that have buffered
# records, and a broker serves one fetch at a time, so a long wait would delay the next fetch of those partitions.
_IDLE_FETCH_WAIT_MS = 500
_PARTIAL_FETCH_WAIT_MS = 50
# The backoff after a failed fetch.
_MIN_LEADER_REFRESH_INTERVAL_S = 0.25


@dataclass(eq=False)
class _PartitionState:
    """The state of a partition since its last seek."""

    buffer: FetchBuffer
    is_paused: bool = False
    end_offset: int | None = None
    fetch_time_ms: int | None = None
    is_out_of_range: bool = False
    # The monotonic time of the first fetch attempt since the last successful one.
    unanswered_since: float | None = None

    @property
    def has_result(self) -> bool:
        return self.is_out_of_range or not self.buffer.is_empty


# The state and the position with which each partition of a fetch was requested.
_FetchPositions = dict[TopicPartition, tuple[_PartitionState, int]]


class PartitionFetcher:
    """Reads committed records. It prefetches in background tasks, with one fetch in flight for each broker."""

    def __init__(self, client: ClusterClient) -> None:
        self._client = client
        self._decompressor = Decompressor()
        # In the order in which the partitions get their share of MAX_POLL_BYTES.
        self._states: dict[TopicPartition, _PartitionState] = {}
        # The fetch for each node id, and under None the search for missing leaders.
        self._tasks: dict[int | None, asyncio.Task[None]] = {}
        self._state_changed = asyncio.Event()
        self._is_interrupted = False
        self._poll_deadline = -math.inf
        self._leader_refresh_time = -math.inf
        self._fatal_error: BaseException | None = None

    @property
    def is_stalled(self) -> bool:
        """True if an existing partition has had no successful fetch for STALL_THRESHOLD_S."""
        return any(self._is_partition_stalled(state) for state in self._states.values())

    def get_position(self, partition: TopicPartition) -> int:
        return self._states[partition].buffer.position

    def seek_and_resume(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Fetch each partition from its offset, starting at the next poll."""
        for partition, offset in offsets.items():
            self._states[partition] = _PartitionState(FetchBuffer(partition, offset, self._decompressor))

    def pause_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Stop fetching `partitions`, and discard their buffered records."""
        for partition in partitions:
            if state := self._states.get(partition):
                self._states[partition] = _PartitionState(state.buffer, is_paused=True)
                state.buffer.clear()

    def reset(self) -> None:
        """Forget all partitions, and cancel the background tasks."""
        self._states.clear()
        for task in self._tasks.values():
            task.cancel()

    def interrupt_wait(self) -> None:
        """Make a running `wait_for_records` return at once."""
        self._is_interrupted = True
        self._state_changed.set()

    async def poll(self, max_records: Mapping[TopicPartition, int], timeout_s: float) -> PollResult:
        """Return a result for each key of `max_records`, waiting at most `timeout_s` for the first record."""
        await self.wait_for_records(max_records, timeout_s)
        return self.take_records(max_records)

    async def wait_for_records(self, max_records: Mapping[TopicPartition, int], timeout_s: float) -> None:
        """Return when a partition with a non-zero `max_records` has a result, or after `timeout_s`."""
        requested_states = [self._states[partition] for partition, limit in max_records.items() if limit]
        if requested_states and not any(state.has_result for state in requested_states):
            self._evict_unrequested_batches()
        self._is_interrupted = False
        self._poll_deadline = time.monotonic() + timeout_s
        try:
            self._start_fetches()
            # Lets the background tasks run even if the caller never has to wait.
            await asyncio.sleep(0)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while not (
                        self._fatal_error or self._is_interrupted or any(state.has_result for state in requested_states)
                    ):
                        self._state_changed.clear()
                        await self._state_changed.wait()
        finally:
            self._poll_deadline = -math.inf
        if self._fatal_error:
            raise self._fatal_error

    def take_records(self, max_records: Mapping[TopicPartition, int]) -> PollResult:
        """Return the buffered records within `max_records` and MAX_POLL_BYTES, and start the next prefetch."""
        records_by_partition = self._take_buffered_records(max_records)
        results = {}
        for partition, limit in max_records.items():
            state = self._states[partition]
            is_out_of_range = state.is_out_of_range and limit > 0
            if is_out_of_range:
                state.is_out_of_range = False
            records = records_by_partition.get(partition, [])
            results[partition] = FetchResult(
                records, state.buffer.position, state.end_offset, state.fetch_time_ms, is_out_of_range
            )
        self._start_fetches(is_prefetch=True)
        return results

    def _take_buffered_records(
        self, max_records: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, list[KafkaRecord]]:
        buffers = {partition: state.buffer for partition, state in self._states.items() if not state.buffer.is_empty}
        decompressed_bytes = sum(buffer.decompressed_bytes for buffer in buffers.values())
        requested_buffers = {partition: buffer for partition, buffer in buffers.items() if max_records.get(partition)}
        is_blocked = not any(buffer.decompressed_bytes for buffer in requested_buffers.values())
        if requested_buffers and is_blocked and decompressed_bytes > _MAX_DECOMPRESSED_BYTES:
            # The caller may be holding the other partitions back until the requested ones advance.
            for buffer in buffers.values():
                buffer.release_decompressed_data()
            decompressed_bytes = 0
        records_by_partition = {}
        remaining_bytes = MAX_POLL_BYTES
        for partition, buffer in requested_buffers.items():
            if remaining_bytes <= 0:
                break
            if decompressed_bytes > _MAX_DECOMPRESSED_BYTES and not buffer.decompressed_bytes:
                continue
            decompressed_bytes -= buffer.decompressed_bytes
            records_by_partition[partition], byte_count = buffer.take_records(max_records[partition], remaining_bytes)
            decompressed_bytes += buffer.decompressed_bytes
            remaining_bytes -= byte_count
            self._states[partition] = self._states.pop(partition)
        return records_by_partition

    def _count_fetched_bytes(self) -> int:
        return sum(state.buffer.fetched_bytes for state in self._states.values())

    def _evict_unrequested_batches(self) -> None:
        """Discard buffered batches until a fetch is allowed. No requested partition has any when this is called."""
        excess_bytes = self._count_fetched_bytes() - _MAX_FETCHED_BYTES
        for state in self._states.values():
            if excess_bytes <= 0:
                return
            excess_bytes -= state.buffer.fetched_bytes
            state.buffer.clear()

    def _start_fetches(self, *, is_prefetch: bool = False) -> None:
        """Send a fetch to each idle broker that leads a partition without a buffered result."""
        now = time.monotonic()
        max_wait_ms = self._compute_max_wait_ms(now, is_prefetch)
        if max_wait_ms is None or self._fatal_error or self._count_fetched_bytes() > _MAX_FETCHED_BYTES:
            return
        positions_by_leader: dict[int | None, _FetchPositions] = {}
        for partition, state in self._states.items():
            leader_id = self._client.get_leader_id(partition)
            if not (state.is_paused or state.has_result or leader_id in self._tasks):
                positions_by_leader.setdefault(leader_id, {})[partition] = (state, state.buffer.position)
                state.unanswered_since = state.unanswered_since or now
        for leader_id, positions in positions_by_leader.items():
            if leader_id is None:
                self._start_task(None, self._find_leaders(positions))
            else:
                self._start_task(leader_id, self._fetch_from_broker(leader_id, positions, max_wait_ms))

    def _compute_max_wait_ms(self, now: float, is_prefetch: bool) -> int | None:
        """Return how long a broker may hold the next fetch, or None if none should be sent.

        With `is_prefetch`, the caller has just taken records and is not waiting, so the fetch must return at once.
        """
        if not any(state.has_result for state in self._states.values()):
            return _IDLE_FETCH_WAIT_MS
        if now < self._poll_deadline:
            return math.ceil(min((self._poll_deadline - now) * 1000, _PARTIAL_FETCH_WAIT_MS))
        return 0 if is_prefetch else None

    def _start_task(self, node_id: int | None, coroutine: Coroutine[object, object, None]) -> None:
        def handle_completion(task: asyncio.Task[None]) -> None:
            del self._tasks[node_id]
            if not task.cancelled():
                self._fatal_error = self._fatal_error or task.exception()
            self._state_changed.set()
            self._start_fetches()

        self._tasks[node_id] = asyncio.create_task(coroutine)
        self._tasks[node_id].add_done_callback(handle_completion)

    async def _find_leaders(self, positions: _FetchPositions) -> None:
        await asyncio.sleep(self._leader_refresh_time + _MIN_LEADER_REFRESH_INTERVAL_S - time.monotonic())
        try:
            missing_partitions = await self._client.refresh_leaders(positions)
        except errors.KafkaError as error:
            if not is_retriable(error):
                raise
            self._handle_fetch_failure(positions, error)
            return
        finally:
            self._leader_refresh_time = time.monotonic()
        for partition, (state, _) in positions.items():
            if partition in missing_partitions:
                # A deleted topic is not an outage.
                state.unanswered_since = None
            elif self._is_partition_stalled(state) and self._client.get_leader_id(partition) is None:
                self._client.log_outage(TransientKafkaError(f"{format_partition(partition)} has no leader"))

    async def _fetch_from_broker(self, node_id: int, positions: _FetchPositions, max_wait_ms: int) -> None:
        entries = [
            (partition, (partition.partition, position, _MAX_PARTITION_FETCH_BYTES))
            for partition, (_, position) in positions.items()
        ]
        # The broker fills its response in request order, so a fixed order would starve the last partitions.
        random.shuffle(entries)
        topics = group_by_topic(entries)
        request = FetchRequest(max_wait_ms, _MIN_RESPONSE_BYTES, _MAX_RESPONSE_BYTES, READ_COMMITTED, topics)
        request_time_ms = _get_wall_clock_ms()
        try:
            response = await self._client.send_request(node_id, request, ConnectionRole.FETCH)
            check_error_code(getattr(response, "error_code", NO_ERROR), f"Fetch from broker {node_id}")
        except errors.KafkaError as error:
            if not is_retriable(error):
                raise
            self._handle_fetch_failure(positions, error)
            return
        # The response may have waited in the socket while the event loop was busy.
        self._store_response(response, positions, min(_get_wall_clock_ms(), request_time_ms + max_wait_ms))

    def _store_response(self, response: Response, positions: _FetchPositions, fetch_time_ms: int) -> None:
        for topic, entries in response.topics:
            for index, error_code, _, last_stable_offset, *other_fields, batches in entries:
                partition = TopicPartition(topic, index)
                state, position = positions[partition]
                if self._states.get(partition) is not state or state.has_result or state.buffer.position != position:
                    continue
                if error_code == NO_ERROR:
                    # Depending on the version, integer fields precede and follow the aborted transactions.
                    aborted_transactions = next((field for field in other_fields if isinstance(field, list)), [])
                    state.buffer.load_batches(batches or b"", aborted_transactions, last_stable_offset)
                    if batches and state.buffer.is_empty:
                        # A broker always returns the first batch whole, so its length field is corrupt.
                        cause = f"the batch at offset {position} of {format_partition(partition)} is incomplete"
                        self._handle_fetch_failure({partition: (state, position)}, TransientKafkaError(cause))
                        continue
                    state.end_offset = last_stable_offset
                    state.fetch_time_ms = fetch_time_ms
                elif error_code == errors.OffsetOutOfRangeError.errno:
                    state.is_out_of_range = True
                elif error_code == errors.TopicAuthorizationFailedError.errno:
                    raise errors.TopicAuthorizationFailedError(topic)
                else:
                    # Even a non-retriable error is retried and logged, so that one partition cannot stop the others.
                    error = build_error(error_code, format_partition(partition))
                    self._handle_fetch_failure({partition: (state, position)}, error)
                    continue
                state.unanswered_since = None

    def _handle_fetch_failure(self, positions: _FetchPositions, error: errors.KafkaError) -> None:
        for partition, (state, _) in positions.items():
            self._client.invalidate_leader(partition)
            if self._is_partition_stalled(state):
                self._client.log_outage(error)

    @staticmethod
    def _is_partition_stalled(state: _PartitionState) -> bool:
        return state.unanswered_since is not None and time.monotonic() - state.unanswered_since > STALL_THRESHOLD_S


def _get_wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000
