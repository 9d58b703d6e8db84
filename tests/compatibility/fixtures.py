"""Access to the recorded fixtures."""

import lzma
from functools import cache
from pathlib import Path

import msgspec

FIXTURE_DIRECTORY = Path(__file__).with_name("92a0fc4")


@cache
def load_fixture(name, directory_name=FIXTURE_DIRECTORY.name):
    path = FIXTURE_DIRECTORY.with_name(directory_name) / f"{name}.msgpack.xz"
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()))


def index_by_id(records):
    records_by_id = {record["id"]: record for record in records}
    assert len(records_by_id) == len(records), "two records have the same id"
    return records_by_id
