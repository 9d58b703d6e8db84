"""Pages from the evidence of several partitions and workers, on a fake cluster."""

import asyncio

import numpy as np
import orjson
import pytest

from tests.support.events import encode_keyed
from tests.support.fake_application import FakeApplication

PARTITION_COUNT = 4
INTERVAL_S = 10
MAX_PAGE_DELAY_S = 30
SERIES_NAMES = [f'{metric}{{host="{host}"}}' for host in ("db", "web") for metric in ("cpu", "disk", "load", "net")]


def send_step(app, time_s, names=SERIES_NAMES, faulty_host=None):
    noise = np.random.default_rng(time_s).normal(100, 1, len(names)).tolist()
    events = [
        {"series": name, "timestamp": time_s, "value": value + 50 * (f'"{faulty_host}"' in name)}
        for name, value in zip(names, noise, strict=True)
    ]
    for record in encode_keyed(events):
        app.input_log.append_record(**record)


def get_now_s(app):
    return app.cluster.clock.get_wall_time_ms() // 1000


def run_workers(app, duration_s):
    async def run_until_deadline():
        deadline_s = app.cluster.clock.time_s + duration_s
        while app.cluster.clock.time_s < deadline_s:
            for worker in app.workers.values():
                await worker.topology.poll_loop.run_iteration()

    asyncio.run(run_until_deadline())


def start_worker(app, name):
    """Start worker "one" on the input and the odd partitions, or "two" on the even ones and so on the grouping."""

    def is_assigned(partition):
        return (partition.topic == "metrics" or partition.partition % 2 == 1) == (name == "one")

    return app.create_worker(name, is_assigned).assign_partitions()


def run_live_steps(app, step_count, **options):
    for _ in range(step_count):
        send_step(app, get_now_s(app), **options)
        run_workers(app, INTERVAL_S)


@pytest.fixture
def app(create_application):
    """Two workers that have learned every series from a backlog, and have seen live points."""
    app = create_application(worker={"partitions": PARTITION_COUNT})
    for step in range(-400, 0):
        send_step(app, get_now_s(app) + step * INTERVAL_S)
    for name in ("one", "two"):
        start_worker(app, name)
    run_live_steps(app, 6)
    assert app.read_output("pages") == []
    return app


def test_outage_is_one_page_within_30_s_and_resolves(app):
    run_live_steps(app, MAX_PAGE_DELAY_S // INTERVAL_S, faulty_host="db")
    (page,) = app.read_output("pages")
    assert (page["status"], page["historical"], page["incident_count"]) == ("firing", False, 4)
    assert {suspect["labels"]["host"] for suspect in page["suspects"]} == {"db"}
    (record,) = app.cluster.get_records(app.topic_names.pages)
    assert (record.key.decode(), dict(record.headers)["ce_type"]) == (page["page"], b"streamrcf.page.firing")
    run_live_steps(app, 60)
    assert [page["status"] for page in app.read_output("pages") if page["status"] != "updated"] == [
        "firing",
        "resolved",
    ]


def test_dead_host_is_one_page(app):
    run_live_steps(app, 14, names=SERIES_NAMES[4:])
    (page,) = app.read_output("pages")
    assert {(suspect["labels"]["host"], suspect["kind"]) for suspect in page["suspects"]} == {("db", "silence")}


def test_silent_input_is_one_page(app):
    run_workers(app, 120)
    (page,) = app.read_output("pages")
    assert [suspect["series"] for suspect in page["suspects"]] == ['input{topic="metrics"}']


def test_pages_of_a_backlog_are_historical_and_the_same_after_crashes(tmp_path):
    pages_by_run = []
    for should_crash in (False, True):
        app = FakeApplication(tmp_path / str(should_crash), worker={"partitions": PARTITION_COUNT})
        start_s = get_now_s(app) - 86_400
        for step in range(900):
            send_step(app, start_s + step * INTERVAL_S, faulty_host={400: "db", 700: "web"}.get(step))
        for name in ("one", "two"):
            start_worker(app, name)
        for name in ("one", "two") * 6 * should_crash:
            # A worker that loses its commit repeats its reports.
            commits = dict(app.cluster.commits)
            run_workers(app, 0.01)
            app.cluster.commits |= {key: commits[key] for key in app.workers[name].consumer.assignment & commits.keys()}
            start_worker(app, name)
        run_workers(app, MAX_PAGE_DELAY_S)
        pages_by_run.append(sorted(map(orjson.dumps, app.read_output("pages"))))
        assert [page["historical"] for page in app.read_output("pages") if page["status"] == "firing"] == [True] * 2
        for worker in app.workers.values():
            worker.close_databases()
    assert pages_by_run[0] == pages_by_run[1]
