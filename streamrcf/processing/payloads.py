"""What a repartition record can carry in place of routed input. Each payload takes effect at its record's offset."""

import msgspec
import numpy as np

from streamrcf.grouping.evidence import Evidence
from streamrcf.points import Points
from streamrcf.processing.mutes import Mute

# The partition that receives the evidence of all partitions, and owns the grouping state.
GROUPING_PARTITION = 0


class _Payload(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The tag and the field order of each subclass are stored."""


class MuteCommand(_Payload, tag="mute"):
    mute: Mute


class UnmuteCommand(_Payload, tag="unmute"):
    """Ends the mutes that `mutes.select_mutes` finds for `glob`."""

    glob: str


class ResetCommand(_Payload, tag="reset"):
    """Deletes all that the series that match `glob` have learned."""

    glob: str


class RulesChange(_Payload, tag="rules"):
    """Replaces the [[rules]]. `rules_json` is a result of `stored_rules.encode_rules`."""

    rules_json: bytes


class HistoryPoints(_Payload, tag="history"):
    """The next points of a backfill. `backfill_id` is the wall time of its start, so a later one has a higher id."""

    backfill_id: int
    points: Points

    def split_in_halves(self) -> list["HistoryPoints"]:
        halves = np.array_split(np.arange(len(self.points)), 2)
        return [HistoryPoints(self.backfill_id, self.points.take(rows)) for rows in halves]


class HistoryCommit(_Payload, tag="history_commit"):
    """Replaces the model of each of `series_names` with the one that has learned the points of the backfill."""

    backfill_id: int
    series_names: list[str]


class ReportedProgress(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """All evidence is reported for the input that existed `lag_ms` before a router wrote a record at `wall_time_ms`."""

    router_id: int
    wall_time_ms: int
    lag_ms: int


class EvidenceReport(_Payload, tag="evidence"):
    """Evidence from the records `start_offset` to `end_offset` (exclusive) of `partition`.

    These records can take several reports. Only the last has `progress`.
    """

    partition: int
    # It changes whenever the offsets of the partition go back.
    source_generation: str
    start_offset: int
    end_offset: int
    # No owner of the partition will process the records before this offset again.
    checkpoint_offset: int
    evidence: Evidence | None = None
    progress: ReportedProgress | None = None


Payload = MuteCommand | UnmuteCommand | ResetCommand | RulesChange | HistoryPoints | HistoryCommit | EvidenceReport
