"""The processor of one partition: repartition records in; scores, alerts, pages and rejections out.

All output is a function of the partition's records. It does not depend on how they are batched, on checkpoints, or on
which series are in memory. Only the division of evidence into reports does, and its receiver makes up for that.
"""

from collections.abc import Iterator, KeysView, Sequence

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.detect.output.description import SeriesDescription
from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.state import GroupingState
from streamrcf.processing import payloads
from streamrcf.processing.deduplicator import SourceProgress
from streamrcf.processing.evidence_reporter import EvidenceReporter
from streamrcf.processing.grouping_stage import GroupingStage, GroupingStageState
from streamrcf.processing.history_learner import HistoryLearner
from streamrcf.processing.manifest import MANIFEST_FORMAT, Manifest
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.processing.mutes import Mute, MuteFilter, select_mutes
from streamrcf.processing.outputs import LearnedHistory, ProcessorOutput, StateLoss
from streamrcf.processing.point_scorer import PointScorer
from streamrcf.processing.publisher import Publisher
from streamrcf.processing.rejections import EncodedRejection, build_record_fields, encode_rejection
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.sequencer import Sequencer
from streamrcf.processing.series_cache import SeriesCache
from streamrcf.processing.sourced_points import POSITION_BITS, Source
from streamrcf.processing.stored_rules import decode_rules, encode_rules
from streamrcf.rejection_causes import RejectionCause
from streamrcf.series_names import compile_name_matcher
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import Checkpoint, CheckpointMarker, ManifestLostError, StateStore

# Replaying this many member samples costs about as much as replaying one scored point.
_MEMBER_SAMPLES_PER_POINT = 8
# Storing this many members or waiting samples counts as storing one buffered point.
_MEMBERS_PER_BUFFERED_POINT = 4
# A replay of history repeats the learning, and none of the decoding and encoding that a routed point costs.
_HISTORY_POINTS_PER_ROUTED_POINT = 8


