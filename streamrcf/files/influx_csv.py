"""InfluxDB's annotated CSV, the result of a Flux query: a sequence of tables, each group with its own header."""

import csv
from collections.abc import Sequence
from pathlib import Path

from streamrcf.errors import StreamrcfError
from streamrcf.files.csv_header import CsvHeader, iter_csv_rows

# The name of the query's result, and the number of the table in it.
INFLUX_TABLE_COLUMNS = ("result", "table")
# The bounds of the query's time range.
INFLUX_RANGE_COLUMNS = ("_start", "_stop")
# Joined by a dot, they are the metric, as in line protocol.
INFLUX_METRIC_COLUMNS = ("_measurement", "_field")
INFLUX_VALUE_COLUMN = "_value"
_ANNOTATION_NAMES = ("#group", "#datatype", "#default")
# The header of the table that reports a query that failed after its first rows.
_ERROR_COLUMNS = ["error", "reference"]


def is_influx_header(column_names: Sequence[str]) -> bool:
    """Return True for the columns of a Flux result. Some clients leave out `result` and `table`."""
    return "_time" in column_names and any(name in column_names for name in ("table", "_field", INFLUX_VALUE_COLUMN))


def merge_influx_tables(path: Path, header: CsvHeader) -> CsvHeader:
    """Rewrite the rows in `path`, which follow `header`, under the union of all their headers, and return that union.

    Annotations and headers become empty lines, so each row keeps its line number.
    """
    indices_by_name = {name: index for index, name in enumerate(header.column_names)}
    if len(indices_by_name) < len(header.column_names):
        return header
    column_indices = list(indices_by_name.values())
    is_reordered = False
    merged_path = path.with_suffix(".merged")
    with path.open(encoding="utf-8", newline="\n") as source, merged_path.open("w", encoding="utf-8") as target:
        writer = csv.writer(target, delimiter=header.delimiter, lineterminator="\n")
        for cells, line_number in iter_csv_rows(source, header.delimiter):
            if cells[-len(_ERROR_COLUMNS) :] == _ERROR_COLUMNS:
                raise StreamrcfError(f"line {header.line_count + line_number} reports that the InfluxDB query failed")
            if not cells or cells[0] in _ANNOTATION_NAMES:
                writer.writerow([])
            elif is_influx_header(cells):
                column_indices = [indices_by_name.setdefault(name, len(indices_by_name)) for name in cells]
                is_reordered = column_indices != list(range(len(cells)))
                writer.writerow([])
            elif is_reordered:
                cells_by_index = dict(zip(column_indices, cells, strict=False))
                writer.writerow([cells_by_index.get(index, "") for index in range(len(indices_by_name))])
            else:
                writer.writerow(cells)
    merged_path.replace(path)
    return header._replace(column_names=tuple(indices_by_name))
