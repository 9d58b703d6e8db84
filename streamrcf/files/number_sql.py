"""SQL that parses cells as numbers, with decimal marks, thousands separators and units."""

from typing import NamedTuple

from streamrcf.config.files import DecimalMark
from streamrcf.files.column_units import compute_unit_factors
from streamrcf.files.sql_literals import quote_literal, quote_literal_list
from streamrcf.files.text_table import TableColumn, TextTable, build_cell_list_sql

# Thousands separators under either decimal mark.
_SPACE_SEPARATORS = " '\u202f\u2019"
_MINUS_SIGN = "\u2212"
# The decimal separator and the thousands separator.
_SEPARATORS_BY_MARK: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_NULL_TEXTS_SQL = r"('nan', 'na', 'n/a', '#n/a', 'null', 'none', 'undefined', '-', '\n')"
_MAX_NULL_TEXT_LENGTH = len("undefined")


class NumberFormat(NamedTuple):
    """How the cells of `column` are parsed as numbers."""

    column: TableColumn
    # Whether most non-empty cells are numbers.
    is_numeric: bool
    # None if all numbers have the notation of programming languages.
    decimal_mark: DecimalMark | None = None


def build_text_list_sql(table: TextTable, columns: list[TableColumn]) -> str:
    """Return the list of a row's cells in `columns`, with NULL for "NaN", "N/A" and the like.

    In JSON only null is missing, as in the worker.
    """
    cells_sql = build_cell_list_sql(columns)
    if table.input_file.format.startswith("json"):
        return cells_sql
    has_value_sql = f"strlen(text) > {_MAX_NULL_TEXT_LENGTH} OR lower(text) NOT IN {_NULL_TEXTS_SQL}"
    return f"[CASE WHEN {has_value_sql} THEN text END FOR text IN {cells_sql}]"


def build_number_list_sql(table: TextTable, formats: list[NumberFormat]) -> str:
    """Return the list `texts`, which has a cell for each of `formats`, as numbers. One that is not finite is NULL."""
    columns = [number_format.column for number_format in formats]
    marks = [number_format.decimal_mark for number_format in formats]
    numbers_sql = build_unitless_list_sql(marks, build_unit_removal_sql(table, columns, "texts"))
    factor_cases = [
        f"WHEN position = {position} AND ends_with(texts[position], {quote_literal(' ' + unit)}) THEN {factor}::DOUBLE"
        for position, column in enumerate(columns, 1)
        for unit, factor in get_unit_factors(table, column).items()
        if factor != 1
    ]
    if not factor_cases:
        return numbers_sql
    return f"list_transform({numbers_sql}, lambda number, position: number * CASE {' '.join(factor_cases)} ELSE 1 END)"


def build_unitless_list_sql(marks: list[DecimalMark | None], texts_sql: str) -> str:
    """Return the list `texts_sql` as numbers. `marks` has the decimal mark of each item, or one for all."""
    if len(set(marks)) <= 1:
        return f"[{build_number_sql(marks[0] if marks else None)} FOR text IN {texts_sql}]"
    comma_positions = [position for position, mark in enumerate(marks, 1) if mark == "comma"]
    return f"""list_transform({texts_sql}, lambda text, position: CASE WHEN list_contains({comma_positions}, position)
        THEN {build_number_sql("comma")} ELSE {build_number_sql("point")} END)"""


def build_number_sql(mark: DecimalMark | None) -> str:
    """Return the variable `text` as a finite number with the decimal `mark`, or NULL."""
    if mark is None:
        return _build_finite_cast_sql("text")
    decimal_separator, thousands_separator = _SEPARATORS_BY_MARK[mark]
    integer_regex = rf"(\d*|[1-9]\d?\d?([{thousands_separator}{_SPACE_SEPARATORS}]\d\d\d)+)"
    unsigned_regex = rf"{integer_regex}([{decimal_separator}]\d*)?([eE][-+]?\d+)?"
    # translate() replaces the first two characters and deletes the others.
    translated_characters = _MINUS_SIGN + decimal_separator + thousands_separator + _SPACE_SEPARATORS + "()"
    normalized_sql = f"translate(text, {quote_literal(translated_characters)}, '-.')"
    # Accounting formats write -5 as (5) or 5-.
    negated_sql = f"'-' || rtrim({normalized_sql}, '-')"
    return f"""CASE WHEN regexp_full_match(text, {quote_literal(f"[-+{_MINUS_SIGN}]?{unsigned_regex}")})
            THEN {_build_finite_cast_sql(normalized_sql)}
        WHEN regexp_full_match(text, {quote_literal(f"[(]{unsigned_regex}[)]|{unsigned_regex}-")})
            THEN {_build_finite_cast_sql(negated_sql)} END"""


def build_unit_removal_sql(table: TextTable, columns: list[TableColumn], texts_sql: str) -> str:
    """Return the list `texts_sql` without units. Units with no common scale remain, so those cells are not numbers."""
    column_units = [list(get_unit_factors(table, column)) for column in columns]
    if not any(map(any, column_units)):
        return texts_sql
    # A column's only unit may precede the number, as $ does. Each of several units is a word after the number.
    only_units_sql = quote_literal_list(units[0] if len(units) == 1 else "" for units in column_units)
    stripped_sql = f"trim(replace(text, {only_units_sql}[position], ''))"
    if mixed_positions := [position for position, units in enumerate(column_units, 1) if len(units) > 1]:
        words = "|".join(sorted({unit for units in column_units if len(units) > 1 for unit in units if unit}))
        without_word_sql = f"regexp_replace(text, ' ({words})$', '')"
        stripped_sql = f"if(list_contains({mixed_positions}, position), {without_word_sql}, {stripped_sql})"
    return f"list_transform({texts_sql}, lambda text, position: if(regexp_matches(text, '\\d'), {stripped_sql}, text))"


def get_unit_factors(table: TextTable, column: TableColumn) -> dict[str, float]:
    return compute_unit_factors(table.units_by_position.get(column.position, []))


def _build_finite_cast_sql(text_sql: str) -> str:
    number_sql = f"TRY_CAST({text_sql} AS DOUBLE)"
    return f"CASE WHEN isfinite({number_sql}) AND NOT contains(text, '_') THEN {number_sql} END"
