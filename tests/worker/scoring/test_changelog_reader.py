"""The RocksDB copies of changelog partitions."""

import asyncio
import threading

from streamrcf.state.rocksdb import RocksDBPartition
from tests.support.waiting import DEFAULT_TIMEOUT_S


def create_standby(app):
    return app.create_worker("standby", is_assigned=lambda partition: partition == app.changelog_log.partition)


def test_standby_follows_the_checkpoints_of_the_owner(create_application):
    app = create_application()
    standby = create_standby(app).assign_partitions().run_iterations()
    app.send_events(10)
    app.create_worker().run_and_stop()
    standby.run_iterations()
    database = standby.topology.changelog_reader.get_database(app.changelog_log.partition)
    assert database.changelog_position == app.changelog_log.end_offset > 0


def test_local_copy_survives_a_clean_leader_change(create_application):
    app = create_application()
    app.send_events(10)
    app.create_worker().run_and_stop()
    app.changelog_log.elect_leader()
    # A rebuild would now find no record.
    app.changelog_log.delete_records()
    app.repartition_log.delete_records()
    assert app.start_worker().memory_budget.series_count == 1


def test_event_loop_runs_while_a_database_opens(create_application, monkeypatch):
    is_opening = threading.Event()
    has_loop_run = threading.Event()

    def read_position_slowly(_):
        is_opening.set()
        assert has_loop_run.wait(DEFAULT_TIMEOUT_S)
        return 0

    async def answer_probe():
        await asyncio.to_thread(is_opening.wait)
        has_loop_run.set()

    async def assign_and_probe(worker):
        assignment = worker.topology.changelog_reader.assign_partitions(worker.consumer.assignment)
        await asyncio.gather(answer_probe(), assignment)

    monkeypatch.setattr(RocksDBPartition, "changelog_position", property(read_position_slowly))
    asyncio.run(assign_and_probe(create_standby(create_application())))
