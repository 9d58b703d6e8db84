"""Where the router starts to read an input partition."""

import pytest
from aiokafka import OffsetAndMetadata

from tests.support.fake_application import INPUT_TOPIC

LATEST = {"start": "latest"}


@pytest.fixture
def stopped_app(create_application):
    """An app with `start = "latest"` that has skipped 20 records, scored 5, and stopped."""
    app = create_application(worker=LATEST)
    app.send_events(20)
    app.create_worker().run_and_stop()
    app.send_events(5, first_step=20)
    app.create_worker().run_and_stop()
    return app


def test_latest_skips_the_existing_records(stopped_app):
    assert len(stopped_app.read_output("scores")) == 5


def test_latest_works_with_1000_topics(create_application):
    topics = [f"topic-{index}" for index in range(1000)]
    app = create_application(input_topics=topics, worker=LATEST)
    app.send_events(3, topic=topics[-1])
    worker = app.create_worker().assign_partitions().run_iterations(1)
    app.send_events(2, first_step=3, topic=topics[-1])
    worker.run_iterations(1)
    assert len(app.read_output("scores")) == 2
    assert {partition.topic for partition in app.cluster.commits} >= set(topics)


def test_added_partition_is_read_from_its_beginning(stopped_app):
    stopped_app.cluster.add_partitions(INPUT_TOPIC, 2)
    stopped_app.send_events(4, first_step=25, partition=1)
    stopped_app.start_worker()
    assert len(stopped_app.read_output("scores")) == 9


@pytest.mark.parametrize("is_running", [True, False])
def test_recreated_topic_is_read_from_its_beginning(stopped_app, is_running):
    worker = stopped_app.start_worker() if is_running else None
    stopped_app.cluster.create_topic(INPUT_TOPIC)
    stopped_app.send_events(40, first_step=25)
    (worker or stopped_app.create_worker().assign_partitions()).run_iterations()
    assert len(stopped_app.read_output("scores")) == 45


def test_latest_applies_to_a_partition_that_a_second_worker_opens_later(create_application):
    app = create_application(input_partitions=2, worker=LATEST)
    app.send_events(20, partition=1)
    app.start_worker(is_assigned=lambda partition: partition.partition == 0)
    app.start_worker()
    assert app.read_output("scores") == []


def test_deleted_offsets_resume_from_the_stored_state(stopped_app):
    stopped_app.cluster.commits.clear()
    stopped_app.send_events(7, first_step=25)
    stopped_app.start_worker()
    assert len(stopped_app.read_output("scores")) == 12
    assert stopped_app.get_losses() == []


def test_deleted_offsets_and_retention_report_the_gap(stopped_app):
    stopped_app.cluster.commits.clear()
    stopped_app.send_events(90, first_step=25)
    stopped_app.input_log.delete_records()
    stopped_app.send_events(3, first_step=115)
    stopped_app.start_worker()
    assert stopped_app.get_losses() == [("lost_to_retention", INPUT_TOPIC, 25, 90)]
    assert len(stopped_app.read_output("scores")) == 8


def test_deleted_offsets_are_no_gap_if_the_points_went_to_another_workers_partition(create_application):
    app = create_application(worker={"partitions": 2})
    app.send_events(10)
    app.create_worker().run_and_stop()
    app.input_log.delete_records()
    for index in range(2):
        app.cluster.commits.clear()
        app.start_worker(is_assigned=lambda key, index=index: key.topic == INPUT_TOPIC or key.partition == index)
        assert app.cluster.commits[app.input_log.partition].offset == 10
    app.start_worker()
    assert app.get_losses() == []


def test_offsets_set_back_by_a_tool_score_nothing_twice(stopped_app):
    stopped_app.cluster.commits[stopped_app.input_log.partition] = OffsetAndMetadata(20, "")
    stopped_app.start_worker()
    assert len(stopped_app.cluster.get_records(stopped_app.topic_names.scores)) == 5
    assert stopped_app.get_losses() == []


def test_worker_without_a_task_skips_no_record_when_offsets_are_deleted(stopped_app):
    stopped_app.cluster.commits.clear()
    stopped_app.send_events(7, first_step=25)
    stopped_app.start_worker("router", is_assigned=lambda partition: partition.topic == INPUT_TOPIC)
    stopped_app.start_worker(is_assigned=lambda partition: partition.topic != INPUT_TOPIC)
    assert len(stopped_app.read_output("scores")) == 12
