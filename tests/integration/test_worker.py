"""The worker on real Kafka: its records, probes, start, stop and rebalances."""

import base64
import subprocess
import sys
import time

import msgspec
import orjson
import pytest
from confluent_kafka import Producer

from streamrcf.state import keys
from tests.support.application import Application
from tests.support.events import encode_keyed, encode_round_robin, generate_events
from tests.support.network import find_free_port
from tests.support.waiting import DEFAULT_TIMEOUT_S, wait_until

INVALID_VALUE = b"\xff{"


@pytest.fixture(scope="module")
def running_app(kafka, tmp_path_factory):
    """An app whose worker has processed a past spike in two series, a future point and an invalid record."""
    with Application(kafka, tmp_path_factory.mktemp("running")) as app:
        future_event = {"series": "s0", "timestamp": "2099-01-01T00:00:00Z", "value": 1}
        app.send_records(encode_keyed([future_event, *generate_events(2, 400)]))
        app.send_records([{"value": INVALID_VALUE, "partition": 1}])
        app.start_worker().wait_until_ready()
        app.wait_until_processed()
        yield app


def test_probes_report_a_ready_worker(running_app):
    worker = running_app.workers[0].wait_until_ready()
    assert worker.fetch("/healthz").text == "ok\n"
    assert worker.wait_until(lambda: worker.fetch("/readyz").text == "ready\n")


def test_second_worker_on_the_data_directory_exits(running_app):
    second_worker = running_app.start_worker()
    assert second_worker.wait_for_exit() == 1
    assert "another worker is using the data directory" in second_worker.log


def test_future_point_is_rejected(running_app):
    rejections = running_app.read_output("rejected").values()
    assert [entry["series"] for entry in rejections if entry["cause"] == "time_in_future"] == ["s0"]


def test_invalid_record_is_rejected_with_its_bytes(running_app):
    (rejection,) = [entry for entry in running_app.read_output("rejected").values() if "series" not in entry]
    assert (rejection["topic"], rejection["partition"]) == (running_app.input_topic, 1)
    assert base64.b64decode(rejection["bytes"]) == INVALID_VALUE


def test_alert_is_keyed_by_series_and_has_cloud_event_headers(running_app):
    record = wait_until(lambda: running_app.kafka.read_records(running_app.topic_names.alerts))[0]
    alert = orjson.loads(record.value())
    assert record.key() == alert["series"].encode()
    assert dict(record.headers())["ce_id"] == alert["id"].encode()


def test_alerts_from_before_the_first_start_are_historical(running_app):
    alerts = wait_until(lambda: running_app.read_output("alerts")).values()
    assert all(alert["historical"] for alert in alerts)


def test_scores_of_old_points_have_a_recent_timestamp(running_app):
    records = running_app.kafka.read_records(running_app.topic_names.scores)
    assert min(record.timestamp()[1] for record in records) > (time.time() - 3600) * 1000


def test_restart_after_a_graceful_stop_replays_nothing(kafka, tmp_path):
    with Application(kafka, tmp_path, worker={"checkpoint_every": "PT1H"}) as app:
        app.send_records(encode_keyed(generate_events(2, 400)))
        app.start_worker()
        app.wait_until_processed()
        app.stop_workers()
        worker = app.start_worker("empty-directory").wait_for_metric("series", 2)
        app.send_records([INVALID_VALUE])
        worker.wait_for_metric("rejected_total", 1)
        assert worker.get_metric("points_scored_total") == 0
        assert worker.get_metric("series_loads_total") == 0
        app.assert_output_matches_replay()


@pytest.mark.parametrize("mistake", ["address", "topic", "setting"])
def test_configuration_error_is_one_line(kafka, tmp_path, mistake):
    flags, expected_text = {
        "address": (["--brokers", f"127.0.0.1:{find_free_port()}"], "127.0.0.1"),
        "topic": (["--brokers", kafka.brokers, "--topic", "no-such-topic"], "no-such-topic does not exist"),
        "setting": (["--processes", "0"], "worker.processes"),
    }[mistake]
    command = [sys.executable, "-m", "streamrcf", "run", "--data-dir", tmp_path, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEFAULT_TIMEOUT_S)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert expected_text in line


