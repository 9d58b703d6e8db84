"""Finds the columns that distinguish series within one table, so that several series are not scored as one."""

import logging
import re
from dataclasses import replace
from typing import NamedTuple

from streamrcf.errors import StreamrcfError
from streamrcf.files.table_layout import ENTITY_NAME_REGEX, TableLayout, has_integer_values
from streamrcf.files.text_table import TableColumn, TextTable, format_column_names

logger = logging.getLogger(__name__)

_ENTITY_NAME_PATTERN = re.compile(rf"({ENTITY_NAME_REGEX})([ _.-]?name)?", re.IGNORECASE)
_QUANTITY_PATTERN = re.compile(r"[-+(.$€£¥]*\d[\d.,]*(e[-+]?\d+)?\W*( \S+)?", re.IGNORECASE)
# These bound the cost. The sample is the earliest rows, so that it has all series of its time range.
_MAX_CANDIDATE_COUNT = 20
_SAMPLE_ROW_COUNT = 200_000
_DUPLICATE_CHECK_ROW_COUNT = 10_000
# Above this many rows for each time of a series, duplicate times are systematic.
_MAX_ROWS_PER_TIME = 1.2
# The share of rows, or of times, that counts as nearly all.
_NEARLY_ALL = 0.9
# A column that alternates is a key only if each of its values has this many rows.
_MIN_ROWS_PER_ALTERNATING_VALUE = 10
# More series than this, each too short to finish warming up, are more likely an attribute of events, such as a user.
_MAX_SHORT_SERIES_COUNT = 20
_WARM_UP_ROW_COUNT = 100


class _GroupingCounts(NamedTuple):
    """Counts over the sample if its series are divided by some key columns."""

    row_count: int
    series_count: int
    # Distinct pairs of series and time.
    point_count: int

    @property
    def has_duplicate_times(self) -> bool:
        return self.row_count > _MAX_ROWS_PER_TIME * self.point_count


class _KeyCandidate(NamedTuple):
    column: TableColumn
    # The counts if `column` is added to the keys.
    counts: _GroupingCounts
    # How many rows differ in `column` from the previous row of their series, in time order.
    change_count: int


def split_mixed_series(table: TextTable, layout: TableLayout, time_ms_sql: str) -> TableLayout:
    """Return `layout` with the columns that distinguish series added to its labels.

    Raises StreamrcfError if a column might distinguish series, and neither interpretation is safe.
    """
    columns = _list_candidate_columns(table, layout)
    if not columns:
        return layout
    sample = _KeySample(table, layout, columns, time_ms_sql)
    keys = _select_keys(table, layout, sample, columns)
    _check_remaining_columns(table, layout, sample, keys, [column for column in columns if column not in keys])
    series_count = sample.count_groups(keys).series_count
    table.workspace.execute_sql("DROP TABLE key_sample")
    if not keys:
        return layout
    key_names = format_column_names(keys)
    row_count = table.workspace.fetch_value("SELECT count(*) FROM cells", int)
    if series_count > _MAX_SHORT_SERIES_COUNT and row_count < _WARM_UP_ROW_COUNT * series_count:
        raise StreamrcfError(
            f"{key_names} would divide {row_count} rows into {series_count} short series; "
            "give --by to score them apart, or --ignore to score them as one"
        )
    logger.info("%s: scoring one series for each %s; --ignore merges them", table.input_file, key_names)
    value_formats = [number_format for number_format in layout.value_formats if number_format.column not in keys]
    return replace(layout, label_columns=layout.label_columns + keys, value_formats=value_formats)


