"""Finds the delimiter and the row of column names of a CSV file, below any title rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import median_high, mode
from typing import NamedTuple

MAX_LINE_BYTES = 2**20
# In order of preference.
TIME_COLUMN_NAMES = (
    "timestamp",
    "@timestamp",
    "datetime",
    "date_time",
    "date time",
    "time",
    "_time",
    "date",
    "ts",
    "ds",
)
DATE_PATTERN = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d:\d\d|\d[- ][A-Za-z]{3,9}[- ]\d|[A-Za-z]{3} \d+, \d{4}")
_NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)
# Of delimiters that fit equally, the first wins. The comma is last, since it may also be a decimal mark.
ALL_DELIMITERS = "\t;|,"
_SAMPLE_ROW_COUNT = 200
_COMMENT_PREFIXES = ("# ", "sep=", "```")
# The first cells of the rows that CloudWatch's console writes above its data. The last row has the graph's names.
_CLOUDWATCH_FIRST_CELLS = ["Id", "StatusCode", "Messages", "Full label", "Label"]

csv.field_size_limit(MAX_LINE_BYTES)


class CsvHeader(NamedTuple):
    delimiter: str = ","
    column_names: tuple[str, ...] = ()
    # The number of lines before the first row of data.
    line_count: int = 0


class CsvRow(NamedTuple):
    cells: list[str]
    # Counted from 1. A quoted cell can span several lines.
    last_line_number: int

    @property
    def filled_count(self) -> int:
        """The number of non-empty cells. The first always counts, since a data frame's index has no name."""
        return 1 + sum(map(bool, self.cells[1:]))

    @property
    def has_time_column_name(self) -> bool:
        has_name = any(normalize_column_name(cell) in TIME_COLUMN_NAMES for cell in self.cells)
        return has_name and not any(map(DATE_PATTERN.match, self.cells))

    @property
    def is_data(self) -> bool:
        """Whether at least half of the non-empty cells are numbers or dates that are not column names."""
        values = [cell for cell in self.cells if _NUMBER_PATTERN.fullmatch(cell) or DATE_PATTERN.match(cell)]
        return 2 * len(values) >= sum(map(bool, self.cells)) and not _is_name_sequence(values)


class _DelimiterFit(NamedTuple):
    """The evidence for a delimiter, strongest first, so that the greater tuple is the better fit."""

    has_time_column_name: bool = False
    has_several_names: bool = False
    has_several_columns: bool = False
    has_names: bool = False
    regular_row_count: int = 0


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def iter_csv_rows(lines: Iterable[str], delimiter: str, is_strict: bool = False) -> Iterator[CsvRow]:
    """Yield the rows of `lines`. With `is_strict`, a misplaced quote raises csv.Error."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_strict)
    return (CsvRow(cells, reader.line_num) for cells in reader)


def find_csv_header(prefix: str, delimiters: str = ALL_DELIMITERS) -> CsvHeader:
    """Return the header of a file that starts with `prefix`, under the one of `delimiters` that fits best."""
    if not prefix.strip():
        return CsvHeader()
    headers_by_fit: dict[_DelimiterFit, CsvHeader] = {}
    for delimiter in delimiters:
        headers_by_fit.setdefault(*_evaluate_delimiter(prefix, delimiter))
    return headers_by_fit[max(headers_by_fit)]


def _evaluate_delimiter(prefix: str, delimiter: str) -> tuple[_DelimiterFit, CsvHeader]:
    sample = islice(iter_csv_rows(io.StringIO(prefix), delimiter), _SAMPLE_ROW_COUNT)
    stripped_rows = (row._replace(cells=[cell.strip() for cell in row.cells]) for row in sample)
    rows = [row for row in stripped_rows if any(row.cells)]
    if not rows:
        return _DelimiterFit(), CsvHeader()
    column_count = mode(len(row.cells) for row in rows)
    median_filled_count = median_high(row.filled_count for row in rows)
    time_header_rows = [
        row for row in rows if row.has_time_column_name and row.filled_count >= max(2, median_filled_count // 2)
    ]
    if [row.cells[0] for row in rows[: len(_CLOUDWATCH_FIRST_CELLS)]] == _CLOUDWATCH_FIRST_CELLS:
        time_header_rows = [rows[len(_CLOUDWATCH_FIRST_CELLS) - 1]]
    full_rows = [
        row
        for row in rows
        if row.filled_count >= median_filled_count and not row.cells[0].startswith(_COMMENT_PREFIXES)
    ]
    first_row = (time_header_rows or full_rows or rows)[0]
    has_names = bool(time_header_rows) or not first_row.is_data
    # The lines "size", "1,5" and "2,25" are one column, not a title above two.
    has_several_columns = column_count > 1 and (has_names or len(rows[0].cells) > 1)
    fit = _DelimiterFit(
        has_time_column_name=bool(time_header_rows),
        has_several_names=has_several_columns and has_names,
        has_several_columns=has_several_columns,
        has_names=has_names,
        regular_row_count=sum(len(row.cells) == column_count for row in rows),
    )
    if has_names:
        return fit, CsvHeader(delimiter, tuple(first_row.cells), first_row.last_line_number)
    generated_names = tuple(f"column{number}" for number in range(1, column_count + 1))
    return fit, CsvHeader(delimiter, generated_names, first_row.last_line_number - 1)


def _is_name_sequence(cells: list[str]) -> bool:
    """Return True for 0, 1, 2, ..., a data frame's default column names, and for consecutive years."""
    if len(cells) <= 1 or not re.fullmatch(r"0|(19|20)\d\d", cells[0]):
        return False
    return cells == [str(int(cells[0]) + index) for index in range(len(cells))]
