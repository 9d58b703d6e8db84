"""Kafka's error codes as exceptions, and those exceptions as one-line messages."""

import contextlib
from collections.abc import Iterator

from aiokafka import errors

from streamrcf.errors import StreamrcfError

NO_ERROR = 0
# Transient errors that aiokafka does not know, or does not mark as retriable.
_OTHER_RETRIABLE_ERROR_NAMES = {
    8: "BROKER_NOT_AVAILABLE",
    9: "REPLICA_NOT_AVAILABLE",
    13: "NETWORK_EXCEPTION",
    72: "LISTENER_NOT_FOUND",
    74: "FENCED_LEADER_EPOCH",
    75: "UNKNOWN_LEADER_EPOCH",
    78: "OFFSET_NOT_AVAILABLE",
    88: "UNSTABLE_OFFSET_COMMIT",
    89: "THROTTLING_QUOTA_EXCEEDED",
    100: "UNKNOWN_TOPIC_ID",
    103: "INCONSISTENT_TOPIC_ID",
}


class TransientKafkaError(errors.KafkaError):
    """A retriable failure for which aiokafka has no retriable exception."""

    retriable = True


def build_error(error_code: int, subject: str) -> errors.KafkaError:
    """Return the exception for a non-zero `error_code`. `subject` names the topic, partition or group."""
    if error_code in _OTHER_RETRIABLE_ERROR_NAMES:
        return TransientKafkaError(f"{subject}: {_OTHER_RETRIABLE_ERROR_NAMES[error_code]}")
    error_class = errors.for_code(error_code)
    return error_class(subject if error_class.errno == error_code else f"{subject}: error code {error_code}")


def check_error_code(error_code: int, subject: str) -> None:
    """Raise the exception for `error_code` unless it is zero."""
    if error_code != NO_ERROR:
        raise build_error(error_code, subject)


def is_retriable(error: BaseException) -> bool:
    """Return True if repeating the request that raised `error` may succeed."""
    return isinstance(error, errors.KafkaError) and error.retriable


def describe_error(error: BaseException) -> str:
    """Return one line about `error`, without the class name if its message is already a sentence."""
    has_own_message = isinstance(error, errors.KafkaConnectionError | TransientKafkaError) and error.args
    return str(error.args[0] if has_own_message else error)


@contextlib.contextmanager
def translate_kafka_errors() -> Iterator[None]:
    """Raise each KafkaError of the block as a StreamrcfError."""
    try:
        yield
    except (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError) as error:
        raise StreamrcfError(f"this user lacks an ACL ({error}); docs/security.md lists them") from None
    except errors.KafkaError as error:
        raise StreamrcfError(describe_error(error)) from None