class _KeySample:
    """The table `key_sample`: the earliest rows, with hashes of their series and of their cells in `columns`."""

    def __init__(self, table: TextTable, layout: TableLayout, columns: list[TableColumn], time_ms_sql: str) -> None:
        self._workspace = table.workspace
        hashes_sql = ", ".join(f"hash({column.sql}) AS key{column.position}" for column in columns)
        self._workspace.execute_sql(
            f"""CREATE TABLE key_sample AS FROM (
                SELECT rowid AS row_index, {_build_series_hash_sql(layout)} AS series, {time_ms_sql} AS time_ms,
                    {hashes_sql} FROM cells WHERE row_error IS NULL)
            WHERE time_ms IS NOT NULL ORDER BY time_ms, row_index LIMIT {_SAMPLE_ROW_COUNT}"""
        )

    def count_groups(self, keys: list[TableColumn]) -> _GroupingCounts:
        series_sql = self._join_keys(keys)
        query = (
            f"SELECT count(*), count(DISTINCT [{series_sql}]), count(DISTINCT ({series_sql}, time_ms)) FROM key_sample"
        )
        [counts] = self._workspace.fetch_rows(query, tuple[int, int, int])
        return _GroupingCounts(*counts)

    def evaluate_candidate(self, keys: list[TableColumn], column: TableColumn) -> _KeyCandidate:
        key_sql = f"key{column.position}"
        query = f"""SELECT count(*) FILTER (is_change) FROM (
            SELECT {key_sql} != lag({key_sql}) OVER {self._build_window_sql(keys)} AS is_change FROM key_sample)"""
        return _KeyCandidate(column, self.count_groups([*keys, column]), self._workspace.fetch_value(query, int))

    def has_uneven_times(self, keys: list[TableColumn]) -> bool:
        """Return True if a quarter of the intervals between the rows of a series are under half of the mean."""
        query = f"""SELECT coalesce(quantile_disc(interval_ms, 0.25) < avg(interval_ms) / 2, false) FROM (
            SELECT time_ms - lag(time_ms) OVER {self._build_window_sql(keys)} AS interval_ms FROM key_sample)"""
        return self._workspace.fetch_value(query, bool)

    def _build_window_sql(self, keys: list[TableColumn]) -> str:
        return f"(PARTITION BY {self._join_keys(keys)} ORDER BY time_ms, row_index)"

    @staticmethod
    def _join_keys(keys: list[TableColumn]) -> str:
        return ", ".join(["series", *(f"key{column.position}" for column in keys)])


def _list_candidate_columns(table: TextTable, layout: TableLayout) -> list[TableColumn]:
    """Return the ids and the unused text columns and, if times repeat, the integer columns, such as a CPU's number."""
    unused_columns = layout.unused_columns[:_MAX_CANDIDATE_COUNT]
    columns = [column for column in unused_columns if column in layout.id_columns or _has_text_values(table, column)]
    numeric_columns = [column for column in unused_columns if column not in columns]
    if layout.has_inferred_values:
        # Keys precede values, and one value must remain.
        numeric_columns += [number_format.column for number_format in layout.value_formats[:-1]]
    integer_columns = [column for column in numeric_columns[:_MAX_CANDIDATE_COUNT] if has_integer_values(table, column)]
    if integer_columns and _has_duplicate_times(table, layout):
        columns += integer_columns
    return [column for column in columns if _has_several_values(table, column)]


def _select_keys(
    table: TextTable, layout: TableLayout, sample: _KeySample, columns: list[TableColumn]
) -> list[TableColumn]:
    """Add keys one at a time: first those that name an entity, then those that make the most times unique."""
    text_columns = {column for column in columns if _has_text_values(table, column)}
    named_columns = {column for column in text_columns if _ENTITY_NAME_PATTERN.fullmatch(column.name)}
    named_columns.update(layout.id_columns)
    keys: list[TableColumn] = []
    counts = sample.count_groups(keys)
    while True:
        candidates = [
            candidate
            for candidate in (sample.evaluate_candidate(keys, column) for column in columns if column not in keys)
            if _is_interleaved(candidate, counts)
            and (
                candidate.column in named_columns or _is_separating(candidate, counts, candidate.column in text_columns)
            )
        ]
        if not candidates:
            break
        best = max(
            candidates,
            key=lambda candidate: (
                candidate.column in named_columns,
                candidate.counts.point_count,
                candidate.column in text_columns,
            ),
        )
        keys.append(best.column)
        counts = best.counts
    # If times still repeat, the rows are events, and an attribute such as a status does not define series.
    return [column for column in keys if column in named_columns] if counts.has_duplicate_times else keys


