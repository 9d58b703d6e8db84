"""Mutes hold back firing alerts, and never the resolution of an announced incident."""

import numpy as np
import pytest

from streamrcf.grouping.evidence import RowType
from streamrcf.processing.mutes import MAX_ACTIVE_MUTE_BYTES, Mute, MuteFilter, MuteState, select_mutes
from streamrcf.processing.payloads import MuteCommand, UnmuteCommand
from streamrcf.records import EventTime, build_alert_record
from streamrcf.time_units import HOUR_MS, WEEK_MS
from tests.support.partitions import Event, PartitionOwner, RepartitionLog, process_with_restarts

CPU_MUTE = Mute("cpu*", 0, HOUR_MS)


def build_alert(time_ms, reason=None, series_name="cpu", started_ms=1000):
    return build_alert_record(
        series_name,
        kind="spike",
        started_at=EventTime(started_ms),
        raised_at=EventTime(time_ms),
        severity=0.5,
        summary="",
        reason=reason,
    )


FIRING = build_alert(1000)
WORSENED = build_alert(2000)
RESOLVED = build_alert(3000, "recovered")


def create_filter(*mutes, **state_fields):
    return MuteFilter(MuteState(list(mutes), **state_fields))


def test_incident_within_a_mute_is_never_published():
    mute_filter = create_filter(CPU_MUTE)
    assert list(mute_filter.filter_alerts([FIRING, WORSENED, RESOLVED])) == []
    assert mute_filter.end_mutes([CPU_MUTE], HOUR_MS) == []


def test_other_series_are_not_muted():
    alert = build_alert(1000, series_name="memory")
    assert list(create_filter(CPU_MUTE).filter_alerts([alert])) == [alert]


def test_announced_incident_resolves_during_a_mute():
    mute_filter = create_filter()
    assert list(mute_filter.filter_alerts([FIRING])) == [FIRING]
    mute_filter.add_mute(CPU_MUTE)
    assert list(mute_filter.filter_alerts([WORSENED, RESOLVED])) == [RESOLVED]


def test_incident_from_before_an_upgrade_counts_as_announced():
    mute_filter = create_filter(CPU_MUTE, untracked_before_ms=1500)
    assert list(mute_filter.filter_alerts([WORSENED, RESOLVED])) == [RESOLVED]


def test_open_incident_is_published_when_its_last_mute_ends():
    wide_mute = Mute("*", 0, 2 * HOUR_MS)
    mute_filter = create_filter(CPU_MUTE, wide_mute)
    assert list(mute_filter.filter_alerts([FIRING])) == []
    assert mute_filter.end_mutes([CPU_MUTE], HOUR_MS) == []
    assert mute_filter.end_mutes([wide_mute], HOUR_MS) == [FIRING]
    assert list(mute_filter.filter_alerts([RESOLVED])) == [RESOLVED]


def test_renewed_mute_replaces_the_previous_one_and_releases_nothing():
    state = MuteState([CPU_MUTE])
    mute_filter = MuteFilter(state)
    list(mute_filter.filter_alerts([FIRING]))
    renewed_mute = Mute("cpu*", 5000, 3 * HOUR_MS)
    assert mute_filter.add_mute(renewed_mute) == []
    assert (state.active_mutes, state.ended_mutes) == ([renewed_mute], [Mute("cpu*", 0, 5000)])


def test_state_is_empty_after_incidents_resolve_and_mutes_age():
    state = MuteState()
    mute_filter = MuteFilter(state)
    list(mute_filter.filter_alerts([FIRING]))
    mute_filter.add_mute(CPU_MUTE)
    list(mute_filter.filter_alerts([WORSENED, RESOLVED]))
    mute_filter.end_mutes([CPU_MUTE], 2 * WEEK_MS)
    assert state == MuteState()


def test_mute_over_the_size_limit_is_ignored():
    state = MuteState()
    mute_filter = MuteFilter(state)
    for letter in "ab":
        mute_filter.add_mute(Mute(letter * (MAX_ACTIVE_MUTE_BYTES // 2), 0, HOUR_MS))
    assert len(state.active_mutes) == 1


@pytest.mark.parametrize(("glob", "expected"), [("cpu[0-3]", ["cpu[0-3]"]), ("d*", ["disk"]), ("cpu1", [])])
def test_unmute_selects_mutes_by_their_own_glob(glob, expected):
    mutes = [Mute(mute_glob, 0, 1) for mute_glob in ("cpu[0-3]", "disk")]
    assert [mute.glob for mute in select_mutes(mutes, glob)] == expected


def route_steps(log, step_count, offset=0):
    for noise in np.random.default_rng(len(log.values)).normal(100 + offset, 1, (step_count, 2)).tolist():
        log.route([Event("cpu", log.wall_time_s, noise[0]), Event("disk", log.wall_time_s, noise[1])], after_s=10)


def build_log_with_muted_outage(duration_s):
    log = RepartitionLog()
    route_steps(log, 400)
    now_ms = log.wall_time_s * 1000
    log.send_payload(MuteCommand(Mute("cpu", now_ms, now_ms + duration_s * 1000)))
    route_steps(log, 3, offset=50)
    return log


def get_firing_series(output):
    return {alert["series"] for alert in output.alerts if alert["status"] == "firing"}


def test_mute_holds_back_alerts_and_evidence_and_not_scores(tmp_path):
    output = PartitionOwner(tmp_path).process(build_log_with_muted_outage(3600).values)
    assert get_firing_series(output) == {"disk"}
    assert {score["series"] for score in output.scores if score["anomalous"]} == {"cpu", "disk"}
    rows = [row for report in output.reports if report.evidence for row in report.evidence.iter_rows()]
    assert {row.series for row in rows if row.value > 140} == {"disk"}


@pytest.mark.parametrize("is_unmuted", [False, True])
def test_end_of_a_mute_publishes_the_open_incident_alike_in_a_replay(tmp_path, is_unmuted):
    log = build_log_with_muted_outage(3600 if is_unmuted else 35)
    if is_unmuted:
        log.send_payload(UnmuteCommand("*"))
    route_steps(log, 1, offset=50)
    output = PartitionOwner(tmp_path / "once").process(log.values)
    assert get_firing_series(output) == {"cpu", "disk"}
    rows = [row for report in output.reports if report.evidence for row in report.evidence.iter_rows()]
    assert {row.row_type for row in rows if row.series == "cpu"} >= {RowType.FIRING, RowType.ANOMALY}
    assert process_with_restarts(tmp_path / "restarted", log.values, seed=1).index_by_id() == output.index_by_id()
