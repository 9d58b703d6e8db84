"""Where a worker on real Kafka starts to read."""

import time

from tests.support.application import Application
from tests.support.events import encode_keyed, generate_events


def test_latest_skips_existing_records(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"start": "latest"}) as app:
        kafka.produce(app.input_topic, encode_keyed(generate_events(1, 20)))
        app.start_worker().wait_until_ready()
        app.send_records(encode_keyed(generate_events(1, 5, first_step=20)))
        assert len(app.assert_output_matches_replay()["scores"]) == 5


def test_latest_reads_a_recreated_topic_from_its_beginning(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"start": "latest"}) as app:
        app.start_worker().wait_until_ready()
        app.send_records(encode_keyed(generate_events(1, 5)))
        app.wait_until_processed()
        kafka.delete_topic(app.input_topic)
        kafka.create_topic(app.input_topic)
        app.send_records(encode_keyed(generate_events(1, 40, first_step=5)))
        assert len(app.assert_output_matches_replay()["scores"]) == 45


def test_latest_reads_an_added_partition_from_its_beginning(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"start": "latest"}) as app:
        app.start_worker().wait_until_ready().stop()
        kafka.add_partitions(app.input_topic, 2)
        app.send_records([record | {"partition": 1} for record in encode_keyed(generate_events(1, 5))])
        app.start_worker()
        assert len(app.assert_output_matches_replay()["scores"]) == 5


def test_start_time_skips_older_records(kafka, tmp_path):
    now_s = int(time.time())
    start = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now_s - 50))
    with Application(kafka, tmp_path, 1, worker={"start": start}) as app:
        records = enumerate(encode_keyed(generate_events(1, 100)), now_s - 100)
        kafka.produce(app.input_topic, [record | {"timestamp": time_s * 1000} for time_s, record in records])
        app.expected_output_count = 50
        app.start_worker()
        scores = app.assert_output_matches_replay()["scores"]
        assert min(score["timestamp"] for score in scores) == "2026-03-02T00:50:00.000Z"


def test_app_starts_over_after_its_topics_are_deleted(kafka, tmp_path):
    with Application(kafka, tmp_path, 1) as app:
        app.send_records(encode_keyed(generate_events(1, 20)))
        app.start_worker()
        app.wait_until_committed()
        app.stop_workers()
        for topic in app.topic_names.all_names:
            kafka.delete_topic(topic)
        app.start_worker()
        assert len(app.assert_output_matches_replay()["scores"]) == 20
