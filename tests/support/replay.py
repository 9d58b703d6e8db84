"""The reference output of an application: one uninterrupted pass over its repartition topic, without a broker."""

import contextlib

import orjson

from streamrcf.detect.output.scores import Scores
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.evidence_receiver import EvidenceReceiver
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.processing.outputs import AlertOutput, PageOutput
from streamrcf.processing.payloads import EvidenceReport
from streamrcf.processing.processor import PartitionProcessor
from streamrcf.processing.rejections import EncodedRejection
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.running_clock import RunningClock
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import CheckpointMarker

OUTPUT_NAMES = ("scores", "alerts", "pages", "rejected")
# Large enough that no series is evicted from memory.
_UNLIMITED_MEMORY_BYTES = 2**50


def receive_evidence(values):
    """Return the text of each row of evidence that reaches the grouper from the record `values` of its partition."""
    receiver = EvidenceReceiver({}, 1, RunningClock())
    payloads = (RepartitionRecord.deserialize(value).payload for value in values)
    batches = [receiver.receive_report(payload) for payload in payloads if isinstance(payload, EvidenceReport)]
    return [repr(row) for evidence in batches if evidence for row in evidence.iter_rows()]


def replay_partitions(settings, records_by_partition, directory):
    """Process the (offset, value) records of each partition, and return the decoded output by output name.

    The further entry "evidence" has the text of each row of evidence that the partitions report.
    """
    outputs = {name: [] for name in (*OUTPUT_NAMES, "evidence")}
    topic = TopicNames(settings.app_id).repartition
    for partition, records in records_by_partition.items():
        database = RocksDBPartition(directory / f"replay-{partition}")
        marker = CheckpointMarker("", settings.worker.partitions)
        memory_budget = MemoryBudget(_UNLIMITED_MEMORY_BYTES)
        processor = PartitionProcessor(settings, partition, database, marker, memory_budget, topic)
        with contextlib.closing(processor):
            for output in processor.process_records(records):
                if isinstance(output, EncodedRejection):
                    outputs["rejected"].append(orjson.loads(output.json))
                elif isinstance(output, AlertOutput):
                    outputs["alerts"].append(output.record)
                elif isinstance(output, PageOutput):
                    outputs["pages"].append(output.record)
                elif isinstance(output, EvidenceReport) and output.evidence:
                    outputs["evidence"] += map(repr, output.evidence.iter_rows())
                elif isinstance(output, Scores):
                    outputs["scores"] += map(orjson.loads, output.encode())
        database.delete_database()
    return outputs
