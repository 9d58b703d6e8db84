"""The Metadata request in versions that aiokafka lacks: 8 adds authorized operations, and 10 adds topic ids."""

from collections.abc import Iterable
from io import BytesIO
from typing import NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    AbstractType,
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    String,
    TaggedFields,
)

METADATA_API_KEY = 3
# The id of every topic on a broker that does not report ids.
UNKNOWN_TOPIC_ID = bytes(16)
_NO_LEADER = -1


class BrokerAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class TopicMetadata(NamedTuple):
    name: str
    error_code: int
    topic_id: bytes
    partition_count: int
    # The smallest replica count of any partition.
    replica_count: int
    # Partitions without a leader are absent.
    leader_by_partition: dict[int, int]
    # A bit for each AclOperation. It is negative if the broker does not report them.
    authorized_operations: int


class ClusterSnapshot(NamedTuple):
    """The content of one Metadata response."""

    brokers: dict[int, BrokerAddress]
    controller_id: int
    topics: list[TopicMetadata]


class _Uuid(AbstractType[bytes]):
    @classmethod
    def encode(cls, value: bytes) -> bytes:
        return value

    @classmethod
    def decode(cls, data: BytesIO) -> bytes:
        return data.read(len(UNKNOWN_TOPIC_ID))


def _build_schemas(*, is_version_10: bool) -> tuple[Schema, Schema]:
    """Return the request and response schemas. Version 10 has the compact encoding, tagged fields and topic ids."""
    array_type = CompactArray if is_version_10 else Array
    string = CompactString("utf-8") if is_version_10 else String("utf-8")
    tags = {"tags": TaggedFields} if is_version_10 else {}
    topic_id = {"topic_id": _Uuid} if is_version_10 else {}

    def build_struct(**fields: object) -> Schema:
        return Schema(*(fields | tags).items())

    node_ids = array_type(Int32)
    broker = build_struct(node_id=Int32, host=string, port=Int32, rack=string)
    partition = build_struct(
        error_code=Int16, index=Int32, leader=Int32, epoch=Int32, replicas=node_ids, isr=node_ids, offline=node_ids
    )
    topic = build_struct(
        error_code=Int16,
        name=string,
        **topic_id,
        is_internal=Boolean,
        partitions=array_type(partition),
        authorized_operations=Int32,
    )
    request = build_struct(
        topics=array_type(build_struct(**topic_id, name=string)),
        allow_auto_topic_creation=Boolean,
        include_cluster_authorized_operations=Boolean,
        include_topic_authorized_operations=Boolean,
    )
    response = build_struct(
        throttle_time_ms=Int32,
        brokers=array_type(broker),
        cluster_id=string,
        controller_id=Int32,
        topics=array_type(topic),
        cluster_authorized_operations=Int32,
    )
    return request, response


_REQUEST_SCHEMA_V8, _RESPONSE_SCHEMA_V8 = _build_schemas(is_version_10=False)
_REQUEST_SCHEMA_V10, _RESPONSE_SCHEMA_V10 = _build_schemas(is_version_10=True)


class _MetadataResponseV8(Response):
    API_KEY = METADATA_API_KEY
    API_VERSION = 8
    SCHEMA = _RESPONSE_SCHEMA_V8


class _MetadataResponseV10(Response):
    API_KEY = METADATA_API_KEY
    API_VERSION = 10
    SCHEMA = _RESPONSE_SCHEMA_V10


class _MetadataRequestV8(RequestStruct):
    API_KEY = METADATA_API_KEY
    API_VERSION = 8
    RESPONSE_TYPE = _MetadataResponseV8
    SCHEMA = _REQUEST_SCHEMA_V8


class _MetadataRequestV10(RequestStruct):
    API_KEY = METADATA_API_KEY
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = _REQUEST_SCHEMA_V10


class TopicMetadataRequest(Request[_MetadataRequestV8 | _MetadataRequestV10]):
    """Requests the brokers and the topics `topic_names`, in the highest version that the broker supports."""

    API_KEY = METADATA_API_KEY

    def __init__(
        self, topic_names: Iterable[str] = (), *, auto_create: bool = False, include_operations: bool = False
    ) -> None:
        self._topic_names = list(topic_names)
        self._flags = (auto_create, False, include_operations)

    def build(self, request_struct_class: type[RequestStruct]) -> RequestStruct:
        if request_struct_class is _MetadataRequestV8:
            return _MetadataRequestV8([(name,) for name in self._topic_names], *self._flags)
        return _MetadataRequestV10([(UNKNOWN_TOPIC_ID, name, {}) for name in self._topic_names], *self._flags, {})


def parse_metadata_response(response: Response) -> ClusterSnapshot:
    """Return the content of the response to a TopicMetadataRequest."""
    topics = []
    for fields in response.topics:
        if response.API_VERSION == _MetadataResponseV8.API_VERSION:
            error_code, name, _, partitions, operations = fields
            topic_id = UNKNOWN_TOPIC_ID
        else:
            error_code, name, topic_id, _, partitions, operations, _ = fields
        leaders = {index: leader for _, index, leader, *_ in partitions if leader != _NO_LEADER}
        replica_count = min((len(replicas) for _, _, _, _, replicas, *_ in partitions), default=0)
        topics.append(TopicMetadata(name, error_code, topic_id, len(partitions), replica_count, leaders, operations))
    brokers = {node_id: BrokerAddress(host, port) for node_id, host, port, *_ in response.brokers}
    return ClusterSnapshot(brokers, response.controller_id, topics)
