"""Turns each repartition record into points to score, rejections, silence alerts and expired series.

The only clock is the running time of the records themselves, so a replay makes the same decisions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streamrcf.config.settings import Settings
from streamrcf.derive.derived_batch import DerivedBatch
from streamrcf.derive.deriver import Deriver
from streamrcf.derive.plan import DerivePlan
from streamrcf.derive.silence_rules import MemberSilenceRules
from streamrcf.derive.state import DeriveState
from streamrcf.detect.engine.preprocessing import MAX_DISORDER_MS
from streamrcf.points import Series
from streamrcf.processing.deduplicator import Deduplicator, SourceProgress
from streamrcf.processing.manifest import InputTopicState, Manifest
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.processing.payloads import ReportedProgress
from streamrcf.processing.rejections import EncodedRejection
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.series_registry import NO_ROW
from streamrcf.processing.sourced_points import NO_SOURCE, SourcedPoints
from streamrcf.processing.topic_sequencer import ReleasedPoints, TopicSequencer
from streamrcf.records import AlertRecord
from streamrcf.series_names import parse_series_name
from streamrcf.time_units import HOUR_MS, MINUTE_MS, to_milliseconds

# A cleanup scans all series, so it does not run for every record.
_CLEANUP_INTERVAL_MS = MINUTE_MS
# Removing series rebuilds the tables, so a full registry frees at least this share of its capacity at a time.
_MIN_REPLACED_SHARE = 0.01
# While the member table is full, a family expires after this much running time without a sample.
_FULL_FAMILY_EXPIRY_MS = HOUR_MS


@dataclass
class SequencerResult:
    """What one repartition record causes. Source indices refer to `Manifest.sources`."""

    routed_rejections: list[EncodedRejection] = field(default_factory=list)
    # The points of new series for which the registry has no capacity.
    unregistered_batches: list[SourcedPoints] = field(default_factory=list)
    # The points of new members for which the member table has no capacity.
    refused_member_points: SourcedPoints | None = None
    # The intervals that have closed. Their points are among the released and the unregistered ones.
    derived_batch: DerivedBatch | None = None
    # The points to score, in this order.
    released_batches: list[SourcedPoints] = field(default_factory=list)
    silence_alerts: list[AlertRecord] = field(default_factory=list)
    # The series that were removed from the registry, by name. Released points of theirs are scored before they expire.
    expired_series_ids: dict[str, int] = field(default_factory=dict)
    # The series that have just been idle for long, and raise no silence alert. Only an expiry ends their incidents.
    ended_series_names: list[str] = field(default_factory=list)

    def add_released_points(self, released: ReleasedPoints | None) -> None:
        if released:
            self.released_batches.append(released.batch)
            self.silence_alerts += released.alerts


class Sequencer:
    """Deduplicates, registers, reorders and derives the points of `partition`. All its state is in `manifest`."""

    def __init__(
        self, settings: Settings, plan: DerivePlan, partition: int, partition_count: int, manifest: Manifest
    ) -> None:
        self._manifest = manifest
        self._registry = manifest.series_registry
        self._plan = plan
        self._deduplicator = Deduplicator(manifest)
        self._silence_settings = settings.silence
        self._rule_set = MemberSilenceRules(settings, plan)
        if manifest.derive.fingerprint != plan.fingerprint:
            manifest.derive = DeriveState(plan.fingerprint)
        self._deriver = Deriver(
            plan, manifest.derive, is_local=lambda key: compute_stable_hash(key) % partition_count == partition
        )
        self._capacity = -(-settings.worker.max_series // partition_count)
        self._expiry_ms = to_milliseconds(settings.worker.expire_after)
        # The detector accepts slightly late points, except into an aggregated interval that it has scored.
        has_aggregates = any(section.aggregate != "none" for section in (settings.detector, *settings.rules))
        self._lateness_tolerance_ms = 0 if has_aggregates else MAX_DISORDER_MS
        # Every partition receives the heartbeats of every input topic, so only one of them raises the alerts.
        self._should_check_input_silence = partition == 0
        self._topic_sequencers: dict[str, TopicSequencer] = {}
        self._topic_indices: dict[str, int] = {}
        for topic in manifest.input_topics:
            self._add_topic(topic)

    @property
    def capacity(self) -> int:
        """This partition's share of `worker.max_series`."""
        return self._capacity

    @property
    def buffered_count(self) -> int:
        """The number of points in the reorder buffers."""
        return sum(state.reorder_buffer.point_count for state in self._manifest.input_topics.values())

    def get_source_progress(self) -> list[SourceProgress]:
        return self._deduplicator.get_source_progress()

    def process_record(self, record: RepartitionRecord) -> SequencerResult:
        """Apply `record` to the manifest, and return what the processor must score, publish and expire."""
        manifest = self._manifest
        result = SequencerResult()
        manifest.first_wall_time_ms = manifest.first_wall_time_ms or record.wall_time_ms
        arrival_time_ms = manifest.clock.advance_time(record.router_id, record.wall_time_ms)
        now_ms = manifest.clock.now_ms
        topic_sequencer = self._topic_sequencers.get(record.topic) or self._add_topic(record.topic)
        topic_sequencer.update_progress(record, arrival_time_ms)
        source_indices = self._deduplicator.register_sources(record)

        if record.sourced_points or record.member_points or record.rejections:
            record = self._deduplicator.remove_duplicates(record, source_indices)
            result.routed_rejections = [routed.rejection for routed in record.rejections]
            for source_index, offset, rejection_count in record.rejection_allowances:
                manifest.rejection_allowances.setdefault((int(source_indices[source_index]), offset), rejection_count)
            self._add_points(record, source_indices, arrival_time_ms, result)
            self._add_member_points(record, source_indices, result)
        result.add_released_points(topic_sequencer.release_due_points(record.wall_time_ms, now_ms))
        self._derive_points(result)

        result.silence_alerts += topic_sequencer.advance_watermarks(record, arrival_time_ms)
        if self._should_check_input_silence and (alert := topic_sequencer.check_input_silence(record, arrival_time_ms)):
            result.silence_alerts.append(alert)
        if now_ms - manifest.last_cleanup_ms >= min(_CLEANUP_INTERVAL_MS, self._expiry_ms // 2):
            self._run_periodic_cleanup(record.wall_time_ms, result)
        return result

    def measure_progress(self) -> ReportedProgress | None:
        """Return how far all input topics have been received, or None before the first routed record."""
        clock = self._manifest.clock
        if not (latest := clock.find_latest_record()):
            return None
        topic_states = self._manifest.input_topics.values()
        release_time_ms = min(state.progress.get_release_time(clock.now_ms) for state in topic_states)
        return ReportedProgress(latest.router_id, latest.wall_time_ms, max(latest.running_time_ms - release_time_ms, 0))

    def reset_series(self, names: Sequence[str]) -> SequencerResult:
        """Expire the registered series `names`. One with buffered points is registered again, and starts with those."""
        result = SequencerResult()
        self._expire_series(names, result)
        if buffered_names := sorted(self._get_buffered_series_names().intersection(names)):
            self._registry.register_idle_series(buffered_names, self._manifest.clock.now_ms)
        return result

    def is_silent(self, name: str) -> bool:
        """Return True if the series `name` has an open silence incident."""
        return any(topic_sequencer.is_silent(name) for topic_sequencer in self._topic_sequencers.values())

    def _add_topic(self, topic: str) -> TopicSequencer:
        state = self._manifest.input_topics.setdefault(topic, InputTopicState())
        self._topic_indices[topic] = len(self._topic_indices)
        self._topic_sequencers[topic] = TopicSequencer(state, self._silence_settings, self._rule_set)
        return self._topic_sequencers[topic]

    def _add_points(
        self,
        record: RepartitionRecord,
        source_indices: NDArray[np.int32],
        arrival_time_ms: int,
        result: SequencerResult,
    ) -> None:
        """Register the series of `record`, and pass their points to the topic's sequencer."""
        if not record.sourced_points:
            return
        points = record.sourced_points.points
        batch = SourcedPoints(
            points, source_indices[record.sourced_points.source_indices], record.sourced_points.sequence_numbers
        )
        series_rows = self._register_series([series.name for series in points.series], result)
        if series_rows.min() == NO_ROW:
            is_registered = series_rows[points.index] != NO_ROW
            result.unregistered_batches.append(batch.take(np.flatnonzero(~is_registered)))
            self._add_points(record.select_rows(np.flatnonzero(is_registered)), source_indices, arrival_time_ms, result)
            return
        now_ms = self._manifest.clock.now_ms
        topic_sequencer = self._topic_sequencers[record.topic]
        if predecessors := self._registry.find_predecessors(series_rows, batch, now_ms):
            record_source_indices = record.sourced_points.source_indices
            topic_sequencer.measure_disorder(record_source_indices, predecessors, self._lateness_tolerance_ms)
        same_source_counts = self._registry.record_arrivals(series_rows, batch, now_ms)
        released = topic_sequencer.add_points(record, batch, same_source_counts, arrival_time_ms, now_ms)
        result.add_released_points(released)

    def _add_member_points(
        self, record: RepartitionRecord, source_indices: NDArray[np.int32], result: SequencerResult
    ) -> None:
        """Pass the member points of `record` to the deriver, which orders them itself."""
        if not (batch := record.member_points):
            return
        now_ms = self._manifest.clock.now_ms
        added = self._deriver.add_samples(batch.points, self._topic_indices[record.topic], now_ms, record.wall_time_ms)
        if added.heartbeats:
            result.silence_alerts += self._topic_sequencers[record.topic].observe_heartbeats(added.heartbeats)
        if len(added.refused_rows):
            sourced = SourcedPoints(batch.points, source_indices[batch.source_indices], batch.sequence_numbers)
            result.refused_member_points = sourced.take(added.refused_rows)

    def _derive_points(self, result: SequencerResult) -> None:
        """Close the intervals that are due, register their series, and release their points."""
        now_ms = self._manifest.clock.now_ms
        if not (unsettled_indices := self._deriver.unsettled_topic_indices):
            return
        topic_sequencers = list(self._topic_sequencers.values())
        release_times_ms = {index: topic_sequencers[index].get_release_time(now_ms) for index in unsettled_indices}
        if not self._deriver.should_close_intervals(release_times_ms, now_ms):
            return
        result.derived_batch = self._deriver.close_intervals(release_times_ms, now_ms)
        if not (points := result.derived_batch.points):
            return
        batch = SourcedPoints(points, np.full(len(points), NO_SOURCE, np.int32), np.zeros(len(points), np.int64))
        series_rows = self._register_series([series.name for series in points.series], result)
        if series_rows.min() == NO_ROW:
            is_registered = series_rows[points.index] != NO_ROW
            result.unregistered_batches.append(batch.take(np.flatnonzero(~is_registered)))
            batch = batch.take(np.flatnonzero(is_registered))
        if batch:
            self._registry.record_arrivals(series_rows[series_rows != NO_ROW], batch, now_ms)
            result.released_batches.append(batch)

    def _register_series(self, names: Sequence[str], result: SequencerResult) -> NDArray[np.int64]:
        """Return the registry row of each name, or NO_ROW. New series replace long-idle ones if it is full."""
        series_rows = self._registry.register_series(names, self._capacity)
        if series_rows.min() != NO_ROW:
            return series_rows
        replaceable_names = self._registry.find_replaceable_series(self._manifest.clock.now_ms)
        if not replaceable_names:
            return series_rows
        # The series of this record are not idle, although their arrival has not been recorded yet.
        protected_names = self._get_buffered_series_names().union(names)
        replaced_count = max(
            self._registry.compute_missing_capacity(names, self._capacity), int(_MIN_REPLACED_SHARE * self._capacity)
        )
        replaced_names = [name for name in replaceable_names if name not in protected_names][:replaced_count]
        self._expire_series(replaced_names, result)
        return self._registry.register_series(names, self._capacity)

    def _run_periodic_cleanup(self, wall_time_ms: int, result: SequencerResult) -> None:
        """Release the due points of all topics, and expire the series that have been idle for `expire_after`."""
        now_ms = self._manifest.clock.now_ms
        stopped_names = self._registry.find_stopped_series(self._manifest.last_cleanup_ms, now_ms)
        result.ended_series_names = list(filter(self._is_unmonitored, stopped_names))
        self._manifest.last_cleanup_ms = now_ms
        # A topic that is no longer read has no heartbeat that would release its points.
        for topic_sequencer in self._topic_sequencers.values():
            result.add_released_points(topic_sequencer.release_due_points(wall_time_ms, now_ms))
        family_expiry_ms = min(self._expiry_ms, _FULL_FAMILY_EXPIRY_MS) if self._deriver.is_full else self._expiry_ms
        if monitored_names := self._deriver.remove_expired_members(now_ms - family_expiry_ms):
            # A registered series keeps its silence incident until that ends by itself, or the series expires.
            unregistered_names = [name for name in monitored_names if name not in self._registry]
            for topic_sequencer in self._topic_sequencers.values():
                result.silence_alerts += topic_sequencer.remove_series(unregistered_names)
        if idle_names := self._registry.find_idle_series(now_ms, self._expiry_ms):
            buffered_names = self._get_buffered_series_names()
            self._expire_series([name for name in idle_names if name not in buffered_names], result)

    def _is_unmonitored(self, name: str) -> bool:
        """Return True if the series `name` ends without a silence alert: it is of an instance, or no longer scored."""
        plan = self._plan
        if plan.is_derived(name):
            return False
        return plan.is_replaceable(parse_series_name(name)[1]) or not plan.classify_series(Series(name)).is_scored

    def _expire_series(self, names: Sequence[str], result: SequencerResult) -> None:
        if not names:
            return
        for topic_sequencer in self._topic_sequencers.values():
            result.silence_alerts += topic_sequencer.remove_series(names)
        result.expired_series_ids |= {name: self._registry.get_series_id(name) for name in names}
        self._registry.remove_series(names)

    def _get_buffered_series_names(self) -> set[str]:
        topic_states = self._manifest.input_topics.values()
        return set().union(*(state.reorder_buffer.get_series_names() for state in topic_states))
