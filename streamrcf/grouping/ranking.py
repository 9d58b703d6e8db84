"""Orders the signals of a page by how likely each is to be the origin."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import median_low

from streamrcf.grouping.clustering import pool_scores
from streamrcf.grouping.identity import identify_series
from streamrcf.grouping.pool import CONTEXT_FACTOR
from streamrcf.grouping.signals import MAX_CHANGE, compute_change, is_traffic
from streamrcf.grouping.state import Signal
from streamrcf.time_units import MINUTE_MS

# A cause precedes its effects, but a signal that began much earlier than most others was there without them.
EARLY_ONSET_FACTOR = 1.25
UNRELATED_ONSET_FACTOR = 0.5
MAX_LEAD_MS = 10 * MINUTE_MS
_MAX_LEAD_INTERVALS = 3
# In half widths of the normal range. A series that hardly varies is not more suspect for being further outside it.
MAX_SURPRISE = 20.0
# A power of the logarithmic change, so that one timeout does not outrank several metrics that agree.
CHANGE_EXPONENT = 0.5
# A fall of a resource or a latency is more often an effect than a cause.
FALL_FACTOR = 0.5
# A silence has no measurement. It ranks like the largest change, since it explains what else happens at the time.
_SILENCE_SUSPICION = MAX_CHANGE * MAX_CHANGE


def rank_signals(signals: Mapping[int, Signal], max_count: int) -> dict[int, Signal]:
    """Return the `max_count` most suspect of `signals`, the likeliest origin first.

    An entity ranks by the pooled suspicion of its signals. Its nth signal has 1/n of that rank, so
    that the other entities are listed too.
    """
    incident_starts_ms = [signal.started_ms for signal in signals.values() if signal.incident]
    onset_ms = median_low(incident_starts_ms or [signal.started_ms for signal in signals.values()])
    suspicions = {key: _compute_suspicion(signal) * _weigh_onset(signal, onset_ms) for key, signal in signals.items()}
    keys_by_entity = defaultdict(list)
    for key in sorted(signals, key=suspicions.__getitem__, reverse=True):
        keys_by_entity[signals[key].entity].append(key)
    ranks: dict[int, float] = {}
    for keys in keys_by_entity.values():
        entity_rank = pool_scores(suspicions[key] for key in keys)
        ranks |= {key: entity_rank / position for position, key in enumerate(keys, start=1)}
    return {key: signals[key] for key in heapq.nlargest(max_count, ranks, key=ranks.__getitem__)}


def _compute_suspicion(signal: Signal) -> float:
    """Return the surprise of `signal` times its relative change."""
    if signal.is_silence:
        return _SILENCE_SUSPICION
    change = math.pow(compute_change(signal), CHANGE_EXPONENT)
    suspicion = math.log1p(min(max(abs(signal.deviation), signal.strength), MAX_SURPRISE)) * change
    is_effect = signal.value < signal.expected and not is_traffic(identify_series(signal.series).metric)
    return suspicion * (FALL_FACTOR if is_effect else 1.0) * (CONTEXT_FACTOR if signal.is_context else 1.0)


def _weigh_onset(signal: Signal, onset_ms: int) -> float:
    """Return the factor for the start of `signal`, in an outage whose typical signal began at `onset_ms`."""
    lead_ms = onset_ms - signal.started_ms
    if lead_ms > max(MAX_LEAD_MS, _MAX_LEAD_INTERVALS * signal.interval_ms):
        return UNRELATED_ONSET_FACTOR
    return EARLY_ONSET_FACTOR if lead_ms > signal.interval_ms / 2 else 1.0
