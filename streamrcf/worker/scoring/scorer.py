"""The work of the `score` agent: from the repartition topic to scores, alerts and rejections."""

from collections.abc import Callable, Collection
from copy import copy

from aiokafka import TopicPartition

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.fetch_result import UNLIMITED_RECORDS, PollResult
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.processing.payloads import RulesChange
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.processing.sourced_points import Source
from streamrcf.state.rocksdb import StateCorruptedError
from streamrcf.state.store import CheckpointMarker, read_latest_marker
from streamrcf.worker.client_protocols import PartitionTruncatedError, WorkerConsumer, WorkerProducer
from streamrcf.worker.clock import Clock
from streamrcf.worker.monitoring import metrics
from streamrcf.worker.offsets.cursor import LogCursor, LogEnd
from streamrcf.worker.offsets.data_loss import log_data_loss, report_gap
from streamrcf.worker.offsets.metadata import OffsetMetadata, decode_offset_metadata, encode_offset_metadata
from streamrcf.worker.offsets.validator import OffsetValidator
from streamrcf.worker.scoring.changelog_reader import ChangelogReader
from streamrcf.worker.scoring.checkpoint import CommitFunction, write_checkpoint
from streamrcf.worker.scoring.output_writer import OutputWriter
from streamrcf.worker.scoring.task import CommitPosition, PartitionTask
from streamrcf.worker.stored_progress import StoredProgress, merge_stored_progress

# After this time, `score_records` starts no further task, so that the poll loop can route and commit.
_TIME_SLICE_S = 0.2
# A series that is not in memory is loaded once for each batch, so lag must result in large batches. Lag grows without
# bound if a full queue holds less time than one pass over all series takes.
_MAX_TASK_QUEUE_BYTES = 6 << 20
# The queues of the default 24 partitions fit. More partitions share it equally.
_MAX_TOTAL_QUEUE_BYTES = 24 * _MAX_TASK_QUEUE_BYTES


