"""Determines which fields of a row hold its metric, time, values and labels: from the settings, or else by rule."""

import re
from collections.abc import Collection
from typing import NamedTuple

from streamrcf.config.input import TopicSettings

Row = dict[str, object]

_TIME_NAME_PATTERN = re.compile(r"(?i:time|ts|.*timestamp|.*_at|.*_ts)|.*[a-z]At")
# A number under one of these names is as likely to be a duration.
_TEXT_TIME_NAME_PATTERN = re.compile(r"(?i).*(time|date)")
_ID_NAME_PATTERN = re.compile(r"(?i:.*_id)|.*[a-z]I[dD]")
_NUMBER_TYPES = (int, float)
DEFAULT_VALUE_PATHS = ("value",)


class RowLayout(NamedTuple):
    metric_path: str | None
    time_path: str | None
    value_paths: tuple[str, ...]
    label_paths: tuple[str, ...]
    # Whether the values or the labels were chosen by their types.
    is_inferred: bool


def infer_row_layout(row: Row, settings: TopicSettings, typed_time_fields: Collection[str]) -> RowLayout:
    """Return the layout of `row`, which depends on the names and types of its fields and never on their values.

    `typed_time_fields` are the fields that a schema declares as times.
    """
    is_plain_json = settings.format == "plain_json"
    time_fields = [name for name, value in row.items() if name in typed_time_fields or _is_time_field(name, value)]
    time_path = settings.time or ("timestamp" if "timestamp" in row else None)
    if time_path is None and len(time_fields) == 1 and not is_plain_json:
        [time_path] = time_fields
    metric_path = settings.metric or next((name for name in ("series", "metric") if name in row), None)
    value_paths = settings.values or (DEFAULT_VALUE_PATHS if is_plain_json or "value" in row else None)
    label_paths = settings.labels
    is_named_by_key = is_plain_json and not metric_path and value_paths == DEFAULT_VALUE_PATHS
    if label_paths is None and (settings.metric or metric_path == "series" or is_named_by_key):
        label_paths = ()
    if value_paths is not None and label_paths is not None:
        return RowLayout(metric_path, time_path, value_paths, label_paths, is_inferred=False)

    assigned_fields = {metric_path, time_path, "id", *time_fields, *(value_paths or ()), *(label_paths or ())}
    unassigned_types = {name: type(value) for name, value in row.items() if name not in assigned_fields}
    if value_paths is None:
        value_paths = tuple(
            name
            for name, field_type in unassigned_types.items()
            if field_type in _NUMBER_TYPES and not _ID_NAME_PATTERN.fullmatch(name)
        )
    if label_paths is None:
        label_paths = tuple(
            name
            for name, field_type in unassigned_types.items()
            if field_type is str
            or (field_type is dict and name in ("labels", "tags"))
            or (
                field_type in _NUMBER_TYPES and (_ID_NAME_PATTERN.fullmatch(name) or value_paths == DEFAULT_VALUE_PATHS)
            )
        )
    return RowLayout(metric_path, time_path, value_paths, label_paths, is_inferred=True)


def is_layout_type_dependent(settings: TopicSettings) -> bool:
    """Return False if, under `settings`, the names of a row's fields alone determine its layout."""
    has_labels = settings.labels is not None or settings.metric
    return not (has_labels and (settings.format == "plain_json" or (settings.values and settings.time)))


def _is_time_field(name: str, value: object) -> bool:
    return bool(_TIME_NAME_PATTERN.fullmatch(name) or (type(value) is str and _TEXT_TIME_NAME_PATTERN.fullmatch(name)))
