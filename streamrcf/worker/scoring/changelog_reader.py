"""Keeps the RocksDB copies of changelog partitions current: a standby's always, the others until they are restored."""

import asyncio
import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from aiokafka import TopicPartition

from streamrcf.kafka.fetch_result import UNLIMITED_RECORDS, FetchResult, PollResult, UnreadableRecord
from streamrcf.kafka.leader_epochs import UNKNOWN_LEADER_EPOCH, LogEnd
from streamrcf.state.rocksdb import RocksDBPartition, StateCorruptedError
from streamrcf.state.store import apply_changelog_records
from streamrcf.worker.client_protocols import WorkerConsumer
from streamrcf.worker.clock import Clock
from streamrcf.worker.offsets.cursor import LogCursor
from streamrcf.worker.offsets.data_loss import log_data_loss
from streamrcf.worker.offsets.validator import OffsetValidator

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# Only in RocksDB: the leader epoch under which the changelog position was last known to be valid.
_LEADER_EPOCH_KEY = b"\x00leader_epoch"
# After a RocksDB call that took longer, the event loop gets this long to accept and answer the waiting probes.
_PROBE_TIME_S = 0.05


class ChangelogReader:
    """Owns the RocksDB database of each assigned changelog partition, in `directory`."""

    def __init__(self, directory: Path, consumer: WorkerConsumer, validator: OffsetValidator, clock: Clock) -> None:
        self._directory = directory
        self._consumer = consumer
        self._validator = validator
        self._clock = clock
        self._databases: dict[TopicPartition, RocksDBPartition] = {}
        self._cursors: dict[TopicPartition, LogCursor] = {}
        # The partitions that are being read, each with its end offset at the time that reading began.
        self._restore_end_offsets: dict[TopicPartition, int] = {}
        self._caught_up_partitions: set[TopicPartition] = set()

    def get_database(self, partition: TopicPartition) -> RocksDBPartition:
        """Return the database of an assigned `partition`."""
        return self._databases[partition]

    def get_max_poll_records(self) -> dict[TopicPartition, int]:
        """Return the record limit of each partition that is being read."""
        return dict.fromkeys(self._restore_end_offsets, UNLIMITED_RECORDS)

    def is_caught_up(self, partition: TopicPartition) -> bool:
        """Return True if the database has every record that `partition` had when it was assigned."""
        return partition in self._caught_up_partitions

    async def assign_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Start reading `partitions`, and close the databases of all others."""
        self._cursors = {}
        self._restore_end_offsets = {}
        self._caught_up_partitions = set()
        for partition in self._databases.keys() - set(partitions):
            await self._run_blocking(self._databases.pop(partition).close)
        for partition in set(partitions) - self._databases.keys():
            self._databases[partition] = RocksDBPartition(self._directory / f"state-{partition.partition}.db")
        await self._start_reading(partitions)

    async def close(self) -> None:
        """Flush and close every database."""
        while self._databases:
            await self._run_blocking(self._databases.popitem()[1].close)

    async def stop_reading(self, partition: TopicPartition) -> None:
        """Hand `partition` to its task, which writes its own checkpoints to the database."""
        del self._restore_end_offsets[partition]
        await self._consumer.pause_partitions([partition])

    async def rebuild_database(self, partition: TopicPartition, reason: str) -> None:
        """Delete the database of `partition`, and read the changelog from its beginning."""
        await self._delete_database(partition, reason)
        await self._start_reading([partition])

    async def apply_poll(self, poll_result: PollResult) -> None:
        """Write the changelog records of `poll_result` to the databases."""
        results = {key: poll_result[key] for key in self._restore_end_offsets if key in poll_result}
        for partition, result in (await self._validator.validate_poll(self._cursors, results)).items():
            try:
                await self._apply_fetch(partition, result)
            except StateCorruptedError as error:
                await self.rebuild_database(partition, str(error))

    async def verify_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Raise StateCorruptedError if the changelog has lost records of `partitions`, which this worker writes."""
        await self._validator.update_log_ends({partition: self._cursors[partition] for partition in partitions})
        for partition in partitions:
            self._check_and_store_epoch(partition)

    async def _apply_fetch(self, partition: TopicPartition, result: FetchResult) -> None:
        cursor = self._cursors[partition]
        if cursor.gap or result.records:
            self._check_and_store_epoch(partition)
        if result.records:
            entries = []
            for record in result.records:
                if isinstance(record, UnreadableRecord):
                    _report_unreadable(record)
                elif record.key is not None:
                    entries.append((record.offset, record.key, record.value))
            database = self._databases[partition]
            await self._run_blocking(lambda: apply_changelog_records(database, entries, result.position))
        cursor.offset = result.position
        # A newly elected leader can report too low an end offset, so a fetch must confirm it.
        if result.position >= self._restore_end_offsets[partition] and result.is_caught_up:
            self._caught_up_partitions.add(partition)

    def _check_and_store_epoch(self, partition: TopicPartition) -> None:
        cursor = self._cursors[partition]
        if gap := cursor.gap:
            raise StateCorruptedError(
                f"{partition.topic} partition {partition.partition} no longer has offsets {gap.start_offset} to "
                f"{gap.end_offset - 1}"
            )
        self._databases[partition].write_batch([(_LEADER_EPOCH_KEY, b"%d" % cursor.log_end.leader_epoch)])

    async def _start_reading(self, partitions: Collection[TopicPartition]) -> None:
        positions = {partition: await self._open_database(partition) for partition in partitions}
        beginning_offsets = await self._consumer.fetch_beginning_offsets(partitions)
        end_offsets = await self._consumer.fetch_end_offsets(partitions)
        cursors = {
            partition: LogCursor(max(position.offset, beginning_offsets[partition]), position)
            for partition, position in positions.items()
        }
        await self._validator.update_log_ends(cursors)
        await self._consumer.seek_and_resume({partition: cursor.offset for partition, cursor in cursors.items()})
        self._cursors |= cursors
        self._restore_end_offsets |= end_offsets

    async def _open_database(self, partition: TopicPartition) -> LogEnd:
        """Return the end of the changelog as the database knows it. A corrupted database is deleted first."""
        database = self._databases[partition]
        try:
            return await self._run_blocking(lambda: _read_position(database))
        except StateCorruptedError as error:
            await self._delete_database(partition, str(error))
            return await self._run_blocking(lambda: _read_position(database))

    async def _delete_database(self, partition: TopicPartition, reason: str) -> None:
        log.warning("Rebuilding the local copy of partition %d from the changelog: %s", partition.partition, reason)
        self._caught_up_partitions.discard(partition)
        await self._run_blocking(self._databases[partition].delete_database)

    async def _run_blocking(self, operation: Callable[[], _Result]) -> _Result:
        """Run a RocksDB operation that may wait for the disk, so that /healthz keeps answering.

        rocksdict holds the GIL while it opens a database, so a thread is not enough: each slow call ends with a pause.
        """
        start_s = self._clock.get_monotonic_s()
        result = await asyncio.to_thread(operation)
        if self._clock.get_monotonic_s() - start_s > _PROBE_TIME_S:
            await self._clock.sleep(_PROBE_TIME_S)
        return result


def _read_position(database: RocksDBPartition) -> LogEnd:
    return LogEnd(database.changelog_position, int(database.get(_LEADER_EPOCH_KEY) or UNKNOWN_LEADER_EPOCH))


def _report_unreadable(record: UnreadableRecord) -> None:
    detail = (
        f"offsets {record.offset} to {record.last_offset} of {record.topic} partition {record.partition} cannot be "
        f"read, so stored history may be missing: {record.detail}"
    )
    log_data_loss(record.topic, record.last_offset - record.offset + 1, detail)