class PartitionProcessor:
    """Processes `partition` of `repartition_topic`, starting from checkpoint `marker`.

    `database` must have caught up with the changelog. Any method can raise StateCorruptedError, after which the
    processor must be closed and the database restored.
    """

    def __init__(
        self,
        settings: Settings,
        partition: int,
        database: RocksDBPartition,
        marker: CheckpointMarker,
        memory_budget: MemoryBudget,
        repartition_topic: str,
    ) -> None:
        self._store = StateStore(database, marker)
        self._store.abort_uncommitted_checkpoints()
        self._settings = settings
        self._memory_budget = memory_budget
        self._own_source = Source(repartition_topic, marker.repartition_topic_id, partition)
        self._next_offset = marker.next_offset
        self._uncheckpointed_count = 0
        self._unreported_losses: list[str] = []
        self._manifest = manifest = self._load_manifest()
        self._has_stored_rules = manifest.rules_json is not None
        manifest.rules_json = manifest.rules_json or encode_rules(settings.rules)
        if partition == payloads.GROUPING_PARTITION:
            manifest.grouping_stage = manifest.grouping_stage or GroupingStageState()
        self._reported_member_count = 0
        self._mute_filter = MuteFilter(manifest.mutes)
        self._evidence_reporter = EvidenceReporter()
        self._build_stages(manifest.rules_json)

    @property
    def database(self) -> RocksDBPartition:
        return self._store.database

    @property
    def next_offset(self) -> int:
        """The offset of the next repartition record to process."""
        return self._next_offset

    @property
    def checkpoint_version(self) -> int:
        """The version of the last checkpoint, or -1."""
        return self._store.marker.version

    @property
    def checkpoint_offset(self) -> int:
        """The offset from which a restore of the last checkpoint replays."""
        return self._store.marker.next_offset

    @property
    def uncheckpointed_count(self) -> int:
        """The work that a crash would repeat: points, rejections, expiries and scores of filled gaps."""
        return self._uncheckpointed_count

    @property
    def staged_bytes(self) -> int:
        """The size of the series changes that are in memory until the next checkpoint."""
        return self._store.staged_bytes

    @property
    def buffered_count(self) -> int:
        """The number of points in the reorder buffers."""
        return self._sequencer.buffered_count

    @property
    def manifest_point_count(self) -> int:
        """What every checkpoint stores again: the buffered points, and their equivalent in members and samples."""
        derive = self._manifest.derive
        return self.buffered_count + (len(derive.member_names) + derive.pending_count) // _MEMBERS_PER_BUFFERED_POINT

    @property
    def input_topics(self) -> KeysView[str]:
        """The input topics from which this partition has ever received a record."""
        return self._manifest.input_topics.keys()

    @property
    def rule_set(self) -> RuleSet:
        """The rules in force: those of the last rules change, or else those with which the partition began."""
        return self._rule_set

    @property
    def rules_json(self) -> bytes | None:
        """The same rules, as `encode_rules` returns them."""
        return self._manifest.rules_json

    @property
    def has_stored_rules(self) -> bool:
        """False until a checkpoint has the rules. Until then, a replay starts with those of its settings."""
        return self._has_stored_rules

    @property
    def active_mutes(self) -> list[Mute]:
        return list(self._manifest.mutes.active_mutes)

    @property
    def mutes(self) -> list[Mute]:
        """The mutes that have ended recently, followed by the active ones."""
        return self._manifest.mutes.ended_mutes + self._manifest.mutes.active_mutes

    @property
    def grouping_state(self) -> GroupingState | None:
        """The state of the grouper, if this is the grouping partition."""
        return self._manifest.grouping_stage.grouping if self._manifest.grouping_stage else None

    def list_series(self) -> list[str]:
        """Return the names of the scored series, derived ones included."""
        return list(self._manifest.series_registry)

    def describe_series(self, name: str) -> SeriesDescription | None:
        """Return the state of the series `name`, or None if it has learned no point."""
        return self._series_cache.describe_series(name) if name in self._manifest.series_registry else None

    def is_live(self, name: str) -> bool:
        """Return True if the series `name` has had a point that is not from a backfill."""
        return self._manifest.series_registry.get_first_event_time(name) is not None

    def is_silent(self, name: str) -> bool:
        """Return True if the series `name` has an open silence incident."""
        return self._sequencer.is_silent(name)

    def get_source_progress(self) -> list[SourceProgress]:
        """Return how far this partition has received each input partition, in the order of their first appearance."""
        return self._sequencer.get_source_progress()

    def process_records(self, records: Sequence[tuple[int, bytes | None]]) -> Iterator[ProcessorOutput]:
        """Process `records`, given as offset and value, and yield their output in pieces of bounded size.

        The work is done as the iterator is consumed. Exhaust it before calling any other method except `close`.
        """
        if not records:
            return
        end_offset = records[-1][0] + 1
        self._start_evidence_batch(records[0][0], end_offset)
        for offset, value in records:
            try:
                record = self._decode_record(value or b"")
            except ValueError as error:
                yield self._reject_foreign_record(offset, value or b"", error)
                continue
            if record.payload is None:
                yield from self._process_routed_record(record)
            else:
                yield from self._apply_payload(record.payload, record.wall_time_ms)
        yield from self._point_scorer.score_pending_points()
        if progress := self._sequencer.measure_progress():
            yield from self._evidence_reporter.finish_batch(progress, self._manifest.clock.now_ms)
        self._collect_stage_results()
        self._report_member_count(len(self._manifest.derive.member_names))
        while self._unreported_losses:
            yield StateLoss(self._unreported_losses.pop(0))
        self._next_offset = end_offset

    def seek(self, offset: int) -> None:
        """Continue at `offset`: a later one if retention has deleted records, an earlier one after a truncation."""
        self._manifest.truncation_count += offset <= self._next_offset
        self._next_offset = offset
        self._uncheckpointed_count += 1

    def prepare_checkpoint(self, version: int) -> Checkpoint:
        """Return the changelog records of checkpoint `version`. Process no record before `apply_checkpoint`."""
        self._series_cache.evict_idle_series(self._manifest.clock.now_ms)
        self._series_cache.stage_changes()
        self._history_cache.stage_changes()
        self._point_scorer.remove_finished_allowances()
        manifest = MANIFEST_FORMAT.serialize(self._manifest)
        series_ids = self._manifest.series_registry.get_series_ids() | self._manifest.backfill.registry.get_series_ids()
        return self._store.prepare_checkpoint(version, self._next_offset, manifest, series_ids)

    def apply_checkpoint(self, checkpoint: Checkpoint, changelog_position: int) -> None:
        """Write a committed checkpoint to the database. `changelog_position` is the offset after its commit marker."""
        self._store.apply_checkpoint(checkpoint, changelog_position)
        self._uncheckpointed_count = 0
        self._has_stored_rules = True

    def abort_uncommitted_checkpoints(self) -> None:
        """Disregard the checkpoints that other workers began. Call this when the processor regains its partition."""
        self._store.abort_uncommitted_checkpoints()

    def close(self) -> None:
        """Return the processor's share to the memory budget. The database stays open."""
        self._series_cache.close()
        self._history_cache.close()
        self._report_member_count(0)

    def _load_manifest(self) -> Manifest:
        try:
            return self._store.load_manifest(MANIFEST_FORMAT) or Manifest()
        except ManifestLostError as error:
            self._store.discard_committed_state()
            self._unreported_losses.append(f"partition {self._own_source.partition} starts without state: {error}")
            self._uncheckpointed_count += 1
            return Manifest()

    def _build_stages(self, rules_json: bytes) -> None:
        """Create the stages that depend on the rules. All their state is in the manifest and the store."""
        settings = self._settings.model_copy(update={"rules": decode_rules(rules_json)})
        manifest = self._manifest
        registry = manifest.series_registry
        partition_count = self._store.marker.partition_count
        plan = DerivePlan(settings)
        self._rule_set = rule_set = RuleSet(settings.detector, plan.rules)
        self._sequencer = Sequencer(settings, plan, self._own_source.partition, partition_count, manifest)
        self._report_member_count(len(manifest.derive.member_names))
        self._series_cache = SeriesCache(rule_set, registry, self._store, self._memory_budget)
        self._history_cache = SeriesCache(rule_set, manifest.backfill.registry, self._store, self._memory_budget)
        self._history_learner = HistoryLearner(
            manifest.backfill, self._history_cache, registry, self._series_cache, self._sequencer.capacity
        )
        self._publisher = Publisher(settings.worker, rule_set, manifest, self._mute_filter, self._evidence_reporter)
        self._point_scorer = PointScorer(
            plan, manifest, self._series_cache, self._publisher, settings.worker.max_series
        )
        self._grouping_stage = None
        if stage_state := manifest.grouping_stage:
            self._grouping_stage = GroupingStage(settings.pages, rule_set, stage_state, partition_count, manifest.clock)

    def _start_evidence_batch(self, start_offset: int, end_offset: int) -> None:
        source = self._own_source
        source_generation = f"{source.source_generation}-{self._manifest.truncation_count}"
        # After a truncation, the checkpoint can be ahead of the records until the next one is written.
        checkpoint_offset = min(self.checkpoint_offset, start_offset)
        self._evidence_reporter.start_batch(
            payloads.EvidenceReport(source.partition, source_generation, start_offset, end_offset, checkpoint_offset)
        )

    def _decode_record(self, value: bytes) -> RepartitionRecord:
        """Return the record that `value` encodes. Raise ValueError if no worker or command can have written it."""
        record = RepartitionRecord.deserialize(value)
        match record.payload:
            case payloads.RulesChange(rules_json):
                decode_rules(rules_json)
            case payloads.EvidenceReport(partition):
                if not (self._grouping_stage and 0 <= partition < self._store.marker.partition_count):
                    raise ValueError(f"evidence of partition {partition} does not belong here")
        return record

    def _process_routed_record(self, record: RepartitionRecord) -> Iterator[ProcessorOutput]:
        if expired_mutes := self._mute_filter.find_expired_mutes(record.wall_time_ms):
            yield from self._point_scorer.score_pending_points()
            released_alerts = self._mute_filter.end_mutes(expired_mutes, record.wall_time_ms)
            yield from self._publisher.publish_unmuted_alerts(released_alerts)
        self._uncheckpointed_count += len(record.sourced_points or ()) + len(record.rejections)
        self._uncheckpointed_count += -(-len(record.member_points or ()) // _MEMBER_SAMPLES_PER_POINT)
        result = self._sequencer.process_record(record)
        yield from self._point_scorer.apply_result(result, record.wall_time_ms)
        if result.ended_series_names:
            yield from self._point_scorer.score_pending_points()
            names = [name for name in result.ended_series_names if self._has_open_incident(name)]
            yield from self._point_scorer.apply_result(self._sequencer.reset_series(names), record.wall_time_ms)
        self._history_learner.remove_abandoned_backfills(self._manifest.clock.now_ms)

    def _has_open_incident(self, name: str) -> bool:
        description = self.describe_series(name)
        return description is not None and description.incident is not None

    def _apply_payload(self, payload: payloads.Payload, wall_time_ms: int) -> Iterator[ProcessorOutput]:
        if isinstance(payload, payloads.EvidenceReport):
            assert self._grouping_stage
            pages = self._grouping_stage.process_report(payload)
            self._uncheckpointed_count += len(payload.evidence or ()) + len(pages)
            yield from self._publisher.publish_pages(pages)
            return
        # Every other payload affects the points after its offset, and none before it.
        yield from self._point_scorer.score_pending_points()
        self._uncheckpointed_count += 1
        now_ms = self._manifest.clock.now_ms
        match payload:
            case payloads.MuteCommand(mute):
                yield from self._publisher.publish_unmuted_alerts(self._mute_filter.add_mute(mute))
            case payloads.UnmuteCommand(glob):
                released_alerts = self._mute_filter.end_mutes(select_mutes(self.active_mutes, glob), wall_time_ms)
                yield from self._publisher.publish_unmuted_alerts(released_alerts)
            case payloads.ResetCommand(glob):
                names = list(filter(compile_name_matcher(glob), self._manifest.series_registry))
                yield from self._point_scorer.apply_result(self._sequencer.reset_series(names), wall_time_ms)
            case payloads.RulesChange(rules_json):
                self._change_rules(rules_json)
            case payloads.HistoryPoints():
                self._uncheckpointed_count += len(payload.points) // _HISTORY_POINTS_PER_ROUTED_POINT
                yield from map(LearnedHistory, self._history_learner.learn_points(payload, now_ms))
            case payloads.HistoryCommit():
                yield from map(LearnedHistory, self._history_learner.commit_series(payload, now_ms))

    def _change_rules(self, rules_json: bytes) -> None:
        """Apply the rules `rules_json` as a restart would: each series is loaded under them at its next point."""
        if rules_json == self._manifest.rules_json:
            return
        self._series_cache.evict_all_series()
        self._history_cache.evict_all_series()
        self._collect_stage_results()
        self.close()
        self._manifest.rules_json = rules_json
        self._build_stages(rules_json)

    def _report_member_count(self, member_count: int) -> None:
        self._memory_budget.update_member_count(self._reported_member_count, member_count)
        self._reported_member_count = member_count

    def _collect_stage_results(self) -> None:
        self._uncheckpointed_count += self._point_scorer.pop_generated_count()
        self._unreported_losses += self._series_cache.pop_loss_details() + self._history_cache.pop_loss_details()

    def _reject_foreign_record(self, offset: int, value: bytes, error: ValueError) -> EncodedRejection:
        """Return the rejection of a record that something other than a router wrote to the repartition topic."""
        self._uncheckpointed_count += 1
        detail = f"topic {self._own_source.topic} is internal, and this is not a repartition record: {error}"
        fields = build_record_fields(value)
        return encode_rejection(self._own_source, offset << POSITION_BITS, RejectionCause.WRONG_SHAPE, detail, fields)
