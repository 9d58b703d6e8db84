"""The timestamps and buffering of output records."""

import asyncio

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.config.settings import Settings
from streamrcf.kafka.topics import TopicNames
from streamrcf.time_units import HOUR_MS, MINUTE_MS
from streamrcf.worker.scoring.output_writer import OutputWriter, compute_max_timestamp_age_ms
from tests.support.fake_kafka import START_WALL_TIME_MS, FakeCluster, FakeProducer

UNBOUNDED = str(2**63 - 1)


def write_scores(time_ms, max_timestamp_age_ms=HOUR_MS, series_name="cpu"):
    """Return the published records of the scores of points at `time_ms`, and the producer."""
    settings = Settings()
    topic = TopicNames(settings.app_id).scores
    cluster = FakeCluster()
    cluster.create_topic(topic, 3)
    producer = FakeProducer(cluster)
    writer = OutputWriter(settings, producer, {topic: 3}, max_timestamp_age_ms, cluster.clock)
    times = np.array(time_ms, "datetime64[ms]")
    asyncio.run(writer.write_output(Detector().update(np.ones(len(times)), times, series_name).scores))
    asyncio.run(producer.flush())
    return cluster.get_records(topic), producer


@pytest.mark.parametrize(
    ("config", "expected_ms"),
    [
        ({}, HOUR_MS),
        ({"message.timestamp.before.max.ms": UNBOUNDED}, HOUR_MS),
        ({"message.timestamp.before.max.ms": "60000", "message.timestamp.difference.max.ms": UNBOUNDED}, 30_000),
        ({"message.timestamp.before.max.ms": UNBOUNDED, "message.timestamp.difference.max.ms": "60000"}, 30_000),
    ],
)
def test_max_timestamp_age_is_within_the_topics_bound(config, expected_ms):
    assert compute_max_timestamp_age_ms(config) == expected_ms


def test_score_has_its_points_time_only_if_that_is_recent_and_not_ahead():
    time_ms = START_WALL_TIME_MS + np.array([-10, -1, 10]) * MINUTE_MS
    records, _ = write_scores(time_ms, max_timestamp_age_ms=5 * MINUTE_MS)
    assert [record.timestamp - START_WALL_TIME_MS for record in records] == [0, -MINUTE_MS, 0]


def test_scores_of_a_long_name_are_buffered_in_bounded_chunks():
    series_name = f'cpu{{host="{"h" * 2000}"}}'
    records, producer = write_scores(np.arange(5000) * MINUTE_MS, series_name=series_name)
    assert len(records) == 5000
    assert producer.max_buffered_bytes < 10 << 20 < sum(len(record.value) for record in records)
