"""Mutes: periods in which the firing alerts of some series are held back. All times are wall times."""

from collections.abc import Iterable, Iterator

import msgspec
import orjson

from streamrcf.records import AlertRecord, format_timestamp
from streamrcf.series_names import compile_name_matcher
from streamrcf.time_units import WEEK_MS

# The active mutes are committed as offset metadata, of which a broker accepts 4,096 characters by default.
MAX_ACTIVE_MUTE_BYTES = 3900
# Mutes that have ended are kept so that `explain` can name them, for as long as the alerts topic keeps records.
_ENDED_MUTE_RETENTION_MS = WEEK_MS
_MAX_ENDED_MUTE_COUNT = 200


class Mute(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """Holds back the series that match `glob` from `start_ms` until `end_ms`. The field order is stored."""

    glob: str
    start_ms: int
    end_ms: int


class MuteState(msgspec.Struct, forbid_unknown_fields=True):
    """The stored state of a `MuteFilter`."""

    active_mutes: list[Mute] = []
    ended_mutes: list[Mute] = []
    # The firing alerts that are held back, as JSON, by incident id.
    held_alerts: dict[str, list[bytes]] = {}
    # The series of each open incident that has a published alert, by incident id.
    announced_incidents: dict[str, str] = {}
    # Format version 1 did not record those ids, so an incident that began before this time counts as announced.
    untracked_before_ms: int | None = None


def is_within_mute_limit(active_mutes: Iterable[Mute], new_mute: Mute) -> bool:
    """Return True if `new_mute` can be added. It replaces a mute with the same glob."""
    other_mutes = [mute for mute in active_mutes if mute.glob != new_mute.glob and mute.end_ms > new_mute.start_ms]
    return len(msgspec.json.encode([*other_mutes, new_mute])) <= MAX_ACTIVE_MUTE_BYTES


def select_mutes(mutes: Iterable[Mute], glob: str) -> list[Mute]:
    """Return those of `mutes` whose own glob is `glob`, or matches it as a series name would."""
    is_match = compile_name_matcher(glob)
    return [mute for mute in mutes if mute.glob == glob or is_match(mute.glob)]


class MuteFilter:
    """Decides which alerts are published. It updates `state` in place.

    A firing alert of a muted series is held. It is published when the mute ends, unless its incident has resolved by
    then. A resolution is published if any alert of its incident was.
    """

    def __init__(self, state: MuteState) -> None:
        self._state = state
        self.is_muted = compile_name_matcher(*(mute.glob for mute in state.active_mutes))

    @property
    def has_active_mutes(self) -> bool:
        return bool(self._state.active_mutes)

    def find_expired_mutes(self, wall_time_ms: int) -> list[Mute]:
        """Return the active mutes whose end is at or before `wall_time_ms`."""
        return [mute for mute in self._state.active_mutes if mute.end_ms <= wall_time_ms]

    def add_mute(self, new_mute: Mute) -> list[AlertRecord]:
        """Start `new_mute` unless it exceeds the limit, and return the alerts that expired mutes no longer hold."""
        active_mutes = self._state.active_mutes
        if not is_within_mute_limit(active_mutes, new_mute):
            return []
        replaced_mutes = [
            mute for mute in active_mutes if mute.glob == new_mute.glob or mute.end_ms <= new_mute.start_ms
        ]
        active_mutes.append(new_mute)
        return self.end_mutes(replaced_mutes, new_mute.start_ms)

    def end_mutes(self, mutes: Iterable[Mute], wall_time_ms: int) -> list[AlertRecord]:
        """End the active `mutes` by `wall_time_ms`, and return the held alerts of series that are no longer muted."""
        state = self._state
        for mute in mutes:
            state.active_mutes.remove(mute)
            state.ended_mutes.append(msgspec.structs.replace(mute, end_ms=min(mute.end_ms, wall_time_ms)))
        recent_mutes = [mute for mute in state.ended_mutes if wall_time_ms - mute.end_ms < _ENDED_MUTE_RETENTION_MS]
        state.ended_mutes = recent_mutes[-_MAX_ENDED_MUTE_COUNT:]
        self.is_muted = compile_name_matcher(*(mute.glob for mute in state.active_mutes))
        held_alerts = [orjson.loads(alert) for alerts in state.held_alerts.values() for alert in alerts]
        state.held_alerts = {}
        return list(self.filter_alerts(held_alerts))

    def filter_alerts(self, alerts: Iterable[AlertRecord]) -> Iterator[AlertRecord]:
        """Yield those of `alerts` that are published now."""
        state = self._state
        for alert in alerts:
            incident_id = alert["incident"]
            if alert["status"] == "resolved":
                if state.held_alerts.pop(incident_id, None) is None or self._is_announced(alert):
                    yield alert
                state.announced_incidents.pop(incident_id, None)
            elif state.active_mutes and self.is_muted(alert["series"]):
                state.held_alerts.setdefault(incident_id, []).append(msgspec.json.encode(alert))
            else:
                state.announced_incidents[incident_id] = alert["series"]
                yield alert

    def _is_announced(self, alert: AlertRecord) -> bool:
        untracked_before_ms = self._state.untracked_before_ms
        if untracked_before_ms is not None and alert["started_at"] < format_timestamp(untracked_before_ms):
            return True
        return alert["incident"] in self._state.announced_incidents
