"""Queries partition leaders for log ends and leader epochs, which aiokafka's consumer does not expose."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.offset import OffsetResetStrategy, OffsetResponse_v4
from aiokafka.protocol.types import Array, Int8, Int16, Int32, Int64, Schema, String

from streamrcf.kafka.client_errors import NO_ERROR, build_error, is_retriable
from streamrcf.kafka.cluster_client import ClusterClient, format_partition, group_by_topic
from streamrcf.kafka.offsets import CONSUMER_REPLICA_ID

# The timestamp or the leader epoch to look up in each partition.
_Arguments = Mapping[TopicPartition, int]
# For each topic, tuples of partition, current leader epoch, and the request's own argument.
_TopicArguments = list[tuple[str, list[tuple[int, int, int]]]]

# At this isolation level the latest offset is the high watermark.
_READ_UNCOMMITTED = 0
# Kafka's own value for a leader epoch that is not known.
UNKNOWN_LEADER_EPOCH = -1


class LogEnd(NamedTuple):
    """A high watermark, and the epoch of the leader that reported it. The field order is stored."""

    offset: int
    leader_epoch: int = UNKNOWN_LEADER_EPOCH


def _build_topics_type(*partition_fields: tuple[str, type[Int16 | Int32 | Int64]]) -> Array:
    return Array(Schema(("topic", String("utf-8")), ("partitions", Array(Schema(*partition_fields)))))


class _ListOffsetsStruct(RequestStruct):
    """Version 4 is the first that returns the leader epoch. aiokafka's own gives the epoch the wrong width."""

    API_KEY = 2
    API_VERSION = 4
    RESPONSE_TYPE = OffsetResponse_v4
    SCHEMA = Schema(
        ("replica_id", Int32),
        ("isolation_level", Int8),
        ("topics", _build_topics_type(("partition", Int32), ("current_leader_epoch", Int32), ("timestamp", Int64))),
    )


class _ListOffsetsRequest(Request[_ListOffsetsStruct]):
    API_KEY = _ListOffsetsStruct.API_KEY

    def __init__(self, topics: _TopicArguments) -> None:
        self._topics = topics

    def build(self, request_struct_class: type[_ListOffsetsStruct]) -> _ListOffsetsStruct:
        return request_struct_class(CONSUMER_REPLICA_ID, _READ_UNCOMMITTED, self._topics)


class _EpochEndResponse(Response):
    API_KEY = 23
    API_VERSION = 2
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "topics",
            _build_topics_type(("error_code", Int16), ("partition", Int32), ("leader_epoch", Int32), ("offset", Int64)),
        ),
    )


class _EpochEndStruct(RequestStruct):
    """OffsetForLeaderEpoch, in the oldest version that Kafka 4 accepts."""

    API_KEY = 23
    API_VERSION = 2
    RESPONSE_TYPE = _EpochEndResponse
    SCHEMA = Schema(
        ("topics", _build_topics_type(("partition", Int32), ("current_leader_epoch", Int32), ("leader_epoch", Int32)))
    )


class _EpochEndRequest(Request[_EpochEndStruct]):
    API_KEY = _EpochEndStruct.API_KEY

    def __init__(self, topics: _TopicArguments) -> None:
        self._topics = topics

    def build(self, request_struct_class: type[_EpochEndStruct]) -> _EpochEndStruct:
        return request_struct_class(self._topics)


_RequestType = type[_ListOffsetsRequest | _EpochEndRequest]


class LeaderEpochClient:
    """Each method omits the partitions whose leader is unavailable."""

    def __init__(self, client: ClusterClient) -> None:
        self._client = client

    async def fetch_log_ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, LogEnd]:
        """Return the high watermark and the current leader epoch of each partition."""
        return await self._query_leaders(_ListOffsetsRequest, dict.fromkeys(partitions, OffsetResetStrategy.LATEST))

    async def fetch_epoch_end_offsets(self, epochs: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Return the offset at which each of `epochs` ends in the current leader's log."""
        epoch_ends = await self._query_leaders(_EpochEndRequest, epochs)
        return {partition: epoch_end.offset for partition, epoch_end in epoch_ends.items()}

    async def _query_leaders(self, request_type: _RequestType, arguments: _Arguments) -> dict[TopicPartition, LogEnd]:
        """Send one request to each leader, and return the successful replies. A non-retriable error is raised."""
        if leaderless := [partition for partition in arguments if self._client.get_leader_id(partition) is None]:
            with _suppress_retriable_errors():
                await self._client.refresh_leaders(leaderless)
        arguments_by_leader: defaultdict[int, dict[TopicPartition, int]] = defaultdict(dict)
        for partition, argument in arguments.items():
            if (leader_id := self._client.get_leader_id(partition)) is not None:
                arguments_by_leader[leader_id][partition] = argument
        requests = (
            self._query_broker(node_id, request_type, subset) for node_id, subset in arguments_by_leader.items()
        )
        return {key: log_end for replies in await asyncio.gather(*requests) for key, log_end in replies.items()}

    async def _query_broker(
        self, node_id: int, request_type: _RequestType, arguments: _Arguments
    ) -> dict[TopicPartition, LogEnd]:
        topics = group_by_topic(
            (partition, (partition.partition, UNKNOWN_LEADER_EPOCH, argument))
            for partition, argument in arguments.items()
        )
        log_ends = {}
        with _suppress_retriable_errors():
            response = await self._client.send_request(node_id, request_type(topics))
            for topic in response.to_object()["topics"]:
                for reply in topic["partitions"]:
                    partition = TopicPartition(topic["topic"], reply["partition"])
                    if reply["error_code"] == NO_ERROR:
                        log_ends[partition] = LogEnd(reply["offset"], reply["leader_epoch"])
                    elif not is_retriable(error := build_error(reply["error_code"], format_partition(partition))):
                        raise error
        for partition in arguments.keys() - log_ends.keys():
            self._client.invalidate_leader(partition)
        return log_ends


@contextlib.contextmanager
def _suppress_retriable_errors() -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        if not is_retriable(error):
            raise
