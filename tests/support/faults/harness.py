"""A group of workers under live load, into which faults are injected.

with open_fault_harness(kafka, directory) as harness:
    kill_and_restart_worker(harness)

A fault is a function of the harness that returns once the group has recovered. The end of the block checks the
guarantee: every input is scored or rejected, every loss is reported, and the output equals that of a replay.
"""

import contextlib
import random
import string

from tests.support.application import Application
from tests.support.faults.output_audit import OutputAudit, OutputCollector
from tests.support.faults.reference_log import ReferenceLog
from tests.support.faults.traffic import INPUT_PARTITION_COUNT, TrafficGenerator
from tests.support.waiting import DEFAULT_TIMEOUT_S, wait_until

# Each of three workers gets two.
PARTITION_COUNT = 6
FREQUENT_CHECKPOINT_SETTINGS = {"partitions": PARTITION_COUNT, "session_timeout": "PT2S", "checkpoint_every": "PT0.15S"}
MEMORY_BUDGET_BYTES = 10**9
# With "latest", a worker that mistakes a restart for a first start skips records, which the audit then finds.
_WORKER_SETTINGS = FREQUENT_CHECKPOINT_SETTINGS | {"start": "latest", "memory": MEMORY_BUDGET_BYTES}


class FaultHarness:
    """`workers` has the WorkerProcess of each member of the group, by name. All of them must stay running."""

    def __init__(self, app, seed, traffic_interval_s):
        self.app = app
        self.kafka = app.kafka
        self.rng = random.Random(seed)
        self.workers = {}
        self.audit = OutputAudit()
        self.collector = OutputCollector(app, self.audit)
        self.reference_log = ReferenceLog(app)
        self.traffic = TrafficGenerator(app, self.audit, traffic_interval_s)

    def choose_worker_name(self):
        return self.rng.choice(sorted(self.workers))

    def start_worker(self, name=None, **options):
        """Start a member of the group without waiting for it. The default `name` is the first unused letter."""
        name = name or next(letter for letter in string.ascii_lowercase if letter not in self.workers)
        self.workers[name] = self.app.start_worker(name, **options)
        return self.workers[name]

    @contextlib.contextmanager
    def stop_all_workers(self):
        """Stop the group with SIGTERM for the duration of the block."""
        stopped_workers = self.workers
        self.workers = {}
        for worker in stopped_workers.values():
            worker.stop()
        yield
        for name in stopped_workers:
            self.start_worker(name)

    @contextlib.contextmanager
    def drain_input(self):
        """Pause the traffic during the block, which begins once all input has its output and is committed."""
        with self.traffic.pause():
            self.wait_for_pending_output()
            self.app.wait_until_committed()
            self.app.wait_until_committed(self.app.topic_names.repartition)
            yield

    def wait_until(self, condition, description, timeout_s=DEFAULT_TIMEOUT_S):
        """Wait for `condition` while collecting output. Fail at once if a member of the group exits."""

        def check_condition():
            for worker in self.workers.values():
                worker.assert_running()
            self.collector.poll()
            # A refused connection means that a worker is exiting, which the next call reports.
            with contextlib.suppress(OSError):
                return condition()

        return wait_until(check_condition, timeout_s, f"{description} (logs: {self.app.directory})")

    def wait_for_assignment(self):
        """Wait until every member is ready, and the members together own every partition."""

        def is_assigned():
            workers = self.workers.values()
            is_ready = all(worker.is_ready() for worker in workers)
            return is_ready and sum(worker.get_metric("partitions") for worker in workers) == PARTITION_COUNT

        self.wait_until(is_assigned, "the workers to be ready with all partitions")

    def wait_for_pending_output(self, timeout_s=DEFAULT_TIMEOUT_S):
        """Wait until every input that was sent before this call has been scored or rejected."""
        inputs = self.audit.get_pending_inputs()
        try:
            self.wait_until(lambda: inputs.isdisjoint(self.audit.get_pending_inputs()), "pending output", timeout_s)
        except TimeoutError as error:
            missing = inputs & self.audit.get_pending_inputs()
            error.add_note(f"{len(missing)} inputs have no output, for example {sorted(missing, key=str)[:5]}")
            raise

    def wait_for_recovery(self):
        """Wait until the group is ready, has reported every loss, and has produced output for new input."""
        self.wait_for_assignment()
        self.wait_until(self.audit.get_pending_inputs, "new input")
        self.wait_for_pending_output()
        if losses := self.audit.find_unreported_losses():
            self.wait_until(lambda: not self.audit.find_unreported_losses(), f"a report of {losses}")

    def assert_guarantee(self):
        """Stop the workers once the output is complete, and compare it with a replay. The traffic must have ended."""
        self.wait_for_pending_output()
        self.app.stop_workers()
        self.collector.read_to_end()
        reference = self.reference_log.compute_reference_output()
        assert reference["alerts"], "the traffic raised no alert, so alerts were not compared"
        self.audit.assert_consistent(reference, self.reference_log.compute_discarded_output())
        self.reference_log.assert_evidence_received_once(reference["evidence"])


@contextlib.contextmanager
def open_fault_harness(kafka, directory, seed=0, traffic_interval_s=0.1):
    """Yield a FaultHarness with one worker, named "a", and check the guarantee at the end of the block."""
    with Application(kafka, directory, INPUT_PARTITION_COUNT, worker=_WORKER_SETTINGS) as app:
        harness = FaultHarness(app, seed, traffic_interval_s)
        harness.start_worker().wait_until_ready()
        # The start offsets are final once they are committed.
        harness.wait_until(lambda: kafka.get_committed_offsets(app.app_id, app.input_topic), "the first commit")
        harness.collector.open()
        with contextlib.closing(harness.collector):
            with harness.traffic:
                harness.wait_for_pending_output()
                yield harness
            harness.assert_guarantee()
