import msgspec
import numpy as np
import pytest

from streamrcf.errors import StreamrcfError
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.processing.repartition_record import REPARTITION_FORMAT
from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES
from tests.support.partitions import BACKLOG_TIME_S, Event, PartitionOwner, RepartitionLog


def test_large_record_is_split_without_loss(tmp_path):
    log = RepartitionLog(2)
    long_names = [Event(f"{'n' * 1900}{index}", BACKLOG_TIME_S) for index in range(600)]
    undecodable = [b"x" * 300_000] * 4
    log.route([*long_names, *undecodable], [*undecodable, Event("b", BACKLOG_TIME_S)])
    assert len(log.values) > 3
    assert max(map(len, log.values)) <= MAX_RECORD_VALUE_BYTES
    log.send_heartbeats(2)
    output = PartitionOwner(tmp_path).process(log.values)
    assert len(output.scores) == 601
    assert len(output.rejections) == 8


@pytest.mark.parametrize("partition_count", [4, 16, 24])
def test_numbered_names_spread_evenly(partition_count):
    partitions = [compute_stable_hash(f'cpu{{host="web-{index}"}}') % partition_count for index in range(24_000)]
    series_counts = np.bincount(partitions)
    assert series_counts.max() < 1.15 * series_counts.mean()


@pytest.mark.parametrize(
    "value",
    [None, b"", b"hello", b'{"series": "a", "value": 1}', b"\x01\x93\x01", b"\x00\x00\x00\x00\x07avro", b"\xff" * 9],
    ids=repr,
)
def test_foreign_record_is_rejected_and_processing_continues(tmp_path, value):
    owner = PartitionOwner(tmp_path)
    output = owner.process([value, *RepartitionLog().route([Event("a", BACKLOG_TIME_S)])])
    (rejection,) = output.rejections
    assert (rejection["cause"], rejection["topic"], rejection["offset"]) == ("wrong_shape", "streamrcf-points", 0)
    assert len(output.scores) == 1
    assert owner.processor.next_offset == 2


def test_record_of_newer_release_is_refused(tmp_path):
    version = REPARTITION_FORMAT.version + 1
    with pytest.raises(StreamrcfError, match=f"repartition record has format version {version}"):
        PartitionOwner(tmp_path).process([bytes([version]) + msgspec.msgpack.encode([1, 2])])
