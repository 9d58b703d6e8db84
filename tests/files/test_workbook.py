from datetime import date, datetime

import openpyxl
import pytest

from streamrcf.errors import StreamrcfError
from tests.support.tables import START_S, read_points

START_MS = START_S * 1000


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_sheet_is_read_with_row_numbers_of_rejections(tmp_path):
    rows = [
        [],
        [None, "Latency; by day\nMarch"],
        [None, "Time", "Series", "Value"],
        [None, date(2024, 3, 11), "a, b", 0.1],
        [None, datetime(2024, 3, 11, 0, 0, 1, 500_000), 12, -3],
        [None, datetime(2024, 3, 11, 1), "c", "#DIV/0!"],
        [None, date(1965, 3, 1), "c", 1e-20],
    ]
    assert read_points(write_workbook(tmp_path / "a.xlsx", data=rows)) == (
        [("12", START_MS + 1500, -3), ("a, b", START_MS, 0.1), ("c", -152_668_800_000, 1e-20)],
        [(6, "value_not_number")],
    )


def test_number_cell_keeps_its_value_next_to_text_with_decimal_commas(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", data=[["time", "a", "b"], [START_S, 1.234, "1,5"]])
    assert read_points(path).points[0].value == {"a": 1.234, "b": 1.5}


def test_several_sheets_need_the_sheet_option(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", first=[["time", "value"], [60, 1]], second=[["time", "value"], [60, 2]])
    with pytest.raises(StreamrcfError, match="give --sheet with one of 'first', 'second'"):
        read_points(path)
    with pytest.raises(StreamrcfError, match="no sheet is named 'third'"):
        read_points(path, sheet="third")
    assert read_points(path, sheet="second").points == [("a", 60_000, 2)]


def test_sheet_of_notes_is_ignored(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", notes=[["Exported"], ["in March"]], data=[["time", "value"], [60, 2]])
    assert read_points(path).points == [("a", 60_000, 2)]


def test_empty_workbook_is_refused(tmp_path):
    with pytest.raises(StreamrcfError, match="no rows"):
        read_points(write_workbook(tmp_path / "a.xlsx"))
