"""Finds the column, or the several columns, that hold the time of each row."""

import re
from typing import NamedTuple

from streamrcf.errors import StreamrcfError
from streamrcf.files.csv_header import DATE_PATTERN, TIME_COLUMN_NAMES, normalize_column_name
from streamrcf.files.text_table import NESTED_JSON_HINT, TableColumn, TextTable, format_column_names

YEAR_COLUMN_NAMES = ("year", "yr", "yyyy")
# Seconds to nanoseconds from 2001 to 2033.
_EPOCH_PATTERN = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?")
_TIME_OF_DAY_PATTERN = re.compile(r"\d\d?:\d\d")
_YEAR = r"(1[6-9]|20)\d\d"
_MONTH = r"(0[1-9]|1[0-2])"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# A month, a quarter or an ISO week, with its year.
_PERIOD_PATTERN = re.compile(
    rf"{_YEAR}([-/m]{_MONTH}|[- ]?q[1-4]|-?w\d\d|[- ]{_MONTH_NAME})|(\d\d?/|q[1-4][- ]|{_MONTH_NAME}[- ]){_YEAR}", re.I
)


class _TimePart(NamedTuple):
    """The names of a column with one component of a time, and the regular expression for its cells."""

    names: tuple[str, ...]
    cell_regex: str


_YEAR_PART = _TimePart(YEAR_COLUMN_NAMES, r"\d{4}(\.\d+)?")
_QUARTER_PART = _TimePart(("quarter", "qtr"), r"q?[1-4]")
_WEEK_PART = _TimePart(("week", "wk"), r"[0-5]?\d")
_MONTH_PART = _TimePart(("month", "mon", "mo", "mm"), rf"0?[1-9]|1[0-2]|{_MONTH_NAME}")
_DAY_PART = _TimePart(("day", "dy", "dd", "date"), r"[0-3]?\d")
_CLOCK_PARTS = (
    _TimePart(("hour", "hr", "hh"), r"[01]?\d|2[0-4]"),
    _TimePart(("minute", "min"), r"[0-5]?\d"),
    _TimePart(("second", "sec", "ss"), r"[0-5]?\d(\.\d+)?"),
)


class TimeColumns(NamedTuple):
    columns: list[TableColumn]
    # The expression that joins the cells of `columns` into one text.
    text_sql: str


def has_time_values(table: TextTable, column: TableColumn) -> bool:
    """Return True if most sampled cells of `column` are dates, periods, times of day or epoch numbers."""
    sample = table.fetch_sample(column)
    return 2 * sum(_is_date_text(text) or bool(_EPOCH_PATTERN.fullmatch(text)) for text in sample) > len(sample)


def find_time_columns(table: TextTable, candidates: list[TableColumn], configured_name: str | None) -> TimeColumns:
    """Return the time among `candidates`: one column, a date with a time of day, or a year with its smaller parts."""
    year_column = _find_part(table, candidates, _YEAR_PART)
    column = table.get_column(configured_name) if configured_name else _find_main_column(table, candidates, year_column)
    other_columns = [candidate for candidate in candidates if candidate != column]
    if column == year_column:
        return _join_date_parts(table, other_columns, column)
    sample = table.fetch_sample(column)
    is_time_of_day = bool(sample and _TIME_OF_DAY_PATTERN.match(sample[-1]))
    if is_time_of_day:
        date_column = next((other for other in other_columns if has_time_values(table, other)), None)
        if date_column:
            return TimeColumns([date_column, column], f"({date_column.sql} || ' ' || {column.sql})")
    if year_column and (is_time_of_day or not has_time_values(table, column)):
        # A column named "date" may hold the day of the month, and --time may name any one part.
        joined_parts = _join_date_parts(table, [column, *other_columns], year_column)
        if column in joined_parts.columns:
            return joined_parts
    single_column = TimeColumns([column], column.sql)
    if any(":" in text or _EPOCH_PATTERN.fullmatch(text) for text in sample):
        return single_column
    next_columns = [other for other in other_columns if other.position > column.position][:1]
    return _append_time_of_day(
        table, single_column, next_columns, other_columns if any(map(_is_date_text, sample)) else []
    )


