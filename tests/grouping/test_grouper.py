"""The grouper's budget, bounds, timing and stored state."""

import numpy as np
import orjson
import pytest

from streamrcf.detect.alerting.silence import build_silence_alert
from streamrcf.detect.detector import Detector
from streamrcf.errors import StreamrcfError
from streamrcf.grouping import buffer
from streamrcf.grouping.buffer import HOLD_MS, MAX_HOLD_MS
from streamrcf.grouping.evidence import Evidence, RowType
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.grouping.open_pages import MAX_SPREADING_COUNT
from streamrcf.grouping.state import GROUPING_STATE_VERSION, GroupingState
from streamrcf.state.serialization import decode_msgpack, encode_msgpack
from tests.grouping.fleets import (
    OUTAGE,
    START_MS,
    build_evidence,
    create_grouper,
    create_service_fleet,
    format_minute,
    get_time_ms,
    list_first_records,
    select_firing,
)

DAY_MINUTES = 1440
FLEET_NAMES = [f'metric{index}{{service="s{service}"}}' for service in range(5) for index in range(20)]


@pytest.fixture(scope="module")
def evidence():
    """Two outages, a silent host, and an incident that is held back."""
    fleet = create_service_fleet()
    fleet.scale_values(5, OUTAGE, "latency", "checkout")
    fleet.scale_values(3, slice(OUTAGE.start + 5, None), "memory", "search")
    fleet.scale_values(np.nan, slice(200, 220), '"auth-1"')
    fleet.scale_values(4, 180, "cpu", '"storage-2"')
    return fleet.extract_evidence()


def build_incidents(names, minute, deviation=10.0):
    row_types = (RowType.FIRING, RowType.ANOMALY)
    return Evidence.concatenate([build_evidence(names, row_type, minute, deviation) for row_type in row_types])


def restore_state(state):
    return decode_msgpack(encode_msgpack(state), GroupingState)


def test_live_stream_with_a_restore_at_each_step_equals_one_batch(evidence):
    expected_records = create_grouper().group_evidence(evidence)
    assert len(list_first_records(expected_records)) == 3
    generator = np.random.default_rng(0)
    arrival_times_ms = evidence.time_ms + generator.integers(3, size=len(evidence)) * 2000
    state = GroupingState()
    records = []
    for now_ms in np.unique(arrival_times_ms).tolist():
        state = restore_state(state)
        grouper = create_grouper(state=state)
        records += grouper.advance_time(now_ms - 1, now_ms)
        records += grouper.add_evidence(evidence.take(arrival_times_ms == now_ms), now_ms)
    assert records + create_grouper(state=state).flush() == expected_records


def test_backlog_in_any_order_equals_one_batch(evidence):
    grouper = create_grouper()
    shuffled_rows = np.random.default_rng(0).permutation(len(evidence))
    for now_ms, rows in enumerate(np.array_split(shuffled_rows, 7)):
        assert grouper.add_evidence(evidence.take(rows), now_ms) + grouper.advance_time(-HOLD_MS, now_ms) == []
    assert grouper.advance_time(HOLD_MS + 7, HOLD_MS + 7) == create_grouper().group_evidence(evidence)


