"""The outliers command."""

import numpy as np
import pytest

from streamrcf.outliers import features, ranking
from tests.support.cli_runner import collect_output_records, invoke_command
from tests.support.tables import get_minute_time, read_json_lines, write_csv, write_file

for_each_forest = pytest.mark.parametrize("forest", ["rcf", "isolation"])
FIRST_DATA_LINE = 2


def generate_orders(row_count=3000):
    generator = np.random.default_rng(0)
    return [
        {
            "id": index,
            "when": get_minute_time(index),
            "order": f"A{index}",
            "bytes": generator.normal(1e9, 1e7),
            "error_rate": generator.normal(0.01, 0.001),
            "country": generator.choice(["DE", "FR", "US"]),
        }
        for index in range(row_count)
    ]


def write_orders(path, orders):
    return write_csv(path, ",".join(orders[0]), [order.values() for order in orders])


def get_main_column_by_line(records):
    return {record["line"]: record["columns"][0] for record in records}


@for_each_forest
def test_outliers_rank_first_with_their_columns_at_any_scale(forest, tmp_path):
    orders = generate_orders()
    orders[100]["bytes"] = 1e300
    orders[200]["error_rate"] = 0.02
    orders[300]["country"] = "Atlantis"
    records = collect_output_records("outliers", write_orders(tmp_path / "a.csv", orders), "--forest", forest)
    assert [record["rank"] for record in records] == list(range(1, 21))
    assert [record["score"] for record in records] == sorted((record["score"] for record in records), reverse=True)
    assert get_main_column_by_line(records[:3]) == {102: "bytes", 202: "error_rate", 302: "country"}
    assert {record["cells"]["order"] for record in records[:3]} == {"A100", "A200", "A300"}


def test_excluded_columns_are_logged(tmp_path, caplog):
    collect_output_records("outliers", write_orders(tmp_path / "a.csv", generate_orders(100)))
    assert "excluding 'id', 'when', 'order' (" in caplog.text


@for_each_forest
def test_value_that_is_anomalous_only_for_its_category_is_found(forest, tmp_path):
    generator = np.random.default_rng(0)
    rows = [(vehicle, generator.normal(weight, 3)) for vehicle, weight in [("bike", 10), ("truck", 100)] * 1000]
    path = write_csv(tmp_path / "a.csv", "vehicle,weight", [*rows, ("bike", 100)])
    records = collect_output_records("outliers", path, "--forest", forest, "--top", 3)
    assert FIRST_DATA_LINE + len(rows) in get_main_column_by_line(records)


@for_each_forest
def test_table_of_four_rows_is_ranked(forest):
    assert collect_output_records("outliers", "-", "--forest", forest, stdin="size\n1\n2\n3\n9\n")[0]["cells"] == {
        "size": "9"
    }


def test_table_without_numeric_columns_is_ranked():
    lines = ["color,item", *["red,shirt", "green,shirt", "blue,shirt"] * 100, "red,kettle"]
    assert collect_output_records("outliers", "-", stdin="\n".join(lines))[0]["columns"][0] == "item"


def test_chunk_size_does_not_change_ranking(tmp_path, monkeypatch):
    path = write_orders(tmp_path / "a.csv", generate_orders())
    expected = collect_output_records("outliers", path)
    monkeypatch.setattr(features, "_MAX_CHUNK_VALUES", 1000)
    assert collect_output_records("outliers", path) == expected


def test_scores_file_has_every_row_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_MAX_CHUNK_VALUES", 1000)
    path = write_orders(tmp_path / "a.csv", generate_orders(1000))
    [top_record] = collect_output_records("outliers", path, "--top", 1, "--scores", tmp_path / "scores")
    scores = read_json_lines(tmp_path / "scores")
    assert [score["line"] for score in scores] == list(range(FIRST_DATA_LINE, FIRST_DATA_LINE + 1000))
    assert max(scores, key=lambda score: score["score"]) == {"line": top_record["line"], "score": top_record["score"]}


def test_unsampled_outlier_in_constant_column_ranks_first(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "SAMPLE_SIZE", 300)
    rows = [(index % 17, 1e-9 * (index == 4321)) for index in range(9000)]
    [record] = collect_output_records("outliers", write_csv(tmp_path / "a.csv", "x,flag", rows), "--top", 1)
    assert (record["line"], record["columns"]) == (FIRST_DATA_LINE + 4321, ["flag"])


@for_each_forest
def test_unsampled_extreme_rows_rank_first(forest, tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "SAMPLE_SIZE", 2000)
    rows = np.random.default_rng(0).normal(size=(40_000, 4)).round(3)
    rows[1000, 0] = 25
    rows[2000, 3] = -1e9
    path = write_csv(tmp_path / "a.csv", "a,b,c,d", rows.tolist())
    assert get_main_column_by_line(collect_output_records("outliers", path, "--forest", forest, "--top", 2)) == {
        1002: "a",
        2002: "d",
    }


def test_spreadsheet_export_keeps_empty_cells_and_rejects_invalid_ones(tmp_path):
    lines = ["Sales", "", "Region;Amount", *(f"north;{10 + index % 7},5" for index in range(200))]
    lines += ["north;", ";11,5", "north;#REF!", "", "north;1.000,5"]
    path = write_file(tmp_path / "a.csv", "\r\n".join(lines).encode("utf-8-sig"))
    records = collect_output_records("outliers", path, "--top", 1000, "--rejected", tmp_path / "rejected")
    assert len(records) == 203
    assert get_main_column_by_line(records[:2]) == {208: "Amount", 205: "Region"}
    rejections = read_json_lines(tmp_path / "rejected")
    assert [(rejection["line"], rejection["cause"]) for rejection in rejections] == [(206, "value_not_number")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n", [], "no rows"),
        ("a,b\n1,2\n", [], "fewer than two"),
        ("a\n1\n2\n", ["--ignore", "a"], "no column is left"),
        ("a\n1\n2\n", ["--ignore", "b"], "no column is named 'b'"),
    ],
)
def test_unusable_table_fails_with_cause(content, options, message):
    result = invoke_command("outliers", "-", *options, stdin=content)
    assert result.exit_code == 1
    assert message in result.stderr


def test_column_order_and_footer_do_not_change_ranking():
    rows = [(index, index % 7, index * index % 31) for index in range(200)]
    original = "id,a,b\n" + "".join(f"{index},{a},{b}\n" for index, a, b in rows)
    reordered = "id,b,a\n" + "".join(f"{index},{b},{a}\n" for index, a, b in rows) + "End of report\n"
    assert collect_output_records("outliers", "-", stdin=reordered) == collect_output_records(
        "outliers", "-", stdin=original
    )


def test_numeric_id_columns_are_excluded(tmp_path, caplog):
    rows = [(10**9 if index == 5 else index, index, index, 99 if index == 7 else index % 3) for index in range(300)]
    [record] = collect_output_records(
        "outliers", write_csv(tmp_path / "a.csv", "order_id,Shop ID,userId,paid", rows), "--top", 1
    )
    assert (record["line"], record["columns"]) == (FIRST_DATA_LINE + 7, ["paid"])
    assert "excluding 'order_id', 'Shop ID', 'userId' (" in caplog.text
