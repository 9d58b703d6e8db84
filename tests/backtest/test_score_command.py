"""The score command, from arguments to output."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress

import orjson
import pytest

from streamrcf import Detector
from streamrcf.backtest import backtest_runner, evidence_store
from streamrcf.files import point_store
from tests.grouping.fleets import OUTAGE, create_detector, create_service_fleet
from tests.support.cli_runner import collect_output_records, invoke_command
from tests.support.tables import (
    START_S,
    generate_noise,
    read_json_lines,
    write_csv,
    write_events,
    write_file,
)

COMMAND = [sys.executable, "-m", "streamrcf", "score"]


def generate_events(names="abc", count=700):
    """Interleaved series with a spike each. Every tenth time comes twice."""
    values = {name: generate_noise(count, seed, [400 + 10 * seed]) for seed, name in enumerate(names)}
    return [
        {"series": name, "timestamp": START_S + 60 * (index - (index % 10 == 9)), "value": values[name][index]}
        for index in range(count)
        for name in names
    ]


@pytest.fixture
def spike_csv(tmp_path):
    rows = [(START_S + 60 * index, value) for index, value in enumerate(generate_noise(600, spikes=[500]))]
    return write_csv(tmp_path / "queue.csv", "timestamp,value", rows)


@pytest.mark.parametrize(("cpu_count", "batch_size"), [(1, 2**16), (3, 256)])
def test_output_matches_detector_for_any_work_split(cpu_count, batch_size, tmp_path, monkeypatch):
    monkeypatch.setattr(backtest_runner, "CPU_COUNT", cpu_count)
    monkeypatch.setattr(point_store, "BATCH_VALUE_COUNT", batch_size)
    multivariate_events = [
        {**event, "series": "wide", "value": {"x": event["value"], "y": 1.0}} for event in generate_events("a")
    ]
    stream = generate_events() + multivariate_events
    expected = Detector().process(stream)
    reversed_events = sorted(stream, key=lambda event: -event["timestamp"])
    alerts = collect_output_records(
        "score", write_events(tmp_path / "in.jsonl", reversed_events), "--scores", tmp_path / "scores"
    )
    expected_scores = map(orjson.loads, expected.scores.encode())
    assert read_json_lines(tmp_path / "scores") == sorted(expected_scores, key=lambda score: score["series"])
    sorted_alerts = sorted(expected.alerts, key=lambda alert: (alert["timestamp"], alert["series"]))
    assert alerts == [alert | {"historical": True} for alert in sorted_alerts]
    assert {alert["series"] for alert in alerts} == {"a", "b", "c", "wide"}


def test_alerts_file_matches_piped_output(spike_csv, tmp_path):
    alerts = collect_output_records("score", spike_csv, "--alerts", tmp_path / "alerts.jsonl.gz")
    assert [(alert["series"], alert["status"]) for alert in alerts] == [("queue", "firing"), ("queue", "resolved")]
    assert list(map(json.loads, gzip.decompress((tmp_path / "alerts.jsonl.gz").read_bytes()).splitlines())) == alerts


def test_standard_input_and_output_are_supported(spike_csv):
    scores = collect_output_records("score", "--scores", "-", stdin=gzip.compress(spike_csv.read_bytes()))
    assert [score["series"] for score in scores] == ["stdin"] * 600


def test_settings_and_rules_apply(spike_csv, tmp_path):
    config = write_file(tmp_path / "settings.toml", '[[rules]]\nmatch = "queue"\ndirection = "down"\n')
    assert collect_output_records("score", spike_csv, "--config", config) == []


def test_future_row_is_rejected_without_changing_alerts(spike_csv, tmp_path, caplog):
    expected = collect_output_records("score", spike_csv)
    lines = spike_csv.read_text().splitlines()
    write_file(spike_csv, "\n".join([*lines[:300], "2099-01-01T00:00:00Z,100", *lines[300:]]))
    assert collect_output_records("score", spike_csv, "--rejected", tmp_path / "bad") == expected
    detail = "the time '2099-01-01T00:00:00Z' is in the future"
    assert read_json_lines(tmp_path / "bad") == [
        {"file": str(spike_csv), "line": 301, "cause": "time_in_future", "detail": detail}
    ]
    assert f"queue.csv, line 301: {detail}" in caplog.text
    assert "left out 1 bad row (1 time_in_future)" in caplog.text


def test_detector_rejection_is_a_rejected_row(tmp_path):
    values = [{f"{prefix}{index}": 1 for index in range(300)} for prefix in "ab"]
    path = write_events(
        tmp_path / "a.jsonl", [{"timestamp": index, "value": value} for index, value in enumerate(values)]
    )
    assert len(collect_output_records("score", path, "--scores", "-", "--rejected", tmp_path / "bad")) == 1
    assert [(row["line"], row["cause"]) for row in read_json_lines(tmp_path / "bad")] == [(2, "too_many_columns")]


def test_silence_uses_a_clock_per_file(tmp_path):
    def generate_rows(name, minutes):
        return [{"series": name, "timestamp": START_S + 60 * index, "value": 1} for index in minutes]

    steady = generate_rows("steady", range(300))
    stopping = generate_rows("stopping", [*range(100), *range(200, 300)])
    alerts = collect_output_records("score", write_events(tmp_path / "both.jsonl", steady + stopping))
    assert [(alert["series"], alert["kind"], alert["status"]) for alert in alerts] == [
        ("stopping", "silence", "firing"),
        ("stopping", "silence", "resolved"),
    ]
    early = write_events(tmp_path / "early.jsonl", generate_rows("x", range(100)) + generate_rows("y", range(100)))
    assert (
        collect_output_records(
            "score", early, write_events(tmp_path / "long.jsonl", steady + generate_rows("z", range(300)))
        )
        == []
    )


@pytest.mark.parametrize("option", ["--scores", "--alerts", "--report", "--rejected"])
def test_output_does_not_overwrite_input(option, spike_csv, tmp_path):
    original_content = spike_csv.read_bytes()
    (tmp_path / "soft").symlink_to(spike_csv)
    (tmp_path / "hard").hardlink_to(spike_csv)
    config = write_file(tmp_path / "settings.toml", "# mine")
    other_input = write_file(tmp_path / "first.csv", original_content)
    for target in spike_csv, tmp_path / "soft", tmp_path / "hard", config, other_input:
        result = invoke_command("score", option, target, spike_csv, "--config", config)
        assert (result.exit_code, f"{option} would overwrite" in result.stderr) == (1, True)
    assert spike_csv.read_bytes() == other_input.read_bytes() == original_content


@pytest.mark.parametrize(
    "first_fields", [{"id": 1}, {"id": "0" * 32}, {"row": 1}, {"line": 1, "score": 2}, {"file": "a"}]
)
def test_input_is_not_mistaken_for_output_by_first_key(tmp_path, first_fields):
    path = write_events(tmp_path / "in.jsonl", generate_events("a"))
    other_input = tmp_path / "first.jsonl"
    other_input.write_text(
        json.dumps(first_fields | {"series": "b", "timestamp": 0, "value": 1}, separators=(",", ":"))
    )
    assert "looks like an input" in invoke_command("score", "--alerts", other_input, path).stderr


@pytest.mark.parametrize(("name", "option"), [("score", "--scores"), ("score", "--rejected"), ("outliers", "--scores")])
def test_previous_output_can_be_overwritten(tmp_path, name, option):
    path = write_events(tmp_path / "in.jsonl", [*generate_events("a"), {"value": "bad"}])
    output_path = tmp_path / "out.jsonl"
    for _ in range(2):
        assert invoke_command(name, path, option, output_path).exit_code == 0
        assert read_json_lines(output_path)


def test_output_does_not_overwrite_redirected_input(spike_csv):
    with spike_csv.open("rb") as stdin:
        result = subprocess.run([*COMMAND, "--alerts", spike_csv], stdin=stdin, capture_output=True, text=True)
    assert "would overwrite the input standard input" in result.stderr
    assert spike_csv.stat().st_size


def test_previous_output_survives_failed_run(tmp_path):
    path = write_events(tmp_path / "in.jsonl", generate_events("a"))
    output_path = tmp_path / "out.jsonl"
    assert (
        collect_output_records("score", path, "--alerts", output_path)
        == collect_output_records("score", path, "--alerts", output_path)
        == read_json_lines(output_path)
    )
    result = invoke_command("score", tmp_path / "absent.jsonl", "--alerts", output_path)
    assert (result.exit_code, "absent.jsonl: No such file" in result.stderr) == (1, True)
    assert read_json_lines(output_path)


def test_unusable_outputs_are_refused(spike_csv, tmp_path):
    assert (
        "the same file"
        in invoke_command("score", spike_csv, "--scores", tmp_path / "x", "--alerts", tmp_path / "x").stderr
    )
    assert "directory is missing" in invoke_command("score", spike_csv, "--report", tmp_path / "no" / "x.html").stderr


def test_terminal_gets_progress_bar_and_text_alerts(spike_csv):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, spike_csv], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        screen_output = b""
        with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                screen_output += chunk
    assert process.returncode == 0
    assert (
        b"Scoring" in screen_output
        and b"100%" in screen_output
        and b"FIRING" in screen_output
        and b'"status"' not in screen_output
    )


def test_sigterm_leaves_no_temporary_files(tmp_path):
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        process.stdin.write(b"timestamp,value\n" + b"60,1\n" * 100_000)
        process.stdin.flush()
        while not list(tmp_path.glob("*/input*")):
            time.sleep(0.05)
        process.terminate()
        # Python leaves a signal that comes between two system calls until its buffered read returns.
        process.stdin.close()
        assert process.wait() == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("count", "has_warning"), [(30, True), (700, False)])
def test_file_shorter_than_warm_up_is_reported(count, has_warning, tmp_path, caplog):
    collect_output_records("score", write_events(tmp_path / "a.jsonl", generate_events("a")[:count]))
    assert (f"of {count} points were scored during warm-up" in caplog.text) == has_warning


@pytest.mark.parametrize(("match", "has_warning"), [("*_totl", True), ("*_total", False)])
def test_unmatched_rule_is_reported(match, has_warning, tmp_path, caplog):
    (config := tmp_path / "rules.toml").write_text(f'[[rules]]\nmatch = "{match}"\nkind = "counter"')
    collect_output_records(
        "score", write_events(tmp_path / "a.jsonl", generate_events(["a", "hits_total"])), "--config", config
    )
    assert (f"'{match}' matches none" in caplog.text) == has_warning


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("x" * 3000, "", "no row can be scored; the name 'xxx"),
        ("cpu", '[input]\ninclude = ["mem*"]', "leave no series to score; one is named 'cpu'"),
    ],
    ids=["name_too_long", "excluded"],
)
def test_input_without_any_accepted_series_is_an_error(name, settings, message, tmp_path):
    path = write_events(tmp_path / "a.jsonl", [{"series": name, "timestamp": 60, "value": 1}])
    config = write_file(tmp_path / "settings.toml", settings)
    result = invoke_command("score", path, "--config", config, "--scores", tmp_path / "scores")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "scores").exists()


def test_file_that_the_detector_rejects_entirely_is_an_error(tmp_path):
    events = [
        {"series": "a", "timestamp": time_s, "value": {f"{time_s}.{index}": 1 for index in range(300)}}
        for time_s in (60, 120)
    ]
    paths = [write_events(tmp_path / f"{index}.jsonl", [event]) for index, event in enumerate(events)]
    result = invoke_command("score", *paths)
    assert result.exit_code == 1
    assert "1.jsonl: no row can be scored; line 1: " in result.stderr


def test_input_that_yields_no_score_is_reported(tmp_path, caplog):
    config = write_file(tmp_path / "rules.toml", '[[rules]]\nmatch = "*"\naggregate = "count"\ninterval = 3600')
    path = write_csv(tmp_path / "a.csv", "timestamp,value", [(START_S + index, 1) for index in range(500)])
    assert collect_output_records("score", path, "--config", config, "--report", tmp_path / "a.html") == []
    assert "no point was scored" in caplog.text


def test_memory_is_bounded_when_aggregation_expands_input(tmp_path, monkeypatch):
    monkeypatch.setattr("streamrcf.backtest.html_report._MAX_POINTS_PER_SERIES", 500)
    config = write_file(tmp_path / "rules.toml", '[[rules]]\nmatch = "*"\naggregate = "count"\ninterval = 1')
    peak_bytes = {}
    # The first run loads the kernels. Each event yields 1,441 scores.
    for event_count in 2, 30, 90:
        path = write_csv(
            tmp_path / "a.csv", "timestamp,value", [(START_S + 3600 * hour, 1) for hour in range(event_count)]
        )
        if event_count > 2:
            tracemalloc.start()
        try:
            collect_output_records(
                "score", path, "--config", config, "--report", tmp_path / "a.html", "--scores", os.devnull
            )
            peak_bytes[event_count] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak_bytes[90] < 1.5 * peak_bytes[30]


def test_pages_equal_those_of_the_grouper(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence_store, "_BATCH_ROW_COUNT", 50)
    fleet = create_service_fleet()
    fleet.scale_values(5, OUTAGE, "latency", "checkout")
    fleet.scale_values(float("nan"), OUTAGE, '"auth-1"')
    points = fleet.build_points()
    events = [
        {"series": points.series[index].name, "timestamp": time_ms, "value": value}
        for index, time_ms, value in zip(points.index, points.time_ms.tolist(), points.values.tolist(), strict=True)
    ]
    (tmp_path / "fleet.jsonl").write_text("\n".join(map(json.dumps, events)))
    monkeypatch.setenv("STREAMRCF_DETECTOR__TREES", str(create_detector().rule_set.settings.trees))
    records = collect_output_records("score", tmp_path / "fleet.jsonl", "--pages", "-")
    assert [record["status"] for record in records].count("firing") == 2
    assert records == [{**record, "historical": True} for record in fleet.compute_pages()]
