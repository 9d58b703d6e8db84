"""Each variant of one table gives the same points, or an error that names the cause."""

import gzip

import duckdb
import pytest

from streamrcf.errors import StreamrcfError
from tests.support.tables import (
    START_S,
    get_minute_time,
    read_points,
    write_csv,
    write_events,
    write_file,
)

ROWS = [
    (get_minute_time(435 * index), ("Café", "api latency")[index % 2], 1234.5 - 111.25 * index) for index in range(12)
]
EXPECTED_POINTS = sorted((name, int(time.timestamp() * 1000), value) for time, name, value in ROWS)


def format_table(delimiter=",", time="%Y-%m-%d %H:%M:%S", number=str, names=("timestamp", "series", "value")):
    rows = [names, *((row_time.strftime(time), name, number(value)) for row_time, name, value in ROWS)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def create_number_formatter(group, mark):
    return lambda value: f"{value:,}".translate({ord(","): group, ord("."): mark})


REFERENCE_CSV = format_table()
HEADER, BODY = REFERENCE_CSV.split("\n", 1)
EQUIVALENT_FILES = {
    "reference": REFERENCE_CSV,
    "windows line ends": REFERENCE_CSV.replace("\n", "\r\n"),
    "old mac line ends": REFERENCE_CSV.replace("\n", "\r"),
    "mixed line ends": REFERENCE_CSV.replace("\n", "\r\n", 3),
    "byte-order mark": REFERENCE_CSV.encode("utf-8-sig"),
    "utf-16": format_table("\t").encode("utf-16"),
    "gzip": gzip.compress(REFERENCE_CSV.encode()),
    "separate accents": REFERENCE_CSV.replace("é", "e\u0301"),
    "no-break spaces": REFERENCE_CSV.replace("api latency", "api\xa0latency\xa0", 1),
    "tabs": format_table("\t"),
    "bars": format_table("|"),
    "spaces after commas": format_table(", "),
    "all quoted": "".join(f'"{line}"\n' for line in format_table('","').splitlines()),
    "decimal commas": format_table(";", number=create_number_formatter("", ",")),
    "quoted decimal commas": format_table(number=lambda value: f'"{create_number_formatter("", ",")(value)}"'),
    "thousands commas": format_table(number=lambda value: f'"{value:,}"'),
    "thousands points": format_table(";", number=create_number_formatter(".", ",")),
    "thousands spaces": format_table(";", number=create_number_formatter("\u202f", ",")),
    "percent signs": format_table(number="{}%".format),
    "units": format_table(number="{} req/s".format),
    "dollars": format_table(number='"${:,}"'.format),
    "euros": format_table(";", number=lambda value: create_number_formatter(".", ",")(value) + "\xa0€"),
    "exponents": format_table(number="{:E}".format),
    "title": "Latency, March 2024,\n,,\n" + REFERENCE_CSV,
    "details above": "Date,2024-06-14\nLatitude,52.1\n# Source: probe\n\n" + REFERENCE_CSV,
    "group names above": "Where,,What\n" + REFERENCE_CSV,
    "excel's separator line": "sep=;\n" + format_table(";"),
    "blank rows": f"\n{HEADER}\n\n   \n,,\n{BODY},,\n\n",
    "trailing delimiter": REFERENCE_CSV.replace("\n", ",\n"),
    "trailing delimiter below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "capitals and spaces": format_table(names=(" TimeStamp", "SERIES ", "Value")),
    "another language": "Bericht\n" + format_table(";", names=("Zeit", "series", "value")),
    "frame index": "".join(
        f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(REFERENCE_CSV.splitlines())
    ),
    "unsorted": "\n".join([HEADER, *reversed(BODY.splitlines())]),
    "date and time apart": format_table(time="%d.%m.%Y,%H:%M", names=("Date,Time", "series", "value")),
    "day first": format_table(time="%d/%m/%Y %H:%M"),
    "month first": format_table(time="%m/%d/%y %I:%M:%S %p"),
    "year first": format_table(time="%Y/%m/%d %H:%M:%S"),
    "month name": format_table(time="%d-%b-%Y %H:%M"),
    "long date": format_table(time='"%A, %B %d, %Y at %I:%M %p"'),
    "mail date": format_table(time='"%a, %d %b %Y %H:%M:%S GMT"'),
    "digits only": format_table(time="%Y%m%d%H%M%S"),
    "compact iso": format_table(time="%Y%m%dT%H%M%SZ"),
    "spreadsheet days": "time,series,value\n"
    + "".join(f"{row_time.timestamp() / 86400 + 25569:.10f},{name},{value}\n" for row_time, name, value in ROWS),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_csv_variant_gives_reference_points(name, tmp_path):
    assert read_points(write_file(tmp_path / "export [1]*'s.txt", EQUIVALENT_FILES[name])) == (EXPECTED_POINTS, [])


@pytest.mark.parametrize("options", ["FORMAT parquet", "FORMAT json", "FORMAT json, ARRAY true"])
def test_parquet_and_json_give_reference_points(options, tmp_path):
    duckdb.sql(f"COPY (FROM '{write_file(tmp_path / 'a.csv', REFERENCE_CSV)}') TO '{tmp_path}/b' ({options})")
    assert read_points(tmp_path / "b") == (EXPECTED_POINTS, [])
    assert read_points(write_file(tmp_path / "c", gzip.compress((tmp_path / "b").read_bytes()))) == (
        EXPECTED_POINTS,
        [],
    )


def test_non_utf8_file_needs_encoding_option(tmp_path):
    path = write_file(tmp_path / "a.csv", REFERENCE_CSV.encode("cp1252"))
    with pytest.raises(StreamrcfError, match=r"a.csv: .*Caf\\xe9.* is not UTF-8; give its --encoding"):
        read_points(path)
    assert read_points(path, encoding="cp1252").points == EXPECTED_POINTS


def test_units_are_removed_per_column(tmp_path):
    rows = [(START_S, "-$5", "7", "20 ms", "5G"), (START_S + 1, "($6)", "8", "N/A", "4G")]
    points, rejections = read_points(write_csv(tmp_path / "a.csv", "time,cost,jobs,wait,net", rows))
    assert [point.value for point in points] == [
        {"cost": -5, "jobs": 7, "wait": 20},
        {"cost": -6, "jobs": 8, "wait": None},
    ]
    assert not rejections


@pytest.mark.parametrize(("last_cell", "units"), [("1.2 MB", "'MB', 'ms'"), ("1.2", "none, 'ms'")])
def test_incompatible_units_are_not_converted(last_cell, units, tmp_path, caplog):
    rows = [(START_S + index, "900 ms") for index in range(100)] + [(START_S + 100, last_cell)]
    with pytest.raises(StreamrcfError, match="holds numbers"):
        read_points(write_csv(tmp_path / "a.csv", "time,wait", rows))
    assert f"'wait' mixes units ({units}); export its raw numbers" in caplog.text


@pytest.mark.parametrize(
    ("normal_cell", "spike_cell", "values"),
    [
        ("900 ms", "1.25 s", (900, 1250)),
        ("50 s", "1.5 mins", (50, 90)),
        ("900 MiB", "1.5 GiB", (900, 1536)),
        ("900 kb/s", "-1.5 Mb/s", (900, -1500)),
        ("900", "1.25 K", (900, 1250)),
        ("900 ms", '"1,25 s"', (900, 1250)),
    ],
)
def test_larger_unit_is_converted_to_smallest(normal_cell, spike_cell, values, tmp_path):
    rows = [(START_S + index, "5%", normal_cell, 1) for index in range(100)] + [
        (START_S + 100, "6%", spike_cell, "undefined")
    ]
    path = write_csv(tmp_path / "a.csv", "time,load,x,jobs", rows)
    points, rejections = read_points(path)
    assert [point.value for point in points[-2:]] == [
        {"load": 5, "x": values[0], "jobs": 1},
        {"load": 6, "x": values[1], "jobs": None},
    ]
    assert not rejections
    assert read_points(path, separate=True).points[-1][::2] == ("a.x", values[1])


def test_cloudwatch_columns_are_named_by_label(tmp_path):
    header = "Id,m1,m2\nStatusCode,Complete,Complete\nMessages,,\nFull label,AWS/EC2 a,AWS/EC2 b\nLabel,cpu,disk\n"
    points, rejections = read_points(write_file(tmp_path / "a.csv", header + "2024/03/11 00:00:00,1.5,2\n"))
    assert (points, rejections) == ([("a", START_S * 1000, {"cpu": 1.5, "disk": 2})], [])


def test_ambiguous_number_with_unit_is_refused(tmp_path):
    with pytest.raises(StreamrcfError, match="'1,234 ms' on line 2 could have decimals or thousands"):
        read_points(write_csv(tmp_path / "a.csv", "time,value", [(START_S, '"1,234 ms"')]))


def test_ambiguous_date_needs_date_order(tmp_path):
    path = write_csv(tmp_path / "a.csv", "time,value", [("03/03/2024", 1), ("03/04/2024", 2)])
    with pytest.raises(StreamrcfError, match="'03/04/2024' on line 3 could be day-first or month-first"):
        read_points(path)
    days = {
        order: read_points(path, date_order=order).points[1].time_ms // 86_400_000 - START_S // 86400
        for order in ("dmy", "mdy")
    }
    assert days == {"dmy": 23, "mdy": -7}


def test_last_row_can_determine_date_order(tmp_path):
    rows = [("01/03/2024", 1)] * 5000 + [("13/03/2024", 2)]
    assert (
        read_points(write_csv(tmp_path / "a.csv", "time,value", rows)).points[0].time_ms
        == (START_S - 10 * 86400) * 1000
    )


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["13/03/2024", "03/14/2024"], "line 3 is not day-first, and '13/03/2024' on line 2 is not month-first"),
        (["24/03/11", "24/03/12"], "could be day-first or year-first"),
    ],
)
def test_conflicting_or_ambiguous_dates_are_refused(dates, message, tmp_path):
    with pytest.raises(StreamrcfError, match=message):
        read_points(write_csv(tmp_path / "a.csv", "time,value", [(date, 1) for date in dates]))


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_ambiguous_number_needs_decimal_option(cell, point, comma, tmp_path):
    path = write_file(tmp_path / "a.csv", f"time;value\n60;950\n120;{cell}\n")
    with pytest.raises(StreamrcfError, match=f"'{cell}' on line 3 could have decimals or thousands"):
        read_points(path)
    assert [read_points(path, decimal=mark).points[1].value for mark in ("point", "comma")] == [point, comma]


