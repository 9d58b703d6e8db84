"""The metrics of a simulated web shop, with daily and weekly seasons, noise and faults."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from streamrcf.series_names import format_series_name

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
DAY_S = 24 * HOUR_S
# Ascending Unix seconds.
Timestamps = NDArray[np.int64]


class ShopEvent(TypedDict):
    series: str
    timestamp: int
    value: float | dict[str, float]


class GaugeProfile(NamedTuple):
    """A gauge's level at no load and at peak load, and its standard deviation as a fraction of the level."""

    idle_level: float
    peak_level: float
    relative_noise: float


class InjectedFault(NamedTuple):
    """Multiplies one column of `series` by `factor` for `duration_s`, from `delay_s` after its outage starts."""

    series: str
    factor: float
    duration_s: int
    column: str = ""
    delay_s: int = 0


_CHECKOUT_RATE = format_series_name("requests_per_second", {"service": "checkout"})
_SEARCH_RATE = format_series_name("requests_per_second", {"service": "search"})
_CHECKOUT_LATENCY = format_series_name("latency_ms", {"service": "checkout"})
_PAYMENT_LATENCY = format_series_name("latency_ms", {"service": "payments"})
_ORDER_LATENCY = format_series_name("latency_ms", {"service": "orders"})
_PAYMENT_ERRORS = format_series_name("error_percent", {"service": "payments"})
_ORDER_RATE = format_series_name("orders_per_minute", {"service": "orders"})
_QUEUE_DEPTH = format_series_name("queue_depth", {"queue": "emails"})
_CACHE_HITS = format_series_name("cache_hit_percent", {"cache": "catalog"})
_DATABASE_LATENCY = format_series_name("latency_ms", {"service": "database"})
_CONNECTIONS = format_series_name("connections", {"service": "database"})
_WEB_HOST = format_series_name("host", {"name": "web-1"})

# By series and column. A series with a single value has the column "". With at most MAX_SMALL_FLEET_SIZE series, every
# outage pages.
_PROFILES = {
    _CHECKOUT_RATE: {"": GaugeProfile(60, 320, 0.03)},
    _SEARCH_RATE: {"": GaugeProfile(400, 2100, 0.02)},
    _CHECKOUT_LATENCY: {"": GaugeProfile(110, 160, 0.04)},
    _PAYMENT_LATENCY: {"": GaugeProfile(60, 85, 0.04)},
    _ORDER_LATENCY: {"": GaugeProfile(25, 40, 0.04)},
    _PAYMENT_ERRORS: {"": GaugeProfile(0.4, 0.6, 0.08)},
    _ORDER_RATE: {"": GaugeProfile(90, 540, 0.04)},
    _QUEUE_DEPTH: {"": GaugeProfile(150, 700, 0.06)},
    _CACHE_HITS: {"": GaugeProfile(91, 95, 0.004)},
    _DATABASE_LATENCY: {"": GaugeProfile(4, 7, 0.04)},
    _CONNECTIONS: {"": GaugeProfile(40, 170, 0.03)},
    _WEB_HOST: {
        "cpu_percent": GaugeProfile(12, 55, 0.04),
        "memory_gb": GaugeProfile(9, 11, 0.01),
        "disk_reads": GaugeProfile(80, 240, 0.05),
    },
}
# By the seconds between the fault's start and the demo's start.
_PAST_FAULTS = {
    2 * DAY_S + 5 * HOUR_S: InjectedFault(_SEARCH_RATE, 0.3, 50 * MINUTE_S),
    DAY_S + 2 * HOUR_S: InjectedFault(_CONNECTIONS, 2.6, 40 * MINUTE_S),
}
# The database slows down, and the services that depend on it follow.
CASCADE = (
    InjectedFault(_DATABASE_LATENCY, 25, 30),
    InjectedFault(_CONNECTIONS, 2.8, 30, delay_s=1),
    InjectedFault(_ORDER_LATENCY, 7, 29, delay_s=2),
    InjectedFault(_PAYMENT_LATENCY, 4, 28, delay_s=3),
    InjectedFault(_CHECKOUT_LATENCY, 3.2, 28, delay_s=4),
    InjectedFault(_PAYMENT_ERRORS, 3, 26, delay_s=5),
    InjectedFault(_ORDER_RATE, 0.1, 26, delay_s=6),
)
_LIVE_OUTAGES = (
    CASCADE,
    (InjectedFault(_WEB_HOST, 4.5, 10, "disk_reads"),),
    (InjectedFault(_CACHE_HITS, 0.7, 20),),
    (InjectedFault(_QUEUE_DEPTH, 3.5, 15),),
    (InjectedFault(_CHECKOUT_RATE, 2.4, 8),),
    (InjectedFault(_SEARCH_RATE, 3, 7),),
)
# The live outages first occur in quick succession. They then repeat so rarely that no series learns its own as normal.
_FIRST_FAULT_DELAY_S = 2
_FIRST_CYCLE_INTERVAL_S = 60
_LATER_CYCLE_INTERVAL_S = 8 * MINUTE_S
# Seconds relative to the start. As in a metrics store, older history has a coarser resolution.
_HISTORY_TIERS = (
    range(-15 * DAY_S, -2 * HOUR_S, 10 * MINUTE_S),
    range(-2 * HOUR_S, -5 * MINUTE_S, 30),
    range(-5 * MINUTE_S, 0),
)
# The load is lowest at this time of day, and this fraction lower in the middle of a weekend.
_MIN_LOAD_TIME_S = 3 * HOUR_S
_WEEKEND_LOAD_DROP = 0.35


