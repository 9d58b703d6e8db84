"""The input of a decoder: the fields of a Kafka record, independent of any Kafka client."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from streamrcf.rejection_causes import RejectionCause


class TimestampedRecord(Protocol):
    """The source of the name and time of a point whose row has none. `timestamp` is in milliseconds."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def timestamp(self) -> int | None: ...


class InputRecord(TimestampedRecord, Protocol):
    """The fields of a Kafka record that decoding uses. aiokafka's ConsumerRecord has them."""

    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


@runtime_checkable
class RejectedInputRecord(Protocol):
    """A placeholder with an empty value, for a record or a record batch that the Kafka client could not parse."""

    @property
    def cause(self) -> RejectionCause: ...
    @property
    def detail(self) -> str: ...


class StandaloneRecord(NamedTuple):
    """An InputRecord that does not come from Kafka, such as a line of a file."""

    value: bytes | None
    key: bytes | None = None
    timestamp: int | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
