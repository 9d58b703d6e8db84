"""Recognition of counters that nothing marks as such, and of gauges that have the name of a counter.

The preprocessing kernel collects evidence from each reading. When `is_kind_in_doubt`, it returns to Python, where
`resolve_kind` consults the series name. Only past readings count, so the result does not depend on the batches.
"""

import re

import numpy as np

from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.record_types import Float32, Int8, Int16, KernelRecord
from streamrcf.points import MetricKind

# The values of `KindEvidence.state`, which are stored.
_DECLARED = 0  # The series has its declared kind, so far.
_MONOTONIC_GAUGE = 1  # A declared gauge that has not decreased since its first point.
_CONFIRMED = 2  # The name confirms the declared kind, and no evidence changes it.
_RECOGNIZED_GAUGE = 3  # A declared counter that is scored as a gauge.
_RECOGNIZED_COUNTER = 4  # A counter by its behavior.
_DOUBTFUL_COUNTER = 5  # The same, after one decrease that was not a reset.

_GAUGE = int(MetricKind.GAUGE)
_COUNTER = int(MetricKind.COUNTER)
_DELTA = int(MetricKind.DELTA)

# A random walk starts with this many increases once in a million series. They are few compared with the warm-up.
MIN_INCREASE_COUNT = 20
# Any other gauge needs consecutive increases in this share of all its points, so that the rising phase of a cycle is
# not enough, but never more than this count, which is over half a day of readings every 5 seconds.
_MIN_INCREASE_SHARE = 0.75
_MAX_REQUIRED_INCREASE_COUNT = 10_000
# A decrease is a reset if the new value is at most this multiple of the mean increase in the elapsed time,
_MAX_RESET_INCREASE_FACTOR = 4.0
# or at most this share of the last reading, since a process can count much while it starts.
_MAX_RESET_SHARE = 0.05
# The weight of a new rate in `KindEvidence.mean_rate`.
_RATE_WEIGHT = 0.1
_MIN_RATE = float(np.finfo(np.float32).tiny)
_MAX_RATE = float(np.finfo(np.float32).max)
# A gauge near 0 seems to reset often. Each reset adds this to a score from which every other reading takes 1, so only
# resets in over a tenth of the readings reach the limit.
_RESET_SCORE = 9
_MAX_RESET_SCORE = 100

# Words for a level, which may grow for days. Docker's and Redis' counters of CPU time have such words too.
_GAUGE_NAME_PATTERN = re.compile(
    r"(?<![a-z])(age|available|backlog|depth|free|heap|lag|p99|percent|rate|ratio|resident|rss|size|temperature|usage"
    r"|used|utilization)(?![a-z])"
)
_COUNTER_NAME_PATTERN = re.compile(r"(?<![a-z])(cpu|total)(?![a-z])")
# Prometheus reserves this suffix for histograms and summaries, but many exporters give it to gauges.
_AMBIGUOUS_SUFFIX = "_count"


class KindEvidence(KernelRecord, align=False):
    """What the readings of a series say about its kind. Every chunk stores its bytes, and zeros mean no evidence."""

    state: Int8
    # Of a gauge, the increases since its last decrease. Of a recognized counter, the score of its resets.
    score: Int16
    mean_rate: Float32  # of a counter, per second


@jit_inline
def get_recognized_kind(evidence: KindEvidence, declared_kind: int) -> int:
    """Return the MetricKind by which a point with `declared_kind` is read."""
    if declared_kind == _DELTA or evidence.state < _RECOGNIZED_GAUGE:
        return declared_kind
    return _GAUGE if evidence.state == _RECOGNIZED_GAUGE else _COUNTER


@jit_inline
def is_reset(evidence: KindEvidence, previous_value: float, value: float, seconds: float) -> bool:
    """Return True if a counter that has decreased from `previous_value` to `value` in `seconds` has restarted at 0."""
    if evidence.state < _RECOGNIZED_COUNTER:
        return True
    max_value = max(_MAX_RESET_INCREASE_FACTOR * evidence.mean_rate * seconds, _MAX_RESET_SHARE * previous_value)
    return evidence.mean_rate > 0 and 0 <= value <= max_value


