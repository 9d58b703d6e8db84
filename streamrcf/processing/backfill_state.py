"""The stored state of the backfills that a partition has not finished."""

import msgspec

from streamrcf.processing.series_registry import SeriesRegistry

# Both registries store their series in one changelog. The ids of live series count from 0 and never get this high.
_FIRST_HISTORY_SERIES_ID = 1 << 62


class SeriesBackfill(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The backfill that a series is in. The field order is stored."""

    backfill_id: int
    first_time_ms: int
    # Points from this time on are dropped, since the live series retains its own. None while it has had no point.
    end_time_ms: int | None = None


class BackfillState(msgspec.Struct, forbid_unknown_fields=True):
    """The unfinished backfills of one partition. Both fields have the same series."""

    registry: SeriesRegistry = msgspec.field(
        default_factory=lambda: SeriesRegistry(next_series_id=_FIRST_HISTORY_SERIES_ID)
    )
    backfill_by_series: dict[str, SeriesBackfill] = {}
    # The running time of the last history record.
    last_record_ms: int = 0