class Scorer:
    """Scores the assigned repartition partitions. Each is first restored from its changelog, and then has a task.

    `initial_marker` describes the current repartition topic, and is the state of a partition without a checkpoint.
    """

    def __init__(
        self,
        settings: Settings,
        initial_marker: CheckpointMarker,
        memory_budget: MemoryBudget,
        changelog_reader: ChangelogReader,
        validator: OffsetValidator,
        consumer: WorkerConsumer,
        producer: WorkerProducer,
        output_writer: OutputWriter,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._initial_marker = initial_marker
        self._memory_budget = memory_budget
        self._changelog_reader = changelog_reader
        self._validator = validator
        self._consumer = consumer
        self._producer = producer
        self._output_writer = output_writer
        self._clock = clock
        self._changelog_topic = TopicNames(settings.app_id).changelog
        # In the order in which they are processed next.
        self._tasks: dict[TopicPartition, PartitionTask] = {}
        self._restoring: dict[TopicPartition, CommitPosition] = {}
        # The tasks of the previous assignment. They keep their forests unless another worker has checkpointed since.
        self._suspended_tasks: dict[TopicPartition, PartitionTask] = {}

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    @property
    def is_restoring(self) -> bool:
        return bool(self._restoring)

    @property
    def has_queued_records(self) -> bool:
        return any(task.has_queued_records for task in self._tasks.values())

    @property
    def lag_records(self) -> int:
        return sum(task.lag_records for task in self._tasks.values())

    @property
    def lag_s(self) -> float:
        return max((task.lag_s for task in self._tasks.values()), default=0)

    async def assign_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Begin to restore `partitions`, and close the tasks of all others."""
        self._suspended_tasks |= self._tasks
        self._tasks = {}
        self._restoring = {}
        for partition in self._suspended_tasks.keys() - set(partitions):
            self._suspended_tasks.pop(partition).processor.close()
        commits = await self._consumer.fetch_committed_offsets(partitions)
        for partition in sorted(partitions):
            offset = commits[partition].offset if partition in commits else 0
            metadata = decode_offset_metadata(commits.get(partition))
            self._restoring[partition] = CommitPosition(offset, metadata.log_end or LogEnd(offset), metadata.mutes)

    async def open_restored_tasks(self) -> None:
        """Create the task of each partition whose changelog has been read, and start fetching for it."""
        tasks = {}
        for partition in list(self._restoring):
            changelog = self._get_changelog(partition)
            if not self._changelog_reader.is_caught_up(changelog):
                continue
            try:
                tasks[partition] = self._tasks[partition] = self._open_task(partition)
            except StateCorruptedError as error:
                await self._changelog_reader.rebuild_database(changelog, str(error))
                continue
            del self._restoring[partition]
            await self._changelog_reader.stop_reading(changelog)
        if tasks:
            await self._validator.update_log_ends({partition: task.cursor for partition, task in tasks.items()})
            await self._consumer.seek_and_resume({partition: task.cursor.offset for partition, task in tasks.items()})
            for task in tasks.values():
                task.record_initial_end()

    def get_max_poll_records(self) -> dict[TopicPartition, int]:
        """Return the record limit of each task. It is 0 while the task's queue, or the sum of all queues, is full."""
        has_capacity = sum(task.queued_bytes for task in self._tasks.values()) < _MAX_TOTAL_QUEUE_BYTES
        max_bytes = min(_MAX_TASK_QUEUE_BYTES, _MAX_TOTAL_QUEUE_BYTES // max(len(self._tasks), 1))
        return {
            partition: UNLIMITED_RECORDS if has_capacity and task.queued_bytes < max_bytes else 0
            for partition, task in self._tasks.items()
        }

    def get_stored_progress(self) -> StoredProgress | None:
        """Return how far the inputs were routed, or None until every partition has processed its initial backlog."""
        if self._restoring or not all(task.has_read_backlog for task in self._tasks.values()):
            return None
        return merge_stored_progress([task.processor for task in self._tasks.values()])

    async def score_records(self, poll_result: PollResult) -> None:
        """Queue the records of `poll_result`, process queues for one time slice, and wait until the output is sent."""
        for partition, result in (await self._validator.validate_poll(self._get_cursors(), poll_result)).items():
            self._tasks[partition].enqueue_records(result)
        deadline_s = self._clock.get_monotonic_s() + _TIME_SLICE_S
        for partition in [partition for partition, task in self._tasks.items() if task.has_queued_records]:
            self._tasks[partition] = self._tasks.pop(partition)
            await self._process_queue(partition)
            if self._clock.get_monotonic_s() > deadline_s:
                break
        await self._producer.flush()

    async def skip_gaps(self, commit: CommitFunction) -> None:
        """Report the records that Kafka lost in each partition that has reached them, and continue after them."""
        for partition, task in list(self._tasks.items()):
            if not (gap := task.reached_gap):
                continue
            await self._output_writer.write_output(report_gap(task.source, gap))
            # Until this checkpoint exists, commits keep the old log end, from which a later owner detects the same gap.
            await self._producer.flush()
            task.processor.seek(gap.resume_offset)
            if await self._checkpoint_tasks([partition], commit):
                task.record_skipped_gap(gap)
                await self._validator.skip_gap(partition, task.cursor, gap)
                await commit()

    async def request_rules(self, rules_json: bytes, commit: CommitFunction) -> None:
        """Write `rules_json` to each partition that has other rules. They apply from that record on."""
        partitions = self._find_partitions(lambda task: task.has_other_rules(rules_json))
        # The old rules must be stored first: a replay without a checkpoint would start with the new ones.
        unstored_partitions = [key for key in partitions if not self._tasks[key].processor.has_stored_rules]
        if not partitions or (unstored_partitions and not await self._checkpoint_tasks(unstored_partitions, commit)):
            return
        # The partitions that are being restored most likely have the same old rules, and points are routed to them.
        for partition in [*partitions, *self._restoring]:
            self._output_writer.add_payload(partition.partition, RulesChange(rules_json))
        await self._producer.flush()
        for partition in partitions:
            self._tasks[partition].record_rules_request(rules_json)

    async def checkpoint_next_due_task(self, commit: CommitFunction) -> None:
        """Checkpoint the task that has been due the longest. One at a time, since live points wait meanwhile."""
        interval_s = self._settings.worker.checkpoint_every.total_seconds()
        if due_partitions := self._find_partitions(lambda task: task.is_checkpoint_due(interval_s)):
            oldest = min(due_partitions, key=lambda partition: self._tasks[partition].last_checkpoint_s)
            await self._checkpoint_tasks([oldest], commit)

    async def checkpoint_changed_tasks(self, commit: CommitFunction) -> None:
        """Checkpoint every task that has processed a record since its last checkpoint."""
        if partitions := self._find_partitions(lambda task: task.has_unsaved_records):
            await self._checkpoint_tasks(partitions, commit)

    async def prepare_commit_offsets(self) -> dict[TopicPartition, tuple[int, str]]:
        """Return the published offset of each partition. Call it after the producer is flushed.

        The metadata has the current log end, so that the truncation of records that are not yet read is detected too.
        """
        cursors = self._get_cursors()
        if invalid_partitions := await self._validator.update_log_ends(cursors):
            await self._consumer.seek_and_resume({key: cursors[key].offset for key in invalid_partitions})
        positions = self._restoring | {partition: task.commit_position for partition, task in self._tasks.items()}
        return {
            partition: (offset, encode_offset_metadata(OffsetMetadata(log_end=log_end, mutes=active_mutes)))
            for partition, (offset, log_end, active_mutes) in positions.items()
        }

    async def _process_queue(self, partition: TopicPartition) -> None:
        try:
            for output in self._tasks[partition].process_queue():
                if output is not None:
                    await self._output_writer.write_output(output)
                # The event loop answers health probes during a long batch.
                await self._clock.sleep(0)
        except StateCorruptedError as error:
            await self._restore_again(partition, str(error))

    async def _checkpoint_tasks(self, partitions: Collection[TopicPartition], commit: CommitFunction) -> bool:
        """Return True if the checkpoint was written, and False if `partitions` are being restored again."""
        processors = {self._get_changelog(partition): self._tasks[partition].processor for partition in partitions}
        try:
            with metrics.checkpoint_seconds.time():
                # A checkpoint builds on the earlier ones, so the changelog must still have them.
                await self._changelog_reader.verify_partitions(processors)
                await write_checkpoint(processors, self._producer, commit)
                await self._changelog_reader.verify_partitions(processors)
        except (StateCorruptedError, PartitionTruncatedError) as error:
            reason = f"Kafka truncated {error}" if isinstance(error, PartitionTruncatedError) else str(error)
            for partition in partitions:
                await self._restore_again(partition, reason)
            return False
        metrics.last_checkpoint_time.set_to_current_time()
        for partition in partitions:
            self._tasks[partition].last_checkpoint_s = self._clock.get_monotonic_s()
        return True

    async def _restore_again(self, partition: TopicPartition, reason: str) -> None:
        """Discard the task and the database of `partition`, and restore both from the changelog."""
        task = self._tasks.pop(partition)
        task.processor.close()
        self._restoring[partition] = task.commit_position
        await self._consumer.pause_partitions([partition])
        await self._changelog_reader.rebuild_database(self._get_changelog(partition), reason)

    def _open_task(self, partition: TopicPartition) -> PartitionTask:
        database = self._changelog_reader.get_database(self._get_changelog(partition))
        marker = read_latest_marker(database) or copy(self._initial_marker)
        source = Source(partition.topic, self._initial_marker.repartition_topic_id, partition.partition)
        committed = self._restoring[partition]
        if suspended := self._suspended_tasks.pop(partition, None):
            processor = suspended.processor
            if processor.checkpoint_version == marker.version and processor.database is database:
                processor.abort_uncommitted_checkpoints()
                # The processor can be ahead of the last commit, so only its own log end tells what it has read.
                return PartitionTask(
                    source, processor, committed._replace(log_end=suspended.cursor.log_end), self._clock
                )
            processor.close()
        self._validate_and_update_marker(marker, partition)
        processor = PartitionProcessor(
            self._settings, partition.partition, database, marker, self._memory_budget, partition.topic
        )
        return PartitionTask(source, processor, committed, self._clock)

    def _validate_and_update_marker(self, marker: CheckpointMarker, partition: TopicPartition) -> None:
        """Refuse a changed partition count, and move `marker` to the beginning of a recreated repartition topic."""
        current = self._initial_marker
        if marker.partition_count != current.partition_count:
            raise StreamrcfError(
                f"the state was stored with {marker.partition_count} partitions, and {partition.topic} now has "
                f"{current.partition_count}: series would move to other partitions; use another app id"
            )
        if marker.repartition_topic_id != current.repartition_topic_id:
            lost_records = f"partition {partition.partition} has lost its records from offset {marker.next_offset} on"
            # Their number is unknown, so the loss counts as one record.
            log_data_loss(partition.topic, 1, f"{partition.topic} was recreated, so {lost_records}")
            marker.repartition_topic_id = current.repartition_topic_id
            marker.next_offset = 0

    def _find_partitions(self, predicate: Callable[[PartitionTask], bool]) -> list[TopicPartition]:
        return [partition for partition, task in self._tasks.items() if predicate(task)]

    def _get_cursors(self) -> dict[TopicPartition, LogCursor]:
        return {partition: task.cursor for partition, task in self._tasks.items()}

    def _get_changelog(self, partition: TopicPartition) -> TopicPartition:
        return TopicPartition(self._changelog_topic, partition.partition)
