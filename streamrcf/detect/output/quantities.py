"""Numbers for people, in the unit that a metric's name gives by the conventions of Prometheus and OpenTelemetry."""

import re
from typing import NamedTuple

_MIN_SIGNIFICANT_DIGITS = 3
# A float64 holds this many decimal digits.
_MAX_SIGNIFICANT_DIGITS = 15
_WORD_PATTERN = re.compile(r"[a-z0-9]+")
# The last words of a name that follow its unit and do not change it.
_NEUTRAL_WORDS = frozenset({"total", "sum", "mean", "avg", "min", "max", "p50", "p90", "p95", "p99"})
_RATE_SUFFIX = ":rate"


class Unit(NamedTuple):
    """The suffixes of a unit's multiples with their sizes, in ascending order, and the index of the unit itself."""

    multiples: tuple[tuple[str, float], ...]
    base_index: int = 0


_BYTES = tuple((f" {prefix}B", 1024.0**power) for power, prefix in enumerate(("", "Ki", "Mi", "Gi", "Ti", "Pi")))
_SECONDS = ((" ns", 1e-9), (" \N{MICRO SIGN}s", 1e-6), (" ms", 1e-3), (" s", 1.0))
_NO_UNIT = Unit((("", 1.0),))
_PERCENT = Unit((("%", 1.0),))
_RATIO = Unit((("%", 0.01), ("", 1.0)), 1)
_UNIT_BY_WORD = {
    **dict.fromkeys(("bytes", "byte"), Unit(_BYTES)),
    **dict.fromkeys(("kb", "kib", "kilobytes"), Unit(_BYTES, 1)),
    **dict.fromkeys(("mb", "mib", "megabytes"), Unit(_BYTES, 2)),
    **dict.fromkeys(("ns", "nanoseconds"), Unit(_SECONDS)),
    "microseconds": Unit(_SECONDS, 1),
    **dict.fromkeys(("ms", "millis", "milliseconds"), Unit(_SECONDS, 2)),
    **dict.fromkeys(("seconds", "secs"), Unit(_SECONDS, 3)),
    **dict.fromkeys(("percent", "percentage", "pct"), _PERCENT),
    "ratio": _RATIO,
    "celsius": Unit(((" \N{DEGREE SIGN}C", 1.0),)),
    "watts": Unit(((" W", 1.0),)),
    "volts": Unit(((" V", 1.0),)),
    "hertz": Unit(((" Hz", 1.0),)),
}


def find_unit(metric: str, is_rate: bool) -> Unit:
    """Return the unit of the values of `metric`, which are per second if `is_rate` or if the name ends in ":rate"."""
    words = _WORD_PATTERN.findall(metric.lower())
    if metric.endswith(_RATE_SUFFIX):
        # The derived rate of a histogram counts observations, whatever the unit of the histogram.
        is_rate = True
        words = []
    while words and words[-1] in _NEUTRAL_WORDS:
        words.pop()
    unit = _UNIT_BY_WORD.get(words[-1], _NO_UNIT) if words else _NO_UNIT
    return Unit(tuple((f"{suffix}/s", size) for suffix, size in unit.multiples), unit.base_index) if is_rate else unit


def format_quantity(value: float, unit: Unit, digit_count: int = _MIN_SIGNIFICANT_DIGITS) -> str:
    """Return `value` with `digit_count` significant digits, in the largest multiple of `unit` that it reaches."""
    suffix, unit_size = unit.multiples[unit.base_index]
    scaled = value
    if 0 < abs(value) < 10**_MAX_SIGNIFICANT_DIGITS:
        reached = [multiple for multiple in unit.multiples if multiple[1] <= abs(value) * unit_size]
        suffix, size = reached[-1] if reached else unit.multiples[0]
        scaled = value * unit_size / size
    text = f"{scaled:.{digit_count}g}"
    rounded = float(text)
    return (f"{rounded:,.{_MAX_SIGNIFICANT_DIGITS}g}" if abs(rounded) < 10**_MAX_SIGNIFICANT_DIGITS else text) + suffix


def format_quantity_pair(first: float, second: float, unit: Unit) -> tuple[str, str]:
    """Format both values with three significant digits, or with one more than it takes to distinguish them."""
    distinguishing_counts = (
        count
        for count in range(_MIN_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS + 1)
        if format_quantity(first, unit, count - 1) != format_quantity(second, unit, count - 1)
    )
    digit_count = next(distinguishing_counts, _MIN_SIGNIFICANT_DIGITS)
    return format_quantity(first, unit, digit_count), format_quantity(second, unit, digit_count)
