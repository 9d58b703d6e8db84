"""No stored field is dropped, renamed or added without a new format version."""

import typing

import msgspec
import numpy as np
import pytest

from streamrcf.processing.manifest import MANIFEST_FORMAT
from streamrcf.processing.payloads import Payload
from streamrcf.processing.repartition_record import REPARTITION_FORMAT, RepartitionRecord
from streamrcf.state import keys
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.serialization import decode_msgpack
from streamrcf.state.store import MARKER_FORMAT, StateStore, apply_changelog_records, read_latest_marker
from streamrcf.time_units import DAY_MS
from tests.compatibility.fixtures import load_fixture
from tests.support.partitions import InMemoryChangelog, PartitionOwner

# The directory of the fixture that has today's format versions.
CURRENT_FORMAT = "format_2"


def read_stored_manifest(directory, fixture):
    database = RocksDBPartition(directory)
    apply_changelog_records(database, fixture["changelog"], len(fixture["changelog"]))
    return StateStore(database, read_latest_marker(database)).read_manifest()


def find_struct_types(annotation):
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        yield annotation
        for field in msgspec.structs.fields(annotation):
            yield from find_struct_types(field.type)
    for argument in typing.get_args(annotation):
        yield from find_struct_types(argument)


def assert_is_extended_by(old, new):
    """Check that `new` has all of `old`, and at most further keys, trailing elements and table columns."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_is_extended_by(value, new[key])
    elif isinstance(old, list):
        for old_item, new_item in zip(old, new[: len(old)], strict=True):
            assert_is_extended_by(old_item, new_item)
    elif isinstance(old, np.ndarray):
        np.testing.assert_array_equal(new[:, : old.shape[1]] if old.ndim == 2 else new, old, strict=True)
    else:
        assert new == old


def assert_migration_keeps_every_field(stored_format, stored):
    rewritten = stored_format.serialize(stored_format.deserialize(stored))
    assert_is_extended_by(decode_msgpack(stored[1:], typing.Any), decode_msgpack(rewritten[1:], typing.Any))  # noqa: TID251


@pytest.mark.parametrize("stored_format", [MARKER_FORMAT, MANIFEST_FORMAT, REPARTITION_FORMAT], ids=lambda f: f.name)
def test_every_stored_struct_forbids_unknown_fields(stored_format):
    struct_types = list(find_struct_types(stored_format.value_type))
    assert struct_types
    assert [type_ for type_ in struct_types if not type_.__struct_config__.forbid_unknown_fields] == []


def test_renamed_manifest_key_is_an_error(tmp_path):
    stored = read_stored_manifest(tmp_path, load_fixture("worker"))
    with pytest.raises(msgspec.ValidationError, match="unknown field `renamed`"):
        MANIFEST_FORMAT.deserialize(stored.replace(b"highest", b"renamed"))


def test_markers_of_92a0fc4_round_trip_byte_for_byte():
    changelog = load_fixture("worker")["changelog"]
    markers = [value for _, key, value in changelog if key.startswith(keys.COMMIT_MARKER_PREFIX) and value]
    assert markers
    assert [MARKER_FORMAT.serialize(MARKER_FORMAT.deserialize(marker)) for marker in markers] == markers


def test_manifest_of_92a0fc4_keeps_every_field(tmp_path):
    assert_migration_keeps_every_field(MANIFEST_FORMAT, read_stored_manifest(tmp_path, load_fixture("worker")))


def test_repartition_records_of_92a0fc4_keep_every_field():
    for value in load_fixture("worker")["repartition_topic"]:
        assert_migration_keeps_every_field(REPARTITION_FORMAT, value)


@pytest.mark.parametrize(("idle_days", "is_replaceable"), [(2, False), (3, True)])
def test_series_of_92a0fc4_are_replaceable_only_after_two_days(tmp_path, idle_days, is_replaceable):
    manifest = MANIFEST_FORMAT.deserialize(read_stored_manifest(tmp_path, load_fixture("worker")))
    registry = manifest.series_registry
    names = registry.find_replaceable_series(manifest.clock.now_ms + idle_days * DAY_MS)
    assert len(names) == len(registry) * is_replaceable


def test_current_manifest_round_trips_byte_for_byte(tmp_path):
    stored = read_stored_manifest(tmp_path, load_fixture("worker", CURRENT_FORMAT))
    assert MANIFEST_FORMAT.serialize(MANIFEST_FORMAT.deserialize(stored)) == stored


def test_current_repartition_records_round_trip_byte_for_byte():
    for value in load_fixture("worker", CURRENT_FORMAT)["repartition_topic"]:
        assert RepartitionRecord.deserialize(value).serialize() == [value]


def test_fields_added_in_format_2_are_not_at_their_defaults(tmp_path):
    fixture = load_fixture("worker", "format_2")
    manifest = MANIFEST_FORMAT.deserialize(read_stored_manifest(tmp_path, fixture))
    record = RepartitionRecord.deserialize(fixture["repartition_topic"][0])
    topic_state = manifest.input_topics["metrics"]
    disorder = topic_state.disorder
    assert manifest.series_registry.table.used_rows[:3, 5:].all()
    assert all(manifest.acknowledged_offset_by_source)
    assert manifest.rejection_allowances
    assert topic_state.last_release_ms
    assert disorder.window_start_ms
    assert all(msgspec.structs.astuple(disorder.current_window) + msgspec.structs.astuple(disorder.previous_window))
    assert manifest.derive.member_names
    assert manifest.derive.pending_count
    assert manifest.derive.history.any()
    assert any(RepartitionRecord.deserialize(value).member_points for value in fixture["repartition_topic"])
    assert record.rejection_allowances
    records = map(RepartitionRecord.deserialize, fixture["repartition_topic"])
    assert next(each.member_points for each in records if each.member_points).points.start_ms.all()
    assert record.source_statuses[0].acknowledged_offset


def test_fixture_has_every_payload_and_the_state_that_it_leaves(tmp_path):
    fixture = load_fixture("worker", "format_2")
    records = [RepartitionRecord.deserialize(value) for value in fixture["payload_records"]]
    assert [value for record in records for value in record.serialize()] == fixture["payload_records"]
    assert {type(record.payload) for record in records} == set(typing.get_args(Payload))
    manifest = MANIFEST_FORMAT.deserialize(read_stored_manifest(tmp_path, fixture))
    mutes = manifest.mutes
    assert all((mutes.active_mutes, mutes.ended_mutes, mutes.held_alerts, mutes.announced_incidents))
    assert all((manifest.truncation_count, manifest.score_interval_by_series, b"unused" in manifest.rules_json))
    assert all((*msgspec.structs.astuple(manifest.backfill), manifest.backfill.backfill_by_series["c"].end_time_ms))
    assert manifest.grouping_stage.reporters[0].received_rows
    assert manifest.grouping_stage.grouping.open_pages


def test_incidents_of_92a0fc4_count_as_announced(tmp_path):
    manifest = MANIFEST_FORMAT.deserialize(read_stored_manifest(tmp_path, load_fixture("worker")))
    assert manifest.mutes.untracked_before_ms == manifest.clock.find_latest_record().wall_time_ms


def test_format_2_continues_with_its_reorder_wait_and_rejection_allowance(tmp_path):
    fixture = load_fixture("worker", "format_2")
    owner = PartitionOwner(tmp_path, InMemoryChangelog(fixture["changelog"]), **fixture["settings"])
    # The first record is a duplicate of the last one before the checkpoint.
    output = owner.process(fixture["repartition_topic"])
    assert sorted(score["id"] for score in output.scores) == fixture["score_ids"]
    assert sorted(rejection["id"] for rejection in output.rejections) == fixture["rejection_ids"]
    assert len(output.rejections) == 2
