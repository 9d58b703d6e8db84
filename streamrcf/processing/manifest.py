"""The manifest: all state of a partition other than the histories of its series. Each checkpoint stores it whole."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamrcf.derive.state import DeriveState
from streamrcf.detect.alerting.silence import SilenceState
from streamrcf.processing.backfill_state import BackfillState
from streamrcf.processing.disorder import DisorderEstimate
from streamrcf.processing.grouping_stage import GroupingStageState
from streamrcf.processing.input_progress import InputProgress
from streamrcf.processing.input_silence import InputSilence
from streamrcf.processing.manifest_migrations import migrate_manifest_version_1
from streamrcf.processing.mutes import MuteState
from streamrcf.processing.reorder_buffer import ReorderBuffer
from streamrcf.processing.running_clock import RunningClock
from streamrcf.processing.series_registry import SeriesRegistry
from streamrcf.processing.sourced_points import Source
from streamrcf.state.serialization import StoredFormat


class PendingWatermark(NamedTuple):
    """A watermark that takes effect once all points that arrived before it have been released."""

    arrival_time_ms: int
    event_time_ms: int


class InputTopicState(msgspec.Struct, forbid_unknown_fields=True):
    """What a partition keeps for one input topic."""

    progress: InputProgress = msgspec.field(default_factory=InputProgress)
    reorder_buffer: ReorderBuffer = msgspec.field(default_factory=ReorderBuffer, name="merge")
    series_silence: SilenceState = msgspec.field(default_factory=SilenceState)
    input_silence: InputSilence = msgspec.field(default_factory=InputSilence)
    pending_watermarks: list[PendingWatermark] = msgspec.field(default_factory=list, name="ticks")
    disorder: DisorderEstimate = msgspec.field(default_factory=DisorderEstimate)
    # The running time at which the reorder buffer was last sorted.
    last_release_ms: int = 0


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    """A field of this struct, or of a struct in it, is added only with a new format version and a migration."""

    # The wall time of the partition's first record. An alert for an earlier event time is historical.
    first_wall_time_ms: int | None = msgspec.field(default=None, name="first_wall_ms")
    clock: RunningClock = msgspec.field(default_factory=RunningClock)
    # Append-only, since buffered points and the series registry refer to sources by index.
    sources: list[Source] = []
    # A point or a rejection with a sequence number up to that of its source is a duplicate.
    max_sequence_by_source: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0, np.int64), name="highest")
    input_topics: dict[str, InputTopicState] = msgspec.field(default_factory=dict, name="feeds")
    series_registry: SeriesRegistry = msgspec.field(default_factory=SeriesRegistry, name="roster")
    # The running time of the last periodic cleanup.
    last_cleanup_ms: int = msgspec.field(default=0, name="chores_at")
    # The highest `SourceStatus.acknowledged_offset` of each source, or 0.
    acknowledged_offset_by_source: list[int] = []
    # The rejections that may still be published, by the source index and the offset of an input record.
    rejection_allowances: dict[tuple[int, int], int] = {}
    # Its topic indices are positions in `input_topics`.
    derive: DeriveState = msgspec.field(default_factory=DeriveState)
    # How often Kafka has truncated this partition of the repartition topic.
    truncation_count: int = 0
    # The rules in force, from `stored_rules.encode_rules`. Without them, those of the settings apply.
    rules_json: bytes | None = None
    mutes: MuteState = msgspec.field(default_factory=MuteState)
    backfill: BackfillState = msgspec.field(default_factory=BackfillState)
    # Only the grouping partition has it.
    grouping_stage: GroupingStageState | None = None
    # For `worker.scores_every`: the index of the interval of each series' last score.
    score_interval_by_series: dict[str, int] = {}


MANIFEST_FORMAT = StoredFormat("the partition manifest", Manifest, 2, {1: migrate_manifest_version_1})
