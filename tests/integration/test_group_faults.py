"""Changes and faults of a group of workers. The end of each harness block checks that the output equals a replay."""

import pytest

from tests.support.faults import broker_faults, input_faults, worker_faults
from tests.support.faults.harness import open_fault_harness
from tests.support.kafka_cluster import KafkaCluster

pytestmark = pytest.mark.usefixtures("compiled_kernels")


def test_joining_and_leaving_workers_change_no_output(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.add_worker(harness)
        worker_faults.add_worker(harness)
        worker_faults.remove_worker(harness)


def test_standby_takes_over_from_killed_worker(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.add_worker(harness)
        worker_faults.kill_worker_permanently(harness)


def test_zombie_worker_changes_no_output(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.add_worker(harness)
        worker_faults.freeze_worker(harness)


@pytest.mark.parametrize("step", ["first_commit", "second_commit"])
def test_zombie_worker_finishing_checkpoint_changes_no_output(kafka, tmp_path, step):
    with open_fault_harness(kafka, tmp_path) as harness:
        worker_faults.add_worker(harness)
        worker_faults.freeze_worker_in_checkpoint(harness, step)
        # Only a restore from the changelog would read what the zombie wrote.
        worker_faults.delete_data_directory(harness)


def test_added_input_partition_is_read_from_its_beginning(kafka, tmp_path):
    with open_fault_harness(kafka, tmp_path) as harness:
        input_faults.add_input_partition(harness)


def test_worker_survives_restart_of_the_only_broker(tmp_path):
    with KafkaCluster() as cluster, open_fault_harness(cluster, tmp_path) as harness:
        broker_faults.restart_broker(harness)
