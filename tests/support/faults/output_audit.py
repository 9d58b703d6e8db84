"""Accounts for every input and every output of an application under faults.

An input must be scored or rejected, unless a fault destroyed it. Each loss of records must be reported, and no other
loss may be. Inputs are identified by their content, without the worker's own bookkeeping.
"""

import threading
from collections import Counter
from datetime import datetime
from typing import NamedTuple

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from streamrcf.points import MAX_REJECTIONS_PER_RECORD
from streamrcf.rejection_causes import RejectionCause
from tests.support.kafka_client import make_unique_name
from tests.support.replay import OUTPUT_NAMES

# With librdkafka's defaults, a client takes over a minute to leave a frozen broker.
FAILOVER_CLIENT_CONFIG = {
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 2000,
    "api.version.request.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 2000,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.max.ms": 500,
}
_LOSS_CAUSES = (RejectionCause.LOST_TO_RETENTION, RejectionCause.LOST_TO_TRUNCATION)
_CONSUME_BATCH_RECORDS = 100_000


class DataLoss(NamedTuple):
    """Records that Kafka lost, at `offsets` of one partition."""

    cause: str
    topic: str
    partition: int
    offsets: range

    def contains(self, other):
        is_same_partition = (self.cause, self.topic, self.partition) == (other.cause, other.topic, other.partition)
        return (
            is_same_partition and self.offsets.start <= other.offsets.start <= other.offsets.stop <= self.offsets.stop
        )

    def overlaps(self, other):
        shared_offsets = range(max(self.offsets.start, other.offsets.start), min(self.offsets.stop, other.offsets.stop))
        return bool(shared_offsets) and self.contains(other._replace(offsets=shared_offsets))


class OutputAudit:
    """`published` has the distinct records of each output, as canonical JSON, without the reports of lost records."""

    def __init__(self):
        self.published = {name: set() for name in OUTPUT_NAMES}
        self.injected_losses = []
        self.reported_losses = []
        self.destroyed_input_count = 0
        self._pending_inputs = set()
        self._lock = threading.Lock()

    def expect_output(self, input_values):
        """Expect a score or a rejection for each of `input_values`, which are record values."""
        with self._lock:
            self._pending_inputs.update(map(_identify_input, input_values))

    def record_destroyed_inputs(self, input_values):
        """Stop expecting output for `input_values`, which a fault removed before a worker could read them."""
        identities = set(map(_identify_input, input_values))
        with self._lock:
            self.destroyed_input_count += len(self._pending_inputs & identities)
            self._pending_inputs -= identities

    def get_pending_inputs(self):
        with self._lock:
            return set(self._pending_inputs)

    def add_output(self, output_name, record):
        if _is_loss_report(record):
            offsets = range(record["offset"], record["offset"] + record["records"])
            self.reported_losses.append(DataLoss(record["cause"], record["topic"], record["partition"], offsets))
            return
        self.published[output_name].add(_encode_canonically(record))
        if output_name in ("scores", "rejected"):
            with self._lock:
                self._pending_inputs.discard(_identify_output(record))

    def find_unreported_losses(self):
        return [
            loss for loss in self.injected_losses if not any(report.contains(loss) for report in self.reported_losses)
        ]

    def assert_consistent(self, reference, discarded):
        """Assert that all is accounted for, and that the published output equals `reference`.

        `reference` and `discarded` have lists of records by output name. `discarded` may have been published too: it is
        the output of repartition records that Kafka lost before a checkpoint covered them.
        """
        pending_inputs = self.get_pending_inputs()
        assert not pending_inputs, f"inputs were neither scored nor rejected: {_summarize_entries(pending_inputs)}"
        assert not self.find_unreported_losses(), f"losses were not reported: {self.find_unreported_losses()}"
        false_reports = [
            report for report in self.reported_losses if not any(map(report.overlaps, self.injected_losses))
        ]
        assert not false_reports, f"losses were reported that did not occur: {false_reports}"
        rejections = [record for record in reference["rejected"] if not _is_loss_report(record)]
        identity_counts = Counter(map(_identify_output, reference["scores"] + rejections))
        repeated_inputs = [identity for identity, count in identity_counts.items() if count > 1]
        assert not repeated_inputs, f"inputs were processed more than once: {_summarize_entries(repeated_inputs)}"
        rejection_counts = Counter(
            (record["topic"], record["partition"], record["offset"], record.get("series")) for record in rejections
        )
        assert max(rejection_counts.values(), default=0) <= MAX_REJECTIONS_PER_RECORD, rejection_counts.most_common(1)
        for output_name, published in self.published.items():
            expected = {_encode_canonically(record) for record in reference[output_name] if not _is_loss_report(record)}
            unexpected = published - expected - set(map(_encode_canonically, discarded[output_name]))
            assert not unexpected, f"{output_name} differ from the replay: {_summarize_entries(unexpected)}"
            assert expected <= published, (
                f"{output_name} were not published: {_summarize_entries(expected - published)}"
            )


class OutputCollector:
    """Passes the records of the application's output topics to `audit`, reading each of them once."""

    def __init__(self, app, audit):
        self._app = app
        self._audit = audit
        self._output_name_by_topic = {getattr(app.topic_names, name): name for name in OUTPUT_NAMES}
        self._consumer = None

    def open(self):
        """Start reading from the beginning of the topics, which must exist."""
        config = {"group.id": make_unique_name(), "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        self._consumer = Consumer(self._app.kafka.get_client_config(**FAILOVER_CLIENT_CONFIG, **config))
        partition_counts = self._app.kafka.get_partition_counts()
        self._consumer.assign(
            [
                TopicPartition(topic, partition, OFFSET_BEGINNING)
                for topic in self._output_name_by_topic
                for partition in range(partition_counts[topic])
            ]
        )

    def poll(self):
        """Pass on the records that have arrived. The client itself retries after an error."""
        if self._consumer is not None:
            self._add_messages(
                message for message in self._consumer.consume(_CONSUME_BATCH_RECORDS, 0) if not message.error()
            )

    def read_to_end(self):
        """Pass on every record that the topics hold now."""
        for topic in self._output_name_by_topic:
            self._add_messages(self._app.kafka.read_records(topic))

    def close(self):
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _add_messages(self, messages):
        for message in messages:
            self._audit.add_output(self._output_name_by_topic[message.topic()], orjson.loads(message.value()))


def _identify_input(value):
    """Return (series name, time in seconds) for an event, and the text for a record that is not JSON."""
    try:
        event = orjson.loads(value)
    except orjson.JSONDecodeError:
        return value.decode()
    return event["series"], event["timestamp"]


def _identify_output(record):
    """Return the result of _identify_input for the input of a score or a rejection."""
    if record.get("timestamp"):
        return record["series"], datetime.fromisoformat(record["timestamp"]).timestamp()
    return record.get("text", record["id"])


def _is_loss_report(record):
    return record.get("cause") in _LOSS_CAUSES


def _encode_canonically(record):
    return orjson.dumps(record, option=orjson.OPT_SORT_KEYS)


def _summarize_entries(entries):
    return f"{len(entries)}, for example {min(entries, key=str)}"
