"""Infers which columns hold numbers, and with which decimal mark."""

import logging
from typing import NamedTuple

from streamrcf.config.files import DecimalMark
from streamrcf.errors import StreamrcfError
from streamrcf.files.number_sql import (
    NumberFormat,
    build_number_sql,
    build_text_list_sql,
    build_unit_removal_sql,
    get_unit_factors,
)
from streamrcf.files.text_table import TableColumn, TextTable
from streamrcf.formats.text_values import format_excerpt

logger = logging.getLogger(__name__)

# One mistyped cell must not turn hundreds of cells like 1.234 into thousands.
_AMBIGUOUS_CELLS_PER_DECISIVE_CELL = 100
_MAX_LISTED_UNITS = 5


class _CellCounts(NamedTuple):
    """Numbers of cells in one column."""

    non_empty: int = 0
    valid_with_point: int = 0
    valid_with_comma: int = 0
    # Cells such as 1,234, which are a different number under each mark.
    ambiguous: int = 0
    ambiguous_with_comma: int = 0

    @property
    def max_valid(self) -> int:
        return max(self.valid_with_point, self.valid_with_comma)

    @property
    def decimal_mark(self) -> DecimalMark | None:
        """The mark under which more cells are valid, or None if too few cells decide."""
        if _AMBIGUOUS_CELLS_PER_DECISIVE_CELL * abs(self.valid_with_point - self.valid_with_comma) <= self.ambiguous:
            return None
        return "point" if self.valid_with_point > self.valid_with_comma else "comma"


def infer_number_formats(
    table: TextTable, columns: list[TableColumn], configured_mark: DecimalMark | None
) -> list[NumberFormat]:
    """Return the format of each of `columns`. All cells are examined, so the row order does not matter."""
    standard_counts = _count_cells(table, columns, ["TRY_CAST(text AS DOUBLE)"])
    is_csv = table.input_file.format == "csv"
    localized_counts = _count_localized_cells(table, standard_counts, configured_mark) if is_csv else {}
    marks = {counts.decimal_mark for counts in localized_counts.values()} - {None}
    file_mark = marks.pop() if len(marks) == 1 else None
    formats = []
    for column in columns:
        _log_units(table, column)
        counts = localized_counts.get(column, standard_counts[column])
        is_numeric = 2 * counts.max_valid > counts.non_empty
        mark = None
        if column in localized_counts:
            mark = configured_mark or counts.decimal_mark or file_mark
            mark = mark or (_resolve_ambiguous_mark(table, column, counts) if is_numeric else "point")
        formats.append(NumberFormat(column, is_numeric, mark))
    return formats


def _log_units(table: TextTable, column: TableColumn) -> None:
    name = format_excerpt(column.name)
    if len(factors := get_unit_factors(table, column)) > 1:
        smallest_unit, *larger_units = (format_excerpt(unit) if unit else "plain numbers" for unit in factors)
        logger.info("%s: in %s, converting %s to %s", table.input_file, name, ", ".join(larger_units), smallest_unit)
    elif len(units := table.units_by_position.get(column.position, [])) > 1:
        unit_names = ", ".join(format_excerpt(unit) if unit else "none" for unit in units[:_MAX_LISTED_UNITS])
        logger.warning("%s: %s mixes units (%s); export its raw numbers", table.input_file, name, unit_names)


def _count_localized_cells(
    table: TextTable, standard_counts: dict[TableColumn, _CellCounts], configured_mark: DecimalMark | None
) -> dict[TableColumn, _CellCounts]:
    """Return the counts under both marks, or {} if no number is localized.

    Counting is slow, so it covers all columns only if some number needs it, or if the delimiter suggests so.
    """
    ambiguity_expressions = [
        rf"nullif(regexp_full_match(text, '[-+]?[1-9]\d?\d?[{separators}]\d\d\d'), false)" for separators in (".,", ",")
    ]
    expressions = [build_number_sql("point"), build_number_sql("comma"), *ambiguity_expressions]
    if configured_mark != "comma" and table.input_file.header.delimiter != ";":
        columns = [column for column, counts in standard_counts.items() if counts.max_valid < counts.non_empty]
        localized_counts = _count_cells(table, columns, expressions)
        if all(counts.max_valid <= standard_counts[column].max_valid for column, counts in localized_counts.items()):
            return {}
    return _count_cells(table, list(standard_counts), expressions)


def _count_cells(
    table: TextTable, columns: list[TableColumn], expressions: list[str]
) -> dict[TableColumn, _CellCounts]:
    """Count the non-empty cells of each column, and those for which each of `expressions` of `text` is not NULL."""
    counts = dict.fromkeys(columns, _CellCounts())
    if columns:
        texts_sql = build_unit_removal_sql(table, columns, build_text_list_sql(table, columns))
        counts_sql = ", ".join(f"count({expression})" for expression in ["text", *expressions])
        query = f"""SELECT column_index, [{counts_sql}] FROM (
            SELECT unnest({texts_sql}) AS text, unnest(range({len(columns)})) AS column_index
            FROM cells WHERE row_error IS NULL) GROUP BY column_index"""
        for column_index, column_counts in table.workspace.fetch_rows(query, tuple[int, list[int]]):
            counts[columns[column_index]] = _CellCounts(*column_counts)
    return counts


def _resolve_ambiguous_mark(table: TextTable, column: TableColumn, counts: _CellCounts) -> DecimalMark:
    """Return the mark of `column` when no cell of the file decides it, or raise StreamrcfError if it matters."""
    has_semicolons = table.input_file.header.delimiter == ";"
    if not (counts.ambiguous if has_semicolons else counts.ambiguous_with_comma):
        return "point"
    example = table.format_example(column.sql, rf"regexp_full_match({column.sql}, '\D*\d+[.,]\d\d\d\D*')")
    is_every_number_ambiguous = counts.ambiguous == min(counts.valid_with_point, counts.valid_with_comma)
    if has_semicolons and is_every_number_ambiguous and counts.ambiguous_with_comma in (0, counts.ambiguous):
        # The other mark would scale all values by the same factor, and so raise the same alerts.
        mark: DecimalMark = "comma" if counts.ambiguous_with_comma else "point"
        logger.warning("%s: reading %s as having a decimal %s; --decimal changes that", table.input_file, example, mark)
        return mark
    raise StreamrcfError(f"{example} could have decimals or thousands; give --decimal point or --decimal comma")
