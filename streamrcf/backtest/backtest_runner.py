"""Scores the points of a store on all CPUs. No output depends on their number."""

import logging
import shutil
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import orjson

from streamrcf.backtest.derived_store import DerivedShard, DerivedStore
from streamrcf.backtest.evidence_store import EvidenceStore
from streamrcf.backtest.html_report import HtmlReport
from streamrcf.backtest.series_summary import SeriesSummary
from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.derive.silence_rules import MemberSilenceRules
from streamrcf.detect.alerting.silence import SilenceMonitor
from streamrcf.detect.detector import Detector
from streamrcf.detect.output.result import DetectionResult
from streamrcf.detect.rules import RuleSet, find_rule_warnings
from streamrcf.files.point_store import PointBatch, PointStore, SeriesShard
from streamrcf.files.workspace import CPU_COUNT
from streamrcf.grouping.evidence import Evidence
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.grouping.grouper import Grouper
from streamrcf.page_records import PageRecord
from streamrcf.records import AlertRecord

logger = logging.getLogger(__name__)

# Results are consumed in order, so finished shards wait for a slower one, with their scores on disk.
_MAX_PENDING_SHARDS = 8 * CPU_COUNT


class EncodedAlert(NamedTuple):
    """An alert as a line of JSON, which takes a third of the memory of a dictionary."""

    timestamp: str
    is_firing: bool
    json: bytes


class BacktestResult(NamedTuple):
    """Both lists are in time order."""

    alerts: list[EncodedAlert]
    pages: list[PageRecord]


@dataclass
class _ShardResult:
    scores_path: Path
    alerts: list[EncodedAlert] = field(default_factory=list)
    summaries: list[SeriesSummary] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    score_count: int = 0
    warming_up_count: int = 0


