"""The state of the series of a running app."""

from collections.abc import Callable
from typing import TypedDict

from streamrcf.control.replica import AppReplica
from streamrcf.processing.mutes import Mute
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.records import format_timestamp
from streamrcf.series_names import compile_name_matcher

# As in a score record.
_PROGRESS_DIGITS = 2


class IncidentStatus(TypedDict):
    id: str
    kind: str
    started_at: str
    severity: float


class SeriesStatus(TypedDict):
    """A line of `streamrcf series`; docs/commands.md defines the fields."""

    series: str
    kind: str
    points: int
    warm_up: float
    seasons: list[str]
    last_timestamp: str | None
    last_value: float | None
    incident: IncidentStatus | None
    live: bool
    silent: bool
    muted_until: str | None


async def fetch_series_statuses(
    replica: AppReplica, glob: str, now_ms: int, report_progress: Callable[[int], None]
) -> list[SeriesStatus]:
    """Return the series that match `glob`, sorted by name. `report_progress` gets 1 for each restored partition."""
    is_match = compile_name_matcher(glob)
    statuses = []
    for partition in range(replica.partition_count):
        async with replica.restore_partition(partition) as processor:
            names = [name for name in processor.list_series() if name == glob or is_match(name)]
            statuses += [build_series_status(processor, name, now_ms) for name in names]
        report_progress(1)
    return sorted(statuses, key=lambda status: status["series"])


def build_series_status(processor: PartitionProcessor, name: str, now_ms: int) -> SeriesStatus:
    """Return the status of the series `name` of `processor`, with the mutes that last beyond `now_ms`."""
    description = processor.describe_series(name)
    mute_ends_ms = [mute.end_ms for mute in find_mutes(processor, name) if mute.end_ms > now_ms]
    status = SeriesStatus(
        series=name,
        kind="gauge",
        points=0,
        warm_up=0.0,
        seasons=[],
        last_timestamp=None,
        last_value=None,
        incident=None,
        live=processor.is_live(name),
        silent=processor.is_silent(name),
        muted_until=format_timestamp(max(mute_ends_ms)) if mute_ends_ms else None,
    )
    # A series has no description while its first points wait in the reorder buffer.
    if description is None:
        return status
    status["kind"] = description.kind
    status["points"] = description.point_count
    status["warm_up"] = round(description.warm_up_progress, _PROGRESS_DIGITS)
    status["seasons"] = description.seasons
    status["last_timestamp"] = None if description.last_time_ms is None else format_timestamp(description.last_time_ms)
    status["last_value"] = description.last_value
    if incident := description.incident:
        status["incident"] = IncidentStatus(
            id=incident.id, kind=incident.kind, started_at=incident.started_at, severity=incident.severity
        )
    return status


def find_mutes(processor: PartitionProcessor, name: str) -> list[Mute]:
    """Return the active and the recently ended mutes that match the series `name`, in the order of their start."""
    mutes = [mute for mute in processor.mutes if compile_name_matcher(mute.glob)(name)]
    return sorted(mutes, key=lambda mute: mute.start_ms)
