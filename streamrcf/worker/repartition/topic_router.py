"""Routes this worker's partitions of one input topic."""

import logging
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from aiokafka import TopicPartition

from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.kafka.fetch_result import KafkaRecord, PollResult
from streamrcf.processing.member_routing import MemberRouter
from streamrcf.processing.repartition_record import RepartitionRecord, RoutedRejection, SourceStatus
from streamrcf.processing.sourced_points import POSITION_BITS
from streamrcf.processing.watermarks import downsample_timestamps
from streamrcf.worker.clock import Clock
from streamrcf.worker.monitoring import metrics
from streamrcf.worker.offsets.cursor import OffsetGap
from streamrcf.worker.offsets.data_loss import report_gap
from streamrcf.worker.offsets.metadata import OffsetMetadata, TimePosition
from streamrcf.worker.repartition.alignment import PartitionAligner, sample_time_position
from streamrcf.worker.repartition.batch import RepartitionBatch, get_rejection_partition
from streamrcf.worker.repartition.input_partition import InputPartition
from streamrcf.worker.repartition.writer import RepartitionWriter

log = logging.getLogger(__name__)

# The limits of one poll, for the whole topic. Partitions drift at most three polls apart, which the reorder buffer
# must hold.
_MAX_POLL_POINTS = 12_000
_MAX_POLL_BYTES = 4 << 20
# Below this, a topic with many partitions would spend its time on the fixed cost of each poll.
_MIN_PARTITION_POLL_POINTS = 100
# An encoded rejection takes up to about 5 KB, however few bytes caused it, so a batch with more is decoded in parts.
_MAX_BATCH_REJECTIONS = 10_000
# A heartbeat is a record to every repartition partition. It releases buffered points and advances silence detection.
_HEARTBEAT_INTERVAL_S = 1
_IDLE_HEARTBEAT_INTERVAL_S = 5
# Another worker's partition counts as lagging unless it was caught up this recently.
_PEER_CAUGHT_UP_MAX_AGE_MS = 5000
# Live records accumulate this long, which saves most of the fixed cost of a poll.
_LINGER_S = 0.05
# At low throughput that cost is nearly all there is, and scoring adds no delay, so the linger grows in steps.
_MAX_LINGER_S = 0.2
_LINGER_STEP_S = 0.025
_LOW_THROUGHPUT_RECORDS = 200
# While this worker waits for a lagging peer, it checks the peer's commits this often.
_PEER_POLL_INTERVAL_S = 0.025


