"""Random faults under live load on three brokers, then a comparison with an uninterrupted replay.

    python -m benchmarks.soak [FAULT_COUNT] [SEED]     # 200 faults and seed 0 by default
    python -m benchmarks.soak --each                   # every kind of fault once
    python -m benchmarks.soak --only NAME [NAME...]    # the named faults, in that order

It exits with status 0 if every input was scored or rejected, every loss of records was reported, and the output equals
that of the replay, derived series and pages included. Every wait has a timeout, so it always ends.
SIGTERM skips the remaining faults, and the output so far is still compared.
"""

import argparse
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from streamrcf.detect.precompile import compile_kernels
from tests.support.faults import broker_faults, control_faults, data_loss_faults, input_faults, worker_faults
from tests.support.faults.harness import FaultHarness, open_fault_harness
from tests.support.kafka_cluster import ReplicatedCluster

Fault = Callable[[FaultHarness], None]

_MAX_WORKER_COUNT = 3
_TRAFFIC_INTERVAL_S = 0.4
_MAX_STALL_S = 30


def freeze_broker(harness: FaultHarness) -> None:
    """Freeze a broker, and require that scoring resumes within _MAX_STALL_S."""
    broker_faults.freeze_broker(harness, _MAX_STALL_S)


# The relative frequency of each fault. Those that restart brokers are rare, because they take the longest.
_FAULT_WEIGHTS: dict[Fault, int] = {
    worker_faults.add_worker: 6,
    worker_faults.kill_and_restart_worker: 8,
    worker_faults.kill_worker_in_checkpoint: 8,
    worker_faults.freeze_worker: 4,
    worker_faults.freeze_worker_in_checkpoint: 6,
    worker_faults.stop_and_restart_worker: 2,
    worker_faults.remove_worker: 3,
    worker_faults.kill_worker_permanently: 3,
    worker_faults.delete_data_directory: 3,
    worker_faults.corrupt_data_directory: 3,
    worker_faults.fill_disk: 1,
    worker_faults.refuse_writes: 2,
    input_faults.send_latin1_header: 2,
    input_faults.send_tiny_negative_values: 2,
    input_faults.send_decompression_bombs: 1,
    input_faults.send_future_point_flood: 1,
    input_faults.bound_score_timestamps: 1,
    input_faults.add_input_partition: 1,
    control_faults.mute_series: 3,
    control_faults.reset_series: 1,
    control_faults.change_rules: 1,
    control_faults.backfill_series: 1,
    broker_faults.restart_broker: 2,
    broker_faults.restart_group_coordinator: 2,
    freeze_broker: 2,
    data_loss_faults.truncate_input: 1,
    data_loss_faults.truncate_input_and_refill: 1,
    data_loss_faults.truncate_repartition_before_checkpoint: 1,
    data_loss_faults.truncate_repartition_after_checkpoint: 1,
    data_loss_faults.truncate_changelog: 1,
    data_loss_faults.delete_group_offsets: 2,
    data_loss_faults.expire_unread_input: 1,
    data_loss_faults.expire_unread_input_and_group_offsets: 1,
    data_loss_faults.recreate_input_topic: 1,
    data_loss_faults.delete_scores_topic: 1,
}
_FAULTS_BY_NAME = {fault.__name__: fault for fault in _FAULT_WEIGHTS}
_WORKER_REMOVING_FAULTS = (worker_faults.remove_worker, worker_faults.kill_worker_permanently)


def _choose_random_faults(harness: FaultHarness, fault_count: int) -> list[Fault]:
    """Return `fault_count` faults by weight. Every kind is among them if there are at least as many as kinds."""
    faults = list(_FAULT_WEIGHTS)
    extra_count = max(fault_count - len(faults), 0)
    faults += harness.rng.choices(faults, list(_FAULT_WEIGHTS.values()), k=extra_count)
    return harness.rng.sample(faults, fault_count)


def _inject_fault(harness: FaultHarness, fault: Fault) -> None:
    """Inject `fault`, after adding or removing a worker if the group would otherwise become empty or too large."""
    if fault in _WORKER_REMOVING_FAULTS and len(harness.workers) == 1:
        worker_faults.add_worker(harness)
    elif fault is worker_faults.add_worker and len(harness.workers) == _MAX_WORKER_COUNT:
        worker_faults.remove_worker(harness)
    fault(harness)


def run_soak(fault_count: int, seed: int, fault_names: Sequence[str] = ()) -> None:
    """Inject the faults `fault_names`, or else `fault_count` random ones. Raises if the guarantee is violated."""
    directory = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"The workers' logs are in {directory}", file=sys.stderr)
    compile_kernels()
    stop_event = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
    start_s = time.monotonic()
    with ReplicatedCluster() as cluster, open_fault_harness(cluster, directory, seed, _TRAFFIC_INTERVAL_S) as harness:
        faults = [_FAULTS_BY_NAME[name] for name in fault_names] or _choose_random_faults(harness, fault_count)
        for number, fault in enumerate(faults, start=1):
            progress = f"{time.monotonic() - start_s:5.0f} s  {number}/{len(faults)}  workers: {len(harness.workers)}"
            print(f"{progress}  {fault.__name__}", file=sys.stderr, flush=True)
            _inject_fault(harness, fault)
            if stop_event.is_set():
                del faults[number:]
        harness.wait_until(lambda: harness.audit.published["pages"], "a page")
        print(f"{time.monotonic() - start_s:5.0f} s  comparing with the replay", file=sys.stderr, flush=True)
    audit = harness.audit
    assert any(b":max" in score for score in audit.published["scores"]), "no derived series was scored"
    fault_counts = Counter(fault.__name__ for fault in faults)
    print(f"{len(faults)} faults of {len(fault_counts)} kinds in {time.monotonic() - start_s:.0f} s:")
    print(", ".join(f"{count} {name}" for name, count in fault_counts.most_common()))
    print("No difference in", ", ".join(f"{len(records):,} {name}" for name, records in audit.published.items()))
    print(
        f"All {len(audit.injected_losses)} losses of records were reported, and no others; "
        f"they destroyed {audit.destroyed_input_count:,} unread inputs, and every other input was scored or rejected"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fault_count", nargs="?", type=int, default=200)
    parser.add_argument("seed", nargs="?", type=int, default=0)
    parser.add_argument("--each", action="store_const", const=list(_FAULTS_BY_NAME), dest="fault_names")
    parser.add_argument("--only", nargs="+", choices=_FAULTS_BY_NAME, metavar="NAME", dest="fault_names")
    arguments = parser.parse_args()
    run_soak(arguments.fault_count, arguments.seed, arguments.fault_names or ())


if __name__ == "__main__":
    main()