class BacktestRunner:
    def __init__(
        self, store: PointStore, settings: Settings, report: HtmlReport | None, report_progress: Callable[[int], None]
    ) -> None:
        """`report_progress` is called from any thread with the point count of each scored batch."""
        self._store = store
        self._settings = settings
        self._report = report
        self._report_progress = report_progress
        self._stop_event = threading.Event()
        self._plan = DerivePlan(settings)
        self._derived_store = DerivedStore(store, self._plan, settings.rollup.max_members * settings.worker.partitions)

    def run(self, scores_output: BinaryIO | None, should_group: bool) -> BacktestResult:
        """Write the scores to `scores_output`, series by series. Return the alerts, and the pages if `should_group`.

        Raises StreamrcfError if the detector rejects all points of a file.
        """
        rule_set = RuleSet(self._settings.detector, self._settings.rules)
        all_series = (series for shard in self._iter_shards() for series in shard.series_by_variant.values())
        for warning in find_rule_warnings(rule_set, all_series):
            logger.warning("%s", warning)
        silence_alerts = self._detect_silence()
        if self._report:
            self._report.add_silence_alerts(silence_alerts)
        evidence_store = EvidenceStore(self._store.workspace)
        if should_group:
            evidence_store.add_evidence(EvidenceExtractor(rule_set).extract_from_alerts(silence_alerts))
        alerts: list[EncodedAlert] = []
        score_count = 0
        warming_up_count = 0
        with closing(self._score_shards(scores_output is not None, should_group)) as results:
            for result in results:
                alerts += result.alerts
                evidence_store.add_evidence(Evidence.concatenate(result.evidence))
                score_count += result.score_count
                warming_up_count += result.warming_up_count
                if scores_output:
                    with result.scores_path.open("rb") as shard_scores:
                        shutil.copyfileobj(shard_scores, scores_output)
                    result.scores_path.unlink()
                if self._report:
                    for summary in result.summaries:
                        self._report.add_summary(summary)
        self._store.check_accepted_points()
        if derived_count := sum(len(shard.series_by_variant) for shard in self._derived_store.shards):
            logger.info("derived series: %s", f"{derived_count:,}")
        _warn_if_too_short(score_count, warming_up_count)
        alerts = sorted([*alerts, *map(_encode_alert, silence_alerts)], key=attrgetter("timestamp"))
        grouper = Grouper(self._settings.pages, rule_set)
        pages = chain.from_iterable(map(grouper.group_evidence, evidence_store.iter_batches()))
        return BacktestResult(alerts, [{**page, "historical": True} for page in pages])

    def _iter_shards(self) -> Iterator[SeriesShard]:
        return chain(self._store.iter_shards(), self._derived_store.shards)

    def _detect_silence(self) -> list[AlertRecord]:
        """Return the silence alerts. Each file has its own clock, so files with different time ranges raise none."""
        rule_set = MemberSilenceRules(self._settings, self._plan, self._derived_store.unscored_names)
        alerts_by_id: dict[str, AlertRecord] = {}
        for timeline in self._store.iter_timelines():
            monitor = SilenceMonitor(self._settings.silence, rule_set)
            for points in map(self._derived_store.add_heartbeats, timeline):
                alerts_by_id |= {alert["id"]: alert for alert in monitor.process_points(points)}
        return list(alerts_by_id.values())

    def _score_shards(self, should_write_scores: bool, should_group: bool) -> Generator[_ShardResult, None, None]:
        pending_results: deque[Future[_ShardResult]] = deque()
        with ThreadPoolExecutor(CPU_COUNT) as executor:
            try:
                for shard in self._iter_shards():
                    pending_results.append(executor.submit(self._score_shard, shard, should_write_scores, should_group))
                    if len(pending_results) == _MAX_PENDING_SHARDS:
                        yield pending_results.popleft().result()
                while pending_results:
                    yield pending_results.popleft().result()
            finally:
                self._stop_event.set()
                executor.shutdown(cancel_futures=True)

    def _score_shard(self, shard: SeriesShard, should_write_scores: bool, should_group: bool) -> _ShardResult:
        report = self._report
        extra_sensitivities = report.extra_sensitivities if report else ()
        detector = Detector(self._settings.detector, self._plan.rules, extra_sensitivities=extra_sensitivities)
        extractor = EvidenceExtractor(detector.rule_set)
        summarizer = report.create_summarizer(shard) if report else None
        shard_result = _ShardResult(self._store.workspace.directory / f"scores{shard.start_index}")
        with shard_result.scores_path.open("wb") if should_write_scores else nullcontext() as scores_file:
            for batch in self._iter_scored_batches(shard):
                # Aggregation can expand one point to many scores, so they are taken in bounded steps.
                for result in detector.iter_results(batch.points):
                    if self._stop_event.is_set():
                        return shard_result
                    if isinstance(shard, DerivedShard):
                        result.alerts[:] = map(self._derived_store.explain_alert, result.alerts)
                    else:
                        self._record_rejections(batch, result)
                    shard_result.alerts += map(_encode_alert, result.alerts)
                    shard_result.score_count += len(result.scores)
                    shard_result.warming_up_count += int(result.scores.warming_up.sum())
                    if should_group:
                        shard_result.evidence.append(extractor.extract_from_scores(result.scores))
                        shard_result.evidence.append(extractor.extract_from_alerts(result.alerts))
                    if scores_file:
                        scores_file.write(result.scores.encode_lines())
                    if summarizer:
                        summarizer.add_result(result)
        if summarizer:
            shard_result.summaries = summarizer.finish_summaries()
        return shard_result

    def _iter_scored_batches(self, shard: SeriesShard) -> Iterator[PointBatch]:
        """Yield the points of `shard` that are scored, and report the progress in the store's points."""
        if isinstance(shard, DerivedShard):
            yield from (PointBatch(np.empty(0, np.int64), points) for points in self._derived_store.iter_batches(shard))
            return
        unscored_names = self._derived_store.unscored_names
        for batch in self._store.iter_batches(shard):
            is_scored = np.array([series.name not in unscored_names for series in batch.points.series])
            rows = np.flatnonzero(is_scored[batch.points.index])
            yield batch if is_scored.all() else PointBatch(batch.point_indices[rows], batch.points.take(rows))
            self._report_progress(len(batch.points))

    def _record_rejections(self, batch: PointBatch, result: DetectionResult) -> None:
        indices_by_reason = defaultdict(list)
        for row, cause, detail in result.rejected:
            indices_by_reason[cause, detail].append(int(batch.point_indices[row]))
        for (cause, detail), point_indices in indices_by_reason.items():
            self._store.rejected_rows.add_points(point_indices, cause, detail)


def _warn_if_too_short(score_count: int, warming_up_count: int) -> None:
    """Warn if an absence of alerts says little, because most points could not have raised one."""
    if not score_count:
        logger.warning("no point was scored: a rate needs two points, and an aggregate needs a complete interval")
    elif 2 * warming_up_count > score_count:
        share = f"{warming_up_count:,} of {score_count:,}"
        logger.warning(
            "%s points were scored during warm-up: a series needs about a hundred before it can alert", share
        )


def _encode_alert(alert: AlertRecord) -> EncodedAlert:
    # The concatenation copies orjson's result, which would otherwise keep its whole buffer.
    json = orjson.dumps(alert | {"historical": True}) + b"\n"
    return EncodedAlert(alert["timestamp"], alert["status"] == "firing", json)
