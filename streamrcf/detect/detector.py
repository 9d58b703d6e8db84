"""The detector: points of any number of series in, scores and alerts out."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from streamrcf.config.detector import DetectorSettings, Rule
from streamrcf.detect.alerting.incidents import detect_incident_events
from streamrcf.detect.alerting.severity import compute_alert_threshold
from streamrcf.detect.engine.batch import ScoringBatch
from streamrcf.detect.engine.buffer_layout import CompiledSettings
from streamrcf.detect.engine.series_state import SCALAR_COLUMNS, SeriesState
from streamrcf.detect.inputs.conversion import DEFAULT_SERIES_NAME, ConvertedInput, convert_columns, convert_events
from streamrcf.detect.inputs.timestamps import get_time_zone_name
from streamrcf.detect.output.alerts import build_event_alert, build_expiry_alerts
from streamrcf.detect.output.description import SeriesDescription, describe_series
from streamrcf.detect.output.result import DetectionResult, build_rejections, check_rejections
from streamrcf.detect.output.scores import Scores
from streamrcf.detect.persistence import pickling
from streamrcf.detect.persistence.changes import drain_change
from streamrcf.detect.persistence.chunks import SeriesChange
from streamrcf.detect.persistence.restore import continue_series, restore_series
from streamrcf.detect.rules import ResolvedSettings, RuleSet
from streamrcf.points import Points, Series
from streamrcf.records import AlertRecord

# About 2 MB of samples, and a few times that as JSON. Larger results are no faster per score.
DEFAULT_MAX_SCORE_COUNT = 16_384


class Detector:
    """Keeps a model and a forest for each series. It does no I/O and reads no clock.

    Its output depends only on each series' points in their order: not on how they are batched, and not on a pickle,
    or an eviction and a load, in between. One thread at a time may use it.

    >>> detector = Detector(sensitivity=0.6)
    >>> result = detector.update([5.0, 4.0, 6.0] * 100 + [41.0], range(0, 301 * 60, 60), "queue.depth")
    >>> [alert["kind"] for alert in result.alerts]
    ['spike']
    """

    def __init__(
        self,
        settings: DetectorSettings | None = None,
        rules: Iterable[Rule | Mapping[str, object]] = (),
        *,
        journal: bool = False,
        extra_sensitivities: Sequence[float] = (),
        **overrides: object,
    ) -> None:
        """Create a detector with no series. The keywords in `overrides` replace fields of `settings`.

        With `journal`, it records the history that `drain` and `evict` return for storage. It also detects incidents
        at each of `extra_sensitivities`, from the same scores; `drain` does not store those incidents.
        """
        if overrides or settings is None:
            settings = DetectorSettings.model_validate(_convert_time_zone({**dict(settings or ()), **overrides}))
        self.rule_set = RuleSet(
            settings,
            [Rule.model_validate(_convert_time_zone(rule) if isinstance(rule, Mapping) else rule) for rule in rules],
        )
        self._has_journal = journal
        self._extra_sensitivities = tuple(map(float, extra_sensitivities))
        self._compiled_settings: dict[ResolvedSettings, CompiledSettings] = {}
        self._state_by_name: dict[str, SeriesState] = {}
        # An ordered set. It can hold None, so that the states of a batch are added without a loop in Python.
        self._changed_states: dict[SeriesState | None, None] = {}
        self._nbytes = 0

    def update(
        self, values: object, timestamps: object = None, series: str | Iterable[object] = DEFAULT_SERIES_NAME
    ) -> DetectionResult:
        """Score, then learn, one point or many.

        A value is a number, or for a multivariate series a dict or a row of numbers; many values can also be a data
        frame or a dict of columns. A timestamp is an epoch number in seconds, milliseconds, microseconds or
        nanoseconds, a date, a datetime, a pandas period or ISO 8601 text, in UTC unless it has a zone. `timestamps`
        can also name a column of a data frame, and defaults to the time index or the only time column of `values`.
        `series` is one name, or a name for each point.

        Raises ValueError if no point can be scored; docs/python.md has the exact rule.
        """
        return self._process_converted(convert_columns(values, timestamps, series))

    def process(self, points: Points | Iterable[Mapping[str, object]]) -> DetectionResult:
        """Score, then learn, a `Points` batch, or events with the keys `series`, `timestamp` and `value`."""
        if isinstance(points, Points):
            return self._process_rows(points, start_row=0, max_score_count=sys.maxsize)
        return self._process_converted(convert_events(points))

    def iter_results(self, points: Points, max_score_count: int = DEFAULT_MAX_SCORE_COUNT) -> Iterator[DetectionResult]:
        """Process `points` like `process`, in steps of bounded memory. An aggregated point has up to 1,441 scores.

        A result has at most `max_score_count` scores, or 1,441 if that is more, and its rows refer to all of `points`.
        Each step runs when the iterator is advanced; points after the last consumed result are not learned.
        """
        row = 0
        while row < len(points):
            result = self._process_rows(points, row, max_score_count)
            row = result.rows.stop
            yield result

    def __contains__(self, name: str) -> bool:
        return name in self._state_by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._state_by_name)

    @property
    def nbytes(self) -> int:
        """The memory of all loaded series, including their undrained history."""
        return self._nbytes

    def describe_series(self, name: str) -> SeriesDescription:
        """Return the kind, warm-up, seasons, last point and open incident of the loaded series `name`."""
        return describe_series(self._state_by_name[name])

    def drain(self) -> list[SeriesChange]:
        """Return a change to store for each series that has changed since the last drain. It needs `journal`."""
        changed_states = self._changed_states
        self._changed_states = {}
        changes = []
        for state in changed_states:
            if state and (change := drain_change(state)):
                changes.append(change)
                self._nbytes += state.update_nbytes()
        return changes

    def evict(self, name: str) -> SeriesChange | None:
        """Remove the series `name` from memory, and return its undrained change if it has one."""
        state = self._remove_state(name)
        return drain_change(state) if state else None

    def load(self, name: str, snapshot: bytes | None, chunks: Iterable[bytes]) -> bool:
        """Load the series `name` from its newest `snapshot` and its `chunks`, which may overlap and come in any order.

        Returns True if it had to relearn or restart, because the settings or the model have changed. It then has a
        change to store.
        """
        settings = self._get_compiled_settings(name)
        state, has_relearned = restore_series(snapshot, chunks, settings, partial(self._create_state, name))
        self._remove_state(name)
        self._add_state(state)
        if has_relearned:
            self._changed_states[state] = None
        return has_relearned

    def continue_from_stored(self, name: str, snapshot: bytes | None, chunks: Sequence[bytes]) -> None:
        """Make the loaded series `name`, which has learned history, continue where a stored series of that name is.

        It learns the stored points that follow its own, and takes over the open incident. `chunks` can be empty.
        """
        state = self._state_by_name[name]
        continue_series(state, snapshot, chunks)
        self._changed_states[state] = None
        self._nbytes += state.update_nbytes()

    def expire(self, name: str, time_ms: int) -> list[AlertRecord]:
        """Remove the series `name` from memory, and resolve its open incident as expired at the Unix time `time_ms`."""
        state = self._remove_state(name)
        return build_expiry_alerts(state, time_ms) if state else []

    def __getstate__(self) -> pickling.PickledDetector:
        states = self._state_by_name.values()
        return pickling.dump_detector(self.rule_set, self._has_journal, self._extra_sensitivities, states)

    def __setstate__(self, pickled_state: Mapping[str, object]) -> None:
        pickled = pickling.upgrade_pickled_detector(pickled_state)
        Detector.__init__(
            self,
            DetectorSettings.model_validate(pickled["settings"]),
            pickled["rules"],
            journal=pickled["journal"],
            extra_sensitivities=pickled["extra_sensitivities"],
        )
        for pickled_series in pickled["series"]:
            state = self._create_state(pickled_series["name"], pickled_series["columns"])
            pickling.load_series(state, pickled_series, pickled["model_version"])
            self._add_state(state)
            self._changed_states[state] = None

    def _process_converted(self, converted: ConvertedInput) -> DetectionResult:
        """Process the points of a Python caller, and report in the caller's rows."""
        result = self._process_rows(converted.points, start_row=0, max_score_count=sys.maxsize)
        result.relate_to_input(converted.input_rows, converted.rejections, converted.pandas_index)
        check_rejections(result)
        return result

    def _process_rows(self, points: Points, start_row: int, max_score_count: int) -> DetectionResult:
        """Process the points from `start_row` on, as far as their scores fit in `max_score_count`."""
        batch = ScoringBatch(points, start_row, max_score_count, self._state_by_name, self._add_new_series)
        batch.score_points()
        for state in batch.resized_states:
            self._nbytes += state.update_nbytes()
        if self._has_journal:
            self._changed_states.update(dict.fromkeys(batch.states))
        alerts = _detect_alerts(batch)
        extra_alerts = []
        for sensitivity_index, sensitivity in enumerate(self._extra_sensitivities, start=1):
            extra_alerts.append(_detect_alerts(batch, sensitivity_index, compute_alert_threshold(sensitivity)))
        causes_by_row = batch.get_rejections()
        rejections = build_rejections(points, causes_by_row) if causes_by_row else []
        scores = Scores(points.series, batch.samples, batch.sample_values, batch.states)
        return DetectionResult(scores, alerts, rejections, extra_alerts, batch.rows)

    def _get_compiled_settings(self, name: str) -> CompiledSettings:
        resolved = self.rule_set.resolve_settings(name)
        if resolved not in self._compiled_settings:
            self._compiled_settings[resolved] = CompiledSettings(resolved)
        return self._compiled_settings[resolved]

    def _create_state(self, name: str, columns: tuple[str, ...]) -> SeriesState:
        sensitivity_count = 1 + len(self._extra_sensitivities)
        return SeriesState(name, columns, self._get_compiled_settings(name), self._has_journal, sensitivity_count)

    def _add_new_series(self, series: Series) -> SeriesState | None:
        """Add an empty state for `series` and return it, or return None if it has too many columns."""
        columns = tuple(dict.fromkeys(series.columns)) or SCALAR_COLUMNS
        if len(columns) > self._get_compiled_settings(series.name).max_column_count:
            return None
        state = self._create_state(series.name, columns)
        self._add_state(state)
        return state

    def _add_state(self, state: SeriesState) -> None:
        self._state_by_name[state.name] = state
        self._nbytes += state.update_nbytes()

    def _remove_state(self, name: str) -> SeriesState | None:
        if state := self._state_by_name.pop(name, None):
            self._changed_states.pop(state, None)
            self._nbytes -= state.nbytes
        return state


def _detect_alerts(batch: ScoringBatch, sensitivity_index: int = 0, extra_threshold: float = 0.0) -> list[AlertRecord]:
    """Advance the incidents at one sensitivity by the scored samples of `batch`, and return their alerts."""
    alerts = []
    for event in detect_incident_events(batch.samples, sensitivity_index, extra_threshold):
        state = batch.states[event.sample.series_index]
        assert state
        alerts.append(build_event_alert(state, event, batch.sample_values))
    return alerts


def _convert_time_zone(fields: Mapping[str, object]) -> dict[str, object]:
    """Return the settings `fields` with a tzinfo in `time_zone` replaced by its name."""
    return {name: get_time_zone_name(value) if name == "time_zone" else value for name, value in fields.items()}
