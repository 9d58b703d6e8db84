"""The router with a fake consumer: lost input, the rejection limit and bounded batches."""

import orjson
import pytest

from streamrcf.formats.decode_errors import RegistryUnavailableError
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.processing.repartition_record import RepartitionRecord
from tests.support.events import START_TIME_S
from tests.support.fake_application import INPUT_TOPIC
from tests.support.fake_kafka import START_WALL_TIME_MS

FUTURE_TIME_S = START_WALL_TIME_MS // 1000 + 86_400
LINE_PROTOCOL = {"format": "influx_line"}


def encode_lines(series_indices, time_s):
    return b"".join(b"m%d value=1 %d000000000\n" % (index, time_s) for index in series_indices)


def test_retention_of_unread_input_is_reported(create_application):
    app = create_application()
    app.send_events(10)
    worker = app.start_worker()
    app.send_events(7, first_step=10)
    app.input_log.delete_records()
    app.send_events(5, first_step=17)
    worker.run_iterations()
    assert app.get_losses() == [("lost_to_retention", INPUT_TOPIC, 10, 7)]
    assert len(app.read_output("scores")) == 15


@pytest.mark.parametrize("new_count", [2, 8, 30], ids=["still shorter", "equally long", "longer"])
@pytest.mark.parametrize("has_crashed", [False, True])
def test_truncated_input_is_reported_and_new_records_are_scored(create_application, new_count, has_crashed):
    app = create_application()
    app.send_events(20)
    worker = app.start_worker()
    app.input_log.elect_leader(truncate_at=12)
    app.send_events(new_count, first_step=20)
    (app.create_worker().assign_partitions() if has_crashed else worker).run_iterations()
    assert app.get_losses() == [("lost_to_truncation", INPUT_TOPIC, 12, 8)]
    assert len(app.read_output("scores")) == 20 + new_count


def test_truncation_of_input_that_was_routed_and_not_committed_is_reported(create_application):
    app = create_application()
    app.send_events(10)
    worker = app.start_worker()
    earlier_commits = dict(app.cluster.commits)
    app.send_events(10, first_step=10)
    worker.run_iterations()
    app.cluster.commits = earlier_commits
    app.input_log.elect_leader(truncate_at=15)
    app.send_events(30, first_step=20)
    app.start_worker()
    assert app.get_losses() == [("lost_to_truncation", INPUT_TOPIC, 15, 5)]
    assert len(app.read_output("scores")) == 50


def test_clean_leader_change_of_the_input_loses_nothing(create_application):
    app = create_application()
    app.send_events(10)
    worker = app.start_worker()
    app.input_log.elect_leader()
    app.send_events(10, first_step=10)
    worker.run_iterations(0.6)
    app.start_worker()
    assert app.get_losses() == []
    assert len(app.read_output("scores")) == 20


def test_unreadable_input_record_is_rejected(create_application):
    app = create_application()
    app.send_events(3)
    app.input_log.make_unreadable(1)
    app.start_worker()
    assert [(entry["cause"], entry["offset"]) for entry in app.read_output("rejected")] == [("invalid_batch", 1)]
    assert len(app.read_output("scores")) == 2


@pytest.mark.parametrize("invalid_count", [0, 30, 500])
def test_record_has_at_most_100_rejections_with_future_points(create_application, invalid_count):
    app = create_application(input=LINE_PROTOCOL, worker={"partitions": 4})
    app.input_log.append_record(b"invalid\n" * invalid_count + encode_lines(range(1000), FUTURE_TIME_S))
    app.start_worker()
    rejections = app.read_output("rejected")
    assert len(rejections) == 100
    omitted_count = 1000 - max(100 - invalid_count, 0)
    assert sum(f"and {omitted_count} more points" in entry["detail"] for entry in rejections) == 1


@pytest.mark.parametrize("future_count", [0, 60])
def test_record_has_at_most_100_rejections_over_all_partitions(create_application, future_count):
    app = create_application(input=LINE_PROTOCOL, worker={"partitions": 4, "max_series": 4})
    value = encode_lines(range(future_count), FUTURE_TIME_S) + encode_lines(range(1000), START_TIME_S)
    app.input_log.append_record(value)
    app.start_worker()
    causes = [entry["cause"] for entry in app.read_output("rejected")]
    assert causes.count("time_in_future") == future_count
    assert causes.count("too_many_series") == 100 - future_count


def test_record_has_at_most_100_late_rejections(create_application):
    app = create_application(input=LINE_PROTOCOL, worker={"partitions": 4})
    app.input_log.append_record(encode_lines(range(20), START_TIME_S))
    worker = app.start_worker()
    app.input_log.append_record(b"".join(encode_lines(range(20), START_TIME_S - 86_400 + step) for step in range(50)))
    worker.run_iterations()
    assert [entry["cause"] for entry in app.read_output("rejected")] == ["late"] * 100


def test_rejections_of_a_poll_are_encoded_in_bounded_batches(create_application, monkeypatch):
    monkeypatch.setattr("streamrcf.worker.repartition.topic_router._MAX_BATCH_REJECTIONS", 250)
    app = create_application(input=LINE_PROTOCOL)
    for _ in range(10):
        app.input_log.append_record(b"invalid\n" * 100)
    app.start_worker()
    records = [RepartitionRecord.deserialize(record.value) for record in app.repartition_log.records]
    assert max(len(record.rejections) for record in records) == 200
    assert len(app.read_output("rejected")) == 1000


def test_topic_waits_for_an_unavailable_schema_registry(create_application, monkeypatch):
    def fail_to_decode(*_):
        raise RegistryUnavailableError("no response")

    app = create_application()
    app.send_events(10)
    with monkeypatch.context() as patch:
        patch.setattr(TopicDecoder, "decode_prefix", fail_to_decode)
        worker = app.start_worker()
    assert app.cluster.commits[app.input_log.partition].offset == 0
    worker.run_iterations()
    assert len(app.read_output("scores")) == 10


def test_future_rejection_has_the_point_and_the_record(create_application):
    app = create_application()
    value = orjson.dumps({"series": "cpu", "timestamp": FUTURE_TIME_S, "value": 2.5})
    app.input_log.append_record(value)
    app.start_worker()
    (rejection,) = app.read_output("rejected")
    assert {
        "cause": "time_in_future",
        "series": "cpu",
        "value": 2.5,
        "text": value.decode(),
    }.items() <= rejection.items()