def _is_interleaved(candidate: _KeyCandidate, counts: _GroupingCounts) -> bool:
    """Return True if the candidate's values repeat and overlap in time, unlike a row's id or a batch's number."""
    has_repeats = 2 * candidate.counts.series_count <= counts.row_count
    return has_repeats and candidate.change_count > candidate.counts.series_count - counts.series_count


def _is_separating(candidate: _KeyCandidate, counts: _GroupingCounts, is_text: bool) -> bool:
    """Return True if the candidate distinguishes rows of equal time.

    An integer could also be a measurement, so each of its values must occur at nearly every time.
    """
    if candidate.counts.point_count <= _MAX_ROWS_PER_TIME * counts.point_count:
        return False
    full_point_count = counts.point_count * candidate.counts.series_count / counts.series_count
    return is_text or candidate.counts.point_count >= _NEARLY_ALL * full_point_count


def _check_remaining_columns(
    table: TextTable, layout: TableLayout, sample: _KeySample, keys: list[TableColumn], columns: list[TableColumn]
) -> None:
    """Warn of text `columns` that vary within a series, or raise if they look like sources with offset schedules."""
    counts = sample.count_groups(keys)
    candidates = [
        sample.evaluate_candidate(keys, column)
        for column in columns
        if column not in layout.id_columns and _has_text_values(table, column)
    ]
    if counts.has_duplicate_times:
        if varying := [candidate.column for candidate in candidates if _is_separating(candidate, counts, is_text=True)]:
            message = "%s: rows of one series and time differ in %s; --by scores them as separate series"
            logger.warning(message, table.input_file, format_column_names(varying))
        return
    alternating = [
        candidate.column
        for candidate in candidates
        if candidate.change_count > _NEARLY_ALL * (counts.row_count - counts.series_count)
        and _MIN_ROWS_PER_ALTERNATING_VALUE * candidate.counts.series_count < counts.row_count
    ]
    if alternating:
        message = f"rows of one series alternate in {format_column_names(alternating)}"
        # At even intervals, the column is more likely a weekday or a shift.
        if sample.has_uneven_times(keys):
            raise StreamrcfError(f"{message}; give --by to score them apart, or --ignore to score them as one")
        logger.warning("%s: %s; --by scores them as separate series", table.input_file, message)


def _has_duplicate_times(table: TextTable, layout: TableLayout) -> bool:
    """Return True if times repeat within series. A random share of the times is examined, each with all its rows."""
    time_sql = layout.time.text_sql
    query = f"""SELECT count(*) > {_MAX_ROWS_PER_TIME} * count(DISTINCT ({_build_series_hash_sql(layout)}, {time_sql}))
        FROM cells WHERE hash({time_sql}) % (1 + (SELECT count(*) FROM cells) // {_DUPLICATE_CHECK_ROW_COUNT}) = 0"""
    return table.workspace.fetch_value(query, bool)


def _has_several_values(table: TextTable, column: TableColumn) -> bool:
    return table.workspace.has_rows(
        f"FROM cells WHERE {column.sql} IS DISTINCT FROM (SELECT {column.sql} FROM cells LIMIT 1)"
    )


def _has_text_values(table: TextTable, column: TableColumn) -> bool:
    sample = table.fetch_sample(column)
    return 2 * sum(not _QUANTITY_PATTERN.fullmatch(text) for text in sample) > len(sample)


def _build_series_hash_sql(layout: TableLayout) -> str:
    return f"hash({', '.join(column.sql for column in layout.metric_columns + layout.label_columns) or 0})"
