"""Collects what `streamrcf explain` shows of a series at one time."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from streamrcf.config.settings import Settings
from streamrcf.control.replica import AppReplica, open_replica
from streamrcf.detect.output.description import SeriesDescription
from streamrcf.detect.rules import RuleSet
from streamrcf.errors import StreamrcfError
from streamrcf.grouping.decisions import IncidentDecision, find_decision, format_decision
from streamrcf.inspection.published_records import PublishedScore, read_alerts, read_scores
from streamrcf.inspection.series_status import SeriesStatus, build_series_status, find_mutes
from streamrcf.inspection.verdict import Verdict, build_verdict
from streamrcf.kafka.alerts import Alert
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.mutes import Mute
from streamrcf.processing.payloads import GROUPING_PARTITION
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.records import format_timestamp
from streamrcf.series_names import compile_name_matcher, format_series_name, parse_series_name
from streamrcf.time_units import SECOND_MS, format_duration

# The window has this many parts before the time for each part after it.
_PARTS_BEFORE_TIME = 3
_MAX_LISTED_NAME_COUNT = 5


class Explanation(NamedTuple):
    """`score` is the one of `scores` that is nearest to the time. `decision` is that on paging its incident."""

    status: SeriesStatus
    scores: Sequence[PublishedScore]
    score: PublishedScore | None
    verdict: Verdict
    decision: IncidentDecision | None

    @property
    def page_reason(self) -> str | None:
        """A sentence on whether the incident paged, or None if the point has no published incident."""
        if self.decision:
            return format_decision(self.decision)
        return "No decision on paging is stored: it takes about 30 s" if self.verdict.alert else None

    def build_record(self) -> dict[str, object]:
        """Return the JSON form, which docs/commands.md defines."""
        record: dict[str, object] = {"series": self.status["series"]}
        if self.score:
            record |= msgspec.structs.asdict(self.score) | {"timestamp": format_timestamp(self.score.time_ms)}
        alert = self.verdict.alert
        decision = self.decision
        return record | {
            "outcome": self.verdict.outcome,
            "reason": self.verdict.reason,
            "alert": alert and {"id": alert.id, "incident": alert.incident, "summary": alert.summary},
            "paging": decision
            and {
                "outcome": decision.outcome,
                "page": decision.page,
                "score": decision.score,
                "threshold": decision.threshold,
                "reason": self.page_reason,
            },
            "status": self.status,
        }


class _SeriesContext(NamedTuple):
    status: SeriesStatus
    description: SeriesDescription | None
    mutes: list[Mute]
    rule_set: RuleSet


async def explain_point(
    settings: Settings, pattern: str, time_ms: int | None, window_ms: int, now_ms: int
) -> Explanation:
    """Explain the point nearest to `time_ms`, by default the last one, within a window of `window_ms` around it.

    `pattern` is the name of a series, or a glob that matches only one.
    """
    topics = TopicNames(settings.app_id)
    async with open_replica(settings) as replica:
        status, description, mutes, rule_set = await _find_series(replica, pattern, now_ms)
        series = status["series"]
        if time_ms is None:
            time_ms = now_ms if description is None or description.last_time_ms is None else description.last_time_ms
            end_ms = time_ms
        else:
            end_ms = time_ms + window_ms // (_PARTS_BEFORE_TIME + 1)
        scores = await read_scores(replica.admin, topics.scores, series, end_ms - window_ms, end_ms)
        if not scores:
            reason = (
                f"{topics.scores} has no score in the {format_duration(window_ms)} up to {format_timestamp(end_ms)}. "
                "Backfilled history has none, and worker.scores can omit them; --window widens the search"
            )
            return Explanation(status, [], None, Verdict("no_score", reason), None)
        score = min(reversed(scores), key=lambda score: abs(score.time_ms - time_ms))
        if description:
            _complete_score(score, description)
        alerts = await read_alerts(replica.admin, topics.alerts, series)
        verdict = build_verdict(series, score, alerts, mutes, rule_set)
        decision = await _fetch_decision(replica, verdict.alert) if verdict.alert else None
    return Explanation(status, scores, score, verdict, decision)


async def _find_series(replica: AppReplica, pattern: str, now_ms: int) -> _SeriesContext:
    # The labels of a name can be typed in any order.
    name = format_series_name(*parse_series_name(pattern))
    for partition in replica.list_candidate_partitions(name):
        async with replica.restore_partition(partition) as processor:
            if name in processor.list_series():
                return _build_context(processor, name, now_ms)
    is_match = compile_name_matcher(pattern)
    matches = []
    context = None
    for partition in range(replica.partition_count):
        async with replica.restore_partition(partition) as processor:
            matches += [name for name in processor.list_series() if name == pattern or is_match(name)]
            if matches and not context:
                context = _build_context(processor, matches[0], now_ms)
    if context is None:
        raise StreamrcfError(f"no series matches {pattern!r}; `streamrcf series` lists them")
    if len(matches) > 1:
        examples = ", ".join(map(repr, sorted(matches)[:_MAX_LISTED_NAME_COUNT]))
        raise StreamrcfError(f"{len(matches):,} series match {pattern!r}; name one, such as {examples}")
    return context


def _build_context(processor: PartitionProcessor, name: str, now_ms: int) -> _SeriesContext:
    status = build_series_status(processor, name, now_ms)
    return _SeriesContext(status, processor.describe_series(name), find_mutes(processor, name), processor.rule_set)


def _complete_score(score: PublishedScore, description: SeriesDescription) -> None:
    """Add the fields that the record of a point far below the threshold lacks, as far as the state has them."""
    if score.threshold is None:
        score.threshold = description.threshold
        if score.time_ms == description.last_time_ms and not score.warming_up:
            score.components = description.last_components
            score.reference = description.last_reference


async def _fetch_decision(replica: AppReplica, alert: Alert) -> IncidentDecision | None:
    async with replica.restore_partition(GROUPING_PARTITION) as processor:
        state = processor.grouping_state
        decision = find_decision(state.decisions, alert.series, _to_unix_ms(alert.started_at)) if state else None
    return decision if decision and decision.incident == alert.incident else None


def _to_unix_ms(date_time: datetime) -> int:
    return round(date_time.timestamp() * SECOND_MS)
