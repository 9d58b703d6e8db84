"""Faults of a worker process, of its data directory, and of its writes to Kafka."""

import resource
import shutil
import signal
import time

import psutil

from tests.support.faults.checkpoint_steps import CHECKPOINT_STEPS, FAULT_VARIABLE

# Longer than the session timeout of the harness.
_LONE_WORKER_FREEZE_S = 3
# Long enough for a new owner's first checkpoint.
_FIRST_CHECKPOINT_DELAY_S = 0.5
_CORRUPTED_BYTES = 64
_MANIFEST_CORRUPTION_PROBABILITY = 0.3
# Enough for the worker's log, and too little for RocksDB's files.
_MAX_FILE_BYTES = 4000
# Smaller than any record batch.
_REFUSING_MESSAGE_LIMIT_BYTES = 100


def add_worker(harness):
    harness.start_worker()
    harness.wait_for_recovery()


def remove_worker(harness):
    harness.workers.pop(harness.choose_worker_name()).stop()
    harness.wait_for_recovery()


def stop_and_restart_worker(harness):
    name = harness.choose_worker_name()
    harness.workers[name].stop()
    _restart_worker(harness, name)


def kill_and_restart_worker(harness):
    # The delay varies the worker's position in its poll loop.
    time.sleep(harness.rng.random())
    name = harness.choose_worker_name()
    harness.workers[name].kill()
    _restart_worker(harness, name)


def kill_worker_permanently(harness):
    """The other workers take over its partitions, from their standby copies."""
    harness.workers.pop(harness.choose_worker_name()).kill()
    harness.wait_for_recovery()


def kill_worker_in_checkpoint(harness, steps=None):
    """Kill one worker once after each of `steps`, by default after one random step."""
    name = harness.choose_worker_name()
    harness.workers[name].stop()
    for step in steps or [harness.rng.choice(CHECKPOINT_STEPS)]:
        worker = _start_with_checkpoint_fault(harness, name, signal.SIGKILL, step)
        assert worker.wait_for_exit() == -signal.SIGKILL, worker.log
    _restart_worker(harness, name)


def freeze_worker(harness):
    """Suspend a worker for longer than its session timeout, so that it resumes as a zombie."""
    name = harness.choose_worker_name()
    harness.workers[name].process.send_signal(signal.SIGSTOP)
    _resume_after_takeover(harness, name)


def freeze_worker_in_checkpoint(harness, step=None):
    name = harness.choose_worker_name()
    harness.workers[name].stop()
    worker = _start_with_checkpoint_fault(harness, name, signal.SIGSTOP, step or harness.rng.choice(CHECKPOINT_STEPS))
    process = psutil.Process(worker.process.pid)
    harness.wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "the worker to suspend itself")
    _resume_after_takeover(harness, name)


def delete_data_directory(harness):
    name = harness.choose_worker_name()
    harness.workers[name].kill()
    shutil.rmtree(harness.workers[name].data_directory)
    _restart_worker(harness, name)


def corrupt_data_directory(harness):
    name = harness.choose_worker_name()
    harness.workers[name].stop()
    for path in sorted(harness.workers[name].data_directory.rglob("*")):
        is_manifest = path.name.startswith("MANIFEST")
        if path.suffix == ".sst" or (is_manifest and harness.rng.random() < _MANIFEST_CORRUPTION_PROBABILITY):
            with path.open("r+b") as file:
                file.seek(harness.rng.randrange(path.stat().st_size // 2))
                file.write(harness.rng.randbytes(_CORRUPTED_BYTES))
    _restart_worker(harness, name)


def fill_disk(harness):
    """Start a worker under a file size limit, which makes its writes fail as a full disk does."""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))

    name = harness.choose_worker_name()
    harness.workers[name].stop()
    worker = harness.start_worker(name, preexec_fn=limit_file_size)
    assert worker.wait_for_exit() == 1, worker.log
    assert "cannot use the data directory" in worker.log
    _restart_worker(harness, name)


def refuse_writes(harness, topic=None):
    """Make the broker refuse every write to `topic`, by default a random one of the application, until workers exit."""
    names = harness.app.topic_names
    topic = topic or harness.rng.choice([names.repartition, names.scores, names.changelog])
    original_limit = harness.kafka.get_topic_config(topic)["max.message.bytes"]
    harness.kafka.alter_topic(topic, {"max.message.bytes": _REFUSING_MESSAGE_LIMIT_BYTES})
    assert_workers_exit_naming_topic(harness, topic)
    harness.kafka.alter_topic(topic, {"max.message.bytes": original_limit})
    for name in harness.workers:
        harness.start_worker(name)
    harness.wait_for_recovery()


def assert_workers_exit_naming_topic(harness, topic):
    for worker in harness.workers.values():
        assert worker.wait_for_exit() == 1, worker.log
        assert f"cannot write to {topic}" in worker.log, worker.log


def _restart_worker(harness, name):
    harness.start_worker(name)
    harness.wait_for_recovery()


def _start_with_checkpoint_fault(harness, name, signal_number, step):
    environment = {FAULT_VARIABLE: f"{signal_number.name} {step}"}
    return harness.start_worker(name, module="tests.support.faults.interrupted_checkpoint", env=environment)


def _resume_after_takeover(harness, name):
    frozen_worker = harness.workers.pop(name)
    if harness.workers:
        harness.wait_for_assignment()
        # Half of the time, the zombie resumes before the first checkpoint of the new owners.
        time.sleep(harness.rng.choice([0, _FIRST_CHECKPOINT_DELAY_S]))
    else:
        time.sleep(_LONE_WORKER_FREEZE_S)
    frozen_worker.process.send_signal(signal.SIGCONT)
    harness.workers[name] = frozen_worker
    harness.wait_for_recovery()
