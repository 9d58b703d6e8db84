"""Parsing of the times of points, in the notations that producers use."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import TimestampedRecord
from streamrcf.formats.text_values import format_excerpt
from streamrcf.points import MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS
from streamrcf.rejection_causes import RejectionCause
from streamrcf.time_units import DAY_MS, to_milliseconds

TimeParser = Callable[[object], int]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
OUT_OF_RANGE_TEXT = "is outside the years 1 to 9999"
NANOSECONDS_BY_UNIT = {"days": DAY_MS * 10**6, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# An epoch number without a unit has the first unit whose limit exceeds its magnitude. Each limit is the year 5138.
SECONDS_LIMIT = 10**11
MILLISECONDS_LIMIT = 10**14
MICROSECONDS_LIMIT = 10**17
# After the year 9999 in any unit.
_EPOCH_NUMBER_LIMIT = 10**21
# The zero value of Go's time.Time and of .NET's DateTime, which both write for a time that was never set.
_UNSET_TIME = datetime.min.replace(tzinfo=UTC)
# The suffixes of Go's and Java's times: "+0000 UTC" and "+01:00[Europe/Berlin]".
_ZONE_NAME_PATTERN = re.compile(r" ?(Z|[+-]\d\d:?\d\d)(?: [A-Z]{3,5}|\[[\w/+-]+\])$")
# The series of one scrape share a time, so a small cache parses each text once.
_MAX_CACHED_TIMES = 1024
_MAX_TIME_LENGTH = 100


class SchemaTimeType(NamedTuple):
    """How a schema encodes a time. `unit` is that of a number, or "auto" for text."""

    unit: str = "auto"
    # True for the reading of a clock in an unstated zone, which is encoded as if that zone were UTC.
    is_local: bool = False


def get_record_time(record: TimestampedRecord) -> int:
    """Return the timestamp of `record` in milliseconds, for a point that has no time of its own."""
    time_ms = record.timestamp
    if time_ms is None or time_ms < 0:
        raise InvalidDataError(RejectionCause.MISSING_TIME, "neither the value nor the Kafka record has a time")
    if time_ms > MAX_TIMESTAMP_MS:
        raise _create_range_error(time_ms)
    return time_ms


def create_time_parser(unit: str = "auto", zone: tzinfo = UTC, time_format: str | None = None) -> TimeParser:
    """Return a function from an epoch number, a text or a datetime to milliseconds since 1970, rounded down.

    `unit` is that of epoch numbers, `zone` applies to times without an offset, and `time_format` is a strptime format.
    """
    unit_ns = NANOSECONDS_BY_UNIT.get(unit)
    units_per_ms = unit_ns and 10**6 // unit_ns
    # With `time_format` and no unit, an integer is the digits of a date.
    is_integer_epoch = bool(unit_ns or not time_format)
    cache: dict[str | int, int] = {}

    def parse_time(time: object) -> int:
        if type(time) is int and is_integer_epoch and 0 <= time < _EPOCH_NUMBER_LIMIT:
            # The most frequent case is inlined.
            if unit_ns:
                return time // units_per_ms if units_per_ms else time * unit_ns // 10**6
            if time < MILLISECONDS_LIMIT:
                return time * 1000 if time < SECONDS_LIMIT else time
            return time // 1000 if time < MICROSECONDS_LIMIT else time // 10**6
        if type(time) is str or (type(time) is int and not is_integer_epoch):
            time_ms = cache.get(time)
            if time_ms is None:
                if len(cache) == _MAX_CACHED_TIMES:
                    cache.clear()
                time_ms = cache[time] = _convert_time(_parse_text(str(time), time_format), unit_ns, zone)
            return time_ms
        return _convert_time(time, unit_ns, zone)

    return parse_time


def create_local_time_parser(parse_as_utc: TimeParser, zone: tzinfo) -> TimeParser:
    """Return a parser that takes each result of `parse_as_utc` for the reading of a clock in `zone`."""

    def parse_local_time(time: object) -> int:
        clock_ms = parse_as_utc(time)
        if not MIN_TIMESTAMP_MS <= clock_ms <= MAX_TIMESTAMP_MS:
            raise _create_range_error(clock_ms)
        return to_milliseconds((EPOCH + timedelta(milliseconds=clock_ms)).replace(tzinfo=zone) - EPOCH)

    return parse_local_time


def _convert_time(time: object, unit_ns: int | None, zone: tzinfo) -> int:
    """Return a number, a date or a datetime in milliseconds since 1970."""
    if type(time) is int or type(time) is float:
        if not abs(time) < _EPOCH_NUMBER_LIMIT:
            raise _create_range_error(time)
        unit_ns = unit_ns or NANOSECONDS_BY_UNIT[_infer_unit(abs(time))]
        if type(time) is int:
            return time * unit_ns // 10**6
        # Round to the microsecond first: the float nearest to a whole millisecond may be just below it.
        return round(time * (unit_ns / 1000)) // 1000
    if type(time) is date:
        time = datetime(time.year, time.month, time.day)
    if type(time) is not datetime:
        raise InvalidDataError(RejectionCause.INVALID_TIME, f"the time is {format_excerpt(time)}")
    aware_time = time if time.tzinfo else time.replace(tzinfo=zone)
    if aware_time == _UNSET_TIME:
        raise InvalidDataError(RejectionCause.MISSING_TIME, "the time is 0001-01-01T00:00:00Z, which means unset")
    return to_milliseconds(aware_time - EPOCH)


def _infer_unit(magnitude: float) -> str:
    if magnitude < MILLISECONDS_LIMIT:
        return "s" if magnitude < SECONDS_LIMIT else "ms"
    return "us" if magnitude < MICROSECONDS_LIMIT else "ns"


def _parse_text(text: str, time_format: str | None) -> datetime | float:
    if len(text) <= _MAX_TIME_LENGTH:
        with suppress(ValueError):
            return datetime.strptime(text, time_format) if time_format else _parse_iso_or_epoch(text)
    expected = f"as {time_format}" if time_format else "ISO 8601 or an epoch number (input.time_format reads others)"
    raise InvalidDataError(RejectionCause.INVALID_TIME, f"the time {format_excerpt(text)} is not {expected}")


def _parse_iso_or_epoch(text: str) -> datetime | float:
    has_year_prefix = text[4:5] == "-"
    if not has_year_prefix:
        with suppress(ValueError):
            return float(text) if "." in text or "e" in text.lower() else int(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        # Accept lower case, padding and a zone name.
        return datetime.fromisoformat(_ZONE_NAME_PATTERN.sub(r"\1", text.strip().upper()).replace(" UTC", "Z"))


def _create_range_error(time: float) -> InvalidDataError:
    return InvalidDataError(RejectionCause.TIME_OUT_OF_RANGE, f"the time {format_excerpt(time)} {OUT_OF_RANGE_TEXT}")
