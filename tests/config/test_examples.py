"""Every example in configs/ loads, and each producer's file agrees with streamrcf's side of it."""

import os
import tomllib
from pathlib import Path

import pytest
import yaml

from streamrcf.config.loader import load_settings
from streamrcf.formats.decoder import TopicDecoder
from tests.support.decoding import CAPTURED_DIRECTORY, SAMPLES_DIRECTORY, build_record

CONFIGS = Path(__file__).parents[2] / "configs"


def parse_properties(text):
    return dict(line.split("=", 1) for line in text.splitlines() if line and not line.startswith("#"))


def get_default_value(variable):
    """Return the default of ${NAME:-default}."""
    return variable.removesuffix("}").partition(":-")[2]


def parse_telegraf_config(text):
    [output] = tomllib.loads(text)["outputs"]["kafka"]
    return get_default_value(output["topic"]), {"influx": "influx_line"}[output["data_format"]]


def parse_collector_config(text):
    metrics = yaml.safe_load(text)["exporters"]["kafka"]["metrics"]
    return get_default_value(metrics["topic"]), metrics["encoding"]


def parse_vector_config(text):
    sink = tomllib.loads(text)["sinks"]["kafka"]
    return sink["topic"], {"native_json": "vector"}[sink["encoding"]["codec"]]


def parse_adapter_config(text):
    variables = parse_properties(text)
    [target] = yaml.safe_load((CONFIGS / "producers/prometheus.yml").read_text())["remote_write"]
    assert target["url"].endswith(f":{variables['PORT']}/receive")
    return variables["KAFKA_TOPIC"], {"json": "prometheus_adapter"}[variables["SERIALIZATION_FORMAT"]]


def parse_debezium_config(text):
    connector = parse_properties(text)
    assert connector["value.converter"].endswith(".JsonConverter")
    return f"{connector['topic.prefix']}.{connector['table.include.list']}", "debezium"


# A producer's file: how to find the topic and format that it writes, streamrcf's file, and one of its records.
PRODUCERS = {
    "telegraf.conf": (parse_telegraf_config, "telegraf.toml", CAPTURED_DIRECTORY / "telegraf-cpu.lp"),
    "otel-collector.yaml": (parse_collector_config, "otel.toml", CAPTURED_DIRECTORY / "otel-network.pb"),
    "vector.toml": (parse_vector_config, "vector.toml", SAMPLES_DIRECTORY / "vector-gauge.json"),
    "prometheus-kafka-adapter.env": (
        parse_adapter_config,
        "prometheus-adapter.toml",
        SAMPLES_DIRECTORY / "prom-adapter-gauge.json",
    ),
    "debezium-postgres.properties": (
        parse_debezium_config,
        "debezium.toml",
        CAPTURED_DIRECTORY / "debezium-insert.json",
    ),
}


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STREAMRCF_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.name)
def test_example_settings_load(path):
    settings = load_settings(path)
    assert settings != load_settings()
    assert set(settings.input.topics) <= set(settings.topic)


def test_every_producer_file_is_tested():
    assert {path.name for path in (CONFIGS / "producers").iterdir()} == {*PRODUCERS, "prometheus.yml"}


@pytest.mark.parametrize("name", PRODUCERS)
def test_producer_and_settings_agree(name):
    parse_config, settings_name, sample = PRODUCERS[name]
    topic, format = parse_config((CONFIGS / "producers" / name).read_text())
    settings = load_settings(CONFIGS / settings_name)
    assert (settings.topic, settings.input.format) == ((topic,), format)
    decoder = TopicDecoder(settings.input, topic)
    decoded = decoder.decode([build_record(sample.read_bytes())])
    assert len(decoded.points)
    assert (decoded.rejections, decoder.pop_diagnostic()) == ([], None)


def test_records_in_the_json_example_comments_decode():
    path = CONFIGS / "json.toml"
    settings = load_settings(path)
    examples = [line[2:] for line in path.read_text().splitlines() if line.startswith("# {")]
    for topic, example in zip(settings.topic, examples, strict=True):
        points = TopicDecoder(settings.input, topic).decode([build_record(example, timestamp=0)]).points
        assert (points.time_ms // 1000).tolist() == [1772445600]
