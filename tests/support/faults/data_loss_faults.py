"""Faults in which Kafka loses records, offsets or topics. The truncations need a private cluster."""

import contextlib
import time

from streamrcf.rejection_causes import RejectionCause
from tests.support.faults.harness import PARTITION_COUNT
from tests.support.faults.output_audit import DataLoss
from tests.support.faults.traffic import INPUT_PARTITION_COUNT
from tests.support.faults.worker_faults import assert_workers_exit_naming_topic

# Enough records for several record batches, and in the changelog for more than one checkpoint.
_MIN_TRUNCATED_RECORDS = 20
# Long enough for each client of a worker to request the metadata of a missing topic.
_MISSING_TOPIC_S = 3


def truncate_input(harness):
    """Lose input that was already read, under running workers."""
    with _truncate_drained_input(harness) as truncate:
        truncate()
    harness.wait_for_recovery()


def truncate_input_and_refill(harness):
    """Lose input that was already read, and let the log grow past the committed offset before a worker starts."""
    with contextlib.ExitStack() as stopped_group:
        with _truncate_drained_input(harness) as truncate:
            stopped_group.enter_context(harness.stop_all_workers())
            loss = truncate()
        _wait_for_end_offset(harness, loss.topic, loss.partition, loss.offsets.stop + 1)
    harness.wait_for_recovery()


def truncate_repartition_before_checkpoint(harness):
    """Lose repartition records that a checkpoint covers, under running workers. The state keeps what it learned."""
    topic = harness.app.topic_names.repartition
    reference_log = harness.reference_log
    partition = harness.rng.randrange(PARTITION_COUNT)
    offset = _wait_for_records_to_lose(harness, topic, partition)
    with harness.drain_input():
        last_point_offset = reference_log.find_last_point_offset(partition)
        harness.wait_until(lambda: reference_log.read_checkpoint_offset(partition) > last_point_offset, "a checkpoint")
        with contextlib.ExitStack() as frozen_workers:
            # An idle worker still appends to the topic, and the reference log must have every record that is lost.
            for worker in harness.workers.values():
                frozen_workers.enter_context(worker.freeze())
            records = reference_log.read_new_records(partition)
            loss = _truncate_partition(harness, topic, partition, offset)
        last_offset, _ = records[-1]
        reference_log.record_truncation(partition, records, loss.offsets.start, learned_offset=last_offset + 1)
    harness.wait_for_recovery()


def truncate_repartition_after_checkpoint(harness):
    """Lose repartition records whose output is committed and that no checkpoint covers, together with the worker."""
    topic = harness.app.topic_names.repartition
    reference_log = harness.reference_log
    partition = harness.rng.randrange(PARTITION_COUNT)
    with contextlib.ExitStack() as stopped_group:
        with harness.drain_input():
            stopped_group.enter_context(harness.stop_all_workers())
        harness.start_worker("no-checkpoints", env={"STREAMRCF_WORKER__CHECKPOINT_EVERY": "PT1H"}).wait_until_ready()
        offset = _wait_for_records_to_lose(harness, topic, partition)
        with harness.drain_input():
            harness.workers.pop("no-checkpoints").kill()
            records = reference_log.read_new_records(partition)
            learned_offset = reference_log.read_checkpoint_offset(partition)
            loss = _truncate_partition(harness, topic, partition, offset)
            reference_log.record_truncation(partition, records, loss.offsets.start, learned_offset)
    harness.wait_for_recovery()


def truncate_changelog(harness):
    """Lose the latest checkpoints. No point is lost, because the repartition topic still has them all."""
    topic = harness.app.topic_names.changelog
    partition = harness.rng.randrange(PARTITION_COUNT)
    harness.kafka.truncate_partition(topic, partition, _wait_for_records_to_lose(harness, topic, partition))
    harness.wait_for_recovery()


