"""All state of the grouper. The field names are stored, and so is the field order of each array-like struct.

A field that ends in `_elapsed_ms` is in the time of `GroupingClock`. Other times are event times. A dictionary
whose values are None is a set whose order is the same in every process.
"""

import msgspec

from streamrcf.grouping.decisions import IncidentDecision
from streamrcf.grouping.evidence import Evidence, IncidentDetails
from streamrcf.page_records import PageTrigger

GROUPING_STATE_VERSION = 1


class PendingEvidence(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """Evidence that waits for the rest of its windows, and the running time of its arrival."""

    arrival_time_ms: int
    evidence: Evidence


class GroupingClock(msgspec.Struct, forbid_unknown_fields=True):
    """Measures durations in event time, without the jumps that a wrong clock or a backlog of old data causes."""

    elapsed_ms: int = 0
    event_time_ms: int | None = None
    # Consecutive windows of a time range before that of `event_time_ms`.
    late_window_count: int = 0


class Site(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The series that have one `SeriesIdentity.site`."""

    entity: str
    service: str
    host: str
    locations: tuple[str, ...]
    is_ephemeral: bool
    is_derived: bool
    created_elapsed_ms: int
    expiry_elapsed_ms: int = 0
    # The newest census period with a row of this site, the series counted in it, and those in the period before.
    period: int = 0
    current_count: int = 0
    previous_count: int = 0
    silent_count: int = 0
    last_silence_elapsed_ms: int = 0

    @property
    def series_count(self) -> int:
        return max(self.current_count, self.previous_count, self.silent_count)


class Signal(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The unusual behavior of one series. The measurements are those of its largest deviation."""

    series: str
    # That of the series, or for a silence the service or host that is silent.
    entity: str
    started_ms: int
    onset_elapsed_ms: int
    last_elapsed_ms: int
    interval_ms: int
    value: float
    expected: float
    deviation: float
    strength: float = 0.0
    # The highest of its firing alerts, or of its samples if it has no incident.
    severity: float = 0.0
    # What it adds to a pooled score.
    weight: float = 0.0
    # Whether it only confirms other signals: it is of a pod whose service has derived series, or of a scrape.
    is_context: bool = False
    incident: IncidentDetails | None = None
    # Set if it pages whatever its weight.
    trigger: PageTrigger | None = None

    @property
    def column(self) -> str | None:
        return self.incident.column if self.incident else None

    @property
    def is_silence(self) -> bool:
        return self.incident is not None and self.incident.kind == "silence"


class SeriesActivity(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The decaying sum of the weights of a series' past signals."""

    weight: float
    updated_elapsed_ms: int


class Footprint(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """Where a cluster or a page has signals, and what they have in common."""

    onset_elapsed_ms: int
    # The largest relative change of a signal, as a natural logarithm.
    change: float
    # How many unlinked groups of entities it holds.
    component_count: int
    entities: dict[str, None]
    # For each label, the number of entities whose signals all have it.
    entity_counts_by_location: dict[str, int]
    # Each is a metric and a direction.
    symptoms: dict[str, None]


class OpenPage(msgspec.Struct, forbid_unknown_fields=True):
    page_id: str
    trigger: PageTrigger
    footprint: Footprint
    started_ms: int
    opened_elapsed_ms: int
    # When a cluster last joined that would have paged by itself, and the sum of the scores of such clusters.
    spread_elapsed_ms: int
    score: float = 0.0
    # The highest score of one of them.
    peak_score: float = 0.0
    # The weight that must still be added after its start before its level can rise again: at first, the threshold.
    missing_weight: float = 0.0
    # When a signal below the alert threshold last joined.
    deviation_elapsed_ms: int | None = None
    interval_ms: int = 0
    severity: float = 0.0
    incident_count: int = 0
    # Whether it takes unrelated clusters too, because too many pages have just opened.
    is_storm: bool = False
    # For the key of each signal whose incident is open: the elapsed time at which it expires without a further row.
    deadlines_by_key: dict[int, int] = {}
    # The highest-ranking signals, by key.
    signals: dict[int, Signal] = {}
    # Its records so far, the time and severity of the last, and whether it has changed since.
    record_count: int = 0
    record_time_ms: int = 0
    record_elapsed_ms: int = 0
    record_severity: float = 0.0
    has_changed: bool = False


class GroupingState(msgspec.Struct, forbid_unknown_fields=True):
    """A field of this struct, or of a struct in it, is added only with a new version and a migration."""

    version: int = GROUPING_STATE_VERSION
    pending: list[PendingEvidence] = []
    clock: GroupingClock = msgspec.field(default_factory=GroupingClock)
    sites: dict[str, Site] = {}
    # The signals that are in no page, by key: that of the series, or its complement for a silence.
    pool: dict[int, Signal] = {}
    activity_by_key: dict[int, SeriesActivity] = {}
    # The highest pooled score of each elapsed hour that had one.
    peaks_by_hour: dict[int, float] = {}
    # The oldest first.
    open_pages: list[OpenPage] = []
    # By incident id, the oldest first.
    decisions: dict[str, IncidentDecision] = {}