@dataclass(frozen=True)
class ShopSimulation:
    """A shop whose live traffic starts at Unix time `start_s`."""

    start_s: int

    def build_history_times(self) -> Timestamps:
        """Return the times of the points that precede the live traffic."""
        return self.start_s + np.concatenate(_HISTORY_TIERS)

    def generate_events(self, times_s: Timestamps) -> Iterator[ShopEvent]:
        """Yield an event for each series at each of `times_s`, in time order."""
        generator = np.random.default_rng(times_s[0])
        load = _compute_load(times_s)
        faults = list(self.iter_faults(times_s[0], times_s[-1]))
        values: dict[str, dict[str, list[float]]] = {series: {} for series in _PROFILES}
        for series, profiles in _PROFILES.items():
            for column, profile in profiles.items():
                levels = profile.idle_level + (profile.peak_level - profile.idle_level) * load
                levels *= generator.normal(1, profile.relative_noise, len(times_s))
                for fault_start_s, fault in faults:
                    if (fault.series, fault.column) == (series, column):
                        levels[(fault_start_s <= times_s) & (times_s < fault_start_s + fault.duration_s)] *= (
                            fault.factor
                        )
                values[series][column] = levels.round(3).tolist()
        for row, time_s in enumerate(times_s.tolist()):
            for series, columns in values.items():
                value = columns[""][row] if "" in columns else {name: column[row] for name, column in columns.items()}
                yield {"series": series, "timestamp": time_s, "value": value}

    def iter_faults(self, first_s: int, last_s: int) -> Iterator[tuple[int, InjectedFault]]:
        """Yield start times and faults, including all that overlap the range from `first_s` to `last_s`."""
        for age_s, fault in _PAST_FAULTS.items():
            yield self.start_s - age_s, fault
        outages = [
            (_FIRST_FAULT_DELAY_S + index * _FIRST_CYCLE_INTERVAL_S, outage)
            for index, outage in enumerate(_LIVE_OUTAGES)
        ]
        first_index = max(1, (first_s - self.start_s) // _LATER_CYCLE_INTERVAL_S)
        for index in range(first_index, (last_s - self.start_s) // _LATER_CYCLE_INTERVAL_S + 1):
            outages.append((index * _LATER_CYCLE_INTERVAL_S, _LIVE_OUTAGES[(index - 1) % len(_LIVE_OUTAGES)]))
        for offset_s, outage in outages:
            for fault in outage:
                yield self.start_s + offset_s + fault.delay_s, fault


def _compute_load(times_s: Timestamps) -> NDArray[np.float64]:
    """Return the load from 0 to 1. The exponents narrow the afternoon peak and the weekend."""
    daily_cycle = 0.5 - 0.5 * np.cos(2 * np.pi * (times_s - _MIN_LOAD_TIME_S) / DAY_S)
    # Unix time 0 was a Thursday, so day 3 starts in the middle of a weekend.
    weekend_weight = (0.5 + 0.5 * np.cos(2 * np.pi * (times_s - 3 * DAY_S) / (7 * DAY_S))) ** 4
    return daily_cycle**1.5 * (1 - _WEEKEND_LOAD_DROP * weekend_weight)
