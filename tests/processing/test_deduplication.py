from streamrcf.processing.sourced_points import POSITION_BITS, Source
from tests.support.partitions import BACKLOG_TIME_S, Event, PartitionOwner, RepartitionLog


def test_resent_records_are_dropped_under_any_batching(tmp_path):
    log = RepartitionLog()
    records = [Event("a", BACKLOG_TIME_S + step) if step % 7 else b"junk" for step in range(60)]
    log.route(records[:40])
    log.next_offsets = [25]
    log.route(records[25:33])
    log.route(records[33:])
    output = PartitionOwner(tmp_path).process(log.values)
    assert len(output.scores) == 51
    assert [rejection["offset"] for rejection in output.rejections] == list(range(0, 60, 7))


def test_offsets_may_start_high_and_have_gaps(tmp_path):
    log = RepartitionLog()
    for offset in (0, 1, 5, 9):
        log.next_offsets = [2_000_000_000 + offset]
        log.route([Event("a", BACKLOG_TIME_S + offset) if offset < 9 else b"junk"])
    output = PartitionOwner(tmp_path).process(log.values)
    assert len(output.scores) == 3
    assert output.rejections[0]["offset"] == 2_000_000_009


def test_source_progress_is_restored_and_includes_heartbeats(tmp_path):
    log = RepartitionLog(2)
    log.route([[Event("a", BACKLOG_TIME_S), Event("b", BACKLOG_TIME_S)]] * 3)
    # The points of these offsets went to other partitions.
    log.next_offsets = [40, 7]
    log.send_heartbeats(1)
    log.next_offsets = [20, 0]
    log.send_heartbeats(1)
    owner = PartitionOwner(tmp_path / "first")
    owner.process(log.values)
    owner.write_checkpoint()
    restored = PartitionOwner(tmp_path / "second", owner.changelog).processor
    assert restored.get_source_progress() == [
        (Source("metrics", "g", 0), 2 << POSITION_BITS | 1, 40),
        (Source("metrics", "g", 1), -1, 7),
    ]
    assert list(restored.input_topics) == ["metrics"]


def test_backward_seek_is_checkpointed_and_scores_only_new_points(tmp_path):
    log = RepartitionLog()
    for step in range(10):
        log.route([Event("a", BACKLOG_TIME_S + step)])
    owner = PartitionOwner(tmp_path / "first")
    owner.process(log.values[:6])
    owner.write_checkpoint()
    owner.processor.seek(2)
    assert owner.processor.uncheckpointed_count
    owner.write_checkpoint()
    restored = PartitionOwner(tmp_path / "second", owner.changelog)
    assert restored.processor.next_offset == restored.processor.checkpoint_offset == 2
    assert len(restored.process(log.values[2:]).scores) == 4
