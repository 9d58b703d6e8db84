"""The queries that convert the cells of a table to points, or to an error for a row that is not a point."""

from streamrcf.files.number_sql import build_number_list_sql, build_text_list_sql, build_unitless_list_sql
from streamrcf.files.rejected_rows import ERROR_TYPE_SQL, build_error_sql, build_invalid_number_case
from streamrcf.files.sql_literals import quote_literal, quote_literal_list
from streamrcf.files.table_layout import TableLayout
from streamrcf.files.text_table import NON_BLANK_ROW_SQL, TableColumn, TextTable
from streamrcf.points import MAX_FUTURE_MS, MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS, MetricKind
from streamrcf.rejection_causes import RejectionCause
from streamrcf.series_names import format_series_name

# The columns of each query's result. `keys` is a JSON list with the column names of a value that is an object.
STAGED_COLUMN_TYPES = {
    "row_index": "BIGINT",
    "name": "VARCHAR",
    "kind": "TINYINT",
    "keys": "VARCHAR",
    "time_ms": "BIGINT",
    "start_ms": "BIGINT",
    "numbers": "DOUBLE[]",
    "is_incident": "BOOLEAN",
    "error": ERROR_TYPE_SQL,
}


def build_point_queries(
    table: TextTable, layout: TableLayout, time_ms_sql: str, wall_clock_ms: int, should_separate_columns: bool
) -> list[str]:
    """Return queries with STAGED_COLUMN_TYPES that together cover all rows of `table`."""
    # The bound of `is_in_future`, which SQL cannot call.
    max_time_ms = wall_clock_ms + MAX_FUTURE_MS
    columns = [number_format.column for number_format in layout.value_formats]
    metric_sql = " || '.' || ".join(column.sql for column in layout.metric_columns) or quote_literal(
        table.input_file.stem
    )
    rows_sql = f"""(
        SELECT rowid AS row_index, row_error, {metric_sql} AS metric,
            {_build_label_suffix_sql(layout.label_columns)} AS label_suffix, {layout.time.text_sql} AS time_text,
            {time_ms_sql} AS time_ms, {layout.ground_truth_sql or "NULL"} AS is_incident,
            {build_text_list_sql(table, columns)} AS texts
        FROM cells WHERE {NON_BLANK_ROW_SQL})"""
    names_sql = quote_literal_list(column.name for column in columns)
    numbers_sql = build_number_list_sql(table, layout.value_formats)
    if should_separate_columns and not layout.has_single_value:
        cell_query = _build_cell_query(rows_sql, names_sql, numbers_sql, max_time_ms)
        return [_build_validation_query(cell_query, "[column_name]", max_time_ms)]
    row_query = f"SELECT *, metric || label_suffix AS name, NULL AS keys, {numbers_sql} AS numbers FROM {rows_sql}"
    if not (
        layout.has_single_value and table.workspace.has_rows(f"FROM cells WHERE {_build_is_object_sql(columns[0].sql)}")
    ):
        return [_build_validation_query(row_query, names_sql, max_time_ms)]
    is_object_sql = _build_is_object_sql("texts[1]")
    object_query = f"""
        SELECT *, metric || label_suffix AS name, {build_unitless_list_sql([None], "texts")} AS numbers
        FROM (SELECT * REPLACE (json_extract_string(texts[1], '$.*') AS texts), json_keys(texts[1]) AS keys
            FROM {rows_sql} WHERE {is_object_sql})"""
    return [
        _build_validation_query(f"{row_query} WHERE NOT {is_object_sql}", names_sql, max_time_ms),
        _build_validation_query(object_query, "keys", max_time_ms),
    ]


def _build_validation_query(points_query: str, column_names_sql: str, max_time_ms: int) -> str:
    """Return `points_query` with STAGED_COLUMN_TYPES, and with the first error of each row."""

    def build_case(condition_sql: str, cause: RejectionCause) -> str:
        return f"WHEN {condition_sql} THEN {build_error_sql(quote_literal(cause), cell_sql='time_text')}"

    is_out_of_range_sql = f"time_ms NOT BETWEEN {MIN_TIMESTAMP_MS} AND {MAX_TIMESTAMP_MS}"
    return f"""
        SELECT row_index, name, {MetricKind.GAUGE}, to_json(keys)::VARCHAR, time_ms, NULL, numbers, is_incident, CASE
            WHEN row_error IS NOT NULL THEN {build_error_sql("row_error")}
            {build_case("time_text IS NULL", RejectionCause.MISSING_TIME)}
            {build_case("time_ms IS NULL", RejectionCause.INVALID_TIME)}
            {build_case(is_out_of_range_sql, RejectionCause.TIME_OUT_OF_RANGE)}
            {build_case(f"time_ms > {max_time_ms}", RejectionCause.TIME_IN_FUTURE)}
            {build_case("name IS NULL", RejectionCause.MISSING_SERIES)}
            {build_invalid_number_case(column_names_sql)}
            {build_case("list_count(numbers) = 0", RejectionCause.MISSING_VALUE)} END
        FROM ({points_query})"""


def _build_cell_query(rows_sql: str, names_sql: str, numbers_sql: str, max_time_ms: int) -> str:
    """Return a query with one point for each non-empty cell. An invalid row appears once, not once for each cell."""
    return f"""
        SELECT *, metric || '.' || column_name || label_suffix AS name,
            NULL AS keys, [cell] AS texts, [number] AS numbers
        FROM (SELECT * EXCLUDE (texts), unnest({names_sql}) AS column_name, generate_subscripts(texts, 1) AS position,
            unnest(texts) AS cell, unnest({numbers_sql}) AS number FROM {rows_sql})
        WHERE CASE WHEN row_error IS NULL AND metric IS NOT NULL
                AND time_ms BETWEEN {MIN_TIMESTAMP_MS} AND {max_time_ms}
            THEN cell IS NOT NULL ELSE position = 1 END"""


def _build_is_object_sql(text_sql: str) -> str:
    return f"CASE WHEN starts_with({text_sql}, '{{') THEN json_valid({text_sql}) ELSE false END"


def _build_json_string_sql(text_sql: str) -> str:
    """Return `text_sql` as orjson quotes it. DuckDB writes the escapes of control characters in upper case."""
    lowered_sql = "part"
    for code in range(ord(" ")):
        if f"{code:x}" != f"{code:X}":
            lowered_sql = rf"replace({lowered_sql}, '\u{code:04X}', '\u{code:04x}')"
    # Splitting at escaped backslashes leaves only those that start an escape.
    parts_sql = rf"string_split(to_json({text_sql})::VARCHAR, '\\')"
    return rf"""CASE WHEN regexp_matches({text_sql}, '[\x00-\x1f]')
        THEN array_to_string([{lowered_sql} FOR part IN {parts_sql}], '\\') ELSE to_json({text_sql})::VARCHAR END"""


def _build_label_suffix_sql(columns: list[TableColumn]) -> str:
    """Return the labels as `format_series_name` writes them. An empty cell is no label."""
    if not columns:
        return "''"
    pair_expressions = []
    for column in sorted(columns):
        quoted_key = format_series_name("", {column.name: ""}).removeprefix("{").removesuffix('""}')
        pair_expressions.append(f"{quote_literal(quoted_key)} || {_build_json_string_sql(column.sql)}")
    return f"coalesce('{{' || nullif(concat_ws(',', {', '.join(pair_expressions)}), '') || '}}', '')"
