"""The commands that control a running app, its pages, and its replica, with one worker on real Kafka."""

import asyncio

import numpy as np
import orjson
import pytest

from streamrcf.config.loader import load_settings
from streamrcf.control.backfill_writer import open_backfill_writer
from streamrcf.control.replica import open_replica
from streamrcf.points import Points, Series
from tests.support.application import Application
from tests.support.cli_runner import collect_output_records, invoke_command
from tests.support.events import START_TIME_S, encode_keyed, generate_events, index_by_id
from tests.support.kafka_client import make_unique_name

POD_NAMES = [f'memory{{pod="{pod}",service="api"}}' for pod in "ab"]


@pytest.fixture(scope="module")
def app(kafka, compiled_kernels, tmp_path_factory):
    with Application(kafka, tmp_path_factory.mktemp("control"), input_partitions=1) as app:
        app.start_worker().wait_until_ready()
        yield app


def run_command(app, *arguments):
    return invoke_command(*arguments, "--config", app.config_path)


def send_events(app, prefix, step_count, first_step=0, series_count=1):
    events = [
        {**event, "series": prefix + event["series"]} for event in generate_events(series_count, step_count, first_step)
    ]
    app.send_records(encode_keyed(events))
    app.wait_until_processed()
    return events


def read_records(app, output_name, prefix):
    return [record for record in app.read_output(output_name).values() if record["series"].startswith(prefix)]


def test_mute_holds_back_alerts_until_unmute(app):
    assert run_command(app, "mute", "muted.*", "--for", "2h").exit_code == 0
    assert "'muted.*' is muted until" in run_command(app, "mute").stdout
    send_events(app, "muted.", 301)
    assert not [alert for alert in read_records(app, "alerts", "muted.") if alert["status"] == "firing"]
    assert run_command(app, "unmute", "muted.*").stdout == "'muted.*' is no longer muted\n"
    assert [alert["status"] for alert in read_records(app, "alerts", "muted.")] == ["firing"]
    assert run_command(app, "mute").stdout == "No mute is active\n"


def test_reset_restarts_the_warm_up(app):
    send_events(app, "reset.", 250)
    assert run_command(app, "reset", "reset.*").exit_code == 0
    send_events(app, "reset.", 1, first_step=250)
    scores = sorted(read_records(app, "scores", "reset."), key=lambda score: score["timestamp"])
    assert [score["warming_up"] for score in scores[-2:]] == [False, True]


def test_backfill_feeds_derived_series_and_shows_in_the_replica(app):
    times_ms = np.repeat(START_TIME_S + 60 * np.arange(-500, 0), 2) * 1000
    values = np.random.default_rng(0).normal(100, 1, len(times_ms))
    points = Points(list(map(Series, POD_NAMES)), np.tile(np.array([0, 1], np.int32), 500), times_ms, values)
    settings = load_settings(app.config_path)

    async def backfill_and_find_series():
        async with open_backfill_writer(settings) as writer:
            await writer.write_points(points)
            await writer.finish()
        found_names = set()
        async with open_replica(settings) as replica:
            for name in writer.series_names:
                async with replica.restore_partition(replica.get_partition(name)) as processor:
                    if processor.describe_series(name) and not processor.is_live(name):
                        found_names.add(name)
        return found_names

    assert asyncio.run(backfill_and_find_series()) >= {*POD_NAMES, 'memory:max{service="api"}'}
    assert read_records(app, "scores", "memory") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mute", "cpu"], "give both GLOB and --for"),
        (["mute", "cpu", "--for", "999d"], "at most 366 days"),
        (["reset", ""], "a glob must have 1 to 2048 bytes"),
        (["unmute", "absent"], "no active mute matches 'absent'"),
        (["reset", "cpu", "--app-id", make_unique_name("absent")], "does not exist: start the worker first"),
    ],
    ids=["no_duration", "long_duration", "empty_glob", "unknown_mute", "unknown_app"],
)
def test_invalid_command_is_refused(app, arguments, message):
    result = run_command(app, *arguments)
    assert result.exit_code != 0
    assert message in result.stderr


def test_pages_of_two_workers_equal_those_of_the_score_command(kafka, compiled_kernels, tmp_path):
    events = list(generate_events(4, 900))
    events_path = tmp_path / "events.jsonl"
    events_path.write_bytes(b"\n".join(map(orjson.dumps, events)))
    expected = index_by_id(collect_output_records("score", events_path, "--pages", "-"))
    assert {page["status"] for page in expected.values()} >= {"firing", "resolved"}
    with Application(kafka, tmp_path) as app:
        app.send_records(encode_keyed(events))
        workers = [app.start_worker(name) for name in ("one", "two")]
        app.wait_until_processed()
        workers[0].kill()
        workers[1].wait_until(lambda: len(app.read_output("pages")) >= len(expected), description="all pages")
        assert app.read_output("pages") == expected
        app.assert_output_matches_replay()
