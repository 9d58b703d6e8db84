"""SQL that converts the time of each row to milliseconds since 1970.

DuckDB parses the two notations that large files have, epoch numbers and ISO 8601, to the same millisecond as the
worker. All other notations are normalized in Python and go through the worker's own parser.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from duckdb.func import SPECIAL

from streamrcf.config.files import DateOrder
from streamrcf.config.input import TopicSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.csv_header import normalize_column_name
from streamrcf.files.date_text import FORMATS_BY_DATE_ORDER, normalize_timestamp, parse_date
from streamrcf.files.text_table import TextTable
from streamrcf.files.time_columns import YEAR_COLUMN_NAMES, TimeColumns
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.timestamps import (
    MICROSECONDS_LIMIT,
    MILLISECONDS_LIMIT,
    NANOSECONDS_BY_UNIT,
    SECONDS_LIMIT,
    create_time_parser,
)
from streamrcf.points import MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS
from streamrcf.time_units import DAY_MS

logger = logging.getLogger(__name__)

# From 1971: SQL's integer division would round a negative time up.
_ISO_REGEX = r"(197[1-9]|19[89]\d|[2-9]\d{3})-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?"
_NUMERIC_DATE_REGEX = r"^\d\d?[-/. ]+\d\d?[-/. ]+(\d{4}|\d\d)"
# YYYYMM[DD[hhmm[ss]]]. Ten digits, YYYYMMDDhh, would also be epoch seconds.
_DIGIT_DATE_REGEX = r"(1[89]|20)\d\d(0[1-9]|1[0-2])([0-3]\d([0-2]\d([0-5]\d){1,2})?)?"
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# The years 1982 to 2064, and from 1908 in a column whose name says that it holds dates.
_MIN_SPREADSHEET_DAY = 30_000
_MIN_NAMED_SPREADSHEET_DAY = 3000
_MAX_SPREADSHEET_DAY = 60_000
# The range in which integers are years even if the column's name does not say so.
_MIN_YEAR = 1700
_MAX_YEAR = 2100
_DATE_ORDER_NAMES = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
_MAX_CACHED_TIMES = 2**16


class _TimeNotation(NamedTuple):
    # Prepares a text for the worker's parser.
    normalize_text: Callable[[str], str]
    # WHEN clauses for the texts that DuckDB parses itself.
    cases_sql: str = ""


class _TimeStatistics(NamedTuple):
    """Aggregates of the time texts. The first four cover the texts that are numbers, and are None if there are none."""

    min_number: float | None
    max_number: float | None
    has_only_integers: bool | None
    has_only_digit_dates: bool | None
    # The distinct dates like 01/02/2024.
    numeric_dates: list[str] | None


@contextmanager
def open_time_sql(
    table: TextTable, time: TimeColumns, settings: TopicSettings, date_order: DateOrder | None
) -> Iterator[str]:
    """Yield the expression for `time` in milliseconds, which is NULL for an invalid time. It is valid in the block."""
    notation = _infer_notation(table, time, settings, date_order)
    parse_time = create_time_parser(settings.time_unit, ZoneInfo(settings.time_zone), settings.time_format)

    @lru_cache(_MAX_CACHED_TIMES)
    def parse_cell(text: str | None) -> int | None:
        if text is None:
            return None
        try:
            time_ms = parse_time(notation.normalize_text(text))
        except (InvalidDataError, ValueError, OverflowError):
            return None
        # A time that is out of range stays so, but fits a BIGINT.
        return max(MIN_TIMESTAMP_MS - 1, min(time_ms, MAX_TIMESTAMP_MS + 1))

    connection = table.workspace.connection
    # The lambda gives DuckDB a signature to inspect, which the cache's wrapper lacks.
    connection.create_function(
        "parse_time", lambda text: parse_cell(text), ["VARCHAR"], "BIGINT", null_handling=SPECIAL
    )
    yield f"CASE WHEN {time.text_sql} IS NULL THEN NULL {notation.cases_sql} ELSE parse_time({time.text_sql}) END"
    connection.remove_function("parse_time")


def _infer_notation(
    table: TextTable, time: TimeColumns, settings: TopicSettings, date_order: DateOrder | None
) -> _TimeNotation:
    if settings.time_format:
        return _TimeNotation(str)
    query = f"""SELECT min(number), max(number), bool_and(number = trunc(number)),
            bool_and(regexp_full_match(text, '{_DIGIT_DATE_REGEX}')) FILTER (number IS NOT NULL),
            list(DISTINCT regexp_extract(text, '{_NUMERIC_DATE_REGEX}'))
                FILTER (regexp_matches(text, '{_NUMERIC_DATE_REGEX}'))
        FROM (SELECT {time.text_sql} AS text, TRY_CAST(replace(text, ',', '.') AS DOUBLE) AS number FROM cells)"""
    [row] = table.workspace.fetch_rows(query, _TimeStatistics)
    statistics = _TimeStatistics(*row)
    if settings.time_unit == "auto" and (calendar := _infer_calendar_numbers(table, time, statistics)):
        description, normalize_number = calendar
        logger.info("%s: reading times as %s; input.time_unit makes them epoch numbers", table.input_file, description)
        return _TimeNotation(normalize_number)
    if statistics.numeric_dates and not date_order:
        date_order = _infer_date_order(table, time.text_sql, sorted(statistics.numeric_dates))
    cases_sql = _build_epoch_cases(time.text_sql, settings.time_unit) + _build_iso_cases(
        time.text_sql, settings.time_zone
    )
    return _TimeNotation(partial(_normalize_text, date_order=date_order), cases_sql)


def _infer_calendar_numbers(
    table: TextTable, time: TimeColumns, statistics: _TimeStatistics
) -> tuple[str, Callable[[str], str]] | None:
    """Return the description and the normalizer of numbers that are dates, or None if they are epoch numbers."""
    if statistics.min_number is None or statistics.max_number is None:
        return None
    name = normalize_column_name(time.columns[0].name)
    if name in YEAR_COLUMN_NAMES and not statistics.has_only_digit_dates:
        return "years", _normalize_year
    is_date_name = any(word in name for word in ("date", "day", "month", "year", "period"))
    if table.input_file.format != "csv" and not is_date_name:
        # An event's number means the same as in the worker.
        return None
    if statistics.has_only_integers and _MIN_YEAR <= statistics.min_number <= statistics.max_number <= _MAX_YEAR:
        return "years", _normalize_year
    if statistics.has_only_digit_dates:
        return "YYYYMM[DD[hhmmss]]", _normalize_digit_date
    min_day = _MIN_NAMED_SPREADSHEET_DAY if "date" in name else _MIN_SPREADSHEET_DAY
    if min_day <= statistics.min_number and statistics.max_number <= _MAX_SPREADSHEET_DAY:
        return "spreadsheet days", _normalize_spreadsheet_day
    return None


def _normalize_text(text: str, date_order: DateOrder | None) -> str:
    number_text = text.replace(",", ".", 1)
    is_number = number_text.removeprefix("-").replace(".", "", 1).isdigit()
    return number_text if is_number else normalize_timestamp(text, date_order)


def _normalize_year(text: str) -> str:
    """Convert a year of four digits, in which 2021.5 is the middle of 2021."""
    fraction, year = math.modf(float(text.replace(",", ".")))
    start = datetime.strptime(str(int(year)), "%Y")
    return (start + fraction * (start.replace(year=start.year + 1) - start)).isoformat()


def _normalize_digit_date(text: str) -> str:
    return f"{text[:4]}-{text[4:6]}-{text[6:8] or '01'}T{text[8:] or '00'}"


def _normalize_spreadsheet_day(text: str) -> str:
    return (_SPREADSHEET_EPOCH + timedelta(milliseconds=round(float(text.replace(",", ".")) * DAY_MS))).isoformat()


def _build_epoch_cases(text_sql: str, unit: str) -> str:
    """Return the WHEN clauses for non-negative epoch numbers in `unit`, with the arithmetic of `create_time_parser`."""

    def build_unit_ns_sql(number_sql: str) -> str:
        if unit in NANOSECONDS_BY_UNIT:
            return str(NANOSECONDS_BY_UNIT[unit])
        limits_by_unit = {"s": SECONDS_LIMIT, "ms": MILLISECONDS_LIMIT, "us": MICROSECONDS_LIMIT}
        cases = (
            f"WHEN {number_sql} < {limit} THEN {NANOSECONDS_BY_UNIT[name]}" for name, limit in limits_by_unit.items()
        )
        return f"(CASE {' '.join(cases)} ELSE 1 END)"

    integer_sql = f"{text_sql}::HUGEINT"
    float_sql = f"{text_sql}::DOUBLE"
    return rf"""
        WHEN regexp_full_match({text_sql}, '\d{{1,19}}')
            THEN TRY_CAST({integer_sql} * {build_unit_ns_sql(integer_sql)} // 1000000 AS BIGINT)
        WHEN regexp_full_match({text_sql}, '\d{{1,19}}\.\d+')
            THEN TRY_CAST({float_sql} * ({build_unit_ns_sql(float_sql)} / 1000) AS BIGINT) // 1000
    """


def _build_iso_cases(text_sql: str, time_zone: str) -> str:
    """Return the WHEN clauses for ISO 8601 with an offset, and without one if `time_zone` is UTC."""
    utc_suffix_regex = "Z?" if time_zone == "UTC" else "Z"
    return rf"""
        WHEN regexp_full_match({text_sql}, '{_ISO_REGEX}{utc_suffix_regex}')
            THEN epoch_us(TRY_CAST({text_sql} AS TIMESTAMP)) // 1000
        WHEN regexp_full_match({text_sql}, '{_ISO_REGEX}[-+][01]\d(:?[0-5]\d)?')
            THEN epoch_us(TRY_CAST({text_sql} AS TIMESTAMPTZ)) // 1000
    """


def _infer_date_order(table: TextTable, text_sql: str, date_texts: list[str]) -> DateOrder | None:
    """Return the order under which all `date_texts` are valid, or raise StreamrcfError if they are ambiguous."""
    dates_by_order = {order: {text: parse_date(text, order) for text in date_texts} for order in FORMATS_BY_DATE_ORDER}
    valid_texts = [text for text in date_texts if any(dates[text] for dates in dates_by_order.values())]
    orders = [order for order, dates in dates_by_order.items() if all(dates[text] for text in valid_texts)]

    def format_example(text: str) -> str:
        return table.format_example(text_sql, f"starts_with({text_sql}, '{text}')")

    def format_counterexample(order: DateOrder) -> str:
        text = next(text for text in valid_texts if not dates_by_order[order][text])
        return f"{format_example(text)} is not {_DATE_ORDER_NAMES[order]}"

    if not orders:
        raise StreamrcfError(f"{format_counterexample('dmy')}, and {format_counterexample('mdy')}; give --date-order")
    for text in valid_texts:
        if len({dates_by_order[order][text] for order in orders}) > 1:
            order_names = " or ".join(_DATE_ORDER_NAMES[order] for order in orders)
            raise StreamrcfError(
                f"{format_example(text)} could be {order_names}; give --date-order {' or '.join(orders)}"
            )
    if valid_texts:
        logger.info(
            "%s: reading dates as %s, the only order that fits all", table.input_file, _DATE_ORDER_NAMES[orders[0]]
        )
    return orders[0]
