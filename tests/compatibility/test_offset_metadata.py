"""Every field of the offset metadata that 92a0fc4 committed is read, and is written again under the same key."""

import msgspec
import orjson
import pytest
from aiokafka import OffsetAndMetadata

from streamrcf.notify import offset_store as notify_offsets
from streamrcf.worker.offsets import metadata as worker_offsets
from tests.compatibility.fixtures import FIXTURE_DIRECTORY

STORED_METADATA = orjson.loads((FIXTURE_DIRECTORY / "offset_metadata.json").read_bytes())


@pytest.mark.parametrize("name", ["worker_input_topic", "worker_repartition_topic"])
def test_worker_metadata_keeps_every_field(name):
    metadata = worker_offsets.decode_offset_metadata(OffsetAndMetadata(5, STORED_METADATA[name]))
    expected = {**orjson.loads(STORED_METADATA[name]), "version": worker_offsets.OFFSET_METADATA_VERSION}
    assert orjson.loads(worker_offsets.encode_offset_metadata(metadata)) == expected


def test_notify_metadata_round_trips_byte_for_byte():
    metadata = notify_offsets.decode_receiver_metadata(STORED_METADATA["notify"])
    assert msgspec.json.encode(metadata).decode() == STORED_METADATA["notify"]
