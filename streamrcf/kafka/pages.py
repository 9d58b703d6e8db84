"""The page topic as its consumers see it: validated pages without duplicates."""

from collections.abc import AsyncIterator
from typing import Annotated, cast

import msgspec

from streamrcf.config.settings import Settings
from streamrcf.kafka.incident_events import AwareDatetime, EventDecoder, IncidentEvent, stream_events
from streamrcf.kafka.topics import TopicNames
from streamrcf.page_records import PageRecord
from streamrcf.records import AlertLevel


class Suspect(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """A series of a page. `incident` is None if the series deviates without having raised an alert."""

    series: str
    metric: str
    labels: dict[str, str]
    summary: str
    kind: str
    severity: float
    level: AlertLevel
    started_at: AwareDatetime
    value: float | None = None
    expected: float | None = None
    incident: str | None = None
    column: str = ""


class Page(IncidentEvent, frozen=True, kw_only=True):
    """The validated fields of a page record, which holds the whole state of the page with the id `page`."""

    page: str
    trigger: str
    incident_count: int
    suspects: Annotated[tuple[Suspect, ...], msgspec.Meta(min_length=1)]

    @property
    def incident_key(self) -> str:
        """The id that all records of one page share."""
        return self.page

    @property
    def series(self) -> str:
        """The name of the likeliest origin. It can change between the records of a page."""
        return self.suspects[0].series


class PageDecoder(EventDecoder[Page]):
    def __init__(self) -> None:
        super().__init__(Page, "pages")


def stream_pages(settings: Settings, since_ms: int = 0) -> AsyncIterator[PageRecord]:
    """Yield, without end, every page record whose Kafka timestamp is `since_ms` or later, with all of its fields."""
    records = stream_events(settings, TopicNames(settings.app_id).pages, PageDecoder(), since_ms)
    return cast("AsyncIterator[PageRecord]", records)
