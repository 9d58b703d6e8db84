"""The order of the steps of a checkpoint."""

from collections.abc import Awaitable, Callable, Mapping

from aiokafka import TopicPartition

from streamrcf.processing.processor import PartitionProcessor
from streamrcf.state.keys import BEGIN_MARKER_KEY
from streamrcf.worker.client_protocols import PartitionTruncatedError, WorkerProducer
from streamrcf.worker.monitoring import metrics

# Commits the worker's offsets, and raises FencedError if the worker no longer owns its partitions.
CommitFunction = Callable[[], Awaitable[None]]


async def write_checkpoint(
    processors: Mapping[TopicPartition, PartitionProcessor], producer: WorkerProducer, commit: CommitFunction
) -> None:
    """Save each processor to its changelog partition, which is its key in `processors`.

    A crash or a pause between any two steps may repeat output, and loses none. A commit succeeds only for the owner of
    the partitions, so it proves that every later owner sees all that was written before it.
    """
    # 1. Deliver the output first: points in a checkpoint are never scored again.
    await producer.flush()

    # 2. Write a begin marker. Its offset is the version, which a later owner disregards if this worker stalls halfway.
    for changelog in processors:
        producer.add_records(changelog, [(BEGIN_MARKER_KEY, b"", None)])
    versions = await producer.flush()
    truncated = [key for key, processor in processors.items() if versions[key] <= processor.checkpoint_version]
    if truncated:
        raise PartitionTruncatedError(truncated)
    await commit()

    # 3. Write the series' new history and the manifest. No restore uses them yet.
    checkpoints = {key: processor.prepare_checkpoint(versions[key]) for key, processor in processors.items()}
    for changelog, checkpoint in checkpoints.items():
        producer.add_records(changelog, [(key, value, None) for key, value in checkpoint.entries])
        metrics.changelog_bytes.inc(sum(len(key) + len(value) for key, value in checkpoint.entries))
    await producer.flush()

    # 4. Write the commit marker: from here on, a restore starts from this checkpoint.
    for changelog, checkpoint in checkpoints.items():
        producer.add_records(changelog, [(*checkpoint.commit_marker, None)])
    marker_offsets = await producer.flush()
    await commit()

    # 5. Update RocksDB, in one write together with its changelog position.
    for changelog, checkpoint in checkpoints.items():
        processors[changelog].apply_checkpoint(checkpoint, marker_offsets[changelog] + 1)

    # 6. Write the tombstones last, when no owner can need the previous checkpoint.
    for changelog, checkpoint in checkpoints.items():
        producer.add_records(changelog, [(key, None, None) for key in checkpoint.obsolete_keys])
    await producer.flush()
