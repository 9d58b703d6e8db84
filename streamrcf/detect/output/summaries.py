"""The `summary` sentence of an alert."""

from datetime import datetime, timedelta
from typing import NamedTuple

from streamrcf.detect.calendar import to_local_time
from streamrcf.detect.output.quantities import Unit, find_unit, format_quantity, format_quantity_pair
from streamrcf.detect.rules import ResolvedSettings
from streamrcf.detect.structs import FLATLINE, MISSING_ACTIVITY, NOVELTY, VOLATILITY, Sample, clip_to_finite
from streamrcf.records import AlertKind
from streamrcf.series_names import parse_series_name
from streamrcf.time_units import DAY_MS

EXPIRY_SUMMARY = "The series stopped before it was back to normal"
# Not from `strftime`, whose names depend on the locale.
_WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# Weekdays repeat after 400 years, so a time can be reduced to a range in which `datetime` does not overflow.
_GREGORIAN_CYCLE_MS = 146_097 * DAY_MS
# The ratios of the value to the expected value that are written as a factor, and those with no decimal digit.
_MIN_FACTOR = 2
_MIN_WHOLE_FACTOR = 100
_MAX_FACTOR = 1000
# A smaller relative difference would be written as 0%.
_MIN_PERCENT_DIFFERENCE = 0.01
_VOLATILITY_PHRASES = {FLATLINE: "has stopped varying", VOLATILITY: "varies more than usual"}


class Subject(NamedTuple):
    """What a summary is about: its `text`, and the unit that its name gives."""

    text: str
    unit: Unit


def describe_subject(resolved: ResolvedSettings, sample: Sample, series_name: str, column_name: str | None) -> Subject:
    """Return the subject of a summary: `column_name`, or for a scalar series its metric and what its samples are."""
    settings = resolved.settings
    name = parse_series_name(series_name)[0] if column_name is None else column_name
    unit = find_unit("" if settings.aggregate == "count" else name, sample.is_rate)
    if settings.aggregate != "none":
        return Subject(f"The {settings.aggregate} of {name} per {settings.interval:g} s", unit)
    return Subject(f"The rate of {name}" if sample.is_rate else name, unit)


def format_firing_summary(resolved: ResolvedSettings, sample: Sample, kind: AlertKind, subject: Subject) -> str:
    """Return the sentence that compares the value of `sample` with its expected value."""
    value = sample.value
    expected = sample.expected
    if abs(expected) < abs(sample.reference) / 2 < abs(value) / 2:
        # The forecast has followed a few points near zero, which are not what is usual.
        expected = sample.reference
    value_text, expected_text = format_quantity_pair(value, expected, subject.unit)
    time_of_week = f" for {_format_time_of_week(resolved, sample.time_ms)}" if sample.is_seasonal else ""
    if sample.components[MISSING_ACTIVITY] >= 1:
        return (
            f"{subject.text} is {value_text}, and has not had its regular activity{time_of_week.replace(' for', ' by')}"
        )
    if kind == "volatility":
        behavior = _VOLATILITY_PHRASES.get(
            list(sample.components).index(max(sample.components)), "is moving in an unusual way"
        )
        if sample.column_count > 1 and sample.components[NOVELTY] >= sample.alert_score:
            behavior = "is out of step with the other columns"
        usual = "" if value == expected else f" against a usual {expected_text}"
        return f"{subject.text} {behavior}, at {value_text}{usual}"
    if abs(expected) * _MAX_FACTOR <= abs(value) and sample.lower <= 0 <= sample.upper:
        return f"{subject.text} is {value_text}, and is usually about 0{time_of_week}"
    comparison = _format_comparison(value, expected, subject.unit)
    return f"{subject.text} is {value_text}, {comparison} the usual{time_of_week} ({expected_text})"


def format_recovery_summary(subject: Subject) -> str:
    """Return the sentence for the reason `recovered`."""
    return f"{subject.text} is back to normal"


def format_new_normal_summary(subject: Subject, value: float, baseline: float) -> str:
    """Return the sentence for a series that has settled at `value` after an incident that began at `baseline`."""
    value_text, baseline_text = format_quantity_pair(value, baseline, subject.unit)
    return f"{subject.text} has settled near {value_text}; it was near {baseline_text}"


def _format_comparison(value: float, expected: float, unit: Unit) -> str:
    """Return a phrase such as "3.1x", "20% below" or "15 ms above"."""
    ratio = value / expected if expected else 0.0
    if _MIN_FACTOR <= ratio < _MAX_FACTOR:
        return f"{ratio:.1f}x" if ratio < _MIN_WHOLE_FACTOR else f"{ratio:.0f}x"
    if 0 <= ratio < _MIN_FACTOR and expected > 0 and abs(ratio - 1) >= _MIN_PERCENT_DIFFERENCE:
        return f"{abs(ratio - 1):.0%} {'above' if ratio > 1 else 'below'}"
    difference = format_quantity(clip_to_finite(abs(value - expected)), unit)
    return f"{difference} {'above' if value > expected else 'below'}"


def _format_time_of_week(resolved: ResolvedSettings, time_ms: int) -> str:
    """Return the weekday and time of day of `time_ms` in the series' time zone."""
    local_ms = int(to_local_time(resolved.clock_changes, time_ms)) % _GREGORIAN_CYCLE_MS
    local_time = datetime(1970, 1, 1) + timedelta(milliseconds=local_ms)
    return f"{_WEEKDAY_NAMES[local_time.weekday()]} {local_time:%H:%M}"
