import base64
from collections import Counter

import pytest

from streamrcf.processing.manifest import MANIFEST_FORMAT
from streamrcf.processing.rejections import MAX_KEPT_BYTES, MAX_TEXT_BYTES, build_record_fields
from streamrcf.state.store import StateStore, read_latest_marker
from tests.support.partitions import (
    BACKLOG_TIME_S,
    SMALL_DETECTOR,
    Event,
    PartitionOwner,
    RepartitionLog,
    process_with_restarts,
)

SERIES_COUNT = 300
FULL_REGISTRY_SETTINGS = {"detector": SMALL_DETECTOR, "worker": {"max_series": SERIES_COUNT}}


def route_records_with_many_rejections(is_keyed):
    """Return a log with four input records of 600 points each that are `late` or `too_many_series`."""
    log = RepartitionLog(2, is_keyed)
    for step in range(2):
        log.route([[Event(f"s{index}", BACKLOG_TIME_S + step) for index in range(SERIES_COUNT)]])
    log.send_heartbeats(2)
    for _ in range(4):
        # The descending order differs from the one in which the detector visits the series of a longer batch.
        events = [
            Event(name, BACKLOG_TIME_S - 3600)
            for index in reversed(range(SERIES_COUNT))
            for name in (f"s{index}", f"new{index}")
        ]
        log.route([events], after_s=0.3, rejection_allowance=100)
        log.send_heartbeats(1, after_s=0.3)
    log.send_heartbeats(2)
    return log


def test_text_is_limited_in_bytes():
    assert build_record_fields("é".encode() * MAX_TEXT_BYTES)["text"] == "é" * (MAX_TEXT_BYTES // 2)


def test_bytes_field_holds_prefix_of_value():
    fields = build_record_fields(b"\xff" * (MAX_KEPT_BYTES + 1))
    assert base64.b64decode(fields["bytes"]) == b"\xff" * MAX_KEPT_BYTES
    assert fields["size"] == MAX_KEPT_BYTES + 1


def test_late_point_is_rejected_with_its_offset_and_value(tmp_path):
    log = RepartitionLog()
    for time_s in (60, 120, 180, 90, 180, 240):
        log.route([Event("a", BACKLOG_TIME_S + time_s, time_s)])
    output = PartitionOwner(tmp_path).process(log.values)
    (rejection,) = output.rejections
    assert (rejection["cause"], rejection["offset"], rejection["value"]) == ("late", 3, 90)
    assert len(output.scores) == 5


@pytest.mark.parametrize("is_keyed", [True, False])
def test_rejections_of_one_record_stop_at_its_allowance(tmp_path, is_keyed):
    log = route_records_with_many_rejections(is_keyed)
    output = PartitionOwner(tmp_path, **FULL_REGISTRY_SETTINGS).process(log.values)
    assert Counter(rejection["offset"] for rejection in output.rejections) == dict.fromkeys(range(2, 6), 100)
    assert output.omitted_rejection_count == 4 * 500


@pytest.mark.parametrize("is_keyed", [True, False])
@pytest.mark.parametrize("max_series", [SERIES_COUNT, 2 * SERIES_COUNT - 40, 2 * SERIES_COUNT])
def test_limited_rejections_are_independent_of_batches_and_restarts(tmp_path, is_keyed, max_series):
    values = route_records_with_many_rejections(is_keyed).values
    settings = {"detector": SMALL_DETECTOR, "worker": {"max_series": max_series}}
    expected = PartitionOwner(tmp_path / "reference", **settings).process(values)
    output = process_with_restarts(tmp_path / "restarted", values, max_series, **settings)
    assert len(output.rejections) == len(expected.rejections) == 400
    assert output.index_by_id() == expected.index_by_id()
    assert output.omitted_rejection_count == expected.omitted_rejection_count


def test_allowance_covers_all_parts_of_split_record(tmp_path):
    log = RepartitionLog()
    log.route([[Event(f"{'n' * 1900}{index}", BACKLOG_TIME_S) for index in range(1000)]], rejection_allowance=7)
    assert len(log.values) > 1
    output = process_with_restarts(tmp_path, log.values, 2, worker={"max_series": 1})
    assert [rejection["position"] for rejection in output.rejections] == list(range(1, 8))


def test_checkpoint_drops_allowances_of_finished_records(tmp_path):
    owner = PartitionOwner(tmp_path, **FULL_REGISTRY_SETTINGS)
    owner.process(route_records_with_many_rejections(is_keyed=True).values)
    owner.write_checkpoint()
    stored_manifest = StateStore(owner.database, read_latest_marker(owner.database)).read_manifest()
    assert MANIFEST_FORMAT.deserialize(stored_manifest).rejection_allowances == {(0, 5): 0}
