import time

import orjson
import pytest

from streamrcf.notify.incident_tracker import BACKLOG_IDLE_S, INCIDENT_EXPIRY_S, MAX_DEFERRAL_S
from tests.support import receivers
from tests.support.output_records import build_alert
from tests.support.page_records import build_page
from tests.support.receivers import add_records

HOUR_S = 3600


def create_tracker(first_start_age_s=HOUR_S, **options):
    return receivers.create_tracker(0.4, time.time() - first_start_age_s, **options)


def take_pending(tracker):
    pending = [(item.event.series, item.event.status) for item in tracker.get_pending_notifications()]
    tracker.mark_delivered()
    return pending


def test_incident_is_delivered_from_min_severity_until_resolved():
    tracker = create_tracker()
    add_records(tracker, build_alert("mild", severity=0.3), build_alert("grows", severity=0.3))
    assert take_pending(tracker) == []
    add_records(
        tracker,
        build_alert("grows", severity=0.4),
        build_alert("mild", "resolved"),
        build_alert("grows", "resolved", 0.0),
    )
    assert take_pending(tracker) == [("grows", "firing"), ("grows", "resolved")]
    assert tracker.get_delivered_states() == []


def test_historical_alert_is_skipped():
    tracker = create_tracker()
    add_records(tracker, build_alert(historical=True))
    tracker.release_deferred_incidents(time.time() + MAX_DEFERRAL_S)
    assert take_pending(tracker) == []


def test_old_incident_that_resolves_in_the_backlog_is_skipped():
    tracker = create_tracker()
    add_records(tracker, build_alert(age=5 * HOUR_S))
    tracker.release_deferred_incidents(time.time())
    add_records(tracker, build_alert(status="resolved", age=4 * HOUR_S))
    tracker.release_deferred_incidents(time.time() + MAX_DEFERRAL_S)
    assert take_pending(tracker) == []


@pytest.mark.parametrize("age_s", [4 * HOUR_S, 24 * HOUR_S, 31 * 24 * HOUR_S])
def test_old_incident_that_stays_open_is_delivered_after_the_backlog(age_s):
    tracker = create_tracker()
    add_records(tracker, build_alert(age=age_s))
    assert take_pending(tracker) == []
    tracker.release_deferred_incidents(time.time() + BACKLOG_IDLE_S)
    assert take_pending(tracker) == [("api.latency", "firing")]
    add_records(tracker, build_alert(status="resolved", age=age_s))
    assert take_pending(tracker) == [("api.latency", "resolved")]


@pytest.mark.parametrize("resolution_age_s", [0, 4 * HOUR_S])
def test_deferred_incident_is_delivered_if_its_later_resolution_is_read_with_it(resolution_age_s):
    tracker = create_tracker()
    add_records(tracker, build_alert(age=5 * HOUR_S), published_age_s=2 * BACKLOG_IDLE_S)
    add_records(tracker, build_alert(status="resolved", age=resolution_age_s))
    assert take_pending(tracker) == [("api.latency", "firing"), ("api.latency", "resolved")]


def test_deferral_is_bounded_while_old_alerts_continue():
    tracker = create_tracker()
    add_records(tracker, build_alert("first", age=5 * HOUR_S), published_age_s=MAX_DEFERRAL_S)
    add_records(tracker, build_alert("second", age=5 * HOUR_S))
    tracker.release_deferred_incidents(time.time())
    assert take_pending(tracker) == [("first", "firing")]


def test_recent_escalation_releases_a_deferred_incident():
    tracker = create_tracker()
    add_records(tracker, build_alert(severity=0.5, age=5 * HOUR_S), build_alert(severity=0.9))
    assert [item.event.severity for item in tracker.get_pending_notifications()] == [0.5, 0.9]


def test_commit_limit_is_the_first_deferred_offset():
    tracker = create_tracker()
    add_records(tracker, build_alert("live"), build_alert("a", age=5 * HOUR_S), build_alert("b", age=5 * HOUR_S))
    assert tracker.get_first_deferred_offsets() == {0: 1}
    tracker.release_deferred_incidents(time.time() + BACKLOG_IDLE_S)
    assert tracker.get_first_deferred_offsets() == {}


