"""Converts dates, periods and times of day from common notations to ISO 8601."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

from streamrcf.config.files import DateOrder

# strptime formats of the words and numbers of a date, joined by spaces.
FORMATS_BY_DATE_ORDER: dict[DateOrder, tuple[str, ...]] = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d", "%d %b %y")
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%Y M %m", "%b %Y", "%B %Y", "%Y %b", "%Y %B")
_QUARTER_PATTERN = re.compile(r"\d{4} Q [1-4]|Q [1-4] \d{4}")
_MONTHS_PER_QUARTER = 3
# Weekdays, ordinal suffixes, "at", and the last letter of "Sept".
_IGNORED_WORDS_PATTERN = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(?<=\d)(ST|ND|RD|TH)\b|\bAT\b|(?<=SEP)T\b")
_TIMESTAMP_PATTERN = re.compile(
    r"(?P<date>[^:]+?)"
    r"(?:(?:T|[\s,]+)(?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<meridiem>[AP]M)?"
    r"\s?(?P<utc>Z|UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?(?: UTC)?)?"
)
_HOURS_PER_DAY = 24
_HOURS_PER_MERIDIEM = 12
# The days of 45 years.
_MAX_CACHED_DATES = 2**14


def normalize_timestamp(text: str, order: DateOrder | None) -> str:
    """Return `text` in ISO 8601, or unchanged if its notation is unknown. A period becomes its first day."""
    match = _TIMESTAMP_PATTERN.fullmatch(text.upper())
    day = match and parse_date(match["date"], order)
    if not match or not day:
        return text
    hour = int(match["hour"] or 0)
    if match["meridiem"] and hour <= _HOURS_PER_MERIDIEM:
        hour = hour % _HOURS_PER_MERIDIEM + _HOURS_PER_MERIDIEM * (match["meridiem"] == "PM")
    if hour == _HOURS_PER_DAY and day < date.max:
        # Tables that number the hours from 1 end each day with hour 24.
        day += timedelta(days=1)
        hour = 0
    offset = match["offset"] or ("Z" if match["utc"] else "")
    return f"{day}T{hour:02}{match['minutes'] or ':00'}{offset}"


@lru_cache(_MAX_CACHED_DATES)
def parse_date(text: str, order: DateOrder | None) -> date | None:
    """Return the date in upper-case `text`, or None. `order` applies to notations such as 01/02/2024."""
    words = " ".join(re.findall(r"[A-Z]+|\d+", _IGNORED_WORDS_PATTERN.sub("", text)))
    if _QUARTER_PATTERN.fullmatch(words):
        words = re.sub(r"Q (\d)", lambda match: str(_MONTHS_PER_QUARTER * (int(match[1]) - 1) + 1), words)
    for date_format in _DAY_FORMATS + _MONTH_FORMATS + (FORMATS_BY_DATE_ORDER[order] if order else ()):
        with suppress(ValueError):
            return datetime.strptime(words, date_format).date()
    return None
