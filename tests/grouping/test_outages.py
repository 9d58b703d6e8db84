"""Which outages page, and as how many pages, with the real detector."""

import re

import numpy as np
import pytest

from streamrcf.grouping.decisions import find_decision, format_decision
from streamrcf.grouping.state import GroupingState
from tests.grouping.fleets import (
    OUTAGE,
    SERVICES,
    Fleet,
    create_detector,
    create_service_fleet,
    format_minute,
    get_first_label,
    get_time_ms,
    list_first_records,
    select_firing,
)

SPIKING_SERIES = 'cpu{host="auth-0",service="auth"}'


@pytest.fixture
def fleet():
    return create_service_fleet()


def test_quiet_fleet_has_no_page(fleet):
    assert fleet.compute_pages() == []


def test_outage_of_one_service_fires_once_and_resolves_after_its_incidents(fleet):
    fleet.scale_values(5, OUTAGE, "latency", "checkout")
    fleet.scale_values(2, OUTAGE, "cpu", "checkout")
    records = fleet.compute_pages()
    (firing,) = select_firing(records)
    assert firing["timestamp"] == firing["started_at"] == format_minute(OUTAGE.start)
    assert firing["incident_count"] == 6
    assert (firing["suspects"][0]["metric"], get_first_label(firing, "service")) == ("latency", "checkout")
    assert {record["page"] for record in records} == {firing["page"]}
    assert len({record["id"] for record in records}) == len(records)
    last_alert = create_detector().process(fleet.build_points()).alerts[-1]
    assert records[-1]["status"] == last_alert["status"] == "resolved"
    assert last_alert["timestamp"] <= records[-1]["timestamp"] < format_minute(OUTAGE.stop + 30)


def test_cascade_is_one_page_that_is_updated_and_names_its_origin(fleet):
    fleet.add_series("http_requests:error_ratio", 0.001, service="storage")[OUTAGE] = 0.25
    fleet.add_series("http_duration:p99", 0.1, service="storage")[OUTAGE] *= 8
    for delay, service in enumerate(["inventory", "catalog", "checkout", "frontend"], start=1):
        fleet.add_series("http_requests:error_ratio", 0.001, service=service)[OUTAGE.start + delay : OUTAGE.stop] = 0.05
    records = fleet.compute_pages()
    assert len(select_firing(records)) == 1
    assert {get_first_label(record, "service") for record in records} == {"storage"}
    summary = [record for record in records if record["status"] == "updated"][-1]["summary"]
    pattern = r"storage: error ratio 25% \(usually 0\.\d+%\) and p99 [\d.]+x since 04:00; 4 other services affected"
    assert re.fullmatch(pattern, summary)


@pytest.mark.parametrize("second_metric", ["latency", "memory"])
@pytest.mark.parametrize("delay", [0, 2])
def test_unrelated_outages_at_once_are_two_pages(fleet, second_metric, delay):
    fleet.scale_values(6, OUTAGE, "latency", "auth")
    fleet.scale_values(5, slice(OUTAGE.start + delay, OUTAGE.stop), second_metric, "search")
    pages = list_first_records(fleet.compute_pages())
    services = [{suspect["labels"]["service"] for suspect in page["suspects"]} for page in pages]
    assert sorted(map(sorted, services)) == [["auth"], ["search"]]


def test_hosts_of_one_rack_are_one_page_whatever_their_symptoms():
    fleet = Fleet()
    metrics = ("cpu", "disk", "memory", "network")
    for host_index in range(20):
        for metric in metrics:
            fleet.add_series(metric, host=f"h{host_index}", rack=f"r{host_index // 4}")
    for host_index, metric in enumerate(metrics):
        fleet.scale_values(5, OUTAGE, metric, f'"h{host_index}"')
    (page,) = list_first_records(fleet.compute_pages())
    assert page["summary"].endswith("; 3 other hosts affected")


def test_group_by_names_the_entity():
    fleet = Fleet()
    for index in range(30):
        fleet.add_series(f"sales{index % 3}", shop=f"shop{index // 3}", till=f"t{index}")
    fleet.scale_values(5, OUTAGE, '"shop4"')
    (page,) = list_first_records(fleet.compute_pages(group_by=["shop"]))
    assert page["summary"].startswith("shop4: sales")


def test_evidence_below_the_alert_threshold_pages_when_it_is_broad(fleet):
    for index in range(20):
        fleet.add_series(f"queue{index}", service="storage")
    for name, values in fleet.values_by_name.items():
        if "storage" in name:
            values[OUTAGE.start] = 112
    assert not create_detector().process(fleet.build_points()).alerts
    firing, resolved = fleet.compute_pages()
    assert (firing["incident_count"], get_first_label(firing, "service")) == (0, "storage")
    assert resolved["status"] == "resolved"


def test_spike_of_one_series_among_many_is_held_back_with_a_reason(fleet):
    fleet.values_by_name[SPIKING_SERIES][OUTAGE.start] *= 5
    state = GroupingState()
    assert fleet.compute_pages(state=state) == []
    decision = find_decision(state.decisions, SPIKING_SERIES, get_time_ms(OUTAGE.start))
    assert decision.outcome == "held_back"
    assert 0 < decision.score < decision.threshold
    assert "pages.per_day" in format_decision(decision)
    assert find_decision(state.decisions, SPIKING_SERIES, get_time_ms(OUTAGE.start - 1)) is None


