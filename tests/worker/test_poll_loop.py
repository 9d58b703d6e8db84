"""The poll loop with a fake consumer and clock: commits, errors, readiness and shutdown."""

import asyncio

import pytest
from aiokafka import errors

from streamrcf.worker.client_protocols import FencedError


def test_live_point_is_scored_in_the_iteration_that_polls_it(create_application):
    app = create_application()
    worker = app.start_worker()
    app.send_events(1)
    asyncio.run(worker.topology.poll_loop.run_iteration())
    assert len(app.read_output("scores")) == 1


def test_offsets_are_committed_without_a_checkpoint(create_application):
    app = create_application()
    app.send_events(10)
    app.start_worker()
    assert app.cluster.commits[app.input_log.partition].offset == 10
    assert app.cluster.commits[app.repartition_log.partition].offset > 0
    assert not app.changelog_log.records


def test_graceful_stop_checkpoints(create_application):
    app = create_application()
    app.send_events(10, series_count=3)
    app.create_worker().run_and_stop()
    app.repartition_log.delete_records()
    assert app.start_worker("two").memory_budget.series_count == 3
    assert app.get_losses() == []


@pytest.mark.parametrize("error", [TimeoutError(), errors.NotLeaderForPartitionError()])
def test_records_of_a_failed_poll_are_fetched_again(create_application, error):
    app = create_application()
    app.send_events(10)
    worker = app.create_worker()
    worker.consumer.poll_errors.append(error)
    worker.run_and_stop()
    assert not worker.consumer.poll_errors
    assert len(app.read_output("scores")) == 10


def test_non_retriable_error_stops_the_loop(create_application):
    app = create_application()
    app.send_events(1)
    worker = app.create_worker()
    worker.consumer.poll_errors.append(errors.TopicAuthorizationFailedError())
    with pytest.raises(errors.TopicAuthorizationFailedError):
        worker.run_and_stop()


def test_fenced_worker_rejoins(create_application):
    app = create_application()
    app.send_events(10)
    worker = app.create_worker()
    worker.consumer.commit_errors.append(FencedError())
    worker.run_and_stop()
    assert worker.consumer.generation == 2
    assert len(app.read_output("scores")) == 10


def test_worker_is_ready_only_after_the_restore(create_application):
    worker = create_application().create_worker().assign_partitions()
    assert not worker.status.is_ready()
    assert worker.run_iterations().status.is_ready()


def test_stalled_loop_is_not_ready(create_application):
    worker = create_application().start_worker()
    worker.clock.time_s += 61
    assert not worker.status.is_ready()
