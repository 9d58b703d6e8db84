"""Derived series through the router and the partitions of a worker, and through `score`."""

import numpy as np
import orjson
import pytest

from streamrcf.derive import deriver
from streamrcf.processing import repartition_record
from tests.support.cli_runner import invoke_command
from tests.support.fake_application import FakeApplication
from tests.support.member_streams import MemberSample, encode_prometheus_record, generate_service, sort_samples

INPUT = {"format": "prometheus_adapter"}
RULE = {"name": "errors", "expr": 'sum by (service) (increase(requests_total{code="500"}[3m]))'}
SETTINGS_TEXT = f"[input]\nformat = 'prometheus_adapter'\n[[derive]]\nname = 'errors'\nexpr = '{RULE['expr']}'\n"
INPUT_PARTITION_COUNT = 3


@pytest.fixture(scope="module")
def samples():
    """Two services with deploys. One has a bad pod for a while, and the other ends early."""
    shop = generate_service(0, 400, bad_minutes=range(350, 365), deploy_minutes=(100, 250))
    return sort_samples(shop + generate_service(1, 300, "cart", deploy_minutes=(150,)))


@pytest.fixture(scope="module")
def score_output(samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("score")
    (directory / "dump.jsonl").write_bytes(b"\n".join(map(encode_prometheus_record, samples)))
    return run_score(directory, "dump.jsonl", SETTINGS_TEXT, "--records")


def run_score(directory, file_name, settings_text, *arguments):
    (directory / "settings.toml").write_text(settings_text)
    paths = {name: directory / f"{name}.jsonl" for name in ("scores", "alerts")}
    arguments += ("--scores", paths["scores"], "--alerts", paths["alerts"], "--report", directory / "report.html")
    result = invoke_command("score", directory / file_name, "--config", directory / "settings.toml", *arguments)
    assert result.exit_code == 0, result.stderr
    return {name: list(map(orjson.loads, path.read_bytes().splitlines())) for name, path in paths.items()}


def send_unkeyed(application, samples):
    """Send `samples` in runs of random length to random partitions, as a producer without keys does."""
    random = np.random.default_rng(0)
    for rows in np.split(np.arange(len(samples)), np.unique(random.integers(1, len(samples), len(samples) // 20))):
        log = application.cluster.get_log("metrics", int(random.integers(INPUT_PARTITION_COUNT)))
        for row in rows:
            log.append_record(encode_prometheus_record(samples[row]))


def create_application(directory, **sections):
    sections = {"input": INPUT, "derive": [RULE]} | sections
    return FakeApplication(directory, input_partitions=INPUT_PARTITION_COUNT, worker={"partitions": 4}, **sections)


def index_point_records(records):
    return {record["id"]: record for record in records if record.get("kind") != "silence"}


@pytest.mark.parametrize("crash_count", [0, 4])
def test_worker_agrees_with_score_from_an_unkeyed_backlog(samples, score_output, tmp_path, monkeypatch, crash_count):
    if crash_count:
        monkeypatch.setattr(repartition_record, "MAX_RECORD_VALUE_BYTES", 100_000)
    application = create_application(tmp_path)
    for rows in np.array_split(np.arange(len(samples)), crash_count + 1):
        send_unkeyed(application, samples[rows[0] : rows[-1] + 1])
        worker = application.create_worker()
        # Every second worker ends without a checkpoint.
        worker.run_and_stop() if rows[0] % 2 else worker.assign_partitions().run_iterations()
    for name in "scores", "alerts":
        assert index_point_records(application.read_output(name)) == index_point_records(score_output[name])
    assert not application.read_output("rejected")


def test_backlog_that_exceeds_the_unsettled_limit_agrees_with_score(samples, score_output, tmp_path, monkeypatch):
    monkeypatch.setattr(deriver, "MAX_UNSETTLED_POINTS", 3000)
    monkeypatch.setattr(deriver, "_CLOSE_INTERVAL_POINTS", 500)
    monkeypatch.setattr("streamrcf.worker.repartition.topic_router._MAX_POLL_POINTS", 300)
    application = create_application(tmp_path)
    send_unkeyed(application, samples)
    application.start_worker()
    assert index_point_records(application.read_output("scores")) == index_point_records(score_output["scores"])


def test_buckets_are_not_scored(score_output):
    metrics = {score["metric"] for score in score_output["scores"]}
    assert {"latency_seconds:p99", "latency_seconds_count", "errors"} <= metrics
    assert "latency_seconds_bucket" not in metrics


def test_alert_names_the_bad_pod(score_output):
    alerts = [alert for alert in score_output["alerts"] if alert["metric"] == "requests:error_ratio"]
    assert ['{pod="shop-2-0"}'] in [alert.get("members") for alert in alerts]


def test_only_the_service_that_ended_is_silent(score_output):
    names = {alert["series"] for alert in score_output["alerts"] if alert["kind"] == "silence"}
    metrics = "requests:rate", "latency_seconds:rate", "memory_bytes:mean", "errors"
    assert names == {metric + '{service="cart"}' for metric in metrics}


def test_live_worker_alerts_on_a_silent_service_and_not_on_a_replaced_pod(tmp_path):
    application = FakeApplication(tmp_path, input=INPUT)
    worker = application.start_worker()
    for minute in range(40):
        names = [f'cpu{{pod="{minute // 20}",service="a"}}'] + ['cpu{pod="x",service="b"}'] * (minute < 20)
        for name in names:
            application.input_log.append_record(encode_prometheus_record(MemberSample(name, 60 * minute, 1)))
        worker.run_iterations(3)
    assert [alert["series"] for alert in application.read_output("alerts")] == ['cpu:mean{service="b"}']


def test_unscored_members_take_no_series(samples, tmp_path):
    application = create_application(tmp_path, rollup={"score_members": False})
    send_unkeyed(application, samples[:600])
    budget = application.start_worker().memory_budget
    assert (budget.member_count, budget.series_count) == (66, 16)


def test_member_beyond_the_limit_is_rejected(tmp_path):
    application = FakeApplication(tmp_path, input=INPUT, rollup={"max_members": 1})
    for pod in "ab":
        application.input_log.append_record(encode_prometheus_record(MemberSample(f'cpu{{pod="{pod}"}}', 0, 1)))
    application.start_worker()
    (rejection,) = application.read_output("rejected")
    assert (rejection["cause"], rejection["series"]) == ("too_many_series", 'cpu{pod="b"}')
    assert "rollup.max_members (1)" in rejection["detail"]


def test_table_of_counters_yields_their_rate_under_a_counter_rule(tmp_path):
    rows = [f"{1_790_000_000 + 60 * step},jobs_total,{pod},{600 * step}" for step in range(30) for pod in "ab"]
    (tmp_path / "table.csv").write_text("\n".join(["timestamp,series,pod,value", *rows]))
    scores = run_score(tmp_path, "table.csv", "[[rules]]\nmatch = 'jobs*'\nkind = 'counter'\n", "--by", "pod")["scores"]
    assert [score["value"] for score in scores if score["series"] == "jobs:rate"] == [20] * 27
