"""Detects records that Kafka lost, in the input topics, the repartition topic and the changelog alike.

Retention shows as OFFSET_OUT_OF_RANGE. Truncation shows that way only until the log has grown back, so it is detected
as in KIP-320: a log loses records only when its leader changes, and the new leader reports where the previous leader's
epoch ends.
"""

from collections.abc import Collection, Mapping
from typing import Protocol

from aiokafka import TopicPartition

from streamrcf.kafka.fetch_result import FetchResult, PollResult
from streamrcf.kafka.leader_epochs import UNKNOWN_LEADER_EPOCH, LogEnd
from streamrcf.rejection_causes import RejectionCause
from streamrcf.worker.client_protocols import WorkerConsumer
from streamrcf.worker.offsets.cursor import LogCursor, OffsetGap

Cursors = Mapping[TopicPartition, LogCursor]


class LeaderEpochSource(Protocol):
    """Queries partition leaders. A result omits each partition whose leader is unavailable."""

    async def fetch_log_ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, LogEnd]:
        """Return the high watermark and the current leader epoch of each partition."""

    async def fetch_epoch_end_offsets(self, epochs: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Return the offset after the last record of each epoch, or -1 if the leader does not know the epoch."""


class OffsetValidator:
    """Checks cursors and fetched records against the current state of the log."""

    def __init__(self, consumer: WorkerConsumer, epoch_source: LeaderEpochSource) -> None:
        self._consumer = consumer
        self._epoch_source = epoch_source

    async def validate_poll(
        self, cursors: Cursors, poll_result: PollResult, *, should_check_idle: bool = False
    ) -> PollResult:
        """Return `poll_result` without the records that may not directly follow their partition's cursor.

        The consumer fetches those offsets again. A partition that has lost records gets a `gap` in its cursor, and
        yields no record from the start of the gap until `skip_gap` is called. Partitions without new records are
        checked only if `should_check_idle`: a log that has grown back to exactly its old end looks idle.
        """
        checked_cursors = {
            partition: cursors[partition]
            for partition, result in poll_result.items()
            if should_check_idle or result.is_out_of_range or result.position != cursors[partition].offset
        }
        if not checked_cursors:
            return poll_result
        log_ends, invalid_partitions = await self._fetch_and_apply_log_ends(checked_cursors)
        validated = dict(poll_result)
        seek_offsets = {}
        for partition, cursor in checked_cursors.items():
            result = poll_result[partition]
            if result.is_out_of_range and partition in log_ends:
                await self._handle_offset_out_of_range(partition, cursor, log_ends[partition])
            if result.is_out_of_range or partition in invalid_partitions:
                stop_offset = cursor.offset
            elif cursor.gap and result.position > cursor.gap.start_offset:
                stop_offset = max(cursor.gap.start_offset, cursor.offset)
            else:
                continue
            validated[partition] = _cut_fetch_result(result, stop_offset)
            seek_offsets[partition] = stop_offset
        if seek_offsets:
            await self._consumer.seek_and_resume(seek_offsets)
        return validated

    async def update_log_ends(self, cursors: Cursors) -> set[TopicPartition]:
        """Update `log_end` or set `gap` in each cursor, without seeking.

        Return the partitions whose prefetched records are invalid: their leader has changed or is unavailable.
        """
        _, invalid_partitions = await self._fetch_and_apply_log_ends(cursors)
        return invalid_partitions

    async def skip_gap(self, partition: TopicPartition, cursor: LogCursor, gap: OffsetGap) -> None:
        """Move `cursor` and the consumer to the resume offset of `gap`. The caller has reported the loss."""
        cursor.offset = gap.resume_offset
        cursor.log_end = gap.log_end
        cursor.gap = None
        await self._consumer.seek_and_resume({partition: cursor.offset})

    async def _fetch_and_apply_log_ends(
        self, cursors: Cursors
    ) -> tuple[dict[TopicPartition, LogEnd], set[TopicPartition]]:
        """Do the work of `update_log_ends`, and also return the log ends that the leaders reported."""
        log_ends = await self._epoch_source.fetch_log_ends(cursors)
        previous_epochs = {
            partition: cursor.log_end.leader_epoch
            for partition, cursor in cursors.items()
            if partition in log_ends and _has_new_leader(cursor, log_ends[partition])
        }
        epoch_end_offsets = await self._epoch_source.fetch_epoch_end_offsets(previous_epochs)
        for partition in previous_epochs:
            if partition in epoch_end_offsets:
                # The new leader may have lost more than the previous one, so a pending gap is determined again.
                cursors[partition].gap = None
            else:
                del log_ends[partition]
        for partition, log_end in log_ends.items():
            _apply_log_end(cursors[partition], log_end, epoch_end_offsets.get(partition, -1))
        return log_ends, previous_epochs.keys() | (cursors.keys() - log_ends.keys())

    async def _handle_offset_out_of_range(self, partition: TopicPartition, cursor: LogCursor, log_end: LogEnd) -> None:
        """Set the gap that explains the error, if the offset of `cursor` is still outside the log."""
        start_offset = (await self._consumer.fetch_beginning_offsets([partition]))[partition]
        if cursor.offset < start_offset:
            cause = RejectionCause.LOST_TO_RETENTION
            cursor.gap = OffsetGap(cause, cursor.offset, start_offset, start_offset, cursor.log_end)
        elif cursor.offset > log_end.offset and not cursor.reached_gap:
            cursor.gap = _build_truncation_gap(cursor, log_end.offset, log_end)


def _has_new_leader(cursor: LogCursor, log_end: LogEnd) -> bool:
    """Return True if `log_end` is from a later epoch than the one that `cursor` was last checked against."""
    checked_epoch = (cursor.gap or cursor).log_end.leader_epoch
    return cursor.log_end.leader_epoch != UNKNOWN_LEADER_EPOCH and checked_epoch < log_end.leader_epoch


def _apply_log_end(cursor: LogCursor, log_end: LogEnd, epoch_end_offset: int) -> None:
    """Store `log_end` in `cursor`, or set a gap. `epoch_end_offset` is negative unless the leader has changed."""
    # A lower epoch is the reply of a former leader that has not yet learned of its replacement.
    if cursor.gap or log_end.leader_epoch < cursor.log_end.leader_epoch:
        return
    # The high watermark of a new leader can lag behind its log, so the end of the epoch takes precedence.
    intact_end_offset = epoch_end_offset if epoch_end_offset >= 0 else log_end.offset
    if intact_end_offset < cursor.log_end.offset:
        cursor.gap = _build_truncation_gap(cursor, intact_end_offset, log_end)
    else:
        cursor.log_end = log_end


def _build_truncation_gap(cursor: LogCursor, truncation_offset: int, log_end: LogEnd) -> OffsetGap:
    end_offset = max(cursor.log_end.offset, cursor.offset)
    return OffsetGap(RejectionCause.LOST_TO_TRUNCATION, truncation_offset, end_offset, truncation_offset, log_end)


def _cut_fetch_result(result: FetchResult, stop_offset: int) -> FetchResult:
    """Return `result` as if the fetch had ended before `stop_offset`, with the partition not caught up."""
    records = [record for record in result.records if record.offset < stop_offset]
    return result._replace(records=records, position=stop_offset, end_offset=None, is_out_of_range=False)
