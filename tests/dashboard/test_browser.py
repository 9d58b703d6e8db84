"""The dashboard in Chromium. Every series has one point a minute from Mar 2 10:00."""

import math
import re
from urllib.parse import urlencode

import numpy as np
import orjson
import pytest
from playwright.sync_api import expect

from streamrcf import Detector
from streamrcf.processing.mutes import Mute
from streamrcf.records import format_timestamp
from streamrcf.series_names import format_series_name
from tests.support.charts import has_line_between, read_window, wait_for_line
from tests.support.dashboard_server import run_dashboard_server
from tests.support.output_records import build_alert, build_score
from tests.support.page_records import build_page
from tests.support.waiting import wait_until

START_MS = 1_772_445_600_000
MARKUP = format_series_name("<img src=x onerror=alert(1)>", {"a&b": "#?%20+</a>"})
PHONE_VIEWPORT = {"width": 375, "height": 667}


@pytest.fixture
def server():
    with run_dashboard_server() as server:
        yield server


def to_time_ms(minute):
    return START_MS + minute * 60_000


def generate_scores(series, minutes=range(100), **fields):
    return [build_score(series, to_time_ms(minute), 10 + math.sin(minute / 9), **fields) for minute in minutes]


def build_period(start_minute, minute=None):
    timestamp = format_timestamp(to_time_ms(start_minute if minute is None else minute))
    return {"started_at": format_timestamp(to_time_ms(start_minute)), "timestamp": timestamp}


def build_incident(series, start_minute, end_minute=None, **fields):
    """Return the alerts of an incident. Its resolution comes 30 minutes after `end_minute`, if there is one."""
    fields["incident"] = f"{series} {start_minute}"
    alerts = [build_alert(series, **build_period(start_minute), **fields)]
    if end_minute is not None:
        fields |= build_period(start_minute, end_minute + 30) | {"ended_at": format_timestamp(to_time_ms(end_minute))}
        alerts.append(build_alert(series, "resolved", **fields))
    return alerts


def open_view(page, server, /, **view):
    page.goto(f"{server.url}#{urlencode(view)}")


def assert_window(page, start, end):
    expect(page.locator(".window")).to_have_text(f"{start} to {end} UTC")


def drag_across(page, start_share, end_share):
    box = page.locator(".u-over").first.bounding_box()
    page.mouse.move(box["x"] + start_share * box["width"], box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + end_share * box["width"], box["y"] + 40, steps=3)
    page.mouse.up()


def test_page_opens_to_the_charts_of_its_suspects_on_one_time_axis(server, page):
    outage = build_page("storage", suspects=["storage", "checkout"], **build_period(80))
    server.publish_records(
        scores=[*generate_scores("storage"), *generate_scores("checkout", range(50, 100))],
        pages=[outage, build_page("other", severity=0.9)],
    )
    open_view(page, server, page=outage["page"], series="storage")
    expect(page.locator("#rows .title")).to_contain_text(["other: errors", "storage: errors"])
    expect(page).to_have_title("(2) streamrcf")
    expect(page.locator("figcaption")).to_contain_text(["storagelikeliest origin", "checkout"])
    assert_window(page, "Mar 2 10:20:00", "Mar 2 11:39:00")
    later_chart = page.locator(".chart").last
    wait_for_line(later_chart)
    assert not has_line_between(later_chart, 0, 0.35)
    page.locator(".u-over").first.hover()
    expect(page.locator(".readout time")).to_have_text([re.compile("Mar 2 (10:59|11:00):00")] * 2)
    drag_across(page, 0.5, 0.9)
    wait_until(lambda: has_line_between(later_chart, 0, 0.1))


def test_unusual_points_show_their_score_components(server, page):
    alerts = build_incident("api", 80, components={"novelty": 0.4, "jump": 2.5})
    scores = generate_scores("api")
    scores[79]["components"] = {"level": 0.6}
    server.publish_records(scores=scores, alerts=alerts)
    open_view(page, server)
    expect(page.locator(".components li")).to_have_text(["jump2.5", "novelty0.4"])
    page.locator(".plot").press("ArrowLeft")
    expect(page.locator(".components li")).to_have_text(["level0.6"])
    page.locator(".plot").press("ArrowLeft")
    expect(page.locator(".components li")).to_have_count(0)