def delete_group_offsets(harness):
    with harness.stop_all_workers():
        harness.kafka.delete_group(harness.app.app_id)
    harness.wait_for_recovery()


def expire_unread_input(harness, should_delete_offsets=False):
    """Let retention remove input that arrived while no worker ran."""
    topic = harness.app.input_topic
    partition = harness.rng.randrange(INPUT_PARTITION_COUNT)
    with harness.stop_all_workers():
        committed_offset = harness.kafka.get_committed_offsets(harness.app.app_id, topic)[partition]
        _wait_for_end_offset(harness, topic, partition, committed_offset + 1)
        records = harness.kafka.read_records(topic, {partition: committed_offset})
        lost_offsets = range(committed_offset, records[-1].offset() + 1)
        harness.kafka.delete_records(topic, partition, lost_offsets.stop)
        harness.audit.record_destroyed_inputs(record.value() for record in records)
        harness.audit.injected_losses.append(DataLoss(RejectionCause.LOST_TO_RETENTION, topic, partition, lost_offsets))
        if should_delete_offsets:
            harness.kafka.delete_group(harness.app.app_id)
    harness.wait_for_recovery()


def expire_unread_input_and_group_offsets(harness):
    expire_unread_input(harness, should_delete_offsets=True)


def recreate_input_topic(harness):
    """Delete the input topic under running workers, which must not auto-create it, and create it again."""
    topic = harness.app.input_topic
    with harness.drain_input():
        harness.kafka.delete_topic(topic)
        time.sleep(_MISSING_TOPIC_S)
        _assert_topic_is_missing(harness, topic)
        harness.kafka.create_topic(topic, INPUT_PARTITION_COUNT)
    harness.wait_for_recovery()


def delete_scores_topic(harness):
    """Delete an output topic under running workers. They must exit without auto-creating it; a restart creates it."""
    topic = harness.app.topic_names.scores
    with harness.drain_input():
        harness.collector.read_to_end()
        harness.collector.close()
        harness.kafka.delete_topic(topic)
    assert_workers_exit_naming_topic(harness, topic)
    _assert_topic_is_missing(harness, topic)
    for name in harness.workers:
        harness.start_worker(name)
    harness.wait_for_assignment()
    harness.collector.open()
    harness.wait_for_recovery()


@contextlib.contextmanager
def _truncate_drained_input(harness):
    """Drain the input for the block, and yield a function that truncates an input partition and returns the loss."""
    topic = harness.app.input_topic
    partition = harness.rng.randrange(INPUT_PARTITION_COUNT)
    offset = _wait_for_records_to_lose(harness, topic, partition)
    with harness.drain_input():
        yield lambda: _truncate_partition(harness, topic, partition, offset)


def _truncate_partition(harness, topic, partition, offset):
    """Truncate a partition, and require a report of the lost offsets that the group had committed. Return that loss."""
    committed_offset = harness.kafka.get_committed_offsets(harness.app.app_id, topic)[partition]
    end_offset = harness.kafka.truncate_partition(topic, partition, offset)
    loss = DataLoss(RejectionCause.LOST_TO_TRUNCATION, topic, partition, range(end_offset, committed_offset))
    harness.audit.injected_losses.append(loss)
    return loss


def _wait_for_records_to_lose(harness, topic, partition):
    """Return the current end offset once records follow it, so that a truncation there never affects earlier faults."""
    offset = harness.kafka.get_end_offsets(topic)[partition]
    _wait_for_end_offset(harness, topic, partition, offset + _MIN_TRUNCATED_RECORDS)
    return offset


def _wait_for_end_offset(harness, topic, partition, offset):
    description = f"{topic} partition {partition} to reach offset {offset}"
    harness.wait_until(lambda: harness.kafka.get_end_offsets(topic)[partition] >= offset, description)


def _assert_topic_is_missing(harness, topic):
    assert topic not in harness.kafka.get_partition_counts(), f"a client auto-created the deleted topic {topic}"