def test_three_decimals_in_every_cell_are_read_with_warning(tmp_path, caplog):
    assert read_points(write_file(tmp_path / "a.csv", "time;value\n60;99,125\n120;100,500\n")).points[1].value == 100.5
    assert "'99,125' on line 2 as having a decimal comma" in caplog.text


def test_ambiguous_column_takes_decimal_mark_of_file(tmp_path):
    assert read_points(write_file(tmp_path / "a.csv", "time;a;b\n60;1,5;1.234\n")).points[0].value == {
        "a": 1.5,
        "b": 1234,
    }
    assert read_points(write_file(tmp_path / "a.csv", "time;a;b\n60;1,5;2.5\n")).points[0].value == {"a": 1.5, "b": 2.5}
    assert read_points(write_file(tmp_path / "a.csv", "time\ta\tb\n60\t1,5\t1.234\n")).points[0].value == {
        "a": 1.5,
        "b": 1234,
    }
    assert read_points(write_file(tmp_path / "a.csv", "time\ta\tb\n60\t1.5\t1,234\n")).points[0].value == {
        "a": 1.5,
        "b": 1234,
    }


def test_negative_number_notations_are_read(tmp_path):
    rows = [(60, cell) for cell in ('"(1,200.5)"', "1200.5-", "\u22121200.5", "-1200.5", "(-1)")]
    assert read_points(write_csv(tmp_path / "a.csv", "time,value", rows)) == (
        [("a", 60_000, -1200.5)] * 4,
        [(6, "value_not_number")],
    )


