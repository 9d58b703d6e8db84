"""Topics in several formats through one worker."""

from collections import Counter

import pytest

from tests.support.application import Application
from tests.support.decoding import SAMPLE_CASES, read_sample
from tests.support.mock_registry import MockRegistry

AVRO_SAMPLE = "avro-millis.bin"
SAMPLES_WITHOUT_REGISTRY = [
    "telegraf-line-escapes.lp",
    "telegraf-json.json",
    "otlp-gauges.pb",
    "vector-gauge.json",
    "prom-adapter-gauge.json",
    "connect-envelope.json",
    "debezium-insert.json",
]
ALL_SAMPLES = [*SAMPLES_WITHOUT_REGISTRY, AVRO_SAMPLE]
SECRET = "s3cret"


def sort_points(points):
    return sorted((point["metric"], sorted(point["labels"].items()), point["value"]) for point in points)


def has_scored_samples(application, sample_names):
    expected_points = [point for name in sample_names for point in SAMPLE_CASES[name]["points"]]
    return sort_points(application.read_output("scores").values()) == sort_points(expected_points)


@pytest.fixture
def topics_by_sample(kafka):
    """A topic for each sample, which holds that sample."""
    topics = {name: kafka.create_topic() for name in ALL_SAMPLES}
    for name, topic in topics.items():
        kafka.produce(topic, [read_sample(name)])
    yield topics
    for topic in topics.values():
        kafka.delete_topic(topic)


def test_registry_outage_blocks_only_the_avro_topic(kafka, topics_by_sample, tmp_path):
    sections = {
        f"input.topics.{topic}": {"format": SAMPLE_CASES[name]["format"], **SAMPLE_CASES[name].get("mapping", {})}
        for name, topic in topics_by_sample.items()
    }
    kafka.produce(topics_by_sample[AVRO_SAMPLE], [read_sample("bad-avro-unknown-id.bin")])
    kafka.produce(topics_by_sample["debezium-insert.json"], [{"key": b"9051", "value": None}])
    with MockRegistry() as registry, Application(kafka, tmp_path, input_partitions=1) as application:
        application.write_settings(**sections, **{"input.registry": {"url": registry.url, "allow_cleartext": True}})
        # This topic is configured as plain JSON.
        application.send_records([read_sample("telegraf-line-fields.lp")] * 3)
        registry.failure = 503, b""
        flags = ["--topic", ",".join([application.input_topic, *topics_by_sample.values()])]
        worker = application.start_worker(flags=flags, env={"STREAMRCF_INPUT__REGISTRY__TOKEN": SECRET})

        worker.wait_until(lambda: len(registry.requests) >= 2)
        worker.wait_until(lambda: has_scored_samples(application, SAMPLES_WITHOUT_REGISTRY))
        worker.wait_until(lambda: len(application.read_output("rejected")) == 3)
        details = [rejection["detail"] for rejection in application.read_output("rejected").values()]
        assert all('set format = "influx_line"' in detail for detail in details)

        registry.failure = None
        worker.wait_until(lambda: has_scored_samples(application, ALL_SAMPLES))
        worker.wait_until(lambda: len(application.read_output("rejected")) > 3)
        worker.stop()
        causes = Counter(rejection["cause"] for rejection in application.read_output("rejected").values())
        assert causes == {"invalid_json": 3, "unknown_schema_id": 1}
        assert "answers with HTTP 503" in worker.log
        assert worker.log.count(f"topic {application.input_topic}: a record looks like influx_line") == 1
        assert {authorization for _, authorization in registry.requests} == {f"Bearer {SECRET}"}
        assert SECRET not in worker.log
