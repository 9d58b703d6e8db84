"""Years, months, dates before 1970, and times that are split over several columns."""

import duckdb
import pytest

from streamrcf.errors import StreamrcfError
from streamrcf.records import format_timestamp
from tests.support.tables import read_points, write_file


@pytest.mark.parametrize(
    ("header", "row", "expected_time"),
    [
        ("Year", "2021", "2021-01-01T00:00"),
        ("year", "1850.0", "1850-01-01T00:00"),
        ("year", "2020.5", "2020-07-02T00:00"),
        ("date", "1965", "1965-01-01T00:00"),
        ("ds", "1965-03-01", "1965-03-01T00:00"),
        ("time", "1969-12-31 23:59:59.9995", "1969-12-31T23:59:59.999"),
        ("time", "-152668800", "1965-03-01T00:00"),
        ("date", "13/03/1965", "1965-03-13T00:00"),
        ("date", "18990301", "1899-03-01T00:00"),
        ("date", "23802", "1965-03-01T00:00"),
        *(("Month", text, "2024-02-01T00:00") for text in ("2024-02", "2024/02", "2/2024", "Feb 2024", "2024M02")),
        ("date", "202402", "2024-02-01T00:00"),
        *(("Period", text, "2024-04-01T00:00") for text in ("2024-Q2", "2024Q2", "Q2 2024", "2024-W14")),
        ("year,month", "1958,3", "1958-03-01T00:00"),
        ("Month,Year", "September,2023", "2023-09-01T00:00"),
        ("year,quarter", "2024,2", "2024-04-01T00:00"),
        ("year,week", "2024,5", "2024-01-29T00:00"),
        ("year,month,day", "2024.0,3.0,1.0", "2024-03-01T00:00"),
        ("year,month,date", "2024,3,11", "2024-03-11T00:00"),
        ("year,month,day,hour", "2024,3,1,7", "2024-03-01T07:00"),
        ("year,month,day,hour", "2024,2,29,24", "2024-03-01T00:00"),
        ("year,month,day,hour,minute,second", "2024,3,1,7,5,9.5", "2024-03-01T07:05:09.500"),
        ("year,month,day,time", "2024,3,1,7:05", "2024-03-01T07:05"),
        ("date,hour", "13.03.2024,7", "2024-03-13T07:00"),
    ],
)
def test_time_is_read_and_not_scored(header, row, expected_time, tmp_path):
    [point] = read_points(write_file(tmp_path / "a.csv", f"{header},load\n{row},41\n")).points
    assert format_timestamp(point.time_ms).startswith(expected_time)
    assert point.value == {"load": 41}


@pytest.mark.parametrize(
    ("content", "time_name", "expected_time"),
    [
        ("Year,Output\n2021,70", "Year", "2021-01-01"),
        ("Jahr,Output\n2021,70", "Jahr", "2021-01-01"),
        ("Year,Month,Output\n2021,5,70", "Year", "2021-05-01"),
        ("Year,Month,Output\n2021,5,70", "Month", "2021-05-01"),
    ],
)
def test_time_option_may_name_a_year_or_one_part(content, time_name, expected_time, tmp_path):
    [point] = read_points(write_file(tmp_path / "a.csv", content), time=time_name).points
    assert (format_timestamp(point.time_ms)[:10], point.value) == (expected_time, {"Output": 70})


@pytest.mark.parametrize(
    ("content", "expected_time", "value"),
    [
        ("Year,Population\n2021,1412360000", "2021-01-01T00:00", {"Population": 1412360000}),
        ("year,sold,price\n1999,2024-03-11,5", "2024-03-11T00:00", {"year": 1999, "price": 5}),
        ("date,hour,min,max\n2024-03-11,7,3,9", "2024-03-11T07:00", {"min": 3, "max": 9}),
    ],
)
def test_measurement_is_not_mistaken_for_a_time(content, expected_time, value, tmp_path):
    [point] = read_points(write_file(tmp_path / "a.csv", content)).points
    assert (format_timestamp(point.time_ms)[:16], point.value) == (expected_time, value)


def test_invalid_or_missing_part_rejects_its_row(tmp_path):
    content = "year,month,day,load\n2023,2,28,1\n2023,2,29,2\n2023,,1,3\n2023,103,1,4\n"
    rejections = read_points(write_file(tmp_path / "a.csv", content)).rejections
    assert rejections == [(3, "invalid_time"), (4, "missing_time"), (5, "invalid_time")]


def test_time_unit_makes_years_epoch_numbers(tmp_path):
    path = write_file(tmp_path / "a.csv", "time,value\n2021,70")
    assert read_points(path, input_settings={"time_unit": "s"}).points[0].time_ms == 2_021_000


def test_year_column_of_parquet_is_read(tmp_path):
    duckdb.sql(f"COPY (SELECT 1970 AS year, 5 AS value) TO '{tmp_path}/a.parquet'")
    assert read_points(tmp_path / "a.parquet").points == [("a", 0, 5)]


def test_date_without_a_year_is_refused(tmp_path):
    with pytest.raises(StreamrcfError, match="no column holds times"):
        read_points(write_file(tmp_path / "a.csv", "month,day,load\n3,11,5"))