def test_warm_up_progress_and_mutes_are_shown(server, page):
    server.feed.worker_group.mutes = [Mute("disk*", START_MS, to_time_ms(120))]
    server.publish_records(
        scores=[*generate_scores("cpu", warming_up=True, warm_up_progress=0.4), *generate_scores("disk")]
    )
    open_view(page, server)
    expect(page.locator("#rows .status")).to_have_text(["warming up · 40%", "muted until Mar 2 12:00:00"])
    expect(page.locator("#total-warming-up")).to_have_text("1")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.4")
    expect(page.locator("#mutes")).to_contain_text("disk* until Mar 2 12:00:00 UTC")


def test_warning_when_scores_stop(server, page):
    server.publish_records(scores=generate_scores("api"))
    server.now_s = 170
    open_view(page, server)
    expect(page.locator("#state")).to_have_text("Live")
    server.now_s = 240
    expect(page.get_by_role("alert")).to_contain_text("No score has arrived for 4 min")
    expect(page).to_have_title("⚠ No new scores · streamrcf")


def test_warning_when_no_worker_runs(server, page):
    server.feed.worker_group.member_count = 0
    open_view(page, server)
    expect(page.get_by_role("alert")).to_contain_text("No worker is running")
    expect(page).to_have_title("⚠ No worker · streamrcf")


def test_warning_while_the_server_is_suspended(server, page):
    open_view(page, server)
    expect(page.locator("#state")).to_have_text("Live")
    with server.suspend_responses():
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page).to_have_title("⚠ No connection · streamrcf")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_lesser_of_two_deviating_columns_shows_its_real_values(server, page):
    columns = dict(zip(["cpu", "disk", "idle"], np.random.default_rng(0).normal(25, 0.5, (3, 600)), strict=True))
    columns["cpu"][590:] = 150
    columns["disk"][590:] = 100
    result = Detector().update(columns, to_time_ms(np.arange(600)) // 1000, "host")
    server.publish_records(scores=map(orjson.loads, result.scores.encode()), alerts=result.alerts)
    open_view(page, server)
    expect(page.locator("figcaption")).to_contain_text(["cpu", "disk"])
    page.select_option("#column", "disk")
    expect(page.locator(".readout strong")).to_have_text(["100"])
    expect(page.locator(".components li").first).to_be_attached()


def test_gap_is_empty_space(server, page):
    server.publish_records(scores=generate_scores("api", [*range(60), *range(80, 101)]))
    open_view(page, server)
    chart = page.locator(".chart")
    wait_for_line(chart)
    assert not has_line_between(chart, 0.61, 0.78)
    assert page.locator("#rows path").get_attribute("d").count("M") == 2
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 40)
    expect(page.locator(".readout strong")).to_have_text("No point")


def test_silent_series_ends_in_empty_space(server, page):
    server.publish_records(scores=generate_scores("dead", range(101)))
    server.now_s = 3600
    server.publish_records(scores=generate_scores("live", range(161)))
    server.publish_records(scores=generate_scores("late", range(151)), delay_s=600)
    open_view(page, server, series="dead")
    expect(page.locator("#rows .status")).to_have_text(["silent for 60 min", "", ""])
    assert_window(page, "Mar 2 10:00:00", "Mar 2 12:40:00")
    wait_for_line(page.locator(".chart"))
    assert not has_line_between(page.locator(".chart"), 0.65, 1)


def test_reload_restores_the_search_the_span_and_the_zoom(server, page):
    server.publish_records(scores=[*generate_scores("api", range(500)), *generate_scores("disk", range(500))])
    open_view(page, server)
    page.fill("#search", "disk")
    page.select_option("#span", label="3 hours")
    assert_window(page, "Mar 2 15:19:00", "Mar 2 18:19:00")
    drag_across(page, 0.3, 0.6)
    window = read_window(page)
    assert "Mar 2 16:10" < window[0] < window[1] < "Mar 2 17:10"
    page.reload()
    assert_window(page, *window)
    expect(page.locator("#search")).to_have_value("disk")
    expect(page.locator("#detail h2")).to_have_text("disk")
    page.get_by_role("button", name="Reset").click()
    assert_window(page, "Mar 2 15:19:00", "Mar 2 18:19:00")


