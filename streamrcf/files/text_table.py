"""Loads an input of any format into the table `cells` as text, so that the same rules then apply to all formats."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import duckdb

from streamrcf.errors import StreamrcfError
from streamrcf.files.column_units import find_column_units
from streamrcf.files.csv_header import MAX_LINE_BYTES, normalize_column_name
from streamrcf.files.input_file import InputFile
from streamrcf.files.sql_literals import quote_literal
from streamrcf.files.workspace import Workspace, format_duckdb_error
from streamrcf.formats.text_values import format_excerpt
from streamrcf.rejection_causes import RejectionCause

MAX_TABLE_COLUMNS = 4096
NESTED_JSON_HINT = "docs/files.md shows how jq converts a response of Prometheus or CloudWatch to rows"
# A rejection cause that only files have.
TOO_MANY_CELLS = "too_many_cells"
NON_BLANK_ROW_SQL = "row_error IS DISTINCT FROM 'blank'"
_SAMPLE_CELL_COUNT = 50
_MAX_LISTED_COLUMNS = 12
# Extra columns reveal a row with too many cells. DuckDB then refuses no row, so row indices stay correct.
_OVERFLOW_COLUMN_COUNT = 2
_CSV_BUFFER_BYTES = 4 * MAX_LINE_BYTES


class TableColumn(NamedTuple):
    name: str
    # Counted from 1, as in SQL.
    position: int

    @property
    def sql(self) -> str:
        """The expression for this column's cell in `cells`."""
        return f"fields[{self.position}]"


@dataclass(frozen=True)
class TextTable:
    """The workspace's table `cells`, which has these columns:

    - `rowid`: the row index, from 0.
    - `fields`: the cells as one list, with NULL for an empty one. With thousands of separate columns, DuckDB's time
      and memory for each would add up to too much.
    - `row_error`: NULL, 'blank' or a rejection cause.
    """

    workspace: Workspace
    input_file: InputFile
    columns: list[TableColumn]

    @cached_property
    def units_by_position(self) -> dict[int, list[str]]:
        return find_column_units(self.workspace) if self.input_file.format == "csv" else {}

    def find_column(self, name: str) -> TableColumn | None:
        """Return the column with exactly `name`, or else the one that differs only in letter case or spacing."""
        similar_columns = self._columns_by_normalized_name.get(normalize_column_name(name), [])
        columns = [column for column in similar_columns if column.name == name] or similar_columns
        if len(columns) > 1:
            raise StreamrcfError(f"{len(columns)} columns are named {format_excerpt(name)}")
        return columns[0] if columns else None

    def get_column(self, name: str) -> TableColumn:
        """Return the result of `find_column`, or raise StreamrcfError if there is none."""
        column = self.find_column(name)
        if column is None:
            available_names = format_column_names(self.columns)
            raise StreamrcfError(f"no column is named {format_excerpt(name)}; there are {available_names}")
        return column

    def fetch_sample(self, column: TableColumn) -> list[str]:
        """Return the first non-empty cells of `column`."""
        query = f"SELECT {column.sql} FROM cells WHERE {column.sql} IS NOT NULL LIMIT {_SAMPLE_CELL_COUNT}"
        return self.workspace.fetch_column(query, str)

    def format_example(self, text_sql: str, condition_sql: str) -> str:
        """Return `text_sql` of the first row that satisfies `condition_sql`, with its position, for a message."""
        query = f"SELECT rowid, {text_sql} FROM cells WHERE {condition_sql} LIMIT 1"
        [(row_index, text)] = self.workspace.fetch_rows(query, tuple[int, str])
        position = self.input_file.create_row_locator()(row_index)
        return f"{format_excerpt(text)} on {self.input_file.position_unit} {position}"

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, list[TableColumn]]:
        columns: dict[str, list[TableColumn]] = {}
        for column in self.columns:
            columns.setdefault(normalize_column_name(column.name), []).append(column)
        return columns


def build_cell_list_sql(columns: list[TableColumn]) -> str:
    """Return the expression for the list of a row's cells in `columns`."""
    return f"list_select(fields, {[column.position for column in columns]}::BIGINT[])"


def format_column_names(columns: list[TableColumn]) -> str:
    names = ", ".join(format_excerpt(column.name) for column in columns[:_MAX_LISTED_COLUMNS])
    return f"{names}, ..." if len(columns) > _MAX_LISTED_COLUMNS else names


def load_table(workspace: Workspace, input_file: InputFile) -> TextTable:
    """Create the table `cells` from `input_file`. A table with no rows has no columns."""
    load_cells = {"csv": _load_csv, "parquet": _load_parquet}.get(input_file.format, _load_json)
    try:
        names = load_cells(workspace, input_file)
    except duckdb.Error as error:
        raise StreamrcfError(format_duckdb_error(error).replace(str(input_file.copy_path), input_file.name)) from None
    if not workspace.has_rows(f"FROM cells WHERE {NON_BLANK_ROW_SQL}"):
        names = []
    return TextTable(workspace, input_file, [TableColumn(name, position) for position, name in enumerate(names, 1)])


