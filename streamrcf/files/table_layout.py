"""Assigns a role to each column of a table: time, metric, series label, value or ground truth."""

import logging
import re
from dataclasses import dataclass

from streamrcf.config.files import FileSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.influx_csv import (
    INFLUX_METRIC_COLUMNS,
    INFLUX_RANGE_COLUMNS,
    INFLUX_TABLE_COLUMNS,
    INFLUX_VALUE_COLUMN,
    is_influx_header,
)
from streamrcf.files.number_formats import infer_number_formats
from streamrcf.files.number_sql import NumberFormat
from streamrcf.files.text_table import TableColumn, TextTable, format_column_names
from streamrcf.files.time_columns import TimeColumns, find_time_columns
from streamrcf.points import MAX_COLUMNS

logger = logging.getLogger(__name__)

# The names that pandas, R and Parquet give to the index of a data frame.
_INDEX_NAME_PATTERN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
ENTITY_NAME_REGEX = (
    "item|host|node|server|instance|device|sensor|meter|machine|station|site|store|pod|container|interface"
)
# Without a separator or a capital, only a known entity counts: "itemid" is an id, and "paid" is not.
_ID_NAME_PATTERN = re.compile(rf"(?i:(.*[ _.-]|{ENTITY_NAME_REGEX})?id)|.*[a-z]I[dD]")
_INTEGER_PATTERN = re.compile(r"\d+(\.0+)?")
_NEGATIVE_LABELS = ("0", "0.0", "0,0", "false", "no", "normal", "nan")
_POSITIVE_LABELS = ("1", "1.0", "1,0", "true", "yes", "anomaly")
_MIN_BOOLEAN_LABEL_SHARE = 0.9


@dataclass(frozen=True)
class TableLayout:
    time: TimeColumns
    # Their cells, joined by dots, are the metric. Without any, the file's name is.
    metric_columns: list[TableColumn]
    # Their cells are the labels in the series name.
    label_columns: list[TableColumn]
    value_formats: list[NumberFormat]
    # Whether the value is one unnamed number (or in JSON an object of numbers), and not a set of named columns.
    has_single_value: bool
    # Whether `value_formats` were chosen because they are numeric, and not by name.
    has_inferred_values: bool
    # The expression for whether a row is part of a known incident, if a column says so.
    ground_truth_sql: str | None
    # The columns without a role that may distinguish series, and those of them that are ids.
    unused_columns: list[TableColumn]
    id_columns: list[TableColumn]


def list_usable_columns(table: TextTable, ignored_names: tuple[str, ...]) -> list[TableColumn]:
    ignored_columns = [table.find_column(name) for name in ignored_names]
    return [column for column in table.columns if column not in ignored_columns]


def is_index_column(column: TableColumn) -> bool:
    return bool(_INDEX_NAME_PATTERN.fullmatch(column.name))


def has_id_name(column: TableColumn) -> bool:
    return bool(_ID_NAME_PATTERN.fullmatch(column.name))


def has_integer_values(table: TextTable, column: TableColumn) -> bool:
    return all(map(_INTEGER_PATTERN.fullmatch, table.fetch_sample(column)))


def find_ground_truth_column(table: TextTable, candidates: list[TableColumn]) -> TableColumn | None:
    """Return the column named `label`, if it is one of `candidates` and nearly all its cells are booleans."""
    column = table.find_column("label")
    if column is None or column not in candidates:
        return None
    query = f"SELECT coalesce(avg((lower({column.sql}) IN {_NEGATIVE_LABELS + _POSITIVE_LABELS})::INT), 0) FROM cells"
    return column if table.workspace.fetch_value(query, float) > _MIN_BOOLEAN_LABEL_SHARE else None


