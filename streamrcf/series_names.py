"""Series names. A name contains its labels, as in cpu.usage{host="a"}, so labels need no separate storage."""

import fnmatch
import re
from collections.abc import Callable, Mapping

import orjson

# Keeps apart the counters that differ only in labels of `input.drop_labels`, since their increases must be taken before
# they are summed. Its value is a hash of those labels.
MEMBER_LABEL = "__member__"

_QUOTED_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u00[0-9a-f]{2})*"'
_UNQUOTED_KEY_PATTERN = re.compile(r"[\w.\-/:]+")
_LABEL_PATTERN = re.compile(rf"({_UNQUOTED_KEY_PATTERN.pattern}|{_QUOTED_TEXT})=({_QUOTED_TEXT})")
_NAME_PATTERN = re.compile(
    rf"(?P<metric>[^{{]*)\{{(?P<labels>{_LABEL_PATTERN.pattern}(?:,{_LABEL_PATTERN.pattern})*)\}}"
)
_MATCH_NOTHING = "(?!)"


def format_series_name(metric: str, labels: Mapping[str, str]) -> str:
    """Return the name of the series with `metric` and `labels`. Labels are sorted by key, so the name is canonical."""
    if not labels:
        return metric
    pairs = (
        f"{key if _UNQUOTED_KEY_PATTERN.fullmatch(key) else _quote_text(key)}={_quote_text(labels[key])}"
        for key in sorted(labels)
    )
    return f"{metric}{{{','.join(pairs)}}}"


def parse_series_name(name: str) -> tuple[str, dict[str, str]]:
    """Return the metric and labels of `name`. A name without a valid label set is a metric with no labels."""
    match = _NAME_PATTERN.fullmatch(name)
    if match is None:
        return name, {}
    labels = {
        orjson.loads(key) if key.startswith('"') else key: orjson.loads(value)
        for key, value in _LABEL_PATTERN.findall(match["labels"])
    }
    return match["metric"], labels


def remove_member_label(name: str) -> str:
    """Return the series name or label set `name` without MEMBER_LABEL."""
    if MEMBER_LABEL not in name:
        return name
    metric, labels = parse_series_name(name)
    return format_series_name(metric, labels) if labels.pop(MEMBER_LABEL, None) else name


def compile_name_matcher(*globs: str) -> Callable[[str], bool]:
    """Return a predicate that is true if any of `globs` matches a series name, with or without its labels."""
    match = re.compile("|".join(map(fnmatch.translate, globs)) or _MATCH_NOTHING).match
    return lambda name: bool(match(name) or match(name.partition("{")[0]))


def _quote_text(text: str) -> str:
    return orjson.dumps(text).decode()
