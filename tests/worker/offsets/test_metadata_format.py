"""The stored format of the offset metadata."""

import pytest
from aiokafka import OffsetAndMetadata

from streamrcf.errors import StreamrcfError
from streamrcf.kafka.leader_epochs import LogEnd
from streamrcf.processing.mutes import Mute
from streamrcf.worker.offsets.metadata import (
    OffsetMetadata,
    TimePosition,
    decode_offset_metadata,
    encode_offset_metadata,
)

VERSION_2_TEXT = (
    '{"version":2,"log_end":[40,3],"topic_id":"aa","log_id":"bb","truncations":1,"place":[5,{"7":6}],'
    '"caught_up_ms":8,"initial_partition_count":9,"mutes":[["cpu*",10,11]]}'
)
VERSION_2_METADATA = OffsetMetadata(
    2, LogEnd(40, 3), "aa", "bb", 1, TimePosition(5, {7: 6}), 8, 9, [Mute("cpu*", 10, 11)]
)


def decode_text(text):
    return decode_offset_metadata(OffsetAndMetadata(0, text))


def test_version_2_is_written_and_read_unchanged():
    assert encode_offset_metadata(VERSION_2_METADATA) == VERSION_2_TEXT
    assert decode_text(VERSION_2_TEXT) == VERSION_2_METADATA


def test_metadata_without_a_version_is_version_1():
    metadata = decode_text('{"topic_id":"aa","log_id":"bb","truncations":1,"first_seen":{"3":[4,5]}}')
    expected = OffsetMetadata(1, None, "aa", "bb", 1, input_topics_v1={3: (4, 5)})
    assert metadata == expected


def test_newer_version_is_refused():
    with pytest.raises(StreamrcfError, match="committed offsets has format version 3"):
        decode_text('{"version":3,"new_field":1}')


@pytest.mark.parametrize("text", ["", "AgAAAYz", "{", "[1]", '{"owner":"another program"}'])
def test_metadata_of_another_program_gives_the_defaults(text):
    assert decode_text(text) == OffsetMetadata()
