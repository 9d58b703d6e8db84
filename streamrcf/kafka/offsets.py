"""Reading and committing offsets. Each function retries retriable errors until its caller's timeout."""

import logging
from collections.abc import Collection, Mapping
from typing import TypeVar

import msgspec
from aiokafka import OffsetAndMetadata, TopicPartition, errors
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.offset import OffsetRequest

from streamrcf.errors import check_format_version
from streamrcf.kafka.client_errors import TransientKafkaError, check_error_code
from streamrcf.kafka.cluster_client import ClusterClient, format_partition, group_by_topic

log = logging.getLogger(__name__)

READ_COMMITTED = 1
CONSUMER_REPLICA_ID = -1
# Special timestamps of the ListOffsets request.
_LATEST_TIMESTAMP = -1
_EARLIEST_TIMESTAMP = -2
_NO_OFFSET = -1

_Metadata = TypeVar("_Metadata", bound=msgspec.Struct)


class _VersionHeader(msgspec.Struct):
    version: int = 1


def decode_offset_metadata(text: str, metadata_type: type[_Metadata], max_version: int) -> _Metadata | None:
    """Return the JSON metadata of a committed offset, or None if `text` is empty or another program wrote it.

    Raise StreamrcfError if its `version` field is above `max_version`.
    """
    if not text:
        return None
    try:
        version = msgspec.json.decode(text, type=_VersionHeader).version
        check_format_version("the metadata of the committed offsets", version, max_version)
        return msgspec.json.decode(text, type=metadata_type)
    except msgspec.DecodeError as error:
        log.warning("Ignoring the metadata of a committed offset, which another program wrote: %s", error)
        return None


async def fetch_beginning_offsets(
    client: ClusterClient, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, int]:
    """Return the log start offset of each partition."""
    return await _list_offsets(client, partitions, _EARLIEST_TIMESTAMP)


async def fetch_end_offsets(client: ClusterClient, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
    """Return the last stable offset of each partition."""
    return await _list_offsets(client, partitions, _LATEST_TIMESTAMP)


async def fetch_offsets_for_time(
    client: ClusterClient, partitions: Collection[TopicPartition], time_ms: int
) -> dict[TopicPartition, int]:
    """Return the first offset at or after `time_ms` in each partition, or its end offset if there is none."""
    # The end offsets are read first, so that a record that arrives between the two requests is not skipped.
    end_offsets = await fetch_end_offsets(client, partitions)
    return end_offsets | await _list_offsets(client, partitions, max(time_ms, 0))


async def fetch_committed_offsets(
    client: ClusterClient, group_id: str, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Return the offsets of `group_id`. A partition is absent only if the coordinator has no offset for it."""
    request = OffsetFetchRequest(group_id, group_by_topic((partition, partition.partition) for partition in partitions))

    async def request_offsets() -> dict[TopicPartition, OffsetAndMetadata]:
        response = await client.send_to_coordinator(group_id, request)
        # From version 2, a coordinator that is still loading reports that here, with an empty list of topics.
        check_error_code(getattr(response, "error_code", 0), f"group {group_id}")
        committed = {}
        unanswered = set(partitions)
        for topic, entries in response.topics:
            for index, offset, metadata, error_code in entries:
                partition = TopicPartition(topic, index)
                unanswered.discard(partition)
                if error_code != errors.UnknownTopicOrPartitionError.errno:
                    check_error_code(error_code, f"group {group_id}, {format_partition(partition)}")
                    if offset != _NO_OFFSET:
                        committed[partition] = OffsetAndMetadata(offset, metadata or "")
        _check_all_answered(unanswered, "OffsetFetch")
        return committed

    return await client.call_with_retry(request_offsets) if partitions else {}


class DeletedPartitionError(errors.KafkaError):
    """An offset was committed for a partition that no longer exists. It is not retriable."""


async def commit_offsets(
    client: ClusterClient,
    group_id: str,
    offsets: Mapping[TopicPartition, tuple[int, str]],
    *,
    generation: int = OffsetCommitRequest.DEFAULT_GENERATION_ID,
    member_id: str = "",
) -> None:
    """Commit (offset, metadata) pairs. The default `generation` is valid only for a group that has no members."""
    topics = group_by_topic((partition, (partition.partition, *entry)) for partition, entry in offsets.items())
    request = OffsetCommitRequest(group_id, generation, member_id, OffsetCommitRequest.DEFAULT_RETENTION_TIME, topics)

    async def request_commit() -> None:
        unanswered = set(offsets)
        for topic, entries in (await client.send_to_coordinator(group_id, request)).topics:
            for index, error_code in entries:
                partition = TopicPartition(topic, index)
                unanswered.discard(partition)
                if error_code == errors.UnknownTopicOrPartitionError.errno:
                    raise DeletedPartitionError(format_partition(partition))
                check_error_code(error_code, f"group {group_id}, {format_partition(partition)}")
        _check_all_answered(unanswered, "OffsetCommit")

    if offsets:
        await client.call_with_retry(request_commit)


async def _list_offsets(
    client: ClusterClient, partitions: Collection[TopicPartition], timestamp: int
) -> dict[TopicPartition, int]:
    """Return the offsets for `timestamp`. A partition is absent only if it has no record at or after a real time."""

    async def request_offsets() -> dict[TopicPartition, int]:
        offsets = {}
        unanswered = set(partitions)
        for leader_id, led_partitions in (await client.group_by_leader(partitions)).items():
            topics = group_by_topic((partition, (partition.partition, timestamp)) for partition in led_partitions)
            response = await client.send_request(leader_id, OffsetRequest(CONSUMER_REPLICA_ID, READ_COMMITTED, topics))
            for topic, entries in response.topics:
                for index, error_code, _, offset in entries:
                    partition = TopicPartition(topic, index)
                    check_error_code(error_code, format_partition(partition))
                    if offset != _NO_OFFSET:
                        offsets[partition] = offset
                    if offset != _NO_OFFSET or timestamp >= 0:
                        unanswered.discard(partition)
        _check_all_answered(unanswered, "ListOffsets")
        return offsets

    return await client.call_with_retry(request_offsets)


def _check_all_answered(unanswered: Collection[TopicPartition], api_name: str) -> None:
    if unanswered:
        raise TransientKafkaError(f"the {api_name} response has no result for {format_partition(min(unanswered))}")
