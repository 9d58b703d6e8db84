"""The values of the `cause` field of a rejection, and of the `cause` label of its metric."""

from enum import StrEnum, auto


class RejectionCause(StrEnum):
    """Why a record or a point was not scored. Each value is the member's name in lower case."""

    # The record cannot be decoded.
    EMPTY = auto()
    NOT_UTF8 = auto()
    INVALID_JSON = auto()
    INVALID_LINE = auto()
    INVALID_PROTOBUF = auto()
    INVALID_AVRO = auto()
    # The Kafka client cannot parse or decompress the record batch.
    INVALID_BATCH = auto()
    WRONG_SHAPE = auto()
    UNKNOWN_SCHEMA_ID = auto()
    UNSUPPORTED_SCHEMA = auto()

    # A field of the point is missing or invalid.
    MISSING_SERIES = auto()
    MISSING_VALUE = auto()
    MISSING_TIME = auto()
    VALUE_NOT_NUMBER = auto()
    VALUE_NOT_FINITE = auto()
    INVALID_TIME = auto()
    TIME_OUT_OF_RANGE = auto()
    TIME_IN_FUTURE = auto()
    LATE = auto()

    # A limit is exceeded.
    TOO_LARGE = auto()
    TOO_MANY_POINTS = auto()
    TOO_DEEP = auto()
    NAME_TOO_LONG = auto()
    TOO_MANY_COLUMNS = auto()
    TOO_MANY_SERIES = auto()

    # Kafka lost the records.
    LOST_TO_RETENTION = auto()
    LOST_TO_TRUNCATION = auto()
