"""Detects settings that do not fit a topic, and produces messages that name the remedy."""

from collections import deque
from collections.abc import Callable, Sequence

from streamrcf.config.input import TopicSettings
from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.formats.format_detection import detect_format
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.row_layout import RowLayout
from streamrcf.formats.text_values import format_excerpt

# A few records without a point are normal: tombstones, deletes and excluded series.
_MAX_RECORDS_WITHOUT_POINTS = 100
_MAX_LISTED_PATHS = 20
_NO_POINTS_KEY = "no points"
_REPROCESSING_HINT = "An app reads each record once, so to score what it has rejected, run under a new app_id"


class FormatDiagnostics:
    """A queue of messages about one topic, in which each kind of message appears once."""

    def __init__(self, topic: str, settings: TopicSettings) -> None:
        self._topic = topic
        self._settings = settings
        self._reported_keys: set[str] = set()
        self._pending_messages: deque[str] = deque()
        self._record_count = 0
        self._point_count = 0

    def pop_message(self) -> str | None:
        return self._pending_messages.popleft() if self._pending_messages else None

    def inspect_batch(self, records: Sequence[InputRecord], decoded: DecodedBatch) -> None:
        """Queue messages about `decoded`, the result of `records`, and add format hints to its rejections."""
        if decoded.rejections:
            self._add_format_hints(records, decoded)
        has_first_points = len(decoded.points) and not self._point_count
        if has_first_points and not self._settings.values and self._settings.format in ("plain_json", "connect_json"):
            # A record in another JSON format can be a valid row, and then nothing is rejected.
            detected_format = detect_format(records[decoded.record_indices[0]].value)
            if detected_format != "plain_json":
                self._report_format_mismatch(detected_format)
        self._record_count += decoded.record_count
        self._point_count += len(decoded.points)
        if self._record_count >= _MAX_RECORDS_WITHOUT_POINTS and not self._point_count:
            rejections = decoded.rejections
            reason = f"the last was rejected: {rejections[-1].detail}" if rejections else "check include and exclude"
            self._queue_message(_NO_POINTS_KEY, f"none of {self._record_count} records has yielded a point; {reason}")

    def inspect_layout(self, layout: RowLayout, has_field: Callable[[str], bool]) -> None:
        """Queue messages about configured paths for which `has_field` is false, and about an inferred `layout`."""
        settings = self._settings
        for setting, paths in ("time", [settings.time]), ("values", settings.values), ("labels", settings.labels):
            for path in paths or ():
                if path and not has_field(path):
                    message = f"a record has no field {format_excerpt(path)}, which input.{setting} names"
                    self._queue_message(f"{setting} {path}", message)
        if layout.is_inferred:
            time_source = format_excerpt(layout.time_path) if layout.time_path else "the record"
            self._queue_message(
                "layout",
                f"taking the time from {time_source}, values from {_format_paths(layout.value_paths)} "
                f"and labels from {_format_paths(layout.label_paths) or 'no field'}; "
                "input.time, input.values and input.labels choose others",
            )

    def _add_format_hints(self, records: Sequence[InputRecord], decoded: DecodedBatch) -> None:
        """Append the detected format to the first rejection of each record that yielded no point."""
        excluded_indices = set(decoded.record_indices.tolist())
        for index, rejection in enumerate(decoded.rejections):
            if rejection.record_index in excluded_indices:
                continue
            excluded_indices.add(rejection.record_index)
            if hint := self._report_format_mismatch(detect_format(records[rejection.record_index].value)):
                decoded.rejections[index] = rejection._replace(detail=f"{rejection.detail}. The record {hint}")

    def _report_format_mismatch(self, detected_format: str | None) -> str | None:
        """Queue a message and return a hint, unless `detected_format` is compatible with the configured format."""
        configured_format = self._settings.format
        is_connect_row = detected_format == "plain_json" and configured_format == "connect_json"
        if detected_format in (None, configured_format) or is_connect_row:
            return None
        hint = f'looks like {detected_format}, not {configured_format}: set format = "{detected_format}" under [input]'
        message = f'a record {hint}, or under [input.topics."{self._topic}"]. {_REPROCESSING_HINT}'
        self._queue_message(f"format {detected_format}", message)
        self._reported_keys.add(_NO_POINTS_KEY)
        return hint

    def _queue_message(self, key: str, message: str) -> None:
        if key not in self._reported_keys:
            self._reported_keys.add(key)
            self._pending_messages.append(f"topic {self._topic}: {message}")


def _format_paths(paths: Sequence[str]) -> str:
    return ", ".join(map(format_excerpt, paths[:_MAX_LISTED_PATHS]))
