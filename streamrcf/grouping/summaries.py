"""The `summary` sentences of a page and of its suspects."""

from collections.abc import Sequence

from streamrcf.derive.plan import RATE
from streamrcf.derive.status_labels import find_request_status
from streamrcf.detect.calendar import to_local_time
from streamrcf.detect.output.quantities import find_unit, format_quantity_pair
from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.clustering import MAX_FOOTPRINT_SIZE
from streamrcf.grouping.identity import SeriesIdentity, identify_series
from streamrcf.grouping.signals import is_idle
from streamrcf.grouping.state import OpenPage, Signal
from streamrcf.series_names import format_series_name, parse_series_name
from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS

# Longer names are truncated, which keeps a summary under 500 characters.
_MAX_NAME_LENGTH = 100
# The ratios of the value to the expected value that are written as a factor.
_MIN_FACTOR = 2
_MAX_FACTOR = 1000
# A series with such a name is a counter, which is scored as its rate.
_COUNTER_SUFFIXES = ("_total", "_sum")
# The derived series whose suffix alone says what they are.
_SUBJECTS_BY_SUFFIX = {"error_ratio": "error ratio", "p99": "p99"}


def format_page_summary(
    page: OpenPage, suspects: Sequence[Signal], rule_set: RuleSet, group_by: tuple[str, ...]
) -> str:
    """Return what happened to the entity of the first of `suspects`, since when, and how far it has spread."""
    first = suspects[0]
    identity = identify_series(first.series, group_by)
    phrases = [format_signal_phrase(first, identity)]
    for signal in suspects[1:]:
        other = identify_series(signal.series, group_by)
        is_distinct = _get_subject(signal, other) != _get_subject(first, identity)
        if signal.entity == first.entity and is_distinct and not first.is_silence and not signal.is_silence:
            phrases.append(_format_brief_phrase(signal, other))
            break
    local_ms = int(to_local_time(rule_set.resolve_settings(first.series).clock_changes, first.started_ms)) % DAY_MS
    summary = f"{' and '.join(phrases)} since {local_ms // HOUR_MS:02}:{local_ms % HOUR_MS // MINUTE_MS:02}"
    if first.is_silence or first.entity != identity.metric:
        summary = f"{_truncate_name(first.entity)}: {summary}"
    if other_count := len(page.footprint.entities.keys() - {first.entity}):
        bound = "over " if len(page.footprint.entities) >= MAX_FOOTPRINT_SIZE else ""
        noun = "host" if first.entity == identity.host else "service" if identity.service else "source"
        summary += f"; {bound}{other_count} other {noun}{'s' if other_count > 1 else ''} affected"
    return summary


def format_signal_phrase(signal: Signal, identity: SeriesIdentity) -> str:
    """Return a phrase such as "error ratio 25% (usually 0.1%)"."""
    if signal.is_silence:
        return "silent" if signal.trigger == "grave" else f"{_get_subject(signal, identity)} silent"
    # The rate of a histogram of seconds counts observations, not seconds.
    unit_name = signal.column or identity.metric.replace(f"_seconds{RATE}", RATE)
    unit = find_unit(unit_name, is_rate=identity.metric.endswith(_COUNTER_SUFFIXES))
    value, expected = format_quantity_pair(signal.value, 0.0 if is_idle(signal) else signal.expected, unit)
    behavior = "behaves unusually at " if signal.incident and signal.incident.kind == "volatility" else ""
    return f"{_get_subject(signal, identity)} {behavior}{value} (usually {expected})"


def _format_brief_phrase(signal: Signal, identity: SeriesIdentity) -> str:
    """Return a phrase such as "p99 8x", or the full phrase if the change is no such factor."""
    if signal.expected > 0 and _MIN_FACTOR <= signal.value / signal.expected < _MAX_FACTOR:
        return f"{_get_subject(signal, identity)} {float(f'{signal.value / signal.expected:.2g}'):g}x"
    return format_signal_phrase(signal, identity)


def _get_subject(signal: Signal, identity: SeriesIdentity) -> str:
    """Return the metric of `signal` as a reader would name it after its entity."""
    metric = identity.metric.removeprefix(f"{signal.entity}.")
    if identity.is_derived:
        name, _, suffix = metric.rpartition(":")
        metric = _SUBJECTS_BY_SUFFIX.get(suffix, f"{name} {suffix}")
    labels = parse_series_name(signal.series)[1]
    if status := find_request_status(labels):
        metric = format_series_name(metric, {name: labels[name] for name in labels.keys() & status.label_names})
    return _truncate_name(f"{metric} {signal.column}" if signal.column else metric)


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"