def _create_cells_table(
    workspace: Workspace, column_count: int, fields_sql: str, source_sql: str, row_error_sql: str = "NULL"
) -> None:
    if column_count > MAX_TABLE_COLUMNS:
        raise StreamrcfError(f"it has over {MAX_TABLE_COLUMNS} columns")
    workspace.reserve_memory(column_count)
    rows_sql = f"(SELECT [nullif(text, '') FOR text IN {fields_sql}] AS fields FROM {source_sql})"
    workspace.execute_sql(
        f"CREATE TABLE cells AS SELECT fields, ({row_error_sql})::VARCHAR AS row_error FROM {rows_sql}"
    )


def _load_csv(workspace: Workspace, input_file: InputFile) -> list[str]:
    header = input_file.header
    column_types = {f"raw{index}": "VARCHAR" for index in range(len(header.column_names) + _OVERFLOW_COLUMN_COUNT)}
    source_sql = f"""read_csv(
        {quote_literal(input_file.copy_path)}, columns = {column_types}, delim = {quote_literal(header.delimiter)},
        auto_detect = false, header = false, quote = '"', escape = '"', new_line = '\\n', null_padding = true,
        strict_mode = false, parallel = false, max_line_size = {MAX_LINE_BYTES}, buffer_size = {_CSV_BUFFER_BYTES})"""
    # chr(160) is the no-break space.
    fields_sql = f"[nfc_normalize(trim(replace(raw, chr(160), ' '), ' \t')) FOR raw IN [{', '.join(column_types)}]]"
    row_error_sql = f"""CASE WHEN coalesce(fields[-2], fields[-1]) IS NOT NULL THEN '{TOO_MANY_CELLS}'
        WHEN list_count(fields) = 0 THEN 'blank' END"""
    _create_cells_table(workspace, len(header.column_names), fields_sql, source_sql, row_error_sql)
    _check_row_count(workspace, input_file)
    return list(header.column_names)


def _check_row_count(workspace: Workspace, input_file: InputFile) -> None:
    """Raise if rows are missing: DuckDB silently drops an overlong line, and rows after an unterminated quote."""
    row_count = workspace.fetch_value("SELECT count(*) FROM cells", int)
    if row_count != input_file.count_lines():
        has_multiline_cell = workspace.has_rows("FROM cells WHERE contains(array_to_string(fields, ''), chr(10))")
        if row_count != sum(1 for _ in input_file.iter_row_positions(is_strict=has_multiline_cell)):
            raise StreamrcfError(f"a line is over {MAX_LINE_BYTES} bytes, or has an unmatched quote")


def _load_json(workspace: Workspace, input_file: InputFile) -> list[str]:
    options_sql = "'array'" if input_file.format == "json array" else "'newline_delimited', ignore_errors = true"
    source_sql = f"read_json_objects({quote_literal(input_file.copy_path)}, format = {options_sql})"
    names = workspace.fetch_column(
        f"""SELECT name FROM (
            SELECT unnest(keys) AS name, generate_subscripts(keys, 1) AS position
            FROM (SELECT DISTINCT json_keys(json) AS keys FROM {source_sql}))
        GROUP BY name ORDER BY min(position), name LIMIT {MAX_TABLE_COLUMNS + 1}""",
        str,
    )
    if not names:
        if workspace.has_rows(f"FROM {source_sql}"):
            raise StreamrcfError(
                f"no line is a JSON object; give one object a line, or one array of them; {NESTED_JSON_HINT}"
            )
        names = [""]
    json_pointers = ", ".join(quote_literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    fields_sql = f"json_extract_string(json, [{json_pointers}])"
    if "series" in names:
        # As in the worker, the numbers 12 and 12.0 name the same series.
        is_integral_name_sql = f"""position = {names.index("series") + 1} AND ends_with(raw, '.0')
            AND json_type(json, 'series') = 'DOUBLE'"""
        fields_sql = f"list_transform({fields_sql}, lambda raw, position: if({is_integral_name_sql}, raw[:-3], raw))"
    fields_sql = f"CASE WHEN starts_with(json, '{{') THEN {fields_sql} END"
    row_error_sql = f"CASE WHEN fields IS NULL THEN '{RejectionCause.INVALID_JSON}' END"
    _create_cells_table(workspace, len(names), fields_sql, source_sql, row_error_sql)
    return names


def _load_parquet(workspace: Workspace, input_file: InputFile) -> list[str]:
    source_sql = f"read_parquet({quote_literal(input_file.copy_path)}, hive_partitioning = false)"
    schema = workspace.fetch_rows(f"SELECT column_name, column_type FROM (DESCRIBE FROM {source_sql})", tuple[str, str])
    # No precision is lost: the text of a double is the shortest that parses to the same bits.
    cell_expressions = [
        f"to_json(#{position})::VARCHAR" if column_type.startswith(("STRUCT", "MAP")) else f"#{position}::VARCHAR"
        for position, (_, column_type) in enumerate(schema, 1)
    ]
    _create_cells_table(workspace, len(schema), f"[{', '.join(cell_expressions)}]", source_sql)
    input_file.copy_path.unlink()
    return [name for name, _ in schema]