def test_zoom_keeps_its_points_while_newer_ones_replace_them(server, page):
    server.publish_records(scores=generate_scores("api"))
    open_view(page, server)
    wait_for_line(page.locator(".chart"))
    drag_across(page, 0.2, 0.4)
    window = read_window(page)
    newer_scores = generate_scores("api", range(100, 3000), warming_up=True)
    server.publish_records(scores=newer_scores)
    expect(page.get_by_role("progressbar")).to_be_visible()
    assert read_window(page) == window
    assert has_line_between(page.locator(".chart"), 0.4, 0.6)


def test_refresh_during_a_drag_does_not_cancel_it(server, page):
    server.publish_records(scores=generate_scores("api", range(101)))
    open_view(page, server)
    wait_for_line(page.locator(".chart"))
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 40, steps=3)
    server.publish_records(scores=generate_scores("api", [101]))
    assert_window(page, "Mar 2 10:00:00", "Mar 2 11:41:00")
    page.mouse.up()
    window_start, window_end = read_window(page)
    assert "Mar 2 10:19" < window_start < "Mar 2 10:21"
    assert "Mar 2 10:49" < window_end < "Mar 2 10:52"


def test_old_incident_is_shown_within_the_chosen_span(server, page):
    alerts = [*build_incident("api", 300, 310, summary="old"), *build_incident("api", 950, summary="new")]
    server.publish_records(scores=generate_scores("api", range(1000)), alerts=alerts)
    open_view(page, server, span=10_800_000)
    page.locator("#rows a", has_text="old").click()
    assert_window(page, "Mar 2 14:00:00", "Mar 2 17:00:00")
    expect(page.locator("#detail-heading")).to_contain_text("old")


def test_long_incident_is_shown_whole(server, page):
    server.publish_records(scores=generate_scores("api", range(1500)), alerts=build_incident("api", 300, 900))
    open_view(page, server)
    assert_window(page, "Mar 2 11:40:00", "Mar 3 04:20:00")


def test_search_matches_columns_levels_and_labels(server, page):
    checkout = format_series_name("latency", {"service": "checkout"})
    alerts = [
        *build_incident("host", 1, severity=0.5, column="cpu", columns=["cpu", "disk_reads"]),
        *build_incident("queue", 1, severity=0.9),
        *build_incident(checkout, 1, severity=0.35),
    ]
    server.publish_records(alerts=alerts)
    open_view(page, server)
    for search, metric in [("disk_reads", "host"), ("HIGH", "queue"), ("service=checkout", "latency")]:
        page.fill("#search", search)
        expect(page.locator("#rows .title")).to_have_text([metric])


def test_keyboard_reaches_an_incident_its_points_and_the_zoom(server, page):
    scores = [build_score(f"series-{number}", START_MS, 1.0) for number in range(100)]
    alerts = [*build_incident("other", 1, severity=0.9), *build_incident("api", 80)]
    server.publish_records(scores=[*scores, *generate_scores("api")], alerts=alerts)
    open_view(page, server)
    expect(page.locator("#rows a")).to_have_count(2)
    for key in ["Tab"] * 5 + ["ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#detail")).to_be_focused()
    for key in ["Tab"] * 7 + ["ArrowRight"]:
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text("Mar 2 11:21:0010.41expected 10.91")
    page.keyboard.press("+")
    assert_window(page, "Mar 2 10:50:30", "Mar 2 11:30:00")
    page.keyboard.press("0")
    assert_window(page, "Mar 2 10:20:00", "Mar 2 11:39:00")


