"""The fetcher, the producer and the offset requests on real Kafka."""

import asyncio
import tracemalloc

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from confluent_kafka import Producer

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka import fetcher as fetcher_module
from streamrcf.kafka import offsets
from streamrcf.kafka import producer as producer_module
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.fetch_result import UNLIMITED_RECORDS
from streamrcf.kafka.fetcher import PartitionFetcher
from streamrcf.kafka.producer import SEQUENCE_MODULUS, BatchProducer, PartitionTruncatedError
from streamrcf.kafka.topic_reader import open_topic_reader
from tests.support.kafka_client import make_unique_name
from tests.support.response_faults import edit_first_responses, intercept_requests, set_partition_errors

COORDINATOR_LOAD_IN_PROGRESS = 14
OFFSET_NOT_AVAILABLE = 78


def run_with_client(kafka, operation):
    async def run_operation():
        async with ClusterClient(load_settings(brokers=kafka.brokers)) as client:
            return await operation(client)

    return asyncio.run(run_operation())


def create_partition(kafka, values=(), **topic_options):
    topic = kafka.create_topic(**topic_options)
    kafka.produce(topic, values)
    return TopicPartition(topic, 0)


async def iter_polls(client, partitions, max_records=UNLIMITED_RECORDS):
    """Yield the records of each poll, from offset 0 until every partition is caught up."""
    fetcher = PartitionFetcher(client)
    fetcher.seek_and_resume(dict.fromkeys(partitions, 0))
    while True:
        results = (await fetcher.poll(dict.fromkeys(partitions, max_records), 0.1)).values()
        yield [record for result in results for record in result.records]
        if all(result.is_caught_up for result in results):
            fetcher.reset()
            return


def fetch_values(kafka, partition):
    async def collect_values(client):
        return [record.value async for records in iter_polls(client, [partition]) for record in records]

    return run_with_client(kafka, collect_values)


def read_values(kafka, partition):
    return [record.value() for record in kafka.read_records(partition.topic)]


async def write_values(producer, partition, *values):
    producer.add_records(partition, [(None, value, None) for value in values])
    return await producer.flush()


