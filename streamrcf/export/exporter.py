"""Reads the score topic and writes its bands to a remote-write receiver."""

import logging
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from aiokafka import TopicPartition

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.export.band_buffer import BandBuffer, BandSamples, ExportedScore
from streamrcf.kafka.record_decoder import RecordDecoder
from streamrcf.kafka.topic_reader import TopicReader, open_topic_reader
from streamrcf.kafka.topics import TopicNames
from streamrcf.prometheus.http_client import PrometheusHttpClient
from streamrcf.prometheus.remote_write import RemoteSeries, RemoteWriter
from streamrcf.time_units import HOUR_MS, SECOND_MS

log = logging.getLogger(__name__)

# A request is sent at this age or size. With four samples for each score, the size is Prometheus' own default.
_FLUSH_INTERVAL_S = 1
_FLUSH_SCORE_COUNT = 500
# The first run starts this far back, since Prometheus refuses older samples.
_INITIAL_BACKLOG_MS = HOUR_MS


async def run_exporter(settings: Settings) -> None:
    """Export scores until cancelled, continuing from the offsets of an earlier run."""
    if not settings.export.url:
        raise StreamrcfError("give the receiver's address with --remote-write URL, or in export.url")
    topic = TopicNames(settings.app_id).scores
    buffer = BandBuffer(settings.export.include)
    async with PrometheusHttpClient(settings.export) as client:
        writer = RemoteWriter(client)
        # An empty request reveals a wrong address or password before the first score.
        await writer.write_series([])
        log.info("Exporting %s to %s", topic, client.url)
        while True:
            async with open_topic_reader(settings, topic, build_group_id(settings)) as reader:
                await _seek_to_committed_offsets(reader)
                await _export_records(reader, buffer, writer)


def build_group_id(settings: Settings) -> str:
    """Return the group that stores the offsets. Exports of other series, or to other receivers, have their own."""
    export = settings.export
    return f"{settings.app_id}-export-{zlib.crc32(repr((export.url, export.tenant, export.include)).encode()):08x}"


async def write_samples(writer: RemoteWriter, samples: BandSamples) -> None:
    """Write `samples`. Prometheus discards a whole request for one bad sample, so a refused one is split.

    Old samples are not split: a receiver that refuses one for its age refuses nearly all.
    """
    if samples.old:
        await writer.write_series(list(chain.from_iterable(samples.old)))
    if samples.recent:
        await _write_bands(writer, samples.recent)


async def _write_bands(writer: RemoteWriter, bands: Sequence[list[RemoteSeries]]) -> None:
    if await writer.write_series(list(chain.from_iterable(bands))):
        return
    if len(bands) > 1:
        await _write_bands(writer, bands[: len(bands) // 2])
        await _write_bands(writer, bands[len(bands) // 2 :])
    elif len(bands[0][0].samples) > 1:
        # After a crash, the receiver already has the first samples of a band.
        await writer.write_series([series._replace(samples=series.samples[-1:]) for series in bands[0]])


async def _seek_to_committed_offsets(reader: TopicReader) -> None:
    await reader.seek_to_time(int(time.time() * SECOND_MS) - _INITIAL_BACKLOG_MS)
    committed = await reader.fetch_committed_offsets()
    topic_id = reader.topic_id.hex()
    reader.seek_to_offsets(
        {partition: offset for partition, (offset, metadata) in committed.items() if metadata == topic_id}
    )


async def _export_records(reader: TopicReader, buffer: BandBuffer, writer: RemoteWriter) -> None:
    """Export what `reader` yields, and commit each offset once the receiver has answered for the records before it."""
    decoder = RecordDecoder(ExportedScore, "scores")
    # The metadata is the topic's id, so that the offsets of a recreated topic are not used.
    new_offsets: dict[TopicPartition, tuple[int, str]] = {}
    topic_id = reader.topic_id.hex()
    flush_time = time.monotonic()
    async for records in reader:
        now_ms = int(time.time() * SECOND_MS)
        for record in records:
            if score := decoder.decode_record(record):
                buffer.add_score(score, now_ms)
            new_offsets[TopicPartition(record.topic, record.partition)] = record.offset + 1, topic_id
            if buffer.score_count >= _FLUSH_SCORE_COUNT:
                await write_samples(writer, buffer.take_samples())
        if new_offsets and time.monotonic() >= flush_time:
            await write_samples(writer, buffer.take_samples())
            flush_time = time.monotonic() + _FLUSH_INTERVAL_S
            # While Kafka is unavailable, the offsets stay for the next attempt.
            with suppress(TimeoutError):
                await reader.commit_offsets(new_offsets)
                new_offsets = {}
    await write_samples(writer, buffer.take_samples())