def _find_main_column(table: TextTable, candidates: list[TableColumn], year_column: TableColumn | None) -> TableColumn:
    """Return the first column with a time's name, or else the first with times or years."""
    named_column = next((column for column in map(table.find_column, TIME_COLUMN_NAMES) if column in candidates), None)
    if named_column:
        return named_column
    for column in candidates:
        # After a year column, a number of ten digits is more likely a quantity, such as a population, than a time.
        is_after_year = year_column is not None and column.position > year_column.position
        if has_time_values(table, column) and (
            not is_after_year or any(map(_is_date_text, table.fetch_sample(column)))
        ):
            return column
    if year_column:
        return year_column
    column_names = format_column_names(table.columns)
    if any(text.startswith(("[", "{")) for column in candidates for text in table.fetch_sample(column)[:1]):
        raise StreamrcfError(f"no column holds times; there are {column_names}; {NESTED_JSON_HINT}")
    raise StreamrcfError(f"no column holds times; give --time with one of {column_names}")


def _join_date_parts(table: TextTable, candidates: list[TableColumn], year_column: TableColumn) -> TimeColumns:
    """Return `year_column` with the month, day and time of day, or the quarter or week, that `candidates` have."""
    year_sql = _build_part_sql(year_column)
    if month_column := _find_part(table, candidates, _MONTH_PART):
        month_sql = f"{year_sql} || '-' || {_build_part_sql(month_column)}"
        if day_column := _find_part(table, candidates, _DAY_PART):
            date_sql = f"({month_sql} || '-' || {_build_part_sql(day_column)})"
            date_columns = TimeColumns([year_column, month_column, day_column], date_sql)
            return _append_time_of_day(table, date_columns, candidates, candidates)
        return TimeColumns([year_column, month_column], f"({month_sql})")
    if week_column := _find_part(table, candidates, _WEEK_PART):
        return TimeColumns([year_column, week_column], f"({year_sql} || '-W' || {_build_part_sql(week_column)})")
    if quarter_column := _find_part(table, candidates, _QUARTER_PART):
        quarter_sql = f"ltrim({_build_part_sql(quarter_column)}, '0Qq')"
        return TimeColumns([year_column, quarter_column], f"({year_sql} || '-Q' || {quarter_sql})")
    return TimeColumns([year_column], year_column.sql)


def _append_time_of_day(
    table: TextTable, date: TimeColumns, text_candidates: list[TableColumn], part_candidates: list[TableColumn]
) -> TimeColumns:
    """Extend `date` with a column like 13:05 from `text_candidates`, or with hours and smaller `part_candidates`."""
    for column in text_candidates:
        if any(map(_TIME_OF_DAY_PATTERN.match, table.fetch_sample(column))):
            return TimeColumns([*date.columns, column], f"({date.text_sql} || ' ' || {column.sql})")
    if table.find_column("max"):
        # Next to "max", "min" is a minimum.
        part_candidates = [column for column in part_candidates if normalize_column_name(column.name) != "min"]
    clock_columns = []
    for part in _CLOCK_PARTS:
        if not (part_column := _find_part(table, part_candidates, part)):
            break
        clock_columns.append(part_column)
    if not clock_columns:
        return date
    part_expressions = [*map(_build_part_sql, clock_columns), *["'00'"] * (len(_CLOCK_PARTS) - len(clock_columns))]
    clock_sql = " || ':' || ".join(part_expressions)
    return TimeColumns([*date.columns, *clock_columns], f"({date.text_sql} || ' ' || {clock_sql})")


def _find_part(table: TextTable, candidates: list[TableColumn], part: _TimePart) -> TableColumn | None:
    """Return the first of `candidates` that has a name of `part`, and mostly cells that fit it."""
    cell_pattern = re.compile(rf"({part.cell_regex})(\.0+)?", re.IGNORECASE)
    for column in candidates:
        if normalize_column_name(column.name) in part.names:
            sample = table.fetch_sample(column)
            if 2 * sum(bool(cell_pattern.fullmatch(text)) for text in sample) > len(sample):
                return column
    return None


def _build_part_sql(column: TableColumn) -> str:
    """Return the cell of `column` with at least two digits, and without the ".0" that data frames append."""
    return rf"regexp_replace(regexp_replace({column.sql}, '\.0+$', ''), '^(\d(\.\d+)?)$', '0\1')"


def _is_date_text(text: str) -> bool:
    return bool(DATE_PATTERN.search(text) or _PERIOD_PATTERN.fullmatch(text))