@pytest.mark.parametrize("series_count", [1, 5, 12])
def test_every_incident_of_a_small_fleet_pages(series_count):
    fleet = Fleet(600)
    for index in range(series_count):
        fleet.add_series(f"metric{index}")[200 + 30 * index] *= 3
    alerts = select_firing(create_detector().process(fleet.build_points()).alerts)
    pages = select_firing(fleet.compute_pages(per_day=0.01))
    assert len(alerts) == series_count
    assert [(page["suspects"][0]["incident"], page["timestamp"], page["severity"]) for page in pages] == [
        (alert["incident"], alert["timestamp"], alert["severity"]) for alert in alerts
    ]


def test_page_fires_again_only_if_its_level_rises():
    fleet = Fleet(400)
    values = fleet.add_series("queue_depth")
    values[300:400] *= 1.4
    values[330:400] *= 30
    values[370:400] *= 30
    pages = select_firing(fleet.compute_pages())
    assert len({page["page"] for page in pages}) == 1
    assert [page["level"] for page in pages] == ["medium", "high"]


def test_rule_makes_a_series_always_page(fleet):
    fleet.values_by_name[SPIKING_SERIES][OUTAGE.start] *= 5
    (page,) = list_first_records(fleet.compute_pages([{"match": SPIKING_SERIES, "page": "always"}]))
    assert (page["trigger"], page["suspects"][0]["series"]) == ("rule", SPIKING_SERIES)


@pytest.mark.parametrize(
    "rule",
    [
        {"page": "never"},
        {"direction": "up"},
        {"min_change": 1000},
        {"maintenance": [{"start": "03:00", "end": "08:00"}]},
    ],
)
def test_series_that_a_rule_excludes_is_no_evidence(fleet, rule):
    fleet.scale_values(0, OUTAGE, "requests")
    assert fleet.compute_pages([{"match": "requests", **rule}]) == []


@pytest.mark.parametrize(("metric", "level", "value"), [("orders", 100, 0), ("http:error_ratio", 0.001, 0.05)])
def test_grave_event_pages_whatever_the_budget(fleet, metric, level, value):
    fleet.add_series(metric, level, service="auth")[OUTAGE] = value
    state = GroupingState(peaks_by_hour=dict.fromkeys(range(6), 1e6))
    (page,) = select_firing(fleet.compute_pages(state=state, per_day=0.01))
    assert (page["trigger"], page["level"], page["suspects"][0]["metric"]) == ("grave", "high", metric)


@pytest.mark.parametrize(("name_part", "title"), [('"auth-1"', "auth-1"), ('service="auth"', "auth")])
def test_silent_host_or_service_is_one_page_until_it_reports_again(fleet, name_part, title):
    fleet.scale_values(np.nan, OUTAGE, name_part)
    firing, resolved = fleet.compute_pages()
    assert (firing["summary"], firing["level"]) == (f"{title}: silent since 03:59", "high")
    assert firing["suspects"][0]["value"] is None
    assert (resolved["status"], resolved["timestamp"]) == ("resolved", format_minute(OUTAGE.stop))


def test_one_silent_series_is_no_page(fleet):
    fleet.values_by_name[SPIKING_SERIES][OUTAGE] = np.nan
    assert fleet.compute_pages() == []


@pytest.mark.parametrize(
    "build_labels",
    [
        lambda service, suffix: {"service": service, "pod": f"{service}-{suffix}"},
        lambda service, suffix: {"namespace": "shop", "pod": f"{service}-7d9f8c-{suffix}"},
        lambda service, suffix: {"job": service, "instance": f"{service}.{suffix}:80"},
    ],
)
@pytest.mark.parametrize("is_replaced", [True, False])
def test_instances_that_stop_page_only_if_they_are_not_replaced(build_labels, is_replaced):
    fleet = Fleet()
    for metric in ("cpu", "memory", "threads"):
        for service in SERVICES:
            for suffix in ("b2xq1", "k9zt4", "m3wr7"):
                fleet.add_series(metric, **build_labels(service, suffix))
        for suffix in ("c5vn2", "p8hd6", "t1gl9") if is_replaced else ():
            fleet.add_series(metric, **build_labels("auth", suffix))[: OUTAGE.start] = np.nan
    for suffix in ("b2xq1", "k9zt4", "m3wr7"):
        fleet.scale_values(np.nan, slice(OUTAGE.start, None), "auth", suffix)
    assert len(select_firing(fleet.compute_pages())) == (0 if is_replaced else 1)


@pytest.mark.parametrize(("has_derived_series", "page_count"), [(False, 1), (True, 0)])
def test_members_alone_are_only_context_for_their_service(fleet, has_derived_series, page_count):
    for metric in ("threads", "handles", "heap", "sockets"):
        fleet.add_series(metric, service="auth", pod="auth-1")[OUTAGE.start] *= 5
    if has_derived_series:
        fleet.add_series("threads:max", service="auth")
    assert len(list_first_records(fleet.compute_pages())) == page_count
