"""The types of the records of the pages topic; docs/pages.md defines the fields.

Importing this module does not import numba, so that consumers of the topic start quickly.
"""

from typing import Literal, NotRequired, TypedDict

from streamrcf.records import AlertKind, AlertLevel

# Only "firing" interrupts a person: when the page opens, and again if its level rises.
PageStatus = Literal["firing", "updated", "resolved"]
# Why a page opened: a rule says `page = "always"`, a grave event, a fleet so small that every incident pages, or
# pooled evidence that is rare for the fleet.
PageTrigger = Literal["rule", "grave", "small_fleet", "rare"]

# With names of at most 2 KB, a record stays far below the 1 MB that Kafka allows by default.
MAX_SUSPECT_COUNT = 10


class SuspectRecord(TypedDict):
    """A series of a page. `incident` is absent if the series deviates without having raised an alert."""

    series: str
    metric: str
    labels: dict[str, str]
    summary: str
    kind: AlertKind
    severity: float
    level: AlertLevel
    started_at: str
    value: float | None
    expected: float | None
    incident: NotRequired[str]
    column: NotRequired[str]


class PageRecord(TypedDict):
    """A record of the pages topic. Each one holds the whole current state of its page."""

    id: str
    page: str
    status: PageStatus
    timestamp: str
    started_at: str
    severity: float
    level: AlertLevel
    summary: str
    trigger: PageTrigger
    incident_count: int
    # From 1 to MAX_SUSPECT_COUNT series, the likeliest origin first.
    suspects: list[SuspectRecord]
    historical: NotRequired[bool]
