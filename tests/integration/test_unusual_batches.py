"""Records and batches that aiokafka's consumer cannot handle, read by a worker and by the alert consumers."""

import asyncio

import orjson
import psutil
import pytest

from streamrcf.config.loader import load_settings
from streamrcf.kafka.decompression import MAX_BATCH_BYTES
from streamrcf.kafka.fetch_result import UnreadableRecord
from streamrcf.kafka.topic_reader import open_topic_reader
from tests.support.application import Application
from tests.support.events import encode_keyed, generate_events
from tests.support.latin1_header import produce_with_latin1_header

LARGE_RECORD_CONFIG = {"compression.type": "zstd", "message.max.bytes": 100_000_000}


def test_topic_reader_continues_past_unusual_batches(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [b" " * (MAX_BATCH_BYTES + 1)], producer_config=LARGE_RECORD_CONFIG)
    produce_with_latin1_header(kafka, topic, b"alert")

    async def read_records():
        records = []
        async with open_topic_reader(load_settings(brokers=kafka.brokers), topic) as reader:
            while not reader.is_caught_up:
                records += await anext(reader)
        return records

    oversized, alert = asyncio.run(read_records())
    assert isinstance(oversized, UnreadableRecord)
    assert alert.value == b"alert"
    assert [name for name, _ in alert.headers] == ["en-t?te-cl?"]


@pytest.mark.usefixtures("compiled_kernels")
def test_worker_scores_latin1_header_and_rejects_oversized_batch(kafka, tmp_path):
    with Application(kafka, tmp_path, input_partitions=1) as app:
        first, second = encode_keyed(generate_events(1, 2))
        produce_with_latin1_header(kafka, app.input_topic, first["value"])
        kafka.produce(app.input_topic, [b" " * (MAX_BATCH_BYTES + 1)], producer_config=LARGE_RECORD_CONFIG)
        app.expected_output_count += 2
        app.send_records([second])
        app.start_worker()
        output = app.assert_output_matches_replay()
        (rejection,) = output["rejected"]
        assert len(output["scores"]) == 2
        assert (rejection["cause"], rejection["offset"]) == ("too_large", 1)


@pytest.mark.usefixtures("compiled_kernels")
def test_worker_scores_padded_records_within_its_memory_budget(kafka, tmp_path):
    partition_count = 20
    budget_bytes = 1_000_000_000
    with Application(kafka, tmp_path, input_partitions=partition_count, worker={"memory": budget_bytes}) as app:
        # 1.6 GB after decompression.
        for step in range(5):
            records = (
                {"partition": index, "value": orjson.dumps(event) + b" " * 16_000_000}
                for index, event in enumerate(generate_events(partition_count, 1, first_step=step))
            )
            kafka.produce(app.input_topic, records, producer_config=LARGE_RECORD_CONFIG)
            app.expected_output_count += partition_count
        worker = app.start_worker()
        resident_sizes = []

        def is_everything_scored():
            resident_sizes.append(psutil.Process(worker.process.pid).memory_info().rss)
            return worker.get_metric("points_scored_total") >= app.expected_output_count

        worker.wait_until(is_everything_scored)
        assert max(resident_sizes) < budget_bytes