def test_overflowing_backlog_stays_bounded_and_equals_one_batch(evidence, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_PENDING_ROWS", 400)
    state = GroupingState()
    grouper = create_grouper(state=state)
    records = []
    for rows in np.array_split(np.argsort(evidence.time_ms), 40):
        records += grouper.add_evidence(evidence.take(rows), 0)
        assert sum(len(entry.evidence) for entry in state.pending) <= 400
    assert records + grouper.flush() == create_grouper().group_evidence(evidence)


@pytest.mark.parametrize(("complete_time_ms", "now_ms"), [(HOLD_MS, HOLD_MS), (-1, MAX_HOLD_MS)])
def test_page_is_due_after_the_hold_with_no_further_evidence(complete_time_ms, now_ms):
    grouper = create_grouper()
    grouper.add_evidence(build_incidents(["queue"], 0), 0)
    assert grouper.advance_time(complete_time_ms - 1, now_ms - 1) == []
    assert [record["status"] for record in grouper.advance_time(complete_time_ms, now_ms)] == ["firing"]


@pytest.mark.parametrize("other_minute", [59, 5 * 365 * DAY_MINUTES, -5 * 365 * DAY_MINUTES])
def test_evidence_of_another_time_range_neither_hides_nor_resolves_a_page(other_minute):
    grouper = create_grouper()
    assert len(grouper.group_evidence(build_incidents(["first"], 0))) == 1
    for _ in range(10):
        assert grouper.group_evidence(build_evidence(["other"], RowType.CENSUS, other_minute)) == []
    (record,) = grouper.group_evidence(build_incidents(["second"], 1))
    assert (record["status"], record["suspects"][0]["series"]) == ("firing", "second")


@pytest.mark.parametrize(("name", "end_minute"), [("queue", 220), ('queue{pod="a"}', 110)])
def test_page_of_a_series_whose_resolution_is_lost_resolves(name, end_minute):
    batches = [build_incidents([name], 0)]
    for minute in range(10, 300, 10):
        batches.append(build_evidence([name], RowType.ANOMALY if minute < 100 else RowType.DEVIATION, minute, 0.7))
    _, resolved = create_grouper().group_evidence(Evidence.concatenate(batches))
    assert (resolved["status"], resolved["timestamp"]) == ("resolved", format_minute(end_minute))


def test_incident_that_was_held_back_pages_when_it_becomes_grave():
    names = ['http:error_ratio{service="s0"}']
    batches = [build_evidence(FLEET_NAMES, RowType.CENSUS, minute) for minute in (0, 60, 120)]
    batches += [build_incidents(names, 1, 1.0), build_evidence(names, RowType.ANOMALY, 100, 1.0)]
    batches += [build_evidence(names, RowType.ANOMALY, 130, 100.0), build_evidence(names, RowType.RESOLVED, 140)]
    firing, resolved = create_grouper().group_evidence(Evidence.concatenate(batches))
    assert (firing["trigger"], firing["timestamp"]) == ("grave", format_minute(130))
    assert resolved["timestamp"] == format_minute(140)


def test_incident_that_resolves_in_its_first_window_pages():
    evidence = Evidence.concatenate([build_incidents(["queue"], 0), build_evidence(["queue"], RowType.RESOLVED, 0)])
    assert [record["status"] for record in create_grouper().group_evidence(evidence)] == ["firing", "resolved"]


@pytest.mark.parametrize("skew_minutes", [20, 365 * DAY_MINUTES])
def test_series_with_another_clock_does_not_speed_up_time(skew_minutes):
    state = GroupingState()
    grouper = create_grouper(state=state)
    for minute in range(100):
        grouper.group_evidence(build_evidence(["queue"], RowType.CENSUS, minute))
        if minute % 10 == 0:
            grouper.group_evidence(build_evidence(["other"], RowType.CENSUS, minute + skew_minutes))
    assert state.clock.elapsed_ms <= get_time_ms(120) - START_MS


def test_summary_keeps_a_status_label():
    (record,) = create_grouper().group_evidence(build_incidents(['requests{code="500",service="auth"}'], 0))
    assert record["summary"].startswith('auth: requests{code="500"} 200')


def test_silent_input_topic_is_grave():
    alert = build_silence_alert('input{topic="metrics"}', START_MS, get_time_ms(1), 0.9, "No record")
    evidence = EvidenceExtractor(Detector().rule_set).extract_from_alerts([alert])
    (record,) = create_grouper().group_evidence(evidence)
    assert (record["trigger"], record["summary"]) == ("grave", 'input{topic="metrics"}: silent since 00:00')


@pytest.mark.parametrize("per_day", [1, 4])
def test_noisy_fleet_pages_at_about_the_budget(per_day):
    generator = np.random.default_rng(0)
    day_count = 20
    batches = []
    for hour in range(24 * day_count):
        service = generator.integers(5)
        names = FLEET_NAMES[20 * service : 20 * service + generator.integers(5, 21)]
        batches += [
            build_evidence(FLEET_NAMES, RowType.CENSUS, 60 * hour),
            build_evidence(names, RowType.DEVIATION, 60 * hour + 30, generator.uniform(1.5, 3.5)),
        ]
    records = create_grouper(per_day=per_day).group_evidence(Evidence.concatenate(batches))
    assert 0.5 * per_day < len(select_firing(records)) / day_count < 1.5 * per_day


@pytest.mark.parametrize(("series_count", "page_count"), [(20, 1), (20_000, 0)])
def test_same_evidence_is_rare_only_for_a_small_enough_fleet(series_count, page_count):
    names = [f'metric{index % 10}{{host="h{index // 10}"}}' for index in range(series_count)]
    evidence = Evidence.concatenate([build_evidence(names, RowType.CENSUS, 0), build_incidents(names[:4], 10)])
    assert len(create_grouper().group_evidence(evidence)) == page_count


@pytest.mark.parametrize(
    ("name_format", "incident_count"), [('cpu{{host="h{0}"}}', 30_000), ('metric{0}{{host="h{0}"}}', 3000)]
)
def test_storm_is_a_few_pages_of_bounded_size(name_format, incident_count):
    names = [name_format.format(index) for index in range(incident_count)]
    state = GroupingState()
    grouper = create_grouper([{"match": "metric*", "page": "always"}], state)
    records = []
    for minute in range(4):
        records += grouper.group_evidence(build_incidents(names[minute::4], minute))
    assert len(encode_msgpack(state)) < 5_000_000
    records += grouper.group_evidence(build_evidence(names, RowType.RESOLVED, 30))
    resolutions = [record for record in records if record["status"] == "resolved"]
    assert len(select_firing(records)) == len(resolutions) <= MAX_SPREADING_COUNT
    assert sum(record["incident_count"] for record in resolutions) == incident_count
    assert max(len(orjson.dumps(record)) for record in records) < 10_000


@pytest.mark.parametrize("deviation", [0.0, 1e-300, 1e307, -1e307])
def test_record_of_extreme_values_and_a_long_name_is_valid(deviation):
    name = "x" * 1000 + '{service="' + "y" * 1000 + '"}'
    (record,) = create_grouper().group_evidence(build_incidents([name], 0, deviation))
    assert len(record["summary"]) <= 500
    assert orjson.loads(orjson.dumps(record)) == record


def test_state_of_a_newer_version_is_refused():
    with pytest.raises(StreamrcfError, match="the grouping state has format version"):
        create_grouper(state=GroupingState(version=GROUPING_STATE_VERSION + 1))
