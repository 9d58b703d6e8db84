"""Decodes the JSON records of an output topic."""

import logging
import math
from typing import Generic, TypeVar

import msgspec

from streamrcf.kafka.fetch_result import KafkaRecord, UnreadableRecord
from streamrcf.log_throttling import LogThrottle

log = logging.getLogger(__name__)

_Decoded = TypeVar("_Decoded")


class RecordDecoder(Generic[_Decoded]):
    """Skips records that do not match `record_type`, since any client can write to a topic.

    `plural_name` names the expected records in the warning, as in "alerts".
    """

    def __init__(self, record_type: type[_Decoded], plural_name: str) -> None:
        self._json_decoder = msgspec.json.Decoder(record_type)
        self._plural_name = plural_name
        self._mismatch_log_throttle = LogThrottle(math.inf)
        self._unreadable_log_throttle = LogThrottle()

    def decode_record(self, record: KafkaRecord) -> _Decoded | None:
        """Return the decoded value of `record`, or None if it is skipped."""
        try:
            return self._json_decoder.decode(record.value or b"")
        except (ValueError, RecursionError) as error:
            if isinstance(record, UnreadableRecord):
                if self._unreadable_log_throttle.should_log():
                    log.error("Skipping topic %s partition %d, %s", record.topic, record.partition, record.detail)
            elif self._mismatch_log_throttle.should_log():
                log.warning("Skipping records of %s that are not %s: %r", record.topic, self._plural_name, str(error))
            return None
