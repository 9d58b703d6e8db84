"""Rows that could not be used: counted by cause, and traced to their positions in their files."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import orjson

from streamrcf.files.input_file import InputFile
from streamrcf.files.output_files import open_output
from streamrcf.files.sql_literals import quote_literal
from streamrcf.files.text_table import TOO_MANY_CELLS
from streamrcf.files.workspace import Workspace
from streamrcf.formats.text_values import format_excerpt
from streamrcf.formats.timestamps import OUT_OF_RANGE_TEXT
from streamrcf.rejection_causes import RejectionCause

logger = logging.getLogger(__name__)

# Without a `detail`, one is formatted from `column_name` and `cell` when the row is reported.
ERROR_TYPE_SQL = "STRUCT(cause VARCHAR, detail VARCHAR, column_name VARCHAR, cell VARCHAR)"
_MAX_EXAMPLE_COUNT = 10
_MAX_CELL_LENGTH = 100
_DETAIL_TEMPLATES = {
    TOO_MANY_CELLS: "the row has more cells than the header; a number or text with the delimiter needs quotes",
    RejectionCause.INVALID_JSON: "it is not one JSON object",
    RejectionCause.MISSING_TIME: "the time is empty",
    RejectionCause.INVALID_TIME: "the time {cell} is in no known notation; input.time_format reads others",
    RejectionCause.TIME_OUT_OF_RANGE: "the time {cell} " + OUT_OF_RANGE_TEXT,
    RejectionCause.TIME_IN_FUTURE: "the time {cell} is in the future",
    RejectionCause.MISSING_SERIES: "the series name is empty",
    RejectionCause.MISSING_VALUE: "there is no value",
    RejectionCause.VALUE_NOT_NUMBER: "{column} is {cell}, not a number",
    RejectionCause.VALUE_NOT_FINITE: "{column} is {cell}, not a finite number",
}


class RejectedRow(NamedTuple):
    # The line or row number, from 1.
    position: int
    cause: str
    detail: str


def build_error_sql(cause_sql: str, column_sql: str = "''", cell_sql: str = "''") -> str:
    """Return an expression of type ERROR_TYPE_SQL, from those for the cause, the column's name and the cell."""
    return f"row({cause_sql}, NULL, {column_sql}, left({cell_sql}, {_MAX_CELL_LENGTH}))::{ERROR_TYPE_SQL}"


def build_invalid_number_case(column_names_sql: str) -> str:
    """Return a WHEN clause with the error of a row in which an item of `texts` is NULL in `numbers`."""
    position_sql = "list_position([pair[1] IS NOT NULL AND pair[2] IS NULL FOR pair IN list_zip(texts, numbers)], true)"
    cell_sql = f"texts[{position_sql}]"
    cause_sql = f"""if(NOT isfinite(TRY_CAST({cell_sql} AS DOUBLE)),
        '{RejectionCause.VALUE_NOT_FINITE}', '{RejectionCause.VALUE_NOT_NUMBER}')"""
    error_sql = build_error_sql(cause_sql, f"{column_names_sql}[{position_sql}]", cell_sql)
    return f"WHEN list_count(numbers) < list_count(texts) THEN {error_sql}"


class RejectedRows:
    """The table `rejected_rows`, whose `file_index` is an index of `input_files`. Any thread may add rows."""

    def __init__(self, workspace: Workspace, input_files: list[InputFile]) -> None:
        self._workspace = workspace
        self._input_files = input_files
        workspace.execute_sql(
            f"CREATE TABLE rejected_rows (file_index INTEGER, row_index BIGINT, error {ERROR_TYPE_SQL})"
        )

    def add_rows(self, query: str) -> None:
        """Add the result of `query`: a file index, a row index and an error for each row."""
        self._workspace.fetch_arrays(f"INSERT INTO rejected_rows {query}")

    def add_points(self, point_indices: list[int], cause: RejectionCause, detail: str) -> None:
        """Add the rows at `point_indices` of the table `points`, which were rejected after they were read."""
        error_sql = f"row('{cause}', {quote_literal(detail)}, NULL, NULL)::{ERROR_TYPE_SQL}"
        self.add_rows(
            f"SELECT file_index, row_index, {error_sql} FROM points WHERE rowid IN (SELECT unnest({point_indices}))"
        )

    def iter_file_rows(self, file_index: int) -> Iterator[RejectedRow]:
        """Yield the rejected rows of one file in order."""
        locate_row = self._input_files[file_index].create_row_locator()
        query = f"SELECT row_index, unnest(error) FROM rejected_rows WHERE file_index = {file_index} ORDER BY ALL"
        for row_index, cause, detail, column, cell in self._workspace.iter_rows(query, tuple[int, str, str, str, str]):
            detail = detail or _DETAIL_TEMPLATES[cause].format(column=format_excerpt(column), cell=format_excerpt(cell))
            yield RejectedRow(locate_row(row_index), cause, detail)

    def count_causes(self) -> dict[int, dict[str, int]]:
        """Return the number of rows for each cause, by file index."""
        counts: dict[int, dict[str, int]] = {}
        query = "SELECT file_index, error.cause, count(*) FROM rejected_rows GROUP BY ALL ORDER BY ALL"
        for file_index, cause, row_count in self._workspace.fetch_rows(query, tuple[int, str, int]):
            counts.setdefault(file_index, {})[cause] = row_count
        return counts

    def format_examples(self, file_index: int) -> list[str]:
        """Return the position and the detail of the first rejected rows of one file."""
        unit = self._input_files[file_index].position_unit
        return [
            f"{unit} {row.position}: {row.detail}"
            for row in islice(self.iter_file_rows(file_index), _MAX_EXAMPLE_COUNT)
        ]

    def write_json_lines(self, path: Path) -> None:
        with open_output(path) as output:
            for file_index in self.count_causes():
                input_file = self._input_files[file_index]
                file_name = str(input_file)
                for position, cause, detail in self.iter_file_rows(file_index):
                    record = {"file": file_name, input_file.position_unit: position, "cause": cause, "detail": detail}
                    output.write(orjson.dumps(record) + b"\n")

    def log_summary(self) -> None:
        """Log the examples and the counts by cause for each file."""
        for file_index, counts in self.count_causes().items():
            input_file = self._input_files[file_index]
            for example in self.format_examples(file_index):
                logger.warning("%s, %s", input_file, example)
            row_count = sum(counts.values())
            counts_text = ", ".join(f"{count} {cause}" for cause, count in counts.items())
            noun = "row" if row_count == 1 else "rows"
            logger.warning("%s: left out %d bad %s (%s)", input_file, row_count, noun, counts_text)
