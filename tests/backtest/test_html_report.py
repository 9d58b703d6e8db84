"""The report's figures, and its page in Chromium."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from streamrcf.backtest import html_report
from streamrcf.backtest.chart_line import ChartLine
from streamrcf.backtest.series_summary import parse_alert_time
from streamrcf.files import point_store
from streamrcf.series_names import format_series_name
from tests.support.charts import has_line_between, read_window, wait_for_line
from tests.support.cli_runner import collect_output_records
from tests.support.tables import (
    START_S,
    generate_noise,
    write_csv,
    write_events,
    write_file,
)

MARKUP_NAME = '</script><img src=x onerror="throw 1"><!-- $data'
RECORD_AXIS_LABELS_SCRIPT = """
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...position) {
        (this.canvas.labels ??= []).push(text);
        fillText.call(this, text, ...position);
    };
"""


def generate_report(path, *options):
    alerts = collect_output_records("score", path, "--report", path.with_suffix(".html"), *options)
    text = path.with_suffix(".html").read_text(encoding="utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1]), alerts


@pytest.fixture
def labeled_csv(tmp_path):
    """Half a day. Two of three labelled incidents have a jump, one of them 3 points late. A third jump has no label."""
    values = generate_noise(2881)
    values[1000] = 130
    values[1513] = 10
    values[2500] = 900
    labeled_indices = {*range(998, 1003), *range(1500, 1511), 2000}
    rows = [(START_S + 15 * index, value, int(index in labeled_indices)) for index, value in enumerate(values)]
    return write_csv(tmp_path / "queue.csv", "timestamp,value,broken", rows)


def test_alert_counts_match_runs_at_each_sensitivity(tmp_path, monkeypatch):
    monkeypatch.setattr(point_store, "BATCH_VALUE_COUNT", 1000)
    rows = []
    for seed, name in enumerate(["a", "b", "fixed"]):
        values = np.array(generate_noise(4000, seed))
        values[500::250] += np.geomspace(3, 40, 14) * np.resize([1, -1], 14)
        rows += [
            (START_S + 60 * index, name, value) for index, value in enumerate(values) if name != "b" or index < 3500
        ]
    path = write_csv(tmp_path / "a.csv", "timestamp,series,value", rows)
    config = "--config", write_file(tmp_path / "rules.toml", '[[rules]]\nmatch = "fixed"\nsensitivity = 0.2\n')
    data, _ = generate_report(path, *config, "--sensitivity", 0.6)
    counts = {totals["sensitivity"]: totals["alertCount"] for totals in data["sensitivityTotals"]}
    assert list(counts) == [0.1, 0.3, 0.5, 0.6, 0.7, 0.9]
    for sensitivity, count in counts.items():
        alerts = collect_output_records("score", path, *config, "--sensitivity", sensitivity)
        assert count == sum(alert["status"] == "firing" for alert in alerts)
    assert counts[0.1] < counts[0.9]


def test_label_column_is_not_scored(tmp_path):
    rows = [(START_S + 60 * index, value, int(index == 500)) for index, value in enumerate(generate_noise(600))]
    data, alerts = generate_report(write_csv(tmp_path / "a.csv", "timestamp,cpu,label", rows))
    assert (alerts, data["labeledIncidentCount"]) == ([], 1)


def test_single_series_page_shows_figures_and_zooms(labeled_csv, page):
    generate_report(labeled_csv, "--label", "broken")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(labeled_csv.with_suffix(".html").as_uri())
    expect(page.locator("#tiles strong")).to_have_text(["3", "1", "3", "6", "67%", "67%"])
    expect(page.locator("#sensitivities .configured .number")).to_have_text(["3", "6", "1", "67%", "67%"])
    expect(page.locator("article tbody tr")).to_have_count(3)
    page.locator("article tbody button").first.click()
    expect(page.locator("article .readout")).to_contain_text(re.compile(r"Mar 11 04:10:00130.*normal \d"))
    window_start, window_end = read_window(page.locator("article"))
    assert "Mar 11 03:30" < window_start < "Mar 11 04:10" < window_end < "Mar 11 05:00"
    wait_for_line(page.locator("article .chart"))
    assert len(requests) == 1


def test_page_of_500_series_renders_lazily_and_escapes_names(tmp_path, page):
    names = [f"host-{number}" for number in range(499)] + [MARKUP_NAME]
    events = [
        {"series": name, "timestamp": START_S + 60 * index, "value": value}
        for seed, name in enumerate(names)
        for index, value in enumerate(generate_noise(200, seed, [190]) if name == MARKUP_NAME else [seed] * 200)
    ]
    path = write_events(tmp_path / "<b>fleet.jsonl", [*events, {"timestamp": MARKUP_NAME}])
    generate_report(path)
    page.goto(path.with_suffix(".html").as_uri())
    expect(page.locator("article h3").first).to_have_text(MARKUP_NAME)
    expect(page.locator("h1")).to_have_text("Backtest of <b>fleet.jsonl")
    expect(page.locator("#rejected-rows")).to_contain_text("line 100001: the time '</script>")
    expect(page.locator("img, b")).to_have_count(0)
    expect(page.locator("#tiles strong").nth(1)).to_have_text("500")
    for card_index in 25, 50:
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        page.locator("article").nth(card_index).wait_for()
    assert page.locator("canvas").count() < 30
    page.get_by_label("Find a series").fill("HOST-377")
    expect(page.locator("article h3")).to_have_text(["host-377"])
    page.locator("article").scroll_into_view_if_needed()
    wait_for_line(page.locator("article .chart"))


def test_each_incident_of_a_multivariate_series_shows_its_columns_on_one_axis(tmp_path, page):
    columns = {name: generate_noise(4000, seed) for seed, name in enumerate("abcdefghij")}
    for index, name in enumerate(columns):
        columns[name][1000 + 600 * (index // 2)] = 1e6
    rows = [(START_S + 60 * index, *values) for index, values in enumerate(zip(*columns.values(), strict=True))]
    data, _ = generate_report(write_csv(tmp_path / "a.csv", f"timestamp,{','.join(columns)}", rows))
    [series] = data["drawnSeries"]
    for chart in series["charts"][1:]:
        assert chart["value"] == pytest.approx(columns[chart["title"]], abs=0.01)
    page.goto((tmp_path / "a.html").as_uri())
    card = page.locator("article")
    for first_column, second_column in ("ab", "ij"):
        row = card.locator("tbody tr", has_text=re.compile(f"Columns: [{first_column}{second_column}], "))
        row.first.click()
        for column in (first_column, second_column):
            chart = card.locator(".chart", has=page.get_by_text(column, exact=True))
            expect(chart.locator(".readout strong")).to_have_text("1M")
    page.keyboard.press("ArrowLeft")
    assert len(set(card.locator(".readout time").all_inner_texts())) == 1
    expect(card.locator(".window")).to_have_count(1)


def test_page_opens_to_the_charts_of_its_suspects(tmp_path, page):
    events = [
        {
            "series": format_series_name(metric, {"service": service}),
            "timestamp": START_S + 60 * index,
            "value": value + 500 * (service == "storage" and 2000 <= index < 2010),
        }
        for seed, (metric, service) in enumerate([("errors", "storage"), ("latency", "storage"), ("latency", "search")])
        for index, value in enumerate(generate_noise(2200, seed))
    ]
    path = write_events(tmp_path / "a.jsonl", events)
    _, alerts = generate_report(path)
    ended_at = max(alert["ended_at"] for alert in alerts if alert["status"] == "resolved")
    fault_minutes = (parse_alert_time(ended_at) // 1000 - START_S) // 60 - 2000
    page.goto(path.with_suffix(".html").as_uri())
    entry = page.locator("#pages details")
    expect(entry.locator("summary")).to_contain_text(f"lasted {fault_minutes} min")
    expect(entry.locator("figcaption")).to_contain_text(["likeliest origin", 'service="storage"'])
    expect(entry.locator(".readout time")).to_have_text(["Mar 12 09:20:00"] * 2)
    expect(entry.locator(".components li").first).to_be_attached()
    wait_for_line(entry.locator(".chart").last)


def test_score_axis_of_a_multivariate_series_shows_the_threshold(tmp_path, page):
    rows = [(START_S + 60 * index, value, 1e9 * (index == 800)) for index, value in enumerate(generate_noise(900))]
    generate_report(write_csv(tmp_path / "a.csv", "timestamp,a,b", rows))
    page.add_init_script(RECORD_AXIS_LABELS_SCRIPT)
    page.goto((tmp_path / "a.html").as_uri())
    chart = page.locator("article .chart").first
    wait_for_line(chart)
    labels = chart.locator("canvas").evaluate("canvas => canvas.labels")
    assert 1 <= max(float(label) for label in labels if re.fullmatch(r"[\d.]+", label)) <= 5
    assert not any(label.endswith(("K", "M", "B")) for label in labels)


@pytest.mark.parametrize("point_count", [1000, 50_000])
def test_gap_is_empty_space(point_count, tmp_path, page):
    rows = [
        (START_S + 60 * index, value)
        for index, value in enumerate(generate_noise(point_count))
        if not 0.4 < index / point_count < 0.6
    ]
    generate_report(write_csv(tmp_path / "a.csv", "timestamp,value", rows))
    page.goto((tmp_path / "a.html").as_uri())
    chart = page.locator("article .chart")
    wait_for_line(chart)
    assert not has_line_between(chart, 0.42, 0.58)
    assert has_line_between(chart, 0.62, 0.64)


def test_page_over_series_limit_draws_most_severe_and_counts_all(tmp_path, monkeypatch):
    monkeypatch.setattr(html_report, "MAX_DRAWN_SERIES", 2)
    rows = [
        (START_S + 60 * index, name, value)
        for name in "abcde"
        for index, value in enumerate(generate_noise(400, 0, [390] * (name == "d")))
    ]
    data, _ = generate_report(write_csv(tmp_path / "a.csv", "timestamp,series,value", rows))
    assert ([series["name"] for series in data["drawnSeries"]], data["seriesCount"], data["pointCount"]) == (
        ["d", "a"],
        5,
        2000,
    )


def test_downsampled_line_keeps_real_points_and_peaks():
    values = 1e9 + np.array(generate_noise(100_000, spikes=[12_345]))
    values[70_001] = -1e300
    line = ChartLine("", len(values), target_count=500)
    for rows in np.array_split(np.arange(len(values)), 3):
        line.add_points([55_555], rows, values[rows])
    chart = line.build_page_data()
    times = chart["timeSteps"].cumsum()
    assert len(times) < 600
    assert {0, 12_345, 55_554, 55_555, 70_001, 99_999} <= set(times)
    assert chart["value"] == pytest.approx(values[times], abs=0.1, rel=1e-15)


def test_line_stays_bounded_when_more_points_arrive_than_expected():
    values = np.array(generate_noise(200_000, spikes=[12_345]))
    line = ChartLine("", expected_count=100, target_count=500)
    for rows in np.array_split(np.arange(len(values)), 200):
        line.add_points([555], rows, values[rows])
    times = line.build_page_data()["timeSteps"].cumsum()
    assert len(times) <= 2000
    assert {0, 554, 555, 12_345, 199_999} <= set(times)
    assert np.diff(times).max() < 2000


@pytest.mark.parametrize("count", [300, 2700])
def test_report_holds_numbers_of_24_characters(count, tmp_path):
    values = np.random.default_rng(0).normal(-5e-5, 1e-19, count)
    data, _ = generate_report(write_csv(tmp_path / "a.csv", "timestamp,value", enumerate(values.tolist(), START_S)))
    assert data["drawnSeries"][0]["charts"][0]["value"] == pytest.approx(values, rel=1e-14, abs=0)


def test_report_of_series_before_1970(tmp_path, page):
    days = np.datetime64("1965-03-01") + np.arange(601)
    path = write_csv(tmp_path / "a.csv", "ds,y", zip(days, generate_noise(601, spikes=[500]), strict=True))
    _, alerts = generate_report(path)
    assert max(alerts, key=lambda alert: alert["severity"])["started_at"] == f"{days[500]}T00:00:00.000Z"
    page.goto(path.with_suffix(".html").as_uri())
    expect(page.locator("#period")).to_have_text(re.compile(r"^1965-03-01 .* over 600 days$"))
    wait_for_line(page.locator("article .chart"))
