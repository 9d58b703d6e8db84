"""Converts one sheet of a workbook (xlsx, xlsb, xls or ods) to CSV, so that the rules for CSV apply to it."""

import csv
import re
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from streamrcf.errors import StreamrcfError
from streamrcf.formats.text_values import format_excerpt

# The signatures of a zip archive and of a compound file.
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LINE_BREAK_PATTERN = re.compile(r"[\r\n]+")
# Such a number could also be an integer with a thousands separator.
_THREE_DECIMALS_PATTERN = re.compile(r"-?\d+\.\d\d\d")


def convert_workbook(workbook_path: Path, csv_path: Path, sheet_name: str | None) -> None:
    """Write the sheet `sheet_name`, or else the only visible sheet with a table. Row n becomes line n."""
    try:
        with workbook_path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _select_sheet(workbook, sheet_name)
    except CalamineError as error:
        reason = format_excerpt(str(error))
        raise StreamrcfError(f"it is a zip archive or a workbook that cannot be read: {reason}") from None
    with csv_path.open("w", encoding="utf-8") as target:
        if sheet and sheet.start:
            rows = sheet.iter_rows(preserve_errors=True)
            csv.writer(target, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)


def _select_sheet(workbook: CalamineWorkbook, sheet_name: str | None) -> CalamineSheet | None:
    """Return the sheet to read, or None if none has a table."""
    if sheet_name is not None:
        if sheet_name not in workbook.sheet_names:
            available_names = ", ".join(map(format_excerpt, workbook.sheet_names))
            raise StreamrcfError(f"no sheet is named {format_excerpt(sheet_name)}; there are {available_names}")
        return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    selected_sheet = None
    table_sheet_names = []
    for metadata in workbook.sheets_metadata:
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            if _has_table(sheet):
                selected_sheet = sheet
                table_sheet_names.append(format_excerpt(metadata.name))
    if len(table_sheet_names) > 1:
        raise StreamrcfError(
            f"{len(table_sheet_names)} sheets have a table; give --sheet with one of {', '.join(table_sheet_names)}"
        )
    return selected_sheet


def _has_table(sheet: CalamineSheet) -> bool:
    """Return False if `sheet` is empty, or is one column of text, as a sheet of notes is."""
    if not sheet.start:
        return False
    return sheet.width > 1 or any(not isinstance(cell, str) for row in sheet.iter_rows() for cell in row)


def _format_cell(value: object) -> str:
    """Return a cell's stored value, not its displayed text, on one line. Dates and times become ISO 8601."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if _THREE_DECIMALS_PATTERN.fullmatch(text) else text
    if isinstance(value, CellError):
        return value.value
    return _LINE_BREAK_PATTERN.sub(" ", str(value))
