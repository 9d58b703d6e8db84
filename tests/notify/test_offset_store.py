import asyncio
from types import SimpleNamespace

from aiokafka import OffsetAndMetadata, TopicPartition

from streamrcf.kafka.fetch_result import UnreadableRecord
from streamrcf.notify.offset_store import ReceiverOffsetStore
from streamrcf.rejection_causes import RejectionCause

PARTITION = TopicPartition("alerts", 0)
VERSION_2_METADATA = (
    '{"version":2,"first_start":1767225600.5,"topic_id":"ab","last_published_ms":5000,"switch_times_s":[100.0,200.5]}'
)


class FakeReader:
    partitions = (PARTITION,)
    topic_id = b"\xab"

    async def commit_offsets(self, commits):
        self.commits = commits


def create_store(reader):
    return ReceiverOffsetStore(reader, {PARTITION: OffsetAndMetadata(10, VERSION_2_METADATA)})


def make_record(offset, timestamp):
    return SimpleNamespace(topic="alerts", partition=0, offset=offset, timestamp=timestamp)


def test_version_2_metadata_round_trips():
    reader = FakeReader()
    asyncio.run(create_store(reader).commit_offsets({}))
    assert reader.commits == {PARTITION: (10, VERSION_2_METADATA)}


def test_records_below_the_committed_offset_are_not_new():
    store = create_store(FakeReader())
    assert [store.advance_offset(make_record(offset, 5000)) for offset in (8, 9, 10)] == [False, False, True]


def test_records_written_after_a_truncation_are_new():
    store = create_store(FakeReader())
    records = [make_record(6, 4000), make_record(7, 6000), make_record(8, 6000)]
    assert list(map(store.advance_offset, records)) == [False, True, True]


def test_commit_stops_at_the_given_limit():
    reader = FakeReader()
    asyncio.run(create_store(reader).commit_offsets({0: 4}))
    assert reader.commits == {PARTITION: (4, VERSION_2_METADATA)}


def test_unreadable_record_advances_past_its_last_offset():
    reader = FakeReader()
    store = create_store(reader)
    cause = next(iter(RejectionCause))
    store.advance_offset(UnreadableRecord("alerts", 0, 10, None, 0, None, b"", None, -1, 0, (), 14, cause, "corrupt"))
    asyncio.run(store.commit_offsets({}))
    assert reader.commits == {PARTITION: (15, VERSION_2_METADATA)}


def test_offset_with_foreign_metadata_is_used():
    store = ReceiverOffsetStore(FakeReader(), {PARTITION: OffsetAndMetadata(10, '{"version":1,"x":1}')})
    assert [store.advance_offset(make_record(offset, 5000)) for offset in (9, 10)] == [False, True]


def test_commit_timeout_is_logged(caplog):
    class UnavailableReader(FakeReader):
        async def commit_offsets(self, commits):
            raise TimeoutError

    asyncio.run(create_store(UnavailableReader()).commit_offsets({}))
    assert "The offset commit failed" in caplog.text


def test_stored_switch_times_tell_when_the_topic_was_selected():
    store = create_store(FakeReader())
    assert list(map(store.is_selected_at, (99, 100, 200, 201))) == [True, False, False, True]


def test_only_the_latest_switches_are_stored():
    reader = FakeReader()
    store = create_store(reader)
    for index in range(1000):
        assert store.set_selected(index % 2 == 1, 1000.0 + index)
        assert not store.set_selected(index % 2 == 1, 1000.5 + index)
    asyncio.run(store.commit_offsets({}))
    assert len(reader.commits[PARTITION][1]) < 1000
    assert list(map(store.is_selected_at, (1997, 1998, 1999))) == [True, False, True]