def test_phone_shows_the_chart_of_a_tapped_incident_and_zooms_it(server, page):
    alerts = [alert for number in range(20) for alert in build_incident(f"host-{number}", 80 - number)]
    server.publish_records(scores=generate_scores("host-19"), alerts=alerts)
    page.set_viewport_size(PHONE_VIEWPORT)
    open_view(page, server)
    page.locator("#rows a", has_text="host-19").tap()
    expect(page.locator(".plot")).to_be_in_viewport(ratio=1)
    page.locator(".u-over").tap()
    expect(page.locator(".readout time")).to_have_text("Mar 2 10:50:00")
    page.get_by_role("button", name="Zoom in").tap()
    expect(page.locator(".window")).to_contain_text("Mar 2 10:25")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


def test_long_names_show_the_label_that_differs_first(server, page):
    labels = {f"label_{number}": "a long value that all series share" for number in range(8)}
    names = [format_series_name("cpu", labels | {"pod": pod}) for pod in ("web-1", "web-2")]
    server.publish_records(scores=[build_score(name, START_MS, 1.0) for name in names])
    open_view(page, server)
    expect(page.locator("#rows .labels")).to_have_text([re.compile('^pod="web-1" '), re.compile('^pod="web-2" ')])


def test_resolved_incident_and_page_keep_their_level_and_last_as_long_as_the_fault(server, page):
    records = [build_page("api", **build_period(10)), build_page("api", "resolved", **build_period(10, 45))]
    records[0]["suspects"][0]["incident"] = "api 10"
    server.publish_records(alerts=build_incident("api", 10, 15), pages=records)
    open_view(page, server)
    expect(page.locator("#rows .status")).to_have_text("highresolvedMar 2 10:10:00 · lasted 5 min")
    page.click("#tab-incidents")
    expect(page.locator("#rows .status")).to_have_text("highrecoveredMar 2 10:10:00 · lasted 5 min")


def test_names_and_summaries_stay_text_and_nothing_else_is_loaded(server, page):
    requested_urls = []
    console_errors = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
    server.feed.worker_group.mutes = [Mute(MARKUP, START_MS, START_MS)]
    server.publish_records(
        scores=generate_scores(MARKUP, column=MARKUP),
        alerts=build_incident(MARKUP, 50, summary=MARKUP, components={MARKUP: 2}),
        pages=[build_page(MARKUP, **build_period(50))],
    )
    open_view(page, server)
    expect(page.locator("#detail h2")).to_contain_text(MARKUP)
    assert page.locator("main img, aside img").count() == 0
    page.click("figcaption a")
    page.click("#tab-series")
    page.reload()
    expect(page.locator("#detail h2")).to_have_text(MARKUP)
    wait_for_line(page.locator(".chart"))
    assert page.locator("main img, aside img").count() == 0
    assert all(url.startswith(server.url) for url in requested_urls)
    assert console_errors == []


def test_extreme_values_are_drawn(server, page):
    values_by_name = {"huge": [1.7e308, -1.7e308], "tiny": [1e-310, 0], "close": [1e15, 1e15 + 0.125], "zero": [0, 0]}
    for name, values in values_by_name.items():
        server.publish_records(
            scores=[build_score(name, to_time_ms(minute), values[minute % 2]) for minute in range(9)]
        )
        open_view(page, server, series=name)
        expect(page.locator("#detail h2")).to_have_text(name)
        wait_for_line(page.locator(".chart"))


def test_large_fleet_has_bounded_responses_and_is_searchable(server, page):
    names = [format_series_name("cpu", {"host": f"Web-{number:05}"}) for number in range(100_000)]
    template = build_score("", START_MS, 1.0)
    server.publish_records(
        scores=(template | {"series": name} for name in names), alerts=map(build_alert, names[-2000:])
    )
    assert len(page.request.get(f"{server.url}api/overview").body()) < 30_000
    open_view(page, server, list="series")
    expect(page.locator("#tabs span")).to_have_text(["0", "2,000", "100,000"])
    page.click("#more-rows")
    expect(page.locator("#rows a")).to_have_count(100)
    page.fill("#search", "web-0123 CPU")
    expect(page.locator("#rows a")).to_have_count(10)
    page.locator("#rows a").nth(4).click()
    expect(page.locator("#detail h2")).to_have_text(names[1234])
