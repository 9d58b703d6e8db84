"""Turns what a partition has detected into its output: it applies the mutes, and extracts the evidence for pages."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrcf.config.worker import WorkerSettings
from streamrcf.detect.output.scores import Scores
from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.page_records import PageRecord
from streamrcf.processing.evidence_reporter import EvidenceReporter
from streamrcf.processing.manifest import Manifest
from streamrcf.processing.mutes import MuteFilter
from streamrcf.processing.outputs import AlertOutput, OmittedScores, PageOutput, ProcessorOutput
from streamrcf.records import AlertRecord, format_timestamp
from streamrcf.time_units import to_milliseconds


class Publisher:
    """All its state is in `manifest`. Each method does its work as its iterator is consumed."""

    def __init__(
        self,
        settings: WorkerSettings,
        rule_set: RuleSet,
        manifest: Manifest,
        mute_filter: MuteFilter,
        reporter: EvidenceReporter,
    ) -> None:
        self._score_selection = settings.scores
        self._score_interval_ms = to_milliseconds(settings.scores_every)
        self._extractor = EvidenceExtractor(rule_set)
        self._manifest = manifest
        self._mute_filter = mute_filter
        self._reporter = reporter

    def publish_scores(self, scores: Scores) -> Iterator[ProcessorOutput]:
        """Yield the `scores` that the settings select, and report the evidence of all."""
        evidence = self._extractor.extract_from_scores(scores)
        if self._mute_filter.has_active_mutes and len(evidence):
            evidence = evidence.remove_muted(lambda name, _: self._mute_filter.is_muted(name))
        yield from self._reporter.add_evidence(evidence)
        if self._score_selection == "all" and not self._score_interval_ms:
            yield scores
            return
        selected_scores = scores[self._select_scores(scores)]
        yield selected_scores
        yield OmittedScores(len(scores) - len(selected_scores))

    def publish_alerts(self, alerts: Sequence[AlertRecord]) -> Iterator[ProcessorOutput]:
        """Yield the `alerts` that no mute holds back, and report their evidence."""
        if alerts:
            yield from self.publish_unmuted_alerts(list(self._mute_filter.filter_alerts(alerts)))

    def publish_unmuted_alerts(self, alerts: Sequence[AlertRecord]) -> Iterator[ProcessorOutput]:
        """Yield `alerts`, which the mute filter has passed, and report their evidence."""
        for alert in alerts:
            yield AlertOutput({**alert, "historical": self._is_historical(alert["timestamp"])})
        if alerts:
            yield from self._reporter.add_evidence(self._extractor.extract_from_alerts(alerts))

    def publish_pages(self, pages: Iterable[PageRecord]) -> Iterator[PageOutput]:
        for page in pages:
            yield PageOutput({**page, "historical": self._is_historical(page["timestamp"])})

    def remove_series(self, name: str) -> None:
        self._manifest.score_interval_by_series.pop(name, None)

    def _is_historical(self, timestamp: str) -> bool:
        """Return True if `timestamp` precedes the partition's first routed record."""
        return timestamp < format_timestamp(self._manifest.first_wall_time_ms or 0)

    def _select_scores(self, scores: Scores) -> NDArray[np.bool_]:
        """Return the mask of the scores that `worker.scores` and `worker.scores_every` select."""
        if self._score_selection == "none":
            return np.zeros(len(scores), np.bool_)
        is_selected = scores.anomalous.astype(np.bool_)
        if self._score_selection == "anomalous":
            return is_selected
        interval_by_series = self._manifest.score_interval_by_series
        intervals = (scores.time_ms // self._score_interval_ms).tolist()
        for row, (series_index, interval) in enumerate(zip(scores.index.tolist(), intervals, strict=True)):
            name = scores.series[series_index].name
            if interval_by_series.get(name) != interval:
                interval_by_series[name] = interval
                is_selected[row] = True
        return is_selected