def test_unkeyed_backlog_gives_the_output_of_the_sorted_file(kafka, tmp_path):
    # More than the reorder buffer holds, written one partition after another, and shared by three processes.
    events = list(generate_events(2, 45_000))
    with Application(kafka, tmp_path, 6, worker={"partitions": 1, "scores": "anomalous"}) as app:
        app.send_records(sorted(encode_round_robin(events, 6), key=lambda record: record["partition"]))
        worker = app.start_worker(flags=["--processes", "3"])
        scores, expected_alerts = app.run_score_command(events)
        expected_scores = {key: score for key, score in scores.items() if score["anomalous"]}

        def is_complete():
            has_scores = len(app.read_output("scores")) >= len(expected_scores)
            return app.read_output("rejected") or (
                has_scores and len(app.read_output("alerts")) >= len(expected_alerts)
            )

        worker.wait_until(is_complete)
        worker.stop()
        assert not app.read_output("rejected")
        assert app.read_output("scores") == expected_scores
        assert app.read_output("alerts") == expected_alerts


def test_aborted_transactions_are_skipped_without_lag(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"partitions": 1}) as app:
        producer = Producer(kafka.get_client_config(**{"transactional.id": app.app_id}))
        producer.init_transactions()
        for index, end_transaction in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
            producer.begin_transaction()
            for record in encode_keyed(generate_events(1, 3, first_step=3 * index)):
                producer.produce(app.input_topic, **record)
            producer.flush()
            end_transaction()
        app.expected_output_count = 6
        worker = app.start_worker()
        app.wait_until_committed()
        worker.wait_for_metric("lag_records", 0, stage="input")
        app.assert_output_matches_replay()


def test_worker_without_partitions_is_ready(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"partitions": 1}) as app:
        app.start_worker().wait_until_ready()
        standby_worker = app.start_worker("standby").wait_until_ready()
        assert standby_worker.get_metric("partitions") == 0


def test_rebalance_keeps_the_forests_of_partitions_that_stay(kafka, tmp_path):
    with Application(kafka, tmp_path) as app:
        app.send_records(encode_keyed(generate_events(20, 100)))
        first_worker = app.start_worker("first")
        app.wait_until_processed()
        second_worker = app.start_worker("second").wait_until_ready()
        first_worker.wait_for_metric("partitions", 2)
        app.send_records(encode_keyed(generate_events(20, 100, first_step=100)))
        app.wait_until_processed()
        wait_until(
            lambda: second_worker.get_metric("series_loads_total") + first_worker.get_metric("resident_series") == 20
        )
        assert first_worker.get_metric("series_loads_total") == 0
        app.assert_output_matches_replay()


def test_deleted_output_topic_stops_the_worker(kafka, tmp_path):
    with Application(kafka, tmp_path, 1) as app:
        worker = app.start_worker().wait_until_ready()
        kafka.delete_topic(app.topic_names.scores)
        app.send_records(encode_keyed(generate_events(1, 5)))
        assert worker.wait_for_exit() == 1
        assert f"cannot write to {app.topic_names.scores}" in worker.log


def test_state_of_a_newer_release_is_refused_unchanged(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"partitions": 1}) as app:
        kafka.create_topic(app.topic_names.changelog, 1, {"cleanup.policy": "compact"})
        marker_key = keys.COMMIT_MARKER_PREFIX + bytes(8)
        marker = bytes([99]) + msgspec.msgpack.encode({"new_field": 1})
        kafka.produce(app.topic_names.changelog, [{"key": marker_key, "value": marker}])
        app.send_records(encode_keyed(generate_events(1, 5)))
        worker = app.start_worker()
        assert worker.wait_for_exit() == 1
        assert "format version 99" in worker.log
        assert [len(kafka.read_records(topic)) for topic in app.topic_names.all_names] == [0, 1, 0, 0, 0, 0]


def test_score_timestamps_are_within_the_topics_bounds(kafka, tmp_path):
    with Application(kafka, tmp_path, 1, worker={"partitions": 1}) as app:
        bounds = {"message.timestamp.before.max.ms": 300_000, "message.timestamp.after.max.ms": 60_000}
        kafka.create_topic(app.topic_names.scores, 1, bounds)
        # From 50 minutes ago to 50 minutes ahead.
        app.send_records(encode_keyed(generate_events(1, 100, start_time_s=int(time.time()) - 3000)))
        app.start_worker()
        app.wait_until_processed()
        assert len(app.read_output("scores")) == 100
