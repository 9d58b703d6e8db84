"""The remote-write encoding, checked with the protobuf library's own parser."""

import asyncio
import random

import cramjam
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from streamrcf.config.prometheus import ExportSettings
from streamrcf.errors import StreamrcfError
from streamrcf.prometheus.http_client import PrometheusHttpClient
from streamrcf.prometheus.remote_write import RemoteSeries, RemoteWriter, encode_labels, encode_write_request
from tests.support.prometheus_server import MockPrometheus

SCHEMA = """
name: "write.proto" syntax: "proto3"
message_type { name: "Label"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Sample"
  field { name: "value" number: 1 type: TYPE_DOUBLE } field { name: "timestamp" number: 2 type: TYPE_INT64 } }
message_type { name: "TimeSeries"
  field { name: "labels" number: 1 label: LABEL_REPEATED type_name: "Label" }
  field { name: "samples" number: 2 label: LABEL_REPEATED type_name: "Sample" } }
message_type { name: "WriteRequest"
  field { name: "timeseries" number: 1 label: LABEL_REPEATED type_name: "TimeSeries" } }
"""


def parse_write_request(body):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
    request_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("WriteRequest"))
    return request_class.FromString(bytes(cramjam.snappy.decompress_raw(body)))


def write_empty_request(url):
    async def write():
        async with PrometheusHttpClient(ExportSettings(url=url)) as client:
            return await RemoteWriter(client).write_series([])

    return asyncio.run(write())


@pytest.mark.parametrize("seed", range(20))
def test_random_series_round_trip_with_sorted_labels(seed):
    generator = random.Random(seed)
    labels = {key: "é\n" * generator.randrange(200) for key in generator.sample(["__name__", "a", "Z", "job"], 3)}
    samples = [(generator.randrange(-(2**bits), 2**bits), generator.gauss(0, 1e9)) for bits in range(63)]
    (parsed,) = parse_write_request(encode_write_request([RemoteSeries(encode_labels(labels), samples)])).timeseries
    assert [(label.name, label.value) for label in parsed.labels] == sorted(labels.items())
    assert [(sample.timestamp, sample.value) for sample in parsed.samples] == samples


@pytest.mark.parametrize(("path", "expected_path"), [("", "/api/v1/write"), ("/api/v1/push", "/api/v1/push")])
def test_request_has_the_path_and_the_required_headers(path, expected_path):
    with MockPrometheus((204, b"", {})) as server:
        assert write_empty_request(server.url + path)
    (request,) = server.requests
    assert request.path == expected_path
    assert request.headers["Content-Encoding"] == "snappy"
    assert request.headers["Content-Type"] == "application/x-protobuf"
    assert request.headers["X-Prometheus-Remote-Write-Version"] == "0.1.0"
    assert request.headers["User-Agent"].startswith("streamrcf/")


def test_refused_content_is_logged_and_not_retried(caplog):
    with MockPrometheus((400, b"out of order sample", {})) as server:
        assert not write_empty_request(server.url)
    assert len(server.requests) == 1
    assert "out of order sample" in caplog.text


def test_disabled_receiver_is_an_error():
    with MockPrometheus((404, b"not enabled", {})) as server, pytest.raises(StreamrcfError, match="not enabled"):
        write_empty_request(server.url)
