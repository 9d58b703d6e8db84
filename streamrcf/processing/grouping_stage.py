"""The stage of the grouping partition: reports of evidence in, pages out."""

import msgspec

from streamrcf.config.pages import PagesSettings
from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.grouper import Grouper
from streamrcf.grouping.state import GroupingState
from streamrcf.page_records import PageRecord
from streamrcf.processing.evidence_receiver import EvidenceReceiver, ReporterState
from streamrcf.processing.payloads import EvidenceReport
from streamrcf.processing.running_clock import RunningClock


class GroupingStageState(msgspec.Struct, forbid_unknown_fields=True):
    """The stored state of a `GroupingStage`."""

    grouping: GroupingState = msgspec.field(default_factory=GroupingState)
    # By partition.
    reporters: dict[int, ReporterState] = {}


class GroupingStage:
    """Groups the evidence of `partition_count` partitions in the running time of `clock`. Updates `state` in place."""

    def __init__(
        self,
        settings: PagesSettings,
        rule_set: RuleSet,
        state: GroupingStageState,
        partition_count: int,
        clock: RunningClock,
    ) -> None:
        self._receiver = EvidenceReceiver(state.reporters, partition_count, clock)
        self._grouper = Grouper(settings, rule_set, state.grouping)
        self._clock = clock

    def process_report(self, report: EvidenceReport) -> list[PageRecord]:
        """Add the new evidence of `report`, and return the page records that are due."""
        now_ms = self._clock.now_ms
        evidence = self._receiver.receive_report(report)
        pages = self._grouper.add_evidence(evidence, now_ms) if evidence else []
        return pages + self._grouper.advance_time(self._receiver.complete_time_ms, now_ms)