def test_aborted_transactions_and_control_records_are_skipped(kafka):
    partition = create_partition(kafka)
    producer = Producer(kafka.get_client_config(**{"transactional.id": make_unique_name()}))
    producer.init_transactions(60)
    for value in (b"committed", b"aborted", b"committed again", b"aborted"):
        producer.begin_transaction()
        producer.produce(partition.topic, value)
        producer.flush(60)
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)(60)
    assert fetch_values(kafka, partition) == [b"committed", b"committed again"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_poll_memory_is_bounded_in_decompressed_bytes(kafka, codec):
    topic = kafka.create_topic(partitions=5)
    records = [{"partition": index % 5, "value": b"{}" + b" " * 8_000_000} for index in range(20)]
    kafka.produce(topic, records, producer_config={"compression.type": codec, "message.max.bytes": 20_000_000})

    async def count_records(client):
        partitions = [TopicPartition(topic, index) for index in range(5)]
        return [len(records) async for records in iter_polls(client, partitions)]

    tracemalloc.start()
    record_counts = run_with_client(kafka, count_records)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    kafka.delete_topic(topic)
    assert (sum(record_counts), max(record_counts)) == (20, 3)
    assert peak_bytes < 120_000_000


def test_partition_with_zero_limit_does_not_block_others_at_the_memory_limits(kafka, monkeypatch):
    monkeypatch.setattr(fetcher_module, "_MAX_FETCHED_BYTES", 1)
    monkeypatch.setattr(fetcher_module, "_MAX_DECOMPRESSED_BYTES", 1)
    values = [b"%d" % index for index in range(5)]
    partitions = [create_partition(kafka, values) for _ in range(2)]

    async def poll_in_turns(client):
        fetcher = PartitionFetcher(client)
        fetcher.seek_and_resume(dict.fromkeys(partitions, 0))
        polled_values = []
        for partition in partitions * len(values):
            while not (records := (await fetcher.poll({partition: 1}, 0.1))[partition].records):
                pass
            polled_values.append(records[0].value)
        fetcher.reset()
        return polled_values

    assert run_with_client(kafka, poll_in_turns) == sorted(values * 2)


def test_fetch_error_codes_are_retried(kafka, monkeypatch):
    partition = create_partition(kafka, [b"a", b"b"])

    def fail_fetch(response):
        set_partition_errors(response, OFFSET_NOT_AVAILABLE)

    requests = edit_first_responses(monkeypatch, FetchRequest, fail_fetch)
    assert fetch_values(kafka, partition) == [b"a", b"b"]
    assert len(requests) > 2


@pytest.mark.parametrize("error_code", [COORDINATOR_LOAD_IN_PROGRESS, 0], ids=["loading", "partition omitted"])
def test_offset_fetch_without_offsets_is_retried(kafka, monkeypatch, error_code):
    partition = create_partition(kafka, [b"a"])
    group_id = make_unique_name()

    def remove_offsets(response):
        response.topics = []
        response.error_code = error_code

    edit_first_responses(monkeypatch, OffsetFetchRequest, remove_offsets)

    async def commit_and_fetch():
        async with open_topic_reader(load_settings(brokers=kafka.brokers), partition.topic, group_id) as reader:
            await reader.commit_offsets({partition: (1, "metadata")})
            return await reader.fetch_committed_offsets()

    assert asyncio.run(commit_and_fetch()) == {partition: (1, "metadata")}


def test_offset_commit_error_is_raised(kafka):
    too_much_metadata = {create_partition(kafka): (0, "x" * 5000)}
    with pytest.raises(errors.OffsetMetadataTooLargeError, match="partition 0"):
        run_with_client(kafka, lambda client: offsets.commit_offsets(client, make_unique_name(), too_much_metadata))


def test_offset_commit_is_retried_while_the_coordinator_loads(kafka, monkeypatch):
    new_offsets = {create_partition(kafka): (0, "")}
    requests = edit_first_responses(
        monkeypatch, OffsetCommitRequest, lambda response: set_partition_errors(response, COORDINATOR_LOAD_IN_PROGRESS)
    )
    run_with_client(kafka, lambda client: offsets.commit_offsets(client, make_unique_name(), new_offsets))
    assert len(requests) == 3


def test_list_offsets_error_is_not_taken_for_an_offset(kafka, monkeypatch):
    partition = create_partition(kafka, [b"a", b"b"])

    def fail_lookup(response):
        response.topics = [(partition.topic, [(0, OFFSET_NOT_AVAILABLE, -1, 0)])]

    edit_first_responses(monkeypatch, OffsetRequest, fail_lookup)
    assert run_with_client(kafka, lambda client: offsets.fetch_end_offsets(client, [partition])) == {partition: 2}


def test_flush_returns_the_last_offset_of_several_batches(kafka):
    partition = create_partition(kafka)
    values = [b"%d" % index * 40 for index in range(100)]
    last_offsets = run_with_client(
        kafka, lambda client: write_values(BatchProducer(client, max_batch_bytes=500), partition, *values)
    )
    assert last_offsets == {partition: 99}
    assert read_values(kafka, partition) == values


def test_producer_sequence_wraps_to_zero(kafka, monkeypatch, caplog):
    partition = create_partition(kafka, [b"other producer"])
    state = []

    def create_state(producer_id, producer_epoch, create=producer_module._SequenceState):
        state.append(create(producer_id, producer_epoch, next_sequence=SEQUENCE_MODULUS - 3))
        return state[-1]

    monkeypatch.setattr(producer_module, "_SequenceState", create_state)

    async def write_batches(client):
        producer = BatchProducer(client)
        for _ in range(3):
            await write_values(producer, partition, b"a", b"b")

    run_with_client(kafka, write_batches)
    assert read_values(kafka, partition)[1:] == [b"a", b"b"] * 3
    # A second state would mean that the broker rejected a sequence number.
    assert [entry.next_sequence for entry in state] == [3]
    assert "lost" not in caplog.text


def test_retried_batch_is_written_once(kafka, monkeypatch):
    partition = create_partition(kafka)
    edit_first_responses(monkeypatch, InitProducerIdRequest, lambda response: setattr(response, "error_code", 14))
    requests = edit_first_responses(
        monkeypatch, ProduceRequest, lambda response: set_partition_errors(response, errors.RequestTimedOutError.errno)
    )
    assert run_with_client(kafka, lambda client: write_values(BatchProducer(client), partition, b"a")) == {partition: 0}
    assert (len(requests), read_values(kafka, partition)) == (3, [b"a"])


def test_rejected_batch_names_the_topic(kafka):
    partition = create_partition(kafka, config={"max.message.bytes": 10})
    with pytest.raises(StreamrcfError, match=f"cannot write to {partition.topic}: .*MessageSizeTooLarge"):
        run_with_client(kafka, lambda client: write_values(BatchProducer(client), partition, b"a"))


def drop_second_produce_request(monkeypatch):
    """Acknowledge the second batch without sending it, as a broker does that then loses the end of its log."""
    responses = []

    async def handle_request(_, send):
        if len(requests) == 2:
            (topic, ((index, error_code, base_offset, *other_fields),)) = responses[0].topics[0]
            responses[0].topics = [(topic, [(index, error_code, base_offset + 1, *other_fields)])]
            return responses[0]
        responses.append(await send())
        return responses[-1]

    requests = intercept_requests(monkeypatch, ProduceRequest, handle_request)


def test_producer_reports_lost_records_and_continues(kafka, monkeypatch, caplog):
    partition = create_partition(kafka)
    drop_second_produce_request(monkeypatch)

    async def write_batches(client):
        producer = BatchProducer(client)
        for value in (b"kept", b"lost", b"next"):
            await write_values(producer, partition, value)

    run_with_client(kafka, write_batches)
    assert read_values(kafka, partition) == [b"kept", b"next"]
    assert f"lost acknowledged records of topic {partition.topic} partition 0" in caplog.text


def test_strict_topic_gets_no_record_that_depends_on_a_lost_one(kafka, monkeypatch):
    partition = create_partition(kafka)
    drop_second_produce_request(monkeypatch)

    async def write_batches(client):
        producer = BatchProducer(client, strict_topics=[partition.topic])
        await write_values(producer, partition, b"kept")
        await write_values(producer, partition, b"lost")
        with pytest.raises(PartitionTruncatedError):
            await write_values(producer, partition, b"commit marker")
        await write_values(producer, partition, b"after restore")

    run_with_client(kafka, write_batches)
    assert read_values(kafka, partition) == [b"kept", b"after restore"]
