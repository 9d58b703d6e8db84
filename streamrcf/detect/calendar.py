"""Local time, holidays and maintenance windows, as tables that both kernels and Python can read."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo

import numpy as np

from streamrcf.config.detector import Maintenance, Weekday, load_holiday_calendar
from streamrcf.detect.structs import KernelSettings
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.pointers import get_array_view, get_pointer_at
from streamrcf.jit.record_types import Bool, Int64, Int64Array, KernelRecord, RecordArray
from streamrcf.points import MIN_TIMESTAMP_MS
from streamrcf.time_units import DAY_MS, SECOND_MS, WEEK_MS, to_milliseconds

_FIRST_MONDAY = date(1970, 1, 5)
# The period of a window that does not recur: longer than the range of valid times.
_SINGLE_WINDOW_PERIOD_MS = 2**62
# The Unix seconds at which a zone's offset is probed: every five days from 1970 to 2100, which is more often than
# any zone changes its clocks.
_PROBE_SECONDS = range(0, 130 * 365 * DAY_MS // SECOND_MS, 5 * DAY_MS // SECOND_MS)
# The years whose holidays are known.
_HOLIDAY_YEARS = range(1990, 2101)
_EPOCH_DATE = date(1970, 1, 1)
_DAYS_PER_WEEK = 7
# Weekdays are numbered from 0 for Monday.
_MONDAY = 0
_FRIDAY = 4
_SUNDAY = 6
_EPOCH_WEEKDAY = _EPOCH_DATE.weekday()
# Summer time begins and ends on a Sunday in these months.
_CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)
# The Gregorian calendar repeats in eras of 400 years. The first era starts on 0000-03-01.
_DAYS_PER_ERA = 146_097
_ERA_START_TO_1970_DAYS = 719_468
# The values of `DayType.month_boundary`. A month's end lasts from its last weekday to its last day.
NO_MONTH_BOUNDARY, MONTH_END, MONTH_START = range(3)
MONTH_BOUNDARY_COUNT = 2


class DayType(KernelRecord):
    """What the calendar says of one local day."""

    end_day: Int64  # the number of the next day since 1970
    month_boundary: Int64
    days_since_rest_day: Int64  # from 1 to 7
    is_holiday: Bool
    # Clocks change on such a Sunday or the day before such a Monday, and the time zone knows of no changes.
    can_change_clocks: Bool


class Holidays(NamedTuple):
    """The public holidays of a country as ascending days since 1970, and the last day of its weekend."""

    days: Int64Array
    rest_weekday: int


class ClockChange(KernelRecord):
    """From the Unix time `time_ms` on, a zone's clocks are `utc_offset_ms` ahead of UTC."""

    time_ms: Int64
    utc_offset_ms: Int64


class MaintenanceWindow(KernelRecord):
    """The span of `duration_ms` from `start_ms`, repeated every `period_ms`."""

    is_local_time: Int64
    start_ms: Int64
    duration_ms: Int64
    period_ms: Int64


@cache
def find_clock_changes(time_zone: str) -> np.recarray:
    """Return the `ClockChange` records of the IANA zone `time_zone` in time order. The first precedes all points."""
    zone = ZoneInfo(time_zone)

    def get_offset_ms(second: int) -> int:
        return to_milliseconds(datetime.fromtimestamp(second, zone).utcoffset() or timedelta())

    current_offset_ms = get_offset_ms(0)
    changes = [(MIN_TIMESTAMP_MS, current_offset_ms)]
    for second in _PROBE_SECONDS[1:] if time_zone != "UTC" else ():
        if (offset_ms := get_offset_ms(second)) != current_offset_ms:
            candidates = range(second - _PROBE_SECONDS.step, second + 1)
            index = bisect_left(candidates, True, key=lambda candidate: get_offset_ms(candidate) == offset_ms)
            changes.append((candidates[index] * SECOND_MS, offset_ms))
            current_offset_ms = offset_ms
    return np.array(changes, ClockChange.dtype).view(np.recarray)


@cache
def find_holidays(region: str | None) -> Holidays:
    """Return the holidays of `region`, a value of the `holidays` setting."""
    if not region:
        return Holidays(np.zeros(0, np.int64), _SUNDAY)
    calendar = load_holiday_calendar(region, _HOLIDAY_YEARS)
    days = np.array(sorted((day - _EPOCH_DATE).days for day in calendar), np.int64)
    return Holidays(days, max(calendar.weekend, default=_SUNDAY))


def build_maintenance_table(windows: Sequence[Maintenance]) -> np.recarray:
    """Return the `MaintenanceWindow` records of `windows`. A recurring window has one for each of its weekdays."""
    rows = []
    for window in windows:
        start_ms = _to_epoch_ms(window.start)
        duration_ms = _to_epoch_ms(window.end) - start_ms
        if isinstance(window.start, datetime):
            rows.append((window.start.tzinfo is None, start_ms, duration_ms, _SINGLE_WINDOW_PERIOD_MS))
            continue
        for day_index, weekday in enumerate(get_args(Weekday)):
            if weekday in window.days or not window.days:
                rows.append((True, start_ms + day_index * DAY_MS, duration_ms % DAY_MS or DAY_MS, WEEK_MS))
    return np.array(rows, MaintenanceWindow.dtype).view(np.recarray)


