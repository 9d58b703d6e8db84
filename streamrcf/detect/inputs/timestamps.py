"""Conversion of the timestamps and time zones that Python callers pass."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from numbers import Real
from typing import cast

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.output.result import RejectedPoint
from streamrcf.points import MAX_TIMESTAMP_MS
from streamrcf.rejection_causes import RejectionCause
from streamrcf.time_units import to_milliseconds

# The engine rejects a point with this time.
INVALID_TIME_MS = MAX_TIMESTAMP_MS + 1
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As in the worker, the magnitude of an epoch number gives its unit: seconds below the first bound (the year 5138),
# then milliseconds, microseconds and nanoseconds. From the last bound on, no unit gives a valid year.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_MAX_EPOCH_NUMBER = 1e21
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1.0, 1e-3])
_INTEGER_MULTIPLIERS = np.array([1000, 1, 1, 1])
_INTEGER_DIVISORS = np.array([1, 1, 10**3, 10**6])
_MICROSECONDS_PER_MILLISECOND = 1000
_BASIC_DATE_LENGTH = len("20260302")


def convert_timestamps(timestamps: object, rejections: list[RejectedPoint]) -> NDArray[np.int64]:
    """Return `timestamps` in Unix milliseconds, rounded down. Each unreadable one is appended to `rejections`."""
    if getattr(getattr(timestamps, "dtype", None), "kind", None) == "M":
        # Also converts a pandas column with a time zone to UTC, without an object for each element.
        return np.asarray(timestamps, "datetime64[ms]").view(np.int64)
    array = np.asarray(timestamps)
    if array.ndim != 1:
        raise ValueError(f"timestamps must have one dimension, not {array.ndim}")
    if array.dtype.kind == "M":
        return array.astype("datetime64[ms]").view(np.int64)
    if array.dtype.kind in "iuf":
        return _convert_epoch_numbers(array)
    time_ms = np.full(len(array), INVALID_TIME_MS)
    epoch_number_by_row: dict[int, float] = {}
    for row, timestamp in enumerate(cast(Iterable[object], timestamps)):
        try:
            parsed = _parse_timestamp(timestamp)
            if isinstance(parsed, int):
                time_ms[row] = parsed
            else:
                epoch_number_by_row[row] = parsed
        except (TypeError, ValueError):
            cause = RejectionCause.MISSING_TIME if timestamp is None else RejectionCause.INVALID_TIME
            detail = f"the time {timestamp!r:.60} is not an epoch number, a date, a datetime or ISO 8601 text"
            rejections.append(RejectedPoint(row, cause, detail))
    if epoch_number_by_row:
        time_ms[list(epoch_number_by_row)] = _convert_epoch_numbers(np.array(list(epoch_number_by_row.values())))
    return time_ms


def has_time_type(column: object) -> bool:
    """Return True if the first element of the array-like `column` is a date, a datetime or a pandas period."""
    first_element = next(iter(column), None) if isinstance(column, Iterable) else None
    return isinstance(first_element, date | np.datetime64) or hasattr(first_element, "start_time")


def get_time_zone_name(time_zone: object) -> object:
    """Return the IANA name of a tzinfo, or "UTC" for None, the zone of a naive index. Other values are unchanged."""
    if time_zone is None:
        return "UTC"
    if isinstance(time_zone, timezone):
        hours, remainder = divmod(time_zone.utcoffset(None), timedelta(hours=1))
        if not remainder:
            # The sign in these zone names is the opposite of the offset's.
            return f"Etc/GMT{-hours:+d}" if hours else "UTC"
    return str(time_zone) if isinstance(time_zone, tzinfo) else time_zone


def convert_to_float(number: Real | Decimal) -> float:
    """Return `number` as a float, or infinity if it is too large for one."""
    try:
        return float(number)
    except OverflowError:
        return np.inf


def _parse_timestamp(timestamp: object) -> int | float:
    """Return a calendar time as an int of Unix milliseconds, or an epoch number of unknown unit as a float."""
    if isinstance(timestamp, str):
        if len(timestamp) != _BASIC_DATE_LENGTH:
            # Numbers come first, since `fromisoformat` reads "1701011200123" as a time in the year 1701.
            with suppress(ValueError):
                return float(timestamp)
        timestamp = datetime.fromisoformat(timestamp)
    timestamp = getattr(timestamp, "start_time", timestamp)  # A pandas period stands for its start.
    if isinstance(timestamp, np.datetime64):
        return int(timestamp.astype("datetime64[ms]").astype(np.int64))
    if isinstance(timestamp, date):
        moment_in_time = timestamp if isinstance(timestamp, datetime) else datetime.combine(timestamp, time())
        if moment_in_time.tzinfo is None:
            moment_in_time = moment_in_time.replace(tzinfo=UTC)
        return int(to_milliseconds(moment_in_time - _UNIX_EPOCH))
    if isinstance(timestamp, Real | Decimal) and not isinstance(timestamp, bool | np.timedelta64):
        return convert_to_float(timestamp)
    raise TypeError


def _convert_epoch_numbers(numbers: NDArray[np.number]) -> NDArray[np.int64]:
    """Return epoch `numbers`, each in the unit that its magnitude implies, in milliseconds rounded down."""
    floats = numbers.astype(np.float64, copy=False)
    magnitudes = np.abs(floats)
    units = _UNIT_BOUNDS.searchsorted(magnitudes, "right")
    if numbers.dtype.kind == "i":
        return numbers * _INTEGER_MULTIPLIERS[units] // _INTEGER_DIVISORS[units]
    is_valid = magnitudes < _MAX_EPOCH_NUMBER
    # Rounds to microseconds first, since the float nearest to a whole millisecond can lie just below it.
    microseconds = np.rint(np.where(is_valid, floats, 0.0) * _MICROSECONDS_PER_UNIT[units]).astype(np.int64)
    return np.where(is_valid, microseconds // _MICROSECONDS_PER_MILLISECOND, INVALID_TIME_MS)
