"""The pool: the recent signals that are in no page, and their weights."""

import heapq
import math
from collections.abc import Collection

from streamrcf.derive.plan import ERROR_RATIO, P99
from streamrcf.grouping.census import Census
from streamrcf.grouping.evidence import EvidenceRow, RowType
from streamrcf.grouping.identity import SeriesIdentity, identify_series
from streamrcf.grouping.signals import create_signal, describes_scrape, is_fresh, is_grave, update_signal, weigh_sample
from streamrcf.grouping.state import GroupingState, SeriesActivity, Signal
from streamrcf.time_units import HOUR_MS, MINUTE_MS

# A signal that has not paged in this long, and in this many intervals, is no longer new.
MAX_AGE_MS = HOUR_MS
MAX_AGE_INTERVALS = 6
# The weight of an incident grows by its initial weight in each such duration.
PERSISTENCE_MS = 30 * MINUTE_MS
# An incident of a derived series stands for a whole service, and its pods are context. Hosts are entities of their
# own, so there it is their sum or maximum that is context.
DERIVED_FACTOR = 2.0
CONTEXT_FACTOR = 0.25
# A series that deviates often weighs less: the memory of its past signals, and the share of their weight that counts.
ACTIVITY_MEMORY_MS = 2 * HOUR_MS
ACTIVITY_FACTOR = 0.3
# Less activity has no noticeable effect on a weight.
_MIN_ACTIVITY = 0.2
# Together about 6 MB. Beyond them, the least weight is dropped.
MAX_SIGNAL_COUNT = 20_000
MAX_ACTIVITY_COUNT = 50_000


class SignalPool:
    """Updates `state.pool` and `state.activity_by_key` in place."""

    def __init__(self, state: GroupingState, census: Census, group_by: tuple[str, ...]) -> None:
        self._signals = state.pool
        self._activity_by_key = state.activity_by_key
        self._census = census
        self._group_by = group_by

    def apply_row(self, key: int, row: EvidenceRow, identity: SeriesIdentity, elapsed_ms: int) -> Signal | None:
        """Apply `row` to the signal `key`, and return that signal if it is in the pool afterwards."""
        if row.row_type == RowType.RESOLVED:
            self.remove_signals([key] if key in self._signals else [], elapsed_ms)
            return None
        signal = self._signals.get(key)
        if row.row_type == RowType.ANOMALY and not (signal and signal.incident):
            return None
        if signal is None:
            signal = self._signals[key] = create_signal(row, identity.entity, elapsed_ms)
            is_member = bool(identity.instance) and self._census.has_derived_series(identity.entity)
            signal.is_context = is_member or describes_scrape(identity.metric)
        if row.row_type == RowType.FIRING:
            signal.onset_elapsed_ms = elapsed_ms
        update_signal(signal, row, elapsed_ms)
        if weight := weigh_sample(row):
            signal.weight = max(signal.weight, self._adjust_weight(weight, key, signal, identity, elapsed_ms))
        if signal.incident and is_grave(row, identity):
            signal.trigger = "grave"
        return signal

    def mark_silent_scopes(self, elapsed_ms: int) -> None:
        """Make the silences grave whose whole service or host is silent."""
        silences = [
            (signal, identify_series(signal.series, self._group_by))
            for signal in self._signals.values()
            if signal.is_silence and signal.trigger != "grave"
        ]
        scopes = {scope for _, identity in silences for scope in (identity.entity, identity.host)}
        silent_scopes = self._census.find_silent_scopes(scopes, elapsed_ms)
        for signal, identity in silences:
            if identity.entity in silent_scopes or identity.host in silent_scopes:
                signal.entity = identity.entity if identity.entity in silent_scopes else identity.host
                signal.trigger = "grave"

    def remove_signals(self, keys: Collection[int], elapsed_ms: int) -> None:
        """Remove the signals `keys`, and add their weights to the activity of their series."""
        for key in keys:
            weight = self._signals.pop(key).weight + self._get_activity(key, elapsed_ms)
            if weight >= _MIN_ACTIVITY and (key in self._activity_by_key or self._has_activity_capacity):
                self._activity_by_key[key] = SeriesActivity(weight, elapsed_ms)

    def remove_expired_signals(self, elapsed_ms: int) -> None:
        self.remove_signals(
            [key for key, signal in self._signals.items() if _has_expired(signal, elapsed_ms)], elapsed_ms
        )

    def remove_excess_signals(self, elapsed_ms: int) -> None:
        if (excess_count := len(self._signals) - MAX_SIGNAL_COUNT) > 0:
            keys = heapq.nsmallest(excess_count, self._signals, key=lambda key: self._signals[key].weight)
            self.remove_signals(keys, elapsed_ms)

    def remove_decayed_activity(self, elapsed_ms: int) -> None:
        for key in [key for key in self._activity_by_key if self._get_activity(key, elapsed_ms) < _MIN_ACTIVITY]:
            del self._activity_by_key[key]

    @property
    def _has_activity_capacity(self) -> bool:
        return len(self._activity_by_key) < MAX_ACTIVITY_COUNT

    def _adjust_weight(
        self, weight: float, key: int, signal: Signal, identity: SeriesIdentity, elapsed_ms: int
    ) -> float:
        """Return the sample's `weight`, adjusted for the past of its series, its duration and its role."""
        weight *= weight / (weight + ACTIVITY_FACTOR * self._get_activity(key, elapsed_ms))
        if signal.incident:
            weight *= 1 + min(elapsed_ms - signal.onset_elapsed_ms, MAX_AGE_MS) / PERSISTENCE_MS
        if signal.is_context or not identity.is_derived:
            return weight * CONTEXT_FACTOR if signal.is_context else weight
        is_duplicate = self._census.has_hosts(identity.entity) and not identity.metric.endswith((ERROR_RATIO, P99))
        if is_duplicate:
            return weight * CONTEXT_FACTOR
        return weight * DERIVED_FACTOR if signal.incident else weight

    def _get_activity(self, key: int, elapsed_ms: int) -> float:
        activity = self._activity_by_key.get(key)
        if activity is None:
            return 0.0
        return activity.weight * math.exp((activity.updated_elapsed_ms - elapsed_ms) / ACTIVITY_MEMORY_MS)


def _has_expired(signal: Signal, elapsed_ms: int) -> bool:
    if not signal.incident and not is_fresh(signal, elapsed_ms):
        return True
    return elapsed_ms - signal.onset_elapsed_ms > max(MAX_AGE_MS, MAX_AGE_INTERVALS * signal.interval_ms)
