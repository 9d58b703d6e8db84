"""The present state of a series, as `streamrcf series` shows it. Nothing here changes that state."""

import math
from typing import NamedTuple

import numpy as np

from streamrcf.detect.alerting.severity import compute_alert_threshold
from streamrcf.detect.engine.preprocessing import ColumnAccumulator, get_scored_kind
from streamrcf.detect.engine.series_state import SCALAR_COLUMNS, SeriesState
from streamrcf.detect.model.column import Column
from streamrcf.detect.model.constants import WARM_UP_POINTS
from streamrcf.detect.model.seasons import is_established
from streamrcf.detect.model.series_model import Summary
from streamrcf.detect.output.alerts import build_expiry_alerts, get_named_components
from streamrcf.detect.structs import view_record
from streamrcf.records import AlertKind
from streamrcf.time_units import format_duration


class IncidentDescription(NamedTuple):
    """An open incident. `severity` is its highest so far."""

    id: str
    kind: AlertKind
    started_at: str
    severity: float


class SeriesDescription(NamedTuple):
    """The `last_` fields describe the last learned sample. It has no single value if the series is multivariate."""

    kind: str
    point_count: int
    warm_up_progress: float
    # "daily", "weekly", and the period of any other cycle, of any column.
    seasons: list[str]
    threshold: float
    last_time_ms: int | None
    last_value: float | None
    last_reference: float | None
    last_components: dict[str, float]
    incident: IncidentDescription | None


def describe_series(state: SeriesState) -> SeriesDescription:
    """Return the description of the series `state`."""
    summary = view_record(state.get_section("summary").view(np.uint8), 0, Summary)
    column_memory = state.get_section("columns").view(np.uint8)
    columns = [view_record(column_memory, index, Column) for index in range(len(state.columns))]
    accumulator = view_record(state.get_section("accumulators").view(np.uint8), 0, ColumnAccumulator)
    point_count = summary.clock.point_count
    entry_count = state.progress.entry_count
    last_value = last_reference = None
    if entry_count and state.columns is SCALAR_COLUMNS:
        values = state.get_section("values")
        last_value = float(values[(entry_count - 1) % len(values), 0])
        reference = columns[0].point.reference + columns[0].reference.origin
        last_reference = reference if math.isfinite(reference) else None
    incidents = (
        IncidentDescription(alert["incident"], alert["kind"], alert["started_at"], alert["severity"])
        for alert in build_expiry_alerts(state, state.progress.time_ms)
    )
    return SeriesDescription(
        kind=get_scored_kind(accumulator).name.lower(),
        point_count=point_count,
        warm_up_progress=min(point_count / WARM_UP_POINTS, 1.0),
        seasons=list(dict.fromkeys(season for column in columns for season in _list_seasons(column))),
        threshold=compute_alert_threshold(state.compiled_settings.settings.sensitivity),
        last_time_ms=summary.clock.time_ms if point_count else None,
        last_value=last_value,
        last_reference=last_reference,
        last_components=get_named_components(summary.scores),
        incident=next(incidents, None),
    )


def _list_seasons(column: Column) -> list[str]:
    seasons = column.reference.seasons
    names = [name for name, season in (("daily", seasons.daily), ("weekly", seasons.weekly)) if is_established(season)]
    cycle = column.reference.cycle
    if cycle.period_ms and cycle.vote.advantage > 0:
        names.append(format_duration(round(cycle.period_ms)))
    return names