class TopicRouter:
    """Decodes the records of `inputs` and writes their points, rejections and heartbeats to `writer`."""

    def __init__(
        self,
        inputs: Sequence[InputPartition],
        partition_count: int,
        decoder: TopicDecoder,
        member_router: MemberRouter,
        writer: RepartitionWriter,
        clock: Clock,
    ) -> None:
        self.inputs = inputs
        self.topic = inputs[0].partition.topic
        self._partition_count = partition_count
        self._decoder = decoder
        self._member_router = member_router
        self._writer = writer
        self._clock = clock
        local_partitions = {input_partition.partition for input_partition in inputs}
        all_partitions = {TopicPartition(self.topic, index) for index in range(partition_count)}
        # The last committed metadata of the partitions that other workers route.
        self.peer_metadata = {partition: OffsetMetadata() for partition in all_partitions - local_partitions}
        self._aligner = PartitionAligner()
        # The event times that the topic has passed, and whether it had a record, since the last heartbeat.
        self._watermarks_ms: list[int] = []
        self._is_active = False
        self._last_record_s = -math.inf
        self._last_heartbeat_s = -math.inf
        self._linger_s = 0.0
        self._paused_until_s = -math.inf

    @property
    def is_lagging(self) -> bool:
        return not all(input_partition.is_caught_up for input_partition in self.inputs)

    def get_max_poll_records(self) -> dict[TopicPartition, int]:
        """Return the record limit of each partition. It is 0 while the topic is paused or the partition leads."""
        if self._clock.get_monotonic_s() < self._paused_until_s:
            return {input_partition.partition: 0 for input_partition in self.inputs}
        leading = self._find_leading_partitions() if self.is_lagging else set()
        return {
            input_partition.partition: 0
            if input_partition.partition.partition in leading
            else input_partition.max_poll_records
            for input_partition in self.inputs
        }

    def get_poll_timeout_s(self) -> float:
        """Return the time after which `get_max_poll_records` may change without a new record."""
        remaining_pause_s = self._paused_until_s - self._clock.get_monotonic_s()
        if remaining_pause_s > 0:
            return remaining_pause_s
        return _PEER_POLL_INTERVAL_S if self.peer_metadata and self.is_lagging else math.inf

    def pause_polling(self, duration_s: float) -> None:
        """Poll no record of this topic for `duration_s`."""
        self._paused_until_s = self._clock.get_monotonic_s() + duration_s

    async def route_records(self, poll_result: PollResult) -> None:
        """Write the records that `poll_result` has for `inputs`, and a heartbeat if one is due.

        The records are decoded in batches of bounded size. After RegistryUnavailableError, each cursor is at its first
        record that was not written.
        """
        wall_time_ms = self._clock.get_wall_time_ms()
        results = [poll_result[input_partition.partition] for input_partition in self.inputs]
        records = [record for result in results for record in result.records]
        source_indices = np.repeat(np.arange(len(results), dtype=np.int32), [len(result.records) for result in results])
        record_count = len(records)
        batch = None
        max_batch_records = record_count
        while records:
            decoded = self._decoder.decode_prefix(records[:max_batch_records])
            count = decoded.record_count
            batch = RepartitionBatch(
                records[:count], source_indices[:count], decoded, self._member_router, wall_time_ms
            )
            if batch.rejection_count > _MAX_BATCH_REJECTIONS and count > 1:
                max_batch_records = max(count * _MAX_BATCH_REJECTIONS // batch.rejection_count, 1)
                continue
            self._report_decoding(decoded)
            self._advance_inputs(batch, poll_result)
            records = records[count:]
            source_indices = source_indices[count:]
            if records:
                progress_record = self._build_progress_record(wall_time_ms, is_complete=False)
                await self._writer.write_records(batch.build_records(progress_record, self._writer.partition_count))
        for input_partition, result in zip(self.inputs, results, strict=True):
            caught_up_time_ms = result.fetch_time_ms if result.is_caught_up else None
            input_partition.advance_position(result.position, result.end_offset, caught_up_time_ms)
        await self._write_last_batch(batch, wall_time_ms)
        if record_count and not self.is_lagging:
            self._start_linger(record_count)

    async def write_gap_rejection(self, input_partition: InputPartition, gap: OffsetGap) -> None:
        """Report `gap`. The rejection passes through the repartition topic like any other."""
        source = input_partition.source
        # It follows every record of the gap, and precedes the record after the gap.
        sequence_number = (gap.end_offset << POSITION_BITS) - 1
        rejection = RoutedRejection(self.inputs.index(input_partition), sequence_number, report_gap(source, gap))
        progress_record = self._build_progress_record(self._clock.get_wall_time_ms(), is_complete=False)
        partition = get_rejection_partition(source, self._writer.partition_count)
        await self._writer.write_records({partition: msgspec.structs.replace(progress_record, rejections=[rejection])})

    def _report_decoding(self, decoded: DecodedBatch) -> None:
        while diagnostic := self._decoder.pop_diagnostic():
            log.warning("%s", diagnostic)
        metrics.records_read.inc(decoded.record_count)
        metrics.points_skipped.inc(decoded.skipped_count)

    def _advance_inputs(self, batch: RepartitionBatch, poll_result: PollResult) -> None:
        """Advance the cursors past `batch`, and update the fetch limits, time positions and watermarks from it."""
        self._is_active = True
        self._last_record_s = self._clock.get_monotonic_s()
        self._watermarks_ms = downsample_timestamps(self._watermarks_ms) if self.is_lagging else self._watermarks_ms
        self._watermarks_ms += batch.compute_watermarks_ms()
        all_indices = np.arange(len(self.inputs) + 1)
        record_bounds = pairwise(batch.record_source_indices.searchsorted(all_indices).tolist())
        row_bounds = pairwise(batch.sourced_points.source_indices.searchsorted(all_indices).tolist())
        for input_partition, record_range, row_range in zip(self.inputs, record_bounds, row_bounds, strict=True):
            if not (records := batch.records[slice(*record_range)]):
                continue
            rows = slice(*row_range)
            input_partition.advance_position(records[-1].offset + 1, input_partition.end_offset, None)
            sample_record = records[len(records) // 2]
            self._update_fetch_limits(input_partition, sample_record, (rows.stop - rows.start) / len(records))
            # A record of the legacy format, or an unreadable one, has no timestamp.
            record_time_ms = sample_record.timestamp or 0
            if poll_result[input_partition.partition].is_caught_up or self._partition_count == 1:
                time_position = TimePosition(record_time_ms)
            else:
                time_ms = batch.sourced_points.points.time_ms[rows]
                time_position = sample_time_position(record_time_ms, batch.series_hashes[rows], time_ms)
            input_partition.record_time_position(time_position)

    def _update_fetch_limits(
        self, input_partition: InputPartition, sample_record: KafkaRecord, points_per_record: float
    ) -> None:
        input_partition.is_keyed = self._partition_count == 1 or sample_record.key is not None
        max_points = max(_MAX_POLL_POINTS // self._partition_count, _MIN_PARTITION_POLL_POINTS)
        limit_by_points = max_points / max(points_per_record, 1)
        limit_by_bytes = _MAX_POLL_BYTES / len(self.inputs) / max(sample_record.serialized_value_size, 1)
        input_partition.max_poll_records = max(int(min(limit_by_points, limit_by_bytes)), 1)

    async def _write_last_batch(self, batch: RepartitionBatch | None, wall_time_ms: int) -> None:
        """Write `batch` with the progress of the whole poll. A due heartbeat also goes to the other partitions."""
        is_heartbeat_due = self._is_heartbeat_due()
        if batch is None and not is_heartbeat_due:
            return
        progress_record = self._build_progress_record(wall_time_ms, is_complete=True)
        records: Mapping[int, RepartitionRecord] = {}
        if is_heartbeat_due:
            progress_record.watermarks_ms = downsample_timestamps(self._watermarks_ms)
            progress_record.is_active = self._is_active
            records = dict.fromkeys(range(self._writer.partition_count), progress_record)
            self._watermarks_ms = []
            self._is_active = False
            self._last_heartbeat_s = self._clock.get_monotonic_s()
        if batch is not None:
            records = {**records, **batch.build_records(progress_record, self._writer.partition_count)}
        await self._writer.write_records(records)

    def _is_heartbeat_due(self) -> bool:
        now_s = self._clock.get_monotonic_s()
        # The points of another worker may be buffered until this worker reports its progress.
        is_idle = not self.peer_metadata and now_s - self._last_record_s >= _IDLE_HEARTBEAT_INTERVAL_S
        return now_s - self._last_heartbeat_s >= (_IDLE_HEARTBEAT_INTERVAL_S if is_idle else _HEARTBEAT_INTERVAL_S)

    def _build_progress_record(self, wall_time_ms: int, *, is_complete: bool) -> RepartitionRecord:
        """Return a record without points. Unless `is_complete`, it reports no source as caught up."""
        statuses = []
        for input_partition in self.inputs:
            caught_up_time_ms = input_partition.metadata.caught_up_time_ms if is_complete else None
            statuses.append(
                SourceStatus(
                    input_partition.partition.partition,
                    input_partition.source.source_generation,
                    input_partition.is_keyed,
                    None if caught_up_time_ms is None else max(wall_time_ms - caught_up_time_ms, 0),
                    input_partition.acknowledged_offset,
                )
            )
        return RepartitionRecord(self._writer.router_id, wall_time_ms, self.topic, self._partition_count, statuses)

    def _start_linger(self, record_count: int) -> None:
        is_low_throughput = record_count < _LOW_THROUGHPUT_RECORDS
        self._linger_s = min(self._linger_s + _LINGER_STEP_S, _MAX_LINGER_S) if is_low_throughput else _LINGER_S
        self.pause_polling(self._linger_s)

    def _find_leading_partitions(self) -> set[int]:
        min_caught_up_time_ms = self._clock.get_wall_time_ms() - _PEER_CAUGHT_UP_MAX_AGE_MS
        previous_positions = {}
        positions = {}
        for input_partition in self.inputs:
            if not input_partition.is_caught_up:
                previous_positions[input_partition.partition.partition] = input_partition.previous_time_position
                positions[input_partition.partition.partition] = input_partition.metadata.time_position
        for peer, metadata in self.peer_metadata.items():
            if (metadata.caught_up_time_ms or 0) < min_caught_up_time_ms:
                positions[peer.partition] = metadata.time_position
        return self._aligner.find_leading_partitions(previous_positions, positions, self._clock.get_monotonic_s())
