"""The choice of the columns by which rows are ranked."""

import logging
from typing import NamedTuple

from streamrcf.config.files import FileSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.csv_header import TIME_COLUMN_NAMES, normalize_column_name
from streamrcf.files.number_formats import infer_number_formats
from streamrcf.files.number_sql import NumberFormat
from streamrcf.files.table_layout import find_ground_truth_column, has_id_name, is_index_column, list_usable_columns
from streamrcf.files.text_table import TableColumn, TextTable, format_column_names
from streamrcf.files.time_columns import has_time_values
from streamrcf.outliers.categories import CategoryEncoder, fit_category_encoders

log = logging.getLogger(__name__)


class SelectedColumns(NamedTuple):
    """Each kind of column is sorted by name, so that the ranking does not depend on the order in the file."""

    numeric_columns: list[NumberFormat]
    encoders: dict[TableColumn, CategoryEncoder]


def select_columns(table: TextTable, settings: FileSettings) -> SelectedColumns:
    """Return the columns of `settings.values`, or else all but ignored columns, times, ids, labels and free text."""
    for name in settings.ignore:
        table.get_column(name)
    columns = [table.get_column(name) for name in settings.values] or list_usable_columns(table, settings.ignore)
    number_formats = infer_number_formats(
        table, sorted(columns, key=lambda column: normalize_column_name(column.name)), settings.decimal
    )
    numeric_columns = [number_format for number_format in number_formats if number_format.is_numeric]
    encoders = fit_category_encoders(
        table, [number_format.column for number_format in number_formats if not number_format.is_numeric]
    )
    if not settings.values:
        excluded_columns = {
            find_ground_truth_column(table, columns),
            *(number_format.column for number_format in numeric_columns if _is_identifier(number_format.column)),
            *(column for column, encoder in encoders.items() if encoder.is_free_text or has_time_values(table, column)),
        }
        if reported_columns := [column for column in columns if column in excluded_columns]:
            log.info(
                "%s: excluding %s (times, ids, labels or free text)",
                table.input_file,
                format_column_names(reported_columns),
            )
        numeric_columns = [
            number_format for number_format in numeric_columns if number_format.column not in excluded_columns
        ]
        encoders = {column: encoder for column, encoder in encoders.items() if column not in excluded_columns}
    if not numeric_columns and not encoders:
        raise StreamrcfError("no column is left to rank the rows by; select columns with --column")
    return SelectedColumns(numeric_columns, encoders)


def _is_identifier(column: TableColumn) -> bool:
    """Return True if the name of a numeric `column` marks it as a row number, an id or a time."""
    return is_index_column(column) or has_id_name(column) or normalize_column_name(column.name) in TIME_COLUMN_NAMES