@jit_inline
def to_local_time(clock_changes: RecordArray[ClockChange], time_ms: int) -> int:
    """Return what the zone's clocks show at the Unix time `time_ms`, in milliseconds since 1970-01-01 00:00."""
    low = 0
    high = len(clock_changes)
    while high - low > 1:
        middle = (low + high) // 2
        if clock_changes[middle].time_ms <= time_ms:
            low = middle
        else:
            high = middle
    return time_ms + clock_changes[low].utc_offset_ms


def to_local_times(clock_changes: np.recarray, times_ms: Int64Array) -> Int64Array:
    """Return `to_local_time` for each of `times_ms`."""
    indices = np.searchsorted(clock_changes["time_ms"], times_ms, side="right") - 1
    return times_ms + clock_changes["utc_offset_ms"][indices]


@jit_inline
def is_in_maintenance(windows: RecordArray[MaintenanceWindow], time_ms: int, local_ms: int) -> bool:
    """Return True if the Unix time `time_ms`, whose local time is `local_ms`, lies in one of `windows`."""
    is_inside = False
    for index in range(len(windows)):
        window = windows[index]
        elapsed_ms = (local_ms if window.is_local_time else time_ms) - window.start_ms
        is_inside |= elapsed_ms % window.period_ms < window.duration_ms
    return is_inside


@jit_inline
def to_series_local_time(settings: KernelSettings, time_ms: int) -> int:
    """Return the local time of `time_ms` in the zone of `settings`. Only compiled code can call it."""
    count = settings.clock_change_count
    clock_changes = get_array_view(get_pointer_at(settings.clock_changes_address, ClockChange, count), (count,))
    return to_local_time(clock_changes, time_ms)


@jit_inline
def is_series_in_maintenance(settings: KernelSettings, time_ms: int) -> bool:
    """Return True if `time_ms` lies in a maintenance window of `settings`. Only compiled code can call it."""
    count = settings.maintenance_count
    windows = get_array_view(get_pointer_at(settings.maintenance_address, MaintenanceWindow, count), (count,))
    return is_in_maintenance(windows, time_ms, to_series_local_time(settings, time_ms))


@jit_inline
def to_civil_date(day: int) -> tuple[int, int, int]:
    """Return the year, month and day of the month of the `day` since 1970.

    It is computed in years that start on 1 March, and so end with a leap day.
    """
    era, day_of_era = divmod(day + _ERA_START_TO_1970_DAYS, _DAYS_PER_ERA)
    # The divisors are the common days in 4 years, and the days in 100 years and in 400 years less one.
    year_of_era = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_of_year = day_of_era - (365 * year_of_era + year_of_era // 4 - year_of_era // 100)
    # From March on, five months have 153 days.
    month_from_march = (5 * day_of_year + 2) // 153
    year = era * 400 + year_of_era + (month_from_march >= 10)
    return year, (month_from_march + 2) % 12 + 1, day_of_year - (153 * month_from_march + 2) // 5 + 1


@jit_helper
def classify_day(day_type: DayType, day: int, holidays: Int64Array, rest_weekday: int, has_clock_changes: bool) -> None:
    """Fill `day_type` for the local `day` since 1970."""
    _, month, day_of_month = to_civil_date(day)
    weekday = (day + _EPOCH_WEEKDAY) % _DAYS_PER_WEEK
    next_weekday = day + (_DAYS_PER_WEEK - weekday if weekday >= _FRIDAY else 1)
    day_type.end_day = day + 1
    day_type.month_boundary = MONTH_START if day_of_month == 1 else NO_MONTH_BOUNDARY
    if to_civil_date(next_weekday)[1] != month:
        day_type.month_boundary = MONTH_END
    day_type.days_since_rest_day = (weekday - rest_weekday - 1) % _DAYS_PER_WEEK + 1
    day_type.is_holiday = False
    for holiday in holidays:
        day_type.is_holiday |= holiday == day
    is_clock_change_day = weekday in (_SUNDAY, _MONDAY) and month in _CLOCK_CHANGE_MONTHS
    day_type.can_change_clocks = is_clock_change_day and not has_clock_changes


@jit_inline
def update_day_type(day_type: DayType, settings: KernelSettings, local_ms: int) -> None:
    """Make `day_type` that of the local time `local_ms` under `settings`. Only compiled code can call it."""
    day = local_ms // DAY_MS
    if day + 1 != day_type.end_day or not day_type.days_since_rest_day:
        count = settings.holiday_count
        holidays = get_array_view(get_pointer_at(settings.holidays_address, np.int64, count), (count,))
        classify_day(day_type, day, holidays, settings.rest_weekday, settings.clock_change_count > 1)


def _to_epoch_ms(bound: datetime | time) -> int:
    """Return a window's bound in milliseconds since 1970, in its own zone or in local time; a time is on a Monday."""
    if isinstance(bound, time):
        bound = datetime.combine(_FIRST_MONDAY, bound)
    return round(bound.replace(tzinfo=bound.tzinfo or UTC).timestamp() * SECOND_MS)