def test_first_start_delivers_only_recent_open_incidents():
    tracker = create_tracker(0)
    add_records(tracker, build_alert("stale", age=5 * HOUR_S), published_age_s=5 * HOUR_S)
    recent_alerts = [build_alert("over", age=60), build_alert("over", "resolved", age=60), build_alert("open", age=60)]
    add_records(tracker, *recent_alerts, published_age_s=60)
    tracker.release_deferred_incidents(time.time() + MAX_DEFERRAL_S)
    assert take_pending(tracker) == [("open", "firing")]


def test_alert_does_not_age_while_the_receiver_is_down():
    tracker = create_tracker(48 * HOUR_S)
    add_records(tracker, build_alert(age=24 * HOUR_S), published_age_s=24 * HOUR_S)
    assert take_pending(tracker) == [("api.latency", "firing")]


def test_rereading_restores_open_incidents_without_notifications():
    tracker = create_tracker()
    add_records(tracker, build_alert("a"), build_alert("b"), build_alert("b", "resolved"), is_delivered=True)
    assert take_pending(tracker) == []
    add_records(tracker, build_alert("a", "resolved"), build_alert("c"))
    assert [state.latest.series for state in tracker.get_delivered_states()] == ["a"]
    assert take_pending(tracker) == [("a", "resolved"), ("c", "firing")]
    assert [state.latest.series for state in tracker.get_delivered_states()] == ["c"]


def test_unresolved_incident_expires():
    tracker = create_tracker()
    add_records(tracker, build_alert(), is_delivered=True)
    tracker.expire_incidents(time.time() + INCIDENT_EXPIRY_S - 60)
    assert len(tracker.get_delivered_states()) == 1
    tracker.expire_incidents(time.time() + INCIDENT_EXPIRY_S + 60)
    assert tracker.get_delivered_states() == []


@pytest.mark.parametrize("skipped_fields", [{"severity": 0.35}, {"historical": True}])
def test_update_of_a_skipped_page_is_delivered_as_firing(skipped_fields):
    tracker = create_tracker()
    update = build_page(status="updated")
    add_records(tracker, build_page(**skipped_fields), update)
    [notification] = tracker.get_pending_notifications()
    assert notification.event.is_firing
    assert orjson.loads(notification.json) == update | {"status": "firing"}


def test_undelivered_update_is_replaced_by_the_next():
    tracker = create_tracker()
    add_records(tracker, build_page(), *(build_page(status="updated", incident_count=count) for count in range(2, 9)))
    notifications = tracker.get_pending_notifications()
    assert [(item.event.status, item.event.incident_count) for item in notifications] == [("firing", 1), ("updated", 8)]
    assert tracker.pending_bytes == sum(len(item.json) for item in notifications)


def test_rereading_restores_the_firing_record_and_the_latest_update():
    tracker = create_tracker()
    add_records(tracker, build_page(suspects=["a"]), build_page(status="updated", suspects=["b"]), is_delivered=True)
    [state] = tracker.get_delivered_states()
    assert (state.fired.series, state.latest.series) == ("a", "b")


def test_unselected_topic_continues_open_incidents_and_opens_none():
    switch_time_s = time.time() - 30
    tracker = create_tracker(is_selected_at=lambda time_s: time_s < switch_time_s)
    add_records(tracker, build_alert("open"), published_age_s=60, is_delivered=True)
    add_records(tracker, build_alert("unread"), published_age_s=60)
    add_records(tracker, build_alert("new"), build_alert("open", "resolved"), build_alert("new", "resolved"))
    assert take_pending(tracker) == [("unread", "firing"), ("open", "resolved")]


def test_page_from_before_a_switch_is_delivered_only_if_no_alert_was():
    tracker = create_tracker(0, is_selected_at=lambda time_s: False)
    silent_host = build_page("host", severity=0.2) | {"severity": 0.8}
    add_records(tracker, build_page("alerted"), silent_host, published_age_s=60)
    assert take_pending(tracker) == [("host", "firing")]