def infer_table_layout(table: TextTable, settings: FileSettings) -> TableLayout:
    """Return the roles that `settings` give, and infer the others from the names and cells of the columns."""
    pool = _ColumnPool(table, list_usable_columns(table, settings.ignore))
    label_columns = pool.take_configured(*settings.by)
    value_columns = pool.take_configured(*settings.values)
    metric_columns = pool.take_configured(settings.series) if settings.series else pool.take_if_present("series")
    id_columns = [column for column in pool.columns if has_id_name(column)]
    is_influx = is_influx_header([column.name for column in table.columns])
    if is_influx:
        pool.take_if_present(*INFLUX_RANGE_COLUMNS)
        id_columns += pool.take_if_present(*INFLUX_TABLE_COLUMNS)
        metric_columns = metric_columns or pool.take_if_present(*INFLUX_METRIC_COLUMNS)
    time = find_time_columns(table, [column for column in pool.columns if column not in id_columns], settings.time)
    pool.remove_columns(time.columns)

    truth_column = table.get_column(settings.label) if settings.label else find_ground_truth_column(table, pool.columns)
    if truth_column in value_columns:
        raise StreamrcfError(f"the label column {format_column_names([truth_column])} cannot be scored")
    pool.remove_columns([column for column in pool.columns if column == truth_column or is_index_column(column)])

    has_single_value = len(value_columns) == 1 and not settings.separate
    if not value_columns and (value_columns := pool.take_if_present(INFLUX_VALUE_COLUMN if is_influx else "value")):
        has_single_value = True
        metric_columns = metric_columns or _take_metric_column(table, pool)
    if value_columns:
        value_formats = infer_number_formats(table, value_columns, settings.decimal)
    else:
        value_formats = _take_numeric_columns(table, pool, id_columns, settings)
    if len(value_formats) > MAX_COLUMNS and not settings.separate:
        raise StreamrcfError(f"{len(value_formats)} columns are over the {MAX_COLUMNS} of one series; give --separate")
    if is_influx and not settings.values:
        # All other columns are tags.
        label_columns += pool.take_configured(*(column.name for column in pool.columns))
    id_columns = [column for column in id_columns if column in pool.columns or column.name in INFLUX_TABLE_COLUMNS]
    return TableLayout(
        time=time,
        metric_columns=metric_columns,
        label_columns=label_columns,
        value_formats=value_formats,
        has_single_value=has_single_value,
        has_inferred_values=not value_columns,
        ground_truth_sql=f"coalesce(lower({truth_column.sql}) NOT IN {_NEGATIVE_LABELS}, false)"
        if truth_column
        else None,
        unused_columns=list(dict.fromkeys(id_columns + pool.columns)),
        id_columns=id_columns,
    )


class _ColumnPool:
    """The columns of a table that have no role yet."""

    def __init__(self, table: TextTable, columns: list[TableColumn]) -> None:
        self._table = table
        self.columns = columns

    def take_configured(self, *names: str) -> list[TableColumn]:
        """Remove and return the columns with `names`, which must exist, and may already have a role."""
        columns = [self._table.get_column(name) for name in names]
        self.remove_columns(columns)
        return columns

    def take_if_present(self, *names: str) -> list[TableColumn]:
        """Remove and return those columns with `names` that are in the pool."""
        columns = [column for column in map(self._table.find_column, names) if column and column in self.columns]
        self.remove_columns(columns)
        return columns

    def remove_columns(self, columns: list[TableColumn]) -> None:
        removed_columns = set(columns)
        self.columns = [column for column in self.columns if column not in removed_columns]


def _take_metric_column(table: TextTable, pool: _ColumnPool) -> list[TableColumn]:
    """Take `metric`, the worker's alternative to `series`, or Prometheus' `__name__`, if it holds names."""
    for name in "metric", "__name__":
        column = table.find_column(name)
        if column and column in pool.columns and any(text[0].isalpha() for text in table.fetch_sample(column)):
            return pool.take_configured(name)
    return []


def _take_numeric_columns(
    table: TextTable, pool: _ColumnPool, id_columns: list[TableColumn], settings: FileSettings
) -> list[NumberFormat]:
    """Take the columns in which most cells are numbers, except integer ids."""
    integer_id_columns = [
        column for column in id_columns if column in pool.columns and has_integer_values(table, column)
    ]
    candidates = [column for column in pool.columns if column not in integer_id_columns]
    formats = [
        number_format
        for number_format in infer_number_formats(table, candidates, settings.decimal)
        if number_format.is_numeric
    ]
    if not formats:
        column_names = format_column_names(table.columns)
        raise StreamrcfError(f"no column is named 'value' or holds numbers; give --value with one of {column_names}")
    # Taking them by name refuses two value columns with the same name.
    pool.take_configured(*(number_format.column.name for number_format in formats))
    if pool.columns:
        logger.info(
            "%s: not scoring %s: ids, or mostly not numbers", table.input_file, format_column_names(pool.columns)
        )
    return formats
