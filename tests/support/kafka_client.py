"""Administration, produce and consume calls that tests make on a running Kafka cluster."""

import contextlib
import uuid

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from tests.support.waiting import DEFAULT_TIMEOUT_S, wait_until

_REQUEST_TIMEOUT_S = 60
_CONSUME_BATCH_RECORDS = 10_000
_CONSUME_TIMEOUT_S = 0.02


def make_unique_name(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class KafkaClient:
    """A client of the cluster at `brokers`. A method that changes the cluster returns once the change is visible."""

    def __init__(self, brokers):
        self.brokers = brokers

    def get_client_config(self, **overrides):
        """Return the configuration of a confluent_kafka client that never triggers topic auto-creation."""
        return {"bootstrap.servers": self.brokers, "log_level": 0, "allow.auto.create.topics": False, **overrides}

    @contextlib.contextmanager
    def open_admin_client(self):
        # The generator keeps a reference during the block: a garbage-collected client abandons its requests.
        admin = AdminClient(self.get_client_config())
        yield admin

    def get_metadata(self):
        with self.open_admin_client() as admin:
            return admin.list_topics(timeout=_REQUEST_TIMEOUT_S)

    def get_partition_counts(self):
        """Return the partition count of every topic, by topic name."""
        return {name: len(topic.partitions) for name, topic in self.get_metadata().topics.items()}

    def create_topic(self, name=None, partitions=1, config=None, replication_factor=-1):
        """Create a topic and return its name. A `replication_factor` of -1 selects the broker's default."""
        name = name or make_unique_name()
        topic = NewTopic(name, partitions, replication_factor, config=_stringify_values(config or {}))
        with self.open_admin_client() as admin:
            admin.create_topics([topic])[name].result()
        wait_until(lambda: name in self.get_partition_counts(), description=f"creation of topic {name}")
        return name

    def delete_topic(self, name):
        with self.open_admin_client() as admin:
            admin.delete_topics([name])[name].result()
        wait_until(lambda: name not in self.get_partition_counts(), description=f"deletion of topic {name}")

    def add_partitions(self, topic, total_count):
        with self.open_admin_client() as admin:
            admin.create_partitions([NewPartitions(topic, total_count)])[topic].result()
        wait_until(lambda: self.get_partition_counts()[topic] == total_count, description=f"new partitions of {topic}")

    def get_topic_config(self, topic):
        resource = ConfigResource("topic", topic)
        with self.open_admin_client() as admin:
            return {key: entry.value for key, entry in admin.describe_configs([resource])[resource].result().items()}

    def alter_topic(self, topic, config):
        config = _stringify_values(config)
        entries = [ConfigEntry(*item, incremental_operation=AlterConfigOpType.SET) for item in config.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        with self.open_admin_client() as admin:
            admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: config.items() <= self.get_topic_config(topic).items(), description=f"{config} on {topic}")

    def delete_records(self, topic, partition=0, before_offset=OFFSET_END):
        """Advance the log start offset of a partition to `before_offset`, as retention does."""
        with self.open_admin_client() as admin:
            for deletion in admin.delete_records([TopicPartition(topic, partition, before_offset)]).values():
                deletion.result()

    def get_end_offsets(self, topic):
        """Return the end offset of each partition of `topic`, by partition. A missing topic has no partitions."""
        partition_count = self.get_partition_counts().get(topic, 0)
        if not partition_count:
            return {}
        request = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partition_count)}

        def request_offsets():
            # The request fails while a partition has no leader.
            with self.open_admin_client() as admin, contextlib.suppress(KafkaException):
                futures = admin.list_offsets(request, request_timeout=_REQUEST_TIMEOUT_S)
                return {key.partition: future.result().offset for key, future in futures.items()}

        return wait_until(request_offsets, description=f"end offsets of {topic}")

    def get_committed_offsets(self, group_id, topic):
        """Return the offsets that consumer group `group_id` has committed on `topic`, by partition."""
        with self.open_admin_client() as admin:
            futures = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group_id)])
            committed = futures[group_id].result().topic_partitions
        return {entry.partition: entry.offset for entry in committed if entry.topic == topic and entry.offset >= 0}

    def delete_group(self, group_id):
        """Delete consumer group `group_id` and its committed offsets, as soon as it has no members."""

        def request_deletion():
            with self.open_admin_client() as admin:
                error = admin.delete_consumer_groups([group_id])[group_id].exception()
            if error and error.args[0].code() != KafkaError.NON_EMPTY_GROUP:
                raise error
            return error is None

        wait_until(request_deletion, description=f"group {group_id} to have no members")

    def produce(self, topic, records, producer_config=None):
        """Produce `records`. Each is a value in bytes, or a dict of value, key, partition, timestamp and headers."""
        errors = []
        config = {"enable.idempotence": True, "queue.buffering.max.messages": 0} | (producer_config or {})
        producer = Producer(self.get_client_config(**config))
        for record in records:
            fields = record if isinstance(record, dict) else {"value": record}
            producer.produce(topic, on_delivery=lambda error, _: error and errors.append(error), **fields)
        if producer.flush(DEFAULT_TIMEOUT_S) or errors:
            raise RuntimeError(f"records were not delivered to {topic}: {errors[:1]}")

    def read_records(self, topic, start_offsets=None):
        """Return the committed confluent_kafka messages of `topic`, ordered within a partition; [] if it is missing.

        `start_offsets` selects partitions, and the first offset to read in each. The default is the whole topic.
        """
        if start_offsets is None:
            start_offsets = dict.fromkeys(range(self.get_partition_counts().get(topic, 0)), OFFSET_BEGINNING)
        unread_partitions = set(start_offsets)
        config = {
            "group.id": make_unique_name(),
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        records = []
        with contextlib.closing(Consumer(self.get_client_config(**config))) as consumer:
            consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in start_offsets.items()])
            while unread_partitions:
                for message in consumer.consume(_CONSUME_BATCH_RECORDS, _CONSUME_TIMEOUT_S):
                    if not message.error():
                        records.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unread_partitions.discard(message.partition())
                    else:
                        raise KafkaException(message.error())
        return records


def _stringify_values(config):
    return {key: str(value) for key, value in config.items()}
