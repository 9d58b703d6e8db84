"""Converts names to the character set that every Prometheus-compatible server accepts."""

import re

_INVALID_METRIC_CHARACTER_PATTERN = re.compile(r"[^A-Za-z0-9_:]")
_INVALID_LABEL_CHARACTER_PATTERN = re.compile(r"[^A-Za-z0-9_]")
# A label name cannot be empty or start with a digit, and two leading underscores are reserved.
_INVALID_LABEL_START_PATTERN = re.compile(r"\d|__|$")


def escape_metric_name(metric: str) -> str:
    """Return `metric` with an underscore for each character that a metric name cannot hold, as in cpu_usage."""
    return _INVALID_METRIC_CHARACTER_PATTERN.sub("_", metric)


def escape_label_name(key: str) -> str:
    """Return `key` as a valid label name that is not reserved."""
    escaped = _INVALID_LABEL_CHARACTER_PATTERN.sub("_", key)
    return f"key_{escaped}" if _INVALID_LABEL_START_PATTERN.match(escaped) else escaped
