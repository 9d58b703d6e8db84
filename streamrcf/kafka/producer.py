"""An idempotent producer that writes whole batches."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from aiokafka import TopicPartition, errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from streamrcf.errors import StreamrcfError
from streamrcf.kafka.client_errors import (
    NO_ERROR,
    TransientKafkaError,
    build_error,
    check_error_code,
    describe_error,
    is_retriable,
)
from streamrcf.kafka.cluster_client import ClusterClient, format_partition, group_by_topic
from streamrcf.kafka.decompression import Codec
from streamrcf.kafka.record_batch import CURRENT_MAGIC, write_producer_state

log = logging.getLogger(__name__)

# Key, value and timestamp in milliseconds. A record without a timestamp gets the current time.
ProducerRecord = tuple[bytes | None, bytes | None, int | None]

# Sequence numbers are non-negative 32-bit integers, and wrap to 0.
SEQUENCE_MODULUS = 1 << 31
# Below the 1 MB that brokers allow by default.
DEFAULT_MAX_BATCH_BYTES = 900_000
# Well below the 100 MB that brokers allow for a request by default.
_MAX_IN_FLIGHT_BYTES = 32 << 20
# With many partitions, the batches that are not yet full add up.
_MAX_BUFFERED_BYTES = 16 << 20
_ACKS_FROM_ALL_REPLICAS = -1
# How long a leader waits for its replicas. It is below the client's own request timeout.
_REPLICATION_TIMEOUT_MS = 20_000
# A broker that has just started may not know a topic yet, so a topic counts as deleted only after this time.
_MISSING_TOPIC_TIMEOUT_S = 15
_UNSET = -1
# The broker no longer has this producer's previous batch.
_SEQUENCE_ERROR_CODES = (errors.OutOfOrderSequenceNumber.errno, errors.UnknownProducerId.errno)


class PartitionTruncatedError(Exception):
    """Kafka lost acknowledged records of `partitions`, so the producer discarded the records that depend on them."""

    def __init__(self, partitions: Collection[TopicPartition]) -> None:
        super().__init__(", ".join(map(format_partition, sorted(partitions))))
        self.partitions = partitions


@dataclass
class _OpenBatch:
    builder: DefaultRecordBatchBuilder
    record_count: int = 0


@dataclass
class _EncodedBatch:
    data: bytearray
    record_count: int


@dataclass
class _SequenceState:
    """The identity under which one partition is written."""

    producer_id: int
    producer_epoch: int
    next_sequence: int = 0
    has_written: bool = False


class BatchProducer:
    """Buffers records, and sends nothing before `flush`.

    If Kafka loses acknowledged records of a partition, the producer logs that and continues. It calls
    `on_truncation` with the partition and the number of offsets that the log has gone back. In `strict_topics`, later
    records depend on earlier ones, so it discards the partition's buffered records and raises PartitionTruncatedError.
    """

    def __init__(
        self,
        client: ClusterClient,
        *,
        max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES,
        strict_topics: Collection[str] = (),
        on_truncation: Callable[[TopicPartition, int], None] = lambda *_: None,
    ) -> None:
        self._client = client
        self._max_batch_bytes = max_batch_bytes
        self._strict_topics = strict_topics
        self._on_truncation = on_truncation
        # Unlike the sequence states, these outlive a change of the producer id.
        self._acknowledged_end_offsets: dict[TopicPartition, int] = {}
        self._open_batches: defaultdict[TopicPartition, deque[_OpenBatch]] = defaultdict(deque)
        # At most one batch for each partition, so that none can overtake a batch that is retried.
        self._in_flight_batches: dict[TopicPartition, _EncodedBatch] = {}
        self._sequence_states: dict[TopicPartition, _SequenceState] = {}
        self._producer_identity: tuple[int, int] | None = None
        self._last_offsets: dict[TopicPartition, int] = {}
        self._truncated_partitions: set[TopicPartition] = set()
        self._topic_missing_since: float | None = None

    @property
    def has_full_batch(self) -> bool:
        """True if a partition has more than one batch buffered, or all together have _MAX_BUFFERED_BYTES."""
        buffered = [batches for batches in self._open_batches.values() if batches]
        if any(len(batches) > 1 for batches in buffered):
            return True
        return sum(batch.builder.size() for (batch,) in buffered) >= _MAX_BUFFERED_BYTES

    def add_records(
        self, partition: TopicPartition, records: Iterable[ProducerRecord], headers: Sequence[tuple[str, bytes]] = ()
    ) -> None:
        """Buffer `records` for `partition`, each with the same `headers`."""
        batches = self._open_batches[partition]
        header_list = list(headers)
        batch = batches[-1] if batches else None
        for key, value, timestamp in records:
            while batch is None or batch.builder.append(batch.record_count, timestamp, key, value, header_list) is None:
                batch = self._create_batch()
                batches.append(batch)
            batch.record_count += 1

    async def flush(self) -> dict[TopicPartition, int]:
        """Wait until Kafka has every buffered record, and return the offset of the last one in each partition.

        An unavailable broker is retried without a time limit. After StreamrcfError, nothing more may be sent.
        """
        self._last_offsets = {}
        self._truncated_partitions = set()
        while self._encode_next_batches():
            try:
                await self._client.call_with_retry(self._send_in_flight_batches)
            except errors.KafkaError as error:
                topics = ", ".join(sorted({partition.topic for partition in self._in_flight_batches}))
                raise StreamrcfError(f"cannot write to {topics}: {describe_error(error)}; nothing is lost") from None
        if self._truncated_partitions:
            raise PartitionTruncatedError(self._truncated_partitions)
        return self._last_offsets

    def _create_batch(self) -> _OpenBatch:
        # aiokafka's lz4 runs at level 9, which takes four times as long as zstd.
        builder = DefaultRecordBatchBuilder(
            CURRENT_MAGIC,
            Codec.ZSTD,
            is_transactional=False,
            producer_id=_UNSET,
            producer_epoch=_UNSET,
            base_sequence=_UNSET,
            batch_size=self._max_batch_bytes,
        )
        return _OpenBatch(builder)

    def _encode_next_batches(self) -> bool:
        """Move the oldest batch of each partition in flight, and return True if any batch is in flight."""
        byte_count = 0
        for partition, batches in self._open_batches.items():
            if batches and partition not in self._in_flight_batches and byte_count < _MAX_IN_FLIGHT_BYTES:
                batch = batches.popleft()
                self._in_flight_batches[partition] = _EncodedBatch(batch.builder.build(), batch.record_count)
                byte_count += len(self._in_flight_batches[partition].data)
        return bool(self._in_flight_batches)

    async def _send_in_flight_batches(self) -> None:
        """Send each in-flight batch once. Those that are not acknowledged stay in flight, and an error is raised."""
        for partition in self._in_flight_batches:
            if partition not in self._sequence_states:
                self._producer_identity = self._producer_identity or await self._request_producer_id()
                self._sequence_states[partition] = _SequenceState(*self._producer_identity)
        partitions_by_leader = await self._find_leaders()
        outcomes = await asyncio.gather(
            *(self._send_to_broker(leader_id, partitions) for leader_id, partitions in partitions_by_leader.items()),
            return_exceptions=True,
        )
        if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise min(failures, key=is_retriable)
        if self._in_flight_batches:
            partition = min(self._in_flight_batches)
            raise TransientKafkaError(f"the Produce response has no result for {format_partition(partition)}")

    async def _request_producer_id(self) -> tuple[int, int]:
        request = InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=0)
        response = await self._client.send_to_any_broker(request)
        check_error_code(response.error_code, "InitProducerId")
        return response.producer_id, response.producer_epoch

    async def _find_leaders(self) -> dict[int, list[TopicPartition]]:
        try:
            partitions_by_leader = await self._client.group_by_leader(list(self._in_flight_batches))
        except errors.UnknownTopicOrPartitionError:
            self._topic_missing_since = self._topic_missing_since or time.monotonic()
            if time.monotonic() - self._topic_missing_since > _MISSING_TOPIC_TIMEOUT_S:
                await self._raise_for_missing_partition()
            raise
        self._topic_missing_since = None
        return partitions_by_leader

    async def _raise_for_missing_partition(self) -> None:
        """Raise StreamrcfError for the first in-flight partition that does not exist. The other topics are sound."""
        for partition in sorted(self._in_flight_batches):
            try:
                await self._client.group_by_leader([partition])
            except errors.UnknownTopicOrPartitionError as error:
                raise StreamrcfError(
                    f"cannot write to {partition.topic}: {error.args[0]}, so restart the worker to create it; "
                    "nothing is lost"
                ) from None

    async def _send_to_broker(self, node_id: int, partitions: list[TopicPartition]) -> None:
        entries = []
        for partition in partitions:
            state = self._sequence_states[partition]
            batch = self._in_flight_batches[partition]
            write_producer_state(batch.data, state.producer_id, state.producer_epoch, state.next_sequence)
            entries.append((partition, (partition.partition, bytes(batch.data))))
        request = ProduceRequest(None, _ACKS_FROM_ALL_REPLICAS, _REPLICATION_TIMEOUT_MS, group_by_topic(entries))
        failures = []
        for topic, results in (await self._client.send_request(node_id, request)).topics:
            for index, error_code, base_offset, *_ in results:
                partition = TopicPartition(topic, index)
                has_written = self._sequence_states[partition].has_written
                if error_code == NO_ERROR:
                    self._acknowledge_batch(partition, base_offset)
                elif error_code in _SEQUENCE_ERROR_CODES and has_written:
                    # Sequence numbers restart only under a new producer id.
                    del self._sequence_states[partition]
                    self._producer_identity = None
                    if error_code == errors.OutOfOrderSequenceNumber.errno or topic in self._strict_topics:
                        self._handle_truncation(partition)
                    failures.append(TransientKafkaError(f"{format_partition(partition)} needs a new producer id"))
                else:
                    failures.append(build_error(error_code, format_partition(partition)))
        if failures:
            raise min(failures, key=is_retriable)

    def _acknowledge_batch(self, partition: TopicPartition, base_offset: int) -> None:
        record_count = self._in_flight_batches.pop(partition).record_count
        state = self._sequence_states[partition]
        if (lost_count := self._acknowledged_end_offsets.get(partition, 0) - base_offset) > 0:
            self._on_truncation(partition, lost_count)
            self._handle_truncation(partition)
        state.has_written = True
        self._acknowledged_end_offsets[partition] = base_offset + record_count
        state.next_sequence = (state.next_sequence + record_count) % SEQUENCE_MODULUS
        self._last_offsets[partition] = base_offset + record_count - 1

    def _handle_truncation(self, partition: TopicPartition) -> None:
        log.error("Kafka lost acknowledged records of %s: it was truncated or recreated", format_partition(partition))
        if partition.topic in self._strict_topics:
            self._truncated_partitions.add(partition)
            self._acknowledged_end_offsets.pop(partition, None)
            self._in_flight_batches.pop(partition, None)
            self._open_batches[partition].clear()