def test_invalid_csv_rows_are_rejected_with_line_numbers(tmp_path):
    lines = [
        "A title",
        "timestamp,series,value,note",
        ",,ms,",
        '60,a,1,"two',
        'lines"',
        "",
        "120,a,#DIV/0!,",
        "180,a,inf,",
        "240,a,,",
        "300,,5,",
        "360,a,1,5,oops",
        "2099-01-01,a,6,",
        "-70000000000,a,6,",
        "420,a,1_0,",
        f"480,{'x' * 3000},7,",
        "540,a,8",
        "Total,,21,",
    ]
    points, rejections = read_points(write_file(tmp_path / "a.csv", "\r\n".join(lines)))
    assert points == [("a", 60_000, 1), ("a", 540_000, 8)]
    assert dict(rejections) == {
        3: "missing_time",
        7: "value_not_number",
        8: "value_not_finite",
        9: "missing_value",
        10: "missing_series",
        11: "too_many_cells",
        12: "time_in_future",
        13: "time_out_of_range",
        14: "value_not_number",
        15: "name_too_long",
        17: "invalid_time",
    }


def test_invalid_json_lines_are_rejected_with_line_numbers(tmp_path):
    valid_line = '{"timestamp": 60, "value": 1}'
    lines = [valid_line, "", '{"timestamp": 1', "  ", "[1]", '{"timestamp": 60, "value": true}', "{}", valid_line]
    points, rejections = read_points(write_file(tmp_path / "a.jsonl", "\n".join(lines)))
    assert len(points) == 2
    assert rejections == [(3, "invalid_json"), (5, "invalid_json"), (6, "value_not_number"), (7, "missing_time")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("timestamp,value\n", "no rows"),
        ("[]", "no rows"),
        ('time,value,note\n60,1,\n120,2,"5 inch\n180,3,\n', "line 3 opens a quote that it does not close"),
        ("a,b\n1,2\n", "no column holds times; give --time with one of 'a', 'b'"),
        ("time,state\n60,up\n", "no column is named 'value' or holds numbers"),
        ("time,value,value\n60,1,2\n", "2 columns are named 'value'"),
        ("time,value\nnoon,1\n", "no row can be scored; line 2: the time 'noon'"),
        (gzip.compress(REFERENCE_CSV.encode(), mtime=0)[:-20], "a.csv: Compressed file ended"),
        (b"PK\x03\x04...", "a zip archive or a workbook that cannot be read"),
        (b"PAR1 and then cut off", "a.csv: "),
        ('[{"timestamp": 60, "value": 1}, {"time', "a.csv: Malformed JSON"),
        ('{\n"timestamp": 60\n}', "no line is a JSON object"),
        ('{"status": "success", "data": {"result": []}}', "shows how jq converts a response"),
        ("time,value\n60," + "1" * 2**23, "over 1048576 bytes"),
        ('time,value\n60,"1\n' + "120,2\n" * 2**20, "line 2 opens a quote"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_unreadable_file_error_names_cause(content, message, tmp_path):
    with pytest.raises(StreamrcfError, match=message) as raised:
        read_points(write_file(tmp_path / "a.csv", content))
    assert "\n" not in str(raised.value)


def test_empty_file_among_others_is_a_warning(tmp_path, caplog):
    paths = write_file(tmp_path / "a.csv", ""), write_events(tmp_path / "b.jsonl", [{"timestamp": 1, "value": 2}])
    assert read_points(*paths).points == [("b", 1000, 2)]
    assert "a.csv has no rows" in caplog.text


def test_one_mistyped_cell_does_not_change_decimal_mark(tmp_path):
    rows = [(index, "12.345") for index in range(200)] + [(200, '"12,5"')]
    points, rejections = read_points(write_csv(tmp_path / "a.csv", "time,value", rows))
    assert ({value for *_, value in points}, rejections) == ({12.345}, [(202, "value_not_number")])
