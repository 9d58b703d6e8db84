"""Writes scores, alerts, pages and rejections to the output topics, and evidence to the repartition topic."""

import logging
from collections.abc import Mapping

import numpy as np
import orjson
from aiokafka import TopicPartition
from numpy.typing import NDArray

from streamrcf.config.settings import Settings
from streamrcf.detect.output.scores import Scores
from streamrcf.kafka.topics import TopicNames
from streamrcf.log_throttling import LogThrottle
from streamrcf.page_records import PageRecord
from streamrcf.processing.outputs import (
    AlertOutput,
    LearnedHistory,
    OmittedScores,
    PageOutput,
    ProcessorOutput,
    StateLoss,
)
from streamrcf.processing.payloads import GROUPING_PARTITION, EvidenceReport, Payload
from streamrcf.processing.rejections import EncodedRejection, OmittedRejections
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.records import AlertRecord
from streamrcf.time_units import HOUR_MS
from streamrcf.worker.client_protocols import WorkerProducer
from streamrcf.worker.clock import Clock
from streamrcf.worker.key_hash import get_key_hash
from streamrcf.worker.monitoring import metrics
from streamrcf.worker.offsets.data_loss import log_data_loss

log = logging.getLogger(__name__)

# Retention goes by record timestamps, so an older score gets the current time.
_MAX_TIMESTAMP_AGE_MS = HOUR_MS
# The topic settings that bound the age of a timestamp. Kafka 3.6 replaced the second with the first.
_TIMESTAMP_AGE_CONFIGS = ("message.timestamp.before.max.ms", "message.timestamp.difference.max.ms")
_REJECTION_LOG_INTERVAL_S = 60
# Scores are encoded in chunks of about this size, since their JSON is many times larger than their arrays.
_MAX_CHUNK_BYTES = 8 << 20
# An estimate of the encoded size of a score: its fixed fields, and its series name in the key, `series` and `labels`.
_SCORE_FIXED_BYTES = 400
_SERIES_NAME_COPIES = 3
# What each column of a multivariate score takes beside its name: a number, quotes and separators.
_COLUMN_FIXED_BYTES = 30


