"""A baseline written as Faust's manual suggests: per event, one JSON parse, rcf3 call, table write and send.

python -m benchmarks.naive_faust_agent BROKERS TOPIC APP_ID DATA_DIRECTORY SERIES_COUNT EVENT_COUNT

It prints its CPU microseconds per event. Its forests have the size of the detector's, and are not persisted.
"""

import os
import sys
import time

import faust
import numpy as np
import rcf3

from benchmarks.measurements import MICROSECONDS_PER_SECOND
from streamrcf.config.detector import DetectorSettings

PARTITION_COUNT = 6
# More than the 256 samples of a tree, so that the trees are full.
_WARM_UP_POINTS = 400
_SHINGLE_SIZE = 8


def run_agent(brokers: str, topic: str, app_id: str, data_directory: str, series_count: int, event_count: int) -> None:
    app = faust.App(
        app_id,
        broker=f"kafka://{brokers}",
        store="rocksdb://",
        datadir=data_directory,
        topic_partitions=PARTITION_COUNT,
    )
    last_values = app.Table("last", partitions=PARTITION_COUNT)
    scores_topic = app.topic(f"{app_id}-scores")
    unassigned_forests = [_build_warm_forest(seed) for seed in range(series_count)]
    forests_by_series = {}
    first_timed_index = event_count // 4

    @app.agent(app.topic(topic))
    async def score_events(stream: faust.StreamT) -> None:
        async for index, event in stream.enumerate():
            name = event["series"]
            value = event["value"]
            forest = forests_by_series.get(name) or forests_by_series.setdefault(name, unassigned_forests.pop())
            score = forest.score([value])
            forest.update([value])
            last_values[name] = value
            await scores_topic.send(key=name, value={**event, "score": score})
            if index == first_timed_index:
                start_s = time.process_time()
            elif index == event_count - 1:
                event_s = (time.process_time() - start_s) / (index - first_timed_index)
                # Faust redirects sys.stdout to its log.
                print(event_s * MICROSECONDS_PER_SECOND, file=sys.__stdout__, flush=True)
                os._exit(0)

    sys.argv[1:] = ["worker", "--without-web"]
    app.main()


def _build_warm_forest(seed: int) -> rcf3.Forest:
    settings = DetectorSettings()
    forest = rcf3.Forest(1, shingle_size=_SHINGLE_SIZE, num_trees=settings.trees, capacity=settings.samples, seed=seed)
    for value in np.random.default_rng(seed).normal(100, 10, _WARM_UP_POINTS).tolist():
        forest.update([value])
    return forest


if __name__ == "__main__":
    *text_arguments, series_count, event_count = sys.argv[1:]
    run_agent(*text_arguments, int(series_count), int(event_count))
