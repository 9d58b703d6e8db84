"""One partition of the repartition topic while this worker scores it."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from streamrcf.control.mutes import MUTE_LISTING_PARTITION
from streamrcf.kafka.fetch_result import FetchResult, KafkaRecord, UnreadableRecord
from streamrcf.processing.mutes import Mute
from streamrcf.processing.outputs import ProcessorOutput, StateLoss
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.processing.rejections import EncodedRejection
from streamrcf.processing.sourced_points import Source
from streamrcf.time_units import SECOND_MS
from streamrcf.worker.clock import Clock
from streamrcf.worker.offsets.cursor import LogCursor, LogEnd, OffsetGap
from streamrcf.worker.offsets.data_loss import report_lost_records

# The Python objects of a queued record, which outweigh the value of a heartbeat.
_RECORD_OVERHEAD_BYTES = 400
# A crash replays at most about this many points of a partition.
_CHECKPOINT_POINTS = 20_000
_CHECKPOINT_STAGED_BYTES = 4 << 20
# Every manifest holds the buffered points, so a checkpoint waits for this many times more new points.
_POINTS_PER_BUFFERED_POINT = 4
# A partition without points is saved too, so that retention never reaches the offset of its checkpoint.
_IDLE_CHECKPOINT_INTERVAL_S = 3600


class CommitPosition(NamedTuple):
    """What is committed for a partition. The output of every record before `offset` has been sent."""

    offset: int
    log_end: LogEnd
    # The mutes that are active at `offset`, if this is the partition that lists them.
    active_mutes: list[Mute]


class PartitionTask:
    """The processor of the partition `source`, its queue of fetched records, and its read and commit positions."""

    def __init__(self, source: Source, processor: PartitionProcessor, committed: CommitPosition, clock: Clock) -> None:
        log_end = committed.log_end
        self.source = source
        self.processor = processor
        # The output of the records before this offset has been sent, so they are replayed with output suppressed.
        self.published_offset = max(committed.offset, processor.next_offset)
        self.cursor = LogCursor(
            processor.next_offset, log_end._replace(offset=max(log_end.offset, self.published_offset))
        )
        self.last_checkpoint_s = clock.get_monotonic_s()
        self.queued_bytes = 0
        # The rules that this worker has written to the partition, until the processor has them.
        self._requested_rules_json: bytes | None = None
        self._committed_mutes = committed.active_mutes
        self._clock = clock
        self._queue: list[KafkaRecord] = []
        self._end_offset = 0
        self._initial_end_offset = 0

    @property
    def commit_position(self) -> CommitPosition:
        active_mutes = self.processor.active_mutes if self.source.partition == MUTE_LISTING_PARTITION else []
        is_replaying = self.processor.next_offset < self.published_offset
        return CommitPosition(
            self.published_offset, self.cursor.log_end, self._committed_mutes if is_replaying else active_mutes
        )

    @property
    def has_queued_records(self) -> bool:
        return bool(self._queue)

    @property
    def has_read_backlog(self) -> bool:
        """True once the processor has every record that the partition held at `record_initial_end`."""
        return self.processor.next_offset >= self._initial_end_offset

    @property
    def has_unsaved_records(self) -> bool:
        return self.processor.next_offset != self.processor.checkpoint_offset

    @property
    def reached_gap(self) -> OffsetGap | None:
        """The gap in the log, once every record before it has been processed."""
        return None if self._queue else self.cursor.reached_gap

    @property
    def lag_records(self) -> int:
        return max(self._end_offset - self.processor.next_offset, 0)

    @property
    def lag_s(self) -> float:
        """The age of the oldest queued record."""
        if not (self._queue and self._queue[0].timestamp):
            return 0
        return max(self._clock.get_wall_time_ms() - self._queue[0].timestamp, 0) / SECOND_MS

    def record_initial_end(self) -> None:
        """Take the cursor's log end as the end of the backlog."""
        self._initial_end_offset = self.cursor.log_end.offset

    def enqueue_records(self, result: FetchResult) -> None:
        """Append the records of a validated fetch to the queue."""
        self._queue += result.records
        self.queued_bytes += sum(record.serialized_value_size + _RECORD_OVERHEAD_BYTES for record in result.records)
        self._end_offset = result.end_offset or 0
        self.cursor.offset = result.position

    def process_queue(self) -> Iterator[ProcessorOutput | None]:
        """Process the queue as the iterator is consumed. None stands for an output that is suppressed."""
        records = self._queue
        self._queue = []
        self.queued_bytes = 0
        for (is_published, is_unreadable), group in groupby(records, self._classify_record):
            run = list(group)
            if is_unreadable:
                yield from self._skip_unreadable(run)
                continue
            for output in self.processor.process_records([(record.offset, record.value) for record in run]):
                yield None if is_published and not isinstance(output, StateLoss) else output
        self.published_offset = max(self.published_offset, self.processor.next_offset)

    def record_skipped_gap(self, gap: OffsetGap) -> None:
        """Note that reading continues after `gap`. Offsets that are reused after a truncation have no output yet."""
        self.published_offset = gap.resume_offset if gap.is_truncation else max(self.published_offset, gap.end_offset)
        self._initial_end_offset = min(self._initial_end_offset, gap.log_end.offset)

    def has_other_rules(self, rules_json: bytes) -> bool:
        """Return True if the partition needs a further record to end up with the rules `rules_json`."""
        if self._requested_rules_json == self.processor.rules_json:
            self._requested_rules_json = None
        return (self._requested_rules_json or self.processor.rules_json) != rules_json

    def record_rules_request(self, rules_json: bytes) -> None:
        """Note that the partition has a record that changes its rules to `rules_json`."""
        self._requested_rules_json = rules_json

    def is_checkpoint_due(self, interval_s: float) -> bool:
        """Return True if the unsaved changes are large, or older than `interval_s`."""
        processor = self.processor
        age_s = self._clock.get_monotonic_s() - self.last_checkpoint_s
        if not processor.uncheckpointed_count:
            return age_s > _IDLE_CHECKPOINT_INTERVAL_S
        max_points = max(_CHECKPOINT_POINTS, _POINTS_PER_BUFFERED_POINT * processor.manifest_point_count)
        is_large = processor.uncheckpointed_count >= max_points or processor.staged_bytes > _CHECKPOINT_STAGED_BYTES
        return is_large or age_s > interval_s

    def _classify_record(self, record: KafkaRecord) -> tuple[bool, bool]:
        """Return whether the output of `record` is published, and whether the client could not read it."""
        return record.offset < self.published_offset, isinstance(record, UnreadableRecord)

    def _skip_unreadable(self, records: list[KafkaRecord]) -> Iterator[EncodedRejection]:
        """Report `records` as lost. One that was published before is lost too: the state cannot learn it again."""
        for record in records:
            assert isinstance(record, UnreadableRecord)
            offsets = range(record.offset, record.last_offset + 1)
            detail = (
                f"offsets {record.offset} to {record.last_offset} of {record.topic} partition {record.partition} "
                f"cannot be read: {record.detail}"
            )
            yield report_lost_records(self.source, offsets, record.cause, detail)
            self.processor.seek(offsets.stop)
