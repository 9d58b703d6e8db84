"""Keeps the dashboard's data up to date with the score, alert and page topics."""

import logging
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Literal, NamedTuple, get_args

from streamrcf.charts.gaps import GAP_FACTOR
from streamrcf.config.settings import Settings
from streamrcf.dashboard.incident_log import DetailedAlert, IncidentLog
from streamrcf.dashboard.page_log import PageLog
from streamrcf.dashboard.score_history import ScoreHistory, ScoreMessage, SeriesScores
from streamrcf.dashboard.worker_group import WorkerGroup
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.fetch_result import KafkaRecord
from streamrcf.kafka.incident_events import EventDecoder
from streamrcf.kafka.pages import PageDecoder
from streamrcf.kafka.record_decoder import RecordDecoder
from streamrcf.kafka.topic_reader import TopicReader, open_topic_reader
from streamrcf.kafka.topics import TopicNames
from streamrcf.time_units import SECOND_MS

log = logging.getLogger(__name__)

# Charts must be current, so scores beyond this backlog are skipped. Alerts and pages are never skipped.
_MAX_SCORE_BACKLOG = 1_000_000
# The score rate is averaged over this many seconds, so that it is steady for series that report once a minute.
_RATE_WINDOW_S = 60
# A shorter pause between scores can be a rebalance or a checkpoint.
_MIN_SILENCE_MS = 30 * SECOND_MS
# All scores count as overdue when those of any of this many most recently updated series do.
_SAMPLED_SERIES_COUNT = 100

# From worst to best.
FeedState = Literal["offline", "waiting", "loading", "live"]


class _CountSample(NamedTuple):
    time_s: float
    score_count: int


class TopicFeed:
    """Reads the output topics into `history`, `incidents` and `page_log`. `clock` returns monotonic seconds."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self.history = ScoreHistory(settings.dashboard.memory)
        self.incidents = IncidentLog()
        self.page_log = PageLog()
        self.worker_group = WorkerGroup(settings)
        # Why the page topic cannot be read, or None.
        self.page_error: str | None = None
        self._settings = settings
        self._clock = clock
        self._topics = TopicNames(settings.app_id)
        self.state_by_topic: dict[str, FeedState] = {self._topics.scores: "waiting", self._topics.alerts: "waiting"}
        self._alert_decoder = EventDecoder(DetailedAlert, "alerts")
        self._page_decoder = PageDecoder()
        self._score_decoder = RecordDecoder(ScoreMessage, "scores")
        self._score_count = 0
        # One sample a second.
        self._count_samples: deque[_CountSample] = deque(maxlen=_RATE_WINDOW_S + 1)
        # The highest Kafka timestamp of any score, and when a score was last read.
        self._stream_time_ms = 0
        self._last_read_s = clock()

    @property
    def state(self) -> FeedState:
        """The worst of the topics' states."""
        return min(self.state_by_topic.values(), key=get_args(FeedState).index)

    @property
    def scores_per_second(self) -> float | None:
        """The recent rate of live scores, or None until two samples exist."""
        if len(self._count_samples) < 2:
            return None
        first = self._count_samples[0]
        last = self._count_samples[-1]
        return (last.score_count - first.score_count) / (last.time_s - first.time_s)

    def measure_silence(self, scores: SeriesScores) -> float:
        """Return the milliseconds since the last of `scores` was read if the next one is overdue, else 0.

        It is measured in stream time, so neither a series with delayed points nor a dashboard that lags seems silent.
        """
        silence_ms = self._stream_time_ms - scores.stream_time_ms + (self._clock() - self._last_read_s) * SECOND_MS
        if silence_ms < _MIN_SILENCE_MS or not self.history.has_normal_scores:
            return 0
        interval_ms = scores.estimate_interval()
        return silence_ms if interval_ms and silence_ms > GAP_FACTOR * interval_ms else 0

    def measure_staleness(self) -> float:
        """Return the milliseconds since any score was read if the next one is overdue, else 0."""
        idle_ms = (self._clock() - self._last_read_s) * SECOND_MS
        if idle_ms < _MIN_SILENCE_MS or not self.history.has_normal_scores:
            return 0
        recent_scores = islice(reversed(self.history.scores_by_series.values()), _SAMPLED_SERIES_COUNT)
        intervals_ms = filter(None, (scores.estimate_interval() for scores in recent_scores))
        return idle_ms if any(idle_ms > GAP_FACTOR * interval_ms for interval_ms in intervals_ms) else 0

    async def consume_scores(self) -> None:
        """Read the score topic until cancelled."""
        await self._consume_topic(self._topics.scores, self.add_scores, _MAX_SCORE_BACKLOG)

    async def consume_alerts(self) -> None:
        """Read the alert topic until cancelled."""
        await self._consume_topic(self._topics.alerts, self.add_alerts)

    async def consume_pages(self) -> None:
        """Read the page topic until cancelled. Without its ACL, the dashboard shows the error in place of pages."""
        try:
            await self._consume_topic(self._topics.pages, self.add_pages)
        except StreamrcfError as error:
            log.warning("The dashboard cannot show pages: %s", error)
            self.page_error = str(error)
            self.state_by_topic.pop(self._topics.pages, None)

    def add_alerts(self, records: list[KafkaRecord]) -> None:
        for alert in filter(None, map(self._alert_decoder.decode_record, records)):
            self.incidents.add_alert(alert)

    def add_pages(self, records: list[KafkaRecord]) -> None:
        for page in filter(None, map(self._page_decoder.decode_record, records)):
            self.page_log.add_record(page)

    def add_scores(self, records: list[KafkaRecord]) -> None:
        now_s = self._clock()
        for record in records:
            if score := self._score_decoder.decode_record(record):
                self._stream_time_ms = max(self._stream_time_ms, record.timestamp)
                self.history.add_score(score, self._stream_time_ms)
                self._last_read_s = now_s
        self._score_count += len(records)
        is_sample_due = not self._count_samples or now_s >= self._count_samples[-1].time_s + 1
        if is_sample_due and self.state_by_topic[self._topics.scores] == "live":
            self._count_samples.append(_CountSample(now_s, self._score_count))

    async def _consume_topic(
        self, topic: str, add_records: Callable[[list[KafkaRecord]], None], max_backlog: int = 0
    ) -> None:
        while True:
            async with open_topic_reader(self._settings, topic, max_backlog=max_backlog) as reader:
                async for records in reader:
                    add_records(records)
                    self.state_by_topic[topic] = _get_reader_state(reader)
            self.state_by_topic[topic] = "waiting"


def _get_reader_state(reader: TopicReader) -> FeedState:
    if not reader.is_connected:
        return "offline"
    return "live" if reader.is_caught_up else "loading"