@jit_inline
def round_recognized_rate(evidence: KindEvidence, rate: float) -> float:
    """Return `rate`, in single precision if it is that of a recognized counter.

    The rate of an exact linear trend is then constant, and its rounding errors are not taken for its normal range.
    """
    if evidence.state < _RECOGNIZED_COUNTER or not _MIN_RATE < abs(rate) < _MAX_RATE:
        return rate
    return np.float64(np.float32(rate))


@jit_inline
def is_kind_in_doubt(
    evidence: KindEvidence, declared_kind: int, point_count: int, previous_value: float, value: float, seconds: float
) -> bool:
    """Return True if `resolve_kind` must run before `value`, which comes `seconds` after `previous_value`, is read."""
    if evidence.state == _CONFIRMED:
        return False
    if get_recognized_kind(evidence, declared_kind) == _GAUGE:
        if evidence.score < MIN_INCREASE_COUNT or value < previous_value:
            return False
        required_count = min(_MIN_INCREASE_SHARE * point_count, _MAX_REQUIRED_INCREASE_COUNT)
        return evidence.state == _MONOTONIC_GAUGE or evidence.score >= required_count
    if value >= previous_value:
        return False
    if evidence.state < _RECOGNIZED_COUNTER or evidence.score + _RESET_SCORE >= _MAX_RESET_SCORE:
        return True
    return evidence.state == _DOUBTFUL_COUNTER and not is_reset(evidence, previous_value, value, seconds)


@jit_inline
def observe_first_gauge_reading(evidence: KindEvidence) -> None:
    """Record that the evidence covers a gauge from its first point on, which that of a stored series may not."""
    evidence.state = _MONOTONIC_GAUGE


@jit_inline
def observe_gauge_reading(evidence: KindEvidence, previous_value: float, value: float) -> None:
    """Add a reading of a series that is scored as a gauge to `evidence`."""
    if value < previous_value or value < 0:
        evidence.score = 0
        if evidence.state == _MONOTONIC_GAUGE:
            evidence.state = _DECLARED
    elif value > previous_value:
        evidence.score = min(evidence.score + 1, _MAX_REQUIRED_INCREASE_COUNT)


@jit_inline
def observe_counter_reading(evidence: KindEvidence, previous_value: float, value: float, seconds: float) -> None:
    """Add a reading of a series that is scored as a counter to `evidence`. `seconds` is positive."""
    if value >= previous_value:
        rate = min((value - previous_value) / seconds, _MAX_RATE)
        evidence.mean_rate += (rate - evidence.mean_rate) * (_RATE_WEIGHT if evidence.mean_rate else 1.0)
        evidence.score = max(evidence.score - 1, 0)
    elif not is_reset(evidence, previous_value, value, seconds):
        evidence.state = _DOUBTFUL_COUNTER
    elif evidence.state >= _RECOGNIZED_COUNTER:
        evidence.score = min(evidence.score + _RESET_SCORE, _MAX_RESET_SCORE)


def resolve_kind(evidence: KindEvidence, declared_kind: MetricKind, series_name: str) -> bool:
    """Update `evidence` after `is_kind_in_doubt`, and return True if the kind by which the series is read changes."""
    metric = series_name.partition("{")[0].lower()
    previous_kind = get_recognized_kind(evidence, declared_kind)
    if evidence.state >= _RECOGNIZED_COUNTER:
        evidence.state = _DECLARED if declared_kind == MetricKind.GAUGE else _RECOGNIZED_GAUGE
        evidence.mean_rate = 0.0
    elif declared_kind == MetricKind.GAUGE:
        has_gauge_name = _GAUGE_NAME_PATTERN.search(metric) and not _COUNTER_NAME_PATTERN.search(metric)
        evidence.state = _CONFIRMED if has_gauge_name else _RECOGNIZED_COUNTER
    else:
        evidence.state = _RECOGNIZED_COUNTER if metric.endswith(_AMBIGUOUS_SUFFIX) else _CONFIRMED
    evidence.score = 0
    return get_recognized_kind(evidence, declared_kind) != previous_kind
