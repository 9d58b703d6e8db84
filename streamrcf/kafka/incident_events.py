"""What the records of the alert topic and the page topic share, and their decoding without duplicates."""

from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from operator import itemgetter
from typing import Annotated, Generic, Literal, TypeVar

import msgspec

from streamrcf.config.settings import Settings
from streamrcf.kafka.fetch_result import KafkaRecord
from streamrcf.kafka.record_decoder import RecordDecoder
from streamrcf.kafka.topic_reader import open_topic_reader
from streamrcf.records import AlertLevel

# A restarted worker repeats only the records that it sent since its last checkpoint.
MAX_DEDUPLICATION_IDS = 200_000

AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]


class IncidentEvent(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """A change of an incident or of a page, which is a group of incidents."""

    id: str
    status: Literal["firing", "updated", "resolved"]
    timestamp: AwareDatetime
    started_at: AwareDatetime
    severity: float
    summary: str
    level: AlertLevel = "high"
    historical: bool = False

    @property
    def is_firing(self) -> bool:
        """True if the event interrupts a person. An `updated` page is neither firing nor resolved."""
        return self.status == "firing"

    @property
    def is_resolved(self) -> bool:
        return self.status == "resolved"


_Event = TypeVar("_Event", bound=IncidentEvent)


class EventDecoder(Generic[_Event]):
    """Decodes records as `event_type`, and drops those whose id it has recently seen."""

    def __init__(self, event_type: type[_Event], plural_name: str) -> None:
        self._record_decoder = RecordDecoder(event_type, plural_name)
        self._seen_ids: OrderedDict[str, None] = OrderedDict()

    def decode_record(self, record: KafkaRecord) -> _Event | None:
        """Return the event in `record`, or None if it is a duplicate or has another type."""
        event = self._record_decoder.decode_record(record)
        if event is None or event.id in self._seen_ids:
            return None
        self._seen_ids[event.id] = None
        if len(self._seen_ids) > MAX_DEDUPLICATION_IDS:
            self._seen_ids.popitem(last=False)
        return event


async def stream_events(
    settings: Settings, topic: str, decoder: EventDecoder[_Event], since_ms: int
) -> AsyncIterator[object]:
    """Yield, without end, each whole record of `topic` that is valid and was published at `since_ms` or later."""
    while True:
        async with open_topic_reader(settings, topic) as reader:
            if since_ms > 0:
                await reader.seek_to_time(since_ms)
            async for records in reader:
                new_events = [
                    (event.timestamp, record.value) for record in records if (event := decoder.decode_record(record))
                ]
                for _, encoded_record in sorted(new_events, key=itemgetter(0)):
                    # The decoder did not look into the fields that the event lacks, which may hold invalid UTF-8.
                    with suppress(ValueError, RecursionError):
                        yield msgspec.json.decode(encoded_record)
