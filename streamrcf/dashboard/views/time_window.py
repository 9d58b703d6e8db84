"""Chooses the time range that the charts of a page, an incident or a series show."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.dashboard.views.rows import to_epoch_ms
from streamrcf.time_units import MINUTE_MS

# Without a span, a chart has this many of the newest points, or this many intervals on each side of a fault.
_AUTO_POINT_COUNT = 300
_MARGIN_INTERVAL_COUNT = 60
# Assumed for a series with fewer than two points.
_DEFAULT_INTERVAL_MS = MINUTE_MS
# The part of a span that precedes a fault, and the least margin as a part of the fault's length.
_LEAD_SHARE = 1 / 3


class TimeWindow(NamedTuple):
    from_ms: float
    to_ms: float


class FaultPeriod(NamedTuple):
    """The period of a page or an incident. `ended_at` is None while it is open."""

    started_at: datetime
    ended_at: datetime | None


def select_time_window(
    feed: TopicFeed, names: Sequence[str], fault: FaultPeriod | None, span_ms: float | None
) -> TimeWindow | None:
    """Return the window for the series `names`, which shows `fault` if there is one. None means nothing to show.

    `span_ms` is the window's length, infinite for all points, or None to fit the fault or the newest points.
    """
    all_scores = [scores for scores in map(feed.history.get_scores, names) if scores.buffers]
    if not all_scores:
        return None
    first_ms = min(float(scores.get_times()[0]) for scores in all_scores)
    last_point_ms = max(scores.last_time_ms for scores in all_scores)
    # The window of a silent series goes on to the present, so that the silence is empty space.
    present_ms = max(scores.last_time_ms + feed.measure_silence(scores) for scores in all_scores)
    if fault is None:
        if span_ms is not None:
            return TimeWindow(first_ms if math.isinf(span_ms) else present_ms - span_ms, present_ms)
        from_ms = float(all_scores[0].get_times(_AUTO_POINT_COUNT)[0])
        # However long the silence, the points keep half of the window.
        return TimeWindow(from_ms, min(present_ms, 2 * last_point_ms - from_ms))
    start_ms = to_epoch_ms(fault.started_at)
    present_ms = max(present_ms, start_ms)
    if span_ms is None:
        end_ms = to_epoch_ms(fault.ended_at) if fault.ended_at else present_ms
        interval_ms = all_scores[0].estimate_interval(start_ms) or _DEFAULT_INTERVAL_MS
        margin_ms = max(_MARGIN_INTERVAL_COUNT * interval_ms, _LEAD_SHARE * (end_ms - start_ms))
        from_ms = max(start_ms - margin_ms, first_ms) if first_ms < start_ms else start_ms - margin_ms
        return TimeWindow(from_ms, min(end_ms + margin_ms, present_ms))
    if math.isinf(span_ms):
        return TimeWindow(min(first_ms, start_ms), present_ms)
    to_ms = min(start_ms + (1 - _LEAD_SHARE) * span_ms, present_ms)
    return TimeWindow(to_ms - span_ms, to_ms)
