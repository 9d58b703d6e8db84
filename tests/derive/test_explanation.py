"""The members that an alert on a derived series names."""

import pytest

from streamrcf.config.settings import Settings
from streamrcf.derive.deriver import Deriver
from streamrcf.derive.explanation import explain_alert
from streamrcf.derive.plan import DerivePlan
from streamrcf.records import format_timestamp
from tests.support.member_streams import (
    FIRST_TIME_S,
    MemberSample,
    build_points,
    collect_values,
    generate_service,
    sort_samples,
)

ERRORS = 'sum by (service) (rate(requests_total{code="500"}[1m]))'
PLAN = DerivePlan(Settings(derive=[{"name": "errors", "expr": ERRORS}]))


def explain_change(samples, name):
    """Return the explained alert for the change of the series `name` from minute 19 to minute 21."""
    batch = Deriver(PLAN).process_points(build_points(sort_samples(samples)))
    values = collect_values([batch])[name]
    timestamp = format_timestamp((FIRST_TIME_S + 1260) * 1000)
    alert = {"series": name, "status": "firing", "timestamp": timestamp, "summary": "Changed"}
    return explain_alert(PLAN, alert | {"value": values[1260], "expected": values[1140]}, [batch])


def generate_gauges(changed_pods, change):
    return [
        MemberSample(
            f'load{{pod="{pod}"}}', time_s, 10 * (1 + index) + change * (pod in changed_pods and time_s > 1200)
        )
        for index, pod in enumerate("abcd")
        for time_s in range(5, 1500, 60)
    ]


@pytest.mark.parametrize("metric", ["requests:error_ratio", "latency_seconds:mean", "latency_seconds:p99", "errors"])
def test_alert_names_the_one_bad_pod(metric):
    alert = explain_change(generate_service(0, 25, bad_minutes=range(20, 25)), metric + '{service="shop"}')
    assert alert["members"] == ['{pod="shop-0-0"}']
    assert alert["summary"] == 'Changed; mostly from 1 of 3 members: {pod="shop-0-0"}'


@pytest.mark.parametrize(("name", "change"), [("load:mean", 8), ("load:mean", -8), ("load:max", 100)])
def test_alert_names_the_members_that_changed_and_not_the_highest(name, change):
    assert sorted(explain_change(generate_gauges("ab", change), name)["members"]) == ['{pod="a"}', '{pod="b"}']


def test_change_of_all_members_names_none():
    alert = explain_change(generate_gauges("abcd", 8), "load:mean")
    assert (alert["members"], alert["summary"]) == ([], "Changed; spread over its 4 members")