def compute_max_timestamp_age_ms(topic_config: Mapping[str, str]) -> int:
    """Return the age up to which a score carries its point's time, in a topic with `topic_config`.

    Half of the topic's bound is left for the delivery of the record and for clock skew.
    """
    bounds_ms = [int(topic_config[name]) // 2 for name in _TIMESTAMP_AGE_CONFIGS if topic_config.get(name)]
    return min([_MAX_TIMESTAMP_AGE_MS, *bounds_ms])


class OutputWriter:
    """Encodes each output, and partitions it by its key. `partition_counts` has the count of each output topic."""

    def __init__(
        self,
        settings: Settings,
        producer: WorkerProducer,
        partition_counts: Mapping[str, int],
        max_timestamp_age_ms: int,
        clock: Clock,
    ) -> None:
        self._topic_names = TopicNames(settings.app_id)
        self._producer = producer
        self._partition_counts = partition_counts
        self._max_timestamp_age_ms = max_timestamp_age_ms
        self._clock = clock
        self._cloud_event_source = f"/streamrcf/{settings.app_id}"
        self._log_throttle = LogThrottle(_REJECTION_LOG_INTERVAL_S, clock.get_monotonic_s)

    async def write_output(self, output: ProcessorOutput) -> None:
        """Pass `output` to the producer, and flush when its buffer is full, which bounds its memory."""
        match output:
            case Scores():
                await self._write_scores(output)
            case AlertOutput(alert):
                metrics.alerts.labels(alert["status"]).inc()
                self._add_cloud_event(self._topic_names.alerts, "alert", alert["series"], alert)
            case PageOutput(page):
                metrics.pages.labels(page["status"]).inc()
                self._add_cloud_event(self._topic_names.pages, "page", page["page"], page)
            case EncodedRejection():
                self._add_rejection(output)
            case EvidenceReport():
                self.add_payload(GROUPING_PARTITION, output)
            case OmittedScores(score_count):
                metrics.points_scored.inc(score_count)
            case OmittedRejections():
                metrics.rejections.labels(output.cause).inc(output.rejection_count)
            case LearnedHistory(point_count):
                metrics.points_backfilled.inc(point_count)
            case StateLoss(detail):
                log_data_loss(self._topic_names.changelog, 1, detail)
        await self._flush_if_full()

    def add_payload(self, partition: int, payload: Payload) -> None:
        """Pass `payload` to the producer, for `partition` of the repartition topic."""
        values = RepartitionRecord.from_payload(payload, self._clock.get_wall_time_ms()).serialize()
        topic_partition = TopicPartition(self._topic_names.repartition, partition)
        self._producer.add_records(topic_partition, [(None, value, None) for value in values])

    async def _flush_if_full(self) -> None:
        if self._producer.has_full_batch:
            await self._producer.flush()

    def _add_cloud_event(self, topic: str, record_type: str, key: str, record: AlertRecord | PageRecord) -> None:
        headers = {
            "ce_specversion": "1.0",
            "ce_id": record["id"],
            "ce_source": self._cloud_event_source,
            "ce_type": f"streamrcf.{record_type}.{record['status']}",
            "ce_subject": key,
            "ce_time": record["timestamp"],
            "content-type": "application/json",
        }
        self._producer.add_records(
            self._get_partition(topic, key),
            [(key.encode(), orjson.dumps(record), None)],
            [(name, value.encode()) for name, value in headers.items()],
        )

    def _add_rejection(self, rejection: EncodedRejection) -> None:
        topic = self._topic_names.rejected
        cause = rejection.cause
        metrics.rejections.labels(cause).inc()
        if self._log_throttle.should_log(cause):
            detail = orjson.loads(rejection.json)["detail"]
            log.warning("Rejected as %s: %r. All rejections are in topic %s", cause, detail, topic)
        self._producer.add_records(self._get_partition(topic, cause), [(cause.encode(), rejection.json, None)])

    async def _write_scores(self, scores: Scores) -> None:
        metrics.points_scored.inc(len(scores))
        rows = np.arange(len(scores))
        if not len(rows):
            return
        keys = [series.name.encode() for series in scores.series]
        column_sets = {series.columns for series in scores.series}
        max_column_bytes = max(sum(len(column) + _COLUMN_FIXED_BYTES for column in columns) for columns in column_sets)
        max_score_bytes = _SCORE_FIXED_BYTES + _SERIES_NAME_COPIES * max(map(len, keys)) + max_column_bytes
        chunk_row_count = max(_MAX_CHUNK_BYTES // max_score_bytes, 1)
        for start in range(0, len(rows), chunk_row_count):
            self._add_scores(scores, rows[start : start + chunk_row_count], keys)
            await self._flush_if_full()

    def _add_scores(self, scores: Scores, rows: NDArray[np.int64], series_keys: list[bytes]) -> None:
        """Add `rows` of `scores`. `series_keys` has the record key of each of `scores.series`."""
        topic = self._topic_names.scores
        series_partitions = [get_key_hash(series.name) % self._partition_counts[topic] for series in scores.series]
        # numpy sorts 16-bit integers in linear time.
        row_partitions = np.array(series_partitions, np.int16)[scores.index[rows]]
        rows = rows[row_partitions.argsort(kind="stable")]
        now_ms = self._clock.get_wall_time_ms()
        time_ms = scores.time_ms[rows]
        is_too_old = time_ms < now_ms - self._max_timestamp_age_ms
        timestamps = np.where(is_too_old, now_ms, np.minimum(time_ms, now_ms)).tolist()
        keys = list(map(series_keys.__getitem__, scores.index[rows].tolist()))
        values = scores.encode(rows)
        start = 0
        for partition, stop in enumerate(np.bincount(row_partitions).cumsum().tolist()):
            records = zip(keys[start:stop], values[start:stop], timestamps[start:stop], strict=True)
            self._producer.add_records(TopicPartition(topic, partition), records)
            start = stop

    def _get_partition(self, topic: str, key: str) -> TopicPartition:
        return TopicPartition(topic, get_key_hash(key) % self._partition_counts[topic])
