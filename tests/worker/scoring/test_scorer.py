"""The scorer with a fake consumer: replay, checkpoints, queues, and loss in the repartition topic or changelog."""

import asyncio

import pytest

from streamrcf.kafka.fetch_result import FetchResult

FREQUENT_CHECKPOINTS = {"checkpoint_every": "PT1S"}


def count_published_scores(app):
    return len(app.cluster.get_records(app.topic_names.scores))


def test_replay_after_a_crash_publishes_nothing_again(create_application):
    app = create_application()
    app.send_events(10)
    app.start_worker()
    assert app.start_worker().memory_budget.series_count == 1
    assert count_published_scores(app) == 10


def test_task_keeps_its_forests_over_a_rebalance(create_application):
    app = create_application(worker=FREQUENT_CHECKPOINTS)
    app.send_events(10)
    worker = app.start_worker()
    app.send_events(10, first_step=10)
    worker.assign_partitions().run_iterations()
    assert count_published_scores(app) == 20
    assert worker.memory_budget.load_count == 0


@pytest.mark.parametrize("settings", [{}, FREQUENT_CHECKPOINTS], ids=["below commit", "below checkpoint"])
@pytest.mark.parametrize("restart", ["none", "rebalance", "crash"])
@pytest.mark.parametrize("has_grown_back", [False, True])
def test_truncated_repartition_topic_suppresses_no_new_output(create_application, settings, restart, has_grown_back):
    app = create_application(worker=settings)
    app.send_events(10)
    worker = app.start_worker()
    truncation_offset = app.repartition_log.end_offset
    app.send_events(10, first_step=10)
    worker.run_iterations()
    lost_count = app.repartition_log.end_offset - truncation_offset
    app.repartition_log.elect_leader(truncate_at=truncation_offset)
    app.send_events(10, first_step=20)
    if has_grown_back:
        router = app.start_worker("router", is_assigned=lambda partition: partition == app.input_log.partition)
        router.run_iterations(30)
        assert app.repartition_log.end_offset > truncation_offset + lost_count
    if restart != "none":
        worker = (app.create_worker() if restart == "crash" else worker).assign_partitions()
    worker.run_iterations()
    assert app.get_losses() == [("lost_to_truncation", app.topic_names.repartition, truncation_offset, lost_count)]
    assert len(app.read_output("scores")) == 30


def test_truncation_is_reported_once_across_a_crash(create_application):
    app = create_application()
    app.send_events(10)
    worker = app.start_worker()
    app.repartition_log.elect_leader(truncate_at=0)
    worker.run_iterations()
    app.send_events(10, first_step=10)
    app.start_worker()
    assert len(app.cluster.get_records(app.topic_names.rejected)) == 1
    assert count_published_scores(app) == 20


def test_retention_of_the_repartition_topic_is_reported(create_application):
    app = create_application()
    app.send_events(10)
    app.start_worker()
    app.repartition_log.delete_records()
    lost_count = app.repartition_log.end_offset
    app.send_events(5, first_step=10)
    app.start_worker()
    assert app.get_losses() == [("lost_to_retention", app.topic_names.repartition, 0, lost_count)]
    assert len(app.read_output("scores")) == 15


def test_unreadable_repartition_record_is_reported(create_application):
    app = create_application()
    app.repartition_log.append_record(b"")
    app.repartition_log.make_unreadable(0)
    app.send_events(5)
    app.start_worker()
    assert app.get_losses() == [("invalid_batch", app.topic_names.repartition, 0, 1)]
    assert len(app.read_output("scores")) == 5


@pytest.mark.parametrize("has_crashed", [False, True])
def test_state_is_rebuilt_after_the_changelog_is_truncated(create_application, has_crashed):
    app = create_application(worker=FREQUENT_CHECKPOINTS)
    app.send_events(10, series_count=2)
    worker = app.start_worker()
    app.changelog_log.elect_leader(truncate_at=0)
    app.send_events(10, first_step=10)
    (app.create_worker().assign_partitions() if has_crashed else worker).run_iterations()
    app.send_events(1, first_step=5, series_count=2)
    # Only a state with the history of both series knows that these points are late.
    app.start_worker("empty data directory")
    assert [entry["cause"] for entry in app.read_output("rejected")] == ["late", "late"]
    assert count_published_scores(app) == 30


def test_local_copy_is_rebuilt_if_the_changelog_was_truncated_and_has_grown_back(create_application):
    app = create_application(worker=FREQUENT_CHECKPOINTS)
    app.send_events(10)
    worker = app.start_worker()
    stale_keys = {record.key for record in app.changelog_log.records}
    app.changelog_log.elect_leader(truncate_at=0)
    for index in range(50):
        app.changelog_log.append_record(b"", key=b"x%d" % index)
    changelog = app.changelog_log.partition
    worker = app.start_worker(is_assigned=lambda partition: partition == changelog)
    database = worker.topology.changelog_reader.get_database(changelog)
    assert len(database.scan_prefix(b"x")) == 50
    assert all(database.get(key) is None for key in stale_keys)


def test_queues_of_all_tasks_share_one_byte_limit(create_application, monkeypatch):
    monkeypatch.setattr("streamrcf.worker.scoring.scorer._MAX_TOTAL_QUEUE_BYTES", 4000)
    # Every task but the first exceeds the time slice, and keeps its queue.
    monkeypatch.setattr("streamrcf.worker.scoring.scorer._TIME_SLICE_S", -1)
    app = create_application(worker={"partitions": 4})
    scorer = app.start_worker().topology.scorer
    poll_result = {}
    for partition in scorer.get_max_poll_records():
        log = app.cluster.logs[partition]
        log.append_record(b"\x00" * 2000)
        poll_result[partition] = FetchResult(log.records[-1:], log.end_offset, log.end_offset, 0, False)
    asyncio.run(scorer.score_records(poll_result))
    assert list(scorer.get_max_poll_records().values()) == [0] * 4
