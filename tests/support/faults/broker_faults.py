"""Outages of one broker, which lose no records. They need a private cluster; freeze_broker needs three brokers."""

import time

from tests.support.faults.harness import PARTITION_COUNT
from tests.support.waiting import DEFAULT_TIMEOUT_S

# A worker needs about this long from its start until it joins the group and fetches its offsets.
_WORKER_START_S = 2


def restart_broker(harness):
    """Stop or kill the leader of a repartition partition, and start it again."""
    _restart_node(harness, _choose_leader(harness))
    _wait_for_cluster_recovery(harness)


def restart_group_coordinator(harness):
    """Restart the coordinator while a worker joins, so that requests reach a successor that is loading the offsets."""
    coordinator = harness.kafka.get_coordinator()
    name = harness.choose_worker_name()
    harness.workers[name].stop()
    harness.start_worker(name)
    time.sleep(harness.rng.uniform(0, _WORKER_START_S))
    _restart_node(harness, coordinator)
    _wait_for_cluster_recovery(harness)


def freeze_broker(harness, max_stall_s=DEFAULT_TIMEOUT_S):
    """Suspend one broker. Input that is sent meanwhile must have its output within `max_stall_s`, before it resumes."""
    node = harness.rng.choice([_choose_leader(harness), harness.kafka.get_coordinator()])
    with node.freeze():
        earlier_inputs = harness.audit.get_pending_inputs()
        harness.wait_until(lambda: harness.audit.get_pending_inputs() - earlier_inputs, "new input")
        harness.wait_for_pending_output(max_stall_s)
    _wait_for_cluster_recovery(harness)


def _choose_leader(harness):
    return harness.kafka.get_leader(harness.app.topic_names.repartition, harness.rng.randrange(PARTITION_COUNT))


def _restart_node(harness, node):
    node.stop(kill=harness.rng.choice([False, True]))
    node.start()


def _wait_for_cluster_recovery(harness):
    harness.kafka.wait_until_replicated()
    harness.wait_for_recovery()
