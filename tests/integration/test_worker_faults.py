"""Faults of workers and of their disks. The end of each harness block checks that the output equals a replay."""

import pytest

from tests.support.application import Application
from tests.support.events import encode_keyed, generate_events
from tests.support.faults import worker_faults
from tests.support.faults.checkpoint_steps import CHECKPOINT_STEPS
from tests.support.faults.harness import FREQUENT_CHECKPOINT_SETTINGS, open_fault_harness

pytestmark = pytest.mark.usefixtures("compiled_kernels")


def test_output_after_sigkill_equals_output_of_score_command(kafka, tmp_path):
    events = list(generate_events(12, 1500))
    with Application(kafka, tmp_path, worker=FREQUENT_CHECKPOINT_SETTINGS) as app:
        worker = app.start_worker()
        app.send_records(encode_keyed(events[:6000]))
        app.wait_until_processed()
        app.send_records(encode_keyed(events[6000:12_000]))
        worker.kill()
        app.send_records(encode_keyed(events[12_000:]))
        app.start_worker()
        app.assert_output_matches_replay()
        expected_scores, expected_alerts = app.run_score_command(events)
        assert len(expected_scores) == len(events)
        assert len(expected_alerts) > 24
        assert app.read_output("scores") == expected_scores
        assert app.read_output("alerts") == expected_alerts


def test_sigkill_after_any_checkpoint_step_changes_no_output(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.kill_worker_in_checkpoint(harness, CHECKPOINT_STEPS)


def test_corrupted_data_directory_is_rebuilt(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.corrupt_data_directory(harness)
    assert "Rebuilding the local copy" in harness.workers["a"].log


def test_deleted_data_directory_is_rebuilt(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.delete_data_directory(harness)


def test_worker_exits_on_full_disk_without_loss(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.fill_disk(harness)


@pytest.mark.parametrize("topic_role", ["scores", "repartition"])
def test_worker_exits_on_refused_write_without_loss(kafka, tmp_path, topic_role):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.refuse_writes(harness, getattr(harness.app.topic_names, topic_role))
