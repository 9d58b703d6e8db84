"""A worker on real Kafka reports the records that Kafka lost, and continues."""

import pytest

from tests.support.application import Application
from tests.support.events import encode_keyed, generate_events
from tests.support.kafka_cluster import KafkaCluster


@pytest.fixture(scope="module")
def private_cluster():
    with KafkaCluster() as cluster:
        yield cluster


def send_events(app, step_count, first_step=0):
    app.send_records(encode_keyed(generate_events(1, step_count, first_step)))


def wait_for_loss(app, score_count):
    """Wait for `score_count` scores and one rejection, and return the rejection's cause, topic and first offset."""
    worker = app.workers[-1]
    worker.wait_until(lambda: len(app.read_output("scores")) == score_count and app.read_output("rejected"))
    (loss,) = app.read_output("rejected").values()
    assert worker.get_metric("lost_records_total", topic=loss["topic"]) == loss["records"]
    assert "DATA LOST" in worker.log
    return loss["cause"], loss["topic"], loss["offset"]


@pytest.mark.parametrize("is_group_deleted", [False, True])
def test_retention_of_unread_input_is_reported(kafka, tmp_path, is_group_deleted):
    with Application(kafka, tmp_path, 1, worker={"partitions": 1}) as app:
        send_events(app, 10)
        app.start_worker()
        app.wait_until_processed()
        app.stop_workers()
        if is_group_deleted:
            kafka.delete_group(app.app_id)
        send_events(app, 7, first_step=10)
        kafka.delete_records(app.input_topic)
        send_events(app, 5, first_step=17)
        worker = app.start_worker()
        assert wait_for_loss(app, score_count=15) == ("lost_to_retention", app.input_topic, 10)
        assert worker.get_metric("lost_records_total") == 7


def test_retention_of_the_repartition_topic_is_reported(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"partitions": 1, "checkpoint_every": "PT1H"}) as app:
        send_events(app, 10)
        worker = app.start_worker()
        app.wait_until_processed()
        app.wait_until_committed()
        worker.kill()
        kafka.delete_records(app.topic_names.repartition)
        send_events(app, 5, first_step=10)
        app.start_worker()
        assert wait_for_loss(app, score_count=15) == ("lost_to_retention", app.topic_names.repartition, 0)


def test_running_worker_continues_after_the_repartition_topic_is_truncated(private_cluster, tmp_path):
    with Application(private_cluster, tmp_path, 1, worker={"partitions": 1}) as app:
        send_events(app, 10)
        worker = app.start_worker()
        app.wait_until_processed()
        app.wait_until_committed()
        worker.wait_until(lambda: worker.get_metric("checkpoint_seconds_count"))
        end_offset = private_cluster.truncate_partition(app.topic_names.repartition, 0, 1)
        send_events(app, 10, first_step=10)
        assert wait_for_loss(app, score_count=20) == ("lost_to_truncation", app.topic_names.repartition, end_offset)


def test_truncated_input_that_has_grown_back_is_read_from_the_truncation(private_cluster, tmp_path):
    with Application(private_cluster, tmp_path, 1, worker={"partitions": 1}) as app:
        send_events(app, 10)
        send_events(app, 10, first_step=10)
        app.start_worker()
        app.wait_until_processed()
        app.stop_workers()
        end_offset = private_cluster.truncate_partition(app.input_topic, 0, 10)
        send_events(app, 30, first_step=20)
        app.start_worker()
        assert wait_for_loss(app, score_count=50) == ("lost_to_truncation", app.input_topic, end_offset)
