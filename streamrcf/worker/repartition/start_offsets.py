"""Decides at which offset each assigned input partition is read.

The first rule that applies decides:

1. The committed offset.
2. The progress in the stored state, if the group's offset has expired or was deleted.
3. `worker.start`, for the partitions that a topic had when the app first read it.
4. The beginning, for a partition that was added or recreated later: its first records would otherwise be lost.
"""

import logging
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from aiokafka import OffsetAndMetadata, TopicPartition

from streamrcf.kafka.admin.client import TopicInfo
from streamrcf.kafka.leader_epochs import LogEnd
from streamrcf.worker.client_protocols import WorkerConsumer
from streamrcf.worker.offsets.cursor import LogCursor
from streamrcf.worker.offsets.metadata import OffsetMetadata, decode_offset_metadata
from streamrcf.worker.repartition.input_partition import InputPartition, parse_generation
from streamrcf.worker.stored_progress import SourceOffsets, StoredProgress

log = logging.getLogger(__name__)

# This many hexadecimal digits of a topic id are stored in offset metadata and in source generations.
_TOPIC_ID_LENGTH = 16

_Topics = Mapping[str, TopicInfo]


class _StoredGeneration(NamedTuple):
    truncation_count: int
    offsets: SourceOffsets


class StartOffsetResolver:
    """Creates the `InputPartition` of each assigned partition."""

    def __init__(
        self,
        start: Literal["earliest", "latest"] | datetime,
        consumer: WorkerConsumer,
        repartition_topic_id: str,
        changelog_topic: str,
    ) -> None:
        self._start = start
        self._consumer = consumer
        self._repartition_topic_id = repartition_topic_id[:_TOPIC_ID_LENGTH]
        self._changelog_topic = changelog_topic
        # The id under which this process first saw each topic.
        self._first_topic_ids: dict[str, bytes] = {}

    async def resolve_committed(
        self, partitions: Collection[TopicPartition], topics: _Topics
    ) -> list[InputPartition] | None:
        """Return the inputs at their committed offsets, or None unless a worker has committed every one of them."""
        for name, topic in topics.items():
            self._first_topic_ids.setdefault(name, topic.topic_id)
        commits = await self._fetch_valid_commits(partitions, topics)
        inputs = [self._open_at_commit(partition, topics, commit) for partition, commit in sorted(commits.items())]
        has_metadata = all(decode_offset_metadata(commit).topic_id for commit in commits.values())
        return inputs if has_metadata and len(inputs) == len(partitions) else None

    async def resolve_with_progress(
        self, partitions: Collection[TopicPartition], topics: _Topics, progress: StoredProgress
    ) -> list[InputPartition]:
        """Return the input of each of `partitions`, in sorted order, by all four rules."""
        topic_partitions = [
            TopicPartition(name, index)
            for name in {partition.topic for partition in partitions}
            for index in range(topics[name].partition_count)
        ]
        commits = await self._fetch_valid_commits(topic_partitions, topics)
        stored_generations = _find_latest_generations(progress, topics)
        initial_counts = await self._get_initial_partition_counts(topics, commits, progress)
        start_offsets = await self._consumer.fetch_beginning_offsets(set(partitions) - commits.keys())
        start_offsets |= await self._fetch_configured_offsets(
            [
                partition
                for partition in start_offsets.keys() - stored_generations.keys()
                if partition.partition < initial_counts[partition.topic]
            ]
        )
        inputs = []
        for partition in sorted(partitions):
            stored = stored_generations.get(partition)
            if partition in commits:
                input_partition = self._open_at_commit(partition, topics, commits[partition])
            else:
                offset = start_offsets[partition]
                if stored:
                    offset = _get_resume_offset(stored.offsets, offset)
                    log.warning(
                        "%s partition %d has no committed offset; resuming at stored offset %d", *partition, offset
                    )
                input_partition = self._open_at_commit(partition, topics, OffsetAndMetadata(offset, ""))
            input_partition.metadata.initial_partition_count = initial_counts[partition.topic]
            if stored:
                _apply_stored_generation(input_partition, stored)
            inputs.append(input_partition)
        return inputs

    async def _fetch_valid_commits(
        self, partitions: Collection[TopicPartition], topics: _Topics
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the commits, except those from before the input or the repartition topic was recreated."""
        valid_commits = {}
        for partition, commit in (await self._consumer.fetch_committed_offsets(partitions)).items():
            metadata = decode_offset_metadata(commit)
            current_ids = _format_topic_id(topics[partition.topic]), self._repartition_topic_id
            # Kafka's tools commit without metadata.
            if not metadata.topic_id or (metadata.topic_id, metadata.repartition_topic_id) == current_ids:
                valid_commits[partition] = commit
        return valid_commits

    def _open_at_commit(self, partition: TopicPartition, topics: _Topics, commit: OffsetAndMetadata) -> InputPartition:
        committed = decode_offset_metadata(commit)
        metadata = OffsetMetadata(
            topic_id=_format_topic_id(topics[partition.topic]),
            repartition_topic_id=self._repartition_topic_id,
            truncation_count=committed.truncation_count,
            time_position=committed.time_position,
            initial_partition_count=committed.initial_partition_count,
        )
        return InputPartition(partition, LogCursor(commit.offset, committed.log_end or LogEnd(commit.offset)), metadata)

    async def _get_initial_partition_counts(
        self, topics: _Topics, commits: Mapping[TopicPartition, OffsetAndMetadata], progress: StoredProgress
    ) -> dict[str, int]:
        """Return for each topic the number of partitions to which `worker.start` applies."""
        known_topics = set(progress.input_topics)
        if not progress.partition_count and await self._has_checkpoints():
            # A worker that scores no partition cannot tell which topics are new, and must not skip records.
            known_topics = set(topics)
        counts = {}
        for name, topic in topics.items():
            is_new = name not in known_topics and self._first_topic_ids.get(name, topic.topic_id) == topic.topic_id
            counts[name] = topic.partition_count if is_new else 0
        # A router commits before it routes, so the first one to open a topic decides for the others.
        for partition, commit in commits.items():
            if (metadata := decode_offset_metadata(commit)).topic_id:
                counts[partition.topic] = metadata.initial_partition_count
        return counts

    async def _has_checkpoints(self) -> bool:
        end_offsets = await self._consumer.fetch_end_offsets([TopicPartition(self._changelog_topic, 0)])
        return any(end_offsets.values())

    async def _fetch_configured_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Return the offsets that `worker.start` selects, where they differ from the beginning."""
        if self._start == "earliest" or not partitions:
            return {}
        if self._start == "latest":
            return await self._consumer.fetch_end_offsets(partitions)
        return await self._consumer.fetch_offsets_for_time(partitions, self._start)


def _format_topic_id(topic: TopicInfo) -> str:
    return topic.topic_id.hex()[:_TOPIC_ID_LENGTH]


def _find_latest_generations(progress: StoredProgress, topics: _Topics) -> dict[TopicPartition, _StoredGeneration]:
    """Return the stored progress of each partition under its topic's current id, since its last truncation."""
    generations: dict[TopicPartition, _StoredGeneration] = {}
    for source, offsets in progress.offsets_by_source.items():
        topic_id, truncation_count = parse_generation(source.source_generation)
        if source.topic in topics and topic_id == _format_topic_id(topics[source.topic]):
            partition = TopicPartition(source.topic, source.partition)
            generation = _StoredGeneration(truncation_count, offsets)
            generations[partition] = max(generations.get(partition, generation), generation)
    return generations


def _get_resume_offset(stored: SourceOffsets, beginning_offset: int) -> int:
    """Return an offset that skips no record. It is below `beginning_offset` only if retention has left a gap."""
    return min(max(stored.acknowledged_offset, beginning_offset), stored.next_offset)


def _apply_stored_generation(input_partition: InputPartition, stored: _StoredGeneration) -> None:
    """Add what was routed after the last commit, so that the truncation of those offsets is detected too."""
    metadata = input_partition.metadata
    cursor = input_partition.cursor
    metadata.truncation_count = max(metadata.truncation_count, stored.truncation_count)
    if metadata.truncation_count == stored.truncation_count:
        cursor.log_end = cursor.log_end._replace(offset=max(cursor.log_end.offset, stored.offsets.next_offset))
