import tracemalloc

import pytest

from streamrcf.detect.output.scores import Scores
from streamrcf.processing.memory_budget import OVERHEAD_BYTES
from streamrcf.processing.series_cache import MAX_SLICE_LENGTH
from tests.support.partitions import (
    BACKLOG_TIME_S,
    SMALL_DETECTOR,
    Event,
    PartitionOwner,
    RepartitionLog,
    generate_unkeyed_records,
)

COUNT_PER_SECOND = {**SMALL_DETECTOR, "aggregate": "count", "interval": 1}
# The interval of an event, and the most empty intervals that are scored after it.
SCORES_PER_GAP = 1441


def route_hourly_events(log, first_hour, event_count):
    return log.route([Event("a", BACKLOG_TIME_S + 3600 * hour) for hour in range(first_hour, first_hour + event_count)])


def count_scores(owner, values):
    return [len(output) for output in owner.iter_outputs(values) if isinstance(output, Scores)]


def exceed_memory_budget(log, owner):
    """Process four batches of 150 series with a budget for fewer, and return the loads of the last batch."""
    for first_step in range(0, 400, 100):
        previous_load_count = owner.memory_budget.load_count
        steps = range(first_step, first_step + 100)
        events = [Event(f"s{index}", BACKLOG_TIME_S + step, step % 7) for step in steps for index in range(150)]
        count_scores(owner, log.route(events))
    return owner.memory_budget.load_count - previous_load_count


def test_stable_set_of_series_stays_loaded_over_budget(tmp_path):
    owner = PartitionOwner(tmp_path, budget_bytes=0)
    last_load_count = exceed_memory_budget(RepartitionLog(), owner)
    budget = owner.memory_budget
    assert budget.utilization <= 1
    assert 0 < budget.loaded_series_count < 150
    assert last_load_count <= 150 - budget.loaded_series_count + 5
    assert budget.required_bytes > OVERHEAD_BYTES + budget.model_bytes


def test_checkpoint_evicts_idle_series_from_full_budget(tmp_path):
    log = RepartitionLog()
    owner = PartitionOwner(tmp_path, budget_bytes=0)
    exceed_memory_budget(log, owner)
    owner.process(log.send_heartbeats(100, after_s=10))
    owner.write_checkpoint()
    assert owner.memory_budget.loaded_series_count == 0


def test_close_returns_share_of_budget(tmp_path):
    owner = PartitionOwner(tmp_path)
    owner.process(generate_unkeyed_records(0, 3))
    assert owner.memory_budget.model_bytes
    owner.processor.close()
    assert owner.memory_budget.model_bytes == owner.memory_budget.series_count == 0


def test_filled_gaps_are_scored_in_bounded_slices(tmp_path):
    owner = PartitionOwner(tmp_path, detector=COUNT_PER_SECOND)
    score_counts = count_scores(owner, route_hourly_events(RepartitionLog(), 0, 51))
    assert sum(score_counts) == owner.processor.uncheckpointed_count == 50 * SCORES_PER_GAP
    assert max(score_counts) <= MAX_SLICE_LENGTH


def test_memory_does_not_grow_with_filled_gaps(tmp_path):
    log = RepartitionLog()
    owner = PartitionOwner(tmp_path, detector=COUNT_PER_SECOND)
    count_scores(owner, route_hourly_events(log, 0, 20))

    values = route_hourly_events(log, 20, 300)
    tracemalloc.start()
    try:
        count_scores(owner, values)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # All 432,300 scores would take over 40 MB, and their history over 3 MB.
    assert peak_bytes < 15_000_000
    assert owner.processor.staged_bytes + owner.memory_budget.model_bytes < 500_000
    owner.write_checkpoint()
    assert sum(len(value or b"") for _, _, value in owner.changelog.records) < 500_000


def test_restore_after_filled_gaps_is_exact(tmp_path):
    log = RepartitionLog()
    owner = PartitionOwner(tmp_path / "first", detector=COUNT_PER_SECOND)
    for first_hour, event_count in (0, 2), (2, 60):
        count_scores(owner, route_hourly_events(log, first_hour, event_count))
        owner.write_checkpoint()
    restored = PartitionOwner(tmp_path / "second", owner.changelog, detector=COUNT_PER_SECOND)
    values = route_hourly_events(log, 62, 1)
    assert restored.process(values) == owner.process(values)


@pytest.mark.parametrize("detector", [{"trees": 10}, {"shingle": 4}], ids=str)
def test_series_relearn_from_history_after_change_of_model_settings(tmp_path, caplog, detector):
    values = generate_unkeyed_records(0, 100)
    owner = PartitionOwner(tmp_path / "original")
    owner.process(values[:80])
    owner.write_checkpoint()
    caplog.set_level("INFO")
    changed = PartitionOwner(tmp_path / "changed", owner.changelog, detector=detector)
    assert not any(score["warming_up"] for score in changed.process(values[80:90]).scores)
    assert "relearn" in caplog.text
    changed.write_checkpoint()
    restored = PartitionOwner(tmp_path / "restored", owner.changelog, detector=detector)
    assert restored.process(values[90:]).index_by_id() == changed.process(values[90:]).index_by_id()
